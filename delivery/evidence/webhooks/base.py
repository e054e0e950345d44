"""The base class of webhook parsers, with their request type, errors and shared checks."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from hmac import compare_digest
from http import HTTPStatus
from typing import Annotated

from msgspec import Meta, Struct

from config.fields import Secret
from core.errors import ReportfanError
from ledger.models import EvidenceRecord

AwareDatetime = Annotated[datetime, Meta(tz=True)]
UnixTime = Annotated[float, Meta(ge=0, le=1e10)]


class WebhookRequest(Struct, frozen=True, kw_only=True):
    headers: Mapping[str, str]  # keyed by lowercase name
    body: bytes
    received_at: datetime


class WebhookAuthenticationError(ReportfanError):
    """The request does not come from the configured provider. The message is safe to return to the client."""

    http_status = HTTPStatus.UNAUTHORIZED


class WebhookUnavailableError(ReportfanError):
    """The request cannot be authenticated at present, so the provider should retry. The message is for the log."""

    http_status = HTTPStatus.SERVICE_UNAVAILABLE


class WebhookTooEarlyError(ReportfanError):
    """An event may be about a mail whose outcome is not recorded yet, so the provider should retry."""

    http_status = HTTPStatus.SERVICE_UNAVAILABLE


class WebhookParser[SettingsT](ABC):
    """Authenticates and parses one provider's requests. Add each subclass to `registry.PROVIDER_PARSERS`."""

    def __init__(self, settings: SettingsT) -> None:
        self._settings = settings

    def parse_request(self, request: WebhookRequest) -> list[EvidenceRecord]:
        """Return the evidence in `request`.

        Raise `WebhookAuthenticationError`, `WebhookUnavailableError`, or `msgspec.DecodeError` for an invalid body.
        """
        self._authenticate_request(request)
        return list(self._parse_events(request))

    @abstractmethod
    def _authenticate_request(self, request: WebhookRequest) -> None:
        """Raise `WebhookAuthenticationError` unless `request` comes from the provider."""

    @abstractmethod
    def _parse_events(self, request: WebhookRequest) -> Iterator[EvidenceRecord]:
        """Yield the evidence in an authenticated request, and skip event types that are not evidence."""


def require_webhook_secret(secret: Secret | None) -> str:
    """Return the secret's value. An empty one, as from a file that is being rewritten, would authenticate anyone."""
    if value := secret and secret.get_secret_value():
        return value
    raise WebhookUnavailableError("`webhook_secret` is empty.")


def is_equal_constant_time(actual: str, expected: str) -> bool:
    return compare_digest(actual.encode(errors="replace"), expected.encode(errors="replace"))


def convert_unix_time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
