"""Idempotency keys of mutating requests. A repeated request gets the cached response and changes nothing."""

from datetime import timedelta

from sqlalchemy import delete, select, update

from ledger.db.connection import Transaction
from ledger.db.sql_types import insert_or_ignore
from ledger.tables import idempotency_keys

_KEY_LIFETIME = timedelta(days=1)


def reserve_idempotency_key(transaction: Transaction, key: str) -> bool:
    """Insert `key`. Return False if an earlier request has reserved it."""
    delete_expired_idempotency_keys(transaction)
    statement = insert_or_ignore(idempotency_keys).values(id=key, created_at=transaction.now)
    return transaction.execute(statement.returning(idempotency_keys.c.id)).first() is not None


def get_cached_response(transaction: Transaction, key: str) -> bytes | None:
    """Return the response stored for `key`, or None if the key is unknown or its request is still in progress."""
    response: bytes | None = transaction.execute(select(idempotency_keys.c.response).filter_by(id=key)).scalar()
    return response


def store_cached_response(transaction: Transaction, key: str, response: bytes) -> None:
    transaction.execute(update(idempotency_keys).filter_by(id=key).values(response=response))


def delete_idempotency_key(transaction: Transaction, key: str) -> None:
    transaction.execute(delete(idempotency_keys).filter_by(id=key))


def delete_expired_idempotency_keys(transaction: Transaction, *, extra_lifetime: timedelta = timedelta()) -> None:
    cutoff = transaction.now - _KEY_LIFETIME - extra_lifetime
    transaction.execute(delete(idempotency_keys).where(idempotency_keys.c.created_at < cutoff))
