"""The one place where a column's type is decided: from the report's `types`, else the source, else the values."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from reports.models.columns import CalendarInterval, ColumnType, LocalDateTime, ParsedText
from reports.models.conversion import convert_rows, parse_temporal_text
from reports.sources.base import Column, SourceRow, SourceTable

_SAMPLE_SIZE = 200
_TYPES_BY_VALUE_CLASS: Mapping[type, ColumnType] = {
    bool: ColumnType.BOOLEAN,
    int: ColumnType.INTEGER,
    Decimal: ColumnType.DECIMAL,
    float: ColumnType.FLOAT,
    date: ColumnType.DATE,
    time: ColumnType.TIME,
    LocalDateTime: ColumnType.LOCAL,
    timedelta: ColumnType.DURATION,
    CalendarInterval: ColumnType.DURATION,
    dict: ColumnType.JSON,
    list: ColumnType.ARRAY,
    bytes: ColumnType.BINARY,
}
# In a column that mixes the types of one group, the first of them can represent the others.
_WIDENING_GROUPS = (
    (ColumnType.FLOAT, ColumnType.DECIMAL, ColumnType.INTEGER),
    (ColumnType.TIMESTAMP, ColumnType.INSTANT, ColumnType.LOCAL, ColumnType.DATE),
    (ColumnType.JSON, ColumnType.ARRAY),
)
_ID_NAME_PATTERN = re.compile(r"(?:.*_)?id", re.IGNORECASE)
_YEAR_NAME_PATTERN = re.compile(r"(?:.*_)?year", re.IGNORECASE)
# PostgreSQL computes a quotient or an average to at least 16 digits, and to a multiple of 4 decimal places.
_MIN_QUOTIENT_DIGIT_COUNT = 16
_QUOTIENT_SCALES = range(12, 1000, 4)


class ColumnTypeResolver:
    """Decides the types of a table's columns while it is read. `table` yields the rows converted to those types."""

    def __init__(self, table: SourceTable, configured_types: Mapping[str, ColumnType], setting_name: str) -> None:
        """Raise `DataError` if `configured_types`, the value of the setting `setting_name`, names a missing column."""
        # The values of a column that is declared as text cannot change its type, so they are not sampled.
        self._types: list[ColumnType | None] = [
            ColumnType.TEXT if column.declared_type is ColumnType.TEXT else None for column in table.schema
        ]
        schema = list(table.schema)
        for name, column_type in configured_types.items():
            index = table.require_column_index(name, f"which `{setting_name}` names")
            self._types[index] = column_type
            schema[index] = Column(schema[index].name)  # conversion voids the source's guarantee
        self.table = replace(table, schema=schema, batches=self._convert_batches(table.batches))

    @property
    def types_by_column(self) -> dict[str, ColumnType]:
        """The types decided so far. A column that has had only blank values may have none."""
        return {
            column.name: column_type
            for column, decided_type in zip(self.table.schema, self._types, strict=True)
            if (column_type := decided_type or decide_column_type(column, ()))
        }

    def _convert_batches(self, batches: Iterator[list[SourceRow]]) -> Iterator[list[SourceRow]]:
        """Yield the converted `batches`. A column's type is decided by the first batch in which it has a value."""
        table = self.table
        guaranteed_indexes = table.primitive_column_indexes
        for rows in batches:
            for index, column in enumerate(table.schema):
                if self._types[index] is None and (sample := _take_sample(rows, index)):
                    self._types[index] = decide_column_type(column, sample, parse_text=not table.is_hand_edited)
            yield convert_rows(
                rows, [None if index in guaranteed_indexes else decided for index, decided in enumerate(self._types)]
            )


def decide_column_type(column: Column, sample: Sequence[Any], *, parse_text: bool = True) -> ColumnType | None:
    """Return the type of a column that `types` does not name, or None if neither the source nor `sample` gives one.

    `sample` holds values that are not blank. `parse_text` lets ISO 8601 text count as a date or a time.
    """
    column_type = column.declared_type or _infer_type(sample, parse_text=parse_text)
    match column_type:
        case ColumnType.TIMESTAMP:
            return ColumnType.INSTANT  # sources are read in UTC
        case ColumnType.INTEGER | ColumnType.DECIMAL | ColumnType.FLOAT:
            return _refine_number_type(column, column_type, sample)
    return column_type


def _take_sample(rows: list[SourceRow], index: int) -> list[Any]:
    """Return values of a column that are not blank, evenly spaced because a query's order may cluster them."""
    for step in (len(rows) // _SAMPLE_SIZE + 1, 1):
        if sample := [value for row in rows[::step] if (value := row[index]) is not None and value != ""]:
            break
    return sample


def _infer_type(sample: Sequence[Any], *, parse_text: bool) -> ColumnType | None:
    """Return the type of at least half of `sample`, so that an odd cell does not change how the others are shown."""
    if not sample:
        return None
    type_counts = Counter(_classify_value(value, parse_text=parse_text) for value in sample)
    for group in _WIDENING_GROUPS:
        if present_types := [column_type for column_type in group if column_type in type_counts]:
            type_counts[present_types[0]] += sum(map(type_counts.pop, present_types[1:]))
    del type_counts[ColumnType.TEXT]
    return next((name for name, count in type_counts.items() if 2 * count >= len(sample)), ColumnType.TEXT)


def _classify_value(value: Any, *, parse_text: bool) -> ColumnType:
    if isinstance(value, ParsedText):
        value = value.value
    elif parse_text and isinstance(value, str):
        value = parse_temporal_text(value)
        if isinstance(value, time):  # `12:30` may as well be a duration or a score
            return ColumnType.TEXT
    if type(value) is datetime:
        return ColumnType.INSTANT if value.tzinfo else ColumnType.TIMESTAMP
    return _TYPES_BY_VALUE_CLASS.get(type(value), ColumnType.TEXT)


def _refine_number_type(column: Column, column_type: ColumnType, sample: Sequence[Any]) -> ColumnType:
    """Recognize ids, years, whole numbers and quotients, which databases return in their general numeric types."""
    if _ID_NAME_PATTERN.fullmatch(column.name):
        return ColumnType.ID
    if column_type is ColumnType.FLOAT:
        is_year = _YEAR_NAME_PATTERN.fullmatch(column.name) and all(value in range(1000, 3000) for value in sample)
        return ColumnType.INTEGER if is_year else column_type
    decimals = [value.as_tuple() for value in sample if type(value) is Decimal and value.is_finite()]
    if decimals and all(int(number.exponent) >= 0 for number in decimals):
        return ColumnType.INTEGER
    has_quotient = any(
        -int(number.exponent) in _QUOTIENT_SCALES and len(number.digits) >= _MIN_QUOTIENT_DIGIT_COUNT
        for number in decimals
    )
    return ColumnType.FLOAT if has_quotient and not column.declared_type else column_type
