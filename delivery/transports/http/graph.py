"""Microsoft Graph's `sendMail` action, with a MIME body."""

from collections.abc import Collection
from typing import TYPE_CHECKING, override
from urllib.parse import quote

import httpx2
from msgspec import structs
from pybase64 import b64encode

from config.settings import RelaySettings
from delivery.message.headers import MessageHeader
from delivery.message.mime import MimeMessage
from delivery.transports.base import SendResult, SendStatus, build_outage_result, check_message_size
from delivery.transports.http.base import HttpTransport
from delivery.transports.http.responses import HttpResponse, classify_status
from delivery.transports.oauth import OAuthTokenProvider
from ledger.db.connection import Ledger
from ledger.models import UnsentCause

if TYPE_CHECKING:
    from delivery.transports.azure import AzureTokenProvider

_DEFAULT_API_URL = "https://graph.microsoft.com"
_MAX_MESSAGE_BYTES = 3 * 2**20  # a request may have 4 MB, and base64 adds a third
_ACCOUNT_ERROR_CODES = frozenset(
    {
        "ErrorAccountSuspend",
        "ErrorExceededMessageLimit",
        "ErrorInvalidUser",
        "ErrorMessageSubmissionBlocked",
        "ErrorQuotaExceeded",
        "ErrorSendAsDenied",
        "ErrorSubmissionQuotaExceeded",
    }
)


class GraphTransport(HttpTransport):
    def __init__(self, relay: RelaySettings, ledger: Ledger | None) -> None:
        super().__init__(relay)
        self._mailbox = relay.username
        self._api_url = relay.api_url or _DEFAULT_API_URL
        scope = f"{self._api_url}/.default"
        self._token_provider: OAuthTokenProvider | AzureTokenProvider
        if oauth := relay.oauth:
            self._token_provider = OAuthTokenProvider(oauth.model_copy(update={"scope": oauth.scope or scope}), ledger)
        else:
            from delivery.transports import azure  # it needs an extra

            self._token_provider = azure.AzureTokenProvider(scope)

    @override
    async def load_credentials(self) -> str:
        return await self._token_provider.get_token()

    @override
    async def build_request(self, message: MimeMessage) -> httpx2.Request | SendResult:
        rejection = check_message_size(message, _MAX_MESSAGE_BYTES)
        return rejection or await self._build_send_request(message.sender, b64encode(_restrict_recipients(message)))

    @override
    def classify_response(self, response: HttpResponse) -> SendResult:
        if response.is_success:  # the action returns no message id
            return classify_status(response, response.describe(f"request id {response.headers.get('request-id', '')}"))
        code = response.get_json_string("error", "code")
        reason = response.describe(code, response.get_json_string("error", "message"))
        result = classify_status(response, reason)
        if response.status_code == 401:  # the token may have been revoked, so the retry uses a new one
            self._token_provider.invalidate_token()
            return structs.replace(result, is_connection_stale=True)
        if code in _ACCOUNT_ERROR_CODES:
            return structs.replace(build_outage_result(reason), retry_after=result.retry_after)
        if code == "ErrorInvalidRecipients":
            return SendResult(SendStatus.REJECTED, reason, is_recipient_at_fault=True)
        if code == "ErrorMessageSizeExceeded":
            return SendResult(SendStatus.REJECTED, reason, unsupported_cause=UnsentCause.SIZE)
        return result

    @override
    async def check_access(self, senders: Collection[str]) -> list[SendResult]:
        """Post a body that is not base64 to each mailbox. The permission `Mail.Send` allows no other request."""
        mailboxes = [self._mailbox] if self._mailbox else senders
        requests = {mailbox: await self._build_send_request(mailbox, b"!") for mailbox in mailboxes}
        return await self.probe_credentials(requests, "Microsoft Graph accepts the token")

    async def _build_send_request(self, sender: str, body: bytes) -> httpx2.Request:
        url = f"{self._api_url}/v1.0/users/{quote(self._mailbox or sender, safe='@')}/sendMail"
        headers = {"Authorization": f"Bearer {await self.load_credentials()}", "Content-Type": "text/plain"}
        return httpx2.Request("POST", url, headers=headers, content=body)


def _restrict_recipients(message: MimeMessage) -> bytes:
    """Return the content with only `message.recipient` in its header.

    Graph has no envelope and sends to every address in `To` and `Cc`, but each of those has a delivery of its own.
    """
    header = MessageHeader(message.content)
    header.fields.pop("cc", None)
    if header.get_value("to").count("@") != 1 or header.get_last_address("to") != message.recipient:
        header.fields["to"] = f"To: {message.recipient}\r\n".encode()
    return header.build_content()
