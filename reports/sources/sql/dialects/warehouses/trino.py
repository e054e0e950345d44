"""The adapter for Trino."""

import json
from collections.abc import Callable, Sequence
from typing import Any, override

from sqlalchemy import URL, Connection, Engine

from reports.models.columns import ColumnType
from reports.sources.sql.dialects.base import DialectAdapter

_COLUMN_TYPES_BY_NAME = {"varchar": ColumnType.TEXT, "char": ColumnType.TEXT, "decimal": ColumnType.DECIMAL}


class TrinoAdapter(DialectAdapter):
    @classmethod
    @override
    def get_driver_requirements(cls, url: URL) -> str:
        return "trino"

    @property
    @override
    def error_classes(self) -> tuple[type[Exception], ...]:
        from trino.exceptions import Error, HttpError

        return (Error, HttpError, OSError)  # the exceptions of `requests` derive from OSError

    @override
    def begin_snapshot(self, connection: Connection, is_timed_out: Callable[[], bool]) -> None:
        """Do nothing: the client starts the transaction, and sends the settings with each request."""

    @override
    def _get_column_type(self, column_description: Sequence[Any]) -> ColumnType | None:
        """The type code is the type's name with its arguments, such as `decimal(10, 2)`."""
        return _COLUMN_TYPES_BY_NAME.get(str(column_description[1]).partition("(")[0])

    @override
    def _create_engine(self, url: URL) -> Engine:
        from trino.transaction import IsolationLevel

        session_properties = {
            **json.loads(str(url.query.get("session_properties", "{}"))),
            "query_max_run_time": f"{self._timeout_milliseconds}ms",
        }
        return self._create_pooled_engine(
            url,
            connect_args={
                "timezone": "UTC",  # the default is the host's zone
                "session_properties": session_properties,
                # At any level but AUTOCOMMIT the client sends a plain START TRANSACTION, and connectors set the level.
                "isolation_level": IsolationLevel.READ_UNCOMMITTED,
            },
        )
