"""Access tokens for the console and the API. Only a digest of each secret is stored."""

from datetime import datetime

from msgspec import Struct, structs
from sqlalchemy import bindparam, delete, select, update

from ledger.db.connection import Transaction
from ledger.db.sql_types import insert_or_ignore
from ledger.tables import tokens


class Token(Struct, frozen=True):
    name: str
    role: str
    tenants: list[str] | None  # None grants access to all tenants
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None = None


_IS_VALID = tokens.c.revoked_at.is_(None) & (tokens.c.expires_at.is_(None) | (tokens.c.expires_at > bindparam("now")))
_SELECT_TOKENS = select(*(tokens.c[name] for name in Token.__struct_fields__)).order_by(tokens.c.name)
_SELECT_VALID_TOKEN = _SELECT_TOKENS.where(tokens.c.digest == bindparam("digest"), _IS_VALID)


def insert_token(transaction: Transaction, token: Token, digest: bytes) -> bool:
    """Insert `token`, replacing a revoked or expired one of the same name. Return False if a valid one has the name."""
    transaction.execute(delete(tokens).where(tokens.c.name == token.name, ~_IS_VALID), now=transaction.now)
    statement = insert_or_ignore(tokens).values(digest=digest, **structs.asdict(token))
    return transaction.execute(statement.returning(tokens.c.name)).first() is not None


def get_valid_token(transaction: Transaction, digest: bytes) -> Token | None:
    return next(iter(transaction.fetch_all(Token, _SELECT_VALID_TOKEN, digest=digest, now=transaction.now)), None)


def mark_token_revoked(transaction: Transaction, name: str) -> bool:
    """Revoke the token `name`. Return False if it does not exist or is already revoked."""
    statement = update(tokens).where(tokens.c.name == name, tokens.c.revoked_at.is_(None))
    return bool(transaction.execute(statement.values(revoked_at=transaction.now)).rowcount)


def select_tokens(transaction: Transaction) -> list[Token]:
    return transaction.fetch_all(Token, _SELECT_TOKENS)
