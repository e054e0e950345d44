"""Compare sending, commands and console pages on a ledger with 10,000,000 deliveries and on a new ledger."""

import json
import time
from contextlib import suppress

import httpx2

from benchmarks.environment import BENCHMARK_PERIOD
from benchmarks.scale import run_baseline, send_as_new_report
from ledger.db.connection import Ledger
from ledger.identifiers import MAX_AUDIENCE_SIZE, compute_business_key
from ledger.subscribers.directory import select_backlog
from operations.lookup.directory import index_next_batch
from tests.support.postgres import find_unused_port
from tests.support.project import wait_until

_ADDRESS = "seller777@example.test"
_COMMANDS = [("lookup", _ADDRESS, "--period", BENCHMARK_PERIOD), ("runs",), ("health",)]
_PAGES = [
    *("/overview", "/calendar", "/runs", "/runs/1", f"/?q={_ADDRESS}", f"/?q={_ADDRESS}&period={BENCHMARK_PERIOD}"),
    *("/?q=Ann+Lee+777", "/?q=ller7777"),  # a name, and part of an address
    f"/deliveries/{compute_business_key('acme', '777', BENCHMARK_PERIOD, 'shipments', 1).hex()}",
    *("/unknowns", "/dead-letters", "/suppressions", "/audit", "/replay", "/metrics"),
]
_PAST_RUN_COUNT = 100
_COPIED_RUN_COLUMNS = (
    "report, tenant, edition, timezone, state, priority, relay, frozen_at, done_at, read_seconds, audience, sent"
)
# Copies the sent run to earlier periods, with new keys and the same subscribers.
_BACKFILL_SQL = f"""
    SET search_path = reportfan;
    INSERT INTO runs (period, start_date, end_date, start, "end", due, {_COPIED_RUN_COLUMNS})
    SELECT period::date - n, start_date::date - n, end_date::date - n, start - shift, "end" - shift, due - shift,
           {_COPIED_RUN_COLUMNS}
      FROM runs, generate_series(1, {_PAST_RUN_COUNT}) n, make_interval(days => n) shift;
    CREATE TEMPORARY TABLE original AS SELECT * FROM deliveries;
    INSERT INTO deliveries (id, key, version, attempts, retry_budget_used, row_count, subscriber_hash, address_hash,
                            subscriber, address, owners, fields, template, state)
    SELECT id + n * {MAX_AUDIENCE_SIZE}::bigint, sha256(key || int4send(n)), version, attempts, retry_budget_used,
           row_count, subscriber_hash, address_hash, subscriber, address, owners, fields, template, state
      FROM generate_series(1, {_PAST_RUN_COUNT}) n, LATERAL (SELECT * FROM original OFFSET n - n) original;
    INSERT INTO history (occurred_at, run_id, delivery_id, worker_id, date_header, version, attempt, state, reason,
                         address, template, relay, body_hash)
    SELECT occurred_at - make_interval(days => n), run_id + n, delivery_id + n * {MAX_AUDIENCE_SIZE}::bigint, worker_id,
           date_header, version, attempt, state, reason, address, template, relay, body_hash
      FROM generate_series(1, {_PAST_RUN_COUNT}) n,
           LATERAL (SELECT * FROM history WHERE run_id = 1 AND attempt IS NOT NULL OFFSET n - n) original;
"""


def measure_history(environment):
    project, baseline_rate = run_baseline(environment)
    token = json.loads(project.run_cli("token", "create", "benchmark", "--role", "operator", "--json").output)["token"]
    with Ledger(project.ledger_url) as ledger:
        while ledger.read(select_backlog, 1):
            ledger.write(index_next_batch)
    baseline_latencies = _measure_latencies(project, token)
    for statement in (_BACKFILL_SQL, "VACUUM ANALYZE", "CHECKPOINT"):
        project.execute_sql(statement)
    for label, seconds in _measure_latencies(project, token).items():
        baseline_seconds = baseline_latencies[label]
        yield (
            label[:50],
            f"{seconds * 1000:,.0f} ms, against {baseline_seconds * 1000:,.0f} ms: {seconds / baseline_seconds:.2f}x",
        )
    rate = send_as_new_report(project, "again")
    yield "sending", f"{rate:,.0f} mails/s, {baseline_rate / rate:.2f}x a fresh ledger's time"


def _measure_latencies(project, token):
    """Return the minimum latency in seconds of each command and page, by command name or URL path."""
    command_latencies = {
        arguments[0]: min(project.run_cli(*arguments).elapsed_seconds for _ in range(3)) for arguments in _COMMANDS
    }
    port = find_unused_port()
    project.variables["REPORTFAN_WEB__PORT"] = str(port)
    headers = {"Authorization": f"Bearer {token}"}
    with (
        project.run_service("--role", "web"),
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, trust_env=False) as client,
    ):
        wait_until(lambda: _measure_request(client, "/healthz"))
        return command_latencies | {path: min(_measure_request(client, path) for _ in range(10)) for path in _PAGES}


def _measure_request(client, path):
    """Return the duration of a GET request in seconds, or None if the server is not listening."""
    started_at = time.monotonic()
    with suppress(httpx2.ConnectError):
        client.get(path).raise_for_status()
        return time.monotonic() - started_at
    return None
