"""Which subscribers a run has mailed or will mail, for a report's `cooldown`."""

from sqlalchemy import ColumnElement, CompoundSelect, bindparam, except_, select

from ledger.db.connection import Transaction
from ledger.identifiers import compute_search_hash, get_delivery_id_range
from ledger.models import DeliveryState
from ledger.runs.store import Run
from ledger.tables import deliveries

_MAILED_STATES = (DeliveryState.QUEUED, DeliveryState.SENT, DeliveryState.DELIVERED, DeliveryState.UNKNOWN)


def _build_mailed_query(id_column: ColumnElement[int], *conditions: ColumnElement[bool]) -> CompoundSelect[str]:
    query = select(deliveries.c.subscriber).where(id_column.between(bindparam("first"), bindparam("last")), *conditions)
    # With several addresses or destinations, a subscriber can have deliveries of both kinds.
    return except_(
        query.where(deliveries.c.state.in_(_MAILED_STATES)),
        query.where(deliveries.c.state == DeliveryState.FAILED, deliveries.c.copy == 0),
    )


_SELECT_MAILED = _build_mailed_query(deliveries.c.id)
# `+ 0` disables the primary key, so that the planner uses the index on `subscriber_hash`.
_SELECT_ONE_MAILED = _build_mailed_query(
    deliveries.c.id + 0,
    deliveries.c.subscriber_hash == bindparam("hash"),
    deliveries.c.subscriber == bindparam("subscriber_id"),
)


def is_subscriber_mailed(transaction: Transaction, run: Run, subscriber_id: str) -> bool:
    """Return True if `select_mailed_subscribers` would return `subscriber_id`."""
    parameters = {"hash": compute_search_hash(subscriber_id), "subscriber_id": subscriber_id}
    return transaction.execute(_SELECT_ONE_MAILED, **parameters, **get_delivery_id_range(run.id)).first() is not None


def select_mailed_subscribers(transaction: Transaction, run: Run) -> list[str]:
    """Return the ids of the subscribers who have, may have or will get the mail of `run`, with no part of it failed."""
    if not any(map(run.counts.get, _MAILED_STATES)):
        return []
    return list(transaction.execute(_SELECT_MAILED, **get_delivery_id_range(run.id)).scalars())
