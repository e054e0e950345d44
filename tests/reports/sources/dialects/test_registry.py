"""The choice of an adapter and a driver for a URL, and the defaults for an unknown dialect."""

import sys

import pytest
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg
from sqlalchemy.exc import NoSuchModuleError

from core.errors import DataError
from tests.reports.sources.dialects.helpers import query_source

BOUND_QUERY = "SELECT :start = timestamptz '2025-11-02 15:00Z', current_setting('transaction_isolation')"


class UnknownDialect(PGDialect_psycopg):
    name = "unknown"
    supports_statement_cache = True


class FixedZoneDialect(UnknownDialect):
    """A database that has no SET TIME ZONE."""

    supports_statement_cache = True

    def do_execute(self, cursor, statement, parameters, context=None):
        super().do_execute(cursor, statement.replace("SET TIME ZONE", "UNSUPPORTED"), parameters, context)


@pytest.fixture
def build_url(cluster, monkeypatch):
    """Return a function that gives the URL of a PostgreSQL database, with a scheme and a default session zone."""
    monkeypatch.setitem(registry.impls, "unknown", lambda: UnknownDialect)
    monkeypatch.setitem(registry.impls, "fixedzone", lambda: FixedZoneDialect)

    def build(scheme, zone):
        database_name = cluster.create_database()
        cluster.execute_sql(f"ALTER DATABASE {database_name} SET timezone = '{zone}'", database_name)
        return f"{scheme}://{cluster.get_url(database_name).partition('://')[2]}"

    return build


@pytest.mark.parametrize("driver", ["psycopg2", "pg8000", "asyncpg"])
def test_postgresql_url_of_another_driver_works(sqlite_project, build_url, driver):
    url = build_url(f"postgresql+{driver}", "America/New_York")
    assert query_source(sqlite_project, url, BOUND_QUERY) == [(True, "repeatable read")]


@pytest.mark.parametrize(("scheme", "zone"), [("unknown", "America/New_York"), ("fixedzone", "UTC")])
def test_unknown_dialect_keeps_default_isolation_and_gets_right_bounds(sqlite_project, build_url, scheme, zone):
    assert query_source(sqlite_project, build_url(scheme, zone), BOUND_QUERY) == [(True, "read committed")]


def test_unknown_dialect_outside_utc_gets_dates_but_no_times(sqlite_project, build_url):
    url = build_url("fixedzone", "America/New_York")
    with pytest.raises(DataError, match=r"query\.sql: .*could not be confirmed to be in UTC"):
        query_source(sqlite_project, url, BOUND_QUERY)
    assert query_source(sqlite_project, url, "SELECT :start_date = date '2025-11-03'") == [(True,)]


@pytest.mark.parametrize(
    ("scheme", "requirements"),
    [
        ("duckdb", "'reportfan[duckdb]'"),
        ("mssql", "pyodbc"),
        ("mssql+pymssql", "pymssql"),
        ("oracle", "oracledb"),
        ("snowflake", "snowflake-sqlalchemy"),
        ("bigquery", "sqlalchemy-bigquery"),
        ("redshift", "sqlalchemy-redshift psycopg2-binary"),
        ("clickhouse", "clickhouse-connect"),
        ("trino", "trino"),
        ("mysql+mysqldb", "mysqlclient"),
    ],
)
def test_missing_driver_gives_install_command(sqlite_project, monkeypatch, scheme, requirements):
    def raise_missing_dialect(name):
        raise NoSuchModuleError(name)

    monkeypatch.setattr(registry, "load", raise_missing_dialect)
    monkeypatch.setitem(sys.modules, "duckdb", None)
    with pytest.raises(DataError) as error:
        query_source(sqlite_project, f"{scheme}://127.0.0.1/shop", "SELECT 1")
    assert str(error.value).endswith(f"pip install {requirements}")
