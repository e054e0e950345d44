"""Selection of a period and reading of its current data, for a preview, a dry run or a check."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from core.errors import DataError, InvalidRequestError, LedgerNotFoundError, LedgerOutdatedError
from ledger.db.connection import Ledger, Transaction
from ledger.db.schema import open_ledger
from ledger.events.store import fetch_events
from ledger.runs.cursors import ScheduleCursor
from operations.context import resolve_report_tenants
from operations.queries.periods import load_current_cursors
from operations.queries.runs import find_runs_by_selection
from reports.definition import Report
from reports.models.period import EVENT_LABEL_PREFIX, Period, ReportEvent, encode_event_json
from reports.project import Project
from reports.snapshot.audience.schedules import ScheduleRules
from reports.snapshot.reader import read_snapshot
from reports.snapshot.row_hashes import LateRowWindow
from reports.snapshot.snapshot import Snapshot
from reports.snapshot.spool import Spool
from reports.sources.pools import SourcePools
from reports.tenants import Tenant
from scheduler.event_routing import build_listener
from scheduler.expansion.choices import load_choices
from scheduler.expansion.cooldown import apply_cooldown
from scheduler.expansion.late_rows import load_late_row_window
from scheduler.frequencies import CUSTOM_FREQUENCY, list_selected_periods, select_report_frequency
from scheduler.periods.selection import EventSelection, NamedRange, PeriodRange, PeriodSelection
from scheduler.periods.timeline import Timeline, is_placeholder
from scheduler.periods.windows import compute_dataset_windows
from scheduler.run_periods import build_event_period, load_event_run_period, to_report_events
from scheduler.tenant_directory import read_tenant_directory

_EXAMPLE_EVENT_ID = "example"


@dataclass(frozen=True)
class PreviewContext:
    """A project with open sources. The ledger is optional; it adds earlier calendars, events and late rows."""

    project: Project
    sources: SourcePools
    ledger: Ledger | None = None
    example_time: datetime | None = None  # when the example event of a report occurs; by default now
    late_row_window: LateRowWindow | None = None  # applies if there is no ledger

    def list_tenants(self, report: Report, tenant_id: str | None) -> list[Tenant]:
        """Return the report's tenants, or only `tenant_id`. Raise `InvalidRequestError` if there is none."""
        directory = read_tenant_directory(self.project, self.sources, self.ledger)
        if tenants := resolve_report_tenants(directory, report, tenant_id):
            return tenants
        raise InvalidRequestError(f"The report {report.id} has no tenants.")

    @contextmanager
    def open_snapshot(
        self,
        report: Report,
        tenant: Tenant,
        selection: PeriodSelection | None,
        *,
        audience_only: bool = False,
        default_frequency: str | None = None,
        matches_frequency: bool = False,
    ) -> Iterator[Snapshot]:
        """Read the selected period's current data. The default is the last complete period, or the latest event.

        `matches_frequency` removes the subscribers who have another frequency than the period today.
        """
        if tenant.error:
            raise DataError(tenant.error)
        if report.definition.event:
            frequency, period = "", self._select_event_period(report, tenant, selection)
        else:
            frequency, period = self.select_calendar_period(report, tenant, selection, default_frequency)
        report, schedule_rules = select_report_frequency(report, frequency), None
        if frequency and matches_frequency:
            schedule_rules = ScheduleRules(
                select_audience=lambda pairs: [(every or CUSTOM_FREQUENCY) == frequency for _, every in pairs]
            )
        late_row_window = (
            load_late_row_window(self.ledger, report, tenant.id, period, frequency=frequency)
            if self.ledger
            else self.late_row_window
        )
        with Spool() as spool:
            snapshot = read_snapshot(
                self.project,
                self.sources,
                spool,
                report,
                tenant,
                period,
                late_row_window=late_row_window,
                windows=compute_dataset_windows(report, tenant, period),
                audience_only=audience_only,
                dry_run=True,
                schedule_rules=schedule_rules,
                choices=load_choices(self.ledger, report, tenant.id),
            )
            yield snapshot if audience_only else apply_cooldown(self.ledger, report, snapshot)

    def list_recent_period_labels(self, report: Report, tenant: Tenant, count: int) -> list[str]:
        """Return the labels of up to `count` complete periods or recorded events, the latest first.

        With several frequencies, each has up to `count`.
        """
        if tenant.error:
            raise DataError(tenant.error)
        if report.definition.event:
            kinds = [build_listener(report).kind]
            events = (
                self.ledger.read(fetch_events, kinds=kinds, tenants=[tenant.id], limit=count) if self.ledger else []
            )
            return [EVENT_LABEL_PREFIX + event.external_id for event in events]
        labels: list[str] = []
        for cursor in self._load_cursors(report, tenant):
            timeline, period = Timeline.from_json(cursor.calendars), self._get_last_period(cursor)
            max_label_count = len(labels) + (0 if cursor.retired_at else count)
            while len(labels) < max_label_count and not is_placeholder(period):
                labels.append(period.label)
                period = timeline.get_previous_period(period)
        return labels

    def select_calendar_period(
        self, report: Report, tenant: Tenant, selection: PeriodSelection | None, default_frequency: str | None = None
    ) -> tuple[str, Period]:
        """Return the selected period with its cursor's frequency. The default is the last complete one."""
        if tenant.error:
            raise DataError(tenant.error)
        cursors = self._load_cursors(report, tenant)
        default_cursor = next((cursor for cursor in cursors if cursor.frequency == default_frequency), cursors[0])
        last_period = self._get_last_period(default_cursor)
        periods = list_selected_periods(selection, cursors) if selection else [(default_cursor, last_period)]
        if len(periods) != 1:
            raise InvalidRequestError(
                f"{selection} is not one period of {report.id}. Its last complete period is {last_period.label}."
            )
        [(cursor, period)] = periods
        return cursor.frequency, period

    def _load_cursors(self, report: Report, tenant: Tenant) -> list[ScheduleCursor]:
        return load_current_cursors(self.ledger, report, [tenant])

    def _get_last_period(self, cursor: ScheduleCursor) -> Period:
        """Return the last complete period or, if no period of a list has ended, the first."""
        timeline = Timeline.from_json(cursor.calendars)
        now = self.ledger.get_current_time() if self.ledger else datetime.now(UTC)
        last_period = timeline.get_previous_period(timeline.get_period_at(now))
        return timeline.get_period_at(last_period.end) if is_placeholder(last_period) else last_period

    def _select_event_period(self, report: Report, tenant: Tenant, selection: PeriodSelection | None) -> Period:
        """Return the period of the selected event, or else of the latest event, or else of the report's `example`."""
        if isinstance(selection, PeriodRange | NamedRange):
            raise InvalidRequestError(f"The report {report.id} listens to events, so name one as event:ID.")
        if self.ledger and (period := self.ledger.read(_find_recorded_event_period, report, tenant, selection)):
            return period
        if selection:
            raise InvalidRequestError(
                f"The tenant {tenant.id} has no event {selection.id!r} of the kind {report.definition.event}."
            )
        return _build_example_period(report, tenant, self.example_time or datetime.now(UTC))


@contextmanager
def open_preview_context(project: Project) -> Iterator[PreviewContext]:
    """Open the project's sources, and its ledger if there is one of the current format."""
    with ExitStack() as stack:
        ledger = None
        with suppress(LedgerNotFoundError, LedgerOutdatedError):  # reports are previewed before an upgrade
            ledger = stack.enter_context(open_ledger(project.ledger_url))
        yield PreviewContext(project, stack.enter_context(SourcePools(project)), ledger)


def _find_recorded_event_period(
    transaction: Transaction, report: Report, tenant: Tenant, selection: EventSelection | None
) -> Period | None:
    # A run takes precedence, because its period includes the other events of a digest.
    if selection and (runs := find_runs_by_selection(transaction, report.id, [tenant.id], selection)):
        return load_event_run_period(transaction, runs[0])
    events = fetch_events(
        transaction,
        kinds=[build_listener(report).kind],
        tenants=[tenant.id],
        external_id=selection.id if selection else None,
        limit=1,
    )
    if not events or not (selection or events[0].payload):
        return None
    label = EVENT_LABEL_PREFIX + events[0].external_id
    return build_event_period(label, to_report_events(events), transaction.now, tenant.timezone)


def _build_example_period(report: Report, tenant: Tenant, now: datetime) -> Period:
    """Return a period for the report's `example` payload. Without one, every query parameter is NULL."""
    payload = report.definition.example
    if payload is None:
        parameter_names = {name for query in report.queries.values() for name in query.parameter_names}
        payload = dict.fromkeys(parameter_names - {"timezone"})  # which defaults to the tenant's
    event = ReportEvent(
        number=0,
        id=_EXAMPLE_EVENT_ID,
        kind=build_listener(report).kind,
        partition=None,
        at=now,
        data=encode_event_json(payload),
    )
    return build_event_period(EVENT_LABEL_PREFIX + _EXAMPLE_EVENT_ID, [event], now, tenant.timezone)
