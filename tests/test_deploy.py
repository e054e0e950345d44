"""The files in `deploy/` are valid, and agree with the product."""

import os
import re
import shutil
import subprocess
import sys
from datetime import timedelta

import psycopg
import pytest

from config.settings import RelaySettings
from operations.maintenance.retention import apply_pruning, plan_pruning
from operations.monitoring.health_checks import FindingKind
from tests.support.backups import load_sql_script
from tests.support.project import REPOSITORY_ROOT, ProjectFixture
from tests.support.schedules import record_continuous_operation

DEPLOY_DIRECTORY = REPOSITORY_ROOT / "deploy"


def require_program(program):
    return shutil.which(program) or pytest.skip(f"{program} is not installed")


def test_systemd_unit_is_valid(tmp_path):
    unit = tmp_path / "reportfan.service"
    unit.write_text((DEPLOY_DIRECTORY / unit.name).read_text().replace("/opt/reportfan/bin/reportfan", sys.executable))
    result = subprocess.run([require_program("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert result.returncode == 0 and unit.name not in result.stderr, result.stderr


def test_compose_file_is_valid(tmp_path):
    command = [require_program("docker-compose"), "-f", DEPLOY_DIRECTORY / "compose.yaml", "config", "--quiet"]
    environment = {"PATH": os.environ["PATH"], "PROJECT": str(tmp_path), "LEDGER_PASSWORD": "secret"}
    assert subprocess.run(command, env=environment).returncode == 0


@pytest.mark.parametrize(
    "name", ["reportfan.service", "compose.yaml", "kubernetes/scheduler.yaml", "kubernetes/workers.yaml"]
)
def test_termination_grace_period_exceeds_reply_timeout(name):
    setting = r"(?:TimeoutStopSec|stop_grace_period|terminationGracePeriodSeconds)\W+(\d+)"
    [seconds] = re.findall(setting, (DEPLOY_DIRECTORY / name).read_text())
    assert timedelta(seconds=int(seconds)) > RelaySettings().reply_timeout + timedelta(minutes=1)


def test_every_kind_of_finding_has_an_alert_rule():
    alerted_kinds = re.findall(r'reportfan_findings{kind=~?"(.+?)"', (DEPLOY_DIRECTORY / "alerts.yml").read_text())
    assert {*"|".join(alerted_kinds).split("|"), FindingKind.NO_WORKER} == set(
        FindingKind
    )  # its rule uses the queue's age


@pytest.mark.slow
def test_least_privileges_suffice_and_autoscaler_query_counts_queued_mail(cluster, tmp_path, relay):
    database = cluster.create_database()
    load_sql_script(cluster.get_url(database), (DEPLOY_DIRECTORY / "privileges.sql").read_text())
    project = ProjectFixture(tmp_path, cluster.get_url(database, "reportfan_owner"), relay)
    assert project.run_cli("migrate").exit_code == 0

    service_url = cluster.get_url(database, "reportfan_service")
    project.configure(ledger=service_url)
    assert project.run_cli_json("recover", "--yes")["applied"]
    project.add_sellers(3)
    project.replay_period()
    [queue_depth_query] = re.findall(r"query: (.*)", (DEPLOY_DIRECTORY / "kubernetes/workers.yaml").read_text())
    with psycopg.connect(service_url, autocommit=True) as connection:
        assert connection.execute(queue_depth_query).fetchone() == (3,)
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            connection.execute("TRUNCATE reportfan.runs")
    project.run_once()
    assert project.get_state_counts() == {"sent": 3}
    assert project.run_cli("health").exit_code == 0
    assert project.run_cli_json("erase", "s1@acme.test", "--yes")["applied"]
    project.write_file("reports/shipments/body.txt", "Another text")
    with project.open_context(timedelta(days=731)) as context:
        record_continuous_operation(context)
        apply_pruning(context, plan_pruning(context))
    assert cluster.execute_sql("SELECT count(*) FROM reportfan.templates", database) == [(0,)]
