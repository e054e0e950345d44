"""How many of a run's deliveries to each destination are in each state. The run's own counts include them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from functools import reduce
from operator import add

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    FromClause,
    Integer,
    Text,
    case,
    delete,
    func,
    literal_column,
    select,
    update,
)

from core.routes import DESTINATION_ROUTE_PREFIX
from ledger.db.connection import Transaction
from ledger.db.sql_types import build_batch_subquery, in_id_list
from ledger.models import STORED_DELIVERY_STATES, DeliveryState
from ledger.runs.store import Run
from ledger.tables import deliveries, destination_counts, runs

type StateCounts = Counter[DeliveryState]
type DestinationCounts = Mapping[tuple[int, str], StateCounts]  # by run id and route

_COLUMN_NAMES = ("run_id", "route", *STORED_DELIVERY_STATES)
_STATE_COLUMNS = tuple(destination_counts.c[state] for state in STORED_DELIVERY_STATES)
_DELTAS = build_batch_subquery(
    "deltas", run_id=BigInteger(), route=Text(), **{state.value: Integer() for state in STORED_DELIVERY_STATES}
)
_ADD_DELTAS = (
    update(destination_counts)
    .where(destination_counts.c.run_id == _DELTAS.c.run_id, destination_counts.c.route == _DELTAS.c.route)
    .values({column.name: column + _DELTAS.c[column.name] for column in _STATE_COLUMNS})
)


def insert_destination_counts(transaction: Transaction, counts: DestinationCounts) -> None:
    if counts:
        transaction.bulk_insert(destination_counts, _COLUMN_NAMES, _build_rows(counts))


def add_destination_counts(transaction: Transaction, deltas: DestinationCounts) -> None:
    """Add `deltas` to the counts of runs that the caller has locked."""
    if deltas:
        transaction.execute(_ADD_DELTAS, deltas=_build_rows(deltas))


def delete_destination_counts(transaction: Transaction, run_id: int) -> None:
    transaction.execute(delete(destination_counts).filter_by(run_id=run_id))


def select_destination_counts(
    transaction: Transaction, selected_runs: Iterable[Run]
) -> defaultdict[int, dict[str, StateCounts]]:
    """Return the counts by run id and then by route. A state without deliveries is omitted."""
    counts_by_run: defaultdict[int, dict[str, StateCounts]] = defaultdict(dict)
    if run_ids := [run.id for run in selected_runs if run.has_destinations]:
        query = select(*destination_counts.c[_COLUMN_NAMES]).where(in_id_list(destination_counts.c.run_id, "ids"))
        for run_id, route, *counts in transaction.execute(query.order_by("run_id", "route"), ids=run_ids):
            counts_by_run[run_id][route] = _build_state_counts(counts)
    return counts_by_run


def select_waiting_queues(transaction: Transaction, selected_runs: Collection[Run]) -> dict[int, list[str]]:
    """Return, by run id, the names of the queues in which each run has queued deliveries."""
    counts_by_run, queue_names = select_destination_counts(transaction, selected_runs), {}
    for run in selected_runs:
        queued_counts = {route: counts[DeliveryState.QUEUED] for route, counts in counts_by_run[run.id].items()}
        queued_counts[run.relay or ""] = run.counts.get(DeliveryState.QUEUED, 0) - sum(queued_counts.values())
        queue_names[run.id] = [name for name, count in queued_counts.items() if count]
    return queue_names


def sum_recent_destination_counts(transaction: Transaction, since: datetime) -> dict[tuple[str, str], StateCounts]:
    """Return the totals of the runs frozen at or after `since`, by report and route."""
    group_columns = (runs.c.report, destination_counts.c.route)
    query = (
        select(*group_columns, *map(func.sum, _STATE_COLUMNS))
        .join_from(runs, destination_counts, destination_counts.c.run_id == runs.c.id)
        .where(runs.c.frozen_at >= since)
        .group_by(*group_columns)
    )
    return {(report, route): _build_state_counts(counts) for report, route, *counts in transaction.execute(query)}


def build_mail_condition(delivery_table: FromClause = deliveries) -> ColumnElement[bool]:
    """Return a condition that is true for a row of `delivery_table` that is a mail."""
    return delivery_table.c.route.is_(None) | ~delivery_table.c.route.startswith(DESTINATION_ROUTE_PREFIX)


def build_same_recipient_condition(first: FromClause, second: FromClause) -> ColumnElement[bool]:
    """Return a condition that is true if two deliveries of one subscriber have the same address or destination."""
    are_single_addresses = first.c.route.is_(None) & second.c.route.is_(None)
    are_mails = build_mail_condition(first) & build_mail_condition(second)
    is_same_address = are_mails & (are_single_addresses | (first.c.address_hash == second.c.address_hash))
    return is_same_address | (~build_mail_condition(first) & (first.c.route == second.c.route))


def build_mail_count(*states: DeliveryState, run_table: FromClause = runs) -> ColumnElement[int]:
    """Return an expression for how many deliveries of a row of `run_table` are mails in one of `states`."""

    def add_columns(table: FromClause) -> ColumnElement[int]:
        return reduce(add, (table.c[state] for state in states))

    destination_total = (
        select(func.sum(add_columns(destination_counts)).cast(Integer()))
        .where(destination_counts.c.run_id == run_table.c.id)
        .correlate(run_table)
        .scalar_subquery()
    )
    return add_columns(run_table) - case((run_table.c.has_destinations, destination_total), else_=literal_column("0"))


def _build_rows(counts: DestinationCounts) -> list[tuple[object, ...]]:
    return [(*key, *(state_counts[state] for state in STORED_DELIVERY_STATES)) for key, state_counts in counts.items()]


def _build_state_counts(counts: list[int]) -> StateCounts:
    return Counter({state: int(count) for state, count in zip(STORED_DELIVERY_STATES, counts, strict=True) if count})
