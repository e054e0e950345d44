"""Mailgun's webhook. Its signature does not cover the event, so each signature is valid for one record and one day."""

import hmac
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import override

import msgspec
from msgspec import Struct, field

from config.settings import RelayProviderSettings
from delivery.evidence.hard_bounce import is_hard_bounce, is_permanent_bounce
from delivery.evidence.webhooks.base import (
    UnixTime,
    WebhookAuthenticationError,
    WebhookParser,
    WebhookRequest,
    convert_unix_time,
    is_equal_constant_time,
    require_webhook_secret,
)
from delivery.message.tracking import PROVIDER_KEY_FIELD, find_delivery_key
from ledger.models import EvidenceRecord, EvidenceType

_TIMESTAMP_TOLERANCE = timedelta(days=1)  # Mailgun retries a failed request for eight hours
_EVIDENCE_TYPES = {
    "accepted": EvidenceType.ACCEPTED,
    "delivered": EvidenceType.DELIVERED,
    "complained": EvidenceType.COMPLAINT,
    "failed": EvidenceType.BOUNCE,
    "rejected": EvidenceType.BOUNCE,
}


class _Signature(Struct, frozen=True):
    timestamp: str | int
    token: str
    digest: str = field(name="signature")

    @property
    def signed_text(self) -> str:
        return f"{self.timestamp}{self.token}"


class _DeliveryStatus(Struct, frozen=True, rename="kebab"):
    code: int | str | None = None
    enhanced_code: str | None = None
    message: str | None = None
    description: str | None = None


class _Message(Struct, frozen=True):
    headers: dict[str, object] | list[object] | None = None


class _MailgunEvent(Struct, frozen=True, rename="kebab"):
    event: str
    timestamp: UnixTime
    recipient: str | None = None
    severity: str | None = None
    user_variables: dict[str, object] | list[object] | None = None
    message: _Message | None = None
    delivery_status: _DeliveryStatus | None = None


class _Payload(Struct, frozen=True, rename="kebab"):
    signature: _Signature
    event_data: _MailgunEvent


_PAYLOAD_DECODER = msgspec.json.Decoder(_Payload, strict=False)


class MailgunWebhookParser(WebhookParser[RelayProviderSettings]):
    @override
    def _authenticate_request(self, request: WebhookRequest) -> None:
        signature = _PAYLOAD_DECODER.decode(request.body).signature
        signing_key = require_webhook_secret(self._settings.webhook_secret).encode()
        expected_digest = hmac.digest(signing_key, signature.signed_text.encode(), "sha256").hex()
        if not is_equal_constant_time(signature.digest, expected_digest):
            raise WebhookAuthenticationError("The signature does not match.")
        _require_recent_timestamp(str(signature.timestamp), request.received_at)

    @override
    def _parse_events(self, request: WebhookRequest) -> Iterator[EvidenceRecord]:
        payload = _PAYLOAD_DECODER.decode(request.body)
        event, status = payload.event_data, payload.event_data.delivery_status or _DeliveryStatus()
        evidence_type = EvidenceType.DELAY if event.severity == "temporary" else _EVIDENCE_TYPES.get(event.event)
        if not evidence_type:
            return
        message_id = _get_member(event.message and event.message.headers, "message-id")
        is_bounce, status_code = evidence_type is EvidenceType.BOUNCE, status.enhanced_code or ""
        detail = status.message or status.description or ""
        yield EvidenceRecord(
            event=evidence_type,
            source="Mailgun",
            key=find_delivery_key(_get_member(event.user_variables, PROVIDER_KEY_FIELD), message_id),
            address=event.recipient,
            is_hard_bounce=is_bounce and is_hard_bounce(detail, status_code),
            is_permanent_bounce=is_bounce and is_permanent_bounce(f"{status.code or ''} {detail}", status_code),
            detail=detail,
            occurred_at=convert_unix_time(event.timestamp),
            nonce=payload.signature.signed_text,
        )


def _get_member(json_object: object, name: str) -> object:
    """Return the member `name`, or None. Mailgun may encode an empty object as a list or as null."""
    return json_object.get(name) if isinstance(json_object, dict) else None


def _require_recent_timestamp(timestamp: str, now: datetime) -> None:
    tolerance_seconds = _TIMESTAMP_TOLERANCE.total_seconds()
    if not (timestamp.isdecimal() and abs(float(timestamp) - now.timestamp()) <= tolerance_seconds):
        raise WebhookAuthenticationError(
            f"Signature timestamp {timestamp[:20]!r} is not within {tolerance_seconds:.0f} s of the server time."
        )
