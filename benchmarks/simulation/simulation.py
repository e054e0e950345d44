"""One simulated installation over time. After each pass, the relay's record is compared with the model."""

import json
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime, time, timedelta
from itertools import count
from random import Random

from benchmarks.simulation.installation import Installation
from benchmarks.simulation.model import (
    Finding,
    Model,
    Report,
    Row,
    Schedule,
    Subscriber,
    Tenant,
    Violation,
    ViolationKind,
)
from benchmarks.simulation.relay import SimulatedRelay
from benchmarks.simulation.result import SimulationResult
from benchmarks.simulation.trace import Trace

ZONES = ("UTC", "America/New_York", "Pacific/Auckland", "Europe/Berlin", "Asia/Kolkata", "Pacific/Honolulu")

_EARLIEST_START = datetime(2026, 1, 1, 12, tzinfo=UTC)
_DAILY_ROW_PROBABILITY = 0.8  # for each report and subscriber
_STEP_DURATION = timedelta(minutes=1)  # of a pass or a command; the product's clock advances by less meanwhile


class Simulation:
    def __init__(self, *, seed, now, installation, relay, product):
        self.seed, self.random = seed, Random(seed)
        self.installation, self.relay, self.product = installation, relay, product
        self.model, self.trace, self.result = Model(), Trace(), SimulationResult()
        self.started_at = self.now = now  # the true time
        self.findings = []
        self.commits_rows = True
        self.clock_error = timedelta()
        self._last_correct_clock_time = now
        self._ids = count(1)
        self._period_bounds = {}

    def record_step(self, description, *subjects):
        self.trace.record_step(self.now, description, *subjects)

    def record_violation(self, violation):
        steps = self.trace.format_steps(violation.row)
        self.result.add_violation(violation.kind, f"seed {self.seed}, {self.now:%F %R}: {violation.description}", steps)

    def record_lost_rows(self, kind, rows, description):
        """Record one violation for each mail that `rows` make up, and stop expecting them."""
        for row in {(row.report, row.subscriber, self.model.get_due_time(row)): row for row in rows}.values():
            self.record_violation(Violation(kind=kind, description=f"{row} {description}", row=row))
        self.model.discard_rows(rows)

    def add_subscriber(self, tenant, *, has_mailbox=True):
        subscriber_id = next(self._ids)
        address = f"s{subscriber_id}@{tenant.key}.test"
        subscriber = Subscriber(id=subscriber_id, tenant=tenant, address=address, has_mailbox=has_mailbox)
        self.installation.insert_subscriber(subscriber)
        if not has_mailbox:
            self.relay.missing_mailboxes.add(address)

    def build_row(self, report, subscriber, occurred_at, committed_at):
        return Row(
            id=next(self._ids), report=report, subscriber=subscriber, occurred_at=occurred_at, committed_at=committed_at
        )

    def commit_rows(self, rows):
        self.installation.insert_rows(rows)
        self.model.record_rows(rows)

    def advance_time(self, duration):
        """Let `duration` pass, in which the source gains rows on time."""
        start, self.now = self.now, self.now + duration
        if self.commits_rows:
            row_times = [
                (report, subscriber, start + timedelta(seconds=self.random.randrange(int(duration.total_seconds()))))
                for report in self.installation.reports
                for subscriber in self.installation.subscribers
                if self.random.random() < _DAILY_ROW_PROBABILITY * (duration / timedelta(days=1))
            ]
            self.commit_rows([self.build_row(*owner, timestamp, timestamp) for *owner, timestamp in row_times])

    def run_command(self, *arguments, subjects=()):
        self.deploy()
        result = self.product.run_command(*arguments)
        failure = f" (exit status {result.exit_code}: {' '.join(result.stderr.split())})" if result.exit_code else ""
        self.record_step(f"$ reportfan {' '.join(arguments)}{failure}", *subjects)
        self.now += _STEP_DURATION
        return result

    def deploy(self):
        """Bring the project's files and the product's clock up to date."""
        self.installation.deploy(self.now + self.clock_error)
        self.product.set_clock(self.now + self.clock_error)

    def run_pass(self):
        """Run the product once, and check that every owed row has arrived once or is named by a finding."""
        self.deploy()
        for report, tenant in self.installation.list_schedulable_pairs():
            self.model.record_calendar(report, tenant, self.now, self.now + self.clock_error)
        records = [record for record in self.product.run_pass() if not record.get("acknowledged")]
        self.findings = list(map(self._parse_finding, records))
        self.result.counts["passes"] += 1
        if not self.clock_error:
            self._last_correct_clock_time = self.now
        kind_counts = Counter(finding.kind for finding in self.findings)
        self.record_step(f"pass; findings: {', '.join(f'{kind} {n}' for kind, n in kind_counts.items()) or 'none'}")

        for mail in self.relay.pop_mails():
            for violation in self.model.record_mail(mail):
                self.record_violation(violation)
        owed_rows = self.list_owed_rows()
        self.result.named_row_ids.update(row.id for row in owed_rows)
        unnamed_rows = [row for row in owed_rows if not any(finding.names_row(row) for finding in self.findings)]
        self.result.named_row_ids.difference_update(row.id for row in unnamed_rows)
        self.record_lost_rows(ViolationKind.SILENT_LOSS, unnamed_rows, "is overdue, and no finding names it")
        self.now += _STEP_DURATION

    def list_owed_rows(self):
        """Return the overdue rows. While its clock is wrong, the product cannot know what else has fallen due."""
        return self.model.list_owed_rows(min(self._last_correct_clock_time, self.now + self.clock_error))

    def summarize(self):
        self.result.counts.update(days=(self.now - self.started_at).days, mails=self.model.mail_count)
        self.result.counts["named rows"] = len(self.result.named_row_ids)
        self.result.counts["recovered rows"] = len(self.result.named_row_ids & self.model.received_row_ids)
        return self.result

    def _parse_finding(self, record):
        report_id, period = record.get("report"), record.get("period")
        return Finding(
            id=record["id"],
            kind=record["kind"],
            message=record["message"],
            report=report_id,
            period=period,
            bounds_by_tenant={
                tenant_id: period and self._get_period_bounds(report_id, tenant_id, period)
                for tenant_id in record["tenants"]
            },
        )

    def _get_period_bounds(self, report_id, tenant_id, period):
        """Return the times that a finding's label stands for, according to `reportfan runs`."""
        if (report_id, tenant_id, period) not in self._period_bounds:
            for run in json.loads(self.product.run_command("runs", report_id, "--json", "--limit", 2000).stdout):
                if run["start"]:
                    bounds = (datetime.fromisoformat(run["start"]), datetime.fromisoformat(run["end"]))
                    self._period_bounds[report_id, run["tenant"], run["period"]] = bounds
        return self._period_bounds.get((report_id, tenant_id, period))


@contextmanager
def open_simulation(*, seed, directory, ledger_url, product_class):
    """Yield a simulation with two daily reports, three tenants and no subscribers, after its first pass."""
    now = _EARLIEST_START + timedelta(days=Random(seed).randrange(365))
    reports = [
        Report(ids=["orders"], schedule=Schedule("day", time(7)), has_row_ids=False),
        Report(ids=["refunds"], schedule=Schedule("day", time(9, 30)), has_row_ids=True),
    ]
    tenants = [Tenant(ids=[name], zone=zone) for name, zone in zip(("acme", "bolt", "cork"), ZONES, strict=False)]
    with SimulatedRelay() as relay:
        installation = Installation(
            root=directory / "project", ledger_url=ledger_url, relay_port=relay.port, reports=reports, tenants=tenants
        )
        installation.deploy(now)
        with product_class(installation.root, now) as product:
            simulation = Simulation(seed=seed, now=now, installation=installation, relay=relay, product=product)
            simulation.run_pass()
            simulation.trace.record_healthy_state(now)
            yield simulation
