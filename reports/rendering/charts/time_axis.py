"""The time axis of a chart: equal intervals that cover a window, whether or not rows fall into them.

Every `datetime` here is a naive wall-clock time in the tenant's zone.
"""

from calendar import monthrange
from collections.abc import Collection
from datetime import date, datetime, time, timedelta
from functools import lru_cache

from msgspec import Struct, structs

from reports.models.columns import LocalDateTime
from reports.rendering.formatters import LocaleFormatter

MAX_INTERVAL_COUNT = 1500  # the minutes of a day, or the days of four years

_MAX_AUTOMATIC_INTERVAL_COUNT = 100
_HOUR, _DAY, _WEEK = 60, 24 * 60, 7 * 24 * 60  # in minutes
_MONTHS_PER_YEAR = 12
_MIN_CADENCE_SAMPLE_SIZE = 3  # two dates are a whole number of weeks or quarters apart too often by chance
_PROBE_TIME = datetime.combine(date(2001, 1, 1), time())
_PROBE_FRACTIONS = (0, 0.37, 0.9999)  # of an interval; its two ends alone can fall on the same weekday


class TimeWindow(Struct, frozen=True):
    """A half-open range."""

    start: datetime
    end: datetime

    def contains_all(self, times: Collection[datetime]) -> bool:
        return not times or (self.start <= min(times) and max(times) < self.end)

    def get_preceding_window(self) -> TimeWindow:
        """Return the window of as many whole months, or else of the same duration, that ends where this one starts."""
        if self.start.day == self.end.day == 1 and self.start.date() != self.end.date():
            month = TIME_STEPS["month"]
            first_index = 2 * month.get_index(self.start) - month.get_index(self.end)
            return TimeWindow(month.get_label_time(first_index), self.start)
        return TimeWindow(self.start - (self.end - self.start), self.start)


class TimeStep(Struct, frozen=True, kw_only=True):
    """A division of time into numbered intervals of `length` minutes, or of `length` months."""

    length: int
    is_in_months: bool = False
    offset: int = 0  # shifts the intervals' bounds, in the unit of `length`
    is_named_by_last_day: bool = False

    @property
    def approximate_minutes(self) -> int:
        return self.length * 31 * _DAY if self.is_in_months else self.length

    @property
    def label_format(self) -> str:
        if self.is_in_months:
            return "date:y" if self.length == _MONTHS_PER_YEAR and not self.offset else "date:~yMMM"
        return "date" if self.length >= _DAY else "datetime"

    def get_index(self, local_time: datetime) -> int:
        return (self._count_units(local_time) - self.offset) // self.length

    def get_label_time(self, index: int) -> LocalDateTime:
        """Return the time that names the interval `index`."""
        unit_count = index * self.length + self.offset
        if self.is_in_months:
            year, month_index = divmod(unit_count, _MONTHS_PER_YEAR)
            day = monthrange(year, month_index + 1)[1] if self.is_named_by_last_day else 1
            return LocalDateTime(year, month_index + 1, day)
        day_count, minute_count = divmod(unit_count, _DAY)
        return LocalDateTime.fromordinal(day_count + 1) + timedelta(minutes=minute_count)

    def list_indexes(self, times: Collection[datetime], window: TimeWindow | None) -> range:
        """Return the intervals that cover `window`, or without one, those from the first to the last of `times`."""
        if window:
            times = (window.start, window.end - timedelta.resolution)
        return range(self.get_index(min(times)), self.get_index(max(times)) + 1) if times else range(0)

    def align_to(self, local_time: datetime) -> TimeStep:
        """Return this step with an interval that starts in the minute or month of `local_time`."""
        return structs.replace(self, offset=self._count_units(local_time) % self.length)

    def _count_units(self, local_time: datetime) -> int:
        if self.is_in_months:
            return local_time.year * _MONTHS_PER_YEAR + local_time.month - 1
        return (local_time.toordinal() - 1) * _DAY + local_time.hour * _HOUR + local_time.minute  # day 1 is a Monday


# From the finest to the coarsest. The keys are the values of the charts' `step` parameter.
TIME_STEPS = {
    "minute": TimeStep(length=1),
    "hour": TimeStep(length=_HOUR),
    "day": TimeStep(length=_DAY),
    "week": TimeStep(length=_WEEK),
    "month": TimeStep(length=1, is_in_months=True),
    "quarter": TimeStep(length=3, is_in_months=True),
    "year": TimeStep(length=_MONTHS_PER_YEAR, is_in_months=True),
}
_CLOCK_STEPS = [TimeStep(length=length) for length in (_HOUR, 30, 15, 10, 5, 1)]


def get_named_step(name: str, window: TimeWindow | None) -> TimeStep:
    """Return the step `name`. If `window` is a whole number of weeks, a week starts on the day that it does."""
    if name == "week" and window and not (window.end - window.start) % timedelta(weeks=1):
        return TIME_STEPS[name].align_to(window.start)
    return TIME_STEPS[name]


@lru_cache(maxsize=256)
def find_format_step(formatter: LocaleFormatter, label_format: str) -> TimeStep:
    """Return the coarsest step within whose intervals `label_format` gives one text: a day for `date`."""
    format_label = formatter.get_value_formatter(label_format)
    for step in reversed(TIME_STEPS.values()):
        index = step.get_index(_PROBE_TIME)
        start, end = step.get_label_time(index), step.get_label_time(index + 1)
        if len({format_label(start + (end - start) * fraction) for fraction in _PROBE_FRACTIONS}) == 1:
            return step
    return TIME_STEPS["minute"]


@lru_cache(maxsize=64)  # most of a run's mails have the same axis
def format_interval_labels(
    formatter: LocaleFormatter, label_format: str, step: TimeStep, indexes: range
) -> tuple[str, ...]:
    return tuple(map(formatter.get_value_formatter(label_format), map(step.get_label_time, indexes)))


def find_data_step(times: Collection[datetime]) -> TimeStep | None:
    """Return the step to which a query has truncated the distinct `times`, or None if they are exact instants."""
    if not times or any(local_time.second or local_time.microsecond for local_time in times):
        return None
    if any(local_time.hour or local_time.minute for local_time in times):
        return next(step for step in _CLOCK_STEPS if all(not local_time.minute % step.length for local_time in times))
    are_month_ends = all(day.day == monthrange(day.year, day.month)[1] for day in times)
    if len(times) > 1 and (are_month_ends or all(day.day == 1 for day in times)):
        step = _find_cadence(times, ("year", "quarter")) or TIME_STEPS["month"]
        return structs.replace(step, is_named_by_last_day=are_month_ends)
    return _find_cadence(times, ("week",)) or TIME_STEPS["day"]


def find_automatic_step(times: Collection[datetime], window: TimeWindow | None) -> TimeStep:
    """Return the finest step whose intervals are few enough to be told apart."""
    steps = (get_named_step(name, window) for name in TIME_STEPS)
    return next(
        (step for step in steps if len(step.list_indexes(times, window)) <= _MAX_AUTOMATIC_INTERVAL_COUNT),
        TIME_STEPS["year"],
    )


def _find_cadence(times: Collection[datetime], step_names: tuple[str, ...]) -> TimeStep | None:
    """Return the first of the named steps such that all `times` are whole steps apart."""
    if len(times) >= _MIN_CADENCE_SAMPLE_SIZE:
        for name in step_names:
            if len(aligned_steps := set(map(TIME_STEPS[name].align_to, times))) == 1:
                return aligned_steps.pop()
    return None
