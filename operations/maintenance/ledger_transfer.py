"""Plan the move of a ledger from SQLite to PostgreSQL."""

from collections.abc import Mapping

from core.errors import InvalidRequestError
from ledger.db.connection import Ledger
from ledger.maintenance.transfer import count_table_rows, require_idle_ledger


def plan_ledger_transfer(source: Ledger, target: Ledger) -> Mapping[str, int]:
    """Return the number of rows to copy, by table name.

    Raise `InvalidRequestError` for another pair of databases, and `LedgerError` if `source` is in use or `target` is
    unreachable.
    """
    if not source.dialect.can_transfer_to(target.dialect):
        raise InvalidRequestError(
            f"A ledger moves from SQLite to PostgreSQL, and not from {source.name} to {target.name}."
        )
    source.read(require_idle_ledger)
    target.get_current_time()  # fail on an unreachable target before asking for confirmation
    return source.read(count_table_rows)
