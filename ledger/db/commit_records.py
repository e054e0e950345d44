"""The files in which a host records its last commits to a ledger, so that the knowledge survives a restart.

Each file belongs to one row of `commit_counters`, and is written after the commit. It may therefore lag behind the
ledger but is never ahead of it, and needs no fsync. A process locks the file that it writes. A later process adopts an
unlocked file, so a host has only as many files as it has had concurrent writers.
"""

import fcntl
import logging
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Self
from uuid import uuid7
from zlib import crc32

from msgspec import Struct

log = logging.getLogger("reportfan.ledger")

_PERSISTENT_TEMPORARY_DIRECTORY = Path("/var/tmp")
_MAX_FILE_SIZE = 128


class CommitRecord(Struct, frozen=True, kw_only=True):
    """The fact that the counter `counter_id` has been committed with `commit_count`."""

    counter_id: str
    commit_count: int
    generation: int  # `identity.generation` at the time
    location: int  # a checksum of the ledger's path or URL

    def encode_line(self) -> bytes:
        fields = f"{self.counter_id} {self.commit_count:020} {self.generation:020} {self.location:010}".encode()
        return b"%s %010d\n" % (fields, crc32(fields))

    @classmethod
    def decode_line(cls, line: bytes) -> Self | None:
        """Return None if `line` is empty, damaged or partly overwritten."""
        fields, _, checksum = line.strip().rpartition(b" ")
        if not fields or checksum != b"%010d" % crc32(fields):
            return None
        counter_id, commit_count, generation, location = fields.decode().split()
        return cls(
            counter_id=counter_id, commit_count=int(commit_count), generation=int(generation), location=int(location)
        )


class CommitRecordFile:
    """A record in memory, and its locked file if the host has a usable directory."""

    def __init__(self, record: CommitRecord, descriptor: int | None) -> None:
        self.record = record
        self._descriptor = descriptor

    def save_record(self, record: CommitRecord) -> None:
        self.record = record
        if self._descriptor is not None:
            with suppress(OSError):  # the transaction is committed, and the file is allowed to lag
                os.pwrite(self._descriptor, record.encode_line(), 0)

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)


class CommitRecordStore:
    """This host's records for the ledger `ledger_id`. `ledger_file` is its SQLite file, if it has one."""

    def __init__(self, ledger_id: str, ledger_file: Path | None) -> None:
        self._ledger_id = ledger_id
        self._state_directories = list(_iter_state_directories(ledger_file))

    def read_records(self) -> list[CommitRecord]:
        records = []
        for state_directory in filter(_is_private_directory, self._state_directories):
            for path in (state_directory / self._ledger_id).glob("*"):
                with suppress(OSError):
                    if record := CommitRecord.decode_line(path.read_bytes()):
                        records.append(record)
        return records

    def acquire_file(self, *, generation: int, location: int) -> CommitRecordFile:
        """Lock an unused file of `generation`, or create one. With no writable directory, use memory only."""
        new_record = create_record(generation=generation, location=location)
        for state_directory in self._state_directories:
            with suppress(OSError):
                state_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
                if _is_private_directory(state_directory):
                    return _lock_record_file(state_directory / self._ledger_id, new_record)
        log.warning(
            "no state directory is writable, so a restore of the ledger is noticed only while this process runs",
            extra={"reason": f"Set XDG_STATE_HOME. Tried: {', '.join(map(str, self._state_directories))}"},
        )
        return CommitRecordFile(new_record, None)


def create_record(*, generation: int, location: int) -> CommitRecord:
    """Return the record of a new counter. Counter ids sort by the time of their creation."""
    return CommitRecord(counter_id=uuid7().hex, commit_count=0, generation=generation, location=location)


def get_first_counter_id(created_at: datetime) -> str:
    """Return a lower bound of the ids of the counters that are created from `created_at` on."""
    return f"{int(created_at.timestamp() * 1000):012x}"


def _lock_record_file(directory: Path, new_record: CommitRecord) -> CommitRecordFile:
    """Return the first unlocked file for the generation and location of `new_record`."""
    directory.mkdir(exist_ok=True)
    index = 0
    while True:
        path = directory / f"{new_record.generation}-{new_record.location}-{index}"
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return CommitRecordFile(
                CommitRecord.decode_line(os.read(descriptor, _MAX_FILE_SIZE)) or new_record, descriptor
            )
        except OSError as error:
            os.close(descriptor)
            if not isinstance(error, BlockingIOError):
                raise
        index += 1


def _iter_state_directories(ledger_file: Path | None) -> Iterator[Path]:
    """Yield the candidates in order of preference. A container often has no home, or a read-only one."""
    if (configured_directory := Path(os.environ.get("XDG_STATE_HOME", ""))).is_absolute():
        yield configured_directory / "reportfan"
    else:
        home_state_directory = Path(os.path.expanduser("~/.local/state/reportfan"))  # noqa: PTH111 (it does not raise)
        # A directory below the ledger's would be restored together with it.
        is_below_ledger = ledger_file and home_state_directory.resolve().is_relative_to(ledger_file.resolve().parent)
        if home_state_directory.is_absolute() and not is_below_ledger:
            yield home_state_directory
    directory_name = f"reportfan-{os.geteuid()}"
    yield _PERSISTENT_TEMPORARY_DIRECTORY / directory_name
    with suppress(FileNotFoundError):  # no temporary directory is writable
        yield Path(tempfile.gettempdir()) / directory_name


def _is_private_directory(path: Path) -> bool:
    """Return True if `path` belongs to this user. In a shared directory, another user may have created it."""
    try:
        status = path.lstat()
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & stat.S_IWOTH
