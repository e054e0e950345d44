"""Pausing, resuming and cancelling runs."""

import asyncio

import pytest

from tests.support.project import REPORT_DATE, wait_until


def start_sending(project):
    """Start workers on 3,000 mails with a slow relay, and return once some have arrived."""
    project.add_sellers(3000)
    project.replay_period()
    project.relay.on_data = lambda _: asyncio.sleep(0.01)
    project.spawn_cli("run", "--role", "worker", "--processes", 2)
    wait_until(lambda: len(project.relay.mails) > 30)


@pytest.mark.slow
def test_pause_during_run_releases_claims_and_resume_completes_run(project):
    start_sending(project)
    project.run_cli("pause", "--reason", "Checking prices")
    wait_until(lambda: "sending" not in project.get_state_counts(), timeout_seconds=5)
    assert project.get_state_counts()["sent"] == len(project.relay.mails) < 3000
    assert "Checking prices" in project.run_cli("health").stdout

    project.relay.on_data = lambda _: None
    project.run_cli("resume")
    wait_until(lambda: project.get_state_counts() == {"sent": 3000})
    assert len(project.relay.mails) == 3000
    assert [entry["command"] for entry in project.run_cli_json("audit")] == ["resume", "pause", "replay"]


@pytest.mark.parametrize(
    ("scope", "expected_sent_count"),
    [(["--tenant", "acme"], 4), (["shipments"], 4), (["shipments", "--tenant", "acme", "--period", REPORT_DATE], 7)],
)
def test_pause_affects_only_its_scope(project, scope, expected_sent_count):
    project.set_tenants(acme="UTC", beta="UTC")
    project.configure_report("other")
    for tenant in ("acme", "beta"):
        project.add_sellers(1, tenant, days=[REPORT_DATE, "2025-11-04"])
    assert project.run_cli("pause", *scope).exit_code == 0
    for report in ("shipments", "other"):
        project.replay_period(report=report, period=f"{REPORT_DATE}..2025-11-04")
    project.run_worker_once()
    assert len(project.relay.mails) == expected_sent_count
    project.run_cli("resume", *scope)
    project.run_worker_once()
    assert len(project.relay.mails) == 8


def test_pause_with_unknown_tenant_or_report_is_rejected(sqlite_project):
    assert sqlite_project.run_cli("pause", "--tenant", "acne").exit_code == 2
    assert sqlite_project.run_cli("pause", "shipmints").exit_code == 2


@pytest.mark.slow
def test_cancel_stops_unsent_mail_and_lists_reached_recipients(project):
    start_sending(project)
    [cancellation] = project.run_cli_json(
        "cancel", "shipments", "--period", REPORT_DATE, "--yes", "--reason", "Wrong prices"
    )["cancelled"]
    wait_until(lambda: project.get_state_counts().keys() == {"sent", "cancelled"})
    assert {recipient["address"] for recipient in cancellation["already_have_it"]} == set(project.relay.recipients)
    assert project.list_runs()[0]["state"] == "cancelled"
    assert project.replay_period()["to_send"] == 0

    project.relay.on_data = lambda _: None
    assert project.replay_period("--cancelled")["newly_queued"] == cancellation["run"]["counts"]["cancelled"]
    wait_until(lambda: project.list_runs()[0]["state"] == "done")
    assert len(project.relay.mails) == len(project.relay.recipients) == 3000


def test_run_cancelled_before_freezing_is_replayed_only_with_cancelled_option(sqlite_project):
    sqlite_project.add_sellers(1)
    sqlite_project.execute_sql("ALTER TABLE shipments RENAME TO renamed")
    sqlite_project.replay_period()
    sqlite_project.execute_sql("ALTER TABLE renamed RENAME TO shipments")
    assert "Nothing was changed" in sqlite_project.run_cli("cancel", "shipments", "--period", REPORT_DATE).stderr
    sqlite_project.run_cli("cancel", "shipments", "--period", REPORT_DATE, "--yes")
    sqlite_project.replay_period()
    assert sqlite_project.list_runs()[0]["state"] == "cancelled"
    assert sqlite_project.replay_period("--cancelled")["newly_queued"] == 1


def test_pause_by_date_covers_periods_that_start_on_it_before_they_have_runs(sqlite_project):
    sqlite_project.configure_report(every="week")
    sqlite_project.add_sellers(1)
    sqlite_project.run_once("2025-11-04T12:00")
    pauses = sqlite_project.run_cli_json("pause", "shipments", "--period", REPORT_DATE)
    assert [pause["period"] for pause in pauses] == ["2025-W45"]
    sqlite_project.run_once("2025-11-10T12:00")
    assert sqlite_project.get_state_counts() == {"queued": 1}
    assert sqlite_project.run_cli("pause", "shipments", "--period", "2025-11-04").exit_code == 2


def test_single_subscriber_run_can_be_cancelled_for_remaining_audience(sqlite_project):
    sqlite_project.add_sellers(2)
    sqlite_project.replay_period("--subscriber", "1")
    sqlite_project.run_worker_once()
    sqlite_project.run_cli("cancel", "shipments", "--period", REPORT_DATE, "--yes")
    assert (sqlite_project.list_runs()[0]["state"], sqlite_project.replay_period()["to_send"]) == ("cancelled", 0)
