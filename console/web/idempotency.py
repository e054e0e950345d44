"""Handling a request once, however often it is sent and whichever web processes receive it."""

import asyncio
from collections.abc import Awaitable, Callable
from hashlib import sha256

from fastapi import Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from msgspec import Struct, msgpack
from starlette.datastructures import URL
from starlette.exceptions import HTTPException

from core.errors import ConcurrentModificationError, DataError, InvalidRequestError, ProjectError, RenderError
from ledger.admin.idempotency import (
    delete_idempotency_key,
    get_cached_response,
    reserve_idempotency_key,
    store_cached_response,
)
from ledger.db.connection import Ledger

_POLL_INTERVAL_SECONDS = 0.2
_MAX_POLL_COUNT = 300
# After one of these errors the request may be repeated. After any other, part of its work may have been done.
_RETRYABLE_ERRORS = (
    ConcurrentModificationError,
    DataError,
    HTTPException,
    InvalidRequestError,
    ProjectError,
    RenderError,
    RequestValidationError,
)


class _CachedResponse(Struct, frozen=True, kw_only=True, array_like=True):
    status_code: int
    headers: list[tuple[bytes, bytes]]
    body: bytes

    @classmethod
    def from_response(cls, response: Response) -> _CachedResponse:
        return cls(status_code=response.status_code, headers=response.raw_headers, body=bytes(response.body))

    def to_response(self) -> Response:
        response = Response(self.body, self.status_code)
        response.raw_headers = self.headers
        return response


def compute_request_hash(url: URL, body: bytes, *, principal_name: str, idempotency_key: str) -> str:
    """Return the id under which the ledger stores the request. Two requests with the same hash are duplicates."""
    return sha256(msgpack.encode([principal_name, url.path, url.query, idempotency_key, body])).hexdigest()


async def handle_idempotent_request(
    ledger: Ledger, request_hash: str, handle_request: Callable[[], Awaitable[Response]]
) -> Response:
    """Call `handle_request` for the first request with `request_hash`, and return its response to every duplicate.

    A duplicate waits for that response, because after a double click a browser displays only the second one. Raises
    `ConcurrentModificationError` if the response does not appear in time.
    """
    for _ in range(_MAX_POLL_COUNT):
        if await run_in_threadpool(ledger.write, reserve_idempotency_key, request_hash):
            return await _handle_first_request(ledger, request_hash, handle_request)
        if encoded_response := await run_in_threadpool(ledger.read, get_cached_response, request_hash):
            return msgpack.decode(encoded_response, type=_CachedResponse).to_response()
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
    raise ConcurrentModificationError(
        f"An identical request has not completed after {_MAX_POLL_COUNT * _POLL_INTERVAL_SECONDS:.0f} s: "
        "it is still in progress, or was interrupted. See the audit trail."
    )


async def _handle_first_request(
    ledger: Ledger, request_hash: str, handle_request: Callable[[], Awaitable[Response]]
) -> Response:
    try:
        response = await handle_request()
    except _RETRYABLE_ERRORS:
        await run_in_threadpool(ledger.write, delete_idempotency_key, request_hash)
        raise
    encoded_response = msgpack.encode(_CachedResponse.from_response(response))
    await run_in_threadpool(ledger.write, store_cached_response, request_hash, encoded_response)
    return response
