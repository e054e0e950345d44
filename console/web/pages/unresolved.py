"""The pages of deliveries that need an operator: unknowns to resolve, and dead letters to retry or dismiss."""

from http import HTTPStatus
from typing import Annotated

from fastapi import Form, Request, Response

from console.web.auth import OperateAccess, ReadAccess, create_authorized_router
from console.web.parameters import FormText, KeyList, PageCursorQuery
from console.web.templating import build_redirect, render_page
from core.errors import InvalidRequestError
from core.text import format_count
from ledger.models import DeliveryState
from operations.plans.manifest import MailWindow
from operations.queries.pagination import paginate_unresolved_deliveries
from operations.queries.summaries import count_unresolved_deliveries
from operations.remediation.confirmation import (
    PlanRequest,
    build_delivery_selection,
    plan_or_apply_dead_letters,
    plan_or_apply_resolution,
)
from operations.remediation.dead_letters import DeadLetterAction
from operations.remediation.resolve import Resolution

router = create_authorized_router()

_PAGE_SIZE = 100
_LISTED_MAILS = MailWindow(limit=1000)


@router.get("/unknowns")
def list_unknowns(request: Request, scoped_context: ReadAccess, after: PageCursorQuery = 0) -> Response:
    return render_page(
        request,
        "unknowns.html",
        total_count=count_unresolved_deliveries(scoped_context, DeliveryState.UNKNOWN).total(),
        page=paginate_unresolved_deliveries(scoped_context, DeliveryState.UNKNOWN, after=after, limit=_PAGE_SIZE),
    )


@router.post("/unknowns")
def resolve_unknowns(
    request: Request,
    scoped_context: OperateAccess,
    resolution: Annotated[Resolution, Form(alias="verdict")],
    keys: Annotated[KeyList, Form(default_factory=list)],
    resolve_all: Annotated[bool, Form(alias="every")] = False,
    fingerprint: FormText = "",
    reason: FormText = "",
) -> Response:
    """Display the plan or, given its `fingerprint`, apply it."""
    if not (keys or resolve_all):
        raise InvalidRequestError("Choose at least one delivery.")
    selection = build_delivery_selection(scoped_context, None if resolve_all else keys)
    confirmable = plan_or_apply_resolution(
        PlanRequest(scoped_context, fingerprint, reason, window=_LISTED_MAILS), selection, resolution
    )
    if confirmable.applied:
        result = confirmable.plan
        queued = f", and queued {format_count(result.newly_queued, 'mail')}" if resolution == "unsent" else ""
        return build_redirect(
            "/unknowns", f"Resolved {format_count(result.resolved, 'unknown')} as {resolution}{queued}."
        )
    return render_page(
        request,
        "resolve.html",
        status_code=HTTPStatus.CONFLICT if fingerprint else HTTPStatus.OK,
        confirmable=confirmable,
        keys=keys,
        resolve_all=resolve_all,
        plan_changed=bool(fingerprint),
    )


@router.get("/dead-letters")
def list_dead_letters(request: Request, scoped_context: ReadAccess, after: PageCursorQuery = 0) -> Response:
    return render_page(
        request,
        "dead_letters.html",
        total_count=count_unresolved_deliveries(scoped_context, DeliveryState.FAILED).total(),
        report_ids=scoped_context.list_report_ids(),
        page=paginate_unresolved_deliveries(scoped_context, DeliveryState.FAILED, after=after, limit=_PAGE_SIZE),
    )


@router.post("/dead-letters")
def handle_dead_letters(
    request: Request,
    scoped_context: OperateAccess,
    action: Annotated[DeadLetterAction, Form()],
    keys: Annotated[KeyList, Form(default_factory=list)],
    select_all: Annotated[bool, Form(alias="every")] = False,
    report: FormText = "",
    tenant: FormText = "",
    period: FormText = "",
    fingerprint: FormText = "",
    reason: FormText = "",
) -> Response:
    """Display the plan or, given its `fingerprint`, apply it."""
    if not (keys or select_all):
        raise InvalidRequestError("Choose at least one dead letter.")
    selection = build_delivery_selection(scoped_context, None if select_all else keys, report, tenant, period)
    confirmable = plan_or_apply_dead_letters(
        PlanRequest(scoped_context, fingerprint, reason, window=_LISTED_MAILS), selection, action
    )
    if confirmable.applied and action == "retry":
        return build_redirect("/dead-letters", f"Queued {format_count(confirmable.plan.newly_queued, 'mail')}.")
    if confirmable.applied:
        return build_redirect("/dead-letters", f"Dismissed {format_count(confirmable.plan.dismissed, 'dead letter')}.")
    return render_page(
        request,
        "dead_letter_plan.html",
        status_code=HTTPStatus.CONFLICT if fingerprint else HTTPStatus.OK,
        confirmable=confirmable,
        keys=keys,
        hidden_fields={"action": action, "every": select_all, "report": report, "tenant": tenant, "period": period},
        plan_changed=bool(fingerprint),
    )
