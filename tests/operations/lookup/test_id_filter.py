"""A search by id spools only the rows of that id, whatever the size of the subscriber list."""

import pytest

from ledger.subscribers.subscriptions import Subscription
from operations.lookup.query_text import parse_recipient_query
from operations.lookup.subscribers import find_subscribers
from operations.subscriber_page.audience import read_listed_subscriber
from reports.snapshot.spool import Spool
from tests.scheduler.test_late_row_round_trips import record_calls


def list_spooled_ids(calls):
    return [subscriber_id for call in calls for _, subscriber_id, *_ in call.args[1]]


@pytest.mark.parametrize("seller_count", [10, 100])
def test_subscriber_page_spools_one_subscriber(sqlite_project, seller_count):
    sqlite_project.add_sellers(seller_count, days=())
    sqlite_project.execute_sql("INSERT INTO sellers VALUES ('acme', NULL, 'blank@acme.test', 'No id')")
    with sqlite_project.open_context() as context, record_calls(Spool, "insert_subscriber_rows") as calls:
        subscriber = read_listed_subscriber(context, Subscription("acme", "shipments", "7"))
    assert subscriber.address == "s7@acme.test"
    assert list_spooled_ids(calls) == ["7"]


def test_listed_id_outranks_partial_matches_in_the_ledger(sqlite_project):
    sqlite_project.add_sellers(3)
    sqlite_project.execute_sql("UPDATE sellers SET email = 's777@acme.test' WHERE id = 1")
    sqlite_project.replay_period()
    sqlite_project.execute_sql("INSERT INTO sellers VALUES ('acme', 777, 'new@acme.test', 'New')")
    with sqlite_project.open_context() as context, record_calls(Spool, "insert_subscriber_rows") as calls:
        matches = find_subscribers(context, parse_recipient_query("777"), None, None)
    assert [subscriber.address for subscriber in matches.subscribers] == ["new@acme.test"]
    assert list_spooled_ids(calls) == ["777"]
