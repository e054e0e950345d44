"""Browser sessions. The cookie is a random secret, and the ledger has the session, so every web process can end it.

A session stores who signed in and not what they may do, which each request derives from the token or the settings.
"""

import secrets
from collections.abc import Sequence
from datetime import timedelta

from msgspec import Struct

from config.oidc import OidcSettings
from ledger.admin.sessions import Session, delete_session, get_valid_session, insert_session, update_session_role
from ledger.db.connection import Transaction
from operations.auth.groups import compute_role_grants
from operations.auth.tokens import (
    Permission,
    PermissionDeniedError,
    Principal,
    Role,
    authenticate_token,
    compute_csrf_token,
    hash_token_secret,
    load_principal,
)

SESSION_LIFETIME = timedelta(hours=12)


class Identity(Struct, frozen=True, kw_only=True):
    """A person whom the identity provider has authenticated."""

    subject: str
    name: str
    group_names: Sequence[str]


def create_token_session(transaction: Transaction, token_secret: str) -> str:
    """Return a new session's secret. Raises `PermissionDeniedError` if the token may not use the console."""
    if not (principal := authenticate_token(transaction, token_secret)):
        raise PermissionDeniedError("That token is wrong, expired or revoked.")
    if not principal.has_permission(Permission.READ):
        raise PermissionDeniedError("That token is for a program.")
    session = Session(
        name=principal.name, expires_at=transaction.now + SESSION_LIFETIME, token_digest=hash_token_secret(token_secret)
    )
    return _store_session(transaction, session)


def create_oidc_session(transaction: Transaction, settings: OidcSettings, identity: Identity) -> str:
    """Return a new session's secret. Raises `PermissionDeniedError` if `identity` has no mapped group."""
    if not (group_names := sorted(settings.groups.keys() & identity.group_names)):
        raise PermissionDeniedError(
            f"{identity.name} is in no group that has access to this console. Ask its administrator for access."
        )
    session = Session(
        name=identity.name,
        expires_at=transaction.now + SESSION_LIFETIME,
        issuer=settings.issuer,
        subject=identity.subject,
        group_names=group_names,
    )
    return _store_session(transaction, session)


def authenticate_session(transaction: Transaction, secret: str, settings: OidcSettings | None) -> Principal | None:
    """Return the holder of the session, or None if it has ended, or its token or groups no longer grant access."""
    if not (session := get_valid_session(transaction, hash_token_secret(secret))):
        return None
    if session.token_digest:
        return load_principal(transaction, session.token_digest, credential=secret)
    if settings is None or settings.issuer != session.issuer:
        return None
    if not (grants := compute_role_grants(settings.groups, session.group_names or ())):
        return None
    role = next((role for role in grants if role == session.selected_role), next(iter(grants)))
    return Principal(
        name=session.name,
        subject=session.subject,
        role=role,
        tenants=grants[role],
        other_roles=tuple(other_role for other_role in grants if other_role is not role),
        csrf_token=compute_csrf_token(transaction, secret),
    )


def select_session_role(transaction: Transaction, secret: str, principal: Principal, role: Role) -> None:
    """Make `role` the session's role. Raises `PermissionDeniedError` if `principal` does not have it."""
    if role not in (principal.role, *principal.other_roles):
        raise PermissionDeniedError(f"{principal.name} does not have the role {role}.")
    update_session_role(transaction, hash_token_secret(secret), role)


def end_session(transaction: Transaction, secret: str) -> None:
    delete_session(transaction, hash_token_secret(secret))


def _store_session(transaction: Transaction, session: Session) -> str:
    secret = secrets.token_urlsafe(32)
    insert_session(transaction, session, hash_token_secret(secret))
    return secret
