"""A relay that refuses everything loses no mail, whatever its wording, and a list of bad addresses still finishes."""

import time
from collections import deque
from datetime import timedelta
from itertools import count

import pytest

from tests.support.mail_servers import run_postfix


def list_finding_kinds(project):
    return [finding["kind"] for finding in project.run_cli_json("health")["findings"]]


def assert_each_seller_has_one_mail(project, seller_count):
    assert project.relay.recipients == {f"s{n}@acme.test": 1 for n in range(1, seller_count + 1)}


def build_varying_refusal(prefix):
    numbers = count()
    return lambda _: f"{prefix}{next(numbers)} Reference {next(numbers)}"


@pytest.fixture(autouse=True)
def _skip_probe_waits(monkeypatch):
    """Make a single pass end as soon as it detects an outage."""
    monkeypatch.setattr("delivery.worker.claimer._MAX_AWAITED_PROBE_COUNT", 0)


@pytest.mark.parametrize("seller_count", [1, 30])
@pytest.mark.parametrize(
    ("hook_name", "reply"),
    [
        ("on_rcpt", "550 5.1.0 <reports@shop.test>: Sender address rejected: User unknown in virtual mailbox table"),
        ("on_rcpt", "550-Verification failed for <reports@shop.test>\r\n550-No such user\r\n550 Sender verify failed"),
        ("on_rcpt", "554 5.7.1 Service unavailable; Client host blocked"),
        ("on_rcpt", "504 5.5.2 <web-1>: Helo command rejected: need fully-qualified hostname"),
        ("on_data", "552 Your monthly quota is used up"),
    ],
)
def test_known_blanket_refusal_is_an_outage_at_any_run_size(sqlite_project, hook_name, reply, seller_count):
    sqlite_project.add_sellers(seller_count)
    sqlite_project.replay_period()
    setattr(sqlite_project.relay, hook_name, lambda _: reply)
    sqlite_project.run_worker_once()
    assert sqlite_project.get_state_counts() == {"queued": seller_count}
    assert "relay" in list_finding_kinds(sqlite_project)

    setattr(sqlite_project.relay, hook_name, lambda _: None)
    sqlite_project.run_worker_once()
    assert_each_seller_has_one_mail(sqlite_project, seller_count)


@pytest.mark.slow
def test_permanent_rate_limit_reply_is_a_throttle(sqlite_project):
    accepted_times = deque([0.0] * 10, maxlen=10)

    def limit_rate(_):
        if time.monotonic() - accepted_times[0] < 1:
            return "550 Too many requests"
        accepted_times.append(time.monotonic())
        return None

    sqlite_project.add_sellers(25)
    sqlite_project.replay_period()
    sqlite_project.relay.on_data = limit_rate
    sqlite_project.run_worker_once()
    assert_each_seller_has_one_mail(sqlite_project, 25)


@pytest.mark.parametrize("accepted_count", [0, 20])
@pytest.mark.parametrize(("hook_name", "prefix"), [("on_rcpt", "550 5.1.1 User "), ("on_data", "554 5.6.")])
def test_unknown_blanket_refusal_stops_early_and_loses_nothing(project, hook_name, prefix, accepted_count):
    refuse, refused_addresses = build_varying_refusal(prefix), set()

    def refuse_after_accepted_count(address):
        if len(project.relay.mails) >= accepted_count:
            refused_addresses.add(address)
            return refuse(address)
        return None

    project.add_sellers(120)
    project.replay_period()
    setattr(project.relay, hook_name, refuse_after_accepted_count)
    project.run_worker_once()
    assert "rejected" not in project.get_state_counts()
    assert len(refused_addresses) < 30

    setattr(project.relay, hook_name, lambda _: None)
    project.run_worker_once()
    assert_each_seller_has_one_mail(project, 120)
    assert not {"relay", "undelivered"} & set(list_finding_kinds(project))


def test_short_burst_of_unknown_refusals_after_the_dot_loses_nothing(project):
    numbers = count()
    project.add_sellers(40)
    project.replay_period()
    project.relay.on_data = lambda _: "554 Nein" if 10 <= next(numbers) < 14 else None
    project.run_worker_once()
    assert_each_seller_has_one_mail(project, 40)


def test_address_from_an_earlier_run_exposes_a_blanket_refusal_of_one_mail(project):
    project.set_tenants(acme="UTC", beta="UTC")
    project.add_sellers(1)
    project.add_sellers(1, "beta")
    project.replay_period("--tenant", "beta")
    project.run_worker_once()
    project.replay_period("--tenant", "acme")
    project.relay.on_rcpt = lambda _: "550 5.1.1 No such user"
    project.run_worker_once()
    assert [run["counts"] for run in project.list_runs("--tenant", "acme")] == [{"queued": 1}]
    assert "relay" in list_finding_kinds(project)


def test_list_of_mostly_bad_addresses_finishes(project):
    project.add_sellers(80)
    project.replay_period()
    good_addresses = {"s40@acme.test", "reports@shop.test"}
    project.relay.on_rcpt = lambda address: None if address in good_addresses else "550 5.1.1 No such user"
    project.run_worker_once()
    assert project.get_state_counts() == {"sent": 1, "rejected": 79}
    assert project.relay.recipients == {"s40@acme.test": 1}


@pytest.mark.parametrize("reply", ["451 4.7.1 Try again later", "451 4.3.0 Greylisted", "450 Kom later terug"])
def test_greylisting_after_the_dot_is_no_outage(sqlite_project, reply):
    sqlite_project.add_sellers(30)
    sqlite_project.replay_period()
    sqlite_project.relay.on_data = lambda _: reply
    sqlite_project.run_worker_once()
    assert sqlite_project.run_cli_json("health")["outages"] == []
    sqlite_project.relay.on_data = lambda _: None
    sqlite_project.run_worker_once(timedelta(minutes=2))
    assert_each_seller_has_one_mail(sqlite_project, 30)


def test_small_run_with_a_refused_sender_uses_no_attempt_while_other_tenants_send(sqlite_project):
    sqlite_project.configure(delivery={"attempts": 1})
    sqlite_project.write_file("tenants.csv", "id,timezone,from\nacme,UTC,typo@shop.test\nbeta,UTC,\n")
    sqlite_project.add_sellers(1)
    sqlite_project.add_sellers(150, "beta")
    sqlite_project.replay_period()
    sqlite_project.relay.on_mail = lambda sender: "550 Nein" if "typo" in sender else None
    sqlite_project.run_worker_once()
    counts_by_tenant = {run["tenant"]: run["counts"] for run in sqlite_project.list_runs()}
    assert counts_by_tenant == {"acme": {"queued": 1}, "beta": {"sent": 150}}


@pytest.mark.slow
def test_postfix_refuses_an_unlisted_sender_until_it_is_corrected(sqlite_project):
    restrictions = "smtpd_reject_unlisted_sender = yes\nsmtpd_helo_restrictions = reject_non_fqdn_helo_hostname\n"
    with run_postfix(extra_settings=restrictions) as postfix:
        sqlite_project.configure(smtp={"port": postfix.port}, mail={"from": "typo@acme.test"})
        sqlite_project.add_sellers(3)
        check = sqlite_project.run_cli("check")
        assert check.exit_code != 0
        assert "Sender address rejected" in " ".join(check.stdout.split())
        sqlite_project.replay_period()
        sqlite_project.run_worker_once()
        assert sqlite_project.get_state_counts() == {"queued": 3}

        sqlite_project.configure(mail={"from": "reports@shop.test"})
        assert sqlite_project.run_cli("check").exit_code == 0
        sqlite_project.run_once()
        postfix.wait_until_idle()
        assert len(list((postfix.seller_maildir / "new").iterdir())) == 3
        assert not postfix.bounce_maildir.exists()


def test_rejection_among_deferrals_is_retried_by_the_next_worker(project):
    project.add_sellers(3)
    project.replay_period()
    project.relay.on_data = lambda address: "550 Xyzzy" if address == "s1@acme.test" else "451 Plugh"
    project.run_worker_once()
    assert project.get_state_counts() == {"queued": 2, "rejected": 1}

    project.relay.on_data = lambda _: None
    project.run_worker_once(timedelta(minutes=5))
    assert_each_seller_has_one_mail(project, 3)
