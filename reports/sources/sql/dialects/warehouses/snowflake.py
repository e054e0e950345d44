"""The adapter for Snowflake."""

from collections.abc import Callable
from datetime import date, datetime
from typing import override

from sqlalchemy import URL, Connection

from reports.sources.sql.dialects.base import DialectAdapter


class SnowflakeAdapter(DialectAdapter):
    """READ COMMITTED is the only isolation level. The dialect turns autocommit off."""

    # The driver interpolates both as strings; that of a datetime ends in its offset.
    _PLACEHOLDER_TEMPLATES = {datetime: "CAST({} AS TIMESTAMP_TZ)", date: "CAST({} AS DATE)"}

    @classmethod
    @override
    def get_driver_requirements(cls, url: URL) -> str:
        return "snowflake-sqlalchemy"

    @override
    def begin_snapshot(self, connection: Connection, is_timed_out: Callable[[], bool]) -> None:
        # An account's default zone is America/Los_Angeles.
        connection.exec_driver_sql(
            "ALTER SESSION SET TIMEZONE = 'UTC', TIMESTAMP_INPUT_FORMAT = 'AUTO', DATE_INPUT_FORMAT = 'AUTO', "
            f"STATEMENT_TIMEOUT_IN_SECONDS = {self._timeout_whole_seconds}"
        )
