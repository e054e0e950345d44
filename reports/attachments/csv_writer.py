"""CSV attachments that Excel opens correctly, and in which no text is evaluated as a formula."""

import csv
import io
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from decimal import Decimal
from itertools import batched, chain
from typing import Any, override
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from reports.attachments.base import AttachmentWriter, TableContent
from reports.models.mail import Attachment
from reports.rendering.plain_values import format_plain

_MAX_UNCOMPRESSED_BYTES = 2_000_000
_BATCH_SIZE = 500
_FORMULA_START_PATTERN = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER_PATTERN = re.compile(r"[+-]?\d+(?:[.,]\d+)?")


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate. A number such as -12.50 is unchanged."""
    return f"'{text}" if _FORMULA_START_PATTERN.match(text) and not _NUMBER_PATTERN.fullmatch(text) else text


class CsvWriter(AttachmentWriter[TableContent]):
    """Uses the tenant's delimiter and decimal mark. A large file is compressed into a ZIP archive."""

    @override
    def write_attachment(self, stem: str, content: TableContent) -> Attachment:
        chunks = _encode_rows(self._iter_rows(content), self.context.edition.tenant["csv_delimiter"])
        encoded_csv = BOM_UTF8
        for chunk in chunks:
            encoded_csv += chunk
            if len(encoded_csv) > _MAX_UNCOMPRESSED_BYTES:
                archive = _create_zip(f"{stem}.csv", chain([encoded_csv], chunks))
                return Attachment(name=f"{stem}.zip", media_type="application/zip", content=archive)
        return Attachment(name=f"{stem}.csv", media_type="text/csv; charset=utf-8", content=encoded_csv)

    def _iter_rows(self, content: TableContent) -> Iterator[list[object]]:
        yield [escape_formula(content.headings.get(column, column)) for column in content.columns]
        decimal_mark = self.context.edition.tenant["csv_decimal"]
        # The csv module writes the remaining classes correctly: None, booleans, integers, dates and times.
        formatters_by_class: dict[type, Callable[[Any], str]] = {
            str: escape_formula,
            Decimal: lambda number: format(number, "f").replace(".", decimal_mark),
            timedelta: lambda duration: escape_formula(format_plain(duration)),
        }
        for cells in content.iter_cell_rows(self.context.formatter):
            yield [
                format_cell(cell) if (format_cell := formatters_by_class.get(type(cell))) else cell for cell in cells
            ]


def _encode_rows(rows: Iterable[list[object]], delimiter: str) -> Iterator[bytes]:
    for batch in batched(rows, _BATCH_SIZE, strict=False):
        buffer = io.StringIO(newline="")
        csv.writer(buffer, delimiter=delimiter).writerows(batch)
        yield buffer.getvalue().encode(errors="replace")


def _create_zip(file_name: str, chunks: Iterable[bytes]) -> bytes:
    buffer = io.BytesIO()
    entry = ZipInfo(file_name)  # has a fixed timestamp, so the bytes are repeatable
    entry.compress_type = ZIP_DEFLATED
    with ZipFile(buffer, "w") as archive, archive.open(entry, "w") as entry_file:
        entry_file.writelines(chunks)
    return buffer.getvalue()
