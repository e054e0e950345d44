"""Enforcing a relay's `rate` and `fleet_connections` exactly, across all workers.

A mail counts against a rate from when it is claimed until one window after its claim ends. The relay counts it at some
time during the claim, so none of the relay's own windows can exceed the limit.
"""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from sqlalchemy import bindparam, delete, func, insert, select

from ledger.db.connection import Transaction
from ledger.tables import claims, connection_slots, rate_limit_usage

# A single statement, so that a claim that is being archived concurrently is counted exactly once.
_SELECT_USAGE = select(
    select(func.count()).where(claims.c.relay == bindparam("relay_name")).scalar_subquery()
    + select(func.coalesce(func.sum(rate_limit_usage.c.message_count), 0))
    .where(
        rate_limit_usage.c.relay == bindparam("relay_name"), rate_limit_usage.c.occurred_at > bindparam("window_start")
    )
    .scalar_subquery()
)
_DELETE_EXPIRED_USAGE = delete(rate_limit_usage).where(
    rate_limit_usage.c.relay == bindparam("relay_name"), rate_limit_usage.c.occurred_at <= bindparam("window_start")
)


def lock_rate_limit_allowance(transaction: Transaction, relay: str, rates: Sequence[tuple[int, timedelta]]) -> int:
    """Return how many mails may be claimed now, and block other workers' calls until the transaction ends."""
    _lock_relay(transaction, relay)
    longest_window = max(window for _, window in rates)
    transaction.execute(_DELETE_EXPIRED_USAGE, relay_name=relay, window_start=transaction.now - longest_window)
    return get_remaining_rate_limit(transaction, relay, rates)


def get_remaining_rate_limit(transaction: Transaction, relay: str, rates: Sequence[tuple[int, timedelta]]) -> int:
    """Return how many more mails every `(limit, window)` in `rates` allows now."""
    remaining_counts = (
        limit - transaction.execute(_SELECT_USAGE, relay_name=relay, window_start=transaction.now - window).scalar_one()
        for limit, window in rates
    )
    return max(0, int(min(remaining_counts)))


def record_rate_limit_usage(transaction: Transaction, message_counts_by_relay: Mapping[str, int]) -> None:
    for relay, message_count in message_counts_by_relay.items():
        transaction.execute(
            insert(rate_limit_usage), relay=relay, occurred_at=transaction.now, message_count=message_count
        )


def reserve_connection_slots(
    transaction: Transaction, relay: str, worker_id: int, requested_count: int, fleet_limit: int
) -> int:
    """Replace the worker's reservation with up to `requested_count` slots, and return the count granted.

    The total of all workers stays within `fleet_limit`.
    """
    _lock_relay(transaction, relay)
    transaction.execute(delete(connection_slots).filter_by(relay=relay, worker_id=worker_id))
    query = select(func.coalesce(func.sum(connection_slots.c.connections), 0)).where(connection_slots.c.relay == relay)
    reserved_count = int(transaction.execute(query).scalar_one())
    granted_count = max(0, min(requested_count, fleet_limit - reserved_count))
    if granted_count:
        transaction.execute(insert(connection_slots), relay=relay, worker_id=worker_id, connections=granted_count)
    return granted_count


def _lock_relay(transaction: Transaction, relay: str) -> None:
    transaction.acquire_lock(f"relay {relay}")
