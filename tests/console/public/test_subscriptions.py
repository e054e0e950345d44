"""The subscriber's page: its content, stopping, pausing and resuming, and the project's overrides."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from ledger.evidence.suppressions import NewSuppression, insert_suppressions
from ledger.models import SuppressionReason
from tests.console.public.helpers import DAYS, get_page_path, send_first_period, send_period, submit_change
from tests.console.web.helpers import get_page_text
from tests.support.bounce_messages import get_suppressed_addresses
from tests.support.public_client import open_public_client


def get_state(project, period, report="shipments"):
    send_period(project, period, report)
    return project.lookup_delivery("1", "--period", period, "--report", report)["state"]


def list_statuses(page):
    return dict(re.findall(r'<h2 id="report-\d+">(.*?)</h2>\s*<span class="badge \w+">(.*?)</span>', page.text))


def test_page_has_the_brand_the_language_the_address_and_the_titles(sqlite_project):
    sqlite_project.write_file(
        "tenants.csv", "id,timezone,name,locale,colour,logo\nacme,UTC,Acme,de_AT,#ffdd00,https://acme.test/l.png\n"
    )
    path = send_first_period(sqlite_project, titles={"de": "Sendungen"})
    with open_public_client(sqlite_project) as client:
        page = client.get(path)
        assert client.get(f"{path}/").text == page.text
    assert '<html lang="de-AT"' in page.text and '<img src="https://acme.test/l.png"' in page.text
    assert "--brand: #ffdd00; --button: #ffdd00; --button-text: #000000" in page.text
    assert "Acme Ihre Berichte Für die Adresse s1@acme.test Sendungen Aktiv" in get_page_text(page)
    assert "<script" not in page.text


def test_unknown_path_is_a_page_in_the_language_of_the_browser(sqlite_project):
    send_first_period(sqlite_project)
    with open_public_client(sqlite_project) as client:
        page = client.get("/unsubscribe/", headers={"Accept-Language": "xx, fi, fr-CH;q=0.8"})
    assert (page.status_code, "Ce lien est incomplet" in page.text) == (404, True)


@pytest.mark.slow
def test_page_lists_and_changes_only_the_reports_of_this_id_at_this_address(sqlite_project):
    path = send_first_period(sqlite_project, 2)
    sqlite_project.configure_report("returns")
    sqlite_project.configure_report("staff")
    sqlite_project.write_file(
        "reports/staff/subscribers.sql",
        "SELECT 'acme' AS tenant, 1 AS id, 1 AS owner, 'employee@acme.test' AS email, '' AS name",
    )
    for report in ("returns", "staff"):
        send_period(sqlite_project, report=report)
    with open_public_client(sqlite_project) as client:
        assert submit_change(client, path, report="staff", status="stopped").status_code == 404
        submit_change(client, path, report="returns", status="stopped")
        assert list_statuses(client.get(path)) == {"Shipments": "Active", "Returns": "Stopped"}
        assert set(list_statuses(client.get(get_page_path(sqlite_project, "s2@acme.test"))).values()) == {"Active"}
        client.post(f"{path}?wish=all")
    states = [get_state(sqlite_project, DAYS[1], report) for report in ("shipments", "returns", "staff")]
    assert states == ["skipped", "skipped", "sent"]


@pytest.mark.slow
@pytest.mark.parametrize(("minutes", "expected_answer"), [(-1, "has paused it"), (0, "was sent to")])
def test_pause_ends_at_midnight_in_the_tenants_zone(project, minutes, expected_answer):
    project.set_tenants(acme="Asia/Tokyo")
    path = send_first_period(project)
    project.replay_period(period=DAYS[1])
    resume_date = datetime.now(UTC).date() + timedelta(days=10)
    ends_at = datetime.fromisoformat(f"{resume_date}T00:00+09:00")
    with open_public_client(project) as client:
        assert "The report is paused" in submit_change(client, path, status="paused", paused_until=resume_date).text
        assert list_statuses(client.get(path))["Shipments"].startswith("Paused until")
    project.run_worker_once(ends_at + timedelta(minutes=minutes) - datetime.now(UTC))
    assert expected_answer in project.lookup_delivery("1", "--period", DAYS[1])["answer"]


@pytest.mark.slow
@pytest.mark.parametrize("paused_until", ["", "soon", "2020-01-01", "9999-12-31"])
def test_invalid_pause_date_changes_nothing(sqlite_project, paused_until):
    path = send_first_period(sqlite_project)
    with open_public_client(sqlite_project) as client:
        client.post(path)
        page = submit_change(client, path, status="paused", paused_until=paused_until)
        assert (page.status_code, "That date is not possible" in page.text) == (400, True)
        assert list_statuses(client.get(path)) == {"Shipments": "Stopped"}


def test_suppressed_address_is_not_told_that_it_is_subscribed(sqlite_project):
    path = send_first_period(sqlite_project)
    sqlite_project.run_cli_json("suppress", "add", "s1@acme.test", "--yes")
    with open_public_client(sqlite_project) as client:
        client.post(path)
        for page in (client.post(f"{path}?wish=undo"), client.get(path)):
            assert "stopped sending mail to s1@acme.test" in page.text
            assert "subscribed again" not in page.text and "Active" not in page.text


@pytest.mark.slow
def test_stop_of_all_reports_survives_an_address_change(sqlite_project):
    path = send_first_period(sqlite_project)
    sqlite_project.configure_report("returns")  # it has the same subscribers, and has not been sent yet
    with open_public_client(sqlite_project) as client:
        client.post(f"{path}?wish=all")
    sqlite_project.execute_sql("UPDATE sellers SET email = 'new@acme.test'")
    assert [get_state(sqlite_project, DAYS[1], report) for report in ("shipments", "returns")] == ["skipped"] * 2


@pytest.mark.slow
def test_resuming_after_a_stop_of_all_reports_restores_only_what_was_asked_for(sqlite_project):
    path = send_first_period(sqlite_project)
    for report in ("orders", "returns"):
        sqlite_project.configure_report(report)
        send_period(sqlite_project, report=report)
    with open_public_client(sqlite_project) as client:
        submit_change(client, path, report="orders", status="stopped")
        client.post(f"{path}?wish=all")
        client.post(f"{path}?wish=undo")
        assert list_statuses(client.get(path)) == {"Shipments": "Active", "Orders": "Stopped", "Returns": "Active"}
        client.post(f"{path}?wish=all")
        submit_change(client, path, report="orders", status="active")
        assert list_statuses(client.get(path)) == {"Shipments": "Stopped", "Orders": "Active", "Returns": "Stopped"}


def test_search_by_id_finds_a_stop_of_all_reports_that_the_release_stored(project):
    send_first_period(project, 2)
    entry = NewSuppression(SuppressionReason.UNSUBSCRIBE, "acme", "s1@acme.test", "test", None, datetime.now(UTC))
    with project.open_context() as context:
        context.ledger.write(insert_suppressions, [entry])
    assert get_suppressed_addresses(project, "1") == [("s1@acme.test", "unsubscribe")]
    assert get_suppressed_addresses(project, "2") == []


def test_mandatory_report_with_an_archive_links_to_the_page_but_cannot_be_stopped(sqlite_project):
    path = send_first_period(sqlite_project, mandatory=True, archive=True)
    [mail] = sqlite_project.relay.mails
    assert "List-Unsubscribe" not in mail.message and "Your reports and settings: https://" in mail.text
    with open_public_client(sqlite_project) as client:
        assert "Stop this report" not in client.get(path).text
        assert submit_change(client, path, status="stopped").status_code == 400
        assert "This report is required" in client.post(path).text


def test_project_overrides_texts_styles_and_templates(sqlite_project):
    sqlite_project.configure(mail={"locale": "nl"})
    sqlite_project.write_file("public/words.toml", '[nl]\nyour_reports = "Uw <rapporten>"')
    sqlite_project.write_file("public/style.css", "h1 { color: teal }")
    sqlite_project.write_file(
        "public/base.html", '{% extends "builtin/base.html" %}{% block footer %}Imprint{% endblock %}'
    )
    path = send_first_period(sqlite_project)
    with open_public_client(sqlite_project) as client:
        html = client.get(path).text
    for expected in ("Uw &lt;rapporten&gt;", "h1 { color: teal }", "<footer>Imprint</footer>", "Stop this report"):
        assert expected in html


@pytest.mark.slow
@pytest.mark.parametrize("source", ["{% if %}", "{{ missing.name }}"])
def test_broken_override_does_not_prevent_unsubscribing(sqlite_project, source):
    sqlite_project.write_file("public/base.html", source)
    path = send_first_period(sqlite_project)
    with open_public_client(sqlite_project) as client:
        assert "You are unsubscribed" in client.post(path).text
