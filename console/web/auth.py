"""Authentication, authorization and CSRF protection for every route.

A route declares its permission through the type of one parameter, such as `ReadAccess`. A route without one cannot be
defined, and a route has no other way to obtain a `ScopedContext`.
"""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Annotated, Any, override

from fastapi import APIRouter, Depends, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute

from console.web.idempotency import compute_request_hash, handle_idempotent_request
from operations.auth.scoped_context import ScopedContext
from operations.auth.sessions import authenticate_session
from operations.auth.tokens import AuthenticationError, Permission, PermissionDeniedError, Principal, authenticate_token
from operations.context import AppContext

SESSION_COOKIE_NAME = "reportfan_session"
_SAFE_METHODS = ("GET", "HEAD")
_TRUSTED_FETCH_SITES = ("same-origin", "none")
_CSRF_ERROR_MESSAGE = "This form did not come from the console, or is from before you signed in. Open its page again."

type RouteHandler = Callable[[Request], Coroutine[Any, Any, Response]]


@dataclass(frozen=True)
class PermissionDependency:
    """Marks a route with the permission that `AuthorizedRoute` enforces (None for none), and supplies its context."""

    permission: Permission | None

    async def __call__(self, request: Request) -> ScopedContext | AppContext:
        context: ScopedContext | AppContext = (
            request.state.scoped_context if self.permission else request.app.state.context
        )
        return context


ReadAccess = Annotated[ScopedContext, Depends(PermissionDependency(Permission.READ))]
CopyAccess = Annotated[ScopedContext, Depends(PermissionDependency(Permission.COPY))]
SubscriptionAccess = Annotated[ScopedContext, Depends(PermissionDependency(Permission.SUBSCRIPTIONS))]
LinkAccess = Annotated[ScopedContext, Depends(PermissionDependency(Permission.LINKS))]
OperateAccess = Annotated[ScopedContext, Depends(PermissionDependency(Permission.OPERATE))]
MonitorAccess = Annotated[ScopedContext, Depends(PermissionDependency(Permission.MONITOR))]
EmitAccess = Annotated[ScopedContext, Depends(PermissionDependency(Permission.EMIT))]
AnonymousAccess = Annotated[AppContext, Depends(PermissionDependency(None))]


class AuthorizedRoute(APIRoute):
    """A route that authorizes a request before FastAPI parses its parameters."""

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        options["response_model"] = None  # every route builds its own response
        super().__init__(path, endpoint, **options)

    @property
    def required_permission(self) -> Permission | None:
        permissions = [
            dependency.call.permission
            for dependency in self.dependant.dependencies
            if isinstance(dependency.call, PermissionDependency)
        ]
        if len(permissions) != 1:
            raise TypeError(
                f"Route {self.path} must declare its permission with exactly one parameter such as `ReadAccess`; "
                f"it has {len(permissions)}."
            )
        return permissions[0]

    @override
    def get_route_handler(self) -> RouteHandler:
        handle_request, permission = super().get_route_handler(), self.required_permission

        async def handle_authorized_request(request: Request) -> Response:
            is_safe_method = request.method in _SAFE_METHODS
            if not is_safe_method and request.headers.get("sec-fetch-site", "none") not in _TRUSTED_FETCH_SITES:
                raise PermissionDeniedError(_CSRF_ERROR_MESSAGE)
            if permission is None:
                return await handle_request(request)
            scoped_context = await run_in_threadpool(_authorize_request, request, permission)
            if is_safe_method:
                return await handle_request(request)
            return await _handle_unsafe_request(request, scoped_context, handle_request)

        return handle_authorized_request


def create_authorized_router(prefix: str = "") -> APIRouter:
    return APIRouter(prefix=prefix, route_class=AuthorizedRoute)


def _authorize_request(request: Request, permission: Permission) -> ScopedContext:
    """Return the caller's context. Raises `AuthenticationError` or `PermissionDeniedError`."""
    context: AppContext = request.app.state.context
    principal = _authenticate_request(request, context)
    if principal is None:
        raise AuthenticationError(
            "This needs a valid token, as `Authorization: Bearer TOKEN`. `reportfan token create` makes one."
        )
    # Stored before the permission check, so that the error page shows who is signed in.
    request.state.scoped_context = scoped_context = ScopedContext(context, principal)
    principal.require_permission(permission)
    return scoped_context


def _authenticate_request(request: Request, context: AppContext) -> Principal | None:
    if (secret := _get_bearer_token(request)) is not None:
        return context.ledger.read(authenticate_token, secret)
    if session := request.cookies.get(SESSION_COOKIE_NAME):
        return context.ledger.read(authenticate_session, session, context.project.settings.web.oidc)
    return None


def _get_bearer_token(request: Request) -> str | None:
    """Return the bearer token, or None. Other authorization schemes belong to a proxy in front of the console."""
    scheme, separator, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if separator and scheme.lower() == "bearer" else None


async def _handle_unsafe_request(
    request: Request, scoped_context: ScopedContext, handle_request: RouteHandler
) -> Response:
    """Check a browser's CSRF token, and handle the request at most once for each idempotency key or form nonce."""
    body = await request.body()  # read before the form is parsed, which would consume the stream
    if _get_bearer_token(request) is not None:
        idempotency_key = request.headers.get("idempotency-key")
    else:
        idempotency_key = await _verify_form_token(request, scoped_context.principal)
    if not idempotency_key:
        return await handle_request(request)
    request_hash = compute_request_hash(
        request.url, body, principal_name=scoped_context.principal.name, idempotency_key=idempotency_key
    )
    return await handle_idempotent_request(scoped_context.context.ledger, request_hash, lambda: handle_request(request))


async def _verify_form_token(request: Request, principal: Principal) -> str:
    """Verify the form's `TOKEN.NONCE` field and return the nonce. Raises `PermissionDeniedError` if it is invalid.

    A browser attaches the session cookie to a request from any site, so only this field proves the form's origin.
    """
    csrf_token, _, nonce = str((await request.form()).get("csrf_token", "")).partition(".")
    if not (nonce and principal.is_valid_csrf_token(csrf_token)):
        raise PermissionDeniedError(_CSRF_ERROR_MESSAGE)
    return nonce
