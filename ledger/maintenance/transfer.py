"""Moving a whole ledger from SQLite to PostgreSQL, so that the two are never both able to send.

1. The target commits the copy with an origin that marks it as unfinished, which blocks it.
2. The source is made read-only, in the transaction that has excluded all other writers during the copy.
3. The target is marked as authoritative.
"""

from collections.abc import Iterator
from itertools import batched
from typing import Any

from sqlalchemy import Table, Text, delete, func, select, type_coerce, update

from core.errors import LedgerError
from ledger.admin.audit_log import Actor, insert_audit_entry
from ledger.admin.audit_targets import AuditTarget
from ledger.db.connection import Ledger, Transaction
from ledger.db.restore_detection import mark_ledger_authoritative, require_authoritative
from ledger.db.schema import migrate_ledger
from ledger.db.sequences import AUTOINCREMENT_TABLES, get_last_generated_id, set_last_generated_id
from ledger.db.sql_types import EnumText, JsonText
from ledger.queue.workers import select_workers
from ledger.tables import identity, metadata

_UNFINISHED_ORIGIN = "an unfinished move"
_COPY_BATCH_SIZE = 1000  # rows in memory at a time


def count_table_rows(transaction: Transaction) -> dict[str, int]:
    """Return the row count of each table, by table name."""
    return {
        name: transaction.execute(select(func.count()).select_from(table)).scalar_one()
        for name, table in metadata.tables.items()
    }


def require_idle_ledger(transaction: Transaction) -> None:
    """Raise `LedgerError` unless the ledger is authoritative and has no live worker."""
    require_authoritative(transaction)
    for worker in select_workers(transaction):
        if worker.lease_until > transaction.now:
            raise LedgerError(f"The worker {worker.name} is using this ledger. Stop the service, then move the ledger.")


def transfer_ledger(source: Ledger, target: Ledger, actor: Actor) -> None:
    """Move `source` to `target`. Raise `LedgerError` if either is in use. An interrupted copy can be repeated."""

    def copy_and_disable_source(source_transaction: Transaction) -> None:
        require_idle_ledger(source_transaction)
        insert_audit_entry(
            source_transaction,
            actor,
            "move",
            f"from {source.name} to {target.name}",
            [AuditTarget(tenant=None, outcome="ledger moved")],
        )
        target.write(_copy_tables, source_transaction)
        _make_read_only(source_transaction, target.name)

    migrate_ledger(target)
    source.write(copy_and_disable_source)
    target.write(mark_ledger_authoritative)


def _copy_tables(target: Transaction, source: Transaction) -> None:
    target.acquire_lock("migrate")
    target.dialect.disable_idle_timeout(target.connection)  # the target is idle while the source is read
    _require_unused_target(target, source)
    for table in metadata.sorted_tables:
        target.execute(delete(table))
        for rows in batched(_iterate_stored_rows(source, table), _COPY_BATCH_SIZE, strict=False):
            target.bulk_insert(table, table.c.keys(), rows)
    for table in AUTOINCREMENT_TABLES:
        set_last_generated_id(target, table, get_last_generated_id(source, table))
    target_counts = count_table_rows(target)
    for table_name, source_count in count_table_rows(source).items():
        if target_counts[table_name] != source_count:
            raise LedgerError(
                f"The ledger {target.dialect.display_name} has {target_counts[table_name]:,} rows in {table_name} "
                f"after the copy instead of {source_count:,}, so nothing was moved."
            )
    target.execute(update(identity).values(origin=_UNFINISHED_ORIGIN))


def _require_unused_target(target: Transaction, source: Transaction) -> None:
    """Raise `LedgerError` unless `target` is new, or is the result of an interrupted transfer of `source`."""
    target_id, target_origin = target.execute(select(identity.c.id, identity.c.origin)).one()
    if target_origin == _UNFINISHED_ORIGIN and target_id == source.execute(select(identity.c.id)).scalar():
        return
    if sum(count_table_rows(target).values()) > 1:  # a new ledger has only its `identity` row
        raise LedgerError(
            f"The ledger {target.dialect.display_name} is already in use. Move into a database that has none."
        )


def _iterate_stored_rows(transaction: Transaction, table: Table) -> Iterator[Any]:
    """Iterate over the rows of `table`, leaving JSON and enum values as text."""
    columns = (
        type_coerce(column, Text()) if isinstance(column.type, JsonText | EnumText) else column for column in table.c
    )
    return iter(transaction.execute(select(*columns)))


def _make_read_only(transaction: Transaction, moved_to: str) -> None:
    transaction.execute(update(identity).values(moved_to=moved_to))
    # A process that already has the ledger open does not check `moved_to`, and its writes would be lost.
    transaction.dialect.reject_writes(transaction.connection, metadata.tables.values())
