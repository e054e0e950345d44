"""The order in which deliveries are claimed: by ordering key for one subscriber, and fairly among tenants."""

from datetime import timedelta

import pytest

from ledger.identifiers import get_run_id
from ledger.models import DeliveryState, RunState
from ledger.runs.leases import lease_next_runs, release_lease_with_state
from tests.ledger.helpers import LONG_LEASE, FakeWorker, create_frozen_run, create_leased_run


def list_runs_and_subscribers(deliveries):
    return sorted((get_run_id(delivery.id), delivery.subscriber) for delivery in deliveries)


@pytest.mark.parametrize("final_state", [DeliveryState.SENT, DeliveryState.FAILED, DeliveryState.UNKNOWN])
def test_delivery_waits_only_for_predecessor_with_same_subscriber_and_ordering_key(ledger, final_state):
    earlier_run = create_frozen_run(ledger, 1, ordering_key="order 1")
    later_run = create_frozen_run(ledger, 2, ordering_key="order 1")
    unrelated_run = create_frozen_run(ledger, 1, ordering_key="order 2")
    worker = FakeWorker(ledger)
    batch = worker.claim_deliveries(10)
    assert list_runs_and_subscribers(batch) == [(earlier_run.id, "0"), (later_run.id, "1"), (unrelated_run.id, "0")]

    predecessor = min(batch, key=lambda delivery: delivery.id)
    worker.record_outcome(predecessor, DeliveryState.QUEUED)
    worker.archive_claims(predecessor)
    [retry] = worker.claim_deliveries(10)
    assert retry.id == predecessor.id
    worker.record_outcome(retry, final_state)
    worker.archive_claims(retry)
    assert list_runs_and_subscribers(worker.claim_deliveries(10)) == [(later_run.id, "0")]


def test_unread_predecessor_blocks_until_five_reads_have_failed(ledger):
    earlier_run = create_leased_run(ledger, ordering_key="order 1")
    create_frozen_run(ledger, 1, ordering_key="order 1")
    worker = FakeWorker(ledger)
    for _ in range(5):
        assert worker.claim_deliveries() == []
        ledger.write(release_lease_with_state, earlier_run, RunState.FAILED, "The query failed.", timedelta())
        [earlier_run] = ledger.write(lease_next_runs, ["report"], LONG_LEASE, include_failed=True)
    assert len(worker.claim_deliveries()) == 1


def test_tenants_share_relay_evenly_regardless_of_enqueue_time(ledger):
    worker = FakeWorker(ledger)
    first_tenant_run = create_frozen_run(ledger, 5000)
    worker.claim_deliveries(2000)
    create_frozen_run(ledger, 5000, "beta")
    create_frozen_run(ledger, 5000, "beta")
    run_ids = [get_run_id(delivery.id) for delivery in worker.claim_deliveries(2000)]
    assert 750 <= run_ids.count(first_tenant_run.id) <= 1250
