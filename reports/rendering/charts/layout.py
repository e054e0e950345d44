"""The geometry of charts: pure functions from series to drawing primitives."""

import math
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import count, groupby
from typing import Literal

from msgspec import Struct

from reports.rendering.charts.colours import GRIDLINE_COLOUR, MUTED_COLOUR, list_series_colours, set_opacity
from reports.rendering.charts.drawing import Bar, Dot, LegendEntry, Plot, Point, Polygon, Polyline, Shape, Tick
from reports.rendering.charts.series import ChartData, ChartValue
from reports.rendering.formatters import ValueFormatter

type PlotKind = Literal["lines", "columns", "stacked columns"]
type _Heights = Sequence[float | None]  # a series as numbers that can be drawn, and gaps

# In CSS pixels. The margin above and below the plot area is half the height of an axis label.
PLOT_WIDTH, PLOT_HEIGHT, IMAGE_MARGIN = 500, 140, 9

_LINE_WIDTH, _PREVIOUS_LINE_WIDTH, _GRIDLINE_WIDTH = 2, 1.5, 1
_AREA_OPACITY, _PREVIOUS_OPACITY = 0.12, 0.55
_COLUMN_FRACTION = 0.72  # of a label's band
_MAX_COLUMN_GROUP_WIDTH = 0.16
_MAX_Y_INTERVAL_COUNT = 5
_X_AXIS_CHARACTER_COUNT = 40  # what fits under the plot on a phone
_MAX_WRAPPED_TICK_COUNT = 4
_MAX_DRAWABLE_MAGNITUDE = 1e100


class ValueScale(Struct, frozen=True):
    """A vertical axis that includes zero."""

    bottom: float
    top: float
    ticks: tuple[Tick, ...]

    def get_y(self, height: float) -> float:
        return (self.top - height) / (self.top - self.bottom)


def to_height(value: ChartValue) -> float | None:
    """Return None for a value that cannot be drawn: NULL, NaN or an infinity."""
    return height if value is not None and abs(height := float(value)) < _MAX_DRAWABLE_MAGNITUDE else None


def lay_out_plot(
    data: ChartData, *, kind: PlotKind, format_tick: ValueFormatter, accent_colour: str
) -> tuple[Plot, ValueScale]:
    """Give each label an equal band of the width, and draw the earlier window as faint lines."""
    colours = list_series_colours(accent_colour)[: len(data.series)]
    heights = [list(map(to_height, series.values)) for series in data.series]
    previous_heights = [list(map(to_height, series.values)) for series in data.previous_series]
    previous_colours = [MUTED_COLOUR] if len(previous_heights) == 1 else colours[: len(previous_heights)]
    previous_colours = [set_opacity(colour, _PREVIOUS_OPACITY) for colour in previous_colours]
    extents = _list_stack_extents(heights) if kind == "stacked columns" else heights
    scale = _build_value_scale([*extents, *previous_heights], format_tick)

    shapes: list[Shape] = []
    if kind == "lines" and len(heights) == 1:
        shapes += _draw_area(heights[0], scale, set_opacity(colours[0], _AREA_OPACITY))
    shapes += [_draw_rule(tick.position, GRIDLINE_COLOUR) for tick in scale.ticks]
    if kind != "lines":
        shapes += _draw_columns(heights, scale, colours, is_stacked=kind == "stacked columns")
    if scale.bottom < 0:  # otherwise zero is the lowest gridline
        shapes.append(_draw_rule(scale.get_y(0), MUTED_COLOUR))
    for series_heights, colour in zip(previous_heights, previous_colours, strict=True):
        shapes += _draw_line(series_heights, scale, colour, _PREVIOUS_LINE_WIDTH)
    if kind == "lines":
        for series_heights, colour in reversed(list(zip(heights, colours, strict=True))):
            shapes += _draw_line(series_heights, scale, colour, _LINE_WIDTH)

    names = [series.name for series in (*data.series, *data.previous_series)]
    legend = tuple(map(LegendEntry, names, (*colours, *previous_colours), strict=True)) if len(names) > 1 else ()
    return Plot(shapes=tuple(shapes), y_ticks=scale.ticks, x_ticks=_select_x_ticks(data.labels), legend=legend), scale


def lay_out_bars(values: Iterable[ChartValue], accent_colour: str) -> tuple[list[Bar], float]:
    """Return a bar for each value, and the position of zero, from which negative bars extend backwards."""
    lengths = [to_height(value) or 0 for value in values]
    minimum = min([0, *lengths])
    track_length = max([0, *lengths]) - minimum or 1
    colour = list_series_colours(accent_colour)[0]
    bars = [
        Bar(
            start=(min(length, 0) - minimum) / track_length,
            end=(max(length, 0) - minimum) / track_length,
            colour=MUTED_COLOUR if length < 0 else colour,
        )
        for length in lengths
    ]
    return bars, abs(minimum) / track_length


def _build_value_scale(series_heights: Iterable[_Heights], format_tick: ValueFormatter) -> ValueScale:
    """Return the scale with the smallest round step whose ticks are few, and are not rounded by their format."""
    heights = [0.0, *(height for series in series_heights for height in series if height is not None)]
    minimum, maximum = (Decimal(f"{bound:.12g}") for bound in (min(heights), max(heights)))  # without float residue
    if minimum == maximum:
        maximum = Decimal(1)
    first_exponent = (maximum - minimum).adjusted() - 1
    if all(map(float.is_integer, heights)):  # there is no half of a count
        first_exponent = max(first_exponent, 0)
    for step in (digit * Decimal(10) ** exponent for exponent in count(first_exponent) for digit in (1, 2, 5)):
        multiples = range(math.ceil(maximum / step), math.floor(minimum / step) - 1, -1)
        if len(multiples) - 1 <= _MAX_Y_INTERVAL_COUNT:
            labels = [format_tick(multiple * step if multiple else 0) for multiple in multiples]
            if step >= 1 or (len(set(labels)) == len(labels) and format_tick(step) != format_tick(2 * step)):
                break
    ticks = tuple(Tick(index / (len(labels) - 1), label) for index, label in enumerate(labels))
    return ValueScale(float(multiples[-1] * step), float(multiples[0] * step), ticks)


def _select_x_ticks(labels: Sequence[str]) -> tuple[Tick, ...]:
    """Return a tick for every label if they fit, or else for the first, the last and some evenly between them."""
    tick_count = max(2, _X_AXIS_CHARACTER_COUNT // (max(map(len, labels)) + 2))
    indexes: Iterable[int] = range(len(labels))
    if len(labels) > max(2 * tick_count - 1, _MAX_WRAPPED_TICK_COUNT):  # up to that, a label may take two lines
        indexes = (round(index * (len(labels) - 1) / (tick_count - 1)) for index in range(tick_count))
    return tuple(Tick(_get_band_centre(index, len(labels)), labels[index]) for index in indexes)


def _get_band_centre(index: int, band_count: int) -> float:
    return (index + 0.5) / band_count


def _list_stack_extents(heights: Sequence[_Heights]) -> list[_Heights]:
    """Return the top and the bottom of each stack."""
    stacks = list(zip(*heights, strict=True))
    return [[sum((clamp(height or 0, 0.0) for height in stack), 0.0) for stack in stacks] for clamp in (max, min)]


def _split_at_gaps(heights: _Heights, scale: ValueScale) -> Iterator[tuple[Point, ...]]:
    points = (
        None if height is None else (_get_band_centre(index, len(heights)), scale.get_y(height))
        for index, height in enumerate(heights)
    )
    return (tuple(filter(None, segment)) for is_drawn, segment in groupby(points, bool) if is_drawn)


def _draw_rule(y: float, colour: str) -> Polyline:
    return Polyline(points=((0, y), (1, y)), colour=colour, width=_GRIDLINE_WIDTH)


def _draw_line(heights: _Heights, scale: ValueScale, colour: str, width: float) -> Iterator[Shape]:
    for points in _split_at_gaps(heights, scale):
        if len(points) == 1:
            yield Dot(centre=points[0], colour=colour, radius=1.5 * width)
        else:
            yield Polyline(points=points, colour=colour, width=width)


def _draw_area(heights: _Heights, scale: ValueScale, colour: str) -> Iterator[Polygon]:
    """Tint the area between the line and zero."""
    zero_y = scale.get_y(0)
    for points in _split_at_gaps(heights, scale):
        if len(points) > 1:
            yield Polygon(points=((points[0][0], zero_y), *points, (points[-1][0], zero_y)), colour=colour)


def _draw_columns(
    heights: Sequence[_Heights], scale: ValueScale, colours: Sequence[str], *, is_stacked: bool
) -> Iterator[Polygon]:
    band_count = len(heights[0])
    group_width = min(_COLUMN_FRACTION / band_count, _MAX_COLUMN_GROUP_WIDTH)
    width = group_width if is_stacked else group_width / len(heights)
    for band_index, group in enumerate(zip(*heights, strict=True)):
        left = _get_band_centre(band_index, band_count) - group_width / 2
        bases = {True: 0.0, False: 0.0}  # by sign: negative values stack downwards
        for height, colour in zip(group, colours, strict=True):
            if height:
                base = bases[height > 0]
                base_y, end_y, right = scale.get_y(base), scale.get_y(base + height), left + width
                yield Polygon(points=((left, base_y), (left, end_y), (right, end_y), (right, base_y)), colour=colour)
                if is_stacked:
                    bases[height > 0] += height
            if not is_stacked:
                left += width
