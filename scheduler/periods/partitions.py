"""The ways to divide all days into consecutive periods, and to label them. Nothing here involves a time zone."""

import re
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import count
from typing import override

from core.datetimes import SUPPORTED_YEARS
from core.months import add_months, count_whole_months
from reports.calendars.files import ListedPeriod

ONE_DAY = timedelta(days=1)
# The outer bounds of the two placeholders that extend a list of periods to all days. No other period has one of them.
MIN_DATE, MAX_DATE = date(1800, 1, 1), date(3100, 1, 1)


class DatePartition(ABC):
    @abstractmethod
    def get_start(self, day: date) -> date:
        """Return the first day of the period that contains `day`."""

    @abstractmethod
    def get_end(self, day: date) -> date:
        """Return the first day of the period after the one that contains `day`."""

    def format_label(self, first_day: date) -> str:
        """Return the label of the period that starts on `first_day`, which a change of calendar may have delayed."""
        return first_day.isoformat()

    def find_named_day(self, name: str) -> date | None:
        """Return a day of the period that could have the label `name` (see `is_period_name`), in any letter case."""
        return None

    def list_reusable_names(self, first_day: date) -> list[str]:
        """Return the labels from `first_day` on that another partition may have given to a much earlier period."""
        return []


@dataclass(frozen=True)
class SendDayPartition(DatePartition):
    """A period starts on each send day."""

    is_send_day: Callable[[date], bool]

    @override
    def get_start(self, day: date) -> date:
        return next(filter(self.is_send_day, iter_days(day, step=-ONE_DAY)))

    @override
    def get_end(self, day: date) -> date:
        return next(filter(self.is_send_day, iter_days(day + ONE_DAY)))


@dataclass(frozen=True, kw_only=True)
class _Cycle(DatePartition):
    """Periods of equal length. Each is labelled with its first day and `label_suffix`, as in `2026-11-02_2W`."""

    anchor: date  # the first day of any one period
    label_suffix: str = ""

    @override
    def format_label(self, first_day: date) -> str:
        return f"{first_day}_{self.label_suffix}"

    @override
    def find_named_day(self, name: str) -> date | None:
        with suppress(ValueError):
            if (day := date.fromisoformat(name.partition("_")[0])).year in SUPPORTED_YEARS:
                return day
        return None


@dataclass(frozen=True, kw_only=True)
class DayCycle(_Cycle):
    day_count: int

    @override
    def get_start(self, day: date) -> date:
        return day - (day - self.anchor).days % self.day_count * ONE_DAY

    @override
    def get_end(self, day: date) -> date:
        return self.get_start(day) + self.day_count * ONE_DAY


@dataclass(frozen=True, kw_only=True)
class WeekCycle(DayCycle):
    day_count: int = 7

    @override
    def format_label(self, first_day: date) -> str:
        """Return the ISO week that contains the period's middle day, and therefore most of its days."""
        year, week, _ = (self.get_start(first_day) + 3 * ONE_DAY).isocalendar()
        return f"{year}-W{week:02}"


@dataclass(frozen=True, kw_only=True)
class MonthCycle(_Cycle):
    """A month that lacks the day of `anchor` uses its last day."""

    month_count: int

    @override
    def get_start(self, day: date) -> date:
        return add_months(self.anchor, self._get_index(day) * self.month_count)

    @override
    def get_end(self, day: date) -> date:
        return add_months(self.anchor, (self._get_index(day) + 1) * self.month_count)

    def _get_index(self, day: date) -> int:
        return count_whole_months(self.anchor, day) // self.month_count


@dataclass(frozen=True, kw_only=True)
class YearDivision(MonthCycle):
    """Months, quarters or years. `anchor` is the first day of a calendar year or a fiscal year."""

    @override
    def format_label(self, first_day: date) -> str:
        if self.month_count == 1:
            return f"{first_day:%Y-%m}"
        year_offset, month_index = divmod(count_whole_months(self.anchor, first_day), 12)
        year = self.anchor.year + year_offset
        # Countries disagree on whether a fiscal year is named for its start or its end, so the label has both years.
        year_label = str(year) if self.anchor.month == 1 else f"FY{year}-{(year + 1) % 100:02}"
        return year_label if self.month_count == 12 else f"{year_label}-Q{month_index // 3 + 1}"

    @override
    def find_named_day(self, name: str) -> date | None:
        match = re.fullmatch(r"FY([0-9]{4})-[0-9]{2}(?:-Q([1-4]))?", name, re.IGNORECASE)
        if not match or int(match[1]) not in SUPPORTED_YEARS:
            return None
        return add_months(self.anchor.replace(year=int(match[1])), 3 * (int(match[2] or 1) - 1))

    @override
    def list_reusable_names(self, first_day: date) -> list[str]:
        months = (add_months(first_day, index) for index in range(0, 13, self.month_count))
        return [self.format_label(day) for day in months] if self.anchor.month != 1 else []


class PeriodList(DatePartition):
    """The periods of a file. All earlier days are one more period, and so are all later days."""

    def __init__(self, periods: Sequence[ListedPeriod]) -> None:
        self._periods = periods
        self._boundaries = [MIN_DATE, *(period.start_date for period in periods), periods[-1].end_date, MAX_DATE]
        self._start_dates_by_label = {period.label.casefold(): period.start_date for period in periods}

    @override
    def get_start(self, day: date) -> date:
        return self._boundaries[self._get_index(day)]

    @override
    def get_end(self, day: date) -> date:
        return self._boundaries[self._get_index(day) + 1]

    @override
    def format_label(self, first_day: date) -> str:
        index = self._get_index(first_day)
        if index > len(self._periods):
            return f"{first_day}.."  # no file can have this label, so the last period is never merged
        return self._periods[index - 1].label if index else first_day.isoformat()

    @override
    def find_named_day(self, name: str) -> date | None:
        return self._start_dates_by_label.get(name.casefold())

    @override
    def list_reusable_names(self, first_day: date) -> list[str]:
        return [period.label for period in self._periods if period.end_date >= first_day]

    def _get_index(self, day: date) -> int:
        return bisect_right(self._boundaries, day, lo=1, hi=len(self._boundaries) - 1) - 1


def iter_days(first_day: date, *, step: timedelta = ONE_DAY) -> Iterator[date]:
    return (first_day + index * step for index in count())
