"""The form by which support changes a subscription at the subscriber's request."""

from datetime import date
from typing import Annotated

from fastapi import Form, Response

from console.web.auth import SubscriptionAccess, create_authorized_router
from console.web.parameters import FormText
from console.web.templating import build_redirect, build_url
from operations.subscriber_page.audience import find_address_recipient
from operations.subscriber_page.changes import SubscriptionChange, change_subscription
from operations.subscriber_page.subscriptions import SubscriptionStatus
from operations.subscriber_page.support import require_subscription

router = create_authorized_router("/subscriber")


@router.post("/subscription")
def update_subscription(
    scoped_context: SubscriptionAccess,
    tenant: FormText,
    report: FormText,
    subscriber: FormText,
    status: Annotated[SubscriptionStatus | None, Form()] = None,
    paused_until: Annotated[date | None, Form()] = None,
    address: FormText = "",
    every: FormText = "",
    at: FormText = "",
    timezone: FormText = "",
    locale: FormText = "",
    reason: FormText = "",
) -> Response:
    context = scoped_context.context
    subscription = require_subscription(scoped_context, tenant, report, subscriber)
    recipient = find_address_recipient(context, subscription, address)
    values = {"every": every, "at": at, "timezone": timezone, "locale": locale}
    change = SubscriptionChange(
        status=status, paused_until=paused_until, choices={name: value for name, value in values.items() if value}
    )
    change_subscription(context, recipient, change, scoped_context.build_actor(reason))
    url = build_url("/subscriber", tenant=recipient.tenant, q=recipient.subscriber)
    return build_redirect(url, "The subscription is changed.")
