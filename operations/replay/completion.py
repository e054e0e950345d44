"""Waiting until the mail of a replay has gone, so that a job scheduler can act on the result."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import timedelta
from enum import StrEnum

from msgspec import Struct

from core.text import format_count
from ledger.db.connection import Transaction
from ledger.deliveries.queries import list_run_deliveries
from ledger.models import DeliveryState, RunState
from ledger.queue.pauses import select_pauses
from ledger.runs.store import Run
from operations.context import AppContext
from operations.monitoring.undelivered import list_abnormal_runs
from operations.plans.consequences import describe_pauses
from operations.queries.runs import find_runs_by_selection
from operations.replay.models import ReplayPlan

_POLL_INTERVAL_SECONDS = 0.5
_STOPPED_RUN_STATES = (RunState.HELD, RunState.FAILED, RunState.MISSED, RunState.CANCELLED)


class CompletionStatus(StrEnum):
    COMPLETE = "complete"  # Every mail has gone, or was withheld for a normal cause.
    INCOMPLETE = "incomplete"  # Nothing more will go without an operator or a repaired source.
    TIMED_OUT = "timed_out"


class ReplayCompletion(Struct, frozen=True, kw_only=True):
    status: CompletionStatus
    counts: dict[DeliveryState, int]  # Of the periods' last editions, including mail that was sent before the replay.
    problems: tuple[str, ...]


def wait_for_replay(context: AppContext, plan: ReplayPlan, timeout: timedelta) -> ReplayCompletion:
    """Return when the runs of `plan` have no queued mail and none waits for its data, or after `timeout`."""
    deadline = time.monotonic() + timeout.total_seconds()
    while True:
        completion = context.ledger.read(_check_completion, plan)
        remaining_seconds = deadline - time.monotonic()
        if completion.status is not CompletionStatus.TIMED_OUT or remaining_seconds <= 0:
            return completion
        time.sleep(min(_POLL_INTERVAL_SECONDS, remaining_seconds))


def _check_completion(transaction: Transaction, plan: ReplayPlan) -> ReplayCompletion:
    """Return the result as it would be if the timeout expired now."""
    # A period that overlaps a run of another calendar gets no run of its own.
    periods = {(step.summary.tenant, step.summary.period) for step in plan.steps if not step.target.overlapping_run}
    tenant_ids = {tenant_id for tenant_id, _ in periods}
    runs = [
        run
        for run in find_runs_by_selection(transaction, plan.report.id, tenant_ids, plan.selection)
        if (run.tenant, run.period) in periods and not run.superseded
    ]
    missing_periods = periods - {(run.tenant, run.period) for run in runs}
    problems = [
        *plan.tenant_errors,
        *(f"{tenant} {period}: It has no run." for tenant, period in sorted(missing_periods)),
    ]
    problems += (
        f"{step.summary.tenant} {step.summary.period}: {step.summary.error}"
        for step in plan.steps
        if step.summary.error
    )
    pauses, subscriber_id = select_pauses(transaction), plan.options.subscriber
    total_counts: Counter[DeliveryState] = Counter()
    is_pending = False
    for run in runs:
        counts = run.counts
        if subscriber_id is not None and run.frozen_at:
            deliveries = list_run_deliveries(transaction, run.id, subscriber=subscriber_id)
            counts = Counter(delivery.state for delivery in deliveries)
        total_counts.update(counts)
        run_problems = list(_iter_run_problems(run, counts, is_single_subscriber=subscriber_id is not None))
        if run.state is RunState.WAITING or (run.state is RunState.SENDING and counts.get(DeliveryState.QUEUED)):
            is_pending = True
            run_problems += describe_pauses(pauses, run.report, run.tenant, run.period)
        problems += (f"{run.tenant} {run.period}: {problem}" for problem in run_problems)
    if runs and not is_pending and subscriber_id is None:
        abnormal_ids = {run.id for run in list_abnormal_runs(transaction, min(run.due for run in runs))}
        problems += (
            f"{run.tenant} {run.period}: More was rejected or bounced than bad addresses can explain."
            for run in runs
            if run.id in abnormal_ids
        )
    status = CompletionStatus.INCOMPLETE if problems else CompletionStatus.COMPLETE
    return ReplayCompletion(
        status=CompletionStatus.TIMED_OUT if is_pending else status, counts=dict(total_counts), problems=tuple(problems)
    )


def _iter_run_problems(run: Run, counts: Mapping[DeliveryState, int], *, is_single_subscriber: bool) -> Iterator[str]:
    if run.state is RunState.WAITING or run.state in _STOPPED_RUN_STATES:
        yield f"The run is {run.state}. {run.reason or ''}".strip()
    nouns = {DeliveryState.FAILED: "dead letter", DeliveryState.UNKNOWN: "unknown"}
    if is_single_subscriber:  # One bad address is normal in an audience, but here it is the only one.
        nouns[DeliveryState.REJECTED] = "rejected mail"
    for state, noun in nouns.items():
        if count := counts.get(state):
            yield f"It has {format_count(count, noun)}."
