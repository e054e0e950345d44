"""After `from` is corrected, a period's unsent mail goes out once, from the new sender."""

import pytest

from operations.authoring.preview import render_stored_mail
from tests.support.project import REPORT_DATE, wait_until

NEW_SENDER = "right@shop.test"


@pytest.fixture(autouse=True)
def _skip_probe_waits(monkeypatch):
    monkeypatch.setattr("delivery.worker.claimer._MAX_AWAITED_PROBE_COUNT", 0)


def correct_setting(project):
    project.configure(mail={"from": NEW_SENDER})


def correct_tenant(project):
    project.write_file("tenants.csv", f"id,timezone,from\nacme,UTC,{NEW_SENDER}\n")


def revise_period(project):
    return project.run_cli_json("revise", "shipments", "--period", REPORT_DATE, "--yes")


def replay_rejected(project):
    return project.replay_period("--rejected")


def run_scheduler(project):
    project.run_scheduler_once()


def list_envelopes(project):
    return sorted((mail.recipients[0], mail.sender, mail.message["From"]) for mail in project.relay.mails)


@pytest.mark.parametrize("correct_sender", [correct_setting, correct_tenant])
@pytest.mark.parametrize("apply_remedy", [run_scheduler, replay_rejected, revise_period])
def test_queued_mail_takes_the_corrected_sender(project, correct_sender, apply_remedy):
    project.add_sellers(3)
    project.replay_period()
    project.relay.on_mail = lambda sender: None if sender == NEW_SENDER else "550 Nein"
    project.run_worker_once()
    correct_sender(project)
    apply_remedy(project)
    project.run_worker_once()
    assert list_envelopes(project) == [(f"s{n}@acme.test", NEW_SENDER, NEW_SENDER) for n in (1, 2, 3)]


@pytest.mark.parametrize("remedies", [(replay_rejected, revise_period), (revise_period, replay_rejected)])
def test_rejected_mail_takes_the_corrected_sender_and_nobody_gets_two(project, remedies):
    project.add_sellers(3)
    project.replay_period()
    project.relay.on_data = lambda address: None if address == "s1@acme.test" else "554 Nein"
    project.run_worker_once()
    project.relay.on_data = lambda _: None
    correct_setting(project)
    for apply_remedy in remedies:
        apply_remedy(project)
        project.run_worker_once()
        assert [envelope[:2] for envelope in list_envelopes(project)] == [
            ("s1@acme.test", "reports@shop.test"),
            ("s2@acme.test", NEW_SENDER),
            ("s3@acme.test", NEW_SENDER),
        ]


def test_stored_mail_has_the_sender_that_it_was_sent_with(sqlite_project):
    sqlite_project.add_sellers(3)
    sqlite_project.replay_period()
    for number in (1, 2, 3):
        accepted_address = f"s{number}@acme.test"
        sqlite_project.relay.on_data = lambda address, expected=accepted_address: (
            None if address == expected else "554 Nein"
        )
        sqlite_project.run_worker_once()
        sqlite_project.configure(mail={"from": f"sender{number}@shop.test"})
        replay_rejected(sqlite_project)
    mails = sqlite_project.relay.mails
    with sqlite_project.open_context() as context:
        stored_senders = [render_stored_mail(context, mail.key).sender for mail in mails]
    assert stored_senders == [mail.message["From"] for mail in mails]
    assert stored_senders == ["Reports <reports@shop.test>", "sender1@shop.test", "sender2@shop.test"]


def test_scheduler_keeps_the_frozen_sender_of_mail_that_was_not_refused(sqlite_project):
    sqlite_project.add_sellers(1)
    sqlite_project.replay_period()
    correct_setting(sqlite_project)
    sqlite_project.run_once()
    assert [mail.sender for mail in sqlite_project.relay.mails] == ["reports@shop.test"]


@pytest.mark.slow
def test_running_worker_notices_the_corrected_sender(sqlite_project):
    sqlite_project.add_sellers(20)
    sqlite_project.replay_period()
    sqlite_project.relay.on_mail = lambda sender: None if sender == NEW_SENDER else "550 Nein"
    sqlite_project.spawn_cli("run", "--role", "worker")
    wait_until(lambda: sqlite_project.run_cli_json("health")["outages"])
    correct_tenant(sqlite_project)
    sqlite_project.run_scheduler_once()
    wait_until(lambda: sqlite_project.get_state_counts() == {"sent": 20})
    assert set(sqlite_project.relay.recipients.values()) == {1}
