"""The attachment formats. A writer, with its library, is imported only when a mail uses its format.

Format names are a released interface: they are the values of `attach` in `report.toml`, and editions store them.
"""

from dataclasses import dataclass
from importlib.util import find_spec
from math import inf
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from core.errors import RenderError

if TYPE_CHECKING:  # these modules import this one
    from reports.attachments.base import AttachmentWriter
    from reports.models.edition import Edition


@dataclass(frozen=True, kw_only=True)
class AttachmentFormat:
    writer_path: str  # "module:Class"
    slow_row_count: float = inf  # from this many rows, a file takes long enough to stall a worker's connections
    optional_module: str | None = None  # a library that only the package extra of the format's name installs

    @property
    def is_installed(self) -> bool:
        return self.optional_module is None or find_spec(self.optional_module) is not None

    def load_writer_class(self) -> type[AttachmentWriter[Any]]:
        writer_class: type[AttachmentWriter[Any]] = resolve_name(self.writer_path)
        return writer_class


# For a dataset's `attach`. The writers take `TableContent`.
TABLE_FORMATS = {
    "csv": AttachmentFormat(writer_path="reports.attachments.csv_writer:CsvWriter"),
    "xlsx": AttachmentFormat(writer_path="reports.attachments.xlsx_writer:XlsxWriter", slow_row_count=30),
}
# For a report's `attach`. The writers take `DocumentContent`.
DOCUMENT_FORMATS = {
    "pdf": AttachmentFormat(
        writer_path="reports.attachments.pdf_writer:PdfWriter",
        slow_row_count=0,
        optional_module="uharfbuzz",
    ),
}
PDF_FORMAT_NAME = "pdf"
WORKBOOK_FORMAT_NAME = "xlsx"  # in a report's `attach`, its writer takes `WorkbookContent`
REPORT_FORMAT_NAMES = (*DOCUMENT_FORMATS, WORKBOOK_FORMAT_NAME)
TYPST_TEMPLATE = "report.typ"  # replaces the built-in layout of a PDF
OVERFLOW_FORMAT_NAME = "csv"  # of the file that holds all rows of a truncated table


def get_attachment_format(name: str) -> AttachmentFormat:
    """Return the format `name`. Raise `RenderError` if it is unknown, as in an edition that a newer release froze."""
    if attachment_format := TABLE_FORMATS.get(name) or DOCUMENT_FORMATS.get(name):
        return attachment_format
    raise RenderError(f"This release lacks the attachment format {name!r}. Upgrade every worker, then replay.")


def list_formats(edition: Edition) -> list[str]:
    """Return the names of the formats that the edition attaches, for the report or for a dataset."""
    report_flags = {PDF_FORMAT_NAME: edition.pdf, WORKBOOK_FORMAT_NAME: edition.workbook}
    dataset_formats = (name for display in edition.displays.values() for name in display.attach)
    return list(dict.fromkeys((*(name for name, is_set in report_flags.items() if is_set), *dataset_formats)))


def compute_slow_row_count(edition: Edition) -> float:
    """Return how many rows of their own make a subscriber's mail slow to render. With 0 or less, every mail is."""
    formats = TABLE_FORMATS | DOCUMENT_FORMATS
    row_count = min((formats[name].slow_row_count for name in list_formats(edition) if name in formats), default=inf)
    return row_count - sum(map(len, edition.shared.values()))
