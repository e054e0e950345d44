"""An HTTP client for the public application, served on a loopback port."""

from contextlib import contextmanager

import httpx2

from console.public.app import create_public_app
from console.servers import serve_in_thread
from operations.service.listeners import create_listening_socket


@contextmanager
def open_public_client(project, now=None):
    with (
        project.open_context(now) as context,
        create_listening_socket("127.0.0.1", 0) as listener,
        serve_in_thread(create_public_app(context), listener),
        httpx2.Client(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", trust_env=False) as client,
    ):
        yield client
