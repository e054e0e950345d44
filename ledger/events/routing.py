"""The reports that listen to each kind of event, and the links from events to runs.

A transaction that writes either must hold `EVENT_ROUTING_LOCK`.
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta

from msgspec import Struct, structs
from sqlalchemy import BigInteger, Integer, Text, and_, bindparam, delete, insert, literal_column, select, update

from ledger.db.connection import Transaction
from ledger.db.sql_types import build_batch_subquery, in_id_list
from ledger.events.store import EVENT_IS_UNROUTED, SELECT_EVENTS, StoredEvent, get_event_by_external_id
from ledger.models import Priority, RunState
from ledger.runs.store import RUN_COLUMNS, Run, build_run_from_row
from ledger.tables import event_runs, events, listeners, runs

EVENT_ROUTING_LOCK = "events"
EVENT_ROUTING_BATCH_SIZE = 500


class EventListener(Struct, frozen=True):
    report: str
    kind: str
    delay_seconds: float
    coalesce_seconds: float | None

    @property
    def coalesce_window(self) -> timedelta:
        return timedelta(seconds=self.coalesce_seconds or 0)


class PendingEventWork(Struct, frozen=True):
    has_unrouted_events: bool
    has_waiting_runs: bool


_SELECT_LISTENERS = select(listeners).order_by(listeners.c.report)


def select_event_listeners(transaction: Transaction) -> list[EventListener]:
    return transaction.fetch_all(EventListener, _SELECT_LISTENERS)


def replace_event_listeners(transaction: Transaction, new_listeners: Collection[EventListener]) -> None:
    if set(select_event_listeners(transaction)) != set(new_listeners):
        transaction.execute(delete(listeners))
        for listener in new_listeners:
            transaction.execute(insert(listeners), **structs.asdict(listener))


_SELECT_PENDING_WORK = select(
    select(events.c.id).where(EVENT_IS_UNROUTED).order_by(events.c.id).limit(1).scalar_subquery().is_not(None),
    select(runs.c.id)
    .where(runs.c.priority == literal_column(str(Priority.EVENT)), runs.c.next_read_at.is_not(None))
    .where(runs.c.next_read_at <= bindparam("now"))
    .order_by(runs.c.next_read_at)
    .limit(1)
    .scalar_subquery()
    .is_not(None),
)


def get_pending_event_work(transaction: Transaction) -> PendingEventWork:
    """Check for work with one statement on two small indexes, which an idle scheduler can afford to poll."""
    return transaction.fetch_all(PendingEventWork, _SELECT_PENDING_WORK, now=transaction.now)[0]


# Unrouted events are found by a flag, not a cursor, so an event that commits after its successors is not missed.
# SKIP LOCKED: only an event that is being cancelled is locked, and that open transaction must not block the others.
_LOCK_UNROUTED_EVENTS = (
    SELECT_EVENTS.where(EVENT_IS_UNROUTED)
    .order_by(events.c.id)
    .limit(EVENT_ROUTING_BATCH_SIZE)
    .with_for_update(skip_locked=True)
)


def lock_unrouted_events(transaction: Transaction) -> list[StoredEvent]:
    """Lock and return up to `EVENT_ROUTING_BATCH_SIZE` unrouted events, oldest first."""
    return transaction.fetch_all(StoredEvent, _LOCK_UNROUTED_EVENTS)


def move_events_to_renamed_tenants(
    transaction: Transaction, unrouted_events: Collection[StoredEvent], new_tenant_ids: Mapping[str, str]
) -> bool:
    """Give each event that names a former tenant id the current one. Return True if any event was changed.

    An event that the tenant already has was emitted twice, so it is deleted.
    """
    outdated_events = [event for event in unrouted_events if event.tenant in new_tenant_ids]
    for event in outdated_events:
        tenant_id = new_tenant_ids[event.tenant]
        is_duplicate = get_event_by_external_id(transaction, tenant_id, event.kind, event.external_id)
        statement = delete(events) if is_duplicate else update(events).values(tenant=tenant_id)
        transaction.execute(statement.filter_by(id=event.id))
    return bool(outdated_events)


_LOCK_OPEN_DIGEST_RUNS = (
    select(*RUN_COLUMNS)
    .where(
        runs.c.tenant == bindparam("tenant"),
        runs.c.ordering_key == bindparam("ordering_key"),
        runs.c.next_read_at.is_not(None),
    )
    .where(runs.c.state == RunState.WAITING, runs.c.fencing_token == 0, runs.c.edition == 1)
    .with_for_update()
)


def lock_open_digest_runs(transaction: Transaction, tenant: str, ordering_key: str) -> list[Run]:
    """Lock and return the digest runs that have never been leased. Only those can accept another event."""
    return transaction.fetch_all(build_run_from_row, _LOCK_OPEN_DIGEST_RUNS, tenant=tenant, ordering_key=ordering_key)


_LABEL_BATCH = build_batch_subquery("labels", report=Text(), tenant=Text(), period=Text())
_SELECT_USED_LABELS = select(*_LABEL_BATCH.c).join_from(
    _LABEL_BATCH,
    runs,
    and_(
        runs.c.report == _LABEL_BATCH.c.report,
        runs.c.tenant == _LABEL_BATCH.c.tenant,
        runs.c.period == _LABEL_BATCH.c.period,
    ),
)


def select_used_period_labels(transaction: Transaction, labels: Sequence[tuple[str, str, str]]) -> set[tuple[str, ...]]:
    """Return the (report, tenant, period label) triples in `labels` that already have a run."""
    return set(map(tuple, transaction.execute(_SELECT_USED_LABELS, labels=labels).all()))


_SELECT_EVENT_RUN_LINKS = select(event_runs.c.event_id, event_runs.c.report).where(
    in_id_list(event_runs.c.event_id, "event_ids")
)


def select_event_run_links(transaction: Transaction, event_ids: list[int]) -> set[tuple[int, str]]:
    """Return an (event id, report) pair for each run that one of `event_ids` is linked to."""
    rows = transaction.execute(_SELECT_EVENT_RUN_LINKS, event_ids=event_ids).all()
    return {(event_id, report) for event_id, report in rows}


def insert_event_run_links(transaction: Transaction, links: Collection[tuple[int, str, int]]) -> None:
    """Insert (event id, report, run id) links. The primary key limits an event to one run of each report."""
    if links:
        transaction.bulk_insert(event_runs, ("event_id", "report", "run_id"), links)


def update_event_run_link(transaction: Transaction, event_id: int, report: str, run_id: int) -> None:
    transaction.execute(update(event_runs).filter_by(event_id=event_id, report=report).values(run_id=run_id))


_LISTENER_COUNT_BATCH = build_batch_subquery("listener_counts", id=BigInteger(), listener_count=Integer())
_UPDATE_LISTENER_COUNTS = (
    update(events)
    .where(events.c.id == _LISTENER_COUNT_BATCH.c.id)
    .values(listener_count=_LISTENER_COUNT_BATCH.c.listener_count)
)


def mark_events_routed(transaction: Transaction, listener_counts: Mapping[int, int]) -> None:
    """Store the number of listeners for each event id. An event with a count, even 0, is routed."""
    transaction.execute(_UPDATE_LISTENER_COUNTS, listener_counts=list(listener_counts.items()))
