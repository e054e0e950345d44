"""Building of a chart's block, with its geometry, its text form and its alternative text."""

from itertools import groupby, pairwise

from msgspec import Struct

from reports.rendering.blocks import ChartBlock, TableBlock
from reports.rendering.charts.drawing import Plot
from reports.rendering.charts.layout import (
    IMAGE_MARGIN,
    PLOT_HEIGHT,
    PlotKind,
    lay_out_bars,
    lay_out_plot,
    to_height,
)
from reports.rendering.charts.series import MISSING_TEXT, ChartData, ChartValue, Series
from reports.rendering.formatters import ValueFormatter

_MIN_COLLAPSED_LABEL_COUNT = 3
_AXIS_CHARACTER_WIDTH = 7  # in pixels


class AxisCells(Struct, frozen=True, kw_only=True):
    """A plot's ticks as table cells, because a mail cannot position text."""

    image_height: int
    y_label_width: int  # stated, because Outlook for macOS gives a column without a width none
    y_cells: list[tuple[int, str]]  # height in pixels, text at the cell's bottom
    x_cells: list[tuple[float, str, str]]  # width in percent, alignment, text


def format_chart_value(value: ChartValue, format_value: ValueFormatter) -> str:
    return MISSING_TEXT if value is None else format_value(value)


def build_bar_block(
    labels: list[str], values: list[ChartValue], formatted_values: list[str], accent_colour: str
) -> ChartBlock:
    bars, zero_position = lay_out_bars(values, accent_colour)
    return ChartBlock(
        is_line_chart=False,
        labels=labels,
        values=[to_height(value) or 0 for value in values],
        formatted_values=formatted_values,
        bars=bars,
        zero_position=zero_position,
        alt_text="; ".join(map("{}: {}".format, labels, formatted_values, strict=True)),
    )


def build_plot_block(
    data: ChartData, *, kind: PlotKind, format_value: ValueFormatter, format_tick: ValueFormatter, accent_colour: str
) -> ChartBlock:
    plot, scale = lay_out_plot(data, kind=kind, format_tick=format_tick, accent_colour=accent_colour)
    all_series = [*data.series, *data.previous_series]
    texts = [[format_chart_value(value, format_value) for value in series.values] for series in all_series]
    # The released fields hold one series and cannot express a gap, so they omit gaps. They must not be empty.
    heights = {
        index: height for index, value in enumerate(data.series[0].values) if (height := to_height(value)) is not None
    } or {0: 0.0}
    return ChartBlock(
        is_line_chart=kind == "lines",
        labels=[data.labels[index] for index in heights],
        values=[1 - scale.get_y(height) if kind == "lines" else height for height in heights.values()],
        formatted_values=[texts[0][index] for index in heights],
        axis_labels=(plot.y_ticks[-1].text, plot.y_ticks[0].text),
        plot=plot,
        alt_text=". ".join(
            (f"{series.name}. " if plot.legend else "") + _describe_series(data.labels, series, series_texts)
            for series, series_texts in zip(all_series, texts, strict=True)
        ),
        text_form=_build_text_form(data, [entry.text for entry in plot.legend], texts),
    )


def build_axis_cells(plot: Plot, *, band_count: int) -> AxisCells:
    bottoms = [0, *(round(tick.position * PLOT_HEIGHT) + 2 * IMAGE_MARGIN for tick in plot.y_ticks)]
    y_cells = [(bottom - top, tick.text) for (top, bottom), tick in zip(pairwise(bottoms), plot.y_ticks, strict=True)]
    if len(plot.x_ticks) == band_count:
        x_cells = [(1 / band_count, "center", tick.text) for tick in plot.x_ticks]
    else:
        # An inner label is centred in a cell of its own. The outer labels get what remains up to the edges.
        first_tick, *inner_ticks, last_tick = plot.x_ticks
        half_width = min(right.position - left.position for left, right in pairwise(plot.x_ticks)) * 0.4
        x_cells, edge, pending_cell = [], 0.0, ("left", first_tick.text)
        for tick in inner_ticks:
            x_cells += [(tick.position - half_width - edge, *pending_cell), (2 * half_width, "center", tick.text)]
            edge, pending_cell = tick.position + half_width, ("left", "")
        if not inner_ticks:
            x_cells, edge = [(0.5, *pending_cell)], 0.5
        x_cells.append((1 - edge, "right", last_tick.text))
    return AxisCells(
        image_height=bottoms[-1],
        y_label_width=_AXIS_CHARACTER_WIDTH * (1 + max(len(tick.text) for tick in plot.y_ticks)),
        y_cells=y_cells,
        x_cells=[(round(100 * width, 1), alignment, text) for width, alignment, text in x_cells],
    )


def _describe_series(labels: list[str], series: Series, texts: list[str]) -> str:
    """Return the first, lowest, highest and last points, in the order of the axis."""
    heights = {index: height for index, value in enumerate(series.values) if (height := to_height(value)) is not None}
    if not heights:
        return MISSING_TEXT
    indexes = {min(heights), min(heights, key=heights.__getitem__), max(heights, key=heights.__getitem__), max(heights)}
    return "; ".join(f"{labels[index]}: {texts[index]}" for index in sorted(indexes))


def _build_text_form(data: ChartData, names: list[str], texts: list[list[str]]) -> TableBlock:
    """Return a row for each label. A long sequence of intervals without rows shares one."""
    rows: list[list[str]] = []
    all_rows = (list(row) for row in zip(data.labels, *texts, strict=True))
    for shared_texts, group in groupby(
        enumerate(all_rows), lambda item: item[0] in data.rowless_indexes and item[1][1:]
    ):
        group_rows = [row for _, row in group if row[0]]
        if shared_texts and len(group_rows) >= _MIN_COLLAPSED_LABEL_COUNT:
            group_rows = [[f"{group_rows[0][0]} \N{EN DASH} {group_rows[-1][0]}", *shared_texts]]
        rows += group_rows
    return TableBlock(
        headings=["", *names] if names else [],
        columns=list(map(list, zip(*rows, strict=True))),
        numeric_flags=[False, *[True] * len(texts)],
    )
