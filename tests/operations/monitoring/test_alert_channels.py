"""The relay of an alert mail, and the body of an alert webhook for each service."""

import json

import httpx2
import pytest

from operations.monitoring.alert_payloads import build_alert_payload
from operations.monitoring.alerts import send_alerts
from operations.monitoring.health import Finding

SLACK_URL = "https://hooks.slack.com/services/T0/B0/secret"
GOOGLE_CHAT_URL = "https://chat.googleapis.com/v1/spaces/A/messages?key=k&token=t"
TEAMS_CONNECTOR_URL = "https://acme.webhook.office.com/webhookb2/a@b/IncomingWebhook/c/d"
WORKFLOW_URLS = [
    "https://prod-1.westeurope.logic.azure.com:443/workflows/a/triggers/manual/paths/invoke?sig=s",
    "https://default1.2.environment.api.powerplatform.com/powerautomate/automations/direct/workflows/a",
]
GENERIC_URL = "https://monitor.test/hooks.slack.com/services/"
CHAT_URLS = [SLACK_URL, GOOGLE_CHAT_URL, TEAMS_CONNECTOR_URL]


def build_payload(url, *messages):
    findings = [Finding(f"id{index}", "relay", None, None, {}, text, False) for index, text in enumerate(messages)]
    return build_alert_payload(url, "ledger.db", findings)


def get_displayed_text(payload):
    if "attachments" not in payload:
        return payload["text"]
    return "\n".join(run["text"] for block in payload["attachments"][0]["content"]["body"] for run in block["inlines"])


def send_missing_run_alert(project):
    project.run_scheduler_once("2025-11-03T12:00")
    with project.open_context("2025-11-04T10:00") as context:
        send_alerts(context)


@pytest.mark.parametrize("relay_name", ["default", "eu"])
def test_alert_mail_needs_no_smtp_section(sqlite_project, relay_name):
    relay = {"host": "127.0.0.1", "port": sqlite_project.relay.port, "security": "none"}
    sqlite_project.configure(smtp=None, relays={relay_name: relay}, alerts={"to": ["oncall@shop.test"]})
    send_missing_run_alert(sqlite_project)
    assert [mail.recipients for mail in sqlite_project.relay.mails] == [["oncall@shop.test"]]


def test_google_chat_receives_only_the_text_field(sqlite_project, monkeypatch):
    bodies = []
    monkeypatch.setattr(httpx2, "request", lambda *_, json, **__: bodies.append(json) or httpx2.Response(200))
    sqlite_project.configure(alerts={"webhook": GOOGLE_CHAT_URL})
    send_missing_run_alert(sqlite_project)
    [body] = bodies
    assert list(body) == ["text"] and "shipments" in body["text"]


def test_slack_receives_text_without_markup():
    assert build_payload(SLACK_URL, "a_b & ana@acme.test") == {
        "text": "reportfan: 1 new finding in ledger.db\n[id0] a_b &amp; ana@acme.test",
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
    }


@pytest.mark.parametrize("url", [TEAMS_CONNECTOR_URL, *WORKFLOW_URLS])
def test_teams_receives_an_adaptive_card(url):
    payload = build_payload(url, "Down.")
    [attachment] = payload["attachments"]
    assert (payload["type"], attachment["contentType"]) == ("message", "application/vnd.microsoft.card.adaptive")
    assert attachment["content"]["type"] == "AdaptiveCard"
    assert get_displayed_text(payload) == "reportfan: 1 new finding in ledger.db\n[id0] Down."


@pytest.mark.parametrize("url", [GENERIC_URL, *WORKFLOW_URLS])
def test_generic_fields_are_kept_for_other_receivers(url):
    payload = build_payload(url, "a <b>", "c")
    assert (payload["text"], payload["ledger"]) == ("a &lt;b&gt;\nc", "ledger.db")
    assert [finding["message"] for finding in payload["findings"]] == ["a <b>", "c"]


@pytest.mark.parametrize("url", [SLACK_URL, GOOGLE_CHAT_URL, GENERIC_URL])
@pytest.mark.parametrize("markup", ["<!channel>", "<users/all>", "<https://a.test|b>", "@here", "[b](https://a.test)"])
def test_finding_text_is_no_mention_or_labelled_link(url, markup):
    text = get_displayed_text(build_payload(url, f"550 {markup} end"))
    assert markup not in text and "<" not in text and text.endswith(" end")


@pytest.mark.parametrize("url", CHAT_URLS)
def test_many_findings_fit_into_one_chat_message(url):
    payload = build_payload(url, *["é" * 1000] * 200)
    assert len(json.dumps(payload)) < 28_000
    assert get_displayed_text(payload).endswith("197 more: run `reportfan health`.")
