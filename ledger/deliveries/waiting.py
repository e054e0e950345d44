"""Changing whether deliveries of a frozen run wait for their subscribers' local hour.

While a `SendTime` is in the future, the queue has exactly one scheduled range with the same bounds.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from msgspec import structs
from sqlalchemy import bindparam, delete, func, select

from ledger.db.connection import Transaction
from ledger.db.sql_types import in_id_list
from ledger.deliveries.transitions import StateTransition, apply_transitions
from ledger.identifiers import get_delivery_id_range
from ledger.models import RunState
from ledger.queue.ranges import SCHEDULED_VIRTUAL_TIME, schedule_deliveries
from ledger.queue.send_times import SendTime, insert_send_times, merge_send_times, select_pending_send_times
from ledger.runs.store import Run, lock_runs, update_run
from ledger.tables import queue, send_times

_DELETE_SCHEDULED_RANGES = (
    delete(queue)
    .where(queue.c.run_id == bindparam("scheduled_run_id"), queue.c.virtual_time == SCHEDULED_VIRTUAL_TIME)
    .where(in_id_list(queue.c.first, "ids"))
    .returning(queue.c.first)
)
_DELETE_SEND_TIMES = delete(send_times).where(in_id_list(send_times.c.first_id, "ids"))
_SELECT_LAST_SEND_TIME = select(func.max(send_times.c.send_at)).where(
    send_times.c.first_id.between(bindparam("first"), bindparam("last"))
)


def queue_at_send_times(
    transaction: Transaction,
    run: Run,
    transitions: Sequence[StateTransition],
    send_times_by_id: Mapping[int, tuple[datetime, str]],
) -> None:
    """Apply `transitions`, which queue unsent deliveries of the locked `run`.

    A delivery with a time and a zone in `send_times_by_id` waits until that time.
    """
    applied_transitions = apply_transitions(transaction, transitions, scheduled_ids=send_times_by_id)
    waiting_ids = send_times_by_id.keys() & {transition.delivery_id for transition in applied_transitions}
    if waiting_ids:
        items = ((delivery_id, send_times_by_id[delivery_id]) for delivery_id in sorted(waiting_ids))
        _add_send_times(transaction, run, list(merge_send_times(items)))


def release_waiting_deliveries(transaction: Transaction, run_id: int, sorted_ids: Sequence[int], action_id: int) -> int:
    """Move the send time of the run's deliveries `sorted_ids` to now. Return the count of those that were waiting."""
    run = lock_runs(transaction, [run_id])[run_id]
    if run.superseded or run.state is RunState.CANCELLED:
        return 0
    affected = {
        send_time.first_id: (send_time, delivery_ids)
        for send_time in select_pending_send_times(transaction, run_id)
        if (delivery_ids := slice_covered_ids(sorted_ids, send_time))
    }
    # A range that is missing has been activated by a worker whose transaction started later.
    result = transaction.execute(_DELETE_SCHEDULED_RANGES, scheduled_run_id=run_id, ids=list(affected))
    if not (first_ids := list(result.scalars())):
        return 0
    transaction.execute(_DELETE_SEND_TIMES, ids=first_ids)
    parts = [part for first_id in first_ids for part in _split_send_time(*affected[first_id], transaction.now)]
    _add_send_times(transaction, run, parts, action_id)
    return sum(len(affected[first_id][1]) for first_id in first_ids)


def slice_covered_ids(sorted_ids: Sequence[int], send_time: SendTime) -> Sequence[int]:
    """Return those of `sorted_ids` that `send_time` applies to."""
    return sorted_ids[bisect_left(sorted_ids, send_time.first_id) : bisect_right(sorted_ids, send_time.last_id)]


def _split_send_time(send_time: SendTime, released_ids: Sequence[int], now: datetime) -> Iterator[SendTime]:
    """Yield parts that cover the ids of `send_time`. Those of `released_ids` have the time `now`."""
    next_id = send_time.first_id
    for part in merge_send_times((delivery_id, (now, send_time.timezone)) for delivery_id in released_ids):
        if next_id < part.first_id:
            yield structs.replace(send_time, first_id=next_id, last_id=part.first_id - 1)
        yield part
        next_id = part.last_id + 1
    if next_id <= send_time.last_id:
        yield structs.replace(send_time, first_id=next_id)


def _add_send_times(
    transaction: Transaction, run: Run, new_send_times: Sequence[SendTime], action_id: int | None = None
) -> None:
    insert_send_times(transaction, new_send_times)
    schedule_deliveries(transaction, ((run, send_time) for send_time in new_send_times))
    last_send_at = transaction.execute(_SELECT_LAST_SEND_TIME, **get_delivery_id_range(run.id)).scalar()
    update_run(transaction, run.id, action_id=action_id, last_send_at=last_send_at)
