"""What the routes of the subscriber's page share: rendering in the viewer's brand and language, and error pages."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from urllib.parse import urlsplit

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from starlette.exceptions import HTTPException

from config.branding import normalize_locale
from core.errors import InvalidRequestError, NotFoundError, ProjectError, RenderError
from ledger.evidence.suppressions import Recipient
from operations.context import AppContext
from operations.subscriber_page.errors import (
    ArchiveUnavailableError,
    ExpiredLinkError,
    InvalidLinkError,
    InvalidPauseDateError,
    RateLimitError,
)
from operations.subscriber_page.subscriptions import RecipientState, load_recipient_state
from operations.subscriber_page.tenants import Brand, build_brand
from operations.subscriber_page.theme import PageTheme
from operations.subscriber_page.work_limiter import WorkLimiter
from reports.rendering.loading.locales import list_locale_fallbacks

log = logging.getLogger("reportfan.web")

# Every URL contains a token, so no response may be cached, indexed or named as a referrer.
PRIVACY_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex",
}
_PAGE_HEADERS = PRIVACY_HEADERS | {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; img-src data: https: http:; font-src data: https:; "
        "form-action 'self'; frame-ancestors 'none'"
    )
}
_MAX_ACCEPTED_LANGUAGE_COUNT = 10
# The prefix of each error's keys in `words.toml`. The first match applies.
_ERROR_NAMES: Mapping[type[Exception], str] = {
    HTTPException: "invalid_link",
    InvalidLinkError: "invalid_link",
    ExpiredLinkError: "expired",
    ArchiveUnavailableError: "no_archive",
    NotFoundError: "unavailable",
    InvalidPauseDateError: "invalid_date",
    RateLimitError: "rate_limit",
    InvalidRequestError: "invalid_request",
    RequestValidationError: "invalid_request",
}


@dataclass(kw_only=True)
class Viewer:
    """Who a request's page is for. A route fills it in as it learns more, so that an error page matches too."""

    tenant: Brand
    locale: str
    page_url: str | None = None
    sign_in_url: str | None = None  # where an expired sign-in link asks for a new one


@dataclass
class PublicSite:
    context: AppContext
    render_limiter: WorkLimiter = field(default_factory=WorkLimiter)
    source_limiter: WorkLimiter = field(default_factory=WorkLimiter)

    def __post_init__(self) -> None:
        # Unsubscribing must work whatever the project's overrides do.
        self._theme = self._built_in_theme = PageTheme(self.context.project, use_overrides=False)
        try:
            self._theme = PageTheme(self.context.project)
        except ProjectError as error:
            log.error("the built-in subscriber's page is used", extra={"reason": str(error)})

    def build_path(self, route_path: str, token: str) -> str:
        """Return the path as a browser sees it, which includes that of `public.url`."""
        return f"{urlsplit(self.context.project.settings.public.url or '').path}{route_path}/{token}"

    def load_state(self, request: Request, recipient: Recipient) -> RecipientState:
        """Return the recipient's state, and give the request's pages the recipient's brand and language."""
        state = self.context.ledger.read(load_recipient_state, self.context.project, recipient)
        viewer = self.get_viewer(request)
        viewer.tenant, viewer.locale = build_brand(self.context.project, state.tenant), state.subscriptions[0].locale
        return state

    def get_viewer(self, request: Request) -> Viewer:
        if not hasattr(request.state, "viewer"):
            request.state.viewer = Viewer(
                tenant=build_brand(self.context.project, None), locale=self._negotiate_locale(request)
            )
        viewer: Viewer = request.state.viewer
        return viewer

    def render_template(self, name: str, locale: str, variables: Mapping[str, object]) -> str:
        try:
            return self._theme.render_template(name, locale, variables)
        except RenderError as error:
            log.error("the built-in subscriber's page is used", extra={"reason": str(error)})
            return self._built_in_theme.render_template(name, locale, variables)

    def render_page(
        self, request: Request, template_name: str, *, status_code: int = HTTPStatus.OK, **variables: object
    ) -> HTMLResponse:
        viewer = self.get_viewer(request)
        html = self.render_template(template_name, viewer.locale, vars(viewer) | variables)
        return HTMLResponse(html, status_code=status_code, headers=_PAGE_HEADERS)

    def render_error_page(self, request: Request, error: Exception) -> HTMLResponse:
        """Return the page for `error`. Its message may name a database or another person, so it is never shown."""
        error_name = next((name for error_type, name in _ERROR_NAMES.items() if isinstance(error, error_type)), None)
        if error_name:
            status_code = getattr(error, "http_status", getattr(error, "status_code", HTTPStatus.BAD_REQUEST))
            return self.render_page(request, "error.html", status_code=status_code, error=error_name)
        log.warning("a subscriber's request failed", extra={"error": type(error).__name__, "reason": str(error)})
        response = self.render_page(
            request, "error.html", status_code=HTTPStatus.SERVICE_UNAVAILABLE, error="try_later"
        )
        response.headers["Retry-After"] = "60"
        return response

    def _negotiate_locale(self, request: Request) -> str:
        """Return the browser's first language that the page has. Browsers list them in order of preference."""
        for item in request.headers.get("accept-language", "").split(",")[:_MAX_ACCEPTED_LANGUAGE_COUNT]:
            with suppress(ValueError):
                locale = normalize_locale(item.partition(";")[0])
                if not set(self._theme.locales).isdisjoint(list_locale_fallbacks(locale)):
                    return locale
        return self.context.project.settings.mail.locale


def normalize_token(text: str) -> str:
    """Remove the whitespace that a link has if it was copied from a wrapped line."""
    return "".join(text.split())
