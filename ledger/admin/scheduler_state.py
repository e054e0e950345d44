"""What the ledger remembers of schedulers: where they have run, and where the clock was not continuous."""

from datetime import datetime, timedelta

from msgspec import Struct, structs
from sqlalchemy import delete, select

from ledger.db.connection import Transaction
from ledger.runs.cursors import CURSORS_LOCK
from ledger.tables import clock_gaps, last_scheduler

_MAX_CLOCK_GAP_COUNT = 100
_SCHEDULER_RECORD_LIFETIME = timedelta(days=2)


class SchedulerRecord(Struct, frozen=True):
    host: str
    directory: str  # the project's root, with symbolic links resolved
    seen_at: datetime


class ClockGap(Struct, frozen=True):
    """The times of two consecutive scheduler passes that are far apart: downtime, or a jump of the clock."""

    started_at: datetime
    ended_at: datetime

    @property
    def length(self) -> timedelta:
        return self.ended_at - self.started_at

    @property
    def is_backward(self) -> bool:
        return self.ended_at < self.started_at


def select_schedulers(transaction: Transaction) -> list[SchedulerRecord]:
    """Return the last scheduler of each host that has had one recently, the latest first."""
    return transaction.fetch_all(SchedulerRecord, select(last_scheduler).order_by(last_scheduler.c.seen_at.desc()))


def get_last_scheduler(transaction: Transaction) -> SchedulerRecord | None:
    return next(iter(select_schedulers(transaction)), None)


def upsert_scheduler(transaction: Transaction, record: SchedulerRecord) -> None:
    """Store `record`. Other records that are not older are deleted, so that it is the latest whatever the clock did."""
    transaction.acquire_lock(CURSORS_LOCK)
    seen_at = last_scheduler.c.seen_at
    is_obsolete = (seen_at >= record.seen_at) | (seen_at < record.seen_at - _SCHEDULER_RECORD_LIFETIME)
    transaction.execute(delete(last_scheduler).where(is_obsolete | (last_scheduler.c.host == record.host)))
    transaction.execute(last_scheduler.insert(), **structs.asdict(record))


def select_clock_gaps(transaction: Transaction) -> list[ClockGap]:
    """Return the recent gaps, in the order in which they were recorded."""
    query = select(clock_gaps.c.started_at, clock_gaps.c.ended_at).order_by(clock_gaps.c.position)
    return transaction.fetch_all(ClockGap, query)


def insert_clock_gap(transaction: Transaction, gap: ClockGap) -> None:
    """Append `gap`, and delete the oldest gaps beyond `_MAX_CLOCK_GAP_COUNT`. The caller holds `CURSORS_LOCK`."""
    last_position = select(clock_gaps.c.position).order_by(clock_gaps.c.position.desc()).limit(1)
    position = (transaction.execute(last_position).scalar() or 0) + 1
    transaction.execute(clock_gaps.insert(), position=position, **structs.asdict(gap))
    transaction.execute(delete(clock_gaps).where(clock_gaps.c.position <= position - _MAX_CLOCK_GAP_COUNT))
