"""`file://`: a directory of this host, or a mounted one."""

import errno
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import override
from urllib.parse import unquote

from core.errors import ProjectError
from delivery.payloads.models import PayloadFile
from delivery.transports.files.base import (
    MAX_STAGED_FILE_AGE_SECONDS,
    STAGING_DIRECTORY_NAME,
    FileStoreConnection,
    FileStoreTransport,
    PathOutsideRootError,
    generate_staged_name,
)

_NO_HARD_LINKS_ERRNOS = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)


class LocalFileTransport(FileStoreTransport):
    @override
    async def connect(self) -> FileStoreConnection:
        root = await self.run_blocking(_open_root, Path(unquote(self.destination.read_url().path)))
        return _LocalConnection(self, root)


class _LocalConnection(FileStoreConnection):
    def __init__(self, transport: FileStoreTransport, root: Path) -> None:
        super().__init__(transport)
        self._root = root

    @override
    async def create_file(self, path: str, file: PayloadFile) -> bool:
        return await self._transport.run_blocking(_create_file, self._root, self._root / path, file.content)

    @override
    async def read_file(self, path: str) -> bytes:
        return await self._transport.run_blocking((self._root / path).read_bytes)

    @override
    async def verify_access(self) -> None:
        await self._transport.run_blocking(_verify_access, self._root)


def _open_root(root: Path) -> Path:
    """Return `root` resolved, with a staging directory that has no abandoned file."""
    if not root.is_dir():  # creating it would hide a volume that is not mounted
        raise ProjectError(f"the directory {root} does not exist. Create it, or mount its volume.")
    staging_directory = root / STAGING_DIRECTORY_NAME
    staging_directory.mkdir(exist_ok=True)
    for path in staging_directory.iterdir():
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - MAX_STAGED_FILE_AGE_SECONDS:
                path.unlink()
    return root.resolve()


def _verify_access(root: Path) -> None:
    with _stage_file(root, b"check"):
        pass


def _create_file(root: Path, path: Path, content: bytes) -> bool:
    if not path.resolve().is_relative_to(root):
        raise PathOutsideRootError
    with _stage_file(root, content) as staged_path:
        path.parent.mkdir(parents=True, exist_ok=True)
        is_created = _move_without_replacing(staged_path, path)
    # Also for a repeat, whose first attempt may have been killed before this.
    for directory in path.relative_to(root).parents:
        _sync_directory(root / directory)
    return is_created


@contextmanager
def _stage_file(root: Path, content: bytes) -> Iterator[Path]:
    path = root / STAGING_DIRECTORY_NAME / generate_staged_name()
    try:
        with path.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file)
        yield path
    finally:
        path.unlink(missing_ok=True)


def _move_without_replacing(source: Path, target: Path) -> bool:
    try:
        target.hardlink_to(source)  # unlike a rename, it fails if `target` exists
    except FileExistsError:
        return False
    except OSError as error:
        if error.errno not in _NO_HARD_LINKS_ERRNOS:
            raise
        # Some SMB and FUSE mounts. There, only a key in the path rules out a race between two deliveries.
        if target.exists():
            return False
        source.rename(target)
    return True


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems cannot sync a directory
            raise
    finally:
        os.close(descriptor)
