"""What is specific to Amazon SES, Microsoft Graph and Mailgun. `test_conformance.py` has what all transports share."""

import asyncio
import json
import re
import ssl
import sys
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from threading import Event

import pytest
import trustme
from msgspec import structs

from config.settings import RelaySettings
from delivery.message.mime import MessageBuilder
from delivery.transports.base import SendStatus
from delivery.transports.http.responses import parse_retry_after
from delivery.transports.registry import create_transport
from ledger.models import UnsentCause
from operations.monitoring.alerts import _send_alert_mail
from reports.models.mail import RenderedMail
from reports.project import load_project
from tests.support.cloud import AWS_REGION, create_aws_client, run_moto
from tests.support.http_apis import FakeGraphApi, FakeMailgunApi, FakeSesApi, Response, configure_relay
from tests.support.project import REPORT_DATE
from tests.support.providers import FakeMailgun
from tests.support.public_client import open_public_client

NOW = datetime(2025, 11, 4, tzinfo=UTC)
MESSAGE = MessageBuilder("reports@shop.test", None).build_message(
    RenderedMail("Seller", "Subject", "Text", None), bytes(32), "s1@acme.test", NOW
)
ALL_APIS = pytest.mark.parametrize("api", [FakeSesApi, FakeGraphApi, FakeMailgunApi], indirect=True)
build_ses_error, build_graph_error = FakeSesApi.build_error, FakeGraphApi.build_error


@pytest.fixture
def api(request, sqlite_project):
    with request.param() as api:
        configure_relay(sqlite_project, api)
        yield api


def send_message(project, message=MESSAGE):
    settings = load_project(project.root).settings
    return asyncio.run(create_transport(settings.smtp, settings, None).send_message(message))


def send_period(project, seller_count=1):
    project.add_sellers(seller_count)
    project.replay_period()
    project.run_worker_once()


def get_relay_checks(project):
    return [result for result in project.run_cli_json("check") if result["subject"] == "relay default"]


def build_mailgun_error(status, message):
    return Response(status, {"message": message})


@pytest.mark.parametrize(
    ("api", "response", "expected_status"),
    [
        (FakeSesApi, build_ses_error(429, "TooManyRequestsException", "Maximum sending rate exceeded."), "THROTTLED"),
        (FakeSesApi, build_ses_error(429, "TooManyRequestsException", "Daily message quota exceeded."), "OUTAGE"),
        (FakeSesApi, build_ses_error(400, "ThrottlingException"), "THROTTLED"),
        (FakeSesApi, build_ses_error(400, "SendingPausedException"), "OUTAGE"),
        (FakeSesApi, build_ses_error(400, "AccountSuspendedException"), "OUTAGE"),
        (FakeSesApi, build_ses_error(400, "MessageRejected", "Email address is not verified."), "OUTAGE"),
        (FakeSesApi, build_ses_error(400, "MessageRejected", "Message contains a virus."), "REJECTED"),
        (FakeSesApi, build_ses_error(404, "NotFoundException", "No such configuration set."), "OUTAGE"),
        (FakeSesApi, build_ses_error(500, "InternalFailure"), "UNKNOWN"),
        (FakeGraphApi, build_graph_error(429, "ApplicationThrottled"), "THROTTLED"),
        (FakeGraphApi, build_graph_error(429, "ErrorExceededMessageLimit"), "OUTAGE"),
        (FakeGraphApi, build_graph_error(403, "ErrorAccessDenied"), "OUTAGE"),
        (FakeGraphApi, build_graph_error(400, "ErrorInvalidRecipients"), "REJECTED"),
        (FakeGraphApi, build_graph_error(503, "ServiceUnavailable"), "OUTAGE"),
        (FakeGraphApi, Response(504, "<html>Gateway Timeout</html>"), "UNKNOWN"),
        (FakeMailgunApi, build_mailgun_error(400, "to parameter is not a valid address."), "REJECTED"),
        (FakeMailgunApi, build_mailgun_error(400, "from parameter is not a valid address."), "OUTAGE"),
        (FakeMailgunApi, build_mailgun_error(400, "Domain a is not allowed to send: unverified"), "OUTAGE"),
        (FakeMailgunApi, build_mailgun_error(400, "Sandbox subdomains are for test purposes only."), "OUTAGE"),
        (FakeMailgunApi, build_mailgun_error(420, "Domain a is not allowed to send: limit exceeded"), "THROTTLED"),
        (FakeMailgunApi, build_mailgun_error(429, "Too many requests"), "THROTTLED"),
        (FakeMailgunApi, Response(301, headers={"Location": "/elsewhere"}), "OUTAGE"),
        (FakeMailgunApi, Response(200, "not JSON"), "ACCEPTED"),
    ],
    indirect=["api"],
)
def test_response_is_classified_and_the_request_is_not_repeated(sqlite_project, api, response, expected_status):
    api.faults.append(response)
    assert send_message(sqlite_project).status is SendStatus[expected_status]
    assert len(api.requests) == 1


@pytest.mark.parametrize(
    ("api", "expected_id"),
    [(FakeSesApi, "ses-1"), (FakeGraphApi, "graph-1"), (FakeMailgunApi, "<mailgun-1@shop.test>")],
    indirect=["api"],
)
def test_ledger_keeps_the_id_that_the_provider_returned(sqlite_project, api, expected_id):
    send_period(sqlite_project)
    assert sqlite_project.lookup_delivery("1")["attempts"][0]["reply"].endswith(f"id {expected_id}")
    assert [mail.recipients for mail in api.accepted] == [["s1@acme.test"]]


@ALL_APIS
def test_message_arrives_unchanged(sqlite_project, api):
    assert send_message(sqlite_project).is_success
    assert [mail.raw for mail in api.accepted] == [MESSAGE.content]


@ALL_APIS
def test_only_the_envelope_recipient_gets_a_mail_that_names_others(sqlite_project, api):
    content = b"Cc: manager@acme.test,\r\n other@acme.test\r\n" + MESSAGE.content
    send_message(sqlite_project, structs.replace(MESSAGE, content=content, recipient="manager@acme.test"))
    assert [mail.recipients for mail in api.accepted] == [["manager@acme.test"]]


@pytest.mark.parametrize(
    ("api", "max_megabytes"), [(FakeSesApi, 40), (FakeGraphApi, 3), (FakeMailgunApi, 25)], indirect=["api"]
)
def test_oversized_mail_is_rejected_without_a_request(sqlite_project, api, max_megabytes):
    result = send_message(sqlite_project, structs.replace(MESSAGE, content=bytes(max_megabytes * 2**20 + 1)))
    assert (result.unsupported_cause, api.requests) == (UnsentCause.SIZE, [])


@ALL_APIS
def test_alerts_and_test_mails_use_the_api(sqlite_project, api):
    sqlite_project.add_sellers(1)
    result = sqlite_project.run_cli(
        "preview", "shipments", "--period", REPORT_DATE, "--to", "me@shop.test", "--out", sqlite_project.root / "out"
    )
    assert result.exit_code == 0, result.stderr
    with sqlite_project.open_context() as context:
        assert _send_alert_mail(context, "oncall@shop.test", [])
    assert [mail.recipients for mail in api.accepted] == [["me@shop.test"], ["oncall@shop.test"]]


@pytest.mark.parametrize(
    ("api", "wrong_settings", "expected_text"),
    [
        (FakeSesApi, {"secret_access_key": "wrong"}, "InvalidSignatureException"),
        (FakeGraphApi, {"oauth": {"client_secret": "wrong"}}, "invalid_client"),
        (FakeGraphApi, {"username": "nobody@shop.test"}, "nobody@shop.test: HTTP 404 ErrorInvalidUser"),
        (FakeMailgunApi, {"api_key": "wrong"}, "HTTP 401 Forbidden"),
        (FakeMailgunApi, {"domain": "other.test"}, "other.test: HTTP 404 Domain not found"),
    ],
    indirect=["api"],
)
def test_check_names_a_wrong_setting(sqlite_project, api, wrong_settings, expected_text):
    sqlite_project.configure(smtp=wrong_settings)
    [result] = get_relay_checks(sqlite_project)
    assert not result["ok"] and expected_text in result["message"]


@pytest.mark.parametrize("api", [FakeSesApi], indirect=True)
def test_check_reports_the_state_of_the_ses_account(sqlite_project, api):
    api.account["ProductionAccessEnabled"] = False
    [result] = get_relay_checks(sqlite_project)
    assert result["advice"] and "sandbox" in result["message"]
    api.account["SendingEnabled"] = False
    assert [result["ok"] for result in get_relay_checks(sqlite_project)] == [False]


@pytest.mark.parametrize("api", [FakeSesApi], indirect=True)
def test_ses_request_carries_the_key_for_its_events(sqlite_project, api):
    sqlite_project.configure(smtp={"configuration_set": "reports", "return_path": "bounces@shop.test"})
    send_period(sqlite_project)
    parameters = json.loads(api.requests[0].body)
    assert parameters["EmailTags"] == [{"Name": "reportfan_key", "Value": api.accepted[0].key}]
    assert parameters["ConfigurationSetName"] == "reports"
    assert parameters["FeedbackForwardingEmailAddress"].startswith("bounces+")


@pytest.mark.parametrize("api", [FakeMailgunApi], indirect=True)
def test_webhook_of_a_mail_sent_by_the_api_is_matched(sqlite_project, api):
    provider = FakeMailgun()
    sqlite_project.configure(smtp={"webhook_secret": provider.settings["webhook_secret"]})
    send_period(sqlite_project)
    key = json.loads(api.accepted[0].message["X-Mailgun-Variables"])["reportfan_key"]
    body, headers = provider.build_request("delivered", key, "s1@acme.test")
    with open_public_client(sqlite_project) as client:
        client.post("/webhooks/default", content=body, headers=headers)
    assert sqlite_project.get_state_counts() == {"delivered": 1}


@pytest.mark.slow
def test_ses_with_the_credential_chain_against_moto(sqlite_project, monkeypatch):
    from moto.core import DEFAULT_ACCOUNT_ID
    from moto.ses.models import ses_backends

    with run_moto() as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        create_aws_client("ses", url).verify_domain_identity(Domain="shop.test")
        sqlite_project.configure(smtp={"host": None, "port": None, "security": None, "transport": "ses"})
        send_period(sqlite_project)
    [sent] = ses_backends[DEFAULT_ACCOUNT_ID][AWS_REGION].sent_messages
    status = sqlite_project.lookup_delivery("1")
    assert f"X-Reportfan-Key: {status['key']}" in sent.raw_data
    assert status["attempts"][0]["reply"] == f"HTTP 200 message id {sent.id}"


@pytest.mark.parametrize("api", [FakeSesApi], indirect=True)
def test_ses_without_credentials_says_what_to_set(sqlite_project, api, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    sqlite_project.configure(smtp={"access_key_id": None, "secret_access_key": None})
    assert "set `access_key_id`" in send_message(sqlite_project).reason


@pytest.mark.parametrize("api", [FakeGraphApi], indirect=True)
def test_graph_uses_the_azure_credential_chain_without_oauth_settings(sqlite_project, api, monkeypatch):
    monkeypatch.setenv("IDENTITY_ENDPOINT", f"{api.url}/identity")
    sqlite_project.configure(smtp={"oauth": None})
    assert send_message(sqlite_project).is_success


@pytest.mark.parametrize("api", [FakeGraphApi], indirect=True)
def test_graph_replaces_a_revoked_token_at_no_cost(sqlite_project, api):
    handle_request = api.handle_request

    def revoke_token_and_handle(request):
        api.access_token = "token-2"
        return handle_request(request)

    api.handle_request = revoke_token_and_handle
    send_period(sqlite_project)
    assert [attempt["state"] for attempt in sqlite_project.lookup_delivery("1")["attempts"]] == ["sent"]
    assert (len(api.requests), len(api.accepted)) == (2, 1)


@pytest.mark.parametrize("api", [FakeSesApi], indirect=True)
def test_missing_extra_gives_its_install_command(sqlite_project, api, monkeypatch):
    monkeypatch.delitem(sys.modules, "delivery.transports.http.ses", raising=False)
    monkeypatch.setitem(sys.modules, "botocore.auth", None)
    assert "pip install 'reportfan[aws]'" in get_relay_checks(sqlite_project)[0]["message"]


@pytest.mark.slow
@pytest.mark.parametrize("api", [FakeMailgunApi], indirect=True)
def test_short_retry_after_delays_the_next_request(sqlite_project, api):
    api.faults.append(Response(429, headers={"Retry-After": "1"}))
    send_period(sqlite_project)
    first_request, second_request = api.requests
    assert second_request.received_at - first_request.received_at >= 1
    assert sqlite_project.get_state_counts() == {"sent": 1}


@pytest.mark.parametrize("api", [FakeMailgunApi], indirect=True)
@pytest.mark.parametrize("status", [420, 429])
def test_long_retry_after_pauses_the_relay_until_then(sqlite_project, api, status):
    reset_time = format_datetime(datetime.now(UTC) + timedelta(hours=1)).replace("+0000", "UTC")
    api.faults.append(build_mailgun_error(status, f"request limit exceeded, try again after {reset_time}"))
    sqlite_project.configure(smtp={"connections": 1})
    send_period(sqlite_project, 3)
    assert (len(api.requests), sqlite_project.get_state_counts()) == (1, {"queued": 3})
    assert "request limit exceeded" in sqlite_project.run_cli("health").stdout
    sqlite_project.run_worker_once(timedelta(minutes=61))
    assert sqlite_project.get_state_counts() == {"sent": 3}


@pytest.mark.parametrize(
    ("text", "expected_seconds"),
    [
        ("120", 120),
        ("Tue, 04 Nov 2025 00:05:00 GMT", 300),
        ("Mon, 03 Nov 2025 00:05:00 GMT", None),
        ("999999999", 86_400),
        ("-5", None),
        ("soon", None),
        ("", None),
    ],
)
def test_retry_after_is_parsed(text, expected_seconds):
    assert parse_retry_after(text, NOW) == (expected_seconds and timedelta(seconds=expected_seconds))


@pytest.mark.parametrize("api", [FakeMailgunApi], indirect=True)
def test_response_that_misses_the_reply_timeout_is_unknown(sqlite_project, api):
    sqlite_project.configure(smtp={"reply_timeout": "50ms"})
    finished = Event()
    api.handle_request = lambda _: finished.wait() and None
    try:
        assert send_message(sqlite_project).status is SendStatus.UNKNOWN
    finally:
        finished.set()


@pytest.mark.parametrize("api", [FakeMailgunApi], indirect=True)
def test_request_that_was_held_too_long_is_abandoned_incomplete(sqlite_project, api, monkeypatch):
    monkeypatch.setattr("delivery.transports.http.base._MAX_PREPARED_SECONDS", -1)
    result = send_message(sqlite_project)
    assert (result.status, result.is_connection_stale, api.requests) == (SendStatus.OUTAGE, True, [])


@pytest.mark.parametrize("api", [FakeMailgunApi], indirect=True)
def test_certificate_is_verified(sqlite_project, api):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    api.stop()
    api.start(context)
    sqlite_project.configure(smtp={"api_url": api.url.replace("http:", "https:")})
    assert "certificate verify failed" in send_message(sqlite_project).reason
    authority.cert_pem.write_to_path(sqlite_project.root / "ca.pem")
    sqlite_project.configure(smtp={"ca_file": "ca.pem"})
    assert send_message(sqlite_project).is_success and len(api.accepted) == 1


def test_prepared_mailgun_request_lacks_its_closing_boundary(sqlite_project):
    """A streaming parser takes a form as complete at that boundary, whatever `Content-Length` says."""

    async def read_aborted_request():
        request_future = asyncio.Future()

        async def read_request(reader, writer):
            request_future.set_result(await reader.read())
            writer.close()

        async with await asyncio.start_server(read_request, "127.0.0.1", 0) as server:
            api_url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            relay = RelaySettings(transport="mailgun", api_url=api_url, api_key="key")
            connection = await create_transport(
                relay, load_project(sqlite_project.root).settings, None
            ).open_connection()
            assert await connection.prepare_message(MESSAGE) is None
            await connection.close()
            return await request_future

    request = asyncio.run(read_aborted_request())
    boundary = re.search(rb"boundary=(\w+)", request)[1]
    assert MESSAGE.content in request and boundary + b"--" not in request
