"""The subscriber's page, which the link in a mail's footer opens. Its token never expires, so it opens no report.

GET changes nothing, because mail scanners follow links. A POST without a query is RFC 8058's one-click unsubscribe.
"""

from collections.abc import Mapping
from datetime import date, timedelta
from typing import Annotated, Literal
from urllib.parse import parse_qsl

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import HTMLResponse
from msgspec import structs

from console.public.pages import PublicSite, normalize_token
from console.public.request_body import read_limited_body
from core.errors import InvalidRequestError
from delivery.message.tracking import UNSUBSCRIBE_PATH
from delivery.message.unsubscribe_tokens import UnsubscribeTokenCodec
from ledger.db.schema import get_ledger_secret
from ledger.evidence.suppressions import ANY_SUBSCRIBER, Recipient, resolve_recipient
from ledger.models import ChoiceSetting
from operations.evidence.unsubscribe import UnsubscribeAction, apply_unsubscribe_action
from operations.subscriber_page.archive import SIGN_IN_LIFETIME
from operations.subscriber_page.changes import SubscriptionChange, change_subscription, get_pause_date_range
from operations.subscriber_page.errors import InvalidLinkError, InvalidPauseDateError
from operations.subscriber_page.sign_in import send_sign_in_link
from operations.subscriber_page.subscriptions import SubscriptionState, SubscriptionStatus

_MAX_FORM_BYTES = 16 * 1024


def create_subscriptions_router(site: PublicSite) -> APIRouter:
    router, context = APIRouter(prefix=UNSUBSCRIBE_PATH), site.context
    token_codec = UnsubscribeTokenCodec(context.ledger.read(get_ledger_secret))

    def authenticate(request: Request, token: str) -> Recipient:
        if not (recipient := token_codec.decode_token(normalize_token(token))):
            raise InvalidLinkError("The token is not that of a subscriber's page.")
        site.get_viewer(request).page_url = site.build_path(UNSUBSCRIBE_PATH, token_codec.encode_token(recipient))
        return context.ledger.read(resolve_recipient, recipient)

    @router.api_route("/{token}", methods=["GET", "HEAD"])
    def show_subscriptions(request: Request, token: str) -> HTMLResponse:
        recipient = authenticate(request, token)
        state, now = site.load_state(request, recipient), context.ledger.get_current_time()
        return site.render_page(
            request,
            "subscriptions.html",
            address=recipient.address,
            is_subscriber=recipient.subscriber != ANY_SUBSCRIBER,
            is_all_stopped=state.is_all_stopped,
            subscriptions=state.subscriptions,
            pause_date_ranges={item.report: get_pause_date_range(now, item.timezone) for item in state.subscriptions},
        )

    @router.post("/{token}")
    def submit_form(
        request: Request,
        token: str,
        fields: Annotated[dict[str, str], Depends(_read_form_fields)],
        action: Annotated[UnsubscribeAction, Query(alias="wish")] = UnsubscribeAction.REPORT,
        form: Literal["subscription", "sign-in"] | None = None,
    ) -> HTMLResponse:
        recipient = authenticate(request, token)
        if form == "subscription":
            return _submit_subscription_form(site, request, recipient, fields)
        if form == "sign-in":
            return submit_sign_in_form(site, request, recipient)
        apply_unsubscribe_action(context, recipient, action)
        subscription = site.load_state(request, recipient).subscriptions[0]
        outcome = "stopped_all" if action is UnsubscribeAction.ALL else _get_status_outcome(subscription)
        return _render_result(site, request, subscription, outcome)

    return router


def submit_sign_in_form(site: PublicSite, request: Request, recipient: Recipient) -> HTMLResponse:
    subscription = site.load_state(request, recipient).subscriptions[0]
    with site.source_limiter.acquire_slot((recipient.tenant, recipient.subscriber)):
        send_sign_in_link(site.context, recipient, site.render_template)
    return _render_result(site, request, subscription, "link_sent")


def _submit_subscription_form(
    site: PublicSite, request: Request, link_recipient: Recipient, fields: Mapping[str, str]
) -> HTMLResponse:
    report_id = fields.get("report", link_recipient.report)
    if report_id not in (item.report for item in site.load_state(request, link_recipient).subscriptions):
        raise InvalidLinkError(f"The link is not for the report {report_id!r}.")
    recipient, change = structs.replace(link_recipient, report=report_id), _parse_change(fields)
    if change.choices:
        with site.source_limiter.acquire_slot((recipient.tenant, recipient.subscriber)):
            subscription = change_subscription(site.context, recipient, change)
    else:
        subscription = change_subscription(site.context, recipient, change)
    if report_id == link_recipient.report:
        site.get_viewer(request).locale = subscription.locale
    return _render_result(site, request, subscription, _get_status_outcome(subscription) if change.status else "saved")


async def _read_form_fields(request: Request) -> dict[str, str]:
    return dict(parse_qsl((await read_limited_body(request, _MAX_FORM_BYTES)).decode(errors="replace")))


def _parse_change(fields: Mapping[str, str]) -> SubscriptionChange:
    try:
        paused_until = date.fromisoformat(fields["paused_until"].strip()) if "paused_until" in fields else None
    except ValueError:
        raise InvalidPauseDateError("`paused_until` is not a date such as 2026-12-24.") from None
    choices: dict[str, str] = {setting: fields[setting] for setting in ChoiceSetting if setting in fields}
    if (status := fields.get("status")) not in (*SubscriptionStatus, None) or not (status or choices):
        raise InvalidRequestError("The form has neither a valid `status` nor a choice.")
    return SubscriptionChange(
        status=SubscriptionStatus(status) if status else None, paused_until=paused_until, choices=choices
    )


def _get_status_outcome(subscription: SubscriptionState) -> str:
    """Return the prefix of the keys in `words.toml` that say what the recipient will now get."""
    if subscription.status is SubscriptionStatus.STOPPED:
        return "stopped"
    if subscription.is_suppressed:
        return "blocked"
    if subscription.is_mandatory:
        return "required"
    return "paused" if subscription.status is SubscriptionStatus.PAUSED else "resumed"


def _render_result(site: PublicSite, request: Request, subscription: SubscriptionState, outcome: str) -> HTMLResponse:
    minutes = SIGN_IN_LIFETIME // timedelta(minutes=1)
    return site.render_page(request, "result.html", outcome=outcome, subscription=subscription, minutes=minutes)
