"""Measure event throughput, and the latency from an event's commit to its mail's arrival, idle and during a fan-out."""

import argparse
import asyncio
import multiprocessing
import random
import socket
import sqlite3
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from ctypes import c_double, c_long
from datetime import UTC, datetime, timedelta
from itertools import batched
from pathlib import Path
from statistics import quantiles

import uvloop

from benchmarks.chaos.processes import HostProcess
from benchmarks.sink import MinimalSmtpProtocol
from ledger.db.connection import Ledger
from ledger.db.schema import migrate_ledger
from ledger.models import RunState
from ledger.runs.store import NewRun, insert_runs
from operations.events.emit import build_new_event, emit_events
from tests.support import postgres
from tests.support.project import wait_until

_REPORT_FILES = {
    "reports/update/report.toml": """
        event = "shipment.updated"
        subject = "Order {{ event.id }}"
        subscribers = "buyer.sql"
        data.order = { query = "order.sql", owner = "id" }
    """,
    "reports/update/buyer.sql": "SELECT id, id AS owner, 'e' || :id || '@b.test' AS email FROM sellers WHERE id = 1",
    "reports/update/order.sql": "SELECT id, :status AS status FROM sellers WHERE id = 1",
    "reports/update/body.txt": "It is now {{ data.order[0].status }}.",
    "reports/bulk/report.toml": """
        every = "quarter"
        subject = "Statement"
        subscribers = "sellers.sql"
        data.sales = { query = "sellers.sql", owner = "id" }
    """,
    "reports/bulk/sellers.sql": "SELECT id, id AS owner, 's' || id || '@b.test' AS email FROM sellers",
    "reports/bulk/body.txt": "Your number is {{ data.sales[0].id }}.",
}
_MAX_EVENT_COUNT = 100_000
_PARTITION_COUNT = 1000
_EVENTS_PER_SECOND = 10
_EMIT_BATCH_SIZE = 100
_ARRIVAL_TIMEOUT_SECONDS = 300


class EventBenchmark:
    """Emits events to a running service, and reads their mails' arrival times from memory shared with the relay."""

    def __init__(self, ledger, arrival_times, fan_out_counter):
        self._ledger = ledger
        self._arrival_times = arrival_times  # indexed by event id; 0 until the mail arrives
        self._fan_out_counter = fan_out_counter
        self._emitted_count = 0

    @property
    def fan_out_message_count(self):
        return self._fan_out_counter.value

    def emit_batch(self, event_count):
        """Emit `event_count` events in one transaction and return their ids."""
        event_ids = range(self._emitted_count, self._emitted_count + event_count)
        self._emitted_count += event_count
        fields = {"kind": "shipment.updated", "tenant": "default", "data": {"status": "shipped"}}
        events = [
            build_new_event(fields | {"id": event_id, "partition": event_id % _PARTITION_COUNT})
            for event_id in event_ids
        ]
        emit_events(self._ledger, events)
        return event_ids

    def wait_for_messages(self, event_ids):
        wait_until(lambda: all(self._arrival_times[event_id] for event_id in event_ids), _ARRIVAL_TIMEOUT_SECONDS)

    def measure_latency(self, should_continue):
        """Emit events as a Poisson process while `should_continue(sample_count)`, and return formatted percentiles.

        Each sample starts before the event's commit, so it includes the commit.
        """
        start_times, rng = {}, random.Random(1)
        while len(start_times) < 2 or should_continue(len(start_times)):
            started_at = time.time()
            [event_id] = self.emit_batch(1)
            start_times[event_id] = started_at
            time.sleep(rng.expovariate(_EVENTS_PER_SECOND))
        self.wait_for_messages(start_times)
        latencies = [self._arrival_times[event_id] - started_at for event_id, started_at in start_times.items()]
        percentiles = quantiles(latencies, n=100, method="inclusive")
        return f"p50 {percentiles[49] * 1000:,.0f} ms, p99 {percentiles[98] * 1000:,.0f} ms ({len(latencies)} events)"

    def measure_throughput(self, event_count):
        started_at = time.time()
        event_ids = []
        for batch in batched(range(event_count), _EMIT_BATCH_SIZE, strict=False):
            event_ids += self.emit_batch(len(batch))
        self.wait_for_messages(event_ids)
        ended_at = max(self._arrival_times[event_id] for event_id in event_ids)
        return f"{event_count / (ended_at - started_at):,.0f} events a second"

    def start_fan_out(self):
        start = datetime(2020, 1, 1, tzinfo=UTC)
        run = NewRun(
            report="bulk",
            tenant="default",
            period="2020-Q1",
            edition=1,
            start=start,
            end=start + timedelta(days=91),
            start_date="2020-01-01",
            end_date="2020-04-01",
            due=self._ledger.get_current_time(),
            timezone="UTC",
            state=RunState.WAITING,
            reason=None,
        )
        self._ledger.write(insert_runs, [run])


@contextmanager
def open_event_benchmark(database, seller_count):
    """Start a ledger, a relay and the service, and yield an EventBenchmark after one warm-up event."""
    fork_context = multiprocessing.get_context("fork")
    arrival_times, fan_out_counter = fork_context.RawArray(c_double, _MAX_EVENT_COUNT), fork_context.RawValue(c_long)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="reportfan-events-")))
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        relay = fork_context.Process(
            target=lambda: uvloop.run(_serve_smtp(listener, arrival_times, fan_out_counter)), daemon=True
        )
        relay.start()
        stack.callback(relay.kill)
        ledger_url = f"sqlite:///{directory}/ledger.db"
        if database == "postgres":
            ledger_url = stack.enter_context(postgres.run_postgres_cluster()).get_url("postgres")
        _write_project(directory, ledger_url, listener.getsockname()[1], seller_count)
        ledger = stack.enter_context(Ledger(ledger_url))
        migrate_ledger(ledger)
        service = HostProcess(directory)
        stack.callback(service.kill)
        service.start("run", "--role", "scheduler", "--role", "worker", "--processes", "1")
        benchmark = EventBenchmark(ledger, arrival_times, fan_out_counter)
        benchmark.wait_for_messages(benchmark.emit_batch(1))
        yield benchmark


def _write_project(directory, ledger_url, smtp_port, seller_count):
    settings = f"""
        ledger = "{ledger_url}"
        timezone = "UTC"
        sources.default = "sqlite:///source.db"
        mail.from = "reports@b.test"
        smtp = {{ host = "127.0.0.1", port = {smtp_port}, security = "none" }}
    """
    for relative_path, text in (_REPORT_FILES | {"reportfan.toml": settings}).items():
        (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (directory / relative_path).write_text(text)
    with closing(sqlite3.connect(directory / "source.db")) as source, source:
        source.execute("CREATE TABLE sellers (id INTEGER PRIMARY KEY)")
        source.executemany("INSERT INTO sellers VALUES (?)", zip(range(1, seller_count + 1)))


async def _serve_smtp(listener, arrival_times, fan_out_counter):
    class TimingProtocol(MinimalSmtpProtocol):
        def handle_message(self, buffer, start, end):
            if self.recipient.startswith(b"e"):  # an event's mail is addressed to e<event id>@b.test
                arrival_times[int(self.recipient[1:].partition(b"@")[0])] = time.time()
            else:
                fan_out_counter.value += 1
            return b"250 Ok\r\n"

    server = await asyncio.get_running_loop().create_server(TimingProtocol, sock=listener)
    await server.serve_forever()


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.events", description=__doc__)
    parser.add_argument("--database", choices=["postgres", "sqlite"], help="the ledger database (default: both)")
    parser.add_argument("--samples", type=int, default=100, help="number of events for the idle latency")
    parser.add_argument("--sellers", type=int, default=50_000, help="number of mails in the fan-out")
    parser.add_argument("--events", type=int, default=1000, help="number of events for the throughput")
    options = parser.parse_args()
    for database in [options.database] if options.database else ["postgres", "sqlite"]:
        with open_event_benchmark(database, options.sellers) as benchmark:
            idle_latency = benchmark.measure_latency(lambda sample_count: sample_count < options.samples)
            print(f"{database}, idle: {idle_latency}", flush=True)
            print(f"{database}, sustained: {benchmark.measure_throughput(options.events)}", flush=True)
            benchmark.start_fan_out()
            fan_out_latency = benchmark.measure_latency(lambda _: benchmark.fan_out_message_count < options.sellers)
            print(f"{database}, while {options.sellers:,} mails are read and sent: {fan_out_latency}", flush=True)


if __name__ == "__main__":
    main()
