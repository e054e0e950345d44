"""Confirming a ledger for a new host, which has no earlier commit by which it could notice a restore.

A new counter is listed in `unconfirmed_counters`, and a host is confirmed once any of its counters is not. The list
is cleared by a running scheduler or worker that has just compared its own records with the ledger.
"""

import logging
from collections.abc import Collection
from datetime import timedelta
from threading import Event
from time import monotonic

from sqlalchemy import delete, exists, select

from ledger.db.connection import Ledger, Transaction
from ledger.db.restore_detection import get_block_reason
from ledger.db.sql_types import insert_or_ignore
from ledger.tables import commit_counters, identity, last_scheduler, runs, unconfirmed_counters

log = logging.getLogger("reportfan.ledger")

_POLL_INTERVAL_SECONDS = 0.1
_HAS_UNCONFIRMED_COUNTERS = select(exists(unconfirmed_counters.select()))


def insert_counter(transaction: Transaction, counter_id: str) -> None:
    """Add a counter, unless it exists. The first one of a generation is confirmed, since no host could object."""
    has_counters = transaction.execute(select(exists(commit_counters.select()))).scalar()
    statement = insert_or_ignore(commit_counters).returning(commit_counters.c.id)
    if transaction.execute(statement, id=counter_id, commit_count=0).first() and has_counters:
        transaction.execute(insert_or_ignore(unconfirmed_counters), id=counter_id)


def wait_for_confirmation(ledger: Ledger, timeout: timedelta, stop_event: Event) -> bool:
    """Block until this host is confirmed or the ledger is held. Return False if `stop_event` was set first.

    After `timeout`, a host that outlived a restore would have held the ledger, so this one confirms it itself.
    """

    def is_settled() -> bool:
        return ledger.read(_is_confirmed_or_held, ledger.list_counter_ids())

    if is_settled():
        return True
    ledger.write(_touch_identity)  # the commit registers a counter, which is the request
    if ledger.read(_has_been_used) and not is_settled():
        log.info("new host waits for another to confirm the ledger", extra={"timeout": timeout.total_seconds()})
        deadline = monotonic() + timeout.total_seconds()
        while monotonic() < deadline and not is_settled():
            if stop_event.wait(_POLL_INTERVAL_SECONDS):
                return False
    confirm_new_hosts(ledger)
    return True


def confirm_new_hosts(ledger: Ledger) -> None:
    """Confirm the hosts that are waiting, or hold `ledger` if it lacks a commit of this host."""
    if ledger.read(_is_confirmation_requested) and not ledger.hold_if_behind():
        ledger.write(_confirm_counters)


def _is_confirmed_or_held(transaction: Transaction, counter_ids: Collection[str]) -> bool:
    is_confirmed = exists().where(
        commit_counters.c.id.in_(counter_ids), commit_counters.c.id.not_in(select(unconfirmed_counters.c.id))
    )
    return bool(transaction.execute(select(is_confirmed)).scalar() or get_block_reason(transaction))


def _has_been_used(transaction: Transaction) -> bool:
    """Return False for a first installation, which has nothing that could be sent twice."""
    return bool(transaction.execute(select(exists(last_scheduler.select()) | exists(runs.select()))).scalar())


def _is_confirmation_requested(transaction: Transaction) -> bool:
    return bool(transaction.execute(_HAS_UNCONFIRMED_COUNTERS).scalar()) and not get_block_reason(transaction)


def _touch_identity(transaction: Transaction) -> None:
    transaction.execute(identity.update().values(id=identity.c.id))


def _confirm_counters(transaction: Transaction) -> None:
    transaction.execute(delete(unconfirmed_counters))
