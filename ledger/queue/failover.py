"""Lifting the hold on a promoted standby once every worker has found its own last commit in it.

A worker confirms from memory. A restarted host does not confirm for its former workers, because its files may lag.
"""

from sqlalchemy import exists, select, update

from ledger.admin.audit_log import Actor, insert_audit_entry
from ledger.admin.audit_targets import ALL_TENANTS, AuditTarget
from ledger.db.connection import Transaction
from ledger.db.restore_detection import accept_failover, get_pending_failover, mark_failover_unconfirmed
from ledger.tables import workers


def confirm_failover(transaction: Transaction, worker_id: int, origin: str) -> None:
    """Record that the database with `origin` has every commit of the worker."""
    transaction.execute(update(workers).filter_by(id=worker_id).values(confirmed_origin=origin))


def resume_if_confirmed(transaction: Transaction, worker_id: int) -> bool:
    """Lift the hold if all workers, including `worker_id`, have confirmed the failover. Return True if it is lifted."""
    transaction.acquire_lock("recovery")
    if (origin := get_pending_failover(transaction)) is None:
        return False
    confirmed_origins = transaction.fetch_dict(select(workers.c.id, workers.c.confirmed_origin))
    if worker_id not in confirmed_origins or set(confirmed_origins.values()) != {origin}:
        return False
    insert_audit_entry(
        transaction,
        Actor("reportfan"),
        "recover",
        "after a failover, every worker found its last commit",
        [AuditTarget(tenant=ALL_TENANTS, outcome="hold lifted")],
    )
    return accept_failover(transaction)


def keep_hold_if_unconfirmed(transaction: Transaction, worker_id: int) -> None:
    """Call this before deleting a worker: if it has not confirmed a pending failover, nobody can vouch for its mail."""
    if origin := get_pending_failover(transaction):
        is_unconfirmed = exists().where(workers.c.id == worker_id, workers.c.confirmed_origin.is_distinct_from(origin))
        if transaction.execute(select(is_unconfirmed)).scalar():
            mark_failover_unconfirmed(transaction)
