"""The schema of `[web.oidc]`: single sign-on to the console with OpenID Connect."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from config.fields import Secret, SecureUrl, SettingsFilePath, SettingsSection

ALL_TENANTS = "*"

_NonEmptyText = Annotated[str, Field(min_length=1)]


class OidcGroupSettings(SettingsSection):
    """`[web.oidc.groups.NAME]`: what the members of one of the provider's groups may do."""

    role: Literal["support", "operator"]
    tenants: Annotated[list[_NonEmptyText], Field(min_length=1)]  # required, so that an omission grants nothing


class OidcSettings(SettingsSection):
    """`[web.oidc]`: the provider, the console's client registration, and the groups that may sign in."""

    issuer: SecureUrl
    client_id: _NonEmptyText
    client_secret: Secret | None = None  # None for a public client
    scope: str = "openid profile email"
    groups_claim: _NonEmptyText = "groups"
    ca_file: SettingsFilePath | None = None
    groups: Annotated[dict[str, OidcGroupSettings], Field(min_length=1)]

    @field_validator("scope")
    @classmethod
    def _require_openid_scope(cls, scope: str) -> str:
        if "openid" not in scope.split():
            raise ValueError("must include `openid`")
        return scope
