"""Layout of the `table` component.

A table that is too wide wraps its long texts, then gets smaller type, and at the smallest size continues in further
tables below. Amounts and short texts are not wrapped.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate

from msgspec import Struct, structs

from reports.pdf import theme
from reports.pdf.elements import Alignment, Rule
from reports.pdf.engine.canvas import Box, Canvas
from reports.pdf.engine.shaping import LINE_HEIGHT, TextStyle
from reports.pdf.engine.text import Span, measure_longest_word
from reports.pdf.layout.columns import ColumnWidths, distribute_width, split_into_bands
from reports.pdf.layout.frame import Frame, RowCell, Slice, draw_rule, get_alignment_factor, layout_row, layout_value
from reports.rendering.blocks import StruckText, TableBlock

_FONT_SIZE = 9
_SIZE_STEP = 0.5
_HEADING_SIZE_FACTOR = 0.9
# These are multiples of the font size.
_HORIZONTAL_PADDING, _VERTICAL_PADDING = 0.65, 0.4
_MAX_UNWRAPPED_TEXT_WIDTH, _MAX_UNWRAPPED_NUMBER_WIDTH = 11, 24
_BADGE_PADDING = "\N{NO-BREAK SPACE}" * 2
_ROW_RULE, _TOTAL_RULE = Rule(theme.RULE_COLOUR, 0.5), Rule(theme.STRONG_RULE_COLOUR, 0.8)


class _Cell(Struct, frozen=True, gc=False):
    text: str | StruckText
    style: TextStyle
    lines: list[Box]  # not wrapped
    width: float
    background: str | None = None


class _Column(Struct, frozen=True, kw_only=True):
    heading: _Cell | None
    cells: list[_Cell]
    total: _Cell | None
    alignment: Alignment
    widths: ColumnWidths


class TableLayout:
    """Measures a table once, both to choose the page's orientation and to lay it out."""

    def __init__(self, block: TableBlock, style: TextStyle) -> None:
        self._block = block
        self._style = structs.replace(style, size=_FONT_SIZE)
        self._columns = self._shape_columns(self._style)

    def get_minimum_width(self, font_size: float) -> float:
        return sum(column.widths.minimum for column in self._columns) * font_size / _FONT_SIZE

    def layout_table(self, frame: Frame) -> list[Slice]:
        if not self._columns:
            return []
        style, columns = self._style, self._columns
        if (minimum_width := self.get_minimum_width(_FONT_SIZE)) > frame.width:
            size = math.floor(_FONT_SIZE * frame.width / minimum_width / _SIZE_STEP) * _SIZE_STEP
            style = structs.replace(style, size=max(size, theme.MIN_SIZE))
            columns = self._shape_columns(style)
        slices = []
        for indexes in split_into_bands([column.widths for column in columns], frame.width):
            band = _Band([columns[index] for index in indexes], frame, style.size)
            if band_slices := list(self._iter_slices(band, structs.replace(style, is_bold=True))):
                band_slices[0].space_before = theme.COMPONENT_MARGIN * 2
            slices += band_slices
        if self._block.truncation_note:
            note = frame.slice_text(
                self._block.truncation_note, frame.derive_style(size=theme.SMALL_SIZE, colour=theme.MUTED_COLOUR)
            )
            note[0].space_before = theme.COMPONENT_MARGIN / 2
            slices += note
        return slices

    def _iter_slices(self, band: _Band, group_style: TextStyle) -> Iterator[Slice]:
        header = band.layout_cells([column.heading for column in band.columns if column.heading], None)
        for item in header:
            item.keeps_with_next = True
        yield from header
        rows = list(zip(*(column.cells for column in band.columns), strict=True))
        totals = [column.total for column in band.columns if column.total]
        for index, cells in enumerate(rows):
            kind = self._block.row_kinds.get(index)
            if kind == "group":
                slices = band.layout_group_heading(self._block.columns[0][index], group_style)
            else:
                slices = band.layout_cells(cells, _TOTAL_RULE if kind else _ROW_RULE)
            precedes_sum = self._block.row_kinds.get(index + 1) == "subtotal" or (totals and index == len(rows) - 1)
            slices[-1].keeps_with_next = kind == "group" or bool(precedes_sum)
            for item in slices:
                item.header = header
                yield item
        for item in band.layout_cells(totals, _TOTAL_RULE):
            item.header = header
            yield item

    def _shape_columns(self, style: TextStyle) -> list[_Column]:
        block, bold_style = self._block, structs.replace(style, is_bold=True)
        heading_size = max(style.size * _HEADING_SIZE_FACTOR, theme.MIN_SIZE)
        heading_style = structs.replace(bold_style, size=heading_size, colour=theme.MUTED_COLOUR)
        columns = []
        for index, is_numeric in enumerate(block.numeric_flags):
            heading = _shape_cell(block.headings[index], heading_style) if block.headings else None
            total = _shape_cell(block.totals[index], bold_style) if block.totals else None
            cells = self._shape_cells(index, style)
            widths = _measure_column(heading, [*cells, total] if total else cells, style.size, is_numeric=is_numeric)
            alignment: Alignment = "right" if is_numeric else "start"  # digits line up only on the right
            columns.append(_Column(heading=heading, cells=cells, total=total, alignment=alignment, widths=widths))
        return columns

    def _shape_cells(self, column_index: int, style: TextStyle) -> list[_Cell]:
        block, texts = self._block, self._block.columns[column_index]
        decorations = [items.get(column_index) for items in (block.badge_tones, block.highlight_tones, block.link_urls)]
        struck_texts = block.struck_texts.get(column_index, {})
        if not (block.row_kinds or any(decorations) or struck_texts):
            cells_by_text = {text: _shape_cell(text, style) for text in dict.fromkeys(texts)}
            return list(map(cells_by_text.__getitem__, texts))
        cells = []
        rows = zip(texts, *(items or [""] * len(texts) for items in decorations), strict=True)
        for row_index, (plain_text, badge_tone, highlight_tone, link_url) in enumerate(rows):
            text = struck_texts.get(row_index, plain_text)
            kind, cell_style, background = block.row_kinds.get(row_index), style, None
            if link_url:
                cell_style = structs.replace(cell_style, colour=theme.LINK_COLOUR, link_url=link_url)
            if kind:
                cell_style = structs.replace(cell_style, is_bold=True)
            if highlight_tone:
                colour, background = theme.TONE_COLOURS[highlight_tone]
                cell_style = structs.replace(cell_style, is_bold=True, colour=colour)
            if badge_tone and text:
                colour, badge_colour = theme.TONE_COLOURS[badge_tone]
                cell_style = structs.replace(cell_style, is_bold=True, colour=colour, background=badge_colour)
                text = _pad_badge(text)
            cells.append(_shape_cell("" if kind == "group" else text, cell_style, background))
        return cells


class _Band:
    """Columns that fit side by side in a frame."""

    def __init__(self, columns: Sequence[_Column], frame: Frame, font_size: float) -> None:
        self.columns = columns
        self._frame = frame
        self._padding, self._vertical_padding = font_size * _HORIZONTAL_PADDING, font_size * _VERTICAL_PADDING
        self._widths = distribute_width([column.widths for column in columns], frame.width)
        self._left_edges = list(map(frame.get_x, accumulate(self._widths[:-1], initial=0.0), self._widths, strict=True))
        # For each column: the left edge and the width of its text, and its alignment factor.
        self._text_areas = [
            (x + self._padding, width - 2 * self._padding, get_alignment_factor(column.alignment, frame.direction))
            for column, x, width in zip(columns, self._left_edges, self._widths, strict=True)
        ]
        canvas = Canvas()
        draw_rule(canvas, _ROW_RULE, 0, 0, frame.width)
        self._empty_row = canvas.build_box(frame.width, font_size * LINE_HEIGHT + 2 * self._vertical_padding)

    def layout_cells(self, cells: Sequence[_Cell], top_rule: Rule | None) -> list[Slice]:
        """Return the slices of a row, or none if `cells` is empty."""
        if top_rule is _ROW_RULE and (box := self._draw_plain_row(cells)):
            return [Slice(box)]
        row_cells = []
        for cell, column, x, width in zip(cells, self.columns, self._left_edges, self._widths, strict=False):
            text_frame = self._frame.with_width(width - 2 * self._padding)
            slices = text_frame.slice_text(cell.text, cell.style, column.alignment)
            row_cells.append(
                RowCell(
                    x=x,
                    width=width,
                    slices=slices,
                    padding=self._padding,
                    background=cell.background,
                    top_rule=top_rule,
                )
            )
        return layout_row(row_cells, self._frame, self._vertical_padding)

    def layout_group_heading(self, text: str, style: TextStyle) -> list[Slice]:
        width = self._frame.width
        slices = self._frame.with_width(width - 2 * self._padding).slice_text(text, style)
        cell = RowCell(x=0, width=width, slices=slices, padding=self._padding, background=theme.PANEL_COLOUR)
        return layout_row([cell], self._frame, self._vertical_padding)

    def _draw_plain_row(self, cells: Sequence[_Cell]) -> Box | None:
        """Return the row if each of its cells is one line without a background. Nearly all rows take this shortcut."""
        canvas = Canvas(self._empty_row)
        for cell, (x, width, alignment_factor) in zip(cells, self._text_areas, strict=True):
            if cell.width > width or len(cell.lines) > 1 or cell.background:
                return None
            canvas.place_box(cell.lines[0], x + (width - cell.width) * alignment_factor, self._vertical_padding)
        return canvas.build_box(self._empty_row.width, self._empty_row.height)


def _pad_badge(text: str | StruckText) -> str | StruckText:
    if isinstance(text, str):
        return f"{_BADGE_PADDING}{text}{_BADGE_PADDING}"
    return [_BADGE_PADDING + text[0], *text[1:-1], text[-1] + _BADGE_PADDING]


def _shape_cell(text: str | StruckText, style: TextStyle, background: str | None = None) -> _Cell:
    lines = layout_value(text, style)
    width = lines[0].width if len(lines) == 1 else max(line.width for line in lines)
    return _Cell(text, style, lines, width, background)


def _measure_column(heading: _Cell | None, cells: Sequence[_Cell], size: float, *, is_numeric: bool) -> ColumnWidths:
    natural = max((cell.width for cell in cells), default=0)
    minimum = min(natural, size * (_MAX_UNWRAPPED_NUMBER_WIDTH if is_numeric else _MAX_UNWRAPPED_TEXT_WIDTH))
    if heading and heading.width > minimum:
        word_width = measure_longest_word([Span("".join(heading.text), heading.style)])
        minimum = max(minimum, min(word_width, size * _MAX_UNWRAPPED_TEXT_WIDTH))
        natural = max(natural, heading.width)
    padding = 2 * size * _HORIZONTAL_PADDING + 0.01  # the remainder absorbs rounding errors
    return ColumnWidths(minimum + padding, natural + padding)
