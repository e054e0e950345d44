"""Rendering pages. Every value is escaped, and a page may load only the console's own static files."""

import secrets
from datetime import datetime, timedelta
from http import HTTPStatus
from pathlib import Path
from urllib.parse import quote, unquote, urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

import templates
from console.web.wording import remove_command_options
from core.datetimes import format_timestamp
from core.routes import get_destination_name
from core.text import format_count, format_duration
from ledger.models import DeliveryState
from operations.auth.tokens import Permission
from operations.plans.consequences import merge_consequences

PAGE_TEMPLATE_DIRECTORY = Path(templates.__file__).parent / "pages"
CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_FLASH_COOKIE_NAME = "reportfan_notice"
_FLASH_LIFETIME_SECONDS = 60
_MAX_FLASH_MESSAGE_LENGTH = 300


def render_page(request: Request, template_name: str, /, *, status_code: int = 200, **variables: object) -> Response:
    """Render a page, and consume the flash message. On an unauthenticated request, `principal` is None."""
    scoped_context = getattr(request.state, "scoped_context", None)
    principal = scoped_context and scoped_context.principal
    html = _environment.get_template(template_name).render(
        request=request,
        principal=principal,
        # The nonce is the form's idempotency key, so that a double click acts once.
        csrf_token=principal and f"{principal.csrf_token}.{secrets.token_hex(12)}",
        flash_message=principal and unquote(request.cookies.get(_FLASH_COOKIE_NAME, "")),
        **variables,
    )
    response = HTMLResponse(html, status_code)
    if _FLASH_COOKIE_NAME in request.cookies:
        response.delete_cookie(_FLASH_COOKIE_NAME)
    return response


def build_redirect(url: str, flash_message: str | None = None) -> Response:
    """Return a redirect to `url`. The next page displays `flash_message` once."""
    response = RedirectResponse(url, HTTPStatus.SEE_OTHER)
    if flash_message:
        response.set_cookie(
            _FLASH_COOKIE_NAME,
            quote(flash_message[:_MAX_FLASH_MESSAGE_LENGTH]),
            max_age=_FLASH_LIFETIME_SECONDS,
            httponly=True,
            samesite="strict",
        )
    return response


def build_url(path: str, /, **parameters: object) -> str:
    """Return `path` with a query string, from which falsy `parameters` are omitted."""
    query = urlencode({name: value for name, value in parameters.items() if value})
    return f"{path}?{query}" if query else path


def _format_page_timestamp(
    timestamp: datetime | None, timezone: str | None = None, pattern: str = "%a %-d %b %Y, %H:%M %Z"
) -> str:
    return format_timestamp(timestamp, timezone, pattern)


def _format_seconds(seconds: float) -> str:
    return format_duration(timedelta(seconds=seconds))


def _format_state(state: str) -> str:
    """Return the label of `state`. `sent` is spelled out, because it could be misread as "delivered"."""
    return "accepted by the relay" if state == DeliveryState.SENT else state.replace("_", " ")


def format_inline_code(text: str) -> Markup:
    """Escape a message, reword its command-line options, and wrap each span between backticks in `<code>`."""
    segments = enumerate(remove_command_options(text).split("`"))
    return Markup().join(
        Markup("<code>{}</code>").format(segment) if index % 2 else segment for index, segment in segments
    )


def _create_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(PAGE_TEMPLATE_DIRECTORY),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "build_url": build_url,
        "format_count": format_count,
        "get_destination_name": get_destination_name,
        "merge_consequences": merge_consequences,
        "Permission": Permission,
    }
    environment.filters |= {
        "format_inline_code": format_inline_code,
        "format_number": "{:,}".format,
        "format_seconds": _format_seconds,
        "format_state": _format_state,
        "format_timestamp": _format_page_timestamp,
    }
    return environment


_environment = _create_environment()
