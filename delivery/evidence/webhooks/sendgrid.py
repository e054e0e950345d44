"""SendGrid's signed Event Webhook."""

import logging
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from typing import override

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from msgspec import Struct, field

from config.settings import RelayProviderSettings
from delivery.evidence.hard_bounce import is_hard_bounce, is_permanent_bounce
from delivery.evidence.webhooks.base import (
    UnixTime,
    WebhookAuthenticationError,
    WebhookParser,
    WebhookRequest,
    WebhookUnavailableError,
    convert_unix_time,
    require_webhook_secret,
)
from delivery.message.tracking import PROVIDER_KEY_FIELD, find_delivery_key
from ledger.models import EvidenceRecord, EvidenceType

log = logging.getLogger("reportfan.evidence")

_EVIDENCE_TYPES = {
    "processed": EvidenceType.ACCEPTED,
    "deferred": EvidenceType.DELAY,
    "delivered": EvidenceType.DELIVERED,
    "spamreport": EvidenceType.COMPLAINT,
    "bounce": EvidenceType.BOUNCE,
    "dropped": EvidenceType.BOUNCE,
}


class _SendGridEvent(Struct, frozen=True):
    event: str
    timestamp: UnixTime
    email: str | None = None
    key: object = field(default=None, name=PROVIDER_KEY_FIELD)
    message_id: object = field(default=None, name="smtp-id")
    bounce_type: object = field(default=None, name="type")
    status: str | None = None
    reason: str | None = None
    response: str | None = None
    bounce_classification: str | None = None


class SendGridWebhookParser(WebhookParser[RelayProviderSettings]):
    @override
    def _authenticate_request(self, request: WebhookRequest) -> None:
        # The timestamp's age is not checked: the signature covers the body, so a replay only repeats its records.
        public_key = _load_public_key(require_webhook_secret(self._settings.webhook_secret))
        signature = request.headers.get("x-twilio-email-event-webhook-signature", "")
        timestamp = request.headers.get("x-twilio-email-event-webhook-timestamp", "")
        try:
            public_key.verify(b64decode(signature), timestamp.encode() + request.body, ec.ECDSA(hashes.SHA256()))
        except InvalidSignature, ValueError:
            raise WebhookAuthenticationError("The signature does not match.") from None

    @override
    def _parse_events(self, request: WebhookRequest) -> Iterator[EvidenceRecord]:
        for event in _decode_events(request.body):
            if not (evidence_type := _EVIDENCE_TYPES.get(event.event)):
                continue
            detail = event.reason or event.response or ""
            is_rejection = event.event == "bounce" and event.bounce_type != "blocked"
            is_confirmed = event.bounce_classification == "Invalid Address"
            is_hard = is_rejection and is_hard_bounce(detail, event.status or "", provider_confirmed=is_confirmed)
            yield EvidenceRecord(
                event=evidence_type,
                source="SendGrid",
                key=find_delivery_key(event.key, event.message_id),
                address=event.email,
                is_hard_bounce=is_hard,
                is_permanent_bounce=event.event == "bounce" and is_permanent_bounce(detail, event.status or ""),
                detail=detail,
                occurred_at=convert_unix_time(event.timestamp),
            )


def _decode_events(body: bytes) -> Iterator[_SendGridEvent]:
    """Yield the valid events of a batch, so that an invalid one does not cause the loss of the others.

    Custom arguments are top-level fields, so in another application's event any field may have any type.
    """
    for fields in msgspec.json.decode(body, type=list[dict[str, object]]):
        try:
            yield msgspec.convert(fields, _SendGridEvent, strict=False)
        except msgspec.ValidationError as error:
            if key := find_delivery_key(fields.get(PROVIDER_KEY_FIELD)):
                log.warning("webhook event skipped", extra={"key": key.hex(), "reason": str(error)})


def _load_public_key(encoded_key: str) -> ec.EllipticCurvePublicKey:
    with suppress(ValueError):
        public_key = serialization.load_der_public_key(b64decode(encoded_key))
        if isinstance(public_key, ec.EllipticCurvePublicKey):
            return public_key
    raise WebhookUnavailableError("`webhook_secret` is not the verification key that SendGrid shows.")
