"""Replaying events that a report missed."""

from datetime import UTC, datetime, timedelta

import pytest


def configure_listener(project, event_kind):
    """Make the report `updates` send one mail to each seller for an event of `event_kind`."""
    project.configure_report("updates", every=None, at=None, event=event_kind, subject="Update")
    project.write_file("reports/updates/shipments.sql", "SELECT * FROM shipments WHERE tenant = :tenant")


def emit_event(project, event_kind):
    assert project.run_cli("emit", event_kind, "--tenant", "acme", "--id", "a", "--data", "{}").exit_code == 0
    project.run_scheduler_once()


@pytest.mark.parametrize("selected_by", ["id", "dates"])
def test_missed_event_is_queued_once(sqlite_project, selected_by):
    sqlite_project.add_sellers(1)
    emit_event(sqlite_project, "order.paid")
    configure_listener(sqlite_project, "order.paid")
    today = datetime.now(UTC).date()
    period = "event:a" if selected_by == "id" else f"{today - timedelta(days=1)}..{today + timedelta(days=1)}"
    results = [sqlite_project.replay_period(report="updates", period=period) for _ in range(2)]
    assert [result["newly_queued"] for result in results] == [1, 0]


def test_missed_event_gets_own_run_when_event_of_another_kind_has_its_id(sqlite_project):
    sqlite_project.add_sellers(1)
    configure_listener(sqlite_project, "order.placed")
    emit_event(sqlite_project, "order.placed")
    emit_event(sqlite_project, "order.paid")
    configure_listener(sqlite_project, "order.paid")
    result = sqlite_project.replay_period(report="updates", period="event:a")
    assert (result["newly_queued"], [summary["notes"] for summary in result["runs"]]) == (1, [[], []])
    assert [run["counts"] for run in sqlite_project.list_runs("updates")] == [{"queued": 1}] * 2
