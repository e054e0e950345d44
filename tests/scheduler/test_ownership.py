"""A second project on a ledger is refused, and the same project in another location is not."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from core.errors import ProjectError
from ledger.admin.audit_log import Actor
from operations.monitoring.health import acknowledge_findings
from reports.project import load_project
from scheduler.ownership import compute_source_fingerprints, require_ledger_ownership
from tests.support.project import ProjectFixture
from tests.support.schedules import acknowledge_all_findings, list_mailed_periods, list_open_findings, move_path


def copy_project(project, root, *, report_id="shipments"):
    """Return a project in `root` that shares the ledger of `project`, and whose only report is `report_id`."""
    with project.open_context() as context:
        other_project = ProjectFixture(root, context.project.ledger_url, project.relay)
    other_project.configure(sources={"default": f"sqlite:///{project.root}/source.db"})
    move_path(other_project, "reports/shipments", f"reports/{report_id}")
    return other_project


def test_second_project_is_refused_and_the_first_keeps_sending(project, tmp_path_factory):
    project.add_sellers(1)
    project.run_once("2025-11-03T12:00")
    second_project = copy_project(project, tmp_path_factory.mktemp("second"), report_id="invoices")
    with pytest.raises(ProjectError, match="belongs to another project") as refusal:
        second_project.run_scheduler_once("2025-11-04T06:00")
    assert str(project.root) in str(refusal.value) and "shipments" in str(refusal.value)
    assert second_project.run_cli("replay", "invoices", "--period", "2025-11-03", "--yes").exit_code == 2
    assert list_open_findings(second_project, "2025-11-04T06:01")[0].message == str(refusal.value)

    project.run_once("2025-11-04T12:00")
    assert list_mailed_periods(project) == ["2025-11-03"]


@pytest.mark.slow
def test_service_of_a_second_project_exits_with_the_cause(sqlite_project, tmp_path_factory):
    sqlite_project.run_once()
    second_project = copy_project(sqlite_project, tmp_path_factory.mktemp("second"), report_id="invoices")
    process = second_project.spawn_cli("run", "--once")
    try:
        assert process.wait(60) == 2
        assert "belongs to another project" in process.output()
    finally:
        second_project.close()


def test_copy_with_a_report_in_common_is_the_same_project(sqlite_project, tmp_path_factory):
    sqlite_project.run_once("2025-11-03T12:00")
    copy_project(sqlite_project, tmp_path_factory.mktemp("release")).run_once("2025-11-04T07:05")
    assert len(sqlite_project.list_runs()) == 1


def test_copy_that_reads_another_database_is_refused_until_the_first_is_removed(project, tmp_path_factory):
    project.add_sellers(1)
    project.run_once("2025-11-03T12:00")
    second_project = copy_project(project, tmp_path_factory.mktemp("second"))
    second_project.configure(sources={"default": "sqlite:///source.db"})
    with pytest.raises(ProjectError, match=r"none of this project's `\[sources\]`"):
        second_project.run_scheduler_once("2025-11-04T07:01")
    project.run_once("2025-11-04T07:02")
    assert list_mailed_periods(project) == ["2025-11-03"]

    (project.root / "reportfan.toml").unlink()
    second_project.run_scheduler_once("2025-11-04T07:03")


def test_project_may_replace_all_reports_in_place_or_after_a_move(sqlite_project, tmp_path_factory):
    sqlite_project.run_once("2025-11-03T12:00")
    move_path(sqlite_project, "reports/shipments", "reports/orders")
    sqlite_project.run_once("2025-11-03T12:01")
    moved_project = copy_project(sqlite_project, tmp_path_factory.mktemp("moved"), report_id="invoices")
    (sqlite_project.root / "reportfan.toml").unlink()
    moved_project.run_once("2025-11-03T12:02")
    moved_project.run_once("2025-11-04T07:05")
    assert [run["report"] for run in moved_project.list_runs()] == ["invoices"]


def test_container_with_other_reports_is_refused_only_while_the_first_runs(sqlite_project, monkeypatch):
    sqlite_project.run_once("2025-11-03T12:00")
    shutil.move(sqlite_project.root / "reports/shipments", sqlite_project.root / "reports/invoices")
    monkeypatch.setattr("socket.gethostname", lambda: "another-container")
    with pytest.raises(ProjectError, match="belongs to another project"):
        sqlite_project.run_scheduler_once("2025-11-03T12:01")
    sqlite_project.run_scheduler_once("2025-11-03T12:07")


def test_acknowledging_the_removals_hands_the_ledger_over(sqlite_project, tmp_path_factory):
    sqlite_project.run_once("2025-11-03T12:00")
    successor = copy_project(sqlite_project, tmp_path_factory.mktemp("successor"), report_id="invoices")
    acknowledge_all_findings(successor, "2025-11-03T12:01")
    successor.run_once("2025-11-03T12:02")
    assert list_open_findings(successor, "2025-11-03T12:03") == []


def test_one_of_several_hosts_may_replace_all_reports(project, monkeypatch):
    for host, now in (("first", "2025-11-03T12:00"), ("second", "2025-11-03T12:01")):
        monkeypatch.setattr("socket.gethostname", lambda host=host: host)
        project.run_scheduler_once(now)
    move_path(project, "reports/shipments", "reports/invoices")
    monkeypatch.setattr("socket.gethostname", lambda: "first")
    project.run_scheduler_once("2025-11-03T12:02")
    project.run_scheduler_once("2025-11-04T07:05")
    assert [run["report"] for run in project.list_runs()] == ["invoices"]


def deploy_on_another_host(project, root, monkeypatch, *, source_changes=()):
    """Return a copy of `project` on another host, whose environment names a copy of the source database."""
    other_project = copy_project(project, root)
    other_project.configure(sources=None)
    with (
        closing(sqlite3.connect(project.root / "source.db")) as old,
        closing(sqlite3.connect(root / "source.db")) as new,
    ):
        old.backup(new)
    for statement in source_changes:
        other_project.execute_sql(statement)
    monkeypatch.setenv("REPORTFAN_SOURCES__DEFAULT", f"sqlite:///{root}/source.db")
    monkeypatch.setattr("socket.gethostname", lambda: "another-host")
    return other_project


def send_first_period(project):
    project.add_sellers(3, days=("2025-11-03", "2025-11-04"))
    project.run_once("2025-11-03T12:00")
    project.run_once("2025-11-04T07:01")


def test_same_report_id_with_other_subscribers_is_refused_on_any_host_until_acknowledged(
    project, tmp_path_factory, monkeypatch
):
    send_first_period(project)
    with monkeypatch.context() as patch:
        second_project = deploy_on_another_host(
            project,
            tmp_path_factory.mktemp("second"),
            patch,
            source_changes=["UPDATE sellers SET email = 'x' || email"],
        )
        with pytest.raises(ProjectError, match="has mailed other subscribers"):
            second_project.run_scheduler_once("2025-11-05T07:01")
        assert second_project.run_cli("replay", "shipments", "--period", "2025-11-04", "--yes").exit_code == 2
        with second_project.open_context("2025-11-05T07:02") as context:
            acknowledge_findings(context, None, Actor("test"))
        [finding] = list_open_findings(second_project, "2025-11-05T07:02")
        assert "belongs to another project" in finding.message and len(project.list_runs()) == 1

        acknowledge_all_findings(second_project, "2025-11-05T07:03")
        second_project.run_once("2025-11-05T07:04")
    assert project.relay.recipients["xs1@acme.test"] == 1


def test_moved_source_is_accepted_during_a_rolling_deploy(project, tmp_path_factory, monkeypatch):
    project.configure_report(bcc=["a@shop.test", "b@shop.test"])
    send_first_period(project)
    successor = deploy_on_another_host(
        project, tmp_path_factory.mktemp("successor"), monkeypatch, source_changes=["DELETE FROM sellers WHERE id = 3"]
    )
    assert list_open_findings(successor, "2025-11-04T07:02") == []
    successor.run_once("2025-11-04T07:02")
    successor.run_once("2025-11-05T07:01")
    assert [project.relay.recipients[f"s{number}@acme.test"] for number in (1, 2, 3)] == [2, 2, 1]


def test_unreadable_new_source_stops_a_scheduler_but_no_worker(sqlite_project, tmp_path_factory, monkeypatch):
    send_first_period(sqlite_project)
    other_project = deploy_on_another_host(
        sqlite_project, tmp_path_factory.mktemp("other"), monkeypatch, source_changes=["DROP TABLE sellers"]
    )
    with pytest.raises(ProjectError, match=r"cannot be read: .*sellers"):
        other_project.run_scheduler_once("2025-11-04T07:02")
    with other_project.open_context() as context:
        require_ledger_ownership(context.project, context.ledger, context.sources)


def test_credentials_driver_and_options_do_not_identify_a_source(sqlite_project):
    def compute_fingerprints(url):
        sqlite_project.configure(sources={"default": url})
        return compute_source_fingerprints(load_project(sqlite_project.root))

    original = compute_fingerprints("postgresql://reader:old@localhost/shop")
    assert compute_fingerprints("postgresql+psycopg://other:new@localhost/shop?sslmode=require") == original
    assert compute_fingerprints("postgresql://reader:old@localhost/billing") != original
