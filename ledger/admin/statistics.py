"""Aggregates for charts and metrics. Each query reads recent rows by index, so its cost does not grow with history."""

from bisect import bisect_left
from datetime import datetime
from math import ceil
from random import Random

from msgspec import Struct
from sqlalchemy import BigInteger, bindparam, cast, func, select

from ledger.db.connection import Transaction
from ledger.db.sql_types import in_id_list
from ledger.models import STORED_DELIVERY_STATES, DeliveryState
from ledger.tables import history, runs

_ATTEMPT_SAMPLE_SIZE = 1000


class RunGroupStats(Struct, frozen=True):
    """Totals over the runs that have the same report and due time."""

    report: str
    due: datetime
    run_count: int
    unfinished_count: int
    done_at: datetime | None  # of the run that finished last
    read_seconds: float
    max_read_seconds: float
    retry_count: int
    counts: dict[DeliveryState, int]


class AttemptSample(Struct, frozen=True):
    attempts: list[tuple[datetime, DeliveryState]]  # the time and the resulting state of each sampled attempt
    weight: int  # the number of attempts that each sampled one represents


_SELECT_RUN_GROUP_STATS = (
    select(
        runs.c.report,
        runs.c.due,
        func.count().label("run_count"),
        (func.count() - func.count(runs.c.done_at)).label("unfinished_count"),
        func.max(runs.c.done_at).label("done_at"),
        func.sum(runs.c.read_seconds).label("read_seconds"),
        func.max(runs.c.read_seconds).label("max_read_seconds"),
        *(cast(func.sum(runs.c[name]), BigInteger()).label(name) for name in ("retry_count", *STORED_DELIVERY_STATES)),
    )
    .where(runs.c.id.in_(select(runs.c.id).where(runs.c.frozen_at >= bindparam("since")).correlate(None)))
    .group_by(runs.c.report, runs.c.due)
)


def select_run_group_stats(transaction: Transaction, since: datetime) -> list[RunGroupStats]:
    """Aggregate the runs that were frozen at or after `since`."""
    groups = []
    for row in transaction.execute(_SELECT_RUN_GROUP_STATS, since=since):
        fields = row._asdict()
        counts: dict[DeliveryState, int] = {state: fields.pop(state) for state in STORED_DELIVERY_STATES}
        groups.append(RunGroupStats(**fields, counts=counts))
    return groups


_SELECT_LAST_POSITION = select(func.max(history.c.position))
_SELECT_TIME_AT_POSITION = (
    select(history.c.occurred_at)
    .where(history.c.position >= bindparam("min_position"))
    .order_by(history.c.position)
    .limit(1)
)
_SELECT_ATTEMPTS = select(history.c.occurred_at, history.c.state).where(
    in_id_list(history.c.position, "positions"), history.c.attempt.is_not(None)
)


def sample_attempts(transaction: Transaction, since: datetime) -> AttemptSample:
    """Return a sample of the attempts made at or after `since`.

    Up to `_ATTEMPT_SAMPLE_SIZE` history rows are read in full. Beyond that the sample is stratified: the rows are
    divided into ranges of equal length, and one row is drawn from each.
    """

    def is_recent(position: int) -> bool:
        occurred_at: datetime = transaction.execute(_SELECT_TIME_AT_POSITION, min_position=position).scalar_one()
        return occurred_at >= since

    end_position = (transaction.execute(_SELECT_LAST_POSITION).scalar() or 0) + 1
    start_position = bisect_left(range(end_position), True, lo=1, key=is_recent)
    stride = max(1, ceil((end_position - start_position) / _ATTEMPT_SAMPLE_SIZE))
    rng = Random(stride)
    positions = [position + rng.randrange(stride) for position in range(start_position, end_position, stride)]
    rows = transaction.execute(_SELECT_ATTEMPTS, positions=positions)
    return AttemptSample(attempts=[(occurred_at, DeliveryState(state)) for occurred_at, state in rows], weight=stride)
