"""The adapter for ClickHouse, through its makers' driver, clickhouse-connect."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from datetime import UTC, date, datetime
from itertools import batched, starmap, zip_longest
from typing import Any, override

from sqlalchemy import URL, Connection, Engine

from reports.models.columns import ColumnType
from reports.sources.base import ROW_BATCH_SIZE, Column
from reports.sources.sql.dialects.base import SOCKET_TIMEOUT_MARGIN_SECONDS, DialectAdapter, RowStream

_COLUMN_TYPES_BY_NAME = {"String": ColumnType.TEXT, "Decimal": ColumnType.DECIMAL}


class ClickhouseAdapter(DialectAdapter):
    """ClickHouse has no transactions, so each query sees its own snapshot and carries its own settings."""

    # The driver sends a string, which the server would parse in the zone of the column that it is compared with.
    _PLACEHOLDER_TEMPLATES = {datetime: "toDateTime64({}, 6, 'UTC')", date: "toDate({})"}

    @classmethod
    @override
    def get_driver_requirements(cls, url: URL) -> str:
        return "clickhouse-connect"

    @property
    @override
    def error_classes(self) -> tuple[type[Exception], ...]:
        from clickhouse_connect.driver.exceptions import ClickHouseError

        return (ClickHouseError,)

    @override
    def begin_snapshot(self, connection: Connection, is_timed_out: Callable[[], bool]) -> None:
        """Do nothing: there is no session state."""

    @override
    def stream_rows(
        self, connection: Connection, sql: str, parameters: Mapping[str, object], query_index: int, cleanup: ExitStack
    ) -> RowStream:
        """Use the client's streaming interface, because the DBAPI cursor loads the whole result."""
        driver_connection: Any = connection.connection.driver_connection
        client = driver_connection.client
        # As text, a datetime keeps its microseconds and is not converted to the server's zone.
        values = {
            name: value.astimezone(UTC).replace(tzinfo=None).isoformat(" ") if isinstance(value, datetime) else value
            for name, value in parameters.items()
        }
        statement = self._compile_statement(sql, parameters).string
        if not values:  # the driver then skips the formatting that unescapes percent signs
            statement = statement.replace("%%", "%")
        settings = self._get_query_settings(client.server_settings)

        stream = cleanup.enter_context(client.query_rows_stream(statement, values, settings=settings, query_tz=UTC))
        column_names = stream.source.column_names
        if not column_names:  # an empty result has no header
            description = client.query(f"DESCRIBE ({statement}\n)", values, settings=settings)
            column_names = [row[0] for row in description.result_rows]
        batches = map(list, batched(map(tuple, stream), ROW_BATCH_SIZE, strict=False))
        column_types = (_COLUMN_TYPES_BY_NAME.get(item.base_type) for item in stream.source.column_types)
        return RowStream(schema=list(starmap(Column, zip_longest(column_names, column_types))), batches=batches)

    def _get_query_settings(self, server_settings: Mapping[str, Any]) -> dict[str, object]:
        """Return the settings that the account may change. With `readonly = 1`, sending any would be an error."""
        settings = {
            "session_timezone": "UTC",
            "max_execution_time": self._timeout_whole_seconds,
            # The alternative, `break`, returns a partial result without an error.
            **dict.fromkeys(("timeout_overflow_mode", "read_overflow_mode", "result_overflow_mode"), "throw"),
            "readonly": 2,  # no writes, but a query may have a SETTINGS clause
        }
        return {
            name: value
            for name, value in settings.items()
            if name in server_settings and not server_settings[name].readonly
        }

    @override
    def _create_engine(self, url: URL) -> Engine:
        return self._create_pooled_engine(
            url.set(drivername="clickhousedb"),
            connect_args={
                "tz_mode": "aware",
                "autogenerate_session_id": False,  # an abandoned stream would keep its server session locked
                "send_receive_timeout": self._timeout_whole_seconds + SOCKET_TIMEOUT_MARGIN_SECONDS,
            },
        )
