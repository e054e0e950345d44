"""Parsing of a whole file into memory, with each column read in its format and the rows indexed by tenant."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from itertools import chain, filterfalse
from operator import itemgetter
from pathlib import Path
from typing import Any

from msgspec import Struct

from config.fields import InputFormat
from core.errors import DataError
from reports.models.columns import ColumnType, ParsedText
from reports.models.identifiers import normalize_spelling
from reports.sources.base import SourceRow
from reports.sources.files.input_formats import ColumnReading, convert_serial_date, infer_column
from reports.sources.json_lines import collect_column_names, iter_json_records, to_source_row
from reports.sources.spreadsheet import (
    FORMULA_ERROR_PATTERN,
    IDENTIFIER_COLUMNS,
    MAX_SPREADSHEET_BYTES,
    check_size,
    read_numbered_rows,
)

JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")

_TEXT_COLUMNS = ("email", "name")
_BOOLEANS_BY_TEXT = {"true": True, "false": False}
_TEXT_TYPES = (ColumnType.TEXT, ColumnType.ID, ColumnType.BOOLEAN)
_DATE_TYPES = (ColumnType.DATE, ColumnType.LOCAL, ColumnType.INSTANT)

type FileRow = tuple[int, SourceRow]  # with its row or line number


class ParseOptions(Struct, frozen=True, kw_only=True):
    """Everything besides a file's content that determines its table. Hashable, as the key of a cache."""

    header_columns: tuple[str, ...]
    identifier_columns: tuple[str, ...]
    input_formats: tuple[tuple[str, InputFormat], ...]
    column_types: tuple[tuple[str, ColumnType], ...]
    is_dataset: bool


@dataclass(frozen=True, kw_only=True)
class FileTable:
    path: Path
    modified_at: datetime
    columns: list[str]  # empty for a JSON Lines file without rows
    rows: list[FileRow]
    readings: Mapping[str, ColumnReading] = field(default_factory=dict)  # by column name
    is_spreadsheet: bool = False
    # Caches, by period column and period, whether the file has a row of that period or a later one.
    coverage_cache: dict[object, bool] = field(default_factory=dict)

    @cached_property
    def text_columns(self) -> frozenset[str]:
        return frozenset(name for name, reading in self.readings.items() if reading.is_mostly_text)

    @cached_property
    def naive_timestamp_rows(self) -> dict[str, int]:
        """For each column of a spreadsheet that has a timestamp without a zone, the number of the first such row."""
        row_numbers: dict[str, int] = {}
        for row_number, cells in self.rows if self.is_spreadsheet else ():
            for name, cell in zip(self.columns, cells, strict=True):
                value = cell.value if isinstance(cell, ParsedText) else cell
                if isinstance(value, datetime) and not value.tzinfo:
                    row_numbers.setdefault(name, row_number)
        return row_numbers

    @cached_property
    def _rows_by_tenant_spelling(self) -> dict[str, list[FileRow]]:
        tenant_index = self.require_column_index("tenant", "tenants")
        rows_by_spelling = defaultdict(list)
        for row in self.rows:
            rows_by_spelling[normalize_spelling(row[1][tenant_index])].append(row)
        return dict(rows_by_spelling)

    def require_column_index(self, name: str, setting_name: str) -> int:
        """Return the index of the column `name`, in any letter case. Raise `DataError` if it is missing."""
        return _require_column_index(self.path, self.columns, name, setting_name)

    def select_rows(self, tenant_id: str | None) -> list[FileRow]:
        """Return the rows that may be meant for `tenant_id`, including blank and misspelled tenants, or all rows."""
        if tenant_id is None or "tenant" not in map(str.lower, self.columns):
            return self.rows
        groups = (self._rows_by_tenant_spelling.get(spelling, ()) for spelling in {normalize_spelling(tenant_id), ""})
        return sorted(chain.from_iterable(groups), key=itemgetter(0))

    def find_ambiguities(self, rows: Sequence[FileRow], setting_prefix: str) -> dict[str, str]:
        """Return an error message for each column that has an ambiguous cell in `rows`."""
        messages = {}
        for name, reading in self.readings.items():
            index = self.columns.index(name)
            for row_number, cells in rows if reading.ambiguous_formats else ():
                if formats := reading.ambiguous_formats.get(cells[index]):
                    location = f"{self.path}, row {row_number}: `{name}`"
                    messages[name] = _format_ambiguity(location, formats, f"{setting_prefix}input_formats.{name}")
                    break
        return messages


def stat_file(path: Path) -> os.stat_result:
    """Return the file's status. Raise `DataError` if it is missing or too large."""
    try:
        status = path.stat()
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}.") from error
    check_size(path, status.st_size, limit=MAX_SPREADSHEET_BYTES, unit="bytes")
    return status


def parse_file(path: Path, options: ParseOptions) -> FileTable:
    """Raise `DataError` if the file is unreadable or malformed, and `ProjectError` if a CSV file is not UTF-8."""
    modified_at = datetime.fromtimestamp(stat_file(path).st_mtime, UTC)
    if path.suffix.lower() in JSON_LINES_SUFFIXES:
        return _parse_json_lines(path, modified_at)
    return _parse_spreadsheet(path, options, modified_at)


def _parse_json_lines(path: Path, modified_at: datetime) -> FileTable:
    try:
        with path.open("rb") as file:
            records = list(iter_json_records(file, str(path)))
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}.") from error
    columns = collect_column_names(records, str(path))
    rows = [(line_number, to_source_row(record, columns)) for line_number, record in records]
    return FileTable(path=path, modified_at=modified_at, columns=columns, rows=rows)


def _parse_spreadsheet(path: Path, options: ParseOptions, modified_at: datetime) -> FileTable:
    identifier_columns = {*IDENTIFIER_COLUMNS, *map(str.lower, options.identifier_columns)}
    # A blank in place of a formula's error would silently be left out of a dataset's totals.
    columns, numbered_rows = read_numbered_rows(
        path, list(map(str.lower, options.header_columns)), identifier_columns, keep_errors=options.is_dataset
    )
    rows = list(numbered_rows)
    column_types = {name.lower(): column_type for name, column_type in options.column_types}
    input_formats = {
        columns[_require_column_index(path, columns, name, "input_formats")]: input_format
        for name, input_format in options.input_formats
    }

    readings, converted_columns = {}, []
    for index, name in enumerate(columns):
        cells = [row[index] for _, row in rows]
        declared_type = column_types.get(name)
        is_text = declared_type in _TEXT_TYPES if declared_type else name in _TEXT_COLUMNS or name.endswith("_id")
        if name not in identifier_columns:
            texts = {cell for cell in cells if isinstance(cell, str)}
            reading = readings[name] = infer_column(
                set(filterfalse(FORMULA_ERROR_PATTERN.fullmatch, texts)),
                input_formats.get(name, InputFormat.TEXT if is_text else None),
                has_declared_type=declared_type is not None,
            )
            replacements = _map_nulls_and_booleans(texts, is_text=is_text) if options.is_dataset else {}
            replacements |= {text: ParsedText(text, value) for text, value in reading.values.items()}
            if declared_type in _DATE_TYPES:
                dates = {text: convert_serial_date(value) for text, value in reading.values.items()}
                replacements |= {text: ParsedText(str(value), value) for text, value in dates.items() if value}
            replacements |= {text: ParsedText(text) for text in reading.ambiguous_formats}
            cells = [replacements.get(cell, cell) for cell in cells]
        converted_columns.append(cells)
    converted_rows = list(zip(map(itemgetter(0), rows), zip(*converted_columns, strict=True), strict=True))
    return FileTable(
        path=path, modified_at=modified_at, columns=columns, rows=converted_rows, readings=readings, is_spreadsheet=True
    )


def _map_nulls_and_booleans(texts: Collection[str], *, is_text: bool) -> dict[str, Any]:
    """Return the values that SQL would give: None for a blank, and booleans if the column has only those."""
    values = {text: _BOOLEANS_BY_TEXT.get(text.lower()) for text in texts if text}
    return {"": None} if is_text or None in values.values() else {"": None, **values}


def _require_column_index(path: Path, columns: Sequence[str], name: str, setting_name: str) -> int:
    try:
        return [column.lower() for column in columns].index(name.lower())
    except ValueError:
        raise DataError(
            f"{path} has no `{name}` column, which `{setting_name}` names. It has: {', '.join(columns)}."
        ) from None


def _format_ambiguity(location: str, formats: Collection[InputFormat], setting_name: str) -> str:
    """`formats` are those in which the cell is valid. If there is only one, it contradicts the declared format."""
    choices = " or ".join(f'"{input_format}"' for input_format in formats)
    if len(formats) == 1:
        return f"{location} has the format {choices}, which is not that of `{setting_name}`. Correct one of them."
    return f'{location} has more than one possible value. Set `{setting_name}` to {choices}, or to "text".'
