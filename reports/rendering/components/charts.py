"""The `bar_chart`, `line_chart` and `column_chart` components.

In all, `label` and `value` name columns, and `labels` and `format` are the format specs of those columns.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from decimal import Decimal
from hashlib import sha256
from operator import itemgetter

from jinja2 import pass_context
from jinja2.runtime import Context
from markupsafe import Markup
from msgspec import structs

from reports.models.mail import Attachment
from reports.models.numbers import to_decimal
from reports.rendering.blocks import ChartBlock
from reports.rendering.charts.chart_blocks import (
    build_axis_cells,
    build_bar_block,
    build_plot_block,
    format_chart_value,
)
from reports.rendering.charts.colours import MAX_SERIES_COUNT, list_series_colours, remove_opacity
from reports.rendering.charts.layout import PlotKind, to_height
from reports.rendering.charts.series import (
    AGGREGATE_FUNCTIONS,
    MISSING_TEXT,
    SINGLE_RATE,
    WEIGHTED_MEAN,
    AxisOptions,
    ChartData,
    ChartValue,
    Observations,
    Series,
    aggregate_by_label,
    aggregate_by_position,
    aggregate_by_time,
    parse_label_times,
    sum_numbers,
)
from reports.rendering.charts.time_axis import TIME_STEPS
from reports.rendering.components.arguments import require_choice, require_columns, resolve_headings, to_row_sequence
from reports.rendering.components.cells import escape_wrappable_cells, to_plain_text
from reports.rendering.context import RenderState, get_render_state
from reports.rendering.direction import isolate_html_cells
from reports.rendering.formatters import ValueFormatter
from reports.rendering.plain_text import format_block_as_text
from reports.rendering.rows import TemplateRow
from reports.rendering.sandbox.decorators import exposed_as

type _ValueColumns = str | Sequence[str] | Mapping[str, str]

_AXIS_MODES = ("window", "data", "labels")
_MAX_LABEL_COUNT = 400
_DEFAULT_BAR_COUNT = 12
_DEFAULT_UNMERGED_BAR_COUNT = 62  # for dates and rates, whose smallest values matter as much as the others


@pass_context
@exposed_as("bar_chart")
def render_bar_chart(
    context: Context,
    rows: Iterable[TemplateRow],
    label: str,
    value: str,
    format: str = "number",  # noqa: A002
    labels: str | None = None,
    sort: bool = False,
    limit: int | None = None,
    *,
    aggregate: str | None = None,
    weight: str | None = None,
) -> str:
    """Render a bar for each label, in the rows' order. Beyond `limit` bars, the smallest share the last one."""
    state = get_render_state(context)
    locale_context = state.locale_context
    aggregate = _resolve_aggregate(state, aggregate, weight, format)
    format_value = locale_context.formatter.get_value_formatter(format)
    all_rows = to_row_sequence(rows)
    observations = _read_observations(
        state, all_rows, label, {value: value}, series_column=None, weight_column=weight, has_window=False
    )
    options = _build_axis_options(state, all_rows, label, labels, step=None)
    data = aggregate_by_label(observations, None, names=[value], options=options, aggregate=aggregate)
    if not data.labels:
        return ""

    points = list(zip(data.labels, data.series[0].values, strict=True))
    if sort:
        points.sort(key=lambda point: -_get_magnitude(point[1]))
    if limit is None:
        first_cell = next(filter(None, observations.label_cells), None)  # a database may sort NULL first
        has_dates = any(parse_label_times([first_cell], options) or ())
        limit = _DEFAULT_BAR_COUNT if aggregate == "sum" and (sort or not has_dates) else _DEFAULT_UNMERGED_BAR_COUNT
    bars = _limit_bars(points, limit, format_value, locale_context.translations["others"], is_sum=aggregate == "sum")
    bar_labels, values, texts = map(list, zip(*bars, strict=True))
    block = build_bar_block(bar_labels, values, texts, locale_context.colour)
    if not context.eval_ctx.autoescape:
        return format_block_as_text(block)

    widths = [round(100 * (bar.end - bar.start)) for bar in block.bars]
    html_labels = isolate_html_cells(escape_wrappable_cells(block.labels), locale_context.macros.direction)
    negative_flags = [number < 0 for number in block.values]
    html = locale_context.macros.render(
        "bar_chart",
        zip(map(Markup, html_labels), block.formatted_values, widths, negative_flags, strict=True),
        list_series_colours(locale_context.colour)[0],
        zero=round(100 * block.zero_position),
    )
    return state.add_block(block, html)


def _define_plot_component(name: str, kind: PlotKind) -> Callable[..., str]:
    """Return the component `name`. Lines and columns take the same parameters, but only columns can be `stacked`."""

    @pass_context
    @exposed_as(name)
    def render_plot_component(
        context: Context,
        rows: Iterable[TemplateRow],
        label: str,
        value: _ValueColumns,
        format: str = "number",  # noqa: A002
        labels: str | None = None,
        *,
        series: str | None = None,
        previous: Iterable[TemplateRow] | None = None,
        aggregate: str | None = None,
        weight: str | None = None,
        step: str | None = None,
        axis: str = "window",
        stacked: bool = False,
    ) -> str:
        """Render a series for each column of `value`, or for each value of the column `series`."""
        if stacked and kind != "columns":
            raise ValueError(f"`{name}` cannot be `stacked`; use `column_chart`")
        state = get_render_state(context)
        data = _collect_chart_data(
            state,
            rows,
            previous,
            label=label,
            value=value,
            label_format=labels,
            series_column=series,
            weight_column=weight,
            aggregate=_resolve_aggregate(state, aggregate, weight, format),
            step=step,
            axis=axis,
            sums_previous_series=stacked,
        )
        return _render_plot(context, data, kind="stacked columns" if stacked else kind, value_format=format)

    return render_plot_component


render_line_chart = _define_plot_component("line_chart", "lines")
render_column_chart = _define_plot_component("column_chart", "columns")


def _resolve_aggregate(state: RenderState, aggregate: str | None, weight_column: str | None, value_format: str) -> str:
    """Percentages have no default, because they may be rates with unequal denominators or shares of one whole."""
    if weight_column:
        if aggregate not in (None, "mean"):
            raise ValueError(f"`weight` gives a mean, so `aggregate` cannot be {aggregate!r}")
        return WEIGHTED_MEAN
    if aggregate is not None:
        return require_choice("aggregate", aggregate, AGGREGATE_FUNCTIONS)
    # Templates that were frozen in ledger format 1 could not pass `aggregate`, and must render as they did.
    return SINGLE_RATE if value_format.startswith("percent") and not state.locale_context.is_format_1 else "sum"


def _get_magnitude(value: ChartValue) -> float:
    return abs(to_height(value) or 0)


def _limit_bars(
    points: list[tuple[str, ChartValue]], limit: int, format_value: ValueFormatter, others_label: str, *, is_sum: bool
) -> list[tuple[str, ChartValue, str]]:
    """Return the label, value and text of at most `limit` bars. Merged rates get their range and no bar."""
    if len(points) <= max(limit, 1):
        return [(label, value, format_chart_value(value, format_value)) for label, value in points]
    ranked_points = sorted(points, key=lambda point: -_get_magnitude(point[1]))
    merged_points = dict(ranked_points[max(limit, 1) - 1 :])
    numbers = [value for value in merged_points.values() if value is not None]
    total = sum_numbers(numbers) if is_sum and numbers else None
    text = format_chart_value(total, format_value)
    if not is_sum and (finite_numbers := [number for number in numbers if number.is_finite()]):
        text = " \N{EN DASH} ".join(dict.fromkeys(map(format_value, (min(finite_numbers), max(finite_numbers)))))
    return [
        *(
            (label, value, format_chart_value(value, format_value))
            for label, value in points
            if label not in merged_points
        ),
        (f"{others_label} ({len(merged_points)})", total, text),
    ]


def _collect_chart_data(
    state: RenderState,
    rows: Iterable[TemplateRow],
    previous_rows: Iterable[TemplateRow] | None,
    *,
    label: str,
    value: _ValueColumns,
    label_format: str | None,
    series_column: str | None,
    weight_column: str | None,
    aggregate: str,
    step: str | None,
    axis: str,
    sums_previous_series: bool,
) -> ChartData:
    require_choice("axis", axis, _AXIS_MODES)
    if step is not None:
        require_choice("step", step, TIME_STEPS)
    names_by_column = resolve_headings([value] if isinstance(value, str) else value, state.locale_context)
    max_column_count = 1 if series_column else MAX_SERIES_COUNT
    has_duplicate_name = len(set(names_by_column.values())) < len(names_by_column)
    if has_duplicate_name or not 1 <= len(names_by_column) <= max_column_count:
        raise ValueError(
            f"`value` must have 1 to {MAX_SERIES_COUNT} columns with different names, and only 1 if `series` is given"
        )
    row_sets = [to_row_sequence(rows)] + ([] if previous_rows is None else [to_row_sequence(previous_rows)])
    observation_sets = [
        _read_observations(
            state, row_set, label, names_by_column, series_column, weight_column, has_window=axis == "window"
        )
        for row_set in row_sets
    ]
    names = list(names_by_column.values())
    if series_column:
        names = _limit_series(observation_sets, state.locale_context.translations["others"], aggregate)
    current, previous = observation_sets[0], None if previous_rows is None else observation_sets[1]
    options = _build_axis_options(state, row_sets[0] or row_sets[-1], label, label_format, step)
    data = None
    if axis != "labels":
        data = aggregate_by_time(current, previous, names=names, options=options, aggregate=aggregate)
    if data is None:
        if previous and (axis == "labels" or not current.label_cells):
            data = aggregate_by_position(current, previous, names=names, options=options, aggregate=aggregate)
        data = data or aggregate_by_label(current, previous, names=names, options=options, aggregate=aggregate)
        if len(data.labels) > _MAX_LABEL_COUNT:
            raise ValueError(f"a chart has at most {_MAX_LABEL_COUNT} labels, and this one has {len(data.labels):,}")
    if not data.previous_series:
        return data
    previous_word = state.locale_context.translations["previous"]
    return structs.replace(data, previous_series=_name_previous_series(data, previous_word, sums_previous_series))


def _read_observations(
    state: RenderState,
    rows: Sequence[TemplateRow],
    label_column: str,
    names_by_column: Mapping[str, str],
    series_column: str | None,
    weight_column: str | None,
    *,
    has_window: bool,
) -> Observations:
    window = state.find_window(rows) if has_window else None
    observations = Observations(label_cells=[], series_names=[], value_cells=[], window=window)
    if not rows:
        return observations
    require_columns(rows[0], filter(None, (label_column, series_column, weight_column, *names_by_column)))
    for column, name in names_by_column.items():
        observations.label_cells.extend(map(itemgetter(label_column), rows))
        get_value_cell = itemgetter(column, weight_column) if weight_column else itemgetter(column)
        observations.value_cells.extend(map(get_value_cell, rows))
        if series_column:
            format_name = _get_label_formatter(state, rows, series_column, None)
            translate = state.locale_context.translate
            observations.series_names.extend(translate(format_name(row[series_column]) or MISSING_TEXT) for row in rows)
        else:
            observations.series_names.extend([name] * len(rows))
    return observations


def _limit_series(observation_sets: Collection[Observations], others_label: str, aggregate: str) -> list[str]:
    """Return the series' names in order of first appearance, after renaming the smallest if there are too many."""
    names = list(dict.fromkeys(name for observations in observation_sets for name in observations.series_names))
    if len(names) <= MAX_SERIES_COUNT:
        return names
    if aggregate != "sum":
        raise ValueError(f"`series` has {len(names)} values; beyond {MAX_SERIES_COUNT}, only sums can be merged")
    magnitudes: Counter[str] = Counter()
    for observations in observation_sets:
        for name, cell in zip(observations.series_names, observations.value_cells, strict=True):
            magnitudes.update({name: _get_magnitude(to_decimal(cell or 0))})
    kept_names = {name for name, _ in magnitudes.most_common(MAX_SERIES_COUNT - 1)}
    merged_name = f"{others_label} ({len(names) - len(kept_names)})"
    for observations in observation_sets:
        observations.series_names[:] = (
            name if name in kept_names else merged_name for name in observations.series_names
        )
    return [*filter(kept_names.__contains__, names), merged_name]


def _name_previous_series(data: ChartData, previous_word: str, is_summed: bool) -> list[Series]:
    if len(data.previous_series) > 1 and not is_summed:
        return [Series(f"{series.name} ({previous_word})", series.values) for series in data.previous_series]
    stacks = zip(*(series.values for series in data.previous_series), strict=True)
    number_stacks = ([value for value in stack if value is not None] for stack in stacks)
    return [Series(previous_word, [sum_numbers(numbers) if numbers else None for numbers in number_stacks])]


def _get_label_formatter(
    state: RenderState, rows: Sequence[TemplateRow], column: str, format_spec: str | None
) -> ValueFormatter:
    formatter = state.locale_context.formatter
    if format_spec:
        return formatter.get_value_formatter(format_spec)
    format_cell = formatter.get_column_formatter(state.find_column_types(rows, rows[0]).get(column) if rows else None)
    return lambda cell: cell if type(cell) is str else to_plain_text(format_cell(cell), state.blocks)


def _build_axis_options(
    state: RenderState, rows: Sequence[TemplateRow], label_column: str, label_format: str | None, step: str | None
) -> AxisOptions:
    return AxisOptions(
        formatter=state.locale_context.formatter,
        label_format=label_format,
        format_label=_get_label_formatter(state, rows, label_column, label_format),
        step_name=step,
    )


def _render_plot(context: Context, data: ChartData, *, kind: PlotKind, value_format: str) -> str:
    state = get_render_state(context)
    locale_context = state.locale_context
    format_value = locale_context.formatter.get_value_formatter(value_format)
    if not data.labels:
        return ""

    def format_tick(number: Decimal) -> str:
        is_whole_amount = value_format == "money" and number == int(number)
        return locale_context.formatter.format_money(number, digits=0) if is_whole_amount else format_value(number)

    block = build_plot_block(
        data, kind=kind, format_value=format_value, format_tick=format_tick, accent_colour=locale_context.colour
    )
    if not context.eval_ctx.autoescape:
        return format_block_as_text(block)
    return state.add_block(block, _render_plot_html(state, block, data.labels))


def _render_plot_html(state: RenderState, block: ChartBlock, labels: list[str]) -> str:
    from reports.rendering.charts.image import draw_png  # imported lazily, because it loads Pillow

    assert block.plot
    png = draw_png(block.plot.shapes)
    image = Attachment(name=f"chart-{sha256(png).hexdigest()[:16]}@report.png", media_type="image/png", content=png)
    if image not in state.images:
        state.images.append(image)
    macros = state.locale_context.macros
    axes = build_axis_cells(block.plot, band_count=len(labels))
    html = macros.render("line_chart", f"cid:{image.name}", block.alt_text, labels, block.axis_labels, axes=axes)
    if block.plot.legend:
        # Mail clients ignore a colour's opacity, so the faint lines of the earlier window get a symbol of their own.
        colours = [remove_opacity(entry.colour) for entry in block.plot.legend]
        entries = zip(block.plot.legend, colours, strict=True)
        html += macros.render("legend", [(entry.text, colour, colour != entry.colour) for entry, colour in entries])
    return html
