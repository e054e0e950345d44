"""Stored events. An event is inserted once by its producer, and can be cancelled until a run has frozen it."""

from collections.abc import Collection, Iterable
from datetime import datetime

from msgspec import Struct, structs
from sqlalchemy import bindparam, func, literal_column, select, update

from core.errors import ConcurrentModificationError
from ledger.db.connection import Transaction
from ledger.db.sql_types import in_id_list, insert_or_ignore
from ledger.runs.store import RUN_COLUMNS, Run, build_run_from_row

# The two limits are re-exported because only `ledger` may import `ledger.tables`.
from ledger.tables import MAX_EXTERNAL_ID_LENGTH as MAX_EXTERNAL_ID_LENGTH
from ledger.tables import MAX_PAYLOAD_LENGTH as MAX_PAYLOAD_LENGTH
from ledger.tables import event_runs, events, runs


class NewEvent(Struct, frozen=True):
    tenant: str
    kind: str
    external_id: str  # chosen by the producer; unique within the tenant and kind
    partition: str | None
    send_at: datetime | None
    payload: str | None  # a JSON object; None once pruned or erased


class StoredEvent(NewEvent, frozen=True):
    id: int
    created_at: datetime
    cancelled_at: datetime | None
    listener_count: int | None  # None until the event is routed


class EventCount(Struct, frozen=True):
    kind: str
    tenant: str
    event_count: int


class EventCancelledError(ConcurrentModificationError):
    """An event was cancelled after it was read."""


class EventLockedError(ConcurrentModificationError):
    """An event is locked by an open transaction that may cancel it."""


SELECT_EVENTS = select(*(events.c[name] for name in StoredEvent.__struct_fields__))
EVENT_IS_UNROUTED = events.c.listener_count.is_(None)
_HAS_NO_LISTENER = events.c.listener_count == literal_column("0")  # a literal, to match the partial index

_INSERT_EVENT = insert_or_ignore(events).returning(events.c.id)
_SELECT_BY_EXTERNAL_ID = SELECT_EVENTS.where(
    events.c.tenant == bindparam("tenant"),
    events.c.kind == bindparam("kind"),
    events.c.external_id == bindparam("external_id"),
)


def insert_event(transaction: Transaction, event: NewEvent) -> StoredEvent | None:
    """Insert `event` and return None, or return the existing event with its tenant, kind and external id.

    The caller must call `transaction.notify_listeners`.
    """
    if transaction.execute(_INSERT_EVENT, created_at=transaction.now, **structs.asdict(event)).first():
        return None
    return get_event_by_external_id(transaction, event.tenant, event.kind, event.external_id)


def get_event_by_external_id(
    transaction: Transaction, tenant: str, kind: str, external_id: str, *, for_update: bool = False
) -> StoredEvent | None:
    query = _SELECT_BY_EXTERNAL_ID.with_for_update() if for_update else _SELECT_BY_EXTERNAL_ID
    matches = transaction.fetch_all(StoredEvent, query, tenant=tenant, kind=kind, external_id=external_id)
    return next(iter(matches), None)


def fetch_events(
    transaction: Transaction,
    *,
    kinds: Collection[str] | None = None,
    tenants: Collection[str] | None = None,
    external_id: str | None = None,
    without_listener: bool = False,
    limit: int | None = None,
) -> list[StoredEvent]:
    """Return the events that match every given filter, newest first."""
    query = SELECT_EVENTS.order_by(events.c.id.desc()).limit(limit)
    if kinds is not None:
        query = query.where(events.c.kind.in_(kinds))
    if tenants is not None:
        query = query.where(events.c.tenant.in_(tenants))
    if external_id is not None:
        query = query.where(events.c.external_id == external_id)
    if without_listener:
        query = query.where(_HAS_NO_LISTENER)
    return transaction.fetch_all(StoredEvent, query)


def select_missed_events(
    transaction: Transaction,
    report: str,
    kind: str,
    tenants: Collection[str],
    *,
    external_id: str | None = None,
    time_range: tuple[datetime, datetime] | None = None,
) -> list[StoredEvent]:
    """Return the events that are linked to no run of `report` and are neither cancelled nor pruned, oldest first."""
    links = select(event_runs.c.run_id).where(event_runs.c.event_id == events.c.id, event_runs.c.report == report)
    query = SELECT_EVENTS.where(
        events.c.kind == kind,
        events.c.tenant.in_(tenants),
        ~links.exists(),
        events.c.payload.is_not(None),
        events.c.cancelled_at.is_(None),
    )
    if external_id is not None:
        query = query.where(events.c.external_id == external_id)
    if time_range:
        # An event that still awaits routing has not been missed.
        query = query.where(events.c.created_at.between(*time_range), ~EVENT_IS_UNROUTED)
    return transaction.fetch_all(StoredEvent, query.order_by(events.c.id))


_SELECT_RUN_EVENTS = (
    SELECT_EVENTS.join(event_runs, event_runs.c.event_id == events.c.id)
    .where(event_runs.c.run_id == bindparam("run_id"))
    .order_by(events.c.id)
)


def select_run_events(transaction: Transaction, run_id: int) -> list[StoredEvent]:
    """Return the events of a run, oldest first. Only first editions have links, so `run_id` must identify one."""
    return transaction.fetch_all(StoredEvent, _SELECT_RUN_EVENTS, run_id=run_id)


_SELECT_EVENT_RUNS = (
    select(event_runs.c.event_id, *RUN_COLUMNS)
    .join_from(event_runs, runs, runs.c.id == event_runs.c.run_id)
    .where(in_id_list(event_runs.c.event_id, "event_ids"))
    .order_by(runs.c.report)
)


def get_runs_by_event(transaction: Transaction, stored_events: Iterable[StoredEvent]) -> dict[int, list[Run]]:
    """Return the first edition of each run that is linked to one of `stored_events`, keyed by event id."""
    runs_by_event: dict[int, list[Run]] = {event.id: [] for event in stored_events}
    for event_id, *run_row in transaction.execute(_SELECT_EVENT_RUNS, event_ids=list(runs_by_event)).all():
        runs_by_event[event_id].append(build_run_from_row(*run_row))
    return runs_by_event


def mark_event_cancelled(transaction: Transaction, event: StoredEvent, cancelled_at: datetime) -> None:
    """Cancel `event`. The caller must hold its row lock."""
    transaction.execute(update(events).where(events.c.id == event.id).values(cancelled_at=cancelled_at))


_LOCK_CANCELLATION_TIMES = (
    select(events.c.cancelled_at)
    .where(in_id_list(events.c.id, "event_ids"))
    .with_for_update(read=True, skip_locked=True)
)


def lock_uncancelled_events(transaction: Transaction, event_ids: set[int]) -> None:
    """Share-lock events in the transaction that publishes their runs, so that a later cancellation finds them frozen.

    Raise `EventCancelledError` if one is cancelled. Raise `EventLockedError` instead of waiting for a lock, because
    an application may keep its transaction open indefinitely.
    """
    cancellation_times = transaction.execute(_LOCK_CANCELLATION_TIMES, event_ids=list(event_ids)).scalars().all()
    if cancelled_count := sum(map(bool, cancellation_times)):
        raise EventCancelledError(f"{cancelled_count} of {len(event_ids)} events were cancelled after they were read.")
    if locked_count := len(event_ids) - len(cancellation_times):
        raise EventLockedError(f"{locked_count} of {len(event_ids)} events are locked by another transaction.")


_COUNT_EVENTS = select(events.c.kind, events.c.tenant, func.count()).group_by(events.c.kind, events.c.tenant)


def count_unrouted_events(transaction: Transaction, before: datetime) -> list[EventCount]:
    return transaction.fetch_all(EventCount, _COUNT_EVENTS.where(EVENT_IS_UNROUTED, events.c.created_at < before))


def count_events_without_listener(transaction: Transaction, since: datetime) -> list[EventCount]:
    query = _COUNT_EVENTS.where(_HAS_NO_LISTENER, events.c.created_at >= since, events.c.cancelled_at.is_(None))
    return transaction.fetch_all(EventCount, query)
