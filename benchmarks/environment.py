"""Shared benchmark fixtures: one PostgreSQL cluster with fsync on, the reference data, and timed commands."""

import compileall
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

import psycopg
from msgspec import structs
from sqlalchemy import func, select

from benchmarks.latency_proxy import run_latency_proxy
from benchmarks.sink import run_smtp_sink
from ledger.db.connection import Ledger
from ledger.runs.cursors import select_cursors, update_cursors
from ledger.tables import history
from scheduler.periods.calendar import ONE_DAY
from tests.support.postgres import PostgresCluster, run_postgres_cluster

CHECKOUT_ROOT = Path(__file__).parents[1]
REFERENCE_DIRECTORY = CHECKOUT_ROOT / "benchmarks/reference"
REPORT_DIRECTORY = "reports/shipments"
REPORT_SETTINGS_PATH = f"{REPORT_DIRECTORY}/report.toml"
QUERY_PATH = f"{REPORT_DIRECTORY}/shipments.sql"
BENCHMARK_PERIOD = "2026-11-01"
DEFAULT_SELLER_COUNT = 100_000
PROCESS_COUNT = os.process_cpu_count()
DEFAULT_CONNECTION_COUNT = 32  # across all processes
_PEERS_PYTHON = CHECKOUT_ROOT / ".venv-peers/bin/python"
_NODE_PEER_NAME = "graphile_worker"
_PACKAGES = ("config", "console", "core", "delivery", "ledger", "operations", "reports", "scheduler")


@dataclass(frozen=True, kw_only=True)
class Measurement:
    started_at: float
    ended_at: float
    peak_memory_mb: int  # the largest resident set of any single process
    cpu_seconds: float  # of the command and its child processes, without the servers
    output: str = ""
    message_count: int = 0

    @property
    def elapsed_seconds(self):
        return self.ended_at - self.started_at

    def get_verified_send_rate(self, expected_count):
        """Return messages per second, after asserting that the sink received `expected_count` messages."""
        assert self.message_count == expected_count, (
            f"The sink received {self.message_count} messages, expected {expected_count}"
        )
        return self.message_count / self.elapsed_seconds

    def format_send_cost(self, expected_count):
        rate = self.get_verified_send_rate(expected_count)
        cpu_microseconds = self.cpu_seconds / expected_count * 1e6
        return f"{rate:,.0f} mails/s; {cpu_microseconds:,.0f} µs of processor time each; {self.elapsed_seconds:.1f} s"


def run_timed_command(command, variables):
    """Run `command` with the additional environment `variables`, and return its Measurement."""
    with tempfile.TemporaryFile("w+") as output_file:
        started_at = time.time()
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=CHECKOUT_ROOT,
            env=os.environ | variables,
            stdout=output_file,
            stderr=output_file,
        )
        _, wait_status, usage = os.wait4(process.pid, 0)
        ended_at = time.time()
        process.returncode = os.waitstatus_to_exitcode(wait_status)
        output_file.seek(0)
        output = output_file.read()
    # `health` reports its findings through the exit status.
    assert process.returncode == 0 or "health" in command, (
        f"{process.args} exited with status {process.returncode}:\n{output[-3000:]}"
    )
    return Measurement(
        started_at=started_at,
        ended_at=ended_at,
        peak_memory_mb=usage.ru_maxrss // 1024,
        cpu_seconds=usage.ru_utime + usage.ru_stime,
        output=output,
    )


def build_replay_arguments(report_name="shipments", period=BENCHMARK_PERIOD):
    return ("replay", report_name, "--period", period, "--yes")


@dataclass
class BenchmarkProject:
    """A copy of the reference project, configured through environment variables."""

    directory: Path
    variables: dict[str, str]

    @property
    def ledger_url(self):
        return self.variables["REPORTFAN_LEDGER"]

    def run_cli(self, *arguments):
        return run_timed_command(self._build_command(*arguments), self.variables)

    @contextmanager
    def run_service(self, *arguments):
        command, variables = self._build_command("run", *arguments), os.environ | self.variables
        with subprocess.Popen(command, cwd=CHECKOUT_ROOT, env=variables, stderr=subprocess.DEVNULL) as service:
            try:
                yield service
            finally:
                service.terminate()

    def write_file(self, relative_path, text):
        path = self.directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    def edit_file(self, relative_path, transform):
        self.write_file(relative_path, transform((self.directory / relative_path).read_text()))

    def add_report_settings(self, *, top_level="", dataset=""):
        """Add TOML to the report. The dataset's table is the last one in the file, so appended keys belong to it."""
        self.edit_file(REPORT_SETTINGS_PATH, lambda text: f"{top_level}\n{text}{dataset}\n")

    def add_subscriber_columns(self, select_list):
        self.edit_file(f"{REPORT_DIRECTORY}/subscribers.sql", lambda sql: sql.replace(" FROM", f", {select_list} FROM"))

    def add_report_alias(self, report_name):
        """Add the reference report under another name, which gives its deliveries new keys."""
        (self.directory / "reports" / report_name).symlink_to("shipments")

    def execute_sql(self, statement):
        with psycopg.connect(self.ledger_url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def measure_replayed_send(self, report_name="shipments", period=BENCHMARK_PERIOD, **network_options):
        """Time `replay` followed by `run --once`, including the start-up of both."""
        return self._measure_send([build_replay_arguments(report_name, period)], **network_options)

    def measure_scheduled_send(self, **network_options):
        """Time `run --once` with one period due for every tenant.

        The interval starts when the runs are inserted, before any source query, and ends at the last recorded state.
        """
        self.make_periods_due()
        measurement = self._measure_send([], **network_options)
        query = select(func.min(history.c.occurred_at), func.max(history.c.occurred_at)).where(
            history.c.occurred_at >= datetime.fromtimestamp(measurement.started_at, UTC)
        )
        with Ledger(self.ledger_url) as ledger:
            started_at, ended_at = ledger.read(lambda transaction: transaction.execute(query).one())
        return replace(measurement, started_at=started_at.timestamp(), ended_at=ended_at.timestamp())

    def measure_queued_send(self):
        """Time `run --once` for the mail that is ready in the queue. Other mail may wait for its send time."""
        return self._measure_send([], expects_empty_queue=False)

    def run_single_pass(self, setup_commands, *, expects_empty_queue=True):
        """Time `setup_commands` followed by `run --once`. The caller provides the sink and counts its messages."""
        commands = [*setup_commands, ("run", "--once", "--processes", PROCESS_COUNT)]
        measurements = [self.run_cli(*arguments) for arguments in commands]
        output = measurements[-1].output
        assert "Nothing is left in the queue" in output or not expects_empty_queue, output[-3000:]
        return Measurement(
            started_at=measurements[0].started_at,
            ended_at=measurements[-1].ended_at,
            peak_memory_mb=max(measurement.peak_memory_mb for measurement in measurements),
            cpu_seconds=sum(measurement.cpu_seconds for measurement in measurements),
        )

    def _build_command(self, *arguments):
        return [sys.executable, "-m", "reportfan", *map(str, arguments), "--project", self.directory]

    def make_periods_due(self):
        """Make every tenant's latest day due now, and offset the query so that it selects the reference rows."""
        self.run_cli("run", "--once", "--role", "scheduler")
        with Ledger(self.ledger_url) as ledger:
            cursors = [cursor for cursor in ledger.read(select_cursors) if cursor.frequency in ("", "day")]
            now = ledger.get_current_time()
            rewound_cursors = [
                structs.replace(cursor, watermark=cursor.watermark - ONE_DAY, next_due=now) for cursor in cursors
            ]
            ledger.write(update_cursors, rewound_cursors)
        offset_hours = (rewound_cursors[0].watermark - datetime.fromisoformat(f"{BENCHMARK_PERIOD}T00Z")).days * 24
        self.edit_file(QUERY_PATH, lambda sql: re.sub(r":start|:end", rf"\g<0> - interval '{offset_hours}h'", sql))

    def _measure_send(
        self, setup_commands, connection_count=DEFAULT_CONNECTION_COUNT, *, expects_empty_queue=True, **sink_options
    ):
        with run_smtp_sink(**sink_options) as sink:
            self.variables["REPORTFAN_SMTP__PORT"] = str(sink.port)
            self.variables["REPORTFAN_SMTP__CONNECTIONS"] = str(connection_count // PROCESS_COUNT)
            measurement = self.run_single_pass(setup_commands, expects_empty_queue=expects_empty_queue)
        return replace(measurement, message_count=sink.get_message_count())


@dataclass
class BenchmarkEnvironment:
    cluster: PostgresCluster
    directory: Path
    workload_directory: Path = REFERENCE_DIRECTORY  # a project with a `seed.sql`
    source_urls: dict[tuple[Path, int, int], str] = field(default_factory=dict)  # by workload, sellers and tenants
    proxy_port: int | None = None  # if set, projects and peers reach their databases through it

    @contextmanager
    def open_remote_environment(self, delay_seconds):
        """Yield this environment with `delay_seconds` added to each reply of the ledger and the source."""
        with run_latency_proxy(self.cluster.port, delay_seconds) as proxy_port:
            yield replace(self, proxy_port=proxy_port)

    def get_source_url(self, seller_count, tenant_count=1):
        """Return the URL of a cached reference database whose sellers are divided evenly among the tenants."""
        cache_key = (self.workload_directory, seller_count, tenant_count)
        if cache_key not in self.source_urls:
            database, seed_sql = self.cluster.create_database(), (self.workload_directory / "seed.sql").read_text()
            if tenant_count > 1:
                for seller_column in ("g", "s"):
                    tenant_expression = f"'t' || ({seller_column} - 1) / {seller_count // tenant_count}"
                    seed_sql = seed_sql.replace("'acme'::text", tenant_expression, 1)
            self.cluster.execute_sql(seed_sql.replace(":sellers", str(seller_count)), database)
            self.cluster.execute_sql("VACUUM", database)
            self.source_urls[cache_key] = self.cluster.get_url(database)
        return self._route_url(self.source_urls[cache_key])

    def create_project(self, seller_count, *, tenant_count=1, use_sqlite=False):
        directory = Path(tempfile.mkdtemp(dir=self.directory))
        shutil.copytree(self.workload_directory, directory, dirs_exist_ok=True)
        variables = {
            "REPORTFAN_LEDGER": f"sqlite:///{directory}/reportfan.db" if use_sqlite else self._create_database(),
            "REPORTFAN_SOURCES__DEFAULT": self.get_source_url(seller_count, tenant_count),
        }
        project = BenchmarkProject(directory, variables)
        if tenant_count > 1:
            tenant_rows = "".join(f"t{index},UTC\n" for index in range(tenant_count))
            project.write_file("tenants.csv", f"id,timezone\n{tenant_rows}")
        project.run_cli("migrate")
        self.cluster.execute_sql("CHECKPOINT")
        return project

    def run_peer(
        self, peer_name, seller_count, *, tenant_count=1, connection_count=DEFAULT_CONNECTION_COUNT, **sink_options
    ):
        """Run a peer and return its Measurement. A send is timed from the source query to the last message received."""
        command = [_PEERS_PYTHON, "-m", f"benchmarks.peers.with_{peer_name}"]
        if peer_name == _NODE_PEER_NAME:
            command = ["node", f"benchmarks/peers/node/with_{peer_name}.js"]
        variables = {
            "SOURCE": self.get_source_url(seller_count, tenant_count),
            "DATABASE": self._create_database(),
            "CONNECTIONS": str(connection_count),
            "PROCESSES": str(PROCESS_COUNT),
        }
        with run_smtp_sink(**sink_options) as sink:
            variables["PORT"] = str(sink.port)
            run_timed_command([*command, "install"], variables)
            self.cluster.execute_sql("CHECKPOINT")
            measurement = run_timed_command([*command, "send"], variables)
        return replace(
            measurement,
            started_at=float(re.search(r"^querying at (\S+)", measurement.output, re.MULTILINE)[1]),
            ended_at=sink.counters.last_received_at,
            message_count=sink.get_message_count(),
        )

    def _create_database(self):
        """Create an empty database and return its URL."""
        return self._route_url(self.cluster.get_url(self.cluster.create_database()))

    def _route_url(self, url):
        return url.replace(f":{self.cluster.port}/", f":{self.proxy_port}/") if self.proxy_port else url


@contextmanager
def open_benchmark_environment():
    # pip compiles bytecode on installation, and has done so for the peers.
    for package in _PACKAGES:
        compileall.compile_dir(CHECKOUT_ROOT / package, quiet=1)
    with (
        run_postgres_cluster(shared_buffers="2GB", max_wal_size="8GB") as cluster,
        tempfile.TemporaryDirectory() as directory,
    ):
        yield BenchmarkEnvironment(cluster, Path(directory))
