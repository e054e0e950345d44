"""Signing in with a token or through single sign-on, switching roles, and signing out."""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Annotated

from fastapi import Form, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from msgspec import Struct, json

from config.oidc import OidcSettings
from console.servers import build_console_url
from console.web.auth import SESSION_COOKIE_NAME, AnonymousAccess, ReadAccess, create_authorized_router
from console.web.parameters import BoundedText, FormText
from console.web.templating import build_redirect, build_url, render_page
from core.errors import InvalidRequestError, NotFoundError
from operations.auth.oidc import AuthorizationRequest, IdentityProviderError, OidcClient
from operations.auth.sessions import (
    SESSION_LIFETIME,
    create_oidc_session,
    create_token_session,
    end_session,
    select_session_role,
)
from operations.auth.tokens import PermissionDeniedError, Role
from operations.context import AppContext

router = create_authorized_router()

# Prevents an open redirect: browsers read `//host` and `/\host` as another origin, and drop tabs and newlines first.
# The length limit keeps the URL within a cookie.
_LOCAL_URL_PATTERN = re.compile(r"/(?![/\\])[!-~]{0,2000}")
_OIDC_START_PATH = "/sign-in/oidc"
_OIDC_CALLBACK_PATH = "/sign-in/oidc/callback"
_PENDING_COOKIE_PREFIX = "reportfan_oidc_"  # followed by the state, so that several tabs can sign in concurrently
_PENDING_LIFETIME_SECONDS = 600

NextUrlQuery = Annotated[str, Query(alias="to")]


class _PendingSignIn(Struct, frozen=True, kw_only=True):
    """What the browser keeps in a cookie while it is at the identity provider."""

    authorization: AuthorizationRequest
    next_url: str


@router.get("/sign-in")
def show_sign_in_form(request: Request, context: AnonymousAccess, next_url: NextUrlQuery = "/") -> Response:
    return _render_sign_in_form(request, context, next_url)


@router.post("/sign-in")
def sign_in_with_token(
    request: Request, context: AnonymousAccess, token: FormText = "", next_url: NextUrlQuery = "/"
) -> Response:
    try:
        session_secret = context.ledger.write(create_token_session, token.strip())
    except PermissionDeniedError as error:
        return _render_sign_in_form(request, context, next_url, error)
    return _build_signed_in_redirect(request, context, session_secret, next_url)


@router.get(_OIDC_START_PATH)
async def start_oidc_sign_in(request: Request, context: AnonymousAccess, next_url: NextUrlQuery = "/") -> Response:
    try:
        provider_url, authorization = await _create_oidc_client(context).create_authorization_request()
    except (IdentityProviderError, PermissionDeniedError) as error:
        return _render_sign_in_form(request, context, next_url, error)
    pending = _PendingSignIn(authorization=authorization, next_url=_sanitize_next_url(next_url))
    response = build_redirect(provider_url)
    response.set_cookie(
        _PENDING_COOKIE_PREFIX + authorization.state,
        urlsafe_b64encode(json.encode(pending)).decode(),
        max_age=_PENDING_LIFETIME_SECONDS,
        path=_OIDC_CALLBACK_PATH,
        httponly=True,
        secure=_is_https(request, context),
    )
    return response


@router.get(_OIDC_CALLBACK_PATH)
async def finish_oidc_sign_in(
    request: Request,
    context: AnonymousAccess,
    state: str = "",
    code: str = "",
    provider_error: Annotated[BoundedText, Query(alias="error")] = "",
) -> Response:
    settings = _get_oidc_settings(context)
    if not (pending := _read_pending_sign_in(request, state)):
        message = "This sign-in has expired or was started at another address or in another browser. Sign in again."
        return _render_sign_in_form(request, context, "/", PermissionDeniedError(message))
    try:
        if not code:
            raise PermissionDeniedError(f"The identity provider did not sign you in: {provider_error or 'no code'}.")
        identity = await _create_oidc_client(context).fetch_identity(pending.authorization, code)
        session_secret = await run_in_threadpool(context.ledger.write, create_oidc_session, settings, identity)
        response = _build_signed_in_redirect(request, context, session_secret, pending.next_url)
    except (IdentityProviderError, PermissionDeniedError) as error:
        response = _render_sign_in_form(request, context, pending.next_url, error)
    response.delete_cookie(_PENDING_COOKIE_PREFIX + state, path=_OIDC_CALLBACK_PATH)
    return response


@router.post("/switch-role")
def switch_role(request: Request, scoped_context: ReadAccess, role: Annotated[Role, Form()]) -> Response:
    session_secret = request.cookies.get(SESSION_COOKIE_NAME, "")
    scoped_context.context.ledger.write(select_session_role, session_secret, scoped_context.principal, role)
    return build_redirect("/")


@router.post("/sign-out")
def sign_out(request: Request, scoped_context: ReadAccess) -> Response:
    scoped_context.context.ledger.write(end_session, request.cookies.get(SESSION_COOKIE_NAME, ""))
    response = build_redirect("/sign-in")
    response.delete_cookie(SESSION_COOKIE_NAME)
    return response


def _get_oidc_settings(context: AppContext) -> OidcSettings:
    if not (settings := context.project.settings.web.oidc):
        raise NotFoundError("Single sign-on is not configured.")
    return settings


def _create_oidc_client(context: AppContext) -> OidcClient:
    redirect_url = build_console_url(context.project.settings.web) + _OIDC_CALLBACK_PATH
    return OidcClient(_get_oidc_settings(context), redirect_url)


def _read_pending_sign_in(request: Request, state: str) -> _PendingSignIn | None:
    """Return the sign-in that this browser started with `state`, or None."""
    try:
        pending = json.decode(urlsafe_b64decode(request.cookies[_PENDING_COOKIE_PREFIX + state]), type=_PendingSignIn)
    except KeyError, ValueError:
        return None
    return pending if pending.authorization.state == state else None


def _render_sign_in_form(
    request: Request, context: AppContext, next_url: str, error: InvalidRequestError | None = None
) -> Response:
    settings = context.project.settings.web
    return render_page(
        request,
        "sign_in.html",
        status_code=error.http_status if error else 200,
        next_url=next_url,
        # Absolute, because the cookie must be set on the host that the provider redirects to.
        oidc_url=settings.oidc and build_url(build_console_url(settings) + _OIDC_START_PATH, to=next_url),
        error_message=error and str(error),
    )


def _build_signed_in_redirect(request: Request, context: AppContext, session_secret: str, next_url: str) -> Response:
    response = build_redirect(_sanitize_next_url(next_url))
    response.set_cookie(
        SESSION_COOKIE_NAME,
        session_secret,
        max_age=int(SESSION_LIFETIME.total_seconds()),
        httponly=True,
        secure=_is_https(request, context),
    )
    return response


def _sanitize_next_url(url: str) -> str:
    return url if _LOCAL_URL_PATTERN.fullmatch(url) else "/"


def _is_https(request: Request, context: AppContext) -> bool:
    return request.url.scheme == "https" or (context.project.settings.web.url or "").startswith("https:")
