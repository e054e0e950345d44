"""Looking up deliveries and their history by key, id, recipient or run."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any

from msgspec import Struct
from sqlalchemy import ColumnElement, Select, exists, func, or_, select, union, update

from core.routes import Route
from ledger.db.connection import Transaction
from ledger.db.sql_types import in_id_list, insert_or_ignore
from ledger.identifiers import (
    MAX_AUDIENCE_SIZE,
    compute_search_hash,
    get_delivery_id_range,
    get_run_id,
    normalize_for_search,
)
from ledger.models import ACCEPTED_DELIVERY_STATES, DeliveryState, UnsentCause
from ledger.runs.store import DELIVERY_IS_IN_RUN, RUN_COLUMNS, Run, build_run_from_row, build_run_keyset_condition
from ledger.subscribers.directory import enqueue_deliveries_for_indexing
from ledger.tables import audit_log, claims, deliveries, former_addresses, history, runs

_MAX_ADDRESS_LENGTH = 500  # longer text is not an address, and may exceed the size limit of an index entry


class Delivery(Struct, frozen=True, gc=False):
    id: int
    key: bytes
    subscriber: str
    address: str
    owners: list[str]
    fields: bytes | None  # None once pruned or erased
    row_count: int
    template: str
    copy: int
    version: int
    state: DeliveryState
    cause: UnsentCause | None
    reason: str | None
    attempts: int
    retry_budget_used: int
    next_attempt_at: datetime | None
    route: Route
    claimed: bool

    @property
    def run_id(self) -> int:
        return get_run_id(self.id)

    @property
    def display_state(self) -> DeliveryState:
        return DeliveryState.SENDING if self.claimed else self.state


class HistoryEntry(Struct, frozen=True):
    """One state transition of a delivery. `attempt` is set if it resulted from a send attempt."""

    delivery_id: int
    version: int
    occurred_at: datetime
    state: str
    reason: str | None
    address: str | None
    attempt: int | None
    template: str | None
    relay: str | None
    date_header: datetime | None
    body_hash: str | None
    actor: str | None
    actor_reason: str | None


_IS_CLAIMED = exists().where(claims.c.delivery_id == deliveries.c.id)
_SELECT_DELIVERIES = select(*(deliveries.c[name] for name in Delivery.__struct_fields__[:-1]), _IS_CLAIMED)


def to_stored_state(display_state: DeliveryState) -> DeliveryState:
    """Return the state in which a delivery that is displayed as `display_state` is stored."""
    return DeliveryState.QUEUED if display_state is DeliveryState.SENDING else display_state


def get_deliveries_by_key(
    transaction: Transaction, keys: Collection[bytes], tenants: Collection[str] | None = None
) -> list[Delivery]:
    return transaction.fetch_all(Delivery, _build_published_query(deliveries.c.key.in_(keys), tenant=tenants))


def get_deliveries_by_id(transaction: Transaction, ids: Iterable[int]) -> list[Delivery]:
    return transaction.fetch_all(Delivery, _SELECT_DELIVERIES.where(in_id_list(deliveries.c.id, "ids")), ids=list(ids))


def select_deliveries_by_recipient(
    transaction: Transaction,
    recipient: str,
    *,
    reports: Collection[str] | None = None,
    tenants: Collection[str] | None = None,
    periods: Collection[str] | None = None,
    before: tuple[datetime, int] | None = None,
    limit: int | None = None,
) -> list[Delivery]:
    """Return the deliveries whose subscriber id, address or former address is `recipient`, newest first.

    `before` is the due time and id of the last delivery of the previous page.
    """
    search_hash, search_text = compute_search_hash(recipient), normalize_for_search(recipient)
    former_ids = select(former_addresses.c.delivery_id).where(former_addresses.c.address_hash == search_hash)
    former_match_ids = {
        delivery_id
        for delivery_id, address in transaction.execute(former_ids.add_columns(former_addresses.c.address))
        if normalize_for_search(address) == search_text
    }
    candidate_ids = union(
        select(deliveries.c.id).where(deliveries.c.address_hash == search_hash),
        select(deliveries.c.id).where(deliveries.c.subscriber_hash == search_hash),
        former_ids,
    )
    query = _build_published_query(deliveries.c.id.in_(candidate_ids), report=reports, tenant=tenants, period=periods)
    if before:
        query = query.where(build_run_keyset_condition(before, deliveries.c.id))
    query = query.order_by(runs.c.due.desc(), deliveries.c.id.desc())

    # SQL cannot reproduce `normalize_for_search`, so hash collisions are filtered here, after the LIMIT. If they leave
    # fewer than `limit` matches, the query is repeated with a higher one.
    candidate_limit = limit
    while True:
        candidates = transaction.fetch_all(Delivery, query.limit(candidate_limit))
        matches = [
            delivery
            for delivery in candidates
            if search_text in (normalize_for_search(delivery.address), normalize_for_search(delivery.subscriber))
            or delivery.id in former_match_ids
        ]
        if candidate_limit is None or len(candidates) < candidate_limit or len(matches[:limit]) == limit:
            return matches[:limit]
        candidate_limit *= 2


def list_run_deliveries(
    transaction: Transaction,
    run_id: int,
    states: Collection[DeliveryState] | None = None,
    *,
    subscriber: str | None = None,
    after: int = 0,
    limit: int | None = None,
) -> list[Delivery]:
    """Return a frozen run's deliveries in the stored `states`, in id order, starting above the id `after`."""
    # `+ 0` disables the primary key, so that the planner uses the index on `subscriber_hash`.
    id_column = deliveries.c.id if subscriber is None else deliveries.c.id + 0
    query = _SELECT_DELIVERIES.where(_build_page_condition(id_column, run_id, after))
    if states is not None:
        query = query.where(deliveries.c.state.in_(states))
    if subscriber is not None:
        query = query.where(
            deliveries.c.subscriber_hash == compute_search_hash(subscriber), deliveries.c.subscriber == subscriber
        )
    return transaction.fetch_all(Delivery, query.order_by(id_column).limit(limit))


def list_deliveries_of_runs(transaction: Transaction, run_ids: Collection[int]) -> list[Delivery]:
    """Return all deliveries of the frozen runs, in no particular order. The caller bounds their number."""
    query = _SELECT_DELIVERIES.join_from(runs, deliveries, DELIVERY_IS_IN_RUN).where(in_id_list(runs.c.id, "ids"))
    return transaction.fetch_all(Delivery, query, ids=list(run_ids)) if run_ids else []


def select_delivery_page(
    transaction: Transaction, run_id: int, state: DeliveryState | None, after: int, limit: int
) -> list[Delivery]:
    """Return a frozen run's deliveries that are displayed as `state`, in id order, starting above the id `after`."""
    id_column = claims.c.delivery_id if state is DeliveryState.SENDING else deliveries.c.id
    query = select(id_column).where(_build_page_condition(id_column, run_id, after))
    if state not in (None, DeliveryState.SENDING):
        query = query.where(deliveries.c.state == state)
    if state is DeliveryState.QUEUED:
        query = query.where(~_IS_CLAIMED)
    page_ids = transaction.execute(query.order_by(id_column).limit(limit)).scalars()
    return sorted(get_deliveries_by_id(transaction, page_ids), key=lambda delivery: delivery.id)


def select_runs_for_periods(
    transaction: Transaction, report: str, tenants: Collection[str], periods: Collection[str]
) -> list[Run]:
    """Return the matching runs unordered: ORDER BY would make the planner scan the report's whole history."""
    query = select(*RUN_COLUMNS).where(runs.c.report == report, runs.c.tenant.in_(tenants), runs.c.period.in_(periods))
    return transaction.fetch_all(build_run_from_row, query)


_SELECT_HISTORY = (
    select(*(history.c[name] for name in HistoryEntry.__struct_fields__[:-2]), audit_log.c.actor, audit_log.c.reason)
    .outerjoin(audit_log, audit_log.c.id == history.c.action_id)
    .where(in_id_list(history.c.delivery_id, "ids"))
    .order_by(history.c.delivery_id, history.c.version)
)


def get_delivery_histories(transaction: Transaction, ids: Iterable[int]) -> defaultdict[int, list[HistoryEntry]]:
    """Return each delivery's history entries, oldest first, by delivery id."""
    histories = defaultdict(list)
    for entry in transaction.fetch_all(HistoryEntry, _SELECT_HISTORY, ids=list(ids)):
        histories[entry.delivery_id].append(entry)
    return histories


def insert_former_addresses(transaction: Transaction, delivery_addresses: Collection[tuple[int, str]]) -> None:
    """Index each `(delivery_id, address)` for lookups: an address about to be replaced, or a subscriber's other one."""
    rows = [
        {"delivery_id": delivery_id, "address": address, "address_hash": compute_search_hash(address)}
        for delivery_id, address in delivery_addresses
        if len(address) <= _MAX_ADDRESS_LENGTH
    ]
    if rows:
        transaction.connection.execute(insert_or_ignore(former_addresses), rows)
        enqueue_deliveries_for_indexing(transaction, {delivery_id for delivery_id, _ in delivery_addresses})


def select_former_addresses(transaction: Transaction, ids: Iterable[int]) -> defaultdict[int, list[str]]:
    """Return what `insert_former_addresses` has stored, by delivery id."""
    query = select(former_addresses.c.delivery_id, former_addresses.c.address)
    addresses = defaultdict(list)
    for delivery_id, address in transaction.execute(
        query.where(in_id_list(former_addresses.c.delivery_id, "ids")), ids=list(ids)
    ):
        addresses[delivery_id].append(address)
    return addresses


def clear_original_date_headers(transaction: Transaction, ids: Iterable[int]) -> None:
    """Record that these deliveries are known to be unsent, so that their next attempt is not an idempotent repeat."""
    statement = update(deliveries).where(in_id_list(deliveries.c.id, "ids")).values(original_date_header=None)
    transaction.execute(statement, ids=list(ids))


def _build_published_query(
    condition: ColumnElement[bool], **run_filters: Collection[str] | None
) -> Select[*tuple[Any, ...]]:
    """Return a query for deliveries of frozen runs. `run_filters` has the allowed values of columns of `runs`."""
    return (
        _SELECT_DELIVERIES.join(runs, runs.c.id == deliveries.c.id // MAX_AUDIENCE_SIZE)
        .where(condition, runs.c.frozen_at.is_not(None))
        .where(*(runs.c[name].in_(values) for name, values in run_filters.items() if values is not None))
    )


def _build_page_condition(id_column: ColumnElement[int], run_id: int, after_id: int) -> ColumnElement[bool]:
    id_range = get_delivery_id_range(run_id)
    return id_column.between(max(id_range["first"], after_id + 1), id_range["last"])


def count_repeated_acceptances(transaction: Transaction, run_ids: Collection[int], subscriber: str | None) -> int:
    """Return how many accepted deliveries of these runs, or of `subscriber` in them, are not a recipient's first."""
    id_ranges = map(get_delivery_id_range, run_ids)
    is_in_runs = or_(*(deliveries.c.id.between(id_range["first"], id_range["last"]) for id_range in id_ranges))
    query = select((func.count() - 1).label("repeat_count")).where(
        is_in_runs, deliveries.c.state.in_(ACCEPTED_DELIVERY_STATES)
    )
    if subscriber is not None:
        query = query.where(deliveries.c.subscriber == subscriber)
    recipients = query.group_by(deliveries.c.subscriber, deliveries.c.route).subquery()
    return int(transaction.execute(select(func.sum(recipients.c.repeat_count))).scalar() or 0)
