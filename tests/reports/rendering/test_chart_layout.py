"""The geometry that the mail's image and documents share."""

from decimal import Decimal

import pytest

from reports.rendering.charts.chart_blocks import build_axis_cells
from reports.rendering.charts.colours import MAX_SERIES_COUNT, MUTED_COLOUR, list_series_colours
from reports.rendering.charts.drawing import Dot, Polygon, Polyline
from reports.rendering.charts.layout import lay_out_bars, lay_out_plot
from reports.rendering.charts.series import ChartData, Series
from reports.rendering.formatters import LocaleFormatter

ACCENT_COLOUR = "#2f5bd3"


def to_values(numbers):
    return [None if number is None else Decimal(str(number)) for number in numbers]


def build_plot(*number_lists, kind="lines", previous=None, format_tick="{:f}".format):
    data = ChartData(
        labels=[f"Nov {index + 1}" for index in range(len(number_lists[0]))],
        series=[Series(f"s{index}", to_values(numbers)) for index, numbers in enumerate(number_lists)],
        previous_series=[Series("Previous", to_values(previous))] if previous else [],
    )
    plot, _ = lay_out_plot(
        data, kind=kind, format_tick=lambda number: format_tick(Decimal(number)), accent_colour=ACCENT_COLOUR
    )
    return plot


def find_shapes(plot, colour):
    return [shape for shape in plot.shapes if shape.colour == colour]


def test_null_breaks_line_and_isolated_value_is_dot():
    dot, line = find_shapes(build_plot([4, None, 2, 0]), ACCENT_COLOUR)
    assert (type(dot), dot.centre) == (Dot, (0.125, 0))
    assert (type(line), line.points) == (Polyline, ((0.625, 0.5), (0.875, 1)))


def test_negative_values_get_zero_line_and_area_ends_at_it():
    plot = build_plot([-30, 10])
    [zero_line] = find_shapes(plot, MUTED_COLOUR)
    [area] = [shape for shape in plot.shapes if type(shape) is Polygon]
    assert [tick.text for tick in plot.y_ticks] == ["10", "0", "-10", "-20", "-30"]
    assert zero_line.points == ((0, 0.25), (1, 0.25))
    assert area.points == ((0.25, 0.25), (0.25, 1), (0.75, 0), (0.75, 0.25))


def test_stacked_columns_accumulate_on_each_side_of_zero():
    plot = build_plot([10], [-10], [20], kind="stacked columns")
    extents = [(shape.points[0][1], shape.points[1][1]) for shape in plot.shapes if type(shape) is Polygon]
    assert extents == [(0.75, 0.5), (0.75, 1), (0.5, 0)]
    assert [entry.text for entry in plot.legend] == ["s0", "s1", "s2"]


def test_grouped_columns_are_side_by_side():
    first, second = (shape for shape in build_plot([1], [2], kind="columns").shapes if type(shape) is Polygon)
    assert first.points[2][0] == second.points[0][0] == pytest.approx(0.5)


def test_tick_is_never_a_value_that_its_format_would_round():
    plot = build_plot([0.004], format_tick=LocaleFormatter("en", None, "UTC").format_percent)
    [dot] = find_shapes(plot, ACCENT_COLOUR)
    assert (plot.y_ticks[0].text, dot.centre[1]) == ("1%", pytest.approx(0.6))


def test_previous_window_is_faint_and_fits_the_scale():
    plot = build_plot([1, 2], previous=[50, 0])
    [line] = find_shapes(plot, plot.legend[1].colour)
    assert len(line.colour) == len("#rrggbbaa")
    assert [y for _, y in line.points] == [0, 1]


@pytest.mark.parametrize(
    ("numbers", "format_tick", "expected_ticks"),
    [
        ([0, 0], "{:f}".format, ["1", "0"]),
        ([2], "{:f}".format, ["2", "1", "0"]),
        ([0.3], "{:f}".format, ["0.3", "0.2", "0.1", "0"]),
        ([0.012], "{:.0%}".format, ["2%", "1%", "0%"]),
        ([None, "NaN", "Infinity"], "{:f}".format, ["1", "0"]),
    ],
)
def test_value_ticks_are_round_and_distinct(numbers, format_tick, expected_ticks):
    assert [tick.text for tick in build_plot(numbers, format_tick=format_tick).y_ticks] == expected_ticks


@pytest.mark.parametrize("label_count", [1, 4, 10, 30, 366])
def test_axis_cells_put_each_label_at_its_tick(label_count):
    plot = build_plot([1] * label_count)
    left_edge, extents = 0, {}
    for width, _, text in build_axis_cells(plot, band_count=label_count).x_cells:
        extents[text] = (left_edge, left_edge := left_edge + width / 100)
    assert left_edge == pytest.approx(1, abs=0.01)
    assert (plot.x_ticks[0].text, plot.x_ticks[-1].text) == ("Nov 1", f"Nov {label_count}")
    for tick in plot.x_ticks[1:-1]:
        assert sum(extents[tick.text]) / 2 == pytest.approx(tick.position, abs=0.01)


def test_negative_bars_extend_backwards_from_zero():
    bars, zero_position = lay_out_bars(to_values([30, -10, None]), ACCENT_COLOUR)
    assert zero_position == 0.25
    assert [(bar.start, bar.end) for bar in bars] == [(0.25, 1), (0, 0.25), (0.25, 0.25)]


@pytest.mark.parametrize(("accent_colour", "expected_colour"), [("#000000", "#737373"), ("#ffffff", "#a6a6a6")])
def test_series_colours_are_distinct_and_visible_on_light_and_dark(accent_colour, expected_colour):
    colours = list_series_colours(accent_colour)
    assert (colours[0], len(set(colours))) == (expected_colour, MAX_SERIES_COUNT)
