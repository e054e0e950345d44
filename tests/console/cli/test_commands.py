"""The command line: help, setup, error reporting and exit statuses."""

import os
import re
import sqlite3
import subprocess
import sys
import sysconfig
from contextlib import closing
from pathlib import Path

import pytest

from console.cli.help_format import HelpPanel
from core.errors import ConcurrentModificationError, NotFoundError
from tests.support.cli import get_cli_command, iter_command_paths
from tests.support.postgres import find_unused_port
from tests.support.project import REPORT_DATE, REPOSITORY_ROOT, invoke_cli


@pytest.mark.parametrize("path", list(iter_command_paths()), ids=" ".join)
def test_every_command_has_help_with_an_example(path):
    assert f"reportfan {path[0]}" in invoke_cli(*path, "--help").stdout.partition("Example")[2]


@pytest.mark.slow
def test_new_project_passes_check_and_is_not_overwritten(tmp_path, relay, monkeypatch):
    monkeypatch.setenv("REPORTFAN_SMTP__PORT", str(relay.port))
    assert invoke_cli("init", tmp_path / "new").exit_code == 0
    result = invoke_cli("--project", tmp_path / "new", "check")
    assert result.exit_code == 0, result.stdout
    assert relay.mails == []
    assert invoke_cli("init", tmp_path / "new").exit_code == 2


def test_init_steps_work_if_reportfan_is_not_on_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    steps = [line for line in invoke_cli("init", tmp_path / "my reports").stdout.splitlines() if line.startswith("  ")]
    script = "\n".join([*steps[:2], "command -v reportfan && test -f reportfan.toml"])
    assert subprocess.run(["/bin/sh", "-ec", script], capture_output=True).returncode == 0


@pytest.mark.slow
def test_demo_runs_all_scenarios_without_touching_the_current_project(sqlite_project):
    sqlite_project.add_sellers(1)
    process = sqlite_project.spawn_cli(
        "demo", REPORTFAN_LEDGER=sqlite_project.ledger_url, REPORTFAN_SMTP__PORT=str(sqlite_project.relay.port)
    )
    assert process.wait(120) == 0, process.output()
    daily, caught_up, replayed, replayed_again = map(int, re.findall(r"(\d+) mails arrived", process.output())[:4])
    assert min(daily, caught_up, replayed) > 0 and replayed_again == 0
    assert "was sent to seller42@berlin.example" in process.output()
    assert re.search(r"language en. Their preview is now: Your.*/unsubscribe/", process.output(), re.DOTALL)
    assert len(list((sqlite_project.root / "reportfan-demo/inbox").glob("*.eml"))) >= daily + caught_up + replayed
    assert sqlite_project.list_runs() == sqlite_project.relay.mails == []


def test_periods_prints_iso_8601_timestamps(sqlite_project):
    sqlite_project.set_tenants(acme="America/Chicago")
    [period] = sqlite_project.run_cli_json("periods", "shipments", "--from", "2026-11-01", "--to", "2026-11-01")
    assert period == {
        "tenant": "acme",
        "period": "2026-11-01",
        "start": "2026-11-01T05:00:00Z",
        "end": "2026-11-02T06:00:00Z",
        "due": "2026-11-02T13:00:00Z",
        "timezone": "America/Chicago",
    }


def test_project_without_tenants_has_a_default_tenant_in_its_timezone(sqlite_project):
    sqlite_project.configure(tenants=None, timezone="asia/tokyo")
    sqlite_project.write_file("reports/shipments/subscribers.sql", "SELECT id, id AS owner, email, name FROM sellers")
    sqlite_project.write_file("reports/shipments/shipments.sql", "SELECT seller_id, item FROM shipments")
    sqlite_project.add_sellers(1)
    sqlite_project.replay_period()
    [run] = sqlite_project.list_runs()
    assert (run["tenant"], run["start"], run["counts"]) == ("default", "2025-11-02T15:00:00Z", {"queued": 1})


@pytest.mark.parametrize(
    ("overrides", "expected_error"),
    [
        (
            {"smtp": {"conections": 3}},
            "reportfan.toml: unknown setting `smtp.conections`. Did you mean `smtp.connections`?",
        ),
        ({"attempts": 3}, "Did you mean `delivery.attempts`?"),
        ({"smtp": {"pasword": "s3cret"}}, "Did you mean `smtp.password`?"),
        ({"smtp": {"rate": "fast"}}, "`smtp.rate`: 'fast' is not a rate"),
        ({"delivery": {"lease": 60}}, "`delivery.lease`: 60 is not a duration"),
        ({"timezone": "Europe/Pariss"}, "did you mean Europe/Paris"),
        ({"mail": {"from": "nobody"}}, "`mail.from`: 'nobody' is not one mail address"),
        ({"ledger": "mysql://root:s3cret@db/x"}, "SQLite or PostgreSQL"),
        ({"ledger": "s3cret"}, "not a database URL"),
        ({"ledger": "postgresql://u:a@s3cret@127.0.0.1/x"}, "Write that as %40"),
        ({"ledger": "postgresql://127.0.0.1/x?bogus=1"}, "invalid connection option"),
        ({"ledger": "sqlite://"}, "must name a file"),
    ],
)
def test_invalid_setting_is_reported_without_secrets(sqlite_project, overrides, expected_error):
    sqlite_project.configure(**overrides)
    result = sqlite_project.run_cli("runs")
    assert result.exit_code == 2
    assert expected_error in result.stderr
    assert "s3cret" not in result.stderr


@pytest.mark.parametrize(
    ("overrides", "expected_error"),
    [
        ({"evry": "day"}, "report.toml: unknown setting `evry`. Did you mean `every`?"),
        ({"cron": "0 7 * * *"}, "either `every`"),
        ({"every": None, "at": None, "cron": "0 9 30 2 *"}, "is not a schedule"),
        ({"at": "25:00"}, "not a time of day"),
        ({"on": ["someday"]}, "not a weekday"),
        ({"data": {"shipments": {"owner": None}}}, "set either owner"),
        ({"data": {"shipments": {"all_tenants": True}}}, "only a shared dataset"),
        ({"subscribers": "missing.sql"}, "missing.sql: No such file"),
    ],
)
def test_invalid_report_definition_is_reported(sqlite_project, overrides, expected_error):
    sqlite_project.configure_report(**overrides)
    result = sqlite_project.run_cli("replay", "shipments", "--period", REPORT_DATE)
    assert result.exit_code == 2
    assert expected_error in result.stderr


def test_environment_overrides_the_settings_file(sqlite_project, monkeypatch):
    sqlite_project.write_file("secret", sqlite_project.ledger_url)
    sqlite_project.configure(ledger="sqlite:///elsewhere.db")
    variables = {
        "LEDGER_FILE": "secret",
        "SMTP__USERNAME": "7",
        "SMTP__PASSWORD": "123",
        "SMTP__RATE": "5/s,9/m",
        "PORT": "x",
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"REPORTFAN_{name}", value)
    with sqlite_project.open_context() as context:
        relay = context.project.settings.smtp
    assert (relay.username, relay.password.get_secret_value(), len(relay.rate), relay.connections) == ("7", "123", 2, 4)
    monkeypatch.setenv("REPORTFAN_LEGDER", "x")
    assert "Did you mean REPORTFAN_LEDGER?" in sqlite_project.run_cli("runs").stderr


@pytest.mark.parametrize(
    "arguments",
    [["runs"], ["lookup", "1"], ["run", "--once"], ["replay", "shipments", "--period", REPORT_DATE, "--yes"]],
)
def test_missing_ledger_is_reported_and_not_created(sqlite_project, arguments):
    sqlite_project.configure(ledger="sqlite:///lost.db")
    result = sqlite_project.run_cli(*arguments)
    assert result.exit_code == 2
    assert "There is no ledger" in result.stderr
    assert not (sqlite_project.root / "lost.db").exists()


@pytest.mark.slow
def test_empty_postgresql_database_is_migrated_once_by_concurrent_commands(sqlite_project, cluster):
    sqlite_project.configure(ledger=cluster.get_url(cluster.create_database()))
    assert sqlite_project.run_cli("runs").exit_code == 2
    processes = [sqlite_project.spawn_cli("migrate") for _ in range(3)]
    assert [process.wait(60) for process in processes] == [0, 0, 0]
    assert sum("Created" in process.output() for process in processes) == 1
    assert sqlite_project.list_runs() == []


def test_newer_ledger_format_is_rejected(sqlite_project):
    with closing(sqlite3.connect(sqlite_project.ledger_url.removeprefix("sqlite:///"))) as ledger, ledger:
        ledger.execute("UPDATE alembic_version SET version_num = '9999'")
    for name in ("runs", "migrate"):
        result = sqlite_project.run_cli(name)
        assert result.exit_code == 2
        assert "newer than this release" in result.stderr


def test_unreachable_database_is_reported_without_its_password(sqlite_project):
    url = f"postgresql://reader:s3cret@127.0.0.1:{find_unused_port()}/market?password=s3cret"
    sqlite_project.configure(sources={"default": url})
    replay = sqlite_project.run_cli("replay", "shipments", "--period", REPORT_DATE)
    sqlite_project.configure(ledger=url)
    runs = sqlite_project.run_cli("runs")
    assert (replay.exit_code, runs.exit_code) == (1, 1)
    assert "cannot be reached" in replay.stderr and "cannot be used" in runs.stderr
    assert "s3cret" not in replay.stdout + replay.stderr + runs.stderr


def test_missing_project_suggests_init(tmp_path):
    result = invoke_cli("runs", "--project", tmp_path)
    assert result.exit_code == 2
    assert "reportfan init" in result.stderr


@pytest.mark.parametrize("path", [(), ("token",), ("suppress",), *iter_command_paths()], ids=" ".join)
def test_help_shows_flags_without_a_value_type(path):
    help_text = invoke_cli(*path, "--help").stdout
    assert "--help" in help_text and "<bool>" not in help_text


def test_every_command_is_listed_under_a_help_panel():
    commands = get_cli_command(()).commands.values()
    assert {command.rich_help_panel for command in commands} == set(HelpPanel)


REQUIRED_ARGUMENTS = {
    "periods": ["shipments", "--from", REPORT_DATE, "--to", REPORT_DATE],
    "preview": ["shipments"],
    "lookup": ["1"],
    "erase": ["1"],
    "resolve": ["--as", "sent"],
    "cancel-event": ["order.paid", "--id", "1"],
    "token create": ["ana"],
    "suppress add": ["ana@x.test"],
    "suppress import": ["addresses.txt"],
    "suppress lift": ["ana@x.test"],
    **{
        name: ["shipments", "--period", REPORT_DATE] for name in ("deliveries", "replay", "revise", "cancel", "release")
    },
}


def list_commands_with_option(option):
    paths = (
        path for path in iter_command_paths() if any(option in param.opts for param in get_cli_command(path).params)
    )
    return [" ".join(path) for path in paths]


@pytest.mark.parametrize(
    ("command", "option"),
    [
        # For `emit`, --tenant is not a filter: an event may arrive before its tenant is added.
        *((command, "--tenant") for command in list_commands_with_option("--tenant") if command != "emit"),
        *((command, "--report") for command in list_commands_with_option("--report")),
    ],
)
def test_unknown_tenant_or_report_option_is_rejected(sqlite_project, monkeypatch, command, option):
    monkeypatch.chdir(sqlite_project.root)
    sqlite_project.write_file("addresses.txt", "ana@x.test")
    result = sqlite_project.run_cli(*command.split(), *REQUIRED_ARGUMENTS.get(command, []), option, "typo")
    assert result.exit_code == 2 and "'typo'" in result.stderr, result


@pytest.mark.parametrize(
    "command", ["runs", "pause", "resume", "periods", "preview", "deliveries", "replay", "revise", "cancel", "release"]
)
def test_unknown_report_argument_is_rejected(sqlite_project, command):
    result = sqlite_project.run_cli(command, "typo", *REQUIRED_ARGUMENTS.get(command, [])[1:])
    assert result.exit_code == 2 and "no report 'typo'" in result.stderr, result


@pytest.mark.parametrize("error_class", [ConcurrentModificationError, NotFoundError])
def test_exit_status_comes_from_the_error_class(monkeypatch, error_class):
    def raise_error(_directory):
        raise error_class("The message.")

    monkeypatch.setattr("console.cli.options.load_project", raise_error)
    result = invoke_cli("runs")
    assert (result.exit_code, result.stderr) == (error_class.exit_status, "The message.\n")


@pytest.mark.parametrize(
    ("command", "expected_output"),
    [
        ([Path(sysconfig.get_path("scripts"), "reportfan"), "--version"], "reportfan "),
        ([sys.executable, "-m", "reportfan", "--help"], "Usage: reportfan"),
    ],
    ids=["script", "module"],
)
@pytest.mark.slow
def test_user_packages_do_not_shadow_reportfans(tmp_path, command, expected_output):
    working_directory, library_directory = tmp_path / "project", tmp_path / "library"
    for directory in (working_directory, library_directory):
        for package in ("reports", "config", "migrations"):
            (directory / package).mkdir(parents=True)
            (directory / package / "__init__.py").write_text("raise RuntimeError('imported the wrong package')")
    environment = os.environ | {"PYTHONPATH": f"{library_directory}{os.pathsep}{REPOSITORY_ROOT}"}
    result = subprocess.run(command, cwd=working_directory, env=environment, capture_output=True, text=True)
    assert result.returncode == 0 and expected_output in result.stdout, result.stderr
