"""Layout of charts. Bars follow the direction of the text. A plot and its axes always run from left to right."""

from collections.abc import Sequence

from reports.pdf import theme
from reports.pdf.engine.canvas import Box, Canvas
from reports.pdf.engine.shaping import LINE_HEIGHT, TextStyle
from reports.pdf.engine.text import layout_text
from reports.pdf.layout.frame import Frame, RowCell, Slice, layout_row
from reports.pdf.markup.styles import POINTS_PER_PIXEL
from reports.rendering.blocks import ChartBlock
from reports.rendering.charts.drawing import Bar, Dot, LegendEntry, Plot, Point, Polygon, Polyline, Tick

_PLOT_HEIGHT = 120
_AXIS_SIZE, _BAR_TEXT_SIZE = 8, 9
_GAP = 7
_MAX_LABEL_WIDTH_FRACTION = 0.35
_BAR_HEIGHT, _BAR_RADIUS, _BAR_PADDING = 9, 2, 2.5
_SWATCH_SIZE = 7


def layout_chart(block: ChartBlock, frame: Frame) -> list[Slice]:
    slices = _layout_plot(block.plot, frame) if block.plot else _layout_bars(block, frame)
    for item in slices[:-1]:
        item.keeps_with_next = True
    return slices


def _layout_bars(block: ChartBlock, frame: Frame) -> list[Slice]:
    style = frame.derive_style(size=_BAR_TEXT_SIZE)
    label_width, value_width = (
        min(_measure_texts(texts, style) + 1, frame.width * _MAX_LABEL_WIDTH_FRACTION)
        for texts in (block.labels, block.formatted_values)
    )
    gap = min(2 * _GAP, frame.width / 20)
    label_frame, value_frame = frame.with_width(label_width), frame.with_width(value_width)
    track_frame = frame.with_width(frame.width - label_width - value_width - 2 * gap)
    slices = []
    for label, value, bar in zip(block.labels, block.formatted_values, block.bars, strict=True):
        contents = (
            (0.0, label_frame, label_frame.slice_text(label, style)),
            (label_width + gap, track_frame, [Slice(_draw_bar(bar, block.zero_position, track_frame))]),
            (frame.width - value_width, value_frame, value_frame.slice_text(value, style, "end")),
        )
        cells = [
            RowCell(x=frame.get_x(offset, area.width), width=area.width, slices=lines)
            for offset, area, lines in contents
        ]
        slices += layout_row(cells, frame, _BAR_PADDING)
    return slices


def _draw_bar(bar: Bar, zero_position: float, frame: Frame) -> Box:
    canvas, height = Canvas(), _BAR_TEXT_SIZE * LINE_HEIGHT
    start, end = sorted((bar.start * frame.width, bar.end * frame.width))
    top = (height - _BAR_HEIGHT) / 2
    if end > start:
        canvas.fill_rectangle(frame.get_x(start, end - start), top, end - start, _BAR_HEIGHT, bar.colour, _BAR_RADIUS)
    if zero_position:
        x = frame.get_x(zero_position * frame.width, 0)
        canvas.stroke_polyline([(x, -_BAR_PADDING), (x, height + _BAR_PADDING)], theme.STRONG_RULE_COLOUR, 0.6)
    return canvas.build_box(frame.width, height)


def _layout_plot(plot: Plot, frame: Frame) -> list[Slice]:
    style = frame.derive_style(size=_AXIS_SIZE, colour=theme.MUTED_COLOUR)
    top = _AXIS_SIZE * LINE_HEIGHT / 2  # half of the top label is above the plot
    left = min(_measure_texts([tick.text for tick in plot.y_ticks], style) + _GAP + 1, frame.width / 2)
    width, canvas = frame.width - left, Canvas()

    def to_canvas_point(point: Point) -> Point:
        return left + point[0] * width, top + point[1] * _PLOT_HEIGHT

    for shape in plot.shapes:
        match shape:
            case Polyline() if shape.points:
                canvas.stroke_polyline(map(to_canvas_point, shape.points), shape.colour, shape.width * POINTS_PER_PIXEL)
            case Polygon() if shape.points:
                canvas.fill_polygon(map(to_canvas_point, shape.points), shape.colour)
            case Dot():
                (x, y), radius = to_canvas_point(shape.centre), shape.radius * POINTS_PER_PIXEL
                canvas.fill_rectangle(x - radius, y - radius, 2 * radius, 2 * radius, shape.colour, radius)
    for tick in plot.y_ticks:
        if len(lines := layout_text(tick.text, style, left - _GAP)) == 1:  # a part of a number would mislead
            canvas.place_box(lines[0], left - _GAP - lines[0].width, tick.position * _PLOT_HEIGHT)
    plot_slice = Slice(canvas.build_box(frame.width, _PLOT_HEIGHT + 2 * top))
    return [
        plot_slice,
        Slice(_draw_x_ticks(plot.x_ticks, style, width), left),
        *_layout_legend(plot.legend, style, frame),
    ]


def _draw_x_ticks(ticks: Sequence[Tick], style: TextStyle, width: float) -> Box:
    """Return the labels of the x axis. Each wraps within its share of `width`, or is omitted if it would overlap."""
    canvas, previous_end, height = Canvas(), -float(_GAP), 0.0
    max_label_width = max(width / max(len(ticks), 1) - _GAP, min(width, 6 * style.size))
    for tick in ticks:
        lines = layout_text(tick.text, style, max_label_width)[:3]
        label_width = max(line.width for line in lines)
        x = min(max(tick.position * width - label_width / 2, 0), width - label_width)
        if x >= previous_end + _GAP / 2:
            for index, line in enumerate(lines):
                canvas.place_box(line, x + (label_width - line.width) / 2, index * line.height)
            previous_end, height = x + label_width, max(height, sum(line.height for line in lines))
    return canvas.build_box(width, height)


def _layout_legend(entries: Sequence[LegendEntry], style: TextStyle, frame: Frame) -> list[Slice]:
    rows: list[list[RowCell]] = []
    offset, indent = frame.width, _SWATCH_SIZE + _GAP / 2
    for entry in entries:
        text_frame = frame.with_width(min(_measure_texts([entry.text], style) + 1, frame.width - indent))
        if offset + indent + text_frame.width > frame.width:
            rows.append([])
            offset = 0
        canvas, height = Canvas(), style.size * LINE_HEIGHT
        canvas.fill_rectangle(0, (height - _SWATCH_SIZE) / 2, _SWATCH_SIZE, _SWATCH_SIZE, entry.colour, _BAR_RADIUS)
        swatch, lines = Slice(canvas.build_box(_SWATCH_SIZE, height)), text_frame.slice_text(entry.text, style)
        rows[-1] += (
            RowCell(x=frame.get_x(offset, _SWATCH_SIZE), width=_SWATCH_SIZE, slices=[swatch]),
            RowCell(x=frame.get_x(offset + indent, text_frame.width), width=text_frame.width, slices=lines),
        )
        offset += indent + text_frame.width + 2 * _GAP
    return [item for cells in rows for item in layout_row(cells, frame, _BAR_PADDING)]


def _measure_texts(texts: Sequence[str], style: TextStyle) -> float:
    return max((line.width for text in texts for line in layout_text(text, style)), default=0)
