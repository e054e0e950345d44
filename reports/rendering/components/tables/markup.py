"""The HTML of a table that is laid out."""

from collections.abc import Sequence

from reports.rendering.blocks import TableBlock
from reports.rendering.components.cells import to_html_text_column
from reports.rendering.components.macro_cache import (
    get_group_markup,
    get_highlight_format_string,
    get_link_format_string,
    get_table_markup,
    render_badge_html,
)
from reports.rendering.components.tables.model import TableLayout
from reports.rendering.components.tables.widths import split_columns
from reports.rendering.direction import isolate_html_cells
from reports.rendering.macros import MailMacros
from reports.rendering.sandbox.escaping import escape_cells, escape_text

_MAX_UNSPLIT_COLUMN_COUNT = 4  # so few fit the layout, and are not worth measuring for each mail


def render_table_html(layout: TableLayout, macros: MailMacros) -> str:
    """Return one HTML table, or several if the columns are too wide for a mail. Each repeats the first column."""
    block = layout.block
    html_columns = [_render_column(layout, index, macros) for index in range(len(block.columns))]
    if len(html_columns) <= _MAX_UNSPLIT_COLUMN_COUNT or len(parts := split_columns(block)) == 1:
        return _render_part(block, html_columns, macros)
    return "".join(
        _render_part(
            _select_columns(block, indexes, is_last=indexes is parts[-1]),
            [html_columns[index] for index in indexes],
            macros,
        )
        for indexes in parts
    )


def _select_columns(block: TableBlock, indexes: Sequence[int], *, is_last: bool) -> TableBlock:
    """Return the part of `block` that has the columns at `indexes`. Only the last part has the truncation note."""
    return TableBlock(
        headings=[block.headings[index] for index in indexes],
        columns=[block.columns[index] for index in indexes],
        numeric_flags=[block.numeric_flags[index] for index in indexes],
        totals=block.totals and [block.totals[index] for index in indexes],
        truncation_note=block.truncation_note if is_last else None,
        row_kinds=block.row_kinds,
    )


def _render_part(block: TableBlock, html_columns: Sequence[Sequence[str]], macros: MailMacros) -> str:
    headings, numeric_flags, note = tuple(block.headings), tuple(block.numeric_flags), block.truncation_note
    markup = get_table_markup(macros, headings, numeric_flags, has_totals=bool(block.totals), has_note=bool(note))
    stride = len(markup.row_parts)
    html_parts = markup.row_parts * len(html_columns[0] if html_columns else ())
    for index, cells in enumerate(html_columns):  # three times as fast as formatting each row
        html_parts[2 * index + 1 :: stride] = cells
    for index, kind in block.row_kinds.items():
        group_markup, row_slice = get_group_markup(macros, numeric_flags), slice(index * stride, (index + 1) * stride)
        cells = tuple(html_parts[row_slice][1::2])
        html = group_markup.heading_format % cells[0] if kind == "group" else group_markup.subtotal_format % cells
        html_parts[row_slice] = [html, *[""] * (stride - 1)]
    footer_cells = [*(block.totals or ()), *([note] if note else ())]
    return "".join((markup.header_html, *html_parts, markup.footer_format % tuple(escape_cells(footer_cells))))


def _render_column(layout: TableLayout, index: int, macros: MailMacros) -> Sequence[str]:
    block = layout.block
    texts = layout.markup_columns.get(index) or block.columns[index]
    if (tones := block.badge_tones.get(index)) is None:
        cells = escape_cells(texts) if block.numeric_flags[index] else to_html_text_column(texts)
    else:
        cells = [
            render_badge_html(macros, text, tone) if tone else escape_cells([text])[0]
            for text, tone in zip(texts, tones, strict=True)
        ]
    cells = isolate_html_cells(cells, macros.direction)
    if urls := block.link_urls.get(index):
        link_format = get_link_format_string(macros)
        cells = [
            link_format % {"url": escape_text(url), "text": cell} if url else cell
            for cell, url in zip(cells, urls, strict=True)
        ]
    if tones := block.highlight_tones.get(index):
        cells = [
            get_highlight_format_string(macros, tone) % cell if tone else cell
            for cell, tone in zip(cells, tones, strict=True)
        ]
    return cells
