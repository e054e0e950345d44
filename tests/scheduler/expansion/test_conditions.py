"""`send_if` and `cooldown`, in scheduled runs and in every command that plans or explains one."""

from datetime import UTC, datetime, timedelta

import pytest

from ledger.admin.audit_log import Actor
from operations.replay.apply import apply_replay
from operations.replay.plan import plan_replay
from reports.project import load_project
from scheduler.periods.selection import parse_selection
from tests.support.project import REPORT_DATE
from tests.support.schedules import DAYS, list_finding_kinds, list_mailed_periods, list_open_findings

MORE_THAN_ONE = "data.shipments|length > 1"
FAILS_FOR_SELLER_2 = "10 / (subscriber.id|int - 2) > 0"


def add_second_shipment(project, seller_id, day=REPORT_DATE):
    project.add_shipments(("acme", seller_id, "second", f"{day} 13:00:00"))


def list_recipients(project):
    return sorted(project.relay.recipients.elements())


def revise_period(project, period=REPORT_DATE):
    summary = project.run_cli_json("revise", "shipments", "--period", period, "--yes")
    project.run_worker_once()
    return summary


def test_false_condition_is_skipped_and_every_command_says_so(sqlite_project):
    sqlite_project.add_sellers(2)
    add_second_shipment(sqlite_project, 2)
    sqlite_project.configure_report(send_if=MORE_THAN_ONE)
    preview = ("preview", "shipments", "--period", REPORT_DATE)
    [dry_run] = sqlite_project.run_cli_json(*preview, "--all")
    assert (dry_run["to_send"], dry_run["withheld"], dry_run["errors"]) == (1, 1, 0)
    result = sqlite_project.run_cli(*preview, "--subscriber", "1", "--out", sqlite_project.root / "out")
    assert "`send_if` was false" in result.stdout + result.stderr

    plan = sqlite_project.replay_period()
    assert plan["to_send"] == 1 and "`send_if` is false for 1 subscriber." in str(plan)
    sqlite_project.run_worker_once()
    assert sqlite_project.replay_period()["to_send"] == 0
    assert list_recipients(sqlite_project) == ["s2@acme.test"]
    status = sqlite_project.lookup_delivery("s1@acme.test", "--period", REPORT_DATE)
    assert status["state"] == "skipped" and "condition for sending it was not met" in status["answer"]


@pytest.mark.parametrize(
    ("settings", "recipient_ids"),
    [
        ({"send_if": "not data.shipments"}, [2]),
        ({"send_if": "not data.shipments", "when_empty": "skip"}, []),
        ({"send_if": "subscriber.name"}, [1]),
        ({"send_if": "data.shipments|selectattr('item', 'eq', 'missing')"}, []),
        ({"send_if": "data.shipments|selectattr('item')"}, [1]),
    ],
)
def test_condition_on_data_also_decides_for_subscribers_without_rows(sqlite_project, settings, recipient_ids):
    sqlite_project.add_sellers(2, days=())
    add_second_shipment(sqlite_project, 1)
    sqlite_project.configure_report(**settings)
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    assert list_recipients(sqlite_project) == [f"s{seller_id}@acme.test" for seller_id in recipient_ids]


@pytest.mark.parametrize(("corrected_condition", "mail_count"), [("true", 3), ("subscriber.id == '3'", 1)])
@pytest.mark.slow
def test_failing_condition_is_a_dead_letter_that_only_revise_sends(sqlite_project, corrected_condition, mail_count):
    sqlite_project.add_sellers(3)
    sqlite_project.configure_report(send_if=FAILS_FOR_SELLER_2)
    sqlite_project.run_once("2025-11-03T08:00")
    sqlite_project.run_once("2025-11-04T08:00")
    assert sqlite_project.get_state_counts() == {"sent": 1, "skipped": 1, "failed": 1}
    assert list_finding_kinds(sqlite_project, "2025-11-04T08:01") == ["dead_letters"]
    assert "division by zero" in sqlite_project.lookup_delivery("s2@acme.test", "--period", REPORT_DATE)["reason"]
    for command in (("replay", "shipments", "--period", REPORT_DATE), ("dead-letters", "retry", "--all")):
        assert "reportfan revise" in sqlite_project.run_cli(*command, "--yes").stdout
    assert sqlite_project.get_state_counts()["failed"] == 1

    sqlite_project.configure_report(send_if=corrected_condition)
    revise_period(sqlite_project)
    assert len(sqlite_project.relay.mails) == mail_count
    assert "dead_letters" not in list_finding_kinds(sqlite_project, None)


@pytest.mark.parametrize(
    ("expression", "message"),
    [(FAILS_FOR_SELLER_2, "Subscriber 2: The report's `send_if` failed"), ("false and data.shipment", "`shipments`?")],
)
def test_check_finds_a_failing_condition(sqlite_project, expression, message):
    sqlite_project.add_sellers(3)
    sqlite_project.configure_report(send_if=expression, when_empty="send")
    results = sqlite_project.run_cli_json("check", "--no-relay", "--no-ledger")
    assert [result for result in results if not result["ok"] and message in result["message"]]


@pytest.mark.parametrize(
    ("body", "expected_message"), [("Alert", "1 mail rendered"), ("{{ 1 / 0 }}", "cannot be rendered: ")]
)
def test_check_renders_a_withheld_mail_if_none_is_due(sqlite_project, body, expected_message):
    sqlite_project.add_sellers(1)
    sqlite_project.configure_report(send_if="false", when_empty="send")
    sqlite_project.write_file("reports/shipments/body.txt", body)
    results = sqlite_project.run_cli_json("check", "--no-relay", "--no-ledger")
    assert all(result["ok"] for result in results)
    assert [result for result in results if expected_message in result["message"]]


def test_finding_for_a_failing_condition_names_revise(project):
    project.add_sellers(3)
    project.configure_report(send_if=FAILS_FOR_SELLER_2)
    project.replay_period()
    [message] = (finding.message for finding in list_open_findings(project, None) if finding.kind == "dead_letters")
    assert "1 delivery for which `send_if` failed" in message
    assert "`reportfan revise`" in message and "retry" not in message


@pytest.mark.slow
def test_lookup_promises_no_mail_within_the_cooldown(project):
    today = datetime.now(UTC).date()
    mailed_day = today - timedelta(days=2)
    project.add_sellers(2, days=[str(mailed_day)])
    add_second_shipment(project, 1, mailed_day)
    project.configure_report(send_if=MORE_THAN_ONE, cooldown="5d")
    project.run_scheduler_once()
    project.replay_period(period=str(mailed_day))

    def get_answer(address, day_count):
        return project.lookup_delivery(address, "--period", today + timedelta(days=day_count))["answer"]

    assert "will not be sent to s1@acme.test, because it is not repeated so soon" in get_answer("s1@acme.test", 2)
    assert "goes out to" in get_answer("s1@acme.test", 3)
    assert "goes out to" in get_answer("s2@acme.test", 2)


@pytest.mark.parametrize("expression", ["", "1 >", "{{ true }}", "true) %}{% set x = (1", "data|missing_filter"])
def test_malformed_condition_is_a_report_error(sqlite_project, expression):
    sqlite_project.configure_report(send_if=expression)
    assert "`send_if`" in load_project(sqlite_project.root).report_errors["shipments"]


def test_correction_reaches_a_recipient_whose_condition_is_now_false(sqlite_project):
    sqlite_project.add_sellers(3)
    add_second_shipment(sqlite_project, 1)
    sqlite_project.configure_report(send_if=MORE_THAN_ONE, cooldown="7d")
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    sqlite_project.execute_sql("UPDATE shipments SET seller_id = 2 WHERE item = 'second'")

    assert revise_period(sqlite_project)["to_send"] == 2
    assert list_mailed_periods(sqlite_project) == [REPORT_DATE, f"Correction: Shipments for {REPORT_DATE}"]
    assert list_mailed_periods(sqlite_project, "s2@acme.test") == [REPORT_DATE]


@pytest.mark.slow
def test_cooldown_counts_local_days_across_dst(sqlite_project):
    days = [f"2025-03-{day:02}" for day in range(7, 12)]
    sqlite_project.set_tenants(acme="America/New_York")
    sqlite_project.add_sellers(1, days=days)
    sqlite_project.configure_report(cooldown="3d")
    for day in days:
        sqlite_project.run_once(f"{day}T14:00")
    assert list_mailed_periods(sqlite_project) == ["2025-03-07", "2025-03-10"]
    status = sqlite_project.lookup_delivery("s1@acme.test", "--period", "2025-03-08")
    assert "2025-03-07" in status["reason"] and "not repeated so soon" in status["answer"]


@pytest.mark.slow
def test_catch_up_of_several_periods_sends_one_alert(project):
    project.add_sellers(2, days=DAYS)
    project.configure_report(cooldown="7d")
    project.run_once("2025-11-03T08:00")
    project.run_once("2025-11-09T08:00")
    assert list_recipients(project) == ["s1@acme.test", "s2@acme.test"]
    assert [run["state"] for run in project.list_runs()] == ["done"] * 6


def test_replay_plans_the_cooldown_between_its_periods_and_before_later_mail(sqlite_project):
    sqlite_project.add_sellers(1, days=DAYS)
    sqlite_project.configure_report(cooldown="3d")
    sqlite_project.replay_period(period=DAYS[7])
    assert sqlite_project.replay_period(period=f"{DAYS[0]}..{DAYS[6]}")["to_send"] == 2
    sqlite_project.run_worker_once()
    assert list_mailed_periods(sqlite_project) == [DAYS[0], DAYS[3], DAYS[7]]


def test_period_that_is_frozen_after_a_plan_was_made_keeps_the_cooldown(sqlite_project):
    sqlite_project.add_sellers(1, days=DAYS)
    sqlite_project.configure_report(cooldown="3d")
    with sqlite_project.open_context() as context, plan_replay(context, "shipments", parse_selection(DAYS[0])) as plan:
        sqlite_project.replay_period(period=DAYS[1])
        apply_replay(context, plan, Actor("test"))
    sqlite_project.run_once()
    assert list_mailed_periods(sqlite_project) == [DAYS[1]]


def test_alert_whose_mail_failed_starts_no_cooldown(sqlite_project):
    sqlite_project.add_sellers(2, days=DAYS)
    sqlite_project.configure(delivery={"attempts": 1})
    sqlite_project.configure_report(cooldown="7d")
    sqlite_project.run_once("2025-11-03T08:00")
    sqlite_project.relay.on_rcpt = lambda recipient: "450 4.2.2 Mailbox full" if recipient.startswith("s2") else None
    sqlite_project.run_once("2025-11-04T08:00")
    sqlite_project.relay.on_rcpt = lambda recipient: None
    sqlite_project.run_once("2025-11-05T08:00")
    assert list_mailed_periods(sqlite_project) == [DAYS[0]]
    assert list_mailed_periods(sqlite_project, "s2@acme.test") == [DAYS[1]]


@pytest.mark.parametrize("command", ["replay", "revise"])
def test_plan_for_a_range_prints_similar_notes_only_a_few_times(sqlite_project, command):
    days = [f"2025-11-0{day}" for day in range(1, 9)]
    sqlite_project.add_sellers(2, days=days)
    add_second_shipment(sqlite_project, 2, days[0])
    sqlite_project.configure_report(send_if=MORE_THAN_ONE)
    arguments = ("shipments", "--period", f"{days[0]}..{days[-1]}", "--tenant", "acme", "--yes")
    if command == "revise":
        sqlite_project.run_cli("replay", *arguments)
    lines = sqlite_project.run_cli(command, *arguments).stdout.splitlines()
    index = lines.index("acme 2025-11-01: `send_if` is false for 1 subscriber.")
    assert lines[index + 1 : index + 4] == [
        "acme 2025-11-02: `send_if` is false for 2 subscribers.",
        "acme 2025-11-03: `send_if` is false for 2 subscribers.",
        "... and 5 similar notes, which --json lists.",
    ]
    assert sum("send_if" in line for line in lines) == 3
