"""The reconciliation of the calendar with the ledger: every period that is owed and has no run.

A cursor moves only in the transaction that creates a run, so every period before its watermark is accounted for. A
cursor stops only for a chosen cause: `enabled = false`, or an acknowledged removal. What remains are the due periods
after the watermarks of the other cursors, whatever kept a scheduler from them. They are found by one index range, so
the cost depends on what is owed and not on the history.
"""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime, timedelta
from itertools import islice

from msgspec import Struct, structs

from ledger.admin.known_ids import load_rename_map, select_known_ids, upsert_known_ids
from ledger.db.connection import Transaction
from ledger.models import IdKind
from ledger.runs.cursors import CURSORS_LOCK, ScheduleCursor, select_cursors, select_due_cursors
from ledger.runs.store import Run, select_runs_ending_after
from reports.project import Project
from scheduler.cursors import stop_cursors
from scheduler.frequencies import iter_remaining_periods

_MAX_PERIODS_PER_CURSOR = 31
_FALLBACK_DEADLINE = timedelta(hours=2)  # for a report that the project cannot load, or no longer has


class OwedPeriod(Struct, frozen=True, kw_only=True):
    report: str
    tenant: str
    period: str
    is_absent: bool  # the project lacks its report or tenant, so no scheduler will create the run


class CalendarReconciliation(Struct, frozen=True, kw_only=True):
    owed_periods: list[OwedPeriod]
    # The reports that have disappeared without an acknowledgement, each with the tenants that it is scheduled for.
    removed_reports: dict[str, list[str]]


def reconcile_calendar(
    transaction: Transaction, project: Project, unscheduled_cursors: Iterable[ScheduleCursor]
) -> CalendarReconciliation:
    """Compare the ledger's cursors, and the `unscheduled_cursors` that no scheduler has stored yet, with its runs."""
    now, project_ids = transaction.now, _load_project_report_ids(transaction, project)
    removed_reports = {
        record.id: sorted({cursor.tenant for cursor in select_cursors(transaction, record.id) if cursor.next_due})
        for record in select_known_ids(transaction, IdKind.REPORT).values()
        if record.id not in project_ids and not record.acknowledged_at
    }
    stopped_ids = project.reports.keys() - project.scheduled_reports.keys()
    cursors = [
        structs.replace(cursor, is_absent=True) if cursor.report not in project_ids else cursor
        for cursor in (*select_due_cursors(transaction), *unscheduled_cursors)
        if cursor.report not in stopped_ids
    ]
    cursors = [cursor for cursor in cursors if cursor.next_due and cursor.next_due < _get_cutoff(project, cursor, now)]
    runs = select_runs_ending_after(
        transaction, [(cursor.report, cursor.tenant, cursor.watermark) for cursor in cursors]
    )
    return CalendarReconciliation(
        owed_periods=list(iter_owed_periods(project, cursors, runs, now)), removed_reports=removed_reports
    )


def iter_owed_periods(
    project: Project, cursors: Iterable[ScheduleCursor], runs: Iterable[Run], now: datetime
) -> Iterator[OwedPeriod]:
    """Yield the overdue periods of `cursors` that are not among `runs`, which a replay created ahead of a cursor."""
    existing_periods = {(run.report, run.tenant, run.period) for run in runs}
    for cursor in cursors:
        cutoff = _get_cutoff(project, cursor, now)
        for period in islice(iter_remaining_periods(cursor), _MAX_PERIODS_PER_CURSOR):
            if period.due >= cutoff:
                break
            was_read_early = cursor.rewound_from and period.end <= cursor.rewound_from
            if was_read_early or (cursor.report, cursor.tenant, period.label) not in existing_periods:
                yield OwedPeriod(
                    report=cursor.report, tenant=cursor.tenant, period=period.label, is_absent=cursor.is_absent
                )


def acknowledge_removal(
    transaction: Transaction, project: Project, report_id: str, tenant_ids: Collection[str]
) -> None:
    """Accept that a report, or only its tenants `tenant_ids`, was removed, so that they are owed no further period.

    A tenant that the project lacks altogether is accepted as removed from every report.
    """
    transaction.acquire_lock(CURSORS_LOCK)
    now = transaction.now
    if report_id not in _load_project_report_ids(transaction, project):
        active_cursors = [
            cursor for cursor in select_cursors(transaction, report_id, for_update=True) if cursor.next_due
        ]
        cursors = [cursor for cursor in active_cursors if cursor.tenant in tenant_ids]
        record = select_known_ids(transaction, IdKind.REPORT).get(report_id)
        is_complete = len(cursors) == len(active_cursors)  # a token may be limited to some tenants
        records = [structs.replace(record, absent_since=record.absent_since or now)] if record and is_complete else []
    else:
        known_tenants = select_known_ids(transaction, IdKind.TENANT).values()
        records = [record for record in known_tenants if record.id in tenant_ids and record.absent_since]
        removed_ids = {record.id for record in records}
        cursors = [
            cursor
            for cursor in select_cursors(transaction, for_update=True)
            if cursor.tenant in removed_ids
            or (cursor.is_absent and cursor.report == report_id and cursor.tenant in tenant_ids)
        ]
    stop_cursors(transaction, cursors)
    upsert_known_ids(transaction, [structs.replace(record, acknowledged_at=now) for record in records])


def get_report_deadline(project: Project, report_id: str) -> timedelta:
    report = project.reports.get(report_id)
    return report.definition.deadline if report else _FALLBACK_DEADLINE


def _load_project_report_ids(transaction: Transaction, project: Project) -> set[str]:
    """Return the ledger's ids of the project's reports, including those that failed to load."""
    rename_map = load_rename_map(transaction)
    return {rename_map.resolve_id(IdKind.REPORT, report_id) for report_id in (*project.reports, *project.report_errors)}


def _get_cutoff(project: Project, cursor: ScheduleCursor, now: datetime) -> datetime:
    """Return the time before which a due period is reported. An absence is reported while it can still be undone."""
    return now if cursor.is_absent else now - get_report_deadline(project, cursor.report)
