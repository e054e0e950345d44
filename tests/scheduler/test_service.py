"""The scheduler's main loop."""

from datetime import timedelta
from threading import Event

import pytest

from core.errors import LedgerError
from scheduler.service import Scheduler


@pytest.mark.parametrize(
    "target", ["scheduler.service.create_due_runs", "scheduler.expansion.expander.RunExpander.read_run"]
)
def test_permanent_ledger_error_in_a_job_or_reader_thread_stops_the_scheduler(sqlite_project, monkeypatch, target):
    def raise_permanent_error(*_):
        raise LedgerError("no such table: runs")

    sqlite_project.add_sellers(1)
    sqlite_project.run_scheduler_once(now=-timedelta(days=2))
    monkeypatch.setattr(target, raise_permanent_error)
    with sqlite_project.open_context() as context, pytest.raises(LedgerError, match="no such table: runs"):
        Scheduler(context.project, context.ledger, context.sources).run(Event())
