"""The web application: its routes, its request size limit, and the security headers of every response."""

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from console.web.api import API_ROUTERS
from console.web.error_handlers import register_error_handlers
from console.web.pages import PAGE_ROUTERS
from console.web.templating import CONTENT_SECURITY_POLICY, PAGE_TEMPLATE_DIRECTORY
from operations.context import AppContext

MAX_REQUEST_BODY_BYTES = 128 * 1024
_SECURITY_HEADERS = {
    "Content-Security-Policy": CONTENT_SECURITY_POLICY,
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
}


def create_web_app(context: AppContext) -> ASGIApp:
    app = FastAPI(
        openapi_url=None,  # `api.openapi` serves the document, with authentication and without third-party assets
        max_body_size=MAX_REQUEST_BODY_BYTES,
    )
    app.state.context = context
    register_error_handlers(app)
    for router in (*PAGE_ROUTERS, *API_ROUTERS):
        app.include_router(router)
    app.mount("/static", StaticFiles(directory=PAGE_TEMPLATE_DIRECTORY / "static"))
    # Not `add_middleware`, which would leave the responses to unhandled exceptions without the headers.
    return SecurityHeadersMiddleware(app)


class SecurityHeadersMiddleware:
    """Adds each of `_SECURITY_HEADERS` that a response does not set itself."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _SECURITY_HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await self._app(scope, receive, send_with_headers)
