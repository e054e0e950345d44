"""Resolving a tenant that a person typed: its id in any letter case, its name, or an id that it had before."""

from collections.abc import Collection, Mapping

from core.errors import InvalidRequestError, NotFoundError
from core.text import format_truncated_list, suggest_name
from ledger.admin.known_ids import load_rename_map
from ledger.admin.project_state import select_stored_tenants
from ledger.models import IdKind
from ledger.runs.store import fetch_runs
from operations.context import AppContext
from operations.lookup.query_text import fold_text
from reports.models.serialization import decode_msgpack


def resolve_tenant_id(context: AppContext, text: str, allowed_ids: Collection[str] | None = None) -> str:
    """Return the id of the tenant among `allowed_ids`, where None means all.

    Raise `NotFoundError` if `text` matches none, and `InvalidRequestError` if it matches several.
    """
    ledger = context.ledger
    tenant_id = ledger.read(load_rename_map).resolve_id(IdKind.TENANT, text)
    if (allowed_ids is None or tenant_id in allowed_ids) and ledger.read(fetch_runs, tenants=[tenant_id], limit=1):
        return tenant_id
    stored_tenants = ledger.read(select_stored_tenants, allowed_ids)
    names = {tenant.id: decode_msgpack(tenant.fields).get("name") for tenant in stored_tenants}
    if not (matching_ids := _match_tenants(text, names)):
        tenants = context.load_tenant_directory().tenants.values()
        names |= {item.id: item.fields.get("name") for item in tenants if allowed_ids is None or item.id in allowed_ids}
        matching_ids = _match_tenants(text, names)
    if len(matching_ids) > 1:
        raise InvalidRequestError(f"{text!r} matches the tenants {format_truncated_list(matching_ids)}. Give one id.")
    if not matching_ids:
        raise NotFoundError(f"There is no tenant {text!r}.{suggest_name(text, names)}")
    return matching_ids[0]


def _match_tenants(text: str, names: Mapping[str, object]) -> list[str]:
    """Return the tenants that have `text` as their exact id, or else as their folded id, or else as their name."""
    if text in names:
        return [text]
    folded_text = fold_text(" ".join(text.split()))
    return [tenant_id for tenant_id in names if fold_text(tenant_id) == folded_text] or [
        tenant_id for tenant_id, name in names.items() if name and fold_text(str(name)) == folded_text
    ]
