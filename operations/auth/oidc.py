"""The OpenID Connect authorization code flow, with PKCE, state and nonce."""

import logging
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from typing import Annotated, Any

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.starlette_client import OAuth
from joserfc.errors import JoseError
from msgspec import Meta, Struct

from config.oidc import OidcSettings
from core.errors import InvalidRequestError
from operations.auth.sessions import Identity
from operations.auth.tokens import PermissionDeniedError

log = logging.getLogger("reportfan.web")

_REQUEST_TIMEOUT_SECONDS = 10
_CLOCK_SKEW_SECONDS = 60

_NonEmptyText = Annotated[str, Meta(min_length=1)]  # Authlib does not check an empty nonce


class IdentityProviderError(InvalidRequestError):
    """The identity provider is unreachable, or its response is malformed."""

    http_status = HTTPStatus.BAD_GATEWAY


class AuthorizationRequest(Struct, frozen=True, kw_only=True):
    """The values that bind a provider's response to the browser that asked for it."""

    state: _NonEmptyText
    nonce: _NonEmptyText
    code_verifier: _NonEmptyText


class OidcClient:
    """A client for one step of one sign-in. Nothing is cached, so rotated keys and secrets apply immediately.

    Its methods raise `PermissionDeniedError` for a rejected code or ID token, and otherwise `IdentityProviderError`.
    """

    def __init__(self, settings: OidcSettings, redirect_url: str) -> None:
        self._settings = settings
        self._redirect_url = redirect_url

    async def create_authorization_request(self) -> tuple[str, AuthorizationRequest]:
        """Return the provider's sign-in URL, and the values that `fetch_identity` needs afterwards."""
        with self._translate_errors():
            client = await self._discover_provider()
            values = await client.create_authorization_url(self._redirect_url)
        return values["url"], AuthorizationRequest(
            state=values["state"], nonce=values["nonce"], code_verifier=values["code_verifier"]
        )

    async def fetch_identity(self, request: AuthorizationRequest, code: str) -> Identity:
        """Redeem `code`, and verify the ID token's signature, issuer, audience, expiry and nonce."""
        groups_claim = self._settings.groups_claim
        with self._translate_errors():
            client = await self._discover_provider()
            token = await client.fetch_access_token(self._redirect_url, code=code, code_verifier=request.code_verifier)
            claims = await client.parse_id_token(token, request.nonce, leeway=_CLOCK_SKEW_SECONDS)
            if claims is None:
                raise ValueError("the token response has no `id_token`")
            if groups_claim not in claims and "userinfo_endpoint" in client.server_metadata:
                token["userinfo"] = claims  # Authlib requires the response to have this `sub`
                claims = await client.userinfo(token=token) | claims
        return parse_identity(claims, groups_claim)

    async def _discover_provider(self) -> Any:
        settings = self._settings
        client = OAuth().register(
            "provider",
            client_id=settings.client_id,
            client_secret=settings.client_secret and settings.client_secret.get_secret_value(),
            server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={
                "scope": settings.scope,
                "code_challenge_method": "S256",
                "timeout": _REQUEST_TIMEOUT_SECONDS,
                "verify": ssl.create_default_context(cafile=settings.ca_file),
            },
        )
        # Authlib compares the ID token's issuer with the discovered one, but not that with the configured one.
        if (issuer := (await client.load_server_metadata()).get("issuer")) != settings.issuer:
            raise ValueError(f"it reports the issuer {issuer!r}, which differs from `web.oidc.issuer`")
        return client

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (AuthlibBaseError, JoseError) as error:
            log.warning("single sign-on rejected", extra={"reason": str(error)})
            raise PermissionDeniedError(f"Single sign-on was rejected: {error}") from error
        except (httpx2.HTTPError, OSError, RuntimeError, ValueError) as error:
            reason = str(error) or type(error).__name__
            log.error("identity provider failed", extra={"reason": reason})
            raise IdentityProviderError(f"The identity provider {self._settings.issuer} failed: {reason}") from error


def parse_identity(claims: Mapping[str, Any], groups_claim: str) -> Identity:
    """Return the person that verified `claims` describe. An address that is marked unverified is not their name."""
    email = None if claims.get("email_verified") in (False, "false") else claims.get("email")
    subject, groups = str(claims["sub"]), claims.get(groups_claim)
    names = (email, claims.get("preferred_username"))
    return Identity(
        subject=subject,
        name=next((name for name in names if name and isinstance(name, str) and name.isprintable()), subject),
        group_names=[name for name in (groups if isinstance(groups, list) else [groups]) if isinstance(name, str)],
    )
