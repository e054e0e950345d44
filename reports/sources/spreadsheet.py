"""Reading of the cells of CSV and Excel files. It tolerates harmless formatting and rejects corrupted ids."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import batched, islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from config.fields import read_text_file
from core.errors import DataError
from reports.models.identifiers import BlankCell, normalize_identifier
from reports.sources.base import ROW_BATCH_SIZE, Column, SourceRow, SourceTable, find_duplicate_name

MAX_SPREADSHEET_BYTES = 50_000_000
MAX_UNCOMPRESSED_WORKBOOK_BYTES = 200_000_000

_MAX_HEADER_ROW_NUMBER = 50
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_UNSUPPORTED_SUFFIXES = (".xls", ".ods", ".numbers")
_CSV_DELIMITERS = ",;\t|"
IDENTIFIER_COLUMNS = ("id", "owner", "tenant")
_COLUMN_ALIASES = {"e_mail": "email", "time_zone": "timezone"}

_ZERO_WIDTH_PATTERN = re.compile("[\u200b\u2060\ufeff]")
_ZERO_FRACTION_PATTERN = re.compile(r"(\d{1,15})[.,]0+")
_GROUPED_DIGITS_PATTERN = re.compile(
    r"[1-9]\d{0,2}(?:([.,'\u2019\s])\d{3}(?:\1\d{3})*|(?:,\d\d)+,\d{3})(?:(?!\1)[.,]00?)?"
)
_SCIENTIFIC_NOTATION_PATTERN = re.compile(r"\d[.,]\d+E\+?\d+|\dE\+\d+", re.IGNORECASE)
# #N/A, #REF! and similar, including their European translations.
FORMULA_ERROR_PATTERN = re.compile(r"#(?:N/?[ADV]|[A-ZÀ-Ý¡¿/0]+[!?])")

type _NumberedRows = Iterator[tuple[int, Sequence[Any]]]


def read_spreadsheet(path: Path, header_columns: Collection[str]) -> SourceTable:
    """Return the rows of `read_numbered_rows` as a table, with all text left as text."""
    column_names, numbered_rows = read_numbered_rows(path, header_columns, IDENTIFIER_COLUMNS)
    rows = (cells for _, cells in numbered_rows)
    return SourceTable(
        path=path,
        schema=list(map(Column, column_names)),
        batches=map(list, batched(rows, ROW_BATCH_SIZE, strict=False)),
    )


def read_numbered_rows(
    path: Path, header_columns: Collection[str], identifier_columns: Collection[str], *, keep_errors: bool = False
) -> tuple[list[str], Iterator[tuple[int, SourceRow]]]:
    """Return the column names and the rows below the header, which is the first row that has all `header_columns`.

    A formula's error, such as #N/A, is blank unless `keep_errors`.
    Raise `DataError` if the file is missing, too large or malformed, and `ProjectError` if it is not UTF-8.
    """
    is_workbook = path.suffix.lower() in _WORKBOOK_SUFFIXES
    candidates = _iter_table_candidates(path)
    matches = ((header, rows) for rows in candidates if (header := _find_header(rows, header_columns)))
    # The first delimiter that fits is right, but a second worksheet that fits is ambiguous.
    tables = list(matches if is_workbook else islice(matches, 1))
    if not tables:
        hints = (
            f" In settings, write `{name}` as `{normalized_name}`."
            for name in header_columns
            if (normalized_name := _normalize_column_name(name)) != name
        )
        raise DataError(
            f"{path} has no header with the columns {', '.join(header_columns)} "
            f"in its first {_MAX_HEADER_ROW_NUMBER} rows.{''.join(hints)}"
        )
    if len(tables) > 1:
        raise DataError(f"{path} has {len(tables)} sheets with these columns. Keep one, and delete or hide the others.")

    [(header, raw_rows)] = tables
    column_names = list(filter(None, header))
    if duplicate := find_duplicate_name(column_names):
        raise DataError(f"{path} has two columns called `{duplicate}`. Remove or rename one.")
    return column_names, _parse_rows(
        path, header, raw_rows, identifier_columns, reject_extra_cells=not is_workbook, keep_errors=keep_errors
    )


def find_header_columns(path: Path) -> list[str]:
    """Return the names in the header of a file whose columns are unknown: the first of the widest rows of names.

    Raise `DataError` if there is none, and otherwise as `read_numbered_rows` does.
    """
    header: list[str] = []
    for rows in _iter_table_candidates(path):
        with suppress(DataError):  # the file is malformed only with this delimiter
            for _, cells in islice(rows, _MAX_HEADER_ROW_NUMBER):
                names = list(filter(None, map(_normalize_column_name, cells)))
                if len(names) > len(header) and all(map(str.isidentifier, names)):
                    header = names
    if not header:
        raise DataError(f"{path} has no header of column names in its first {_MAX_HEADER_ROW_NUMBER} rows.")
    return header


def check_size(path: Path, size: int, *, limit: int, unit: str) -> None:
    if size > limit:
        raise DataError(f"{path} has {size:,} {unit}, and the limit is {limit:,}. Use a .sql query for so many.")


def _iter_table_candidates(path: Path) -> Iterator[_NumberedRows]:
    """Return the rows of each worksheet, or those of a CSV file as parsed with each delimiter."""
    try:
        check_size(path, path.stat().st_size, limit=MAX_SPREADSHEET_BYTES, unit="bytes")
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}.") from error
    if path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        raise DataError(f"{path} is in a format that is not read. Save it as .xlsx or as CSV.")
    return _iter_worksheets(path) if path.suffix.lower() in _WORKBOOK_SUFFIXES else _iter_delimiter_candidates(path)


def _iter_delimiter_candidates(path: Path) -> Iterator[_NumberedRows]:
    """Return the rows of a CSV file as parsed with each supported delimiter."""
    text = _ZERO_WIDTH_PATTERN.sub("", read_text_file(path))

    def iter_rows(delimiter: str) -> _NumberedRows:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            for row_number, cells in enumerate(reader, 1):
                if any("\n" in cell and "@" in cell and delimiter in cell for cell in cells):
                    raise csv.Error("a quote is not closed, so the rows after it have run together")
                yield row_number, cells
        except csv.Error as error:
            raise DataError(f"{path}, line {reader.line_num}: {error}.") from error

    return map(iter_rows, _CSV_DELIMITERS)


def _iter_worksheets(path: Path) -> Iterator[_NumberedRows]:
    """Yield the rows of each visible worksheet."""
    from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

    try:
        with ZipFile(path) as archive:
            uncompressed_size = sum(entry.file_size for entry in archive.infolist())
        check_size(path, uncompressed_size, limit=MAX_UNCOMPRESSED_WORKBOOK_BYTES, unit="bytes unpacked")
        with CalamineWorkbook.from_path(path) as workbook:
            for metadata in workbook.sheets_metadata:
                if metadata.visible == SheetVisibleEnum.Visible:
                    worksheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=False)
                    raw_rows = worksheet.to_python(skip_empty_area=False, preserve_errors=True)
                    rows = ([str(cell) if isinstance(cell, CellError) else cell for cell in row] for row in raw_rows)
                    yield enumerate(rows, 1)
    except (BadZipFile, CalamineError, OSError) as error:
        raise DataError(f"{path} is not an Excel workbook, or it has a password: {error}.") from error


def _find_header(rows: _NumberedRows, header_columns: Collection[str]) -> list[str] | None:
    """Consume `rows` up to and including the header, and return its normalized names, or None if there is none."""
    candidates = (list(map(_normalize_column_name, cells)) for _, cells in islice(rows, _MAX_HEADER_ROW_NUMBER))
    return next((names for names in candidates if set(names).issuperset(header_columns)), None)


def _normalize_column_name(cell: object) -> str:
    name = re.sub(r"[\s-]+", "_", str(cell).strip().lower())
    return _COLUMN_ALIASES.get(name, name)


def _parse_rows(
    path: Path,
    header: list[str],
    rows: _NumberedRows,
    identifier_columns: Collection[str],
    *,
    reject_extra_cells: bool,
    keep_errors: bool,
) -> Iterator[tuple[int, SourceRow]]:
    """Yield the row number and the cells of the named columns, skipping blank rows and repeated headers.

    In a CSV file, a cell beyond the header means that a value was split at a delimiter: see `reject_extra_cells`.
    """
    width = len(header)
    is_identifier_by_index = {index: name in identifier_columns for index, name in enumerate(header) if name}
    first_index = min(is_identifier_by_index)
    for row_number, raw_cells in rows:
        cells = [cell.strip() if isinstance(cell, str) else cell for cell in raw_cells]
        cells += [""] * (width - len(cells))
        if reject_extra_cells and any(cells[width:]):
            raise DataError(
                f"{path}, row {row_number} has more cells than the header. Put quotes around any with a comma."
            )
        is_repeated_header = (
            _normalize_column_name(cells[first_index]) == header[first_index]  # avoids normalizing every cell
            and list(map(_normalize_column_name, cells[:width])) == header
        )
        if is_repeated_header or all(_parse_value_cell(cells[index]) == "" for index in is_identifier_by_index):
            continue
        try:
            yield (
                row_number,
                tuple(
                    _parse_identifier_cell(cells[index], row_number)
                    if is_identifier
                    else _parse_value_cell(cells[index], keep_errors=keep_errors)
                    for index, is_identifier in is_identifier_by_index.items()
                ),
            )
        except ValueError as error:
            raise DataError(
                f"{path}, row {row_number}: {error}. "
                "Format the column as text, and enter its ids again in plain digits."
            ) from None


def _parse_identifier_cell(cell: object, row_number: int) -> str:
    """Return the id as text. Raise `ValueError` if a spreadsheet has changed it so that it would match no rows."""
    if not isinstance(cell, str):
        if type(cell) not in (int, float):
            raise ValueError(f"the id {cell} has been turned into a date or a truth value")
        return normalize_identifier(cell)
    if _SCIENTIFIC_NOTATION_PATTERN.fullmatch(cell):
        raise ValueError(f"the id {cell} has been rounded by a spreadsheet")
    if _GROUPED_DIGITS_PATTERN.fullmatch(cell):
        raise ValueError(f"the id {cell} may be a number with thousands separators, or may not")
    if FORMULA_ERROR_PATTERN.fullmatch(cell):
        raise ValueError(f"the id {cell} is the error of a formula")
    if cell.isdecimal() and not cell.isascii():
        raise ValueError(f"the id {cell} is not in the digits 0 to 9")
    if match := _ZERO_FRACTION_PATTERN.fullmatch(cell):
        return match[1]
    return cell or BlankCell.from_row_number(row_number)


def _parse_value_cell(cell: object, *, keep_errors: bool = False) -> object:
    if isinstance(cell, str):
        return "" if not keep_errors and FORMULA_ERROR_PATTERN.fullmatch(cell) else cell
    # The shortest representation has the digits that Excel shows; `int(1e23)` would add others.
    return int(Decimal(repr(cell))) if isinstance(cell, float) and cell.is_integer() else cell
