"""The page of a subscriber whose `email` cell has several addresses."""

from datetime import UTC, datetime, timedelta

import pytest

from ledger.admin.audit_log import Actor
from ledger.subscribers.subscriptions import Subscription
from operations.subscriber_page.audience import find_recipient
from operations.subscriber_page.changes import SubscriptionChange, change_subscription
from operations.subscriber_page.subscriptions import SubscriptionStatus
from tests.console.public.helpers import (
    DAYS,
    get_page_path,
    list_archived_keys,
    request_archive_path,
    send_first_period,
    send_period,
    submit_change,
)
from tests.support.public_client import open_public_client

pytestmark = pytest.mark.slow

SELLER, COLLEAGUE, AUDITOR = "s1@acme.test", "colleague@acme.test", "auditor@acme.test"


@pytest.fixture
def client(sqlite_project):
    """The first period has gone to `SELLER`, and the second to `COLLEAGUE` too. `AUDITOR` is the Cc of both."""
    send_first_period(
        sqlite_project, archive=True, cc=AUDITOR, subjects={"de": "German"}, choices={"locale": ["en", "de"]}
    )
    sqlite_project.execute_sql(f"UPDATE sellers SET email = '{SELLER}; {COLLEAGUE}'")
    send_period(sqlite_project, DAYS[1])
    with open_public_client(sqlite_project) as client:
        yield client


def send_and_list_addresses(project, period):
    def count_mails():
        return {address: len(project.relay.get_mails_to(address)) for address in (SELLER, COLLEAGUE, AUDITOR)}

    previous_counts = count_mails()
    send_period(project, period)
    return {address for address, count in count_mails().items() if count > previous_counts[address]}


def change_as_support(project, status, paused_until=None):
    with project.open_context() as context:
        recipient = find_recipient(context, Subscription("acme", "shipments", "1"))
        change = SubscriptionChange(status=status, paused_until=paused_until)
        change_subscription(context, recipient, change, Actor("ana"))


def test_each_address_signs_in_to_its_own_mails_until_it_is_removed(sqlite_project, client):
    project = sqlite_project
    for address in (SELLER, COLLEAGUE):
        expected_keys = [mail.key for mail in reversed(project.relay.get_mails_to(address))]
        archive_path = request_archive_path(project, client, get_page_path(project, address))
        assert project.relay.get_mails_to(address)[-1] is project.relay.mails[-1]
        assert list_archived_keys(client, archive_path) == expected_keys
    assert client.post(f"{get_page_path(project, AUDITOR)}?form=sign-in").status_code == 404

    project.execute_sql(f"UPDATE sellers SET email = '{SELLER}'")
    request_archive_path(project, client, get_page_path(project, COLLEAGUE))
    assert project.relay.get_mails_to(SELLER)[-1] is project.relay.mails[-1]


def test_choice_is_shared_and_a_pause_is_not(sqlite_project, client):
    path = get_page_path(sqlite_project, COLLEAGUE)
    paused_until = str(datetime.now(UTC).date() + timedelta(days=9))
    assert submit_change(client, path, locale="de", status="paused", paused_until=paused_until).status_code == 200
    assert submit_change(client, get_page_path(sqlite_project, AUDITOR), locale="en").status_code == 404
    assert send_and_list_addresses(sqlite_project, DAYS[2]) == {SELLER, AUDITOR}
    assert sqlite_project.relay.get_mails_to(SELLER)[-1].message["Subject"] == "German"


def test_resuming_one_address_leaves_another_stopped(sqlite_project, client):
    submit_change(client, get_page_path(sqlite_project, SELLER), status="stopped")
    path = get_page_path(sqlite_project, COLLEAGUE)
    assert "Resume this report" not in client.get(path).text
    submit_change(client, path, status="stopped")
    submit_change(client, path, status="active")
    assert send_and_list_addresses(sqlite_project, DAYS[2]) == {COLLEAGUE, AUDITOR}


@pytest.mark.parametrize("has_earlier_stop", [False, True])
def test_stop_by_support_covers_every_address_of_the_subscriber(sqlite_project, client, has_earlier_stop):
    if has_earlier_stop:
        submit_change(client, get_page_path(sqlite_project, SELLER), status="stopped")
    change_as_support(sqlite_project, SubscriptionStatus.STOPPED)
    assert send_and_list_addresses(sqlite_project, DAYS[2]) == {AUDITOR}


@pytest.mark.parametrize(("stopped_address", "other_address"), [(SELLER, COLLEAGUE), (COLLEAGUE, SELLER)])
def test_own_stop_outlasts_a_pause_by_support(sqlite_project, client, stopped_address, other_address):
    submit_change(client, get_page_path(sqlite_project, stopped_address), status="stopped")
    change_as_support(sqlite_project, SubscriptionStatus.PAUSED, datetime.now(UTC).date() + timedelta(days=9))
    change_as_support(sqlite_project, SubscriptionStatus.ACTIVE)
    assert send_and_list_addresses(sqlite_project, DAYS[2]) == {other_address, AUDITOR}


@pytest.mark.parametrize(("address", "query"), [(COLLEAGUE, "form=subscription"), (SELLER, "wish=undo")])
def test_one_address_cannot_lift_a_stop_by_support_for_another(sqlite_project, client, address, query):
    change_as_support(sqlite_project, SubscriptionStatus.STOPPED)
    client.post(f"{get_page_path(sqlite_project, address)}?{query}", data={"status": "active"})
    assert send_and_list_addresses(sqlite_project, DAYS[2]) == {address, AUDITOR}
    change_as_support(sqlite_project, SubscriptionStatus.ACTIVE)
    assert send_and_list_addresses(sqlite_project, DAYS[3]) == {SELLER, COLLEAGUE, AUDITOR}
