"""Tables for incoming events, their routing to runs, and the offsets of feed consumers."""

from sqlalchemy import BigInteger, Column, Double, Integer, LargeBinary, Table, Text, UniqueConstraint

from ledger.db.sql_types import BinaryCollatedText, IdInteger, UtcDateTime
from ledger.tables.base import build_partial_index, metadata

MAX_PAYLOAD_LENGTH = 65_536  # characters of JSON
MAX_EXTERNAL_ID_LENGTH = 200

events = Table(
    "events",
    metadata,
    Column("id", IdInteger, primary_key=True),
    Column("created_at", UtcDateTime, nullable=False),
    Column("send_at", UtcDateTime),
    Column("cancelled_at", UtcDateTime),
    Column("listener_count", Integer),  # NULL until a scheduler has routed the event
    Column("tenant", BinaryCollatedText, nullable=False),
    Column("kind", BinaryCollatedText, nullable=False),
    Column("external_id", BinaryCollatedText, nullable=False),  # assigned by the emitter
    Column("partition", BinaryCollatedText),
    Column("payload", Text),  # NULL once pruned or erased
    Column("payload_hash", LargeBinary),  # set when the payload is deleted
    # The constraint keeps its format 1 name: SQLite cannot rename it without rewriting the table.
    UniqueConstraint("tenant", "kind", "external_id", name="events_tenant_kind_name_uq"),
    build_partial_index("events_unrouted_ix", "id", where="listener_count IS NULL"),
    build_partial_index("events_without_listeners_ix", "created_at", where="listener_count = 0"),
    build_partial_index("events_with_payload_ix", "created_at", where="payload IS NOT NULL"),
    sqlite_autoincrement=True,
)

listeners = Table(
    "listeners",
    metadata,
    Column("report", BinaryCollatedText, primary_key=True),
    Column("kind", BinaryCollatedText, nullable=False),
    Column("delay_seconds", Double, nullable=False),
    Column("coalesce_seconds", Double),
)

event_runs = Table(
    "event_runs",
    metadata,
    Column("event_id", BigInteger, primary_key=True),
    Column("report", BinaryCollatedText, primary_key=True),
    Column("run_id", BigInteger, nullable=False, index=True),
)

consumers = Table(
    "consumers",
    metadata,
    Column("name", BinaryCollatedText, primary_key=True),
    Column("transaction_id", BigInteger, nullable=False),
    Column("position", BigInteger, nullable=False),
    Column("acknowledged_at", UtcDateTime, nullable=False),
    # The pruned offset when the consumer's offset was set. Entries pruned before then do not count as missed.
    Column("pruned_at_start_transaction_id", BigInteger, nullable=False),
    Column("pruned_at_start_position", BigInteger, nullable=False),
)
