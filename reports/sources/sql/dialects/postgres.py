"""The adapter for PostgreSQL."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from itertools import chain
from typing import TYPE_CHECKING, Any, override

from sqlalchemy import URL, Connection, Engine, text

from reports.models.conversion import parse_json
from reports.sources.base import ROW_BATCH_SIZE, Column, TextEquality
from reports.sources.sql.dialects.base import DialectAdapter, Execution, RowStream, prefetch_batches
from reports.sources.sql.dialects.postgres_standby import fetch_standby_status

if TYPE_CHECKING:
    from psycopg.pq.abc import PGresult

_SMALL_RESULT_ROW_LIMIT = 500
_SMALL_RESULT_TIMEOUT_MILLISECONDS = 500
_NARROW_BATCHES_PER_ROUND_TRIP = 4
_MAX_NARROW_ROW_BYTES = 500
_ROW_SAMPLING_STRIDE = 100
_FETCH_BATCH = Execution(f"FETCH {ROW_BATCH_SIZE} FROM reportfan_rows")
_FETCH_SMALL_RESULT = Execution(f"FETCH {_SMALL_RESULT_ROW_LIMIT} FROM reportfan_small")
_CLOSE_SMALL_RESULT = Execution("CLOSE reportfan_small")


class PostgresAdapter(DialectAdapter):
    # A URL copied from an application names that application's driver. The bundled psycopg serves them all.
    _REPLACED_DRIVERS = frozenset({"", "psycopg", "psycopg_async", "psycopg2", "psycopg2cffi", "pg8000", "asyncpg"})
    _DEFAULT_CONNECT_ARGUMENTS = {"connect_timeout": 10, "keepalives_idle": 30, "tcp_user_timeout": 60_000}
    _EQUALITIES_BY_OID: Mapping[int, TextEquality] = {1042: TextEquality.IGNORE_PADDING, 2950: TextEquality.UUID}
    _FIRST_EXTENSION_OID = 16384
    # Behind a connection pooler, the server of a connection can change.
    _PRIMARY_CACHE_SECONDS = 5

    @override
    def fetch_replicated_until(self, connection: Connection) -> datetime | None:
        if time.monotonic() < connection.info.get("is_primary_until", 0):
            return None
        with connection.begin():
            status = fetch_standby_status(connection)
        if status is None:
            connection.info["is_primary_until"] = time.monotonic() + self._PRIMARY_CACHE_SECONDS
            return None
        return status.replayed_until

    @override
    def begin_snapshot(self, connection: Connection, is_timed_out: Callable[[], bool]) -> None:
        # psycopg is in autocommit mode, because its own BEGIN would take a round trip.
        command = "BEGIN" if self.engine.dialect.driver == "psycopg" else "SET TRANSACTION"
        connection.exec_driver_sql(
            f"{command} ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL TIME ZONE 'UTC'; "
            f"SET LOCAL statement_timeout = {self._timeout_milliseconds}; SET LOCAL cursor_tuple_fraction = 1"
        )

    @override
    @contextmanager
    def isolate_errors(self, connection: Connection, is_timed_out: Callable[[], bool]) -> Iterator[Connection]:
        # Not `begin_nested`: it would release the savepoint after an error that the caller has handled.
        connection.exec_driver_sql("SAVEPOINT reportfan_isolated")
        yield connection
        connection.exec_driver_sql("ROLLBACK TO reportfan_isolated; RELEASE reportfan_isolated")

    @override
    def convert_parameter(self, value: object) -> object:
        return value

    @override
    def stream_rows(
        self, connection: Connection, sql: str, parameters: Mapping[str, object], query_index: int, cleanup: ExitStack
    ) -> RowStream:
        """Use an explicit cursor: a small result then takes one round trip, where SQLAlchemy's streaming takes six."""
        if self.engine.dialect.driver != "psycopg":
            return super().stream_rows(connection, sql, parameters, query_index, cleanup)

        # An open cursor holds its query's memory on the server. The last one is closed with the transaction.
        executions = [Execution("CLOSE reportfan_rows")] if query_index else []
        executions += Execution(f"DECLARE reportfan_rows NO SCROLL CURSOR FOR {sql}", parameters), _FETCH_BATCH
        first_batch = _execute_pipeline(connection, executions)[-1]
        fetches = [_FETCH_BATCH] * (_NARROW_BATCHES_PER_ROUND_TRIP if _has_many_narrow_rows(first_batch) else 1)
        batch_groups = prefetch_batches(
            [first_batch], lambda: _execute_pipeline(connection, fetches), lambda batches: batches[-1].ntuples, cleanup
        )
        return self._build_row_stream(connection, first_batch, chain.from_iterable(batch_groups))

    @override
    def fetch_small_results(self, connection: Connection, executions: Sequence[Execution]) -> dict[int, RowStream]:
        if self.engine.dialect.driver != "psycopg":
            return {}
        # One tenant's slow query must not hold up the others, who then execute their own.
        timeout_milliseconds = min(_SMALL_RESULT_TIMEOUT_MILLISECONDS, self._timeout_milliseconds)
        pipeline = [Execution(f"SET LOCAL statement_timeout = {timeout_milliseconds}")]
        for execution in executions:
            declaration = Execution(
                f"DECLARE reportfan_small NO SCROLL CURSOR FOR {execution.sql}", execution.parameters
            )
            pipeline += declaration, _FETCH_SMALL_RESULT, _CLOSE_SMALL_RESULT
        pipeline.append(Execution(f"SET LOCAL statement_timeout = {self._timeout_milliseconds}"))
        return {
            index: self._build_row_stream(connection, result, [result])
            for index, result in enumerate(_execute_pipeline(connection, pipeline)[2::3])
            if result.ntuples < _SMALL_RESULT_ROW_LIMIT
        }

    def _build_row_stream(
        self, connection: Connection, first_batch: PGresult, batches: Iterable[PGresult]
    ) -> RowStream:
        from reports.sources.sql.dialects.postgres_values import build_row_loader, get_column_type

        driver_connection: Any = connection.connection.driver_connection
        encoding = driver_connection.info.encoding
        schema = [
            Column(
                (first_batch.fname(index) or b"").decode(encoding),
                get_column_type(first_batch.ftype(index), first_batch.fmod(index)),
                self._get_equality(connection, first_batch.ftype(index)),
            )
            for index in range(first_batch.nfields)
        ]
        load_rows = build_row_loader(driver_connection, first_batch)
        return RowStream(schema=schema, batches=filter(None, map(load_rows, batches)))

    def _get_equality(self, connection: Connection, type_oid: int) -> TextEquality:
        """Return the equality of a type. `citext` is an extension, so its OID differs between databases."""
        if type_oid < self._FIRST_EXTENSION_OID:
            return self._EQUALITIES_BY_OID.get(type_oid, TextEquality.EXACT)
        type_names = connection.info.setdefault("type_names", {})
        if type_oid not in type_names:
            statement = text("SELECT typname FROM pg_catalog.pg_type WHERE oid = :oid")
            type_names[type_oid] = connection.execute(statement, {"oid": type_oid}).scalar()
        return TextEquality.IGNORE_CASE if type_names[type_oid] == "citext" else TextEquality.EXACT

    @override
    def _create_engine(self, url: URL) -> Engine:
        if url.drivername.partition("+")[2] not in self._REPLACED_DRIVERS:
            return self._create_pooled_engine(url)
        defaults = {name: value for name, value in self._DEFAULT_CONNECT_ARGUMENTS.items() if name not in url.query}
        return self._create_pooled_engine(
            url.set(drivername="postgresql+psycopg"),
            connect_args={"autocommit": True, "prepare_threshold": None, **defaults},
            use_native_hstore=False,
            json_deserializer=parse_json,
        )


def _has_many_narrow_rows(batch: PGresult) -> bool:
    """Return True if `batch` is full, and a sample shows that several such batches would take little memory."""
    return batch.ntuples == ROW_BATCH_SIZE and all(
        sum(len(batch.get_value(row_index, index) or b"") for index in range(batch.nfields)) <= _MAX_NARROW_ROW_BYTES
        for row_index in range(0, ROW_BATCH_SIZE, _ROW_SAMPLING_STRIDE)
    )


def _execute_pipeline(connection: Connection, executions: Sequence[Execution]) -> list[PGresult]:
    from reports.sources.sql.dialects.postgres_pipeline import execute_pipeline  # psycopg is slow to import

    driver_connection: Any = connection.connection.driver_connection
    return execute_pipeline(driver_connection, executions)
