"""Retrying or dismissing dead letters in bulk, across reports, periods and events. No other delivery is touched."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import batched, groupby
from typing import Literal

from msgspec import Struct, structs

from core.errors import DataError, InvalidRequestError, ProjectError
from core.text import format_count
from ledger.admin.audit_log import Actor, insert_audit_entry
from ledger.admin.audit_targets import AuditTarget
from ledger.db.connection import Transaction
from ledger.db.restore_detection import require_authoritative
from ledger.deliveries.queries import Delivery
from ledger.deliveries.transitions import StateTransition, apply_transitions
from ledger.models import DeliveryState, UnsentCause
from ledger.runs.store import Run, get_runs_by_id, lock_runs
from operations.context import AppContext, resolve_report_tenants
from operations.plans.manifest import PlannedMail
from operations.plans.selection import DeliverySelection, select_deliveries
from operations.replay.apply import REQUEUE_BATCH_SIZE, requeue_deliveries
from operations.replay.models import AddressChange, ReplayStep, ReplayTarget
from operations.replay.period_planner import PeriodPlanner, add_pause_consequences
from operations.replay.requeue_rules import ReplayOptions
from reports.snapshot.spool import Spool
from reports.tenants import Tenant
from scheduler.expansion.reader import RunReader
from scheduler.frozen_senders import update_frozen_senders
from scheduler.run_periods import get_run_period

type DeadLetterAction = Literal["retry", "dismiss"]

_DISMISSAL_CONSEQUENCE = (
    "The subscribers go without this mail. Only a replay that includes what was cancelled sends it."
)


class DeadLetterRunSummary(Struct, frozen=True, kw_only=True):
    """What happens to the selected dead letters of one run."""

    report: str
    tenant: str
    period: str
    dead_letters: int
    to_send: int = 0
    notes: tuple[str, ...] = ()
    consequences: tuple[str, ...] = ()
    address_changes: tuple[AddressChange, ...] = ()
    error: str | None = None


class DeadLetterSummary(Struct, frozen=True, kw_only=True):
    """What a retry or a dismissal would do or, once `applied` is true, its result."""

    ledger: str
    action: DeadLetterAction
    dead_letters: int
    to_send: int
    runs: tuple[DeadLetterRunSummary, ...]
    left_alone: tuple[str, ...]  # The requested keys that are not dead letters.
    applied: bool = False
    newly_queued: int = 0
    dismissed: int = 0

    @property
    def action_label(self) -> str:
        """What the operator confirms, as an imperative phrase."""
        count = self.to_send if self.action == "retry" else self.dead_letters
        return f"{self.action.capitalize()} {format_count(count, 'dead letter')}"

    @property
    def is_complete(self) -> bool:
        """True if the action covers every delivery that was selected."""
        return not self.left_alone and (self.action == "dismiss" or self.to_send == self.dead_letters)


class DeadLetterStep(Struct, frozen=True, kw_only=True):
    run: Run
    dead_letters: Sequence[Delivery]
    summary: DeadLetterRunSummary
    replay_step: ReplayStep | None = None  # The requeues of a retry, unless the run's audience could not be read.


class DeadLetterPlan(Struct, frozen=True, kw_only=True):
    summary: DeadLetterSummary
    steps: tuple[DeadLetterStep, ...]  # Grouped by report.

    @property
    def has_changes(self) -> bool:
        return bool(self.summary.to_send if self.summary.action == "retry" else self.steps)

    def iter_mails(self) -> Iterator[PlannedMail]:
        for step in self.steps:
            if step.replay_step:
                yield from step.replay_step.iter_requeued_mails()

    def list_effects(self) -> list[object]:
        versions = [(delivery.id, delivery.version) for step in self.steps for delivery in step.dead_letters]
        replay_effects = [step.replay_step.get_effects() for step in self.steps if step.replay_step]
        return [self.summary.action, versions, replay_effects]


def plan_dead_letters(context: AppContext, action: DeadLetterAction, selection: DeliverySelection) -> DeadLetterPlan:
    """Plan to retry or dismiss the dead letters in `selection`. A retry follows the rules of a replay."""
    ledger = context.ledger
    ledger.read(require_authoritative)
    deliveries_by_run: defaultdict[int, list[Delivery]] = defaultdict(list)
    other_keys = []
    for delivery in select_deliveries(context, selection, DeliveryState.FAILED):
        if delivery.state is DeliveryState.FAILED:
            deliveries_by_run[delivery.run_id].append(delivery)
        else:
            other_keys.append(delivery.key.hex())
    runs = ledger.read(get_runs_by_id, deliveries_by_run).values()
    steps = [
        _build_step(run, deliveries_by_run[run.id], action)
        for run in sorted(runs, key=lambda run: (run.report, run.tenant, run.due, run.id))
    ]
    if action == "retry" and steps:
        steps = _plan_retries(context, steps)
    summary = DeadLetterSummary(
        ledger=ledger.name,
        action=action,
        dead_letters=sum(step.summary.dead_letters for step in steps),
        to_send=sum(step.summary.to_send for step in steps),
        runs=tuple(step.summary for step in steps),
        left_alone=tuple(other_keys),
    )
    return DeadLetterPlan(summary=summary, steps=tuple(steps))


def apply_dead_letters(context: AppContext, plan: DeadLetterPlan, actor: Actor) -> DeadLetterSummary:
    """Return the plan's summary with the result. A delivery that has changed since the plan is not modified."""
    ledger, summary = context.ledger, plan.summary
    targets = [
        AuditTarget.from_run(step.run, "to retry", mail_count=step.summary.to_send)
        if summary.action == "retry"
        else AuditTarget.from_run(step.run, "dismissed", mail_count=step.summary.dead_letters)
        for step in plan.steps
    ]
    description = f"{summary.action_label} of {format_count(len(plan.steps), 'run')}"
    action_id = ledger.write(insert_audit_entry, actor, summary.action, description, targets)
    if summary.action == "retry":
        return structs.replace(summary, applied=True, newly_queued=_apply_retries(context, plan, action_id))
    dead_letters = (delivery for step in plan.steps for delivery in step.dead_letters)
    dismissed_count = sum(
        ledger.write(_dismiss_deliveries, batch, actor, action_id)
        for batch in batched(dead_letters, REQUEUE_BATCH_SIZE, strict=False)
    )
    return structs.replace(summary, applied=True, dismissed=dismissed_count)


def _build_step(run: Run, dead_letters: Sequence[Delivery], action: DeadLetterAction) -> DeadLetterStep:
    summary = DeadLetterRunSummary(
        report=run.report,
        tenant=run.tenant,
        period=run.period,
        dead_letters=len(dead_letters),
        consequences=(_DISMISSAL_CONSEQUENCE,) if action == "dismiss" else (),
    )
    return DeadLetterStep(run=run, dead_letters=dead_letters, summary=summary)


def _plan_retries(context: AppContext, steps: Sequence[DeadLetterStep]) -> list[DeadLetterStep]:
    """Return `steps` with their requeues. A run whose report, tenant or audience is unavailable gets an error."""
    tenant_directory = context.load_tenant_directory()
    tenants_by_report: dict[str, dict[str, Tenant]] = {}
    retry_steps = []
    with Spool() as spool:
        reader = RunReader(project=context.project, ledger=context.ledger, sources=context.sources, spool=spool)
        for step in steps:
            try:
                if step.run.report not in tenants_by_report:
                    tenants = resolve_report_tenants(
                        tenant_directory, context.project.get_report(step.run.report), None
                    )
                    tenants_by_report[step.run.report] = {tenant.id: tenant for tenant in tenants}
                retry_steps.append(_plan_retry(reader, tenants_by_report[step.run.report], step))
            except (DataError, InvalidRequestError, ProjectError) as error:
                retry_steps.append(structs.replace(step, summary=structs.replace(step.summary, error=str(error))))
    return retry_steps


def _plan_retry(reader: RunReader, tenants: dict[str, Tenant], step: DeadLetterStep) -> DeadLetterStep:
    run = step.run
    if run.tenant not in tenants:
        raise DataError(f"The report {run.report} no longer goes to the tenant {run.tenant}.")
    planner = PeriodPlanner(
        reader=reader,
        report=reader.project.get_report(run.report),
        tenant=tenants[run.tenant],
        options=ReplayOptions(),
        target=ReplayTarget(tenant_id=run.tenant, period=get_run_period(reader.ledger, run), editions=(run,)),
        planned_late_row_hashes=(),
    )
    [replay_step] = add_pause_consequences(reader.ledger, run.report, [planner.plan_frozen_run(run, step.dead_letters)])
    replay_summary = replay_step.summary
    summary = structs.replace(
        step.summary,
        to_send=replay_summary.to_send,
        notes=replay_summary.notes,
        consequences=replay_summary.consequences,
        address_changes=replay_summary.address_changes,
        error=replay_summary.error,
    )
    return structs.replace(step, summary=summary, replay_step=replay_step)


def _apply_retries(context: AppContext, plan: DeadLetterPlan, action_id: int) -> int:
    queued_count = 0
    for report_id, report_steps in groupby(plan.steps, lambda step: step.run.report):
        replay_steps = [step.replay_step for step in report_steps if step.replay_step]
        if new_senders := {run_id: sender for step in replay_steps for run_id, sender in step.new_senders.items()}:
            context.ledger.write(update_frozen_senders, new_senders)
        requeues = (requeue for step in replay_steps for requeue in step.requeues)
        for batch in batched(requeues, REQUEUE_BATCH_SIZE, strict=False):
            report = context.project.get_report(report_id)
            queued_count += context.ledger.write(requeue_deliveries, report, batch, action_id)
    return queued_count


def _dismiss_deliveries(
    transaction: Transaction, deliveries: Collection[Delivery], actor: Actor, action_id: int
) -> int:
    lock_runs(transaction, {delivery.run_id for delivery in deliveries})
    transitions = [
        StateTransition(
            delivery_id=delivery.id,
            expected_state=DeliveryState.FAILED,
            state=DeliveryState.CANCELLED,
            reason=f"The dead letter was dismissed by {actor.name}.",
            cause=UnsentCause.OPERATOR,
            version=delivery.version,
        )
        for delivery in deliveries
    ]
    return len(apply_transitions(transaction, transitions, action_id))
