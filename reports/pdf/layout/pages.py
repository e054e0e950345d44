"""Layout of a whole document: its letterhead, its page breaks and its footers."""

from collections.abc import Iterator, Sequence

from msgspec import Struct, structs

from reports.pdf import theme
from reports.pdf.elements import Element, Grid, GridCell, Length, Paragraph, Picture, Rule, Space
from reports.pdf.engine.canvas import Box, Canvas
from reports.pdf.engine.images import RasterImage
from reports.pdf.engine.shaping import TextStyle
from reports.pdf.engine.text import Span, layout_text
from reports.pdf.layout.flow import FlowLayout
from reports.pdf.layout.frame import Frame, Slice, draw_slices, measure_height
from reports.rendering.direction import TextDirection

_SIDE_MARGIN, _TOP_MARGIN, _BOTTOM_MARGIN = 54, 54, 66
_FOOTER_OFFSET = 46  # from the bottom edge
_FOOTER_SIZE, _BRAND_SIZE = 8, 12
_LOGO_WIDTH, _LOGO_HEIGHT = Length(170), 32
_LETTERHEAD_GAP, _LETTERHEAD_MARGIN = 8, 20
_ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"
_TRUNCATION_FACTOR = 0.9  # the share of a footer that remains after each attempt to fit it


class Letterhead(Struct, frozen=True, kw_only=True):
    tenant_name: str  # shown if there is no logo
    logo: RasterImage | None
    subscriber_name: str
    colour: str


class PageSetup(Struct, frozen=True, kw_only=True):
    size: tuple[float, float]  # the width and the height; a portrait page is turned if a table needs that
    direction: TextDirection
    style: TextStyle
    letterhead: Letterhead | None
    footer_text: str


def layout_pages(elements: Sequence[Element], setup: PageSetup) -> list[Box]:
    """Return at least one page. Raise `RenderError` for text that cannot be shown."""
    flow = FlowLayout(setup.style)
    width, height = setup.size
    if width < height and flow.has_wider_table(elements, _build_frame(width, height, setup)):
        width, height = height, width
    frame = _build_frame(width, height, setup)
    if setup.letterhead:
        elements = [*_build_letterhead(setup.letterhead, frame), *elements]
    page_slices = paginate(flow.layout_elements(elements, frame), frame.page_height)

    footer_style = frame.derive_style(size=_FOOTER_SIZE, colour=theme.MUTED_COLOUR)
    title = _truncate_text(setup.footer_text, footer_style, frame.width * 0.8)
    pages = []
    for number, slices in enumerate(page_slices, 1):
        canvas = Canvas()
        draw_slices(canvas, slices, _SIDE_MARGIN, _TOP_MARGIN)
        [page_number] = layout_text(f"{number} / {len(page_slices)}", footer_style)
        for item in (*frame.slice_lines([title]), *frame.slice_lines([page_number], "end")):
            draw_slices(canvas, [item], _SIDE_MARGIN, height - _FOOTER_OFFSET)
        pages.append(canvas.build_box(width, height))
    return pages


def paginate(slices: Sequence[Slice], page_height: float) -> list[list[Slice]]:
    """Return the slices of each page. Those that keep with the next are separated only if they exceed a page."""
    pages: list[list[Slice]] = [[]]
    used_height = 0.0
    for group, group_height in _iter_unbreakable_groups(slices, page_height):
        first = group[0]
        if pages[-1] and (first.starts_page or used_height + group_height > page_height):
            pages.append([])
        if not pages[-1]:
            if measure_height(first.header) + group_height <= page_height:
                group = [*first.header, *group]
            group = [structs.replace(group[0], space_before=0), *group[1:]]
            used_height, group_height = 0, measure_height(group)
        pages[-1] += group
        used_height += group_height
    return pages


def _iter_unbreakable_groups(slices: Sequence[Slice], page_height: float) -> Iterator[tuple[list[Slice], float]]:
    group: list[Slice] = []
    height = 0.0
    for item in slices:
        item_height = item.space_before + item.box.height
        if group and (not group[-1].keeps_with_next or item.starts_page or height + item_height > page_height):
            yield group, height
            group, height = [], 0
        group.append(item)
        height += item_height
    if group:
        yield group, height


def _build_frame(page_width: float, page_height: float, setup: PageSetup) -> Frame:
    return Frame(
        width=page_width - 2 * _SIDE_MARGIN,
        page_height=page_height - _TOP_MARGIN - _BOTTOM_MARGIN,
        direction=setup.direction,
        style=setup.style,
    )


def _build_letterhead(letterhead: Letterhead, frame: Frame) -> list[Element]:
    brand: Element
    if letterhead.logo:
        brand = Picture(image=letterhead.logo, width=_LOGO_WIDTH, height=_LOGO_HEIGHT, alignment="start")
    else:
        brand_style = frame.derive_style(size=_BRAND_SIZE, colour=letterhead.colour, is_bold=True)
        brand = Paragraph(spans=[Span(letterhead.tenant_name, brand_style)], alignment="start", direction=None)
    name_span = Span(letterhead.subscriber_name, frame.derive_style(colour=theme.MUTED_COLOUR))
    name = Paragraph(spans=[name_span], alignment="end", direction=None)
    cells = [
        GridCell(elements=[brand], vertical_alignment=0.5),
        GridCell(elements=[name], column_index=1, vertical_alignment=0.5),
    ]
    grid = Grid(rows=[cells], column_gap=_LETTERHEAD_MARGIN)
    return [grid, Space(_LETTERHEAD_GAP), Rule(letterhead.colour, 1.5), Space(_LETTERHEAD_MARGIN)]


def _truncate_text(text: str, style: TextStyle, max_width: float) -> Box:
    """Return `text` as one line, with an ellipsis in place of what exceeds `max_width`."""
    text = " ".join(text.split())
    lines = layout_text(text, style, max_width)
    while len(lines) > 1:
        text = text[: int(len(text) * _TRUNCATION_FACTOR / (len(lines) - 1))]
        lines = layout_text(text + _ELLIPSIS, style, max_width)
    return lines[0]
