"""The contract of `Transport`, and the guarantees that follow from it, on every transport that is registered."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest

from delivery.message.mime import MessageBuilder
from delivery.payloads.models import Payload, PayloadFile
from delivery.transports.base import Connection, SendStatus
from delivery.transports.registry import TRANSPORT_FACTORIES, create_transport
from reports.models.mail import RenderedMail
from reports.project import load_project
from tests.support import http_apis
from tests.support.file_stores import open_file_store
from tests.support.http_apis import SECRET, Response, configure_relay
from tests.support.project import REPORT_DATE
from tests.support.relay import ACCEPT_AND_DISCONNECT

NOW = datetime(2025, 11, 4, tzinfo=UTC)
MAIL_APIS = {"ses": http_apis.FakeSesApi, "graph": http_apis.FakeGraphApi, "mailgun": http_apis.FakeMailgunApi}
JSON_SERVICES = {"slack": http_apis.FakeSlack, "teams": http_apis.FakeTeams, "webhook": http_apis.FakeWebhookReceiver}
FILE_STORES = ("file", "s3", "sftp")


def on_transports(names):
    parameters = [pytest.param(name, marks=[pytest.mark.slow] * (name in ("s3", "sftp"))) for name in names]
    return pytest.mark.parametrize("peer", parameters, indirect=True)


ON_ALL = on_transports(TRANSPORT_FACTORIES)
ON_NON_IDEMPOTENT = on_transports(name for name in TRANSPORT_FACTORIES if name not in FILE_STORES)


@dataclass
class Peer:
    """The other end of a transport."""

    server: object  # has `stop` and `start`
    queue_name: str
    count_received: Callable[[], int]
    # Answers the next request with an SMTP reply or its HTTP equivalent, or with `ACCEPT_AND_DISCONNECT`.
    inject_fault: Callable[[str, object], None] | None = None


@pytest.fixture
def peer(request, sqlite_project, tmp_path):
    name, project = request.param, sqlite_project
    if name == "smtp":
        replies, relay = [], project.relay
        relay.on_data = lambda _: replies.pop() if replies else None
        yield Peer(relay, "default", lambda: len(relay.mails), lambda reply, _: replies.append(reply))
    elif name in FILE_STORES:
        with open_file_store(name, tmp_path) as store:
            project.configure(destinations={"target": store.settings})
            project.configure_report(deliver_to=["target"])
            yield Peer(store, "destination:target", lambda: len(store.read_files()))
    else:
        with (MAIL_APIS | JSON_SERVICES)[name]() as service:
            if name in MAIL_APIS:
                configure_relay(project, service)
            else:
                project.configure(destinations={"target": service.settings})
                project.configure_report(deliver_to=["target"])
            queue_name = "default" if name in MAIL_APIS else "destination:target"
            yield Peer(
                service, queue_name, lambda: len(service.accepted), lambda _, fault: service.faults.append(fault)
            )


def build_message(peer, number):
    key = bytes([number]) * 32
    if peer.queue_name == "default":
        mail = RenderedMail("Seller", "Subject", "Text", None)
        return MessageBuilder("reports@shop.test", None).build_message(mail, key, f"s{number}@acme.test", NOW)
    files = (PayloadFile(f"a/{number}.csv", "text/csv", key),)
    return Payload(key=key, date_header=NOW, body_hash="", body=b'{"text": "Text"}', files=files)


def create_peer_transport(project, peer):
    settings = load_project(project.root).settings
    return create_transport(settings.all_queues[peer.queue_name], settings, None)


def queue_deliveries(project, count):
    project.add_sellers(count)
    project.replay_period()


def list_attempts(project, subscriber_id="1"):
    return project.lookup_delivery(subscriber_id)["attempts"]


@ON_ALL
def test_nothing_arrives_before_the_commit_or_after_an_abort(sqlite_project, peer):
    async def prepare_and_abort(transport):
        aborted, committed = await transport.open_connection(), await transport.open_connection()
        assert isinstance(aborted, Connection), aborted
        assert await aborted.prepare_message(build_message(peer, 1)) is None
        aborted.abort()
        aborted.abort()
        assert not aborted.is_open
        for number in (2, 3):  # one connection takes several messages
            message = build_message(peer, number)
            assert await committed.prepare_message(message) is None
            assert peer.count_received() == number - 2
            assert (await committed.commit_message(message, None)).status is SendStatus.ACCEPTED
        await committed.close()

    asyncio.run(prepare_and_abort(create_peer_transport(sqlite_project, peer)))
    assert peer.count_received() == 2


@pytest.mark.slow
@ON_ALL
def test_each_delivery_arrives_once_despite_a_replay(sqlite_project, peer):
    queue_deliveries(sqlite_project, 5)
    sqlite_project.run_worker_once()
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    assert peer.count_received() == 5
    assert [attempt["state"] for attempt in list_attempts(sqlite_project)] == ["sent"]


@ON_ALL
def test_unreachable_peer_is_an_outage_without_a_secret(sqlite_project, peer):
    peer.server.stop()
    result = asyncio.run(create_peer_transport(sqlite_project, peer).send_message(build_message(peer, 1)))
    assert result.status is SendStatus.OUTAGE and SECRET not in result.reason


@pytest.mark.slow
@ON_ALL
def test_outage_loses_nothing_and_uses_no_attempt(sqlite_project, peer, caplog):
    caplog.set_level(logging.DEBUG, "reportfan")
    sqlite_project.configure(delivery={"attempts": 1})
    queue_deliveries(sqlite_project, 4)
    peer.server.stop()
    sqlite_project.run_worker_once()
    health = sqlite_project.run_cli("health").stdout
    assert "has been paused" in health
    peer.server.start()
    sqlite_project.run_worker_once(timedelta(hours=1))
    assert peer.count_received() == 4
    assert SECRET not in health + repr([vars(record) for record in caplog.records if "reportfan" in record.name])


@pytest.mark.slow
@ON_ALL
def test_check_passes_and_neither_it_nor_a_preview_delivers(sqlite_project, peer):
    sqlite_project.add_sellers(1)
    subject = "relay default" if peer.queue_name == "default" else "destination target"
    results = [result for result in sqlite_project.run_cli_json("check") if result["subject"] == subject]
    assert [(result["ok"], result["advice"]) for result in results] == [(True, False)], results
    preview = sqlite_project.run_cli(
        "preview", "shipments", "--period", REPORT_DATE, "--out", sqlite_project.root / "o"
    )
    assert (preview.exit_code, peer.count_received()) == (0, 0)
    peer.server.stop()
    assert [result["ok"] for result in sqlite_project.run_cli_json("check") if result["subject"] == subject] == [False]


@ON_NON_IDEMPOTENT
def test_lost_answer_is_unknown_and_is_not_repeated(sqlite_project, peer):
    queue_deliveries(sqlite_project, 1)
    peer.inject_fault(ACCEPT_AND_DISCONNECT, ACCEPT_AND_DISCONNECT)
    sqlite_project.run_worker_once()
    sqlite_project.run_worker_once(timedelta(hours=1))
    assert ([attempt["state"] for attempt in list_attempts(sqlite_project)], peer.count_received()) == (["unknown"], 1)


@pytest.mark.slow
@ON_NON_IDEMPOTENT
def test_throttled_delivery_is_retried_at_no_cost(sqlite_project, peer):
    sqlite_project.configure(delivery={"attempts": 1})
    queue_deliveries(sqlite_project, 1)
    peer.inject_fault("454 Throttling failure: Maximum sending rate exceeded", Response(429))
    sqlite_project.run_worker_once()
    assert (list_attempts(sqlite_project)[-1]["state"], peer.count_received()) == ("sent", 1)


@pytest.mark.slow
@ON_NON_IDEMPOTENT
def test_refusal_is_final_and_its_record_has_no_secret(sqlite_project, peer):
    queue_deliveries(sqlite_project, 1)
    error_page = "" if peer.queue_name == "default" else f"Cannot POST /{SECRET}"
    peer.inject_fault("554 5.6.0 Content refused", Response(400, error_page))
    sqlite_project.run_worker_once()
    sqlite_project.run_worker_once(timedelta(hours=1))
    [attempt] = list_attempts(sqlite_project)
    assert (attempt["state"], peer.count_received()) == ("rejected" if peer.queue_name == "default" else "failed", 0)
    assert SECRET not in attempt["reply"]


@on_transports(["mailgun"])
def test_response_that_arrives_while_the_worker_is_suspended_is_read(sqlite_project, peer):
    sqlite_project.configure(smtp={"reply_timeout": "0.2s"})

    async def send_and_suspend(transport):
        connection, message = await transport.open_connection(), build_message(peer, 1)
        assert await connection.prepare_message(message) is None
        asyncio.get_running_loop().call_soon(time.sleep, 0.3)  # blocks the event loop past the timeout
        result = await connection.commit_message(message, None)
        await connection.close()
        return result

    result = asyncio.run(send_and_suspend(create_peer_transport(sqlite_project, peer)))
    assert (result.status, peer.count_received()) == (SendStatus.ACCEPTED, 1)
