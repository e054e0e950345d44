"""Tables for external input: delivery evidence, suppressions, ingestion state, refresh tokens and idempotency keys."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    UniqueConstraint,
    false,
)

from ledger.db.sql_types import BinaryCollatedText, EnumText, IdInteger, UtcDateTime
from ledger.models import EvidenceType, SuppressionReason
from ledger.tables.base import build_partial_index, metadata

# A row with an `attempt` has been applied. One with only a `delivery_id` is pending until the delivery's claim ends.
# One with neither is unmatched.
evidence = Table(
    "evidence",
    metadata,
    Column("id", BinaryCollatedText, primary_key=True),
    Column("received_at", UtcDateTime, nullable=False),
    Column("occurred_at", UtcDateTime),
    Column("delivery_id", BigInteger, index=True),
    Column("attempt", Integer),
    Column("is_hard_bounce", Boolean, nullable=False),
    Column("event", EnumText(EvidenceType), nullable=False),
    Column("source", Text, nullable=False),
    Column("key", LargeBinary),
    Column("signature", LargeBinary),
    Column("relay", Text),
    Column("address", Text),
    Column("original_recipient", Text),
    Column("detail", Text, nullable=False),
    Column("is_permanent_bounce", Boolean, nullable=False, server_default=false()),
    CheckConstraint("attempt IS NULL OR delivery_id IS NOT NULL", "attempt_of_delivery"),
    build_partial_index("evidence_unmatched_ix", "received_at", where="delivery_id IS NULL"),
    build_partial_index("evidence_waiting_ix", "delivery_id", where="attempt IS NULL AND delivery_id IS NOT NULL"),
)

# `subject_hash` is a keyed hash of an address or a subscription, so `address`, `subscriber` and `reason` can be erased.
suppressions = Table(
    "suppressions",
    metadata,
    Column("id", IdInteger, primary_key=True),
    Column("started_at", UtcDateTime, nullable=False),
    Column("lifted_at", UtcDateTime),
    Column("subject_hash", BinaryCollatedText, nullable=False),
    Column("tenant", BinaryCollatedText, nullable=False),
    Column("category", EnumText(SuppressionReason), nullable=False),
    Column("report", BinaryCollatedText),
    Column("subscriber", BinaryCollatedText),
    Column("address", BinaryCollatedText),
    Column("source", Text, nullable=False),
    Column("reason", Text),
    Column("ends_at", UtcDateTime),
    # The constraint keeps its format 1 name: SQLite cannot rename it without rewriting the table.
    UniqueConstraint("subject_hash", "tenant", "category", name="suppressions_whom_tenant_ground_uq"),
    Index(None, "tenant", "id"),
    build_partial_index("suppressions_subscriber_ix", "subscriber", where="subscriber IS NOT NULL"),
    build_partial_index("suppressions_subscribers_address_ix", "address", where="subscriber IS NOT NULL"),
    sqlite_autoincrement=True,
)

imap_checkpoints = Table(
    "imap_checkpoints",
    metadata,
    Column("mailbox", BinaryCollatedText, primary_key=True),
    Column("uid_validity", BigInteger, nullable=False),
    Column("uid", BigInteger, nullable=False),
)

# `id` is a host name and a queue id. Only the first of a message's log lines has its delivery key.
postfix_queue_entries = Table(
    "postfix_queue_entries",
    metadata,
    Column("id", BinaryCollatedText, primary_key=True),
    Column("created_at", UtcDateTime, nullable=False),
    Column("key", LargeBinary, nullable=False),
)

refresh_tokens = Table(
    "refresh_tokens",
    metadata,
    Column("id", BinaryCollatedText, primary_key=True),
    Column("leased_until", UtcDateTime),
    Column("ciphertext", LargeBinary),
)

idempotency_keys = Table(
    "idempotency_keys",
    metadata,
    Column("id", BinaryCollatedText, primary_key=True),
    Column("created_at", UtcDateTime, nullable=False, index=True),
    Column("response", LargeBinary),
)
