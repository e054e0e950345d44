"""Postmark's webhook. It has no signature: the URL that is configured in Postmark carries a basic auth password."""

from base64 import b64decode
from collections.abc import Iterator
from typing import override

import msgspec
from msgspec import Struct, field

from config.settings import RelayProviderSettings
from delivery.evidence.hard_bounce import is_hard_bounce, is_permanent_bounce
from delivery.evidence.webhooks.base import (
    AwareDatetime,
    WebhookAuthenticationError,
    WebhookParser,
    WebhookRequest,
    is_equal_constant_time,
    require_webhook_secret,
)
from delivery.message.tracking import PROVIDER_KEY_FIELD, find_delivery_key
from ledger.models import EvidenceRecord, EvidenceType

_INVALID_ADDRESS_TYPES = ("HardBounce", "BadEmailAddress")
_OTHER_BOUNCE_TYPES = (
    "SoftBounce",
    "Blocked",
    "DMARCPolicy",
    "ManuallyDeactivated",
    "SMTPApiError",
    "SpamNotification",
    "VirusNotification",
)
# Keyed by `RecordType`, or by `Type` if the record is a bounce.
_EVIDENCE_TYPES = {
    "Delivery": EvidenceType.DELIVERED,
    "SpamComplaint": EvidenceType.COMPLAINT,
    "AutoResponder": EvidenceType.ACCEPTED,
    "Transient": EvidenceType.DELAY,
    "DnsError": EvidenceType.DELAY,
    **dict.fromkeys((*_INVALID_ADDRESS_TYPES, *_OTHER_BOUNCE_TYPES), EvidenceType.BOUNCE),
}


class _PostmarkEvent(Struct, frozen=True, rename="pascal"):
    record_type: str
    bounce_type: str = field(default="", name="Type")
    email: str | None = None
    recipient: str | None = None
    details: str | None = None
    metadata: dict[str, object] | None = None
    delivered_at: AwareDatetime | None = None
    bounced_at: AwareDatetime | None = None


class PostmarkWebhookParser(WebhookParser[RelayProviderSettings]):
    @override
    def _authenticate_request(self, request: WebhookRequest) -> None:
        password = _parse_basic_auth_password(request.headers.get("authorization", ""))
        if not is_equal_constant_time(password, require_webhook_secret(self._settings.webhook_secret)):
            raise WebhookAuthenticationError("The basic auth password does not match.")

    @override
    def _parse_events(self, request: WebhookRequest) -> Iterator[EvidenceRecord]:
        event = msgspec.json.decode(request.body, type=_PostmarkEvent)
        type_name = event.bounce_type if event.record_type == "Bounce" else event.record_type
        if evidence_type := _EVIDENCE_TYPES.get(type_name):
            detail = event.details or ""
            yield EvidenceRecord(
                event=evidence_type,
                source="Postmark",
                key=find_delivery_key((event.metadata or {}).get(PROVIDER_KEY_FIELD)),
                address=event.email or event.recipient,
                is_hard_bounce=type_name in _INVALID_ADDRESS_TYPES and is_hard_bounce(detail, provider_confirmed=True),
                is_permanent_bounce=evidence_type is EvidenceType.BOUNCE
                and is_permanent_bounce(detail, reported_permanent=type_name in _INVALID_ADDRESS_TYPES),
                detail=detail,
                occurred_at=event.delivered_at or event.bounced_at,
            )


def _parse_basic_auth_password(authorization: str) -> str:
    """Return the password in an Authorization header, or "" if the header is not valid basic auth."""
    scheme, _, credentials = authorization.partition(" ")
    try:
        return b64decode(credentials).decode().partition(":")[2] if scheme.lower() == "basic" else ""
    except ValueError:
        return ""
