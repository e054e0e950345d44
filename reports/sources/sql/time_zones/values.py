"""Converts the times that are sent to a database, and those that it returns, between zones and storage formats."""

from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, tzinfo
from functools import partial
from typing import Any

from core.datetimes import get_zone
from reports.models.columns import LocalDateTime, ParsedText
from reports.models.conversion import ValueConverter, parse_temporal_text
from reports.sources.base import SourceRow
from reports.sources.sql.dialects.base import UnsupportedQueryError
from reports.sources.sql.time_zones.model import EPOCH_UNITS_PER_SECOND, StorageFormat

_MIN_JULIAN_DAY, _EPOCH_JULIAN_DAY, _MAX_JULIAN_DAY = 2_400_000, 2_440_587.5, 2_600_000
_MAX_EPOCH_SECONDS = 10**11  # a larger number is in a smaller unit


def format_bound(instant: datetime, storage_format: StorageFormat, source_zone: tzinfo) -> int | str:
    """Return `instant` so that SQLite compares it correctly with values in `storage_format`.

    Text has no suffix, so that it sorts before every value of the same second.
    """
    if storage_format in EPOCH_UNITS_PER_SECOND:
        return int(instant.timestamp()) * EPOCH_UNITS_PER_SECOND[storage_format]
    zone = UTC if storage_format in (StorageFormat.UTC_TEXT, StorageFormat.UTC_ISO_TEXT) else source_zone
    separator = "T" if storage_format in (StorageFormat.ISO_TEXT, StorageFormat.UTC_ISO_TEXT) else " "
    return instant.astimezone(zone).replace(tzinfo=None).isoformat(separator)


def compute_local_time(source_zone: tzinfo, value: object, zone_name: str) -> str | None:
    """Implement SQLite's `local_time(value, zone_name)`. Like its own functions, return NULL for an invalid time."""
    if isinstance(value, int | float):
        if _MIN_JULIAN_DAY <= value <= _MAX_JULIAN_DAY:
            value = round((value - _EPOCH_JULIAN_DAY) * 86_400)
        while _MAX_EPOCH_SECONDS <= abs(value) < float("inf"):
            value /= 1000
        parsed: object = datetime.fromtimestamp(value, UTC)
    else:
        parsed = parse_temporal_text(str(value))
    if not isinstance(parsed, datetime):
        return str(parsed) if isinstance(parsed, date) else None
    local_time = _convert_zone(parsed.replace(tzinfo=parsed.tzinfo or source_zone), get_zone(zone_name))
    return local_time.replace(tzinfo=None).isoformat(" ", "seconds")


def build_instant_converter(source_zone: tzinfo) -> ValueConverter:
    """Return a converter for a column whose timestamps are in `source_zone`, unless they have an offset."""

    def convert_timestamp(timestamp: datetime) -> datetime:
        return _convert_zone(timestamp.replace(tzinfo=timestamp.tzinfo or source_zone), UTC)

    return partial(_convert_cell, convert_timestamp)


def build_naive_timestamp_guard(column_name: str) -> ValueConverter:
    """Return a converter that raises `UnsupportedQueryError` for a timestamp without a zone."""

    def require_zone(timestamp: datetime) -> datetime:
        if not timestamp.tzinfo:
            raise UnsupportedQueryError(
                f"the query cannot be parsed, so it is unknown whether :timezone has converted `{column_name}`. "
                'Declare it in `types`: "local" if it is the tenant\'s time, and otherwise "instant".'
            )
        return timestamp

    return partial(_convert_cell, require_zone)


def convert_to_local(value: Any) -> Any:
    """Mark a timestamp as a wall-clock time, which no output converts again."""
    return _convert_cell(LocalDateTime.from_datetime, value)


def convert_columns(rows: list[SourceRow], converters: Mapping[int, ValueConverter]) -> list[SourceRow]:
    columns = (
        map(converters[index], column) if index in converters else column
        for index, column in enumerate(zip(*rows, strict=True))
    )
    return list(zip(*columns, strict=True))


def _convert_cell(convert_timestamp: Callable[[datetime], datetime], value: Any) -> Any:
    if isinstance(value, datetime):
        return convert_timestamp(value)
    if type(value) is str and isinstance(parsed := parse_temporal_text(value), datetime):
        return ParsedText(value, convert_timestamp(parsed))
    return value


def _convert_zone(timestamp: datetime, zone: tzinfo) -> datetime:
    try:
        return timestamp.astimezone(zone)
    except OverflowError:  # year 1 or 9999, which stands for no limit
        return timestamp.replace(tzinfo=zone)
