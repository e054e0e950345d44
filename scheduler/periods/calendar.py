"""One schedule in one time zone: the boundaries, labels and due times of its periods.

All timestamps here are in UTC. Only `resolve_local_time` converts a local time into a timestamp.
"""

from bisect import bisect_left
from calendar import monthrange
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from itertools import count
from zoneinfo import ZoneInfo

from cronsim import CronSim
from msgspec import Struct

from core.datetimes import get_zone
from reports.calendars.files import ListedPeriod
from reports.calendars.intervals import Interval, parse_interval
from reports.calendars.loading import resolve_holiday_codes
from reports.definition import Report
from reports.tenants import Tenant
from scheduler.periods.holidays import HolidaySet, build_holiday_set
from scheduler.periods.partitions import ONE_DAY as ONE_DAY
from scheduler.periods.partitions import (
    DatePartition,
    DayCycle,
    MonthCycle,
    PeriodList,
    SendDayPartition,
    WeekCycle,
    YearDivision,
    iter_days,
)

_HOURLY_CRON = "0 * * * *"
_DEFAULT_ANCHOR = date(2001, 1, 1)  # a Monday


def resolve_local_time(day: date, time_of_day: time, zone: ZoneInfo) -> datetime:
    """Return the first occurrence of a local time or, if a DST gap skips it, the end of that gap."""
    local_time = datetime.combine(day, time_of_day)
    first, second = (local_time.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    if first <= second:
        return first

    # In a gap, the two folds are reversed, and the transition lies between them.
    def is_after_gap(offset_seconds: int) -> bool:
        return (second + timedelta(seconds=offset_seconds)).astimezone(zone).replace(tzinfo=None) >= local_time

    gap_seconds = int((first - second).total_seconds())
    return second + timedelta(seconds=bisect_left(range(gap_seconds), True, key=is_after_gap))


class Calendar(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """The scheduling settings of a report for one tenant, with the contents of its files.

    An edited file or a new release of `holidays` thus gives an unequal calendar, and cannot affect a stored one.
    The field names are a stored format.
    """

    timezone: str  # the tenant's zone, in which `at` is interpreted
    period_timezone: str  # the zone of the period boundaries
    every: str | None = None  # see `parse_interval`
    cron: str | None = None
    at: time | None = None
    on: tuple[int, ...] = ()  # see `CalendarSettings.send_days`
    week_start: int = 0
    settle: timedelta = timedelta()
    anchor: date | None = None
    fiscal_year_start: int = 1
    holidays: HolidaySet | None = None
    periods: tuple[ListedPeriod, ...] = ()

    @classmethod
    def from_report(cls, report: Report, tenant: Tenant, now: datetime) -> Calendar:
        """Return the calendar of `tenant`, whose zone must be valid. `now` selects the years of stored holidays."""
        definition = report.definition
        holiday_codes, _ = resolve_holiday_codes(definition, tenant.fields)
        return cls(
            timezone=tenant.timezone,
            period_timezone=definition.period_timezone or tenant.timezone,
            every=definition.every,
            cron=definition.cron,
            at=definition.at,
            on=definition.send_days,
            week_start=definition.week_start,
            settle=definition.settle,
            anchor=definition.anchor,
            fiscal_year_start=definition.fiscal_year_start,
            holidays=build_holiday_set(holiday_codes, report.calendar_files.get_holidays(tenant.id), now.year),
            periods=report.calendar_files.periods,
        )

    @property
    def interval(self) -> Interval | None:
        return parse_interval(self.every) if self.every else None

    @property
    def partition(self) -> DatePartition | None:
        """How it divides days into periods, or None if its periods do not consist of whole days."""
        return _build_partition(self)

    @property
    def has_date_labels(self) -> bool:
        """Whether periods consist of whole days, and are therefore labelled by date instead of by timestamp."""
        return self.partition is not None

    def get_day_start(self, day: date) -> datetime:
        return resolve_local_time(day, time(), get_zone(self.period_timezone))

    def get_local_date(self, timestamp: datetime) -> date:
        """Return the last day that has started by `timestamp`, even if DST then set the clock back across midnight."""
        day = timestamp.astimezone(get_zone(self.period_timezone)).date()
        return day + ONE_DAY if self.get_day_start(day + ONE_DAY) <= timestamp else day

    def get_next_boundary(self, timestamp: datetime) -> datetime:
        """Return the first period boundary after `timestamp`."""
        if partition := self.partition:
            return self.get_day_start(partition.get_end(self.get_local_date(timestamp)))
        return next(boundary for boundary in self._iter_firing_times(timestamp) if boundary > timestamp)

    def get_boundary_at_or_before(self, timestamp: datetime) -> datetime:
        if partition := self.partition:
            return self.get_day_start(partition.get_start(self.get_local_date(timestamp)))
        # Only forward iteration is reliable around a DST transition, so go back one extra step and then forward.
        earlier_times = (earlier for earlier in self._iter_firing_times(timestamp, reverse=True) if earlier < timestamp)
        next(earlier_times)
        boundary = next(earlier_times)
        while (next_boundary := self.get_next_boundary(boundary)) <= timestamp:
            boundary = next_boundary
        return boundary

    def format_label(self, period_start: datetime) -> str:
        if partition := self.partition:
            return partition.format_label(self.get_local_date(period_start))
        return period_start.astimezone(get_zone(self.period_timezone)).isoformat(timespec="minutes")

    def get_due_time(self, period_end: datetime) -> datetime:
        """Return the first send time at or after `period_end`. A holiday postpones it to the next other day."""
        if not self.has_date_labels:
            return period_end + timedelta(minutes=self.at.minute if self.at else 0)
        if self.at is None and self.every == "day":
            return period_end
        zone = get_zone(self.timezone)
        end_day = period_end.astimezone(zone).date()
        if self.at is None and not self.on and not self.is_holiday(end_day):
            return period_end

        def get_send_time(day: date) -> datetime:
            return resolve_local_time(day, self.at or time(), zone)

        send_day = next(day for day in iter_days(end_day) if self._matches_on(day) and get_send_time(day) >= period_end)
        is_allowed = self.is_send_day if self.every == "day" else lambda day: not self.is_holiday(day)
        return get_send_time(next(filter(is_allowed, iter_days(send_day))))

    def is_holiday(self, day: date) -> bool:
        return self.holidays is not None and day in self.holidays

    def is_send_day(self, day: date) -> bool:
        return self._matches_on(day) and not self.is_holiday(day)

    def _matches_on(self, day: date) -> bool:
        if not self.on:
            return True
        if self.interval and self.interval.month_count:
            return day.day == min(self.on[0], monthrange(day.year, day.month)[1])
        return day.weekday() in self.on

    def _iter_firing_times(self, start: datetime, *, reverse: bool = False) -> Iterator[datetime]:
        """Yield the boundaries of a cron or hourly calendar, from about `start`. None is on a holiday."""
        zone = get_zone(self.period_timezone)
        local_start = start.astimezone(zone)
        firing_times: Iterator[datetime]
        if self.interval and self.interval.count > 1:
            firing_times = self._iter_hour_multiples(local_start, timedelta(hours=self.interval.count), reverse=reverse)
        else:
            firing_times = CronSim(self.cron or _HOURLY_CRON, local_start, reverse=reverse)
        return (
            firing.astimezone(UTC) for firing in firing_times if not self.is_holiday(firing.astimezone(zone).date())
        )

    def _iter_hour_multiples(self, local_start: datetime, step: timedelta, *, reverse: bool) -> Iterator[datetime]:
        """Yield the times at which the local clock shows a multiple of `step` after the anchor's midnight."""
        origin = datetime.combine(self.anchor or _DEFAULT_ANCHOR, time())
        for index in count((local_start.replace(tzinfo=None) - origin) // step, -1 if reverse else 1):
            local_time = origin + index * step
            yield resolve_local_time(local_time.date(), local_time.time(), get_zone(self.period_timezone))


@lru_cache(maxsize=4096)
def _build_partition(calendar: Calendar) -> DatePartition | None:
    interval, anchor = calendar.interval, calendar.anchor
    if calendar.periods:
        return PeriodList(calendar.periods)
    if not interval or interval.unit == "hour":
        return None
    if calendar.every == "day":
        return SendDayPartition(calendar.is_send_day)
    if calendar.every == "week":
        return WeekCycle(anchor=anchor or _DEFAULT_ANCHOR + calendar.week_start * ONE_DAY)

    label_suffix = f"{interval.count}{interval.unit[0].upper()}"
    if not interval.month_count:
        day_count = interval.count * (7 if interval.unit == "week" else 1)
        return DayCycle(anchor=anchor or _DEFAULT_ANCHOR, day_count=day_count, label_suffix=label_suffix)
    year_start = _DEFAULT_ANCHOR.replace(month=calendar.fiscal_year_start)
    if interval.count == 1 and not anchor:
        return YearDivision(anchor=year_start, month_count=interval.month_count)
    return MonthCycle(anchor=anchor or year_start, month_count=interval.month_count, label_suffix=label_suffix)
