"""Error responses: JSON for the API, and HTML for the pages."""

import logging
from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from console.web.form_errors import render_form_with_error
from console.web.templating import build_redirect, build_url, format_inline_code, render_page
from core.errors import LedgerError, ReportfanError

log = logging.getLogger("reportfan.web")

_JSON_PATH_PREFIXES = ("/api/", "/metrics", "/healthz")
_API_REFERENCE_PATH = "/api/docs"  # an HTML page below /api/
_INPUT_ERROR_STATUSES = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.NOT_FOUND,
    HTTPStatus.CONFLICT,
    HTTPStatus.UNPROCESSABLE_CONTENT,
)
_MAX_LISTED_VALIDATION_ERROR_COUNT = 5
_INTERNAL_ERROR_MESSAGE = "Something went wrong on our side. The service's log has the details."


def register_error_handlers(app: FastAPI) -> None:
    app.exception_handler(ReportfanError)(_handle_reportfan_error)
    app.exception_handler(RequestValidationError)(_handle_validation_error)
    app.exception_handler(HTTPException)(_handle_http_exception)
    app.exception_handler(Exception)(_handle_unexpected_error)


async def _handle_reportfan_error(request: Request, error: ReportfanError) -> Response:
    if isinstance(error, LedgerError):
        # This can happen before authentication, and the error's own message names the ledger's location.
        message = "The ledger cannot be reached. `reportfan health` says why."
    elif error.http_status is HTTPStatus.INTERNAL_SERVER_ERROR:
        log.error("request failed", exc_info=error)
        message = _INTERNAL_ERROR_MESSAGE
    else:
        message = str(error)
    headers = {"WWW-Authenticate": "Bearer"} if error.http_status is HTTPStatus.UNAUTHORIZED else None
    return await _build_error_response(request, error.http_status, message, headers)


async def _handle_validation_error(request: Request, error: RequestValidationError) -> Response:
    details = error.errors()[:_MAX_LISTED_VALIDATION_ERROR_COUNT]
    message = " ".join(f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}." for detail in details)
    return await _build_error_response(request, HTTPStatus.UNPROCESSABLE_CONTENT, message)


async def _handle_http_exception(request: Request, error: HTTPException) -> Response:
    """Handle the framework's own errors, such as an unknown path, a wrong method or an oversized body."""
    status = HTTPStatus(error.status_code)
    message = "There is nothing at this address." if status is HTTPStatus.NOT_FOUND else error.detail
    return await _build_error_response(request, status, message, error.headers)


async def _handle_unexpected_error(request: Request, _error: Exception) -> Response:
    """Return a generic response. Starlette then raises the error again, and the server logs it."""
    return await _build_error_response(request, HTTPStatus.INTERNAL_SERVER_ERROR, _INTERNAL_ERROR_MESSAGE)


async def _build_error_response(
    request: Request, status: HTTPStatus, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    path = request.url.path
    if path.startswith(_JSON_PATH_PREFIXES) and path != _API_REFERENCE_PATH:
        return JSONResponse({"error": message}, status, headers)
    if status is HTTPStatus.UNAUTHORIZED:
        next_url = f"{path}?{request.url.query}".removesuffix("?") if request.method == "GET" else None
        return build_redirect(build_url("/sign-in", to=next_url))
    if status in _INPUT_ERROR_STATUSES and (
        form_page := await render_form_with_error(request, status, format_inline_code(message))
    ):
        return form_page
    response = render_page(request, "error.html", status_code=status, title=status.phrase, message=message)
    response.headers.update(headers or {})
    return response
