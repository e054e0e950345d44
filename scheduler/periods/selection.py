"""Parsing and resolution of period selections: `2026-11-01`, `2026-W44`, a timestamp, a name, `A..B`, `event:ID`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from itertools import islice, takewhile

from core.datetimes import SUPPORTED_YEARS
from core.errors import InvalidSelectionError
from reports.models.period import EVENT_LABEL_PREFIX, Period, is_period_name
from scheduler.periods.calendar import ONE_DAY
from scheduler.periods.timeline import Timeline

MAX_SELECTED_PERIOD_COUNT = 20_000

_EXAMPLE_LABELS = "2026-11-01, 2026-W44, 2026-11, 2026-Q4, 2026, 2026-11-01T01:00-04:00 or event:ID"


@dataclass(frozen=True)
class PeriodReference:
    """One end of a range."""

    label: str
    day: date  # a day within the period
    timestamp: datetime | None = None  # the start of the period, if the label is a timestamp or a name

    @property
    def is_date(self) -> bool:
        return self.label == self.day.isoformat()


@dataclass(frozen=True)
class PeriodRange:
    """An inclusive range of calendar periods. For a single label, both ends are equal."""

    first: PeriodReference
    last: PeriodReference

    def __str__(self) -> str:
        return self.label or f"{self.first.label}..{self.last.label}"

    @property
    def label(self) -> str | None:
        """The single label that is selected, or None if the ends differ."""
        return self.first.label if self.first == self.last else None

    @property
    def start_date_bounds(self) -> tuple[date, date]:
        """The local dates between which every selected period starts, except those that the two ends name."""
        return self.first.day - ONE_DAY, self.last.day + ONE_DAY

    def contains_run(self, label: str, start: datetime | None, start_date: str | None) -> bool:
        """Return True if a run with these stored values is selected. No calendar is consulted."""
        first, last = self.first, self.last
        if label in (first.label, last.label):
            return True
        if not start_date:
            return False
        if not start:  # an event's run, which is selected by the local date on which it is due
            return self.contains_date(date.fromisoformat(start_date))
        if first == last and not first.is_date:
            return False
        is_after_first = start >= first.timestamp if first.timestamp else start_date >= first.day.isoformat()
        is_before_last = start <= last.timestamp if last.timestamp else start_date <= last.day.isoformat()
        return is_after_first and is_before_last

    def contains_date(self, day: date) -> bool:
        return self.first.is_date and self.last.is_date and self.first.day <= day <= self.last.day

    def list_periods(self, timeline: Timeline) -> list[Period]:
        """Return the selected periods in order, or none if an end is neither a date nor a label of `timeline`.

        A label is resolved in the calendar that applied at its time. A date also selects the periods that start on it.
        """
        first_period, last_period = (
            _find_labelled_period(timeline, self.first),
            _find_labelled_period(timeline, self.last),
        )
        # An end that is not a date is bounded by the start of the period that it names.
        lower_bound = None if self.first.is_date else first_period
        upper_bound = None if self.last.is_date else last_period
        if not (lower_bound or self.first.is_date) or not (upper_bound or self.last.is_date):
            return []
        candidates = list_periods_starting_between(
            timeline,
            lower_bound.start_date if lower_bound else self.first.day,
            upper_bound.start_date if upper_bound else self.last.day,
        )
        periods = {
            period
            for period in candidates
            if (not lower_bound or period.start >= lower_bound.start)
            and (not upper_bound or period.start <= upper_bound.start)
        }
        periods.update(filter(None, (first_period, last_period)))
        return sorted(periods, key=lambda period: period.start)


@dataclass(frozen=True)
class NamedRange:
    """An inclusive range with a name, such as `FY2026-27`, at either end. Only a calendar gives it dates."""

    first: PeriodReference | str
    last: PeriodReference | str

    def __str__(self) -> str:
        labels = (end if isinstance(end, str) else end.label for end in (self.first, self.last))
        return "..".join(dict.fromkeys(labels))

    @property
    def label(self) -> str | None:
        """The single label that is selected, or None if the ends differ."""
        return str(self) if self.first == self.last else None

    def resolve(self, timeline: Timeline) -> PeriodRange | None:
        """Return the range in `timeline`, or None if that lacks a name. Raise `InvalidSelectionError` if reversed."""
        first, last = _resolve_name(timeline, self.first), _resolve_name(timeline, self.last)
        return _build_range(first, last, str(self)) if first and last else None

    def list_periods(self, timeline: Timeline) -> list[Period]:
        resolved_range = self.resolve(timeline)
        return resolved_range.list_periods(timeline) if resolved_range else []

    def require_known_names(self, timelines: Iterable[Timeline]) -> None:
        """Raise `InvalidSelectionError` unless one of `timelines` has both ends."""
        if not any(map(self.resolve, timelines)):
            raise InvalidSelectionError(
                f"{str(self)!r} is not a period. Write it like {_EXAMPLE_LABELS}, or as `reportfan periods` lists it."
            )


@dataclass(frozen=True)
class EventSelection:
    """The run that contains an event. If that run is a digest, it may have the label of another event."""

    id: str

    def __str__(self) -> str:
        return self.label

    @property
    def label(self) -> str:
        return EVENT_LABEL_PREFIX + self.id

    def list_periods(self, timeline: Timeline) -> list[Period]:
        return []


type PeriodSelection = PeriodRange | NamedRange | EventSelection


def parse_selection(text: str) -> PeriodSelection:
    """Parse a label or a range. Raise `InvalidSelectionError` if it is malformed or reversed."""
    label = text.strip()
    if label.lower().startswith(EVENT_LABEL_PREFIX) and label != EVENT_LABEL_PREFIX and "\0" not in label:
        return EventSelection(label[len(EVENT_LABEL_PREFIX) :])
    first_text, _, last_text = text.partition("..")
    first, last = _parse_reference(first_text), _parse_reference(last_text or first_text)
    if isinstance(first, str) or isinstance(last, str):
        return NamedRange(first, last)
    return _build_range(first, last, text)


def list_periods_starting_between(timeline: Timeline, first_day: date, last_day: date) -> list[Period]:
    """Return the periods that start on these local dates, inclusive. Raise `InvalidSelectionError` for too many."""
    _require_supported_years(first_day, last_day)
    margin = ONE_DAY if len(timeline.versions) > 1 else timedelta()
    search_start = min(version.calendar.get_day_start(first_day - margin) for version in timeline.versions)
    candidates = takewhile(lambda period: period.start_date <= last_day, timeline.iter_periods_from(search_start))
    matches = (period for period in candidates if period.start_date >= first_day)
    periods = list(islice(matches, MAX_SELECTED_PERIOD_COUNT + 1))
    if len(periods) > MAX_SELECTED_PERIOD_COUNT:
        raise InvalidSelectionError(
            f"{first_day}..{last_day} has more than {MAX_SELECTED_PERIOD_COUNT:,} periods for one tenant. "
            "Choose a shorter range."
        )
    return periods


def _build_range(first: PeriodReference, last: PeriodReference, text: str) -> PeriodRange:
    if first.day > last.day or (first.timestamp and last.timestamp and first.timestamp > last.timestamp):
        raise InvalidSelectionError(f"The periods {text} run backwards. Put the earlier one first.")
    return PeriodRange(first, last)


def _resolve_name(timeline: Timeline, end: PeriodReference | str) -> PeriodReference | None:
    if not isinstance(end, str):
        return end
    period = timeline.find_named_period(end)
    return PeriodReference(period.label, period.start_date, period.start) if period else None


def _find_labelled_period(timeline: Timeline, reference: PeriodReference) -> Period | None:
    if reference.timestamp:
        timestamps = [reference.timestamp]
    else:  # a calendar version can start at any point of a week, month, quarter or year
        timestamps = [version.calendar.get_day_start(reference.day) for version in timeline.versions]
        timestamps += [version.since for version in timeline.versions if version.since]
    return next((period for period in map(timeline.get_period_at, timestamps) if period.label == reference.label), None)


def _parse_reference(text: str) -> PeriodReference | str:
    """Return a name as text, and parse any other label."""
    if is_period_name(name := " ".join(text.split())):
        return name
    try:
        reference = _parse_label(text.strip().upper())
    except ValueError, OverflowError:
        raise InvalidSelectionError(
            f"{text.strip()!r} is not a period. Write it like {_EXAMPLE_LABELS}, or a range as A..B."
        ) from None
    _require_supported_years(reference.day)
    return reference


def _parse_label(label: str) -> PeriodReference:
    """Normalize `label`. A week, month, quarter or year is represented by a day in its middle."""
    if re.fullmatch(r"\d{4}", label):
        return PeriodReference(label, date(int(label), 7, 1))
    if match := re.fullmatch(r"(\d{4})-W(\d\d?)", label):
        year, week = match.groups()
        return PeriodReference(f"{year}-W{week:0>2}", date.fromisocalendar(int(year), int(week), 4))
    if match := re.fullmatch(r"(\d{4})-Q([1-4])", label):
        year, quarter = match.groups()
        return PeriodReference(label, date(int(year), int(quarter) * 3 - 1, 15))
    if match := re.fullmatch(r"(\d{4})-(\d\d?)(?:-(\d\d?))?", label):
        year, month, day_of_month = match.groups()
        day = date(int(year), int(month), int(day_of_month or 15))
        return PeriodReference(day.isoformat() if day_of_month else f"{day:%Y-%m}", day)
    timestamp = datetime.fromisoformat(label)
    if not timestamp.tzinfo:
        raise ValueError(f"{label!r} has no UTC offset")
    return PeriodReference(timestamp.isoformat(timespec="minutes"), timestamp.date(), timestamp.astimezone(UTC))


def _require_supported_years(*days: date) -> None:
    if any(day.year not in SUPPORTED_YEARS for day in days):
        raise InvalidSelectionError(f"Periods lie between the years {SUPPORTED_YEARS[0]} and {SUPPORTED_YEARS[-1]}.")
