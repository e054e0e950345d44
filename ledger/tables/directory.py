"""The subscriber directory: a search index over the names and addresses in `deliveries`, from which it is derived."""

from sqlalchemy import BigInteger, Column, Index, Integer, Table, Text

from ledger.db.sql_types import BinaryCollatedText, IdInteger
from ledger.tables.base import metadata

# One row for each distinct subscription, address and name. `id` is a hash of those, and `delivery_id` is one delivery
# that has them.
directory_entries = Table(
    "directory_entries",
    metadata,
    Column("id", IdInteger, primary_key=True, autoincrement=False),
    Column("delivery_id", BigInteger, nullable=False, index=True),
    Column("address_hash", Integer, nullable=False),
    Column("subscriber", Text, nullable=False),
    Column("address", Text, nullable=False),
    Column("name", Text),
    Column("terms", Text, nullable=False),
)

directory_terms = Table(
    "directory_terms",
    metadata,
    Column("term", BinaryCollatedText, primary_key=True),
    Column("entry_id", BigInteger, primary_key=True),
    Column("tenant", BinaryCollatedText, nullable=False),
    Index(None, "tenant", "term"),
)

# Inclusive ranges of delivery ids that have not been indexed. A range lies within one run.
directory_backlog = Table(
    "directory_backlog",
    metadata,
    Column("last_id", BigInteger, primary_key=True),
    Column("first_id", BigInteger, primary_key=True),
)
