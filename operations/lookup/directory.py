"""Indexing the names and addresses of published deliveries in the background, and searching them."""

import logging
from collections.abc import Collection
from hashlib import blake2b
from itertools import chain
from threading import Event
from time import monotonic

from msgspec import Struct

from core.errors import LedgerRestoredError, LedgerUnavailableError
from core.routes import is_third_party_mail
from ledger.db.connection import Ledger, Transaction
from ledger.identifiers import get_run_id
from ledger.runs.store import get_runs_by_id
from ledger.subscribers.directory import (
    DirectoryEntry,
    IdRange,
    UnindexedDelivery,
    has_sendable_mail,
    insert_directory_entries,
    lock_directory,
    replace_backlog,
    search_directory,
    select_backlog,
    select_existing_entry_ids,
    select_unindexed_deliveries,
)
from operations.lookup.query_text import RecipientQuery, extract_search_terms
from operations.lookup.subscriber_fields import load_field_readers

log = logging.getLogger("reportfan.directory")

_BATCH_SIZE = 500  # deliveries in one write transaction
_DELIVERIES_PER_RANGE = 20  # a batch has fewer ranges than deliveries, because each range costs a statement
_MAX_UNINDEXED_SEARCH_COUNT = 5000
_MAX_ENTRY_COUNT = 200
_POLL_INTERVAL_SECONDS = 5
_MAX_SINGLE_PASS_SECONDS = 60
# The delay after a batch, as a multiple of its duration. While mail is being sent, indexing gets 1% of the time.
_BUSY_DELAY_FACTOR = 100
_IDLE_DELAY_FACTOR = 0.5
_BUSY_POLL_INTERVAL_SECONDS = 0.5


class DirectoryMatches(Struct, frozen=True, kw_only=True):
    entries: list[DirectoryEntry]
    is_complete: bool  # False if some deliveries were neither indexed nor searched, or a result was truncated


class _BacklogBatch(Struct, frozen=True, kw_only=True):
    entries: list[DirectoryEntry]
    read_ranges: list[IdRange]
    remaining_ranges: list[IdRange]  # the unread end of the last of `read_ranges`
    has_more: bool


def find_directory_entries(
    transaction: Transaction, query: RecipientQuery, tenants: Collection[str] | None
) -> DirectoryMatches:
    """Search the directory, and the newest deliveries that it does not have yet."""
    if not query.words:
        return DirectoryMatches(entries=[], is_complete=True)
    backlog = _read_backlog(transaction, _MAX_UNINDEXED_SEARCH_COUNT, tenants=tenants)
    results = [
        search_directory(transaction, prefixes, tenants, _MAX_ENTRY_COUNT) for prefixes in query.list_term_prefixes()
    ]
    entries = chain(*results, backlog.entries)
    return DirectoryMatches(
        entries=[entry for entry in entries if query.matches_partially(entry.name, entry.address)],
        is_complete=not backlog.has_more and all(len(result) < _MAX_ENTRY_COUNT for result in results),
    )


def index_next_batch(transaction: Transaction, max_id: int | None = None) -> None:
    """Index the newest deliveries of the backlog, up to the id `max_id`. An unchanged subscriber costs no write."""
    lock_directory(transaction)
    batch = _read_backlog(transaction, _BATCH_SIZE, max_id=max_id)
    entries_by_id = {_compute_entry_id(entry): entry for entry in reversed(batch.entries)}
    existing_ids = select_existing_entry_ids(transaction, entries_by_id)
    new_entries = [
        (entry_id, entry, extract_search_terms(entry.name, entry.address))
        for entry_id, entry in entries_by_id.items()
        if entry_id not in existing_ids
    ]
    insert_directory_entries(transaction, new_entries)
    replace_backlog(transaction, batch.read_ranges, batch.remaining_ranges)


def run_indexing_loop(ledger: Ledger, stop_event: Event, *, once: bool) -> None:
    """Index the backlog until `stop_event` is set. With `once`, index for a limited time what is there at the start."""
    if once:
        _index_existing_backlog(ledger, stop_event)
        return
    while not stop_event.wait(_POLL_INTERVAL_SECONDS):
        try:
            while not stop_event.is_set() and ledger.read(select_backlog, 1):
                _index_and_delay(ledger, stop_event)
        except (LedgerUnavailableError, LedgerRestoredError) as error:
            log.debug("indexing postponed", extra={"reason": str(error)})  # the other processes report the cause


def _index_existing_backlog(ledger: Ledger, stop_event: Event) -> None:
    """Leave the runs of the current pass to the next one, so that a pass ends when its mail has been sent."""
    if ledger.read(has_sendable_mail):  # queued before this pass, by a replay
        return
    deadline = monotonic() + _MAX_SINGLE_PASS_SECONDS
    max_id = max((id_range.last_id for id_range in ledger.read(select_backlog, 1)), default=0)
    while monotonic() < deadline and not stop_event.is_set() and ledger.read(select_backlog, 1, max_id=max_id):
        _index_and_delay(ledger, stop_event, max_id)


def _index_and_delay(ledger: Ledger, stop_event: Event, max_id: int | None = None) -> None:
    started_at = monotonic()
    ledger.write(index_next_batch, max_id)
    duration_seconds = monotonic() - started_at
    stop_event.wait(duration_seconds * _IDLE_DELAY_FACTOR)
    busy_until = started_at + duration_seconds * _BUSY_DELAY_FACTOR
    while (remaining_seconds := busy_until - monotonic()) > 0 and ledger.read(has_sendable_mail):
        if stop_event.wait(min(remaining_seconds, _BUSY_POLL_INTERVAL_SECONDS)):
            return


def _read_backlog(
    transaction: Transaction, limit: int, *, tenants: Collection[str] | None = None, max_id: int | None = None
) -> _BacklogBatch:
    """Return the entries of up to `limit` unindexed deliveries, starting with the newest run."""
    range_limit = limit // _DELIVERIES_PER_RANGE
    id_ranges = select_backlog(transaction, range_limit + 1, tenants, max_id=max_id)
    deliveries: list[UnindexedDelivery] = []
    read_ranges, remaining_ranges = [], []
    for id_range in id_ranges[:range_limit]:
        read_ranges.append(id_range)
        deliveries += select_unindexed_deliveries(transaction, id_range, limit - len(deliveries))
        if len(deliveries) == limit:
            if deliveries[-1].id < id_range.last_id:
                remaining_ranges.append(IdRange(deliveries[-1].id + 1, id_range.last_id))
            break
    runs = get_runs_by_id(transaction, {get_run_id(delivery.id) for delivery in deliveries})
    field_readers = load_field_readers(transaction, runs)
    entries = [
        DirectoryEntry(
            delivery_id=delivery.id,
            tenant=run.tenant,
            report=run.report,
            subscriber=delivery.subscriber,
            address=delivery.address,
            name=None if is_third_party_mail(delivery.route) else field_readers[run.id].read_name(delivery.fields),
        )
        for delivery in deliveries
        if (run := runs[get_run_id(delivery.id)]).frozen_at and (delivery.address or delivery.fields)
    ]
    return _BacklogBatch(
        entries=entries,
        read_ranges=read_ranges,
        remaining_ranges=remaining_ranges,
        has_more=bool(remaining_ranges) or len(read_ranges) < len(id_ranges),
    )


def _compute_entry_id(entry: DirectoryEntry) -> int:
    text = f"{entry.tenant}\0{entry.report}\0{entry.subscriber}\0{entry.address}\0{entry.name}"
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest()) >> 1
