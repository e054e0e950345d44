"""The SQLite dialect."""

import asyncio
import os
import secrets
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from threading import Event
from typing import Any

from sqlalchemy import URL, ClauseElement, Connection, Table, create_engine, event
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DBAPIError

from core.errors import LedgerError
from ledger.db.dialect import STORAGE_PROBE_BYTES, Dialect, ErrorCategory, get_driver_connection
from ledger.db.sql_types import UtcDateTime, format_sqlite_timestamp

_MIN_VERSION = (3, 38)  # for the ->> operator
_BUSY_TIMEOUT_SECONDS = 30
_WRITE_LOCK_POLL_SECONDS = 0.001
_MAX_WAL_ATTEMPTS = 20
_WAL_RETRY_DELAY_SECONDS = 0.05

_PRIMARY_CODE_MASK = 0xFF
# Keyed by extended or primary result code. Any other error is permanent.
_CATEGORY_BY_RESULT_CODE = {
    sqlite3.SQLITE_BUSY: ErrorCategory.TRANSIENT,
    sqlite3.SQLITE_CANTOPEN: ErrorCategory.TRANSIENT,  # an unmounted volume, or no free file descriptor
    sqlite3.SQLITE_FULL: ErrorCategory.TRANSIENT,
    sqlite3.SQLITE_INTERRUPT: ErrorCategory.TRANSIENT,
    sqlite3.SQLITE_IOERR: ErrorCategory.TRANSIENT,
    sqlite3.SQLITE_LOCKED: ErrorCategory.TRANSIENT,
    sqlite3.SQLITE_PROTOCOL: ErrorCategory.TRANSIENT,  # a lost race for a WAL lock
    sqlite3.SQLITE_READONLY_RECOVERY: ErrorCategory.TRANSIENT,
    sqlite3.SQLITE_SCHEMA: ErrorCategory.TRANSIENT,
    sqlite3.SQLITE_PERM: ErrorCategory.PERMISSION_DENIED,
    sqlite3.SQLITE_READONLY: ErrorCategory.PERMISSION_DENIED,
    sqlite3.SQLITE_CONSTRAINT: ErrorCategory.INVALID_STATEMENT,
    sqlite3.SQLITE_CONSTRAINT_TRIGGER: ErrorCategory.PERMANENT,
    sqlite3.SQLITE_MISMATCH: ErrorCategory.INVALID_STATEMENT,
}


class SqliteDialect:
    schema: str | None = None
    poll_interval_seconds = 0.2
    has_single_writer = True
    does_upgrade_change_origin = True

    def __init__(self, url: URL) -> None:
        """Raise `LedgerError` if `url` names no file, or if the SQLite library is too old."""
        if not url.database or url.database == ":memory:":
            raise LedgerError("`ledger` must name a file, since a ledger in memory forgets what was sent.")
        if sqlite3.sqlite_version_info < _MIN_VERSION:
            raise LedgerError(f"This Python has SQLite {sqlite3.sqlite_version}; a ledger needs 3.38 or later.")
        self._path = Path(url.database)
        self.file: Path | None = self._path
        self.display_name = str(self._path)
        self.engine = create_engine(
            url,
            isolation_level="AUTOCOMMIT",
            connect_args={"timeout": _BUSY_TIMEOUT_SECONDS},
            hide_parameters=True,
            max_overflow=16,
        )
        event.listen(self.engine, "connect", _configure_connection)
        self._executor = ThreadPoolExecutor(1, "group-commit")  # the event loop's own may be busy with slow reads

    def classify_error(self, error: BaseException) -> ErrorCategory:
        extended_code: int | None = getattr(error, "sqlite_errorcode", None)
        if extended_code is None:  # the driver rejected the call before it reached SQLite
            return ErrorCategory.INVALID_STATEMENT
        primary_code = extended_code & _PRIMARY_CODE_MASK
        if primary_code == sqlite3.SQLITE_CANTOPEN and self._is_file_unreadable():
            return ErrorCategory.PERMISSION_DENIED
        primary_category = _CATEGORY_BY_RESULT_CODE.get(primary_code, ErrorCategory.PERMANENT)
        return _CATEGORY_BY_RESULT_CODE.get(extended_code, primary_category)

    def is_database_missing(self) -> bool:
        return not self._path.exists()

    def create_database(self) -> None:
        if self.is_database_missing():
            self._path.touch(mode=0o600)

    def create_schema(self, connection: Connection) -> None:
        """Do nothing: SQLite has no schemas."""

    def assume_owner_role(self, connection: Connection) -> None:
        """Do nothing: SQLite has no roles."""

    def begin_transaction(self, connection: Connection, *, write: bool) -> datetime:
        driver_connection = get_driver_connection(connection)
        if write:
            _begin_write(driver_connection)
        else:
            driver_connection.execute("BEGIN")
        connection.info["initial_change_count"] = driver_connection.total_changes
        return datetime.now(UTC)

    def has_written(self, connection: Connection) -> bool:
        return bool(get_driver_connection(connection).total_changes != connection.info["initial_change_count"])

    async def execute_pair(
        self, first: ClauseElement, second: ClauseElement, parameters: Mapping[str, str | int]
    ) -> tuple[Any, list[Any]]:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._executor, self._commit_pair, first, second, parameters)

    def probe_storage(self, connection: Connection) -> None:
        with tempfile.TemporaryFile(dir=self._path.resolve().parent) as file:
            file.write(bytes(STORAGE_PROBE_BYTES))

    def disable_idle_timeout(self, connection: Connection) -> None:
        """Do nothing: SQLite has no idle timeout."""

    def bulk_insert(
        self, connection: Connection, table: Table, columns: Sequence[str], rows: Iterable[Sequence[Any]]
    ) -> None:
        timestamp_indexes = [index for index, name in enumerate(columns) if isinstance(table.c[name].type, UtcDateTime)]
        if timestamp_indexes:
            rows = _format_timestamps(rows, timestamp_indexes)
        column_list = ", ".join(f'"{name}"' for name in columns)
        placeholders = ", ".join("?" * len(columns))
        sql = f"INSERT INTO {table.name} ({column_list}) VALUES ({placeholders})"
        get_driver_connection(connection).executemany(sql, rows)

    def acquire_lock(self, connection: Connection, name: str) -> None:
        """Do nothing: a write transaction already excludes all other writers."""

    def lock_table(self, connection: Connection, table: Table) -> None:
        """Do nothing: a write transaction already excludes all other writers."""

    def notify_listeners(self, connection: Connection) -> None:
        """Do nothing: SQLite has no notifications, so readers poll."""

    def listen_for_notifications(self, on_notification: Callable[[], None], stop: Event) -> None:
        """Return at once: SQLite has no notifications, so readers poll."""

    def get_uptime(self, connection: Connection) -> timedelta:
        return timedelta.max

    def get_sequence_value(self, connection: Connection, table: Table) -> int:
        return connection.exec_driver_sql("SELECT seq FROM sqlite_sequence WHERE name = ?", (table.name,)).scalar() or 0

    def set_sequence_value(self, connection: Connection, table: Table, last_id: int) -> None:
        connection.exec_driver_sql("DELETE FROM sqlite_sequence WHERE name = ?", (table.name,))
        connection.exec_driver_sql("INSERT INTO sqlite_sequence (name, seq) VALUES (?, ?)", (table.name, last_id))

    def regenerate_origin(self, connection: Connection) -> None:
        # The origin is the schema version. A backup counts it from 1 again, so a small value could recur.
        connection.exec_driver_sql(f"PRAGMA schema_version = {2**20 + secrets.randbelow(2**30)}")

    def wipe_free_space(self, on_rewritten: Callable[[], None]) -> str | None:
        """Rewrite the file and truncate the write-ahead log, because free pages and the log retain deleted data."""
        with self.engine.connect() as connection:
            try:
                connection.exec_driver_sql("VACUUM")
            except DBAPIError as error:
                return f"SQLite could not rewrite the file ({error.orig})"
            on_rewritten()
            is_blocked = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
        return "A reader kept SQLite's log from being emptied" if is_blocked else None

    def can_transfer_to(self, target: Dialect) -> bool:
        return not isinstance(target, SqliteDialect)

    def reject_writes(self, connection: Connection, tables: Iterable[Table]) -> None:
        for table in tables:
            for operation in ("insert", "update", "delete"):
                connection.exec_driver_sql(
                    f"CREATE TRIGGER {table.name}_{operation}_sealed BEFORE {operation} ON {table.name} "
                    "BEGIN SELECT RAISE(ABORT, 'this ledger has moved and is sealed'); END"
                )

    def close_connections(self) -> None:
        self.engine.dispose()

    def _commit_pair(
        self, first: ClauseElement, second: ClauseElement, parameters: Mapping[str, str | int]
    ) -> tuple[Any, list[Any]]:
        with closing(self.engine.raw_connection()) as pooled_connection:
            connection: Any = pooled_connection.driver_connection
            try:
                _begin_write(connection)
                first_rows = connection.execute(_compile_statement(first), parameters).fetchall()
                second_rows = (
                    connection.execute(_compile_statement(second), parameters).fetchall() if first_rows else []
                )
                connection.execute("COMMIT")
            except BaseException:
                pooled_connection.invalidate()
                raise
        return first_rows[0][0] if first_rows else None, second_rows

    def _is_file_unreadable(self) -> bool:
        return self._path.exists() and not os.access(self._path, os.R_OK)


@cache
def _compile_statement(statement: ClauseElement) -> str:
    return str(statement.compile(dialect=sqlite.dialect(paramstyle="named")))


def _begin_write(connection: sqlite3.Connection) -> None:
    """Acquire the write lock within `_BUSY_TIMEOUT_SECONDS`.

    SQLite's own handler backs off to one attempt in 100 ms, so a fan-out's transactions would starve a short one.
    """
    deadline = time.monotonic() + _BUSY_TIMEOUT_SECONDS
    connection.execute("PRAGMA busy_timeout = 0")
    try:
        while True:
            try:
                connection.execute("BEGIN IMMEDIATE")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & _PRIMARY_CODE_MASK != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
            time.sleep(_WRITE_LOCK_POLL_SECONDS)
    finally:
        connection.execute(f"PRAGMA busy_timeout = {_BUSY_TIMEOUT_SECONDS * 1000:.0f}")


def _configure_connection(driver_connection: sqlite3.Connection, _pool_entry: object) -> None:
    _enable_wal_mode(driver_connection)
    driver_connection.executescript(
        "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA cache_size = -20000;"
        "PRAGMA wal_autocheckpoint = 10000; PRAGMA journal_size_limit = 67108864"
    )


def _enable_wal_mode(driver_connection: sqlite3.Connection) -> None:
    # If several connections switch a new file to WAL at once, all but one fail without waiting for the busy timeout.
    for attempt_number in range(1, _MAX_WAL_ATTEMPTS + 1):
        try:
            driver_connection.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if attempt_number == _MAX_WAL_ATTEMPTS or error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            time.sleep(_WAL_RETRY_DELAY_SECONDS)


def _format_timestamps(rows: Iterable[Sequence[Any]], timestamp_indexes: Sequence[int]) -> Iterator[list[Any]]:
    for row in rows:
        values = list(row)
        for index in timestamp_indexes:
            if values[index] is not None:
                values[index] = format_sqlite_timestamp(values[index])
        yield values
