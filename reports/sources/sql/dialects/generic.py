"""The adapter for a dialect that has none of its own."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from typing import override

from sqlalchemy import Connection, case, func, literal_column, select, text
from sqlalchemy.exc import DBAPIError

from reports.sources.sql.dialects.base import DialectAdapter, RowStream, UnsupportedQueryError, convert_to_naive_utc

_MAX_CLOCK_SKEW = timedelta(minutes=10)  # less than any zone's offset from UTC


class GenericAdapter(DialectAdapter):
    """Keeps the default isolation level, and binds a datetime only if the database demonstrably reads it as UTC."""

    @override
    def begin_snapshot(self, connection: Connection, is_timed_out: Callable[[], bool]) -> None:
        try:
            connection.exec_driver_sql("SET TIME ZONE 'UTC'")
        except DBAPIError:  # standard SQL, but not universal
            connection.rollback()
        connection.info["is_utc"] = _is_session_in_utc(connection)

    @override
    def convert_parameter(self, value: object) -> object:
        """Return a datetime as naive UTC, because many drivers drop or reject an offset."""
        return convert_to_naive_utc(value)

    @override
    def stream_rows(
        self, connection: Connection, sql: str, parameters: Mapping[str, object], query_index: int, cleanup: ExitStack
    ) -> RowStream:
        if not connection.info["is_utc"] and any(isinstance(value, datetime) for value in parameters.values()):
            raise UnsupportedQueryError(
                f"the {connection.dialect.name} session could not be confirmed to be in UTC, so a time such as :start "
                "could select the wrong rows. Set the account's time zone to UTC, or use :start_date and :end_date."
            )
        return super().stream_rows(connection, sql, parameters, query_index, cleanup)


def _is_session_in_utc(connection: Connection) -> bool:
    """Return True if the database's current time lies between two parameters that enclose the current UTC time."""
    now = datetime.now(UTC)
    is_enclosed = func.current_timestamp().between(text(":earliest"), text(":latest"))
    statement = select(case((is_enclosed, literal_column("1")), else_=literal_column("0")))
    parameters = {
        "earliest": convert_to_naive_utc(now - _MAX_CLOCK_SKEW),
        "latest": convert_to_naive_utc(now + _MAX_CLOCK_SKEW),
    }
    try:
        return bool(connection.execute(statement, parameters).scalar())
    except DBAPIError:
        connection.rollback()
        return False
