"""The `AttachmentWriter` interface and its inputs."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from hashlib import sha256

from msgspec import Struct
from pydantic import SecretStr

from reports.models.columns import ColumnType
from reports.models.edition import Edition
from reports.models.mail import Attachment
from reports.models.serialization import encode_msgpack, to_serializable
from reports.rendering.blocks import Block, TableBlock
from reports.rendering.formatters import CellValue, LocaleFormatter
from reports.rendering.html_parser import parse_blocks
from reports.rendering.rows import TemplateRow
from reports.rendering.shared_rows import compute_once

_ID_COMPATIBLE_TYPES = (None, ColumnType.INTEGER, ColumnType.DECIMAL, ColumnType.FLOAT)


class TableContent(Struct, frozen=True, kw_only=True):
    """The rows of a dataset or of a truncated table."""

    columns: list[str]  # the only columns that may be written, in order; the rows can have others
    id_columns: list[str]  # identifiers, which are text even if their values are numbers
    rows: Sequence[TemplateRow]  # can be too large for memory: iterate over it, and do not copy it
    column_types: Mapping[str, ColumnType] = {}  # a column without a type is written by the classes of its values
    headings: Mapping[str, str] = {}  # by column name; a column without one is headed by its name

    def get_column_type(self, column: str) -> ColumnType | None:
        column_type = self.column_types.get(column)
        return ColumnType.ID if column in self.id_columns and column_type in _ID_COMPATIBLE_TYPES else column_type

    def iter_cell_rows(self, formatter: LocaleFormatter) -> Iterator[list[CellValue]]:
        """Yield the values to store for each row. Every writer uses this, so that all formats agree."""
        converters = [(column, formatter.get_cell_converter(self.get_column_type(column))) for column in self.columns]
        for row in self.rows:
            yield [
                value if type(value := row[column]) is str else convert_value(value)
                for column, convert_value in converters
            ]

    def compute_digest(self, formatter: LocaleFormatter) -> bytes:
        """Return a hash of the stored values. Shared rows are hashed once for all of a run's mails."""

        def hash_cells() -> bytes:
            digest = sha256()
            for cells in self.iter_cell_rows(formatter):
                digest.update(encode_msgpack(to_serializable(cells)))
            return digest.digest()

        typed_columns = ((column, self.get_column_type(column)) for column in self.columns)
        return compute_once(self.rows, ("digest", formatter, *typed_columns), hash_cells)


class DocumentContent(Struct, frozen=True, kw_only=True):
    """The report as a whole."""

    title: str
    subscriber_name: str
    html: str | None = None  # its markers index `blocks`; if it is None, `blocks` are the whole document
    blocks: list[Block]
    appendix: Sequence[TableBlock] = ()
    password: SecretStr | None = None

    def list_blocks(self) -> list[Block]:
        """Return the content without its styling."""
        blocks = self.blocks if self.html is None else parse_blocks(self.html, self.blocks, include_mail_only=False)
        return [*blocks, *self.appendix]


class Sheet(Struct, frozen=True, kw_only=True):
    name: str  # not yet sanitized or unique
    table: TableContent
    format_specs: Mapping[str, str] = {}  # by column name, as in the `table` component
    currency_columns: Collection[str] = ()  # these show the tenant's currency, unless they have a format spec
    total_columns: Collection[str] = ()
    total_label: str = ""


class WorkbookContent(Struct, frozen=True):
    """All of a report's datasets."""

    sheets: Sequence[Sheet]


type AttachmentContent = TableContent | DocumentContent | WorkbookContent


class AttachmentSpec[Content: AttachmentContent](Struct, frozen=True):
    """An attachment that has not been written yet."""

    stem: str  # the file name without its extension; not yet sanitized or unique
    format_name: str
    content: Content


class WriterContext(Struct, frozen=True, kw_only=True):
    """The frozen inputs that all of a run's mails in one locale share."""

    edition: Edition
    formatter: LocaleFormatter
    template_files: Mapping[str, str]


class AttachmentWriter[Content: AttachmentContent](ABC):
    """Writes the attachments of one format. An instance is reused for a run's mails in one locale.

    The bytes must depend only on the context and the arguments, never on the clock or on randomness: retries, copies
    and the console's view of a sent mail all write the attachment again. Use the period's end as a file's timestamp.
    """

    def __init__(self, context: WriterContext) -> None:
        self.context = context

    @abstractmethod
    def write_attachment(self, stem: str, content: Content) -> Attachment:
        """Return `content` as a file whose name is `stem` plus an extension. `stem` is sanitized and unique.

        Raise `RenderError` if the format cannot represent `content`.
        """
