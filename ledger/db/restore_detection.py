"""Detecting whether a database is the authoritative ledger, or a copy that may lack recently sent mail.

`identity.origin` stores the database's self-description from when it was last marked authoritative. A restored dump,
a cloned database, a promoted standby and a SQLite backup each describe themselves differently. A plain copy of a SQLite
file does not, so `ledger.db.marker_file` detects that. Neither does a disk snapshot: see `ledger.db.commit_tracking`.
A suffix on the stored origin holds the ledger until it is recovered.
"""

import re
from collections.abc import Callable
from typing import Concatenate

from sqlalchemy import Text, delete, select, update

from core.errors import LedgerRestoredError
from ledger.db.connection import Ledger, Transaction
from ledger.db.sql_types import DialectFunction
from ledger.tables import commit_counters, identity, unconfirmed_counters

_RESTORED_MESSAGE = (
    "The ledger is a restored copy or a promoted standby, and may have forgotten recent mail, so nothing is scheduled "
    "or sent. `reportfan recover` marks what may have gone out as unknown. If nothing was lost, as after a clean "
    "switchover or a VACUUM, run `reportfan recover --nothing-lost`."
)
_COMMITS_LOST_MESSAGE = (
    "The ledger has gone back in time: it lacks a commit that a host remembers making, as a restored copy or a lagging "
    "standby does. Nothing is scheduled or sent. `reportfan recover` marks what may have gone out as unknown."
)
_FAILOVER_NOTE = " After a failover, sending resumes by itself once every running worker has found its last commit."
_COMMITS_LOST_SUFFIX = ", commits lost"
_TIMELINE_PATTERN = re.compile(r"(?<=, timeline )[0-9A-F]*$")


class _CurrentOrigin(DialectFunction):
    """The database's self-description. It is valid only in a statement on the table `identity`."""

    inherit_cache = True
    type = Text()
    postgresql = "reportfan.get_current_origin(identity.tableoid)"  # it omits what a managed service refuses to tell
    sqlite = "(SELECT 'schema version ' || schema_version FROM pragma_schema_version)"


_IS_AUTHORITATIVE = (identity.c.origin == _CurrentOrigin()) & identity.c.moved_to.is_(None)
# Uncorrelated, so that a statement evaluates it only once.
LEDGER_IS_AUTHORITATIVE = select(_IS_AUTHORITATIVE).select_from(identity).correlate(None).scalar_subquery()
_SELECT_STATUS = select(_IS_AUTHORITATIVE, identity.c.moved_to)
_SELECT_ORIGINS = select(identity.c.origin, _CurrentOrigin())


class GuardedLedger(Ledger):
    """A ledger for a process that creates work.

    Every write first checks that the database is authoritative, which also detects a standby promoted meanwhile.
    """

    def write[**P, T](
        self, operation: Callable[Concatenate[Transaction, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        def run_if_authoritative(transaction: Transaction) -> T:
            require_authoritative(transaction)
            return operation(transaction, *args, **kwargs)

        return super().write(run_if_authoritative)


def get_block_reason(transaction: Transaction) -> str | None:
    """Return an error message if the database is a restored copy or has been moved, or None if it is authoritative."""
    is_authoritative, moved_to = transaction.execute(_SELECT_STATUS).one()
    if moved_to:
        return f"This ledger is sealed, because it has moved to {moved_to}. Point the `ledger` setting there."
    if is_authoritative:
        return None
    if _COMMITS_LOST_SUFFIX in transaction.execute(select(identity.c.origin)).scalar_one():
        return _COMMITS_LOST_MESSAGE
    return _RESTORED_MESSAGE + (_FAILOVER_NOTE if get_pending_failover(transaction) else "")


def require_authoritative(transaction: Transaction) -> None:
    """Raise `LedgerRestoredError` if the database is a restored copy or has been moved."""
    if block_reason := get_block_reason(transaction):
        raise LedgerRestoredError(block_reason)


def is_ledger_read_only(transaction: Transaction) -> bool:
    return transaction.execute(select(identity.c.moved_to)).scalar() is not None


def has_cluster_changed(transaction: Transaction) -> bool:
    """Return True if the origin's first field, which on PostgreSQL is the cluster id, differs from the stored one."""
    stored_origin, current_origin = transaction.execute(_SELECT_ORIGINS).one()
    return bool(stored_origin.split(",")[0] != current_origin.split(",")[0])


def mark_ledger_restored(transaction: Transaction) -> None:
    """Block a copy whose origin is still that of the original."""
    transaction.execute(update(identity).where(_IS_AUTHORITATIVE).values(origin=identity.c.origin + ", restored"))


def mark_commits_lost(transaction: Transaction, generation: int) -> None:
    """Block a ledger that lacks a commit of `generation`. Its next generation will be later than that one."""
    transaction.execute(update(identity).where(identity.c.generation < generation).values(generation=generation))
    is_unmarked = ~identity.c.origin.contains(_COMMITS_LOST_SUFFIX)
    transaction.execute(update(identity).where(is_unmarked).values(origin=identity.c.origin + _COMMITS_LOST_SUFFIX))


def get_pending_failover(transaction: Transaction) -> str | None:
    """Return the current origin if the ledger is held only because its timeline has changed, and otherwise None."""
    stored_origin, current_origin = transaction.execute(_SELECT_ORIGINS).one()
    is_same_database = _TIMELINE_PATTERN.sub("", stored_origin) == _TIMELINE_PATTERN.sub("", current_origin)
    return current_origin if is_same_database and stored_origin != current_origin else None


def mark_failover_unconfirmed(transaction: Transaction) -> None:
    """Keep a promoted standby blocked until an operator recovers it."""
    transaction.execute(update(identity).values(origin=identity.c.origin + ", unconfirmed"))


def accept_failover(transaction: Transaction) -> bool:
    """Lift the hold of a pending failover, or return False. The generation stays, so any host can still object."""
    transaction.execute(select(identity.c.id).with_for_update())
    if origin := get_pending_failover(transaction):
        transaction.execute(update(identity).values(origin=origin))
        transaction.notify_listeners()
    return origin is not None


def _start_counter_generation(transaction: Transaction) -> None:
    """Void every host's record of its commits."""
    transaction.acquire_lock("recovery")
    generation = transaction.execute(select(identity.c.generation)).scalar_one()
    # With the time, two recoveries of the same backup get different generations.
    next_generation = max(generation + 1, int(transaction.now.timestamp() * 1000))
    transaction.execute(update(identity).values(generation=next_generation))
    transaction.execute(delete(commit_counters))
    transaction.execute(delete(unconfirmed_counters))


def mark_ledger_authoritative(transaction: Transaction) -> None:
    """Accept the database, in its current state, as the authoritative ledger."""
    _start_counter_generation(transaction)
    renew_origin(transaction)


def renew_origin(transaction: Transaction) -> None:
    """Store the current origin. The generation stays, so a host still notices commits that were lost before."""
    transaction.dialect.regenerate_origin(transaction.connection)
    transaction.execute(update(identity).values(origin=_CurrentOrigin()))
    transaction.notify_listeners()
