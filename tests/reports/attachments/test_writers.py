"""The attachment writers and their registry."""

import io
import re
import subprocess
import sys
import zipfile
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from core.errors import RenderError
from reports.attachments.base import DocumentContent, TableContent, WriterContext
from reports.attachments.registry import DOCUMENT_FORMATS, TABLE_FORMATS, get_attachment_format
from reports.models.edition import Edition
from reports.models.period import Period
from reports.rendering.blocks import ParagraphBlock
from reports.rendering.formatters import LocaleFormatter
from tests.reports.helpers import parse_csv_attachment, parse_xlsx_attachment
from tests.support.project import REPOSITORY_ROOT

NOON_UTC = datetime(2026, 3, 1, 12, tzinfo=UTC)
TOKYO_FORMATTER = LocaleFormatter(locale="en", currency=None, timezone="Asia/Tokyo")
EDITION = Edition(
    report="shipments",
    number=1,
    tenant={"name": "Acme", "colour": "#112233", "csv_delimiter": ",", "csv_decimal": "."},
    period=Period(
        label="2026-03-01",
        start=NOON_UTC,
        end=NOON_UTC,
        start_date=NOON_UTC.date(),
        end_date=NOON_UTC.date(),
        due=NOON_UTC,
    ),
    period_timezone="Asia/Tokyo",
    sender="reports@acme.test",
    reply_to=None,
    subscriber_columns=[],
    columns={},
    shared={},
)


def write_attachment(format_name, content):
    attachment_format = get_attachment_format(format_name)
    context = WriterContext(edition=EDITION, formatter=TOKYO_FORMATTER, template_files={})
    return attachment_format.load_writer_class()(context).write_attachment("stem", content)


def write_column(format_name, values):
    content = TableContent(columns=["value"], id_columns=[], rows=[{"value": value} for value in values])
    return write_attachment(format_name, content).content


def get_column_values(rows):
    return [value for [value] in rows[1:]]


@pytest.mark.parametrize("format_name", [*TABLE_FORMATS, *DOCUMENT_FORMATS])
def test_every_writer_returns_repeatable_bytes_named_after_stem(format_name):
    if format_name in TABLE_FORMATS:
        content = TableContent(columns=["value"], id_columns=[], rows=[{"value": 1}])
    else:
        content = DocumentContent(title="Title", subscriber_name="Ann", blocks=[ParagraphBlock("Text")])
    attachment = write_attachment(format_name, content)
    assert attachment.name.startswith("stem.")
    assert attachment.content
    assert write_attachment(format_name, content) == attachment


def test_importing_renderer_loads_no_writer_or_heavy_library():
    script = "import sys, reports.rendering.renderer; print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=REPOSITORY_ROOT, text=True)
    writer_modules = {
        attachment_format.writer_path.partition(":")[0]
        for attachment_format in (TABLE_FORMATS | DOCUMENT_FORMATS).values()
    }
    assert set(output.split()) & {*writer_modules, "typst", "uharfbuzz", "pypdf", "PIL", "wcwidth"} == set()


def test_durations_and_bytes_are_consistent_across_formats():
    long_duration = timedelta(hours=27, minutes=45)
    values = [long_duration, timedelta(minutes=-5), b"\x01\xff"]
    assert list(map(TOKYO_FORMATTER.format_by_type, values)) == ["27:45:00", "-0:05:00", "01ff"]
    assert get_column_values(parse_csv_attachment(write_column("csv", values))) == ["27:45:00", "'-0:05:00", "01ff"]
    assert get_column_values(parse_xlsx_attachment(write_column("xlsx", values))) == [long_duration, "-0:05:00", "01ff"]


def test_csv_has_one_bom_and_escapes_formulas_but_not_numbers():
    values_and_expected_cells = [
        ("=1+1", "'=1+1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        (" +cmd", "' +cmd"),
        ("-2+3", "'-2+3"),
        ("-12.50", "-12.50"),
        (Decimal("-12.50"), "-12.50"),
        (1e-7, "0.0000001"),
        ('a,"b"\nc', 'a,"b"\nc'),
        (NOON_UTC, "2026-03-01 21:00:00"),
    ]
    content = write_column("csv", [value for value, _ in values_and_expected_cells])
    assert content.startswith(b"\xef\xbb\xbfvalue\r\n")
    assert content.count(b"\xef\xbb\xbf") == 1
    assert get_column_values(parse_csv_attachment(content)) == [cell for _, cell in values_and_expected_cells]


@pytest.mark.parametrize("max_in_memory_cell_count", [0, 1000])
def test_xlsx_preserves_text_and_number_types(monkeypatch, max_in_memory_cell_count):
    monkeypatch.setattr("reports.attachments.xlsx_writer._MAX_IN_MEMORY_CELL_COUNT", max_in_memory_cell_count)
    texts = ["00501", "=1+1", "https://x.test", "<r><t>x</t></r>"]
    content = write_column("xlsx", [*texts, 1234567890123456789, Decimal("-12.50"), 7, NOON_UTC])
    local_time = NOON_UTC.replace(hour=21, tzinfo=None)
    assert get_column_values(parse_xlsx_attachment(content)) == [*texts, "1234567890123456789", -12.5, 7, local_time]
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        assert b"<f>" not in archive.read("xl/worksheets/sheet1.xml")


@pytest.mark.parametrize("text", ["a_x0041_b", "a\r\nb\x01", "part_x0041\r\nnext"])
def test_xlsx_preserves_text_that_resembles_its_escape_sequences(text):
    with zipfile.ZipFile(io.BytesIO(write_column("xlsx", [text]))) as archive:
        [_, stored_text] = re.findall(r"<t [^>]*>([^<]*)", archive.read("xl/sharedStrings.xml").decode())
    assert re.sub(r"_x([0-9A-Fa-f]{4})_", lambda match: chr(int(match[1], 16)), stored_text) == text


def test_xlsx_continues_on_second_sheet_after_row_limit(monkeypatch):
    monkeypatch.setattr("reports.attachments.xlsx_writer._MAX_SHEET_ROW_COUNT", 2)
    content = write_column("xlsx", [1, 2, 987])
    assert get_column_values(parse_xlsx_attachment(content)) == [1, 2]
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        assert b"<v>987</v>" in archive.read("xl/worksheets/sheet2.xml")


@pytest.mark.parametrize("text", ["x" * 40_000, "📦" * 20_000], ids=["letters", "emoji, which Excel counts twice"])
def test_xlsx_rejects_oversized_cell_instead_of_truncating(text):
    with pytest.raises(RenderError, match=r"stem\.xlsx: `value` in row 2 .*32,767"):
        write_column("xlsx", [text])
