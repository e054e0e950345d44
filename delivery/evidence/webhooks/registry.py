"""Select the parser for a webhook from the project's settings."""

from collections.abc import Mapping
from typing import Any

from config.settings import RelayProviderSettings, Settings
from delivery.evidence.webhooks.base import WebhookParser
from delivery.evidence.webhooks.generic import GenericWebhookParser
from delivery.evidence.webhooks.mailgun import MailgunWebhookParser
from delivery.evidence.webhooks.postmark import PostmarkWebhookParser
from delivery.evidence.webhooks.sendgrid import SendGridWebhookParser
from delivery.evidence.webhooks.ses import SesWebhookParser

# Keyed by a relay's `provider` setting.
PROVIDER_PARSERS: Mapping[str, type[WebhookParser[RelayProviderSettings]]] = {
    "mailgun": MailgunWebhookParser,
    "postmark": PostmarkWebhookParser,
    "sendgrid": SendGridWebhookParser,
    "ses": SesWebhookParser,
}


def create_webhook_parser(settings: Settings, relay_name: str | None) -> WebhookParser[Any] | None:
    """Return the relay's parser, or the generic one if `relay_name` is None. Return None if it is not configured."""
    if relay_name is None:
        return GenericWebhookParser(settings.evidence) if settings.evidence.webhook_secret else None
    relay = settings.all_relays.get(relay_name)
    return PROVIDER_PARSERS[relay.provider](relay) if relay and relay.provider and relay.has_webhook else None
