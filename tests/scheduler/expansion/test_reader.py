"""The result of reading a period, and the delay before a blocked run is read again."""

from datetime import timedelta

import pytest

from core.errors import DataError, DataNotReadyError, ProjectError, RunCancelledError
from ledger.models import RunState
from ledger.runs.store import fetch_runs
from reports.snapshot.snapshot import Snapshot
from reports.snapshot.spool import Spool
from scheduler.due_runs import get_calendar_period
from scheduler.expansion.reader import BlockedRead, RunReader, classify_read_error, compute_retry_delay


@pytest.mark.parametrize(
    ("error_class", "expected_state"),
    [
        (DataNotReadyError, RunState.WAITING),
        (RunCancelledError, RunState.CANCELLED),
        (DataError, RunState.FAILED),
        (ProjectError, RunState.FAILED),
    ],
)
def test_read_error_maps_to_run_state(error_class, expected_state):
    assert classify_read_error(error_class("The reason.")) == BlockedRead(state=expected_state, reason="The reason.")


@pytest.mark.parametrize(
    ("state", "failure_count", "base_delay", "expected_delay"),
    [
        (RunState.FAILED, 0, timedelta(), timedelta(seconds=1)),
        (RunState.FAILED, 3, timedelta(minutes=1), timedelta(minutes=8)),
        (RunState.FAILED, 1000, timedelta(days=9999), timedelta(minutes=30)),
        (RunState.WAITING, 3, timedelta(seconds=10), timedelta(seconds=10)),
        (RunState.WAITING, 0, timedelta(hours=1), timedelta(minutes=1)),
        (RunState.HELD, 0, timedelta(minutes=1), None),
        (RunState.CANCELLED, 0, timedelta(minutes=1), None),
    ],
)
def test_retry_delay_depends_on_state_and_failure_count(state, failure_count, base_delay, expected_delay):
    assert compute_retry_delay(state, failure_count, base_delay) == expected_delay


def test_hold_applies_only_to_unreleased_first_edition(sqlite_project):
    sqlite_project.add_sellers(4)
    sqlite_project.configure_report(hold_if_change="50%")
    sqlite_project.replay_period()
    sqlite_project.execute_sql("DELETE FROM sellers WHERE id > 1")
    with sqlite_project.open_context() as context, Spool() as spool:
        reader = RunReader(project=context.project, ledger=context.ledger, sources=context.sources, spool=spool)
        report, tenant = context.project.get_report("shipments"), context.load_tenant_directory().tenants["acme"]
        period = get_calendar_period(context.ledger.read(fetch_runs)[0])

        blocked_read = reader.read_period(report, tenant, period)
        assert (blocked_read.state, blocked_read.held_snapshot.subscriber_count) == (RunState.HELD, 1)
        assert isinstance(reader.read_period(report, tenant, period, is_released=True), Snapshot)
        assert isinstance(reader.read_period(report, tenant, period, edition=2), Snapshot)
