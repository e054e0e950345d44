"""Connections and transactions. A statement function takes a `Transaction`; `Ledger.read` or `write` runs it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Concatenate, Self, assert_never

from sqlalchemy import (
    ClauseElement,
    Connection,
    CursorResult,
    Executable,
    Integer,
    Table,
    literal_column,
    make_url,
    select,
)
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from core.errors import LedgerError, LedgerUnavailableError
from ledger.db.dialect import Dialect, ErrorCategory
from ledger.db.postgres import PostgresDialect
from ledger.db.sqlite import SqliteDialect

_MAX_DEADLOCK_RETRIES = 4
_SELECT_ONE = select(literal_column("1", Integer()).label("one"))


class _DeadlockError(LedgerUnavailableError):
    """The database rolled back the transaction to resolve a deadlock."""


@dataclass(frozen=True, slots=True)
class Transaction:
    """An open transaction. The methods that delegate to the dialect are documented in `Dialect`."""

    connection: Connection
    dialect: Dialect
    now: datetime  # the start of the transaction by the database's clock, truncated to milliseconds

    def execute(self, statement: Executable, /, **parameters: Any) -> CursorResult[*tuple[Any, ...]]:
        return self.connection.execute(statement, parameters)

    def fetch_all[T](self, row_factory: Callable[..., T], statement: Executable, /, **parameters: Any) -> list[T]:
        """Execute `statement`, and return `row_factory(*row)` for each row."""
        return [row_factory(*row) for row in self.execute(statement, **parameters).all()]

    def fetch_dict(self, statement: Executable, /, **parameters: Any) -> dict[Any, Any]:
        """Execute `statement`, and return the second column of each row, keyed by the first."""
        return {row[0]: row[1] for row in self.execute(statement, **parameters).all()}

    def bulk_insert(self, table: Table, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
        self.dialect.bulk_insert(self.connection, table, columns, rows)

    def acquire_lock(self, name: str) -> None:
        self.dialect.acquire_lock(self.connection, name)

    def lock_table(self, table: Table) -> None:
        self.dialect.lock_table(self.connection, table)

    def notify_listeners(self) -> None:
        self.dialect.notify_listeners(self.connection)


class Ledger:
    """A thread-safe pool of connections to one ledger. `ledger.db.schema` opens or creates a ledger.

    A transient database error is raised as `LedgerUnavailableError`, and a permanent one as `LedgerError`. A constraint
    violation or an invalid value is a defect of one statement, and propagates unchanged.
    """

    def __init__(self, url: str, *, clock_shift: timedelta = timedelta()) -> None:
        self.dialect = _create_dialect(url)
        self.clock_shift = clock_shift  # added to the database's time, so that the demo and tests can simulate days

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception_info: object) -> None:
        self.close()

    @property
    def file(self) -> Path | None:
        """The SQLite file, or None for PostgreSQL."""
        return self.dialect.file

    @property
    def name(self) -> str:
        """The ledger's path, or its URL without the password."""
        return self.dialect.display_name

    def read[**P, T](
        self, operation: Callable[Concatenate[Transaction, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `operation` on one consistent snapshot, and return its result."""
        with self._begin_transaction(write=False) as transaction:
            return operation(transaction, *args, **kwargs)

    def write[**P, T](
        self, operation: Callable[Concatenate[Transaction, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `operation`, commit, and return its result.

        `operation` is retried after a deadlock, so it must have no side effects outside the ledger.
        """
        for _ in range(_MAX_DEADLOCK_RETRIES):
            with suppress(_DeadlockError), self._begin_transaction(write=True) as transaction:
                return operation(transaction, *args, **kwargs)
        with self._begin_transaction(write=True) as transaction:
            return operation(transaction, *args, **kwargs)

    async def execute_pair(
        self, first: ClauseElement, second: ClauseElement, parameters: Mapping[str, str | int]
    ) -> tuple[Any, list[Any]]:
        """Commit two statements atomically. See `Dialect.execute_pair`."""
        with self._translate_errors():
            return await self.dialect.execute_pair(first, second, parameters)

    async def write_statement(self, statement: ClauseElement, /, **parameters: str | int) -> list[Any]:
        """Commit the idempotent `statement` in one round trip, and return its rows. `hold_if_behind` detects its loss.

        No type conversion is applied, so `parameters` must be plain values.
        """
        _, rows = await self.execute_pair(_SELECT_ONE, statement, parameters)
        return rows

    def hold_if_behind(self) -> bool:
        """Hold the ledger and return True if it lacks a commit of this host.

        Only a ledger from `open_ledger` records its commits (see `ledger.db.commit_tracking`).
        """
        return False

    def list_counter_ids(self) -> list[str]:
        """Return the ids of the commit counters of which this host has a record."""
        return []

    def get_current_time(self) -> datetime:
        return self.read(lambda transaction: transaction.now)

    def close(self) -> None:
        self.dialect.close_connections()

    @contextmanager
    def _begin_transaction(self, *, write: bool) -> Iterator[Transaction]:
        with self._translate_errors(), self.dialect.engine.connect() as connection:
            try:
                now = self.dialect.begin_transaction(connection, write=write) + self.clock_shift
                yield Transaction(connection, self.dialect, now.replace(microsecond=now.microsecond // 1000 * 1000))
                connection.connection.commit()
            except BaseException:
                connection.invalidate()  # closing the connection is the only rollback that cannot hang or fail
                raise

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        engine = self.dialect.engine
        try:
            yield
        except (DBAPIError, PoolTimeoutError, engine.dialect.loaded_dbapi.Error) as error:
            cause = error.orig if isinstance(error, DBAPIError) and error.orig else error
            category = (
                ErrorCategory.TRANSIENT if isinstance(cause, PoolTimeoutError) else self.dialect.classify_error(cause)
            )
            detail = " ".join(str(cause).partition("\n")[0].split())  # later lines may quote a row's values
            match category:
                case ErrorCategory.TRANSIENT:
                    self.dialect.close_connections()  # the pool's other connections are most likely broken too
                    raise LedgerUnavailableError(f"The ledger {self.name} cannot be used: {detail}") from cause
                case ErrorCategory.DEADLOCK:
                    raise _DeadlockError(f"The ledger {self.name} cannot be used: {detail}") from cause
                case ErrorCategory.PERMISSION_DENIED:
                    raise LedgerError(f"The ledger {self.name} refused this database user: {detail}") from cause
                case ErrorCategory.INVALID_URL_OPTION:
                    raise LedgerError(f"`ledger` has an {detail}.") from cause
                case ErrorCategory.PERMANENT:
                    raise LedgerError(f"The ledger {self.name} returned a permanent error: {detail}") from cause
                case ErrorCategory.INVALID_STATEMENT:
                    raise
                case _:
                    assert_never(category)


def _create_dialect(url_text: str) -> Dialect:
    """Return the dialect for the `ledger` setting. A `LedgerError` omits the URL, which may contain a password."""
    try:
        url = make_url(url_text)
    except ArgumentError, ValueError:
        raise LedgerError(
            "`ledger` is not a database URL. Write sqlite:///FILE or postgresql://HOST/DATABASE."
        ) from None
    if "@" in (url.host or ""):
        raise LedgerError("`ledger` has an @ in its password. Write that as %40.")
    match url.get_backend_name():
        case "sqlite":
            return SqliteDialect(url)
        case "postgresql" | "postgres":
            return PostgresDialect(url)
        case backend_name:
            raise LedgerError(f"`ledger` names a {backend_name} database, but a ledger is SQLite or PostgreSQL.")
