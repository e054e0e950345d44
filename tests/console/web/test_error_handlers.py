"""The HTTP status and the message of each kind of error."""

import pytest

from core.errors import (
    ConcurrentModificationError,
    DataError,
    InvalidRequestError,
    LedgerError,
    LedgerUnavailableError,
    NotFoundError,
    ProjectError,
    ReportfanError,
)
from operations.auth.scoped_context import ScopedContext


@pytest.fixture
def request_with_error(sqlite_project, start_console, monkeypatch):
    """Return a function that requests a path whose operation raises the given error."""
    client = start_console(sqlite_project).create_api_client()

    def send_request(path, error):
        def raise_error(*_arguments):
            raise error

        monkeypatch.setattr(ScopedContext, "get_run", raise_error)
        return client.get(path)

    return send_request


@pytest.mark.parametrize(
    ("error_class", "expected_status"),
    [
        (InvalidRequestError, 400),
        (NotFoundError, 404),
        (ConcurrentModificationError, 409),
        (ProjectError, 409),
        (DataError, 502),
    ],
)
def test_error_returns_its_http_status_and_message(request_with_error, error_class, expected_status):
    api_response = request_with_error("/api/runs/1", error_class("The cause."))
    page_response = request_with_error("/runs/1", error_class("The cause."))
    assert (api_response.status_code, api_response.json()) == (expected_status, {"error": "The cause."})
    assert page_response.status_code == expected_status and "<p>The cause.</p>" in page_response.text


@pytest.mark.parametrize("error_class", [LedgerError, LedgerUnavailableError])
def test_ledger_error_does_not_reveal_the_ledger_location(request_with_error, error_class):
    response = request_with_error("/api/runs/1", error_class("Cannot reach db.shop.test"))
    assert response.status_code == 503 and "db.shop.test" not in response.text


def test_internal_error_is_logged_and_not_revealed(request_with_error, caplog):
    response = request_with_error("/api/runs/1", ReportfanError("internal detail"))
    assert response.status_code == 500 and "internal detail" not in response.text
    assert "internal detail" in caplog.text


def test_unexpected_error_returns_500_with_security_headers(request_with_error):
    response = request_with_error("/api/runs/1", KeyError("internal detail"))
    assert response.status_code == 500 and "internal detail" not in response.text
    assert response.headers["Cache-Control"] == "no-store"


def test_missing_token_returns_a_bearer_challenge(sqlite_project, start_console):
    response = start_console(sqlite_project).create_client().get("/api/runs")
    assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")
