"""Tables for state history, the audit log, health finding states, access tokens and browser sessions."""

from sqlalchemy import BigInteger, Column, Index, Integer, LargeBinary, Table, Text, UniqueConstraint

from ledger.db.sql_types import BinaryCollatedText, CurrentTransactionId, IdInteger, JsonText, UtcDateTime
from ledger.tables.base import build_partial_index, metadata

history = Table(
    "history",
    metadata,
    Column("position", IdInteger, primary_key=True),
    Column("transaction_id", BigInteger, nullable=False, server_default=CurrentTransactionId()),
    Column("occurred_at", UtcDateTime, nullable=False),
    Column("run_id", BigInteger, nullable=False),
    Column("delivery_id", BigInteger),
    Column("action_id", BigInteger),
    Column("worker_id", BigInteger),
    Column("date_header", UtcDateTime),
    Column("version", Integer, nullable=False),
    Column("attempt", Integer),
    Column("state", Text, nullable=False),
    Column("reason", Text),
    Column("address", Text),
    Column("template", Text),
    Column("relay", Text),
    Column("body_hash", Text),
    Column("provider_message_id_hash", Integer),
    UniqueConstraint("delivery_id", "version"),
    Index(None, "transaction_id", "position"),
    build_partial_index("history_of_run_ix", "run_id", where="delivery_id IS NULL"),
    build_partial_index(
        "history_provider_message_id_ix", "provider_message_id_hash", where="provider_message_id_hash IS NOT NULL"
    ),
    sqlite_autoincrement=True,
)

audit_log = Table(
    "audit_log",
    metadata,
    Column("id", IdInteger, primary_key=True),
    Column("occurred_at", UtcDateTime, nullable=False),
    Column("actor", Text, nullable=False),
    Column("command", Text, nullable=False),
    Column("tenant", BinaryCollatedText),
    Column("summary", Text, nullable=False),
    Column("reason", Text),
    sqlite_autoincrement=True,
)

audit_targets = Table(
    "audit_targets",
    metadata,
    Column("entry_id", BigInteger, primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("tenant", BinaryCollatedText),
    Column("report", BinaryCollatedText),
    Column("period", BinaryCollatedText),
    Column("key", BinaryCollatedText),
    Column("outcome", Text),
    Column("mail_count", BigInteger),
    Index(None, "tenant", "entry_id"),
    Index(None, "key"),
)

finding_states = Table(
    "finding_states",
    metadata,
    Column("id", BinaryCollatedText, primary_key=True),
    Column("acknowledged", JsonText(dict[str, int])),
    Column("alerted", JsonText(list[str]), nullable=False),
    Column("alerting_until", UtcDateTime),
)

tokens = Table(
    "tokens",
    metadata,
    Column("name", BinaryCollatedText, primary_key=True),
    Column("digest", LargeBinary, nullable=False, unique=True),
    Column("role", Text, nullable=False),
    Column("tenants", JsonText(list[str])),
    Column("created_at", UtcDateTime, nullable=False),
    Column("expires_at", UtcDateTime),
    Column("revoked_at", UtcDateTime),
)

sessions = Table(
    "sessions",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    Column("name", BinaryCollatedText, nullable=False),
    Column("expires_at", UtcDateTime, nullable=False),
    Column("token_digest", LargeBinary),
    Column("issuer", Text),
    Column("subject", Text),
    Column("group_names", JsonText(list[str])),
    Column("selected_role", Text),
)
