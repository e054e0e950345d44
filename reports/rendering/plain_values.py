"""The text of a value where no locale applies: in `{{ value }}`, in files, and for types without a local format."""

from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from zoneinfo import ZoneInfo

from msgspec import json

from reports.models.columns import CalendarInterval, JsonArray, LocalDateTime, ParsedText
from reports.models.numbers import to_written_decimal

_MONTHS_PER_YEAR = 12
_encode_json = json.Encoder(decimal_format="number", enc_hook=str).encode


def format_plain(value: object, zone: tzinfo = UTC) -> str:
    """Format `value` with all its digits and no exponent, an instant in `zone`, and a collection without `repr`."""
    match value:
        case None:
            return ""
        case ParsedText() if type(value.value) is datetime:
            return str(convert_to_zone(value.value, zone).replace(tzinfo=None))
        case float() | Decimal():
            return format(to_written_decimal(value), "f")
        case datetime() if not isinstance(value.tzinfo, ZoneInfo):  # a period's bounds keep the period's zone
            local_time = convert_to_zone(value, zone)
            return str(local_time if value.tzinfo else local_time.replace(tzinfo=None))
        case timedelta():
            return _format_duration(value)
        case CalendarInterval():
            return _format_calendar_interval(value)
        case dict() | JsonArray():
            return format_json(value)
        case list():
            return ", ".join(
                f"[{format_plain(item, zone)}]" if isinstance(item, list) else format_plain(item, zone)
                for item in value
            )
        case bytes():
            return value.hex()
    return str(value)


def format_json(value: object) -> str:
    return json.format(_encode_json(value), indent=0).decode()


def convert_to_zone(timestamp: datetime, zone: tzinfo) -> datetime:
    """Return `timestamp` in `zone`. A `LocalDateTime` keeps its wall-clock time, and another naive one is in UTC."""
    if isinstance(timestamp, LocalDateTime):
        return timestamp.replace(tzinfo=zone)
    instant = timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
    try:
        return instant.astimezone(zone)
    except OverflowError:  # a sentinel in the year 1 or 9999, which the offset would move out of range
        return instant


def _format_duration(duration: timedelta) -> str:
    hours, remainder = divmod(abs(duration), timedelta(hours=1))
    return f"{'-' if duration.days < 0 else ''}{hours}{str(remainder).removeprefix('0')}"


def _format_calendar_interval(interval: CalendarInterval) -> str:
    """Return text such as `1 year 2 months 3 days 4:05:00`, in which each part has its own sign."""
    years = int(interval.months / _MONTHS_PER_YEAR)
    days = int(interval.remainder / timedelta(days=1))
    counts_by_unit = {"year": years, "month": interval.months - years * _MONTHS_PER_YEAR, "day": days}
    parts = [f"{count} {unit}{'' if abs(count) == 1 else 's'}" for unit, count in counts_by_unit.items() if count]
    if time_part := interval.remainder - timedelta(days=days):
        parts.append(_format_duration(time_part))
    return " ".join(parts)
