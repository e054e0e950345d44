"""Renaming reports and tenants, with the `rename` command and without it."""

import re
import shlex
from datetime import UTC, datetime, timedelta

import pytest

from ledger.admin.audit_log import Actor
from ledger.admin.tokens import select_tokens
from ledger.queue.outages import insert_outage
from ledger.tables import metadata
from operations.evidence.unsubscribe import UnsubscribeAction
from operations.remediation.run_control import release_held_runs
from tests.operations.events.helpers import build_shipment_event, configure_event_report, emit_to_project
from tests.support.project import wait_until
from tests.support.schedules import (
    DAYS,
    acknowledge_all_findings,
    list_finding_kinds,
    list_mailed_periods,
    list_open_findings,
    move_path,
    unsubscribe_seller,
)

IDS = {"report": ("shipments", "orders"), "tenant": ("acme", "bolt")}
both_kinds = pytest.mark.parametrize("kind", IDS)


def rename_in_project(project, kind, *, is_reversed=False):
    old_id, new_id = reversed(IDS[kind]) if is_reversed else IDS[kind]
    if kind == "report":
        move_path(project, f"reports/{old_id}", f"reports/{new_id}")
    else:
        project.set_tenants(**{new_id: "UTC"})
        for table in ("sellers", "shipments"):
            project.execute_sql(f"UPDATE {table} SET tenant = '{new_id}'")


def rename_in_ledger(project, kind):
    return project.run_cli_json("rename", kind, *IDS[kind], "--yes")


def get_new_report_id(kind):
    return "orders" if kind == "report" else "shipments"


def send_first_period(project):
    """Mail the first day to the sellers 1 and 2."""
    project.add_sellers(2, days=DAYS)
    project.run_once("2025-11-03T12:00")
    project.run_once("2025-11-04T07:05")


@both_kinds
@pytest.mark.parametrize("is_project_first", [True, False])
def test_rename_carries_over_due_period_unsubscribes_and_sent_periods(project, kind, is_project_first):
    send_first_period(project)
    unsubscribe_seller(project, 2)
    key = project.relay.get_mails_to("s1@acme.test")[0].key
    first_step, second_step = (rename_in_project, rename_in_ledger)[:: 1 if is_project_first else -1]
    first_step(project, kind)
    project.run_once("2025-11-05T07:05")
    assert list_mailed_periods(project) == DAYS[:1]
    assert list_finding_kinds(project, "2025-11-05T07:06") != []

    second_step(project, kind)
    project.run_once("2025-11-05T07:10")
    assert list_finding_kinds(project, "2025-11-05T12:00") == []
    assert project.replay_period(period=f"{DAYS[0]}..{DAYS[1]}", report=get_new_report_id(kind))["to_send"] == 0
    assert (list_mailed_periods(project), list_mailed_periods(project, "s2@acme.test")) == (DAYS[:2], DAYS[:1])
    status = project.lookup_delivery("s1@acme.test", "--period", DAYS[0])
    assert (status["key"], status[kind]) == (key, IDS[kind][1])
    assert "{} {} to {}".format(kind, *IDS[kind]) in [entry["summary"] for entry in project.run_cli_json("audit")]


@both_kinds
@pytest.mark.parametrize("action", [UnsubscribeAction.REPORT, UnsubscribeAction.ALL])
def test_links_in_mail_sent_before_the_rename_keep_working(sqlite_project, kind, action):
    send_first_period(sqlite_project)
    unsubscribe_seller(sqlite_project, 2, action)
    rename_in_project(sqlite_project, kind)
    rename_in_ledger(sqlite_project, kind)
    unsubscribe_seller(sqlite_project, 1, action)
    unsubscribe_seller(sqlite_project, 2, UnsubscribeAction.UNDO)
    sqlite_project.run_once("2025-11-05T07:05")
    assert dict(sqlite_project.relay.recipients) == {"s1@acme.test": 1, "s2@acme.test": 2}


@both_kinds
@pytest.mark.slow
def test_erased_unsubscribe_survives_a_rename(sqlite_project, kind):
    send_first_period(sqlite_project)
    unsubscribe_seller(sqlite_project, 2)
    assert sqlite_project.run_cli("erase", "s2@acme.test", "--yes").exit_code == 0
    rename_in_project(sqlite_project, kind)
    rename_in_ledger(sqlite_project, kind)
    sqlite_project.run_once("2025-11-05T07:05")
    assert dict(sqlite_project.relay.recipients) == {"s1@acme.test": 2, "s2@acme.test": 1}


@both_kinds
def test_queued_mail_and_its_pause_follow_the_rename(project, kind):
    project.add_sellers(2)
    project.replay_period()
    project.run_cli("pause", "shipments", "--tenant", "acme")
    project.run_cli("token", "create", "ana", "--tenant", "acme")
    rename_in_project(project, kind)
    counts = rename_in_ledger(project, kind)["counts"]
    assert (counts["queued_mails"], counts["pauses"], counts["tokens"]) == (2, 1, int(kind == "tenant"))
    project.run_worker_once()
    assert project.relay.mails == []

    unsubscribe_seller(project, 2)
    assert project.run_cli_json("resume", f"--{kind}", IDS[kind][1])["remaining"] == []
    project.run_worker_once()
    assert list(project.relay.recipients) == ["s1@acme.test"]
    with project.open_context() as context:
        assert context.ledger.read(select_tokens)[0].tenants == ["bolt" if kind == "tenant" else "acme"]


@both_kinds
@pytest.mark.parametrize("action", [UnsubscribeAction.REPORT, UnsubscribeAction.ALL])
@pytest.mark.slow
def test_run_that_would_mail_an_unsubscriber_is_held_until_the_named_command(project, kind, action):
    send_first_period(project)
    unsubscribe_seller(project, 2, action)
    rename_in_project(project, kind)
    project.run_once("2025-11-05T06:00")
    project.run_once("2025-11-05T07:05")
    if (kind, action) != ("report", UnsubscribeAction.ALL):  # that entry applies to any report of the tenant
        [finding] = (
            finding for finding in list_open_findings(project, "2025-11-05T08:00") if finding.kind == "renamed"
        )
        command = re.search(r"`reportfan (rename .*?)`", finding.message)[1]
        assert project.run_cli_json(*shlex.split(command), "--yes")["applied"]
        project.run_once("2025-11-05T12:00")
        assert list_finding_kinds(project, "2025-11-05T12:01") == []
    assert (list_mailed_periods(project), list_mailed_periods(project, "s2@acme.test")) == (DAYS[:2], DAYS[:1])


@both_kinds
def test_replay_of_a_period_sent_under_the_old_id_is_held(project, kind):
    send_first_period(project)
    rename_in_project(project, kind)
    plan = project.replay_period("--tenant", "bolt" if kind == "tenant" else "acme", report=get_new_report_id(kind))
    assert plan["to_send"] == 0 and "has already sent this period" in plan["runs"][0]["notes"][0]

    assert rename_in_ledger(project, kind)["counts"]["discarded_runs"] == 1
    assert project.replay_period(report=get_new_report_id(kind))["already_sent"] == 2
    assert project.get_state_counts() == {"sent": 2}


@both_kinds
@pytest.mark.slow
def test_release_declares_an_id_new_but_an_acknowledgement_does_not(sqlite_project, kind):
    send_first_period(sqlite_project)
    unsubscribe_seller(sqlite_project, 2)
    rename_in_project(sqlite_project, kind)
    sqlite_project.run_once("2025-11-05T07:01")
    acknowledge_all_findings(sqlite_project, "2025-11-05T07:02")
    sqlite_project.run_once("2025-11-06T07:05")
    [run] = sqlite_project.list_runs("--period", DAYS[2])
    assert run["state"] == "held"

    with sqlite_project.open_context("2025-11-06T08:00") as context:
        release_held_runs(context, [run["id"]], Actor("test"))
    sqlite_project.run_once("2025-11-07T07:05")
    assert list_mailed_periods(sqlite_project, "s2@acme.test") == [DAYS[0], DAYS[2], DAYS[3]]


@pytest.mark.slow
def test_report_that_is_renamed_back_without_the_command_is_held(sqlite_project):
    send_first_period(sqlite_project)
    rename_in_project(sqlite_project, "report")
    sqlite_project.run_once("2025-11-05T06:00")
    sqlite_project.run_once("2025-11-05T07:05")
    rename_in_project(sqlite_project, "report", is_reversed=True)
    sqlite_project.run_once("2025-11-05T07:10")
    assert list_mailed_periods(sqlite_project) == DAYS[:2]
    assert "renamed" in list_finding_kinds(sqlite_project, "2025-11-05T07:11")


def test_unrelated_ids_are_not_held(sqlite_project):
    sqlite_project.configure_report("returns")
    send_first_period(sqlite_project)
    unsubscribe_seller(sqlite_project, 2)
    unsubscribe_seller(sqlite_project, 2, report="returns")
    move_path(sqlite_project, "reports/shipments", "removed")
    sqlite_project.set_tenants(other="UTC")
    sqlite_project.add_sellers(2, "other", days=DAYS)
    sqlite_project.run_once("2025-11-05T06:00")
    sqlite_project.run_once("2025-11-05T07:05")
    assert list_mailed_periods(sqlite_project, "s2@other.test") == [DAYS[1]]


@both_kinds
def test_events_are_not_mailed_again_after_a_rename(project, kind):
    project.add_sellers(1)
    configure_event_report(project)
    emit_to_project(project, build_shipment_event("a"))
    project.run_once()
    if kind == "report":
        project.run_cli_json("rename", "report", "updates", "notices", "--yes")
    else:
        rename_in_ledger(project, kind)
    emit_to_project(project, build_shipment_event("a"), build_shipment_event("b"))
    if kind == "report":
        project.run_once()
        move_path(project, "reports/updates", "reports/notices")
    else:
        rename_in_project(project, kind)
    project.run_once()
    assert project.replay_period(period="event:a", report="notices" if kind == "report" else "updates")["to_send"] == 0
    assert [mail.message["Subject"] for mail in project.relay.mails] == ["Update a", "Update b"]


def test_every_table_with_an_id_is_known_to_rename():
    """A new table with such a column needs a decision in `move_renamed_rows`. A scheduler rewrites `project_errors`."""
    assert {table.name for table in metadata.tables.values() if {"report", "tenant"} & {*table.c.keys()}} == {
        *("audit_log", "cursors", "distinct_schedules", "event_runs", "events", "listeners", "outages", "pauses"),
        *("audit_targets", "directory_terms", "project_errors", "queue", "runs", "suppressions"),
        *("frequency_spans", "subscriber_choices"),
    }


def test_rename_can_be_undone(sqlite_project):
    send_first_period(sqlite_project)
    rename_in_ledger(sqlite_project, "report")
    assert "was renamed to orders" in sqlite_project.run_cli("replay", "shipments", "--period", DAYS[0]).stderr
    sqlite_project.run_cli_json("rename", "report", "orders", "shipments", "--yes")
    sqlite_project.run_once("2025-11-05T07:05")
    assert list_mailed_periods(sqlite_project) == DAYS[:2]


def test_plan_changes_nothing_without_confirmation(sqlite_project):
    send_first_period(sqlite_project)
    result = sqlite_project.run_cli("rename", "report", "shipments", "orders")
    assert re.search(r"Runs +1\n", result.stdout) and "Nothing was changed" in result.stderr
    assert [run["report"] for run in sqlite_project.list_runs()] == ["shipments"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("report", "shipmnts", "orders"), "Did you mean shipments?"),
        (("report", "shipments", "shipments"), "are both 'shipments'"),
        (("report", "shipments", "returns"), "has both shipments and returns"),
        (("tenant", "acme", " bolt"), "is not a valid id"),
        (("report", "gone", "retruns"), "Did you mean returns?"),
    ],
)
def test_unusable_ids_are_refused(sqlite_project, arguments, message):
    for report_id in ("returns", "gone"):
        sqlite_project.configure_report(report_id)
    sqlite_project.run_scheduler_once()
    move_path(sqlite_project, "reports/gone", "removed")
    result = sqlite_project.run_cli("rename", *arguments, "--yes")
    assert result.exit_code == 2 and message in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("is_project_first", [True, False])
def test_rename_while_the_service_runs(project, is_project_first):
    yesterday = f"{datetime.now(UTC) - timedelta(days=1):%Y-%m-%d}"
    project.configure_report(at=None, settle="0s", deadline="2d", ready="ready.sql")
    project.write_file("reports/shipments/ready.sql", "SELECT count(*) > 2 FROM sellers")
    project.configure(delivery={"retry_after": "1s"})
    project.add_sellers(2, days=[yesterday])
    project.run_scheduler_once(timedelta(days=-1))
    unsubscribe_seller(project, 2)
    process = project.spawn_cli("run", "--role", "scheduler", "--role", "worker")
    wait_until(project.list_runs)
    for step in (rename_in_project, rename_in_ledger)[:: 1 if is_project_first else -1]:
        step(project, "report")
        if step is rename_in_project:
            wait_until(lambda: "project reloaded" in process.output())
    project.execute_sql("INSERT INTO sellers VALUES ('acme', 3, 's3@acme.test', 'Seller 3')")
    wait_until(lambda: [(run["report"], run["state"]) for run in project.list_runs()] == [("orders", "done")])
    assert dict(project.relay.recipients) == {"s1@acme.test": 1}


@both_kinds
@pytest.mark.parametrize(
    ("old_zone", "new_zone", "every"),
    [("Pacific/Auckland", "UTC", "day"), ("UTC", "Pacific/Auckland", "day"), ("UTC", "UTC", "week")],
)
@pytest.mark.slow
def test_rename_with_a_change_of_calendar_sends_each_row_once(sqlite_project, kind, old_zone, new_zone, every):
    project, times = sqlite_project, [f"{day} {hour}:30:00" for day in DAYS[:6] for hour in ("05", "11", "17")][1:]
    project.set_tenants(acme=old_zone)
    project.add_sellers(1, days=())
    project.add_shipments(*(("acme", 1, f"at {time}", time) for time in times))
    for now in ("2025-11-03T12:00", "2025-11-04T12:00", "2025-11-05T12:00"):
        project.run_once(now)
    project.configure_report(every=every)
    rename_in_project(project, kind)
    project.set_tenants(**{"bolt" if kind == "tenant" else "acme": new_zone})
    for now in ("2025-11-05T12:05", "2025-11-07T12:00", "2025-11-10T12:00"):
        project.run_once(now)

    rename_in_ledger(project, kind)
    project.run_once("2025-11-10T12:05")
    assert sorted(item for mail in project.relay.mails for item in re.findall(r"\[at (.*?)\]", mail.text)) == times
    assert list_finding_kinds(project, "2025-11-10T15:00") == []


@both_kinds
def test_rename_keeps_the_pending_rereads_of_the_new_id(sqlite_project, kind):
    sqlite_project.add_sellers(1, days=())
    sqlite_project.run_once("2025-11-03T12:00")
    rename_in_project(sqlite_project, kind)
    for now in ("2025-11-03T12:05", "2025-11-04T12:00", "2025-11-03T12:10"):
        sqlite_project.run_once(now)
    rename_in_ledger(sqlite_project, kind)
    sqlite_project.add_shipments(("bolt" if kind == "tenant" else "acme", 1, "item", f"{DAYS[0]} 18:00:00"))
    sqlite_project.run_once("2025-11-04T07:05")
    assert list_mailed_periods(sqlite_project) == DAYS[:1]


def test_probe_with_mail_that_was_frozen_under_the_old_id_ends_the_outage(sqlite_project):
    sqlite_project.add_sellers(3)
    sqlite_project.replay_period()
    with sqlite_project.open_context() as context:
        context.ledger.write(insert_outage, "default", "acme", "550 Refused")
    sqlite_project.run_scheduler_once()
    rename_in_project(sqlite_project, "tenant")
    rename_in_ledger(sqlite_project, "tenant")
    sqlite_project.run_worker_once()
    assert sqlite_project.get_state_counts() == {"sent": 3}
