"""Erasure that conflicts with a send in progress."""

import pytest

from core.errors import ConcurrentModificationError
from ledger.deliveries.queries import get_deliveries_by_id
from ledger.maintenance.erasure import erase_deliveries
from ledger.maintenance.pii_search import SearchTerms
from tests.ledger.helpers import DEFAULT_ADDRESS, FakeWorker, create_frozen_run, record_test_action


def test_erasing_delivery_with_intent_raises_concurrent_modification(ledger):
    create_frozen_run(ledger, 1)
    worker = FakeWorker(ledger)
    [delivery] = worker.claim_deliveries()
    assert worker.record_intent(delivery)

    addresses, action_id = SearchTerms(frozenset({DEFAULT_ADDRESS})), ledger.write(record_test_action)
    with pytest.raises(ConcurrentModificationError, match=f"delivery {delivery.id}"):
        ledger.write(erase_deliveries, [delivery.id], addresses, action_id)
    [stored_delivery] = ledger.read(get_deliveries_by_id, [delivery.id])
    assert stored_delivery.address == DEFAULT_ADDRESS
