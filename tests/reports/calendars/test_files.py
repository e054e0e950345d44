"""Holiday files and period files, as people save them."""

from datetime import date

import pytest
import xlsxwriter

from config.fields import InputFormat
from core.errors import DataError
from reports.calendars.files import ListedPeriod, read_holiday_file, read_period_file

PERIODS = (
    ListedPeriod("2026-P01", date(2026, 2, 1), date(2026, 3, 1)),
    ListedPeriod("2026-P02", date(2026, 3, 1), date(2026, 3, 29)),
)


def write_file(tmp_path, text):
    path = tmp_path / "calendar.csv"
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    "text",
    [
        "label,start,end\n2026-P01,2026-02-01,2026-02-28\n2026-P02,2026-03-01,2026-03-28\n",
        "label,start,end\n2026-P02,2026-03-01,2026-03-29\n2026-P01,2026-02-01,2026-03-01\n",
        "\ufeffFY26\n\nLabel;Start;End;Weeks\n2026-P01;01.02.2026;28.02.2026;4\n;;;\n2026-P02;1.3.2026;28.3.2026\n",
        "label,start,end\n2026-P01,2/1/2026,2/28/2026\n2026-P02,3/1/2026,3/28/2026 23:59:59\n",
        "label,start,end\n2026-P01,46054,46081\n2026-P02,46082,2026-03-28\n",
    ],
)
def test_period_file_is_read_in_any_spelling(tmp_path, text):
    assert read_period_file(write_file(tmp_path, text), None) == PERIODS


def test_workbook_with_date_cells_and_numeric_labels(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "fiscal.xlsx", {"default_date_format": "d-mmm-yy"}) as workbook:
        worksheet = workbook.add_worksheet()
        worksheet.write_row(0, 0, ["Label", "Start", "End"])
        worksheet.write_row(1, 0, [202601, date(2026, 2, 1), date(2026, 2, 28)])
    assert read_period_file(path, None) == (ListedPeriod("FY202601", date(2026, 2, 1), date(2026, 3, 1)),)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("", "lists no period"),
        ("P1,2026-02-01,2026-02-28\nP2,2026-03-02,2026-03-28", "row 3: P2 starts on 2026-03-02, but .* 2026-03-01"),
        ("P1,2026-02-01,2026-02-28\nP2,2026-02-20,2026-03-28", "row 3: P2 starts on 2026-02-20"),
        ("P1,2026-02-01,2026-02-28\np1,2026-03-01,2026-03-28", "row 3: the label p1 is also in row 2"),
        ("P1,2026-02-01,2026-01-28", "row 2: `end` .* is not after `start`"),
        ("P1,2026-02-01,", "row 2: `end` is blank"),
        ("P1,2026,2026-02-28", "row 2: `start` is '2026', which is not a valid date"),
        ("P1,46053.92,2026-02-28", "row 2: `start` is '46053.92', which is not a valid date"),
        ("P1,2026-01-31 22:00,2026-02-28", "row 2: `start` .* not a valid date"),
        ("February,2026-02-01,2026-02-28", "row 2: 'February' cannot be a label"),
        ("event:1,2026-02-01,2026-02-28", "cannot be a label"),
    ],
)
def test_invalid_period_file_names_the_row(tmp_path, rows, message):
    with pytest.raises(DataError, match=message):
        read_period_file(write_file(tmp_path, f"label,start,end\n{rows}\n"), None)


def test_ambiguous_holiday_needs_date_order(tmp_path):
    path = write_file(tmp_path, "date,tenant\n04/07/2026,\n05/07/2026,acme\n")
    with pytest.raises(DataError, match=r'row 2: `date` .* Set `date_order` to "DMY" or "MDY"'):
        read_holiday_file(path, None)
    assert read_holiday_file(path, InputFormat.DAY_FIRST) == {"": {date(2026, 7, 4)}, "acme": {date(2026, 7, 5)}}
