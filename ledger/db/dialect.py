"""The interface to everything that SQLite and PostgreSQL do differently.

`ledger.db.sqlite` and `ledger.db.postgres` implement it. SQL expressions that differ are in `ledger.db.sql_types`.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from enum import Enum, auto
from pathlib import Path
from threading import Event
from typing import Any, Protocol

from sqlalchemy import ClauseElement, Connection, Engine, Table

STORAGE_PROBE_BYTES = 2**20


class ErrorCategory(Enum):
    """What a driver error means to the caller."""

    TRANSIENT = auto()  # an outage or a resource shortage: the same statement may succeed later
    DEADLOCK = auto()  # the transaction was rolled back, and can be retried at once
    PERMISSION_DENIED = auto()
    INVALID_URL_OPTION = auto()
    PERMANENT = auto()  # every retry fails until an operator repairs the database
    INVALID_STATEMENT = auto()  # a constraint violation or an invalid value: the database itself is healthy


class Dialect(Protocol):
    engine: Engine
    file: Path | None  # the database file, or None for a server
    schema: str | None  # the schema that holds the ledger's tables
    display_name: str  # identifies the database in messages, without a password
    poll_interval_seconds: float
    has_single_writer: bool  # a write transaction blocks all others, so a long job should pause between batches
    does_upgrade_change_origin: bool  # see `ledger.db.restore_detection`

    def classify_error(self, error: BaseException) -> ErrorCategory:
        """Classify an exception that the driver raised."""

    def is_database_missing(self) -> bool:
        """Return True if connecting would create an empty database as a side effect."""

    def create_database(self) -> None:
        """Create the database if it is missing and this process can create it. Raise `OSError` on failure."""

    def create_schema(self, connection: Connection) -> None:
        """Create `schema` if it does not exist."""

    def assume_owner_role(self, connection: Connection) -> None:
        """Act as the ledger's owner until the transaction ends, if permitted, so that new objects get its grants."""

    def begin_transaction(self, connection: Connection, *, write: bool) -> datetime:
        """Begin a transaction, and return the database's current time in UTC."""

    def has_written(self, connection: Connection) -> bool:
        """Return True if the current write transaction has changed a row."""

    async def execute_pair(
        self, first: ClauseElement, second: ClauseElement, parameters: Mapping[str, str | int]
    ) -> tuple[Any, list[Any]]:
        """Commit two statements in one round trip, without blocking the event loop.

        Return the single value of `first` and the rows of `second`. If `first` returns no row, the value is None, and
        `second` may or may not have been applied. This bypasses SQLAlchemy, so no type conversion is applied.
        """

    def probe_storage(self, connection: Connection) -> None:
        """Allocate and release `STORAGE_PROBE_BYTES` on the database's disk. Raise a driver error or `OSError`."""

    def disable_idle_timeout(self, connection: Connection) -> None:
        """Let the current transaction stay idle for any length of time."""

    def bulk_insert(
        self, connection: Connection, table: Table, columns: Sequence[str], rows: Iterable[Sequence[Any]]
    ) -> None:
        """Insert `rows`, whose values are in the order of `columns`. JSON values must already be encoded."""

    def acquire_lock(self, connection: Connection, name: str) -> None:
        """Acquire the exclusive lock `name` until the transaction ends."""

    def lock_table(self, connection: Connection, table: Table) -> None:
        """Wait for the current writers of `table`, and block new ones until the transaction ends."""

    def notify_listeners(self, connection: Connection) -> None:
        """Send a notification to every listener when the transaction commits."""

    def listen_for_notifications(self, on_notification: Callable[[], None], stop: Event) -> None:
        """Call `on_notification` for each notification until `stop` is set.

        Notifications only reduce latency: polling alone is correct, and a dialect may return at once.
        """

    def get_uptime(self, connection: Connection) -> timedelta:
        """Return how long the database has been accepting writes."""

    def get_sequence_value(self, connection: Connection, table: Table) -> int:
        """Return the current value of the sequence that generates the ids of `table`."""

    def set_sequence_value(self, connection: Connection, table: Table, last_id: int) -> None:
        """Make `table` generate ids above `last_id`."""

    def regenerate_origin(self, connection: Connection) -> None:
        """Ensure that no future copy of the database has its origin (see `ledger.db.restore_detection`)."""

    def wipe_free_space(self, on_rewritten: Callable[[], None]) -> str | None:
        """Remove deleted data from the database's files, if they are local. Return the reason if some remains.

        `on_rewritten` is called if the database was rewritten, which changes its origin.
        """

    def can_transfer_to(self, target: Dialect) -> bool:
        """Return True if a ledger can be moved from this database to `target`."""

    def reject_writes(self, connection: Connection, tables: Iterable[Table]) -> None:
        """Make every later write to `tables` fail. Only the source of a transfer needs to support this."""

    def close_connections(self) -> None:
        """Close every idle connection. A later statement opens a new one."""


def get_driver_connection(connection: Connection) -> Any:
    return connection.connection.driver_connection
