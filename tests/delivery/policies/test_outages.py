"""A failure of the relay or the account is one outage, and consumes no delivery's attempts."""

import re
import shlex

import pytest

from ledger.deliveries.queries import list_run_deliveries
from ledger.queue.outages import insert_outage
from ledger.runs.store import fetch_runs
from tests.support.project import wait_until
from tests.support.relay import ACCEPT_AND_DISCONNECT, RecordingRelay


def list_used_attempt_counts(project):
    with project.open_context() as context:
        return [
            delivery.retry_budget_used
            for run in context.ledger.read(fetch_runs)
            for delivery in context.ledger.read(list_run_deliveries, run.id)
        ]


def list_outages(project):
    return project.run_cli_json("health")["outages"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hook_name", "reply"),
    [
        ("on_mail", "530 5.7.0 Authentication required"),
        ("on_data", "550 5.4.5 Daily user sending quota exceeded"),
        ("on_rcpt", "554 5.9.9 Nobody has seen this before"),
        ("on_data", "451 4.9.9 Nor this"),
        ("on_rcpt", "450 4.1.1 Try this recipient later"),
    ],
)
def test_outage_pauses_all_workers_until_a_probe_succeeds(project, hook_name, reply):
    project.configure(delivery={"attempts": 1})
    project.add_sellers(60)
    project.replay_period()
    setattr(project.relay, hook_name, lambda _: reply)
    project.spawn_cli("run", "--role", "worker", "--processes", 2)

    wait_until(lambda: any(outage["probes"] for outage in list_outages(project)))
    assert reply in project.run_cli("health").stdout
    setattr(project.relay, hook_name, lambda _: None)
    wait_until(lambda: project.get_state_counts() == {"sent": 60})
    assert set(project.relay.recipients.values()) == {1}
    assert set(list_used_attempt_counts(project)) == {1}
    wait_until(lambda: project.run_cli("health").exit_code == 0)


@pytest.mark.slow
def test_unreachable_relay_leaves_deliveries_queued_for_the_next_run(project):
    project.add_sellers(5)
    project.replay_period()
    project.relay.stop()
    assert project.spawn_cli("run", "--once", "--role", "worker").wait(30) == 1
    assert "once our mail server takes mail again" in project.lookup_delivery("1")["answer"]
    assert list_used_attempt_counts(project) == [0] * 5

    project.relay.start()
    project.run_worker_once()
    assert project.get_state_counts() == {"sent": 5}


@pytest.mark.slow
def test_rejected_sender_of_one_tenant_does_not_block_other_tenants(project):
    project.write_file("tenants.csv", "id,timezone,from\nacme,UTC,unverified@acme.test\nbeta,UTC,\n")
    project.add_sellers(300)
    project.add_sellers(300, "beta")
    project.replay_period()
    project.relay.on_mail = lambda sender: "554 Email address is not verified" if "unverified" in sender else None
    project.run_worker_once()
    assert {run["tenant"]: run["counts"] for run in project.list_runs()} == {
        "acme": {"queued": 300},
        "beta": {"sent": 300},
    }


@pytest.mark.slow
def test_relay_failure_for_only_one_delivery_is_charged_to_that_delivery(project):
    project.configure(delivery={"attempts": 1})
    project.add_sellers(400)
    project.replay_period()
    project.relay.on_rcpt = lambda address: "421 4.3.0 Closing" if address == "s1@acme.test" else None
    project.run_worker_once()
    assert project.get_state_counts() == {"sent": 399, "failed": 1}
    assert list_outages(project) == []


def test_consecutive_unknown_recipients_are_not_an_outage(sqlite_project):
    sqlite_project.add_sellers(40)
    sqlite_project.replay_period()
    sqlite_project.relay.on_rcpt = lambda address: "550 5.1.1 No such user" if "@acme" in address else None
    sqlite_project.run_worker_once()
    assert sqlite_project.get_state_counts() == {"rejected": 40}


@pytest.mark.slow
def test_disconnect_after_every_dot_does_not_make_the_whole_run_unknown(sqlite_project):
    sqlite_project.add_sellers(200)
    sqlite_project.replay_period()
    sqlite_project.relay.on_data = lambda _: ACCEPT_AND_DISCONNECT
    sqlite_project.run_worker_once()
    assert sqlite_project.get_state_counts()["queued"] > 180


@pytest.mark.slow
def test_outage_of_one_relay_does_not_block_other_relays(project):
    project.write_file("tenants.csv", "id,timezone,relay\nacme,UTC,\nbeta,UTC,second\n")
    project.add_sellers(5)
    project.add_sellers(5, "beta")
    project.relay.stop()
    with RecordingRelay() as second_relay:
        relay_settings = {"host": "127.0.0.1", "port": second_relay.port, "security": "none", "rate": "100/s"}
        project.configure(relays={"second": relay_settings})
        project.replay_period()
        project.run_worker_once()
    assert sorted(second_relay.recipients) == [f"s{seller_id}@beta.test" for seller_id in range(1, 6)]
    assert [outage["relay"] for outage in list_outages(project)] == ["default"]


@pytest.mark.slow
def test_connection_dropped_while_idle_does_not_add_an_attempt(sqlite_project):
    def send_period(period, expected_mail_count):
        sqlite_project.replay_period(period=period)
        wait_until(lambda: len(sqlite_project.relay.mails) == expected_mail_count)
        wait_until(lambda: sqlite_project.list_runs()[0]["state"] == "done")

    sqlite_project.add_sellers(1, days=["2025-11-03", "2025-11-04"])
    sqlite_project.spawn_cli("run", "--role", "worker")
    send_period("2025-11-03", expected_mail_count=1)
    sqlite_project.relay.drop_connections()
    send_period("2025-11-04", expected_mail_count=2)
    assert len(sqlite_project.lookup_delivery("1", "--period", "2025-11-04")["attempts"]) == 1


@pytest.mark.slow
def test_relay_failure_of_the_only_delivery_is_neither_charged_nor_an_outage(project):
    project.add_sellers(1)
    project.replay_period()
    project.relay.on_rcpt = lambda _: "554 5.7.1 Relay access denied"
    project.run_worker_once()
    assert project.get_state_counts() == {"queued": 1}
    assert list_used_attempt_counts(project) == [0]
    assert list_outages(project) == []


@pytest.mark.slow
def test_worker_without_jobs_refunds_its_rejections_when_another_worker_reports_an_outage(sqlite_project):
    sqlite_project.add_sellers(5)  # too few to trip this worker's own breaker
    sqlite_project.replay_period()
    sqlite_project.relay.on_rcpt = lambda _: "554 5.9.9 Nobody has seen this before"
    sqlite_project.spawn_cli("run", "--role", "worker")
    wait_until(lambda: sqlite_project.get_state_counts() == {"rejected": 5})

    sqlite_project.relay.on_rcpt = lambda _: None
    with sqlite_project.open_context() as context:
        context.ledger.write(insert_outage, "default", "acme", "Reported by another worker.")
    wait_until(lambda: sqlite_project.get_state_counts() == {"sent": 5}, timeout_seconds=20)


@pytest.mark.timeout(30)
def test_single_pass_ends_when_an_outage_of_a_tenant_is_within_one_of_the_relay(sqlite_project, monkeypatch):
    monkeypatch.setattr("delivery.worker.claimer._MAX_AWAITED_PROBE_COUNT", 1)
    sqlite_project.set_tenants(acme="UTC", bolt="UTC")
    for tenant in ("acme", "bolt"):
        sqlite_project.add_sellers(6, tenant)
    sqlite_project.replay_period()
    sqlite_project.relay.on_data = lambda _: "554 5.9.9 Nobody has seen this before"
    sqlite_project.run_worker_once()
    assert {outage["tenant"] for outage in list_outages(sqlite_project)} == {"", "acme", "bolt"}


@pytest.mark.parametrize("renderable_seller_id", [None, 7])
def test_probe_that_cannot_be_rendered_does_not_prolong_the_outage(sqlite_project, renderable_seller_id):
    sqlite_project.add_sellers(12)
    template = f"{{{{ 1 // (subscriber.name == 'Seller {renderable_seller_id}')|int }}}}"
    sqlite_project.write_file("reports/shipments/body.txt", template)
    sqlite_project.replay_period()
    with sqlite_project.open_context() as context:
        context.ledger.write(insert_outage, "default", "acme", "421 down")
    sqlite_project.run_worker_once()
    assert sqlite_project.get_state_counts() == ({"failed": 11, "sent": 1} if renderable_seller_id else {"failed": 12})
    assert list_outages(sqlite_project) == []


def test_remedy_of_a_dead_letter_finding_retries_only_its_own_deliveries(sqlite_project):
    sqlite_project.set_tenants(**{"acme inc": "UTC"})
    sqlite_project.add_sellers(1, "acme inc")
    sqlite_project.execute_sql("UPDATE sellers SET email = 's1@acme.test'")
    sqlite_project.configure_report("invoices")
    for report in ("shipments", "invoices"):
        sqlite_project.write_file(f"reports/{report}/body.txt", "{{ 1 // 0 }}")
        sqlite_project.replay_period(report=report)
    sqlite_project.run_worker_once()
    [message] = (f["message"] for f in sqlite_project.run_cli_json("health")["findings"] if f["report"] == "invoices")
    command = re.search(r"`reportfan (dead-letters .*?)`", message)[1]
    assert command == "dead-letters retry --report invoices --tenant 'acme inc' --period 2025-11-03"
    assert sqlite_project.run_cli_json(*shlex.split(command), "--yes")["newly_queued"] == 1
