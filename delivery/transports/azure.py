"""Access tokens from the Azure SDK's credential chain: the environment, a workload identity or a managed identity."""

import asyncio
from time import time

from azure.core.credentials import AccessTokenInfo
from azure.core.exceptions import AzureError
from azure.identity import DefaultAzureCredential

from core.text import sanitize_text
from delivery.transports.base import CredentialsError

_REFRESH_MARGIN_SECONDS = 120


class AzureTokenProvider:
    """Has the interface of `OAuthTokenProvider`."""

    def __init__(self, scope: str) -> None:
        self._scope = scope
        self._lock = asyncio.Lock()
        self._token: AccessTokenInfo | None = None

    async def get_token(self) -> str:
        """Return a valid access token, or raise `CredentialsError`."""
        async with self._lock:
            if not self._token or time() > self._token.expires_on - _REFRESH_MARGIN_SECONDS:
                self._token = await asyncio.to_thread(self._fetch_token)
            return self._token.token

    def invalidate_token(self) -> None:
        self._token = None

    def _fetch_token(self) -> AccessTokenInfo:
        try:
            with DefaultAzureCredential() as credential:
                return credential.get_token_info(self._scope)
        except (AzureError, ValueError) as error:
            detail = " ".join(str(error).split())
            raise CredentialsError(sanitize_text(f"The Azure SDK obtained no access token: {detail}")) from None
