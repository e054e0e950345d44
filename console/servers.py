"""The HTTP servers of the service: the console with its API (`web`), and the public endpoints (`public`)."""

import logging
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from threading import Thread
from typing import TYPE_CHECKING, Literal

from config.settings import WebSettings
from operations.context import AppContext, open_app_context
from operations.service.listeners import ListenAddress
from operations.service.supervisor import ProcessContext, ProcessSpec
from reports.project import Project

if TYPE_CHECKING:
    from starlette.types import ASGIApp

log = logging.getLogger("reportfan.web")

_THREAD_CHECK_INTERVAL_SECONDS = 1
_GRACEFUL_SHUTDOWN_TIMEOUT_SECONDS = 10
_LOOPBACK_BY_WILDCARD_HOST = {"0.0.0.0": "127.0.0.1", "::": "::1"}

type ServerRole = Literal["web", "public"]  # also the name of the server's section in the settings


def build_web_process_specs(project: Project, *, is_required: bool) -> list[ProcessSpec]:
    """Return the web server's process.

    Unless `is_required`, it waits for a port that is in use instead of failing, since services may share a host.
    """
    return [_build_server_spec(project, "web", _run_web_server, wait_for_port=not is_required)]


def build_public_process_specs(project: Project) -> list[ProcessSpec]:
    """Return the public server's process, or no process if neither a public URL nor a webhook is configured."""
    settings = project.settings
    has_webhook = settings.evidence.webhook_secret or any(relay.has_webhook for relay in settings.all_relays.values())
    if not (settings.public.url or has_webhook):
        return []
    return [_build_server_spec(project, "public", _run_public_server, wait_for_port=True)]


def build_console_url(settings: WebSettings) -> str:
    if settings.url:
        return settings.url.rstrip("/")
    host = _LOOPBACK_BY_WILDCARD_HOST.get(settings.host, settings.host)
    return f"http://[{host}]:{settings.port}" if ":" in host else f"http://{host}:{settings.port}"


def build_sign_in_url(console_url: str, token: str) -> str:
    """Return a URL with `token` as its fragment. A browser never sends a fragment, so no access log records it."""
    return f"{console_url}/sign-in#{token}"


@contextmanager
def serve_in_thread(
    app: ASGIApp, listener: socket.socket, is_replaced: Callable[[], bool] = lambda: False
) -> Iterator[Thread]:
    """Serve `app` on `listener` for the duration of the block, and yield the server's thread."""
    import uvicorn  # slow to import, and only the HTTP processes need it

    from console.draining_server import DrainingServer

    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,  # a search URL contains a subscriber's address, and an unsubscribe link is a secret
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=_GRACEFUL_SHUTDOWN_TIMEOUT_SECONDS,
    )
    server = DrainingServer(config, is_replaced)
    thread = Thread(target=server.run, args=[[listener]], name="web")
    thread.start()
    try:
        yield thread
    finally:
        server.should_exit = True
        thread.join()


def _build_server_spec(
    project: Project, role: ServerRole, entry_point: Callable[[Project, ProcessContext], None], *, wait_for_port: bool
) -> ProcessSpec:
    settings = project.settings.web if role == "web" else project.settings.public
    address = ListenAddress(section=role, host=settings.host, port=settings.port, wait_for_port=wait_for_port)
    return ProcessSpec(role, partial(entry_point, project), can_overlap=True, listen_address=address)


def _run_web_server(project: Project, process: ProcessContext) -> None:
    from console.web.app import create_web_app  # each child process imports only the libraries that it uses

    _run_server(project, "web", create_web_app, process)


def _run_public_server(project: Project, process: ProcessContext) -> None:
    from console.public.app import create_public_app  # each child process imports only the libraries that it uses

    _run_server(project, "public", create_public_app, process)


def _run_server(
    project: Project, role: ServerRole, create_app: Callable[[AppContext], ASGIApp], process: ProcessContext
) -> None:
    """Serve on the listener of `process` until its stop event is set or the server's thread ends."""
    assert process.listener
    host, port = process.listener.getsockname()[:2]
    with (
        process.listener as listener,
        open_app_context(project) as context,
        serve_in_thread(create_app(context), listener, process.is_replaced) as thread,
    ):
        log.info("listening", extra={"role": role, "host": host, "port": port})
        while thread.is_alive() and not process.stop_event.wait(_THREAD_CHECK_INTERVAL_SECONDS):
            pass
