"""Pausing, resuming, cancelling and releasing runs. Each change is recorded in the audit log."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec import Struct, field

from core.errors import InvalidRequestError
from core.text import format_count
from ledger.admin.audit_log import Actor, insert_audit_entry, replace_audit_targets
from ledger.admin.audit_targets import AuditTarget
from ledger.admin.known_ids import insert_distinct_schedule
from ledger.db.connection import Transaction
from ledger.deliveries.queries import list_run_deliveries
from ledger.models import ACCEPTED_DELIVERY_STATES, DeliveryState, RunState
from ledger.queue.pauses import Pause, PauseScope, delete_pause, insert_pause, select_pauses
from ledger.runs.cancellation import cancel_queued_deliveries, mark_run_cancelled
from ledger.runs.predecessors import is_held_for_rename
from ledger.runs.store import Run, get_runs_by_id, lock_runs, update_run
from operations.context import AppContext, require_report, require_tenant
from operations.queries.periods import list_effective_cursors
from operations.queries.recipient_fields import RecipientFields, build_recipient_fields
from operations.queries.runs import RunView, build_run_views, find_runs_by_selection
from reports.project import Project
from scheduler.frequencies import list_selected_periods
from scheduler.periods.selection import EventSelection, PeriodSelection

# A delivery that is still queued after its run was cancelled has a committed intent, so its mail may arrive.
_POSSIBLY_RECEIVED_STATES = (*ACCEPTED_DELIVERY_STATES, DeliveryState.UNKNOWN, DeliveryState.QUEUED)


class ReachedRecipient(RecipientFields, frozen=True, kw_only=True):
    subscriber: str
    address: str
    state: DeliveryState


class RunCancellationResult(Struct, frozen=True, kw_only=True):
    """A cancelled run, and the recipients who have or may have its mail."""

    run: RunView
    reached_recipients: tuple[ReachedRecipient, ...] = field(name="already_have_it")


class ResumeResult(NamedTuple):
    lifted: list[Pause]
    remaining: list[Pause]


def build_pause_scopes(
    context: AppContext, report_id: str | None, tenant_id: str | None, selection: PeriodSelection | None
) -> list[PauseScope]:
    """Return the scopes that these filters select, one for each period label.

    A filter that matches nothing raises an error, because a typo would otherwise pause nothing without notice.
    """
    require_report(context, report_id)
    require_tenant(context, tenant_id)
    labels = _require_period_labels(context, report_id, tenant_id, selection) if selection else {""}
    return [PauseScope(report=report_id or "", tenant=tenant_id or "", period=label) for label in sorted(labels)]


def pause_sending(context: AppContext, scopes: Sequence[PauseScope], actor: Actor) -> list[Pause]:
    """Pause `scopes` and return all active pauses. Runs are still read and frozen on time; only sending waits."""

    def insert_pauses(transaction: Transaction) -> list[Pause]:
        for scope in scopes:
            if insert_pause(transaction, scope, actor.name, actor.reason):
                _insert_pause_audit_entry(transaction, actor, "pause", scope, outcome="paused")
        return select_pauses(transaction)

    return context.ledger.write(insert_pauses)


def resume_sending(
    context: AppContext, scopes: Sequence[PauseScope], actor: Actor, *, exact_match: bool = False
) -> ResumeResult:
    """Lift every pause within `scopes` or, with `exact_match`, only those whose scope equals one of them."""

    def should_lift(pause: Pause) -> bool:
        if exact_match:
            return PauseScope(report=pause.report, tenant=pause.tenant, period=pause.period) in scopes
        return any(scope.matches_run(pause.report, pause.tenant, pause.period) for scope in scopes)

    def delete_pauses(transaction: Transaction) -> ResumeResult:
        pauses = select_pauses(transaction)
        lifted_pauses = [pause for pause in pauses if should_lift(pause)]
        for pause in lifted_pauses:
            delete_pause(transaction, pause)
            _insert_pause_audit_entry(transaction, actor, "resume", pause, outcome="resumed")
        return ResumeResult(lifted=lifted_pauses, remaining=[pause for pause in pauses if pause not in lifted_pauses])

    return context.ledger.write(delete_pauses)


def require_matching_runs(
    context: AppContext, report_id: str, tenant_ids: Collection[str] | None, selection: PeriodSelection
) -> list[RunView]:
    """Return the selected runs. Raise `InvalidRequestError` if there are none."""

    def load_run_views(transaction: Transaction) -> list[RunView]:
        return build_run_views(
            transaction, context.project, find_runs_by_selection(transaction, report_id, tenant_ids, selection)
        )

    if run_views := context.ledger.read(load_run_views):
        return run_views
    raise InvalidRequestError(f"The ledger {context.ledger.name} has no run of {report_id} for {selection}.")


def can_cancel_run(run: RunView) -> bool:
    """Return True if `run` is unfinished, or was sent to one subscriber only and is still due for the others."""
    return run.state is not RunState.CANCELLED and (run.state is not RunState.DONE or run.only is not None)


def cancel_runs(context: AppContext, run_ids: Collection[int], actor: Actor) -> list[RunCancellationResult]:
    """Cancel the runs and their unsent deliveries. Return, for each run, who has or may have its mail."""

    def mark_runs_cancelled(transaction: Transaction) -> tuple[int, dict[int, Run]]:
        previous_runs = lock_runs(transaction, run_ids)
        action_id = _insert_run_audit_entry(
            transaction, actor, "cancel", previous_runs.values(), outcome="run cancelled"
        )
        reason = f"Cancelled by {actor.name}: {actor.reason}" if actor.reason else f"Cancelled by {actor.name}."
        for run_id in run_ids:
            mark_run_cancelled(transaction, run_id, reason, action_id)
        return action_id, previous_runs

    action_id, previous_runs = context.ledger.write(mark_runs_cancelled)
    for run_id in run_ids:
        cancel_queued_deliveries(context.ledger, run_id, action_id)
    context.ledger.write(_record_cancellation_result, action_id, previous_runs)
    return [context.ledger.read(_load_cancellation_result, context.project, run_id) for run_id in run_ids]


def release_held_runs(context: AppContext, run_ids: Collection[int], actor: Actor) -> int:
    """Release the runs that are held, and return their count. A scheduler reads them again, without a hold check.

    Releasing a run that is held for a possible rename states that its report and tenant are new, also for later runs.
    """

    def release_runs(transaction: Transaction) -> int:
        held_runs = [run for run in lock_runs(transaction, run_ids).values() if run.state is RunState.HELD]
        if not held_runs:
            return 0
        action_id = _insert_run_audit_entry(transaction, actor, "release", held_runs, outcome="run released")
        for run in held_runs:
            if is_held_for_rename(run):
                insert_distinct_schedule(transaction, run.report, run.tenant)
            update_run(
                transaction,
                run.id,
                action_id=action_id,
                state=RunState.WAITING,
                reason=None,
                released=True,
                next_read_at=transaction.now,
            )
        return len(held_runs)

    return context.ledger.write(release_runs)


def _require_period_labels(
    context: AppContext, report_id: str | None, tenant_id: str | None, selection: PeriodSelection
) -> set[str]:
    """Return the labels of the selected periods, including those that have no run yet. Raise if there are none."""
    tenant_ids = [tenant_id] if tenant_id else None
    labels = {run.period for run in context.ledger.read(find_runs_by_selection, report_id, tenant_ids, selection)}
    cursors = list_effective_cursors(context, report_id, tenant_ids)
    labels.update(period.label for _, period in list_selected_periods(selection, cursors))
    if isinstance(selection, EventSelection):
        labels.add(selection.label)
    if not labels:
        raise InvalidRequestError(f"There is no period {selection}.")
    return labels


def _record_cancellation_result(transaction: Transaction, action_id: int, previous_runs: dict[int, Run]) -> None:
    targets = []
    for run in get_runs_by_id(transaction, previous_runs).values():
        previous_count = previous_runs[run.id].counts.get(DeliveryState.CANCELLED, 0)
        cancelled_count = run.counts.get(DeliveryState.CANCELLED, 0) - previous_count
        outcome = "run cancelled" if run.state is RunState.CANCELLED else "run already done"
        targets += [
            AuditTarget.from_run(run, outcome),
            AuditTarget.from_run(run, "stopped", mail_count=cancelled_count),
        ]
    replace_audit_targets(transaction, action_id, targets)


def _load_cancellation_result(transaction: Transaction, project: Project, run_id: int) -> RunCancellationResult:
    [run_view] = build_run_views(transaction, project, get_runs_by_id(transaction, [run_id]).values())
    recipients = tuple(
        ReachedRecipient(
            subscriber=delivery.subscriber,
            address=delivery.address,
            state=delivery.display_state,
            **build_recipient_fields(delivery.route),
        )
        for delivery in list_run_deliveries(transaction, run_id, _POSSIBLY_RECEIVED_STATES)
    )
    return RunCancellationResult(run=run_view, reached_recipients=recipients)


def _insert_pause_audit_entry(
    transaction: Transaction, actor: Actor, command: str, scope: PauseScope, *, outcome: str
) -> None:
    target = AuditTarget(tenant=scope.tenant, report=scope.report or None, period=scope.period or None, outcome=outcome)
    insert_audit_entry(transaction, actor, command, str(scope), [target])


def _insert_run_audit_entry(
    transaction: Transaction, actor: Actor, command: str, runs: Collection[Run], *, outcome: str
) -> int:
    """Insert one entry that names the first of `runs` and counts the others. Return its id."""
    first_run = next(iter(runs))
    description = f"{first_run.report} {first_run.period}, tenant {first_run.tenant}"
    if len(runs) > 1:
        description += f", and {format_count(len(runs) - 1, 'other run')}"
    return insert_audit_entry(
        transaction, actor, command, description, [AuditTarget.from_run(run, outcome) for run in runs]
    )
