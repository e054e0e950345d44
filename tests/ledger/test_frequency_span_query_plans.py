"""Statements on frequency spans process rows in proportion to their batch, not to the audience."""

from datetime import timedelta

import pytest
from sqlalchemy import text

from ledger.db.schema import open_ledger
from ledger.subscribers.frequency_spans import (
    EARLIEST_SPAN_START,
    FrequencySpan,
    delete_frequency_spans,
    fetch_frequency_spans,
    start_frequency_span,
)
from ledger.subscribers.subscriptions import Subscription
from tests.ledger.test_query_plans import assert_max_processed_rows

SUBSCRIBER_IDS = sorted(map(str, range(5000)))


@pytest.mark.parametrize("statistics_row_count", [0, 2, len(SUBSCRIBER_IDS)])
def test_batch_of_subscribers_does_not_scan_the_tenants_spans(postgres_url, statistics_row_count):
    daily, weekly = FrequencySpan(EARLIEST_SPAN_START, "day"), FrequencySpan(EARLIEST_SPAN_START + timedelta(1), "week")
    with open_ledger(postgres_url) as ledger:
        if statistics_row_count:
            ledger.write(start_frequency_span, "report", "acme", SUBSCRIBER_IDS[:statistics_row_count], daily)
            ledger.write(lambda transaction: transaction.execute(text("ANALYZE")))
        ledger.write(start_frequency_span, "report", "acme", SUBSCRIBER_IDS, daily)
        batch = SUBSCRIBER_IDS[100:120]
        with assert_max_processed_rows(ledger, 20 * len(batch)):
            ledger.write(start_frequency_span, "report", "acme", batch, weekly)
            spans = ledger.read(fetch_frequency_spans, "report", "acme", batch[0], batch[-1])
            ledger.write(delete_frequency_spans, [Subscription("acme", "report", item) for item in batch])
    assert spans == {subscriber_id: [daily, weekly] for subscriber_id in batch}
