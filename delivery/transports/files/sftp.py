"""`sftp://`: a directory on an SSH server, whose host key must be known."""

import time
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, override
from urllib.parse import unquote

import asyncssh

from config.fields import read_text_file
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

_DEFAULT_PORT = 22
_DEFAULT_KNOWN_HOSTS_FILE = "~/.ssh/known_hosts"


class SftpTransport(FileStoreTransport):
    error_classes = (asyncssh.Error,)

    @override
    async def connect(self) -> FileStoreConnection:
        destination, url = self.destination, self.destination.read_url()
        session = await asyncssh.connect(
            url.hostname or "",
            url.port or _DEFAULT_PORT,
            username=unquote(url.username or ""),
            password=destination.password.get_secret_value() if destination.password else None,
            client_keys=self._load_client_keys(),
            known_hosts=self._load_host_keys(),
            # Nothing of the operating system's user applies: no configuration file, agent or Kerberos ticket.
            config=None,
            agent_path=None,
            gss_host=None,
        )
        try:
            client = await session.start_sftp_client()
            return _SftpConnection(self, session, client, await _open_root(client, unquote(url.path) or "."))
        except BaseException:
            session.abort()
            raise

    @override
    def describe_error(self, error: Exception) -> str:
        if isinstance(error, asyncssh.HostKeyNotVerifiable):
            return "The SFTP server's host key is unknown or has changed. Verify it, and set `host_key`."
        return super().describe_error(error)

    def _load_client_keys(self) -> list[asyncssh.SSHKey] | None:
        if not (private_key := self.destination.private_key):
            return None
        try:
            return [asyncssh.import_private_key(private_key.get_secret_value())]
        except ValueError:
            raise ProjectError("`private_key` is not an unencrypted SSH private key.") from None

    def _load_host_keys(self) -> Any:
        """Return the `known_hosts` option. It is never None, which would turn the verification off."""
        destination = self.destination
        path = destination.known_hosts_file or Path(_DEFAULT_KNOWN_HOSTS_FILE).expanduser()
        try:
            if destination.host_key:
                return [asyncssh.import_public_key(destination.host_key)], [], []
            return asyncssh.import_known_hosts(read_text_file(path))
        except ProjectError as error:
            raise ProjectError(f"{error} Set `host_key` to the server's public key.") from None
        except ValueError:
            source = "`host_key`" if destination.host_key else path
            raise ProjectError(f"{source} has an invalid key. One looks like `ssh-ed25519 AAAAC3Nz...`.") from None


class _SftpConnection(FileStoreConnection):
    def __init__(
        self,
        transport: FileStoreTransport,
        session: asyncssh.SSHClientConnection,
        client: asyncssh.SFTPClient,
        root: PurePosixPath,
    ) -> None:
        super().__init__(transport)
        self._session = session
        self._client = client
        self._root = root

    @override
    async def create_file(self, path: str, file: PayloadFile) -> bool:
        client, target = self._client, self._root / path
        if await client.lexists(target):
            await self._require_within_root(target)
            return False
        await self._create_parents(target)
        staged_path = await self._stage_file(file.content)
        try:
            await client.rename(staged_path, target)  # by the protocol, it fails if `target` exists
        except asyncssh.SFTPError:
            if not await client.lexists(target):
                raise
            await self._remove_staged_file(staged_path)
            return False
        return True

    @override
    async def read_file(self, path: str) -> bytes:
        async with self._client.open(self._root / path, "rb") as file:
            content: bytes = await file.read()
            return content

    @override
    async def verify_access(self) -> None:
        await self._remove_staged_file(await self._stage_file(b"check"))

    @override
    async def close(self) -> None:
        self._session.close()
        await self._session.wait_closed()

    @override
    def abort(self) -> None:
        super().abort()
        self._session.abort()

    async def _require_within_root(self, path: PurePosixPath) -> None:
        if not PurePosixPath(await self._client.realpath(path)).is_relative_to(self._root):
            raise PathOutsideRootError

    async def _create_parents(self, path: PurePosixPath) -> None:
        """Create the missing directories above `path`. The search starts there, because most of them usually exist."""
        parent = path.parent
        if parent == self._root:
            return
        if not await self._client.lexists(parent):
            await self._create_parents(parent)
            await _ensure_directory(self._client, parent)
        await self._require_within_root(parent)

    async def _stage_file(self, content: bytes) -> PurePosixPath:
        """After an exception, the connection may be dead, so the file is left for `_open_root` to remove."""
        path = self._root / STAGING_DIRECTORY_NAME / generate_staged_name()
        async with self._client.open(path, "wb") as file:
            await file.write(content)
            with suppress(asyncssh.SFTPOpUnsupported):
                await file.fsync()
        return path

    async def _remove_staged_file(self, path: PurePosixPath) -> None:
        with suppress(asyncssh.SFTPNoSuchFile):
            await self._client.remove(path)


async def _open_root(client: asyncssh.SFTPClient, path: str) -> PurePosixPath:
    """Return `path` resolved, with a staging directory that has no abandoned file."""
    if not await client.isdir(path):
        raise ProjectError(f"the directory {path} does not exist on the SFTP server. Create it.")
    root = PurePosixPath(await client.realpath(path))
    staging_directory = root / STAGING_DIRECTORY_NAME
    await _ensure_directory(client, staging_directory)
    for entry in await client.readdir(staging_directory):
        is_abandoned = (entry.attrs.mtime or time.time()) < time.time() - MAX_STAGED_FILE_AGE_SECONDS
        if is_abandoned and entry.attrs.type == asyncssh.FILEXFER_TYPE_REGULAR:
            with suppress(asyncssh.SFTPNoSuchFile):
                await client.remove(staging_directory / PurePosixPath(str(entry.filename)).name)
    return root


async def _ensure_directory(client: asyncssh.SFTPClient, path: PurePosixPath) -> None:
    try:
        await client.mkdir(path)
    except asyncssh.SFTPError:  # version 3 of the protocol has no distinct error for an existing directory
        if not await client.isdir(path):
            raise
