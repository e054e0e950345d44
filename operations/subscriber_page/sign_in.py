"""Mailing a sign-in link. It goes to the subscriber's current address, never to whoever asked for it."""

import asyncio
from collections.abc import Callable, Mapping
from datetime import timedelta
from secrets import token_bytes

from core.errors import DataError
from delivery.message.mime import MessageBuilder
from delivery.transports.registry import create_transport
from ledger.evidence.suppressions import Recipient
from ledger.subscribers.request_limits import try_record_request
from operations.context import AppContext
from operations.subscriber_page.archive import SIGN_IN_LIFETIME, build_archive_url, create_archive_grant
from operations.subscriber_page.errors import ArchiveUnavailableError, RateLimitError
from operations.subscriber_page.subscriptions import load_subscription_state
from operations.subscriber_page.tenants import build_brand, load_tenant
from reports.models.mail import RenderedMail

SIGN_IN_LIMITS = {timedelta(hours=1): 3, timedelta(days=1): 10}

_KEY_BYTES = 32

type TemplateRenderer = Callable[[str, str, Mapping[str, object]], str]  # see `PageTheme.render_template`


def send_sign_in_link(context: AppContext, recipient: Recipient, render_template: TemplateRenderer) -> None:
    """Raise `RateLimitError`, `ArchiveUnavailableError`, or `DataError` if a source or the relay fails."""
    project, ledger = context.project, context.ledger
    if not ledger.write(try_record_request, ("sign-in", recipient.tenant, recipient.subscriber), SIGN_IN_LIMITS):
        raise RateLimitError("Too many sign-in links have been requested for this subscriber.")
    grant = create_archive_grant(context, recipient)
    state = ledger.read(load_subscription_state, project, grant.recipient)
    mail_settings = project.settings.mail
    if state.is_suppressed or mail_settings.is_address_blocked(grant.address):
        raise ArchiveUnavailableError("The subscriber's address is suppressed, or is not in `mail.allow_domains`.")
    tenant = ledger.read(load_tenant, project, grant.tenant)
    if tenant.error:
        raise DataError(tenant.error)

    variables = {
        "tenant": build_brand(project, tenant),
        "url": build_archive_url(context, grant),
        "minutes": SIGN_IN_LIFETIME // timedelta(minutes=1),
    }
    subject, _, text = render_template("sign_in_mail.txt", state.locale, variables).partition("\n")
    mail = RenderedMail(
        subscriber_name="",
        subject=subject,
        text=text.lstrip(),
        html=render_template("sign_in_mail.html", state.locale, variables),
    )
    builder = MessageBuilder(
        tenant.get_sender(project.settings), tenant.fields.get("reply_to") or mail_settings.reply_to
    )
    date_header = ledger.get_current_time().replace(microsecond=0)
    message = builder.build_message(
        mail, token_bytes(_KEY_BYTES), mail_settings.redirect_to or grant.address, date_header
    )
    relay = project.settings.all_relays[tenant.relay]
    result = asyncio.run(create_transport(relay, project.settings, ledger).send_message(message))
    if not result.is_success:
        raise DataError(f"The relay {tenant.relay} did not accept the sign-in mail: {result}")
