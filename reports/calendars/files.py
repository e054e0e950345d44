"""Reading of a holiday file or a period file, as a spreadsheet saves it."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from itertools import pairwise
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from config.fields import InputFormat
from core.datetimes import SUPPORTED_YEARS
from core.errors import DataError
from reports.models.identifiers import is_blank
from reports.models.period import EVENT_LABEL_PREFIX, is_period_name
from reports.sources.files.input_formats import ColumnReading, convert_serial_date, infer_column
from reports.sources.spreadsheet import read_numbered_rows

ALL_TENANTS = ""  # the key of the holidays whose row names no tenant

_MAX_LABEL_LENGTH = 40
_END_OF_DAY = time(23, 59)

type _NumberedRecord = tuple[int, dict[str, Any]]  # a row's number, and its cells by column name


class ListedPeriod(Struct, frozen=True, array_like=True):
    """A row of a period file. The order of the fields is a stored format."""

    label: str
    start_date: date
    end_date: date  # the first day of the next period


def read_holiday_file(path: Path, date_order: InputFormat | None) -> dict[str, set[date]]:
    """Return the file's dates by tenant id, or under `ALL_TENANTS`. Raise `DataError` or `ProjectError` if invalid."""
    dates_by_tenant = defaultdict(set)
    for _, record in _read_records(path, ("date",), date_columns=("date",), date_order=date_order):
        tenant_id = record.get("tenant")
        dates_by_tenant[ALL_TENANTS if is_blank(tenant_id) else str(tenant_id)].add(record["date"])
    return dict(dates_by_tenant)


def read_period_file(path: Path, date_order: InputFormat | None) -> tuple[ListedPeriod, ...]:
    """Return the file's periods in order. Raise `DataError` or `ProjectError` unless they are valid and contiguous.

    `end` is each period's last day, unless the second period starts on the first one's `end`.
    """
    records = _read_records(path, ("label", "start", "end"), date_columns=("start", "end"), date_order=date_order)
    if not records:
        raise DataError(f"{path} lists no period.")
    records.sort(key=lambda numbered_record: numbered_record[1]["start"])
    is_end_exclusive = len(records) > 1 and records[0][1]["end"] == records[1][1]["start"]
    end_offset = timedelta(days=0 if is_end_exclusive else 1)

    periods: dict[int, ListedPeriod] = {}  # by row number
    row_numbers_by_label: dict[str, int] = {}
    for row_number, record in records:
        location = f"{path}, row {row_number}"
        period = ListedPeriod(_parse_label(record["label"], location), record["start"], record["end"])
        period = periods[row_number] = structs.replace(period, end_date=period.end_date + end_offset)
        if period.end_date <= period.start_date:
            raise DataError(f"{location}: `end` ({record['end']}) is not after `start` ({record['start']}).")
        if (first_row_number := row_numbers_by_label.setdefault(period.label.casefold(), row_number)) != row_number:
            raise DataError(
                f"{location}: the label {period.label} is also in row {first_row_number}. "
                "Make each label unique by including the year, as in 2026-P01."
            )
    for (_, previous), (row_number, period) in pairwise(periods.items()):
        if period.start_date != previous.end_date:
            raise DataError(
                f"{path}, row {row_number}: {period.label} starts on {period.start_date}, but the period after "
                f"{previous.label} must start on {previous.end_date}. Periods may have no gap and no overlap."
            )
    return tuple(periods.values())


def _read_records(
    path: Path, header_columns: Sequence[str], *, date_columns: Sequence[str], date_order: InputFormat | None
) -> list[_NumberedRecord]:
    """Return the file's rows, with a `date` in each of `date_columns`. One order of day and month must fit all."""
    column_names, rows = read_numbered_rows(path, header_columns, ("tenant",), keep_errors=True)
    records = [(row_number, dict(zip(column_names, cells, strict=True))) for row_number, cells in rows]
    texts = {record[name] for _, record in records for name in date_columns if isinstance(record[name], str)}
    reading = infer_column(texts, date_order, has_declared_type=True)
    for row_number, record in records:
        for name in date_columns:
            record[name] = _parse_date(record[name], reading, f"{path}, row {row_number}: `{name}`")
    return records


def _parse_date(cell: Any, reading: ColumnReading, location: str) -> date:
    if formats := [name for name in reading.ambiguous_formats.get(cell, ()) if name.isupper()]:
        choices = " or ".join(f'"{name}"' for name in formats)
        raise DataError(
            f"{location} is {cell!r}, whose order of day and month is not certain. "
            f"Set `date_order` to {choices}, or write the dates like 2026-03-04."
        )
    value = reading.values.get(cell, cell)
    value = convert_serial_date(value) or value
    if isinstance(value, datetime):  # any other time of day suggests a conversion between zones
        value = value.date() if not time() < value.time() < _END_OF_DAY else None
    if not isinstance(value, date) or value.year not in SUPPORTED_YEARS:
        problem = "is blank" if is_blank(cell) else f"is {str(cell)!r}, which is not a valid date"
        raise DataError(f"{location} {problem}. Write a date such as 2026-03-04 there, or remove the row.")
    return value


def _parse_label(cell: object, location: str) -> str:
    """Return the label in `cell`. One that could be taken for a calendar label, such as 2026-01, gets the prefix FY."""
    if isinstance(cell, date):
        raise DataError(f"{location}: the label has been turned into a date. Format the column as text.")
    text = " ".join(str(cell).split())
    label = text if is_period_name(text) else f"FY{text}"
    if not is_period_name(label) or len(label) > _MAX_LABEL_LENGTH or text.lower().startswith(EVENT_LABEL_PREFIX):
        raise DataError(
            f"{location}: {text!r} cannot be a label. It needs a digit, at most {_MAX_LABEL_LENGTH} characters, "
            f"and neither `..` nor `{EVENT_LABEL_PREFIX}`. Write it like 2026-P01."
        )
    return label
