"""The adapter for SQLite."""

import sqlite3
import time
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import override

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine

from reports.sources.sql.dialects.base import DialectAdapter, convert_to_naive_utc


class SqliteAdapter(DialectAdapter):
    _INSTRUCTIONS_PER_TIMEOUT_CHECK = 100_000
    _MODIFICATION_TIME_RESOLUTION_SECONDS = 2  # a younger file could change again and keep its modification time

    _path: Path

    @override
    def get_data_version(self) -> object:
        try:
            path = self._path.resolve()
            statuses = [file.stat() for file in (path, Path(f"{path}-wal")) if file.exists()]
        except OSError:
            return None
        statuses = [status for status in statuses if status.st_size]  # a reader creates an empty write-ahead log
        if any(time.time() - status.st_mtime < self._MODIFICATION_TIME_RESOLUTION_SECONDS for status in statuses):
            return None
        return [(status.st_ino, status.st_size, status.st_mtime_ns) for status in statuses]

    @override
    def begin_snapshot(self, connection: Connection, is_timed_out: Callable[[], bool]) -> None:
        driver_connection = connection.connection.driver_connection
        assert isinstance(driver_connection, sqlite3.Connection)
        driver_connection.text_factory = partial(str, encoding="utf-8", errors="replace")  # SQLite does not validate
        driver_connection.set_progress_handler(is_timed_out, self._INSTRUCTIONS_PER_TIMEOUT_CHECK)
        connection.exec_driver_sql("BEGIN")

    @override
    def convert_parameter(self, value: object) -> object:
        if isinstance(value, Decimal) or (isinstance(value, int) and value.bit_length() > 63):
            # SQLite has no wider numeric type, so a value that a float would round is bound as text.
            approximation = float(Decimal(value))
            return approximation if Decimal(repr(approximation)) == value else str(value)
        return str(convert_to_naive_utc(value)) if isinstance(value, date) else value

    @override
    def _create_engine(self, url: URL) -> Engine:
        self._path = (self._project_root / (url.database or "")).absolute()
        uri = f"{self._path.as_uri()}?mode=ro"
        return create_engine(
            "sqlite://", creator=lambda: sqlite3.connect(uri, uri=True, check_same_thread=False), poolclass=NullPool
        )
