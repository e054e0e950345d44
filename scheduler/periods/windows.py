"""The bounds of a dataset's `window`, computed from a period and the tenant's calendar."""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta

from core.datetimes import get_zone
from core.months import add_months, count_whole_months
from reports.calendars.intervals import Interval
from reports.calendars.windows import NamedWindow, WindowRule
from reports.definition import Report
from reports.models.period import Period, Window, is_timestamp_label
from reports.tenants import Tenant
from scheduler.periods.calendar import ONE_DAY, Calendar, resolve_local_time
from scheduler.periods.timeline import Timeline, is_placeholder

_DST_SHIFT = timedelta(hours=1)
_FIFTY_TWO_WEEKS = timedelta(weeks=52)
_MAX_YEAR_START_OFFSET = timedelta(days=14)  # between a listed fiscal year's first day and the first of its month


def compute_dataset_windows(report: Report, tenant: Tenant, period: Period) -> dict[str, Window]:
    """Return the window of each dataset that has one, by its name."""
    rules = {name: dataset.window for name, dataset in report.definition.data.items() if dataset.window}
    if not rules or tenant.error:  # no data is read for an invalid tenant
        return {}
    calendar = Calendar.from_report(report, tenant, period.end)
    return {name: compute_window(rule, calendar, period) for name, rule in rules.items()}


def compute_window(rule: WindowRule, calendar: Calendar, period: Period) -> Window:
    last_day = calendar.get_local_date(period.end - timedelta(seconds=1))
    match rule:
        case NamedWindow.PREVIOUS:
            return _get_previous(calendar, period)
        case NamedWindow.PREVIOUS_WEEK:
            return _move(calendar, period, lambda day: day - timedelta(weeks=1))
        case NamedWindow.PREVIOUS_YEAR:
            return _get_previous_year(calendar, period)
        case NamedWindow.MONTH_TO_DATE:
            start = calendar.get_day_start(last_day.replace(day=1))
        case NamedWindow.YEAR_TO_DATE:
            start = calendar.get_day_start(_get_year_start(calendar, last_day))
        case Interval(unit="hour"):
            start = period.end - timedelta(hours=rule.count)
        case Interval(unit="day" | "week"):
            length = timedelta(days=rule.count * (7 if rule.unit == "week" else 1))
            start = _move_bound(calendar, period, period.end, period.end_date - length)
        case Interval():
            start = _move_bound(calendar, period, period.end, add_months(period.end_date, -rule.month_count))
    return _extend_back(calendar, start, period.end, period.end_date)


def _get_previous(calendar: Calendar, period: Period) -> Window:
    """Return the calendar's period before `period` or, if the calendar lacks either, an equally long time."""
    if previous_period := _find_comparable_period(calendar, period, period.start - timedelta(seconds=1)):
        return previous_period.window
    if is_timestamp_label(period.label) or period.start_date == period.end_date:
        start = period.start - (period.end - period.start)
    elif period.start_date.day == period.end_date.day == 1:
        month_count = count_whole_months(period.start_date, period.end_date)
        start = calendar.get_day_start(add_months(period.start_date, -month_count))
    else:
        start = calendar.get_day_start(period.start_date - (period.end_date - period.start_date))
    return _extend_back(calendar, start, period.start, period.start_date)


def _get_previous_year(calendar: Calendar, period: Period) -> Window:
    """Return the corresponding month or listed period, the same weekdays for weeks, and otherwise the same dates."""
    interval = calendar.interval
    if calendar.periods or (interval and interval.month_count and not interval.requires_anchor):
        middle = period.start + (period.end - period.start) / 2
        if earlier_period := _find_comparable_period(calendar, period, middle - timedelta(days=365)):
            return earlier_period.window
    if calendar.periods or (interval and interval.unit == "week"):
        return _move(calendar, period, lambda day: day - _FIFTY_TWO_WEEKS)
    return _move(calendar, period, lambda day: add_months(day, -12))


def _get_year_start(calendar: Calendar, day: date) -> date:
    """Return the first day of the fiscal year of `day`. With listed periods, that is the first day of one of them."""
    month_starts = (date(day.year + offset, calendar.fiscal_year_start, 1) for offset in range(-2, 2))
    year_starts = (_snap_to_listed_period(calendar, month_start) for month_start in month_starts)
    return max(year_start for year_start in year_starts if year_start <= day)


def _snap_to_listed_period(calendar: Calendar, day: date) -> date:
    nearest = min((listed.start_date for listed in calendar.periods), key=lambda start: abs(start - day), default=day)
    return nearest if abs(nearest - day) <= _MAX_YEAR_START_OFFSET else day


def _find_comparable_period(calendar: Calendar, period: Period, timestamp: datetime) -> Period | None:
    """Return the period of `calendar` at `timestamp`. Return None if it has none, or if `period` is of another one."""
    timeline = Timeline.from_calendar(calendar)
    other_period = timeline.get_period_at(timestamp)
    is_comparable = timeline.get_period_at(period.start).window == period.window and not is_placeholder(other_period)
    return other_period if is_comparable else None


def _move(calendar: Calendar, period: Period, move_day: Callable[[date], date]) -> Window:
    """Return the same local times as `period` has, on the days to which `move_day` maps its first and last day."""
    start_date = move_day(period.start_date)
    last_day = period.end_date - ONE_DAY
    # Mapping the last day, and not the day after it, keeps 28 February from ending where it starts.
    end_date = move_day(last_day) + ONE_DAY if last_day >= period.start_date else start_date
    start = _move_bound(calendar, period, period.start, start_date)
    end = _move_bound(calendar, period, period.end, end_date)
    length = period.end - period.start
    if end <= start or length <= _DST_SHIFT:  # either hour may be one that DST repeats or skips
        end = start + length
    return Window(start=start, end=end, start_date=start_date, end_date=end_date)


def _move_bound(calendar: Calendar, period: Period, bound: datetime, day: date) -> datetime:
    """Return the time on `day` that corresponds to `bound`, the start or the end of `period`."""
    zone = get_zone(calendar.period_timezone)
    return resolve_local_time(day, bound.astimezone(zone).time() if is_timestamp_label(period.label) else time(), zone)


def _extend_back(calendar: Calendar, start: datetime, end: datetime, end_date: date) -> Window:
    return Window(start=start, end=end, start_date=calendar.get_local_date(start), end_date=end_date)
