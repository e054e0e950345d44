"""The generic webhook: reportfan's own JSON format, signed according to the Standard Webhooks specification."""

from collections.abc import Iterator
from typing import Annotated, override

import msgspec
from msgspec import Meta, Struct, field
from standardwebhooks import Webhook, WebhookVerificationError

from config.settings import EvidenceSettings
from delivery.evidence.hard_bounce import is_permanent_bounce
from delivery.evidence.webhooks.base import (
    AwareDatetime,
    WebhookAuthenticationError,
    WebhookParser,
    WebhookRequest,
    WebhookUnavailableError,
    require_webhook_secret,
)
from delivery.message.tracking import find_delivery_key
from delivery.message.webhook_secrets import decode_webhook_secret
from ledger.models import EvidenceRecord, EvidenceType


class _GenericEvent(Struct, frozen=True, forbid_unknown_fields=True):
    key: str
    event: EvidenceType
    recipient: str | None = None
    is_hard_bounce: bool = field(default=False, name="hard")
    occurred_at: AwareDatetime | None = field(default=None, name="at")
    detail: str = ""
    source: Annotated[str, Meta(min_length=1, max_length=100)] = "a webhook"

    def __post_init__(self) -> None:
        if not find_delivery_key(self.key):
            raise ValueError("`key` is neither a delivery's key nor its Message-ID")
        if self.is_hard_bounce and not (self.event is EvidenceType.BOUNCE and self.recipient):
            raise ValueError("only a bounce with a `recipient` can be `hard`")


class GenericWebhookParser(WebhookParser[EvidenceSettings]):
    @override
    def _authenticate_request(self, request: WebhookRequest) -> None:
        verifier = Webhook(_decode_signing_key(require_webhook_secret(self._settings.webhook_secret)))
        try:
            verifier.verify(request.body, dict(request.headers), json_parse=False)
        except WebhookVerificationError as error:
            raise WebhookAuthenticationError(f"Standard Webhooks verification failed: {error}.") from None

    @override
    def _parse_events(self, request: WebhookRequest) -> Iterator[EvidenceRecord]:
        payload = msgspec.json.decode(request.body, type=_GenericEvent | list[_GenericEvent])
        for event in payload if isinstance(payload, list) else [payload]:
            yield EvidenceRecord(
                event=event.event,
                source=event.source,
                key=find_delivery_key(event.key),
                address=event.recipient,
                is_hard_bounce=event.is_hard_bounce,
                is_permanent_bounce=event.event is EvidenceType.BOUNCE and is_permanent_bounce(event.detail),
                detail=event.detail,
                occurred_at=event.occurred_at,
            )


def _decode_signing_key(secret: str) -> bytes:
    try:
        return decode_webhook_secret(secret)
    except ValueError as error:
        raise WebhookUnavailableError(f"`evidence.webhook_secret` {error}.") from None
