"""Aggregation of rows into the series of a chart, which have one value for each label of its axis."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, time
from decimal import Context, Decimal
from functools import reduce
from typing import Any

from msgspec import Struct

from reports.models.columns import ParsedText
from reports.models.numbers import EXACT_CONTEXT, count_approximate_places, set_scale, to_written_decimal
from reports.rendering.charts.time_axis import (
    MAX_INTERVAL_COUNT,
    TimeStep,
    TimeWindow,
    find_automatic_step,
    find_data_step,
    find_format_step,
    format_interval_labels,
    get_named_step,
)
from reports.rendering.formatters import LocaleFormatter, ValueFormatter

type ChartValue = Decimal | None  # None is a gap
type _CellsByPosition = Mapping[Hashable, Mapping[str, list[Any]]]  # then by series name

MISSING_TEXT = "\N{EN DASH}"
# Values of `aggregate` that a template cannot name.
SINGLE_RATE = "single rate"  # a label may have only one value
WEIGHTED_MEAN = "weighted mean"  # each value cell is a pair of a value and its weight

_TEMPORAL_FORMAT_NAMES = ("date", "time")  # also `datetime`
_DIVISION_CONTEXT = Context(prec=34, traps=[])
_SEPARATOR_POSITION = object()  # keeps the rows without a date apart from the last interval
_SAME_WEEKDAY_TIMES = (datetime(2024, 1, 8, 12, tzinfo=UTC), datetime(2025, 2, 17, 12, tzinfo=UTC))


def sum_numbers(numbers: Iterable[Decimal]) -> Decimal:
    return reduce(EXACT_CONTEXT.add, numbers, Decimal())


# The keys are the values of the charts' `aggregate` parameter.
AGGREGATE_FUNCTIONS: dict[str, Callable[[Sequence[Decimal]], Decimal]] = {
    "sum": sum_numbers,
    "mean": lambda numbers: _DIVISION_CONTEXT.divide(sum_numbers(numbers), len(numbers)),
    "min": lambda numbers: reduce(EXACT_CONTEXT.min, numbers),
    "max": lambda numbers: reduce(EXACT_CONTEXT.max, numbers),
    "last": lambda numbers: numbers[-1],
}


class Observations(Struct, frozen=True, kw_only=True):
    """The cells that a chart reads from one set of rows. The lists have an item for each value."""

    label_cells: list[Any]
    series_names: list[str]
    value_cells: list[Any]
    window: TimeWindow | None  # that the rows were read for


class AxisOptions(Struct, frozen=True, kw_only=True):
    formatter: LocaleFormatter
    label_format: str | None
    format_label: ValueFormatter
    step_name: str | None


class Series(Struct, frozen=True):
    name: str
    values: list[ChartValue]


class ChartData(Struct, frozen=True, kw_only=True):
    labels: list[str]
    series: list[Series]
    previous_series: list[Series] = []  # those of the earlier window, in the same order
    rowless_indexes: frozenset[int] = frozenset()  # of the labels that no row has


def aggregate_by_label(
    current: Observations, previous: Observations | None, *, names: list[str], options: AxisOptions, aggregate: str
) -> ChartData:
    """Return the series `names`, with a value for each formatted label in order of first appearance."""

    def group_by_label(observations: Observations) -> _CellsByPosition:
        labels = (options.format_label(cell) or MISSING_TEXT for cell in observations.label_cells)
        return _group_cells(labels, observations)

    cells, previous_cells = group_by_label(current), group_by_label(previous) if previous else {}
    labels = list(map(str, {**cells, **previous_cells}))
    return ChartData(
        labels=labels,
        series=_build_series(cells, labels, names, aggregate),
        previous_series=_build_series(previous_cells, labels, names, aggregate) if previous else [],
    )


def aggregate_by_position(
    current: Observations, previous: Observations, *, names: list[str], options: AxisOptions, aggregate: str
) -> ChartData | None:
    """Return the series `names` for the labels of `current`, with the nth date of `previous` at the nth label.

    Return None if the labels can match across windows: they are not dates, or only weekdays or times of day.
    """
    if not any(parse_label_times(previous.label_cells, options) or ()):
        return None
    if options.label_format and len(set(map(options.format_label, _SAME_WEEKDAY_TIMES))) == 1:
        return None
    data, previous_data = (
        aggregate_by_label(observations, None, names=names, options=options, aggregate=aggregate)
        for observations in (current, previous)
    )
    label_count = len(data.labels)
    previous_series = [
        Series(series.name, (series.values + [None] * label_count)[:label_count]) for series in previous_data.series
    ]
    return ChartData(labels=data.labels, series=data.series, previous_series=previous_series)


def aggregate_by_time(
    current: Observations, previous: Observations | None, *, names: list[str], options: AxisOptions, aggregate: str
) -> ChartData | None:
    """Return the series `names` on a time axis, or None if the labels are not points in time."""
    times = parse_label_times(current.label_cells, options)
    previous_times = parse_label_times(previous.label_cells, options) if previous else []
    if times is None or previous_times is None:
        return None
    distinct_times, distinct_previous_times = set(filter(None, times)), set(filter(None, previous_times))
    # A query need not use its window. The axis covers the window only if no row contradicts it.
    window = current.window if current.window and current.window.contains_all(distinct_times) else None
    if not (distinct_times or (window and distinct_previous_times)):
        return None
    step, label_format = _select_step(distinct_times or distinct_previous_times, window, options)
    indexes = step.list_indexes(distinct_times, window)
    if len(indexes) > MAX_INTERVAL_COUNT:  # a sentinel date, such as 9999-12-31
        return None
    labels = list(format_interval_labels(options.formatter, label_format, step, indexes))
    if not options.step_name and 2 * len(set(labels)) <= len(labels):  # a cycle, such as the days of the week
        return None

    def group_by_interval(
        observations: Observations, local_times: list[datetime | None], first_index: int
    ) -> _CellsByPosition:
        offsets = {
            local_time: step.get_index(local_time) - first_index for local_time in set(local_times) if local_time
        }
        return _group_cells((local_time and offsets[local_time] for local_time in local_times), observations)

    cells = group_by_interval(current, times, indexes.start)
    positions: list[Hashable] = list(range(len(indexes)))
    if None in cells:
        positions += [_SEPARATOR_POSITION, None]
        labels += ["", MISSING_TEXT]
    previous_cells: _CellsByPosition = {}
    previous_series = []
    if previous:
        previous_window = _find_previous_window(previous, distinct_previous_times, window)
        previous_indexes = step.list_indexes(distinct_previous_times, previous_window)
        previous_cells = group_by_interval(previous, previous_times, previous_indexes.start)
        previous_positions = [
            position if position in range(len(previous_indexes)) else _SEPARATOR_POSITION for position in positions
        ]
        previous_series = _build_series(previous_cells, previous_positions, names, aggregate)
    return ChartData(
        labels=labels,
        series=_build_series(cells, positions, names, aggregate),
        previous_series=previous_series,
        rowless_indexes=frozenset(range(len(indexes))).difference(cells, previous_cells),
    )


def parse_label_times(cells: Iterable[Any], options: AxisOptions) -> list[datetime | None] | None:
    """Return the wall-clock time of each cell, with None for a blank or invalid one, or None if they are no dates."""
    parses_text = bool(options.step_name) or (options.label_format or "").startswith(_TEMPORAL_FORMAT_NAMES)
    if options.label_format and not parses_text:
        return None
    local_times: list[datetime | None] = []
    for cell in cells:
        value = cell.value if type(cell) is ParsedText else cell
        if not (value is None or isinstance(value, date) or (parses_text and isinstance(value, str))):
            return None
        match options.formatter.to_local_time(value):
            case datetime() as local_time:
                local_times.append(local_time.replace(tzinfo=None))
            case date() as day:
                local_times.append(datetime.combine(day, time()))
            case time():
                return None
            case _:
                local_times.append(None)
    return local_times


def _select_step(times: set[datetime], window: TimeWindow | None, options: AxisOptions) -> tuple[TimeStep, str]:
    """Return the step of the axis, and the format of its labels."""
    if options.step_name:
        step = get_named_step(options.step_name, window)
        if options.step_name == "week" and len(aligned_steps := {step.align_to(day) for day in times}) == 1:
            step = aligned_steps.pop() if len(times) > 1 else step  # the query has chosen the first day of the week
        return step, options.label_format or step.label_format
    format_step = find_format_step(options.formatter, options.label_format) if options.label_format else None
    if steps := list(filter(None, (format_step, find_data_step(times)))):
        step = max(steps, key=lambda step: step.approximate_minutes)
        if len(step.list_indexes(times, window)) <= MAX_INTERVAL_COUNT:
            return step, options.label_format or step.label_format
    step = find_automatic_step(times, window)
    return step, step.label_format


def _find_previous_window(
    previous: Observations, times: set[datetime], current_window: TimeWindow | None
) -> TimeWindow | None:
    """Return the window of the earlier rows: their dataset's, or else the one just before `current_window`."""
    if current_window is None:
        return None
    candidates = filter(None, (previous.window, current_window.get_preceding_window()))
    return next((window for window in candidates if window.contains_all(times)), None)


def _group_cells(positions: Iterable[Hashable], observations: Observations) -> _CellsByPosition:
    cells: defaultdict[Hashable, defaultdict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for position, name, cell in zip(positions, observations.series_names, observations.value_cells, strict=True):
        cells[position][name].append(cell)
    return cells


def _build_series(
    cells: _CellsByPosition, positions: Sequence[Hashable], names: list[str], aggregate: str
) -> list[Series]:
    def compute_value(position: Hashable, name: str) -> ChartValue:
        if value_cells := cells.get(position, {}).get(name):
            return _aggregate_cells(value_cells, aggregate)
        return Decimal() if aggregate == "sum" and position is not _SEPARATOR_POSITION else None

    return [Series(name, [compute_value(position, name) for position in positions]) for name in names]


def _aggregate_cells(cells: list[Any], aggregate: str) -> ChartValue:
    """Combine the cells that are not NULL. Return None if all are."""
    if aggregate == WEIGHTED_MEAN:
        return _compute_weighted_mean(cells)
    numbers = [to_written_decimal(cell or 0) for cell in cells if cell is not None and cell != ""]
    if not numbers:
        return None
    if aggregate == SINGLE_RATE and len(numbers) > 1:
        raise ValueError(
            f'{len(numbers)} rows of a chart of percentages share a label. To combine rates, pass weight="COLUMN" '
            'with the column of their denominators; otherwise pass aggregate="mean" or aggregate="sum"'
        )
    number = numbers[0] if aggregate == SINGLE_RATE else AGGREGATE_FUNCTIONS[aggregate](numbers)
    is_approximate = float in map(type, cells) or (aggregate == "mean" and len(numbers) > 1)
    return _round_approximate(number) if is_approximate else number


def _compute_weighted_mean(cell_pairs: Iterable[tuple[Any, Any]]) -> ChartValue:
    """Leave out the pairs whose value is NULL. Return None if the other weights add up to zero."""
    pairs = [
        (to_written_decimal(value or 0), to_written_decimal(weight or 0))
        for value, weight in cell_pairs
        if value is not None and value != ""
    ]
    if not (total_weight := sum_numbers(weight for _, weight in pairs)):
        return None
    weighted_total = sum_numbers(EXACT_CONTEXT.multiply(value, weight) for value, weight in pairs)
    return _round_approximate(_DIVISION_CONTEXT.divide(weighted_total, total_weight))


def _round_approximate(number: Decimal) -> Decimal:
    return set_scale(number, count_approximate_places(number)) if number.is_finite() else number
