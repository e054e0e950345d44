"""Read messages and logs from files, directories and standard input."""

import gzip
import re
import sys
from collections.abc import Iterator
from functools import partial
from io import TextIOWrapper
from pathlib import Path
from typing import BinaryIO

from delivery.evidence.bounces.parser import MAX_BOUNCE_READ_BYTES

STDIN_PATH = Path("-")

# Stricter than `mailbox.mbox`: a message that an MTA pipes in starts like an mbox, but its body lines are not escaped.
_MBOX_SEPARATOR = re.compile(rb"From (?:\S+ +\w{3},? .*\d\d:\d\d.*)?\r?\n")


def list_evidence_files(path: Path) -> list[Path]:
    """Return the messages of a Maildir, the files of any other directory, or `path` itself."""
    if path == STDIN_PATH or not path.is_dir():
        return [path]
    directories = [path / name for name in ("cur", "new") if (path / name).is_dir()] or [path]
    return sorted(file for directory in directories for file in directory.glob("[!.]*") if file.is_file())


def read_raw_messages(path: Path) -> Iterator[bytes]:
    """Yield the message in a file, or each message of an mbox, truncated near `MAX_BOUNCE_READ_BYTES`.

    The input is always read to its end, because an MTA treats a closed pipe as a failed delivery.
    """
    with _open_binary(path) as file:
        previous_line = file.readline(MAX_BOUNCE_READ_BYTES)
        is_mbox = bool(_MBOX_SEPARATOR.fullmatch(previous_line))
        message = bytearray(previous_line)
        for line in iter(partial(file.readline, MAX_BOUNCE_READ_BYTES), b""):
            if is_mbox and previous_line.isspace() and _MBOX_SEPARATOR.fullmatch(line):
                yield bytes(message)
                message.clear()
            if len(message) < MAX_BOUNCE_READ_BYTES:
                message += line
            previous_line = line
        yield bytes(message)


def read_log_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a UTF-8 log. A `.gz` file is decompressed."""
    with _open_binary(path) as file:
        stream = gzip.GzipFile(fileobj=file) if path.suffix == ".gz" else file
        with TextIOWrapper(stream, encoding="utf-8-sig", errors="replace") as lines:
            yield from lines


def _open_binary(path: Path) -> BinaryIO:
    return open(sys.stdin.fileno(), "rb", closefd=False) if path == STDIN_PATH else path.open("rb")
