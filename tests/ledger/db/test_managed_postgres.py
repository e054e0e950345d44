"""The ledger on a managed PostgreSQL service, whose refusals a real cluster imitates."""

import pytest

from tests.support import postgres
from tests.support.backups import load_sql_script
from tests.support.project import REPOSITORY_ROOT, ProjectFixture

PRIVILEGES_SQL = (REPOSITORY_ROOT / "deploy/privileges.sql").read_text()
RELEASED_LEDGER_SQL = (REPOSITORY_ROOT / "tests/formats/0001.postgres.sql").read_text()
# Aurora raises this at its default `wal_level`. A built-in function cannot be replaced, so it is renamed first.
AURORA_REFUSALS_SQL = """
    ALTER FUNCTION pg_catalog.pg_current_wal_lsn RENAME TO original_wal_lsn;
    CREATE FUNCTION pg_catalog.pg_current_wal_lsn() RETURNS pg_lsn LANGUAGE plpgsql AS $$
        BEGIN RAISE object_not_in_prerequisite_state USING MESSAGE = 'wal_level must be set to ''logical'''; END $$;
"""
REVOKED_FUNCTIONS_SQL = "REVOKE EXECUTE ON FUNCTION pg_control_system, pg_walfile_name FROM PUBLIC"


@pytest.fixture(scope="module")
def managed_cluster():
    if not postgres.find_postgres_bin_directory():
        pytest.skip(postgres.POSTGRES_INSTALL_HINT)
    with postgres.run_postgres_cluster(fsync="off") as cluster:
        cluster.execute_sql("CREATE ROLE administrator LOGIN CREATEROLE CREATEDB")
        yield cluster


@pytest.fixture(params=[AURORA_REFUSALS_SQL, REVOKED_FUNCTIONS_SQL], ids=["aurora", "revoked"])
def database(managed_cluster, request):
    name = managed_cluster.create_database()
    managed_cluster.execute_sql(f"ALTER DATABASE {name} OWNER TO administrator")
    managed_cluster.execute_sql(request.param, name)
    load_sql_script(managed_cluster.get_url(name, "administrator"), PRIVILEGES_SQL)
    yield name
    managed_cluster.execute_sql(f"DROP DATABASE {name} WITH (FORCE)")
    managed_cluster.execute_sql("DROP ROLE reportfan_owner, reportfan_service")


@pytest.mark.parametrize("migrating_role", ["reportfan_owner", "administrator"])
@pytest.mark.slow
def test_service_role_sends_and_a_copy_is_held(managed_cluster, database, migrating_role, tmp_path, relay):
    project = ProjectFixture(tmp_path, managed_cluster.get_url(database, migrating_role), relay)
    assert (result := project.run_cli("migrate")).exit_code == 0, result.stderr
    project.configure(ledger=managed_cluster.get_url(database, "reportfan_service"))
    project.add_sellers(2)
    project.replay_period()
    project.run_once()
    assert project.get_state_counts() == {"sent": 2}
    assert project.run_cli_json("health")["ok"]

    copy_name = managed_cluster.create_database(template=database)
    project.configure(ledger=managed_cluster.get_url(copy_name, "reportfan_service"))
    assert project.run_cli_json("recover")["noticed"]
    managed_cluster.execute_sql(f"DROP DATABASE {copy_name} WITH (FORCE)")


@pytest.mark.parametrize("migrating_role", ["reportfan_owner", "administrator"])
@pytest.mark.slow
def test_released_ledger_is_upgraded(managed_cluster, database, migrating_role, tmp_path, relay):
    released_sql = RELEASED_LEDGER_SQL.replace("CREATE SCHEMA reportfan;", "")
    load_sql_script(managed_cluster.get_url(database, "reportfan_owner"), released_sql)
    project = ProjectFixture(tmp_path, managed_cluster.get_url(database, migrating_role), relay)
    assert (result := project.run_cli("migrate")).exit_code == 0, result.stderr

    project.configure(ledger=managed_cluster.get_url(database, "reportfan_service"))
    assert project.run_cli_json("recover", "--nothing-lost", "--yes")["applied"]
    assert project.list_runs() and not project.run_cli_json("recover")["noticed"]
