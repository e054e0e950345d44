"""Measure how performance changes with many tenants, many sellers, and a blocked vacuum."""

import os
import time
from pathlib import Path

import psycopg

from benchmarks.environment import BENCHMARK_PERIOD, DEFAULT_SELLER_COUNT, PROCESS_COUNT, BenchmarkProject
from benchmarks.sink import run_smtp_sink
from tests.support.project import wait_until

_LARGE_SELLER_COUNT = 1_000_000
_LARGE_TENANT_COUNT = 10_000
_WARM_UP_MESSAGE_COUNT = 50_000
_IDLE_REPORT_COUNT = 5
_IDLE_SAMPLE_SECONDS = 20
_TABLE_SIZES_SQL = """
    SELECT relname, pg_total_relation_size(relid) FROM pg_stat_user_tables
     WHERE relname IN ('deliveries', 'history', 'row_chunks')"""
_SMALL_RUN_DURATION_SQL = "SELECT done_at - frozen_at FROM reportfan.runs WHERE tenant = 'small' AND sent = 10"


def run_baseline(environment):
    """Send the reference job on an empty ledger, and return the project and its send rate."""
    project = environment.create_project(DEFAULT_SELLER_COUNT)
    return project, project.measure_replayed_send().get_verified_send_rate(DEFAULT_SELLER_COUNT)


def send_as_new_report(project, report_name):
    """Send the reference job again under `report_name`, and return the send rate."""
    project.add_report_alias(report_name)
    return project.measure_replayed_send(report_name).get_verified_send_rate(DEFAULT_SELLER_COUNT)


def measure_tenants(environment):
    def measure_rate(measure_send, tenant_count):
        project = environment.create_project(DEFAULT_SELLER_COUNT, tenant_count=tenant_count)
        return measure_send(project).get_verified_send_rate(DEFAULT_SELLER_COUNT)

    for label, measure_send in (
        ("all due together", BenchmarkProject.measure_scheduled_send),
        ("replayed", BenchmarkProject.measure_replayed_send),
    ):
        baseline_rate, rate = measure_rate(measure_send, 1), measure_rate(measure_send, _LARGE_TENANT_COUNT)
        yield (
            f"{_LARGE_TENANT_COUNT:,} tenants of {DEFAULT_SELLER_COUNT // _LARGE_TENANT_COUNT} sellers, {label}",
            f"{rate:,.0f} mails/s, {rate / baseline_rate:.0%} of one tenant's rate",
        )


def measure_million(environment):
    baseline = environment.create_project(DEFAULT_SELLER_COUNT).measure_scheduled_send()
    baseline_rate = baseline.get_verified_send_rate(DEFAULT_SELLER_COUNT)
    measurement = environment.create_project(_LARGE_SELLER_COUNT).measure_scheduled_send()
    rate = measurement.get_verified_send_rate(_LARGE_SELLER_COUNT)
    comparison = f"{rate / baseline_rate:.0%} of the rate at {DEFAULT_SELLER_COUNT:,}"
    yield f"{_LARGE_SELLER_COUNT:,} sellers", f"{rate:,.0f} mails/s, {comparison}; {measurement.peak_memory_mb} MB"


def measure_soak(environment):
    """Measure table sizes, then the send rate while an open transaction prevents vacuum from removing dead rows."""
    project, baseline_rate = run_baseline(environment)
    for table_name, size_bytes in project.execute_sql(_TABLE_SIZES_SQL):
        yield f"bytes a delivery in {table_name}", f"{size_bytes / DEFAULT_SELLER_COUNT:,.0f}"
    with psycopg.connect(project.ledger_url) as blocking_connection:
        blocking_connection.execute("SELECT pg_current_xact_id()")
        for run_number in range(1, 4):
            rate = send_as_new_report(project, f"again{run_number}")
            yield (
                f"run {run_number} with vacuum held back",
                f"{rate:,.0f} mails/s, {rate / baseline_rate:.0%} of the usual rate",
            )


def measure_neighbours(environment):
    """Measure the latency of a ten-seller tenant's run, and then of a pause, during another tenant's large run."""
    project = environment.create_project(_LARGE_SELLER_COUNT)
    _add_small_tenant_report(project)
    project.run_cli("replay", "shipments", "--tenant", "acme", "--period", BENCHMARK_PERIOD, "--yes")
    with run_smtp_sink() as sink:
        project.variables["REPORTFAN_SMTP__PORT"] = str(sink.port)
        with project.run_service("--role", "worker", "--processes", PROCESS_COUNT):
            wait_until(lambda: sink.counters.message_count > _WARM_UP_MESSAGE_COUNT)
            project.run_cli("replay", "few", "--tenant", "small", "--period", BENCHMARK_PERIOD, "--yes")
            [(duration,)] = wait_until(lambda: project.execute_sql(_SMALL_RUN_DURATION_SQL))
            yield "10 mails behind a million, queued to recorded", f"{duration.total_seconds():.2f} s"

            project.run_cli("pause", "--reason", "benchmark")
            [(paused_at,)] = project.execute_sql("SELECT started_at FROM reportfan.pauses")
            wait_until(lambda: time.time() - sink.counters.last_received_at > 3)
            assert sink.counters.message_count < _LARGE_SELLER_COUNT, "The run finished before the pause took effect"
            pause_latency_seconds = sink.counters.last_received_at - paused_at.timestamp()
            yield "`pause`, to the last mail that arrives", f"{pause_latency_seconds:.2f} s"


def measure_idle(environment):
    project = environment.create_project(DEFAULT_SELLER_COUNT, tenant_count=_LARGE_TENANT_COUNT)
    for index in range(_IDLE_REPORT_COUNT - 1):
        project.add_report_alias(f"more{index}")
    cursor_count = _LARGE_TENANT_COUNT * _IDLE_REPORT_COUNT
    with project.run_service("--role", "scheduler") as service:
        wait_until(lambda: project.execute_sql("SELECT count(*) FROM reportfan.cursors") == [(cursor_count,)], 120)
        time.sleep(3)
        initial_cpu_seconds = _read_cpu_seconds(service.pid)
        time.sleep(_IDLE_SAMPLE_SECONDS)
        cpu_seconds = _read_cpu_seconds(service.pid) - initial_cpu_seconds
    yield (
        f"an idle scheduler, {_LARGE_TENANT_COUNT:,} tenants and {_IDLE_REPORT_COUNT} reports",
        f"{cpu_seconds / _IDLE_SAMPLE_SECONDS:.2%} of a core",
    )


def _add_small_tenant_report(project):
    """Add the tenant `small` and the report `few`, which selects the first ten sellers for it."""
    project.write_file("tenants.csv", "id,timezone\nacme,UTC\nsmall,UTC\n")
    for path in (project.directory / "reports/shipments").iterdir():
        seller_column = "id" if "subscribers" in path.name else "seller_id"
        text = path.read_text().replace("SELECT tenant", "SELECT 'small' AS tenant").replace(":tenant", "'acme'")
        project.write_file(f"reports/few/{path.name}", text.replace("WHERE", f"WHERE {seller_column} <= 10 AND"))


def _read_cpu_seconds(parent_pid):
    """Return the user and system CPU time of a process and its direct children."""
    pids = [parent_pid, *Path(f"/proc/{parent_pid}/task/{parent_pid}/children").read_text().split()]
    tick_counts = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13] for pid in pids)
    return sum(int(user) + int(system) for user, system in tick_counts) / os.sysconf("SC_CLK_TCK")
