"""OAuth 2.0 access tokens, fetched on first use and refreshed before they expire."""

import asyncio
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

from config.settings import OAuthSettings
from core.errors import LedgerError
from delivery.transports.base import CredentialsError
from ledger.db.connection import Ledger

if TYPE_CHECKING:
    from delivery.transports.refresh_token_store import RefreshTokenStore

_REQUEST_TIMEOUT_SECONDS = 20
_DEFAULT_LIFETIME_SECONDS = 600
_REFRESH_AT_LIFETIME_FRACTION = 0.9


class OAuthTokenError(CredentialsError):
    """The token endpoint did not issue an access token."""


class _TokenResponse(NamedTuple):
    access_token: str
    lifetime_seconds: float
    refresh_token: str | None


class OAuthTokenProvider:
    """Uses the refresh token grant if a refresh token is configured, and the client credentials grant otherwise."""

    def __init__(self, settings: OAuthSettings, ledger: Ledger | None = None) -> None:
        """`ledger` stores a rotated refresh token. Without one, the token lasts only as long as this object."""
        self._settings = settings
        self._ledger = ledger
        self._lock = asyncio.Lock()
        self._access_token = ""
        self._refresh_at = float("-inf")
        self._refresh_token_store: RefreshTokenStore | None = None

    async def get_token(self) -> str:
        """Return a valid access token, or raise `OAuthTokenError`."""
        async with self._lock:
            if monotonic() >= self._refresh_at:
                response = await asyncio.to_thread(self._fetch_token)
                self._access_token = response.access_token
                self._refresh_at = monotonic() + _REFRESH_AT_LIFETIME_FRACTION * response.lifetime_seconds
            elif self._ledger and (store := self._refresh_token_store) and store.unsaved_token:
                await asyncio.to_thread(store.save_token)
            return self._access_token

    def invalidate_token(self) -> None:
        self._refresh_at = float("-inf")

    def _fetch_token(self) -> _TokenResponse:
        if not (configured_token := self._settings.refresh_token and self._settings.refresh_token.get_secret_value()):
            return self._request_token(None)
        from delivery.transports.refresh_token_store import RefreshTokenStore  # cryptography is slow to import

        store = self._refresh_token_store
        if not store or store.configured_token != configured_token:  # a token file may change at any time
            store = self._refresh_token_store = RefreshTokenStore(configured_token, self._ledger)
        try:
            with store.lease_token() as refresh_token:
                response = self._request_token(refresh_token.value)
                refresh_token.value = response.refresh_token or refresh_token.value
        except LedgerError as error:
            raise OAuthTokenError(f"the stored refresh token is not accessible. {error}") from error
        return response

    def _request_token(self, refresh_token: str | None) -> _TokenResponse:
        # Both are slow to import, and most relays use a password.
        import httpx2
        from authlib.common.errors import AuthlibBaseError
        from authlib.oauth2 import OAuth2Client

        settings = self._settings
        client_secret = settings.client_secret.get_secret_value() if settings.client_secret else None
        try:
            with httpx2.Client(timeout=_REQUEST_TIMEOUT_SECONDS) as session:
                token = OAuth2Client(session, scope=settings.scope).fetch_token(
                    settings.token_url,
                    grant_type="refresh_token" if refresh_token else "client_credentials",
                    refresh_token=refresh_token,
                    client_id=settings.client_id,
                    client_secret=client_secret,
                    auth=httpx2.Auth(),  # no Authorization header: the credentials are in the form
                )
            access_token = token["access_token"]
            lifetime_seconds = float(token.get("expires_in", _DEFAULT_LIFETIME_SECONDS))
        except AuthlibBaseError as error:
            raise OAuthTokenError(f"the token endpoint returned the error {error.error}") from None
        except httpx2.HTTPStatusError as error:
            raise OAuthTokenError(f"the token endpoint returned HTTP {error.response.status_code}") from None
        except (httpx2.HTTPError, ValueError, KeyError, TypeError) as error:
            raise OAuthTokenError(f"the token endpoint returned no access token ({type(error).__name__})") from None
        return _TokenResponse(access_token, lifetime_seconds, token.get("refresh_token"))
