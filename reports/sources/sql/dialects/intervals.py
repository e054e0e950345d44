"""Parsing of an SQL interval from text, because drivers convert a month to 30 days."""

import re
from datetime import timedelta

from reports.models.columns import CalendarInterval, ParsedText

# The output of PostgreSQL and DuckDB, such as `1 year 2 mons -3 days +04:05:06.5`.
_INTERVAL_PATTERN = re.compile(
    r"(?:(?P<years>[+-]?\d+) years? ?)?(?:(?P<months>[+-]?\d+) mon(?:th)?s? ?)?(?:(?P<days>[+-]?\d+) days? ?)?"
    r"(?:(?P<sign>[+-]?)(?P<hours>\d+):(?P<minutes>\d\d):(?P<seconds>\d\d(?:\.\d+)?))?"
)


def parse_interval(text: str) -> timedelta | CalendarInterval | ParsedText:
    """Return a `timedelta` unless the interval has months. One that is infinite or too long stays text."""
    if not (match := _INTERVAL_PATTERN.fullmatch(text)):
        return ParsedText(text)
    try:
        time_part = timedelta(**{unit: float(match[unit] or 0) for unit in ("hours", "minutes", "seconds")})
        remainder = timedelta(days=int(match["days"] or 0)) + (-time_part if match["sign"] == "-" else time_part)
    except OverflowError:
        return ParsedText(text)
    months = 12 * int(match["years"] or 0) + int(match["months"] or 0)
    return CalendarInterval(months, remainder) if months else remainder
