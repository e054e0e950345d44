"""The overview page, its controls, and the audit trail."""

from datetime import timedelta
from typing import Annotated, Literal

from fastapi import Form, Query, Request, Response

from console.web.auth import OperateAccess, ReadAccess, create_authorized_router
from console.web.parameters import BoundedText, FormText, PageCursorQuery
from console.web.templating import build_redirect, render_page
from ledger.models import DeliveryState
from ledger.queue.pauses import PauseScope
from operations.queries.pagination import paginate_audit_log
from operations.queries.summaries import count_unresolved_deliveries, get_fleet_status, list_unfinished_runs

router = create_authorized_router()

_THROUGHPUT_WINDOWS = {"hour": timedelta(hours=1), "day": timedelta(days=1)}
_RECENT_AUDIT_ENTRY_COUNT = 6
_UNFINISHED_RUN_COUNT = 10
_AUDIT_PAGE_SIZE = 50


@router.get("/overview")
def show_overview(
    request: Request,
    scoped_context: ReadAccess,
    throughput_window: Annotated[Literal["hour", "day"], Query(alias="span")] = "hour",
) -> Response:
    return render_page(
        request,
        "overview.html",
        health=scoped_context.check_health(),
        unknown_count=count_unresolved_deliveries(scoped_context, DeliveryState.UNKNOWN).total(),
        dead_letter_count=count_unresolved_deliveries(scoped_context, DeliveryState.FAILED).total(),
        throughput_window=throughput_window,
        fleet=get_fleet_status(scoped_context, _THROUGHPUT_WINDOWS[throughput_window]),
        audit_page=paginate_audit_log(scoped_context, after=0, limit=_RECENT_AUDIT_ENTRY_COUNT, include_views=False),
        unfinished_runs=list_unfinished_runs(scoped_context, _UNFINISHED_RUN_COUNT),
        report_ids=scoped_context.list_report_ids(),
    )


@router.get("/audit")
def show_audit_log(
    request: Request,
    scoped_context: ReadAccess,
    after: PageCursorQuery = 0,
    include_views: Annotated[bool, Query(alias="views")] = True,
) -> Response:
    audit_page = paginate_audit_log(scoped_context, after=after, limit=_AUDIT_PAGE_SIZE, include_views=include_views)
    return render_page(request, "audit.html", audit_page=audit_page, include_views=include_views)


@router.post("/acknowledge")
def acknowledge_finding(
    scoped_context: OperateAccess, finding_id: Annotated[BoundedText, Form(alias="finding")], reason: FormText = ""
) -> Response:
    scoped_context.acknowledge_findings([finding_id], reason)
    return build_redirect("/overview", "Acknowledged. It counts again if it grows.")


@router.post("/pause")
def pause_sending(
    scoped_context: OperateAccess, report: FormText = "", tenant: FormText = "", reason: FormText = ""
) -> Response:
    scoped_context.pause_sending(PauseScope(report=report, tenant=tenant), reason)
    return build_redirect("/overview", "Paused. Nothing is lost.")


@router.post("/resume")
def resume_sending(
    scoped_context: OperateAccess,
    report: FormText = "",
    tenant: FormText = "",
    period: FormText = "",
    reason: FormText = "",
) -> Response:
    scope = PauseScope(report=report, tenant=tenant, period=period)
    scoped_context.resume_sending(scope, reason)
    return build_redirect("/overview", f"Resumed: {scope}.")
