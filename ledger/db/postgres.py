"""The PostgreSQL dialect."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any
from zlib import crc32

from sqlalchemy import (
    URL,
    BigInteger,
    ClauseElement,
    Connection,
    Table,
    create_engine,
    event,
    func,
    inspect,
    select,
    text,
    true,
)
from sqlalchemy.dialects import postgresql
from sqlalchemy.exc import DBAPIError
from sqlalchemy.schema import CreateSchema

from ledger.db.dialect import STORAGE_PROBE_BYTES, Dialect, ErrorCategory, get_driver_connection

if TYPE_CHECKING:
    from ledger.db.postgres_async import AsyncSession

_SCHEMA = "reportfan"
_NOTIFICATION_CHANNEL = "reportfan"  # the SQL function `emit` notifies it too
_LISTEN_INTERVAL_SECONDS = 1
_DEFAULT_CONNECTION_OPTIONS = {
    "application_name": "reportfan",
    "connect_timeout": 10,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 15_000,
}

# Keyed by SQLSTATE or by its class (the first two characters). Any other error is permanent.
_CATEGORY_BY_SQLSTATE = {
    "08": ErrorCategory.TRANSIENT,  # connection_exception
    "21": ErrorCategory.INVALID_STATEMENT,  # cardinality_violation
    "22": ErrorCategory.INVALID_STATEMENT,  # data_exception
    "23": ErrorCategory.INVALID_STATEMENT,  # integrity_constraint_violation
    "25006": ErrorCategory.TRANSIENT,  # read_only_sql_transaction: a standby during failover
    "25P03": ErrorCategory.TRANSIENT,  # idle_in_transaction_session_timeout
    "25P04": ErrorCategory.TRANSIENT,  # transaction_timeout
    "40": ErrorCategory.TRANSIENT,  # transaction_rollback
    "40P01": ErrorCategory.DEADLOCK,
    "42501": ErrorCategory.PERMISSION_DENIED,
    "53": ErrorCategory.TRANSIENT,  # insufficient_resources: disk, memory or connections
    "53400": ErrorCategory.PERMANENT,  # configuration_limit_exceeded
    "55": ErrorCategory.TRANSIENT,  # object_not_in_prerequisite_state: a lock timeout, or recovery in progress
    "57": ErrorCategory.TRANSIENT,  # operator_intervention: a shutdown, a cancellation or a statement timeout
    "58000": ErrorCategory.TRANSIENT,  # system_error
    "58030": ErrorCategory.TRANSIENT,  # io_error
}

# Writers reach every row through an index, but their tables vary between empty and millions of rows, so the planner's
# statistics are often wrong. These plan types are therefore disabled for writes.
_NON_INDEX_PLAN_SETTINGS = ("enable_seqscan", "enable_bitmapscan", "enable_hashjoin", "enable_mergejoin")


def _build_planner_settings_sql(command: str, value: str) -> str:
    return "".join(f"{command} {setting} = {value}; " for setting in _NON_INDEX_PLAN_SETTINGS)


# Settings are LOCAL, so that PgBouncer may assign each transaction to a different session.
_TRANSACTION_SETUP_SQL = (
    f"SET LOCAL search_path = {_SCHEMA}; SET LOCAL jit = off; SET LOCAL plan_cache_mode = force_custom_plan; "
    "SELECT clock_timestamp()"
)
_BEGIN_READ_SQL = (
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; "
    f"{_build_planner_settings_sql('SET LOCAL', 'on')}{_TRANSACTION_SETUP_SQL}"
)
# The idle timeout releases the locks of a writer that is suspended or disconnected.
_BEGIN_WRITE_SQL = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '10s'; "
    f"{_build_planner_settings_sql('SET LOCAL', 'off')}{_TRANSACTION_SETUP_SQL}"
)
_DEDICATED_SESSION_SQL = (
    f"{_build_planner_settings_sql('SET', 'off')}SET jit = off; SET plan_cache_mode = force_generic_plan"
)
# From PostgreSQL 16, the creator of a role is a member of it, but may lack the SET option.
_ASSUME_OWNER_ROLE_SQL = f"""
    SELECT set_config('role', pg_get_userbyid(owner), true)
      FROM coalesce(
        (SELECT relowner FROM pg_class WHERE oid = to_regclass('{_SCHEMA}.identity')),
        (SELECT nspowner FROM pg_namespace WHERE nspname = '{_SCHEMA}')
      ) AS owner
     WHERE pg_has_role(
        owner, CASE WHEN current_setting('server_version_num')::int < 160000 THEN 'MEMBER' ELSE 'SET' END
     )
"""
# A function's result that exceeds `work_mem` is written to a temporary file. That needs no privilege and writes no WAL.
_PROBE_STORAGE_SQL = (
    "SET LOCAL work_mem = '64kB'; "
    f"SELECT count(*) FROM unnest(array_fill(repeat('x', 1024), ARRAY[{STORAGE_PROBE_BYTES // 1024}]))"
)


@dataclass(frozen=True, slots=True, kw_only=True)
class _BulkStatements:
    insert_sql: str
    copy_sql: str
    column_types: list[str]


class PostgresDialect:
    file: Path | None = None
    schema: str | None = _SCHEMA
    poll_interval_seconds = 0.25
    has_single_writer = False
    does_upgrade_change_origin = False

    def __init__(self, url: URL) -> None:
        self.display_name = url.difference_update_query(["password", "sslpassword"]).render_as_string()
        options = {name: value for name, value in _DEFAULT_CONNECTION_OPTIONS.items() if name not in url.query}
        self.engine = create_engine(
            url.set(drivername="postgresql+psycopg"),
            isolation_level="AUTOCOMMIT",
            connect_args={"prepare_threshold": None} | options,
            execution_options={"schema_translate_map": {None: _SCHEMA}},
            hide_parameters=True,
            pool_size=8,
            max_overflow=16,
            pool_use_lifo=True,
            pool_reset_on_return=None,  # a connection is either committed or closed before it returns to the pool
            use_native_hstore=False,
        )
        event.listen(self.engine, "connect", _configure_connection)
        event.listen(self.engine, "do_execute", _execute_statement)
        self._get_bulk_statements = cache(self._build_bulk_statements)
        self._idle_sessions: list[AsyncSession] = []

    def classify_error(self, error: BaseException) -> ErrorCategory:
        if sqlstate := getattr(error, "sqlstate", None):
            class_category = _CATEGORY_BY_SQLSTATE.get(sqlstate[:2], ErrorCategory.PERMANENT)
            return _CATEGORY_BY_SQLSTATE.get(sqlstate, class_category)
        # Errors detected by the client, which include every failure to connect, have no SQLSTATE.
        if str(error).startswith("invalid connection option"):
            return ErrorCategory.INVALID_URL_OPTION
        driver = self.engine.dialect.loaded_dbapi
        if isinstance(error, (driver.OperationalError, driver.InterfaceError)):
            return ErrorCategory.TRANSIENT
        return ErrorCategory.INVALID_STATEMENT

    def is_database_missing(self) -> bool:
        return False

    def create_database(self) -> None:
        """Do nothing: an administrator creates the database."""

    def create_schema(self, connection: Connection) -> None:
        if not inspect(connection).has_schema(_SCHEMA):  # IF NOT EXISTS would need the CREATE privilege either way
            connection.execute(CreateSchema(_SCHEMA))

    def assume_owner_role(self, connection: Connection) -> None:
        connection.exec_driver_sql(_ASSUME_OWNER_ROLE_SQL)

    def begin_transaction(self, connection: Connection, *, write: bool) -> datetime:
        cursor = get_driver_connection(connection).execute(
            _BEGIN_WRITE_SQL if write else _BEGIN_READ_SQL, prepare=False
        )
        now: datetime = cursor.set_result(-1).fetchone()[0]
        return now.astimezone(UTC)

    def has_written(self, connection: Connection) -> bool:
        cursor = get_driver_connection(connection).execute("SELECT pg_current_xact_id_if_assigned()")
        return cursor.fetchone()[0] is not None

    async def execute_pair(
        self, first: ClauseElement, second: ClauseElement, parameters: Mapping[str, str | int]
    ) -> tuple[Any, list[Any]]:
        sql, parameter_names = _compile_pair(first, second)
        idle_sessions = self._idle_sessions
        try:
            session = idle_sessions.pop()
        except IndexError:
            session = await asyncio.to_thread(self._open_async_session)
        try:
            rows = await session.fetch_rows(sql, [parameters[name] for name in parameter_names])
        except BaseException:
            session.close()
            raise
        if idle_sessions is self._idle_sessions:
            idle_sessions.append(session)
        else:  # after a failover, it must not stay on the former primary while transactions go to the new one
            session.close()
        return rows[0][0] if rows else None, [row[1:] for row in rows if row[1] is not None]

    def probe_storage(self, connection: Connection) -> None:
        get_driver_connection(connection).execute(_PROBE_STORAGE_SQL, prepare=False)

    def disable_idle_timeout(self, connection: Connection) -> None:
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")

    def bulk_insert(
        self, connection: Connection, table: Table, columns: Sequence[str], rows: Iterable[Sequence[Any]]
    ) -> None:
        statements = self._get_bulk_statements(table, tuple(columns))
        rows = list(rows)
        if len(rows) == 1:  # COPY takes two more round trips
            get_driver_connection(connection).execute(statements.insert_sql, rows[0])
            return
        with get_driver_connection(connection).cursor().copy(statements.copy_sql) as stream:
            stream.set_types(statements.column_types)
            for row in rows:
                stream.write_row(row)

    def acquire_lock(self, connection: Connection, name: str) -> None:
        lock_id = crc32(_SCHEMA.encode()) << 31 ^ crc32(name.encode())
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({lock_id})")

    def lock_table(self, connection: Connection, table: Table) -> None:
        connection.exec_driver_sql(f"LOCK TABLE {table.name} IN SHARE ROW EXCLUSIVE MODE")

    def notify_listeners(self, connection: Connection) -> None:
        connection.exec_driver_sql(f"NOTIFY {_NOTIFICATION_CHANNEL}")

    def listen_for_notifications(self, on_notification: Callable[[], None], stop: Event) -> None:
        while not stop.is_set():
            with suppress(DBAPIError, self.engine.dialect.loaded_dbapi.Error), self.engine.connect() as connection:
                listener = get_driver_connection(connection)
                connection.detach()
                listener.execute(f"LISTEN {_NOTIFICATION_CHANNEL}")
                while not stop.is_set():
                    for _ in listener.notifies(timeout=_LISTEN_INTERVAL_SECONDS):
                        on_notification()
            stop.wait(_LISTEN_INTERVAL_SECONDS)

    def get_uptime(self, connection: Connection) -> timedelta:
        uptime: timedelta = connection.exec_driver_sql("SELECT now() - pg_postmaster_start_time()").scalar_one()
        return uptime

    def get_sequence_value(self, connection: Connection, table: Table) -> int:
        sequence_name = _get_sequence_name(connection, table)
        last_value: int = connection.exec_driver_sql(f"SELECT last_value FROM {sequence_name}").scalar_one()
        return last_value

    def set_sequence_value(self, connection: Connection, table: Table, last_id: int) -> None:
        if last_id:  # 0 is below the sequence's minimum
            sequence = text(f"'{_get_sequence_name(connection, table)}'")
            connection.execute(select(func.setval(sequence, last_id, type_=BigInteger())))

    def regenerate_origin(self, connection: Connection) -> None:
        """Do nothing: a copy already differs in its cluster id, an object id or its timeline."""

    def wipe_free_space(self, on_rewritten: Callable[[], None]) -> str | None:
        """Do nothing: the server's files are the administrator's responsibility."""
        return None

    def can_transfer_to(self, target: Dialect) -> bool:
        return False

    def reject_writes(self, connection: Connection, tables: Iterable[Table]) -> None:
        raise NotImplementedError(f"The PostgreSQL ledger {self.display_name} cannot be the source of a transfer.")

    def close_connections(self) -> None:
        self.engine.dispose()
        idle_sessions, self._idle_sessions = self._idle_sessions, []
        with suppress(IndexError):  # another thread may take a session meanwhile
            while True:
                idle_sessions.pop().close()

    def _open_async_session(self) -> AsyncSession:
        from ledger.db.postgres_async import AsyncSession  # psycopg is slow to import, and SQLite does not need it

        pooled_connection: Any = self.engine.raw_connection()
        session = AsyncSession(pooled_connection.driver_connection)
        pooled_connection.detach()
        return session

    def _build_bulk_statements(self, table: Table, columns: tuple[str, ...]) -> _BulkStatements:
        target = "{} ({})".format(table.name, ", ".join(f'"{name}"' for name in columns))
        column_types = [
            table.c[name].type.compile(self.engine.dialect).lower().split(" collate")[0] for name in columns
        ]
        placeholders = ", ".join(f"CAST(%s AS {column_type})" for column_type in column_types)
        return _BulkStatements(
            insert_sql=f"INSERT INTO {target} VALUES ({placeholders})",
            copy_sql=f"COPY {target} FROM STDIN (FORMAT BINARY)",
            column_types=column_types,
        )


@cache
def _compile_pair(first: Any, second: Any) -> tuple[str, list[str]]:
    """Return one query that runs both statements, and the parameter name of each of its numbered placeholders."""
    first_result, second_result = first.cte("first"), second.cte("second")
    query = select(first_result, second_result).outerjoin_from(first_result, second_result, true())
    compiled = query.compile(
        dialect=postgresql.dialect(paramstyle="numeric_dollar"),  # type: ignore[no-untyped-call]
        schema_translate_map={None: _SCHEMA},
        render_schema_translate=True,
    )
    return str(compiled), compiled.positiontup or []


def _configure_connection(driver_connection: Any, _pool_entry: object) -> None:
    """Enable prepared statements if the connection has a dedicated session. A pooler reports a fake process id."""
    driver_connection.autocommit = True
    if driver_connection.execute("SELECT pg_backend_pid()").fetchone()[0] == driver_connection.info.backend_pid:
        driver_connection.execute(_DEDICATED_SESSION_SQL)
        driver_connection.prepare_threshold = 2


def _execute_statement(cursor: Any, sql: str, parameters: object, context: Any) -> bool:
    """Execute `sql`. The execution option `binary_results` selects the binary format, which halves a bytea's size."""
    cursor.execute(sql, parameters, binary=context is not None and context.execution_options.get("binary_results"))
    return True  # tells SQLAlchemy that the statement has been executed


def _get_sequence_name(connection: Connection, table: Table) -> str:
    [id_column] = table.primary_key
    name: str = connection.execute(select(func.pg_get_serial_sequence(table.name, id_column.name))).scalar_one()
    return name
