"""A console server on a test project's ledger, with HTTP clients for its API and its pages."""

import html
import re
from contextlib import ExitStack
from itertools import count

import httpx2

from console.servers import serve_in_thread
from console.web.app import create_web_app
from ledger.admin.audit_log import Actor
from operations.auth.tokens import Role, create_token
from operations.service.listeners import create_listening_socket
from tests.support.project import REPORT_DATE
from tests.support.relay import ACCEPT_AND_DISCONNECT


class ConsoleServer:
    """A running console. Like the service, it loads the project once, at start-up. `at` sets the ledger's clock."""

    _token_numbers = count()

    def __init__(self, project, at=None, oidc=None):
        self.project, self._stack = project, ExitStack()
        listener = self._stack.enter_context(create_listening_socket("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        if oidc:
            project.configure(web={"url": self.url, "oidc": oidc})
        self.context = self._stack.enter_context(project.open_context(at))
        self._stack.enter_context(serve_in_thread(create_web_app(self.context), listener))

    def create_token(self, role="operator", *tenants, lifetime=None):
        name = f"{role}-{next(self._token_numbers)}"
        return create_token(self.context, name, Role(role), tenants or None, lifetime, Actor("test"))[1]

    def create_client(self, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        client = httpx2.Client(base_url=self.url, headers=headers, trust_env=False, verify=False, timeout=30)
        self._stack.callback(client.close)
        return client

    def create_api_client(self, role="operator", *tenants):
        return self.create_client(self.create_token(role, *tenants))

    def create_browser_client(self, role="operator", *tenants):
        client = self.create_client()
        assert client.post("/sign-in", data={"token": self.create_token(role, *tenants)}).status_code == 303
        return client

    def close(self):
        self._stack.close()


def find_form(page, action_prefix):
    """Return the URL and the hidden fields of the first form on `page` whose URL starts with `action_prefix`."""
    forms = re.findall(r'<form method="post" action="(.*?)"(.*?)</form>', page.text, re.DOTALL)
    url, body = next(form for form in forms if form[0].startswith(action_prefix))
    fields = re.findall(r'type="hidden" name="(.*?)" value="(.*?)"', body)
    return html.unescape(url), {name: html.unescape(value) for name, value in fields}


def submit_form(client, page, action_prefix, **field_values):
    url, fields = find_form(page, action_prefix)
    return client.post(url, data=fields | field_values, follow_redirects=True)


def get_page_text(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.text)).split())


def fetch_all_pages(client, url, **parameters):
    """Follow the `Link` headers from `url`, and return the JSON body of each page."""
    pages = [client.get(url, params=parameters)]
    while "next" in pages[-1].links:
        pages.append(client.get(pages[-1].links["next"]["url"]))
    return [page.json() for page in pages]


def create_failure_scenario(project, *tenants):
    """Send a period so that, in each tenant, seller 1 is sent, 2 is rejected, 3 is unknown and 4 is a dead letter."""
    project.set_tenants(**dict.fromkeys(tenants, "Europe/Berlin"))
    project.configure(delivery={"attempts": 1}, smtp={"connections": 1})
    project.relay.pipelining = False
    project.relay.on_rcpt = lambda recipient: {"s2": "550 5.1.1 No such user", "s4": "450 4.2.2 Mailbox full"}.get(
        recipient[:2]
    )
    project.relay.on_data = lambda recipient: ACCEPT_AND_DISCONNECT if recipient.startswith("s3") else None
    for tenant in tenants:
        project.add_sellers(4, tenant)
        project.replay_period("--tenant", tenant, period=REPORT_DATE)
    project.run_worker_once()
    project.relay.on_rcpt = project.relay.on_data = lambda recipient: None
