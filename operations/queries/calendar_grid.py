"""A report's calendar as a grid of tenants by periods, including the periods that have no run."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from core.datetimes import get_zone
from core.errors import InvalidRequestError
from ledger.db.connection import Transaction
from ledger.deliveries.queries import select_runs_for_periods
from ledger.identifiers import normalize_for_search
from ledger.runs.cursors import ScheduleCursor, select_cursors
from ledger.runs.store import Run
from operations.auth.scoped_context import ScopedContext
from operations.monitoring.health import Finding
from operations.queries.period_status import (
    PeriodFacts,
    PeriodKey,
    PeriodStatus,
    derive_period_status,
    load_period_facts,
)
from reports.definition import Report
from reports.models.period import Period, is_timestamp_label
from scheduler.cursors import list_current_cursors
from scheduler.periods.calendar import resolve_local_time
from scheduler.periods.timeline import Timeline, is_placeholder

GRID_ROW_COUNT = 50
GRID_COLUMN_COUNT = 14


@dataclass(frozen=True, kw_only=True)
class CalendarCell:
    period: Period
    status: PeriodStatus
    run: Run | None  # the latest edition


@dataclass(frozen=True, kw_only=True, order=True)
class CalendarColumn:
    """The periods that start at the same local time, in any time zone."""

    start: datetime  # naive local time
    label: str

    @classmethod
    def from_period(cls, period: Period) -> CalendarColumn:
        if not is_timestamp_label(period.label):
            return cls(start=datetime.fromisoformat(period.start_date.isoformat()), label=period.label)
        local_start = datetime.fromisoformat(period.label).replace(tzinfo=None)
        return cls(start=local_start, label=local_start.isoformat(timespec="minutes"))

    @property
    def heading(self) -> tuple[str, str]:
        """A small first line, such as the year, and a second line that tells the column from its neighbours."""
        if is_timestamp_label(self.label):
            return f"{self.start:%-d %b}", f"{self.start:%H:%M}"
        if self.label.startswith(self.start.date().isoformat()):
            return f"{self.start:%a}" if "_" not in self.label else f"{self.start:%Y}", f"{self.start:%-d %b}"
        match = re.fullmatch(r"(.+)[- ]([^- ]+)", self.label)
        return (match[1], match[2]) if match and not re.fullmatch(r"FY\d+-\d+", self.label) else ("", self.label)


@dataclass(frozen=True, kw_only=True)
class CalendarRow:
    tenant: str
    timezone: str
    cells: dict[CalendarColumn, list[CalendarCell]]  # the repeated hour at the end of DST puts two in one column


@dataclass(frozen=True, kw_only=True)
class CalendarGrid:
    columns: list[CalendarColumn] = field(default_factory=list)
    rows: list[CalendarRow] = field(default_factory=list)
    row_offset: int = 0  # the number of tenants on earlier pages
    tenant_count: int = 0  # on all pages
    findings: list[Finding] = field(default_factory=list)
    frequencies: Sequence[str] = ()  # those that the report has or had, starting with the default
    frequency: str = ""  # the one that is shown

    @property
    def statuses(self) -> set[PeriodStatus]:
        return {cell.status for row in self.rows for column in self.columns for cell in row.cells.get(column, [])}

    @property
    def previous_until(self) -> datetime:
        """The `until` of the grid that ends just before this one. There must be a column."""
        return self.columns[0].start - timedelta(minutes=1)

    @property
    def next_until(self) -> datetime:
        """The `until` of the grid that starts with this one's last column."""
        first_start, last_start = self.columns[0].start, self.columns[-1].start
        return last_start + (last_start - first_start)


def list_calendar_report_ids(scoped_context: ScopedContext) -> list[str]:
    """Return the accessible reports that have a calendar."""
    calendar_reports = scoped_context.context.project.calendar_reports
    return [report_id for report_id in scoped_context.list_report_ids() if report_id in calendar_reports]


def build_calendar_grid(
    scoped_context: ScopedContext,
    report_id: str,
    *,
    tenant_query: str,
    until: datetime | None,
    page_number: int,
    frequency: str = "",
) -> CalendarGrid:
    """Return one page of the tenants whose id contains `tenant_query`, with their last periods that start by `until`.

    `until` is a naive time, read in each tenant's time zone; None means now. The grid shows `frequency` if
    the report has it, and otherwise the default one.
    """
    scoped_context.build_filter(report_id)
    report = scoped_context.context.project.get_report(report_id)
    if report.definition.event:
        raise InvalidRequestError(f"The report {report_id} listens to events, so it has runs but no calendar.")
    health = scoped_context.check_health()
    findings = [
        finding for finding in health.findings if finding.report in (None, report_id) and not finding.acknowledged
    ]
    cursors = _load_cursors(scoped_context, report)
    stored_frequencies = {cursor.frequency for cursor in cursors}
    frequencies = [
        name for name in dict.fromkeys((*report.definition.frequencies, *sorted(stored_frequencies))) if name
    ]
    frequency = frequency if frequency in frequencies else next(iter(frequencies), "")
    matching_cursors = _rank_cursors(
        (cursor for cursor in cursors if cursor.frequency in ("", frequency)), tenant_query, findings
    )
    row_offset = (page_number - 1) * GRID_ROW_COUNT
    page_cursors = matching_cursors[row_offset : row_offset + GRID_ROW_COUNT]
    rows = _build_rows(scoped_context, report, page_cursors, until=until, now=health.at)
    return CalendarGrid(
        columns=sorted({column for row in rows for column in row.cells})[-GRID_COLUMN_COUNT:],
        rows=rows,
        row_offset=row_offset,
        tenant_count=len(matching_cursors),
        findings=findings,
        frequencies=frequencies,
        frequency=frequency,
    )


def _load_cursors(scoped_context: ScopedContext, report: Report) -> list[ScheduleCursor]:
    """Return the accessible cursors of `report`. The sources are queried only if no scheduler has stored any."""
    context, principal = scoped_context.context, scoped_context.principal
    if stored_cursors := context.ledger.read(select_cursors, report.id, principal.tenants):
        return stored_cursors
    tenants = [
        tenant
        for tenant in context.load_tenant_directory().iter_report_tenants(report)
        if principal.can_access_tenant(tenant.id)
    ]
    cursors = context.ledger.read(list_current_cursors, report, tenants)
    return sorted(cursors, key=lambda cursor: cursor.tenant)


def _rank_cursors(
    cursors: Iterable[ScheduleCursor], tenant_query: str, findings: Iterable[Finding]
) -> list[ScheduleCursor]:
    """Return the cursors whose tenant contains `tenant_query`: an exact match first, then tenants with findings."""
    query = normalize_for_search(tenant_query)
    tenants_with_findings = {tenant_id for finding in findings if finding.report for tenant_id in finding.tenants}
    return sorted(
        (cursor for cursor in cursors if query in normalize_for_search(cursor.tenant)),
        key=lambda cursor: (normalize_for_search(cursor.tenant) != query, cursor.tenant not in tenants_with_findings),
    )


def _build_rows(
    scoped_context: ScopedContext,
    report: Report,
    cursors: list[ScheduleCursor],
    *,
    until: datetime | None,
    now: datetime,
) -> list[CalendarRow]:
    periods_by_calendars = {
        calendars: _list_last_periods(Timeline.from_json(calendars), until=until, now=now)
        for calendars in {cursor.calendars for cursor in cursors}
    }
    labels = {period.label for periods in periods_by_calendars.values() for period in periods}
    tenant_ids = [cursor.tenant for cursor in cursors]

    def load_facts(transaction: Transaction) -> dict[PeriodKey, PeriodFacts]:
        runs = select_runs_for_periods(transaction, report.id, tenant_ids, labels)
        return load_period_facts(transaction, scoped_context.context.project, runs)

    facts_by_period = scoped_context.context.ledger.read(load_facts)

    def build_row(cursor: ScheduleCursor) -> CalendarRow:
        cells = defaultdict(list)
        for period in periods_by_calendars[cursor.calendars]:
            facts = facts_by_period.get((report.id, cursor.tenant, period.label)) or PeriodFacts(
                due=period.due,
                deadline=report.definition.deadline,
                deadline_start=period.due,
                is_owed=cursor.is_period_pending(period.start),
            )
            run = facts.editions[-1] if facts.editions else None
            status = derive_period_status(facts, now)
            cells[CalendarColumn.from_period(period)].append(CalendarCell(period=period, status=status, run=run))
        timezone = Timeline.from_json(cursor.calendars).calendar.timezone
        return CalendarRow(tenant=cursor.tenant, timezone=timezone, cells=dict(cells))

    return [build_row(cursor) for cursor in cursors]


def _list_last_periods(timeline: Timeline, *, until: datetime | None, now: datetime) -> list[Period]:
    """Return the last `GRID_COLUMN_COUNT` periods that start by `until` (or `now`), oldest first."""
    zone = get_zone(timeline.calendar.period_timezone)
    periods = [timeline.get_period_at(resolve_local_time(until.date(), until.time(), zone) if until else now)]
    while len(periods) < GRID_COLUMN_COUNT:
        periods.append(timeline.get_previous_period(periods[-1]))
    return [period for period in reversed(periods) if not is_placeholder(period)]
