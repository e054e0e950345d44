"""Tracks which report and tenant ids the project has, and decides which new id may replace a removed one."""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta

from msgspec.structs import replace

from ledger.admin.known_ids import KnownId, load_rename_map, select_known_ids, upsert_known_ids
from ledger.db.connection import Transaction
from ledger.models import IdKind
from ledger.runs.cursors import CURSORS_LOCK
from reports.project import Project
from scheduler.tenant_directory import TenantDirectory

# A rolling deploy, or a copy followed by a delete, adds the new id before it removes the old one.
_MAX_RENAME_OVERLAP = timedelta(days=1)
# An id that appears this long after a removal was acknowledged is unrelated to it.
_MAX_RENAME_DELAY = timedelta(days=35)


def sync_known_ids(transaction: Transaction, project: Project, directory: TenantDirectory) -> None:
    """Store which ids have appeared, disappeared or returned."""
    transaction.acquire_lock(CURSORS_LOCK)
    for kind in IdKind:
        stored_records = select_known_ids(transaction, kind)
        records = _compare_with_project(transaction, kind, stored_records, project, directory)
        upsert_known_ids(
            transaction, [record for record in records.values() if stored_records.get(record.id) != record]
        )


def load_current_ids(
    transaction: Transaction, kind: IdKind, project: Project, directory: TenantDirectory
) -> dict[str, KnownId]:
    """Return the records that `sync_known_ids` would store now, by id, without writing them."""
    return _compare_with_project(transaction, kind, select_known_ids(transaction, kind), project, directory)


def compute_known_ids(
    kind: IdKind, stored_records: Mapping[str, KnownId], present_ids: Collection[str], now: datetime
) -> dict[str, KnownId]:
    """Return `stored_records`, updated for a project that has exactly `present_ids` at `now`."""
    absent_records = {
        record.id: replace(record, absent_since=record.absent_since or now)
        for record in stored_records.values()
        if record.id not in present_ids
    }
    last_arrival = max((record.first_seen_at for record in absent_records.values()), default=None)
    present_records = {}
    for present_id in present_ids:
        record = stored_records.get(present_id)
        # An id that existed only during this one's absence may have been this one, renamed and now renamed back.
        if not record or (record.absent_since and last_arrival and last_arrival >= record.absent_since):
            record = KnownId(kind, present_id, first_seen_at=now)
        elif record.absent_since:
            record = KnownId(kind, present_id, first_seen_at=record.first_seen_at)
        present_records[present_id] = record
    return absent_records | present_records


def may_be_renamed(old_record: KnownId, new_record: KnownId) -> bool:
    """Return True if the id of `new_record` appeared at a time at which it may have replaced that of `old_record`."""
    removed_at, added_at = old_record.absent_since, new_record.first_seen_at
    if not removed_at or (old_record.acknowledged_at and added_at > old_record.acknowledged_at + _MAX_RENAME_DELAY):
        return False
    return added_at >= removed_at or added_at > max(old_record.first_seen_at, removed_at - _MAX_RENAME_OVERLAP)


def _compare_with_project(
    transaction: Transaction,
    kind: IdKind,
    stored_records: dict[str, KnownId],
    project: Project,
    directory: TenantDirectory,
) -> dict[str, KnownId]:
    if kind is IdKind.REPORT:
        # The id of a report that failed to load is uncertain, so it keeps a known id present but adds none.
        project_ids = project.reports.keys() | (project.report_errors.keys() & stored_records.keys())
    elif directory.is_fresh:
        project_ids = directory.tenants.keys() | directory.renamed_tenant_ids
    else:
        return stored_records
    rename_map = load_rename_map(transaction)
    present_ids = {rename_map.resolve_id(kind, project_id) for project_id in project_ids}
    return compute_known_ids(kind, stored_records, present_ids, transaction.now)
