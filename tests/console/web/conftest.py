import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.console.web.helpers import ConsoleServer

_OFFLINE_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture
def start_console(request):
    """Return a function that starts a `ConsoleServer`, which is closed after the test."""

    def start_server(project, at=None, oidc=None):
        console = ConsoleServer(project, at, oidc)
        request.node.addfinalizer(console.close)
        return console

    return start_server


@pytest.fixture(scope="module")
def chromium():
    if not (executable_path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH. On Debian: apt-get install chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable_path, args=_OFFLINE_ARGUMENTS)
        yield browser
        browser.close()


@pytest.fixture
def page(chromium):
    """Yield a browser page, and fail the test if a script on it raises an error."""
    with chromium.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert not errors
