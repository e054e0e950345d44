"""The ASGI application of the public role."""

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exception_handlers import http_exception_handler
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from console.public.archive import create_archive_router, create_download_router
from console.public.pages import PublicSite
from console.public.subscriptions import create_subscriptions_router
from console.public.webhooks import WEBHOOK_PATH, create_webhook_router
from core.errors import LedgerUnavailableError, ReportfanError
from operations.context import AppContext


def create_public_app(context: AppContext) -> FastAPI:
    site = PublicSite(context)

    async def handle_error(request: Request, error: Exception) -> Response:
        if not request.url.path.startswith(WEBHOOK_PATH):
            return await run_in_threadpool(site.render_error_page, request, error)
        if isinstance(error, HTTPException):
            return await http_exception_handler(request, error)
        if not isinstance(error, LedgerUnavailableError):
            raise error
        # The error's message names the database, so it is not shown to the public.
        return PlainTextResponse(
            "That did not work just now. Please try again in a minute.",
            status_code=error.http_status,
            headers={"Retry-After": "60"},
        )

    app = FastAPI(openapi_url=None, redirect_slashes=False)
    for error_type in (ReportfanError, HTTPException, RequestValidationError):
        app.add_exception_handler(error_type, handle_error)
    app.add_middleware(_TrailingSlashMiddleware)
    app.include_router(create_webhook_router(context))
    for create_router in (create_subscriptions_router, create_archive_router, create_download_router):
        app.include_router(create_router(site))

    @app.get("/healthz", response_class=PlainTextResponse)
    def check_liveness() -> str:
        return "ok"

    return app


class _TrailingSlashMiddleware:
    """Ignores a slash that a mail program has appended to a link. RFC 8058 forbids a redirect."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and not scope["path"].startswith(WEBHOOK_PATH):
            scope["path"] = scope["path"].rstrip("/") or "/"
        await self._app(scope, receive, send)
