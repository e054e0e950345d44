"""The queue: ranges of delivery ids that wait for a worker, in sending order.

Every queued delivery either has a claim or is covered by a range. A range may also cover deliveries that are no longer
queued; claiming skips those. Within a priority, ranges are ordered by `virtual_time` (fair queuing): a tenant's new
work starts at the virtual time now being served, or after that tenant's earlier work, so tenants of any size share a
relay evenly.
"""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from itertools import batched, groupby
from math import ceil
from typing import Any

from msgspec import Struct, structs
from sqlalchemy import Executable, Select, Text, bindparam, delete, exists, func, select, update

from ledger.db.connection import Transaction
from ledger.db.sql_types import build_batch_subquery, in_id_list
from ledger.identifiers import get_run_id
from ledger.queue.ordering import HAS_NO_PENDING_PREDECESSOR, OTHER_REPORT_TIMEOUT
from ledger.queue.pauses import RUN_IS_SENDABLE
from ledger.queue.send_times import SendTime
from ledger.runs.destination_counts import build_mail_condition
from ledger.runs.store import Run, get_runs_by_id
from ledger.tables import deliveries, outages, queue, runs

MAX_RANGE_SIZE = 250
# The virtual time of a range that waits for a send time. It gets its position in the fair order only when that comes.
SCHEDULED_VIRTUAL_TIME = -1
_ACTIVATION_BATCH_SIZE = 5000
_ROUTE_BATCH_SIZE = 20_000


class QueueRange(Struct, frozen=True):
    """The deliveries of one run with the ids `first` to `last`, inclusive."""

    priority: int
    virtual_time: int
    run_id: int
    first: int
    last: int
    ready_at: datetime
    not_before: datetime | None
    relay: str
    tenant: str

    def __len__(self) -> int:
        return self.last - self.first + 1


_IS_UNBLOCKED = (
    select(RUN_IS_SENDABLE & HAS_NO_PENDING_PREDECESSOR)
    .where(runs.c.id == queue.c.run_id)
    .correlate(queue)
    .scalar_subquery()
)
_IS_READY = (queue.c.relay == bindparam("relay_name")) & queue.c.not_before.is_(None) & _IS_UNBLOCKED
_HAS_TENANT_OUTAGE = exists().where(outages.c.relay == queue.c.relay, outages.c.tenant == queue.c.tenant)


def _build_ready_parameters(transaction: Transaction, relay: str) -> dict[str, Any]:
    """Return the bind parameters of `_IS_READY`."""
    return {"relay_name": relay, "other_report_cutoff": transaction.now - OTHER_REPORT_TIMEOUT}


_SELECT_CURRENT_VIRTUAL_TIME = (
    select(queue.c.virtual_time)
    .where(_IS_READY, queue.c.priority == bindparam("priority"), ~_HAS_TENANT_OUTAGE)
    .order_by(queue.c.virtual_time)
    .limit(1)
)
_TENANTS = build_batch_subquery("tenants", tenant=Text())
_SELECT_LAST_VIRTUAL_TIMES = select(
    _TENANTS.c.tenant,
    select(func.max(queue.c.virtual_time))
    .where(queue.c.tenant == _TENANTS.c.tenant, queue.c.priority == bindparam("priority"))
    .where(queue.c.relay + "" == bindparam("relay_name"))  # `+ ""` keeps the planner on the tenant's index
    .scalar_subquery(),
)


def enqueue_deliveries(
    transaction: Transaction, ids_by_run: Iterable[tuple[Run, Iterable[int]]], priority: int | None = None
) -> None:
    """Queue each run's delivery ids, which must be ascending, interleaved fairly with other tenants' work.

    `priority` overrides the priority of each run.
    """
    groups = defaultdict(list)
    for run, delivery_ids in ids_by_run:
        for relay, relay_ids in split_ids_by_queue(transaction, run, delivery_ids).items():
            if id_ranges := list(_split_into_ranges(relay_ids, 1 if run.ordering_key else MAX_RANGE_SIZE)):
                groups[relay, run.priority if priority is None else priority].append((run, id_ranges))
    for (relay, group_priority), id_ranges_by_run in groups.items():
        _enqueue_group(transaction, relay, group_priority, id_ranges_by_run)
    if groups:
        transaction.notify_listeners()


_SELECT_DESTINATION_ROUTES = select(deliveries.c.id, deliveries.c.route).where(
    in_id_list(deliveries.c.id, "ids"), ~build_mail_condition()
)


def split_ids_by_queue(transaction: Transaction, run: Run, delivery_ids: Iterable[int]) -> Mapping[str, Iterable[int]]:
    """Return `delivery_ids`, in their order, by the name of their queue: the relay of `run`, or a destination's."""
    assert run.relay, f"run {run.id} is not frozen"
    if not run.has_destinations:
        return {run.relay: delivery_ids}
    ids_by_queue = defaultdict(list)
    for id_batch in batched(delivery_ids, _ROUTE_BATCH_SIZE, strict=False):
        routes = transaction.fetch_dict(_SELECT_DESTINATION_ROUTES, ids=list(id_batch))
        for delivery_id in id_batch:
            ids_by_queue[routes.get(delivery_id, run.relay)].append(delivery_id)
    return ids_by_queue


def _enqueue_group(
    transaction: Transaction, relay: str, priority: int, id_ranges_by_run: list[tuple[Run, list[tuple[int, int]]]]
) -> None:
    """Assign virtual times to the id ranges of runs that share a relay and a priority, and insert them."""
    current_virtual_time = transaction.execute(
        _SELECT_CURRENT_VIRTUAL_TIME, **_build_ready_parameters(transaction, relay), priority=priority
    ).scalar()
    last_virtual_times = transaction.fetch_dict(
        _SELECT_LAST_VIRTUAL_TIMES,
        tenants=[(run.tenant,) for run, _ in id_ranges_by_run],
        priority=priority,
        relay_name=relay,
    )
    ranges = []
    for run, id_ranges in id_ranges_by_run:
        virtual_time = max(current_virtual_time or 0, last_virtual_times[run.tenant] or 0)
        for first_id, last_id in id_ranges:
            queue_range = QueueRange(
                priority=priority,
                virtual_time=virtual_time,
                run_id=run.id,
                first=first_id,
                last=last_id,
                ready_at=transaction.now,
                not_before=None,
                relay=relay,
                tenant=run.tenant,
            )
            ranges.append(queue_range)
            virtual_time += len(queue_range)
        last_virtual_times[run.tenant] = ranges[-1].virtual_time
    _insert_ranges(transaction, ranges)


def schedule_deliveries(transaction: Transaction, send_times: Iterable[tuple[Run, SendTime]]) -> None:
    """Queue the deliveries of each send time as one deferred range, which no claim examines before that time."""
    ranges = []
    for run, send_time in send_times:
        assert run.relay, f"run {run.id} is not frozen"
        ranges.append(
            QueueRange(
                priority=run.priority,
                virtual_time=SCHEDULED_VIRTUAL_TIME,
                run_id=run.id,
                first=send_time.first_id,
                last=send_time.last_id,
                ready_at=max(send_time.send_at, transaction.now),
                not_before=send_time.send_at,
                relay=run.relay,
                tenant=run.tenant,
            )
        )
    _insert_ranges(transaction, ranges)
    if any(queue_range.ready_at == transaction.now for queue_range in ranges):
        transaction.notify_listeners()


def reenqueue_deliveries(
    transaction: Transaction, runs_by_id: Mapping[int, Run], next_attempt_times: Mapping[int, datetime | None]
) -> None:
    """Queue deliveries that have been dequeued before, at the front of their priority.

    `next_attempt_times` has the earliest send time of each delivery id, or None if it can be sent at once.
    """
    ranges: list[QueueRange] = []
    for run_id, run_delivery_ids in groupby(sorted(next_attempt_times), get_run_id):
        run = runs_by_id[run_id]
        for relay, relay_ids in split_ids_by_queue(transaction, run, run_delivery_ids).items():
            id_ranges, mergeable_ids = [], []
            for delivery_id in relay_ids:
                if next_attempt_times[delivery_id] or run.ordering_key:
                    id_ranges.append((delivery_id, delivery_id))
                else:
                    mergeable_ids.append(delivery_id)
            id_ranges += _split_into_ranges(mergeable_ids, MAX_RANGE_SIZE)
            ranges += (
                QueueRange(
                    priority=run.priority,
                    virtual_time=0,
                    run_id=run.id,
                    first=first_id,
                    last=last_id,
                    ready_at=next_attempt_times[first_id] or transaction.now,
                    not_before=next_attempt_times[first_id],
                    relay=relay,
                    tenant=run.tenant,
                )
                for first_id, last_id in id_ranges
            )
    _insert_ranges(transaction, ranges)


def _insert_ranges(transaction: Transaction, ranges: list[QueueRange]) -> None:
    if ranges:
        transaction.bulk_insert(queue, QueueRange.__struct_fields__, map(structs.astuple, ranges))


def _split_into_ranges(sorted_ids: Iterable[int], max_size: int) -> Iterator[tuple[int, int]]:
    """Yield the first and last id of each sequence of at most `max_size` consecutive ids."""
    # The difference between an id and its index is constant within a sequence of consecutive ids.
    for _, indexed_ids in groupby(enumerate(sorted_ids), lambda indexed_id: indexed_id[1] - indexed_id[0]):
        for batch in batched(indexed_ids, max_size, strict=False):
            yield batch[0][1], batch[-1][1]


_SELECT_DUE_DEFERRED = select(queue.c.id).where(queue.c.not_before <= bindparam("now"))
_ACTIVATE_DEFERRED = (
    update(queue)
    .where(queue.c.id.in_(_SELECT_DUE_DEFERRED.limit(_ACTIVATION_BATCH_SIZE).with_for_update(skip_locked=True)))
    .values(not_before=None)
    .returning(queue.c.id, queue.c.virtual_time)
)
_DELETE_RANGES = (
    delete(queue).where(in_id_list(queue.c.id, "ids")).returning(queue.c.run_id, queue.c.first, queue.c.last)
)


def activate_deferred_ranges(transaction: Transaction) -> None:
    """Make a batch of ranges whose `not_before` has passed available to `dequeue_ranges`."""
    virtual_times = transaction.fetch_dict(_ACTIVATE_DEFERRED, now=transaction.now)
    if range_ids := [range_id for range_id, time in virtual_times.items() if time == SCHEDULED_VIRTUAL_TIME]:
        bounds = sorted(transaction.execute(_DELETE_RANGES, ids=range_ids).all())
        runs_by_id = get_runs_by_id(transaction, {run_id for run_id, _, _ in bounds})
        enqueue_deliveries(
            transaction, ((runs_by_id[run_id], range(first, last + 1)) for run_id, first, last in bounds)
        )


def _build_dequeue_statement(id_query: Select[int]) -> Executable:
    # MATERIALIZED makes the LIMIT apply to the whole statement, whatever the planner estimates the table's size to be.
    selected = id_query.with_for_update(skip_locked=True, of=queue).cte("selected").prefix_with("MATERIALIZED")
    columns = (queue.c[name] for name in QueueRange.__struct_fields__)
    return delete(queue).where(queue.c.id.in_(select(selected.c.id))).returning(*columns)


_SELECT_CLAIMABLE = select(queue.c.id).where(_IS_READY, ~_HAS_TENANT_OUTAGE)
_DEQUEUE_NEXT = _build_dequeue_statement(
    _SELECT_CLAIMABLE.order_by(queue.c.priority, queue.c.virtual_time, queue.c.id).limit(bindparam("range_count"))
)


def dequeue_ranges(transaction: Transaction, relay: str, limit: int) -> list[QueueRange]:
    """Remove and return the next ranges for `relay`, which cover at most `limit` deliveries."""
    parameters = _build_ready_parameters(transaction, relay)
    dequeued_ranges: list[QueueRange] = []
    excess_ranges: list[QueueRange] = []
    remaining_count, range_count = limit, ceil(limit / MAX_RANGE_SIZE)
    while remaining_count:
        ranges = transaction.fetch_all(QueueRange, _DEQUEUE_NEXT, **parameters, range_count=range_count)
        ranges.sort(key=lambda queue_range: (queue_range.priority, queue_range.virtual_time, queue_range.first))
        for queue_range in ranges:
            size = min(remaining_count, len(queue_range))
            if size:
                dequeued_ranges.append(structs.replace(queue_range, last=queue_range.first + size - 1))
            if size < len(queue_range):
                excess_ranges.append(
                    structs.replace(
                        queue_range, first=queue_range.first + size, virtual_time=queue_range.virtual_time + size
                    )
                )
            remaining_count -= size
        if len(ranges) < range_count:
            break
        # This many ranges are enough if the next ones have the mean size of those dequeued so far.
        range_count = ceil(remaining_count * len(dequeued_ranges) / (limit - remaining_count))
    _insert_ranges(transaction, excess_ranges)
    return dequeued_ranges


_SELECT_TENANT_RANGE = select(queue.c.id).where(_IS_READY, queue.c.tenant == bindparam("tenant_id")).limit(1)
_DEQUEUE_RANDOM = _build_dequeue_statement(_SELECT_TENANT_RANGE.order_by(func.random()))
_DEQUEUE_NEWEST = _build_dequeue_statement(_SELECT_TENANT_RANGE.order_by(queue.c.run_id.desc(), func.random()))


def dequeue_probe_range(
    transaction: Transaction, relay: str, tenant: str, *, from_newest_run: bool
) -> list[QueueRange]:
    """Remove one delivery of `tenant`, even during an outage. Return a list with its range, or an empty list.

    The delivery is random, because any particular one may itself be the cause of the rejections.
    """
    statement = _DEQUEUE_NEWEST if from_newest_run else _DEQUEUE_RANDOM
    row = transaction.execute(statement, **_build_ready_parameters(transaction, relay), tenant_id=tenant).one_or_none()
    if row is None:
        return []
    queue_range = QueueRange(*row)
    probe_id = random.randint(queue_range.first, queue_range.last)
    remainders = structs.replace(queue_range, last=probe_id - 1), structs.replace(queue_range, first=probe_id + 1)
    _insert_ranges(transaction, [remainder for remainder in remainders if remainder.first <= remainder.last])
    return [structs.replace(queue_range, first=probe_id, last=probe_id)]


def get_next_probe_tenant(transaction: Transaction, relay: str, after: str) -> str | None:
    """Return the tenant with ready work that follows `after` in round-robin order, or None if there is none."""
    parameters = _build_ready_parameters(transaction, relay)
    query = select(func.min(queue.c.tenant)).where(_IS_READY)
    next_tenant: str | None = transaction.execute(query.where(queue.c.tenant > after), **parameters).scalar()
    return next_tenant or transaction.execute(query, **parameters).scalar()


_SELECT_FIRST_CLAIMABLE = _SELECT_CLAIMABLE.limit(1)
_SELECT_FIRST_DUE_DEFERRED = _SELECT_DUE_DEFERRED.limit(1)


def has_claimable_ranges(transaction: Transaction, relay: str) -> bool:
    """Return True if a claim might find a delivery. This takes no lock, so idle workers can poll it."""
    return bool(
        transaction.execute(_SELECT_FIRST_CLAIMABLE, **_build_ready_parameters(transaction, relay)).first()
        or transaction.execute(_SELECT_FIRST_DUE_DEFERRED, now=transaction.now).first()
    )


_DELETE_RUN_RANGES = delete(queue).where(in_id_list(queue.c.run_id, "ids"))


def delete_run_ranges(transaction: Transaction, run_ids: list[int]) -> None:
    """Delete the ranges of runs that no longer have a queued delivery."""
    if run_ids:
        transaction.execute(_DELETE_RUN_RANGES, ids=run_ids)


def get_enqueue_times_by_run(transaction: Transaction, run_ids: list[int]) -> dict[int, datetime]:
    """Return the earliest `ready_at` of each of these runs that has a range in the queue."""
    query = select(queue.c.run_id, func.min(queue.c.ready_at)).where(in_id_list(queue.c.run_id, "ids"))
    return transaction.fetch_dict(query.group_by(queue.c.run_id), ids=run_ids) if run_ids else {}


def get_oldest_enqueue_time(transaction: Transaction, tenants: Iterable[str] | None = None) -> datetime | None:
    """Return when the longest-waiting delivery became ready to send, or None if none is ready."""
    query = select(func.min(queue.c.ready_at)).where(queue.c.ready_at <= transaction.now)
    if tenants is not None:
        query = query.where(queue.c.tenant.in_(tenants))
    ready_at: datetime | None = transaction.execute(query).scalar()
    return ready_at
