"""Reports and tenants that disappear, return, or are stopped on purpose."""

import pytest

from tests.operations.events.helpers import build_shipment_event, configure_event_report, emit_to_project
from tests.support.schedules import (
    DAYS,
    acknowledge_all_findings,
    list_finding_kinds,
    list_mailed_periods,
    list_open_findings,
    move_path,
)


def set_presence(project, subject, *, is_present):
    if subject == "report":
        move_path(project, *(("removed", "reports/shipments") if is_present else ("reports/shipments", "removed")))
    elif subject == "tenant":
        project.set_tenants(beta="UTC", **({"acme": "UTC"} if is_present else {}))
    else:
        project.write_file("reports/shipments/pilot.csv", "id\nbeta\n" + "acme\n" * is_present)
        project.configure_report(tenants="pilot.csv")


def start_and_remove(project, subject):
    project.set_tenants(acme="UTC", beta="UTC")
    project.add_sellers(1, days=DAYS)
    project.run_once("2025-11-03T12:00")
    set_presence(project, subject, is_present=False)
    project.run_once("2025-11-04T07:01")


@pytest.mark.parametrize("subject", ["report", "tenant", "allowlist"])
def test_period_is_sent_if_its_subject_returns_within_the_deadline(project, subject):
    start_and_remove(project, subject)
    [finding] = list_open_findings(project, "2025-11-04T07:02")
    assert (finding.kind, finding.report, "acme" in finding.tenants) == ("removed", "shipments", True)
    assert list_mailed_periods(project) == []

    set_presence(project, subject, is_present=True)
    project.run_once("2025-11-04T08:59")
    assert list_mailed_periods(project) == DAYS[:1]
    assert list_finding_kinds(project, "2025-11-04T10:00") == []


@pytest.mark.parametrize("subject", ["report", "tenant"])
def test_periods_past_their_deadline_are_missed_on_return(sqlite_project, subject):
    start_and_remove(sqlite_project, subject)
    set_presence(sqlite_project, subject, is_present=True)
    sqlite_project.run_once("2025-11-06T07:30")
    findings = list_open_findings(sqlite_project, "2025-11-06T08:00")
    assert [(finding.kind, finding.period) for finding in findings] == [("missed", DAYS[0]), ("missed", DAYS[1])]
    assert list_mailed_periods(sqlite_project) == [DAYS[2]]

    sqlite_project.replay_period(period=f"{DAYS[0]}..{DAYS[2]}")
    sqlite_project.run_worker_once()
    assert list_mailed_periods(sqlite_project) == DAYS[:3]


@pytest.mark.parametrize("subject", ["report", "tenant"])
def test_acknowledged_removal_is_owed_nothing_and_has_no_backlog(project, subject):
    start_and_remove(project, subject)
    acknowledge_all_findings(project, "2025-11-04T08:00")
    project.run_once("2025-11-06T07:30")
    assert list_finding_kinds(project, "2025-11-06T12:00") == []

    set_presence(project, subject, is_present=True)
    project.run_once("2025-11-06T12:00")
    project.run_once("2025-11-07T07:30")
    assert list_mailed_periods(project) == [DAYS[3]]

    set_presence(project, subject, is_present=False)
    project.run_once("2025-11-08T07:30")
    assert list_finding_kinds(project, "2025-11-08T08:00") == ["removed"]


def test_removed_tenant_is_a_finding_only_once_a_period_is_owed(sqlite_project):
    start_and_remove(sqlite_project, "tenant")
    assert list_finding_kinds(sqlite_project, "2025-11-04T07:02") == ["removed"]
    set_presence(sqlite_project, "tenant", is_present=True)
    sqlite_project.run_once("2025-11-04T07:03")
    set_presence(sqlite_project, "tenant", is_present=False)
    sqlite_project.run_once("2025-11-04T07:04")
    assert list_finding_kinds(sqlite_project, "2025-11-04T12:00") == []


def test_removed_event_report_is_a_finding_before_any_scheduler_notices(sqlite_project):
    configure_event_report(sqlite_project)
    sqlite_project.run_once("2025-11-03T12:00")
    move_path(sqlite_project, "reports/updates", "removed")
    [finding] = list_open_findings(sqlite_project, "2025-11-03T12:01")
    assert (finding.kind, finding.report) == ("removed", "updates")
    acknowledge_all_findings(sqlite_project, "2025-11-03T12:02")
    sqlite_project.run_once("2025-11-03T12:03")
    assert list_finding_kinds(sqlite_project, "2025-11-03T12:04") == []


def test_report_that_fails_to_load_still_has_its_periods_reconciled(sqlite_project):
    sqlite_project.run_once("2025-11-03T12:00")
    sqlite_project.configure_report(every="never")
    sqlite_project.run_once("2025-11-03T13:00")
    acknowledge_all_findings(sqlite_project, "2025-11-03T13:01")
    assert list_finding_kinds(sqlite_project, "2025-11-04T09:01") == ["no_run"]


@pytest.mark.slow
def test_disabled_report_is_owed_nothing_but_can_be_replayed(project):
    project.add_sellers(1, days=DAYS)
    project.run_once("2025-11-03T12:00")
    project.configure_report(enabled=False)
    assert list_finding_kinds(project, "2025-11-04T12:00") == []
    project.run_once("2025-11-05T12:00")
    assert project.list_runs() == []

    project.configure_report(enabled=True)
    project.run_once("2025-11-06T12:00")
    project.run_once("2025-11-07T12:00")
    assert list_mailed_periods(project) == [DAYS[3]]
    assert list_finding_kinds(project, "2025-11-07T12:01") == []

    project.configure_report(enabled=False)
    project.replay_period()
    project.run_once()
    assert list_mailed_periods(project) == [DAYS[0], DAYS[3]]


def test_disabled_event_report_cancels_its_runs(sqlite_project):
    sqlite_project.add_sellers(1)
    configure_event_report(sqlite_project, enabled=False)
    emit_to_project(sqlite_project, build_shipment_event("a"))
    sqlite_project.run_once()
    [run] = sqlite_project.list_runs()
    assert (run["state"], run["reason"]) == ("cancelled", "The report updates has `enabled = false`.")
    assert (sqlite_project.relay.mails, list_finding_kinds(sqlite_project, None)) == ([], [])


@pytest.mark.parametrize("subject", ["report", "tenant"])
def test_acknowledge_all_does_not_forfeit_the_periods_of_a_removal(sqlite_project, subject):
    start_and_remove(sqlite_project, subject)
    result = sqlite_project.run_cli("acknowledge", "--all")
    assert result.exit_code == 1 and "only by its id" in result.stdout
    set_presence(sqlite_project, subject, is_present=True)
    sqlite_project.run_once("2025-11-04T08:00")
    assert list_mailed_periods(sqlite_project) == DAYS[:1]
