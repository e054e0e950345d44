"""Records that are dated in the future, because the clock was ahead when they were written or is behind now."""

from datetime import datetime, timedelta

from msgspec import Struct
from sqlalchemy import exists, func, literal, select, text, update

from ledger.db.connection import Transaction
from ledger.identifiers import MAX_AUDIENCE_SIZE
from ledger.models import UnsentCause
from ledger.queue.ranges import SCHEDULED_VIRTUAL_TIME
from ledger.runs.store import RUN_COLUMNS, Run, build_run_from_row
from ledger.tables import (
    CURRENT_REREAD_SQL,
    deliveries,
    event_runs,
    events,
    finding_states,
    outages,
    queue,
    rate_limit_usage,
    runs,
    workers,
)


class FutureRecordCount(Struct, frozen=True):
    report: str  # "" for events
    tenant: str
    record_count: int


def count_future_records(transaction: Transaction, after: datetime) -> list[FutureRecordCount]:
    """Count the runs that were frozen, or whose period ends, after `after`, and the events emitted after it."""
    # One branch for each index. A period that ends after `after` is also due after it.
    future_runs = (
        select(runs.c.id, runs.c.report, runs.c.tenant)
        .where(runs.c.frozen_at > after)
        .union(select(runs.c.id, runs.c.report, runs.c.tenant).where(runs.c.due > after, runs.c.end > after))
        .subquery()
    )
    run_counts = select(future_runs.c.report, future_runs.c.tenant, func.count()).group_by(
        future_runs.c.report, future_runs.c.tenant
    )
    event_counts = (
        select(literal(""), events.c.tenant, func.count())
        .where(events.c.payload.is_not(None), events.c.created_at > after)
        .group_by(events.c.tenant + "", events.c.tenant)  # `+ ""` keeps SQLite from scanning the index on `tenant`
    )
    return [count for query in (run_counts, event_counts) for count in transaction.fetch_all(FutureRecordCount, query)]


def select_incomplete_rereads(transaction: Transaction) -> list[tuple[Run, int]]:
    """Return each uncorrected reread run whose subscribers keep a mail that was read too early, with their count."""
    first_id = runs.c.id * MAX_AUDIENCE_SIZE
    incomplete_count = (
        select(func.count())
        .where(deliveries.c.id >= first_id, deliveries.c.id < first_id + MAX_AUDIENCE_SIZE)
        .where(deliveries.c.cause == UnsentCause.INCOMPLETE)
        .scalar_subquery()
    )
    query = select(incomplete_count, *RUN_COLUMNS).where(
        text(CURRENT_REREAD_SQL), runs.c.skipped > 0, runs.c.retention_stage_started + 0 == 0
    )
    return [(build_run_from_row(*row), count) for count, *row in transaction.execute(query) if count]


def clamp_future_timers(transaction: Transaction, lease: timedelta) -> None:
    """Bring forward the leases, retries and rate windows that were set before the clock went back."""
    now = transaction.now
    for column, latest_time in (
        (workers.c.lease_until, now + lease),
        (outages.c.probe_at, now),
        (rate_limit_usage.c.occurred_at, now),
        (finding_states.c.alerting_until, now),
    ):
        transaction.execute(update(column.table).where(column > latest_time).values({column: latest_time}))
    is_retry = queue.c.virtual_time != SCHEDULED_VIRTUAL_TIME  # A subscriber's send time is not a timer.
    transaction.execute(update(queue).where(queue.c.not_before > now, is_retry).values(not_before=now))
    transaction.execute(update(runs).where(runs.c.next_read_at > now, runs.c.due <= now).values(next_read_at=now))


def expedite_future_event_runs(transaction: Transaction) -> None:
    """Make a run readable now if it waits for an event that was emitted while the clock was ahead."""
    now = transaction.now
    has_future_event = exists().where(
        event_runs.c.run_id == runs.c.id,
        events.c.id == event_runs.c.event_id,
        events.c.created_at > now,
        events.c.send_at.is_(None),
    )
    transaction.execute(update(runs).where(runs.c.next_read_at > now, has_future_event).values(next_read_at=now))
