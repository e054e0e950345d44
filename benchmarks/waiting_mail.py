"""Measure claims and sending while a large audience waits for its subscribers' hours."""

import time
from datetime import UTC, datetime, timedelta
from statistics import median

from benchmarks.environment import DEFAULT_SELLER_COUNT
from ledger.db.connection import Ledger
from ledger.queue.claims import release_claims
from tests.ledger.helpers import FakeWorker

_WAITING_COUNT = 1_000_000
_CLAIM_SIZE = 250
_CLAIM_SAMPLE_COUNT = 100
_SEND_TIME_COUNT = 23 * 60  # one for each minute of the next 24 hours but the first, in which the measurement runs


def measure_waiting_mail(environment, ready_count=DEFAULT_SELLER_COUNT, waiting_count=_WAITING_COUNT):
    _, baseline_claim_seconds, baseline_rate = _measure_run(environment, ready_count, 0)
    freeze, claim_seconds, rate = _measure_run(environment, ready_count, waiting_count)
    yield (
        f"freezing {ready_count + waiting_count:,} mails, {waiting_count:,} to wait",
        f"{freeze.elapsed_seconds:.1f} s; {freeze.peak_memory_mb} MB",
    )
    yield (
        f"a claim of {_CLAIM_SIZE} while they wait",
        f"{claim_seconds * 1000:.2f} ms, against {baseline_claim_seconds * 1000:.2f} ms with none waiting",
    )
    yield (
        f"sending {ready_count:,} while they wait",
        f"{rate:,.0f} mails/s, {rate / baseline_rate:.0%} of the usual rate",
    )


def _measure_run(environment, ready_count, waiting_count):
    """Return the measurement of freezing a run that is due now, the median time of a claim, and the send rate."""
    project = environment.create_project(ready_count + waiting_count)
    due = datetime.now(UTC) - timedelta(minutes=2)
    definition = (project.directory / "reports/shipments/report.toml").read_text().replace("07:00", f"{due:%H:%M}")
    project.write_file("reports/shipments/report.toml", f'{definition}\n[per_subscriber]\nat = "send_hour"\n')
    send_hour = f"time '{due:%H:%M}' + (60 + mod(id, {_SEND_TIME_COUNT})) * interval '1 minute'"
    project.write_file(
        "reports/shipments/subscribers.sql",
        f"SELECT tenant, id, id AS owner, email, name, CASE WHEN id > {ready_count} THEN {send_hour} END AS send_hour "
        "FROM sellers WHERE tenant = :tenant",
    )
    project.make_periods_due()
    freeze = project.run_cli("run", "--once", "--role", "scheduler")
    claim_seconds = _measure_claim_seconds(project)
    return freeze, claim_seconds, project.measure_queued_send().get_verified_send_rate(ready_count)


def _measure_claim_seconds(project):
    durations = []
    with Ledger(project.ledger_url) as ledger:
        worker = FakeWorker(ledger)
        for _ in range(_CLAIM_SAMPLE_COUNT):
            started_at = time.perf_counter()
            batch = worker.claim_deliveries(_CLAIM_SIZE)
            durations.append(time.perf_counter() - started_at)
            assert len(batch) == _CLAIM_SIZE
            ledger.write(release_claims, worker.id, batch)
        worker.expire_lease()
    return median(durations)
