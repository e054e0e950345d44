"""Every public route with every kind of token. The routes come from the application, so a new one is covered."""

import re
from datetime import timedelta

import pytest
from fastapi.openapi.utils import get_openapi
from sqlalchemy import select

from console.public.app import create_public_app
from ledger.tables import metadata
from tests.console.public.helpers import DAYS, find_link_paths, get_page_path, request_archive_path, send_first_period
from tests.support.public_client import open_public_client

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Duplicate Operation ID")]

PRIVATE_ROW = f"acme-1-{DAYS[0]}"
PAGE_ROUTES = {f"{method} /unsubscribe/{{token}}" for method in ("GET", "HEAD", "POST")}
LIST_ROUTES = {f"{method} /archive/{{token}}" for method in ("GET", "HEAD", "POST")}
MAIL_ROUTES = {"GET /archive/{token}/{key}", "GET /archive/{token}/{key}/{number}"}
FILE_ROUTES = {f"{method} /files/{{token}}/{{number}}" for method in ("GET", "HEAD")}


def list_routes(project):
    with project.open_context() as context:
        paths = get_openapi(title="public", version="1", routes=create_public_app(context).routes)["paths"]
    return [(method.upper(), path) for path, operations in paths.items() for method in operations]


def issue_tokens(project, address):
    """Return the unsubscribe, sign-in and download tokens of `address`."""
    page_path, [file_path] = (
        get_page_path(project, address),
        find_link_paths(project.relay.get_mails_to(address)[0], "files"),
    )
    with open_public_client(project) as client:
        paths = {"page": page_path, "sign-in": request_archive_path(project, client, page_path), "file": file_path}
    return {kind: path.split("/")[2] for kind, path in paths.items()}


def dump_ledger(project):
    with project.open_context() as context:
        return context.ledger.read(
            lambda transaction: {
                name: transaction.execute(select(table)).all() for name, table in metadata.tables.items()
            }
        )


@pytest.fixture
def project(sqlite_project):
    send_first_period(sqlite_project, 2, archive=True, attach_as="link", data={"shipments": {"attach": ["csv"]}})
    return sqlite_project


def test_each_token_opens_only_its_own_routes(project):
    routes, key = list_routes(project), project.relay.get_mails_to("s1@acme.test")[0].key
    own, other = issue_tokens(project, "s1@acme.test"), issue_tokens(project, "s2@acme.test")

    def walk_routes(token, clock_shift=None):
        """Request every route for seller 1's mail. Return those that succeed, and those that show its rows."""
        responses = {}
        with open_public_client(project, clock_shift) as client:
            for method, path in routes:
                url = path.format(token=token, key=key, number=1, relay="default")
                if path != "/healthz":
                    responses[f"{method} {path}"] = client.request(method, url)
        for label, response in responses.items():
            assert response.status_code in (200, 404, 410), label
            assert "/webhooks" in label or response.headers["Cache-Control"] == "no-store", label
        return (
            {label for label, response in responses.items() if response.status_code == 200},
            {label for label, response in responses.items() if PRIVATE_ROW in response.text},
        )

    for missing_token in ("", "-", own["sign-in"][:-4]):
        assert walk_routes(missing_token) == (set(), set())
    assert walk_routes(own["page"]) == (PAGE_ROUTES, set())
    assert walk_routes(other["page"]) == (PAGE_ROUTES, set())
    assert walk_routes(other["sign-in"]) == (LIST_ROUTES, set())
    assert walk_routes(other["file"]) == (FILE_ROUTES, set())
    assert walk_routes(own["sign-in"]) == (LIST_ROUTES | MAIL_ROUTES, MAIL_ROUTES)
    assert walk_routes(own["file"]) == (FILE_ROUTES, {"GET /files/{token}/{number}"})
    assert walk_routes(own["sign-in"], timedelta(minutes=30)) == (
        {"POST /archive/{token}"},
        set(),
    )  # it mails a new one
    assert walk_routes(own["file"], timedelta(days=31)) == (set(), set())


def test_get_and_head_change_nothing(project):
    tokens, key = issue_tokens(project, "s1@acme.test"), project.relay.get_mails_to("s1@acme.test")[0].key
    routes = [(method, path) for method, path in list_routes(project) if re.fullmatch("GET|HEAD", method)]
    with open_public_client(project) as client:
        initial_state = dump_ledger(project), len(project.relay.mails)
        for method, path in routes:
            for token in tokens.values():
                for query in ({"wish": "all"}, {"form": "sign-in"}, {"form": "subscription", "status": "stopped"}):
                    client.request(method, path.format(token=token, key=key, number=1), params=query)
        assert (dump_ledger(project), len(project.relay.mails)) == initial_state
