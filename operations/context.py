"""What every operation starts from: a project with its ledger and sources open, and validated report and tenant ids."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

from core.errors import DataError, InvalidRequestError
from core.text import suggest_name
from ledger.db.connection import Ledger
from ledger.db.schema import open_ledger
from ledger.runs.restrictions import require_test_ledger
from ledger.runs.store import fetch_runs, has_report_runs
from reports.definition import Report
from reports.project import Project
from reports.sources.pools import SourcePools
from reports.tenants import Tenant
from scheduler.tenant_directory import TenantDirectory, read_tenant_directory

type ProgressCallback = Callable[[int, int], None]  # receives the completed count and the total count


@dataclass(frozen=True)
class AppContext:
    project: Project
    ledger: Ledger
    sources: SourcePools

    def load_tenant_directory(self) -> TenantDirectory:
        return read_tenant_directory(self.project, self.sources, self.ledger)


@contextmanager
def open_app_context(
    project: Project, *, clock_shift: timedelta = timedelta(), require_authoritative: bool = False
) -> Iterator[AppContext]:
    """Open the ledger and the sources of `project`.

    With `require_authoritative`, writes are refused while the ledger is a restored copy or has been moved.
    """
    with (
        open_ledger(project.ledger_url, clock_shift=clock_shift, guard_writes=require_authoritative) as ledger,
        SourcePools(project) as sources,
    ):
        require_compatible_ledger(project, ledger)
        yield AppContext(project, ledger, sources)


def require_compatible_ledger(project: Project, ledger: Ledger) -> None:
    """Raise `LedgerError` if `project` has a test setting, and `ledger` has been used without it."""
    mail_settings = project.settings.mail
    if mail_settings.restriction:
        ledger.read(require_test_ledger, mail_settings.restriction, mail_settings.is_address_allowed)


def require_report(context: AppContext, report_id: str | None) -> None:
    """Raise if neither the project nor the ledger has `report_id`, so that a typo is not taken for an empty result."""
    if (
        report_id
        and report_id not in context.project.report_errors
        and not context.ledger.read(has_report_runs, report_id)
    ):
        context.project.get_report(report_id)


def require_tenant(context: AppContext, tenant_id: str | None) -> None:
    """Raise `InvalidRequestError` if `tenant_id` has no run and is not in the tenant directory."""
    if (
        tenant_id
        and not context.ledger.read(fetch_runs, tenants=[tenant_id], limit=1)
        and tenant_id not in context.load_tenant_directory().tenants
    ):
        raise InvalidRequestError(f"There is no tenant {tenant_id!r}.")


def resolve_report_tenants(directory: TenantDirectory, report: Report, tenant_id: str | None) -> list[Tenant]:
    """Return the tenants of `report`, or only the tenant `tenant_id`.

    Raises `DataError` if the tenants could not be read, and `InvalidRequestError` if `tenant_id` is not among them.
    """
    if tenant_id in directory.renamed_tenant_ids:
        raise InvalidRequestError(directory.errors["", tenant_id])
    if not directory.tenants or report.id not in directory.allowed_tenant_ids:
        raise DataError(directory.errors.get((report.id, "")) or directory.errors[min(directory.errors)])
    tenants = {tenant.id: tenant for tenant in directory.iter_report_tenants(report)}
    if tenant_id is None:
        return list(tenants.values())
    if tenant_id not in tenants:
        raise InvalidRequestError(
            f"The report {report.id} has no tenant {tenant_id!r}.{suggest_name(tenant_id, tenants)}"
        )
    return [tenants[tenant_id]]


def ignore_progress(_completed_count: int, _total_count: int) -> None:
    """Do nothing. This is the default `ProgressCallback`."""
