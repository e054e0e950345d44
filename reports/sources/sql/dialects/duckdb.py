"""The adapter for DuckDB, which also reads Parquet, CSV and JSON files."""

import atexit
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, override
from uuid import NAMESPACE_URL, uuid4, uuid5

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine
from sqlalchemy.dialects import registry
from sqlalchemy.engine.default import DefaultDialect

from reports.sources.base import Column
from reports.sources.sql.dialects.base import DialectAdapter, RowStream, UnsupportedQueryError
from reports.sources.sql.dialects.duckdb_values import fetch_batches, get_column_type

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_FILE_NAME_PATTERN = re.compile(r"""'[^']*'|"[^"]*"|\w+(?:\.\w+)+""")


class DuckdbDialect(DefaultDialect):
    """Lets SQLAlchemy open connections and compile placeholders. DuckDB's makers publish no dialect."""

    name = "duckdb"
    supports_statement_cache = True

    @classmethod
    @override
    def import_dbapi(cls) -> Any:
        return import_module("duckdb")

    @override
    def do_rollback(self, dbapi_connection: Any) -> None:
        """Do nothing: a connection is never reused, and closing it ends its transaction."""


registry.register("duckdb.reportfan", __name__, DuckdbDialect.__name__)


class DuckdbAdapter(DialectAdapter):
    """Uses the driver's connection directly, because each DuckDB cursor is a separate session."""

    @classmethod
    @override
    def get_driver_requirements(cls, url: URL) -> str:
        return "'reportfan[duckdb]'"

    @override
    def begin_snapshot(self, connection: Connection, is_timed_out: Callable[[], bool]) -> None:
        session = _get_session(connection)
        session.execute("SET file_search_path = ?", [str(_resolve_search_path(self._project_root.absolute()))])
        session.execute(
            "SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET enable_progress_bar = false; "
            f"SET python_enable_replacements = false; SET max_execution_time = {self._timeout_milliseconds}; BEGIN"
        )

    @override
    def stream_rows(
        self, connection: Connection, sql: str, parameters: Mapping[str, object], query_index: int, cleanup: ExitStack
    ) -> RowStream:
        session = _get_session(connection)
        statement = self._compile_statement(sql, parameters)
        _require_select(session, statement.string)
        _reject_shadowed_files(statement.string, self._project_root)
        arguments = [parameters[name] for name in statement.positiontup or ()]
        session.execute(statement.string, arguments)
        schema = [Column(name, get_column_type(duckdb_type)) for name, duckdb_type, *_ in session.description]
        return RowStream(schema=schema, batches=fetch_batches(session, statement.string, arguments))

    @override
    def _create_engine(self, url: URL) -> Engine:
        import duckdb

        path = None if url.database in (None, "", ":memory:") else (self._project_root / str(url.database)).resolve()

        def connect() -> DuckDBPyConnection:
            # Connections to one file share a database instance, and must pass equal options. Others share nothing.
            instance_id = uuid5(NAMESPACE_URL, path.as_uri()) if path else uuid4()
            options: dict[str, Any] = {
                "temp_directory": str(_create_temporary_directory() / instance_id.hex),
                **url.query,
                "autoinstall_known_extensions": False,
            }
            return duckdb.connect(path or ":memory:", read_only=path is not None, config=options)

        # A pooled connection would hold the file's lock between runs, and block the process that writes the file.
        return create_engine("duckdb+reportfan://", creator=connect, poolclass=NullPool)


def _get_session(connection: Connection) -> DuckDBPyConnection:
    session: DuckDBPyConnection | None = connection.connection.driver_connection
    assert session is not None
    return session


def _require_select(session: DuckDBPyConnection, sql: str) -> None:
    """Raise `UnsupportedQueryError` unless `sql` only reads. Read-only mode would still allow COPY and INSTALL."""
    statement_types = {statement.type.name for statement in session.extract_statements(sql)}
    if statement_types == {"MULTI"}:  # any statement that contains PIVOT; only a query is valid as a subquery
        session.extract_statements(f"FROM ({sql}\n)")
    elif statement_types != {"SELECT"}:
        raise UnsupportedQueryError("a DuckDB source is read-only, and this statement is not a SELECT.")


def _reject_shadowed_files(sql: str, project_root: Path) -> None:
    """Raise `UnsupportedQueryError` if DuckDB would read a file of the working directory, which it searches first."""
    for match in _FILE_NAME_PATTERN.finditer(sql):
        name = match[0].strip("'\"")
        if "." in name and Path(name).is_file() and Path(name).resolve() != (project_root / name).resolve():
            raise UnsupportedQueryError(
                f"DuckDB would read {Path(name).absolute()} in place of the project's {name}. "
                "Run reportfan in another directory, or write an absolute path."
            )


@cache
def _resolve_search_path(project_root: Path) -> Path:
    """Return a path to `project_root` that has no comma, which DuckDB would read as a separator."""
    if "," not in str(project_root):
        return project_root
    link = _create_temporary_directory() / uuid4().hex
    link.symlink_to(project_root)
    return link


@cache
def _create_temporary_directory() -> Path:
    """Return this process's private directory. DuckDB's default for spilled rows may be read-only or shared."""
    directory = tempfile.mkdtemp(prefix="reportfan-duckdb-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)
