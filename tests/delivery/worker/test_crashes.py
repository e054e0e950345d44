"""Real worker processes that are terminated, suspended and killed."""

import asyncio
import os
import signal
from pathlib import Path
from threading import Event

import pytest

from ledger.queue.workers import select_workers
from tests.support.project import wait_until


class ResponseBlocker:
    """Makes the relay withhold its reply to each closing dot until `unblock` is called."""

    def __init__(self, relay):
        self.recipients = []
        self._unblocked_event = Event()
        relay.on_data = self._wait_until_unblocked

    def unblock(self):
        self._unblocked_event.set()

    async def _wait_until_unblocked(self, address):
        self.recipients.append(address)
        while not self._unblocked_event.is_set():  # noqa: ASYNC110 (it is set from another thread)
            await asyncio.sleep(0.01)


def start_blocked_worker(project, lease="1s"):
    """Queue 50 deliveries, and return the blocker and the service once all four connections await a reply."""
    project.configure(delivery={"lease": lease})
    project.add_sellers(50)
    project.replay_period()
    blocker, service = ResponseBlocker(project.relay), project.spawn_cli("run", "--role", "worker")
    wait_until(lambda: len(blocker.recipients) == 4)
    return blocker, service


@pytest.mark.slow
def test_sigterm_finishes_jobs_in_flight_and_releases_the_rest(project):
    blocker, service = start_blocked_worker(project, lease="60s")
    wait_until(lambda: project.get_state_counts()["sending"] > 8)
    service.terminate()
    wait_until(lambda: project.get_state_counts()["sending"] == 4)
    blocker.unblock()

    assert service.wait(30) == 0
    assert project.get_state_counts() == {"sent": 4, "queued": 46}
    project.run_worker_once()
    assert len(project.relay.mails) == len(project.relay.recipients) == 50


@pytest.mark.slow
def test_sigkill_leaves_one_unknown_per_connection_and_loses_nothing(project):
    blocker, service = start_blocked_worker(project)
    os.killpg(service.pid, signal.SIGKILL)
    in_flight_addresses = list(blocker.recipients)
    blocker.unblock()

    project.spawn_cli("run", "--role", "worker")
    wait_until(lambda: project.get_state_counts() == {"sent": 46, "unknown": 4})
    assert [project.lookup_delivery(address)["state"] for address in in_flight_addresses] == ["unknown"] * 4
    assert len(blocker.recipients) == len(set(blocker.recipients)) == 50


@pytest.mark.slow
def test_lease_is_renewed_while_waiting_for_a_slow_relay(project):
    blocker, _ = start_blocked_worker(project, lease="2s")
    with project.open_context() as context:
        [worker] = context.ledger.read(select_workers)
        wait_until(lambda: context.ledger.get_current_time() > worker.lease_until)
        assert context.ledger.read(select_workers)[0].lease_until > context.ledger.get_current_time()
    blocker.unblock()
    wait_until(lambda: project.get_state_counts() == {"sent": 50})


@pytest.mark.slow
def test_worker_resumed_after_lease_expiry_resolves_its_unknowns_without_duplicates(postgres_project):
    project = postgres_project
    blocker, service = start_blocked_worker(project)
    os.killpg(service.pid, signal.SIGSTOP)
    blocker.unblock()
    project.spawn_cli("run", "--role", "worker")
    wait_until(lambda: project.get_state_counts() == {"sent": 46, "unknown": 4})

    os.killpg(service.pid, signal.SIGCONT)
    wait_until(lambda: project.get_state_counts() == {"sent": 50})
    wait_until(lambda: project.run_cli_json("health")["workers"] == 2)
    assert len(project.relay.mails) == 50


@pytest.mark.slow
def test_ledger_outage_retries_the_write_and_not_the_send(postgres_project, cluster):
    project, database_name = postgres_project, postgres_project.ledger_url.rpartition("/")[2]
    blocker, service = start_blocked_worker(project)
    cluster.execute_sql(f"ALTER DATABASE {database_name} ALLOW_CONNECTIONS false")
    cluster.execute_sql(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{database_name}'")
    blocker.unblock()
    wait_until(lambda: "ledger unavailable" in service.output())
    wait_until(lambda: len(project.relay.mails) >= 4)
    assert len(project.relay.mails) == 4

    cluster.execute_sql(f"ALTER DATABASE {database_name} ALLOW_CONNECTIONS true")
    wait_until(lambda: project.get_state_counts() == {"sent": 50})
    assert len(project.relay.mails) == 50


@pytest.mark.slow
def test_killed_child_is_restarted_and_its_claims_are_rescued_before_lease_expiry(sqlite_project):
    blocker, service = start_blocked_worker(sqlite_project, lease="60s")
    for child_pid in Path(f"/proc/{service.pid}/task/{service.pid}/children").read_text().split():
        os.kill(int(child_pid), signal.SIGKILL)
    blocker.unblock()
    wait_until(lambda: sqlite_project.get_state_counts() == {"sent": 46, "unknown": 4})


@pytest.mark.slow
def test_delivery_that_hangs_the_renderer_fails_alone_after_three_crashes(project):
    project.configure(delivery={"lease": "1s", "attempts": 1})
    project.add_sellers(30)
    busy_loop = "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    project.write_file("reports/shipments/body.txt", "{% if subscriber.id == '17' %}" + busy_loop + "{% endif %}")
    project.replay_period()
    project.configure(smtp={"connections": 1})
    project.spawn_cli("run", "--once", "--role", "worker").wait(90)

    state_counts = project.get_state_counts()
    assert state_counts.pop("failed") == 1
    assert state_counts.get("unknown", 0) <= 1 and state_counts.keys() <= {"sent", "unknown"}
    delivery = project.lookup_delivery("17")
    assert [attempt["state"] for attempt in delivery["attempts"]] == ["queued", "queued", "failed"]
    assert "3 times" in delivery["reason"]


@pytest.mark.slow
def test_sigkill_before_intent_does_not_consume_attempts(project):
    stalled_addresses = []

    async def stall_recipient(address):
        stalled_addresses.append(address)
        await asyncio.sleep(60)

    project.configure(delivery={"lease": "1s", "attempts": 1})
    project.add_sellers(4)
    project.replay_period()
    project.relay.on_rcpt = stall_recipient
    for _ in range(4):
        stalled_addresses.clear()
        service = project.spawn_cli("run", "--role", "worker")
        wait_until(lambda: len(stalled_addresses) == 4)
        os.killpg(service.pid, signal.SIGKILL)

    project.relay.on_rcpt = lambda _: None
    project.spawn_cli("run", "--role", "worker")
    wait_until(lambda: project.get_state_counts() == {"sent": 4})
