"""The data that health checks inspect, loaded from one consistent snapshot of the ledger."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec import structs

from ledger.admin.health_state import MAILBOX_COMPONENT, ComponentErrorRecord, get_component_error
from ledger.admin.project_state import ProjectErrorRecord, select_project_errors
from ledger.admin.reload_errors import select_reload_errors
from ledger.admin.scheduler_state import get_last_scheduler
from ledger.db.connection import Transaction
from ledger.db.restore_detection import get_block_reason
from ledger.db.schema import get_ledger_creation_time
from ledger.deliveries.refusals import RunLosses
from ledger.events.store import EventCount, count_events_without_listener, count_unrouted_events
from ledger.maintenance.future_records import FutureRecordCount, count_future_records, select_incomplete_rereads
from ledger.queue.outages import Outage, list_outages
from ledger.queue.pauses import Pause, select_pauses
from ledger.queue.ranges import get_oldest_enqueue_time
from ledger.queue.workers import select_workers
from ledger.runs.cursors import ScheduleCursor, select_scheduled_reports
from ledger.runs.destination_counts import select_waiting_queues
from ledger.runs.restrictions import list_withheld_test_runs
from ledger.runs.row_checks import list_incomplete_runs
from ledger.runs.status_facts import count_condition_errors, select_deadline_starts
from ledger.runs.store import Run, list_open_runs, list_runs_without_audience
from operations.context import AppContext
from operations.monitoring.reconciliation import CalendarReconciliation, reconcile_calendar
from operations.monitoring.undelivered import list_abnormal_runs
from reports.project import Project
from scheduler.clock import CLOCK_TOLERANCE
from scheduler.cursors import build_new_cursors

STALL_THRESHOLD = timedelta(minutes=5)

_LOOKBACK_WINDOW = timedelta(days=35)


@dataclass(frozen=True, kw_only=True)
class HealthView:
    """The input of every health check.

    `open_runs`, `outages`, `pauses` and `oldest_wait` cover only the caller's tenants. The other fields cover all
    tenants; `check_health` filters the issues that result from them.
    """

    project: Project
    now: datetime
    block_reason: str | None  # why the ledger is held, if it is
    ownership_conflict: str | None  # why the ledger belongs to another project, if it does
    write_error: str | None  # why the ledger cannot be written, if it cannot
    reload_errors: list[ComponentErrorRecord]  # of the running services that rejected an edit
    project_errors: list[ProjectErrorRecord]
    mailbox_error: ComponentErrorRecord | None

    open_runs: list[Run]
    waiting_queues: Mapping[int, list[str]]  # by the id of each open run
    deadline_starts: dict[int, datetime]  # by run id, for the open runs to which a deadline applies
    condition_error_counts: dict[int, int]  # by run id, for the open runs in which `send_if` failed
    incomplete_runs: list[Run]  # with late rows or mismatched owners
    withheld_test_runs: list[Run]  # frozen within `_LOOKBACK_WINDOW` under a test setting that is now gone
    abnormal_runs: list[RunLosses]  # by their rejected and bounced mail, within `_LOOKBACK_WINDOW`
    runs_without_audience: list[Run]  # within `_LOOKBACK_WINDOW`
    reconciliation: CalendarReconciliation

    last_scheduler_pass: datetime | None
    future_records: list[FutureRecordCount]
    incomplete_rereads: list[tuple[Run, int]]  # each with its count of subscribers whose mail was read too early

    outages: list[Outage]
    pauses: list[Pause]
    live_worker_count: int
    oldest_wait: timedelta  # of a mail that is ready to be sent

    unrouted_events: list[EventCount]  # older than `STALL_THRESHOLD`
    events_without_listener: list[EventCount]  # within `_LOOKBACK_WINDOW`


def load_health_view(
    transaction: Transaction,
    project: Project,
    tenants: Collection[str] | None,
    unscheduled_cursors: list[ScheduleCursor],
    *,
    write_error: str | None = None,
    ownership_conflict: str | None = None,
) -> HealthView:
    """Load the view for `tenants` (None for all). `unscheduled_cursors` comes from `build_unscheduled_cursors`."""
    now = transaction.now
    open_runs = [run for run in list_open_runs(transaction) if is_tenant_visible(run.tenant, tenants)]
    waiting_queues = select_waiting_queues(transaction, open_runs)
    last_scheduler = get_last_scheduler(transaction)
    return HealthView(
        project=project,
        now=now,
        block_reason=get_block_reason(transaction),
        ownership_conflict=ownership_conflict,
        write_error=write_error,
        reload_errors=select_reload_errors(transaction),
        project_errors=select_project_errors(transaction),
        mailbox_error=get_component_error(transaction, MAILBOX_COMPONENT),
        open_runs=open_runs,
        waiting_queues=waiting_queues,
        deadline_starts=select_deadline_starts(transaction, open_runs),
        condition_error_counts=count_condition_errors(transaction, open_runs),
        incomplete_runs=list_incomplete_runs(transaction),
        withheld_test_runs=list_withheld_test_runs(
            transaction, project.settings.mail.restriction, now - _LOOKBACK_WINDOW
        ),
        abnormal_runs=list_abnormal_runs(transaction, now - _LOOKBACK_WINDOW),
        runs_without_audience=list_runs_without_audience(transaction, now - _LOOKBACK_WINDOW),
        reconciliation=reconcile_calendar(transaction, project, unscheduled_cursors),
        last_scheduler_pass=last_scheduler.seen_at if last_scheduler else None,
        future_records=count_future_records(transaction, now + CLOCK_TOLERANCE),
        incomplete_rereads=select_incomplete_rereads(transaction),
        outages=list(_iter_visible_outages(list_outages(transaction), open_runs, waiting_queues, tenants)),
        pauses=[
            pause
            for pause in select_pauses(transaction)
            if not pause.tenant or is_tenant_visible(pause.tenant, tenants)
        ],
        live_worker_count=sum(worker.lease_until > now for worker in select_workers(transaction)),
        oldest_wait=now - (get_oldest_enqueue_time(transaction, tenants) or now),
        unrouted_events=count_unrouted_events(transaction, now - STALL_THRESHOLD),
        events_without_listener=count_events_without_listener(transaction, now - _LOOKBACK_WINDOW),
    )


def build_unscheduled_cursors(context: AppContext) -> list[ScheduleCursor]:
    """For each report that has no cursors, return those that a scheduler would have written when it was added.

    This may query a source for the tenants, so call it outside a ledger transaction.
    """
    scheduled_reports, ledger_created_at = context.ledger.read(
        lambda transaction: (select_scheduled_reports(transaction), get_ledger_creation_time(transaction))
    )
    reports = [report for report in context.project.scheduled_reports.values() if report.id not in scheduled_reports]
    if not reports:
        return []
    tenant_directory = context.load_tenant_directory()
    cursors = []
    for report in reports:
        added_at = max(ledger_created_at, report.changed_at)
        cursors += build_new_cursors(report, tenant_directory.iter_report_tenants(report), added_at)
    return cursors


def is_tenant_visible(tenant: str, visible_tenants: Collection[str] | None) -> bool:
    return visible_tenants is None or tenant in visible_tenants


def _iter_visible_outages(
    outages: list[Outage],
    open_runs: list[Run],
    waiting_queues: Mapping[int, list[str]],
    tenants: Collection[str] | None,
) -> Iterator[Outage]:
    """Yield the outages that a caller who is restricted to `tenants` may see.

    A relay-wide outage appears once for each of those tenants with queued mail. Its reason is replaced, because the
    relay's reply may name another tenant.
    """
    for outage in outages:
        if is_tenant_visible(outage.tenant, tenants):
            yield outage
        elif not outage.tenant:
            affected_tenants = {run.tenant for run in open_runs if outage.relay in waiting_queues[run.id]}
            for tenant in sorted(affected_tenants):
                yield structs.replace(outage, tenant=tenant, reason="It is not accepting mail.", last_probed_tenant="")
