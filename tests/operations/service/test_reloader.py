"""Reloading an edited project in a running service."""

import shutil
import signal
from datetime import timedelta

import pytest

from core.errors import ProjectError
from ledger.admin.reload_errors import select_reload_errors, set_reload_error
from ledger.runs.cursors import select_cursors
from operations.service.reloader import merge_last_good_reports
from reports.project import load_project
from tests.support.postgres import find_unused_port
from tests.support.project import REPORT_DATE, format_toml, wait_until


def load_calendars(project):
    with project.open_context() as context:
        return {cursor.report: cursor.calendars for cursor in context.ledger.read(select_cursors)}


@pytest.mark.slow
def test_service_reloads_edits_and_keeps_last_good_version_after_invalid_edit(sqlite_project):
    sqlite_project.add_sellers(2, days=(REPORT_DATE, "2025-11-04"))
    sqlite_project.configure_report(every="quarter", at=None)
    service = sqlite_project.spawn_cli("run", "--role", "scheduler", "--role", "worker")
    wait_until(lambda: "quarter" in str(load_calendars(sqlite_project)))

    sqlite_project.configure_report("weekly", every="week")
    wait_until(lambda: "weekly" in load_calendars(sqlite_project))

    settings = (sqlite_project.root / "reportfan.toml").read_text()
    sqlite_project.replay_period(period="2025-Q4")
    sqlite_project.write_file("reportfan.toml", settings.replace('host = "127.0.0.1", ', ""))
    service.send_signal(signal.SIGHUP)
    wait_until(lambda: "`smtp.host` is missing" in service.output())
    wait_until(lambda: "`smtp.host` is missing" in sqlite_project.run_cli("health").stdout)
    sqlite_project.replay_period(period="2025-W45", report="weekly")
    wait_until(lambda: len(sqlite_project.relay.mails) == 4)

    sqlite_project.write_file("reportfan.toml", settings)
    sqlite_project.write_file("reports/weekly/body.txt", "{% if")
    service.send_signal(signal.SIGHUP)
    wait_until(lambda: "body.txt" in service.output())
    assert sqlite_project.run_cli_json("revise", "shipments", "--period", "2025-Q4")["to_send"] == 0
    service.terminate()
    assert service.wait(40) == 0
    assert len({mail.key for mail in sqlite_project.relay.mails}) == len(sqlite_project.relay.mails) == 4


@pytest.mark.slow
def test_edit_that_loads_but_fails_at_startup_is_rolled_back(sqlite_project):
    sqlite_project.configure(web={"port": (port := find_unused_port())})
    service = sqlite_project.spawn_cli("run", "--role", "web")
    wait_until(lambda: "listening" in service.output())
    sqlite_project.configure(web={"port": sqlite_project.relay.port})
    wait_until(lambda: service.output().count(f'"port":{port}') == 2)
    assert "cannot run" in service.output() and service.poll() is None

    [finding] = wait_until(lambda: sqlite_project.run_cli_json("health")["findings"])
    assert finding["kind"] == "project" and "rolled back" in finding["message"]
    assert str(sqlite_project.relay.port) in finding["message"]

    sqlite_project.write_file("reportfan.toml", "ledger = ")  # the fallback is not the version that was rolled back
    wait_until(lambda: service.output().count(f'"port":{port}') == 3)
    sqlite_project.configure(web={"port": port})
    wait_until(lambda: sqlite_project.run_cli_json("health")["ok"])


def test_reload_error_of_a_killed_service_expires(project):
    with project.open_context() as context:
        context.ledger.write(set_reload_error, "host/1", "An edit was rolled back.")
    for elapsed_minutes, expected_count in ((4, 1), (6, 0)):
        with project.open_context(timedelta(minutes=elapsed_minutes)) as context:
            assert len(context.ledger.read(select_reload_errors)) == expected_count


def test_invalid_report_keeps_last_good_version_and_removed_report_is_dropped(sqlite_project):
    sqlite_project.configure_report("other")
    old_project = load_project(sqlite_project.root)
    sqlite_project.write_file("reports/shipments/report.toml", "every = ")
    (sqlite_project.root / "reports/other/report.toml").unlink()
    project = merge_last_good_reports(load_project(sqlite_project.root), old_project)
    assert project.reports == {"shipments": old_project.reports["shipments"]}
    assert list(project.report_errors) == ["shipments"]


def test_missing_reports_directory_is_an_invalid_edit(sqlite_project):
    old_project = load_project(sqlite_project.root)
    shutil.rmtree(sqlite_project.root / "reports")
    with pytest.raises(ProjectError, match="reports is missing"):
        merge_last_good_reports(load_project(sqlite_project.root), old_project)


def test_mail_stays_queued_while_its_relay_has_no_host(sqlite_project):
    sqlite_project.add_sellers(1)
    sqlite_project.replay_period()
    sqlite_project.configure(smtp={"host": None})
    result = sqlite_project.run_cli("run", "--once")
    assert result.exit_code == 2 and "`smtp.host` is missing" in result.stderr
    assert sqlite_project.get_state_counts() == {"queued": 1}


EXTRA_SOURCE_QUERY = {"query": "subscribers.sql", "source": "extra"}


def remove_source_and_invalidate_report(project, **report_changes):
    """Return the projects before and after an edit that removes the source `extra` and breaks `report.toml`."""
    project.configure(sources={"extra": "sqlite:///source.db"})
    # The fixture cannot merge a `subscribers` table into its default string, so write that setting separately.
    subscribers = report_changes.pop("subscribers", "subscribers.sql")
    project.configure_report(subscribers=None, **report_changes)
    with (project.root / "reports/shipments/report.toml").open("a") as file:
        file.write(f"subscribers = {format_toml(subscribers)}\n")
    old_project = load_project(project.root)
    assert not old_project.report_errors
    project.configure(sources={"extra": None})
    project.write_file("reports/shipments/report.toml", "every = ")
    return old_project, load_project(project.root)


@pytest.mark.parametrize(
    "report_changes",
    [
        pytest.param({"data": {"shipments": {"source": "extra"}}}, id="data"),
        pytest.param({"subscribers": EXTRA_SOURCE_QUERY}, id="subscribers"),
        pytest.param({"ready": EXTRA_SOURCE_QUERY}, id="ready"),
        pytest.param({"every": None, "at": None, "event": "shipped", "when": EXTRA_SOURCE_QUERY}, id="when"),
    ],
)
def test_removing_a_source_of_a_last_good_report_is_an_invalid_edit(sqlite_project, report_changes):
    old_project, new_project = remove_source_and_invalidate_report(sqlite_project, **report_changes)
    with pytest.raises(ProjectError, match="lacks 'extra', which shipments reads"):
        merge_last_good_reports(new_project, old_project)


def test_removing_an_unused_source_is_a_valid_edit(sqlite_project):
    old_project, new_project = remove_source_and_invalidate_report(sqlite_project)
    assert list(merge_last_good_reports(new_project, old_project).reports) == ["shipments"]
