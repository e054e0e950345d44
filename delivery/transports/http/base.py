"""The two phases of the send protocol over HTTP/1.1.

Preparing connects, and writes the request without the last byte of its body. Committing writes that byte, as SMTP
writes the final dot. A server cannot process an incomplete body, so every earlier failure is safe to retry. The client
never repeats a request and follows no redirect.
"""

import asyncio
import ssl
from abc import abstractmethod
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, suppress
from functools import cached_property
from time import monotonic
from typing import override

import httpx2
from msgspec import structs

from config.dispatch import DispatchSettings
from core.errors import ProjectError
from core.text import sanitize_text
from delivery.message.mime import MimeMessage
from delivery.transports.base import (
    Connection,
    CredentialsError,
    SendResult,
    SendStatus,
    Transport,
    build_outage_result,
)
from delivery.transports.http.responses import HttpResponse

_MAX_CONNECT_TIMEOUT_SECONDS = 30
# After this long, the server may have closed the connection unnoticed, which would make the outcome unknown.
_MAX_PREPARED_SECONDS = 10
_BODY_TIMEOUT_SECONDS = 5
# If a worker is suspended past `reply_timeout`, the response may have arrived meanwhile, and only needs to be read.
_RESPONSE_GRACE_SECONDS = 0.5
_MAX_RESPONSE_BYTES = 65_536
_NETWORK_ERRORS = (httpx2.HTTPError, OSError)  # `OSError` includes `TimeoutError` and `ssl.SSLError`
_SETUP_ERRORS = (ProjectError, CredentialsError, httpx2.InvalidURL)


class HttpTransport[M = MimeMessage](Transport[M]):
    """A service that takes a message in one request. A subclass builds that request and interprets the response."""

    def __init__(self, settings: DispatchSettings) -> None:
        self._dispatch_settings = settings

    @abstractmethod
    async def build_request(self, message: M) -> httpx2.Request | SendResult:
        """Return the authenticated request, or a rejection if the service cannot take `message`.

        Raise `ProjectError` or `CredentialsError` if the credentials are unavailable.
        """

    @abstractmethod
    def classify_response(self, response: HttpResponse) -> SendResult:
        """Return the result of the request that `build_request` returned."""

    @abstractmethod
    async def load_credentials(self) -> object:
        """Return the current credentials, or raise as `build_request` does."""

    @override
    async def open_connection(self) -> Connection[M] | SendResult:
        try:
            await self.load_credentials()
            return _HttpConnection(self, self._create_client(), self._dispatch_settings)
        except _SETUP_ERRORS as error:
            return _build_setup_failure(error)

    async def send_probe(self, request: httpx2.Request) -> HttpResponse | SendResult:
        """Send a request that delivers nothing, for `check_access`. Return the response, or the failure."""
        try:
            async with self._create_client() as client, asyncio.timeout(_MAX_CONNECT_TIMEOUT_SECONDS):
                return await _fetch_response(client, request)
        except _NETWORK_ERRORS as error:
            return build_outage_result(_describe_network_error(request, error))

    async def probe_credentials(
        self, requests_by_scope: Mapping[str, httpx2.Request], success_text: str
    ) -> list[SendResult]:
        """Send a request with an invalid body for each mailbox or domain, until one gets no response.

        A service that rejects the body has accepted the credentials.
        """
        results = []
        for scope, request in requests_by_scope.items():
            response = await self.send_probe(request)
            if isinstance(response, SendResult):
                return [response]
            result = self.classify_response(response)
            if response.status_code == 400 and result.status is SendStatus.REJECTED:
                results.append(SendResult(SendStatus.ACCEPTED, f"{success_text} for {scope}"))
            else:
                results.append(structs.replace(result, reason=f"{scope}: {result}"))
        return results

    def _create_client(self) -> httpx2.AsyncClient:
        timeout_seconds = self._dispatch_settings.timeout.total_seconds()
        connect_seconds = min(timeout_seconds, _MAX_CONNECT_TIMEOUT_SECONDS)
        return httpx2.AsyncClient(
            verify=self._tls_context, timeout=httpx2.Timeout(timeout_seconds, connect=connect_seconds, read=None)
        )

    @cached_property
    def _tls_context(self) -> ssl.SSLContext:
        ca_file = self._dispatch_settings.ca_file
        try:
            return ssl.create_default_context(cafile=ca_file) if ca_file else httpx2.create_ssl_context()
        except OSError as error:
            raise ProjectError(f"`ca_file` {ca_file} cannot be loaded: {error.strerror}.") from error


class _HeldRequest:
    """A request in progress, whose last byte is written only after `release_last_byte`."""

    def __init__(self, client: httpx2.AsyncClient, request: httpx2.Request) -> None:
        self.request = request
        self._held_event = asyncio.Event()
        self._release_event = asyncio.Event()
        self.held_at = float("inf")
        body = self._stream_body(request.read())
        streamed_request = client.build_request(request.method, request.url, headers=request.headers, content=body)
        self.response_task = asyncio.create_task(_fetch_response(client, streamed_request))
        self.response_task.add_done_callback(lambda _: self._held_event.set())

    async def wait_until_held(self) -> None:
        """Wait until all but the last byte are written, or the request has ended."""
        await self._held_event.wait()

    def release_last_byte(self) -> None:
        self._release_event.set()

    async def _stream_body(self, body: bytes) -> AsyncIterator[bytes]:
        # A multipart body is complete before its final line break, so that is held together with the byte before it.
        held_index = len(body.rstrip(b"\r\n")) - 1
        yield body[:held_index]
        self.held_at = monotonic()
        self._held_event.set()
        await self._release_event.wait()
        yield body[held_index:]


class _HttpConnection[M](Connection[M]):
    """One client, which keeps one TCP connection alive between messages."""

    def __init__(self, transport: HttpTransport[M], client: httpx2.AsyncClient, settings: DispatchSettings) -> None:
        self._transport = transport
        self._client = client
        self._settings = settings
        self._held_request: _HeldRequest | None = None
        self._close_task: asyncio.Task[None] | None = None

    @property
    @override
    def is_open(self) -> bool:
        return not self._close_task

    @override
    async def prepare_message(self, message: M) -> SendResult | None:
        try:
            request = await self._transport.build_request(message)
        except _SETUP_ERRORS as error:
            return _build_setup_failure(error)
        if isinstance(request, SendResult):
            return request
        held = self._held_request = _HeldRequest(self._client, request)
        try:
            async with asyncio.timeout(self._settings.timeout.total_seconds()):
                await held.wait_until_held()
            if not held.response_task.done():
                return None
            response = held.response_task.result()
        except _NETWORK_ERRORS as error:
            self.abort()
            is_connect_error = isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError)
            return SendResult(
                SendStatus.OUTAGE,
                _describe_network_error(request, error),
                is_message_independent=is_connect_error,
                is_connection_stale=not is_connect_error,
            )
        result = self._transport.classify_response(response)
        if result.status in (SendStatus.ACCEPTED, SendStatus.UNKNOWN):
            return SendResult(SendStatus.OUTAGE, response.describe("before the request was complete"))
        return result

    @override
    async def commit_message(self, message: M, next_message: M | None) -> SendResult:
        held = self._held_request
        assert held
        if monotonic() - held.held_at > _MAX_PREPARED_SECONDS:
            self.abort()
            reason = "The request was abandoned before its end, because the ledger was slow."
            return SendResult(SendStatus.OUTAGE, reason, is_connection_stale=True)
        held.release_last_byte()
        try:
            await asyncio.wait([held.response_task], timeout=self._settings.reply_timeout.total_seconds())
            async with asyncio.timeout(_RESPONSE_GRACE_SECONDS):
                response = await held.response_task
        except _NETWORK_ERRORS as error:
            self.abort()
            reason = f"The whole request was written, but no answer came ({type(error).__name__})."
            return SendResult(SendStatus.UNKNOWN, reason)
        self._held_request = None
        return self._transport.classify_response(response)

    @override
    async def close(self) -> None:
        self.abort()
        assert self._close_task
        await self._close_task

    @override
    def abort(self) -> None:
        self._close_task = self._close_task or asyncio.create_task(self._close_client())

    async def _close_client(self) -> None:
        if held := self._held_request:
            held.response_task.cancel()
            await asyncio.gather(held.response_task, return_exceptions=True)
        await self._client.aclose()


async def _fetch_response(client: httpx2.AsyncClient, request: httpx2.Request) -> HttpResponse:
    """Return the response once its status has arrived, with as much of its body as follows in time."""
    body = b""
    async with aclosing(await client.send(request, stream=True)) as response:
        with suppress(*_NETWORK_ERRORS):
            async with asyncio.timeout(_BODY_TIMEOUT_SECONDS), aclosing(response.aiter_bytes()) as chunks:
                async for chunk in chunks:
                    if len(body := body + chunk) > _MAX_RESPONSE_BYTES:
                        break
    return HttpResponse(response.status_code, response.headers, body[:_MAX_RESPONSE_BYTES].decode(errors="replace"))


def _build_setup_failure(error: Exception) -> SendResult:
    return build_outage_result("The URL is invalid." if isinstance(error, httpx2.InvalidURL) else str(error))


def _describe_network_error(request: httpx2.Request, error: Exception) -> str:
    """Name only the host, because the rest of a URL may be a secret. A protocol error may quote a header."""
    detail = str(error) if isinstance(error, httpx2.NetworkError | OSError) else ""
    return sanitize_text(f"No connection to {request.url.netloc.decode()}: {detail or type(error).__name__}")
