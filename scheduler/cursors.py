"""Synchronizes the cursors of each report and tenant with the project, as they are added, changed or removed.

A report or tenant that merely disappears is still owed its periods: its cursor is marked absent, and does not move.
Only a choice stops a cursor: `enabled = false`, a change to an event report, an acknowledged removal, or the
removal of its frequency from `every`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from ledger.admin.known_ids import load_rename_map
from ledger.admin.project_state import replace_project_errors, replace_stored_tenants, select_project_errors
from ledger.db.connection import Transaction
from ledger.runs.cursors import (
    CURSORS_LOCK,
    CursorKey,
    ScheduleCursor,
    delete_blank_frequency_cursors,
    get_report_first_seen_time,
    insert_cursors,
    select_cursors,
    select_scheduled_reports,
    update_cursors,
)
from ledger.runs.store import Run, select_runs_ending_after
from reports.definition import Report
from reports.project import Project
from reports.tenants import Tenant
from scheduler.frequencies import assign_cursor_frequency, build_calendars
from scheduler.known_ids import sync_known_ids
from scheduler.periods.calendar import Calendar
from scheduler.periods.timeline import LABEL_COLLISION_WINDOW, Timeline, is_placeholder
from scheduler.tenant_directory import TenantDirectory

_MAX_TENANT_FILTER_SIZE = 100  # for more tenants, all cursors of the report are selected


def sync_cursors(
    transaction: Transaction,
    project: Project,
    directory: TenantDirectory,
    previous_directory: TenantDirectory | None = None,
) -> None:
    """Create and update cursors to match `directory`, and store its ids, tenants and errors.

    `previous_directory` is what this scheduler process last synchronized, or None at startup.
    """
    transaction.acquire_lock(CURSORS_LOCK)
    directory = directory.exclude_former_ids(load_rename_map(transaction))  # a rename may have committed since its read
    sync_known_ids(transaction, project, directory)
    for report in project.calendar_reports.values():
        if report.id not in directory.allowed_tenant_ids or not directory.tenants:
            continue
        tenants = list(directory.iter_report_tenants(report))
        previous_tenants = previous_directory.iter_report_tenants(report) if previous_directory else ()
        absent_cursors = sync_report_cursors(
            transaction, report, tenants, retained_tenant_ids={tenant.id for tenant in previous_tenants}
        )
        if directory.is_fresh:
            _mark_cursors_absent(transaction, absent_cursors)

    for report_id in select_scheduled_reports(transaction) - project.scheduled_reports.keys():
        if report_id in project.reports:
            stop_cursors(transaction, select_cursors(transaction, report_id, for_update=True))
        # The id of a report that failed to load is uncertain. A report that appeared after startup was added by
        # another scheduler, or a replay, with newer files.
        elif not project.report_errors and not previous_directory:
            _mark_cursors_absent(transaction, select_cursors(transaction, report_id, for_update=True))

    if directory.is_fresh:
        replace_stored_tenants(transaction, directory.to_stored_tenants())
    replace_project_errors(transaction, directory.errors)


def sync_report_cursors(
    transaction: Transaction, report: Report, tenants: Sequence[Tenant], retained_tenant_ids: Collection[str] = ()
) -> list[ScheduleCursor]:
    """Store the up-to-date cursors of `tenants`, and return the report's cursors of other tenants, locked.

    A stopped cursor skips the periods since it was stopped, unless its tenant is in `retained_tenant_ids`:
    the tenants that the caller never saw removed.
    """
    transaction.acquire_lock(CURSORS_LOCK)
    stored_cursors = {cursor.key: cursor for cursor in select_cursors(transaction, report.id, for_update=True)}
    target_cursors = _compute_target_cursors(transaction, report, tenants, stored_cursors.values(), retained_tenant_ids)
    new_cursors = [cursor for cursor in target_cursors if cursor.key not in stored_cursors]
    named_tenant_ids = {cursor.tenant for cursor in new_cursors if cursor.frequency and cursor.is_original}
    delete_blank_frequency_cursors(transaction, report.id, named_tenant_ids)
    insert_cursors(transaction, new_cursors)
    update_cursors(
        transaction, [cursor for cursor in target_cursors if stored_cursors.get(cursor.key, cursor) != cursor]
    )
    tenant_ids = {tenant.id for tenant in tenants}
    return [cursor for cursor in stored_cursors.values() if cursor.tenant not in tenant_ids]


def list_current_cursors(transaction: Transaction, report: Report, tenants: Sequence[Tenant]) -> list[ScheduleCursor]:
    """Return the cursors that a scheduler would store for `tenants` now, without writing them.

    Each tenant's first cursor is that of the default frequency.
    """
    tenant_ids = [tenant.id for tenant in tenants] if len(tenants) < _MAX_TENANT_FILTER_SIZE else None
    stored_cursors = select_cursors(transaction, report.id, tenant_ids)
    return _compute_target_cursors(transaction, report, tenants, stored_cursors, retained_tenant_ids=())


def build_new_cursors(report: Report, tenants: Iterable[Tenant], first_seen_at: datetime) -> list[ScheduleCursor]:
    """Return the cursors that `tenants` would get if the report were first seen at `first_seen_at`."""
    return [
        _build_new_cursor(report.id, tenant.id, frequency, calendar, first_seen_at)
        for tenant in tenants
        if tenant.has_valid_timezone
        for frequency, calendar in build_calendars(report, tenant, first_seen_at).items()
    ]


def _build_new_cursor(
    report_id: str, tenant_id: str, frequency: str, calendar: Calendar, first_seen_at: datetime
) -> ScheduleCursor:
    """Return the cursor of an initial tenant that is owed every period that is due after `first_seen_at`."""
    timeline = Timeline.from_calendar(calendar)
    cursor = ScheduleCursor(
        report=report_id,
        tenant=tenant_id,
        calendars="",  # `advance_cursor` sets this, `watermark` and `next_due`
        watermark=first_seen_at,
        next_due=None,
        first_seen_at=first_seen_at,
        is_initial_tenant=True,
        frequency=frequency,
        is_original=not frequency,
    )
    return advance_cursor(cursor, timeline, timeline.get_next_due_period(first_seen_at).start)


def advance_cursor(cursor: ScheduleCursor, timeline: Timeline, watermark: datetime) -> ScheduleCursor:
    """Return `cursor` with `timeline`, `watermark`, and the due time of the period that starts there."""
    next_period = timeline.get_period_at(watermark)
    next_due = None if cursor.is_retired_by(watermark) else timeline.get_earliest_read_time(next_period)
    rewound_from = cursor.rewound_from if cursor.rewound_from and watermark < cursor.rewound_from else None
    return replace(
        cursor, calendars=timeline.to_json(), watermark=watermark, next_due=next_due, rewound_from=rewound_from
    )


def move_watermark(cursor: ScheduleCursor, watermark: datetime) -> ScheduleCursor:
    """Return `cursor` at `watermark`, which may be earlier or later. A stopped cursor stays stopped."""
    moved_cursor = advance_cursor(cursor, Timeline.from_json(cursor.calendars), watermark)
    return moved_cursor if cursor.next_due else replace(moved_cursor, next_due=None)


def stop_cursors(transaction: Transaction, cursors: Iterable[ScheduleCursor]) -> None:
    """Record that no further period is owed to `cursors`, which the caller has locked."""
    update_cursors(transaction, [_stop_cursor(cursor) for cursor in cursors if cursor.next_due])


def join_timelines(old_cursor: ScheduleCursor, old_runs: Sequence[Run], new_cursor: ScheduleCursor) -> Timeline:
    """Return the timeline that `old_cursor` would have, had it been given the calendars of `new_cursor` as changes.

    `old_runs` are its runs from `load_runs_near_watermarks`.
    """
    timeline, since = Timeline.from_json(old_cursor.calendars), _get_switch_time(old_cursor, old_runs)
    versions = Timeline.from_json(new_cursor.calendars).versions
    later_versions = [version for version in versions if version.since and version.since > since]
    calendar = versions[-len(later_versions) - 1].calendar
    if calendar != timeline.calendar:
        timeline = timeline.switch_calendar(calendar, since, (run.period for run in old_runs))
    for version in later_versions:
        timeline = timeline.switch_calendar(version.calendar, version.since or since, version.used_labels)
    return timeline


def load_runs_near_watermarks(
    transaction: Transaction, cursors: Iterable[ScheduleCursor]
) -> defaultdict[CursorKey, list[Run]]:
    """Return, by cursor, the runs after each watermark and those before it whose labels could collide."""
    return load_runs_after_watermarks(transaction, cursors, margin=LABEL_COLLISION_WINDOW)


def load_runs_after_watermarks(
    transaction: Transaction,
    cursors: Iterable[ScheduleCursor],
    *,
    margin: timedelta = timedelta(),
    include_other_frequencies: bool = False,
) -> defaultdict[CursorKey, list[Run]]:
    """Return, by cursor, its runs that end later than `margin` before its watermark.

    With `include_other_frequencies`, those of the tenant's other cursors of the report are included.
    """
    cursors_by_schedule = defaultdict(list)
    for cursor in cursors:
        cursors_by_schedule[cursor.report, cursor.tenant].append(cursor)
    lower_bounds = [
        (*schedule, min(cursor.watermark for cursor in schedule_cursors) - margin)
        for schedule, schedule_cursors in cursors_by_schedule.items()
    ]
    runs_by_cursor: defaultdict[CursorKey, list[Run]] = defaultdict(list)
    for run in select_runs_ending_after(transaction, lower_bounds):
        for cursor in cursors_by_schedule[run.report, run.tenant]:
            is_included = include_other_frequencies or run.frequency in cursor.run_frequencies
            if is_included and run.end and run.end > cursor.watermark - margin:
                runs_by_cursor[cursor.key].append(run)
    return runs_by_cursor


def _compute_target_cursors(
    transaction: Transaction,
    report: Report,
    tenants: Sequence[Tenant],
    stored_cursors: Iterable[ScheduleCursor],
    retained_tenant_ids: Collection[str],
) -> list[ScheduleCursor]:
    """Return the up-to-date cursors of `tenants`, each tenant's starting with that of the default frequency."""
    if report.definition.event:
        return []
    now = transaction.now
    report_first_seen_at = get_report_first_seen_time(transaction, report.id)
    # A tenant whose zone was invalid from the start is owed every period since that error was first recorded.
    error_start_times = {
        error.tenant: error.started_at for error in select_project_errors(transaction) if not error.report
    }
    cursors_by_tenant = defaultdict(list)
    for cursor in stored_cursors:
        cursors_by_tenant[cursor.tenant].append(
            replace(cursor, is_absent=False, returned_at=now) if cursor.is_absent else cursor
        )

    pairs: list[tuple[ScheduleCursor, Calendar | None]] = []  # None leaves the cursor as it is
    for tenant in tenants:
        cursors = cursors_by_tenant[tenant.id]
        if not tenant.has_valid_timezone:
            pairs += ((cursor, None) for cursor in cursors)
            continue
        calendars = build_calendars(report, tenant, now, is_named=any(cursor.frequency for cursor in cursors))
        first_seen_at = now
        if report_first_seen_at and not cursors:
            first_seen_at = max(report_first_seen_at, error_start_times.get(tenant.id, now))
        is_initial = cursors[0].is_initial_tenant if cursors else report_first_seen_at in (None, first_seen_at)
        remaining_cursors = {
            cursor.frequency: cursor
            for cursor in (cursors if "" in calendars else map(assign_cursor_frequency, cursors))
        }
        for frequency, calendar in calendars.items():
            if existing_cursor := remaining_cursors.pop(frequency, None):
                pairs.append((existing_cursor, calendar))
            else:
                new_cursor = _build_new_cursor(report.id, tenant.id, frequency, calendar, first_seen_at)
                pairs.append((replace(new_cursor, is_initial_tenant=is_initial), None))
        pairs += ((_retire_cursor(cursor, now), None) for cursor in remaining_cursors.values())

    outdated_cursors = [
        cursor for cursor, calendar in pairs if calendar and Timeline.from_json(cursor.calendars).calendar != calendar
    ]
    recent_runs = load_runs_near_watermarks(transaction, outdated_cursors)

    def apply_calendar(cursor: ScheduleCursor, calendar: Calendar) -> ScheduleCursor:
        timeline = Timeline.from_json(cursor.calendars)
        if timeline.calendar != calendar:
            timeline, cursor = _switch_calendar(cursor, calendar, recent_runs[cursor.key])
        is_restarted = cursor.next_due is None and report.definition.enabled
        # It was stopped on purpose, so it has no backlog.
        if is_restarted and (cursor.retired_at or cursor.tenant not in retained_tenant_ids):
            watermark = max(cursor.watermark, timeline.get_next_due_period(now).start)
            cursor = replace(cursor, watermark=watermark, first_seen_at=now)
        return advance_cursor(replace(cursor, retired_at=None), timeline, cursor.watermark)

    target_cursors = [apply_calendar(cursor, calendar) if calendar else cursor for cursor, calendar in pairs]
    return target_cursors if report.definition.enabled else list(map(_stop_cursor, target_cursors))


def _retire_cursor(cursor: ScheduleCursor, now: datetime) -> ScheduleCursor:
    """Let a frequency that is no longer offered finish its current period, which its subscribers still need."""
    return cursor if cursor.retired_at else replace(cursor, retired_at=now if cursor.next_due else cursor.watermark)


def _switch_calendar(
    cursor: ScheduleCursor, calendar: Calendar, runs: Sequence[Run]
) -> tuple[Timeline, ScheduleCursor]:
    """Return the timeline that continues with `calendar` after `runs`, and `cursor` at its first owed period.

    The watermark moves only if a list of periods did not cover the time at which the cursor was created.
    """
    old_timeline = Timeline.from_json(cursor.calendars)
    next_period = old_timeline.get_period_at(cursor.watermark)
    if not runs and is_placeholder(old_timeline.get_previous_period(next_period)):  # no period has had a run
        timeline = Timeline.from_calendar(calendar)
        return timeline, replace(cursor, watermark=timeline.get_next_due_period(cursor.first_seen_at).start)
    timeline = old_timeline.switch_calendar(calendar, _get_switch_time(cursor, runs), (run.period for run in runs))
    if is_placeholder(next_period):
        first_owed_start = timeline.get_next_due_period(cursor.first_seen_at).start
        cursor = replace(cursor, watermark=max(cursor.watermark, first_owed_start))
    return timeline, cursor


def _get_switch_time(cursor: ScheduleCursor, runs: Iterable[Run]) -> datetime:
    """Return the earliest time from which another calendar can apply without changing a period that has a run."""
    return max([cursor.watermark, *(run.end for run in runs if run.end)])


def _stop_cursor(cursor: ScheduleCursor) -> ScheduleCursor:
    return replace(cursor, next_due=None, is_absent=False)


def _mark_cursors_absent(transaction: Transaction, cursors: Iterable[ScheduleCursor]) -> None:
    update_cursors(
        transaction, [replace(cursor, is_absent=True) for cursor in cursors if cursor.next_due and not cursor.is_absent]
    )
