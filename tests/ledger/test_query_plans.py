"""Claims and lookups process rows in proportion to their result, even with the statistics of an empty ledger."""

import asyncio
from contextlib import contextmanager

import pytest
from sqlalchemy import event, func, select, text

from ledger.db.schema import open_ledger
from ledger.db.sql_types import in_id_list
from ledger.deliveries.queries import (
    get_deliveries_by_key,
    get_delivery_histories,
    list_run_deliveries,
    select_deliveries_by_recipient,
)
from ledger.identifiers import compute_business_key
from ledger.models import DeliveryState, Outcome
from ledger.queue.claims import ClaimUpdate, write_claim_updates
from ledger.runs.leases import lease_next_runs, require_run_leases
from ledger.subscribers.frequency_spans import EARLIEST_SPAN_START, FrequencySpan, start_frequency_span
from tests.ledger.helpers import LONG_LEASE, FakeWorker, create_frozen_run, create_leased_run

DELIVERY_COUNT = 20_000
INSERT_WAITING_RUNS = text("""
    INSERT INTO runs (report, tenant, period, edition, due, timezone, state, priority, next_read_at)
    SELECT 'report', n, 'p', 1, now(), 'UTC', 'waiting', 1, now() - interval '1s' FROM generate_series(1, 5000) n
""")


@pytest.fixture
def ledger(postgres_url):
    """A PostgreSQL ledger whose statistics were collected while its tables were almost empty."""
    with open_ledger(postgres_url) as ledger:
        create_frozen_run(ledger, 2)
        FakeWorker(ledger).claim_deliveries(2)
        ledger.write(lambda transaction: transaction.execute(text("ANALYZE")))
        yield ledger


@pytest.fixture
def large_run(ledger):
    run = create_frozen_run(ledger, DELIVERY_COUNT)
    FakeWorker(ledger).claim_deliveries(DELIVERY_COUNT // 4)
    return run


def count_processed_rows(plan):
    removed_count = sum(value for name, value in plan.items() if name.startswith("Rows Removed"))
    node_count = (plan["Actual Rows"] + removed_count) * plan["Actual Loops"]
    return node_count + sum(map(count_processed_rows, plan.get("Plans", ())))


@contextmanager
def assert_max_processed_rows(ledger, max_row_count):
    """Check each statement in the block by first running it under EXPLAIN ANALYZE and rolling that back."""
    row_counts = {}

    def explain_statement(_connection, cursor, statement, parameters, *_):
        if statement.startswith(("SELECT", "INSERT", "UPDATE", "DELETE", "WITH")):
            cursor.execute("SAVEPOINT before_explain")
            [[[result]]] = cursor.execute(f"EXPLAIN (ANALYZE, FORMAT JSON) {statement}", parameters).fetchall()
            cursor.execute("ROLLBACK TO before_explain")
            row_counts[statement] = count_processed_rows(result["Plan"])

    event.listen(ledger.dialect.engine, "before_cursor_execute", explain_statement)
    yield
    event.remove(ledger.dialect.engine, "before_cursor_execute", explain_statement)
    assert row_counts
    assert {statement: count for statement, count in row_counts.items() if count > max_row_count} == {}


@pytest.mark.usefixtures("large_run")
def test_claiming_and_archiving_process_rows_in_proportion_to_batch_size(ledger):
    worker, batch_size = FakeWorker(ledger), 100
    with assert_max_processed_rows(ledger, 10 * batch_size):
        batch = worker.claim_deliveries(batch_size)
        outcome = Outcome(DeliveryState.SENT, ledger.get_current_time(), reason="250 Ok", retry_budget_used=1)
        updates = [ClaimUpdate(delivery.id, delivery.batch_number, intent=None, outcome=outcome) for delivery in batch]
        asyncio.run(write_claim_updates(ledger, worker.id, updates))
        worker.archive_claims(*batch)
    assert len(batch) == batch_size


@pytest.mark.slow
def test_lookups_process_rows_in_proportion_to_result_size(ledger, large_run):
    key = compute_business_key(large_run.tenant, "7777", large_run.period, large_run.report, 1)
    with assert_max_processed_rows(ledger, 50):
        [delivery] = ledger.read(get_deliveries_by_key, [key])
        assert ledger.read(select_deliveries_by_recipient, "7777") == [delivery]
        assert ledger.read(list_run_deliveries, large_run.id, subscriber="7777") == [delivery]
        ledger.read(get_delivery_histories, [delivery.id])


@pytest.mark.usefixtures("large_run")
def test_acquiring_and_renewing_run_lease_does_not_scan_waiting_runs(ledger):
    leased_run = create_leased_run(ledger)
    ledger.write(lambda transaction: transaction.execute(INSERT_WAITING_RUNS))
    with assert_max_processed_rows(ledger, 50):
        assert ledger.write(lease_next_runs, ["report"], LONG_LEASE, include_failed=True)
        ledger.write(require_run_leases, [leased_run], LONG_LEASE)


def test_id_list_in_a_filter_is_parsed_once(ledger):
    query = select(func.count()).where(
        in_id_list(func.generate_series(text("1"), text("100")).column_valued("number"), "ids")
    )
    statement = f"EXPLAIN (ANALYZE, FORMAT JSON) {query.compile(ledger.dialect.engine)}"
    [[[result]]] = ledger.read(
        lambda transaction: transaction.connection.exec_driver_sql(statement, {"ids": "[1, 2]"}).all()
    )
    loop_counts = [
        node["Actual Loops"] for node in result["Plan"]["Plans"] if node["Parent Relationship"] == "InitPlan"
    ]
    assert loop_counts == [1]


@pytest.mark.parametrize("subscriber_count", [100, 1000])
def test_starting_frequency_spans_processes_rows_in_proportion_to_audience(ledger, subscriber_count):
    subscriber_ids, span = list(map(str, range(subscriber_count))), FrequencySpan(EARLIEST_SPAN_START, "day")
    ledger.write(start_frequency_span, "report", "acme", subscriber_ids[::2], span)
    with assert_max_processed_rows(ledger, 3 * subscriber_count):
        ledger.write(start_frequency_span, "report", "acme", subscriber_ids[1::2], span)
