"""TLS, passwords and OAuth tokens."""

import asyncio
import base64
import json
import ssl
from urllib.parse import parse_qs

import pytest
import trustme
from aiosmtpd.smtp import AuthResult

from config.settings import OAuthSettings
from delivery.transports.oauth import OAuthTokenError, OAuthTokenProvider
from tests.support.http_server import RecordingHttpServer
from tests.support.project import wait_until
from tests.support.relay import RecordingRelay

PASSWORD = "hunter2-Secret"


class AuthenticatingRelay(RecordingRelay):
    """Requires a password or an access token, and echoes a wrong password in its rejection."""

    def __init__(self, **options):
        super().__init__(authenticator=self.check_password, auth_required=True, **options)
        self.password, self.access_token, self.login_count = PASSWORD, None, 0

    def check_password(self, _server, session, _envelope, _mechanism, credentials):
        self.login_count += 1
        session.login_data = None
        password = credentials.password.decode()
        if password == self.password:
            return AuthResult(success=True, handled=False)
        return AuthResult(success=False, handled=False, message=f"535 5.7.8 Not {password}")

    async def auth_XOAUTH2(self, _server, arguments):
        expected = f"user=reports\1auth=Bearer {self.access_token}\1\1"
        return AuthResult(success=base64.b64decode(arguments[1]).decode() == expected, handled=False)


@pytest.fixture
def tls_context(sqlite_project):
    """Queue 20 deliveries for a relay with STARTTLS and a password, and return the server's TLS context."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(sqlite_project.root / "ca.pem")
    sqlite_project.configure(
        smtp={"security": "starttls", "username": "reports", "password": PASSWORD, "ca_file": "ca.pem"}
    )
    sqlite_project.add_sellers(20)
    sqlite_project.replay_period()
    return context


def fetch_access_token(token_url, **settings):
    provider = OAuthTokenProvider(OAuthSettings(token_url=token_url, client_id="app", **settings))
    return asyncio.run(provider.get_token())


@pytest.mark.filterwarnings("ignore:Requiring AUTH while not requiring TLS")
@pytest.mark.parametrize("security", ["starttls", "tls"])
def test_sends_over_tls_with_a_password_and_a_private_ca(sqlite_project, tls_context, security):
    options = {
        "starttls": {"tls_context": tls_context},
        "tls": {"ssl_context": tls_context, "auth_require_tls": False},
    }
    with AuthenticatingRelay(**options[security]) as relay:
        sqlite_project.configure(smtp={"port": relay.port, "security": security})
        sqlite_project.run_worker_once()
    assert len(relay.mails) == 20


@pytest.mark.filterwarnings("ignore:Requiring AUTH while not requiring TLS")
@pytest.mark.usefixtures("tls_context")
def test_password_is_not_sent_without_starttls(sqlite_project):
    with AuthenticatingRelay(auth_require_tls=False) as relay:
        sqlite_project.configure(smtp={"port": relay.port})
        result = sqlite_project.run_cli("check")
    assert (result.exit_code, relay.login_count) == (1, 0)
    assert "STARTTLS" in result.stdout


def test_password_is_not_sent_if_the_certificate_is_untrusted(sqlite_project, tls_context):
    with AuthenticatingRelay(tls_context=tls_context) as relay:
        sqlite_project.configure(smtp={"port": relay.port, "ca_file": None})
        result = sqlite_project.run_cli("check")
    assert (result.exit_code, relay.login_count) == (1, 0)
    assert "certificate" in result.stdout


def test_password_for_a_remote_host_without_tls_is_a_settings_error(sqlite_project):
    sqlite_project.configure(smtp={"host": "smtp.shop.invalid", "username": "reports", "password": PASSWORD})
    result = sqlite_project.run_cli("runs")
    assert result.exit_code == 2
    assert "unencrypted" in result.stderr
    assert PASSWORD not in result.stderr


@pytest.mark.slow
def test_wrong_password_pauses_sending_until_its_file_is_updated_and_is_never_logged(sqlite_project, tls_context):
    sqlite_project.write_file("secrets/smtp", f"{PASSWORD}\n")
    with AuthenticatingRelay(tls_context=tls_context) as relay:
        relay.password = "rotated-Secret"
        sqlite_project.configure(smtp={"port": relay.port, "password": None, "password_file": "secrets/smtp"})
        service = sqlite_project.spawn_cli("run", "--role", "worker", "--verbose")
        wait_until(lambda: "535" in sqlite_project.run_cli("health").stdout)
        assert relay.login_count <= 8  # one connection at a time, so that the account is not locked
        health_output = sqlite_project.run_cli("health", "--json").stdout

        sqlite_project.write_file("secrets/smtp", "rotated-Secret\n")
        wait_until(lambda: sqlite_project.get_state_counts() == {"sent": 20})
    assert "Secret" not in health_output + service.output()
    log_entries = [json.loads(line) for line in service.output().splitlines()]
    logged_keys = {entry["key"] for entry in log_entries if entry["event"] == "delivery sent"}
    assert logged_keys == {mail.key for mail in relay.mails}
    assert "Hello" not in service.output()


def test_access_token_is_cached_and_refreshed_when_the_relay_rejects_it(sqlite_project, tls_context):
    def issue_token(_request):
        serial = len(token_server.requests)
        return 200, {"access_token": f"access-{serial}", "refresh_token": f"refresh-{serial}", "expires_in": 3600}

    with AuthenticatingRelay(tls_context=tls_context) as relay, RecordingHttpServer(issue_token) as token_server:
        relay.access_token = "access-2"
        oauth = {"token_url": token_server.url, "client_id": "app", "client_secret": "s3", "refresh_token": "refresh-0"}
        sqlite_project.configure(smtp={"port": relay.port, "password": None, "oauth": oauth})
        sqlite_project.run_worker_once()
    assert len(relay.mails) == 20
    forms = [parse_qs(request.body) for request in token_server.requests]
    assert [form["refresh_token"] for form in forms] == [["refresh-0"], ["refresh-1"]]
    assert forms[0]["grant_type"] == ["refresh_token"]
    assert (forms[0]["client_id"], forms[0]["client_secret"]) == (["app"], ["s3"])


def test_client_credentials_grant_is_used_without_a_refresh_token():
    with RecordingHttpServer(lambda _: (200, {"access_token": "access"})) as token_server:
        assert fetch_access_token(token_server.url, scope="mail.send") == "access"
    [request] = token_server.requests
    assert parse_qs(request.body, keep_blank_values=True) == {
        "grant_type": ["client_credentials"],
        "client_id": ["app"],
        "scope": ["mail.send"],
    }


@pytest.mark.parametrize(
    ("response", "expected_message"),
    [
        ((400, {"error": "invalid_grant"}), "invalid_grant"),
        ((503, {}), "HTTP 503"),
        ((200, {}), "no access token"),
        ((200, []), "no access token"),
    ],
)
def test_token_endpoint_failure_raises_oauth_token_error(response, expected_message):
    with (
        RecordingHttpServer(lambda _: response) as token_server,
        pytest.raises(OAuthTokenError, match=expected_message),
    ):
        fetch_access_token(token_server.url)


def test_rotated_refresh_token_passes_between_commands_and_workers(sqlite_project, tls_context):
    def issue_token(_request):
        return 200, {"access_token": "access", "refresh_token": f"refresh-{len(token_server.requests)}"}

    with AuthenticatingRelay(tls_context=tls_context) as relay, RecordingHttpServer(issue_token) as token_server:
        relay.access_token = "access"
        oauth = {"token_url": token_server.url, "client_id": "app", "refresh_token": "refresh-0"}
        sqlite_project.configure(smtp={"port": relay.port, "password": None, "oauth": oauth})
        sqlite_project.run_cli("check")
        sqlite_project.run_worker_once()
        sqlite_project.run_cli("check")
    used_tokens = [parse_qs(request.body)["refresh_token"] for request in token_server.requests]
    assert (used_tokens, len(relay.mails)) == ([["refresh-0"], ["refresh-1"], ["refresh-2"]], 20)
