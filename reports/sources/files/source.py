"""The `DataSource` for CSV, XLSX and JSON Lines files. A run gets its tenant's rows, and those of its period."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from itertools import batched
from numbers import Number
from pathlib import Path
from threading import Lock
from typing import Any, NoReturn, override

from msgspec.structs import replace

from config.fields import InputFormat
from config.settings import Settings
from core.datetimes import get_zone
from core.errors import DataError, DataNotReadyError
from reports.models.columns import ColumnType, LocalDateTime, ParsedText
from reports.models.conversion import convert_rows
from reports.models.identifiers import is_blank
from reports.sources.base import ROW_BATCH_SIZE, Column, DataSource, Query, ReadRequest, SourceTable
from reports.sources.files.table import FileRow, FileTable, ParseOptions, parse_file, stat_file

# A file that is younger than this could change again without a change of its modification time.
_MODIFICATION_TIME_RESOLUTION_SECONDS = 2

type _CacheKey = tuple[Path, ParseOptions]


@dataclass(frozen=True, kw_only=True)
class FileQuery(Query):
    """The rows of the file at `path`. The file is checked for changes at each use, so an edit needs no reload."""

    setting_prefix: str = ""  # completes the names `input_formats` and `types` in messages, as `data.sales.` does
    input_formats: Mapping[str, InputFormat] = field(default_factory=dict)  # by column name
    is_dataset: bool = False
    identifier_columns: tuple[str, ...] = ()  # in addition to `id`, `owner` and `tenant`
    period_column: str | None = None

    @property
    @override
    def has_period_filter(self) -> bool:
        return self.period_column is not None


class FileSource(DataSource[FileQuery]):
    """Parses each version of a file once, however many tenants read it. Size limits replace the timeout."""

    def __init__(self, settings: Settings, project_root: Path) -> None:
        super().__init__(settings, project_root)
        self._cache: dict[_CacheKey, tuple[object, FileTable]] = {}
        self._lock = Lock()

    @override
    def open_session(self) -> nullcontext[FileSession]:
        return nullcontext(FileSession(self))

    def load_table(self, path: Path, options: ParseOptions) -> FileTable:
        with self._lock:
            status = stat_file(path)
            version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            cached_version, table = self._cache.get((path, options), (None, None))
            if table is None or cached_version != version:
                is_settled = abs(time.time() - status.st_mtime) > _MODIFICATION_TIME_RESOLUTION_SECONDS
                table = parse_file(path, options)
                _reject_concurrent_write(path, status)
                self._cache[path, options] = (version if is_settled else None, table)
            return table


class FileSession:
    """Gives all reads of one run the same version of a file."""

    def __init__(self, source: FileSource) -> None:
        self._source = source
        self._tables: dict[_CacheKey, FileTable] = {}

    def read_table(self, query: FileQuery, request: ReadRequest) -> SourceTable:
        options = ParseOptions(
            header_columns=tuple(request.header_columns),
            identifier_columns=query.identifier_columns,
            input_formats=tuple(query.input_formats.items()),
            column_types=tuple(request.column_types.items()),
            is_dataset=query.is_dataset,
        )
        if (query.path, options) not in self._tables:
            self._tables[query.path, options] = self._source.load_table(query.path, options)
        table = self._tables[query.path, options]

        rows = table.select_rows(request.tenant_filter)
        if query.is_dataset and request.timezone != "UTC":
            _require_timestamp_types(query, request, table)
        if query.period_column:
            rows = list(_iter_period_rows(query, request, table, rows))
            if not rows and request.complete_until:
                _require_current_file(query, request, table)
        ambiguities = table.find_ambiguities(rows, query.setting_prefix)
        if query.is_dataset and (names := [name for name in ambiguities if name not in table.text_columns]):
            raise DataError(ambiguities[names[0]])
        return SourceTable(
            path=query.path,
            schema=list(map(Column, table.columns)),
            batches=([cells for _, cells in batch] for batch in batched(rows, ROW_BATCH_SIZE, strict=False)),
            is_unfiltered=True,
            is_hand_edited=table.is_spreadsheet,
            has_unknown_columns=not table.columns,
            ambiguities=ambiguities,
        )


def _reject_concurrent_write(path: Path, status_before_read: os.stat_result) -> None:
    """Raise `DataError` if `path` was modified in place since `status_before_read`, so its rows may be incomplete."""
    before, after = status_before_read, stat_file(path)
    if after.st_ino == before.st_ino and (after.st_size, after.st_mtime_ns) != (before.st_size, before.st_mtime_ns):
        raise DataError(
            f"{path} was modified while it was being read, so its rows may be incomplete. "
            "Write it under another name, and then rename it."
        )


def _require_timestamp_types(query: FileQuery, request: ReadRequest, table: FileTable) -> None:
    """Raise `DataError` if `types` does not say which zone a spreadsheet's timestamps are in."""
    declared_names = set(map(str.lower, request.column_types))
    for name, row_number in table.naive_timestamp_rows.items():
        if name not in declared_names:
            _reject_naive_timestamp(query, row_number, name)


def _reject_naive_timestamp(query: FileQuery, row_number: int, column_name: str) -> NoReturn:
    raise DataError(
        f"{query.path}, row {row_number}: the time in `{column_name}` has no zone. Set "
        f'`{query.setting_prefix}types.{column_name}` to "local" if it is the tenant\'s time, '
        'or to "instant" if it is UTC.'
    )


def _require_current_file(query: FileQuery, request: ReadRequest, table: FileTable) -> None:
    """Raise `DataNotReadyError` if the file predates the period's end, and all its rows predate the period's start.

    The export has then probably failed, and the period would be frozen as empty.
    """
    assert query.period_column
    bounds: Mapping[str, Any] = request.parameters
    if table.modified_at >= bounds["end"]:
        return
    key = (query.period_column, bounds["start"], bounds["start_date"], request.timezone)
    if key not in table.coverage_cache:
        open_bounds = {**bounds, "end": datetime.max.replace(tzinfo=UTC), "end_date": date.max}
        later_rows = _iter_period_rows(query, replace(request, parameters=open_bounds), table, table.rows)
        table.coverage_cache[key] = False
        with suppress(DataError):  # another tenant's invalid row is reported by that tenant's run
            table.coverage_cache[key] = any(later_rows)
    if not table.coverage_cache[key]:
        raise DataNotReadyError(
            f"{query.path} has no rows for the period, and was last modified before the period ended, at "
            f"{table.modified_at:%Y-%m-%d %H:%M %Z}. Replace the file, or `touch` it if the period is empty."
        )


def _iter_period_rows(
    query: FileQuery, request: ReadRequest, table: FileTable, rows: Sequence[FileRow]
) -> Iterator[FileRow]:
    """Yield the `rows` whose `period_column` is in the period. Raise `DataError` for a row that is in no period."""
    assert query.period_column
    if not table.columns:
        return
    name = query.period_column
    index = table.require_column_index(name, f"{query.setting_prefix}period_column")
    declared_type = {key.lower(): value for key, value in request.column_types.items()}.get(name.lower())
    bounds: Mapping[str, Any] = request.parameters
    converted_cells = convert_rows([(cells[index],) for _, cells in rows], [declared_type or ColumnType.INSTANT])
    for row, (cell,) in zip(rows, converted_cells, strict=True):
        row_number, cells = row
        value = cell.value if isinstance(cell, ParsedText) else cell
        if not declared_type and _is_number(cells[index]):  # 46085 is more likely Excel's day than Unix time
            value = None
        if isinstance(value, datetime):
            if not (value.tzinfo or declared_type or request.timezone == "UTC"):
                _reject_naive_timestamp(query, row_number, name)
            zone = get_zone(request.timezone) if isinstance(value, LocalDateTime) else value.tzinfo or UTC
            is_in_period = bounds["start"] <= value.replace(tzinfo=zone) < bounds["end"]
        elif isinstance(value, date):
            is_in_period = bounds["start_date"] <= value < bounds["end_date"]
        else:
            problem = "is blank" if is_blank(cells[index]) else "is not a date"
            raise DataError(
                table.find_ambiguities([row], query.setting_prefix).get(table.columns[index])
                or f"{query.path}, row {row_number}: `{name}` {problem}, so the row belongs to no period. "
                "Write a date such as 2026-03-04 there, or remove the row."
            )
        if is_in_period:
            yield row


def _is_number(cell: object) -> bool:
    return isinstance(cell.value if isinstance(cell, ParsedText) else cell, Number)
