"""Single sign-on, against `oidc-provider-mock` on loopback."""

import time
import warnings
from base64 import urlsafe_b64encode
from hashlib import sha256
from itertools import combinations
from operator import attrgetter
from urllib.parse import parse_qsl

import flask
import httpx2
import pytest
from authlib.deprecate import AuthlibDeprecationWarning
from authlib.oauth2 import OAuth2Request
from joserfc import jwt
from playwright.sync_api import expect

from config.oidc import OidcGroupSettings
from console.web.auth import SESSION_COOKIE_NAME
from operations.auth.groups import compute_role_grants
from operations.auth.oidc import parse_identity
from operations.auth.tokens import Role
from tests.console.web.helpers import find_form, get_page_text, submit_form

# The provider uses deprecated parts of Authlib.
with warnings.catch_warnings(action="ignore", category=AuthlibDeprecationWarning):
    from oidc_provider_mock import User, run_server_in_thread
pytestmark = pytest.mark.filterwarnings("ignore::authlib.deprecate.AuthlibDeprecationWarning")

GROUPS = {
    "helpdesk": {"role": "support", "tenants": ["*"]},
    "acme-operators": {"role": "operator", "tenants": ["acme"]},
    "zenith-operators": {"role": "operator", "tenants": ["zenith"]},
    "zenith-helpdesk": {"role": "support", "tenants": ["zenith"]},
}
USER_GROUPS = {"ana": ["acme-operators"], "ben": ["acme-operators", "helpdesk"], "eve": ["sales"], "kim": None}


@pytest.fixture
def provider(monkeypatch):
    # The provider still reads these request attributes, which Authlib has moved to `payload`.
    for name in ("redirect_uri", "data"):
        monkeypatch.setattr(OAuth2Request, name, property(attrgetter(f"payload.{name}")), raising=False)
    users = [
        User(sub=name, claims={"email": f"{name}@shop.test"} | ({"groups": groups} if groups else {}))
        for name, groups in USER_GROUPS.items()
    ]
    with run_server_in_thread(require_nonce=True, user_claims=users) as server:
        server.issuer = f"http://localhost:{server.server_port}"
        yield server


@pytest.fixture
def start_oidc_console(provider, start_console):
    def start_server(project, **overrides):
        settings = {"issuer": provider.issuer, "client_id": "console", "client_secret": "secret", "groups": GROUPS}
        return start_console(project, oidc=settings | overrides)

    return start_server


def fetch_callback_url(client, subject):
    """Sign in at the provider as `subject`, and return the console's callback URL."""
    provider_url = httpx2.URL(client.get("/sign-in/oidc", params={"to": "/runs"}).headers["location"])
    response = client.post(provider_url, data={"sub": subject})
    return httpx2.URL(response.headers["location"])


def sign_in(console, subject):
    client = console.create_client()
    assert client.get(fetch_callback_url(client, subject)).headers["location"] == "/runs"
    return client


def assert_rejected(client, response, expected_message):
    assert response.status_code == 403 and expected_message in get_page_text(response)
    assert client.get("/api/runs").status_code == 401


@pytest.mark.slow
def test_browser_signs_in_switches_role_and_signs_out(sqlite_project, start_oidc_console, page):
    console = start_oidc_console(sqlite_project)
    page.goto(f"{console.url}/runs?tenant=acme")
    page.get_by_role("link", name="Sign in with single sign-on").click()
    page.locator("#subject-input").fill("ben")
    page.get_by_role("button", name="Authorize", exact=True).click()

    page.wait_for_url(f"{console.url}/runs?tenant=acme")
    expect(page.get_by_text("ben@shop.test · operator · acme")).to_be_visible()
    page.get_by_role("button", name="Switch to support").click()
    expect(page.get_by_text("ben@shop.test · support")).to_be_visible()

    cookies = page.context.cookies()
    page.get_by_role("button", name="Sign out").click()
    page.wait_for_url(f"{console.url}/sign-in")
    page.context.add_cookies(cookies)
    page.goto(f"{console.url}/runs")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


@pytest.mark.slow
def test_audit_trail_names_the_person_and_revocation_ends_their_sessions(project, start_oidc_console):
    console = start_oidc_console(project)
    client, other_client = sign_in(console, "ana"), sign_in(console, "ben")
    submit_form(client, client.get("/overview"), "/pause", reason="test")
    assert "ana@shop.test (SSO ana)" in project.run_cli_json("audit")[0].values()

    assert project.run_cli("token", "revoke", "ana@shop.test").exit_code == 0
    assert (client.get("/api/runs").status_code, other_client.get("/api/runs").status_code) == (401, 200)


def test_code_is_redeemed_with_the_pkce_verifier(sqlite_project, start_oidc_console, provider):
    parameters = {}

    @provider.app.before_request
    def record_parameters():
        parameters.update(parse_qsl(flask.request.query_string.decode()), **flask.request.form)

    sign_in(start_oidc_console(sqlite_project), "ana")
    expected_challenge = urlsafe_b64encode(sha256(parameters["code_verifier"].encode()).digest()).decode().rstrip("=")
    assert (parameters["code_challenge_method"], parameters["code_challenge"]) == ("S256", expected_challenge)


@pytest.mark.parametrize("subject", ["eve", "kim"])
def test_person_without_a_mapped_group_is_rejected(sqlite_project, start_oidc_console, subject):
    client = start_oidc_console(sqlite_project).create_client()
    assert_rejected(client, client.get(fetch_callback_url(client, subject)), f"{subject}@shop.test is in no group")


@pytest.mark.parametrize(
    ("claims", "expected_message"),
    [
        ({"iss": "https://other.test"}, "'iss'"),
        ({"aud": "other-client"}, "'aud'"),
        ({"nonce": "other-nonce"}, "'nonce'"),
        ({"exp": int(time.time()) - 600}, "expired"),
    ],
    ids=["issuer", "audience", "nonce", "expiry"],
)
def test_id_token_with_a_wrong_claim_is_rejected(
    sqlite_project, start_oidc_console, monkeypatch, claims, expected_message
):
    encode = jwt.encode  # only the provider signs tokens
    monkeypatch.setattr(
        jwt, "encode", lambda header, payload, *args, **kwargs: encode(header, payload | claims, *args, **kwargs)
    )
    client = start_oidc_console(sqlite_project).create_client()
    assert_rejected(client, client.get(fetch_callback_url(client, "ana")), expected_message)


def test_callback_requires_the_state_of_the_same_browser_and_works_once(sqlite_project, start_oidc_console):
    console = start_oidc_console(sqlite_project)
    client, other_client = console.create_client(), console.create_client()
    callback_url = fetch_callback_url(client, "ana")
    fetch_callback_url(other_client, "ben")

    assert_rejected(client, client.get(callback_url.copy_set_param("state", "other")), "Sign in again")
    assert_rejected(other_client, other_client.get(callback_url), "Sign in again")
    assert [client.get(callback_url).status_code for _ in range(2)] == [303, 403]


def test_provider_with_another_issuer_is_reported_and_tokens_still_work(sqlite_project, start_oidc_console, provider):
    console = start_oidc_console(sqlite_project, issuer=f"{provider.issuer}/")
    response = console.create_client().get("/sign-in/oidc")
    assert response.status_code == 502 and "differs from `web.oidc.issuer`" in get_page_text(response)
    assert console.create_browser_client().get("/runs").status_code == 200


def test_role_of_one_group_does_not_apply_to_the_tenants_of_another(sqlite_project, start_oidc_console):
    sqlite_project.set_tenants(acme="UTC", zenith="UTC")
    client = sign_in(start_oidc_console(sqlite_project), "ben")
    pause_url, fields = find_form(client.get("/overview"), "/pause")

    assert client.post(pause_url, data=fields | {"tenant": "zenith"}).status_code == 404
    submit_form(client, client.get("/runs"), "/switch-role")
    assert client.get("/api/runs?tenant=zenith").status_code == 200
    assert client.post(pause_url, data=fields | {"tenant": "zenith"}).status_code == 403
    assert sqlite_project.run_cli_json("health")["pauses"] == []


def test_role_that_no_group_grants_cannot_be_selected(sqlite_project, start_console):
    client = start_console(sqlite_project).create_browser_client("support")
    _, fields = find_form(client.get("/runs"), "/sign-out")
    assert client.post("/switch-role", data=fields | {"role": "operator"}).status_code == 403


def test_removing_a_group_from_the_settings_ends_its_access(sqlite_project, start_oidc_console):
    cookies = {SESSION_COOKIE_NAME: sign_in(start_oidc_console(sqlite_project), "ana").cookies[SESSION_COOKIE_NAME]}
    client = start_oidc_console(sqlite_project, groups={"acme-operators": None}).create_client()
    client.cookies.update(cookies)
    assert client.get("/api/runs").status_code == 401


def test_groups_grant_exactly_the_union_of_their_role_and_tenant_pairs():
    groups = {name: OidcGroupSettings(**values) for name, values in GROUPS.items()}

    def expand_grants(grants):
        return {
            (granted_role, tenant)
            for role, tenants in grants
            for granted_role in {Role(role), Role.SUPPORT}
            for tenant in ("acme", "zenith", "other")
            if tenants is None or {tenant, "*"} & set(tenants)
        }

    for names in (names for count in range(len(groups) + 1) for names in combinations(groups, count)):
        expected = expand_grants((groups[name].role, groups[name].tenants) for name in names)
        assert expand_grants(compute_role_grants(groups, names).items()) == expected


def test_unverified_address_is_not_the_name_and_a_single_group_is_not_split():
    identity = parse_identity({"sub": "7", "email": "ana@shop.test", "email_verified": False, "roles": "a b"}, "roles")
    assert (identity.name, identity.group_names) == ("7", ["a b"])
