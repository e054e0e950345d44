"""Looking up deliveries by recipient."""

import pytest

from ledger.deliveries.queries import select_deliveries_by_recipient
from ledger.identifiers import compute_search_hash
from tests.ledger.helpers import create_frozen_run

ADDRESS, COLLIDING_ADDRESS = "plumless@acme.test", "buckeroo@acme.test"


@pytest.mark.parametrize("limit", [0, 1, 2, 3, 4, None])
def test_limit_is_applied_after_hash_collisions_are_filtered(ledger, limit):
    assert compute_search_hash(ADDRESS) == compute_search_hash(COLLIDING_ADDRESS)
    run_ids = []
    for _ in range(3):
        run_ids.append(create_frozen_run(ledger, 1, address=ADDRESS).id)
        create_frozen_run(ledger, 5, address=COLLIDING_ADDRESS)

    deliveries = ledger.read(select_deliveries_by_recipient, ADDRESS, limit=limit)
    assert [delivery.run_id for delivery in deliveries] == run_ids[::-1][:limit]
