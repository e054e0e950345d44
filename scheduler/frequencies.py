"""A report's frequencies as a tenant's cursors: which cursor and calendar each has, and which periods are selected."""

import dataclasses
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import datetime
from functools import cache
from itertools import groupby, takewhile
from operator import attrgetter

from msgspec.structs import replace

from ledger.runs.cursors import ScheduleCursor
from reports.definition import Report
from reports.models.period import Period
from reports.tenants import Tenant
from scheduler.periods.calendar import Calendar
from scheduler.periods.selection import PeriodRange, PeriodSelection
from scheduler.periods.timeline import Timeline

CUSTOM_FREQUENCY = "custom"  # stands for a calendar without `every`, such as a cron expression

_get_schedule = attrgetter("report", "tenant")


def select_report_frequency(report: Report, frequency: str) -> Report:
    """Return `report` with the calendar settings of `frequency`; see `ReportDefinition.select_frequency`."""
    definition = report.definition.select_frequency(frequency)
    return report if definition is report.definition else dataclasses.replace(report, definition=definition)


def build_calendars(report: Report, tenant: Tenant, now: datetime, *, is_named: bool = False) -> dict[str, Calendar]:
    """Return the tenant's calendars by `ScheduleCursor.frequency`, starting with the default.

    The key of a report's only calendar is blank, unless `is_named`.
    """
    frequencies = report.definition.frequencies or (CUSTOM_FREQUENCY,)
    return {
        frequency: Calendar.from_report(select_report_frequency(report, frequency), tenant, now)
        for frequency in (frequencies if len(frequencies) > 1 or is_named else ("",))
    }


def assign_cursor_frequency(cursor: ScheduleCursor) -> ScheduleCursor:
    """Return `cursor` with the frequency of its current calendar in place of a blank one."""
    if cursor.frequency:
        return cursor
    return replace(cursor, frequency=Timeline.from_json(cursor.calendars).calendar.every or CUSTOM_FREQUENCY)


def is_same_frequency(cursor: ScheduleCursor, other_cursor: ScheduleCursor) -> bool:
    """Return True if one cursor could continue the other. A report's only calendar can continue any such calendar."""
    if not (cursor.frequency or other_cursor.frequency):
        return True
    return assign_cursor_frequency(cursor).frequency == assign_cursor_frequency(other_cursor).frequency


def skip_period_label(timeline: Timeline, period: Period) -> Timeline:
    """Return a timeline in which `period` merges into the next one, because another frequency has used its label."""
    *earlier_versions, version = (item for item in timeline.versions if not item.since or item.since <= period.start)
    if version.since != period.start:
        earlier_versions.append(version)
    later_versions = [item for item in timeline.versions if item.since and item.since > period.start]
    used_labels = version.used_labels | {period.label}
    new_version = replace(version, since=period.start, since_date=period.start_date, used_labels=used_labels)
    return Timeline((*earlier_versions, new_version, *later_versions))


def iter_remaining_periods(cursor: ScheduleCursor) -> Iterator[Period]:
    """Yield the periods from the watermark on. They end only if the frequency is retired."""
    periods = Timeline.from_json(cursor.calendars).iter_periods_from(cursor.watermark)
    return takewhile(lambda period: not cursor.is_retired_by(period.start), periods)


def list_selected_periods(
    selection: PeriodSelection, cursors: Iterable[ScheduleCursor]
) -> list[tuple[ScheduleCursor, Period]]:
    """Return the periods that `selection` means, each with its cursor, by report, tenant and end."""

    @cache  # Thousands of tenants share a few timelines.
    def list_periods(calendars: str) -> list[Period]:
        return selection.list_periods(Timeline.from_json(calendars))

    selected_periods = []
    for _, group in groupby(sorted(cursors, key=_get_schedule), _get_schedule):
        schedule_cursors = list(group)
        pairs = [
            (cursor, period)
            for cursor in schedule_cursors
            for period in list_periods(cursor.calendars)
            if not cursor.is_retired_by(period.start)
        ]
        if len(schedule_cursors) > 1:
            pairs = filter_named_frequency(selection, pairs, lambda pair: pair[1].label)
        selected_periods += sorted(pairs, key=lambda pair: pair[1].end)
    return selected_periods


def filter_named_frequency[T](
    selection: PeriodSelection, items: Collection[T], get_label: Callable[[T], str]
) -> list[T]:
    """Return those of `items` that `selection` means, if their periods are of several frequencies of one report.

    A label, or a range of labels, means its own frequency. A range of dates means all. So does a single date that is
    not the label of any item.
    """
    if not isinstance(selection, PeriodRange):
        return list(items)
    ends = [end for end in (selection.first, selection.last) if not end.is_date or selection.label]
    label_formats = {_get_label_format(end.label) for end in ends}
    named_items = [item for item in items if _get_label_format(get_label(item)) in label_formats]
    return named_items or (list(items) if selection.first.is_date and selection.last.is_date else [])


def _get_label_format(label: str) -> str:
    return re.sub(r"\d", "0", re.sub(r"T.*", "T", label))
