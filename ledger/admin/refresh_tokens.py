"""Rotated OAuth refresh tokens. They are encrypted by the caller, with a key that the ledger does not have."""

from datetime import timedelta

from msgspec import Struct
from sqlalchemy import update

from ledger.db.connection import Transaction
from ledger.db.sql_types import insert_or_ignore
from ledger.tables import refresh_tokens


class RefreshTokenLease(Struct, frozen=True):
    ciphertext: bytes | None  # None until the first rotation


def lease_refresh_token(transaction: Transaction, token_id: str, duration: timedelta) -> RefreshTokenLease | None:
    """Take the exclusive right to use the token for `duration`. Return None if another process has it."""
    transaction.execute(insert_or_ignore(refresh_tokens), id=token_id)
    now, leased_until = transaction.now, refresh_tokens.c.leased_until
    # A lease that ends far in the future was taken before the clock was set back.
    is_free = leased_until.is_(None) | ~leased_until.between(now, now + 2 * duration)
    statement = update(refresh_tokens).where(refresh_tokens.c.id == token_id, is_free)
    row = transaction.execute(
        statement.values(leased_until=now + duration).returning(refresh_tokens.c.ciphertext)
    ).first()
    return RefreshTokenLease(row.ciphertext) if row else None


def release_refresh_token(transaction: Transaction, token_id: str, ciphertext: bytes | None) -> None:
    """End the lease, and replace the stored token unless `ciphertext` is None."""
    statement = update(refresh_tokens).filter_by(id=token_id).values(leased_until=None)
    transaction.execute(statement.values(ciphertext=ciphertext) if ciphertext else statement)
