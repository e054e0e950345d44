"""The periods and schedule cursors of a report, for each of its tenants."""

from collections.abc import Collection, Sequence
from datetime import UTC, date, datetime
from operator import attrgetter

from msgspec import Struct

from core.errors import InvalidRequestError
from ledger.db.connection import Ledger
from ledger.runs.cursors import ScheduleCursor, select_cursors
from operations.context import AppContext, resolve_report_tenants
from reports.definition import Report
from reports.project import Project
from reports.sources.pools import SourcePools
from reports.tenants import Tenant
from scheduler.cursors import build_new_cursors, list_current_cursors
from scheduler.periods.selection import list_periods_starting_between
from scheduler.periods.timeline import Timeline
from scheduler.tenant_directory import read_tenant_directory


class PeriodView(Struct, frozen=True, kw_only=True):
    tenant: str
    period: str
    start: datetime
    end: datetime
    due: datetime
    timezone: str


def list_periods(
    project: Project,
    ledger: Ledger | None,
    report_id: str,
    first_date: date,
    last_date: date,
    tenant_id: str | None = None,
) -> tuple[list[PeriodView], list[str]]:
    """Return the periods that start between the two local dates, and the error of each tenant that is omitted.

    Raises `InvalidRequestError` if the dates are reversed or the report has no calendar.
    """
    if first_date > last_date:
        raise InvalidRequestError(f"--from is after --to ({first_date} > {last_date}).")
    report = project.get_report(report_id)
    if event_kind := report.definition.event:
        raise InvalidRequestError(
            f"The report {report.id} has no calendar: it listens to {event_kind}. See `reportfan events {event_kind}`."
        )
    with SourcePools(project) as sources:
        tenants = resolve_report_tenants(read_tenant_directory(project, sources, ledger), report, tenant_id)
    cursors = load_current_cursors(ledger, report, tenants)
    periods_by_calendars = {
        calendars: list_periods_starting_between(Timeline.from_json(calendars), first_date, last_date)
        for calendars in {cursor.calendars for cursor in cursors}
    }
    views = [
        PeriodView(
            tenant=cursor.tenant,
            period=period.label,
            start=period.start,
            end=period.end,
            due=period.due,
            timezone=Timeline.from_json(cursor.calendars).calendar.timezone,
        )
        for cursor in sorted(cursors, key=attrgetter("tenant"))
        for period in periods_by_calendars[cursor.calendars]
        if not cursor.is_retired_by(period.start)
    ]
    tenant_ids = {cursor.tenant for cursor in cursors}
    return views, [tenant.error for tenant in tenants if tenant.id not in tenant_ids and tenant.error]


def list_effective_cursors(
    context: AppContext, report_id: str | None, tenant_ids: Collection[str] | None
) -> list[ScheduleCursor]:
    """Return the stored cursors, plus computed ones for each calendar report that no scheduler has seen.

    The sources are queried only for the latter, so lookup works while they are unavailable.
    """
    cursors = context.ledger.read(select_cursors, report_id, tenant_ids)
    project = context.project
    reports = [project.get_report(report_id)] if report_id and not cursors else project.reports.values()
    scheduled_report_ids = {cursor.report for cursor in cursors}
    unscheduled_reports = [
        report
        for report in reports
        if not report.definition.event and report.id not in scheduled_report_ids and report_id in (None, report.id)
    ]
    if not unscheduled_reports:
        return cursors
    directory = context.load_tenant_directory()
    for report in unscheduled_reports:
        tenants = [
            tenant for tenant in directory.iter_report_tenants(report) if tenant_ids is None or tenant.id in tenant_ids
        ]
        cursors += context.ledger.read(list_current_cursors, report, tenants)
    return cursors


def load_current_cursors(ledger: Ledger | None, report: Report, tenants: Sequence[Tenant]) -> list[ScheduleCursor]:
    """Do `list_current_cursors`. Only a ledger has earlier calendars; without one, the current ones are used."""
    if ledger:
        return ledger.read(list_current_cursors, report, tenants)
    return build_new_cursors(report, tenants, datetime.now(UTC))
