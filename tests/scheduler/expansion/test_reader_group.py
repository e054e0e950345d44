"""A plan or a scheduler reads small tenants in batches, and gets what separate reads would."""

from threading import Barrier, Lock

import pytest

from operations.authoring.context import PreviewContext
from operations.revision import apply as revision_apply
from reports.sources.sql.dialects import postgres_pipeline
from reports.sources.sql.dialects.postgres import PostgresAdapter
from scheduler.expansion import reader_group
from tests.support.project import REPORT_DATE

SHIPMENTS_QUERY = """
    SELECT tenant, seller_id, item, 1 / divisor AS ratio FROM shipments
     WHERE tenant = :tenant AND updated_at >= :start AND updated_at < :end ORDER BY item"""


def create_source(project, cluster, zones):
    """Give each tenant one seller, with shipments at 02:00 and 22:00 UTC. Return a function that executes SQL there."""
    database = cluster.create_database()
    cluster.execute_sql(
        f"""
        CREATE TABLE sellers AS
        SELECT 't' || n AS tenant, 1 AS id, 's@t' || n || '.test' AS email, 'S' AS name
          FROM generate_series(0, {len(zones) - 1}) n;
        CREATE TABLE shipments AS
        SELECT tenant, 1 AS seller_id, tenant || '-' || hour AS item, 1 AS divisor,
               CAST('{REPORT_DATE} ' || hour || ':00Z' AS timestamptz) AS updated_at
          FROM sellers, unnest(ARRAY['02', '22']) hour""",
        database,
    )
    project.configure(sources={"default": cluster.get_url(database)}, scheduler={"readers": 2})
    project.set_tenants(**{f"t{index}": zone for index, zone in enumerate(zones)})
    project.write_file("reports/shipments/shipments.sql", SHIPMENTS_QUERY)
    return lambda statement: cluster.execute_sql(statement, database)


def record_pipeline_calls(monkeypatch):
    calls, execute_pipeline = [], postgres_pipeline.execute_pipeline
    monkeypatch.setattr(
        postgres_pipeline, "execute_pipeline", lambda *arguments: calls.append(1) or execute_pipeline(*arguments)
    )
    return calls


def require_concurrent_calls(monkeypatch, owner, function_name):
    """Make each call of the function wait for a call on a second thread."""
    barrier, function = Barrier(2, timeout=10), getattr(owner, function_name)

    def call_function(*arguments, **options):
        barrier.wait()
        return function(*arguments, **options)

    monkeypatch.setattr(owner, function_name, call_function)


def get_items_by_tenant(project):
    return {mail.recipients[0][2:-5]: mail.text.replace("]", "").split(" [")[1:] for mail in project.relay.mails}


@pytest.mark.parametrize("tenant_count", [6, 60])
def test_source_round_trips_do_not_grow_with_tenants(sqlite_project, cluster, monkeypatch, tenant_count):
    create_source(sqlite_project, cluster, ["UTC"] * tenant_count)
    calls = record_pipeline_calls(monkeypatch)
    assert sqlite_project.replay_period()["newly_queued"] == tenant_count
    assert len(calls) == 6  # For each of two readers: the first tenant's two queries, and one for all other tenants.


@pytest.mark.parametrize("failing_tenant", ["t0", "t4", None])
def test_batch_with_a_large_or_failing_tenant_gives_each_its_rows(sqlite_project, cluster, failing_tenant):
    zones = ["UTC", "Asia/Tokyo"] * 6
    execute_sql = create_source(sqlite_project, cluster, zones)
    execute_sql(f"UPDATE shipments SET divisor = 0 WHERE tenant = '{failing_tenant}'")
    execute_sql(f"INSERT INTO shipments SELECT 't2', 1, 'x', 1, '{REPORT_DATE} 12:00Z' FROM generate_series(1, 600)")

    errors = {run["tenant"]: run["error"] for run in sqlite_project.replay_period()["runs"] if run["error"]}
    sqlite_project.run_worker_once()

    expected = {
        f"t{index}": [f"t{index}-02", f"t{index}-22"] if zone == "UTC" else [f"t{index}-02"]
        for index, zone in enumerate(zones)
        if f"t{index}" != failing_tenant
    }
    expected["t2"] += ["x"] * 600
    assert get_items_by_tenant(sqlite_project) == expected
    assert list(errors) == ([failing_tenant] if failing_tenant else [])
    assert all("division by zero" in error for error in errors.values())


def test_overlapping_batches_freeze_every_run_once(postgres_project, cluster, monkeypatch):
    monkeypatch.setattr("operations.replay.apply.MAX_BATCH_RUN_COUNT", 2)
    create_source(postgres_project, cluster, ["UTC"] * 15)

    assert postgres_project.replay_period()["newly_queued"] == 15
    postgres_project.run_worker_once()

    assert len(postgres_project.relay.mails) == 15
    assert get_items_by_tenant(postgres_project) == {f"t{n}": [f"t{n}-02", f"t{n}-22"] for n in range(15)}


def test_scheduler_reads_due_tenants_in_batches(sqlite_project, cluster, monkeypatch):
    monkeypatch.setattr("scheduler.expansion.pool._FAST_READ_THRESHOLD_SECONDS", 3600)
    monkeypatch.setattr("scheduler.expansion.pool._PREFETCH_TIMEOUT_SECONDS", 3600)
    execute_sql = create_source(sqlite_project, cluster, ["UTC"] * 60)
    sqlite_project.run_scheduler_once(f"{REPORT_DATE} 12:00")
    calls = record_pipeline_calls(monkeypatch)
    sqlite_project.run_once("2025-11-04 07:01")

    assert len(calls) == 5  # Two for each of the first two tenants, and one for all others.
    assert get_items_by_tenant(sqlite_project) == {f"t{n}": [f"t{n}-02", f"t{n}-22"] for n in range(60)}

    execute_sql("UPDATE shipments SET updated_at = updated_at + interval '1 day', divisor = (tenant <> 't30')::int")
    sqlite_project.run_once("2025-11-05 07:01")
    assert len(sqlite_project.relay.mails) == 119
    assert [run["tenant"] for run in sqlite_project.list_runs("--limit", "200") if run["state"] == "failed"] == ["t30"]


@pytest.mark.slow
def test_query_that_is_too_slow_to_prefetch_is_executed_alone(sqlite_project, cluster):
    create_source(sqlite_project, cluster, ["UTC"] * 6)
    delay = "AND (SELECT CAST(pg_sleep(CASE WHEN :tenant = 't1' THEN 0.7 ELSE 0 END) AS text)) = '' ORDER BY"
    sqlite_project.write_file("reports/shipments/shipments.sql", SHIPMENTS_QUERY.replace("ORDER BY", delay))
    assert sqlite_project.replay_period()["newly_queued"] == 6


def test_reader_needs_only_one_source_connection(sqlite_project, cluster):
    """A reader that waited for a second one would deadlock behind a connection pooler."""
    execute_sql = create_source(sqlite_project, cluster, ["Asia/Tokyo"])
    [(database,)] = execute_sql("SELECT current_database()")
    user = f"{database}_reader"
    execute_sql(f"CREATE ROLE {user} LOGIN CONNECTION LIMIT 1 IN ROLE pg_read_all_data")
    sqlite_project.configure(sources={"default": cluster.get_url(database, user)})
    # The time zone check looks for `updated_at` in `sellers` too, where that statement fails.
    subquery = "AND EXISTS (SELECT FROM sellers WHERE updated_at >= :start) ORDER BY"
    sqlite_project.write_file("reports/shipments/shipments.sql", SHIPMENTS_QUERY.replace("ORDER BY", subquery))

    assert [run["error"] for run in sqlite_project.replay_period()["runs"]] == [None]
    sqlite_project.run_worker_once()
    assert get_items_by_tenant(sqlite_project) == {"t0": ["t0-02"]}


def test_batch_does_not_connect_while_it_holds_the_processor_lock(sqlite_project, cluster, monkeypatch):
    """The threads that wait for that lock may hold all connections of a connection pooler."""
    create_source(sqlite_project, cluster, ["UTC"] * 4)
    sqlite_project.configure(scheduler={"readers": 1})
    query = SHIPMENTS_QUERY.replace("tenant = :tenant", "tenant = replace(:tenant, 't1', 't0')")
    sqlite_project.write_file("reports/shipments/shipments.sql", query)  # t1 fails after the prefetch
    monkeypatch.setattr(reader_group, "_MAX_FAST_READ_SECONDS", 3600)
    processor_lock, lock_states, begin_snapshot = Lock(), [], PostgresAdapter.begin_snapshot
    monkeypatch.setattr(reader_group, "Lock", iter([processor_lock, Lock()]).__next__)
    monkeypatch.setattr(
        PostgresAdapter,
        "begin_snapshot",
        lambda *arguments: lock_states.append(processor_lock.locked()) or begin_snapshot(*arguments),
    )

    assert sqlite_project.replay_period()["newly_queued"] == 3
    assert lock_states == [False] * 3  # the batch, t2 and t3


@pytest.mark.slow
def test_revision_applies_small_tenants_concurrently(postgres_project, cluster, monkeypatch):
    execute_sql = create_source(postgres_project, cluster, ["UTC"] * 4)
    postgres_project.replay_period()
    postgres_project.run_worker_once()
    execute_sql("UPDATE shipments SET item = item || 'b'")
    require_concurrent_calls(monkeypatch, reader_group.ReaderGroup, "_build_reader")  # so that there are two spools
    require_concurrent_calls(monkeypatch, revision_apply, "expand_runs")

    result = postgres_project.run_cli("revise", "shipments", "--period", REPORT_DATE, "--yes")
    postgres_project.run_worker_once()

    assert ["Total", "4", "0", "0", "0", "0"] in map(str.split, result.stdout.splitlines())
    assert len(postgres_project.relay.mails) == 8
    assert get_items_by_tenant(postgres_project) == {f"t{n}": [f"t{n}-02b", f"t{n}-22b"] for n in range(4)}


def test_dry_run_reads_tenants_concurrently_and_prints_totals(sqlite_project, cluster, monkeypatch):
    execute_sql = create_source(sqlite_project, cluster, ["UTC"] * 4)
    execute_sql("UPDATE shipments SET divisor = (tenant <> 't1')::int")
    execute_sql("UPDATE shipments SET item = repeat('x', 200) WHERE tenant = 't2'")
    require_concurrent_calls(monkeypatch, PreviewContext, "open_snapshot")

    result = sqlite_project.run_cli("preview", "shipments", "--period", REPORT_DATE, "--all")

    *tenant_rows, total_row = (line.split() for line in result.stdout.splitlines()[1:6])
    assert [row[0] for row in tenant_rows] == ["t0", "t1", "t2", "t3"]
    assert total_row == ["Total", "3", "3", "0", "0", "0", "0", tenant_rows[2][-2], "1", "of", "t2"]
