"""Browser sessions of the console. Only a digest of each cookie is stored."""

from datetime import datetime

from msgspec import Struct, structs
from sqlalchemy import bindparam, delete, insert, select, update

from ledger.db.connection import Transaction
from ledger.tables import sessions


class Session(Struct, frozen=True, kw_only=True):
    """A session that was started with a token has `token_digest`. One from single sign-on has the fields after it."""

    name: str
    expires_at: datetime
    token_digest: bytes | None = None
    issuer: str | None = None
    subject: str | None = None
    group_names: list[str] | None = None
    selected_role: str | None = None


_SELECT_VALID_SESSION = select(*(sessions.c[name] for name in Session.__struct_fields__)).where(
    sessions.c.digest == bindparam("digest"), sessions.c.expires_at > bindparam("now")
)


def insert_session(transaction: Transaction, session: Session, digest: bytes) -> None:
    """Insert `session`, and delete the expired ones."""
    transaction.execute(delete(sessions).where(sessions.c.expires_at <= transaction.now))
    transaction.execute(insert(sessions).values(digest=digest, **structs.asdict(session)))


def get_valid_session(transaction: Transaction, digest: bytes) -> Session | None:
    row = transaction.execute(_SELECT_VALID_SESSION, digest=digest, now=transaction.now).mappings().first()
    return None if row is None else Session(**row)


def update_session_role(transaction: Transaction, digest: bytes, role: str) -> None:
    transaction.execute(update(sessions).filter_by(digest=digest).values(selected_role=role))


def delete_session(transaction: Transaction, digest: bytes) -> None:
    transaction.execute(delete(sessions).filter_by(digest=digest))


def delete_sessions_by_name(transaction: Transaction, name: str) -> int:
    """Delete every session of the token or person `name`, and return their count."""
    return transaction.execute(delete(sessions).filter_by(name=name)).rowcount
