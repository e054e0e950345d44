"""Read-only access to the IMAP mailbox that receives bounces and complaints."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from imapclient import IMAPClient  # type: ignore[import-untyped]
from imapclient.exceptions import IMAPClientError  # type: ignore[import-untyped]

from config.settings import ImapSettings
from core.errors import DataError
from delivery.evidence.bounces.parser import MAX_BOUNCE_READ_BYTES

IMAP_TIMEOUT_SECONDS = 20


class ImapMailbox:
    """A selected mailbox. Its UIDs are stable for as long as `uid_validity` is unchanged."""

    def __init__(self, client: IMAPClient, mailbox_name: str) -> None:
        self._client = client
        self.uid_validity: int = client.select_folder(mailbox_name, readonly=True).get(b"UIDVALIDITY", 0)

    def list_uids_after(self, last_uid: int) -> list[int]:
        # The range `n:*` always matches the newest message, even if its UID is below n.
        return sorted(uid for uid in self._client.search(f"UID {last_uid + 1}:*") if uid > last_uid)

    def fetch_message(self, uid: int) -> bytes:
        """Return the first `MAX_BOUNCE_READ_BYTES` of a message, or b"" if it has been expunged."""
        response = self._client.fetch([uid], [f"BODY.PEEK[]<0.{MAX_BOUNCE_READ_BYTES}>"]).get(uid, {})
        # The response item is `BODY[]<0>`, but a server may omit the offset.
        return response.get(b"BODY[]<0>") or response.get(b"BODY[]") or b""


@contextmanager
def open_imap_mailbox(settings: ImapSettings) -> Iterator[ImapMailbox]:
    """Connect, log in and select the mailbox. Raise `DataError` for any network or IMAP error inside the block."""
    host, port = settings.address
    try:
        tls_context = ssl.create_default_context(cafile=settings.ca_file)
        with IMAPClient(
            host, port, ssl=settings.security == "tls", ssl_context=tls_context, timeout=IMAP_TIMEOUT_SECONDS
        ) as client:
            client.folder_encode = False  # `evidence.imap.folder` is already in IMAP's ASCII encoding
            if settings.security == "starttls":
                client.starttls(tls_context)
            _log_in(client, settings.username, settings.password.get_secret_value())
            yield ImapMailbox(client, settings.folder)
    except (OSError, IMAPClientError) as error:
        raise DataError(f"The mailbox {settings.username} at {host}:{port} cannot be read: {error}") from error


def _log_in(client: IMAPClient, username: str, password: str) -> None:
    if client.has_capability("AUTH=PLAIN"):  # unlike LOGIN, it accepts non-ASCII credentials
        client.plain_login(username, password)
    else:
        client.login(username, password)
