"""Tables for the ledger's identity and the project's state: ids, tenants, errors, cursors and schedulers."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, LargeBinary, Table, Text, false, true

from ledger.db.sql_types import BinaryCollatedText, EnumText, UtcDateTime
from ledger.models import IdKind
from ledger.tables.base import HIGH_CHURN_STORAGE_PARAMETERS, ZERO_DEFAULT, metadata

identity = Table(
    "identity",
    metadata,
    Column("id", BinaryCollatedText, primary_key=True),
    Column("created_at", UtcDateTime, nullable=False),
    Column("secret", LargeBinary, nullable=False),
    Column("origin", Text, nullable=False),  # see `ledger.db.restore_detection`
    Column("moved_to", Text),
    # The highest pruned feed offset: a `history.transaction_id` and a `history.position`.
    Column("pruned_writer", BigInteger, nullable=False, server_default=ZERO_DEFAULT),
    Column("pruned_position", BigInteger, nullable=False, server_default=ZERO_DEFAULT),
    Column("generation", BigInteger, nullable=False, server_default=ZERO_DEFAULT),  # see `ledger.db.commit_tracking`
    Column("last_pruned_counter_id", BinaryCollatedText, nullable=False, server_default=""),
    Column("restriction", Integer),  # see `ledger.runs.restrictions`; NULL until the ledger is first used
)

commit_counters = Table(
    "commit_counters",
    metadata,
    Column("id", BinaryCollatedText, primary_key=True),
    Column("commit_count", BigInteger, nullable=False),
    # The `commit_count` that pruning last saw, and when it first saw it.
    Column("observed_count", BigInteger),
    Column("observed_at", UtcDateTime),
    postgresql_with={"fillfactor": 25, **HIGH_CHURN_STORAGE_PARAMETERS},
)

# See `ledger.db.host_confirmation`.
unconfirmed_counters = Table("unconfirmed_counters", metadata, Column("id", BinaryCollatedText, primary_key=True))

# See `scheduler.ownership`.
project_sources = Table("project_sources", metadata, Column("fingerprint", BinaryCollatedText, primary_key=True))

tenants = Table(
    "tenants",
    metadata,
    Column("id", BinaryCollatedText, primary_key=True),
    Column("timezone", Text, nullable=False),
    Column("fields", LargeBinary, nullable=False),
)

project_errors = Table(
    "project_errors",
    metadata,
    Column("report", BinaryCollatedText, primary_key=True),
    Column("tenant", BinaryCollatedText, primary_key=True),
    Column("message", Text, nullable=False),
    Column("started_at", UtcDateTime, nullable=False),
)

component_errors = Table(
    "component_errors",
    metadata,
    Column("component", BinaryCollatedText, primary_key=True),
    Column("message", Text, nullable=False),
    Column("started_at", UtcDateTime, nullable=False),
)

cursors = Table(
    "cursors",
    metadata,
    Column("report", BinaryCollatedText, primary_key=True),
    Column("tenant", BinaryCollatedText, primary_key=True),
    Column("calendars", Text, nullable=False),
    Column("watermark", UtcDateTime, nullable=False),
    Column("next_due", UtcDateTime),
    Column("first_seen_at", UtcDateTime, nullable=False),
    Column("is_initial_tenant", Boolean, nullable=False),
    Column("is_absent", Boolean, nullable=False, server_default=false()),
    Column("returned_at", UtcDateTime),
    Column("rewound_from", UtcDateTime),
    Column("frequency", BinaryCollatedText, primary_key=True, server_default=""),
    Column("is_original", Boolean, nullable=False, server_default=true()),
    Column("retired_at", UtcDateTime),
    Column("span_version", Integer, nullable=False, server_default=ZERO_DEFAULT),
    Index(None, "next_due"),
)

known_ids = Table(
    "known_ids",
    metadata,
    Column("kind", EnumText(IdKind), primary_key=True),
    Column("id", BinaryCollatedText, primary_key=True),
    Column("first_seen_at", UtcDateTime, nullable=False),
    Column("absent_since", UtcDateTime),
    Column("acknowledged_at", UtcDateTime),
)

renames = Table(
    "renames",
    metadata,
    Column("kind", EnumText(IdKind), primary_key=True),
    Column("old_id", BinaryCollatedText, primary_key=True),
    Column("new_id", BinaryCollatedText, nullable=False),
)

distinct_schedules = Table(
    "distinct_schedules",
    metadata,
    Column("report", BinaryCollatedText, primary_key=True),
    Column("tenant", BinaryCollatedText, primary_key=True),
)

last_scheduler = Table(
    "last_scheduler",
    metadata,
    Column("host", BinaryCollatedText, primary_key=True),
    Column("directory", Text, nullable=False),
    Column("seen_at", UtcDateTime, nullable=False),
)

clock_gaps = Table(
    "clock_gaps",
    metadata,
    Column("position", BigInteger, primary_key=True, autoincrement=False),
    Column("started_at", UtcDateTime, nullable=False),
    Column("ended_at", UtcDateTime, nullable=False),
)
