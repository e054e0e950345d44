"""Mailgun's `messages.mime` API."""

import re
from base64 import b64encode
from collections.abc import Collection
from datetime import UTC, datetime
from typing import override

import httpx2
from msgspec import structs

from config.settings import RelaySettings
from delivery.message.mime import MimeMessage
from delivery.transports.base import SendResult, SendStatus, build_outage_result, check_message_size
from delivery.transports.http.base import HttpTransport
from delivery.transports.http.responses import HttpResponse, classify_status, parse_retry_after
from ledger.db.connection import Ledger

_DEFAULT_API_URL = "https://api.mailgun.net"
_MAX_MESSAGE_BYTES = 25 * 2**20
_INVALID_RECIPIENT_PATTERN = re.compile(r"\bto'? parameter is not a valid address")
_ACCOUNT_PATTERN = re.compile(
    r"is not allowed to send|for test purposes only|\bfrom'? parameter is not a valid address"
)
_RECIPIENT_LIMIT_STATUS_CODE = 420  # it is in no standard, and means what 429 does


class MailgunTransport(HttpTransport):
    def __init__(self, relay: RelaySettings, ledger: Ledger | None) -> None:
        super().__init__(relay)
        self._relay = relay

    @override
    async def load_credentials(self) -> dict[str, str]:
        assert self._relay.api_key
        credentials = b64encode(f"api:{self._relay.api_key.get_secret_value()}".encode())
        return {"Authorization": f"Basic {credentials.decode()}"}

    @override
    async def build_request(self, message: MimeMessage) -> httpx2.Request | SendResult:
        return check_message_size(message, _MAX_MESSAGE_BYTES) or httpx2.Request(
            "POST",
            self._build_url(self._get_domain(message.sender)),
            headers=await self.load_credentials(),
            data={"to": message.recipient},
            files={"message": ("message.mime", message.content, "application/octet-stream")},
        )

    @override
    def classify_response(self, response: HttpResponse) -> SendResult:
        if response.is_success:
            return classify_status(response, response.describe(f"message id {response.get_json_string('id')}"))
        message = response.get_json_string("message") or response.text
        reason = response.describe(message)
        if response.status_code == _RECIPIENT_LIMIT_STATUS_CODE:
            response = structs.replace(response, status_code=429)
        result = classify_status(response, reason)
        if result.status is SendStatus.THROTTLED and not result.retry_after:  # the text has the end of the quota window
            reset_time = message.partition("try again after ")[2]
            return structs.replace(result, retry_after=parse_retry_after(reset_time, datetime.now(UTC)))
        if response.status_code == 400 and _INVALID_RECIPIENT_PATTERN.search(message):
            return SendResult(SendStatus.REJECTED, reason, is_recipient_at_fault=True)
        if response.status_code == 400 and _ACCOUNT_PATTERN.search(message):
            return build_outage_result(reason)
        return result

    @override
    async def check_access(self, senders: Collection[str]) -> list[SendResult]:
        """Post a form with no message to each domain. A key that may only send can call no other endpoint."""
        headers, form = await self.load_credentials(), {"o:testmode": (None, b"yes")}
        requests = {
            domain: httpx2.Request("POST", self._build_url(domain), headers=headers, files=form)
            for domain in sorted(set(map(self._get_domain, senders)))
        }
        return await self.probe_credentials(requests, "Mailgun accepts the key")

    def _get_domain(self, sender: str) -> str:
        return self._relay.domain or sender.rpartition("@")[2]

    def _build_url(self, domain: str) -> str:
        return f"{self._relay.api_url or _DEFAULT_API_URL}/v3/{domain}/messages.mime"
