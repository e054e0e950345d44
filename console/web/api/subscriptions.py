"""API routes for a subscriber's status and choices, and for links to their page and archive."""

from datetime import date
from typing import Annotated

from fastapi import Query, Request
from pydantic import Field

from console.web.api.remediation import ReasonBody
from console.web.api.responses import TypedJsonResponse, build_paginated_response
from console.web.auth import LinkAccess, SubscriptionAccess, create_authorized_router
from console.web.parameters import BoundedText, NonEmptyText, PageLimitQuery
from ledger.models import ChoiceSetting
from operations.subscriber_page.application_links import SubscriberLinks, create_subscriber_links
from operations.subscriber_page.audience import find_address_recipient, find_recipient
from operations.subscriber_page.changes import SubscriptionChange, change_subscription
from operations.subscriber_page.choice_export import ExportedChoice, list_choices
from operations.subscriber_page.subscriptions import SubscriptionState, SubscriptionStatus, load_combined_state
from operations.subscriber_page.support import require_subscription

router = create_authorized_router("/api")

ChoiceCursorQuery = Annotated[str, Query(max_length=10_000, description="From the `Link` header of the previous page.")]


class SubscriptionBody(ReasonBody):
    tenant: BoundedText = Field("", description="The tenant's id. It can be omitted if there is only one.")
    report: NonEmptyText
    subscriber: NonEmptyText = Field(description="The subscriber's id in that report.")


class SubscriptionChangeBody(SubscriptionBody):
    status: SubscriptionStatus | None = Field(None, description="The new status. If omitted, it stays as it is.")
    paused_until: date | None = Field(None, description="With the status `paused`: the day on which mail starts again.")
    address: BoundedText = Field("", description="The one of several addresses that `status` is for. Omit it for all.")
    every: NonEmptyText | None = Field(None, description="One of the report's frequencies.")
    at: NonEmptyText | None = Field(None, description="One of the offered times of day, such as `18:00`.")
    timezone: NonEmptyText | None = Field(None, description="One of the offered time zones.")
    locale: NonEmptyText | None = Field(None, description="One of the offered languages.")

    @property
    def change(self) -> SubscriptionChange:
        choices: dict[str, str] = {name: value for name in ChoiceSetting if (value := getattr(self, name))}
        return SubscriptionChange(status=self.status, paused_until=self.paused_until, choices=choices)


@router.get("/subscription", operation_id="get_subscription")
def get_subscription(
    scoped_context: SubscriptionAccess, report: NonEmptyText, subscriber: NonEmptyText, tenant: BoundedText = ""
) -> TypedJsonResponse[SubscriptionState]:
    """Return a subscriber's status and choices for one report, and the values that it offers."""
    context = scoped_context.context
    recipient = find_recipient(context, require_subscription(scoped_context, tenant, report, subscriber))
    return TypedJsonResponse(context.ledger.read(load_combined_state, context.project, recipient))


@router.post("/subscription", operation_id="change_subscription")
def update_subscription(
    scoped_context: SubscriptionAccess, body: SubscriptionChangeBody
) -> TypedJsonResponse[SubscriptionState]:
    """Stop, pause or resume a subscriber's report, or make choices for them. Omitted fields stay as they are."""
    context = scoped_context.context
    subscription = require_subscription(scoped_context, body.tenant, body.report, body.subscriber)
    recipient = find_address_recipient(context, subscription, body.address)
    actor = scoped_context.build_actor(body.reason)
    return TypedJsonResponse(change_subscription(context, recipient, body.change, actor))


@router.post("/subscription/links", operation_id="create_subscriber_links")
def create_links(scoped_context: LinkAccess, body: SubscriptionBody) -> TypedJsonResponse[SubscriberLinks]:
    """Return links to a subscriber's page and archive. Give them only to that subscriber, once they are signed in."""
    subscription = require_subscription(scoped_context, body.tenant, body.report, body.subscriber)
    actor = scoped_context.build_actor(body.reason)
    return TypedJsonResponse(create_subscriber_links(scoped_context.context, subscription, actor))


@router.get("/choices", operation_id="list_choices")
def export_choices(
    request: Request,
    scoped_context: SubscriptionAccess,
    report: BoundedText = "",
    tenant: BoundedText = "",
    after: ChoiceCursorQuery = "",
    limit: PageLimitQuery = 100,
) -> TypedJsonResponse[list[ExportedChoice]]:
    """List the stored choices of all subscribers."""
    query_filter = scoped_context.build_filter(report, tenant)
    page = list_choices(scoped_context.context.ledger, query_filter.tenants, query_filter.report, after, limit)
    return build_paginated_response(request, page)
