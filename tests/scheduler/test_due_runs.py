"""Which periods the scheduler creates runs for, and that each is sent exactly once."""

import shutil
from datetime import timedelta

import pytest

from ledger.admin.audit_log import Actor
from operations.replay.apply import apply_replay
from operations.replay.plan import plan_replay
from operations.replay.requeue_rules import ReplayOptions
from scheduler.periods.selection import parse_selection
from scheduler.service import Scheduler

WEEK = [f"2025-11-{day:02}" for day in range(3, 11)]  # Monday to Monday


def list_mailed_periods(project, address="s1@acme.test"):
    return sorted(
        mail.message["Subject"].removeprefix("Shipments for ") for mail in project.relay.get_mails_to(address)
    )


@pytest.mark.slow
def test_daily_run_once_sends_each_period_once_without_backlog(project):
    project.add_sellers(1, days=WEEK)
    for day in WEEK[2:6]:
        project.run_once(f"{day}T07:05")
        project.run_once(f"{day}T07:10")
    assert list_mailed_periods(project) == WEEK[2:5]


def test_periods_missed_during_downtime_are_each_sent_once(project):
    project.add_sellers(1, days=WEEK)
    project.run_once("2025-11-07T18:00")
    project.run_once("2025-11-10T08:00")
    project.run_once("2025-11-10T08:01")
    assert sorted(mail.text for mail in project.relay.mails) == [f"Hello Seller 1: [acme-1-{day}]" for day in WEEK[4:7]]
    assert list_mailed_periods(project) == WEEK[4:7]


def test_period_older_than_catch_up_is_missed_until_replayed(project):
    project.configure_report(catch_up="2d")
    project.add_sellers(1, days=WEEK)
    project.run_once("2025-11-03T12:00")
    project.run_once("2025-11-07T12:00")
    assert [run["state"] for run in project.list_runs()] == ["done", "done", "missed", "missed"]

    project.replay_period(period=f"{WEEK[0]}..{WEEK[3]}")
    project.run_worker_once()
    assert list_mailed_periods(project) == WEEK[:4]


def test_run_is_not_created_before_settle_time(sqlite_project):
    sqlite_project.configure_report(at=None, settle="10m")
    sqlite_project.run_scheduler_once("2025-11-03T12:00")
    sqlite_project.run_scheduler_once("2025-11-04T00:09")
    assert sqlite_project.list_runs() == []
    sqlite_project.run_scheduler_once("2025-11-04T00:11")
    assert len(sqlite_project.list_runs()) == 1


def test_new_tenant_has_no_backlog_and_is_excluded_from_earlier_replays(project):
    project.add_sellers(1, days=WEEK)
    project.add_sellers(1, "beta", days=WEEK)
    project.run_once("2025-11-03T12:00")
    project.set_tenants(acme="UTC", beta="UTC")
    project.run_once("2025-11-06T12:00")
    project.run_once("2025-11-07T12:00")
    assert list_mailed_periods(project, "s1@beta.test") == ["2025-11-06"]

    plan = project.replay_period()
    assert (plan["joined_later"], plan["to_send"]) == (1, 0)
    assert project.replay_period("--tenant", "beta")["to_send"] == 1


def test_restored_tenant_or_report_mails_no_backlog(project):
    project.set_tenants(acme="UTC", beta="UTC")
    project.configure_report("other")
    project.run_scheduler_once("2025-11-03T12:00")
    project.set_tenants(acme="UTC")
    shutil.move(project.root / "reports/other", project.root / "removed")
    project.run_scheduler_once("2025-11-03T13:00")
    project.set_tenants(acme="UTC", beta="UTC")
    shutil.move(project.root / "removed", project.root / "reports/other")
    project.run_scheduler_once("2025-11-06T12:00")
    sent_runs = [run for run in project.list_runs() if run["state"] != "missed"]
    assert {(run["report"], run["tenant"]) for run in sent_runs} == {("shipments", "acme")}
    project.run_scheduler_once("2025-11-07T12:00")
    assert len(project.list_runs("--period", "2025-11-06")) == 4


def test_empty_or_missing_tenant_list_falls_back_to_last_valid_list(project):
    project.add_sellers(1, days=WEEK)
    project.run_once("2025-11-03T12:00")
    project.set_tenants()
    project.run_once("2025-11-04T12:00")
    (project.root / "tenants.csv").unlink()
    project.run_once("2025-11-05T12:00")
    assert list_mailed_periods(project) == WEEK[:2]
    assert "tenants.csv" in project.run_cli("health").stdout


@pytest.mark.slow
def test_changing_send_time_does_not_resend_current_period(project):
    project.add_sellers(1, days=WEEK)
    project.run_once("2025-11-03T12:00")
    project.run_once("2025-11-04T07:30")
    project.configure_report(at="09:00")
    project.run_once("2025-11-04T09:30")
    project.run_once("2025-11-05T08:00")
    assert list_mailed_periods(project) == WEEK[:1]
    project.run_once("2025-11-05T09:00")
    assert list_mailed_periods(project) == WEEK[:2]


def test_replay_after_schedule_change_sends_no_duplicates(project):
    project.add_sellers(1, days=WEEK)
    project.run_once("2025-11-03T12:00")
    project.run_once("2025-11-06T12:00")
    project.configure_report(every="week")
    project.run_once("2025-11-10T12:00")
    assert list_mailed_periods(project) == [*WEEK[:3], "2025-W45"]
    assert project.relay.mails[-1].text.count("[") == 4

    assert project.replay_period(period="2025-W45")["to_send"] == 0
    assert project.replay_period(period=f"{WEEK[0]}..{WEEK[6]}")["to_send"] == 0
    result = project.run_cli("replay", "shipments", "--period", "2025-W44", "--yes")
    assert result.exit_code == 2
    assert "no period 2025-W44" in result.stderr


def test_zone_change_reports_every_row_exactly_once(project):
    project.set_tenants(acme="Asia/Tokyo")
    project.add_sellers(1, days=())
    hours = [f"{day} {hour:02}:00:00" for day in WEEK[:5] for hour in range(24)]
    project.add_shipments(*(("acme", 1, f"shipped {timestamp}", timestamp) for timestamp in hours))
    project.run_once("2025-11-02T23:00")
    project.run_once("2025-11-04T23:00")
    project.set_tenants(acme="America/New_York")
    project.run_once("2025-11-08T23:00")

    text = "".join(mail.text for mail in project.relay.mails)
    assert [text.count(timestamp) for timestamp in hours] == [1] * len(hours)
    assert list_mailed_periods(project) == WEEK[:5]


def test_weekday_report_on_monday_covers_friday_to_sunday(project):
    project.configure_report(on=["mon", "tue", "wed", "thu", "fri"])
    project.add_sellers(1, days=WEEK)
    for now in ("2025-11-07T12:00", "2025-11-08T12:00", "2025-11-09T12:00", "2025-11-10T12:00"):
        project.run_once(now)
    [mail] = project.relay.mails
    assert mail.message["Subject"] == "Shipments for 2025-11-07"
    assert mail.text == "Hello Seller 1:" + "".join(f" [acme-1-{day}]" for day in WEEK[4:7])


def test_dst_transition_nights_have_one_run_each(project):
    project.set_tenants(acme="America/New_York")
    for send_time, previous_day, due in (
        ("02:30", "2026-03-07", "2026-03-08T07:00:00Z"),
        ("01:30", "2026-10-31", "2026-11-01T05:30:00Z"),
    ):
        project.configure_report(at=send_time)
        project.run_scheduler_once(f"{previous_day}T20:00")
        for hour in ("05:45", "06:45", "07:45", "08:45"):
            project.run_scheduler_once(f"{due[:10]}T{hour}")
        assert [run["due"] for run in project.list_runs("--period", previous_day)] == [due]


def test_single_subscriber_replay_is_extended_when_period_is_due(project):
    project.add_sellers(3)
    project.run_once("2025-11-03T12:00")
    replay_arguments = {"selection": parse_selection("2025-11-03"), "options": ReplayOptions(subscriber="2")}
    with (
        project.open_context("2025-11-04T03:00") as context,
        plan_replay(context, "shipments", **replay_arguments) as plan,
    ):
        apply_replay(context, plan, Actor("test"))
    project.run_once("2025-11-04T03:01")
    assert list(project.relay.recipients) == ["s2@acme.test"]

    project.run_once("2025-11-04T07:01")
    assert list(project.relay.recipients.values()) == [1, 1, 1]
    assert project.get_state_counts() == {"sent": 3}


def test_report_tenant_allowlist_limits_runs(sqlite_project):
    sqlite_project.set_tenants(acme="UTC", beta="UTC")
    sqlite_project.write_file("reports/shipments/pilot.sql", "SELECT 'beta' AS id")
    sqlite_project.configure_report(tenants="pilot.sql")
    sqlite_project.run_scheduler_once("2025-11-03T12:00")
    sqlite_project.run_scheduler_once("2025-11-04T12:00")
    assert [run["tenant"] for run in sqlite_project.list_runs()] == ["beta"]


def test_scheduler_with_outdated_project_does_not_deactivate_new_report(project):
    with project.open_context() as context:
        outdated_scheduler = Scheduler(context.project, context.ledger, context.sources)
        outdated_scheduler.refresh_tenants()
        project.configure_report("new")
        project.replay_period(report="new")
        outdated_scheduler.refresh_tenants()
    project.run_scheduler_once(timedelta(days=2))
    assert len(project.list_runs("new")) == 3
