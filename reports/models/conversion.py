"""Conversion of a source's values to the representation of their column's type.

A converter is idempotent and never raises: a value that is invalid for the type becomes `ParsedText` without a value.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from operator import itemgetter
from typing import Any

from reports.models.columns import ColumnType, JsonArray, LocalDateTime, ParsedText

type ValueConverter = Callable[[Any], Any]

_DATE_PATTERN = r"\d{4}-\d\d-\d\d"
_TIME_PATTERN = r"(?!24)\d\d:\d\d(?::\d\d(?:\.\d+)?)?"  # Python would read 24:00 as the start of the day
_TEMPORAL_PATTERN = re.compile(
    rf"(?P<date>{_DATE_PATTERN})(?P<timestamp>[T ]{_TIME_PATTERN} ?(?:Z|[+-]\d\d(?::?\d\d)?)?)?|{_TIME_PATTERN}",
    re.ASCII,
)
_NUMBER_PATTERN = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,3})?", re.ASCII)
# A currency symbol with English separators, which is how PostgreSQL prints `money` by default.
_ENGLISH_MONEY_PATTERN = re.compile(r"(-?)[$£€¥](\d{1,3}(?:,\d{3})*(?:\.\d\d)?)", re.ASCII)
_BOOLEANS_BY_TEXT = {
    **dict.fromkeys(("1", "t", "true", "y", "yes"), True),
    **dict.fromkeys(("0", "f", "false", "n", "no"), False),
}
_ZERO_DATE = "0000-00-00"  # MySQL's substitute for NULL
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MIN_EPOCH_MILLISECONDS = 10**11  # as seconds, this would be after the year 5000; as milliseconds, it is in 1973
_NULL_TYPE = type(None)


def parse_temporal_text(text: str) -> date | time | None:
    """Return the ISO 8601 date, timestamp or time of day in `text`, or None."""
    if match := _TEMPORAL_PATTERN.fullmatch(text):
        value_class = datetime if match["timestamp"] else date if match["date"] else time
        with suppress(ValueError):
            return value_class.fromisoformat(text)
    return None


def is_zero_date(text: str) -> bool:
    return text.startswith(_ZERO_DATE)


def parse_json(text: str | bytes) -> Any:
    """Parse `text`, or raise `ValueError`. A number that a float would round becomes a `Decimal`."""

    def parse_fraction(digits: str) -> float | Decimal:
        approximation, exact = float(digits), Decimal(digits)
        return approximation if Decimal(repr(approximation)) == exact else exact

    return json.loads(text, parse_float=parse_fraction)


def convert_value(value: Any, column_type: ColumnType | None) -> Any:
    return _CONVERTERS[column_type][0](value) if column_type in _CONVERTERS else value


def convert_rows[R: Sequence[Any]](
    rows: list[R], column_types: Sequence[ColumnType | None]
) -> list[R | tuple[Any, ...]]:
    """Return `rows` with each column converted to its type. Columns that need no conversion cost one scan."""
    converters = {
        index: _CONVERTERS[column_type][0]
        for index, column_type in enumerate(column_types)
        if column_type in _CONVERTERS
        and not _CONVERTERS[column_type][1].issuperset(map(type, map(itemgetter(index), rows)))
    }
    if not converters:
        return list(rows)
    columns = (
        map(converters[index], column) if index in converters else column
        for index, column in enumerate(zip(*rows, strict=True))
    )
    return list(zip(*columns, strict=True))


def _build_temporal_converter(convert_parsed: ValueConverter) -> ValueConverter:
    """Return a converter that applies `convert_parsed` to values, and to text after parsing it.

    `convert_parsed` returns None for a value that is invalid for the type.
    """

    def convert_temporal(value: Any) -> Any:
        if value is None or value == "":
            return value
        if not isinstance(value, str):
            converted = convert_parsed(value)
            return ParsedText(str(value)) if converted is None else converted
        if is_zero_date(value):
            return None
        parsed = value.value if isinstance(value, ParsedText) else parse_temporal_text(value)
        return ParsedText(value, None if parsed is None else convert_parsed(parsed))

    return convert_temporal


def _to_instant(value: Any) -> date | None:
    """Accept a timestamp, or seconds or milliseconds since the Unix epoch. A date has no time to convert."""
    if type(value) in (int, float, Decimal):
        with suppress(ArithmeticError, ValueError):
            seconds = value / 1000 if abs(value) >= _MIN_EPOCH_MILLISECONDS else value
            return _EPOCH + timedelta(seconds=float(seconds))
    return value if isinstance(value, date) else None


def _to_local(value: Any) -> date | None:
    timestamp = _to_instant(value)
    return LocalDateTime.from_datetime(timestamp) if isinstance(timestamp, datetime) else timestamp


def _to_date(value: Any) -> date | None:
    if isinstance(value, datetime):
        return value.date()
    return value if isinstance(value, date) else None


def _to_time(value: Any) -> time | timedelta | None:
    """Accept a `timedelta` too, which is how MySQL returns TIME. One outside a day stays a duration."""
    if isinstance(value, timedelta):
        return value if value.days else (_EPOCH + value).time()
    return value if isinstance(value, time) else None


def _convert_number(value: Any) -> Any:
    if type(value) is not str or not value:
        return value
    if match := _ENGLISH_MONEY_PATTERN.fullmatch(value):
        return ParsedText(value, Decimal(match[1] + match[2].replace(",", "")))
    return ParsedText(value, Decimal(value) if _NUMBER_PATTERN.fullmatch(value.strip()) else None)


def _convert_boolean(value: Any) -> Any:
    return _BOOLEANS_BY_TEXT.get(str(value).strip().lower(), value)


def _convert_json(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = parse_json(value)
    return JsonArray(value) if type(value) is list else value


_NUMBER_CLASSES = frozenset({_NULL_TYPE, int, float, Decimal})
# For each type that has one, its converter and the classes of the values that the converter would return unchanged.
_CONVERTERS: Mapping[ColumnType | None, tuple[ValueConverter, frozenset[type]]] = {
    ColumnType.BOOLEAN: (_convert_boolean, frozenset({_NULL_TYPE, bool})),
    ColumnType.INTEGER: (_convert_number, _NUMBER_CLASSES),
    ColumnType.DECIMAL: (_convert_number, _NUMBER_CLASSES),
    ColumnType.FLOAT: (_convert_number, _NUMBER_CLASSES),
    ColumnType.MONEY: (_convert_number, _NUMBER_CLASSES),
    ColumnType.DATE: (_build_temporal_converter(_to_date), frozenset({_NULL_TYPE, date})),
    ColumnType.TIME: (_build_temporal_converter(_to_time), frozenset({_NULL_TYPE, time})),
    ColumnType.INSTANT: (_build_temporal_converter(_to_instant), frozenset({_NULL_TYPE, datetime})),
    ColumnType.LOCAL: (_build_temporal_converter(_to_local), frozenset({_NULL_TYPE, LocalDateTime})),
    ColumnType.JSON: (_convert_json, frozenset({_NULL_TYPE, dict})),
}
