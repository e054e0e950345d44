"""Renaming a report or a tenant in the ledger, before or after the project's files are changed."""

from collections.abc import Collection, Sequence

from msgspec import Struct, structs

from core.errors import DataError, InvalidRequestError
from core.text import suggest_name
from ledger.admin.audit_log import Actor, insert_audit_entry
from ledger.admin.audit_targets import ALL_TENANTS, AuditTarget
from ledger.admin.known_ids import load_rename_map, select_known_ids
from ledger.db.connection import Transaction
from ledger.db.restore_detection import require_authoritative
from ledger.maintenance.rename import (
    MergedSchedules,
    Rename,
    RenameCounts,
    count_renamed_rows,
    lock_for_rename,
    move_renamed_rows,
    select_renamed_cursors,
)
from ledger.models import IdKind
from ledger.runs.cursors import ScheduleCursor, select_due_cursors
from ledger.runs.store import list_open_runs
from operations.context import AppContext
from reports.models.identifiers import MAX_IDENTIFIER_LENGTH
from scheduler.cursors import advance_cursor, join_timelines, load_runs_near_watermarks
from scheduler.frequencies import assign_cursor_frequency
from scheduler.tenant_directory import read_tenant_directory


class RenameSummary(Struct, frozen=True, kw_only=True):
    """What a rename would do or, once `applied` is true, its result."""

    ledger: str
    kind: IdKind
    old: str
    new: str
    is_project_renamed: bool  # False while the project's files or tenant list still have the old id
    due_schedules: int  # pairs of report and tenant with a due period, which is sent under the new id
    counts: RenameCounts
    applied: bool = False


class RenamePlan(Struct, frozen=True, kw_only=True):
    rename: Rename
    summary: RenameSummary
    project_ids: frozenset[str]  # the project's ids of the renamed kind
    project_schedules: frozenset[tuple[str, str]]  # the project's pairs of report and tenant that have the new id


def plan_rename(context: AppContext, kind: IdKind, old_id: str, new_id: str) -> RenamePlan:
    """Return the plan. Raise `InvalidRequestError` if the ids are unusable, and `DataError` if the tenants are."""
    project, rename = context.project, Rename(kind, old_id, new_id)
    directory = read_tenant_directory(project, context.sources, None)  # without a ledger, former ids are included
    if not directory.is_fresh:
        raise DataError(directory.errors["", ""])
    project_ids = frozenset((*project.reports, *project.report_errors) if kind is IdKind.REPORT else directory.tenants)
    project_schedules = frozenset(
        (report.id, tenant.id)
        for report in project.reports.values()
        for tenant in directory.iter_report_tenants(report)
        if new_id == (report.id if kind is IdKind.REPORT else tenant.id)
    )

    def build_summary(transaction: Transaction) -> RenameSummary:
        _validate_rename(transaction, rename, project_ids)
        schedules = merge_schedules(transaction, select_renamed_cursors(transaction, rename), rename, project_schedules)
        return RenameSummary(
            ledger=context.ledger.name,
            kind=kind,
            old=old_id,
            new=new_id,
            is_project_renamed=new_id in project_ids,
            due_schedules=sum(getattr(cursor, kind) == old_id for cursor in select_due_cursors(transaction)),
            counts=count_renamed_rows(transaction, rename, schedules),
        )

    return RenamePlan(
        rename=rename,
        summary=context.ledger.read(build_summary),
        project_ids=project_ids,
        project_schedules=project_schedules,
    )


def apply_rename(context: AppContext, plan: RenamePlan, actor: Actor) -> RenameSummary:
    """Rename in one transaction, and return the summary with the counts that were moved."""
    rename = plan.rename

    def write_rename(transaction: Transaction) -> RenameCounts:
        cursors = lock_for_rename(transaction, rename)
        _validate_rename(transaction, rename, plan.project_ids)
        schedules = merge_schedules(transaction, cursors, rename, plan.project_schedules)
        counts = count_renamed_rows(transaction, rename, schedules)
        description = f"{rename.kind} {rename.old_id} to {rename.new_id}"
        if rename.kind is IdKind.TENANT:
            targets = [AuditTarget(tenant=rename.new_id, outcome="tenant renamed")]
        else:
            tenant_ids = sorted({cursor.tenant for cursor in cursors})
            targets = [
                AuditTarget(tenant=tenant_id, report=rename.new_id, outcome="report renamed")
                for tenant_id in tenant_ids or [ALL_TENANTS]
            ]
        action_id = insert_audit_entry(transaction, actor, "rename", description, targets)
        move_renamed_rows(transaction, rename, schedules, action_id)
        return counts

    return structs.replace(plan.summary, counts=context.ledger.write(write_rename), applied=True)


def merge_schedules(
    transaction: Transaction,
    cursors: Sequence[ScheduleCursor],
    rename: Rename,
    project_schedules: Collection[tuple[str, str]],
) -> MergedSchedules:
    """Return one cursor under the new id for each pair that has a cursor under either id.

    The old cursor wins, because it has the due periods and the earlier calendars, unless it has been stopped. It
    continues with the calendars of the new one. A pair in `project_schedules` was never really absent, so its due
    periods are sent within `catch_up`.
    """

    def get_new_schedule(cursor: ScheduleCursor) -> tuple[str, str]:
        return (rename.new_id, cursor.tenant) if rename.kind is IdKind.REPORT else (cursor.report, rename.new_id)

    named_schedules = {get_new_schedule(cursor) for cursor in cursors if cursor.frequency}
    cursors = [
        assign_cursor_frequency(cursor) if get_new_schedule(cursor) in named_schedules else cursor for cursor in cursors
    ]
    merged_cursors = {cursor.key: cursor for cursor in cursors if getattr(cursor, rename.kind) == rename.new_id}
    old_cursors = [cursor for cursor in cursors if getattr(cursor, rename.kind) == rename.old_id]
    old_runs = load_runs_near_watermarks(transaction, old_cursors if merged_cursors else [])
    joined_timelines = {}
    for old_cursor in old_cursors:
        cursor = structs.replace(old_cursor, **{rename.kind.value: rename.new_id})
        if new_cursor := merged_cursors.get(cursor.key):
            if not cursor.next_due:
                continue
            # The periods that either id read while a clock was ahead are still to be read again.
            rewound_from = max(filter(None, (cursor.rewound_from, new_cursor.rewound_from)), default=None)
            cursor = structs.replace(cursor, rewound_from=rewound_from)
            timeline = join_timelines(old_cursor, old_runs[old_cursor.key], new_cursor)
            cursor, joined_timelines[cursor.key] = advance_cursor(cursor, timeline, cursor.watermark), timeline
        merged_cursors[cursor.key] = structs.replace(
            cursor, is_absent=get_new_schedule(cursor) not in project_schedules
        )
    mismatched_run_ids = frozenset(
        run.id
        for run in list_open_runs(transaction)
        if run.start and run.end and not run.frozen_at and run.edition == 1
        if (joined_timeline := joined_timelines.get((run.report, run.tenant, run.frequency)))
        and not joined_timeline.has_period(run.period, run.start, run.end)
    )
    return MergedSchedules(cursors=list(merged_cursors.values()), mismatched_run_ids=mismatched_run_ids)


def _validate_rename(transaction: Transaction, rename: Rename, project_ids: Collection[str]) -> None:
    require_authoritative(transaction)
    kind, old_id, new_id = rename.kind, rename.old_id, rename.new_id
    if not new_id or new_id != new_id.strip() or not new_id.isprintable() or len(new_id) > MAX_IDENTIFIER_LENGTH:
        raise InvalidRequestError(
            f"{new_id!r} is not a valid id: it needs 1 to {MAX_IDENTIFIER_LENGTH} printable characters, "
            "with no space at an end."
        )
    if old_id == new_id:
        raise InvalidRequestError(f"OLD and NEW are both {old_id!r}.")

    rename_map = load_rename_map(transaction)
    if (current_id := rename_map.resolve_id(kind, old_id)) != old_id:
        raise InvalidRequestError(f"The {kind} {old_id} has already been renamed to {current_id}.")
    if old_id not in (known_ids := select_known_ids(transaction, kind)):
        raise InvalidRequestError(f"The ledger has no {kind} {old_id!r}.{suggest_name(old_id, known_ids)}")
    if (current_id := rename_map.resolve_id(kind, new_id)) not in (new_id, old_id):
        raise InvalidRequestError(
            f"{new_id} is a former id of the {kind} {current_id}, which links in sent mail use. Choose another id."
        )

    has_old_id = any(
        former_id in project_ids for former_id in {*rename_map.list_equivalent_ids(kind, old_id)} - {new_id}
    )
    if has_old_id and new_id in project_ids:
        raise InvalidRequestError(
            f"The project has both {old_id} and {new_id}, so they are two {kind}s. Remove {old_id} first."
        )
    if not has_old_id and new_id not in project_ids:
        raise InvalidRequestError(
            f"The project has neither the {kind} {old_id} nor {new_id}.{suggest_name(new_id, project_ids)}"
        )
