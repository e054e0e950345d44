"""The base class of dialect adapters, and the batch streaming that they share."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from itertools import chain, starmap, zip_longest
from pathlib import Path
from time import monotonic
from typing import Any

from msgspec import Struct
from sqlalchemy import URL, Connection, Dialect, Engine, QueuePool, Result, TextClause, create_engine, event, text
from sqlalchemy.exc import DisconnectionError, SQLAlchemyError
from sqlalchemy.pool import ConnectionPoolEntry
from sqlalchemy.sql.compiler import SQLCompiler

from core.errors import DataError
from reports.models.columns import ColumnType
from reports.sources.base import ROW_BATCH_SIZE, Column, SourceRow

SOCKET_TIMEOUT_MARGIN_SECONDS = 5  # lets a server report its own timeout before the socket times out

_MAX_UNCHECKED_IDLE_SECONDS = 0.02
_PLACEHOLDER_PATTERN = re.compile(r"(?<!\\):(\w+)")  # every other colon in a query is escaped


class InvalidSourceError(DataError):
    """A source's URL cannot be used. The message continues a sentence that starts with the source's name."""


class UnsupportedQueryError(DataError):
    """An adapter refuses a query. The session prefixes the message with the query's path."""


class RowStream(Struct, frozen=True, kw_only=True):
    schema: list[Column]
    batches: Iterator[list[SourceRow]]


class Execution(Struct, frozen=True):
    """A statement with the values of its placeholders."""

    sql: str
    parameters: Mapping[str, object] = {}


class DialectAdapter(ABC):
    """Reads one database. A subclass starts the transaction, and overrides what its driver does differently."""

    # The SQL around a placeholder, by the type of its value, for a driver that would send that value untyped.
    _PLACEHOLDER_TEMPLATES: Mapping[type, str] = {}

    def __init__(self, url: URL, *, project_root: Path, timeout_seconds: float, pool_size: int) -> None:
        self._project_root = project_root
        self._timeout_seconds = timeout_seconds
        # Both are rounded up, because 0 disables a timeout.
        self._timeout_whole_seconds = math.ceil(timeout_seconds)
        self._timeout_milliseconds = math.ceil(timeout_seconds * 1000)
        self._pool_size = pool_size
        self.engine = self._create_engine(url)

    @classmethod
    def get_driver_requirements(cls, url: URL) -> str | None:
        """Return the arguments of `pip install` that provide the driver for `url`, or None if they are unknown."""
        return None

    @property
    def error_classes(self) -> tuple[type[Exception], ...]:
        """The exceptions with which the driver reports a failed connection or query."""
        return (self.engine.dialect.loaded_dbapi.Error,)

    def fetch_replicated_until(self, connection: Connection) -> datetime | None:
        """Return the instant before which a replica has every commit, or None if the server cannot lag.

        It is called before `begin_snapshot`, and must leave no transaction open.
        """
        return None

    def get_data_version(self) -> object:
        """Return a value that is equal between calls only if the database has not changed, or None if it is unknown."""
        return None

    @abstractmethod
    def begin_snapshot(self, connection: Connection, is_timed_out: Callable[[], bool]) -> None:
        """Make the session as read-only and consistent as the database allows, in UTC and under the timeout.

        Nothing is ever committed. `is_timed_out` reports on the current query, for a database with no timeout setting.
        """

    @contextmanager
    def isolate_errors(self, connection: Connection, is_timed_out: Callable[[], bool]) -> Iterator[Connection]:
        """Yield a connection on which a statement may fail without aborting the snapshot of `connection`.

        A subclass should yield `connection` itself. Readers that each wait for a second connection deadlock if they
        hold all that a connection pooler allows.
        """
        with self.engine.connect() as separate_connection:
            self.begin_snapshot(separate_connection, is_timed_out)
            yield separate_connection

    def convert_parameter(self, value: object) -> object:
        """Return `value` as the driver must receive it. A datetime becomes aware UTC."""
        return value.astimezone(UTC) if isinstance(value, datetime) else value

    def stream_rows(
        self, connection: Connection, sql: str, parameters: Mapping[str, object], query_index: int, cleanup: ExitStack
    ) -> RowStream:
        """Execute `sql`, and return its rows in batches so that memory use is constant.

        `query_index` counts the transaction's queries from 0. The caller closes `cleanup` before the next query.
        """
        statement = self._build_statement(sql, parameters)
        result = connection.execute(statement, parameters, execution_options={"yield_per": ROW_BATCH_SIZE})
        cleanup.callback(close_ignoring_errors, result)
        description = () if result.cursor is None else result.cursor.description or ()
        self._check_description(description)

        def fetch_batch() -> list[SourceRow]:
            return list(map(tuple, result.fetchmany(ROW_BATCH_SIZE)))

        schema = list(starmap(Column, zip_longest(result.keys(), map(self._get_column_type, description))))
        # An unknown driver may return a short batch before the end, so only an empty one ends the stream.
        batches = chain(prefetch_batches(fetch_batch(), fetch_batch, len, cleanup), iter(fetch_batch, []))
        return RowStream(schema=schema, batches=filter(None, batches))

    def fetch_small_results(self, connection: Connection, executions: Sequence[Execution]) -> dict[int, RowStream]:
        """Perform `executions` in one round trip, if the driver can. Return the small results by index."""
        return {}

    def _build_statement(self, sql: str, parameters: Mapping[str, object]) -> TextClause:
        def apply_template(placeholder: re.Match[str]) -> str:
            return self._PLACEHOLDER_TEMPLATES.get(type(parameters.get(placeholder[1])), "{}").format(placeholder[0])

        return text(_PLACEHOLDER_PATTERN.sub(apply_template, sql))

    def _compile_statement(self, sql: str, parameters: Mapping[str, object]) -> SQLCompiler:
        """Return `sql` with the driver's style of placeholders, for an adapter that calls the driver directly."""
        return self._build_statement(sql, parameters).compile(self.engine)

    def _check_description(self, description: Sequence[Sequence[Any]]) -> None:  # noqa: B027 (optional to override)
        """Raise `UnsupportedQueryError` if the DBAPI `description` has a column that the driver would misread."""

    def _get_column_type(self, column_description: Sequence[Any]) -> ColumnType | None:
        """Return the type in an item of the DBAPI `description`, or None to infer it from the values' classes.

        Only two types cannot be inferred: text that resembles a timestamp, and a decimal that resembles a quotient.
        """
        driver, type_code = self.engine.dialect.loaded_dbapi, column_description[1]
        if type_code is None:
            return None
        if type_code == getattr(driver, "STRING", None):
            return ColumnType.TEXT
        is_number = type_code is Decimal or type_code == getattr(driver, "NUMBER", None)
        scale = column_description[5] if is_number else None
        return ColumnType.DECIMAL if isinstance(scale, int) and scale > 0 else None

    def _create_engine(self, url: URL) -> Engine:
        return self._create_pooled_engine(url)

    def _create_pooled_engine(self, url: URL, **options: Any) -> Engine:
        engine = create_engine(url, poolclass=QueuePool, pool_size=self._pool_size, hide_parameters=True, **options)
        event.listen(engine, "checkin", _record_checkin_time)
        event.listen(engine, "checkout", partial(_ping_idle_connection, engine.dialect))
        return engine


def _record_checkin_time(_driver_connection: object, pool_entry: ConnectionPoolEntry) -> None:
    pool_entry.info["checked_in_at"] = monotonic()


def _ping_idle_connection(
    dialect: Dialect, driver_connection: Any, pool_entry: ConnectionPoolEntry, _proxy: object
) -> None:
    """Make the pool replace a connection that broke while it was idle. One in constant use costs no round trip."""
    if monotonic() - pool_entry.info.get("checked_in_at", math.inf) > _MAX_UNCHECKED_IDLE_SECONDS:
        try:
            dialect.do_ping(driver_connection)
        except dialect.loaded_dbapi.Error as error:
            raise DisconnectionError from error


def convert_to_naive_utc(value: object) -> object:
    """Return a datetime in UTC without its offset, and any other value unchanged."""
    return value.astimezone(UTC).replace(tzinfo=None) if isinstance(value, datetime) else value


def close_ignoring_errors(resource: Connection | Result[Any]) -> None:
    """Close a resource whose connection may be broken, without masking the error that broke it."""
    with suppress(SQLAlchemyError):
        resource.close()


def prefetch_batches[T](
    batch: T, fetch_batch: Callable[[], T], count_rows: Callable[[T], int], cleanup: ExitStack
) -> Iterator[T]:
    """Yield `batch` and its successors, up to the first that is not full.

    A thread fetches the next batch while the caller processes the current one. That starts only with the second
    batch, because a condition query never reads beyond the first.
    """
    if count_rows(batch) == ROW_BATCH_SIZE:
        yield batch
        batch = fetch_batch()
    if count_rows(batch) == ROW_BATCH_SIZE:
        executor = cleanup.enter_context(ThreadPoolExecutor(max_workers=1, thread_name_prefix="source"))
        while count_rows(batch) == ROW_BATCH_SIZE:
            next_batch = executor.submit(fetch_batch)
            yield batch
            batch = next_batch.result()
    yield batch
