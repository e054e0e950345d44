"""The project as the scheduler last loaded it: its tenants, and the errors in its files."""

from collections.abc import Collection, Mapping
from datetime import datetime

from msgspec import Struct, structs
from sqlalchemy import delete, select

from core.text import sanitize_text
from ledger.db.connection import Transaction
from ledger.tables import project_errors, tenants

_PROJECT_STATE_LOCK = "directory"


class StoredTenant(Struct, frozen=True):
    id: str
    timezone: str
    fields: bytes


class ProjectErrorRecord(Struct, frozen=True):
    """An error that prevents scheduling as configured. An empty `report` or `tenant` means all of them."""

    report: str
    tenant: str
    message: str
    started_at: datetime


def select_stored_tenants(transaction: Transaction, tenant_ids: Collection[str] | None = None) -> list[StoredTenant]:
    query = select(tenants).order_by(tenants.c.id)
    if tenant_ids is not None:
        query = query.where(tenants.c.id.in_(tenant_ids))
    return transaction.fetch_all(StoredTenant, query)


def replace_stored_tenants(transaction: Transaction, new_tenants: Collection[StoredTenant]) -> None:
    transaction.acquire_lock(_PROJECT_STATE_LOCK)
    if set(select_stored_tenants(transaction)) != set(new_tenants):
        transaction.execute(delete(tenants))
        transaction.bulk_insert(tenants, StoredTenant.__struct_fields__, map(structs.astuple, new_tenants))


def select_project_errors(transaction: Transaction) -> list[ProjectErrorRecord]:
    query = select(project_errors).order_by(project_errors.c.report, project_errors.c.tenant)
    return transaction.fetch_all(ProjectErrorRecord, query)


def replace_project_errors(transaction: Transaction, messages: Mapping[tuple[str, str], str]) -> None:
    """Replace all errors with `messages`, keyed by (report, tenant). An error that persists keeps its `started_at`."""
    transaction.acquire_lock(_PROJECT_STATE_LOCK)
    old_errors = select_project_errors(transaction)
    start_times = {(error.report, error.tenant): error.started_at for error in old_errors}
    new_errors = [
        ProjectErrorRecord(
            report=report,
            tenant=tenant,
            message=sanitize_text(message),
            started_at=start_times.get((report, tenant), transaction.now),
        )
        for (report, tenant), message in messages.items()
    ]
    if set(old_errors) != set(new_errors):
        transaction.execute(delete(project_errors))
        transaction.bulk_insert(project_errors, ProjectErrorRecord.__struct_fields__, map(structs.astuple, new_errors))


def upsert_project_errors(transaction: Transaction, messages: Mapping[tuple[str, str], str]) -> None:
    """Add or update the errors in `messages`, keyed by (report, tenant), and keep all others."""
    transaction.acquire_lock(_PROJECT_STATE_LOCK)
    stored_messages = {(error.report, error.tenant): error.message for error in select_project_errors(transaction)}
    replace_project_errors(transaction, {**stored_messages, **messages})
