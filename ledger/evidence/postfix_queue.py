"""The messages that were still in Postfix's queue at the end of the log that was last ingested."""

from collections.abc import Mapping
from datetime import timedelta

from sqlalchemy import Text, delete, select

from ledger.db.connection import Transaction
from ledger.db.sql_types import build_batch_subquery, insert_or_ignore
from ledger.tables import postfix_queue_entries

_MAX_ENTRY_AGE = timedelta(days=30)  # Postfix's default `maximal_queue_lifetime` is 5 days
_ENTRY_IDS = build_batch_subquery("entry_ids", id=Text())


def get_postfix_queue_keys(transaction: Transaction) -> dict[str, bytes]:
    """Return the delivery key of each entry, by entry id."""
    columns = postfix_queue_entries.c
    query = select(columns.id, columns.key).where(columns.created_at >= transaction.now - _MAX_ENTRY_AGE)
    return transaction.fetch_dict(query)


def update_postfix_queue_keys(
    transaction: Transaction, old_keys: Mapping[str, bytes], new_keys: Mapping[str, bytes]
) -> None:
    """Write only the difference, so that a concurrent ingestion of another host's log keeps its entries."""
    columns = postfix_queue_entries.c
    transaction.execute(delete(postfix_queue_entries).where(columns.created_at < transaction.now - _MAX_ENTRY_AGE))
    if ended_ids := [(entry_id,) for entry_id, _ in old_keys.items() - new_keys.items()]:
        statement = delete(postfix_queue_entries).where(columns.id.in_(select(_ENTRY_IDS.c.id)))
        transaction.execute(statement, entry_ids=ended_ids)
    if rows := [{"id": entry_id, "key": key} for entry_id, key in sorted(new_keys.items() - old_keys.items())]:
        transaction.connection.execute(insert_or_ignore(postfix_queue_entries).values(created_at=transaction.now), rows)
