"""The facts about runs, beyond their own rows, that decide a period's status."""

from collections.abc import Collection
from datetime import datetime

from sqlalchemy import exists, func, select

from ledger.db.connection import Transaction
from ledger.db.sql_types import in_id_list
from ledger.identifiers import MAX_AUDIENCE_SIZE
from ledger.maintenance.retention import RetentionStage
from ledger.models import ACCEPTED_DELIVERY_STATES, DeliveryState, RunState, UnsentCause
from ledger.queue.ranges import get_enqueue_times_by_run
from ledger.queue.send_times import select_earliest_send_times
from ledger.runs.destination_counts import build_same_recipient_condition
from ledger.runs.store import DELIVERY_IS_IN_RUN, Run
from ledger.tables import audit_log, deliveries, history, runs

_RESTARTING_COMMANDS = ("replay", "release")
_OMISSION_CAUSES = (UnsentCause.EXCLUDED, UnsentCause.BLOCKED, UnsentCause.REDIRECTED)

_SELECT_RESTART_TIMES = (
    select(history.c.run_id, func.max(history.c.occurred_at))
    .join_from(history, audit_log, audit_log.c.id == history.c.action_id)
    .where(in_id_list(history.c.run_id, "ids"), history.c.delivery_id.is_(None))
    .where(audit_log.c.command.in_(_RESTARTING_COMMANDS))
    .group_by(history.c.run_id)
)


def select_deadline_starts(transaction: Transaction, selected_runs: Collection[Run]) -> dict[int, datetime]:
    """Return, by id, the time from which the deadline of each waiting or sending run counts.

    That is its due time, or the earliest send time of its remaining mail, or, if later, when an operator replayed or
    released it. For a run that was done before, it is when its oldest mail was queued again; such a run is omitted if
    workers hold all of its mail.
    """
    active_runs = [run for run in selected_runs if run.state in (RunState.WAITING, RunState.SENDING)]
    unfinished_runs = [run for run in active_runs if not run.done_at]
    due_times = {run.id: run.due for run in unfinished_runs} | select_earliest_send_times(transaction, unfinished_runs)
    restart_times = transaction.fetch_dict(_SELECT_RESTART_TIMES, ids=list(due_times)) if due_times else {}
    requeue_times = get_enqueue_times_by_run(transaction, [run.id for run in active_runs if run.done_at])
    return {run_id: max(due, restart_times.get(run_id, due)) for run_id, due in due_times.items()} | requeue_times


_EDITIONS, _ACCEPTED = runs.alias("period_editions"), deliveries.alias("accepted")
_HAS_ACCEPTED_MAIL = (
    exists()
    .where(_ACCEPTED.c.subscriber_hash == deliveries.c.subscriber_hash)
    .where(_ACCEPTED.c.subscriber == deliveries.c.subscriber, _ACCEPTED.c.state.in_(ACCEPTED_DELIVERY_STATES))
    .where(build_same_recipient_condition(_ACCEPTED, deliveries))
    .where(*(_EDITIONS.c[name] == runs.c[name] for name in ("report", "tenant", "period")))
    .where(_ACCEPTED.c.id // MAX_AUDIENCE_SIZE == _EDITIONS.c.id)
    .correlate(runs, deliveries)
)
_IS_OMITTED = (deliveries.c.state == DeliveryState.CANCELLED) | (
    (deliveries.c.state == DeliveryState.SKIPPED) & deliveries.c.cause.in_(_OMISSION_CAUSES)
)
_SELECT_WITH_OMISSIONS = select(runs.c.id).where(
    in_id_list(runs.c.id, "ids"),
    (runs.c.retention_stage_started == RetentionStage.HISTORY)
    | exists().where(DELIVERY_IS_IN_RUN, _IS_OMITTED, ~_HAS_ACCEPTED_MAIL).correlate(runs),
)


def select_runs_with_omissions(transaction: Transaction, selected_runs: Collection[Run]) -> set[int]:
    """Return the ids of the runs that cancelled or left out a recipient who has no mail from any edition.

    Once a run's deliveries are pruned, its counts alone decide.
    """
    candidate_ids = [
        run.id
        for run in selected_runs
        if run.counts.get(DeliveryState.CANCELLED)
        or (run.counts.get(DeliveryState.SKIPPED) and (run.only_subscriber is not None or run.restriction))
    ]
    return set(transaction.execute(_SELECT_WITH_OMISSIONS, ids=candidate_ids).scalars()) if candidate_ids else set()


_COUNT_CONDITION_ERRORS = (
    select(runs.c.id, func.count())
    .join_from(runs, deliveries, DELIVERY_IS_IN_RUN)
    .where(in_id_list(runs.c.id, "ids"))
    .where(deliveries.c.state == DeliveryState.FAILED, deliveries.c.cause == UnsentCause.CONDITION_ERROR)
    .group_by(runs.c.id)
)


def count_condition_errors(transaction: Transaction, selected_runs: Collection[Run]) -> dict[int, int]:
    """Return, by run id, how many deliveries are failed because `send_if` failed. A run without any is omitted."""
    candidate_ids = [run.id for run in selected_runs if run.counts.get(DeliveryState.FAILED)]
    return transaction.fetch_dict(_COUNT_CONDITION_ERRORS, ids=candidate_ids) if candidate_ids else {}
