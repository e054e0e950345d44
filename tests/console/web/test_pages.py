"""The content and the forms of the pages, tested on their HTML."""

import csv
import html
import io
import re
from datetime import timedelta

import pytest

from ledger.admin import statistics
from ledger.queue.outages import insert_outage
from operations.monitoring.throughput import compute_throughput
from tests.console.web.helpers import create_failure_scenario, get_page_text, submit_form
from tests.support.project import REPORT_DATE


def parse_cell_statuses(page):
    """Return the status of each calendar cell by (tenant, period)."""
    return {
        (tenant, period): status
        for status, tenant, period in re.findall(r'class="cell (\w+)"[^>]* aria-label="(\S+) (\S+):', page.text)
    }


def test_sent_mail_is_not_labelled_delivered_and_times_use_the_tenant_zone(sqlite_project, start_console):
    create_failure_scenario(sqlite_project, "acme")
    text = get_page_text(
        start_console(sqlite_project).create_browser_client("support").get("/", params={"q": "s1@acme.test"})
    )
    assert sqlite_project.lookup_delivery("1")["answer"] in text
    assert "Attempt 1: accepted by the relay" in text and "delivered" not in text.lower()
    assert "Mon 3 Nov 2025, 00:00 CET until Tue 4 Nov 2025, 00:00 CET" in text


def test_search_matches_former_address_subscriber_id_key_and_message_id(sqlite_project, start_console):
    create_failure_scenario(sqlite_project, "acme")
    sqlite_project.execute_sql("UPDATE sellers SET email = 'new@acme.test' WHERE id = 2")
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    [mail] = sqlite_project.relay.get_mails_to("new@acme.test")
    client = start_console(sqlite_project).create_browser_client("support")
    for recipient_query in ("s2@acme.test", "2", mail.key, mail.message["Message-ID"]):
        text = get_page_text(client.get("/", params={"q": recipient_query}))
        assert "was sent to new@acme.test" in text and "550 5.1.1 No such user To s2@acme.test" in text


def test_calendar_shows_the_status_of_periods_with_and_without_runs(project, start_console):
    project.configure_report(catch_up="1d")
    project.add_sellers(2, days=[f"2025-11-0{day}" for day in range(1, 9)])
    project.configure(delivery={"attempts": 1})
    project.run_once("2025-11-01 08:00")
    project.run_once("2025-11-02 07:05")
    project.relay.on_rcpt = lambda recipient: "450 4.2.2 Mailbox full" if recipient.startswith("s2") else None
    project.run_once("2025-11-03 07:05")
    project.run_scheduler_once("2025-11-05 07:05")

    cell_statuses = parse_cell_statuses(
        start_console(project, "2025-11-06 12:00").create_browser_client().get("/calendar")
    )
    days = ["2025-10-31", *(f"2025-11-0{day}" for day in range(1, 7))]
    expected = ["unscheduled", "done", "partly_failed", "missed", "late", "no_run", "upcoming"]
    assert [cell_statuses["acme", day] for day in days] == expected


def test_calendar_paginates_tenants_with_findings_first(sqlite_project, start_console):
    create_failure_scenario(sqlite_project, "zenith")
    sqlite_project.set_tenants(zenith="Europe/Berlin", **{f"t{index:03}": "Asia/Tokyo" for index in range(120)})
    sqlite_project.run_scheduler_once()
    client = start_console(sqlite_project).create_browser_client()

    def list_tenant_rows(**parameters):
        return re.findall(r'<th scope="row">(\w+)', client.get("/calendar", params=parameters).text)

    assert list_tenant_rows() == ["zenith", *(f"t{index:03}" for index in range(49))]
    assert len(list_tenant_rows(page=3)) == 21
    assert list_tenant_rows(tenant="T11") == [f"t11{digit}" for digit in range(10)]
    assert (
        parse_cell_statuses(client.get("/calendar", params={"until": REPORT_DATE}))["zenith", REPORT_DATE]
        == "partly_failed"
    )


def test_repeated_dst_hour_has_two_cells(sqlite_project, start_console):
    sqlite_project.set_tenants(acme="America/New_York")
    sqlite_project.configure_report(every="hour", at=None)
    cell_statuses = parse_cell_statuses(
        start_console(sqlite_project, "2025-11-02 09:30").create_browser_client().get("/calendar")
    )
    assert {("acme", "2025-11-02T01:00-04:00"), ("acme", "2025-11-02T01:00-05:00")} <= set(cell_statuses)


def test_run_page_filters_by_state_and_csv_export_escapes_formulas(project, start_console):
    project.add_sellers(2)
    project.execute_sql("INSERT INTO sellers VALUES ('acme', '=1+1', '@sum', 'Zoë')")
    project.replay_period()
    client = start_console(project).create_browser_client("support")

    skipped_text = get_page_text(client.get("/runs/1?state=skipped"))
    assert "=1+1" in skipped_text and "s1@acme.test" not in skipped_text
    rows = list(csv.DictReader(io.StringIO(client.get("/runs/1/deliveries.csv").content.decode("utf-8-sig"))))
    assert [(row["subscriber"], row["address"]) for row in rows] == [
        ("1", "s1@acme.test"),
        ("2", "s2@acme.test"),
        ("'=1+1", "'@sum"),
    ]


def test_run_page_pauses_resumes_and_cancels_the_run(sqlite_project, start_console):
    sqlite_project.add_sellers(2)
    sqlite_project.replay_period()
    client = start_console(sqlite_project).create_browser_client()

    paused_page = submit_form(client, client.get("/runs/1"), "/runs/1/pause", reason="wrong prices")
    sqlite_project.run_worker_once()
    assert "wrong prices" in get_page_text(paused_page) and not sqlite_project.relay.mails
    assert "Resumed" in get_page_text(submit_form(client, paused_page, "/resume"))
    assert "Cancelled. 0 already have it" in get_page_text(submit_form(client, client.get("/runs/1"), "/runs/1/cancel"))
    assert sqlite_project.get_state_counts() == {"cancelled": 2}


@pytest.mark.slow
def test_held_run_is_marked_in_the_calendar_and_released_from_its_page(sqlite_project, start_console):
    sqlite_project.configure_report(hold_if_change="50%")
    sqlite_project.add_sellers(8, days=[f"2025-11-0{day}" for day in range(1, 6)])
    sqlite_project.add_shipments(("acme", 1, "lamp", "2025-11-06 12:00:00"))
    for timestamp in ("2025-11-01 08:00", "2025-11-06 08:00", "2025-11-07 08:00"):
        sqlite_project.run_once(timestamp)
    client = start_console(sqlite_project, "2025-11-07 08:01").create_browser_client()
    path = f"/runs/{sqlite_project.list_runs()[0]['id']}"

    assert parse_cell_statuses(client.get("/calendar"))["acme", "2025-11-06"] == "held"
    assert "Released" in get_page_text(submit_form(client, client.get(path), f"{path}/release"))
    sqlite_project.run_once("2025-11-07 08:02")
    assert sqlite_project.list_runs()[0]["counts"] == {"sent": 1, "skipped": 7}


def test_duplicate_copy_requires_explicit_confirmation(sqlite_project, start_console):
    sqlite_project.add_sellers(1)
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    client = start_console(sqlite_project).create_browser_client("support")
    path = f"/deliveries/{sqlite_project.lookup_delivery('1')['key']}/copy"
    submit_form(client, client.get(path), path)
    sqlite_project.run_worker_once()

    assert "Send the copy" not in get_page_text(client.get(path))
    submit_form(client, client.get(path, params={"again": True}), path)
    sqlite_project.run_worker_once()
    assert sqlite_project.relay.recipients == {"s1@acme.test": 3}


@pytest.mark.slow
def test_overview_shows_a_relay_outage_and_a_pause(sqlite_project, start_console):
    sqlite_project.add_sellers(1)
    sqlite_project.replay_period()
    sqlite_project.relay.on_mail = lambda sender: "530 5.7.0 Authentication required"
    sqlite_project.run_worker_once()
    sqlite_project.run_cli("pause", "shipments")
    text = get_page_text(start_console(sqlite_project).create_browser_client("support").get("/overview"))
    assert re.search("paused.* since .*530 5.7.0", text) and "Paused: report shipments" in text


def test_revision_with_a_stale_fingerprint_shows_the_new_plan(sqlite_project, start_console):
    sqlite_project.add_sellers(3)
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    sqlite_project.execute_sql("UPDATE shipments SET item = 'lamp' WHERE seller_id = 1")
    client = start_console(sqlite_project).create_browser_client()
    plan_page = client.get(html.unescape(re.search(r'href="(/revise.*?)"', client.get("/runs/1").text)[1]))

    sqlite_project.execute_sql("UPDATE shipments SET item = 'mug' WHERE seller_id = 2")
    changed_plan_page = submit_form(client, plan_page, "/revise")
    assert changed_plan_page.status_code == 409 and "Queue 2 corrections" in get_page_text(changed_plan_page)
    assert "Queued 2 mails" in get_page_text(submit_form(client, changed_plan_page, "/revise"))


def test_unknowns_are_resolved_and_dead_letters_retried_in_bulk(project, start_console):
    create_failure_scenario(project, "acme", "zenith")
    client = start_console(project).create_browser_client()

    plan_page = submit_form(client, client.get("/unknowns"), "/unknowns", every="on", verdict="unsent")
    assert "Send 2 unknowns again?" in get_page_text(plan_page)
    assert "No delivery is unknown" in get_page_text(submit_form(client, plan_page, "/unknowns"))
    plan_page = submit_form(client, client.get("/dead-letters"), "/dead-letters", action="retry")
    assert "Queued 2 mails" in get_page_text(submit_form(client, plan_page, "/dead-letters"))
    project.run_worker_once()
    assert [run["counts"] for run in project.list_runs()] == [{"sent": 3, "rejected": 1}] * 2


def test_suppression_is_shown_with_its_reason_and_lifted(sqlite_project, start_console):
    sqlite_project.add_sellers(1)
    sqlite_project.run_cli("suppress", "add", "s1@acme.test", "--reason", "asked by phone")
    sqlite_project.replay_period()
    client = start_console(sqlite_project).create_browser_client()

    search_page = client.get("/", params={"q": "1"})
    assert "asked by phone" in get_page_text(search_page)
    assert "The list is empty" in get_page_text(submit_form(client, search_page, "/suppressions"))


def test_preview_renders_any_subscribers_mail_and_records_nothing(sqlite_project, start_console):
    sqlite_project.add_sellers(2)
    client = start_console(sqlite_project).create_browser_client("support")
    period_parameters = {"report": "shipments", "period": REPORT_DATE}

    assert f"Hello Seller 2: [acme-2-{REPORT_DATE}]" in get_page_text(
        client.get("/preview", params=period_parameters | {"subscriber": "2"})
    )
    assert "no subscriber '9'" in get_page_text(client.get("/preview", params=period_parameters | {"subscriber": "9"}))
    assert sqlite_project.list_runs() == []


def test_throughput_is_exact_below_the_sample_size_and_estimated_above_it(project, start_console, monkeypatch):
    project.add_sellers(60, days=[REPORT_DATE, "2025-11-04"])
    with project.open_context() as context:
        project.replay_period()
        project.run_worker_once(timedelta(hours=2))
        project.replay_period(period="2025-11-04")
        project.run_worker_once(timedelta(hours=4))
        context.ledger.clock_shift = timedelta(hours=4, minutes=1)

        def count_accepted(hours):
            histogram = context.ledger.read(compute_throughput, timedelta(hours=hours))
            return sum(bucket.accepted_count for bucket in histogram.buckets), histogram.is_estimated

        assert (count_accepted(1), count_accepted(24)) == ((60, False), (120, False))
        monkeypatch.setattr(statistics, "_ATTEMPT_SAMPLE_SIZE", 40)
        estimate, is_estimated = count_accepted(24)
    assert is_estimated and 100 <= estimate <= 140


def test_calendar_links_to_earlier_and_later_periods(sqlite_project, start_console):
    client = start_console(sqlite_project, "2025-11-20 12:00").create_browser_client()

    def follow_link(page, label):
        return client.get(html.unescape(re.search(f'href="([^"]*)">{label}<', page.text)[1]))

    def get_last_period(page):
        return max(period for _, period in parse_cell_statuses(page))

    earlier_page = follow_link(client.get("/calendar"), "← Earlier")
    assert get_last_period(earlier_page) == "2025-11-06"
    assert get_last_period(follow_link(earlier_page, "Later →")) == "2025-11-19"


def test_mail_of_an_unknown_delivery_is_not_headed_as_sent(sqlite_project, start_console):
    create_failure_scenario(sqlite_project, "acme")
    client = start_console(sqlite_project).create_browser_client("support")
    for subscriber_id, expected_heading in (
        ("1", "The mail as it was sent"),
        ("2", "The mail, which has not gone out"),
        ("3", "The mail, which may have gone out"),
    ):
        assert expected_heading in get_page_text(client.get("/", params={"q": subscriber_id}))


def test_subscriber_without_an_address_is_not_described_as_erased(sqlite_project, start_console):
    sqlite_project.add_sellers(2)
    sqlite_project.execute_sql("UPDATE sellers SET email = NULL WHERE id = 1")
    sqlite_project.replay_period()
    client = start_console(sqlite_project).create_browser_client("support")
    assert "No address is on record." in get_page_text(client.get("/subscriber", params={"tenant": "acme", "q": "1"}))


def test_progress_page_names_only_the_outages_of_its_tenants(sqlite_project, start_console):
    sqlite_project.add_sellers(1)
    sqlite_project.replay_period()
    console = start_console(sqlite_project)
    for relay, tenant in (("default", "bolt"), ("default", "acme"), ("destination:archive", "")):
        console.context.ledger.write(insert_outage, relay, tenant, "refused")
    page = console.create_browser_client().get("/progress", params={"report": "shipments", "period": REPORT_DATE})
    assert sorted(re.findall(r"The \w+ \S+ takes no mail[^:]*", get_page_text(page))) == [
        "The destination archive takes no mail",
        "The relay default takes no mail for acme",
    ]
