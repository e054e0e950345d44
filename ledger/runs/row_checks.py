"""The schedule of checks for late rows, and the runs whose subscribers lack rows."""

from collections.abc import Collection, Mapping
from datetime import datetime

from sqlalchemy import ColumnElement, bindparam, case, select, text, update

from ledger.db.connection import Transaction
from ledger.db.sql_types import in_id_list
from ledger.models import RunState
from ledger.runs.store import RUN_COLUMNS, Run, build_run_from_row
from ledger.tables import INCOMPLETE_RUN_SQL, runs

_SELECT_DUE_CHECKS = (
    select(*RUN_COLUMNS)
    .where(runs.c.late_check_at.is_not(None), runs.c.late_check_at <= bindparam("now"))
    .where((runs.c.report + "").in_(bindparam("reports")))  # `+ ""` disables the indexes on a report's whole history
    .order_by(runs.c.late_check_at)
)
_SELECT_FIRST_DUE_CHECK = _SELECT_DUE_CHECKS.limit(1)


def has_due_late_check(transaction: Transaction, report_ids: Collection[str]) -> bool:
    return bool(transaction.execute(_SELECT_FIRST_DUE_CHECK, now=transaction.now, reports=list(report_ids)).first())


def lock_due_late_checks(transaction: Transaction, report_ids: Collection[str], limit: int) -> list[Run]:
    """Lock and return the runs whose checks have been due longest, in that order."""
    query = _SELECT_DUE_CHECKS.limit(limit).with_for_update(skip_locked=True)
    return transaction.fetch_all(build_run_from_row, query, now=transaction.now, reports=list(report_ids))


def record_late_checks(
    transaction: Transaction, run_ids: Collection[int], subscriber_count: int, next_at: datetime | None
) -> None:
    """Record that at least `subscriber_count` subscribers of each run lack rows, and when to check it again."""
    is_pruned = runs.c.retention_stage_started > 0  # pruning during the check makes frozen rows look absent
    late_count = case((is_pruned, runs.c.late_subscriber_count), else_=_raise_late_count(subscriber_count))
    transaction.execute(
        update(runs)
        .where(in_id_list(runs.c.id, "ids"))
        .values(late_check_at=next_at, late_subscriber_count=late_count),
        ids=list(run_ids),
    )


def repeat_late_checks(transaction: Transaction, report: str, *, frozen_since: datetime) -> None:
    """Make a check due now for each run of `report` that was frozen between `frozen_since` and now."""
    transaction.execute(
        update(runs)
        .where(runs.c.frozen_at.between(frozen_since, transaction.now), (runs.c.report + "") == report)
        .values(late_check_at=transaction.now)
    )


def record_late_subscribers(transaction: Transaction, run: Run, counts_by_period: Mapping[str, int]) -> None:
    """Record how many subscribers lack rows in other periods of the report and tenant of `run`."""
    for period, subscriber_count in sorted(counts_by_period.items()):
        transaction.execute(
            update(runs)
            .filter_by(report=run.report, tenant=run.tenant, period=period, superseded=False)
            .values(late_subscriber_count=_raise_late_count(subscriber_count))
        )


def list_incomplete_runs(transaction: Transaction) -> list[Run]:
    """Return the runs that have late rows or mismatched owners, and that can still be revised."""
    query = select(*RUN_COLUMNS).where(text(INCOMPLETE_RUN_SQL), runs.c.state != RunState.CANCELLED)
    return transaction.fetch_all(build_run_from_row, query)


def _raise_late_count(subscriber_count: int) -> ColumnElement[int]:
    """Never lower the count: checks cover different datasets, and only the next edition resolves it."""
    return case((runs.c.late_subscriber_count < subscriber_count, subscriber_count), else_=runs.c.late_subscriber_count)
