"""The send times of deliveries that wait for their subscribers' local hour.

A run's queued deliveries have ids in order of send time, after those that do not wait, so one row covers all that
share a time and a zone. A replay can break that order. The rows exist only while their run has queued deliveries.
"""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from itertools import groupby

from msgspec import Struct, structs
from sqlalchemy import delete, func, select

from ledger.db.connection import Transaction
from ledger.db.sql_types import in_id_list
from ledger.identifiers import MAX_AUDIENCE_SIZE, get_delivery_id_range, get_run_id
from ledger.runs.store import Run
from ledger.tables import queue, send_times


class SendTime(Struct, frozen=True):
    """When the deliveries with the ids `first_id` to `last_id`, inclusive, are sent."""

    first_id: int
    last_id: int
    send_at: datetime
    timezone: str  # the subscribers' zone


def merge_send_times(send_times_by_id: Iterable[tuple[int, tuple[datetime, str]]]) -> Iterator[SendTime]:
    """Yield a `SendTime` for each sequence of consecutive delivery ids with one time and zone. The ids must ascend."""
    # The difference between an id and its index is constant within a sequence of consecutive ids.
    items = ((delivery_id, (delivery_id - index, time)) for index, (delivery_id, time) in enumerate(send_times_by_id))
    for (_, time_and_zone), group in groupby(items, lambda item: item[1]):
        delivery_ids = [delivery_id for delivery_id, _ in group]
        yield SendTime(delivery_ids[0], delivery_ids[-1], *time_and_zone)


def insert_send_times(transaction: Transaction, new_send_times: Collection[SendTime]) -> None:
    if new_send_times:
        transaction.bulk_insert(send_times, SendTime.__struct_fields__, map(structs.astuple, new_send_times))


def delete_send_times(transaction: Transaction, selected_runs: Collection[Run]) -> None:
    for run in selected_runs:
        if run.last_send_at:
            id_range = get_delivery_id_range(run.id)
            is_in_run = send_times.c.first_id.between(id_range["first"], id_range["last"])
            transaction.execute(delete(send_times).where(is_in_run))


def select_pending_send_times(transaction: Transaction, run_id: int) -> list[SendTime]:
    """Return the run's send times that are in the future, in order of id."""
    id_range = get_delivery_id_range(run_id)
    query = select(send_times).where(
        send_times.c.first_id.between(id_range["first"], id_range["last"]), send_times.c.send_at > transaction.now
    )
    return transaction.fetch_all(SendTime, query.order_by(send_times.c.first_id))


def find_pending_send_time(transaction: Transaction, delivery_id: int) -> SendTime | None:
    """Return the send time for which a queued delivery still waits, or None if it does not."""
    run_first_id = get_delivery_id_range(get_run_id(delivery_id))["first"]
    query = select(send_times).where(send_times.c.first_id.between(run_first_id, delivery_id))
    for send_time in transaction.fetch_all(SendTime, query.order_by(send_times.c.first_id.desc()).limit(1)):
        if delivery_id <= send_time.last_id and transaction.now < send_time.send_at:
            return send_time
    return None


_FIRST_QUEUED = (
    select(queue.c.run_id, func.min(queue.c.first).label("delivery_id"))
    .where(in_id_list(queue.c.run_id, "ids"))
    .group_by(queue.c.run_id)
    .subquery("first_queued")
)
_SELECT_EARLIEST_SEND_TIMES = select(
    _FIRST_QUEUED.c.run_id,
    select(send_times.c.send_at)
    .where(send_times.c.first_id.between(_FIRST_QUEUED.c.run_id * MAX_AUDIENCE_SIZE, _FIRST_QUEUED.c.delivery_id))
    .order_by(send_times.c.first_id.desc())
    .limit(1)
    .scalar_subquery(),
)


def select_earliest_send_times(transaction: Transaction, selected_runs: Collection[Run]) -> dict[int, datetime]:
    """Return, by id, the earliest send time among the unclaimed deliveries of each run that has send times."""
    runs_by_id = {run.id: run for run in selected_runs if run.last_send_at}
    if not runs_by_id:
        return {}
    earliest_times = transaction.fetch_dict(_SELECT_EARLIEST_SEND_TIMES, ids=list(runs_by_id))
    return {run.id: earliest_times.get(run.id, run.last_send_at) or run.due for run in runs_by_id.values()}
