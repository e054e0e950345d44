"""Resolving a period selection to the tenants' periods, or the events, that a replay covers."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime, time

from msgspec import Struct, structs

from core.datetimes import format_local_time, get_zone
from core.errors import DataError, InvalidRequestError, RunCancelledError
from core.text import format_truncated_list
from ledger.db.connection import Ledger, Transaction
from ledger.events.store import StoredEvent, select_missed_events
from ledger.runs.cursors import ScheduleCursor
from ledger.runs.store import Run, select_runs_ending_after
from operations.queries.runs import find_runs_by_selection
from operations.replay.models import ReplayTarget
from reports.definition import Report
from reports.models.period import EVENT_LABEL_PREFIX, Period
from reports.tenants import Tenant
from scheduler.cursors import list_current_cursors
from scheduler.due_runs import is_period_scheduled
from scheduler.event_routing import build_listener, get_event_ready_time, get_tenant_timezone
from scheduler.frequencies import list_selected_periods
from scheduler.periods.calendar import ONE_DAY
from scheduler.periods.selection import EventSelection, NamedRange, PeriodSelection, list_periods_starting_between
from scheduler.periods.timeline import Timeline, is_placeholder
from scheduler.run_periods import build_event_period, load_event_run_period, to_report_events

# After a change of time zone, a run with a period's label can end before that period starts.
_RUN_SEARCH_MARGIN = 3 * ONE_DAY
_SUGGESTION_MARGIN = 3 * ONE_DAY
_MAX_SUGGESTION_COUNT = 7


class TargetSelection(Struct, frozen=True, kw_only=True):
    """The targets of a replay, and what was left out. The fields mean the same as in `ReplayPlan`."""

    targets: tuple[ReplayTarget, ...]  # Each tenant's are in chronological order.
    not_ended_count: int
    joined_later_count: int = 0
    tenant_errors: tuple[str, ...] = ()


def select_targets(
    ledger: Ledger,
    report: Report,
    tenants: Mapping[str, Tenant],
    selection: PeriodSelection,
    *,
    include_joined_later: bool,
) -> TargetSelection:
    """Return the targets that `selection` covers for `tenants`.

    Raise `InvalidRequestError` if it covers nothing that has ended, and `DataError` if no tenant has a calendar.
    """
    if report.definition.event:
        return ledger.read(_select_event_targets, report, tenants, selection)
    return _select_calendar_targets(ledger, report, tenants, selection, include_joined_later=include_joined_later)


def select_nearby_runs(
    transaction: Transaction, report_id: str, tenant_periods: Iterable[tuple[str, Period]]
) -> defaultdict[str, list[Run]]:
    """Return, by tenant id, the runs that could overlap these pairs of tenant id and period."""
    earliest_starts: dict[str, datetime] = {}
    for tenant_id, period in tenant_periods:
        earliest_starts[tenant_id] = min(period.start, earliest_starts.get(tenant_id, period.start))
    bounds = [(report_id, tenant_id, start - _RUN_SEARCH_MARGIN) for tenant_id, start in earliest_starts.items()]
    runs_by_tenant = defaultdict(list)
    for run in select_runs_ending_after(transaction, bounds):
        runs_by_tenant[run.tenant].append(run)
    return runs_by_tenant


def find_overlapping_run(cursor: ScheduleCursor, period: Period, runs: Iterable[Run]) -> Run | None:
    """Return the first of `runs` that has the label of `period`, or belongs to `cursor` and covers any part of it."""
    for run in runs:
        is_overlapping = run.start and run.end and run.start < period.end and period.start < run.end
        if run.period == period.label or (is_overlapping and run.frequency in cursor.run_frequencies):
            return run
    return None


def _select_calendar_targets(
    ledger: Ledger,
    report: Report,
    tenants: Mapping[str, Tenant],
    selection: PeriodSelection,
    *,
    include_joined_later: bool,
) -> TargetSelection:
    cursors = ledger.read(list_current_cursors, report, list(tenants.values()))
    tenant_ids = {cursor.tenant for cursor in cursors}
    tenant_errors = tuple(tenant.error for tenant in tenants.values() if tenant.id not in tenant_ids and tenant.error)
    if not cursors:
        raise DataError(" ".join(tenant_errors) or f"The report {report.id} has no tenants.")

    now = ledger.get_current_time()
    ended_periods: list[tuple[ScheduleCursor, Period]] = []
    unsettled_periods: list[tuple[datetime, str, str]] = []  # The time at which it settles, its label and time zone.
    for cursor, period in _require_selected_periods(report, cursors, selection):
        calendar = Timeline.from_json(cursor.calendars).calendar
        if (settles_at := period.end + calendar.settle) > now:
            unsettled_periods.append((settles_at, period.label, calendar.timezone))
        else:
            ended_periods.append((cursor, period))
    nearby_runs = ledger.read(
        select_nearby_runs, report.id, [(cursor.tenant, period) for cursor, period in ended_periods]
    )
    targets = [
        structs.replace(target, is_scheduled=is_period_scheduled(cursor, period, report.definition, now))
        for cursor, period in ended_periods
        if (target := _build_calendar_target(cursor, period, nearby_runs[cursor.tenant])).editions
        or include_joined_later
        or cursor.is_initial_tenant
        or period.due > cursor.first_seen_at
    ]
    if unsettled_periods and not targets:
        settles_at, label, timezone = min(unsettled_periods)
        raise InvalidRequestError(
            f"The period {label} has not ended and settled yet. "
            f"It can be replayed from {format_local_time(settles_at, timezone)}."
        )

    return TargetSelection(
        targets=tuple(targets),
        not_ended_count=len(unsettled_periods),
        joined_later_count=len(ended_periods) - len(targets),
        tenant_errors=tenant_errors,
    )


def _require_selected_periods(
    report: Report, cursors: Collection[ScheduleCursor], selection: PeriodSelection
) -> list[tuple[ScheduleCursor, Period]]:
    """Return each selected period with its cursor. Raise `InvalidRequestError` if there is none."""
    if isinstance(selection, EventSelection):
        raise InvalidRequestError(f"The report {report.id} goes by a calendar, so it has no period {selection}.")
    timelines = [Timeline.from_json(calendars) for calendars in dict.fromkeys(cursor.calendars for cursor in cursors)]
    if isinstance(selection, NamedRange):
        selection.require_known_names(timelines)
    selected_periods = list_selected_periods(selection, cursors)
    if selected_periods or isinstance(selection, NamedRange):
        return selected_periods
    timeline, day = timelines[0], selection.first.day
    nearby_periods = [
        *list_periods_starting_between(timeline, day - _SUGGESTION_MARGIN, day + _SUGGESTION_MARGIN),
        timeline.get_period_at(timeline.calendar.get_day_start(day)),
    ]
    nearby_labels = {period.label for period in nearby_periods if not is_placeholder(period)}
    suggestions = format_truncated_list(nearby_labels, _MAX_SUGGESTION_COUNT) if nearby_labels else "none"
    raise InvalidRequestError(
        f"The report {report.id} had no period {selection}. Around that time, its calendar has {suggestions}."
    )


def _build_calendar_target(cursor: ScheduleCursor, period: Period, nearby_runs: list[Run]) -> ReplayTarget:
    editions = tuple(run for run in nearby_runs if run.period == period.label)
    return ReplayTarget(
        tenant_id=cursor.tenant,
        period=period,
        frequency=cursor.frequency,
        editions=editions,
        overlapping_run=None if editions else find_overlapping_run(cursor, period, nearby_runs),
    )


def _select_event_targets(
    transaction: Transaction, report: Report, tenants: Mapping[str, Tenant], selection: PeriodSelection
) -> TargetSelection:
    """Return a target for each selected event run, and for each selected event that the report missed and is due."""
    editions_by_period = defaultdict(list)
    for run in reversed(find_runs_by_selection(transaction, report.id, list(tenants), selection)):
        if not run.start:
            editions_by_period[run.tenant, run.period].append(run)
    targets = [
        ReplayTarget(tenant_id=tenant_id, period=_load_event_period(transaction, editions[0]), editions=tuple(editions))
        for (tenant_id, _), editions in editions_by_period.items()
    ]

    listener, not_due_count = build_listener(report), 0
    for event in _select_missed_events(transaction, report, tenants, selection):
        due_at = get_event_ready_time(listener, event)
        if due_at > transaction.now:
            not_due_count += 1
            continue
        label, timezone = EVENT_LABEL_PREFIX + event.external_id, get_tenant_timezone(tenants[event.tenant])
        period = build_event_period(label, to_report_events([event]), due_at, timezone)
        targets.append(ReplayTarget(tenant_id=event.tenant, period=period, missed_event=event))
    if not targets:
        raise InvalidRequestError(
            f"The report {report.id} has no run for {selection}, and has missed no such event that is due. "
            "Name an event as event:ID, or give dates. `reportfan events` lists them."
        )
    targets.sort(key=lambda target: target.period.due)
    return TargetSelection(targets=tuple(targets), not_ended_count=not_due_count)


def _load_event_period(transaction: Transaction, run: Run) -> Period:
    """Return the period of an event run. If its events are gone, the run can still be counted, though not read."""
    try:
        return load_event_run_period(transaction, run)
    except RunCancelledError:
        return build_event_period(run.period, (), run.due, run.timezone)


def _select_missed_events(
    transaction: Transaction, report: Report, tenants: Mapping[str, Tenant], selection: PeriodSelection
) -> list[StoredEvent]:
    """Return the named event or, for dates, the events that were emitted on them in their tenant's time zone."""
    kind, tenant_ids = build_listener(report).kind, list(tenants)
    if isinstance(selection, EventSelection):
        return select_missed_events(transaction, report.id, kind, tenant_ids, external_id=selection.id)
    if isinstance(selection, NamedRange):
        return []
    since, until = (datetime.combine(day, time(), UTC) for day in selection.start_date_bounds)

    def is_selected(event: StoredEvent) -> bool:
        zone = get_zone(get_tenant_timezone(tenants[event.tenant]))
        return selection.contains_date(event.created_at.astimezone(zone).date())

    events = select_missed_events(transaction, report.id, kind, tenant_ids, time_range=(since, until + ONE_DAY))
    return [event for event in events if is_selected(event)]
