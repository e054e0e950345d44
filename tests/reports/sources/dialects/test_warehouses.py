"""What each warehouse's adapter sends, recorded by a stand-in for its driver.

SQL Server and Oracle use their real dialects, which SQLAlchemy includes. The other dialects are separate packages, so
SQLAlchemy's default dialect takes their place.
"""

import sys
from datetime import UTC, date, datetime
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
from sqlalchemy.dialects import registry
from sqlalchemy.engine.default import DefaultDialect

from core.errors import DataError
from tests.reports.sources.dialects.helpers import open_source, open_table, query_source

QUERY = "SELECT item FROM shipments WHERE at >= :start AND day < :end_date"
START = datetime(2025, 11, 2, 15, tzinfo=UTC)
NAIVE_START = START.replace(tzinfo=None)
END_DATE = date(2025, 11, 4)


class RecordingDriver:
    """A DBAPI module with one connection. A statement returns the value of the first of `replies` that it contains."""

    def __init__(self, paramstyle="qmark", **attributes):
        self.module = MagicMock(paramstyle=paramstyle, Error=type("Error", (Exception,), {}), **attributes)
        self.connection = self.module.connect.return_value
        self.connection.cursor.side_effect = self.create_cursor
        self.replies = {}
        self.column_type = None
        self.statements = []
        self.parameter_values = None

    def create_cursor(self, *_):
        def execute(statement, parameters=()):
            self.statements.append(statement)
            self.parameter_values = list(parameters.values() if isinstance(parameters, dict) else parameters)
            row = (next((value for text, value in self.replies.items() if text in statement), "1"),)
            cursor.fetchone.return_value, cursor.fetchall.return_value = row, [row]

        cursor = MagicMock(description=[("ITEM", self.column_type, *[None] * 5)])
        cursor.__enter__.return_value = cursor
        cursor.execute.side_effect = execute
        cursor.fetchmany.return_value = []
        return cursor

    def get_statements_through_query(self, count):
        """Return the last `count` statements up to and including the user's query."""
        end_index = 1 + next(index for index, statement in enumerate(self.statements) if "shipments" in statement)
        return self.statements[end_index - count : end_index]


@pytest.fixture
def install_dialect(monkeypatch):
    """Return a function that registers a dialect for a scheme, and stand-ins for modules, and returns the driver."""

    def install(scheme, modules=None, connect_arguments=None):
        driver = RecordingDriver("pyformat")

        class Dialect(DefaultDialect):
            supports_statement_cache = True
            import_dbapi = classmethod(lambda cls: driver.module)

            def create_connect_args(self, url):
                return [], dict(connect_arguments or {})

        monkeypatch.setitem(registry.impls, scheme, lambda: Dialect)
        for name, attributes in (modules or {}).items():
            monkeypatch.setitem(sys.modules, name, SimpleNamespace(**attributes))
        return driver

    return install


def create_sql_server_driver(monkeypatch, module_name, snapshot_state):
    driver = RecordingDriver("qmark" if module_name == "pyodbc" else "pyformat", version="5.5.0", __version__="2.6.2")
    driver.replies = {
        "snapshot_isolation_state": snapshot_state,
        "ProductVersion": "16.0.1000.6",
        "@@version": "Microsoft SQL Server 2022 - 16.0.1000.6",
        "transaction_isolation_level": "READ COMMITTED",
    }
    monkeypatch.setitem(sys.modules, module_name, driver.module)
    return driver


@pytest.mark.parametrize(("snapshot_state", "level"), [(1, "SNAPSHOT"), (0, "READ COMMITTED")])
def test_sql_server_holds_no_locks_and_gets_bounds_with_offset(sqlite_project, monkeypatch, snapshot_state, level):
    driver = create_sql_server_driver(monkeypatch, "pyodbc", snapshot_state)
    with open_source(sqlite_project, "mssql+pyodbc://shop", "1500ms") as source, open_table(source, QUERY):
        assert driver.parameter_values == [NAIVE_START, END_DATE]
    assert driver.get_statements_through_query(3) == [
        f"SET TRANSACTION ISOLATION LEVEL {level}",
        "SET DEADLOCK_PRIORITY LOW",
        "SELECT item FROM shipments WHERE at >= (CAST(? AS DATETIMEOFFSET)) AND day < (CAST(? AS DATE))",
    ]
    assert driver.connection.timeout == 2


def test_pymssql_gets_timeout_as_connect_argument(sqlite_project, monkeypatch):
    driver = create_sql_server_driver(monkeypatch, "pymssql", snapshot_state=1)
    query_source(sqlite_project, "mssql+pymssql://127.0.0.1/shop", QUERY)
    assert driver.module.connect.call_args.kwargs["timeout"] == 30


@pytest.fixture
def oracle_driver(monkeypatch):
    driver = RecordingDriver("named", version="26.2.0", __version__="26.2.0")
    driver.connection.version = "23.4.0"
    driver.connection.max_identifier_length = 128
    driver.replies = {"1.1": "1.1"}
    monkeypatch.setitem(sys.modules, "oracledb", driver.module)
    return driver


def test_oracle_reads_in_read_only_utc_transaction(sqlite_project, oracle_driver):
    with open_source(sqlite_project, "oracle+oracledb://shop") as source, open_table(source, QUERY) as table:
        assert table.columns == ["item"]
        assert oracle_driver.parameter_values == [NAIVE_START, END_DATE]
    assert oracle_driver.get_statements_through_query(3)[:2] == [
        "ALTER SESSION SET TIME_ZONE = '+00:00'",
        "SET TRANSACTION READ ONLY",
    ]
    assert oracle_driver.connection.call_timeout == 30_000


@pytest.mark.parametrize("type_name", ["DB_TYPE_TIMESTAMP_TZ", "DB_TYPE_TIMESTAMP_LTZ"])
def test_oracle_column_that_would_lose_its_zone_is_refused(sqlite_project, oracle_driver, type_name):
    oracle_driver.column_type = getattr(oracle_driver.module, type_name)
    with pytest.raises(DataError, match=r"query\.sql: .* Select SYS_EXTRACT_UTC\(ITEM\)"):
        query_source(sqlite_project, "oracle+oracledb://shop", QUERY)


def test_snowflake_session_is_in_utc_and_bounds_are_typed(sqlite_project, install_dialect):
    driver = install_dialect("snowflake")
    query_source(sqlite_project, "snowflake://account/shop", QUERY)
    settings_statement, query = driver.statements
    assert settings_statement.startswith("ALTER SESSION SET TIMEZONE = 'UTC', ")
    assert settings_statement.endswith("STATEMENT_TIMEOUT_IN_SECONDS = 30")
    assert "s AS TIMESTAMP_TZ)" in query and "s AS DATE)" in query
    assert driver.parameter_values == [START, END_DATE]


def test_redshift_reads_in_read_only_utc_transaction(sqlite_project, install_dialect):
    driver = install_dialect("redshift")
    query_source(sqlite_project, "redshift://127.0.0.1/shop", QUERY)
    assert driver.statements[:-1] == [
        "SET TRANSACTION READ ONLY",
        "SET timezone TO 'UTC'",
        "SET statement_timeout TO 30000",
    ]
    assert driver.parameter_values == [START, END_DATE]


def test_trino_settings_are_added_to_those_of_url(sqlite_project, install_dialect):
    modules = {
        "trino.exceptions": {"Error": ConnectionError, "HttpError": ConnectionError},
        "trino.transaction": {"IsolationLevel": SimpleNamespace(READ_UNCOMMITTED=1)},
    }
    driver = install_dialect("trino", modules)
    query_source(sqlite_project, 'trino://127.0.0.1/shop?session_properties={"query_priority":"2"}', QUERY)
    assert driver.module.connect.call_args.kwargs == {
        "timezone": "UTC",
        "session_properties": {"query_priority": "2", "query_max_run_time": "30000ms"},
        "isolation_level": 1,
    }
    assert driver.parameter_values == [START, END_DATE]


def test_bigquery_settings_are_added_to_job_defaults(sqlite_project, install_dialect):
    def create_property(key, value):
        return SimpleNamespace(key=key, value=value)

    modules = {
        "google.api_core.exceptions": {"GoogleAPIError": ConnectionError},
        "google.auth.exceptions": {"GoogleAuthError": PermissionError},
        "google.cloud.bigquery": {"ConnectionProperty": create_property, "QueryJobConfig": None},
    }
    url_property = create_property("dataset_project_id", "shop")
    client = SimpleNamespace(default_query_job_config=SimpleNamespace(connection_properties=[url_property]))
    driver = install_dialect("bigquery", modules, {"client": client})
    query_source(sqlite_project, "bigquery://shop", QUERY)
    assert vars(client.default_query_job_config) == {
        "job_timeout_ms": 30_000,
        "connection_properties": [url_property, create_property("time_zone", "UTC")],
    }
    assert driver.parameter_values == [START, END_DATE]


@pytest.mark.parametrize(
    ("is_account_read_only", "expected_settings"),
    [(False, {"session_timezone": "UTC", "max_execution_time": 30, "readonly": 2}), (True, {})],
)
def test_clickhouse_bounds_name_their_zone(sqlite_project, install_dialect, is_account_read_only, expected_settings):
    modules = {"clickhouse_connect.driver.exceptions": {"ClickHouseError": ConnectionError}}
    client = install_dialect("clickhousedb", modules).connection.client
    client.server_settings = dict.fromkeys(
        ("session_timezone", "max_execution_time", "readonly"), SimpleNamespace(readonly=is_account_read_only)
    )
    query_source(sqlite_project, "clickhouse://127.0.0.1/shop", QUERY)
    call = client.query_rows_stream.call_args
    statement, values = call.args
    assert (statement % values).endswith("(toDateTime64(2025-11-02 15:00:00, 6, 'UTC')) AND day < (toDate(2025-11-04))")
    assert call.kwargs["settings"] == expected_settings
