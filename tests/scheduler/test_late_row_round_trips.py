"""The search and the check for late rows share their transactions among small tenants, and keep them apart."""

from contextlib import contextmanager
from unittest.mock import patch

import pytest

from ledger.db.connection import Ledger
from ledger.runs.store import fetch_runs
from reports.sources.sql.dialects.postgres import PostgresAdapter
from scheduler.due_runs import create_due_runs, get_calendar_period
from scheduler.expansion.late_row_history import LateRowHistoryBatch
from scheduler.expansion.late_rows import load_late_row_window
from scheduler.late_row_checks import LateRowChecker
from tests.scheduler.expansion.test_batching import AFTER_DUE, BEFORE_DUE, add_tenants
from tests.support.project import REPORT_DATE

NEXT_DATE = "2025-11-04"
NEXT_DAY_AFTER_DUE = "2025-11-05 08:00"
AFTER_FIRST_CHECK = "2025-11-04 09:00"
LATE_SHIPMENT = ("t001", 1, "late", f"{REPORT_DATE} 13:00:00")


@contextmanager
def record_calls(owner, name):
    with patch.object(owner, name, autospec=True, side_effect=getattr(owner, name)) as method:
        yield method.call_args_list


def freeze_first_day(project, tenant_count):
    add_tenants(project, tenant_count)
    project.configure(scheduler={"readers": 1})
    project.run_scheduler_once(BEFORE_DUE)
    project.run_scheduler_once(AFTER_DUE)


def enable_late_rows(project):
    project.configure_report(data={"shipments": {"id": "item"}})
    for name in ("body.txt", "body.html"):
        project.write_file(f"reports/shipments/{name}", "{% for row in late.shipments %}[{{ row.item }}]{% endfor %}.")


@contextmanager
def open_checker(project):
    """Yield a function that performs the next batch of first checks."""
    with project.open_context(AFTER_FIRST_CHECK) as context:
        checker = LateRowChecker(context.project, context.ledger, context.sources)
        directory = context.load_tenant_directory()
        yield lambda: checker.check_next_batch(directory)


def get_late_counts(project):
    with project.open_context() as context:
        runs = context.ledger.read(fetch_runs)
    return {run.tenant: run.late_subscriber_count for run in runs if run.late_subscriber_count}


@pytest.fixture(autouse=True)
def _ignore_machine_speed(monkeypatch):
    monkeypatch.setattr("scheduler.late_row_checks._BATCH_TIMEOUT_SECONDS", 3600)
    monkeypatch.setattr("scheduler.expansion.pool._FAST_READ_THRESHOLD_SECONDS", 3600)
    monkeypatch.setattr("scheduler.expansion.pool._PREFETCH_TIMEOUT_SECONDS", 3600)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reader", "tenant_count", "expected_count"), [("replay", 3, 1), ("replay", 30, 1), ("scheduler", 30, 2)]
)
def test_second_day_loads_history_once_for_each_batch(project, reader, tenant_count, expected_count):
    enable_late_rows(project)
    freeze_first_day(project, tenant_count)
    project.add_shipments(LATE_SHIPMENT)
    with record_calls(Ledger, "read") as reads:
        if reader == "replay":
            project.replay_period(period=NEXT_DATE)
        else:
            project.run_scheduler_once(NEXT_DAY_AFTER_DUE)
    operation_names = [getattr(call.args[1], "__name__", None) for call in reads]
    assert operation_names.count("select_late_row_histories") == expected_count
    assert "fetch_row_chunks" not in operation_names
    project.run_worker_once()
    assert [mail.text for mail in project.relay.mails if "[" in mail.text] == ["[late]."]
    assert "[late]." in [mail.text for mail in project.relay.get_mails_to("s1@t001.test")]


@pytest.mark.slow
def test_period_frozen_after_its_batch_was_loaded_is_searched(sqlite_project):
    project = sqlite_project
    enable_late_rows(project)
    add_tenants(project, 2)
    project.run_scheduler_once(BEFORE_DUE)
    with project.open_context(NEXT_DAY_AFTER_DUE) as context:
        ledger, report, batch = (
            context.ledger,
            context.project.get_report("shipments"),
            LateRowHistoryBatch(["t000", "t001"]),
        )
        create_due_runs(ledger, context.project.calendar_reports)
        [run] = [run for run in ledger.read(fetch_runs, tenants=["t001"]) if run.period == NEXT_DATE]

        def list_searched_labels():
            window = load_late_row_window(ledger, report, "t001", get_calendar_period(run), history_batch=batch)
            return [period.label for period in window.earlier_periods]

        assert list_searched_labels() == []
        project.run_scheduler_once(NEXT_DAY_AFTER_DUE)
        assert list_searched_labels() == [REPORT_DATE]


@pytest.mark.slow
@pytest.mark.parametrize("tenant_count", [3, 30])
def test_checks_of_small_tenants_share_four_ledger_transactions(project, tenant_count):
    freeze_first_day(project, tenant_count)
    project.add_shipments(LATE_SHIPMENT)
    with open_checker(project) as check_next_batch:
        with record_calls(Ledger, "_begin_transaction") as transactions:
            assert check_next_batch()
        assert not check_next_batch()
    assert len(transactions) == 4
    assert get_late_counts(project) == {"t001": 1}


@pytest.mark.slow
def test_checks_of_small_tenants_prefetch_their_queries(sqlite_project, cluster):
    project = sqlite_project
    project.configure(sources={"default": cluster.get_url("postgres")})
    seller_sql = "SELECT CAST(:tenant AS text) AS tenant, 1 AS {}"
    project.write_file("reports/shipments/subscribers.sql", seller_sql.format("id, 1 AS owner, 's@a.test' AS email"))
    shipments_sql = seller_sql.format("seller_id FROM generate_series(1, {}) WHERE :start < :end")
    project.write_file("reports/shipments/shipments.sql", shipments_sql.format(1))
    freeze_first_day(project, 10)
    row_count_sql = "CASE WHEN :tenant = 't007' THEN 2 ELSE 1 END"
    project.write_file("reports/shipments/shipments.sql", shipments_sql.format(row_count_sql))
    with open_checker(project) as check_next_batch, record_calls(PostgresAdapter, "stream_rows") as queries:
        assert check_next_batch()
    assert len(queries) == 2  # those of the first tenant
    assert get_late_counts(project) == {"t007": 1}


@pytest.mark.slow
def test_checks_that_do_not_fit_the_timeout_remain_due(sqlite_project, monkeypatch):
    freeze_first_day(sqlite_project, 3)
    sqlite_project.add_shipments(LATE_SHIPMENT)
    monkeypatch.setattr("scheduler.late_row_checks._BATCH_TIMEOUT_SECONDS", 0)
    with open_checker(sqlite_project) as check_next_batch:
        assert [check_next_batch() for _ in range(4)] == [True, True, True, False]
    assert get_late_counts(sqlite_project) == {"t001": 1}


@pytest.mark.slow
def test_large_run_is_checked_alone_and_by_pages(sqlite_project, monkeypatch):
    freeze_first_day(sqlite_project, 3)
    sqlite_project.add_shipments(LATE_SHIPMENT)
    monkeypatch.setattr("scheduler.frozen_run_batch._MAX_SMALL_AUDIENCE", 2)
    monkeypatch.setattr("scheduler.frozen_run_batch._PAGE_SIZE", 1)
    with open_checker(sqlite_project) as check_next_batch:
        assert [check_next_batch() for _ in range(4)] == [True, True, True, False]
    assert get_late_counts(sqlite_project) == {"t001": 1}
