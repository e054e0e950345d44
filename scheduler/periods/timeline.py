"""The history of a report's calendars for one tenant, joined so that periods are contiguous and labels are unique."""

from collections.abc import Iterable, Iterator
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import Self

import msgspec
from msgspec import Struct, field

from reports.models.period import Period
from scheduler.periods.calendar import ONE_DAY, Calendar
from scheduler.periods.partitions import MAX_DATE, MIN_DATE

# One week plus the largest difference between two zones. Only a name can recur after a longer time.
LABEL_COLLISION_WINDOW = 10 * ONE_DAY
_ONE_SECOND = timedelta(seconds=1)


def is_placeholder(period: Period) -> bool:
    """Return True if `period` stands for all time before or after a list of periods. It never gets a run."""
    return period.start_date == MIN_DATE or period.end_date == MAX_DATE


class CalendarVersion(Struct, frozen=True, omit_defaults=True):
    """A calendar and the time from which it applies. The encoded field names are a stored format."""

    calendar: Calendar
    since: datetime | None = None  # None in the first version
    since_date: date = date.min
    # Labels of earlier versions. A period that would get one of them is merged into the next period.
    used_labels: frozenset[str] = field(name="taken", default=frozenset())

    def get_boundary_at_or_before(self, timestamp: datetime) -> datetime:
        boundary = self.calendar.get_boundary_at_or_before(timestamp)
        return max(boundary, self.since) if self.since else boundary

    def get_local_date(self, timestamp: datetime) -> date:
        """Return a date that continues from the previous version's, even if the two zones are a day apart."""
        if timestamp == self.since:
            return self.since_date
        return max(self.since_date, self.calendar.get_local_date(timestamp))


class Timeline(Struct, frozen=True, cache_hash=True):
    versions: tuple[CalendarVersion, ...]  # oldest first

    @classmethod
    def from_calendar(cls, calendar: Calendar) -> Self:
        return cls((CalendarVersion(calendar),))

    @staticmethod
    @lru_cache(maxsize=4096)
    def from_json(text: str) -> Timeline:
        return Timeline(msgspec.json.decode(text, type=tuple[CalendarVersion, ...]))

    def to_json(self) -> str:
        return msgspec.json.encode(self.versions, order="deterministic").decode()

    @property
    def calendar(self) -> Calendar:
        """The current calendar."""
        return self.versions[-1].calendar

    def switch_calendar(self, calendar: Calendar, since: datetime, run_labels: Iterable[str] = ()) -> Timeline:
        """Return a timeline that uses `calendar` from `since`, which must be the end of a period.

        `run_labels` are the labels of the runs up to `since`. They are never reused.
        """
        past = Timeline(tuple(version for version in self.versions if version.since is None or version.since < since))
        if past.calendar == calendar and past.get_period_at(since).start == since:
            return past
        used_labels = []
        if partition := calendar.partition:
            used_labels = [*run_labels, *past._iter_recent_date_labels(since)]
            for name in partition.list_reusable_names(calendar.get_local_date(since)):
                if (period := past.find_named_period(name)) and period.end <= since:
                    used_labels.append(name)
        version = CalendarVersion(
            calendar=calendar,
            since=since,
            since_date=past.versions[-1].get_local_date(since),
            used_labels=frozenset(used_labels),
        )
        return Timeline((*past.versions, version))

    def get_period_at(self, timestamp: datetime) -> Period:
        return _compute_period(self, timestamp)

    def find_named_period(self, name: str) -> Period | None:
        """Return the period whose label is `name` (see `is_period_name`) in any letter case, or None."""
        for version in self.versions:
            calendar = version.calendar
            if calendar.partition and (day := calendar.partition.find_named_day(name)):
                day_start = calendar.get_day_start(day)
                period = self.get_period_at(max(day_start, version.since or day_start))
                if period.label.casefold() == name.casefold():
                    return period
        return None

    def has_period(self, label: str, start: datetime, end: datetime) -> bool:
        period = self.get_period_at(start)
        return (period.label, period.start, period.end) == (label, start, end)

    def get_previous_period(self, period: Period) -> Period:
        return self.get_period_at(period.start - _ONE_SECOND)

    def iter_periods_from(self, timestamp: datetime) -> Iterator[Period]:
        """Yield the period that contains `timestamp`, and every later one, but no placeholder."""
        while (period := self.get_period_at(timestamp)).end_date != MAX_DATE:
            if not is_placeholder(period):
                yield period
            timestamp = period.end

    def get_next_due_period(self, now: datetime) -> Period:
        """Return the earliest period that is due after `now`, which is a placeholder if a list of periods has ended."""
        period = self.get_period_at(now)
        if period.start_date == MIN_DATE:
            return self.get_period_at(period.end)
        while (previous_period := self.get_previous_period(period)).due > now and not is_placeholder(previous_period):
            period = previous_period
        return period

    def get_earliest_read_time(self, period: Period) -> datetime:
        return max(period.due, period.end + self.calendar.settle)

    def _iter_recent_date_labels(self, until: datetime) -> Iterator[str]:
        """Yield the date labels of the periods that ended within `LABEL_COLLISION_WINDOW` before `until`."""
        window_start = until - LABEL_COLLISION_WINDOW
        version_ends = [*(version.since for version in self.versions if version.since), until]
        for version, version_end in zip(self.versions, version_ends, strict=True):
            if version.calendar.has_date_labels and version_end > window_start:
                for period in self.iter_periods_from(max(window_start, version.since or window_start)):
                    if period.end > version_end:
                        break
                    yield period.label


@lru_cache(maxsize=4096)  # thousands of tenants share a few timelines and are due at the same time
def _compute_period(timeline: Timeline, timestamp: datetime) -> Period:
    versions = timeline.versions
    version = next(version for version in reversed(versions) if version.since is None or version.since <= timestamp)
    version_end = next((later.since for later in versions if later.since and later.since > timestamp), None)
    calendar, used_labels = version.calendar, version.used_labels

    # Periods whose labels are used merge into the first following period whose label is not.
    start = label_start = version.get_boundary_at_or_before(timestamp)
    while used_labels and start != version.since:
        previous_start = version.get_boundary_at_or_before(start - _ONE_SECOND)
        if calendar.format_label(previous_start) not in used_labels:
            break
        start = previous_start
    while (label := calendar.format_label(label_start)) in used_labels:
        label_start = calendar.get_next_boundary(label_start)

    end = calendar.get_next_boundary(label_start)
    if version_end:
        end = min(end, version_end)
    return Period(
        label=label,
        start=start,
        end=end,
        start_date=version.get_local_date(start),
        end_date=version.get_local_date(end),
        due=calendar.get_due_time(end),
    )
