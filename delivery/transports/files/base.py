"""The rules that all file stores share.

A file is created whole or not at all, and never replaced. A repeat finds its own content and writes nothing, so every
failure is safe to retry, and no result is UNKNOWN.
"""

import asyncio
import secrets
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar, override
from urllib.parse import quote

from config.destinations import DestinationSettings
from core.errors import ReportfanError
from core.text import sanitize_text
from delivery.payloads.models import STORED_FILES_PREFIX, Payload, PayloadFile
from delivery.payloads.paths import build_alternative_path
from delivery.transports.base import Connection, SendResult, SendStatus, Transport, build_outage_result
from ledger.db.connection import Ledger

# Below the root. A file is written there, and gets its path once it is complete.
STAGING_DIRECTORY_NAME = ".reportfan-tmp"
MAX_STAGED_FILE_AGE_SECONDS = 3600  # an older one was left by a killed worker


class PathOutsideRootError(ReportfanError):
    def __init__(self) -> None:
        super().__init__("a symbolic link in its path leads out of the root")


class FileStoreConnection(Connection[Payload]):
    """A subclass implements the operations on one file. They raise one of the transport's `error_classes`."""

    def __init__(self, transport: FileStoreTransport) -> None:
        self._transport = transport
        self._is_open = True

    @abstractmethod
    async def create_file(self, path: str, file: PayloadFile) -> bool:
        """Atomically store the content of `file` at `path`. Return False, and change nothing, if `path` exists."""

    @abstractmethod
    async def read_file(self, path: str) -> bytes:
        """Return the content of the existing file at `path`."""

    @abstractmethod
    async def verify_access(self) -> None:
        """Raise unless files can be stored. No file may appear outside the staging directory."""

    @property
    @override
    def is_open(self) -> bool:
        return self._is_open

    @override
    def abort(self) -> None:
        self._is_open = False

    @override
    async def prepare_message(self, message: Payload) -> None:
        return None

    @override
    async def commit_message(self, message: Payload, next_message: Payload | None) -> SendResult:
        transport, urls = self._transport, []
        try:
            root_url = transport.get_root_url()
            for file in message.files:
                async with asyncio.timeout(transport.destination.reply_timeout.total_seconds()):
                    urls.append(f"{root_url}/{quote(await self._store_file(file))}")
        except PathOutsideRootError as error:
            return SendResult(SendStatus.REJECTED, f"A file cannot be stored: {error}.")
        except transport.get_error_classes() as error:
            self.abort()
            return SendResult(SendStatus.OUTAGE, transport.describe_error(error), is_connection_stale=True)
        return SendResult(SendStatus.ACCEPTED, STORED_FILES_PREFIX + " ".join(urls))

    async def _store_file(self, file: PayloadFile) -> str:
        """Return the path at which the store now has `file`."""
        for path in _iter_candidate_paths(file):
            if await self.create_file(path, file) or await self.read_file(path) == file.content:
                return path
        raise FileExistsError("other files have both its path and its alternative path")


class FileStoreTransport(Transport[Payload]):
    error_classes: ClassVar[tuple[type[Exception], ...]] = ()  # of the library that a subclass uses

    def __init__(self, destination: DestinationSettings, ledger: Ledger | None) -> None:
        self.destination = destination
        # A store that hangs must not occupy the default executor's threads, which write to the ledger.
        self._executor = ThreadPoolExecutor(destination.connections, thread_name_prefix="file-store")

    @abstractmethod
    async def connect(self) -> FileStoreConnection:
        """Return a new connection, or raise."""

    @override
    async def open_connection(self) -> FileStoreConnection | SendResult:
        try:
            async with asyncio.timeout(self.destination.timeout.total_seconds()):
                return await self.connect()
        except self.get_error_classes() as error:
            return build_outage_result(self.describe_error(error))

    @override
    async def check_access(self, senders: Collection[str]) -> list[SendResult]:
        connection = await self.open_connection()
        if isinstance(connection, SendResult):
            return [connection]
        try:
            async with asyncio.timeout(self.destination.timeout.total_seconds()):
                await connection.verify_access()
        except self.get_error_classes() as error:
            return [build_outage_result(self.describe_error(error))]
        finally:
            await connection.close()
        return [SendResult(SendStatus.ACCEPTED, f"{self.get_root_url()} is writable")]

    async def run_blocking[*Arguments, Result](
        self, function: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._executor, function, *arguments)

    def get_root_url(self) -> str:
        url = self.destination.read_url()
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{quote(url.path.rstrip('/'), safe='/%')}"

    def get_error_classes(self) -> tuple[type[Exception], ...]:
        return (OSError, ReportfanError, *self.error_classes)

    def describe_error(self, error: Exception) -> str:
        """Omit the file's path, which may identify a subscriber, because an outage's reason is not erased."""
        detail = getattr(error, "strerror", None) or str(error) or type(error).__name__
        return sanitize_text(f"The file store failed: {detail}")


def _iter_candidate_paths(file: PayloadFile) -> Iterator[str]:
    yield file.path
    yield build_alternative_path(file.path, file.content)  # hashes the content, and is rarely needed


def generate_staged_name() -> str:
    return secrets.token_hex(16)
