"""Loading a part of a schedule's runs. A report with short periods has thousands within a few days."""

from collections.abc import Iterable
from datetime import datetime

from sqlalchemy import exists, or_, select

from ledger.db.connection import Transaction
from ledger.runs.store import RUN_COLUMNS, Run, build_run_from_row
from ledger.tables import row_chunks, runs


def find_latest_frozen_end(
    transaction: Transaction, report: str, tenant: str, after: datetime, until: datetime
) -> datetime | None:
    """Return the latest end, after `after` and up to `until`, of a frozen run that has no frequency."""
    query = (
        select(runs.c.end)
        .filter_by(report=report, tenant=tenant, frequency="")
        .where(runs.c.end > after, runs.c.end <= until, runs.c.frozen_at.is_not(None))
        .order_by(runs.c.end.desc())
        .limit(1)
    )
    latest_end: datetime | None = transaction.execute(query).scalar()
    return latest_end


def select_sampled_runs(
    transaction: Transaction,
    report: str,
    tenant: str,
    cutoff: datetime,
    blank_owner: str,
    *,
    period_label: str | None = None,
    end_ranges: Iterable[tuple[datetime, datetime]] = (),
) -> list[Run]:
    """Return the runs that end after `cutoff` and meet one of these conditions.

    - The run is a correction, is read again, or is being pruned or has been.
    - It has a chunk of `blank_owner`. The chunk of such an owner is a block of its own.
    - It has `period_label`, or ends in one of `end_ranges`, whose lower bounds are exclusive.
    """
    conditions = [
        runs.c.edition > 1,
        runs.c.is_reread,
        runs.c.retention_stage_started > 0,
        exists().where(row_chunks.c.run_id == runs.c.id, row_chunks.c.owner == blank_owner),
        *([runs.c.period == period_label] if period_label else ()),
        *((runs.c.end > after) & (runs.c.end <= until) for after, until in end_ranges),
    ]
    query = select(*RUN_COLUMNS).filter_by(report=report, tenant=tenant).where(runs.c.end > cutoff, or_(*conditions))
    return transaction.fetch_all(build_run_from_row, query)
