"""The state that components read and update while a mail's templates run."""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING

from jinja2.runtime import Context
from markupsafe import Markup
from msgspec import Struct

from reports.models.columns import ColumnType
from reports.models.mail import Attachment
from reports.rendering.blocks import Block
from reports.rendering.charts.time_axis import TimeWindow
from reports.rendering.formatters import LocaleFormatter
from reports.rendering.html_parser import wrap_in_markers
from reports.rendering.macros import MailMacros
from reports.rendering.rows import TemplateRow
from reports.rendering.translation import Translator

if TYPE_CHECKING:  # those modules import this one
    from reports.rendering.components.tables.columns import ResolvedColumns
    from reports.rendering.components.tables.model import Table

RENDER_STATE_KEY = "render state"  # not an identifier, so no template can refer to it
# With the layout and the prose, this keeps a mail under the 102 KB at which Gmail clips it.
_MAX_COMPONENT_HTML_BYTES = 80_000


class LocaleContext(Struct, frozen=True, kw_only=True):
    """What the components share in all of a run's mails of one locale."""

    formatter: LocaleFormatter
    translations: Mapping[str, str]  # of the layout and the components, from `words.toml`
    translator: Translator  # of the report's own text
    colour: str
    macros: MailMacros
    windows: Mapping[str, TimeWindow]  # by dataset name; late rows and events have none
    # By a dataset's column names, and then by its name. Rows are plain dicts, so only their keys identify them.
    column_types: Mapping[tuple[str, ...], Mapping[str, Mapping[str, ColumnType]]]
    table_columns: dict[bytes, ResolvedColumns] = {}  # the cache of `get_columns`

    @property
    def is_format_1(self) -> bool:
        """Whether the templates were frozen in ledger format 1. All later sets have the phrase `previous`."""
        return "previous" not in self.translations

    def translate(self, text: str) -> str:
        return self.translator.translate(text)


class TableUsage(Struct, frozen=True):
    """A call of the `table` component."""

    table: Table
    block_index: int | None  # None in a text template
    is_truncated: bool
    is_in_document: bool


class RenderState(Struct):
    """What the components of one mail have produced so far."""

    locale_context: LocaleContext
    datasets: Mapping[str, Sequence[TemplateRow]] = {}  # including those of late rows
    blocks: list[Block] = []
    table_usages: list[TableUsage] = []  # only of truncated tables, unless `records_all_tables`
    records_all_tables: bool = False
    is_in_document: bool = False  # `document.html` is running
    images: list[Attachment] = []
    remaining_bytes: int = _MAX_COMPONENT_HTML_BYTES

    def find_column_types(self, rows: object, first_row: TemplateRow) -> Mapping[str, ColumnType]:
        """Return the column types of the dataset that `rows` are, or were selected from. Other rows have none."""
        candidates = self.locale_context.column_types.get(tuple(first_row), {})
        if len(candidates) == 1:
            return next(iter(candidates.values()))
        name = self._find_dataset_name(rows, first_row, candidates)
        return {} if name is None else candidates[name]

    def find_window(self, rows: Sequence[TemplateRow]) -> TimeWindow | None:
        """Return the window of the dataset that `rows` are, or were selected from. Other rows have none."""
        windows = self.locale_context.windows
        name = self._find_dataset_name(rows, rows[0] if rows else None, windows)
        return None if name is None else windows[name]

    def has_capacity_for(self, html: str) -> bool:
        return _count_utf8_bytes(html) <= self.remaining_bytes

    def add_block(self, block: Block, html: str) -> Markup:
        """Record `block`, and return its `html` between the markers that `parse_blocks` maps back to it."""
        self.blocks.append(block)
        self.remaining_bytes -= _count_utf8_bytes(html)
        return Markup(wrap_in_markers(len(self.blocks) - 1, html))

    def record_table(self, table: Table, *, has_block: bool, is_truncated: bool) -> None:
        """Record `table` for the planning of attachments. Call this before its block is added."""
        if is_truncated or self.records_all_tables:
            block_index = len(self.blocks) if has_block else None
            self.table_usages.append(TableUsage(table, block_index, is_truncated, self.is_in_document))

    def _find_dataset_name(self, rows: object, first_row: TemplateRow | None, names: Collection[str]) -> str | None:
        matches = chain(
            (name for name in names if self.datasets[name] is rows),
            (name for name in names if any(row is first_row for row in self.datasets[name])),
            (name for name in names if first_row in self.datasets[name]),  # `LazyRows` yields copies
        )
        return next(matches, None)


def get_render_state(context: Context) -> RenderState:
    state: RenderState | None = context.parent.get(RENDER_STATE_KEY)
    if state is None:
        raise ValueError("a macro that formats values must be imported `with context`")
    return state


def _count_utf8_bytes(text: str) -> int:
    return len(text if text.isascii() else text.encode(errors="replace"))
