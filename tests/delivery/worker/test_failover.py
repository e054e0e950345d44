"""A running service whose ledger fails over to a real streaming standby."""

import os
import signal
from dataclasses import replace

import pytest

from tests.support import postgres
from tests.support.project import REPORT_DATE, ProjectFixture, wait_until, wait_until_equal

pytestmark = pytest.mark.slow

NEXT_DATE = "2025-11-04"


@pytest.fixture
def servers(cluster):
    """A primary and its standby."""
    with postgres.run_postgres_cluster(fsync="off") as primary:
        standby = replace(primary, directory=primary.directory / "standby", port=postgres.find_unused_port())
        primary.run_program(
            "pg_basebackup", "-d", primary.get_url("postgres"), "-D", "standby/data", "-R", "-c", "fast", "--no-sync"
        )
        with (standby.directory / "data/postgresql.conf").open("a") as file:
            file.write(f"port = {standby.port}\n")
        standby.start()
        try:
            yield primary, standby
        finally:
            if (standby.directory / "data/postmaster.pid").exists():
                standby.stop()


@pytest.fixture
def project(servers, tmp_path, relay):
    primary, standby = servers
    url = (
        "postgresql://postgres@/postgres?target_session_attrs=read-write"
        f"&host=127.0.0.1:{primary.port}&host=127.0.0.1:{standby.port}"
    )
    project = ProjectFixture(tmp_path / "project", url, relay)
    project.configure(delivery={"lease": "4s"})
    project.add_sellers(2, days=(REPORT_DATE, NEXT_DATE))
    assert project.run_cli("migrate").exit_code == 0
    yield project
    project.close()


def start_worker_hosts(project, primary, host_count):
    services = [
        project.spawn_cli("run", "--role", "worker", XDG_STATE_HOME=str(project.root.parent / f"host{index}"))
        for index in range(host_count)
    ]
    wait_until_equal(lambda: primary.execute_sql("SELECT count(*) FROM reportfan.workers"), [(host_count,)])
    return services


def send_first_period(project):
    project.replay_period()
    wait_until_equal(project.get_state_counts, {"sent": 2})


def switch_over(primary, standby):
    primary.run_program("pg_ctl", "stop", "-w", "-D", "data", "-m", "fast")  # this waits for the standby
    standby.run_program("pg_ctl", "promote", "-w", "-D", "data")


def get_origin(server):
    return server.execute_sql("SELECT origin FROM reportfan.identity")[0][0]


def test_complete_standby_resumes_by_itself(project, servers):
    primary, standby = servers
    services = start_worker_hosts(project, primary, 2)
    send_first_period(project)
    switch_over(primary, standby)
    wait_until(lambda: any("resumed after a failover" in service.output() for service in services))

    project.replay_period(period=NEXT_DATE)
    wait_until_equal(lambda: [run["counts"] for run in project.list_runs()], [{"sent": 2}] * 2)
    assert len({mail.key for mail in project.relay.mails}) == len(project.relay.mails) == 4
    assert project.run_cli_json("health")["ok"]


def test_lagging_standby_stays_held(project, servers):
    primary, standby = servers
    project.replay_period()
    [(position,)] = primary.execute_sql("SELECT pg_current_wal_lsn()")
    wait_until_equal(lambda: standby.execute_sql(f"SELECT pg_last_wal_replay_lsn() >= '{position}'"), [(True,)])
    standby.stop()
    start_worker_hosts(project, primary, 1)
    wait_until_equal(project.get_state_counts, {"sent": 2})
    primary.stop()
    standby.start()
    standby.run_program("pg_ctl", "promote", "-w", "-D", "data")

    wait_until(lambda: "commits lost" in get_origin(standby))
    assert project.get_state_counts() == {"queued": 2}
    assert project.run_cli_json("recover", "--yes")["unknown"] == 2
    project.replay_period(period=NEXT_DATE)
    wait_until_equal(lambda: {run["period"]: run["counts"] for run in project.list_runs()}[NEXT_DATE], {"sent": 2})
    assert len({mail.key for mail in project.relay.mails}) == len(project.relay.mails) == 4


def test_failover_that_a_worker_does_not_survive_stays_held(project, servers):
    primary, standby = servers
    lost_service, _ = start_worker_hosts(project, primary, 2)
    send_first_period(project)
    os.killpg(lost_service.pid, signal.SIGKILL)
    switch_over(primary, standby)
    wait_until(lambda: "unconfirmed" in get_origin(standby))
    assert project.run_cli_json("health")["findings"][0]["kind"] == "restored"
    assert project.run_cli_json("recover", "--nothing-lost", "--yes")["applied"]
    assert project.run_cli_json("health")["ok"]


def test_worker_that_starts_after_the_promotion_does_not_lift_the_hold(project, servers):
    primary, standby = servers
    project.configure(delivery={"lease": "1s"})
    project.replay_period()
    switch_over(primary, standby)
    start_worker_hosts(project, standby, 1)
    wait_until(lambda: standby.execute_sql("SELECT id FROM reportfan.workers WHERE lease_until > started_at + '4s'"))
    assert not project.relay.mails and project.run_cli_json("recover")["noticed"]
