"""The outcome that each response of an SMTP relay has for a delivery."""

import asyncio
from datetime import timedelta
from itertools import count

import pytest

from tests.support.relay import ACCEPT_AND_DISCONNECT, DISCONNECT, RecordingRelay

AFTER_ANY_BACKOFF = timedelta(hours=6)


def reply_to_address(target_address, reply):
    return lambda address: reply if address == target_address else None


def reply_first_times(call_count, reply):
    call_indexes = count()
    return lambda _: reply if next(call_indexes) < call_count else None


@pytest.mark.parametrize("pipelining", [True, False])
def test_rejected_recipient_does_not_close_the_connection(project, pipelining):
    project.configure(smtp={"connections": 1})
    project.add_sellers(6)
    project.replay_period()
    project.relay.pipelining = pipelining
    project.relay.on_rcpt = reply_to_address("s3@acme.test", "550 5.1.1 No such user")
    project.run_worker_once()
    assert project.get_state_counts() == {"sent": 5, "rejected": 1}
    assert project.lookup_delivery("3")["reason"] == "550 5.1.1 No such user"
    assert len({mail.connection_id for mail in project.relay.mails}) == 1
    assert all(mail.recipients[0].startswith(f"s{mail.text[13]}@") for mail in project.relay.mails)


@pytest.mark.slow
def test_delivery_fails_after_its_last_attempt(project):
    project.configure(delivery={"attempts": 3})
    project.add_sellers(1)
    project.replay_period()
    project.relay.on_rcpt = lambda _: "451 4.7.1 Greylisted"
    for seconds in (0, 30, 80, 190, 240):  # the backoff is 60 to 75 seconds, then 120 to 150
        assert project.lookup_delivery("1")["state"] == "queued"
        project.run_worker_once(timedelta(seconds=seconds))
    delivery = project.lookup_delivery("1")
    assert [attempt["state"] for attempt in delivery["attempts"]] == ["queued", "queued", "failed"]
    assert project.list_runs()[0]["state"] == "done"


@pytest.mark.parametrize("reply", [ACCEPT_AND_DISCONNECT, DISCONNECT, "what?"])
@pytest.mark.slow
def test_lost_reply_to_the_dot_is_unknown_and_not_resent(project, reply):
    project.add_sellers(20)
    project.replay_period()
    project.relay.on_data = reply_to_address("s3@acme.test", reply)
    project.run_worker_once()
    project.relay.on_data = lambda _: None
    plan = project.replay_period()
    project.run_worker_once(AFTER_ANY_BACKOFF)

    assert project.get_state_counts() == {"sent": 19, "unknown": 1}
    assert plan["runs"][0]["unknown_keys"] == [project.lookup_delivery("3")["key"]]
    assert len(project.relay.get_mails_to("s3@acme.test")) == (reply == ACCEPT_AND_DISCONNECT)
    assert set(project.relay.recipients.values()) == {1}


def test_timeout_after_the_dot_is_unknown(sqlite_project):
    sqlite_project.configure(smtp={"reply_timeout": "100ms"})
    sqlite_project.add_sellers(1)
    sqlite_project.replay_period()
    sqlite_project.relay.on_data = lambda _: asyncio.sleep(30)
    sqlite_project.run_worker_once()
    assert "did not answer in time" in sqlite_project.lookup_delivery("1")["reason"]
    assert sqlite_project.get_state_counts() == {"unknown": 1}


def test_on_unknown_resend_sends_an_unknown_again(project):
    project.configure_report(on_unknown="resend")
    project.add_sellers(1)
    project.replay_period()
    project.relay.on_data = reply_first_times(1, ACCEPT_AND_DISCONNECT)
    project.run_worker_once()
    project.run_worker_once(AFTER_ANY_BACKOFF)
    assert [entry["state"] for entry in project.lookup_delivery("1")["history"]] == ["unknown", "queued", "sent"]
    assert len({mail.key for mail in project.relay.mails}) == 1
    assert len(project.relay.mails) == 2


def test_disconnect_before_the_dot_is_retried(project):
    project.add_sellers(10)
    project.replay_period()
    project.relay.on_rcpt = reply_first_times(3, DISCONNECT)
    project.run_worker_once()
    project.run_worker_once(AFTER_ANY_BACKOFF)
    assert project.get_state_counts() == {"sent": 10}
    assert len(project.relay.mails) == 10


def test_any_2xx_reply_to_the_dot_is_acceptance(sqlite_project):
    sqlite_project.add_sellers(1)
    sqlite_project.replay_period()
    sqlite_project.relay.on_data = lambda _: "251 2.1.5 Will forward"
    sqlite_project.run_worker_once()
    assert sqlite_project.get_state_counts() == {"sent": 1}


@pytest.mark.slow
def test_message_limit_per_connection_adds_no_attempts(project):
    project.add_sellers(40)
    project.replay_period()
    project.relay.max_mails_per_connection = 3
    project.run_worker_once()
    assert project.get_state_counts() == {"sent": 40}
    assert all(len(project.lookup_delivery(str(seller_id))["attempts"]) == 1 for seller_id in range(1, 41))


def test_large_message_is_sent_intact_unless_it_exceeds_the_size_limit(sqlite_project):
    sqlite_project.add_sellers(2)
    sqlite_project.write_file("reports/shipments/body.txt", "{{ 'x' * 2000000 * subscriber.owner }}")
    with RecordingRelay(data_size_limit=4_000_000) as relay:
        sqlite_project.configure(smtp={"port": relay.port})
        sqlite_project.replay_period()
        sqlite_project.run_worker_once()
    assert [len(mail.text) for mail in relay.mails] == [2_000_000]
    assert "too large" in sqlite_project.lookup_delivery("2")["reason"]


@pytest.mark.parametrize("supports_smtputf8", [True, False])
def test_non_ascii_address_requires_smtputf8(sqlite_project, supports_smtputf8):
    sqlite_project.add_sellers(1)
    sqlite_project.execute_sql("UPDATE sellers SET email = 'zoë@acme.test'")
    with RecordingRelay(enable_SMTPUTF8=supports_smtputf8) as relay:
        sqlite_project.configure(smtp={"port": relay.port})
        sqlite_project.replay_period()
        sqlite_project.run_worker_once()
    assert sqlite_project.get_state_counts() == ({"sent": 1} if supports_smtputf8 else {"rejected": 1})
    assert list(relay.recipients) == ["zoë@acme.test"] * supports_smtputf8


def test_unknown_is_repeated_with_identical_bytes_under_an_idempotency_key(project):
    project.configure(smtp={"provider": "resend"}, delivery={"attempts": 1})
    project.add_sellers(1)
    project.replay_period()
    project.relay.on_data = reply_first_times(2, ACCEPT_AND_DISCONNECT)
    for hours in (0, 1):
        project.run_worker_once(timedelta(hours=hours))
        assert project.get_state_counts() == {"queued": 1}
    project.run_worker_once(AFTER_ANY_BACKOFF)
    assert project.get_state_counts() == {"sent": 1}
    assert [mail.raw for mail in project.relay.mails] == [project.relay.mails[0].raw] * 3


@pytest.mark.parametrize(("hours", "reply"), [(25, None), (1, "550 5.1.1 No such user")])
def test_unknown_that_cannot_be_repeated_stays_unknown_until_resolved(project, hours, reply):
    project.configure(smtp={"provider": "resend"})
    project.add_sellers(1)
    project.replay_period()
    project.relay.on_data = reply_first_times(1, ACCEPT_AND_DISCONNECT)
    project.run_worker_once()
    project.relay.on_rcpt = reply_first_times(1, reply)
    project.run_worker_once(timedelta(hours=hours))
    assert (project.get_state_counts(), len(project.relay.mails)) == ({"unknown": 1}, 1)

    project.run_cli("resolve", "--all", "--as", "unsent", "--yes")
    project.run_worker_once(timedelta(hours=30))
    assert project.get_state_counts() == {"sent": 1}


def test_redirected_message_with_a_lost_reply_is_skipped(sqlite_project):
    sqlite_project.configure(mail={"redirect_to": "qa@shop.test"})
    sqlite_project.add_sellers(1)
    sqlite_project.replay_period()
    sqlite_project.relay.on_data = lambda _: ACCEPT_AND_DISCONNECT
    sqlite_project.run_worker_once()
    assert sqlite_project.get_state_counts() == {"skipped": 1}
    assert list(sqlite_project.relay.recipients) == ["qa@shop.test"]
