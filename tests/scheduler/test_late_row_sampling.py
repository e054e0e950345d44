"""A report with short periods loads only the earlier runs that its search for late rows needs."""

from datetime import timedelta
from unittest.mock import patch

import pytest
from msgspec.structs import replace

from ledger.runs.store import fetch_runs
from scheduler.due_runs import get_calendar_period
from scheduler.expansion import late_row_history
from scheduler.expansion.late_rows import load_late_row_window
from tests.scheduler.test_late_row_round_trips import enable_late_rows, record_calls
from tests.support.project import parse_utc

START = parse_utc("2025-11-03 12:00")

pytestmark = pytest.mark.slow


def run_until_minute(project, minute):
    project.run_scheduler_once(f"{START + timedelta(minutes=minute, seconds=20):%Y-%m-%d %H:%M:%S}")


def start_schedule(project):
    enable_late_rows(project)
    project.configure_report(every=None, at=None, cron="* * * * *")
    project.add_sellers(1, days=())
    run_until_minute(project, 0)


@pytest.mark.parametrize(("period_count", "expected_count"), [(16, 5), (160, 8)])
def test_count_of_loaded_runs_grows_logarithmically(sqlite_project, period_count, expected_count):
    start_schedule(sqlite_project)
    run_until_minute(sqlite_project, period_count + 1)  # a period is due a minute after its end
    with record_calls(late_row_history, "_load_histories") as calls:
        run_until_minute(sqlite_project, period_count + 2)
    assert [sum(bool(run.frozen_at) for run in call.args[-1]) for call in calls] == [expected_count]


def test_late_row_is_reported_once(project):
    start_schedule(project)
    run_until_minute(project, 3)
    project.add_shipments(("acme", 1, "late", "2025-11-03 12:00:30"))
    run_until_minute(project, 18)  # the row's period is searched at the ages of 4, 8 and 16 minutes
    project.run_worker_once()
    assert [mail.text for mail in project.relay.mails] == ["[late]."]


def test_sampled_history_gives_the_same_search_as_the_whole_history(project):
    start_schedule(project)
    run_until_minute(project, 3)
    project.add_shipments(("acme", 1, "late", "2025-11-03 12:00:30"))
    run_until_minute(project, 20)
    with project.open_context() as context:
        report = context.project.get_report("shipments")
        last_run = max(context.ledger.read(fetch_runs), key=lambda run: run.end)

        def describe_search(period):
            window = load_late_row_window(context.ledger, report, "acme", period)
            searches = window.iter_periods("shipments", report.definition.data["shipments"], period)
            return [earlier.label for earlier, _ in searches], window.reported_late_row_hashes

        for gap_minutes in (0, 1, 5, 40):
            start = last_run.end + timedelta(minutes=gap_minutes)
            period = replace(get_calendar_period(last_run), label="next", start=start, end=start + timedelta(minutes=1))
            with patch("scheduler.expansion.late_rows.select_sampled_history", return_value=None):
                expected = describe_search(period)
            assert all(expected)
            assert describe_search(period) == expected
