"""Excel attachments. Each cell is written by its value's type, so text stays text and amounts stay numbers."""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain, count, islice
from typing import override

from core.errors import RenderError
from reports.attachments.base import AttachmentWriter, Sheet, TableContent, WorkbookContent
from reports.attachments.xlsx_package import CellStyle, SheetLayout, WorkbookPackage, get_column_letters
from reports.models.columns import ColumnType
from reports.models.mail import Attachment
from reports.models.numbers import EXACT_CONTEXT, count_approximate_places, get_scale
from reports.rendering.components.filters import sum_column
from reports.rendering.direction import get_text_direction
from reports.rendering.formatters import CellValue, LocaleFormatter
from reports.rendering.plain_values import format_plain

_MEDIA_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
_MAX_SHEET_ROW_COUNT = 1_048_574  # Excel's limit minus the headings and the totals; more rows go on further sheets
_MAX_IN_MEMORY_CELL_COUNT = 50_000  # the texts of a larger workbook are streamed
_MAX_TEXT_LENGTH = 32_767  # in UTF-16 code units
_MAX_DIGIT_COUNT = 15  # Excel rounds a number to this many significant digits
_MAX_EXACT_MAGNITUDE: int = 10**_MAX_DIGIT_COUNT
_MAX_DECIMAL_PLACES = 30  # Excel's limit in a number format
_FRACTIONAL_COLUMN_PLACES = 2
_EXCEL_EPOCH_YEAR = 1900
_SERIAL_DAY_ZERO = datetime(1899, 12, 30)  # noqa: DTZ001 (cells hold wall-clock times)
_ONE_DAY = timedelta(days=1)
_SAMPLE_ROW_COUNT = 100  # these rows decide each column's width and decimal places
_MAX_COLUMN_WIDTH = 60
_COLUMN_PADDING = 4
_FILTER_BUTTON_WIDTH = 2
_MAX_SHEET_NAME_LENGTH = 31
_DEFAULT_SHEET_NAME = "Sheet1"
_RESERVED_SHEET_NAME = "history"
_INVALID_SHEET_NAME_PATTERN = re.compile(r"[][:*?/\\\x00-\x1f\ufffe\uffff]")
_FORMATTED_ZERO_PATTERN = re.compile(r"(?P<prefix>\D*)0(?:\D(?P<fraction>0+))?(?P<suffix>\D*)")


class XlsxWriter(AttachmentWriter[TableContent | WorkbookContent]):
    @override
    def write_attachment(self, stem: str, content: TableContent | WorkbookContent) -> Attachment:
        file_name = f"{stem}.xlsx"
        is_workbook = isinstance(content, WorkbookContent)
        sheets = (
            content.sheets if isinstance(content, WorkbookContent) else [Sheet(name=_DEFAULT_SHEET_NAME, table=content)]
        )
        cell_count = sum(len(sheet.table.rows) * len(sheet.table.columns) for sheet in sheets)
        package = WorkbookPackage(shares_strings=cell_count <= _MAX_IN_MEMORY_CELL_COUNT)
        used_names = {_RESERVED_SHEET_NAME}
        for sheet in sheets:
            try:
                _SheetWriter(package, sheet, self.context.formatter).write_sheets(used_names)
            except RenderError as error:
                raise RenderError(f"{file_name}{f', sheet {sheet.name}' if is_workbook else ''}: {error}") from None
        xlsx = package.finish(title=stem, created_at=self.context.edition.period.end)
        return Attachment(name=file_name, media_type=_MEDIA_TYPE, content=xlsx)


class _SheetWriter:
    def __init__(self, package: WorkbookPackage, sheet: Sheet, formatter: LocaleFormatter) -> None:
        self._package, self._sheet, self._formatter = package, sheet, formatter
        cell_rows = sheet.table.iter_cell_rows(formatter)
        sample_rows = list(islice(cell_rows, _SAMPLE_ROW_COUNT))
        self._remaining_rows = chain(sample_rows, cell_rows)
        self._columns = [
            _ColumnWriter(package, sheet, index, [cells[index] for cells in sample_rows], formatter)
            for index in range(len(sheet.table.columns))
        ]

    def write_sheets(self, used_names: set[str]) -> None:
        """Add the table as one sheet, or as several if it is too long for one."""
        total_row_count = len(self._sheet.table.rows)
        for offset in range(0, total_row_count or 1, _MAX_SHEET_ROW_COUNT):
            row_count = min(_MAX_SHEET_ROW_COUNT, total_row_count - offset)
            layout = SheetLayout(
                name=_reserve_sheet_name(self._sheet.name, used_names),
                column_widths=[column.width for column in self._columns],
                filtered_row_count=row_count + 1,
                is_right_to_left=get_text_direction(self._formatter.locale) == "rtl",
            )
            self._package.add_sheet(layout, self._iter_rows(row_count, is_last=offset + row_count == total_row_count))

    def _iter_rows(self, row_count: int, *, is_last: bool) -> Iterator[str]:
        heading_style = self._package.get_style_index(CellStyle(is_heading=True))
        yield self._format_row(1, (column.format_text(column.heading, heading_style) for column in self._columns))
        for number, cells in enumerate(islice(self._remaining_rows, row_count), 2):
            yield self._format_row(number, map(_ColumnWriter.format_cell, self._columns, cells, strict=True))
        if is_last and self._sheet.total_columns:
            yield self._format_row(row_count + 2, (self._format_total(column, row_count) for column in self._columns))

    def _format_row(self, number: int, cell_ends: Iterable[str]) -> str:
        row_name = str(number)
        try:
            cells = [
                f'<c r="{column.letters}{row_name}" {cell_end}'
                for column, cell_end in zip(self._columns, cell_ends, strict=True)
                if cell_end
            ]
        except _TextTooLongError as error:
            raise RenderError(
                f"`{error}` in row {number:,} exceeds Excel's limit of {_MAX_TEXT_LENGTH:,} characters in a cell"
            ) from None
        return f'<row r="{row_name}">{"".join(cells)}</row>'

    def _format_total(self, column: _ColumnWriter, row_count: int) -> str:
        table = self._sheet.table
        if column.name not in self._sheet.total_columns:
            style_index = self._package.get_style_index(CellStyle(is_total=True))
            is_label = column is self._columns[0]
            return column.format_text(self._sheet.total_label, style_index) if is_label else f's="{style_index}"/>'
        try:
            total = sum_column(table.rows, column.name)
        except ValueError as error:
            raise RenderError(str(error)) from None
        # A formula follows the filter. It would miss the rows on other sheets, and numbers that are stored as text.
        has_formula = row_count == len(table.rows) and not column.has_text
        formula = f"<f>SUBTOTAL(109,{column.letters}2:{column.letters}{row_count + 1})</f>" if has_formula else ""
        return column.format_total(total, formula)


class _TextTooLongError(ValueError):
    """Its argument is the name of the column."""


class _ColumnWriter:
    """Its `format_*` methods return the end of a cell's XML, which follows the cell's reference."""

    def __init__(
        self,
        package: WorkbookPackage,
        sheet: Sheet,
        index: int,
        sample: Sequence[CellValue],
        formatter: LocaleFormatter,
    ) -> None:
        self._package = package
        self.name = name = sheet.table.columns[index]
        self.letters, self.heading, self.has_text = (
            get_column_letters(index),
            sheet.table.headings.get(name, name),
            False,
        )
        column_type = sheet.table.get_column_type(name)
        self._is_approximate = (
            column_type is ColumnType.FLOAT
            or (  # its numbers may be rounded to Excel's precision
                column_type is None and any(type(row[name]) is float for row in sheet.table.rows[:_SAMPLE_ROW_COUNT])
            )
        )
        sample_places = [get_scale(value) for value in sample if type(value) is Decimal]
        self._is_grouped = column_type is not ColumnType.INTEGER and bool(sample_places)
        self._min_places = min(max(sample_places, default=0), _FRACTIONAL_COLUMN_PLACES)
        self._fixed_places: int | None = None
        self._prefix = self._suffix = ""
        self._style_indexes: dict[int | str, int] = {}  # by the count of decimal places, or by a temporal pattern
        if format_spec := sheet.format_specs.get(name):
            self._apply_format_spec(format_spec, formatter)
        elif name in sheet.currency_columns:
            self._apply_format_spec("money", formatter)
            self._fixed_places = None  # as in the mail, an amount with more places is not rounded
        length = max(map(len, map(str, sample)), default=0) + len(self._prefix + self._suffix)
        length += _COLUMN_PADDING if name in sheet.total_columns else 0
        self.width = min(_MAX_COLUMN_WIDTH, max(length, len(self.heading) + _FILTER_BUTTON_WIDTH) + _COLUMN_PADDING)

    def format_cell(self, value: CellValue) -> str:
        """Return "" for NULL. A value that Excel cannot represent is written as text."""
        if isinstance(value, str):
            self.has_text |= bool(value)
            return self.format_text(value, 0)
        match value:
            case None:
                return ""
            case bool():
                return f't="b"><v>{value:d}</v></c>'
            case int() | Decimal() if self._is_representable(value):
                places = self._count_places(value)
                style_index = self._style_indexes.get(places) or self._add_style(places, self._build_pattern(places))
                return f's="{style_index}"><v>{value!s}</v></c>'
            case date() | time() | timedelta() if serial_and_pattern := _to_serial_number(value):
                serial_number, pattern = serial_and_pattern
                style_index = self._style_indexes.get(pattern) or self._add_style(pattern, pattern)
                return f's="{style_index}"><v>{serial_number}</v></c>'
        return self.format_cell(str(value) if isinstance(value, date) else format_plain(value))

    def format_text(self, text: str, style_index: int) -> str:
        if len(text) > _MAX_TEXT_LENGTH // 2 and len(text.encode("utf-16-le", "replace")) // 2 > _MAX_TEXT_LENGTH:
            raise _TextTooLongError(self.name)
        return f's="{style_index}" {self._package.format_text(text)}'

    def format_total(self, total: Decimal, formula: str) -> str:
        style = CellStyle(self._build_pattern(self._count_places(total)) if total.is_finite() else "0", is_total=True)
        style_index = self._package.get_style_index(style)
        if total.is_finite() and self._is_representable(total):
            return f's="{style_index}">{formula}<v>{total}</v></c>'
        return self.format_text(format_plain(total), style_index)

    def _apply_format_spec(self, format_spec: str, formatter: LocaleFormatter) -> None:
        """Take the decimal places and the currency sign from the text that the mail shows for zero."""
        format_name = format_spec.partition(":")[0]
        if format_name not in ("money", "number", "percent"):
            return
        self._is_grouped = True
        match = _FORMATTED_ZERO_PATTERN.fullmatch(formatter.get_value_formatter(format_spec)(0))
        if match and format_spec != "number":
            self._fixed_places = len(match["fraction"] or "")
            self._prefix, self._suffix = (text and f'"{text}"' for text in match.group("prefix", "suffix"))
        if format_name == "percent":
            self._prefix, self._suffix = "", "%"

    def _is_representable(self, number: int | Decimal) -> bool:
        if isinstance(number, int):
            return abs(number) < _MAX_EXACT_MAGNITUDE
        return -_MAX_DECIMAL_PLACES <= number.adjusted() < _MAX_DIGIT_COUNT and (
            self._is_approximate
            or len(str(number)) <= _MAX_DIGIT_COUNT  # several times faster than counting the significant digits
            or len(EXACT_CONTEXT.normalize(number).as_tuple().digits) <= _MAX_DIGIT_COUNT
        )

    def _count_places(self, number: int | Decimal) -> int:
        """Return the decimal places that the mail shows, padded to align with the column."""
        if self._fixed_places is not None:
            return self._fixed_places
        if isinstance(number, int):
            return self._min_places
        return max(count_approximate_places(number) if self._is_approximate else get_scale(number), self._min_places)

    def _build_pattern(self, places: int) -> str:
        digits = f"{'#,##0' if self._is_grouped else '0'}.{'0' * min(places, _MAX_DECIMAL_PLACES)}".removesuffix(".")
        return self._prefix + digits + self._suffix

    def _add_style(self, key: int | str, pattern: str) -> int:
        self._style_indexes[key] = self._package.get_style_index(CellStyle(pattern))
        return self._style_indexes[key]


def _to_serial_number(value: date | time | timedelta) -> tuple[float, str] | None:
    """Return Excel's count of days for `value` and its number format, or None if Excel cannot show it."""
    match value:
        case datetime() if value.year > _EXCEL_EPOCH_YEAR:
            return (value - _SERIAL_DAY_ZERO) / _ONE_DAY, "yyyy-mm-dd hh:mm:ss"
        case date() if value.year > _EXCEL_EPOCH_YEAR:
            return value.toordinal() - _SERIAL_DAY_ZERO.toordinal(), "yyyy-mm-dd"
        case time():
            return (datetime.combine(_SERIAL_DAY_ZERO, value, None) - _SERIAL_DAY_ZERO) / _ONE_DAY, "hh:mm:ss"
        case timedelta() if value.days >= 0:  # Excel shows a negative duration as ####
            return value / _ONE_DAY, "[h]:mm:ss"
    return None


def _reserve_sheet_name(name: str, used_names: set[str]) -> str:
    """Return a name that Excel accepts and that is not in `used_names`, to which it is added."""
    encoded_name = _INVALID_SHEET_NAME_PATTERN.sub(" ", name).encode("utf-16-le", "replace")
    suffixes = chain([""], (f" ({number})" for number in count(2)))
    while True:
        suffix = next(suffixes)
        stem = encoded_name[: 2 * (_MAX_SHEET_NAME_LENGTH - len(suffix))].decode("utf-16-le", "ignore").strip(" '")
        if (unique_name := (stem or _DEFAULT_SHEET_NAME) + suffix).casefold() not in used_names:
            used_names.add(unique_name.casefold())
            return unique_name
