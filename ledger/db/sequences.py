"""The sequences that generate ids. A ledger that is moved or recovered must never reuse an id."""

from sqlalchemy import Table, func, select

from ledger.db.connection import Transaction
from ledger.tables import metadata

AUTOINCREMENT_TABLES = [table for table in metadata.sorted_tables if table.autoincrement_column is not None]


def get_last_generated_id(transaction: Transaction, table: Table) -> int:
    """Return the highest id that `table` has generated, even if its row has been deleted."""
    max_stored_id = transaction.execute(select(func.max(table.autoincrement_column))).scalar() or 0
    return max(max_stored_id, transaction.dialect.get_sequence_value(transaction.connection, table))


def set_last_generated_id(transaction: Transaction, table: Table, last_id: int) -> None:
    transaction.dialect.set_sequence_value(transaction.connection, table, last_id)
