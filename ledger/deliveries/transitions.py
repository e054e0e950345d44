"""The only way to change a delivery's state. It updates the row, its history, its run's counts and the queue."""

from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from datetime import datetime
from itertools import groupby

from msgspec import Struct
from sqlalchemy import BigInteger, Boolean, Integer, Text, func, update

from core.routes import get_destination_name
from ledger.db.connection import Transaction
from ledger.db.sql_types import UtcDateTime, build_batch_subquery
from ledger.identifiers import compute_search_hash, get_run_id
from ledger.models import DeliveryState, Intent, Priority, UnsentCause
from ledger.queue.ranges import delete_run_ranges, enqueue_deliveries, reenqueue_deliveries
from ledger.queue.send_times import delete_send_times
from ledger.runs.destination_counts import DestinationCounts, add_destination_counts
from ledger.runs.store import Run, update_run_counts
from ledger.tables import deliveries, history


class Attempt(Struct, frozen=True, gc=False):
    worker_id: int
    relay: str
    occurred_at: datetime
    intent: Intent | None
    provider_message_id: str | None = None


class StateTransition(Struct, frozen=True, gc=False):
    """A guarded change of a delivery, which must have no claim.

    It applies only if the delivery is in `expected_state` and, if `version` is given, has that version. For each field
    from `retry_budget_used` on, None keeps the stored value.
    """

    delivery_id: int
    expected_state: DeliveryState
    state: DeliveryState
    reason: str | None = None
    cause: UnsentCause | None = None
    next_attempt_at: datetime | None = None
    attempt: Attempt | None = None
    version: int | None = None
    retry_budget_used: int | None = None
    crash_count: int | None = None
    retry_refunded: bool | None = None
    address: str | None = None
    template: str | None = None


_TRANSITIONS = build_batch_subquery(
    "transitions",
    id=BigInteger(),
    expected_state=Text(),
    version=Integer(),
    attempt_increment=Integer(),
    state=Text(),
    reason=Text(),
    cause=Text(),
    next_attempt_at=UtcDateTime(),
    retry_budget_used=Integer(),
    crash_count=Integer(),
    retry_refunded=Boolean(),
    template=Text(),
    address=Text(),
    address_hash=Integer(),
)


def _build_transition_row(transition: StateTransition) -> tuple[object, ...]:
    """Return the values of the columns of `_TRANSITIONS`."""
    return (
        transition.delivery_id,
        transition.expected_state,
        transition.version,
        1 if transition.attempt else 0,
        transition.state,
        None if transition.state is DeliveryState.SENT else transition.reason,  # only the history stores this reply
        transition.cause,
        transition.next_attempt_at,
        transition.retry_budget_used,
        transition.crash_count,
        transition.retry_refunded,
        transition.template,
        transition.address,
        transition.address and compute_search_hash(transition.address),
    )


_REQUIRED_COLUMNS = ("state", "reason", "cause", "next_attempt_at")
_OPTIONAL_COLUMNS = ("retry_budget_used", "crash_count", "retry_refunded", "template", "address", "address_hash")
_UPDATE_DELIVERIES = (
    update(deliveries)
    .where(
        deliveries.c.id == _TRANSITIONS.c.id,
        deliveries.c.state == _TRANSITIONS.c.expected_state,
        deliveries.c.version == func.coalesce(_TRANSITIONS.c.version, deliveries.c.version),
    )
    .values(version=deliveries.c.version + 1, attempts=deliveries.c.attempts + _TRANSITIONS.c.attempt_increment)
    .values({name: _TRANSITIONS.c[name] for name in _REQUIRED_COLUMNS})
    .values({name: func.coalesce(_TRANSITIONS.c[name], deliveries.c[name]) for name in _OPTIONAL_COLUMNS})
    .returning(*deliveries.c["id", "version", "attempts", "address", "template", "route"])
)
_HISTORY_COLUMNS = (
    *("run_id", "delivery_id", "version", "state", "reason", "action_id", "address"),
    *("occurred_at", "attempt", "template", "worker_id", "relay"),
    *("date_header", "body_hash"),
    "provider_message_id_hash",
)


def apply_transitions(
    transaction: Transaction,
    transitions: Sequence[StateTransition],
    action_id: int | None = None,
    *,
    scheduled_ids: Container[int] = (),
) -> list[StateTransition]:
    """Apply `transitions`, at most one per delivery, and return those whose guard matched.

    Deliveries that an operator's action (`action_id`) queues go behind on-time mail. Others keep their priority.
    Those in `scheduled_ids` get no queue range, because the caller schedules them for their send time.
    """
    if not transitions:
        return []
    applied_transitions, destination_deltas = _update_deliveries(transaction, transitions, action_id)
    if not applied_transitions:
        return []

    count_deltas: defaultdict[int, Counter[DeliveryState]] = defaultdict(Counter)
    retry_deltas: Counter[int] = Counter()
    next_attempt_times: dict[int, datetime | None] = {}
    for transition in applied_transitions:
        run_id = get_run_id(transition.delivery_id)
        run_deltas = count_deltas[run_id]
        run_deltas[transition.expected_state] -= 1
        run_deltas[transition.state] += 1
        if transition.state is DeliveryState.QUEUED and transition.delivery_id not in scheduled_ids:
            next_attempt_times[transition.delivery_id] = transition.next_attempt_at
            retry_deltas[run_id] += transition.attempt is not None
    previous_runs = update_run_counts(transaction, count_deltas, retry_deltas)
    add_destination_counts(transaction, destination_deltas)

    drained_run_ids = [
        run.id
        for run in previous_runs.values()
        if run.counts.get(DeliveryState.QUEUED) == -count_deltas[run.id][DeliveryState.QUEUED]
    ]
    delete_run_ranges(transaction, drained_run_ids)
    delete_send_times(transaction, [previous_runs[run_id] for run_id in drained_run_ids])
    if action_id is None:
        reenqueue_deliveries(transaction, previous_runs, next_attempt_times)
    else:
        _enqueue_with_late_priority(transaction, previous_runs, sorted(next_attempt_times))
    return applied_transitions


def _update_deliveries(
    transaction: Transaction, transitions: Sequence[StateTransition], action_id: int | None
) -> tuple[list[StateTransition], DestinationCounts]:
    """Update the delivery rows and append their history.

    Return the transitions whose guard matched, and how they change the counts of destinations.
    """
    transitions_by_id = {transition.delivery_id: transition for transition in transitions}
    result = transaction.execute(_UPDATE_DELIVERIES, transitions=list(map(_build_transition_row, transitions)))
    applied_transitions, history_rows = [], []
    no_attempt_values = (transaction.now, None, None, None, None, None, None, None)
    destination_deltas: defaultdict[tuple[int, str], Counter[DeliveryState]] = defaultdict(Counter)
    for delivery_id, version, attempt_number, address, template, route in result.all():
        transition = transitions_by_id[delivery_id]
        applied_transitions.append(transition)
        if route and get_destination_name(route):
            route_deltas = destination_deltas[get_run_id(delivery_id), route]
            route_deltas[transition.expected_state] -= 1
            route_deltas[transition.state] += 1
        # The three tuples are the first three lines of `_HISTORY_COLUMNS`.
        values = (
            get_run_id(delivery_id),
            delivery_id,
            version,
            transition.state,
            transition.reason,
            action_id,
            address,
        )
        if attempt := transition.attempt:
            attempt_values = (attempt.occurred_at, attempt_number, template, attempt.worker_id, attempt.relay)
            intent_values = (attempt.intent.date_header, attempt.intent.body_hash) if attempt.intent else (None, None)
            id_hash = compute_search_hash(attempt.provider_message_id) if attempt.provider_message_id else None
            history_rows.append((*values, *attempt_values, *intent_values, id_hash))
        else:
            history_rows.append((*values, *no_attempt_values))
    if history_rows:
        transaction.bulk_insert(history, _HISTORY_COLUMNS, history_rows)
    return applied_transitions, destination_deltas


def _enqueue_with_late_priority(
    transaction: Transaction, runs_by_id: Mapping[int, Run], sorted_delivery_ids: Sequence[int]
) -> None:
    ids_by_run = ((runs_by_id[run_id], ids) for run_id, ids in groupby(sorted_delivery_ids, get_run_id))
    enqueue_deliveries(transaction, ids_by_run, Priority.LATE)
