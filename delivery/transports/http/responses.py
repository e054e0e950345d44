"""HTTP responses, and what their status codes mean for every service."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from functools import reduce
from operator import getitem

import httpx2
import msgspec
from msgspec import Struct

from delivery.transports.base import SendResult, SendStatus, build_outage_result
from ledger.models import UnsentCause

_MAX_RETRY_AFTER = timedelta(days=1)
_MAX_DETAIL_LENGTH = 400
_ACCOUNT_STATUS_CODES = frozenset({401, 402, 403, 404, 405, 407, 410})


class HttpResponse(Struct, frozen=True):
    status_code: int
    headers: httpx2.Headers
    text: str  # the start of the body

    @property
    def is_success(self) -> bool:
        return 200 <= self.status_code < 300

    def get_json_value(self, *path: str) -> object:
        """Return the value at `path` in a JSON body, or None if there is none."""
        try:
            return reduce(getitem, path, msgspec.json.decode(self.text))
        except msgspec.DecodeError, LookupError, TypeError:
            return None

    def get_json_string(self, *path: str) -> str:
        value = self.get_json_value(*path)
        return value if isinstance(value, str) else ""

    def describe(self, *details: str) -> str:
        """Return the status code and the non-empty `details` as one line that can be stored."""
        detail = " ".join(": ".join(filter(None, details)).replace("\0", " ").split())
        return f"HTTP {self.status_code} {detail[:_MAX_DETAIL_LENGTH]}".strip()


def classify_status(response: HttpResponse, reason: str) -> SendResult:
    """Return the result that the status code alone implies. A service's own error codes take precedence."""
    code = response.status_code
    if response.is_success:
        return SendResult(SendStatus.ACCEPTED, reason)
    retry_after = parse_retry_after(response.headers.get("Retry-After", ""), datetime.now(UTC))
    if code == 429 or (code == 503 and retry_after):
        return SendResult(SendStatus.THROTTLED, reason, is_message_independent=True, retry_after=retry_after)
    if code < 400 or code == 503 or code in _ACCOUNT_STATUS_CODES:
        return build_outage_result(reason)
    if code == 408:
        return SendResult(SendStatus.OUTAGE, reason, is_connection_stale=True)
    if code == 413:
        return SendResult(SendStatus.REJECTED, reason, unsupported_cause=UnsentCause.SIZE)
    if code < 500:
        return SendResult(SendStatus.REJECTED, reason, similarity_key=f"HTTP {code}")
    # A gateway's error or an internal one can follow the processing, as Microsoft Graph's 504 is known to.
    return SendResult(SendStatus.UNKNOWN, f"The whole request was sent, and may have been processed: {reason}")


def parse_retry_after(text: str, now: datetime) -> timedelta | None:
    """Return the delay in `text`, which has seconds or an HTTP date, or None if it is invalid or has passed."""
    with suppress(ValueError, TypeError, OverflowError):
        delay = timedelta(seconds=int(text)) if text.isdecimal() else parsedate_to_datetime(text) - now
        if delay > timedelta():
            return min(delay, _MAX_RETRY_AFTER)
    return None
