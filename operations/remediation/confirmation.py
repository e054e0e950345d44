"""Plans that are shown in one request and applied in another.

The second request plans again, and applies the new plan only if it has the fingerprint of the one that was shown.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial

from msgspec import Struct, structs

from ledger.admin.audit_log import Actor
from operations.auth.scoped_context import ScopedContext
from operations.lookup.sentences import get_report_title
from operations.plans.manifest import NO_MAILS, MailWindow, Plan, PlannedMail, build_manifest
from operations.plans.retained import confirm_or_retain_plan
from operations.plans.selection import DeliverySelection
from operations.queries.delivery_status import DeliveryStatus
from operations.queries.mail_views import record_diff_views
from operations.remediation.dead_letters import (
    DeadLetterAction,
    DeadLetterSummary,
    apply_dead_letters,
    plan_dead_letters,
)
from operations.remediation.resend import apply_resend, plan_resend
from operations.remediation.resolve import Resolution, apply_resolution, plan_resolution
from operations.replay.apply import ReplaySummary, apply_replay, summarize_replay
from operations.replay.models import ReplayPlan
from operations.replay.plan import plan_replay
from operations.replay.requeue_rules import ReplayOptions
from operations.revision.apply import apply_revision
from operations.revision.models import MailDiff, RevisionPlan, RevisionSummary
from operations.revision.plan import diff_corrections, plan_revision
from scheduler.periods.selection import parse_selection


class PlanRequest(Struct, frozen=True):
    """Who asks for a plan, and whether they confirm it."""

    scoped_context: ScopedContext
    expected_fingerprint: str | None = None  # None only plans
    reason: str = ""  # for the audit log
    window: MailWindow = NO_MAILS  # selects the mails to list

    @property
    def actor(self) -> Actor:
        return self.scoped_context.build_actor(self.reason)


class ConfirmablePlan[T](Struct, frozen=True, kw_only=True):
    """A plan, and whether it has been applied. To apply it, repeat the request with its fingerprint."""

    plan: T
    fingerprint: str
    applied: bool
    needed: bool  # Applying it would change something.
    mail_count: int
    mails: tuple[PlannedMail, ...]  # Those in the requested window.
    diffs: tuple[MailDiff, ...] = ()  # For the corrections among `mails`, unless the plan has been applied.


class CopySummary(Struct, frozen=True, kw_only=True):
    key: str
    report: str
    title: str
    period: str
    edition: int
    address: str
    former_address: str | None
    notes: tuple[str, ...]
    queued: str | None  # The key of the delivery that was queued.


class ResolutionSummary(Struct, frozen=True, kw_only=True):
    """What resolving unknowns would do or, once `resolved` is set, its result."""

    resolution: Resolution
    action_label: str
    unknowns: tuple[DeliveryStatus, ...]
    left_alone: tuple[DeliveryStatus, ...]  # Requested deliveries that are not unknown.
    to_send: int
    withholding_reasons: dict[str, str]  # By key: why an unknown will not be sent again.
    consequences: tuple[str, ...]
    resolved: int = 0
    newly_queued: int = 0


def plan_or_apply_replay(
    request: PlanRequest, report_id: str, period: str, tenant_id: str, options: ReplayOptions
) -> ConfirmablePlan[ReplaySummary]:
    """Replay `period` for `tenant_id` or, if that is empty, for every tenant that the principal may access."""
    context = request.scoped_context.context

    def confirm_replay(plan: ReplayPlan) -> ConfirmablePlan[ReplaySummary]:
        summary = summarize_replay(context, plan)
        return _confirm_plan(request, plan, summary, lambda: apply_replay(context, plan, request.actor))

    open_plan = partial(plan_replay, options=options)
    return _confirm_period_plan(request, report_id, period, tenant_id, open_plan, confirm_replay)


def plan_or_apply_revision(
    request: PlanRequest, report_id: str, period: str, tenant_id: str
) -> ConfirmablePlan[RevisionSummary]:
    """Revise `period` for `tenant_id` or, if that is empty, for every tenant that the principal may access."""
    context = request.scoped_context.context

    def confirm_revision(plan: RevisionPlan) -> ConfirmablePlan[RevisionSummary]:
        result = _confirm_plan(request, plan, plan.summary, lambda: apply_revision(context, plan, request.actor))
        if result.applied:
            return result
        diffs = diff_corrections(context, plan, result.mails)
        record_diff_views(context.ledger, plan.report.id, diffs, request.scoped_context.build_actor())
        return structs.replace(result, diffs=tuple(diffs))

    return _confirm_period_plan(request, report_id, period, tenant_id, plan_revision, confirm_revision)


def plan_or_apply_copy(request: PlanRequest, key: str, *, allow_duplicate: bool) -> ConfirmablePlan[CopySummary]:
    """Resend the delivery that has `key`. The result lists its mail, whatever `request.window` is."""
    scoped_context, context = request.scoped_context, request.scoped_context.context
    status = scoped_context.get_delivery_status(key)
    scoped_context.require_report_tenant(status.report or "", status.tenant or "")
    plan = plan_resend(context, key, scoped_context.principal.tenants, allow_duplicate=allow_duplicate)
    summary = CopySummary(
        key=plan.key,
        report=plan.report,
        title=get_report_title(context.project, plan.report),
        period=plan.period,
        edition=plan.edition,
        address=plan.address,
        former_address=plan.former_address,
        notes=plan.notes,
        queued=None,
    )

    def queue_copy() -> CopySummary:
        return structs.replace(summary, queued=apply_resend(context, plan, request.actor))

    result = _confirm_plan(structs.replace(request, window=MailWindow(limit=None)), plan, summary, queue_copy)
    return structs.replace(result, applied=bool(result.plan.queued))


def build_delivery_selection(
    scoped_context: ScopedContext,
    keys: Sequence[str] | None,
    report_id: str = "",
    tenant_id: str = "",
    period: str = "",
) -> DeliverySelection:
    """Select the deliveries that have `keys` or, if that is None, those that match and the principal may access."""
    query_filter = scoped_context.build_filter(report_id, tenant_id, period)
    return DeliverySelection(
        keys=keys, report_id=query_filter.report, tenant_ids=query_filter.tenants, periods=query_filter.selection
    )


def plan_or_apply_resolution(
    request: PlanRequest, selection: DeliverySelection, resolution: Resolution
) -> ConfirmablePlan[ResolutionSummary]:
    """Resolve the unknowns in `selection`, which comes from `build_delivery_selection`."""
    context = request.scoped_context.context
    plan = plan_resolution(context, resolution, selection)
    summary = ResolutionSummary(
        resolution=resolution,
        action_label=plan.action_label,
        unknowns=plan.unknown_statuses,
        left_alone=plan.other_statuses,
        to_send=len(plan.mails),
        withholding_reasons=plan.withholding_reasons,
        consequences=plan.consequences,
    )

    def resolve_unknowns() -> ResolutionSummary:
        result = apply_resolution(context, plan, request.actor)
        return structs.replace(summary, resolved=result.resolved_count, newly_queued=result.queued_count)

    return _confirm_plan(request, plan, summary, resolve_unknowns)


def plan_or_apply_dead_letters(
    request: PlanRequest, selection: DeliverySelection, action: DeadLetterAction
) -> ConfirmablePlan[DeadLetterSummary]:
    """Retry or dismiss the dead letters in `selection`, which comes from `build_delivery_selection`."""
    context = request.scoped_context.context
    plan = plan_dead_letters(context, action, selection)
    return _confirm_plan(request, plan, plan.summary, lambda: apply_dead_letters(context, plan, request.actor))


def _confirm_period_plan[P: Plan, T](
    request: PlanRequest,
    report_id: str,
    period: str,
    tenant_id: str,
    open_plan: Callable[..., AbstractContextManager[P]],
    confirm: Callable[[P], ConfirmablePlan[T]],
) -> ConfirmablePlan[T]:
    """Return `confirm(plan)` for a plan that reads the sources. `open_plan` has the parameters of `plan_revision`."""
    scoped_context, context = request.scoped_context, request.scoped_context.context
    scoped_context.require_report_tenant(report_id, tenant_id)
    open_scoped_plan = partial(
        open_plan,
        context,
        report_id,
        parse_selection(period),
        tenant_id or None,
        allowed_tenant_ids=scoped_context.principal.tenants,
    )
    return confirm_or_retain_plan(context.ledger.name, open_scoped_plan, confirm, request.expected_fingerprint)


def _confirm_plan[T](request: PlanRequest, plan: Plan, summary: T, apply_plan: Callable[[], T]) -> ConfirmablePlan[T]:
    """Call `apply_plan`, whose result replaces `summary`, if `plan` has changes and the expected fingerprint."""
    manifest = build_manifest(plan, request.window)
    is_confirmed = plan.has_changes and manifest.fingerprint == request.expected_fingerprint
    return ConfirmablePlan(
        plan=apply_plan() if is_confirmed else summary,
        fingerprint=manifest.fingerprint,
        applied=is_confirmed,
        needed=plan.has_changes,
        mail_count=manifest.mail_count,
        mails=manifest.mails,
    )
