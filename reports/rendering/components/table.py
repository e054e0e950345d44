"""The `table` component. A table that is too long for a mail is truncated, and all its rows are attached as a file."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from decimal import Decimal

from jinja2 import pass_context
from jinja2.runtime import Context
from msgspec import Struct, structs

from reports.rendering.components.arguments import require_columns, to_row_sequence
from reports.rendering.components.tables.columns import ColumnSpec, get_columns
from reports.rendering.components.tables.markup import render_table_html
from reports.rendering.components.tables.model import Table, TableColumn
from reports.rendering.components.tables.rules import HighlightSpec, build_highlight_rule, build_link_rule
from reports.rendering.context import get_render_state
from reports.rendering.formatters import LocaleFormatter
from reports.rendering.plain_text import format_block_as_text
from reports.rendering.rows import TemplateRow
from reports.rendering.sandbox.decorators import exposed_as

_NUMERIC_TYPES = {int, float, Decimal}


class _CellRules(Struct, frozen=True, kw_only=True):
    """The arguments of `table` that may hold a subscriber's own values, and are therefore not cached."""

    labels: Mapping[str, Mapping[object, str]]
    links: Mapping[str, str]
    highlight: Mapping[str, HighlightSpec]

    def apply(self, column: TableColumn, first_row: TemplateRow, formatter: LocaleFormatter) -> TableColumn:
        if (name := column.name) in self.labels:
            texts = {formatter.format_by_type(key): text for key, text in self.labels[name].items()}
            column = structs.replace(column, labels=texts, is_numeric=False)
        if name in self.links:
            column = structs.replace(column, get_url=build_link_rule(self.links[name], first_row, formatter))
        if name in self.highlight:
            get_tone = build_highlight_rule(name, self.highlight[name], formatter)
            column = structs.replace(column, get_highlight_tone=get_tone)
        return column


@pass_context
@exposed_as("table")
def render_table(
    context: Context,
    rows: Iterable[TemplateRow],
    columns: Sequence[str] | Mapping[str, str] | None = None,
    formats: Mapping[str, str] | None = None,
    totals: Collection[str] = (),
    badges: Mapping[str, Mapping[str, str]] | None = None,
    limit: int = 50,
    *,
    group_by: str | Sequence[str] = (),
    labels: Mapping[str, Mapping[object, str]] | None = None,
    links: Mapping[str, str] | None = None,
    highlight: Mapping[str, HighlightSpec] | None = None,
) -> str:
    """Render up to `limit` rows, or fewer if the mail would be too large. `columns` may map names to headings."""
    state = get_render_state(context)
    locale_context = state.locale_context
    all_rows = to_row_sequence(rows)
    if not all_rows:
        return ""
    leading_rows = all_rows[: max(1, limit)]  # sliced once, because each slice of `LazyRows` decodes a whole chunk
    first_row = leading_rows[0]
    column_types = state.find_column_types(all_rows, first_row)
    spec = ColumnSpec(
        columns=columns,
        formats=formats or {},
        totals=totals,
        badges=badges or {},
        group_by=group_by,
        row_keys=list(first_row),
        column_types=column_types,
    )
    resolved_columns = get_columns(spec, locale_context)
    shown_columns, group_columns = (
        _mark_numeric_columns(resolved_columns.shown, leading_rows),
        resolved_columns.grouping,
    )
    if labels or links or highlight:
        rules = _CellRules(labels=labels or {}, links=links or {}, highlight=highlight or {})
        require_columns(first_row, (*rules.labels, *rules.links, *rules.highlight))
        shown_columns = [rules.apply(column, first_row, locale_context.formatter) for column in shown_columns]
        group_columns = [rules.apply(column, first_row, locale_context.formatter) for column in group_columns]

    table = Table(
        state=state,
        rows=all_rows,
        leading_rows=leading_rows,
        column_types=column_types,
        columns=shown_columns,
        group_columns=group_columns,
    )
    row_limit = min(max(limit, 0), len(all_rows))
    layout = table.lay_out(row_limit)
    if not context.eval_ctx.autoescape:
        state.record_table(table, has_block=False, is_truncated=row_limit < len(all_rows))
        return format_block_as_text(layout.block)

    html = render_table_html(layout, locale_context.macros)
    while row_limit and not state.has_capacity_for(html):
        row_limit //= 2
        layout = table.lay_out(row_limit)
        html = render_table_html(layout, locale_context.macros)
    state.record_table(table, has_block=True, is_truncated=row_limit < len(all_rows))
    return state.add_block(layout.block, html)


def _mark_numeric_columns(columns: list[TableColumn], rows: Sequence[TemplateRow]) -> list[TableColumn]:
    """Mark each column without a format whose first value that is not NULL is a number."""
    marked_columns = columns.copy()
    for index, column in enumerate(columns):
        if not (column.format_spec or column.is_numeric):
            for row in rows:
                if (value := row[column.name]) is not None:
                    if type(value) in _NUMERIC_TYPES:
                        marked_columns[index] = structs.replace(column, is_numeric=True)
                    break
    return marked_columns
