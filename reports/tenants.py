"""Reading and validation of the project's tenants, and of each report's tenant allowlist."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from config.settings import DEFAULT_NAME, Settings
from core.addresses import parse_mailbox
from core.datetimes import get_zone
from core.errors import DataError
from reports.definition import Report
from reports.models.columns import ParsedText
from reports.models.identifiers import is_blank, normalize_identifier
from reports.project import Project
from reports.sources.base import Query, ReadRequest
from reports.sources.pools import SourcePools
from reports.sources.registry import load_query


@dataclass(frozen=True)
class Tenant:
    id: str
    timezone: str
    fields: dict[str, Any] = field(default_factory=dict)  # every column of its row, with None for a blank cell
    error: str | None = None  # if set, no data is read for the tenant
    branding: dict[str, str | None] = field(default_factory=dict)  # the project's `Branding` with its overrides
    ambiguities: Mapping[str, str] = field(default_factory=dict, compare=False)  # as in `SourceTable`

    @property
    def has_valid_timezone(self) -> bool:
        """Whether its periods can be computed, which is possible even if it has another `error`."""
        try:
            get_zone(self.timezone)
        except ValueError:
            return False
        return True

    @property
    def relay(self) -> str:
        return str(self.fields.get("relay") or DEFAULT_NAME)

    def get_sender(self, settings: Settings) -> str:
        """Return the mailbox that its mail is from. The tenant must have no `error`."""
        return str(self.fields.get("from") or settings.mail.sender)


@dataclass(frozen=True)
class TenantList:
    tenants_by_id: dict[str, Tenant]
    row_errors: list[str] = field(default_factory=list)  # one for each row that has no valid id


def read_tenants(project: Project, sources: SourcePools) -> TenantList:
    """Return all tenants. Raise `DataError` if the list is unreadable or empty; an invalid tenant gets an `error`."""
    settings, path = project.settings, project.settings.tenants
    if path is None:
        row = {"timezone": settings.timezone, "name": _get_sender_name(settings.mail.sender)}
        return TenantList({DEFAULT_NAME: build_tenant(settings, DEFAULT_NAME, row)})

    tenants: dict[str, Tenant] = {}
    row_errors = []
    query = load_query(path, allowed_parameters=(), input_formats=settings.input_formats)
    rows, ambiguities = _read_tenant_rows(query, sources, required_columns=("id", "timezone"))
    for row in rows:
        try:
            tenant = build_tenant(settings, normalize_identifier(row["id"]), row)
        except ValueError as error:
            row_errors.append(f"{path} has a row whose id cannot be used: {error}.")
            continue
        if own_ambiguities := {name: message for name, message in ambiguities.items() if _lacks_value(row[name])}:
            tenant = replace(tenant, ambiguities=own_ambiguities)
        if tenants.setdefault(tenant.id, tenant) != tenant:
            message = f"{path} lists the tenant {tenant.id} twice, with different values."
            tenants[tenant.id] = replace(tenant, error=message, branding={})
    if not tenants:
        raise DataError(f"{path} lists no tenant.")
    return TenantList(tenants, row_errors)


def read_allowed_tenant_ids(report: Report, sources: SourcePools) -> frozenset[str] | None:
    """Return the ids in the report's `tenants`, or None if it is for all tenants.

    Raise `DataError` if the list is unreadable or empty, or has an invalid id.
    """
    path = report.definition.tenants
    if path is None:
        return None
    try:
        rows, _ = _read_tenant_rows(load_query(path, allowed_parameters=()), sources, required_columns=("id",))
        tenant_ids = frozenset(normalize_identifier(row["id"]) for row in rows)
    except ValueError as error:
        raise DataError(f"{path} has a row whose id cannot be used: {error}.") from None
    if not tenant_ids:
        raise DataError(f"{path} lists no tenant.")
    return tenant_ids


def build_tenant(settings: Settings, tenant_id: str, row: dict[str, Any]) -> Tenant:
    """Validate `row` and return its tenant, with `error` set if a column is invalid."""
    fields = {name: None if is_blank(value) else value for name, value in row.items()} | {"id": tenant_id}
    fields["name"] = fields.get("name") or tenant_id
    timezone = str(fields.get("timezone") or "")
    try:
        timezone = fields["timezone"] = get_zone(timezone).key
        sender = fields.get("from") or settings.mail.sender
        if not sender:
            raise ValueError("there is no sender; set `from` under [mail], or give the tenant a `from` column")
        for mailbox in filter(None, (sender, fields.get("reply_to"))):
            parse_mailbox(str(mailbox))
        branding = settings.mail.resolve_tenant_branding(fields)
        if str(fields.get("relay") or DEFAULT_NAME) not in settings.all_relays:
            raise ValueError(f"its relay {fields['relay']!r} is not under [relays]")
    except ValueError as error:
        return Tenant(id=tenant_id, timezone=timezone, fields=fields, error=f"Tenant {tenant_id}: {error}.")
    return Tenant(id=tenant_id, timezone=timezone, fields=fields, branding=branding)


def _get_sender_name(sender: str | None) -> str | None:
    """Return the display name of `sender`, or else its domain. `build_tenant` reports a missing or invalid sender."""
    try:
        display_name, address = parse_mailbox(sender or "")
    except ValueError:
        return None
    return display_name or address.rpartition("@")[2]


def _lacks_value(cell: object) -> bool:
    return isinstance(cell, ParsedText) and cell.value is None


def _read_tenant_rows(
    query: Query, sources: SourcePools, *, required_columns: tuple[str, ...]
) -> tuple[list[dict[str, Any]], Mapping[str, str]]:
    """Return the list's rows, keyed by lower-case column name, and its ambiguities."""
    with sources.begin_transaction() as transaction:
        table = transaction.read_table(query, ReadRequest(header_columns=required_columns))
        for name in () if table.has_unknown_columns else required_columns:
            table.require_column_index(name, "which every list of tenants needs")
        column_names = [name.lower() for name in table.columns]
        records = [dict(zip(column_names, row, strict=True)) for rows in table.batches for row in rows]
        return records, table.ambiguities
