"""A rotated OAuth refresh token is shared through the ledger."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from urllib.parse import parse_qs

import pytest
from sqlalchemy import select

from config.settings import OAuthSettings
from core.errors import LedgerUnavailableError
from delivery.transports.oauth import OAuthTokenError, OAuthTokenProvider
from ledger.admin.refresh_tokens import lease_refresh_token, release_refresh_token
from ledger.tables import refresh_tokens
from tests.support.http_server import RecordingHttpServer


@pytest.fixture
def token_server():
    """A token endpoint that accepts each refresh token once, and issues it with a `+` appended as its successor."""

    def rotate_token(request):
        [token] = parse_qs(request.body)["refresh_token"]
        is_reused = token in server.used_tokens
        server.used_tokens.append(token)
        if is_reused or token == "revoked":
            return 400, {"error": "invalid_grant"}
        return 200, {"access_token": "access", "refresh_token": f"{token}+"}

    with RecordingHttpServer(rotate_token) as server:
        server.used_tokens = []
        yield server


def create_provider(server, ledger, configured_token="first"):
    settings = OAuthSettings(token_url=server.url, client_id="app", refresh_token=configured_token)
    return OAuthTokenProvider(settings, ledger)


def fetch_token(*arguments):
    return asyncio.run(create_provider(*arguments).get_token())


def test_concurrent_processes_use_each_token_once(token_server, ledger):
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda _: fetch_token(token_server, ledger), range(4)))
    assert token_server.used_tokens == ["first", "first+", "first++", "first+++"]


def test_newly_configured_token_takes_precedence_and_none_is_stored_in_plaintext(token_server, ledger):
    for configured_token in ("first", "second", "second"):
        fetch_token(token_server, ledger, configured_token)
    assert token_server.used_tokens == ["first", "second", "second+"]
    stored_text = repr(ledger.read(lambda transaction: transaction.execute(select(refresh_tokens)).all()))
    assert "first" not in stored_text and "second" not in stored_text


def test_failed_request_releases_the_lease(token_server, ledger):
    with pytest.raises(OAuthTokenError, match="invalid_grant"):
        fetch_token(token_server, ledger, "revoked")
    assert ledger.read(lambda transaction: transaction.execute(select(refresh_tokens.c.leased_until)).all()) == [
        (None,)
    ]


def test_lease_of_a_crashed_process_expires(ledger):
    duration = timedelta(seconds=25)
    assert ledger.write(lease_refresh_token, "id", duration)
    assert not ledger.write(lease_refresh_token, "id", duration)
    ledger.clock_shift += timedelta(seconds=26)
    assert ledger.write(lease_refresh_token, "id", duration)


def test_token_rotated_during_a_ledger_outage_is_saved_later(token_server, ledger, monkeypatch):
    def fail_release(operation, *arguments, write=ledger.write):
        if operation is release_refresh_token:
            raise LedgerUnavailableError("down")
        return write(operation, *arguments)

    provider = create_provider(token_server, ledger)
    with monkeypatch.context() as patch:
        patch.setattr(ledger, "write", fail_release)
        asyncio.run(provider.get_token())
    asyncio.run(provider.get_token())
    fetch_token(token_server, ledger)
    assert token_server.used_tokens == ["first", "first+"]
