"""A search processes a bounded number of rows, however many subscribers the ledger has."""

import pytest
from sqlalchemy import text

from ledger.db.schema import open_ledger
from ledger.identifiers import get_delivery_id_range
from ledger.subscribers.directory import (
    DirectoryEntry,
    insert_directory_entries,
    invalidate_directory_entries,
    search_directory,
)
from ledger.subscribers.subscriptions import select_delivery_references, select_subscriptions
from tests.ledger.helpers import create_frozen_run
from tests.ledger.test_query_plans import assert_max_processed_rows

SUBSCRIBER_COUNT = 10_000


@pytest.mark.parametrize("is_analyzed", [False, True])
def test_search_and_invalidation_use_indexes(postgres_url, monkeypatch, is_analyzed):
    monkeypatch.setattr("ledger.subscribers.directory._MAX_SCANNED_TERM_COUNT", 50)
    with open_ledger(postgres_url) as ledger:
        run = create_frozen_run(ledger, SUBSCRIBER_COUNT)
        first_id = get_delivery_id_range(run.id)["first"]
        entries = [
            (
                index,
                DirectoryEntry(first_id + index, run.tenant, run.report, str(index), "", None),
                ["shop", str(index)],
            )
            for index in range(SUBSCRIBER_COUNT)
        ]
        ledger.write(insert_directory_entries, entries)
        if is_analyzed:
            ledger.write(lambda transaction: transaction.execute(text("ANALYZE")))
        with assert_max_processed_rows(ledger, 400):
            for tenants in (None, [run.tenant]):
                [entry] = ledger.read(search_directory, ["sho", "7777"], tenants, 20)
                assert len(ledger.read(search_directory, ["sho"], tenants, 20)) == 20
            assert ledger.read(search_directory, ["shop"], ["other"], 20) == []
            assert len(ledger.read(select_subscriptions, ["7777"], [run.tenant], 100)) == 1
            assert len(ledger.read(select_delivery_references, ["7777"], [run.tenant])) == 1
            ledger.write(invalidate_directory_entries, [entry.delivery_id])
        assert ledger.read(search_directory, ["7777"], None, 20) == []
