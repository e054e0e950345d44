"""The frequencies that a report offers, and the resolution of one subscriber's frequency, hour and time zone."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import time, timedelta
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from core.datetimes import find_city_zone_key, get_zone
from reports.calendars.intervals import parse_interval
from reports.models.period import is_timestamp_label

if TYPE_CHECKING:
    from reports.definition import ReportDefinition

PER_FREQUENCY_SETTINGS = ("every", "at", "on", "anchor")  # those that can differ between the items of a list `every`

_FREQUENCY_ALIASES = {
    "hourly": "hour",
    "daily": "day",
    "weekly": "week",
    "monthly": "month",
    "quarterly": "quarter",
    "yearly": "year",
    "annual": "year",
    "annually": "year",
    "fortnightly": "2 weeks",
}
# `18.30` does not match, because it may be a decimal number of hours.
_CHOSEN_TIME_PATTERN = re.compile(
    r"""
    (?:\d{4}-\d\d-\d\d[ T](?=\d\d:))?  # spreadsheets and some drivers add a date to a time of day
    (?P<hour>\d\d?)
    (?:[:h](?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d))?|h)?
    (?:\.0+)?
    \s*(?:(?P<meridiem>[ap])\.?m\.?)?
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_FREQUENCIES_BY_LABEL_PATTERN = {
    r"\d{4}-\d\d-\d\d": "day",
    r"\d{4}-W\d\d": "week",
    r"\d{4}-\d\d": "month",
    r"(\d{4}|FY\d{4}-\d\d)-Q\d": "quarter",
    r"\d{4}|FY\d{4}-\d\d": "year",
}
_UNITS_BY_LABEL_SUFFIX = {"D": "day", "W": "week", "M": "month", "Q": "quarter", "Y": "year"}


class ScheduleChoice(Struct, frozen=True, kw_only=True):
    """What a subscriber has chosen, before validation. None selects the report's own value."""

    every: object = None
    at: object = None
    timezone: object = None


class SubscriberSchedule(Struct, frozen=True, kw_only=True):
    every: str | None  # None for a report without `every`
    at: time | None  # None if the subscriber's mail is sent as soon as its run is frozen
    timezone: str  # the zone of `at`
    errors: tuple[tuple[str, str], ...] = ()  # the name and the error of each option that was replaced by its default


def resolve_schedule(choice: ScheduleChoice, definition: ReportDefinition, tenant_timezone: str) -> SubscriberSchedule:
    """Return the effective schedule. An option that is None or invalid gets the value of the report or the tenant."""
    parsers: dict[str, Callable[[object], object]] = {
        "every": lambda value: parse_frequency(value, definition.frequencies),
        "at": _parse_chosen_time,
        "timezone": _parse_chosen_zone,
    }
    values: dict[str, Any] = {}
    errors = []
    for option, parse_value in parsers.items():
        if (value := getattr(choice, option)) is not None:
            try:
                values[option] = parse_value(value)
            except ValueError as error:
                errors.append((option, str(error)))
    return SubscriberSchedule(
        every=values.get("every", next(iter(definition.frequencies), None)),
        at=values.get("at", definition.at if "timezone" in values else None),
        timezone=values.get("timezone", tenant_timezone),
        errors=tuple(errors),
    )


def parse_frequency(value: object, offered_frequencies: Sequence[str]) -> str:
    """Return the item of `offered_frequencies` that `value` names, in any letter case or as an adverb (`weekly`)."""
    text = " ".join(str(value).lower().split()).removeprefix("every ")
    with suppress(ValueError):
        if (frequency := str(parse_interval(_FREQUENCY_ALIASES.get(text, text)))) in offered_frequencies:
            return frequency
    raise ValueError(f"{value!r} is not a frequency of the report; use one of {', '.join(offered_frequencies)}")


def parse_time_of_day(value: object) -> time:
    if isinstance(value, time):
        return value
    if match := re.fullmatch(r"([01]?\d|2[0-3])?:([0-5]\d)(?::([0-5]\d))?", str(value).strip()):
        return time(int(match[1] or 0), int(match[2]), int(match[3] or 0))
    raise ValueError(f'{value!r} is not a time of day; write it like "07:00" or "18:30"')


def is_hourly(frequency: object) -> bool:
    """Return True if `frequency` is measured in hours, so that a time of day does not apply to it."""
    return str(frequency).strip().lower().endswith(("hour", "hours"))


def get_period_frequency(label: str, definition: ReportDefinition) -> str | None:
    """Return the `every` of the period with `label`, or None if the report has no `every`.

    The label decides, because the period may be of a frequency that the report no longer has.
    """
    if not definition.frequencies:
        return None
    if is_timestamp_label(label):
        return next(filter(is_hourly, definition.frequencies), None)
    if match := re.fullmatch(r"[\d-]+_(?P<count>\d+)(?P<unit>[DWMQY])", label):
        return str(parse_interval(f"{match['count']} {_UNITS_BY_LABEL_SUFFIX[match['unit']]}"))
    return next((name for pattern, name in _FREQUENCIES_BY_LABEL_PATTERN.items() if re.fullmatch(pattern, label)), None)


def iter_frequency_settings(values: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield, for each item of the list `every` in the `values` of `report.toml`, the settings of that item alone."""
    frequencies = values["every"]
    if not frequencies:
        raise ValueError('`every` needs at least one frequency, such as ["day", "week"]')
    if sum(map(is_hourly, frequencies)) > 1:
        raise ValueError("`every` can list only one frequency in hours, because their periods would have equal labels")
    multiples = [frequency for frequency in frequencies if parse_interval(str(frequency)).count > 1]
    tables = {
        "on": _get_frequency_table(values, "on", (), '{ week = "mon" }'),
        "anchor": _get_frequency_table(values, "anchor", multiples, "{ month = 2026-01-15 }"),
    }
    for frequency in frequencies:
        settings = {**values, "every": frequency} | {name: table.get(str(frequency)) for name, table in tables.items()}
        if is_hourly(frequency) and len(frequencies) > 1:
            settings["at"] = None
        yield {name: value for name, value in settings.items() if value is not None}


def require_schedule_options_apply(definition: ReportDefinition) -> None:
    """Raise `ValueError` if `[per_subscriber]` has a schedule option that the report's trigger would ignore."""
    options = definition.per_subscriber
    if options.every and not definition.frequencies:
        raise ValueError('`per_subscriber.every` needs frequencies to choose from, such as every = ["day", "week"]')
    if (options.at or options.timezone) and all(map(is_hourly, definition.frequencies)):
        raise ValueError("`per_subscriber.at` and `per_subscriber.timezone` need an `every` of a day or longer")


def _get_frequency_table(
    values: Mapping[str, Any], name: str, implied_frequencies: Sequence[str], example: str
) -> Mapping[str, Any]:
    """Return the setting `name` by frequency. A plain value is for the only frequency, or for `implied_frequencies`."""
    frequencies, value = values["every"], values.get(name, {})
    if isinstance(value, dict):
        if unknown_keys := [key for key in value if key not in frequencies]:
            raise ValueError(f"`{name}` has the key {unknown_keys[0]!r}, which is not in `every`")
        return value
    if len(frequencies) > 1 and not implied_frequencies:
        raise ValueError(f"with several frequencies, `{name}` says which one it is for, such as {name} = {example}")
    return dict.fromkeys(map(str, implied_frequencies or frequencies), value)


def _parse_chosen_time(value: object) -> time:
    """Also accept `18`, `6:30 pm`, `18h30`, `24:00`, and the duration that MySQL uses for TIME."""
    if isinstance(value, timedelta) and timedelta() <= value < timedelta(days=1):
        value = timedelta(seconds=value.seconds)
    if match := _CHOSEN_TIME_PATTERN.fullmatch(" ".join(str(value).split())):
        hour, minute, second = (int(match[name] or 0) for name in ("hour", "minute", "second"))
        if match["meridiem"] and 1 <= hour <= 12:
            return time(hour % 12 + (12 if match["meridiem"].lower() == "p" else 0), minute, second)
        if not match["meridiem"] and (hour, minute, second) <= (24, 0, 0):
            return time(hour % 24, minute, second)
    time_of_day = parse_time_of_day(value)
    if time_of_day.tzinfo:
        raise ValueError(f"{time_of_day} has a UTC offset; give the local time, and its zone as `timezone`")
    return time_of_day


def _parse_chosen_zone(value: object) -> str:
    """Return the IANA key. Also accept the city alone, as in `Berlin`."""
    name = str(value).strip()
    return get_zone(find_city_zone_key(name) or name).key
