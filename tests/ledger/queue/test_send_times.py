"""Deliveries that wait for a send time cost a claim nothing, and take a fair turn when that time comes."""

from datetime import timedelta

from sqlalchemy import func, select, text

from ledger import tables
from ledger.db.schema import open_ledger
from ledger.identifiers import get_delivery_id_range, get_run_id
from ledger.queue.ranges import MAX_RANGE_SIZE, has_claimable_ranges
from ledger.queue.send_times import SendTime
from tests.ledger.helpers import (
    FakeWorker,
    create_frozen_run,
    create_leased_run,
    publish_staged_run,
    stage_queued_deliveries,
)
from tests.ledger.test_query_plans import assert_max_processed_rows


def create_waiting_run(ledger, delays, group_size, *, is_staged):
    """Publish a run with `group_size` deliveries for each delay. Only a claim needs them to be staged."""
    run, now, delivery_count = create_leased_run(ledger), ledger.get_current_time(), len(delays) * group_size
    first_ids = range(first_id := get_delivery_id_range(run.id)["first"], first_id + delivery_count, group_size)
    send_times = [
        SendTime(first_id, first_id + group_size - 1, now + delay, "UTC")
        for first_id, delay in zip(first_ids, delays, strict=True)
    ]
    if is_staged:
        ledger.write(stage_queued_deliveries, run, delivery_count)
    return ledger.write(publish_staged_run, run, delivery_count, send_times)


def test_claim_examines_none_of_a_million_waiting_deliveries(postgres_url):
    with open_ledger(postgres_url) as ledger:
        create_waiting_run(ledger, [timedelta(minutes=minute) for minute in range(1, 1441)], 700, is_staged=False)
        ledger.write(lambda transaction: transaction.execute(text("ANALYZE")))
        count_query = select(func.count()).select_from(tables.queue)
        assert ledger.read(lambda transaction: transaction.execute(count_query).scalar()) == 1440
        worker = FakeWorker(ledger)
        with assert_max_processed_rows(ledger, 100):
            assert not ledger.read(has_claimable_ranges, "default")
            create_frozen_run(ledger, 10)
            assert len(worker.claim_deliveries(10)) == 10


def test_deliveries_whose_time_has_come_alternate_with_another_tenants(ledger):
    other_run, worker = create_frozen_run(ledger, 4 * MAX_RANGE_SIZE, tenant="other"), FakeWorker(ledger)
    worker.claim_deliveries(2 * MAX_RANGE_SIZE)
    run = create_waiting_run(ledger, [timedelta()], 2 * MAX_RANGE_SIZE, is_staged=True)
    run_ids = [get_run_id(worker.claim_deliveries(MAX_RANGE_SIZE)[0].id) for _ in range(4)]
    assert run_ids == [other_run.id, run.id, other_run.id, run.id]
