"""Health and alerts while the ledger cannot be written."""

import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from operations.monitoring.alert_dispatch import AlertDispatcher
from operations.monitoring.alerts import send_alerts
from tests.support import postgres
from tests.support.http_server import RecordingHttpServer
from tests.support.project import ProjectFixture, wait_until


@pytest.fixture
def disk_directory():
    """A real filesystem of 48 MB."""
    directory = postgres.create_unprivileged_directory("reportfan-disk-")
    owner = directory.stat()
    options = f"size=48m,mode=700,uid={owner.st_uid},gid={owner.st_gid}"
    if os.geteuid() or subprocess.run(["mount", "-t", "tmpfs", "-o", options, "none", directory]).returncode:
        directory.rmdir()
        pytest.skip("Mounting a tmpfs needs root")
    yield directory
    subprocess.run(["umount", "--lazy", directory], check=True)
    directory.rmdir()


@pytest.fixture(params=["sqlite", "postgres"])
def small_ledger_url(disk_directory, request):
    if request.param == "sqlite":
        yield f"sqlite:///{disk_directory}/ledger.db"
        return
    cluster = request.getfixturevalue("cluster")
    cluster.execute_sql(f"CREATE TABLESPACE small LOCATION '{disk_directory}'")
    cluster.execute_sql("CREATE DATABASE small TABLESPACE small")
    yield cluster.get_url("small")
    cluster.execute_sql("DROP DATABASE small WITH (FORCE)")
    cluster.execute_sql("DROP TABLESPACE small")


@pytest.fixture
def webhook():
    with RecordingHttpServer() as server:
        yield server


@pytest.fixture
def small_project(small_ledger_url, tmp_path, relay):
    project = ProjectFixture(tmp_path / "project", small_ledger_url, relay)
    assert project.run_cli("migrate").exit_code == 0
    yield project
    project.close()


def fill_disk(directory):
    with (directory / "filler").open("wb", buffering=0) as file, suppress(OSError):
        while file.write(bytes(2**20)):
            pass


def list_alerted_kinds(webhook):
    alerts = (json.loads(request.body) for request in webhook.requests if request.path == "/alert")
    return [finding["kind"] for alert in alerts for finding in alert["findings"]]


def count_heartbeats(webhook):
    return sum(request.path == "/heartbeat" for request in webhook.requests)


@pytest.mark.slow
def test_full_disk_fails_health_and_is_alerted_and_sending_resumes(small_project, disk_directory, webhook):
    project = small_project
    project.add_sellers(2)
    project.configure(
        alerts={
            "webhook": f"{webhook.url}/alert",
            "heartbeat": f"{webhook.url}/heartbeat",
            "to": ["oncall@shop.test"],
            "every": "1s",
        }
    )
    project.spawn_cli("run", "--role", "worker")
    wait_until(lambda: count_heartbeats(webhook) and project.run_cli_json("health")["workers"])

    fill_disk(disk_directory)
    result = project.run_cli("health")
    assert result.exit_code == 1 and "cannot be used" in result.stdout + result.stderr
    wait_until(lambda: project.relay.mails)
    assert list_alerted_kinds(webhook) == ["ledger"]

    heartbeat_count = count_heartbeats(webhook)
    Path(disk_directory, "filler").unlink()
    wait_until(lambda: count_heartbeats(webhook) > heartbeat_count)
    project.replay_period()
    wait_until(lambda: project.get_state_counts() == {"sent": 2})
    assert list_alerted_kinds(webhook) == ["ledger"] and len(project.relay.mails) == 3


def test_single_pass_on_a_full_disk_fails_and_alerts(small_project, disk_directory, webhook):
    small_project.configure(alerts={"webhook": f"{webhook.url}/alert"})
    fill_disk(disk_directory)
    assert small_project.spawn_cli("run", "--once").wait(40) == 1
    assert list_alerted_kinds(webhook).count("ledger") == 1


def set_read_only(cluster, project, value):
    database = project.ledger_url.rpartition("/")[2]
    cluster.execute_sql(f"ALTER DATABASE {database} SET default_transaction_read_only = {value}")


def test_each_finding_is_alerted_once_while_the_ledger_is_read_only(postgres_project, cluster, webhook):
    project, dispatcher = postgres_project, AlertDispatcher()
    project.configure(alerts={"webhook": f"{webhook.url}/alert"})

    def check_twice():
        with project.open_context() as context:
            for _ in range(2):
                send_alerts(context, dispatcher)

    project.write_file("reports/first/report.toml", "every = ")
    check_twice()
    set_read_only(cluster, project, "on")
    project.write_file("reports/second/report.toml", "every = ")
    check_twice()
    assert list_alerted_kinds(webhook) == ["project", "ledger", "project"]

    set_read_only(cluster, project, "off")
    check_twice()
    set_read_only(cluster, project, "on")
    check_twice()
    assert list_alerted_kinds(webhook) == ["project", "ledger", "project", "ledger"]


@pytest.mark.slow
def test_ledger_that_cannot_be_read_is_alerted_once(postgres_project, cluster, webhook):
    project = postgres_project
    project.configure(
        alerts={"webhook": f"{webhook.url}/alert", "heartbeat": f"{webhook.url}/heartbeat", "every": "1s"}
    )
    service = project.spawn_cli("run", "--role", "worker")
    wait_until(lambda: count_heartbeats(webhook))
    database = project.ledger_url.rpartition("/")[2]
    cluster.execute_sql(f"ALTER DATABASE {database} ALLOW_CONNECTIONS false")
    cluster.execute_sql(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{database}'")
    wait_until(lambda: service.output().count("health cannot be checked") >= 4)
    assert list_alerted_kinds(webhook) == ["ledger"]


def test_read_only_user_gets_no_finding(postgres_project, cluster):
    database = postgres_project.ledger_url.rpartition("/")[2]
    cluster.execute_sql(f"CREATE ROLE reader_{database} LOGIN IN ROLE pg_read_all_data")
    postgres_project.configure(ledger=cluster.get_url(database, f"reader_{database}"))
    assert postgres_project.run_cli_json("health")["ok"]
