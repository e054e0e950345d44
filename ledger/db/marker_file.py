"""The hidden marker file beside a SQLite ledger, which distinguishes the ledger from a plain file copy of it.

`.NAME.witness` holds one line: the ledger's id, the marker file's own inode, and the count of all generated ids. It is
updated after each commit. A copy that replaces the ledger has a lower count than the marker file. A copy at another
path has no marker file, or one with a different inode. The marker file may lag behind the ledger but is never ahead of
it, so no crash makes the original look like a copy.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Concatenate, NamedTuple

from sqlalchemy import exists, literal_column, select

from core.errors import LedgerError
from ledger.db.connection import Ledger, Transaction
from ledger.db.restore_detection import mark_ledger_restored
from ledger.tables import cursors, history

_SELECT_MARKER_SQL = "SELECT (SELECT id FROM identity), coalesce(sum(seq), 0) FROM sqlite_sequence"
# A ledger with no cursors and no history has no backlog to send again, so a copy of it is harmless.
# This names no columns, because `migrate` runs it against a ledger of an older format.
_SELECT_IS_IN_USE = select(
    exists(select(literal_column("1")).select_from(cursors)) | exists(select(literal_column("1")).select_from(history))
)


class _Marker(NamedTuple):
    ledger_id: str
    generated_id_count: int


class MarkerFileLedger(Ledger):
    """A ledger that updates its marker file after each commit. On PostgreSQL it behaves like `Ledger`."""

    _last_written_marker: _Marker | None = None

    def write[**P, T](
        self, operation: Callable[Concatenate[Transaction, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        if self.file is None:
            return super().write(operation, *args, **kwargs)
        result, marker = super().write(
            lambda transaction: (operation(transaction, *args, **kwargs), _select_marker(transaction))
        )
        if marker != self._last_written_marker:
            with suppress(OSError):  # the transaction is committed, and the marker file is allowed to lag
                _write_marker_file(self.file, marker)
                self._last_written_marker = marker
        return result


def block_ledger_if_copied(ledger: Ledger) -> None:
    """Mark `ledger` as restored if it does not match its marker file. Raise `LedgerError` if that is inaccessible.

    Call this before the process first writes, because a write updates the marker file.
    """
    if (ledger_path := ledger.file) is None:
        return
    try:
        if not ledger.read(_matches_marker_file, ledger_path):
            # `Ledger.write` bypasses the subclasses: they would reject a restored ledger, and suppress the OSError.
            _write_marker_file(ledger_path, Ledger.write(ledger, _block_if_mismatched, ledger_path))
    except OSError as error:
        raise LedgerError(
            f"{_get_marker_path(ledger_path)} cannot be used: {error.strerror}. "
            "It belongs to the ledger, and needs the same owner."
        ) from error


def _block_if_mismatched(transaction: Transaction, ledger_path: Path) -> _Marker:
    if not _matches_marker_file(transaction, ledger_path) and transaction.execute(_SELECT_IS_IN_USE).scalar():
        mark_ledger_restored(transaction)
    return _select_marker(transaction)


def _matches_marker_file(transaction: Transaction, ledger_path: Path) -> bool:
    # The file is read before the database, so that a concurrent commit cannot make the file appear to be ahead.
    try:
        with _get_marker_path(ledger_path).open("r+b") as file:
            file_fields, inode = file.read().decode(errors="replace").split(), os.fstat(file.fileno()).st_ino
    except FileNotFoundError:
        return False
    marker = _select_marker(transaction)
    return file_fields[:-1] == [marker.ledger_id, str(inode)] and file_fields[-1] <= f"{marker.generated_id_count:020}"


def _write_marker_file(ledger_path: Path, marker: _Marker) -> None:
    marker_path = _get_marker_path(ledger_path)
    with os.fdopen(os.open(marker_path, os.O_WRONLY | os.O_CREAT, 0o600), "wb", buffering=0) as file:
        marker_stat = os.fstat(file.fileno())
        written_size = file.write(f"{marker.ledger_id} {marker_stat.st_ino} {marker.generated_id_count:020}\n".encode())
        if written_size != marker_stat.st_size:  # the file is new, or was copied with the ledger
            file.truncate()
            os.fsync(file.fileno())
            # Copy the ledger's mode and owner, as SQLite does for its WAL, so that running as root locks out no user.
            ledger_stat = ledger_path.stat()
            with suppress(PermissionError):
                marker_path.chmod(ledger_stat.st_mode)
                os.chown(marker_path, ledger_stat.st_uid, ledger_stat.st_gid)


def _select_marker(transaction: Transaction) -> _Marker:
    return _Marker(*transaction.connection.exec_driver_sql(_SELECT_MARKER_SQL).one())


def _get_marker_path(ledger_path: Path) -> Path:
    resolved_path = ledger_path.resolve()
    return resolved_path.with_name(f".{resolved_path.name}.witness")
