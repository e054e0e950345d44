"""The statements of the subscriber directory. `operations.lookup.directory` decides what its entries contain.

Whatever adds, changes or deletes a delivery's address or fields only records that here, in the same transaction. Each
entry refers to an existing delivery that has its values, so no name or address outlives the deliveries that had it.
"""

from collections.abc import Collection, Iterable, Sequence
from itertools import batched

from msgspec import Struct
from sqlalchemy import BigInteger, ColumnElement, Select, Text, bindparam, delete, exists, func, select, true, tuple_

from core.routes import Route
from ledger.db.connection import Transaction
from ledger.db.sql_types import build_batch_subquery, build_substring_condition, in_id_list, insert_or_ignore
from ledger.identifiers import MAX_AUDIENCE_SIZE, compute_search_hash, get_delivery_id_range
from ledger.tables import deliveries, directory_backlog, directory_entries, directory_terms, queue, runs

_DIRECTORY_LOCK = "subscriber directory"  # keeps an indexer from storing what an erasure is removing
_MAX_SCANNED_TERM_COUNT = 20_000
_ENTRY_BATCH_SIZE = 1000
_MAX_CODE_POINT = "\U0010ffff"


class IdRange(Struct, frozen=True):
    first_id: int
    last_id: int


class UnindexedDelivery(Struct, frozen=True, gc=False):
    id: int
    subscriber: str
    address: str
    fields: bytes | None
    route: Route


class DirectoryEntry(Struct, frozen=True, gc=False):
    delivery_id: int
    tenant: str
    report: str
    subscriber: str
    address: str
    name: str | None


_ID_RANGES = build_batch_subquery("id_ranges", first_id=BigInteger(), last_id=BigInteger())
# SQLite needs a WHERE clause to tell ON CONFLICT from the ON of a join.
_INSERT_BACKLOG = insert_or_ignore(directory_backlog).from_select(_ID_RANGES.c.keys(), select(_ID_RANGES).where(true()))
_DELETE_BACKLOG = delete(directory_backlog).filter_by(first_id=bindparam("first"), last_id=bindparam("last"))
_OLD_TERMS = build_batch_subquery("old_terms", term=Text(), entry_id=BigInteger())
_DELETE_TERMS = delete(directory_terms).where(tuple_(*directory_terms.primary_key).in_(select(_OLD_TERMS)))


def enqueue_runs_for_indexing(transaction: Transaction, run_ids: Iterable[int]) -> None:
    id_ranges = map(get_delivery_id_range, run_ids)
    _insert_backlog(transaction, [IdRange(id_range["first"], id_range["last"]) for id_range in id_ranges])


def enqueue_deliveries_for_indexing(transaction: Transaction, delivery_ids: Iterable[int]) -> None:
    _insert_backlog(transaction, [IdRange(delivery_id, delivery_id) for delivery_id in delivery_ids])


def _insert_backlog(transaction: Transaction, id_ranges: Collection[IdRange]) -> None:
    if id_ranges:
        transaction.execute(_INSERT_BACKLOG, id_ranges=[(item.first_id, item.last_id) for item in id_ranges])


def lock_directory(transaction: Transaction) -> None:
    transaction.acquire_lock(_DIRECTORY_LOCK)


def has_sendable_mail(transaction: Transaction) -> bool:
    """Return True if a queued delivery is not waiting for a later attempt."""
    is_ready = queue.c.not_before.is_(None) | (queue.c.not_before <= transaction.now)
    return bool(transaction.execute(select(exists().where(is_ready))).scalar())


def select_backlog(
    transaction: Transaction, limit: int, tenants: Collection[str] | None = None, *, max_id: int | None = None
) -> list[IdRange]:
    """Return the newest ranges that have not been indexed, and that end at or below `max_id`."""
    query = select(directory_backlog.c.first_id, directory_backlog.c.last_id)
    if tenants is not None:
        query = query.join(runs, _is_run_of(directory_backlog.c.first_id)).where(runs.c.tenant.in_(tenants))
    if max_id is not None:
        query = query.where(directory_backlog.c.last_id <= max_id)
    return transaction.fetch_all(IdRange, query.order_by(directory_backlog.c.last_id.desc()).limit(limit))


def select_unindexed_deliveries(transaction: Transaction, id_range: IdRange, limit: int) -> list[UnindexedDelivery]:
    query = select(*(deliveries.c[name] for name in UnindexedDelivery.__struct_fields__))
    query = query.where(deliveries.c.id.between(id_range.first_id, id_range.last_id))
    return transaction.fetch_all(UnindexedDelivery, query.order_by(deliveries.c.id).limit(limit))


def replace_backlog(transaction: Transaction, old_ranges: Collection[IdRange], new_ranges: Collection[IdRange]) -> None:
    rows = [{"first": id_range.first_id, "last": id_range.last_id} for id_range in old_ranges]
    if rows:
        transaction.connection.execute(_DELETE_BACKLOG, rows)
    _insert_backlog(transaction, new_ranges)


def select_existing_entry_ids(transaction: Transaction, entry_ids: Iterable[int]) -> set[int]:
    query = select(directory_entries.c.id).where(in_id_list(directory_entries.c.id, "ids"))
    return set(transaction.execute(query, ids=list(entry_ids)).scalars())


def insert_directory_entries(
    transaction: Transaction, entries: Collection[tuple[int, DirectoryEntry, Collection[str]]]
) -> None:
    """Insert each `(id, entry, terms)`. No term contains a space. Call `lock_directory` first."""
    if not entries:
        return
    entry_rows = (
        (
            entry_id,
            entry.delivery_id,
            compute_search_hash(entry.address),
            entry.subscriber,
            entry.address,
            entry.name,
            "".join(f" {term}" for term in terms),
        )
        for entry_id, entry, terms in entries
    )
    transaction.bulk_insert(directory_entries, directory_entries.c.keys(), entry_rows)
    term_rows = sorted((term, entry_id, entry.tenant) for entry_id, entry, terms in entries for term in terms)
    transaction.bulk_insert(directory_terms, directory_terms.c.keys(), term_rows)


_later_run = runs.alias("later_run")
_LATEST_DELIVERY_ID = (
    select(func.max(deliveries.c.id + 0))  # `+ 0` disables the primary key, so that the address's index is used
    .join(_later_run, _later_run.c.id == deliveries.c.id // MAX_AUDIENCE_SIZE)
    .where(
        deliveries.c.address_hash == directory_entries.c.address_hash,
        deliveries.c.subscriber == directory_entries.c.subscriber,
        _later_run.c.tenant + "" == runs.c.tenant,
        _later_run.c.report + "" == runs.c.report,
        _later_run.c.frozen_at.is_not(None),
    )
    .correlate(directory_entries, runs)
    .scalar_subquery()
)


def invalidate_directory_entries(transaction: Transaction, delivery_ids: Collection[int]) -> None:
    """Delete the entries of deliveries that have just been pruned, erased or redacted.

    The latest delivery that remains for each entry's subscription and address is indexed again.
    """
    if not delivery_ids:
        return
    lock_directory(transaction)
    is_invalid = in_id_list(directory_entries.c.delivery_id, "ids")
    query = (
        select(directory_entries.c.id, directory_entries.c.terms, _LATEST_DELIVERY_ID)
        .join_from(directory_entries, runs, _is_run_of(directory_entries.c.delivery_id))
        .where(is_invalid)
    )
    if not (rows := transaction.execute(query, ids=list(delivery_ids)).all()):
        return
    old_terms = [(term, entry_id) for entry_id, terms, _ in rows for term in terms.split()]
    transaction.execute(_DELETE_TERMS, old_terms=old_terms)
    transaction.execute(delete(directory_entries).where(is_invalid), ids=list(delivery_ids))
    enqueue_deliveries_for_indexing(transaction, {latest_id for _, _, latest_id in rows if latest_id})


def search_directory(
    transaction: Transaction, prefixes: Sequence[str], tenants: Collection[str] | None, limit: int
) -> list[DirectoryEntry]:
    """Return entries that have a term starting with each of `prefixes`. The cost does not depend on the table's size.

    The rarest prefix is looked up in the index, whole terms first, and the others filter its entries.
    """

    def count_terms(prefix: str) -> int:
        query = select(func.count()).select_from(_build_term_query(prefix, tenants).subquery())
        return int(transaction.execute(query).scalar_one())

    rarest_prefix = min(prefixes, key=count_terms) if len(prefixes) > 1 else prefixes[0]
    term_query = _build_term_query(rarest_prefix, tenants)
    entry_ids = transaction.execute(term_query if len(prefixes) > 1 else term_query.limit(limit)).scalars().all()
    columns = directory_entries.c
    query = (
        select(columns.delivery_id, runs.c.tenant, runs.c.report, columns.subscriber, columns.address, columns.name)
        .join_from(directory_entries, runs, _is_run_of(columns.delivery_id))
        .where(in_id_list(columns.id, "ids"))
        .where(*(build_substring_condition(columns.terms, [f" {prefix}"]) for prefix in prefixes))
    )
    entries: list[DirectoryEntry] = []
    for id_batch in batched(entry_ids, _ENTRY_BATCH_SIZE, strict=False):
        entries += transaction.fetch_all(DirectoryEntry, query, ids=id_batch)
        if len(entries) >= limit:
            break
    return [entry for entry in entries if tenants is None or entry.tenant in tenants]


def _build_term_query(prefix: str, tenants: Collection[str] | None) -> Select[int]:
    term, tenant = directory_terms.c.term, directory_terms.c.tenant
    query = select(directory_terms.c.entry_id).where(term >= prefix, term < prefix + _MAX_CODE_POINT)
    query = query.order_by(term) if tenants is None else query.where(tenant.in_(tenants)).order_by(tenant, term)
    return query.limit(_MAX_SCANNED_TERM_COUNT)


def _is_run_of(delivery_id: ColumnElement[int]) -> ColumnElement[bool]:
    return runs.c.id == delivery_id // MAX_AUDIENCE_SIZE
