"""Tables of the subscriber's page: stored choices, and the requests that count towards its rate limits."""

from sqlalchemy import Column, Index, Table, Text

from ledger.db.sql_types import BinaryCollatedText, EnumText, UtcDateTime
from ledger.models import ChoiceSetting
from ledger.tables.base import metadata

# `source_value` is the source's cell when the choice was made: "" for a blank, and NULL until it has been read.
subscriber_choices = Table(
    "subscriber_choices",
    metadata,
    Column("tenant", BinaryCollatedText, primary_key=True),
    Column("report", BinaryCollatedText, primary_key=True),
    Column("subscriber", BinaryCollatedText, primary_key=True),
    Column("setting", EnumText(ChoiceSetting), primary_key=True),
    Column("value", Text, nullable=False),
    Column("source_value", Text),
    Column("chosen_at", UtcDateTime, nullable=False),
    Column("chosen_by", Text, nullable=False),
)

# `subject_hash` is a keyed hash of the kind of request and the subscriber, so a row holds no personal data.
subscriber_requests = Table(
    "subscriber_requests",
    metadata,
    Column("subject_hash", BinaryCollatedText, nullable=False),
    Column("requested_at", UtcDateTime, nullable=False),
    Index(None, "subject_hash"),
    Index(None, "requested_at"),
)
