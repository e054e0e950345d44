"""Tokens, sessions, CSRF protection, idempotent forms and the request size limit."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from console.web.app import MAX_REQUEST_BODY_BYTES
from console.web.auth import SESSION_COOKIE_NAME
from tests.console.web.helpers import find_form, submit_form
from tests.support.project import invoke_cli


def test_token_is_stored_hashed_and_revocation_ends_its_sessions(sqlite_project, start_console):
    console = start_console(sqlite_project)
    secret = sqlite_project.run_cli("token", "create", "ana", "--role", "support", "--tenant", "acme").stdout.strip()
    api_client, browser_client = console.create_client(secret), console.create_client()
    browser_client.post("/sign-in", data={"token": secret})

    assert (api_client.get("/api/runs").status_code, browser_client.get("/runs").status_code) == (200, 200)
    [token] = sqlite_project.run_cli_json("token", "list")
    assert (token["name"], token["role"], token["tenants"]) == ("ana", "support", ["acme"])
    ledger_bytes = b"".join(path.read_bytes() for path in console.context.ledger.file.parent.glob("ledger.db*"))
    assert secret.encode() not in ledger_bytes and secret not in browser_client.cookies[SESSION_COOKIE_NAME]

    assert invoke_cli("--project", sqlite_project.root, "token", "revoke", "ana").exit_code == 0
    assert (api_client.get("/api/runs").status_code, browser_client.get("/runs").status_code) == (401, 303)
    assert "revoked" in sqlite_project.run_cli("token", "list").stdout
    assert [entry["command"] for entry in sqlite_project.run_cli_json("audit")] == ["token revoke", "token create"]


def test_revoked_token_name_is_reusable_and_the_old_secret_stays_invalid(project, start_console):
    old_secret = project.run_cli_json("token", "create", "ana")["token"]
    assert "already a token" in project.run_cli("token", "create", "ana").stderr
    project.run_cli("token", "revoke", "ana")
    new_secret, console = project.run_cli_json("token", "create", "ana")["token"], start_console(project)
    assert [console.create_client(secret).get("/api/runs").status_code for secret in (old_secret, new_secret)] == [
        401,
        200,
    ]


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (["create", "a b"], "cannot name a token"),
        (["create", "ana", "--tenant", "acne"], "no tenant 'acne'"),
        (["create", "ana", "--tenant", ""], "cannot be blank"),
        (["create", "ana", "--expires", "soon"], "not a duration"),
        (["create", "ana", "--role", "monitor", "--tenant", "acme"], "cover every tenant"),
        (["revoke", "nobody"], "no token named"),
    ],
)
def test_invalid_token_command_exits_with_the_cause(sqlite_project, arguments, expected_error):
    result = sqlite_project.run_cli("token", *arguments)
    assert result.exit_code == 2 and expected_error in result.stderr


def test_session_is_valid_on_every_process_until_it_or_its_token_expires(project, start_console):
    console_now, console_after_2h, console_after_13h = (
        start_console(project, timedelta(hours=hours)) for hours in (0, 2, 13)
    )
    long_lived_client, short_lived_client = console_now.create_browser_client(), console_now.create_client()
    short_lived_client.post("/sign-in", data={"token": console_now.create_token(lifetime=timedelta(hours=1))})

    def get_statuses(client):
        return [
            client.get(f"{console.url}/runs").status_code
            for console in (console_now, console_after_2h, console_after_13h)
        ]

    assert get_statuses(long_lived_client) == [200, 200, 303]
    assert get_statuses(short_lived_client) == [200, 303, 303]


def get_session_status(console, session_secret):
    headers = {"Cookie": f"{SESSION_COOKIE_NAME}={session_secret}".encode()}
    return console.create_client().get("/api/runs", headers=headers).status_code


def test_tampered_or_malformed_session_is_rejected(sqlite_project, start_console):
    console = start_console(sqlite_project)
    secret = console.create_browser_client().cookies[SESSION_COOKIE_NAME]
    invalid_secrets = (secret[:-1], secret.swapcase(), "", "..", "é.é.é", console.create_token())

    assert get_session_status(console, secret) == 200
    assert [get_session_status(console, invalid_secret) for invalid_secret in invalid_secrets] == [401] * 6


def test_sign_out_ends_only_that_session_on_every_process(project, start_console):
    console, other_console = start_console(project), start_console(project)
    token, clients = console.create_token(), [console.create_client(), console.create_client()]
    secrets = [client.post("/sign-in", data={"token": token}).cookies[SESSION_COOKIE_NAME] for client in clients]

    submit_form(clients[0], clients[0].get("/runs"), "/sign-out")
    assert [get_session_status(other_console, secret) for secret in secrets] == [401, 200]


def test_sign_in_redirects_to_the_requested_page_and_never_to_another_origin(sqlite_project, start_console):
    sqlite_project.configure(web={"url": "https://reports.shop.test"})
    console = start_console(sqlite_project)
    client, token = console.create_client(), {"token": console.create_token()}

    response = client.post(client.get("/runs?tenant=acme").headers["location"], data=token)
    assert response.headers["location"] == "/runs?tenant=acme"
    assert {"HttpOnly", "SameSite=lax", "Secure"} <= set(response.headers["set-cookie"].split("; "))
    for external_url in ("//other.test", "/\\other.test", "https://other.test", "/\t/other.test"):
        assert client.post("/sign-in", params={"to": external_url}, data=token).headers["location"] == "/"
    assert client.post("/sign-in", data={"token": console.create_token("emit")}).status_code == 403


def test_form_is_rejected_with_another_sessions_csrf_token_or_cross_site(sqlite_project, start_console):
    console = start_console(sqlite_project)
    browser_client, other_client = console.create_browser_client(), console.create_browser_client()
    url, fields = find_form(browser_client.get("/overview"), "/pause")

    assert other_client.post(url, data=fields).status_code == 403
    assert browser_client.post(url, data=fields, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert sqlite_project.run_cli_json("health")["pauses"] == []


@pytest.mark.slow
def test_concurrent_duplicate_form_posts_act_once_and_get_the_same_response(project, start_console):
    project.add_sellers(1)
    project.replay_period()
    project.run_worker_once()
    consoles = [start_console(project), start_console(project)]
    browser_client = consoles[0].create_browser_client("support")
    url, fields = find_form(
        browser_client.get(f"/deliveries/{project.lookup_delivery('1')['key']}/copy"), "/deliveries"
    )

    with ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(lambda console: browser_client.post(console.url + url, data=fields), consoles * 2))
    project.run_worker_once()

    assert [(response.status_code, response.headers["location"]) for response in responses] == [
        (303, responses[0].headers["location"])
    ] * 4
    assert project.relay.recipients == {"s1@acme.test": 2}


def test_oversized_request_body_is_rejected(sqlite_project, start_console):
    console, oversized_body = start_console(sqlite_project), b"token=" + b"x" * MAX_REQUEST_BODY_BYTES
    form_headers = {"Content-Type": "application/x-www-form-urlencoded"}
    assert console.create_client().post("/sign-in", content=oversized_body, headers=form_headers).status_code == 413
    assert (
        console.create_client().post("/sign-in", content=iter([oversized_body]), headers=form_headers).status_code
        == 413
    )
    assert console.create_api_client().post("/api/pause", content=iter([oversized_body])).status_code == 413
