"""A project on a small marketplace database, with methods that run reportfan on it as a user would."""

import io
import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from console.cli import run_cli
from delivery.worker.worker import Worker
from operations.context import open_app_context
from reports.project import load_project
from scheduler.service import Scheduler

REPOSITORY_ROOT = Path(__file__).parents[2]
REPORT_DATE = "2025-11-03"  # a Monday; every seller has one shipment on it

_POLL_INTERVAL_SECONDS = 0.02
_REPORT_FILES = {
    "subscribers.sql": "SELECT tenant, id, id AS owner, email, name FROM sellers WHERE tenant = :tenant",
    "shipments.sql": (
        "SELECT tenant, seller_id, item, updated_at FROM shipments\n"
        " WHERE tenant = :tenant AND updated_at >= :start AND updated_at < :end ORDER BY updated_at, item"
    ),
    "body.txt": "Hello {{ subscriber.name }}:{% for row in data.shipments %} [{{ row.item }}]{% endfor %}",
    "body.html": "<p>Hello {{ subscriber.name }}</p>{% for row in data.shipments %}<p>{{ row.item }}</p>{% endfor %}",
}
_REPORT_DEFINITION = {
    "every": "day",
    "at": "07:00",
    "subject": "Shipments for {{ period.label }}",
    "subscribers": "subscribers.sql",
    "data": {"shipments": {"query": "shipments.sql", "owner": "seller_id"}},
}


def parse_utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def wait_until(predicate, timeout_seconds=40):
    """Poll `predicate` until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"Timed out after {timeout_seconds} s: {predicate!r} returned {result!r}"
        time.sleep(_POLL_INTERVAL_SECONDS)
    return result


def wait_until_equal(get_actual, expected, timeout_seconds=40):
    """Poll `get_actual` until it returns `expected`."""
    deadline = time.monotonic() + timeout_seconds
    while (actual := get_actual()) != expected:
        assert time.monotonic() < deadline, (
            f"Timed out after {timeout_seconds} s: expected {expected!r}, got {actual!r}"
        )
        time.sleep(_POLL_INTERVAL_SECONDS)


def format_toml(value):
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"{name} = {format_toml(item)}" for name, item in value.items() if item is not None) + "}"
        )
    return json.dumps(value, ensure_ascii=False)


def _merge_settings(base, changes):
    nested = {
        name: _merge_settings(base[name], value)
        for name, value in changes.items()
        if isinstance(value, dict) and name in base
    }
    return base | changes | nested


@dataclass
class CliResult:
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


def invoke_cli(*arguments):
    """Run a command in this process."""
    stdout, stderr, exit_code = io.StringIO(), io.StringIO(), 0
    with redirect_stdout(stdout), redirect_stderr(stderr):
        try:
            run_cli([str(argument) for argument in arguments])
        except SystemExit as system_exit:
            exit_code = system_exit.code
    return CliResult(exit_code, stdout.getvalue(), stderr.getvalue())


class ProjectFixture:
    """A project directory that starts with the tenant `acme` in UTC, no sellers, and the daily report `shipments`."""

    def __init__(self, root, ledger_url, relay):
        self.root, self.relay, self.ledger_url = root, relay, ledger_url
        self._processes, self._definitions = [], {}
        self._settings = {
            "ledger": ledger_url,
            "tenants": "tenants.csv",
            "sources": {"default": "sqlite:///source.db"},
            "mail": {"from": "Reports <reports@shop.test>"},
            "smtp": {"host": "127.0.0.1", "port": relay.port, "security": "none", "connections": 4},
        }
        self.configure()
        self.set_tenants(acme="UTC")
        self.configure_report()
        self.execute_sql("PRAGMA journal_mode = WAL")
        self.execute_sql("CREATE TABLE sellers (tenant, id, email, name)")
        self.execute_sql("CREATE TABLE shipments (tenant, seller_id, item, updated_at)")

    def write_file(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def _write_toml(self, name, values):
        self.write_file(
            name, "".join(f"{key} = {format_toml(value)}\n" for key, value in values.items() if value is not None)
        )

    def configure(self, **changes):
        """Change `reportfan.toml`. Tables are merged, and None removes a setting."""
        self._settings = _merge_settings(self._settings, changes)
        self._write_toml("reportfan.toml", self._settings)

    def configure_report(self, name="shipments", /, **changes):
        """Add a report like `shipments`, or change one."""
        if name not in self._definitions:
            for file, text in _REPORT_FILES.items():
                self.write_file(f"reports/{name}/{file}", text)
        self._definitions[name] = _merge_settings(self._definitions.get(name, _REPORT_DEFINITION), changes)
        self._write_toml(f"reports/{name}/report.toml", self._definitions[name])

    def set_tenants(self, **zones):
        self.write_file(
            "tenants.csv", "id,timezone\n" + "".join(f"{tenant},{zone}\n" for tenant, zone in zones.items())
        )

    def execute_sql(self, statement, *rows):
        with closing(sqlite3.connect(self.root / "source.db")) as source, source:
            source.executemany(statement, rows) if rows else source.execute(statement)

    def add_sellers(self, count, tenant="acme", days=(REPORT_DATE,)):
        """Add the sellers 1 to `count` (`s1@acme.test`, ...), each with a shipment at noon UTC on those days."""
        seller_ids = range(1, count + 1)
        self.execute_sql(
            "INSERT INTO sellers VALUES (?, ?, ?, ?)",
            *((tenant, n, f"s{n}@{tenant}.test", f"Seller {n}") for n in seller_ids),
        )
        for day in days:
            self.add_shipments(*((tenant, n, f"{tenant}-{n}-{day}", f"{day} 12:00:00") for n in seller_ids))

    def add_shipments(self, *rows):
        self.execute_sql("INSERT INTO shipments VALUES (?, ?, ?, ?)", *rows)

    @contextmanager
    def open_context(self, now=None):
        """Yield an `AppContext` whose ledger clock starts at `now`: an ISO time in UTC, or an offset from real time."""
        clock_shift = parse_utc(now) - datetime.now(UTC) if isinstance(now, str) else now or timedelta()
        with open_app_context(load_project(self.root), clock_shift=clock_shift) as context:
            yield context

    def run_scheduler_once(self, now=None):
        with self.open_context(now) as context:
            Scheduler(context.project, context.ledger, context.sources).run_once()

    def run_worker_once(self, now=None):
        with self.open_context(now) as context:
            Worker(context.project, context.ledger, f"test-{time.monotonic_ns()}").run_once()

    def run_once(self, now=None):
        """Do what `run --once` does, in this process."""
        self.run_scheduler_once(now)
        self.run_worker_once(now)

    def run_cli(self, *arguments):
        return invoke_cli(*arguments, "--project", self.root)

    def run_cli_json(self, *arguments):
        result = self.run_cli(*arguments, "--json")
        assert result.stdout, result.stderr
        return result.json

    def replay_period(self, *arguments, period=REPORT_DATE, report="shipments"):
        return self.run_cli_json("replay", report, "--period", period, "--yes", *arguments)

    def list_runs(self, *arguments):
        return self.run_cli_json("runs", *arguments)

    def get_state_counts(self):
        [run] = self.list_runs()
        return run["counts"]

    def lookup_delivery(self, recipient, *arguments):
        [status] = self.run_cli_json("lookup", recipient, *arguments)
        return status

    def spawn_cli(self, *arguments, **environment):
        """Start a command in a new process group. `output()` of the returned process reads what it has printed."""
        log_path = self.root / f"process-{len(self._processes)}.log"
        with log_path.open("w") as file:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "reportfan", *map(str, arguments)],
                cwd=self.root,
                env=os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT)} | environment,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        process.output = log_path.read_text
        self._processes.append(process)
        return process

    def close(self):
        for process in self._processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
