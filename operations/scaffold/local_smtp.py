"""An SMTP server on the loopback interface that writes mail to a directory, to try a project without mailing anyone."""

import re
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import Envelope

from core.errors import InvalidRequestError

_LOOPBACK_ADDRESS = "127.0.0.1"
_UNSAFE_CHARACTER_PATTERN = re.compile(r"[^\w@.-]")
_MAX_RECIPIENT_LENGTH = 80  # in a file name


class LocalInbox:
    """An aiosmtpd handler that saves each mail as a numbered `.eml` file, and passes its path to `on_mail`."""

    def __init__(self, directory: Path, on_mail: Callable[[Path], None]) -> None:
        directory.mkdir(exist_ok=True)
        self.directory = directory
        self.message_count = len(list(directory.glob("*.eml")))
        self._on_mail = on_mail

    async def handle_DATA(self, _server: object, _session: object, envelope: Envelope) -> str:
        self.message_count += 1
        recipient = _UNSAFE_CHARACTER_PATTERN.sub("_", envelope.rcpt_tos[0])[:_MAX_RECIPIENT_LENGTH]
        path = self.directory / f"{self.message_count:04}-{recipient}.eml"
        path.write_bytes(envelope.original_content or b"")
        self._on_mail(path)
        return f"250 2.0.0 Saved as {path.name.encode('ascii', 'replace').decode()}"


def find_free_port() -> int:
    with socket.create_server((_LOOPBACK_ADDRESS, 0)) as listener:
        port: int = listener.getsockname()[1]
        return port


@contextmanager
def open_local_inbox(
    directory: Path, port: int, on_mail: Callable[[Path], None] = lambda _: None
) -> Iterator[LocalInbox]:
    """Run the server in a background thread. Raise `InvalidRequestError` if it cannot listen on `port`."""
    inbox = LocalInbox(directory, on_mail)
    server = Controller(inbox, hostname=_LOOPBACK_ADDRESS, port=port, server_hostname="localhost")
    try:
        server.start()
    except OSError as error:
        server.stop(no_assert=True)
        raise InvalidRequestError(f"Port {port} cannot be used for the inbox: {error.strerror}.") from error
    try:
        yield inbox
    finally:
        server.stop()
