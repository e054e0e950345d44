"""Totals over many runs: unresolved deliveries, the progress of a period, and the state of the fleet."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta

from config.settings import RelaySettings
from ledger.db.connection import Transaction
from ledger.models import DeliveryState
from ledger.queue.pauses import Pause, select_pauses
from ledger.queue.workers import WorkerRecord, select_workers
from ledger.runs.store import Run, list_open_runs
from operations.auth.scoped_context import ScopedContext
from operations.auth.tokens import Permission
from operations.monitoring.throughput import ThroughputHistogram, compute_throughput
from operations.queries.period_status import PeriodStatus
from operations.queries.runs import RunView, build_run_views
from operations.remediation.run_control import can_cancel_run, require_matching_runs
from scheduler.periods.selection import parse_selection


@dataclass(frozen=True, kw_only=True)
class PeriodProgress:
    runs: list[RunView]  # unfinished runs first
    counts: dict[DeliveryState, int]  # the non-zero totals of the current editions, in the order of `DeliveryState`
    status_counts: Counter[PeriodStatus]  # the number of periods, counted once for each tenant
    pauses: list[Pause]  # those that apply to any of `runs`


@dataclass(frozen=True, kw_only=True)
class FleetStatus:
    throughput: ThroughputHistogram
    workers: list[WorkerRecord]
    relays: Mapping[str, RelaySettings]


def list_unresolved_runs(scoped_context: ScopedContext, state: DeliveryState) -> list[Run]:
    """Return the accessible runs that have deliveries in `state`, which is `unknown` or `failed`."""
    return [
        run
        for run in scoped_context.context.ledger.read(list_open_runs)
        if run.counts.get(state) and scoped_context.principal.can_access_tenant(run.tenant)
    ]


def count_unresolved_deliveries(scoped_context: ScopedContext, state: DeliveryState) -> Counter[tuple[str, str]]:
    """Count the accessible deliveries in `state`, which is `unknown` or `failed`, by (report, period)."""
    counts: Counter[tuple[str, str]] = Counter()
    for run in list_unresolved_runs(scoped_context, state):
        counts[run.report, run.period] += run.counts[state]
    return counts


def get_period_progress(scoped_context: ScopedContext, report_id: str, tenant_id: str, period: str) -> PeriodProgress:
    """Return the runs of `period` and their totals. Raises `InvalidRequestError` if there is no such run."""
    tenant_ids = scoped_context.build_filter(report_id, tenant_id).tenants
    runs = require_matching_runs(scoped_context.context, report_id, tenant_ids, parse_selection(period))
    current_runs = [run for run in runs if run.superseded_by is None]
    pauses = scoped_context.context.ledger.read(select_pauses)
    totals = {state: sum(run.counts.get(state, 0) for run in current_runs) for state in DeliveryState}
    return PeriodProgress(
        runs=sorted(runs, key=lambda run: not can_cancel_run(run)),
        counts={state: count for state, count in totals.items() if count},
        status_counts=Counter(run.status for run in current_runs),
        pauses=[
            pause
            for pause in pauses
            if any(pause.matches_run(report_id, run.tenant or "", run.period or "") for run in current_runs)
        ],
    )


def list_unfinished_runs(scoped_context: ScopedContext, limit: int) -> list[RunView]:
    """Return the `limit` most recently due of the accessible runs that are unfinished or need an operator."""

    def load_run_views(transaction: Transaction) -> list[RunView]:
        runs = [
            run
            for run in reversed(list_open_runs(transaction))
            if scoped_context.principal.can_access_tenant(run.tenant) and not run.superseded
        ]
        return build_run_views(transaction, scoped_context.context.project, runs[:limit])

    return scoped_context.context.ledger.read(load_run_views)


def get_fleet_status(scoped_context: ScopedContext, throughput_window: timedelta) -> FleetStatus | None:
    """Return the throughput, workers and relays, or None without `Permission.MONITOR`: they cover every tenant."""
    if not scoped_context.principal.has_permission(Permission.MONITOR):
        return None
    context = scoped_context.context
    return FleetStatus(
        throughput=context.ledger.read(compute_throughput, throughput_window),
        workers=context.ledger.read(select_workers),
        relays=context.project.settings.all_relays,
    )
