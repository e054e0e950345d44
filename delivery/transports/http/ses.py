"""Amazon SES API v2. The AWS SDK supplies the endpoint, the credentials and the signature, but does not send."""

import asyncio
import re
from collections.abc import Collection
from typing import Any, override

import httpx2
import msgspec
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest

from config.settings import RelaySettings
from core.text import sanitize_text
from delivery.message.headers import MessageHeader
from delivery.message.mime import MimeMessage
from delivery.message.tracking import PROVIDER_KEY_FIELD
from delivery.transports.aws import AwsClientProvider
from delivery.transports.base import SendResult, SendStatus, build_outage_result, check_message_size
from delivery.transports.http.base import HttpTransport
from delivery.transports.http.responses import HttpResponse, classify_status
from ledger.db.connection import Ledger
from ledger.models import UnsentCause

_MAX_MESSAGE_BYTES = 40 * 2**20
_ACCOUNT_ERROR_CODES = frozenset(
    {
        "AccountSuspendedException",
        "ExpiredTokenException",
        "IncompleteSignature",
        "LimitExceededException",
        "MailFromDomainNotVerifiedException",
        "RequestExpired",
        "SendingPausedException",
    }
)
_DAILY_QUOTA_PATTERN = re.compile(r"daily message quota", re.IGNORECASE)


class SesTransport(HttpTransport):
    def __init__(self, relay: RelaySettings, ledger: Ledger | None) -> None:
        super().__init__(relay)
        self._relay = relay
        self._client_provider = AwsClientProvider("sesv2", relay, relay.api_url)
        self._credentials_lock = asyncio.Lock()  # a slow credential source must not occupy every thread

    @override
    async def load_credentials(self) -> tuple[Any, Any]:
        async with self._credentials_lock:
            return await asyncio.to_thread(self._client_provider.get_client)

    @override
    async def build_request(self, message: MimeMessage) -> httpx2.Request | SendResult:
        if rejection := check_message_size(message, _MAX_MESSAGE_BYTES):
            return rejection
        if not message.recipient.isascii():
            reason = "The address is not ASCII, which Amazon SES does not support."
            return SendResult(SendStatus.REJECTED, reason, unsupported_cause=UnsentCause.REFUSED)
        # `FromEmailAddress` is omitted, because it would replace the display name in `From`.
        parameters: dict[str, object] = {
            "Destination": {"ToAddresses": [message.recipient]},
            "Content": {"Raw": {"Data": message.content}},
        }
        header = MessageHeader(message.content)
        if "x-ses-message-tags" in header.fields:  # it is a delivery, not a test mail or an alert
            parameters["EmailTags"] = [{"Name": PROVIDER_KEY_FIELD, "Value": header.get_value("x-reportfan-key")}]
            if self._relay.configuration_set:
                parameters["ConfigurationSetName"] = self._relay.configuration_set
            if self._relay.return_path:
                parameters["FeedbackForwardingEmailAddress"] = message.sender
        return await self._sign_request("POST", "/v2/email/outbound-emails", msgspec.json.encode(parameters))

    @override
    def classify_response(self, response: HttpResponse) -> SendResult:
        if response.is_success:
            message_id = response.get_json_string("MessageId")
            reason = response.describe(f"message id {message_id}")
            return SendResult(SendStatus.ACCEPTED, reason, provider_message_id=sanitize_text(message_id))
        code, message = _get_error_code(response), response.get_json_string("message")
        message = message or response.get_json_string("Message")
        reason = response.describe(code, message)
        # In the sandbox, "not verified" may refer to the recipient, so it is not independent of the message.
        if code == "MessageRejected" and "not verified" in message:
            return SendResult(SendStatus.OUTAGE, reason)
        if code in _ACCOUNT_ERROR_CODES or _DAILY_QUOTA_PATTERN.search(message):
            return build_outage_result(reason)
        if code == "ThrottlingException":
            return SendResult(SendStatus.THROTTLED, reason, is_message_independent=True)
        return classify_status(response, reason)

    @override
    async def check_access(self, senders: Collection[str]) -> list[SendResult]:
        response = await self.send_probe(await self._sign_request("GET", "/v2/email/account", b""))
        if isinstance(response, SendResult):
            return [response]
        if _get_error_code(response) == "AccessDeniedException":
            reason = "The credentials are valid, but lack `ses:GetAccount`, so the account's state is not verified."
            return [SendResult(SendStatus.DEFERRED, reason)]
        if not response.is_success:
            return [self.classify_response(response)]
        if response.get_json_value("SendingEnabled") is False:
            return [build_outage_result("Sending is disabled for this Amazon SES account and region.")]
        if response.get_json_value("ProductionAccessEnabled") is False:
            reason = "The Amazon SES account is in the sandbox, so it can send only to verified addresses."
            return [SendResult(SendStatus.DEFERRED, reason)]
        return [SendResult(SendStatus.ACCEPTED, "Amazon SES accepts the credentials")]

    async def _sign_request(self, method: str, path: str, body: bytes) -> httpx2.Request:
        client, credentials = await self.load_credentials()
        url = client.meta.endpoint_url.rstrip("/") + path
        request = AWSRequest(method, url, headers={"Content-Type": "application/json"}, data=body)
        SigV4Auth(credentials, client.meta.service_model.signing_name, client.meta.region_name).add_auth(request)
        return httpx2.Request(method, url, headers=dict(request.headers), content=body)


def _get_error_code(response: HttpResponse) -> str:
    """Return the error's name, which the protocol may give a namespace before it or a URL after it."""
    code = response.headers.get("X-Amzn-ErrorType") or response.get_json_string("__type")
    return code.partition(":")[0].rpartition("#")[2]
