"""The adapter for Microsoft SQL Server and Azure SQL."""

from collections.abc import Callable
from datetime import date, datetime
from typing import Any, override

from sqlalchemy import URL, Connection, Engine

from reports.sources.sql.dialects.base import DialectAdapter, convert_to_naive_utc


class SqlServerAdapter(DialectAdapter):
    # There is no session zone, and pyodbc drops a datetime's offset. The cast gives naive UTC the offset +00:00.
    _PLACEHOLDER_TEMPLATES = {datetime: "CAST({} AS DATETIMEOFFSET)", date: "CAST({} AS DATE)"}

    @classmethod
    @override
    def get_driver_requirements(cls, url: URL) -> str:
        return {"mssql+pymssql": "pymssql", "mssql+mssqlpython": "mssql-python"}.get(url.drivername, "pyodbc")

    @override
    def begin_snapshot(self, connection: Connection, is_timed_out: Callable[[], bool]) -> None:
        """Use SNAPSHOT where the database allows it. The other consistent levels hold locks that block writers."""
        if connection.dialect.driver != "pymssql":
            driver_connection: Any = connection.connection.driver_connection
            driver_connection.timeout = self._timeout_whole_seconds
        snapshot_state = connection.exec_driver_sql(
            "SELECT snapshot_isolation_state FROM sys.databases WHERE name = DB_NAME()"
        ).scalar()
        connection.rollback()  # a transaction that has read data cannot change to SNAPSHOT
        connection.execution_options(isolation_level="SNAPSHOT" if snapshot_state == 1 else "READ COMMITTED")
        connection.exec_driver_sql("SET DEADLOCK_PRIORITY LOW")  # in a deadlock, the application's transaction wins

    @override
    def convert_parameter(self, value: object) -> object:
        return convert_to_naive_utc(value)

    @override
    def _create_engine(self, url: URL) -> Engine:
        # For the other drivers, this argument is the login timeout.
        arguments = {"timeout": self._timeout_whole_seconds} if url.get_driver_name() == "pymssql" else {}
        return self._create_pooled_engine(url, connect_args=arguments)
