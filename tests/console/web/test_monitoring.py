"""The metrics, the alert rules, and the web role of the service."""

import re
import socket
from contextlib import suppress
from datetime import timedelta

import httpx2
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.console.web.helpers import create_failure_scenario
from tests.support.postgres import find_unused_port
from tests.support.project import REPOSITORY_ROOT, wait_until


def scrape_metric_families(console):
    return text_string_to_metric_families(console.create_api_client("monitor").get("/metrics").text)


def scrape_metrics(console):
    return {
        (sample.name.removeprefix("reportfan_"), *sample.labels.values()): sample.value
        for family in scrape_metric_families(console)
        for sample in family.samples
    }


def is_server_ready(port):
    with suppress(httpx2.TransportError):
        return httpx2.get(f"http://127.0.0.1:{port}/healthz", trust_env=False, verify=False).json() == {"ok": True}


@pytest.mark.slow
def test_every_web_process_returns_the_metrics_of_the_whole_fleet(project, start_console):
    create_failure_scenario(project, "acme", "zenith")
    project.add_shipments(("acme", 1, "lamp", "2025-11-04 12:00:00"))
    project.replay_period("--tenant", "acme", period="2025-11-04")
    expected = {
        ("healthy",): 0,
        ("queue_depth",): 1,
        ("unknowns", "shipments"): 2,
        ("dead_letters", "shipments"): 2,
        ("overdue_runs", "shipments"): 1,
        ("recent_deliveries", "shipments", "sent"): 2,
        ("recent_deliveries", "shipments", "rejected"): 2,
        ("recent_retries", "shipments"): 0,
        ("suppressions", "manual"): 0,
    }
    for _ in range(2):
        metrics = scrape_metrics(start_console(project, at=timedelta(hours=3)))  # past the replay's deadline
        assert {name: metrics[name] for name in expected} == expected
        assert metrics["oldest_wait_seconds",] > 0 and metrics["run_read_max_seconds", "shipments"] > 0


def test_due_to_sent_seconds_ends_at_the_last_mail(sqlite_project, start_console):
    sqlite_project.add_sellers(2)
    sqlite_project.run_once("2025-11-03 08:00")
    sqlite_project.run_once("2025-11-04 07:10")
    assert (
        600
        <= scrape_metrics(start_console(sqlite_project, "2025-11-04 12:00"))["due_to_sent_seconds", "shipments"]
        < 660
    )


def test_alert_rules_and_docs_name_only_existing_metrics(sqlite_project, start_console):
    create_failure_scenario(sqlite_project, "acme")
    families = scrape_metric_families(start_console(sqlite_project))
    metric_names = {family.name.removeprefix("reportfan_") for family in families}  # a family can have no sample

    def find_metric_names(relative_path):
        return set(re.findall(r"reportfan_(\w+)", (REPOSITORY_ROOT / relative_path).read_text()))

    assert set() < find_metric_names("deploy/alerts.yml") <= metric_names
    assert find_metric_names("docs/reference/api.md") == metric_names


@pytest.mark.slow
def test_web_role_serves_until_sigterm_and_fails_if_its_port_is_in_use(sqlite_project):
    sqlite_project.configure(web={"port": (port := find_unused_port())})
    first_process = sqlite_project.spawn_cli("run", "--role", "web")
    wait_until(lambda: is_server_ready(port))

    second_process = sqlite_project.spawn_cli("run", "--role", "web")
    assert second_process.wait(30) == 2 and "web.port" in second_process.output()
    first_process.terminate()
    assert first_process.wait(30) == 0


@pytest.mark.slow
def test_service_sends_while_the_web_port_is_in_use_and_binds_it_later(sqlite_project):
    sqlite_project.add_sellers(1)
    sqlite_project.replay_period()
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        sqlite_project.configure(web={"port": (port := occupied_socket.getsockname()[1])})
        service = sqlite_project.spawn_cli("run")
        wait_until(lambda: "waiting for the port" in service.output() and sqlite_project.relay.mails)
    wait_until(lambda: is_server_ready(port))
    service.terminate()
    assert service.wait(30) == 0


def test_healthz_returns_503_during_a_ledger_outage_without_naming_the_database(
    postgres_project, cluster, start_console
):
    client = start_console(postgres_project).create_client()
    database = postgres_project.ledger_url.rpartition("/")[2].partition("?")[0]
    cluster.execute_sql(f"ALTER DATABASE {database} ALLOW_CONNECTIONS false")
    cluster.execute_sql(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{database}'")
    response = client.get("/healthz")
    assert response.status_code == 503 and database not in response.text

    cluster.execute_sql(f"ALTER DATABASE {database} ALLOW_CONNECTIONS true")
    assert client.get("/healthz").status_code == 200
