"""Limits that hold across workers, and the order in which deliveries are sent."""

import asyncio
import os
import signal
import time
from collections import deque
from datetime import timedelta

import pytest

from delivery.worker import claimer
from tests.support.project import REPORT_DATE, wait_until


@pytest.mark.slow
def test_rate_limit_holds_in_every_window_across_workers(project):
    project.configure(smtp={"rate": ["30/s", "1000/h"]})
    project.add_sellers(100)
    project.replay_period()
    assert project.spawn_cli("run", "--once", "--role", "worker", "--processes", 3).wait(60) == 0
    receive_times = sorted(mail.received_at for mail in project.relay.mails)
    assert len(receive_times) == 100
    assert min(later - earlier for earlier, later in zip(receive_times, receive_times[30:], strict=False)) >= 1


def test_daily_quota_persists_between_runs(project):
    project.configure(smtp={"rate": "7/d"})
    project.add_sellers(10)
    project.replay_period()
    project.run_worker_once()
    project.run_worker_once(timedelta(hours=23))
    assert project.get_state_counts() == {"sent": 7, "queued": 3}
    project.run_worker_once(timedelta(hours=25))
    assert project.get_state_counts() == {"sent": 10}


@pytest.mark.slow
def test_fleet_connection_limit_holds_and_slots_of_a_killed_worker_are_reused(project):
    project.configure(smtp={"fleet_connections": 3}, delivery={"lease": "2s"})
    project.add_sellers(300)
    project.replay_period()
    project.relay.on_data = lambda _: asyncio.sleep(0.02)
    first_service = project.spawn_cli("run", "--role", "worker")
    wait_until(lambda: project.relay.mails)
    project.spawn_cli("run", "--role", "worker", "--processes", 3)
    wait_until(lambda: project.run_cli_json("health")["workers"] == 4)
    os.killpg(first_service.pid, signal.SIGKILL)

    wait_until(lambda: project.list_runs()[0]["state"] == "done")
    assert project.relay.peak_connection_count == 3
    assert project.get_state_counts().get("unknown", 0) <= 3


@pytest.mark.slow
def test_workers_adapt_to_a_throttling_relay(project):
    relay_rate = 14
    accept_times, throttled_addresses = deque(maxlen=relay_rate), []

    def enforce_rate(address):
        if len(accept_times) == relay_rate and time.monotonic() - accept_times[0] < 1:
            throttled_addresses.append(address)
            return "454 Throttling failure: Maximum sending rate exceeded"
        accept_times.append(time.monotonic())
        return None

    project.configure(delivery={"attempts": 1})
    project.add_sellers(70)
    project.replay_period()
    project.relay.on_data = enforce_rate
    project.relay.on_rcpt = lambda address: "550 5.1.1 No such user" if address == "s7@acme.test" else None
    assert project.spawn_cli("run", "--once", "--role", "worker", "--processes", 4).wait(90) == 0

    [run] = project.list_runs()
    assert (run["state"], run["counts"]) == ("done", {"sent": 69, "rejected": 1})
    assert len(project.relay.mails) == len(project.relay.recipients) == 69
    assert 0 < len(throttled_addresses) < 200


def test_on_time_deliveries_are_sent_before_replayed_ones(project):
    project.configure(smtp={"connections": 1})
    project.add_sellers(20, days=["2025-11-01", REPORT_DATE])
    project.run_scheduler_once("2025-11-03T12:00")
    project.replay_period(period="2025-11-01")
    project.run_once("2025-11-04T07:01")
    assert [mail.message["Subject"][-10:] for mail in project.relay.mails] == [REPORT_DATE] * 20 + ["2025-11-01"] * 20


@pytest.mark.slow
def test_large_tenant_does_not_starve_a_small_tenant(project):
    project.set_tenants(acme="UTC", small="UTC")
    project.add_sellers(20_000)
    project.add_sellers(10, "small")
    project.replay_period("--tenant", "acme")
    project.relay.on_data = lambda _: asyncio.sleep(0.005)
    project.spawn_cli("run", "--role", "worker")
    wait_until(lambda: len(project.relay.mails) > 100)

    project.replay_period("--tenant", "small")
    mail_count_at_replay = len(project.relay.mails)
    wait_until(lambda: project.list_runs("--tenant", "small")[0]["state"] == "done")
    last_index = max(index for index, mail in enumerate(project.relay.mails) if "@small" in mail.recipients[0])
    assert last_index - mail_count_at_replay < 1000


@pytest.mark.timeout(30)
def test_worker_that_loses_its_connection_slots_requeues_its_jobs(sqlite_project, monkeypatch):
    # Workers whose `fleet_connections` differ, as in a rolling restart, can take the slots that another one had.
    granted_counts = iter([1, 0])
    monkeypatch.setattr(claimer, "reserve_connection_slots", lambda *_: next(granted_counts, 1))
    sqlite_project.configure(smtp={"connections": 1, "fleet_connections": 1})
    monkeypatch.setattr("delivery.worker.jobs.MAX_INLINE_ROW_COUNT", -1)  # the jobs wait for a render process
    sqlite_project.add_sellers(2)
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    assert sqlite_project.get_state_counts() == {"sent": 2}
    assert len(sqlite_project.relay.mails) == 2
