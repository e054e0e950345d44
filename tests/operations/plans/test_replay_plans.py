"""A replay does what its plan says, names its later consequences, and can be waited for."""

import re

import pytest

from ledger.admin.audit_log import Actor
from operations.replay.apply import apply_replay
from operations.replay.plan import plan_replay
from operations.replay.requeue_rules import ReplayOptions
from scheduler.periods.selection import parse_selection
from tests.operations.plans.helpers import REPLAY, create_dead_letters, update_item
from tests.support.project import REPORT_DATE, wait_until


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE shipments SET item = 'other' WHERE seller_id = 2",
        "UPDATE sellers SET email = 'other@acme.test' WHERE id = 2",
        "UPDATE sellers SET name = 'Other' WHERE id = 2",
    ],
)
def test_change_that_keeps_the_count_invalidates_the_fingerprint(sqlite_project, change):
    sqlite_project.add_sellers(2)
    fingerprint = sqlite_project.run_cli_json(*REPLAY)["fingerprint"]
    sqlite_project.execute_sql(change)
    result = sqlite_project.run_cli(*REPLAY, "--fingerprint", fingerprint)
    assert (result.exit_code, sqlite_project.list_runs()) == (1, [])
    assert "The plan has changed" in result.stderr


def test_fingerprint_ignores_row_order_and_subscriber_columns_that_no_template_reads(sqlite_project):
    sqlite_project.add_sellers(2, days=())
    sqlite_project.add_shipments(*(("acme", 1 + n % 2, f"item {n}", f"{REPORT_DATE} 12:00:00") for n in range(20)))
    sqlite_project.write_file("reports/shipments/shipments.sql", "SELECT * FROM shipments ORDER BY random()")
    sqlite_project.write_file("reports/shipments/subscribers.sql", "SELECT *, id AS owner, random() AS r FROM sellers")
    fingerprint = sqlite_project.run_cli_json(*REPLAY)["fingerprint"]
    assert sqlite_project.run_cli_json(*REPLAY, "--fingerprint", fingerprint)["newly_queued"] == 2


def test_suppressed_subscribers_are_neither_listed_nor_queued(sqlite_project):
    sqlite_project.add_sellers(5)
    sqlite_project.run_cli("suppress", "add", "s1@acme.test", "s2@acme.test", "--yes")
    result = sqlite_project.replay_period("--list")
    assert [mail["subscriber"] for mail in result["mails"]] == ["3", "4", "5"]
    assert (result["to_send"], result["newly_queued"]) == (3, 3)
    assert sqlite_project.get_state_counts() == {"queued": 3, "skipped": 2}


def test_unreadable_period_is_confirmed_as_a_later_send(sqlite_project, start_console):
    sqlite_project.write_file("reports/shipments/shipments.sql", "SELECT wrong FROM shipments")
    client = start_console(sqlite_project).create_browser_client()
    text = client.get("/replay/plan", params={"report": "shipments", "period": REPORT_DATE}).text
    assert "Schedule 1 run for later" in text and "A scheduler retries it" in text and "Queue 0" not in text


@pytest.mark.parametrize(
    ("now", "expected_consequence", "expected_count"),
    [("2025-11-04 06:00", "a scheduler sends it", 3), ("2025-11-20 06:00", "They get nothing", 1)],
)
def test_replay_for_one_subscriber_says_whether_the_others_follow(
    sqlite_project, now, expected_consequence, expected_count
):
    sqlite_project.configure_report(catch_up="2d")
    sqlite_project.add_sellers(3)
    sqlite_project.run_scheduler_once("2025-11-03 08:00")
    selection, options = parse_selection(REPORT_DATE), ReplayOptions(subscriber="2")
    with (
        sqlite_project.open_context(now) as context,
        plan_replay(context, "shipments", selection, None, options) as plan,
    ):
        [consequence] = apply_replay(context, plan, Actor("test")).runs[0].consequences
    sqlite_project.run_once(now.replace("06:00", "08:00"))
    assert expected_consequence in consequence
    assert len(sqlite_project.relay.mails) == expected_count


def test_replay_of_cancelled_run_names_the_frozen_numbers_and_the_pause(sqlite_project, start_console):
    sqlite_project.add_sellers(2)
    sqlite_project.replay_period()
    sqlite_project.run_cli("pause", "shipments")
    sqlite_project.run_cli("cancel", "shipments", "--period", REPORT_DATE, "--yes")
    update_item(sqlite_project, 1, "fixed")
    assert "nothing to send" not in sqlite_project.run_cli(*REPLAY).stdout
    output = sqlite_project.run_cli(*REPLAY, "--cancelled").stdout
    assert "numbers that were frozen" in output and "A pause (report shipments) holds the mail" in output

    client = start_console(sqlite_project).create_browser_client()
    parameters = {"report": "shipments", "period": REPORT_DATE}
    progress_text = client.get("/progress", params=parameters).text
    assert "1 run is cancelled" in progress_text and "Nothing is left" not in progress_text
    assert not re.search(r"\s--[a-z]", client.get("/replay/plan", params=parameters).text)


@pytest.mark.slow
def test_cancellation_after_planning_is_not_undone(sqlite_project):
    sqlite_project.add_sellers(2)
    create_dead_letters(sqlite_project, "--subscriber", "1")
    selection = parse_selection(REPORT_DATE)
    with sqlite_project.open_context() as context, plan_replay(context, "shipments", selection) as plan:
        sqlite_project.run_cli("cancel", "shipments", "--period", REPORT_DATE, "--yes")
        assert (plan.to_send_count, apply_replay(context, plan, Actor("test")).newly_queued) == (2, 0)


@pytest.mark.slow
@pytest.mark.parametrize(("reply", "expected_exit_code"), [(None, 0), ("450 4.2.2 Mailbox full", 1)])
def test_wait_returns_when_the_mail_has_gone(sqlite_project, reply, expected_exit_code):
    sqlite_project.configure(delivery={"attempts": 1})
    sqlite_project.add_sellers(2)
    sqlite_project.relay.on_rcpt = {"s1@acme.test": reply}.get
    process = sqlite_project.spawn_cli(*REPLAY, "--yes", "--wait")
    wait_until(lambda: "Queued 2 mails" in process.output())
    assert process.poll() is None
    sqlite_project.run_worker_once()
    assert process.wait(30) == expected_exit_code
    assert ("1 dead letter" if reply else "complete: 2 sent") in process.output()


def test_wait_times_out_with_its_own_exit_status(project):
    project.add_sellers(2)
    project.run_cli("pause")
    assert project.run_cli(*REPLAY, "--wait").exit_code == 1  # not confirmed
    assert project.run_cli(*REPLAY, "--wait", "--timeout", "soon").exit_code == 2
    result = project.run_cli(*REPLAY, "--yes", "--wait", "--timeout", "0.1s", "--json")
    assert (result.exit_code, result.json["wait"]["counts"]) == (3, {"queued": 2})
    assert "A pause" in result.json["wait"]["problems"][0]


def test_corrected_recipient_is_counted_once_as_already_sent(project):
    project.add_sellers(3)
    project.replay_period()
    project.run_worker_once()
    project.execute_sql("UPDATE shipments SET item = 'corrected' WHERE seller_id = 2")
    project.run_cli_json("revise", "shipments", "--period", REPORT_DATE, "--yes")
    project.run_worker_once()
    assert len(project.relay.mails) == 4
    assert project.replay_period()["already_sent"] == 3
    assert project.replay_period("--subscriber", "2")["already_sent"] == 1
