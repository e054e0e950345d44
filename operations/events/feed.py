"""The status feed: every state change of a run or a delivery, in order, with a separate offset for each consumer."""

import re
from collections.abc import Collection
from datetime import datetime
from typing import Literal

from msgspec import Struct

from core.errors import InvalidRequestError
from ledger.db.connection import Ledger, Transaction
from ledger.events.feed import (
    FEED_START_OFFSET,
    FeedConsumer,
    FeedOffset,
    FeedRow,
    get_feed_end_offset,
    get_offset_before_time,
    get_pruned_offset,
    select_feed_consumers,
    select_feed_rows,
    update_consumer_offset,
)
from operations.queries.recipient_fields import RecipientFields, build_recipient_fields

FEED_PAGE_SIZE = 1000

_CURSOR_PATTERN = re.compile(r"([0-9]{1,18})-([0-9]{1,18})")
_MAX_CONSUMER_NAME_LENGTH = 200


class FeedEntry(RecipientFields, frozen=True, gc=False):
    cursor: str
    at: datetime
    type: Literal["run", "delivery"]
    report: str
    tenant: str
    period: str
    edition: int
    key: str | None
    subscriber: str | None
    address: str | None
    state: str
    reason: str | None
    version: int  # of the delivery or the run; the highest is the latest, regardless of the order of entries
    attempt: int | None


class FeedPage(Struct, frozen=True):
    entries: list[FeedEntry]
    cursor: str  # to be acknowledged once `entries` have been processed
    more: bool
    fell_behind: bool  # True if retention has deleted entries that the consumer had not acknowledged


class ConsumerPosition(Struct, frozen=True):
    consumer: str
    cursor: str


def read_feed(
    ledger: Ledger,
    consumer: str,
    tenants: Collection[str] | None = None,
    after: str | None = None,
    limit: int = FEED_PAGE_SIZE,
) -> FeedPage:
    """Return the entries after the consumer's offset or, to read ahead, after the cursor `after`.

    The offset does not change. An unknown consumer is created at the start of the feed.
    """
    _validate_consumer_name(consumer)

    def load_page(transaction: Transaction) -> tuple[FeedPage, FeedConsumer | None]:
        stored_consumer = next(iter(select_feed_consumers(transaction, consumer)), None)
        if after:
            offset = _parse_cursor(transaction, after)
        else:
            offset = stored_consumer.offset if stored_consumer else FEED_START_OFFSET
        rows = select_feed_rows(transaction, offset, tenants, limit)
        has_more = len(rows) == limit
        next_offset = rows[-1].offset if has_more else max(offset, get_feed_end_offset(transaction))
        fell_behind = stored_consumer is not None and (
            max(offset, stored_consumer.pruned_offset_at_start) < get_pruned_offset(transaction)
        )
        entries = [_build_entry(row) for row in rows]
        page = FeedPage(entries=entries, cursor=str(next_offset), more=has_more, fell_behind=fell_behind)
        return page, stored_consumer

    page, stored_consumer = ledger.read(load_page)
    if stored_consumer is None:
        ledger.write(update_consumer_offset, consumer, FEED_START_OFFSET)
    return page


def acknowledge_feed_cursor(ledger: Ledger, consumer: str, cursor: str) -> ConsumerPosition:
    """Advance `consumer` past the entry at `cursor` and all earlier entries."""
    return ledger.write(_move_consumer, consumer, ledger.read(_parse_cursor, cursor), rewind=False)


def rewind_feed_consumer(ledger: Ledger, consumer: str, timestamp: datetime) -> ConsumerPosition:
    """Position `consumer` before the first retained entry written at or after `timestamp`."""
    return ledger.write(_move_consumer, consumer, ledger.read(get_offset_before_time, timestamp), rewind=True)


def _move_consumer(transaction: Transaction, consumer: str, offset: FeedOffset, *, rewind: bool) -> ConsumerPosition:
    _validate_consumer_name(consumer)
    update_consumer_offset(transaction, consumer, offset, rewind=rewind)
    [stored_consumer] = select_feed_consumers(transaction, consumer)
    return ConsumerPosition(consumer=consumer, cursor=str(stored_consumer.offset))


def _validate_consumer_name(name: str) -> None:
    if not (name.strip() and name.isprintable() and len(name) <= _MAX_CONSUMER_NAME_LENGTH):
        raise InvalidRequestError(
            f"A consumer's name must have 1 to {_MAX_CONSUMER_NAME_LENGTH} printable characters; got {name[:50]!r}."
        )


def _parse_cursor(transaction: Transaction, cursor: str) -> FeedOffset:
    """Return the offset of `cursor`. Raise `InvalidRequestError` if it is malformed or beyond the end of the feed."""
    if not (match := _CURSOR_PATTERN.fullmatch(cursor)):
        raise InvalidRequestError(
            f"{cursor[:50]!r} is not a cursor. Give the `cursor` of an entry, such as 8121-40977."
        )
    offset = FeedOffset(transaction_id=int(match[1]), position=int(match[2]))
    if offset > get_feed_end_offset(transaction):
        raise InvalidRequestError(
            f"The cursor {cursor} is beyond the end of this ledger's feed, so entries would be skipped."
        )
    return offset


def _build_entry(row: FeedRow) -> FeedEntry:
    return FeedEntry(
        cursor=str(row.offset),
        at=row.occurred_at,
        type="run" if row.delivery_id is None else "delivery",
        report=row.report,
        tenant=row.tenant,
        period=row.period,
        edition=row.edition,
        key=row.key.hex() if row.key else None,
        subscriber=row.subscriber,
        address=row.address,
        state=row.state,
        reason=row.reason,
        version=row.version,
        attempt=row.attempt,
        **build_recipient_fields(row.route),
    )
