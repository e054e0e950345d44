"""Tables for runs, their frozen content and their deliveries."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    UniqueConstraint,
    false,
)

from ledger.db.sql_types import BinaryCollatedText, EnumText, IdInteger, JsonText, UtcDateTime
from ledger.models import STORED_DELIVERY_STATES, DeliveryState, RunState, UnsentCause
from ledger.tables.base import ZERO_DEFAULT, build_partial_index, metadata

# Predicates of partial indexes. A query must repeat one literally for the planner to use the index.
OPEN_ORDERED_RUN_SQL = "(ordering_key IS NOT NULL AND (queued > 0 OR next_read_at IS NOT NULL))"
CURRENT_REREAD_SQL = "(is_reread AND NOT superseded)"
RUN_WITHOUT_AUDIENCE_SQL = "(state = 'done' AND audience = rejected AND edition = 1 AND start IS NOT NULL)"
# A run that was replayed for one subscriber stays open, because the other subscribers have not been mailed.
OPEN_RUN_SQL = (
    "(state NOT IN ('done', 'cancelled') OR queued > 0 OR unknown > 0 OR failed > 0 OR only_subscriber IS NOT NULL)"
)
RESTRICTED_RUN_SQL = "(restriction > 0)"
INCOMPLETE_RUN_SQL = (
    "((late_subscriber_count > 0 OR mismatched_subscriber_count > 0) AND NOT superseded "
    "AND retention_stage_started = 0)"
)

runs = Table(
    "runs",
    metadata,
    Column("id", IdInteger, primary_key=True),
    Column("report", BinaryCollatedText, nullable=False),
    Column("tenant", BinaryCollatedText, nullable=False),
    Column("period", BinaryCollatedText, nullable=False),
    Column("edition", Integer, nullable=False),
    Column("start", UtcDateTime),
    Column("end", UtcDateTime),
    Column("start_date", BinaryCollatedText),
    Column("end_date", BinaryCollatedText),
    Column("due", UtcDateTime, nullable=False),
    Column("timezone", Text, nullable=False),
    Column("state", EnumText(RunState), nullable=False),
    Column("reason", Text),
    Column("priority", Integer, nullable=False),
    Column("only_subscriber", Text),
    Column("ordering_key", BinaryCollatedText),
    Column("relay", BinaryCollatedText),
    Column("version", Integer, nullable=False, server_default=ZERO_DEFAULT),
    Column("next_read_at", UtcDateTime),
    Column("fencing_token", Integer, nullable=False, server_default=ZERO_DEFAULT),
    Column("failure_count", Integer, nullable=False, server_default=ZERO_DEFAULT),
    Column("released", Boolean, nullable=False, server_default=false()),
    Column("superseded", Boolean, nullable=False, server_default=false()),
    Column("frozen_at", UtcDateTime),
    Column("done_at", UtcDateTime),
    # Each is 0 or a `RetentionStage`. A stage is completed when none of the rows that it prunes remain.
    Column("retention_stage_started", Integer, nullable=False, server_default=ZERO_DEFAULT),
    Column("retention_stage_completed", Integer, nullable=False, server_default=ZERO_DEFAULT),
    Column("read_seconds", Double),
    Column("row_count", BigInteger, nullable=False, server_default=ZERO_DEFAULT),
    Column("retry_count", BigInteger, nullable=False, server_default=ZERO_DEFAULT),
    Column("audience", Integer, nullable=False, server_default=ZERO_DEFAULT),
    *(Column(state.value, Integer, nullable=False, server_default=ZERO_DEFAULT) for state in STORED_DELIVERY_STATES),
    Column("is_reread", Boolean, nullable=False, server_default=false()),
    Column("restriction", Integer, nullable=False, server_default=ZERO_DEFAULT),
    Column("mismatched_subscriber_count", Integer, nullable=False, server_default=ZERO_DEFAULT),
    Column("late_subscriber_count", Integer, nullable=False, server_default=ZERO_DEFAULT),
    Column("late_check_at", UtcDateTime),
    Column("extra_delivery_count", Integer, nullable=False, server_default=ZERO_DEFAULT),
    Column("has_destinations", Boolean, nullable=False, server_default=false()),
    Column("frequency", BinaryCollatedText, nullable=False, server_default=""),
    Column("unselected_count", Integer, nullable=False, server_default=ZERO_DEFAULT),
    Column("last_send_at", UtcDateTime),
    UniqueConstraint("report", "tenant", "period", "edition"),
    CheckConstraint(" + ".join(STORED_DELIVERY_STATES) + " = audience", "counts_add_up"),
    CheckConstraint("frozen_at IS NULL OR next_read_at IS NULL", "frozen_once"),
    CheckConstraint("frozen_at IS NOT NULL OR state NOT IN ('sending', 'done')", "frozen_before_sending"),
    Index(None, "report", "tenant", "end"),
    Index(None, "period"),
    Index(None, "start_date"),
    Index(None, "due"),
    Index(None, "report", "due"),
    Index(None, "tenant", "due"),
    Index(None, "frozen_at"),
    build_partial_index("runs_unread_ix", "priority", "next_read_at", where="next_read_at IS NOT NULL"),
    build_partial_index("runs_open_ordering_key_ix", "tenant", "ordering_key", where=OPEN_ORDERED_RUN_SQL),
    Index(None, "retention_stage_completed", "frozen_at"),
    build_partial_index("runs_without_audience_ix", "due", where=RUN_WITHOUT_AUDIENCE_SQL),
    build_partial_index("runs_current_reread_ix", "due", where=CURRENT_REREAD_SQL),
    build_partial_index("runs_unsettled_ix", "due", where=OPEN_RUN_SQL),
    build_partial_index("runs_restricted_ix", "restriction", "frozen_at", where=RESTRICTED_RUN_SQL),
    build_partial_index("runs_incomplete_ix", "due", where=INCOMPLETE_RUN_SQL),
    build_partial_index("runs_late_check_ix", "late_check_at", where="late_check_at IS NOT NULL"),
    sqlite_autoincrement=True,
)

destination_counts = Table(
    "destination_counts",
    metadata,
    Column("run_id", BigInteger, primary_key=True),
    Column("route", BinaryCollatedText, primary_key=True),
    *(Column(state.value, Integer, nullable=False) for state in STORED_DELIVERY_STATES),
)

editions = Table(
    "editions",
    metadata,
    Column("run_id", IdInteger, primary_key=True, autoincrement=False),
    Column("content", LargeBinary, nullable=False),
)

templates = Table(
    "templates",
    metadata,
    Column("version", BinaryCollatedText, primary_key=True),
    Column("files", JsonText(dict[str, str]), nullable=False),
)

row_chunks = Table(
    "row_chunks",
    metadata,
    Column("run_id", BigInteger, primary_key=True),
    Column("owner", BinaryCollatedText, primary_key=True),
    Column("chunk_index", Integer, primary_key=True),
    Column("content", LargeBinary, nullable=False),
    Column("first_owner", BinaryCollatedText),  # see `ledger.runs.row_blocks`
)

deliveries = Table(
    "deliveries",
    metadata,
    Column("id", IdInteger, primary_key=True, autoincrement=False),
    Column("next_attempt_at", UtcDateTime),
    Column("original_date_header", UtcDateTime),
    Column("version", Integer, nullable=False, server_default=ZERO_DEFAULT),
    Column("copy", Integer, nullable=False, server_default=ZERO_DEFAULT),
    Column("attempts", Integer, nullable=False, server_default=ZERO_DEFAULT),
    Column("retry_budget_used", Integer, nullable=False, server_default=ZERO_DEFAULT),
    Column("crash_count", Integer),
    Column("row_count", Integer, nullable=False),
    Column("subscriber_hash", Integer, nullable=False, index=True),
    Column("address_hash", Integer, nullable=False, index=True),
    Column("retry_refunded", Boolean, nullable=False, server_default=false()),
    Column("key", LargeBinary, nullable=False, unique=True),
    Column("subscriber", Text, nullable=False),
    Column("address", Text, nullable=False),
    Column("owners", JsonText(list[str]), nullable=False),
    Column("fields", LargeBinary),
    Column("template", Text, nullable=False),
    Column("state", EnumText(DeliveryState), nullable=False),
    Column("cause", EnumText(UnsentCause)),
    Column("reason", Text),
    Column("route", BinaryCollatedText),  # see `core.routes`
    CheckConstraint("next_attempt_at IS NULL OR state = 'queued'", "only_queued_wait"),
    # Each row is updated once, to its final state. Free space on its page allows a HOT update, which skips the indexes.
    # A worker updates half of a page's rows at a time.
    postgresql_with={"fillfactor": 64},
)

former_addresses = Table(
    "former_addresses",
    metadata,
    Column("delivery_id", BigInteger, primary_key=True),
    Column("address", BinaryCollatedText, primary_key=True),
    Column("address_hash", Integer, nullable=False, index=True),
)
