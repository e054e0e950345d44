"""Subscriptions in the API and in support's view."""

from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest

from tests.console.public.helpers import (
    DAYS,
    PUBLIC_URL,
    get_page_path,
    list_archived_keys,
    send_first_period,
    send_period,
    submit_change,
)
from tests.console.web.helpers import fetch_all_pages, get_page_text, submit_form
from tests.support.public_client import open_public_client

SUBSCRIPTION = {"tenant": "acme", "report": "shipments", "subscriber": "1"}
CHOICES = {"locale": ["en", "de"], "at": True}


def list_audited_changes(project):
    return [entry for entry in project.run_cli_json("audit") if entry["command"] == "subscription"]


def test_api_change_is_atomic_audited_and_exported(project, start_console):
    send_first_period(project, 2, choices=CHOICES)
    client = start_console(project).create_api_client("support", "acme")

    refused = client.post("/api/subscription", json=SUBSCRIPTION | {"locale": "de", "status": "paused"})
    assert (refused.status_code, client.get("/api/choices").json()) == (400, [])
    assert "use one of en, de" in client.post("/api/subscription", json=SUBSCRIPTION | {"locale": "fr"}).json()["error"]

    paused_until = str(datetime.now(UTC).date() + timedelta(days=9))
    change = {"locale": "DE", "at": "18:00", "status": "paused", "paused_until": paused_until, "reason": "ticket 7"}
    state = client.post("/api/subscription", json=SUBSCRIPTION | change).json()
    assert (state["choices"], state["paused_until"]) == ({"at": "18:00", "locale": "de"}, paused_until)
    assert client.get("/api/subscription", params=SUBSCRIPTION).json() == state
    [entry] = list_audited_changes(project)
    assert entry["reason"] == "ticket 7"
    assert f"subscriber 1: at = 18:00, locale = de, paused until {paused_until}" in entry["summary"]

    client.post("/api/subscription", json=SUBSCRIPTION | {"subscriber": "2", "locale": "de"})
    pages = fetch_all_pages(client, "/api/choices", limit=2)
    assert [[(item["subscriber"], item["setting"]) for item in page] for page in pages] == [
        [("1", "at"), ("1", "locale")],
        [("2", "locale")],
    ]


def test_subscription_of_another_tenant_or_of_nobody_is_not_found(sqlite_project, start_console):
    sqlite_project.set_tenants(acme="UTC", zenith="UTC")
    send_first_period(sqlite_project, archive=True, choices=CHOICES)
    console = start_console(sqlite_project)
    own_client = console.create_api_client("application")
    other_client = console.create_api_client("application", "zenith")
    own_client.post("/api/subscription", json=SUBSCRIPTION | {"locale": "de"})
    assert other_client.get("/api/choices").json() == []
    for client, body in ((other_client, SUBSCRIPTION), (own_client, SUBSCRIPTION | {"subscriber": "99"})):
        assert client.get("/api/subscription", params=body).status_code == 404
        assert client.post("/api/subscription", json=body | {"status": "stopped"}).status_code == 404
        assert client.post("/api/subscription/links", json=body).status_code == 404


def test_staff_token_cannot_create_a_link_that_outlives_it(sqlite_project, start_console):
    send_first_period(sqlite_project, archive=True)
    console = start_console(sqlite_project)
    for role in ("support", "operator"):
        response = console.create_api_client(role).post("/api/subscription/links", json=SUBSCRIPTION)
        assert response.status_code == 403
        assert "needs the role `application`" in response.json()["error"]


def test_application_link_opens_the_archive_of_the_current_holder_of_the_id(sqlite_project, start_console):
    send_first_period(sqlite_project, archive=True)
    api_client = start_console(sqlite_project).create_api_client("application")

    def list_keys():
        links = api_client.post("/api/subscription/links", json=SUBSCRIPTION).json()
        with open_public_client(sqlite_project) as client:
            page_text = client.get(urlsplit(links["page_url"]).path).text
            return list_archived_keys(client, urlsplit(links["archive_url"]).path), "s1@acme.test" in page_text

    assert list_keys() == ([sqlite_project.relay.mails[0].key], True)
    sqlite_project.execute_sql("UPDATE sellers SET email = 'successor@acme.test'")
    assert list_keys() == ([], False)


@pytest.mark.slow
def test_support_sees_and_changes_a_subscription(sqlite_project, start_console):
    send_first_period(sqlite_project, choices=CHOICES, subjects={"de": "Sendungen"})
    client = start_console(sqlite_project).create_browser_client("support")
    page = client.get("/subscriber", params={"tenant": "acme", "q": "1"})
    assert "Active · Time of day: 07:00 · Language: en" in get_page_text(page)

    page = submit_form(client, page, "/subscriber/subscription", at="07:00", locale="de", reason="by phone")
    assert "Language: de" in get_page_text(page)
    [entry] = list_audited_changes(sqlite_project)
    assert (entry["reason"], entry["summary"].rpartition(": ")[2]) == ("by phone", "locale = de")
    send_period(sqlite_project, DAYS[1])
    assert sqlite_project.relay.mails[-1].message["Subject"] == "Sendungen"

    page = submit_form(client, page, "/subscriber/subscription", status="stopped")
    assert "Stopped ·" in get_page_text(page)


@pytest.mark.slow
def test_choice_of_a_subscriber_without_a_delivery_can_be_erased(sqlite_project, start_console):
    sqlite_project.configure_report(choices=CHOICES)
    sqlite_project.add_sellers(1)
    client = start_console(sqlite_project).create_api_client("support")
    client.post("/api/subscription", json=SUBSCRIPTION | {"locale": "de"})
    assert len(client.get("/api/choices").json()) == 1
    sqlite_project.run_cli_json("erase", "1", "--yes")
    assert client.get("/api/choices").json() == []


@pytest.mark.slow
def test_support_sees_and_resumes_each_of_several_addresses(sqlite_project, start_console):
    send_first_period(sqlite_project)
    sqlite_project.execute_sql("UPDATE sellers SET email = 'ana@acme.test; bo@acme.test'")
    send_period(sqlite_project, DAYS[1])
    with open_public_client(sqlite_project) as client:
        client.post(get_page_path(sqlite_project, "ana@acme.test"))
    console = start_console(sqlite_project)

    client = console.create_api_client("support")
    state = client.get("/api/subscription", params=SUBSCRIPTION).json()
    statuses = {item["address"]: item["status"] for item in state["address_statuses"]}
    assert (state["status"], statuses) == ("active", {"ana@acme.test": "stopped", "bo@acme.test": "active"})
    former_address_change = SUBSCRIPTION | {"status": "stopped", "address": "s1@acme.test"}
    assert client.post("/api/subscription", json=former_address_change).status_code == 400

    client = console.create_browser_client("support")
    page = client.get("/subscriber", params={"tenant": "acme", "q": "1"})
    assert "ana@acme.test: Stopped · bo@acme.test: Active" in get_page_text(page)
    page = submit_form(client, page, "/subscriber/subscription", status="active", address="ana@acme.test")
    assert "ana@acme.test: Active · bo@acme.test: Active" in get_page_text(page)


def test_application_link_stores_a_choice_before_the_first_mail(sqlite_project, start_console):
    sqlite_project.configure(public={"url": PUBLIC_URL})
    sqlite_project.configure_report(choices=CHOICES)
    sqlite_project.add_sellers(1)
    api_client = start_console(sqlite_project).create_api_client("application")
    page_url = api_client.post("/api/subscription/links", json=SUBSCRIPTION).json()["page_url"]
    with open_public_client(sqlite_project) as client:
        submit_change(client, urlsplit(page_url).path, locale="de")
    assert [choice["value"] for choice in api_client.get("/api/choices").json()] == ["de"]
