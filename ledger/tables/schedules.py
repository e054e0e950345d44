"""Tables for the frequencies and send times that subscribers choose."""

from sqlalchemy import BigInteger, Column, Index, Table, Text

from ledger.db.sql_types import BinaryCollatedText, IdInteger, UtcDateTime
from ledger.tables.base import metadata

frequency_spans = Table(
    "frequency_spans",
    metadata,
    Column("report", BinaryCollatedText, primary_key=True),
    Column("tenant", BinaryCollatedText, primary_key=True),
    Column("subscriber", BinaryCollatedText, primary_key=True),
    Column("since", UtcDateTime, primary_key=True),
    Column("frequency", BinaryCollatedText, nullable=False),
    Column("recorded_at", UtcDateTime, nullable=False),
    Index(None, "recorded_at"),
)

send_times = Table(
    "send_times",
    metadata,
    Column("first_id", IdInteger, primary_key=True, autoincrement=False),
    Column("last_id", BigInteger, nullable=False),
    Column("send_at", UtcDateTime, nullable=False),
    Column("timezone", Text, nullable=False),
)
