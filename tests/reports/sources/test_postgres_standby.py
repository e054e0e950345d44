"""A run waits for a real PostgreSQL standby until it has replayed the period."""

import shutil
from datetime import UTC, datetime, timedelta

import pytest

from core.errors import DataNotReadyError
from reports.sources.base import ReadRequest
from reports.sources.tenant_batch import TenantBatch
from tests.support.postgres import PostgresCluster, create_unprivileged_directory, find_unused_port
from tests.support.project import REPORT_DATE, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def standby(cluster):
    cluster.execute_sql("CREATE ROLE standby_reader LOGIN")
    standby = PostgresCluster(cluster.bin_directory, create_unprivileged_directory("standby-"), find_unused_port())
    standby.run_program("pg_basebackup", "-d", cluster.get_url("postgres"), "-D", "data", "-R", "-c", "fast", "-N")
    with (standby.directory / "data/postgresql.conf").open("a") as file:
        file.write(f"port = {standby.port}\nwal_receiver_timeout = 2s\n")
    standby.start()
    yield standby
    standby.stop()
    shutil.rmtree(standby.directory)


def is_complete_until(project, instant):
    with project.open_context() as context, context.sources.begin_transaction() as transaction:
        query = context.project.reports["shipments"].subscribers_query
        try:
            transaction.read_table(query, ReadRequest(complete_until=instant))
        except DataNotReadyError:
            return False
    return True


@pytest.mark.parametrize("user", ["postgres", "standby_reader"])
def test_standby_of_idle_primary_becomes_complete_without_any_commit(sqlite_project, standby, user):
    sqlite_project.configure(sources={"default": standby.get_url("postgres", user)})
    sqlite_project.write_file("reports/shipments/subscribers.sql", "SELECT 1")
    instant = datetime.now(UTC)
    assert not is_complete_until(sqlite_project, instant + timedelta(minutes=1))
    wait_until(lambda: is_complete_until(sqlite_project, instant), timeout_seconds=10)


@pytest.mark.parametrize("first_instant", [None, datetime(2020, 1, 1, tzinfo=UTC)])
def test_shared_session_checks_the_period_of_every_run(sqlite_project, standby, first_instant):
    sqlite_project.configure(sources={"default": standby.get_url("postgres")})
    sqlite_project.write_file("reports/shipments/subscribers.sql", "SELECT 1")
    wait_until(lambda: is_complete_until(sqlite_project, first_instant))
    with sqlite_project.open_context() as context, TenantBatch(context.sources) as batch:
        query = context.project.reports["shipments"].subscribers_query
        with batch.begin_transaction() as transaction:
            transaction.read_table(query, ReadRequest(complete_until=first_instant))
        with pytest.raises(DataNotReadyError), batch.begin_transaction() as transaction:
            transaction.read_table(query, ReadRequest(complete_until=datetime.now(UTC) + timedelta(minutes=1)))


@pytest.mark.parametrize("user", ["postgres", "standby_reader"])
def test_run_waits_for_paused_standby_and_then_sends_every_row(sqlite_project, cluster, standby, user):
    table = f"shipments_of_{user}"
    cluster.execute_sql(f"CREATE TABLE {table} AS SELECT 'first' AS item; GRANT SELECT ON {table} TO PUBLIC")
    wait_until(lambda: standby.execute_sql(f"SELECT to_regclass('{table}')") != [(None,)])
    sqlite_project.add_sellers(1)
    sqlite_project.configure(sources={"standby": standby.get_url("postgres", user)})
    sqlite_project.configure_report(data={"shipments": {"source": "standby"}})
    query = f"SELECT 'acme' AS tenant, 1 AS seller_id, item FROM {table} ORDER BY item"
    sqlite_project.write_file("reports/shipments/shipments.sql", query)
    sqlite_project.replay_period()  # that period ended long before the last replayed commit
    assert sqlite_project.list_runs("--period", REPORT_DATE)[0]["state"] == "sending"

    standby.execute_sql("SELECT pg_wal_replay_pause()")
    cluster.execute_sql(f"INSERT INTO {table} VALUES ('second')")
    sqlite_project.configure_report(every=None, at=None, event="loaded")
    sqlite_project.run_cli("emit", "loaded", "--tenant", "acme", "--id", "1", "--data", "{}")
    emitted_at = datetime.now(UTC)
    wait_until(lambda: datetime.now(UTC) > emitted_at + timedelta(seconds=2))  # the receiver's timeout
    sqlite_project.run_once()
    [run] = sqlite_project.list_runs("--period", "event:1")
    assert run["state"] == "waiting"
    assert "'standby' is a standby that has not replayed" in run["reason"]

    standby.execute_sql("SELECT pg_wal_replay_resume()")
    wait_until(lambda: standby.execute_sql(f"SELECT count(*) FROM {table}") == [(2,)])
    sqlite_project.run_once(timedelta(minutes=2))
    assert sqlite_project.relay.mails[-1].text == "Hello Seller 1: [first] [second]"
