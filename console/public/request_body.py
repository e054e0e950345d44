"""Reading the body of an anonymous request, up to a limit."""

from http import HTTPStatus

from fastapi import HTTPException, Request


async def read_limited_body(request: Request, max_bytes: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > max_bytes:
            raise HTTPException(HTTPStatus.CONTENT_TOO_LARGE, f"The body is longer than {max_bytes:,} bytes.")
    return bytes(body)
