"""A transport other than SMTP gets the intent, retries, throttling and outages from the worker."""

from collections import defaultdict
from datetime import timedelta

import pytest
from sqlalchemy import func, select

from delivery.transports import registry
from delivery.transports.base import Connection, SendResult, SendStatus, Transport
from ledger.tables import claims


class MemoryTransport(Transport, Connection):
    """Has no sessions, so it is its own connection. It accepts a message unless a status is scripted for it."""

    def __init__(self):
        self.scripted_statuses = defaultdict(list)
        self.accepted_recipients = []
        self.on_commit = lambda: None

    async def open_connection(self):
        return self

    async def prepare_message(self, message):
        return None

    async def commit_message(self, message, next_message):
        self.on_commit()
        if statuses := self.scripted_statuses[message.recipient]:
            return SendResult(statuses.pop(0), "scripted")
        self.accepted_recipients.append(message.recipient)
        return SendResult(SendStatus.ACCEPTED, "stored")


@pytest.fixture
def transport(monkeypatch):
    transport = MemoryTransport()
    monkeypatch.setitem(registry.TRANSPORT_FACTORIES, "smtp", lambda _relay, _ledger: transport)
    return transport


@pytest.mark.parametrize(
    ("status", "expected_states"),
    [
        (SendStatus.REJECTED, ["rejected"]),
        (SendStatus.DEFERRED, ["queued", "sent"]),
        (SendStatus.THROTTLED, ["queued", "sent"]),
        (SendStatus.OUTAGE, ["queued", "sent"]),
        (SendStatus.UNKNOWN, ["unknown"]),
    ],
)
def test_each_send_status_leads_to_its_outcome(sqlite_project, transport, status, expected_states):
    sqlite_project.add_sellers(3)
    sqlite_project.replay_period()
    transport.scripted_statuses["s2@acme.test"] = [status]
    sqlite_project.run_worker_once()
    sqlite_project.run_worker_once(timedelta(hours=1))

    assert [attempt["state"] for attempt in sqlite_project.lookup_delivery("2")["attempts"]] == expected_states
    expected_seller_ids = [1, 2, 3] if "sent" in expected_states else [1, 3]
    assert sorted(transport.accepted_recipients) == [f"s{seller_id}@acme.test" for seller_id in expected_seller_ids]
    assert sqlite_project.relay.mails == []


def test_intent_is_in_the_ledger_before_the_transport_commits(sqlite_project, transport):
    def count_intents(transaction):
        return transaction.execute(select(func.count(claims.c.intent))).scalar_one()

    sqlite_project.add_sellers(1)
    sqlite_project.replay_period()
    intent_counts = []
    with sqlite_project.open_context() as context:
        transport.on_commit = lambda: intent_counts.append(context.ledger.read(count_intents))
        sqlite_project.run_worker_once()
    assert intent_counts == [1]


class SingleUseConnection(Connection):
    def __init__(self, transport):
        self._transport = transport
        self._is_used = False

    @property
    def is_open(self):
        return not self._is_used

    async def prepare_message(self, message):
        assert self.is_open

    async def commit_message(self, message, next_message):
        self._is_used = True
        return await self._transport.commit_message(message, next_message)


def test_connection_that_closes_after_an_acceptance_is_replaced(sqlite_project, transport):
    async def open_connection():
        return SingleUseConnection(transport)

    transport.open_connection = open_connection
    sqlite_project.configure(smtp={"connections": 1})
    sqlite_project.add_sellers(5)
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    assert sqlite_project.get_state_counts() == {"sent": 5}
