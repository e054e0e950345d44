"""The `DataSource` for the databases of `[sources]`: connection pools, snapshots, timeouts and error messages."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, override

from msgspec import Struct
from sqlalchemy import URL, Connection, make_url
from sqlalchemy.exc import ArgumentError, NoSuchModuleError, SQLAlchemyError, StatementError

from config.settings import Settings, SourceSettings
from core.errors import DataError, DataNotReadyError
from reports.sources.base import DataSource, ReadRequest, SourceRow, SourceTable, find_duplicate_name
from reports.sources.sql.dialects.base import (
    DialectAdapter,
    Execution,
    InvalidSourceError,
    RowStream,
    UnsupportedQueryError,
    close_ignoring_errors,
)
from reports.sources.sql.dialects.registry import get_adapter_class
from reports.sources.sql.query import SqlQuery, find_line_number, get_dialect

if TYPE_CHECKING:
    from reports.sources.sql.time_zones.planner import TimeZonePlanner

_ERROR_LINE_PATTERN = re.compile(r"^LINE (\d+):|at line (\d+)", re.MULTILINE)
# SQLite reports no line number, and MySQL only for syntax errors, but both quote the offending token.
_ERROR_TOKEN_PATTERN = re.compile(r"""near "(.+)"|(?:no such \w+: "?|column name: "?|Unknown column ')([\w.]+)""")
# In the message of a failed cast: quoted text, which may be cut off at a line break, or a number after `value`.
_ERROR_VALUE_PATTERN = re.compile(r"""(?<!\w)(["'])(.*)\1|(?<!\w)["'](.*)|(?<=value )(-?\d[\d.]*)""")


class Database(Struct, frozen=True, kw_only=True):
    """What all sessions of one entry of `[sources]` share."""

    adapter: DialectAdapter
    dialect: str  # sqlglot's name
    planner: TimeZonePlanner


class _TenantQuery(Struct, frozen=True, kw_only=True):
    """An execution of `query` for one tenant."""

    source_name: str
    query: SqlQuery
    dialect: str
    execution: Execution

    def build_execution(self, tenant_id: str) -> Execution:
        parameters = self.query.get_statement(self.dialect).parameters
        tenant_values = {parameter.placeholder: tenant_id for parameter in parameters if parameter.name == "tenant"}
        return Execution(self.execution.sql, {**self.execution.parameters, **tenant_values})


class SqlSource(DataSource[SqlQuery]):
    def __init__(self, settings: Settings, project_root: Path) -> None:
        super().__init__(settings, project_root)
        self._databases: dict[tuple[str, str], Database] = {}  # by URL and time zone
        self._lock = Lock()

    @override
    @contextmanager
    def open_session(self) -> Iterator[SqlSession]:
        with ExitStack() as session_cleanup, ExitStack() as query_cleanup:
            yield SqlSession(self, session_cleanup=session_cleanup, query_cleanup=query_cleanup)

    @override
    def close(self) -> None:
        for database in self._databases.values():
            database.adapter.engine.dispose()

    def get_database(self, source_name: str) -> Database:
        """Return the database at the source's current URL. Raise `DataError` if the URL is missing or unusable."""
        if source_name not in self.settings.sources:
            raise DataError(f"[sources] has no {source_name!r}.")
        source = self.settings.sources[source_name]
        url = source.url.get_secret_value()
        with self._lock:
            if (url, source.timezone) not in self._databases:
                self._databases[url, source.timezone] = self._create_database(source_name, url, source)
            return self._databases[url, source.timezone]

    def _create_database(self, source_name: str, url: str, source: SourceSettings) -> Database:
        from reports.sources.sql.time_zones.planner import TimeZonePlanner  # imports sqlglot

        adapter, dialect = self._create_adapter(source_name, url), get_dialect(source)
        planner = TimeZonePlanner(adapter, dialect=dialect, zone_name=source.timezone)
        return Database(adapter=adapter, dialect=dialect, planner=planner)

    def _create_adapter(self, source_name: str, url_text: str) -> DialectAdapter:
        pool_size = 2 * self.settings.scheduler.readers  # calendar runs and event runs have separate threads
        try:
            url = make_url(url_text)
            if "@" in (url.host or ""):
                raise InvalidSourceError("has an @ in its password. Write that as %40.")
            return get_adapter_class(url)(
                url, project_root=self.project_root, timeout_seconds=self.timeout_seconds, pool_size=pool_size
            )
        except InvalidSourceError as error:
            raise DataError(f"The source {source_name!r} {error}") from None
        except (ImportError, NoSuchModuleError) as error:
            raise DataError(f"The source {source_name!r} {_describe_missing_driver(url, error)}") from None
        except ArgumentError, ValueError:
            raise DataError(
                f"The source {source_name!r} is not a database URL such as postgresql://user@host/database."
            ) from None


class SqlSession:
    """Holds one read-only transaction for each database, started by the first query on that database."""

    def __init__(self, source: SqlSource, *, session_cleanup: ExitStack, query_cleanup: ExitStack) -> None:
        self._source = source
        self._session_cleanup = session_cleanup
        self._query_cleanup = query_cleanup
        self._databases: dict[str, Database] = {}
        self._connections: dict[str, Connection] = {}
        self._replicated_until: dict[str, datetime | None] = {}  # as of the start of each transaction
        self._query_counts: Counter[str] = Counter()
        self._query_deadline = 0.0
        self._tenant_queries: list[_TenantQuery] = []
        self._prefetched_streams: defaultdict[Hashable, list[RowStream]] = defaultdict(list)

    def read_table(self, query: SqlQuery, request: ReadRequest) -> SourceTable:
        source_name = request.source_name
        self._query_cleanup.close()
        self._query_deadline = time.monotonic() + self._source.timeout_seconds
        if source_name not in self._databases:
            self._databases[source_name] = self._source.get_database(source_name)
        database = self._databases[source_name]
        statement = query.get_statement(database.dialect)

        with self._translate_errors(source_name, query):
            connection = self._connections.get(source_name) or self._open_connection(source_name)
            self._require_complete_data(source_name, request.complete_until)
            execute = partial(self._execute_query, source_name, query)
            stream = database.planner.stream_rows(
                connection, statement, request, execute=execute, is_timed_out=self._is_timed_out
            )

        if (duplicate := find_duplicate_name(column.name.lower() for column in stream.schema)) is not None:
            raise DataError(
                f"{query.path} gives two columns called `{duplicate}`. Leave one out, or rename it with AS."
            )
        return SourceTable(
            path=query.path,
            schema=stream.schema,
            batches=self._enforce_timeout(stream.batches, source_name, query),
            select_line_number=find_line_number(statement.code, "select"),
        )

    def prefetch_tenants(self, tenant_ids: Collection[str]) -> bool:
        """Repeat the queries executed so far for each of `tenant_ids`, and keep the small results for `read_table`.

        Return False if there is none. After a `DataError`, the session is unusable.
        """
        self._query_cleanup.close()
        for source_name, connection in self._connections.items():
            queries = [query for query in self._tenant_queries if query.source_name == source_name]
            if executions := [query.build_execution(tenant_id) for tenant_id in tenant_ids for query in queries]:
                with self._translate_errors(source_name, queries[0].query):
                    streams = self._databases[source_name].adapter.fetch_small_results(connection, executions)
                for index, stream in streams.items():
                    self._prefetched_streams[_build_execution_key(source_name, executions[index])].append(stream)
        return bool(self._prefetched_streams)

    def _execute_query(
        self, source_name: str, query: SqlQuery, sql: str, parameters: Mapping[str, object]
    ) -> RowStream:
        execution = Execution(sql, parameters)
        if self._prefetched_streams and (
            streams := self._prefetched_streams.get(_build_execution_key(source_name, execution))
        ):
            return streams.pop()
        database = self._databases[source_name]
        stream = database.adapter.stream_rows(
            self._connections[source_name], sql, parameters, self._query_counts[source_name], self._query_cleanup
        )
        self._query_counts[source_name] += 1
        self._tenant_queries.append(
            _TenantQuery(source_name=source_name, query=query, dialect=database.dialect, execution=execution)
        )
        return stream

    def _open_connection(self, source_name: str) -> Connection:
        adapter = self._databases[source_name].adapter
        connection = self._connections[source_name] = adapter.engine.connect()
        self._session_cleanup.callback(close_ignoring_errors, connection)
        self._replicated_until[source_name] = adapter.fetch_replicated_until(connection)
        adapter.begin_snapshot(connection, self._is_timed_out)
        self._databases[source_name].planner.prepare_session(connection)
        return connection

    def _require_complete_data(self, source_name: str, complete_until: datetime | None) -> None:
        """Check each request, because the runs that share a session can have different periods."""
        replicated_until = self._replicated_until[source_name]
        if complete_until and replicated_until and replicated_until < complete_until:
            raise DataNotReadyError(
                f"The source {source_name!r} is a standby that has not replayed its primary up to "
                f"{complete_until:%Y-%m-%d %H:%M:%S %Z}."
            )

    def _is_timed_out(self) -> bool:
        return time.monotonic() > self._query_deadline

    def _enforce_timeout(
        self, batches: Iterator[list[SourceRow]], source_name: str, query: SqlQuery
    ) -> Iterator[list[SourceRow]]:
        """Apply the timeout to all batches together. A server's own timeout may apply to each fetch separately."""
        with self._translate_errors(source_name, query):
            for rows in batches:
                if self._is_timed_out():
                    raise TimeoutError
                yield rows

    @contextmanager
    def _translate_errors(self, source_name: str, query: SqlQuery) -> Iterator[None]:
        """Convert SQLAlchemy and driver errors into a `DataError` that names the source, or the file and line."""
        error_classes: tuple[type[Exception], ...] = (
            SQLAlchemyError,
            TimeoutError,
            *self._databases[source_name].adapter.error_classes,
        )
        try:
            yield
        except UnsupportedQueryError as error:
            raise DataError(f"{query.path}: {error}") from None
        except error_classes as error:
            cause = error.orig if isinstance(error, StatementError) and error.orig else error
            summary = _summarize_driver_error(cause)
            if source_name not in self._connections:
                raise DataError(f"The source {source_name!r} cannot be reached: {summary}") from error
            if self._is_timed_out():
                limit = f"{self._source.timeout_seconds:g} s (`scheduler.query_timeout`)"
                raise DataError(f"{query.path} timed out: it ran for longer than {limit}.") from error
            line_number = _find_error_line_number(cause, query.get_statement(self._databases[source_name].dialect).code)
            location = f"{query.path}, line {line_number}" if line_number else query.path
            if isinstance(
                cause, getattr(self._databases[source_name].adapter.engine.dialect.loaded_dbapi, "DataError", ())
            ):
                raise DataError(f"{location}: {_redact_values(summary, query)}") from None
            raise DataError(f"{location}: {summary}") from error


def _build_execution_key(source_name: str, execution: Execution) -> Hashable:
    """The values are compared by `repr`: an event's may be unhashable, and `1 == True`."""
    return source_name, execution.sql, repr(execution.parameters)


def _describe_missing_driver(url: URL, error: Exception) -> str:
    if not isinstance(error, ModuleNotFoundError | NoSuchModuleError):  # such as pyodbc without the ODBC library
        return f"has a driver for {url.drivername}:// that cannot be loaded: {error}"
    if requirements := get_adapter_class(url).get_driver_requirements(url):
        remedy = f"Install it beside reportfan: pip install {requirements}"
    else:
        remedy = "Install the package that SQLAlchemy's list of dialects names for it, beside reportfan."
    return f"has no driver for {url.drivername}://. {remedy}"


def _summarize_driver_error(error: BaseException) -> str:
    """Return the first line of the message, without the numeric code that MySQL's drivers add."""
    has_error_code = len(error.args) == 2 and isinstance(error.args[0], int)
    message = str(error.args[1] if has_error_code else error)
    return " ".join(message.partition("\n")[0].split())


def _redact_values(message: str, query: SqlQuery) -> str:
    """Remove cell content from `message`, which is logged. A name or a literal of the query itself is kept."""

    def redact_value(match: re.Match[str]) -> str:
        return match[0] if match[match.lastindex or 0] in query.text else "(a cell's value)"

    return _ERROR_VALUE_PATTERN.sub(redact_value, message)


def _find_error_line_number(error: BaseException, code: str) -> int | None:
    if match := _ERROR_LINE_PATTERN.search(str(error)):
        return int(match[1] or match[2])
    if match := _ERROR_TOKEN_PATTERN.search(_summarize_driver_error(error)):
        return find_line_number(code, match[1] or match[2])
    return None
