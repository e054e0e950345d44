"""Keeps a rotated OAuth refresh token in the ledger, where every process finds it, also after a restart.

The row's id and its encryption key are both derived from the configured refresh token. A copy of the ledger therefore
reveals no token, and a newly configured token has no row yet, so it takes precedence over an earlier one's successors.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from core.errors import LedgerUnavailableError
from ledger.admin.refresh_tokens import lease_refresh_token, release_refresh_token
from ledger.db.connection import Ledger

_LEASE_DURATION = timedelta(seconds=25)  # longer than the timeout of a token request
_LEASE_POLL_INTERVAL_SECONDS = 0.05
_ID_BYTES = 16
_KEY_BYTES = 64


@dataclass
class LeasedRefreshToken:
    value: str  # the holder of the lease replaces it with its successor


class RefreshTokenStore:
    """The latest successor of `configured_token`. Without a `ledger`, it is kept in memory only."""

    def __init__(self, configured_token: str, ledger: Ledger | None) -> None:
        self.configured_token = configured_token
        self._ledger = ledger
        derived_bytes = HKDF(SHA256(), _ID_BYTES + _KEY_BYTES, salt=None, info=b"reportfan refresh token").derive(
            configured_token.encode()
        )
        self._token_id = derived_bytes[:_ID_BYTES].hex()
        self._cipher = AESSIV(derived_bytes[_ID_BYTES:])
        self.unsaved_token: str | None = None

    @contextmanager
    def lease_token(self) -> Iterator[LeasedRefreshToken]:
        """Yield the latest token, and save its replacement. Raise `LedgerError` if the ledger cannot be used.

        Only one process holds the lease, because a provider may revoke the grant if a refresh token is used twice.
        """
        stored_token = self._acquire_lease()
        token = LeasedRefreshToken(self.unsaved_token or stored_token)
        try:
            yield token
        finally:
            self.unsaved_token = token.value if token.value != stored_token else None
            self.save_token()

    def save_token(self) -> None:
        """Write `unsaved_token` and end the lease. During a ledger outage, keep the token for the next call."""
        if not self._ledger:
            return
        ciphertext = self._cipher.encrypt(self.unsaved_token.encode(), None) if self.unsaved_token else None
        with suppress(LedgerUnavailableError):
            self._ledger.write(release_refresh_token, self._token_id, ciphertext)
            self.unsaved_token = None

    def _acquire_lease(self) -> str:
        """Wait for the lease, and return the stored token, or the configured one if none is stored intact."""
        if not self._ledger:
            return self.configured_token
        while not (lease := self._ledger.write(lease_refresh_token, self._token_id, _LEASE_DURATION)):
            time.sleep(_LEASE_POLL_INTERVAL_SECONDS)
        if lease.ciphertext:
            with suppress(InvalidTag):
                return self._cipher.decrypt(lease.ciphertext, None).decode()
        return self.configured_token
