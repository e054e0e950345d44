"""Recovering a restored ledger: any delivery that it records as unsent may have been sent after the backup."""

from datetime import datetime

from sqlalchemy import ColumnElement, func, select, tuple_, update

from core.routes import Route, get_destination_name
from ledger.db.connection import Ledger, Transaction
from ledger.db.restore_detection import has_cluster_changed
from ledger.db.sequences import AUTOINCREMENT_TABLES, get_last_generated_id, set_last_generated_id
from ledger.db.sql_types import CurrentTransactionId
from ledger.deliveries.transitions import Attempt, StateTransition, apply_transitions
from ledger.events.feed import get_pruned_offset, select_feed_consumers
from ledger.maintenance.retention import build_run_deliveries_condition
from ledger.models import DeliveryState, RunState, UnsentCause
from ledger.queue.claims import FinalizationPolicy
from ledger.queue.workers import delete_worker, select_workers
from ledger.runs.store import Run, list_open_runs, lock_runs, update_run
from ledger.tables import consumers, deliveries, history, identity, runs

# A replay may have sent a delivery that had failed, or that was waiting for its subscriber's hour.
_POSSIBLY_SENT_STATES = (DeliveryState.QUEUED, DeliveryState.FAILED)
_RECOVERING_ORIGIN_SUFFIX = ", being recovered"
_RESTORED_REASON = "The ledger was restored from a backup, and this may have gone out after the backup was made."
_BATCH_SIZE = 2000
_NO_WORKER_ID = 0
# Each gap exceeds the number of ids that the lost ledger can have generated since the backup.
_HISTORY_POSITION_GAP = 10**10
_ID_GAP = 10**6


def begin_recovery(transaction: Transaction) -> None:
    """Block the ledger, end every claim in the backup, and skip the ids that the lost ledger may have generated."""
    transaction.acquire_lock("recovery")
    transaction.execute(update(identity).values(origin=identity.c.origin + _RECOVERING_ORIGIN_SUFFIX))
    rebase_feed_offsets(transaction)
    for table in AUTOINCREMENT_TABLES:
        gap = _HISTORY_POSITION_GAP if table is history else _ID_GAP
        set_last_generated_id(transaction, table, get_last_generated_id(transaction, table) + gap)
    for worker in select_workers(transaction):
        delete_worker(transaction, worker.id, FinalizationPolicy(), crashed=False)


def get_last_freeze_time(transaction: Transaction) -> datetime | None:
    """Return when a run was last frozen, or None if an interrupted recovery may have frozen it."""
    if _RECOVERING_ORIGIN_SUFFIX in transaction.execute(select(identity.c.origin)).scalar_one():
        return None
    return transaction.execute(select(func.max(runs.c.frozen_at))).scalar()


def select_possibly_sent_runs(transaction: Transaction, until: datetime) -> list[tuple[Run, int | None]]:
    """Return the runs that the lost ledger may have processed before it stopped at `until`.

    Each is paired with its count of possibly sent deliveries, or with None if it is not frozen.
    """

    def count_deliveries(run: Run) -> int | None:
        if not run.frozen_at:
            return None
        query = select(func.count()).select_from(deliveries).where(_build_possibly_sent_condition(run, until))
        return transaction.execute(query).scalar()

    return [
        (run, delivery_count)
        for run in list_open_runs(transaction)
        if min(run.due, run.frozen_at or run.due) <= until and (delivery_count := count_deliveries(run)) != 0
    ]


def mark_deliveries_unknown(ledger: Ledger, run: Run, until: datetime, action_id: int) -> int:
    """Mark the possibly sent deliveries of `run` as `unknown`, and return their count.

    Each gets an attempt, so that evidence from the relay can resolve it.
    """

    def mark_batch(transaction: Transaction, after_id: int) -> list[StateTransition]:
        def build_attempt(route: Route) -> Attempt:
            relay = route if get_destination_name(route) else run.relay
            return Attempt(worker_id=_NO_WORKER_ID, relay=relay or "", occurred_at=transaction.now, intent=None)

        query = (
            select(deliveries.c.id, deliveries.c.state, deliveries.c.route)
            .where(_build_possibly_sent_condition(run, until), deliveries.c.id > after_id)
            .order_by(deliveries.c.id)
            .limit(_BATCH_SIZE)
        )
        transitions = [
            StateTransition(
                delivery_id, state, DeliveryState.UNKNOWN, reason=_RESTORED_REASON, attempt=build_attempt(route)
            )
            for delivery_id, state, route in transaction.execute(query).all()
        ]
        return apply_transitions(transaction, transitions, action_id)

    marked_count = last_id = 0
    while applied_transitions := ledger.write(mark_batch, last_id):
        marked_count += len(applied_transitions)
        last_id = max(transition.delivery_id for transition in applied_transitions)
    return marked_count


def hold_unread_run(transaction: Transaction, run_id: int, action_id: int) -> None:
    """Hold an unfrozen run, which has no deliveries to mark, until an operator releases it."""
    run = lock_runs(transaction, [run_id])[run_id]
    update_run(
        transaction,
        run_id,
        action_id=action_id,
        state=RunState.HELD,
        reason=_RESTORED_REASON,
        next_read_at=None,
        released=False,
        fencing_token=run.fencing_token + 1,
    )


def rebase_feed_offsets(transaction: Transaction) -> None:
    """Reset the feed's transaction ids if the ledger is now in another PostgreSQL cluster.

    That cluster has its own transaction ids, so new history could sort before entries that have been consumed. After
    the reset, the old history is ordered by position alone, and each consumer resumes at its first unread entry.
    """
    pruned_offset = get_pruned_offset(transaction)
    max_stored_id = transaction.execute(select(func.max(history.c.transaction_id))).scalar() or 0
    max_transaction_id = max(max_stored_id, pruned_offset.transaction_id)
    is_ahead_of_cluster = max_transaction_id > transaction.execute(select(CurrentTransactionId())).scalar_one()
    if not (is_ahead_of_cluster or (max_transaction_id and has_cluster_changed(transaction))):
        return
    last_position = get_last_generated_id(transaction, history)

    def get_position_before_first(*conditions: ColumnElement[bool]) -> int:
        first_position = transaction.execute(select(func.min(history.c.position)).where(*conditions)).scalar()
        return first_position - 1 if first_position else last_position

    pruned_position = min(pruned_offset.position, get_position_before_first())
    for consumer in select_feed_consumers(transaction):
        if max(consumer.offset, consumer.pruned_offset_at_start) >= pruned_offset:
            position = get_position_before_first(tuple_(history.c.transaction_id, history.c.position) > consumer.offset)
            pruned_at_start_position = pruned_position
        else:  # it has missed pruned entries, and must still be notified of that
            position = pruned_at_start_position = 0
        transaction.execute(
            update(consumers)
            .filter_by(name=consumer.name)
            .values(
                transaction_id=0,
                position=position,
                pruned_at_start_transaction_id=0,
                pruned_at_start_position=pruned_at_start_position,
            )
        )
    transaction.execute(update(identity).values(pruned_writer=0, pruned_position=pruned_position))
    transaction.execute(update(history).where(history.c.transaction_id > 0).values(transaction_id=0))


def _build_possibly_sent_condition(run: Run, until: datetime) -> ColumnElement[bool]:
    is_possibly_sent: ColumnElement[bool] = deliveries.c.state.in_(_POSSIBLY_SENT_STATES)
    if run.due <= until:
        # Once a period is due, `health` asks for a full replay for the subscribers that a narrow replay excluded.
        is_possibly_sent |= (deliveries.c.cause == UnsentCause.EXCLUDED) & deliveries.c.fields.is_not(None)
    return build_run_deliveries_condition(run.id) & is_possibly_sent
