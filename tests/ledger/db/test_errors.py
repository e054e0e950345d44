"""Only transient database errors are raised as `LedgerUnavailableError`, which callers retry."""

import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import column, select, table, text
from sqlalchemy.exc import IntegrityError

from core.errors import LedgerError, LedgerUnavailableError
from ledger.db.connection import Ledger
from ledger.db.schema import open_ledger
from tests.support.postgres import find_unused_port

INSERT_TENANT = "INSERT INTO tenants VALUES ('acme', 'UTC', '')"


def execute_statements(transaction, *statements):
    for statement in statements:
        transaction.execute(text(statement))


def build_raise_statement(sqlstate):
    return f"DO $$ BEGIN RAISE EXCEPTION 'injected error' USING ERRCODE = '{sqlstate}'; END $$"


def assert_write_fails(ledger, *statements, expected_class, match):
    with pytest.raises(LedgerError, match=match) as error_info:
        ledger.write(execute_statements, *statements)
    assert error_info.type is expected_class
    assert ledger.name in str(error_info.value)


@pytest.fixture
def sqlite_ledger(sqlite_url):
    with open_ledger(sqlite_url) as ledger:
        yield ledger


@pytest.fixture
def postgres_ledger(postgres_url):
    with open_ledger(postgres_url) as ledger:
        yield ledger


@pytest.mark.parametrize(
    ("statement", "expected_message"),
    [
        pytest.param("SELECT id FROM missing_table", "missing_table", id="missing_table"),
        pytest.param("SELECT missing_column FROM runs", "missing_column", id="missing_column"),
        pytest.param(f"SELECT {', '.join(['1'] * 2001)}", "too many columns|at most 1664", id="limit_exceeded"),
    ],
)
def test_schema_or_limit_error_is_permanent(ledger, statement, expected_message):
    assert_write_fails(ledger, statement, expected_class=LedgerError, match=expected_message)


def test_single_statement_error_is_classified(ledger):
    with pytest.raises(LedgerError, match="missing_table") as error_info:
        asyncio.run(ledger.write_statement(select(column("id")).select_from(table("missing_table"))))
    assert error_info.type is LedgerError


def test_constraint_violation_propagates_unchanged(ledger):
    with pytest.raises(IntegrityError):
        ledger.write(execute_statements, INSERT_TENANT, INSERT_TENANT)


def test_sqlite_trigger_exception_is_permanent(sqlite_ledger):
    create_trigger = "CREATE TRIGGER block BEFORE INSERT ON tenants BEGIN SELECT RAISE(ABORT, 'blocked'); END"
    assert_write_fails(sqlite_ledger, create_trigger, INSERT_TENANT, expected_class=LedgerError, match="blocked")


def test_sqlite_read_only_database_is_permanent(sqlite_ledger):
    assert_write_fails(
        sqlite_ledger, "PRAGMA query_only = ON", INSERT_TENANT, expected_class=LedgerError, match="readonly"
    )


@pytest.mark.parametrize(
    ("intact_byte_count", "expected_message"), [(0, "not a database"), (100, "malformed")], ids=["header", "pages"]
)
def test_sqlite_corrupt_file_is_permanent(sqlite_url, intact_byte_count, expected_message):
    path = Path(sqlite_url.removeprefix("sqlite:///"))
    content = path.read_bytes()
    path.write_bytes(content[:intact_byte_count].ljust(len(content), b"x"))
    with pytest.raises(LedgerError, match=expected_message) as error_info:
        open_ledger(sqlite_url)
    assert error_info.type is LedgerError


def test_sqlite_unreadable_file_is_permanent(tmp_path, monkeypatch):
    # File modes do not restrict root, so a directory causes the same SQLITE_CANTOPEN, and the access check is mocked.
    monkeypatch.setattr("ledger.db.sqlite.os.access", lambda *_: False)
    with Ledger(f"sqlite:///{tmp_path}") as ledger:
        assert_write_fails(ledger, expected_class=LedgerError, match="refused this database user")


def test_sqlite_missing_directory_is_transient(tmp_path):
    with Ledger(f"sqlite:///{tmp_path}/unmounted/ledger.db") as ledger:
        assert_write_fails(ledger, expected_class=LedgerUnavailableError, match="unable to open")


def test_sqlite_full_disk_is_transient(sqlite_ledger):
    statements = ("PRAGMA max_page_count = 1", "INSERT INTO tenants VALUES ('acme', 'UTC', zeroblob(10000000))")
    assert_write_fails(sqlite_ledger, *statements, expected_class=LedgerUnavailableError, match="full")


def test_sqlite_lock_timeout_is_transient(sqlite_url, monkeypatch):
    monkeypatch.setattr("ledger.db.sqlite._BUSY_TIMEOUT_SECONDS", 0)
    with open_ledger(sqlite_url) as ledger, closing(sqlite3.connect(ledger.file)) as other_connection:
        other_connection.execute("BEGIN IMMEDIATE")
        assert_write_fails(ledger, expected_class=LedgerUnavailableError, match="locked")


@pytest.mark.parametrize(
    ("statements", "expected_class", "expected_message"),
    [
        (["SET LOCAL ROLE pg_monitor", "DELETE FROM reportfan.tenants"], LedgerError, "refused this database user"),
        (["SELECT count(*) FROM runs FOR UPDATE"], LedgerError, "not allowed with aggregate"),
        (["SET TRANSACTION READ ONLY", INSERT_TENANT], LedgerUnavailableError, "read-only"),
        (["SELECT pg_terminate_backend(pg_backend_pid())"], LedgerUnavailableError, "connection"),
    ],
    ids=["no_privilege", "unsupported_feature", "read_only", "terminated_connection"],
)
def test_postgres_error_is_classified(postgres_ledger, statements, expected_class, expected_message):
    assert_write_fails(postgres_ledger, *statements, expected_class=expected_class, match=expected_message)


@pytest.mark.parametrize(
    ("sqlstate", "expected_class"),
    [
        pytest.param("P0001", LedgerError, id="trigger_exception"),
        pytest.param("XX001", LedgerError, id="data_corrupted"),
        pytest.param("53400", LedgerError, id="configuration_limit_exceeded"),
        pytest.param("53100", LedgerUnavailableError, id="disk_full"),
        pytest.param("55P03", LedgerUnavailableError, id="lock_not_available"),
        pytest.param("40001", LedgerUnavailableError, id="serialization_failure"),
    ],
)
def test_postgres_sqlstate_is_classified(postgres_ledger, sqlstate, expected_class):
    assert_write_fails(
        postgres_ledger, build_raise_statement(sqlstate), expected_class=expected_class, match="injected"
    )


def test_postgres_connection_failure_is_transient():
    with Ledger(f"postgresql://127.0.0.1:{find_unused_port()}/ledger") as ledger:
        assert_write_fails(ledger, expected_class=LedgerUnavailableError, match="connection")


def test_postgres_deadlock_is_retried_up_to_five_attempts(postgres_ledger):
    def write_with_deadlocks(deadlock_count):
        statements = iter([build_raise_statement("40P01")] * deadlock_count + ["SELECT 1"])
        return postgres_ledger.write(lambda transaction: transaction.execute(text(next(statements))).scalar())

    assert write_with_deadlocks(4) == 1
    with pytest.raises(LedgerUnavailableError):
        write_with_deadlocks(5)
