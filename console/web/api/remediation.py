"""API routes that change the ledger: replay, revision, copies and the incident controls."""

from pydantic import Field

from console.web.api.responses import TypedJsonResponse
from console.web.auth import CopyAccess, OperateAccess, create_authorized_router
from console.web.parameters import (
    AllowDuplicateQuery,
    BoundedText,
    KeyList,
    MailWindowQuery,
    NonEmptyText,
    PeriodParameters,
    ReplayParameters,
    RunIdPath,
    StrictModel,
    SuppressionIdPath,
)
from core.errors import InvalidRequestError
from ledger.evidence.suppressions import Suppression
from ledger.queue.pauses import Pause, PauseScope
from operations.auth.scoped_context import ScopedContext
from operations.monitoring.health import Finding
from operations.plans.manifest import PlanChangedError
from operations.plans.selection import DeliverySelection
from operations.queries.delivery_status import DeliveryStatus
from operations.queries.runs import RunView
from operations.remediation.confirmation import (
    ConfirmablePlan,
    CopySummary,
    PlanRequest,
    ResolutionSummary,
    build_delivery_selection,
    plan_or_apply_copy,
    plan_or_apply_dead_letters,
    plan_or_apply_replay,
    plan_or_apply_resolution,
    plan_or_apply_revision,
)
from operations.remediation.dead_letters import DeadLetterAction, DeadLetterSummary
from operations.remediation.resolve import Resolution
from operations.remediation.run_control import RunCancellationResult
from operations.replay.apply import ReplaySummary
from operations.revision.models import RevisionSummary

router = create_authorized_router("/api")


class ReasonBody(StrictModel):
    reason: BoundedText = Field("", description="The reason to record in the audit trail.")


class ConfirmationBody(ReasonBody):
    fingerprint: BoundedText = Field(description="The plan's fingerprint. If the plan has changed, nothing is done.")

    def build_request(self, scoped_context: ScopedContext) -> PlanRequest:
        return PlanRequest(scoped_context, self.fingerprint, self.reason)


class ReplayConfirmationBody(ConfirmationBody, ReplayParameters):
    pass


class RevisionConfirmationBody(ConfirmationBody, PeriodParameters):
    pass


class PauseScopeBody(ReasonBody):
    report: BoundedText = ""
    tenant: BoundedText = ""
    period: BoundedText = ""

    @property
    def scope(self) -> PauseScope:
        return PauseScope(report=self.report, tenant=self.tenant, period=self.period)


class ResolveBody(ReasonBody):
    keys: KeyList
    resolution: Resolution = Field(alias="as", description="`unsent` sends the deliveries again.")


class DeliverySelectionBody(StrictModel):
    keys: KeyList | None = Field(None, description="Delivery keys. Without them, all that match the filters.")
    report: BoundedText = Field("", description="Only this report.")
    tenant: BoundedText = Field("", description="Only this tenant.")
    period: BoundedText = Field("", description="Only this period: a label, a date, or a range A..B.")

    def build_selection(self, scoped_context: ScopedContext) -> DeliverySelection:
        if self.keys is not None and (self.report or self.period):
            raise InvalidRequestError("Select the deliveries either by `keys`, or by `report` and `period`.")
        return build_delivery_selection(scoped_context, self.keys, self.report, self.tenant, self.period)


class ResolutionPlanBody(DeliverySelectionBody):
    resolution: Resolution = Field(alias="as", description="`unsent` sends the deliveries again.")


class ResolutionConfirmationBody(ConfirmationBody, ResolutionPlanBody):
    pass


class DeadLetterPlanBody(DeliverySelectionBody):
    action: DeadLetterAction = Field(description="`retry` queues the dead letters again, and `dismiss` cancels them.")


class DeadLetterConfirmationBody(ConfirmationBody, DeadLetterPlanBody):
    pass


class AcknowledgeFindingsBody(ReasonBody):
    findings: KeyList = Field(description="Finding ids from /api/health.")


@router.post("/replay/plan", operation_id="plan_replay")
def plan_replay(
    scoped_context: OperateAccess, body: ReplayParameters, window: MailWindowQuery
) -> TypedJsonResponse[ConfirmablePlan[ReplaySummary]]:
    """Compute exactly what a replay would do. Nothing is written."""
    return TypedJsonResponse(
        plan_or_apply_replay(
            PlanRequest(scoped_context, window=window), body.report, body.period, body.tenant, body.options
        )
    )


@router.post("/replay/apply", operation_id="apply_replay")
def apply_replay(
    scoped_context: OperateAccess, body: ReplayConfirmationBody
) -> TypedJsonResponse[ConfirmablePlan[ReplaySummary]]:
    """Queue a period's report for every subscriber who has not received it, as planned."""
    result = plan_or_apply_replay(
        body.build_request(scoped_context), body.report, body.period, body.tenant, body.options
    )
    return _build_apply_response(result, body.fingerprint)


@router.post("/revise/plan", operation_id="plan_revision")
def plan_revision(
    scoped_context: OperateAccess, body: PeriodParameters, window: MailWindowQuery
) -> TypedJsonResponse[ConfirmablePlan[RevisionSummary]]:
    """Read a period's data again, and compute who would receive a corrected edition. Nothing is written."""
    return TypedJsonResponse(
        plan_or_apply_revision(PlanRequest(scoped_context, window=window), body.report, body.period, body.tenant)
    )


@router.post("/revise/apply", operation_id="apply_revision")
def apply_revision(
    scoped_context: OperateAccess, body: RevisionConfirmationBody
) -> TypedJsonResponse[ConfirmablePlan[RevisionSummary]]:
    """Queue a corrected edition, as planned."""
    result = plan_or_apply_revision(body.build_request(scoped_context), body.report, body.period, body.tenant)
    return _build_apply_response(result, body.fingerprint)


@router.post("/deliveries/{key}/copy/plan", operation_id="plan_copy")
def plan_copy(
    scoped_context: CopyAccess, key: NonEmptyText, allow_duplicate: AllowDuplicateQuery = False
) -> TypedJsonResponse[ConfirmablePlan[CopySummary]]:
    """Return the address that a copy of a delivery would be sent to. Nothing is written."""
    return TypedJsonResponse(plan_or_apply_copy(PlanRequest(scoped_context), key, allow_duplicate=allow_duplicate))


@router.post("/deliveries/{key}/copy/apply", operation_id="send_copy")
def send_copy(
    scoped_context: CopyAccess, key: NonEmptyText, body: ConfirmationBody, allow_duplicate: AllowDuplicateQuery = False
) -> TypedJsonResponse[ConfirmablePlan[CopySummary]]:
    """Queue a copy, as planned."""
    result = plan_or_apply_copy(body.build_request(scoped_context), key, allow_duplicate=allow_duplicate)
    return _build_apply_response(result, body.fingerprint)


@router.post("/resolve", operation_id="resolve")
def resolve_unknowns(scoped_context: OperateAccess, body: ResolveBody) -> TypedJsonResponse[list[DeliveryStatus]]:
    """Resolve unknowns, and return the resulting status of each key. A delivery in another state is not changed."""
    return TypedJsonResponse(scoped_context.resolve_unknowns(body.keys, body.resolution, body.reason))


@router.post("/resolve/plan", operation_id="plan_resolution")
def plan_resolution(
    scoped_context: OperateAccess, body: ResolutionPlanBody, window: MailWindowQuery
) -> TypedJsonResponse[ConfirmablePlan[ResolutionSummary]]:
    """Compute which unknowns would be resolved, and which mails would be sent. Nothing is written."""
    selection = body.build_selection(scoped_context)
    return TypedJsonResponse(
        plan_or_apply_resolution(PlanRequest(scoped_context, window=window), selection, body.resolution)
    )


@router.post("/resolve/apply", operation_id="apply_resolution")
def apply_resolution(
    scoped_context: OperateAccess, body: ResolutionConfirmationBody
) -> TypedJsonResponse[ConfirmablePlan[ResolutionSummary]]:
    """Resolve unknowns, as planned."""
    selection = body.build_selection(scoped_context)
    result = plan_or_apply_resolution(body.build_request(scoped_context), selection, body.resolution)
    return _build_apply_response(result, body.fingerprint)


@router.post("/dead-letters/plan", operation_id="plan_dead_letters")
def plan_dead_letters(
    scoped_context: OperateAccess, body: DeadLetterPlanBody, window: MailWindowQuery
) -> TypedJsonResponse[ConfirmablePlan[DeadLetterSummary]]:
    """Compute what retrying or dismissing dead letters would do, across periods and events. Nothing is written."""
    selection = body.build_selection(scoped_context)
    return TypedJsonResponse(
        plan_or_apply_dead_letters(PlanRequest(scoped_context, window=window), selection, body.action)
    )


@router.post("/dead-letters/apply", operation_id="apply_dead_letters")
def apply_dead_letters(
    scoped_context: OperateAccess, body: DeadLetterConfirmationBody
) -> TypedJsonResponse[ConfirmablePlan[DeadLetterSummary]]:
    """Retry or dismiss dead letters, as planned. No other mail is sent."""
    selection = body.build_selection(scoped_context)
    result = plan_or_apply_dead_letters(body.build_request(scoped_context), selection, body.action)
    return _build_apply_response(result, body.fingerprint)


@router.post("/pause", operation_id="pause")
def pause_sending(scoped_context: OperateAccess, body: PauseScopeBody) -> TypedJsonResponse[list[Pause]]:
    """Pause all sending, or that of one report, tenant or period. Returns the pauses now in force."""
    return TypedJsonResponse(scoped_context.pause_sending(body.scope, body.reason))


@router.post("/resume", operation_id="resume")
def resume_sending(scoped_context: OperateAccess, body: PauseScopeBody) -> TypedJsonResponse[list[Pause]]:
    """Lift the pause that has exactly this report, tenant and period. Returns the remaining pauses."""
    return TypedJsonResponse(scoped_context.resume_sending(body.scope, body.reason))


@router.post("/runs/{run_id}/cancel", operation_id="cancel")
def cancel_run(
    scoped_context: OperateAccess, run_id: RunIdPath, body: ReasonBody
) -> TypedJsonResponse[RunCancellationResult]:
    """Cancel the unsent deliveries of a run, and list the subscribers who have already received it."""
    return TypedJsonResponse(scoped_context.cancel_run(run_id, body.reason))


@router.post("/runs/{run_id}/release", operation_id="release")
def release_run(scoped_context: OperateAccess, run_id: RunIdPath, body: ReasonBody) -> TypedJsonResponse[RunView]:
    """Release a held run. A scheduler reads its data again and queues it."""
    return TypedJsonResponse(scoped_context.release_run(run_id, body.reason))


@router.post("/acknowledge", operation_id="acknowledge")
def acknowledge_findings(
    scoped_context: OperateAccess, body: AcknowledgeFindingsBody
) -> TypedJsonResponse[list[Finding]]:
    """Acknowledge findings, so that health passes until one of them grows or a new one appears."""
    return TypedJsonResponse(scoped_context.acknowledge_findings(body.findings, body.reason))


@router.post("/suppressions/{entry}/lift", operation_id="lift")
def lift_suppression(
    scoped_context: OperateAccess, suppression_id: SuppressionIdPath, body: ReasonBody
) -> TypedJsonResponse[Suppression]:
    """Remove an entry from the do-not-mail list."""
    return TypedJsonResponse(scoped_context.lift_suppression(suppression_id, body.reason))


def _build_apply_response[T](result: ConfirmablePlan[T], fingerprint: str) -> TypedJsonResponse[ConfirmablePlan[T]]:
    """Return `result`. Raises `PlanChangedError` if the plan has changes that were not applied."""
    if result.needed and not result.applied:
        raise PlanChangedError(fingerprint)
    return TypedJsonResponse(result)
