"""What all layouts share: the space that they fill, and the slices that they produce."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct, structs

from reports.pdf.elements import Alignment, Rule
from reports.pdf.engine.canvas import Box, Canvas
from reports.pdf.engine.shaping import TextStyle
from reports.pdf.engine.text import Span, layout_spans, layout_text
from reports.rendering.blocks import StruckText
from reports.rendering.direction import TextDirection

_SPLIT_ROW_SLICE_HEIGHT = 60


class Slice(Struct, gc=False):
    """A horizontal strip of a document. A page can end only between two slices."""

    box: Box
    x: float = 0
    space_before: float = 0  # dropped at the top of a page
    keeps_with_next: bool = False
    starts_page: bool = False
    header: Sequence[Slice] = ()  # repeated above this slice if it is the first of a page


class Frame(Struct, frozen=True, kw_only=True):
    """The space between the margins of a page, or inside a cell."""

    width: float
    page_height: float  # no slice may be taller
    direction: TextDirection
    style: TextStyle

    def with_width(self, width: float) -> Frame:
        return structs.replace(self, width=width)

    def derive_style(self, **changes: Any) -> TextStyle:
        return structs.replace(self.style, **changes)

    def get_x(self, offset: float, width: float) -> float:
        """Return the left edge of an item that is `offset` from the side on which text starts."""
        return offset if self.direction == "ltr" else self.width - offset - width

    def align(self, width: float, alignment: Alignment) -> float:
        """Return the left edge of an item of `width`."""
        return (self.width - width) * get_alignment_factor(alignment, self.direction)

    def slice_lines(self, lines: Iterable[Box], alignment: Alignment = "start") -> list[Slice]:
        return [Slice(line, self.align(line.width, alignment)) for line in lines]

    def slice_text(self, text: str | StruckText, style: TextStyle, alignment: Alignment = "start") -> list[Slice]:
        return self.slice_lines(layout_value(text, style, self.width), alignment)


class RowCell(Struct, frozen=True, gc=False, kw_only=True):
    x: float
    width: float
    slices: Sequence[Slice]  # laid out for `width` minus twice `padding`
    padding: float = 0
    vertical_alignment: float = 0
    background: str | None = None
    top_rule: Rule | None = None
    bottom_rule: Rule | None = None


def layout_value(text: str | StruckText, style: TextStyle, max_width: float = math.inf) -> list[Box]:
    """Return the lines of a value in a component."""
    if isinstance(text, str):
        return layout_text(text, style, max_width)
    styles = (style, structs.replace(style, is_struck=True))
    return layout_spans([Span(part, styles[index % 2]) for index, part in enumerate(text)], None, max_width)


def get_alignment_factor(alignment: Alignment, direction: TextDirection) -> float:
    """Return the fraction of the free width that is to the left of an item."""
    if alignment == "center":
        return 0.5
    return float(alignment in ("right", "end" if direction == "ltr" else "start"))


def measure_height(slices: Iterable[Slice]) -> float:
    return sum(item.space_before + item.box.height for item in slices)


def draw_slices(canvas: Canvas, slices: Iterable[Slice], x: float, y: float) -> None:
    for item in slices:
        y += item.space_before
        canvas.place_box(item.box, x + item.x, y)
        y += item.box.height


def draw_rule(canvas: Canvas, rule: Rule, x: float, y: float, width: float) -> None:
    canvas.fill_rectangle(x, y, width, rule.thickness, rule.colour)


def layout_row(cells: Sequence[RowCell], frame: Frame, vertical_padding: float = 0) -> list[Slice]:
    """Return `cells` side by side: as one slice, or as several if they are too tall to keep on one page."""
    is_split = any(
        measure_height(cell.slices) > frame.page_height / 2 or any(item.starts_page for item in cell.slices)
        for cell in cells
    )
    groups_by_cell = [_group_slices(cell.slices) if is_split else [cell.slices] for cell in cells]
    part_count = max(map(len, groups_by_cell), default=0)
    parts = []
    for index in range(part_count):
        is_first, is_last = index == 0, index == part_count - 1
        groups = [groups[index] if index < len(groups) else () for groups in groups_by_cell]
        top = vertical_padding if is_first else 0
        content_height = max(map(measure_height, groups))
        height = top + content_height + (vertical_padding if is_last else 0)
        canvas = Canvas()
        for cell, group in zip(cells, groups, strict=True):
            if cell.background:
                canvas.fill_rectangle(cell.x, 0, cell.width, height, cell.background)
            if cell.top_rule and is_first:
                draw_rule(canvas, cell.top_rule, cell.x, 0, cell.width)
            if cell.bottom_rule and is_last:
                draw_rule(canvas, cell.bottom_rule, cell.x, height - cell.bottom_rule.thickness, cell.width)
            offset = 0 if is_split else cell.vertical_alignment * (content_height - measure_height(group))
            draw_slices(canvas, group, cell.x + cell.padding, top + offset)
        starts_page = any(item.starts_page for group in groups for item in group)
        parts.append(Slice(canvas.build_box(frame.width, height), starts_page=starts_page))
    return parts


def _group_slices(slices: Sequence[Slice]) -> list[Sequence[Slice]]:
    groups: list[list[Slice]] = [[]]
    for item in slices:
        if groups[-1] and (item.starts_page or measure_height([*groups[-1], item]) > _SPLIT_ROW_SLICE_HEIGHT):
            groups.append([])
        groups[-1].append(item)
    return [*groups]
