"""A webhook, signed according to the Standard Webhooks specification. Its `webhook-id` is the delivery's key."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import override

import httpx2
from standardwebhooks import Webhook

from core.errors import ProjectError
from delivery.message.webhook_secrets import decode_webhook_secret
from delivery.payloads.models import Payload
from delivery.transports.base import SendResult, SendStatus
from delivery.transports.http.destination import HttpDestinationTransport
from delivery.transports.http.responses import HttpResponse, classify_status


class WebhookTransport(HttpDestinationTransport):
    @override
    async def load_credentials(self) -> Webhook:
        assert self.destination.secret
        await super().load_credentials()
        try:
            return Webhook(decode_webhook_secret(self.destination.secret.get_secret_value()))
        except ValueError as error:
            raise ProjectError(f"`secret` {error}.") from None

    @override
    async def build_request(self, message: Payload) -> httpx2.Request:
        signer, now = await self.load_credentials(), datetime.now(UTC)
        request = self.build_json_request("POST", message.body)
        request.headers["webhook-id"] = message.key.hex()
        request.headers["webhook-timestamp"] = str(int(now.timestamp()))
        request.headers["webhook-signature"] = signer.sign(message.key.hex(), now, message.body)
        return request

    @override
    def classify_response(self, response: HttpResponse) -> SendResult:
        reason = response.describe()  # the body is not stored, because an error page may quote the URL
        # By the specification, these ask for a retry, which the receiver recognizes by its id.
        if response.status_code == 500:
            return SendResult(SendStatus.DEFERRED, reason, similarity_key=reason)
        if response.status_code == 502:
            return SendResult(SendStatus.OUTAGE, reason)
        return classify_status(response, reason)

    @override
    async def check_access(self, senders: Collection[str]) -> list[SendResult]:
        response = await self.send_probe(self.build_json_request("OPTIONS", b""))
        if isinstance(response, SendResult):
            return [response]
        is_route_found = response.is_success or response.status_code == 405
        reason = f"The server answers OPTIONS with {response.describe()}. Only a delivery can verify the secret."
        return [SendResult(SendStatus.ACCEPTED if is_route_found else SendStatus.DEFERRED, reason)]
