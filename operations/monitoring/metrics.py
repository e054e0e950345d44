"""Prometheus metrics. They are read from the ledger on each scrape, so every process reports the same values."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from prometheus_client.core import GaugeMetricFamily, Metric

from core.routes import get_destination_name
from ledger.admin.statistics import RunGroupStats, select_run_group_stats
from ledger.db.connection import Transaction
from ledger.evidence.store import count_unmatched_evidence
from ledger.evidence.suppressions import count_suppressions_by_reason
from ledger.models import STORED_DELIVERY_STATES, DeliveryState
from ledger.runs.destination_counts import sum_recent_destination_counts
from ledger.runs.store import list_open_runs
from operations.context import AppContext
from operations.monitoring.health import HealthStatus, check_health
from operations.monitoring.health_checks import FindingKind

RECENT_METRICS_WINDOW = timedelta(days=1)


@dataclass(frozen=True)
class MetricsCollector:
    """A custom collector for `prometheus_client`."""

    context: AppContext

    def collect(self) -> Iterator[Metric]:
        project = self.context.project
        reports = list(project.reports)
        yield from _iter_health_metrics(check_health(self.context), reports, list(project.settings.all_relays))
        yield from self.context.ledger.read(_load_ledger_metrics, reports)


def _load_ledger_metrics(transaction: Transaction, reports: list[str]) -> list[Metric]:
    return [
        *_iter_backlog_metrics(transaction, reports),
        *_iter_recent_run_metrics(transaction, reports),
        *_iter_destination_metrics(transaction),
        *_iter_evidence_metrics(transaction),
    ]


def _iter_health_metrics(health: HealthStatus, reports: list[str], relays: list[str]) -> Iterator[Metric]:
    finding_counts = Counter(dict.fromkeys(FindingKind, 0))
    overdue_counts = Counter(dict.fromkeys(reports, 0))
    for finding in health.findings:
        if not finding.acknowledged:
            finding_counts[finding.kind] += 1
        if finding.kind in (FindingKind.OVERDUE, FindingKind.NO_RUN) and finding.report:
            overdue_counts[finding.report] += len(finding.tenants)
    outage_counts = Counter(dict.fromkeys(relays, 0))
    outage_counts.update(outage.relay for outage in health.outages)

    yield _build_gauge("healthy", "1 if `reportfan health` passes.", health.ok)
    yield _build_labeled_gauge("findings", "Health findings that nobody has acknowledged.", finding_counts, "kind")
    yield _build_labeled_gauge(
        "overdue_runs", "Runs past their deadline, and those never created.", overdue_counts, "report"
    )
    yield _build_gauge("queue_depth", "Mails that are queued or being sent.", health.queue_depth)
    yield _build_gauge(
        "oldest_wait_seconds", "How long the longest-waiting mail has been ready.", health.oldest_wait_seconds
    )
    yield _build_gauge("workers", "Workers that hold a lease.", health.workers)
    yield _build_gauge("pauses", "Pauses that operators have set.", len(health.pauses))
    yield _build_labeled_gauge(
        "relay_outages", "Outages of a relay, for all tenants or for one.", outage_counts, "relay"
    )


def _iter_backlog_metrics(transaction: Transaction, reports: list[str]) -> Iterator[Metric]:
    open_runs = list_open_runs(transaction)
    for name, state, help_text in (
        ("unknowns", DeliveryState.UNKNOWN, "Deliveries that may or may not have gone out."),
        ("dead_letters", DeliveryState.FAILED, "Deliveries that were given up."),
    ):
        delivery_counts = Counter(dict.fromkeys(reports, 0))
        for run in open_runs:
            delivery_counts[run.report] += run.counts.get(state, 0)
        yield _build_labeled_gauge(name, help_text, delivery_counts, "report")


def _iter_recent_run_metrics(transaction: Transaction, reports: list[str]) -> Iterator[Metric]:
    groups_by_report: dict[str, list[RunGroupStats]] = {report: [] for report in reports}
    for group in select_run_group_stats(transaction, transaction.now - RECENT_METRICS_WINDOW):
        groups_by_report.setdefault(group.report, []).append(group)

    delivery_counts, retry_counts = {}, {}
    mean_read_seconds, max_read_seconds, latency_seconds = {}, {}, {}
    for report, groups in groups_by_report.items():
        for state in STORED_DELIVERY_STATES:
            delivery_counts[report, state] = sum(group.counts[state] for group in groups)
        retry_counts[report] = sum(group.retry_count for group in groups)
        if groups:
            run_count = sum(group.run_count for group in groups)
            mean_read_seconds[report] = sum(group.read_seconds for group in groups) / run_count
            max_read_seconds[report] = max(group.max_read_seconds for group in groups)
            latest_group = max(groups, key=lambda group: group.due)
            latency_seconds[report] = _compute_latency_seconds(latest_group, transaction.now)

    scope = "of the runs read in the last 24 hours."
    yield _build_labeled_gauge("recent_deliveries", f"Deliveries {scope}", delivery_counts, "report", "state")
    for name, help_text, values in (
        ("recent_retries", f"Attempts to be repeated, {scope}", retry_counts),
        ("run_read_mean_seconds", f"Mean time to read one {scope}", mean_read_seconds),
        ("run_read_max_seconds", f"Longest time to read one {scope}", max_read_seconds),
        ("due_to_sent_seconds", f"From due to the last mail, for the latest {scope}", latency_seconds),
    ):
        yield _build_labeled_gauge(name, help_text, values, "report")


def _iter_destination_metrics(transaction: Transaction) -> Iterator[Metric]:
    totals = sum_recent_destination_counts(transaction, transaction.now - RECENT_METRICS_WINDOW)
    delivery_counts = {
        (report, str(get_destination_name(route)), state): counts[state]
        for (report, route), counts in totals.items()
        for state in STORED_DELIVERY_STATES
    }
    help_text = "Each destination's part of `reportfan_recent_deliveries`."
    yield _build_labeled_gauge(
        "recent_destination_deliveries", help_text, delivery_counts, "report", "destination", "state"
    )


def _compute_latency_seconds(group: RunGroupStats, now: datetime) -> float:
    """Return the time from the group's due time to its completion, or to `now` if a run is unfinished."""
    finished_at = group.done_at if group.done_at and not group.unfinished_count else now
    return max(0, (finished_at - group.due).total_seconds())


def _iter_evidence_metrics(transaction: Transaction) -> Iterator[Metric]:
    suppression_counts = count_suppressions_by_reason(transaction)
    yield _build_labeled_gauge("suppressions", "Entries of the do-not-mail list.", suppression_counts, "ground")
    yield _build_gauge(
        "unmatched_evidence", "Evidence that matches no delivery.", count_unmatched_evidence(transaction)
    )


def _build_gauge(name: str, help_text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"reportfan_{name}", help_text, value)


def _build_labeled_gauge[K: str | tuple[str, ...]](
    name: str, help_text: str, values: Mapping[K, float], *label_names: str
) -> Metric:
    """Build a gauge with one sample for each key of `values`: a label value, or a tuple with one for each label."""
    family = GaugeMetricFamily(f"reportfan_{name}", help_text, labels=label_names)
    for key, value in values.items():
        family.add_metric([key] if isinstance(key, str) else key, value)
    return family
