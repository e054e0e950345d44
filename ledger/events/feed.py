"""The `history` table as an ordered log, and the offset that each consumer has acknowledged.

Entries are ordered by the id of the transaction that wrote them, and only those below the oldest active transaction
are visible. So no entry can commit before one that has been read, although writers never wait for each other.
"""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct
from sqlalchemy import BigInteger, ColumnElement, literal, select, tuple_, update

from core.routes import Route
from ledger.db.connection import Transaction
from ledger.db.sql_types import OldestActiveTransactionId, insert_or_ignore
from ledger.tables import consumers, deliveries, history, identity, runs


class FeedOffset(NamedTuple):
    """A position in the log. Entries with a greater offset are unread."""

    transaction_id: int
    position: int

    def __str__(self) -> str:
        return f"{self.transaction_id}-{self.position}"


FEED_START_OFFSET = FeedOffset(0, 0)


class FeedRow(Struct, frozen=True, gc=False):
    transaction_id: int
    position: int
    occurred_at: datetime
    state: str
    reason: str | None
    version: int
    attempt: int | None
    delivery_id: int | None
    report: str
    tenant: str
    period: str
    edition: int
    key: bytes | None
    subscriber: str | None
    route: Route
    address: str | None

    @property
    def offset(self) -> FeedOffset:
        return FeedOffset(self.transaction_id, self.position)


class FeedConsumer(Struct, frozen=True):
    name: str
    offset: FeedOffset
    acknowledged_at: datetime
    pruned_offset_at_start: FeedOffset  # the pruned offset at the time the consumer was created or last rewound


_OFFSET_COLUMNS = (history.c.transaction_id, history.c.position)
_IS_VISIBLE = history.c.transaction_id < OldestActiveTransactionId()
_SELECT_OFFSETS = select(*_OFFSET_COLUMNS).where(_IS_VISIBLE)
_SELECT_FEED_ROWS = (
    select(
        *_OFFSET_COLUMNS,
        *history.c["occurred_at", "state", "reason", "version", "attempt", "delivery_id"],
        *runs.c["report", "tenant", "period", "edition"],
        *deliveries.c["key", "subscriber", "route"],
        history.c.address,
    )
    .join_from(history, runs, runs.c.id == history.c.run_id)
    .outerjoin(deliveries, deliveries.c.id == history.c.delivery_id)
    .where(_IS_VISIBLE)
    .order_by(*_OFFSET_COLUMNS)
)


def select_feed_rows(
    transaction: Transaction, offset: FeedOffset, tenants: Collection[str] | None, limit: int
) -> list[FeedRow]:
    """Return up to `limit` rows after `offset`, in log order."""
    query = _SELECT_FEED_ROWS if tenants is None else _SELECT_FEED_ROWS.where(runs.c.tenant.in_(tenants))
    # Two index range scans instead of one row-value comparison: SQLite would seek on `transaction_id` alone, which
    # is always 0 there.
    same_transaction = query.where(
        history.c.transaction_id == offset.transaction_id, history.c.position > offset.position
    )
    later_transactions = query.where(history.c.transaction_id > offset.transaction_id)
    rows = transaction.fetch_all(FeedRow, same_transaction.limit(limit))
    return rows + transaction.fetch_all(FeedRow, later_transactions.limit(limit - len(rows)))


def get_pruned_offset(transaction: Transaction) -> FeedOffset:
    """Return the offset of the last entry that retention has deleted."""
    return transaction.fetch_all(FeedOffset, select(identity.c.pruned_writer, identity.c.pruned_position))[0]


def get_feed_end_offset(transaction: Transaction) -> FeedOffset:
    """Return the offset of the last entry that is visible or has been pruned."""
    query = _SELECT_OFFSETS.order_by(*(column.desc() for column in _OFFSET_COLUMNS)).limit(1)
    return max([get_pruned_offset(transaction), *transaction.fetch_all(FeedOffset, query)])


def get_offset_before_time(transaction: Transaction, timestamp: datetime) -> FeedOffset:
    """Return the offset that precedes every entry written at or after `timestamp`."""
    query = _SELECT_OFFSETS.where(history.c.occurred_at >= timestamp).order_by(*_OFFSET_COLUMNS).limit(1)
    if first_entry := transaction.execute(query).first():
        return FeedOffset(first_entry.transaction_id, first_entry.position - 1)
    return get_feed_end_offset(transaction)


def select_feed_consumers(transaction: Transaction, name: str | None = None) -> list[FeedConsumer]:
    query = select(consumers).order_by(consumers.c.name)
    if name is not None:
        query = query.where(consumers.c.name == name)
    return [
        FeedConsumer(
            name=row.name,
            offset=FeedOffset(row.transaction_id, row.position),
            acknowledged_at=row.acknowledged_at,
            pruned_offset_at_start=FeedOffset(row.pruned_at_start_transaction_id, row.pruned_at_start_position),
        )
        for row in transaction.execute(query)
    ]


def update_consumer_offset(transaction: Transaction, name: str, offset: FeedOffset, *, rewind: bool = False) -> None:
    """Set the offset of the consumer `name`, creating the consumer if necessary.

    Without `rewind` the offset never decreases, so a late or repeated acknowledgement has no effect.
    """
    pruned_offset = get_pruned_offset(transaction)
    offset_values = offset._asdict() | {"acknowledged_at": transaction.now}
    initial_values = offset_values | {
        "pruned_at_start_transaction_id": pruned_offset.transaction_id,
        "pruned_at_start_position": pruned_offset.position,
    }
    transaction.execute(insert_or_ignore(consumers), name=name, **initial_values)
    statement = update(consumers).where(consumers.c.name == name)
    if rewind:
        transaction.execute(statement.values(initial_values))
    else:
        transaction.execute(statement.where(_is_consumer_at_or_before(offset)).values(offset_values))


def _is_consumer_at_or_before(offset: FeedOffset) -> ColumnElement[bool]:
    consumer_offset = tuple_(consumers.c.transaction_id, consumers.c.position)
    return consumer_offset <= tuple_(*(literal(value, BigInteger()) for value in offset))
