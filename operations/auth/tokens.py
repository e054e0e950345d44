"""Access tokens for the console and the API: their roles and permissions, creation, revocation and authentication."""

import hmac
import re
import secrets
from collections.abc import Collection
from datetime import timedelta
from enum import StrEnum
from hashlib import sha256
from http import HTTPStatus

from msgspec import Struct

from core.errors import InvalidRequestError
from core.text import format_truncated_list
from ledger.admin.audit_log import Actor, insert_audit_entry
from ledger.admin.audit_targets import AuditTarget
from ledger.admin.sessions import delete_sessions_by_name
from ledger.admin.tokens import Token, get_valid_token, insert_token, mark_token_revoked, select_tokens
from ledger.db.connection import Ledger, Transaction
from ledger.db.schema import get_ledger_secret
from operations.context import AppContext, require_tenant

_TOKEN_NAME_PATTERN = re.compile(r"\w[\w.@+-]{0,63}")
_CSRF_HASH_DOMAIN = "console seal"


class AuthenticationError(InvalidRequestError):
    """The request has no valid token or session."""

    http_status = HTTPStatus.UNAUTHORIZED


class PermissionDeniedError(InvalidRequestError):
    """The caller may not make this request."""

    http_status = HTTPStatus.FORBIDDEN


class Role(StrEnum):
    SUPPORT = "support"
    OPERATOR = "operator"
    MONITOR = "monitor"
    EMIT = "emit"
    APPLICATION = "application"


class Permission(StrEnum):
    """Each value completes the sentence "This token may not ..."."""

    READ = "read runs and deliveries"
    COPY = "send copies"
    SUBSCRIPTIONS = "read or change subscriptions"
    # A link acts as the subscriber, with no audit entry, and still works after its creator's token is revoked.
    LINKS = "create links for subscribers, which needs the role `application`"
    OPERATE = "use the operator's controls"
    MONITOR = "read the metrics, which cover every tenant"
    EMIT = "post events"


ROLE_PERMISSIONS = {
    Role.SUPPORT: {Permission.READ, Permission.COPY, Permission.SUBSCRIPTIONS, Permission.MONITOR},
    Role.OPERATOR: {Permission.READ, Permission.COPY, Permission.SUBSCRIPTIONS, Permission.OPERATE, Permission.MONITOR},
    Role.MONITOR: {Permission.MONITOR},
    Role.EMIT: {Permission.EMIT},
    Role.APPLICATION: {Permission.SUBSCRIPTIONS, Permission.LINKS},
}


class Principal(Struct, frozen=True, kw_only=True):
    """The authenticated holder of a token, or a person who came through single sign-on."""

    name: str
    role: Role
    tenants: frozenset[str] | None  # None means all tenants
    # Only the holder and the ledger know it, so a form that contains it came from one of the console's pages.
    csrf_token: str
    subject: str | None = None  # the identity provider's id of the person; None for a token
    other_roles: tuple[Role, ...] = ()  # the roles that the session can switch to, each with its own tenants

    @property
    def actor_name(self) -> str:
        """The name in the audit log. It includes `subject`, because a provider's names need not be unique."""
        return f"{self.name} (token)" if self.subject is None else f"{self.name} (SSO {self.subject})"

    def has_permission(self, permission: Permission) -> bool:
        if permission is Permission.MONITOR and self.tenants is not None:
            return False  # the metrics cover every tenant
        return permission in ROLE_PERMISSIONS[self.role]

    def require_permission(self, permission: Permission) -> None:
        if not self.has_permission(permission):
            raise PermissionDeniedError(f"This {'token' if self.subject is None else 'role'} may not {permission}.")

    def can_access_tenant(self, tenant_id: str) -> bool:
        return self.tenants is None or tenant_id in self.tenants

    def is_valid_csrf_token(self, csrf_token: str) -> bool:
        return hmac.compare_digest(csrf_token.encode(), self.csrf_token.encode())


def create_token(
    context: AppContext,
    name: str,
    role: Role,
    tenants: Collection[str] | None,
    lifetime: timedelta | None,
    actor: Actor,
) -> tuple[Token, str]:
    """Return a new token and its secret. Only the secret's hash is stored, so it cannot be retrieved again.

    Raises `InvalidRequestError` if `name` is malformed or in use, or if `tenants` is invalid.
    """
    if not _TOKEN_NAME_PATTERN.fullmatch(name):
        raise InvalidRequestError(f"{name!r} cannot name a token. Use up to 64 letters, digits and . _ @ + -")
    if tenants is not None and role is Role.MONITOR:
        raise InvalidRequestError("The metrics cover every tenant, so a monitor's token cannot be limited to some.")
    for tenant_id in tenants or ():
        if not tenant_id:
            raise InvalidRequestError("A tenant's id cannot be blank.")
        require_tenant(context, tenant_id)
    secret = f"rf_{secrets.token_urlsafe(32)}"

    def write_token(transaction: Transaction) -> Token:
        token = Token(
            name=name,
            role=role,
            tenants=None if tenants is None else sorted(set(tenants)),
            created_at=transaction.now,
            expires_at=None if lifetime is None else transaction.now + lifetime,
        )
        if not insert_token(transaction, token, hash_token_secret(secret)):
            raise InvalidRequestError(
                f"There is already a token named {name}. Revoke it first, or choose another name."
            )
        tenant_summary = "all tenants" if tenants is None else format_truncated_list(tenants)
        insert_audit_entry(
            transaction,
            actor,
            "token create",
            f"{name}: {role} for {tenant_summary}",
            [AuditTarget(tenant=None, outcome="token created")],
        )
        return token

    return context.ledger.write(write_token), secret


def revoke_token(ledger: Ledger, name: str, actor: Actor) -> None:
    """Revoke the token `name`, and end the sessions of the token or person `name`.

    Raises `InvalidRequestError` if there is neither such a token nor such a session.
    """

    def write_revocation(transaction: Transaction) -> None:
        session_count = delete_sessions_by_name(transaction, name)
        if mark_token_revoked(transaction, name) or session_count:
            insert_audit_entry(
                transaction, actor, "token revoke", name, [AuditTarget(tenant=None, outcome="token revoked")]
            )
        elif name not in (token.name for token in select_tokens(transaction)):
            raise InvalidRequestError(
                f"There is no token named {name!r}, nor such a session. `reportfan token list` shows the tokens."
            )

    ledger.write(write_revocation)


def authenticate_token(transaction: Transaction, secret: str) -> Principal | None:
    """Return the holder of the token with `secret`, or None if it is unknown, expired or revoked."""
    return load_principal(transaction, hash_token_secret(secret), credential=secret)


def load_principal(transaction: Transaction, secret_hash: bytes, *, credential: str) -> Principal | None:
    """Return the holder of a valid token, or None. The CSRF token is bound to `credential`, a secret or a session."""
    if not (token := get_valid_token(transaction, secret_hash)):
        return None
    return Principal(
        name=token.name,
        role=Role(token.role),
        tenants=None if token.tenants is None else frozenset(token.tenants),
        csrf_token=compute_csrf_token(transaction, credential),
    )


def compute_csrf_token(transaction: Transaction, credential: str) -> str:
    return hmac.new(get_ledger_secret(transaction), f"{_CSRF_HASH_DOMAIN}\0{credential}".encode(), sha256).hexdigest()


def hash_token_secret(secret: str) -> bytes:
    """Return the SHA-256 of `secret`. It has 256 random bits, so a slow password hash would add no protection."""
    return sha256(secret.encode()).digest()
