"""Tables for the send queue: ranges, workers, claims, rate limits, outages and pauses."""

from sqlalchemy import BigInteger, Column, Index, Integer, Table, Text

from ledger.db.sql_types import BinaryCollatedText, IdInteger, JsonText, UtcDateTime
from ledger.models import Intent, Outcome
from ledger.tables.base import HIGH_CHURN_STORAGE_PARAMETERS, build_partial_index, metadata

queue = Table(
    "queue",
    metadata,
    Column("id", IdInteger, primary_key=True),
    Column("run_id", BigInteger, nullable=False, index=True),
    Column("first", BigInteger, nullable=False),
    Column("last", BigInteger, nullable=False),
    Column("virtual_time", BigInteger, nullable=False),
    Column("ready_at", UtcDateTime, nullable=False),
    Column("not_before", UtcDateTime),
    Column("priority", Integer, nullable=False),
    Column("relay", BinaryCollatedText, nullable=False),
    Column("tenant", BinaryCollatedText, nullable=False),
    build_partial_index("queue_ready_ix", "relay", "priority", "virtual_time", "id", where="not_before IS NULL"),
    build_partial_index("queue_deferred_ix", "not_before", where="not_before IS NOT NULL"),
    Index(None, "tenant", "priority", "virtual_time"),
    postgresql_with=HIGH_CHURN_STORAGE_PARAMETERS,
)

workers = Table(
    "workers",
    metadata,
    Column("id", IdInteger, primary_key=True),
    Column("name", Text, nullable=False),
    Column("started_at", UtcDateTime, nullable=False),
    Column("lease_until", UtcDateTime, nullable=False),
    Column("confirmed_origin", Text),  # see `ledger.queue.failover`
    sqlite_autoincrement=True,
)

claims = Table(
    "claims",
    metadata,
    Column("delivery_id", IdInteger, primary_key=True, autoincrement=False),
    Column("worker_id", BigInteger, nullable=False),
    Column("batch_number", BigInteger, nullable=False),
    Column("relay", BinaryCollatedText, nullable=False),
    Column("intent", JsonText(Intent)),
    Column("outcome", JsonText(Outcome)),
    Index(None, "worker_id", "batch_number"),
    postgresql_with={"fillfactor": 25, **HIGH_CHURN_STORAGE_PARAMETERS},
)

rate_limit_usage = Table(
    "rate_limit_usage",
    metadata,
    Column("id", IdInteger, primary_key=True),
    Column("relay", BinaryCollatedText, nullable=False),
    Column("occurred_at", UtcDateTime, nullable=False),
    Column("message_count", Integer, nullable=False),
    Index(None, "relay", "occurred_at"),
    postgresql_with=HIGH_CHURN_STORAGE_PARAMETERS,
)

connection_slots = Table(
    "connection_slots",
    metadata,
    Column("relay", BinaryCollatedText, primary_key=True),
    Column("worker_id", BigInteger, primary_key=True),
    Column("connections", Integer, nullable=False),
)

outages = Table(
    "outages",
    metadata,
    Column("relay", BinaryCollatedText, primary_key=True),
    Column("tenant", BinaryCollatedText, primary_key=True),
    Column("reason", Text, nullable=False),
    Column("started_at", UtcDateTime, nullable=False),
    Column("probe_at", UtcDateTime, nullable=False),
    Column("probe_count", Integer, nullable=False),
    Column("last_probed_tenant", BinaryCollatedText, nullable=False),
)

pauses = Table(
    "pauses",
    metadata,
    Column("report", BinaryCollatedText, primary_key=True),
    Column("tenant", BinaryCollatedText, primary_key=True),
    Column("period", BinaryCollatedText, primary_key=True),
    Column("started_at", UtcDateTime, nullable=False),
    Column("actor", Text, nullable=False),
    Column("reason", Text),
)
