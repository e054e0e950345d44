"""A table's rows and columns, and their layout as a block for a given number of visible rows."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from functools import partial
from itertools import chain

from markupsafe import Markup
from msgspec import Struct

from reports.models.columns import ColumnType
from reports.rendering.blocks import TableBlock
from reports.rendering.components.cells import find_struck_texts, remove_markers, to_plain_text
from reports.rendering.components.filters import sum_column
from reports.rendering.components.tables.groups import GroupSummary, select_leading_rows, summarize_groups
from reports.rendering.components.tables.rules import RowRule
from reports.rendering.context import RenderState
from reports.rendering.formatters import ValueFormatter
from reports.rendering.rows import LazyRows, TemplateRow
from reports.rendering.shared_rows import SharedRows, compute_once

_GROUP_KEY_SEPARATOR = " \N{MIDDLE DOT} "
_BLANK_GROUP_KEY = "\N{EN DASH}"


class TableColumn(Struct, frozen=True, kw_only=True):
    name: str
    heading: str
    format_spec: str | None
    format_value: ValueFormatter | None  # None selects the default format of the column's type
    is_numeric: bool
    has_total: bool
    # The keys of both mappings are formatted cells.
    labels: Mapping[str, str] | None = None
    badge_tones: Mapping[str, str] | None = None
    get_url: RowRule | None = None
    get_highlight_tone: RowRule | None = None

    @property
    def has_labels(self) -> bool:
        """Whether the cells are codes, which are shown as translated labels."""
        return self.labels is not None or self.badge_tones is not None


class TableLayout(Struct, frozen=True):
    block: TableBlock
    markup_columns: dict[int, list[str]]  # by column index: cells with `Markup`, of which the block has only the text


class Table(Struct, frozen=True, kw_only=True):
    state: RenderState
    rows: Sequence[TemplateRow]
    leading_rows: Sequence[TemplateRow]  # a prefix of `rows` that is already decoded
    column_types: Mapping[str, ColumnType]
    columns: list[TableColumn]
    group_columns: list[TableColumn]

    @property
    def column_names(self) -> list[str]:
        """The names of all columns whose values the table shows, including those of its group headings."""
        return list(dict.fromkeys(column.name for column in (*self.group_columns, *self.columns)))

    def lay_out(self, row_limit: int) -> TableLayout:
        """Show the first `row_limit` rows. Totals and subtotals also cover the rows that are left out."""
        if self.group_columns:
            layout = self._lay_out_groups(row_limit)
        else:
            rows = self.leading_rows if row_limit <= len(self.leading_rows) else self.rows
            layout = self._lay_out_rows(rows[:row_limit])
        for index, cells in layout.markup_columns.items():
            if struck_texts := find_struck_texts(cells, layout.block.columns[index]):
                layout.block.struck_texts[index] = struck_texts
        return layout

    def list_rows_without_markup(self) -> Sequence[TemplateRow]:
        """Return the rows for a file. Only rows that a template has built can have `Markup`."""
        if isinstance(self.rows, LazyRows | SharedRows) or any(
            self.rows is rows for rows in self.state.datasets.values()
        ):
            return self.rows
        convert_markup = partial(to_plain_text, component_blocks=self.state.blocks)
        return [
            {name: convert_markup(cell) if type(cell) is Markup else cell for name, cell in row.items()}
            for row in self.rows
        ]

    def _lay_out_groups(self, row_limit: int) -> TableLayout:
        total_names = [column.name for column in self.columns if column.has_total]
        grouping_key = (
            self.state.locale_context.translator,
            *((column.name, column.format_spec, *(column.labels or {}).items()) for column in self.group_columns),
        )
        summarize = partial(summarize_groups, self.rows, self._get_group_key, total_names)
        summaries = compute_once(self.rows, ("groups", grouping_key, *total_names), summarize)
        select = partial(select_leading_rows, self.rows, self._get_group_key, summaries, row_limit)
        rows_by_key = compute_once(self.rows, ("grouped rows", grouping_key, row_limit), select)
        layout = self._lay_out_rows(list(chain.from_iterable(rows_by_key.values())))
        self._insert_group_rows(layout, rows_by_key, summaries)
        return layout

    def _lay_out_rows(self, rows: Sequence[TemplateRow]) -> TableLayout:
        totals = {column.name: sum_column(self.rows, column.name) for column in self.columns if column.has_total}
        block = TableBlock(
            headings=[column.heading for column in self.columns],
            columns=[],
            numeric_flags=[column.is_numeric for column in self.columns],
            totals=self._format_totals(totals, "total") if totals else None,
            truncation_note=self._format_truncation_note(len(rows)) if len(rows) < len(self.rows) else None,
        )
        markup_columns = {}
        is_translated = self.state.locale_context.translator.is_active
        for index, column in enumerate(self.columns):
            name = column.name
            cells = [row[name] for row in rows]
            is_plain_text = not column.format_value and _are_plain_strings(cells)
            if not is_plain_text:
                cells = list(map(self._get_formatter(column), cells))
            if column.badge_tones is not None:
                block.badge_tones[index] = [column.badge_tones.get(cell, "neutral") if cell else "" for cell in cells]
            if column.labels or (is_translated and column.has_labels):
                cells, is_plain_text = [self._get_label(column, cell) for cell in cells], False
            if not is_plain_text and not _are_plain_strings(cells):
                markup_columns[index] = list(map(remove_markers, cells))
                cells = [to_plain_text(cell, self.state.blocks) for cell in cells]
            if column.get_url:
                block.link_urls[index] = [cell and column.get_url(row) for cell, row in zip(cells, rows, strict=True)]
            if column.get_highlight_tone:
                block.highlight_tones[index] = list(map(column.get_highlight_tone, rows))
            block.columns.append(cells)
        return TableLayout(block, markup_columns)

    def _insert_group_rows(
        self,
        layout: TableLayout,
        rows_by_key: Mapping[str, Sequence[TemplateRow]],
        summaries: Mapping[str, GroupSummary],
    ) -> None:
        block = layout.block
        styles = [*block.badge_tones.values(), *block.highlight_tones.values(), *block.link_urls.values()]

        def insert_row(row_index: int, cells: Sequence[str]) -> None:
            for column_index, column_cells in chain(enumerate(block.columns), layout.markup_columns.items()):
                column_cells.insert(row_index, cells[column_index])
            for column_styles in styles:
                column_styles.insert(row_index, "")

        row_index = 0
        for key, rows in rows_by_key.items():
            block.row_kinds[row_index] = "group"
            insert_row(row_index, [key, *[""] * len(self.columns)])
            row_index += 1 + len(rows)
            if len(summaries) > 1 and (subtotals := summaries[key].subtotals):  # a single one would repeat the total
                block.row_kinds[row_index] = "subtotal"
                insert_row(row_index, self._format_totals(subtotals, "subtotal"))
                row_index += 1

    def _get_formatter(self, column: TableColumn) -> ValueFormatter:
        formatter = self.state.locale_context.formatter
        return column.format_value or formatter.get_column_formatter(self.column_types.get(column.name))

    def _get_label(self, column: TableColumn, cell: str) -> str:
        label = column.labels.get(cell, cell) if column.labels else cell
        return label and self.state.locale_context.translate(label if isinstance(label, str) else str(label))

    def _get_group_key(self, row: TemplateRow) -> str:
        """Return the heading of the row's group. Rows whose cells are formatted alike share a group."""
        parts = []
        for column in self.group_columns:
            cell = self._get_formatter(column)(row[column.name])
            label = self._get_label(column, cell) if column.has_labels else cell
            parts.append(to_plain_text(label, self.state.blocks) or _BLANK_GROUP_KEY)
        return _GROUP_KEY_SEPARATOR.join(parts)

    def _format_totals(self, totals: Mapping[str, Decimal], word_key: str) -> list[str]:
        cells = [
            self._get_formatter(column)(totals[column.name]) if column.has_total else "" for column in self.columns
        ]
        cells[0] = cells[0] or self.state.locale_context.translations[word_key]
        return cells

    def _format_truncation_note(self, visible_count: int) -> str:
        locale_context = self.state.locale_context
        return (
            locale_context.translations["more_rows"]
            .replace("{shown}", locale_context.formatter.format_number(visible_count))
            .replace("{count}", locale_context.formatter.format_number(len(self.rows)))
        )


def _are_plain_strings(cells: Iterable[object]) -> bool:
    for cell in cells:  # noqa: SIM110  # twice as fast as `all` for the few rows of a mail
        if type(cell) is not str:
            return False
    return True
