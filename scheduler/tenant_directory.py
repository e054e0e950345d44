"""The tenant directory: which tenants get which report, falling back to the last valid list if a source fails."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from core.errors import DataError, ProjectError, RunCancelledError
from ledger.admin.known_ids import RenameMap, load_rename_map
from ledger.admin.project_state import StoredTenant, select_stored_tenants
from ledger.db.connection import Ledger
from ledger.models import IdKind
from reports.calendars.loading import describe_misspelled_tenant, resolve_holiday_codes
from reports.definition import Report
from reports.models.serialization import decode_msgpack, encode_msgpack, to_serializable
from reports.project import Project
from reports.sources.pools import SourcePools
from reports.tenants import Tenant, build_tenant, read_allowed_tenant_ids, read_tenants


@dataclass(frozen=True)
class TenantDirectory:
    tenants: dict[str, Tenant] = field(default_factory=dict)
    # By report id; None means all tenants. A report is absent until its list has been read successfully.
    allowed_tenant_ids: dict[str, frozenset[str] | None] = field(default_factory=dict)
    errors: dict[tuple[str, str], str] = field(default_factory=dict)  # by report id and tenant id; "" means all
    is_fresh: bool = False  # False if `tenants` is a fallback, because their source could not be read
    renamed_tenant_ids: frozenset[str] = frozenset()  # former ids that the list still has; they are not in `tenants`

    def iter_report_tenants(self, report: Report) -> Iterator[Tenant]:
        allowed_ids = self.allowed_tenant_ids.get(report.id, frozenset())
        return (tenant for tenant in self.tenants.values() if allowed_ids is None or tenant.id in allowed_ids)

    def exclude_former_ids(self, rename_map: RenameMap) -> TenantDirectory:
        """Return the directory with an error instead of each report or tenant that the ledger has renamed."""
        report_ids = self.allowed_tenant_ids.keys() & rename_map.reports.keys()
        tenant_ids = self.tenants.keys() & rename_map.tenants.keys()
        if not report_ids and not tenant_ids:
            return self
        errors = self.errors | {
            (old_id, ""): _describe_rename(IdKind.REPORT, old_id, rename_map) for old_id in report_ids
        }
        errors |= {("", old_id): _describe_rename(IdKind.TENANT, old_id, rename_map) for old_id in tenant_ids}
        return replace(
            self,
            tenants={key: tenant for key, tenant in self.tenants.items() if key not in tenant_ids},
            allowed_tenant_ids={key: ids for key, ids in self.allowed_tenant_ids.items() if key not in report_ids},
            errors=errors,
            renamed_tenant_ids=self.renamed_tenant_ids | tenant_ids,
        )

    def to_stored_tenants(self) -> list[StoredTenant]:
        return [
            StoredTenant(id=tenant.id, timezone=tenant.timezone, fields=encode_msgpack(to_serializable(tenant.fields)))
            for tenant in self.tenants.values()
        ]


def read_tenant_directory(
    project: Project, sources: SourcePools, ledger: Ledger | None, previous_directory: TenantDirectory | None = None
) -> TenantDirectory:
    """Read the project's tenants and each report's allowlist.

    A list that is unreadable or empty is recorded in `errors`, and its last valid version stays in effect: that of
    `previous_directory`, or else the tenants stored in `ledger`. An id that `ledger` has renamed is excluded.
    """
    previous_directory = previous_directory or TenantDirectory()
    errors = {(report_id, ""): message for report_id, message in project.report_errors.items()}
    try:
        tenant_list = read_tenants(project, sources)
    except (DataError, ProjectError) as error:
        errors["", ""] = str(error)
        tenants = previous_directory.tenants or (_load_stored_tenants(project, ledger) if ledger else {})
        is_fresh = False
    else:
        if tenant_list.row_errors:
            errors["", ""] = " ".join(dict.fromkeys(tenant_list.row_errors))
        tenants, is_fresh = tenant_list.tenants_by_id, True
    errors |= {("", tenant.id): tenant.error for tenant in tenants.values() if tenant.error}

    allowed_tenant_ids = {}
    for report in project.reports.values():
        try:
            allowed_tenant_ids[report.id] = read_allowed_tenant_ids(report, sources)
        except (DataError, ProjectError) as error:
            errors[report.id, ""] = str(error)
            if report.id in previous_directory.allowed_tenant_ids:
                allowed_tenant_ids[report.id] = previous_directory.allowed_tenant_ids[report.id]
    directory = TenantDirectory(
        tenants=tenants, allowed_tenant_ids=allowed_tenant_ids, errors=errors, is_fresh=is_fresh
    )
    directory = replace(directory, errors=errors | _find_holiday_errors(project, directory))
    return directory.exclude_former_ids(ledger.read(load_rename_map)) if ledger else directory


def require_tenant_allowed(report: Report, sources: SourcePools, tenant_id: str) -> None:
    """Raise `RunCancelledError` if the report's allowlist omits the tenant. That is final, so no cache is used."""
    allowed_ids = read_allowed_tenant_ids(report, sources)
    if allowed_ids is not None and tenant_id not in allowed_ids:
        raise RunCancelledError(f"The tenant {tenant_id} is not in this report's `tenants`.")


def _find_holiday_errors(project: Project, directory: TenantDirectory) -> dict[tuple[str, str], str]:
    """Return an error, by report id and tenant id, for each tenant that does not get the holidays meant for it."""
    return {
        (report.id, tenant.id): f"Report {report.id}, tenant {tenant.id}: {error}"
        for report in project.reports.values()
        if report.definition.holidays_column or report.calendar_files.tenant_ids_by_spelling
        for tenant in directory.iter_report_tenants(report)
        if (
            error := resolve_holiday_codes(report.definition, tenant.fields)[1]
            or describe_misspelled_tenant(report.calendar_files, tenant.id, directory.tenants)
        )
    }


def _describe_rename(kind: IdKind, old_id: str, rename_map: RenameMap) -> str:
    new_id = rename_map.resolve_id(kind, old_id)
    return (
        f"The {kind} {old_id} was renamed to {new_id} in the ledger, so nothing is sent under its old id. Rename it "
        f"in the project too, or undo that with `reportfan rename {kind} {new_id} {old_id}`. "
        f"A different {kind} needs an id of its own."
    )


def _load_stored_tenants(project: Project, ledger: Ledger) -> dict[str, Tenant]:
    return {
        tenant.id: build_tenant(project.settings, tenant.id, decode_msgpack(tenant.fields))
        for tenant in ledger.read(select_stored_tenants)
    }
