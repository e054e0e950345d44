"""Layout of a sequence of elements, from top to bottom, into slices."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from msgspec import structs

from reports.pdf import theme
from reports.pdf.elements import Element, Grid, GridCell, PageBreak, Paragraph, Picture, Rule, Space
from reports.pdf.engine.canvas import Canvas, Link
from reports.pdf.engine.shaping import TextStyle
from reports.pdf.engine.text import layout_spans, measure_longest_word
from reports.pdf.layout.charts import layout_chart
from reports.pdf.layout.columns import ColumnWidths, distribute_width, split_into_bands
from reports.pdf.layout.figures import layout_figures
from reports.pdf.layout.frame import Frame, RowCell, Slice, draw_rule, layout_row
from reports.pdf.layout.tables import TableLayout
from reports.pdf.markup.styles import POINTS_PER_PIXEL
from reports.rendering.blocks import ChartBlock, FiguresBlock, TableBlock

_MAX_UNBROKEN_WORD_WIDTH = 130
_MAX_PICTURE_HEIGHT_FRACTION = 0.85
_MIN_PICTURE_WIDTH = 40
_COMPONENT_WIDTHS = ColumnWidths(minimum=140, natural=300)
_MIN_PORTRAIT_TABLE_SIZE = 8


class FlowLayout:
    """Lays out the elements of one document. Its methods raise `RenderError` for text that cannot be shown."""

    def __init__(self, style: TextStyle) -> None:
        self._style = style
        self._tables: dict[int, TableLayout] = {}  # by the identity of a block
        # By the identity of a paragraph. One in a cell is measured for each grid that encloses it.
        self._paragraph_widths: dict[int, ColumnWidths] = {}

    def has_wider_table(self, elements: Sequence[Element], frame: Frame) -> bool:
        """Return whether a table among `elements` would be cramped in `frame`."""
        for element in elements:
            match element:
                case TableBlock() if self._get_table(element).get_minimum_width(_MIN_PORTRAIT_TABLE_SIZE) > frame.width:
                    return True
                case Grid() if self._measure_element(element, frame).minimum > frame.width:
                    return True
        return False

    def layout_elements(self, elements: Sequence[Element], frame: Frame) -> list[Slice]:
        """Return the slices of `elements`. A margin or a page break at either end has no effect."""
        slices: list[Slice] = []
        pending_space, has_pending_break = 0.0, False
        for element in elements:
            if isinstance(element, Space):
                pending_space = max(pending_space, element.height)
            elif isinstance(element, PageBreak):
                has_pending_break = True
            elif new_slices := self._layout_element(element, frame):
                margin = theme.COMPONENT_MARGIN if isinstance(element, FiguresBlock | TableBlock | ChartBlock) else 0
                follows_heading = bool(slices) and slices[-1].keeps_with_next
                new_slices[0].space_before = max(pending_space, 0 if follows_heading else margin) if slices else 0
                new_slices[0].starts_page |= has_pending_break
                slices += new_slices
                pending_space, has_pending_break = margin, False
        return slices

    def _layout_element(self, element: Element, frame: Frame) -> list[Slice]:
        match element:
            case Paragraph():
                return _layout_paragraph(element, frame)
            case Picture():
                return [_layout_picture(element, frame)]
            case Rule():
                canvas = Canvas()
                draw_rule(canvas, element, 0, 0, frame.width)
                return [Slice(canvas.build_box(frame.width, element.thickness))]
            case Grid():
                return self._layout_grid(element, frame)
            case TableBlock():
                return self._get_table(element).layout_table(frame)
            case FiguresBlock():
                return layout_figures(element, frame)
            case ChartBlock():
                return layout_chart(element, frame)
        return []

    def _get_table(self, block: TableBlock) -> TableLayout:
        if id(block) not in self._tables:
            self._tables[id(block)] = TableLayout(block, self._style)
        return self._tables[id(block)]

    def _layout_grid(self, grid: Grid, frame: Frame) -> list[Slice]:
        if not (columns := self._measure_columns(grid, frame.with_width(grid.width.resolve(frame.width)))):
            return []
        minimum_width = sum(column.minimum for column in columns) - grid.column_gap
        grid_frame = frame.with_width(min(frame.width, max(grid.width.resolve(frame.width), minimum_width)))
        slices: list[Slice] = []
        # Each column includes the gap after it, which for the last one is outside the frame.
        for indexes in split_into_bands(columns, grid_frame.width + grid.column_gap + 0.01):
            widths = distribute_width([columns[index] for index in indexes], grid_frame.width + grid.column_gap)
            header: list[Slice] = []
            for row_index, cells in enumerate(grid.rows):
                row_cells = list(self._iter_row_cells(grid, cells, dict(zip(indexes, widths, strict=True)), grid_frame))
                row = layout_row(row_cells, grid_frame, grid.vertical_padding)
                is_header = row_index < grid.header_row_count
                for item in row:
                    item.x, item.keeps_with_next = frame.align(grid_frame.width, grid.alignment), is_header
                    item.header = () if is_header else header
                if row and slices and not row_index:
                    row[0].space_before = theme.COMPONENT_MARGIN * 2
                if is_header:
                    header += row
                slices += row
        return slices

    def _iter_row_cells(
        self, grid: Grid, cells: Sequence[GridCell], widths_by_index: dict[int, float], frame: Frame
    ) -> Iterator[RowCell]:
        offsets = dict(zip(widths_by_index, accumulate(widths_by_index.values(), initial=0.0), strict=False))
        for cell in cells:
            spanned_indexes = range(cell.column_index, cell.column_index + cell.column_span)
            if indexes := [index for index in spanned_indexes if index in widths_by_index]:
                width = sum(widths_by_index[index] for index in indexes) - grid.column_gap
                yield RowCell(
                    x=frame.get_x(offsets[indexes[0]], width),
                    width=width,
                    slices=self.layout_elements(cell.elements, frame.with_width(width - 2 * grid.horizontal_padding)),
                    padding=grid.horizontal_padding,
                    vertical_alignment=cell.vertical_alignment,
                    background=cell.background,
                    top_rule=cell.top_rule,
                    bottom_rule=cell.bottom_rule,
                )

    def _measure_columns(self, grid: Grid, frame: Frame) -> list[ColumnWidths]:
        cells = [cell for row in grid.rows for cell in row]
        column_count = max((cell.column_index + cell.column_span for cell in cells), default=0)
        minimums, naturals, fixed_widths = [1.0] * column_count, [1.0] * column_count, dict[int, float]()
        for cell in cells:
            for element in cell.elements:
                widths = self._measure_element(element, frame)
                for index in range(cell.column_index, cell.column_index + cell.column_span):
                    minimums[index] = max(minimums[index], widths.minimum / cell.column_span)
                    naturals[index] = max(naturals[index], widths.natural / cell.column_span)
            if cell.width and cell.column_span == 1:
                fixed_widths[cell.column_index] = cell.width.resolve(frame.width)
        padding = 2 * grid.horizontal_padding + grid.column_gap
        columns = []
        for index, (minimum, natural) in enumerate(zip(minimums, naturals, strict=True)):
            if index in fixed_widths:
                columns.append(ColumnWidths(minimum + padding, max(minimum + padding, fixed_widths[index]), True))
            else:
                columns.append(ColumnWidths(minimum + padding, natural + padding))
        return columns

    def _measure_element(self, element: Element, frame: Frame) -> ColumnWidths:
        match element:
            case Paragraph():
                if id(element) not in self._paragraph_widths:
                    self._paragraph_widths[id(element)] = _measure_paragraph(element)
                return self._paragraph_widths[id(element)]
            case Picture():
                width, _ = _get_picture_size(element, frame)
                return ColumnWidths(min(width, _MIN_PICTURE_WIDTH), width)
            case Grid():
                columns = self._measure_columns(element, frame)
                return ColumnWidths(sum(item.minimum for item in columns), sum(item.natural for item in columns))
            case TableBlock() | FiguresBlock() | ChartBlock():
                return _COMPONENT_WIDTHS
        return ColumnWidths(0, 0)


def _measure_paragraph(paragraph: Paragraph) -> ColumnWidths:
    natural = max(line.width for line in layout_spans(paragraph.spans, paragraph.direction))
    return ColumnWidths(min(measure_longest_word(paragraph.spans), _MAX_UNBROKEN_WORD_WIDTH, natural), natural)


def _layout_paragraph(paragraph: Paragraph, frame: Frame) -> list[Slice]:
    frame = structs.replace(frame, direction=paragraph.direction or frame.direction)
    slices = frame.slice_lines(layout_spans(paragraph.spans, paragraph.direction, frame.width), paragraph.alignment)
    # No single line of a paragraph is left alone at the bottom or the top of a page.
    for item in slices if paragraph.is_heading else (*slices[:-1][:1], *slices[-2:-1]):
        item.keeps_with_next = True
    return slices


def _layout_picture(picture: Picture, frame: Frame) -> Slice:
    canvas, (width, height) = Canvas(), _get_picture_size(picture, frame)
    canvas.draw_image(picture.image, 0, 0, width, height)
    if picture.link_url:
        canvas.add_link(Link(picture.link_url, 0, 0, width, height))
    return Slice(canvas.build_box(width, height), frame.align(width, picture.alignment))


def _get_picture_size(picture: Picture, frame: Frame) -> tuple[float, float]:
    image = picture.image
    scales = [frame.width / image.width, frame.page_height * _MAX_PICTURE_HEIGHT_FRACTION / image.height]
    if picture.width:
        scales.append(picture.width.resolve(frame.width) / image.width)
    if picture.height:
        scales.append(picture.height / image.height)
    if not (picture.width or picture.height):
        scales.append(POINTS_PER_PIXEL)
    return image.width * min(scales), image.height * min(scales)
