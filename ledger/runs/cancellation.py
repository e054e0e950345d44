"""Stopping a run, either by cancelling it or by superseding it with the next edition of its period.

One quick update of the run stops its sending. Its deliveries are then cancelled in batches, one short transaction each.
Only the last edition of a period may send: creating it supersedes the earlier ones permanently.
"""

from msgspec import structs
from sqlalchemy import select, text

from ledger.db.connection import Ledger, Transaction
from ledger.deliveries.queries import list_run_deliveries
from ledger.deliveries.transitions import StateTransition, apply_transitions
from ledger.models import DeliveryState, Priority, RunState, UnsentCause
from ledger.queue.claims import revoke_claims
from ledger.runs.leases import delete_staged_rows
from ledger.runs.store import NewRun, Run, fetch_runs, get_runs_by_id, insert_runs, lock_runs, update_run
from ledger.tables import OPEN_RUN_SQL, runs

_CANCEL_BATCH_SIZE = 2000
_SUPERSEDED_REASON = "A later edition took its place."
_UNSENT_STATES = (DeliveryState.FAILED, DeliveryState.REJECTED, DeliveryState.SKIPPED, DeliveryState.CANCELLED)


def mark_run_cancelled(transaction: Transaction, run_id: int, reason: str, action_id: int) -> Run | None:
    """Cancel a run and return it, or return None if it has already finished.

    `cancel_queued_deliveries` must follow. The scheduler calls it if the caller does not.
    """
    run = lock_runs(transaction, [run_id])[run_id]
    if run.state is RunState.CANCELLED or (run.state is RunState.DONE and run.only_subscriber is None):
        return None
    if not run.frozen_at:
        delete_staged_rows(transaction, run_id)
    return update_run(
        transaction,
        run_id,
        action_id=action_id,
        state=RunState.CANCELLED,
        reason=reason,
        next_read_at=None,
        fencing_token=run.fencing_token + 1,
    )


def reopen_cancelled_run(transaction: Transaction, run_id: int, action_id: int) -> None:
    """Undo the cancellation of a frozen run, so that the deliveries that are queued in it from now on are sent."""
    run = lock_runs(transaction, [run_id])[run_id]
    if run.state is RunState.CANCELLED:
        state = RunState.SENDING if run.counts.get(DeliveryState.QUEUED) else RunState.DONE
        update_run(transaction, run_id, action_id=action_id, state=state, reason=None)


def select_runs_pending_cancellation(transaction: Transaction) -> list[int]:
    """Return the ids of the cancelled or superseded runs that still have queued deliveries."""
    is_stopped = (runs.c.state == RunState.CANCELLED) | runs.c.superseded
    query = select(runs.c.id).where(text(OPEN_RUN_SQL), is_stopped, runs.c.queued > 0)
    return list(transaction.execute(query).scalars())


def select_period_editions(transaction: Transaction, run: Run) -> list[Run]:
    """Return every edition of the period of `run`, in ascending order."""
    period_runs = fetch_runs(transaction, report=run.report, tenants=[run.tenant], periods=[run.period])
    return sorted(period_runs, key=lambda period_run: period_run.edition)


def insert_next_edition(transaction: Transaction, latest_run: Run, action_id: int | None) -> Run | None:
    """Supersede `latest_run` and return its next edition, or return None if it has already been superseded."""
    if lock_runs(transaction, [latest_run.id])[latest_run.id].superseded:
        return None
    update_run(transaction, latest_run.id, action_id=action_id, superseded=True)
    next_edition = structs.replace(
        NewRun(**{name: getattr(latest_run, name) for name in NewRun.__struct_fields__}),
        edition=latest_run.edition + 1,
        due=transaction.now,
        state=RunState.WAITING,
        reason=None,
        priority=Priority.LATE,
        only_subscriber=None,
    )
    return insert_runs(transaction, [next_edition], action_id)[0]


def cancel_queued_deliveries(ledger: Ledger, run_id: int, action_id: int | None = None) -> None:
    """Cancel the queued deliveries of a cancelled or superseded run, except those with a committed intent."""
    after_id: int | None = 0
    while after_id is not None:
        after_id = ledger.write(_cancel_queued_batch, run_id, after_id, action_id)


def cancel_superseded_deliveries(ledger: Ledger, run_id: int, action_id: int | None = None) -> None:
    """Cancel every unsent delivery of a superseded run. This is idempotent."""
    cancel_queued_deliveries(ledger, run_id, action_id)
    after_id: int | None = 0
    while after_id is not None:
        after_id = ledger.write(_cancel_unsent_batch, run_id, after_id, action_id)


def _cancel_queued_batch(transaction: Transaction, run_id: int, after_id: int, action_id: int | None) -> int | None:
    """Cancel one batch. Return the `after_id` of the next batch, or None if there is none."""
    run = get_runs_by_id(transaction, [run_id])[run_id]
    if run.superseded:
        cause, reason = UnsentCause.SUPERSEDED, _SUPERSEDED_REASON
    elif run.state is RunState.CANCELLED:
        cause, reason = UnsentCause.OPERATOR, run.reason or "Cancelled."
    else:
        return None
    batch = list_run_deliveries(transaction, run_id, [DeliveryState.QUEUED], after=after_id, limit=_CANCEL_BATCH_SIZE)
    in_flight_ids = revoke_claims(transaction, (delivery.id for delivery in batch))
    transitions = [
        StateTransition(delivery.id, DeliveryState.QUEUED, DeliveryState.CANCELLED, reason=reason, cause=cause)
        for delivery in batch
        if delivery.id not in in_flight_ids
    ]
    apply_transitions(transaction, transitions, action_id)
    return batch[-1].id if len(batch) == _CANCEL_BATCH_SIZE else None


def _cancel_unsent_batch(transaction: Transaction, run_id: int, after_id: int, action_id: int | None) -> int | None:
    """Mark one batch as superseded. Return the `after_id` of the next batch, or None if there is none."""
    batch = list_run_deliveries(transaction, run_id, _UNSENT_STATES, after=after_id, limit=_CANCEL_BATCH_SIZE)
    transitions = [
        StateTransition(
            delivery.id,
            delivery.state,
            DeliveryState.CANCELLED,
            reason=_SUPERSEDED_REASON,
            cause=UnsentCause.SUPERSEDED,
        )
        for delivery in batch
        if delivery.cause is not UnsentCause.SUPERSEDED
    ]
    apply_transitions(transaction, transitions, action_id)
    return batch[-1].id if len(batch) == _CANCEL_BATCH_SIZE else None
