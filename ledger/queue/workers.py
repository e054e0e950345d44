"""Worker leases, and the recovery of a worker's claims when its lease expires."""

from datetime import datetime, timedelta

from msgspec import Struct
from sqlalchemy import bindparam, delete, exists, func, insert, select, update

from core.errors import ConcurrentModificationError
from ledger.db.connection import Transaction
from ledger.db.sql_types import in_id_list
from ledger.deliveries.transitions import StateTransition, apply_transitions
from ledger.models import DeliveryState, Outcome
from ledger.queue.claims import (
    FINISHED_CLAIM_COLUMNS,
    FinalizationPolicy,
    FinishedClaim,
    enqueue_unclaimed_deliveries,
    finalize_claims,
    revoke_claims,
)
from ledger.queue.failover import keep_hold_if_unconfirmed
from ledger.tables import claims, connection_slots, deliveries, history, workers

# The delivery states that a late outcome may replace. An acceptance also overrides a resend, whether that is queued or
# already cancelled. A rejection does not.
_STATES_REPLACED_BY_LATE_ACCEPTANCE = (DeliveryState.UNKNOWN, DeliveryState.QUEUED, DeliveryState.CANCELLED)
_STATES_REPLACED_BY_LATE_REJECTION = (DeliveryState.UNKNOWN,)


class WorkerRecord(Struct, frozen=True):
    id: int
    name: str
    started_at: datetime
    lease_until: datetime


_WORKER_COLUMNS = tuple(workers.c[name] for name in WorkerRecord.__struct_fields__)


class WorkerLeaseExpiredError(ConcurrentModificationError):
    """The worker's lease expired, and another process has ended its claims."""


def select_workers(transaction: Transaction) -> list[WorkerRecord]:
    return transaction.fetch_all(WorkerRecord, select(*_WORKER_COLUMNS).order_by(workers.c.id))


def insert_worker(transaction: Transaction, name: str, lease: timedelta, policy: FinalizationPolicy) -> int:
    """Register a worker and return its id.

    An earlier worker with the same `name` is known to have exited, so its claims are ended without waiting for expiry.
    """
    for previous_id in transaction.execute(select(workers.c.id).where(workers.c.name == name)).scalars().all():
        delete_worker(transaction, previous_id, policy, crashed=True)
    statement = insert(workers).values(name=name, started_at=transaction.now, lease_until=transaction.now + lease)
    worker_id: int = transaction.execute(statement.returning(workers.c.id)).scalar_one()
    return worker_id


_RENEW_LEASE = update(workers).where(workers.c.id == bindparam("worker_id")).values(lease_until=bindparam("expires_at"))


def renew_worker_lease(transaction: Transaction, worker_id: int, lease: timedelta) -> None:
    """Extend the lease, or raise `WorkerLeaseExpiredError`.

    This locks the worker's row, so the worker cannot be reaped until the transaction ends.
    """
    if not transaction.execute(_RENEW_LEASE, worker_id=worker_id, expires_at=transaction.now + lease).rowcount:
        raise WorkerLeaseExpiredError(f"The lease of worker {worker_id} expired, and its claims have been ended.")


_LOCK_EXPIRED = select(workers.c.id).where(workers.c.lease_until < bindparam("now")).with_for_update(skip_locked=True)


def reap_expired_workers(transaction: Transaction, lease: timedelta, policy: FinalizationPolicy) -> list[int]:
    """Delete the workers whose lease has expired, and return their ids.

    Nothing is deleted until the database has been up for `lease`, because no worker could renew during its downtime.
    """
    expired_ids = list(transaction.execute(_LOCK_EXPIRED, now=transaction.now).scalars())
    if not expired_ids or transaction.dialect.get_uptime(transaction.connection) < lease:
        return []
    for worker_id in expired_ids:
        delete_worker(transaction, worker_id, policy, crashed=True)
    return expired_ids


def delete_worker(transaction: Transaction, worker_id: int, policy: FinalizationPolicy, *, crashed: bool) -> None:
    """End a worker's lease and claims. A claim with no outcome is requeued, or is `unknown` if it has an intent."""
    keep_hold_if_unconfirmed(transaction, worker_id)
    transaction.execute(delete(workers).where(workers.c.id == worker_id))
    transaction.execute(delete(connection_slots).where(connection_slots.c.worker_id == worker_id))
    finished_claims = transaction.fetch_all(
        FinishedClaim, delete(claims).where(claims.c.worker_id == worker_id).returning(*FINISHED_CLAIM_COLUMNS)
    )
    unattempted_ids = [claim.delivery_id for claim in finished_claims if not (claim.intent or claim.outcome)]
    if crashed and unattempted_ids:
        # Any of these may have caused the crash. With a non-NULL crash_count, each is next rendered in a subprocess.
        flag_for_isolation = update(deliveries).values(crash_count=func.coalesce(deliveries.c.crash_count, 0))
        transaction.execute(flag_for_isolation.where(in_id_list(deliveries.c.id, "ids")), ids=unattempted_ids)
    enqueue_unclaimed_deliveries(transaction, unattempted_ids)
    finalize_claims(transaction, finished_claims, policy)


def record_late_outcome(transaction: Transaction, worker_id: int, delivery_id: int, outcome: Outcome) -> bool:
    """Resolve a reaped worker's own `unknown` attempt, if it is still the delivery's last. Return True if applied."""
    is_own_last_attempt = exists().where(
        history.c.delivery_id == deliveries.c.id,
        history.c.attempt == deliveries.c.attempts,
        history.c.worker_id == worker_id,
        history.c.state == DeliveryState.UNKNOWN.value,
    )
    query = select(deliveries.c.state).where(deliveries.c.id == delivery_id, is_own_last_attempt)
    current_state = transaction.execute(query.with_for_update(of=deliveries)).scalar()
    if current_state is None or outcome.state is DeliveryState.UNKNOWN:
        return False
    is_accepted = outcome.state is DeliveryState.SENT
    replaceable_states = _STATES_REPLACED_BY_LATE_ACCEPTANCE if is_accepted else _STATES_REPLACED_BY_LATE_REJECTION
    if current_state not in replaceable_states or revoke_claims(transaction, [delivery_id]):
        return False
    transition = StateTransition(
        delivery_id,
        current_state,
        outcome.state,
        reason=outcome.reason,
        cause=outcome.cause,
        next_attempt_at=outcome.next_attempt_at,
        retry_budget_used=outcome.retry_budget_used,
    )
    return bool(apply_transitions(transaction, [transition]))
