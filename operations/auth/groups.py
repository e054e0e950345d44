"""The access that an identity provider's groups grant."""

from collections.abc import Iterable, Mapping

from config.oidc import ALL_TENANTS, OidcGroupSettings
from operations.auth.tokens import ROLE_PERMISSIONS, Role

type RoleGrants = dict[Role, frozenset[str] | None]  # the tenants of each role; None means all


def compute_role_grants(groups: Mapping[str, OidcGroupSettings], group_names: Iterable[str]) -> RoleGrants:
    """Return the roles that `group_names` grant, the most privileged first. It is empty if none is in `groups`.

    A role applies only to the tenants of groups that have all its permissions, so one group's role never extends to
    another group's tenants. A lesser role is included only if it covers more tenants.
    """
    mapped_groups = [groups[name] for name in group_names if name in groups]
    grants: RoleGrants = {}
    for role in (Role.OPERATOR, Role.SUPPORT):
        tenant_ids = frozenset(
            tenant_id
            for group in mapped_groups
            if ROLE_PERMISSIONS[role] <= ROLE_PERMISSIONS[Role(group.role)]
            for tenant_id in group.tenants
        )
        scope = None if ALL_TENANTS in tenant_ids else tenant_ids
        if tenant_ids and scope not in grants.values():
            grants[role] = scope
    return grants
