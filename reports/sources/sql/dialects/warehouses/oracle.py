"""The adapter for Oracle Database."""

from collections.abc import Callable, Sequence
from typing import Any, override

from sqlalchemy import URL, Connection

from reports.sources.sql.dialects.base import DialectAdapter, UnsupportedQueryError, convert_to_naive_utc


class OracleAdapter(DialectAdapter):
    @classmethod
    @override
    def get_driver_requirements(cls, url: URL) -> str:
        return "cx_Oracle" if url.drivername == "oracle+cx_oracle" else "oracledb"

    @override
    def begin_snapshot(self, connection: Connection, is_timed_out: Callable[[], bool]) -> None:
        driver_connection: Any = connection.connection.driver_connection
        driver_connection.call_timeout = self._timeout_milliseconds
        connection.exec_driver_sql("ALTER SESSION SET TIME_ZONE = '+00:00'")
        connection.exec_driver_sql("SET TRANSACTION READ ONLY")  # also gives all queries one snapshot

    @override
    def convert_parameter(self, value: object) -> object:
        """Return a datetime as naive UTC: the driver ignores its offset, and the server applies the session's."""
        return convert_to_naive_utc(value)

    @override
    def _check_description(self, description: Sequence[Sequence[Any]]) -> None:
        """Refuse the column types that the driver returns as a local time without its offset."""
        driver = self.engine.dialect.loaded_dbapi
        for name, column_type, *_ in description:
            if column_type in (driver.DB_TYPE_TIMESTAMP_TZ, driver.DB_TYPE_TIMESTAMP_LTZ):
                raise UnsupportedQueryError(
                    f"Oracle's driver drops the time zone of the column `{name}`. "
                    f"Select SYS_EXTRACT_UTC({name}) AS {name} instead."
                )
