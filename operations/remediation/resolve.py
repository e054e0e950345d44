"""Resolving `unknown` deliveries as sent or unsent, on an operator's decision."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from core.errors import ConcurrentModificationError, InvalidRequestError
from core.text import format_count
from ledger.admin.audit_log import Actor, insert_audit_entry
from ledger.admin.audit_targets import AuditTarget
from ledger.db.connection import Transaction
from ledger.deliveries.copies import has_later_copy, list_recipient_deliveries
from ledger.deliveries.queries import Delivery, clear_original_date_headers
from ledger.deliveries.transitions import StateTransition, apply_transitions
from ledger.evidence.suppressions import Recipient, find_suppressed
from ledger.models import DeliveryState, RunState, UnsentCause
from ledger.queue.pauses import select_pauses
from ledger.runs.cancellation import select_period_editions
from ledger.runs.store import Run, get_runs_by_id, lock_runs
from operations.context import AppContext
from operations.lookup.delivery_statuses import build_delivery_statuses
from operations.plans.consequences import SUPPRESSED_BLOCKER, describe_pauses
from operations.plans.manifest import PlannedMail, build_frozen_mail
from operations.plans.selection import DeliverySelection, select_deliveries
from operations.queries.delivery_status import DeliveryStatus
from reports.project import Project

type Resolution = Literal["sent", "unsent"]

_CANCELLED_RUN_REASON = "Its run is cancelled, so it goes only with a replay that includes what was cancelled."


class ResolutionPlan(Struct, frozen=True, kw_only=True):
    resolution: Resolution
    unknowns: tuple[Delivery, ...]
    unknown_statuses: tuple[DeliveryStatus, ...]  # One for each of `unknowns`.
    other_statuses: tuple[DeliveryStatus, ...]  # Requested deliveries that are not unknown, and are not modified.
    withholding_reasons: dict[str, str]  # By key: why one of `unknowns` will not be sent again.
    mails: tuple[PlannedMail, ...]
    consequences: tuple[str, ...]
    unsendable_count: int  # Resolved as unsent, while no other mail takes its place.

    @property
    def has_changes(self) -> bool:
        return bool(self.unknowns)

    @property
    def action_label(self) -> str:
        """What the operator confirms, as an imperative phrase."""
        unknowns = format_count(len(self.unknowns), "unknown")
        if self.resolution == "sent":
            return f"Record {unknowns} as sent"
        if len(self.mails) == len(self.unknowns):
            return f"Send {unknowns} again"
        return f"Record {unknowns} as unsent, and queue {format_count(len(self.mails), 'mail')}"

    def iter_mails(self) -> Iterator[PlannedMail]:
        return iter(self.mails)

    def list_effects(self) -> list[object]:
        return [self.resolution, [(delivery.id, delivery.version) for delivery in self.unknowns], self.consequences]


class ResolutionResult(Struct, frozen=True, kw_only=True):
    resolved_count: int = 0
    queued_count: int = 0


class _RequeueBlocker(Struct, frozen=True, kw_only=True):
    """Why a delivery that is resolved as unsent is cancelled instead of queued."""

    cause: UnsentCause
    reason: str
    replacement: Delivery | None = None  # A skipped delivery of the last edition, which is queued instead.

    @property
    def is_covered(self) -> bool:
        """True if a later edition or a copy has already taken the delivery's place."""
        return self.cause is UnsentCause.SUPERSEDED and self.replacement is None


def plan_resolution(context: AppContext, resolution: Resolution, selection: DeliverySelection) -> ResolutionPlan:
    """Plan to resolve the unknowns in `selection`. Raise `InvalidRequestError` for a key that is not in its tenants."""
    deliveries = select_deliveries(context, selection, DeliveryState.UNKNOWN)
    return context.ledger.read(_build_plan, context.project, deliveries, resolution)


def apply_resolution(context: AppContext, plan: ResolutionPlan, actor: Actor) -> ResolutionResult:
    """Resolve the plan's unknowns. One that evidence or its worker has resolved first is not modified.

    Raise `ConcurrentModificationError`, and change nothing, if that would queue a mail that the plan does not list.
    """
    if not plan.unknowns:
        return ResolutionResult()
    return context.ledger.write(_resolve_unknowns, context.project, plan, actor)


def _build_plan(
    transaction: Transaction, project: Project, deliveries: Sequence[Delivery], resolution: Resolution
) -> ResolutionPlan:
    unknowns = [delivery for delivery in deliveries if delivery.state is DeliveryState.UNKNOWN]
    other_deliveries = [delivery for delivery in deliveries if delivery.state is not DeliveryState.UNKNOWN]
    blockers = _find_requeue_blockers(transaction, unknowns, resolution)
    reasons = {delivery_id: blocker.reason for delivery_id, blocker in blockers.items()}
    mails: dict[int, PlannedMail] = {}
    if resolution == "unsent":
        mails, withholding_reasons = _plan_mails(transaction, project, unknowns, blockers)
        reasons |= withholding_reasons
    pauses = select_pauses(transaction)
    consequences = (
        consequence
        for mail in mails.values()
        for consequence in describe_pauses(pauses, mail.report, mail.tenant, mail.period)
    )
    return ResolutionPlan(
        resolution=resolution,
        unknowns=tuple(unknowns),
        unknown_statuses=tuple(build_delivery_statuses(transaction, project, unknowns)),
        other_statuses=tuple(build_delivery_statuses(transaction, project, other_deliveries)),
        withholding_reasons={
            delivery.key.hex(): reasons[delivery.id] for delivery in unknowns if delivery.id in reasons
        },
        mails=tuple(mails.values()),
        consequences=tuple(dict.fromkeys(consequences)),
        unsendable_count=sum(
            delivery_id not in mails and not (delivery_id in blockers and blockers[delivery_id].is_covered)
            for delivery_id in reasons
        ),
    )


def _plan_mails(
    transaction: Transaction, project: Project, unknowns: Sequence[Delivery], blockers: Mapping[int, _RequeueBlocker]
) -> tuple[dict[int, PlannedMail], dict[int, str]]:
    """Return, by the id of an unknown, the mail that is sent if it is unsent, and why a queued one would not go."""
    queued_deliveries = {
        unknown.id: delivery
        for unknown in unknowns
        if (delivery := blockers[unknown.id].replacement if unknown.id in blockers else unknown)
    }
    runs = get_runs_by_id(transaction, {delivery.run_id for delivery in queued_deliveries.values()})
    mails = [build_frozen_mail(runs[delivery.run_id], delivery) for delivery in queued_deliveries.values()]
    recipients = [
        Recipient(
            tenant=mail.tenant,
            report=mail.report,
            subscriber=mail.subscriber,
            address=mail.address,
            mandatory=mail.report in project.reports and project.reports[mail.report].ignores_opt_outs(delivery.route),
            route=delivery.route,
        )
        for mail, delivery in zip(mails, queued_deliveries.values(), strict=True)
    ]
    suppressions = find_suppressed(transaction, recipients)
    sendable_mails, reasons = {}, {}
    for index, (unknown_id, delivery) in enumerate(queued_deliveries.items()):
        if runs[delivery.run_id].state is RunState.CANCELLED:
            reasons[unknown_id] = _CANCELLED_RUN_REASON
        elif index in suppressions:
            reasons[unknown_id] = f"It is not sent again: {SUPPRESSED_BLOCKER}."
        else:
            sendable_mails[unknown_id] = mails[index]
    return sendable_mails, reasons


def _resolve_unknowns(
    transaction: Transaction, project: Project, plan: ResolutionPlan, actor: Actor
) -> ResolutionResult:
    description = f"{format_count(len(plan.unknowns), 'unknown')} as {plan.resolution}"
    if len(plan.unknowns) == 1:
        description += f": {plan.unknowns[0].key.hex()}"
    outcome = f"resolved as {plan.resolution}"
    targets = [
        AuditTarget(
            tenant=status.tenant,
            report=status.report,
            period=status.period,
            key=status.key,
            outcome=outcome,
            mail_count=1,
        )
        for status in plan.unknown_statuses
    ]
    action_id = insert_audit_entry(transaction, actor, "resolve", description, targets)

    lock_runs(transaction, {delivery.run_id for delivery in plan.unknowns})
    blockers = _find_requeue_blockers(transaction, plan.unknowns, plan.resolution)
    mails = _plan_mails(transaction, project, plan.unknowns, blockers)[0] if plan.resolution == "unsent" else {}
    if not set(mails.values()) <= set(plan.mails):
        raise ConcurrentModificationError("A run has changed since the plan was made, so nothing was done. Plan again.")
    transitions = [
        _build_transition(delivery, plan.resolution, blockers.get(delivery.id)) for delivery in plan.unknowns
    ]
    resolved_ids = [transition.delivery_id for transition in apply_transitions(transaction, transitions, action_id)]
    clear_original_date_headers(transaction, resolved_ids)

    replacement_ids = {
        blocker.replacement.id
        for delivery_id in resolved_ids
        if (blocker := blockers.get(delivery_id)) and blocker.replacement
    }
    replacement_transitions = [
        StateTransition(
            delivery_id=replacement_id,
            expected_state=DeliveryState.SKIPPED,
            state=DeliveryState.QUEUED,
            reason="The earlier edition turned out not to have been sent.",
        )
        for replacement_id in replacement_ids
    ]
    apply_transitions(transaction, replacement_transitions, action_id)
    return ResolutionResult(resolved_count=len(resolved_ids), queued_count=len(mails.keys() & resolved_ids))


def _build_transition(delivery: Delivery, resolution: Resolution, blocker: _RequeueBlocker | None) -> StateTransition:
    if resolution == "sent":
        state, reason = DeliveryState.SENT, "Resolved as sent."
    elif blocker:
        state, reason = DeliveryState.CANCELLED, f"Resolved as unsent. {blocker.reason}"
    else:
        state, reason = DeliveryState.QUEUED, "Resolved as unsent."
    return StateTransition(
        delivery_id=delivery.id,
        expected_state=delivery.state,
        state=state,
        reason=reason,
        cause=blocker.cause if blocker else None,
        version=delivery.version,
        retry_budget_used=0 if state is DeliveryState.QUEUED else None,
    )


def _find_requeue_blockers(
    transaction: Transaction, unknowns: Sequence[Delivery], resolution: Resolution
) -> dict[int, _RequeueBlocker]:
    """Return the blockers by delivery id. Resolving as sent queues nothing, so it has none."""
    if resolution == "sent":
        return {}
    return {delivery.id: blocker for delivery in unknowns if (blocker := _find_requeue_blocker(transaction, delivery))}


def _find_requeue_blocker(transaction: Transaction, delivery: Delivery) -> _RequeueBlocker | None:
    if delivery.fields is None:
        return _RequeueBlocker(
            cause=UnsentCause.OPERATOR, reason="Its content has been erased, so it is not sent again."
        )
    run = get_runs_by_id(transaction, [delivery.run_id])[delivery.run_id]
    if run.superseded:
        return _build_superseded_blocker(transaction, delivery, run)
    if has_later_copy(transaction, delivery):
        return _RequeueBlocker(
            cause=UnsentCause.SUPERSEDED, reason="A copy has been sent since, so it is not sent again."
        )
    if run.state is RunState.CANCELLED:
        return _RequeueBlocker(
            cause=UnsentCause.OPERATOR,
            reason=_CANCELLED_RUN_REASON,
        )
    return None


def _build_superseded_blocker(transaction: Transaction, delivery: Delivery, run: Run) -> _RequeueBlocker:
    """Raise `InvalidRequestError` if the edition that supersedes `run` is not frozen yet."""
    last_edition = select_period_editions(transaction, run)[-1]
    if not last_edition.frozen_at:
        raise InvalidRequestError(
            f"Edition {last_edition.edition} of {run.report} {run.period} is being read. Resolve this after it."
        )
    corrections = list_recipient_deliveries(transaction, last_edition.id, delivery)
    # The correction skipped this subscriber if it counted the unknown mail as received.
    was_skipped = len(corrections) == 1 and corrections[0].cause is UnsentCause.UNCHANGED and not delivery.copy
    return _RequeueBlocker(
        cause=UnsentCause.SUPERSEDED,
        reason=f"Edition {last_edition.edition} goes in its place.",
        replacement=corrections[0] if was_skipped else None,
    )
