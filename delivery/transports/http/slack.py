"""Slack's incoming webhooks."""

import re
from collections.abc import Collection
from typing import override

from delivery.transports.base import SendResult, SendStatus
from delivery.transports.http.destination import HttpDestinationTransport
from delivery.transports.http.responses import HttpResponse, classify_status

_ERROR_CODE_PATTERN = re.compile(r"[a-z_]{1,60}")
_EMPTY_MESSAGE_CODES = ("no_text", "invalid_payload", "missing_text_or_fallback_or_attachments")


class SlackTransport(HttpDestinationTransport):
    @override
    def classify_response(self, response: HttpResponse) -> SendResult:
        code = response.text if _ERROR_CODE_PATTERN.fullmatch(response.text) else ""
        return classify_status(response, response.describe(code))

    @override
    async def check_access(self, senders: Collection[str]) -> list[SendResult]:
        """Post an empty message, which Slack rejects as such only if the URL is valid."""
        response = await self.send_probe(self.build_json_request("POST", b"{}"))
        if isinstance(response, SendResult):
            return [response]
        if response.status_code == 400 and response.text in _EMPTY_MESSAGE_CODES:
            return [SendResult(SendStatus.ACCEPTED, "Slack accepts the URL")]
        return [self.classify_response(response)]
