"""The delivery pages: the search, a subscriber, one delivery with its mail, and sending a copy."""

from http import HTTPStatus
from typing import Annotated

from fastapi import Query, Request, Response

from console.web.auth import CopyAccess, ReadAccess, create_authorized_router
from console.web.pages.mail_viewer import MailPreviewResult, build_download_response, render_page_with_mail
from console.web.parameters import (
    AllowDuplicateQuery,
    BoundedText,
    FilterParameters,
    FormText,
    NonEmptyText,
    OptionalRecipientQuery,
    PageCursorQuery,
)
from console.web.templating import build_redirect, build_url, render_page
from core.errors import InvalidRequestError
from operations.auth.scoped_context import ScopedContext
from operations.auth.tokens import Permission
from operations.lookup.profile import load_subscriber_profiles
from operations.queries.delivery_status import DeliveryStatus
from operations.queries.pagination import ResultPage, paginate_delivery_statuses
from operations.remediation.confirmation import PlanRequest, plan_or_apply_copy
from operations.remediation.copy_offer import CopyOffer, get_copy_offer
from operations.subscriber_page.support import load_profile_states

router = create_authorized_router()

_PAGE_SIZE = 10


@router.get("/")
def search_deliveries(
    request: Request,
    scoped_context: ReadAccess,
    filters: FilterParameters,
    recipient_query: OptionalRecipientQuery = "",
    after: PageCursorQuery = 0,
) -> Response:
    page: ResultPage[DeliveryStatus] = ResultPage([])
    error_message, status_code = None, HTTPStatus.OK
    if recipient_query.strip():
        try:
            query_filter = scoped_context.build_lookup_filter(**filters)
            page = paginate_delivery_statuses(
                scoped_context, recipient_query, query_filter, after=after, limit=_PAGE_SIZE
            )
        except InvalidRequestError as error:
            error_message, status_code = str(error), error.http_status
    return _render_delivery_page(
        request,
        "search.html",
        scoped_context,
        next(iter(page.items), None),
        status_code=status_code,
        parameters={"q": recipient_query} | filters,
        report_ids=scoped_context.list_report_ids(),
        page=page,
        error_message=error_message,
    )


@router.get("/subscriber")
def show_subscriber(
    request: Request,
    scoped_context: ReadAccess,
    tenant: BoundedText = "",
    subscriber_id: OptionalRecipientQuery = "",
) -> Response:
    if not (tenant and subscriber_id.strip()):
        return build_redirect(build_url("/", q=subscriber_id))
    scoped_context.require_tenant_access(tenant)
    profiles = load_subscriber_profiles(scoped_context.context, tenant, subscriber_id, scoped_context.principal.tenants)
    states = scoped_context.context.ledger.read(load_profile_states, scoped_context.context.project, profiles)
    return render_page(request, "subscriber.html", profiles=profiles, subscription_states=states)


@router.get("/deliveries/{key}")
def show_delivery(request: Request, scoped_context: ReadAccess, key: NonEmptyText) -> Response:
    return _render_delivery_page(request, "delivery.html", scoped_context, scoped_context.get_delivery_status(key))


@router.get("/deliveries/{key}/file")
def download_delivery_file(
    scoped_context: ReadAccess,
    key: NonEmptyText,
    attachment_number: Annotated[int | None, Query(alias="attachment")] = None,
) -> Response:
    scoped_context.get_delivery_status(key)  # raises `NotFoundError` for an unknown or inaccessible key
    return build_download_response(scoped_context.render_stored_mail(key, attachment_number), attachment_number)


@router.get("/deliveries/{key}/copy")
def show_copy_plan(
    request: Request, scoped_context: CopyAccess, key: NonEmptyText, allow_duplicate: AllowDuplicateQuery = False
) -> Response:
    confirmable = plan_or_apply_copy(PlanRequest(scoped_context), key, allow_duplicate=allow_duplicate)
    return render_page(
        request, "copy.html", confirmable=confirmable, allow_duplicate=allow_duplicate, plan_changed=False
    )


@router.post("/deliveries/{key}/copy")
def send_copy(
    request: Request,
    scoped_context: CopyAccess,
    key: NonEmptyText,
    fingerprint: FormText,
    reason: FormText = "",
    allow_duplicate: AllowDuplicateQuery = False,
) -> Response:
    confirmable = plan_or_apply_copy(
        PlanRequest(scoped_context, fingerprint, reason), key, allow_duplicate=allow_duplicate
    )
    if not confirmable.applied:
        return render_page(
            request,
            "copy.html",
            status_code=HTTPStatus.CONFLICT,
            confirmable=confirmable,
            allow_duplicate=allow_duplicate,
            plan_changed=True,
        )
    return build_redirect(f"/deliveries/{confirmable.plan.queued}", "The copy is queued.")


def _render_delivery_page(
    request: Request,
    template_name: str,
    scoped_context: ScopedContext,
    delivery: DeliveryStatus | None,
    *,
    status_code: int = HTTPStatus.OK,
    **variables: object,
) -> Response:
    """Render a page that displays `delivery` with its mail and the suppressions of its address."""
    key = delivery.key if delivery else None
    suppressions = scoped_context.list_delivery_suppressions(delivery) if delivery else []
    copy_offer = CopyOffer()
    if delivery and scoped_context.principal.has_permission(Permission.COPY):
        copy_offer = get_copy_offer(scoped_context.context, delivery, is_suppressed=bool(suppressions))
    return render_page_with_mail(
        request,
        template_name,
        MailPreviewResult.from_loader(lambda: scoped_context.render_stored_mail(key)) if key else None,
        status_code=status_code,
        delivery=delivery,
        suppressions=suppressions,
        copy_offer=copy_offer,
        **variables,
    )
