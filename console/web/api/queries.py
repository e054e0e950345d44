"""Read-only API routes."""

from typing import Annotated, Literal

from fastapi import Query, Request

from console.web.api.responses import TypedJsonResponse, build_paginated_response
from console.web.auth import ReadAccess, create_authorized_router
from console.web.parameters import (
    FilterParameters,
    NonEmptyText,
    OptionalRecipientQuery,
    PageCursorQuery,
    PageLimitQuery,
    RunIdPath,
)
from ledger.admin.audit_log import AuditLogEntry
from ledger.evidence.suppressions import Suppression
from ledger.models import DeliveryState
from operations.monitoring.health import HealthStatus
from operations.queries.delivery_status import DeliveryStatus
from operations.queries.pagination import (
    paginate_audit_log,
    paginate_delivery_statuses,
    paginate_run_deliveries,
    paginate_runs,
    paginate_suppressions,
    paginate_unresolved_deliveries,
)
from operations.queries.runs import DeliveryView, RunView

router = create_authorized_router("/api")

RecipientQuery = Annotated[
    NonEmptyText,
    Query(alias="q", description="A name, an address or part of one, a subscriber id, a key or a Message-ID."),
]


@router.get("/deliveries", operation_id="lookup")
def search_deliveries(
    request: Request,
    scoped_context: ReadAccess,
    recipient_query: RecipientQuery,
    filters: FilterParameters,
    after: PageCursorQuery = 0,
    limit: PageLimitQuery = 100,
) -> TypedJsonResponse[list[DeliveryStatus]]:
    """List one status for each report and period of a subscriber, newest first. The first page is never empty."""
    query_filter = scoped_context.build_lookup_filter(**filters)
    page = paginate_delivery_statuses(scoped_context, recipient_query, query_filter, after=after, limit=limit)
    return build_paginated_response(request, page)


@router.get("/deliveries/{key}", operation_id="delivery")
def get_delivery(scoped_context: ReadAccess, key: NonEmptyText) -> TypedJsonResponse[DeliveryStatus]:
    """Return one delivery, with its attempts."""
    return TypedJsonResponse(scoped_context.get_delivery_status(key))


@router.get("/runs", operation_id="runs")
def list_runs(
    request: Request,
    scoped_context: ReadAccess,
    filters: FilterParameters,
    after: PageCursorQuery = 0,
    limit: PageLimitQuery = 100,
) -> TypedJsonResponse[list[RunView]]:
    """List runs and their counts, newest first."""
    page = paginate_runs(scoped_context, scoped_context.build_filter(**filters), after=after, limit=limit)
    return build_paginated_response(request, page)


@router.get("/runs/{run_id}", operation_id="run")
def get_run(scoped_context: ReadAccess, run_id: RunIdPath) -> TypedJsonResponse[RunView]:
    """Return one run and its counts."""
    return TypedJsonResponse(scoped_context.get_run(run_id))


@router.get("/runs/{run_id}/deliveries", operation_id="run_deliveries")
def list_run_deliveries(
    request: Request,
    scoped_context: ReadAccess,
    run_id: RunIdPath,
    state: DeliveryState | None = None,
    after: PageCursorQuery = 0,
    limit: PageLimitQuery = 100,
) -> TypedJsonResponse[list[DeliveryView]]:
    """List a run's deliveries."""
    page = paginate_run_deliveries(scoped_context, run_id, state, after=after, limit=limit)
    return build_paginated_response(request, page)


@router.get("/stuck", operation_id="stuck")
def list_unresolved_deliveries(
    request: Request,
    scoped_context: ReadAccess,
    state: Literal["unknown", "failed"],
    after: PageCursorQuery = 0,
    limit: PageLimitQuery = 100,
) -> TypedJsonResponse[list[DeliveryView]]:
    """List the unknowns, or the dead letters, of all runs."""
    page = paginate_unresolved_deliveries(scoped_context, DeliveryState(state), after=after, limit=limit)
    return build_paginated_response(request, page)


@router.get("/suppressions", operation_id="suppressions")
def list_suppressions(
    request: Request,
    scoped_context: ReadAccess,
    recipient_query: OptionalRecipientQuery = "",
    after: PageCursorQuery = 0,
    limit: PageLimitQuery = 100,
) -> TypedJsonResponse[list[Suppression]]:
    """List the entries of the do-not-mail list, or only those of the address or subscriber id `q`."""
    page = paginate_suppressions(scoped_context, recipient_query, after=after, limit=limit)
    return build_paginated_response(request, page)


@router.get("/health", operation_id="health")
def check_health(scoped_context: ReadAccess) -> TypedJsonResponse[HealthStatus]:
    """Return the health status, with its findings, pauses and outages."""
    return TypedJsonResponse(scoped_context.check_health())


@router.get("/audit", operation_id="audit")
def list_audit_entries(
    request: Request, scoped_context: ReadAccess, after: PageCursorQuery = 0, limit: PageLimitQuery = 100
) -> TypedJsonResponse[list[AuditLogEntry]]:
    """List the actions of operators, newest first."""
    return build_paginated_response(request, paginate_audit_log(scoped_context, after=after, limit=limit))
