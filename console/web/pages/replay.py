"""The replay and revision pages: the plan, its confirmation, and the progress of what was queued."""

from http import HTTPStatus
from typing import Annotated

from fastapi import Query, Request, Response
from pydantic import Field

from console.web.auth import OperateAccess, ReadAccess, create_authorized_router
from console.web.parameters import (
    BoundedText,
    FilterParameters,
    FormText,
    NonEmptyText,
    PeriodParameters,
    ReplayParameters,
    StrictModel,
)
from console.web.templating import build_redirect, build_url, render_page
from core.text import format_count
from operations.auth.scoped_context import ScopedContext
from operations.plans.manifest import MailWindow
from operations.queries.summaries import get_period_progress
from operations.remediation.confirmation import (
    ConfirmablePlan,
    PlanRequest,
    plan_or_apply_replay,
    plan_or_apply_revision,
)
from operations.replay.apply import ReplaySummary
from operations.revision.models import RevisionSummary

router = create_authorized_router()

_MAILS_PER_PAGE = 100


class PlanPageParameters(StrictModel):
    offset: int = Field(0, ge=0, exclude=True)
    edit: bool = Field(False, exclude=True)  # Show only the form, without the plan.

    @property
    def window(self) -> MailWindow:
        return MailWindow(offset=self.offset, limit=_MAILS_PER_PAGE)


class ReplayPageParameters(ReplayParameters, PlanPageParameters):
    pass


class RevisionPageParameters(PeriodParameters, PlanPageParameters):
    pass


class RevisionFormParameters(RevisionPageParameters):
    """Allows blank fields, so that the form has a URL that cannot fail, to which an input error returns."""

    report: BoundedText = ""
    period: BoundedText = ""


ReplayQuery = Annotated[ReplayPageParameters, Query()]
RevisionQuery = Annotated[RevisionPageParameters, Query()]


@router.get("/replay")
def show_replay_form(request: Request, scoped_context: OperateAccess, filters: FilterParameters) -> Response:
    parameters = ReplayPageParameters.model_construct(None, **filters)  # unvalidated, since the form may still be blank
    return _render_plan_page(request, "replay.html", scoped_context, parameters, None)


@router.get("/replay/plan")
def show_replay_plan(request: Request, scoped_context: OperateAccess, parameters: ReplayQuery) -> Response:
    if parameters.edit:
        return _render_plan_page(request, "replay.html", scoped_context, parameters, None)
    confirmable = plan_or_apply_replay(
        PlanRequest(scoped_context, window=parameters.window),
        parameters.report,
        parameters.period,
        parameters.tenant,
        parameters.options,
    )
    return _render_plan_page(request, "replay.html", scoped_context, parameters, confirmable)


@router.post("/replay/plan")
def apply_replay(
    request: Request,
    scoped_context: OperateAccess,
    parameters: ReplayQuery,
    fingerprint: FormText,
    reason: FormText = "",
) -> Response:
    confirmable = plan_or_apply_replay(
        PlanRequest(scoped_context, fingerprint, reason, window=parameters.window),
        parameters.report,
        parameters.period,
        parameters.tenant,
        parameters.options,
    )
    if not confirmable.applied:
        return _render_plan_page(request, "replay.html", scoped_context, parameters, confirmable, plan_changed=True)
    return _redirect_to_progress(parameters, confirmable.plan.newly_queued)


@router.get("/revise")
def show_revision_plan(
    request: Request, scoped_context: OperateAccess, parameters: Annotated[RevisionFormParameters, Query()]
) -> Response:
    if parameters.edit or not (parameters.report and parameters.period):
        return _render_plan_page(request, "revise.html", scoped_context, parameters, None)
    confirmable = plan_or_apply_revision(
        PlanRequest(scoped_context, window=parameters.window), parameters.report, parameters.period, parameters.tenant
    )
    return _render_plan_page(request, "revise.html", scoped_context, parameters, confirmable)


@router.post("/revise")
def apply_revision(
    request: Request,
    scoped_context: OperateAccess,
    parameters: RevisionQuery,
    fingerprint: FormText,
    reason: FormText = "",
) -> Response:
    confirmable = plan_or_apply_revision(
        PlanRequest(scoped_context, fingerprint, reason, window=parameters.window),
        parameters.report,
        parameters.period,
        parameters.tenant,
    )
    if not confirmable.applied:
        return _render_plan_page(request, "revise.html", scoped_context, parameters, confirmable, plan_changed=True)
    return _redirect_to_progress(parameters, confirmable.plan.newly_queued)


@router.get("/progress")
def show_progress(
    request: Request, scoped_context: ReadAccess, report: NonEmptyText, period: NonEmptyText, tenant: BoundedText = ""
) -> Response:
    progress = get_period_progress(scoped_context, report, tenant, period)
    return render_page(
        request,
        "progress.html",
        parameters={"report": report, "tenant": tenant, "period": period},
        runs=progress.runs,
        counts=progress.counts,
        status_counts=progress.status_counts,
        pauses=progress.pauses,
        health=scoped_context.check_health(),
    )


def _render_plan_page(
    request: Request,
    template_name: str,
    scoped_context: ScopedContext,
    parameters: PeriodParameters,
    confirmable: ConfirmablePlan[ReplaySummary] | ConfirmablePlan[RevisionSummary] | None,
    *,
    plan_changed: bool = False,
) -> Response:
    return render_page(
        request,
        template_name,
        status_code=HTTPStatus.CONFLICT if plan_changed else HTTPStatus.OK,
        parameters=parameters,
        report_ids=scoped_context.list_report_ids(),
        confirmable=confirmable,
        plan_changed=plan_changed,
    )


def _redirect_to_progress(parameters: PeriodParameters, queued_count: int) -> Response:
    url = build_url("/progress", report=parameters.report, period=parameters.period, tenant=parameters.tenant)
    return build_redirect(url, f"Queued {format_count(queued_count, 'mail')}.")
