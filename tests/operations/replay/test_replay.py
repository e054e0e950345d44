"""Planning and applying replays of calendar reports."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from ledger.admin.audit_log import Actor
from operations.replay.apply import apply_replay, summarize_replay
from operations.replay.plan import plan_replay
from scheduler.periods.selection import parse_selection
from tests.support.project import REPORT_DATE


@pytest.mark.slow
def test_concurrent_replays_after_850_sent_and_150_failed_send_exactly_150(project):
    project.configure(delivery={"attempts": 1})
    project.add_sellers(1000)
    project.replay_period()
    failing_addresses = {f"s{seller_id}@acme.test" for seller_id in range(851, 1001)}
    project.relay.on_rcpt = lambda address: "450 4.2.0 Mailbox busy" if address in failing_addresses else None
    project.run_worker_once()
    assert project.get_state_counts() == {"sent": 850, "failed": 150}

    project.relay.on_rcpt = lambda _: None
    selection = parse_selection(REPORT_DATE)
    with (
        project.open_context() as context,
        plan_replay(context, "shipments", selection) as first_plan,
        plan_replay(context, "shipments", selection) as second_plan,
    ):
        assert first_plan.to_send_count == second_plan.to_send_count == 150
        with ThreadPoolExecutor() as executor:
            results = list(
                executor.map(lambda plan: apply_replay(context, plan, Actor("test")), [first_plan, second_plan])
            )
    project.run_worker_once()
    assert sum(result.newly_queued for result in results) == 150
    assert len(project.relay.mails) == len(project.relay.recipients) == 1000


@pytest.mark.slow
def test_concurrent_replays_of_period_without_run_create_one_run(project):
    project.add_sellers(200)
    processes = [project.spawn_cli("replay", "shipments", "--period", REPORT_DATE, "--yes", "--json") for _ in range(2)]
    assert [process.wait(30) for process in processes] == [0, 0]
    assert sum(json.loads(process.output())["newly_queued"] for process in processes) == 200
    assert project.get_state_counts() == {"queued": 200}


def test_replay_without_terminal_or_yes_only_prints_plan(project):
    project.add_sellers(3)
    result = project.run_cli("replay", "shipments", "--period", REPORT_DATE)
    assert result.exit_code == 0
    assert f"acme    {REPORT_DATE}        3             0       0        0        0" in result.stdout
    assert "no history of the report" in result.stdout
    assert project.ledger_url.rpartition("/")[2] in result.stdout
    assert project.list_runs() == project.run_cli_json("audit") == []


def test_replay_records_actor_and_reason(project):
    project.add_sellers(1)
    project.replay_period("--reason", "The database was down")
    [audit_entry] = project.run_cli_json("audit")
    assert (audit_entry["command"], audit_entry["reason"]) == ("replay", "The database was down")
    assert "@" in audit_entry["actor"]


def test_period_that_has_not_ended_is_rejected(sqlite_project):
    result = sqlite_project.run_cli(
        "replay", "shipments", "--period", (datetime.now(UTC) + timedelta(hours=1)).date(), "--yes"
    )
    assert result.exit_code == 2
    assert "has not ended" in result.stderr
    assert sqlite_project.list_runs() == []


def test_tenants_whose_period_has_not_ended_are_omitted_and_counted(sqlite_project):
    sqlite_project.set_tenants(east="Asia/Tokyo", west="America/Chicago")
    with (
        sqlite_project.open_context("2025-11-03T20:00") as context,
        plan_replay(context, "shipments", parse_selection(REPORT_DATE)) as plan,
    ):
        assert ([step.summary.tenant for step in plan.steps], plan.not_ended_count) == (["east"], 1)


def test_single_subscriber_replay_skips_others_until_full_replay(project):
    project.add_sellers(3)
    project.replay_period("--subscriber", "2")
    project.run_worker_once()
    assert project.get_state_counts() == {"sent": 1, "skipped": 2}
    assert project.replay_period("--subscriber", "3")["to_send"] == 1
    assert project.replay_period()["to_send"] == 1
    project.run_worker_once()
    assert list(project.relay.recipients.values()) == [1, 1, 1]
    assert project.run_cli("replay", "shipments", "--period", REPORT_DATE, "--subscriber", "9", "--yes").exit_code == 2


def test_rejected_mail_is_requeued_only_for_new_address_or_rejected_option(project):
    project.add_sellers(3)
    project.execute_sql("UPDATE sellers SET email = 'broken' WHERE id = 3")
    project.replay_period()
    project.relay.on_rcpt = lambda _: "550 5.1.1 No such user"
    project.run_worker_once()
    project.relay.on_rcpt = lambda _: None
    assert project.replay_period()["to_send"] == 0

    project.execute_sql("UPDATE sellers SET email = 'new' || id || '@acme.test' WHERE id > 1")
    address_changes = project.replay_period()["runs"][0]["address_changes"]
    assert {(change["old"], change["new"]) for change in address_changes} == {
        ("s2@acme.test", "new2@acme.test"),
        ("broken", "new3@acme.test"),
    }
    assert project.replay_period("--rejected")["to_send"] == 1
    project.run_worker_once()
    assert project.get_state_counts() == {"sent": 3}
    old_address_status = project.lookup_delivery("s2@acme.test")
    assert [attempt["address"] for attempt in old_address_status["attempts"]] == ["s2@acme.test", "new2@acme.test"]


def list_hinted_options(project, *arguments):
    result = project.run_cli("replay", "shipments", "--period", REPORT_DATE, *arguments)
    assert result.exit_code == 0
    return [option for option in ("--rejected", "--cancelled") if option in result.stderr]


def test_hint_names_only_options_that_include_more_mail(sqlite_project):
    sqlite_project.add_sellers(3)
    assert list_hinted_options(sqlite_project, "--subscriber", "1", "--yes") == []

    sqlite_project.relay.on_rcpt = lambda _: "550 5.1.1 No such user"
    sqlite_project.run_worker_once()
    assert list_hinted_options(sqlite_project, "--yes") == ["--rejected"]
    assert list_hinted_options(sqlite_project, "--rejected") == []

    sqlite_project.run_cli_json("cancel", "shipments", "--period", REPORT_DATE, "--yes")
    assert list_hinted_options(sqlite_project) == ["--cancelled"]
    assert list_hinted_options(sqlite_project, "--cancelled") == ["--rejected"]


def test_applied_replay_reports_that_unreadable_run_was_recorded(sqlite_project):
    sqlite_project.add_sellers(1)
    sqlite_project.execute_sql("DROP TABLE shipments")
    arguments = ("replay", "shipments", "--period", REPORT_DATE)
    assert "Recorded" not in sqlite_project.run_cli(*arguments).stdout

    output = sqlite_project.run_cli(*arguments, "--yes").stdout
    assert "Recorded 1 run to be sent later" in output and "Queued 0" not in output

    sqlite_project.run_cli_json("cancel", "shipments", "--period", REPORT_DATE, "--yes")
    assert list_hinted_options(sqlite_project) == ["--cancelled"]


def test_subscriber_unchanged_by_revision_is_not_counted_as_skipped(sqlite_project):
    sqlite_project.add_sellers(2)
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    sqlite_project.execute_sql("UPDATE shipments SET item = 'fixed' WHERE seller_id = 2")
    sqlite_project.run_cli_json("revise", "shipments", "--period", REPORT_DATE, "--yes", "--reason", "wrong item")

    summary = sqlite_project.replay_period("--subscriber", "1")
    assert (summary["to_send"], summary["already_sent"], summary["skipped"]) == (0, 1, 0)
    assert sqlite_project.replay_period()["skipped"] == 0


def test_frozen_mail_is_not_requeued_for_removed_subscriber_or_changed_owner(project):
    project.configure(delivery={"attempts": 1})
    project.add_sellers(3)
    project.replay_period()
    project.relay.on_rcpt = lambda _: "450 4.2.0 Busy"
    project.run_worker_once()
    query = "SELECT tenant, id, CASE id WHEN 2 THEN 9 ELSE id END AS owner, email, name FROM sellers WHERE id < 3"
    project.write_file("reports/shipments/subscribers.sql", query)
    [period_summary] = project.replay_period()["runs"]
    assert (period_summary["to_send"], period_summary["skipped"]) == (1, 2)
    assert "another owner" in str(period_summary["notes"]) and "left the audience" in str(period_summary["notes"])


def test_template_failure_is_replayed_with_current_templates_and_frozen_rows(project):
    project.add_sellers(1)
    project.write_file("reports/shipments/body.txt", "{{ data.shipments[0].itme }}")
    project.replay_period()
    project.run_worker_once()
    project.write_file("reports/shipments/body.txt", "{{ data.shipments[0].item }}")
    project.execute_sql("UPDATE shipments SET item = 'changed'")
    project.replay_period()
    project.run_worker_once()
    assert [mail.text for mail in project.relay.mails] == [f"acme-1-{REPORT_DATE}"]
    assert len({attempt["template"] for attempt in project.lookup_delivery("1")["attempts"]}) == 2


def test_empty_report_is_queued_after_when_empty_changes_to_send(sqlite_project):
    sqlite_project.add_sellers(1, days=())
    sqlite_project.replay_period()
    assert sqlite_project.replay_period()["to_send"] == 0
    sqlite_project.configure_report(when_empty="send")
    assert sqlite_project.replay_period()["newly_queued"] == 1


def test_read_error_in_one_tenant_is_recorded_and_other_tenants_are_queued(sqlite_project):
    sqlite_project.set_tenants(acme="UTC", corrupt="UTC", unzoned="Nowhere")
    sqlite_project.add_sellers(1)
    sqlite_project.add_sellers(1, "corrupt")
    query = (
        "SELECT *, json(CASE tenant WHEN 'corrupt' THEN '{' ELSE '1' END) AS j FROM shipments WHERE tenant = :tenant"
    )
    sqlite_project.write_file("reports/shipments/shipments.sql", query)
    assert sqlite_project.run_cli("replay", "shipments", "--period", REPORT_DATE, "--yes").exit_code == 1
    assert {run["tenant"]: run["state"] for run in sqlite_project.list_runs()} == {
        "acme": "sending",
        "corrupt": "failed",
        "unzoned": "failed",
    }


def test_single_subscriber_replay_does_not_restrict_run_that_it_cannot_freeze(project):
    project.add_sellers(3)
    project.execute_sql("ALTER TABLE shipments RENAME TO renamed")
    project.replay_period()
    project.replay_period("--subscriber", "2")
    project.execute_sql("ALTER TABLE renamed RENAME TO shipments")
    project.run_once(timedelta(minutes=5))
    assert project.get_state_counts() == {"sent": 3}


def test_single_subscriber_run_is_health_finding_until_full_replay(sqlite_project):
    sqlite_project.add_sellers(3)
    sqlite_project.replay_period("--subscriber", "2")
    sqlite_project.run_worker_once()
    assert [finding["kind"] for finding in sqlite_project.run_cli_json("health")["findings"]] == ["left_out"]
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    assert sqlite_project.run_cli_json("health")["findings"] == []


def test_unreadable_period_is_not_reported_as_nothing_to_send(sqlite_project):
    sqlite_project.add_sellers(1)
    sqlite_project.write_file("reports/shipments/shipments.sql", "SELECT wrong FROM shipments")
    result = sqlite_project.run_cli("replay", "shipments", "--period", REPORT_DATE, "--yes")
    assert result.exit_code == 1 and "no such column: wrong" in result.stderr and "replay again" in result.stderr
    assert "nothing to send" not in result.stdout and "Queued 0" not in result.stdout


def test_conflict_is_noted_in_result_and_leaves_plan_unchanged(project):
    project.add_sellers(2)
    with project.open_context() as context, plan_replay(context, "shipments", parse_selection(REPORT_DATE)) as plan:
        planned_summary = summarize_replay(context, plan)
        first_result, second_result = (apply_replay(context, plan, Actor("test")) for _ in range(2))
        assert summarize_replay(context, plan) == planned_summary
    assert (first_result.newly_queued, first_result.runs[0].notes) == (2, ())
    assert second_result.newly_queued == 0
    assert "changed after the plan was made" in second_result.runs[0].notes[0]
    assert planned_summary.runs[0].notes == ()


def test_plan_is_immutable(sqlite_project):
    sqlite_project.add_sellers(1)
    with (
        sqlite_project.open_context() as context,
        plan_replay(context, "shipments", parse_selection(REPORT_DATE)) as plan,
    ):
        [step] = plan.steps
        for value, attribute in ((plan, "steps"), (step, "expansion"), (step.summary, "to_send")):
            with pytest.raises(AttributeError, match="immutable"):
                setattr(value, attribute, None)
