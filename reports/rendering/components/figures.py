"""The components that show single values: `figures`, `change` and `badge`."""

import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from jinja2 import pass_context
from jinja2.runtime import Context
from msgspec import Struct

from reports.models.columns import ParsedText
from reports.models.numbers import EXACT_CONTEXT, count_approximate_places, set_scale, to_written_decimal
from reports.rendering.blocks import FigureChange, FiguresBlock
from reports.rendering.components.arguments import require_choice
from reports.rendering.components.cells import find_struck_texts, remove_markers, to_html_cells, to_plain_text
from reports.rendering.components.macro_cache import get_figures_format_string, render_badge_html
from reports.rendering.context import LocaleContext, get_render_state
from reports.rendering.direction import isolate_html_cells
from reports.rendering.formatters import ValueFormatter
from reports.rendering.plain_text import format_block_as_text, format_figure
from reports.rendering.sandbox.decorators import exposed_as

_MISSING_VALUE = "\N{EN DASH}"
_GOOD_DIRECTIONS = ("up", "down", "neither")
_SMALLEST_SHOWN_RATIO = Decimal("0.001")
_WHOLE_PERCENT_RATIO = Decimal("0.0995")  # from here on, a percentage has no decimal place
_HALF_PERCENT_RATIO = Decimal("0.005")
_ROW_CHARACTER_COUNT = 48  # of the values in one row of figures, including their padding
_PADDING_CHARACTER_COUNT = 3
_MAX_COLUMN_COUNT = 4


class ComparedValue(Struct, frozen=True):
    """The result of `change`. Outside `figures`, it prints as one line of text."""

    text: str
    change: FigureChange | None

    def __str__(self) -> str:
        return format_figure(self.text, self.change)


@pass_context
@exposed_as("figures")
def render_figures(context: Context, items: Mapping[str, Any]) -> str:
    """Render a row of headline figures. `items` maps each label to its value, or to the result of `change`."""
    state = get_render_state(context)
    locale_context = state.locale_context
    formatter = locale_context.formatter
    cells: list[str] = []  # the label and the value of each figure
    changes = {}
    for index, (label, value) in enumerate(items.items()):
        if type(value) is ComparedValue:
            if value.change:
                changes[index] = value.change
            value = value.text
        cells.append(locale_context.translate(label if isinstance(label, str) else str(label)))
        cells.append(formatter.format_number(value) if type(value) is int else formatter.format_by_type(value))
    texts, struck_texts = cells, {}
    if set(map(type, cells)) != {str}:
        texts, cells = [to_plain_text(cell, state.blocks) for cell in cells], list(map(remove_markers, cells))
        struck_texts = find_struck_texts(cells, texts)
    block = FiguresBlock(list(zip(texts[::2], texts[1::2], strict=True)), changes, struck_texts)
    if not context.eval_ctx.autoescape:
        return format_block_as_text(block)

    html_cells = list(
        isolate_html_cells(to_html_cells(cells, allows_word_breaks=True), locale_context.macros.direction)
    )
    for index, change in changes.items():
        change_html = locale_context.macros.render("change", change.direction, change.text, change.tone, change.note)
        html_cells[2 * index + 1] = f"{html_cells[2 * index + 1]}{change_html}"
    format_string = get_figures_format_string(locale_context.macros, len(items), _count_columns(texts[1::2]))
    return state.add_block(block, format_string % tuple(html_cells))


@pass_context
@exposed_as("change")
def compare_values(
    context: Context,
    value: Any,
    previous: Any,
    format: str = "number",  # noqa: A002
    good: str = "up",
) -> ComparedValue:
    """Return `value` with its change against `previous`. `good` is the direction that is shown as good."""
    require_choice("good", good, _GOOD_DIRECTIONS)
    locale_context = get_render_state(context).locale_context
    format_value = locale_context.formatter.get_value_formatter(format)
    number, previous_number = _to_finite_number(value), _to_finite_number(previous)
    text = format_value(value) or _MISSING_VALUE
    if number is None or previous_number is None:
        return ComparedValue(text, None)
    note = locale_context.translations["change_from"].replace("{value}", format_value(previous))
    if number == previous_number:
        unchanged_text = locale_context.translations["unchanged"]
        return ComparedValue(text, FigureChange(direction="none", text=unchanged_text, tone="neutral", note=""))
    is_increase = number > previous_number
    change = FigureChange(
        direction="up" if is_increase else "down",
        text=_format_change(
            number, previous_number, locale_context, format_value, is_rate=format.startswith("percent")
        ),
        tone="neutral" if good == "neither" else "good" if is_increase == (good == "up") else "bad",
        note=note,
    )
    return ComparedValue(text, change)


@pass_context
@exposed_as("badge")
def render_badge(context: Context, text: object, tone: str = "neutral") -> str:
    locale_context = get_render_state(context).locale_context
    label = locale_context.translate(locale_context.formatter.format_by_type(text))
    return render_badge_html(locale_context.macros, label, tone) if context.eval_ctx.autoescape else label


def _count_columns(value_texts: Sequence[str]) -> int:
    """Return how many figures to put in a row, so that their values fit and the rows are evenly filled."""
    if not value_texts:
        return 1
    fitting_count = _ROW_CHARACTER_COUNT // (max(map(len, value_texts)) + _PADDING_CHARACTER_COUNT)
    row_count = math.ceil(len(value_texts) / min(max(fitting_count, 1), _MAX_COLUMN_COUNT))
    return math.ceil(len(value_texts) / row_count)


def _to_finite_number(value: Any) -> Decimal | None:
    """Return None for NULL, NaN or an invalid cell. A float loses its residue, so that it cannot fake a change."""
    if value is None or value == "" or (type(value) is ParsedText and value.value is None):
        return None
    if not (number := to_written_decimal(value)).is_finite():
        return None
    return set_scale(number, count_approximate_places(number)) if type(value) is float else number


def _format_change(
    number: Decimal, previous: Decimal, locale_context: LocaleContext, format_value: ValueFormatter, *, is_rate: bool
) -> str:
    """Return the size of a change: relative where that has a meaning, and otherwise as a difference."""
    formatter = locale_context.formatter
    difference = EXACT_CONTEXT.subtract(number, previous).copy_abs()
    if not is_rate and (previous <= 0 or number < 0):
        return format_value(difference)
    ratio = difference if is_rate else difference / previous
    prefix = "<" if ratio < _SMALLEST_SHOWN_RATIO else ""
    ratio = max(ratio, _SMALLEST_SHOWN_RATIO)
    digits = 1 if ratio < _WHOLE_PERCENT_RATIO else 0
    if not is_rate and 0 < number < previous and ratio >= 1 - _HALF_PERCENT_RATIO:  # 100% would mean zero
        largest_ratio = 1 - _SMALLEST_SHOWN_RATIO
        prefix, ratio, digits = ">" if ratio > largest_ratio else "", min(ratio, largest_ratio), 1
    if is_rate:
        points = prefix + formatter.format_number(100 * ratio, digits)
        return locale_context.translations["percentage_points"].replace("{value}", points)
    return prefix + formatter.format_percent(ratio, digits)
