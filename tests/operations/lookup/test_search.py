"""Looking up deliveries, and resolving the unknowns that a lookup finds."""

import pytest

from tests.support.project import REPORT_DATE
from tests.support.relay import ACCEPT_AND_DISCONNECT, DISCONNECT


def test_every_query_form_returns_the_sentence_in_the_tenant_zone(project):
    project.set_tenants(acme="Asia/Tokyo")
    project.add_sellers(2)
    project.execute_sql("UPDATE sellers SET id = 'Ab-7' WHERE id = 1")
    project.execute_sql("UPDATE shipments SET seller_id = 'Ab-7' WHERE seller_id = 1")
    project.run_once("2025-11-03T12:00")
    project.run_once("2025-11-03T22:00:10")
    [mail] = project.relay.get_mails_to("s1@acme.test")

    expected_sentence = (
        "The report “Shipments” for 3 November 2025 (Seller 1) was sent to s1@acme.test "
        "on 4 November 2025 at 07:00 (Asia/Tokyo)."
    )
    for recipient_query in (
        "  S1@ACME.test ",
        "ab-7",
        "Ann <s1@acme.test>",
        mail.key.upper(),
        mail.message["Message-ID"],
    ):
        first_line, _, attempt_line = project.run_cli(
            "lookup", recipient_query, "--period", REPORT_DATE
        ).stdout.splitlines()
        assert first_line == expected_sentence
        assert "07:00:1" in attempt_line and "JST  attempt 1  sent  250" in attempt_line


@pytest.mark.parametrize(
    ("recipient_query", "period", "expected_reason"),
    [
        ("later@acme.test", "2025-11-05", "not in the audience"),
        ("s1@acme.test", "2025-11-03", "run missed"),
        ("s1@acme.test", "2025-10-01", "run not created"),
        ("later@acme.test", "2025-10-01", "run not created"),
        ("s1@acme.test", "2999-01-01", "not due yet"),
    ],
)
def test_missing_delivery_is_explained(project, recipient_query, period, expected_reason):
    project.configure_report(catch_up="1d")
    project.add_sellers(1, days=["2025-11-05"])
    project.run_once("2025-11-03T12:00")
    project.run_once("2025-11-06T12:00")
    project.execute_sql("INSERT INTO sellers VALUES ('acme', 2, 'later@acme.test', 'Later')")
    status = project.lookup_delivery(recipient_query, "--period", period)
    assert (status["key"], status["state"], status["period"], status["attempts"]) == (None, "none", period, [])
    assert status["reason"].startswith(expected_reason)


def test_lookup_returns_a_status_before_any_run_exists(project):
    assert project.lookup_delivery("s1@acme.test")["reason"] == "no such subscriber"
    project.add_sellers(1)
    assert project.lookup_delivery("s1@acme.test")["reason"] == "not due yet"
    assert project.lookup_delivery("0" * 64)["state"] == "none"


def test_overdue_period_is_listed_first_without_a_period_filter(sqlite_project):
    sqlite_project.add_sellers(1)
    sqlite_project.run_once("2025-11-03T12:00")
    sqlite_project.run_once("2025-11-04T12:00")
    assert [status["state"] for status in sqlite_project.run_cli_json("lookup", "1")] == ["none", "sent"]


def test_subscriber_id_in_two_tenants_returns_two_statuses_unless_filtered(project):
    project.set_tenants(acme="UTC", beta="UTC")
    project.add_sellers(1)
    project.add_sellers(1, "beta")
    project.replay_period()
    assert len(project.run_cli_json("lookup", "1")) == 2
    assert project.lookup_delivery("1", "--tenant", "beta", "--report", "shipments")["address"] == "s1@beta.test"


def test_subscriber_with_several_addresses_is_found_and_erased_by_any(project):
    project.add_sellers(1)
    other_addresses = ["second@acme.test", "third@acme.test", "third@acme.test", "".join(map(str, range(3000)))]
    project.execute_sql("INSERT INTO sellers VALUES ('acme', 1, ?, 'Seller 1')", *zip(other_addresses))
    project.replay_period()
    for address in ("s1@acme.test", "Second@acme.test", "third@acme.test"):
        assert project.lookup_delivery(address, "--period", REPORT_DATE)["state"] == "rejected"
    project.run_cli("erase", "second@acme.test", "--yes")
    assert "@acme.test" not in project.run_cli("lookup", "1", "--json").stdout


def test_control_characters_in_an_smtp_reply_are_not_printed(sqlite_project):
    sqlite_project.add_sellers(1)
    sqlite_project.replay_period()
    sqlite_project.relay.on_rcpt = lambda _: "550 5.1.1 \x1b[2J[bold]gone[/bold]"
    sqlite_project.run_worker_once()
    output = sqlite_project.run_cli("lookup", "1").stdout
    assert "\x1b" not in output
    assert "[bold]gone[/bold]" in output


def create_two_unknowns(project):
    project.add_sellers(2)
    project.replay_period()
    project.relay.on_data = lambda _: ACCEPT_AND_DISCONNECT
    project.run_worker_once()
    project.relay.on_data = lambda _: None


def test_erased_unknown_is_resolved_in_bulk_but_not_sent_again(sqlite_project):
    create_two_unknowns(sqlite_project)
    sqlite_project.run_cli_json("erase", "s1@acme.test", "--yes")
    assert "has been erased" in sqlite_project.run_cli("resolve", "--all", "--as", "unsent", "--yes").stdout
    sqlite_project.replay_period("--cancelled")
    sqlite_project.run_worker_once()
    assert sqlite_project.get_state_counts() == {"sent": 1, "cancelled": 1}
    assert sqlite_project.relay.recipients == {"s1@acme.test": 1, "s2@acme.test": 2}


def test_unknowns_are_resolved_by_key_or_in_bulk(project):
    create_two_unknowns(project)
    key = project.lookup_delivery("1")["key"]
    assert "do not know" in project.lookup_delivery("1")["answer"]

    assert project.run_cli("resolve", key, "--as", "sent", "--reason", "In the relay's log").exit_code == 0
    assert project.run_cli("resolve", key, "--as", "unsent", "--yes").exit_code == 1
    assert project.run_cli("resolve", "--all", "--as", "unsent").exit_code == 0
    assert project.get_state_counts() == {"sent": 1, "unknown": 1}
    assert project.run_cli_json("resolve", "--report", "shipments", "--as", "unsent", "--yes")["resolved"] == 1
    project.run_worker_once()

    assert project.relay.recipients == {"s1@acme.test": 1, "s2@acme.test": 2}
    assert project.lookup_delivery("1")["history"][-1]["actor_reason"] == "In the relay's log"
    assert project.run_cli("resolve", "f" * 64, "--as", "sent").exit_code == 2


def test_subscriber_removed_from_the_audience_is_explained_first(sqlite_project):
    sqlite_project.add_sellers(2)
    sqlite_project.replay_period()
    sqlite_project.execute_sql("DELETE FROM sellers WHERE id = 1")
    sqlite_project.replay_period(period="2025-11-04")
    assert [status["reason"] for status in sqlite_project.run_cli_json("lookup", "1")] == ["not in the audience", None]
    assert sqlite_project.run_cli("lookup", "1", "--tenant", "acmee").exit_code == 2


def create_one_unknown(project):
    project.add_sellers(2)
    project.replay_period()
    project.relay.on_data = lambda address: DISCONNECT if address == "s1@acme.test" else None
    project.run_worker_once()
    project.relay.on_data = lambda _: None
    return project.lookup_delivery("1")["key"]


def test_unknown_skipped_by_a_revision_gets_the_new_edition_when_resolved_as_unsent(project):
    key = create_one_unknown(project)
    project.execute_sql("UPDATE shipments SET item = 'changed' WHERE seller_id = 2")
    project.run_cli("revise", "shipments", "--period", REPORT_DATE, "--yes")
    assert "Edition 2 goes in its place" in project.run_cli("resolve", key, "--as", "unsent", "--yes").stdout
    project.run_once()
    assert project.relay.recipients == {"s1@acme.test": 1, "s2@acme.test": 2}


def test_unknown_with_a_sent_copy_is_not_sent_again(sqlite_project):
    sqlite_project.run_cli("resend", create_one_unknown(sqlite_project), "--yes")
    sqlite_project.run_worker_once()
    sqlite_project.run_cli("resolve", "--all", "--as", "unsent", "--yes")
    sqlite_project.run_worker_once()
    assert sqlite_project.relay.recipients == {"s1@acme.test": 1, "s2@acme.test": 1}


@pytest.mark.parametrize(
    "arguments",
    [
        ("deliveries", "shipmnets", "--period", REPORT_DATE, "--state", "unknown"),
        ("deliveries", "shipments", "--period", REPORT_DATE, "--tenant", "acmee"),
        ("resolve", "--report", "shipmnets", "--as", "unsent"),
        ("resolve", "--tenant", "acmee", "--as", "unsent"),
    ],
    ids=" ".join,
)
def test_misspelled_report_or_tenant_is_a_usage_error(sqlite_project, arguments):
    create_one_unknown(sqlite_project)
    result = sqlite_project.run_cli(*arguments)
    assert result.exit_code == 2 and ("'shipmnets'" in result.stderr or "'acmee'" in result.stderr)
