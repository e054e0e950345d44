"""The adapter for Amazon Redshift."""

from collections.abc import Callable
from typing import override

from sqlalchemy import URL, Connection

from reports.sources.sql.dialects.base import DialectAdapter


class RedshiftAdapter(DialectAdapter):
    """Every transaction reads one snapshot. Both drivers bind an aware datetime as TIMESTAMPTZ."""

    @classmethod
    @override
    def get_driver_requirements(cls, url: URL) -> str:
        driver = "redshift-connector" if url.drivername.endswith("+redshift_connector") else "psycopg2-binary"
        return f"sqlalchemy-redshift {driver}"

    @override
    def begin_snapshot(self, connection: Connection, is_timed_out: Callable[[], bool]) -> None:
        # redshift_connector prepares every statement, so they cannot be joined with semicolons.
        connection.exec_driver_sql("SET TRANSACTION READ ONLY")
        connection.exec_driver_sql("SET timezone TO 'UTC'")
        connection.exec_driver_sql(f"SET statement_timeout TO {self._timeout_milliseconds}")
