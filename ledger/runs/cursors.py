"""Scheduling cursors: for each report, tenant and frequency, its calendars and how far its runs have been created."""

from collections.abc import Collection
from datetime import datetime

from msgspec import Struct, structs
from sqlalchemy import Text, bindparam, delete, func, select, tuple_, update

from ledger.db.connection import Transaction
from ledger.db.sql_types import build_batch_subquery
from ledger.tables import cursors

CURSORS_LOCK = "cursors"  # serializes the transactions that compare the project with the ledger

_LOCK_BATCH_SIZE = 500

type CursorKey = tuple[str, str, str]  # report, tenant and frequency


class ScheduleCursor(Struct, frozen=True):
    report: str
    tenant: str
    calendars: str  # encoded and decoded by `scheduler.periods.timeline`
    watermark: datetime  # the start of the next period
    next_due: datetime | None  # None while no period is owed: the report is disabled, or a removal was acknowledged
    first_seen_at: datetime  # periods that fell due before this are sent only by a replay
    is_initial_tenant: bool  # the tenant existed when the report was first seen
    is_absent: bool = False  # the project lacks the report or the tenant; periods are owed, but get no run
    returned_at: datetime | None = None  # when the last absence ended
    rewound_from: datetime | None = None  # the watermark before the clock went back; None once it is reached again
    frequency: str = ""  # blank until the report has several frequencies; from then on, each has its own cursor
    is_original: bool = True  # its `frequency` is or was blank, so the runs without a frequency are its own
    retired_at: datetime | None = None  # when the report stopped offering the frequency; no later period is owed
    span_version: int = 0  # incremented whenever subscribers are recorded as having the frequency

    @property
    def key(self) -> CursorKey:
        return self.report, self.tenant, self.frequency

    @property
    def run_frequencies(self) -> frozenset[str]:
        """The values of `Run.frequency` that its runs have."""
        return frozenset((self.frequency, "") if self.is_original else (self.frequency,))

    def is_retired_by(self, timestamp: datetime) -> bool:
        return self.retired_at is not None and self.retired_at <= timestamp

    def is_period_pending(self, start: datetime) -> bool:
        """Return True if the period that starts at `start` is owed, and the cursor has yet to reach it."""
        return self.next_due is not None and start >= self.watermark and not self.is_retired_by(start)


def select_cursors(
    transaction: Transaction,
    report: str | None = None,
    tenants: Collection[str] | None = None,
    *,
    for_update: bool = False,
) -> list[ScheduleCursor]:
    query = select(cursors).order_by(*cursors.primary_key)
    if report is not None:
        query = query.where(cursors.c.report == report)
    if tenants is not None:
        query = query.where(cursors.c.tenant.in_(tenants))
    return transaction.fetch_all(ScheduleCursor, query.with_for_update() if for_update else query)


_SELECT_DUE = select(cursors).where(cursors.c.next_due <= bindparam("now")).order_by(cursors.c.next_due)
_SELECT_DUE_FOR_REPORTS = _SELECT_DUE.where(cursors.c.report.in_(bindparam("reports")), ~cursors.c.is_absent)
_SELECT_FIRST_DUE = _SELECT_DUE_FOR_REPORTS.limit(1)
_LOCK_DUE = _SELECT_DUE_FOR_REPORTS.limit(_LOCK_BATCH_SIZE).with_for_update(skip_locked=True)


def select_due_cursors(transaction: Transaction) -> list[ScheduleCursor]:
    """Return the cursors that have a period due, including the absent ones."""
    return transaction.fetch_all(ScheduleCursor, _SELECT_DUE, now=transaction.now)


def has_due_cursors(transaction: Transaction, reports: Collection[str]) -> bool:
    return transaction.execute(_SELECT_FIRST_DUE, now=transaction.now, reports=list(reports)).first() is not None


def lock_due_cursors(transaction: Transaction, reports: Collection[str]) -> list[ScheduleCursor]:
    """Lock and return a batch of cursors that have a period due, skipping those that another scheduler has locked."""
    return transaction.fetch_all(ScheduleCursor, _LOCK_DUE, now=transaction.now, reports=list(reports))


def insert_cursors(transaction: Transaction, new_cursors: Collection[ScheduleCursor]) -> None:
    if new_cursors:
        transaction.bulk_insert(cursors, ScheduleCursor.__struct_fields__, map(structs.astuple, new_cursors))


_NEW_VALUES = build_batch_subquery("new_values", **{column.name: column.type for column in cursors.c})
_UPDATE_CURSORS = (
    update(cursors)
    .where(*(column == _NEW_VALUES.c[column.name] for column in cursors.primary_key))
    .values({column.name: _NEW_VALUES.c[column.name] for column in cursors.c if not column.primary_key})
)


def update_cursors(transaction: Transaction, updated_cursors: Collection[ScheduleCursor]) -> None:
    """Store cursors that the caller has locked."""
    if updated_cursors:
        transaction.execute(_UPDATE_CURSORS, new_values=list(map(structs.astuple, updated_cursors)))


_SCHEDULES = build_batch_subquery("schedules", report=Text(), tenant=Text())
_DELETE_CURSORS = delete(cursors).where(
    tuple_(cursors.c.report, cursors.c.tenant).in_(select(_SCHEDULES)), cursors.c.frequency == ""
)


def delete_blank_frequency_cursors(transaction: Transaction, report: str, tenants: Collection[str]) -> None:
    """Delete the locked cursors that the caller is about to insert again with a frequency."""
    if tenants:
        transaction.execute(_DELETE_CURSORS, schedules=[(report, tenant) for tenant in tenants])


def select_scheduled_reports(transaction: Transaction) -> set[str]:
    """Return the reports that have at least one active cursor."""
    query = select(cursors.c.report).where(cursors.c.next_due.is_not(None)).distinct()
    return set(transaction.execute(query).scalars())


def get_report_first_seen_time(transaction: Transaction, report: str) -> datetime | None:
    query = select(func.min(cursors.c.first_seen_at)).where(cursors.c.report == report)
    first_seen_at: datetime | None = transaction.execute(query).scalar()
    return first_seen_at
