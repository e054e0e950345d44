"""A lookup finds the subscriber, and gives one answer for each report and period."""

from datetime import UTC, datetime, timedelta
from unittest.mock import Mock

import pytest

from tests.console.web.helpers import ConsoleServer, fetch_all_pages, get_page_text
from tests.operations.lookup.helpers import record_bounce, send_period, unsubscribe, update_seller
from tests.support.project import REPORT_DATE

NEXT_DAY, FUTURE_DAY = "2025-11-04", "2999-01-01"


def test_either_address_finds_every_period_even_before_the_first_mail_to_it(project):
    project.add_sellers(2, days=(REPORT_DATE, NEXT_DAY))
    send_period(project, REPORT_DATE)
    update_seller(project, 1, email="ana@bücher.test")
    assert "was sent to s1@acme.test" in project.lookup_delivery("ana@bücher.test", "--period", REPORT_DATE)["answer"]

    send_period(project, NEXT_DAY)
    assert "was sent to ana@bücher.test" in project.lookup_delivery("s1@acme.test", "--period", NEXT_DAY)["answer"]
    status = project.lookup_delivery("Shop (ana@xn--bcher-kva.test)", "--period", REPORT_DATE)
    assert "was sent to s1@acme.test" in status["answer"]


def test_same_id_with_another_address_in_another_report_is_another_subscriber(sqlite_project):
    project = sqlite_project
    project.configure_report("payslips")
    project.write_file(
        "reports/payslips/subscribers.sql", "SELECT :tenant AS tenant, 1 AS id, 1 AS owner, 'hr@acme.test' AS email"
    )
    project.add_sellers(1)
    for report in ("shipments", "payslips"):
        send_period(project, REPORT_DATE, report=report)
    assert project.lookup_delivery("s1@acme.test")["report"] == "shipments"
    assert project.lookup_delivery("hr@acme.test")["report"] == "payslips"


def test_similar_address_or_id_is_a_candidate_and_never_an_answer(sqlite_project):
    sqlite_project.add_sellers(1)
    update_seller(sqlite_project, 1, email="joana77@acme.test")
    send_period(sqlite_project, REPORT_DATE)
    for query in ("77", "joana77@acme.te"):
        status = sqlite_project.lookup_delivery(query)
        assert (status["key"], status["is_forwardable"]) == (None, False)
        assert [candidate["subscriber"] for candidate in status["candidates"]] == ["1"]
    status = sqlite_project.lookup_delivery("nobody@acme.test", "--period", FUTURE_DAY)
    assert (status["reason"], status["is_forwardable"], status["candidates"]) == ("no such subscriber", False, [])


def test_tenant_is_found_by_its_name_or_in_another_case(project):
    project.write_file("tenants.csv", "id,timezone,name\nacme,UTC,Acme Märkte\nbeta,UTC,\n")
    project.add_sellers(1)
    project.add_sellers(1, "beta")
    project.replay_period()
    for tenant in ("ACME", "acme märkte"):
        assert project.lookup_delivery("1", "--tenant", tenant)["tenant"] == "acme"
    assert "no tenant 'acne'. Did you mean acme?" in project.run_cli("lookup", "1", "--tenant", "acne").stderr


@pytest.mark.parametrize(
    ("every", "label", "expected_text"),
    [("month", "2025-11", "November 2025"), ("week", "2025-W45", "3 November 2025 to 9 November 2025")],
)
def test_date_selects_the_period_that_contains_it(sqlite_project, every, label, expected_text):
    project = sqlite_project
    project.configure_report("sales_summary", every=every)
    project.add_sellers(1)
    send_period(project, label, report="sales_summary")
    status = project.run_cli_json("lookup", "s1@acme.test", "--period", "2025-11-06")[0]
    assert status["answer"].startswith(f"The report “Sales summary” for {expected_text} (Seller 1) was sent to")


def test_correction_and_copy_are_part_of_one_answer(project):
    project.add_sellers(2)
    send_period(project, REPORT_DATE)
    project.execute_sql("UPDATE shipments SET item = 'changed' WHERE seller_id = 2")
    project.run_cli("revise", "shipments", "--period", REPORT_DATE, "--yes")
    project.run_worker_once()
    unchanged, changed = project.lookup_delivery("1"), project.lookup_delivery("2")
    assert (unchanged["state"], unchanged["edition"], changed["state"], changed["edition"]) == ("sent", 1, "sent", 2)
    assert changed["answer"].startswith("The corrected report")

    with project.open_context() as context:
        record_bounce(context, project.relay.get_mails_to("s2@acme.test")[-1])
    assert "came back" in (answer := project.lookup_delivery("2")["answer"]) and "The report “Shipments”" in answer
    update_seller(project, 2, email="new@acme.test")
    project.run_cli("resend", changed["key"], "--yes")
    project.run_worker_once()
    status = project.lookup_delivery("s2@acme.test")
    assert status["answer"].startswith("A copy of the corrected report") and status["address"] == "new@acme.test"
    assert [item["state"] for item in status["deliveries"]] == ["sent", "bounced", "sent"]


def test_each_answer_for_a_shared_address_names_its_shop(sqlite_project):
    sqlite_project.add_sellers(2)
    update_seller(sqlite_project, 2, email="s1@acme.test")
    sqlite_project.execute_sql("DELETE FROM shipments WHERE seller_id = 2")
    send_period(sqlite_project, REPORT_DATE)
    first, second = sqlite_project.run_cli_json("lookup", "s1@acme.test")
    assert "(Seller 1) was sent" in first["answer"] and "(Seller 2) was not sent" in second["answer"]


def test_bounce_has_the_time_of_the_event(project):
    project.add_sellers(1)
    send_period(project, REPORT_DATE)
    bounced_at = datetime.now(UTC).replace(microsecond=0) + timedelta(hours=1)
    with project.open_context(timedelta(days=2)) as context:
        record_bounce(context, project.relay.mails[0], bounced_at)
    status = project.lookup_delivery("1")
    assert status["answer"].endswith(f"undeliverable on {bounced_at:%-d %B %Y at %H:%M} (UTC).")
    assert datetime.fromisoformat(status["history"][-1]["at"]) == bounced_at


def test_missed_periods_are_listed_on_every_page(sqlite_project, request):
    days = [f"2025-11-{day:02}" for day in range(1, 10)]
    sqlite_project.configure_report(catch_up="1d")
    sqlite_project.add_sellers(1, days=days)
    for timestamp in ("2025-11-01T12:00", "2025-11-02T08:00", "2025-11-06T08:00", "2025-11-10T08:00"):
        sqlite_project.run_once(timestamp)
    console = ConsoleServer(sqlite_project, "2025-11-10T09:00")
    request.addfinalizer(console.close)
    client = console.create_api_client()
    for period in ("", f"{days[0]}..{days[-1]}"):
        statuses = [
            item for page in fetch_all_pages(client, "/api/deliveries", q="1", period=period, limit=2) for item in page
        ]
        assert [status["period"] for status in statuses] == days[::-1]
        assert [status["period"] for status in statuses if status["state"] == "sent"] == [days[8], days[4], days[0]]


def test_upcoming_period_is_promised_only_to_those_who_will_get_it(project):
    project.add_sellers(4)
    send_period(project, REPORT_DATE)
    with project.open_context() as context:
        unsubscribe(context, 2, "s2@acme.test")
    project.run_cli("suppress", "add", "s3@acme.test", "--yes")
    project.execute_sql("DELETE FROM sellers WHERE id = 4")
    update_seller(project, 1, email="new@acme.test")
    for seller_id, expected_text in {
        "1": "it goes out to new@acme.test on 2 January 2999 at 07:00 (UTC), if there is something to report.",
        "2": "will not be sent to s2@acme.test, because the recipient has unsubscribed.",
        "3": "will not be sent to s3@acme.test, because we have stopped sending mail to that address.",
        "4": "will not be sent to s4@acme.test, because the subscription is not on our list.",
    }.items():
        assert project.lookup_delivery(seller_id, "--period", FUTURE_DAY)["answer"].endswith(expected_text)


def test_lookup_promises_nothing_while_the_source_is_down(sqlite_project):
    sqlite_project.add_sellers(1)
    send_period(sqlite_project, REPORT_DATE)
    sqlite_project.execute_sql("DROP TABLE sellers")
    assert "is not due until" in sqlite_project.lookup_delivery("1", "--period", FUTURE_DAY)["answer"]
    assert "Not every subscriber list" in sqlite_project.lookup_delivery("new@acme.test")["next_step"]


def test_copy_replaces_a_mail_that_is_retried_at_a_former_address(project):
    project.add_sellers(1)
    project.relay.on_rcpt = {"s1@acme.test": "450 4.2.2 Mailbox full"}.get
    send_period(project, REPORT_DATE)
    key = project.lookup_delivery("1")["key"]
    assert project.run_cli_json("resend", key, "--yes")["repeat"]

    update_seller(project, 1, email="new@acme.test")
    project.relay.on_rcpt = lambda _: None
    assert project.run_cli_json("resend", key, "--yes")["queued"]
    project.replay_period("--cancelled")
    project.run_worker_once(timedelta(hours=2))
    assert project.relay.recipients == {"new@acme.test": 1}
    assert project.run_cli_json("resend", key, "--yes", "--again")["queued"] != key


def test_period_before_the_schedule_began_is_not_described_as_missed(sqlite_project):
    sqlite_project.add_sellers(1)
    sqlite_project.run_once(f"{REPORT_DATE}T12:00")
    sqlite_project.run_once(f"{NEXT_DAY}T08:00")
    earlier, missed = (sqlite_project.lookup_delivery("1", "--period", day) for day in ("2025-11-02", NEXT_DAY))
    assert earlier["answer"].endswith("because we were not sending that report at the time.")
    assert missed["answer"].endswith("but we have not sent it to anybody.")


@pytest.mark.parametrize(
    ("name", "value"), [("_MAX_VERIFIED_AUDIENCE_SIZE", 0), ("call_with_timeout", Mock(side_effect=TimeoutError))]
)
def test_copy_is_not_promised_unless_the_subscriber_list_was_read(sqlite_project, request, monkeypatch, name, value):
    sqlite_project.add_sellers(2)
    send_period(sqlite_project, REPORT_DATE)
    sqlite_project.execute_sql("DELETE FROM sellers WHERE id = 1")
    key = sqlite_project.lookup_delivery("1")["key"]
    monkeypatch.setattr(f"operations.remediation.copy_offer.{name}", value)
    console = ConsoleServer(sqlite_project)
    request.addfinalizer(console.close)
    page_text = get_page_text(console.create_browser_client("support").get(f"/deliveries/{key}"))
    assert "Check whether a copy can be sent" in page_text and "Send a copy" not in page_text


def test_subscriber_beyond_the_match_limit_is_not_reported_as_unlisted(sqlite_project, monkeypatch):
    sqlite_project.add_sellers(2)
    sqlite_project.execute_sql("UPDATE sellers SET email = 'office@acme.test'")
    send_period(sqlite_project, REPORT_DATE)
    monkeypatch.setattr("operations.lookup.audiences._MAX_MATCH_COUNT", 1)
    statuses = sqlite_project.run_cli_json("lookup", "office@acme.test", "--period", FUTURE_DAY)
    assert [status["reason"] for status in statuses] == ["not due yet", "not due yet"]
