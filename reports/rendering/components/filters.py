"""Template filters that format a value, or that sum or select rows."""

from collections.abc import Callable, Iterable
from datetime import date
from decimal import Decimal
from functools import reduce
from operator import itemgetter
from typing import Any

from jinja2 import Undefined, pass_context
from jinja2.runtime import Context

from reports.models.columns import ParsedText
from reports.models.numbers import EXACT_CONTEXT, strip_trailing_zeros, to_decimal
from reports.rendering.context import get_render_state
from reports.rendering.rows import TemplateRow
from reports.rendering.sandbox.decorators import exposed_as
from reports.rendering.shared_rows import SharedRows, compute_once

_CACHEABLE_CLASSES = frozenset({str, ParsedText, bool, int, float, Decimal, date, type(None)})


def build_format_filter(format_method: Callable[..., str]) -> Callable[..., str]:
    """Return a filter that calls `format_method` on the `LocaleFormatter` of the mail that is being rendered."""

    @pass_context
    def format_value(context: Context, value: Any, *args: Any, **kwargs: Any) -> str:
        if isinstance(value, Undefined):
            return str(value)  # raises an error that names the variable
        return format_method(get_render_state(context).locale_context.formatter, value, *args, **kwargs)

    return format_value


class ColumnSum:
    """The exact sum of one column, ignoring NULLs."""

    __slots__ = ("_has_scale", "_total", "column")

    def __init__(self, column: str) -> None:
        self.column = column
        self._total: Decimal | None = None
        self._has_scale = False  # only the trailing zeros of a decimal column have a meaning

    def add_rows(self, rows: Iterable[TemplateRow]) -> None:
        try:
            values = filter(None, map(itemgetter(self.column), rows))
            if self._total is None:
                if (first_value := next(values, None)) is None:
                    return
                self._total, self._has_scale = to_decimal(first_value), type(first_value) is Decimal
            self._total = reduce(EXACT_CONTEXT.add, map(to_decimal, values), self._total)
        except KeyError:
            raise ValueError(f"the rows have no column {self.column!r}") from None
        except ValueError as error:
            raise ValueError(f"the column {self.column!r} cannot be totalled: {error}") from None

    def get_total(self) -> Decimal:
        total = Decimal() if self._total is None else self._total
        return total if self._has_scale else strip_trailing_zeros(total)


@exposed_as("total")
def sum_column(rows: Iterable[TemplateRow], column: str) -> Decimal:
    """Return the exact sum of `column`, ignoring NULLs."""

    def compute_total() -> Decimal:
        column_sum = ColumnSum(column)
        column_sum.add_rows(rows)
        return column_sum.get_total()

    return compute_once(rows, ("total", column), compute_total)


@exposed_as("running_total")
def add_running_total(
    rows: Iterable[TemplateRow], column: str, name: str = "running_total", start: Any = 0
) -> list[TemplateRow]:
    """Return copies of `rows` with the column `name`: `start` plus the exact sum of `column` up to that row."""
    try:
        start_number = to_decimal(0 if start is None else start)
    except ValueError as error:
        raise ValueError(f"`start` of running_total() is invalid: {error}") from None
    column_sum, extended_rows = ColumnSum(column), []
    for row in rows:
        column_sum.add_rows((row,))
        extended_rows.append({**row, name: EXACT_CONTEXT.add(start_number, column_sum.get_total())})
    return extended_rows


@exposed_as("where")
def filter_rows(rows: Iterable[TemplateRow], /, **values_by_column: object) -> list[TemplateRow]:
    """Return the rows that have all the given column values."""
    if not values_by_column:
        raise TypeError('where() needs a column and a value, as in where(status="late")')
    if type(rows) is SharedRows and _CACHEABLE_CLASSES.issuperset(map(type, values_by_column.values())):
        key = ("where", *((name, type(value), value) for name, value in values_by_column.items()))
        return compute_once(rows, key, lambda: SharedRows(_select_rows(rows, values_by_column)))
    return _select_rows(rows, values_by_column)


def _select_rows(rows: Iterable[TemplateRow], values_by_column: dict[str, object]) -> list[TemplateRow]:
    get_values = itemgetter(*values_by_column)
    expected_values = get_values(values_by_column)
    try:
        return [row for row in rows if get_values(row) == expected_values]
    except KeyError as error:
        raise ValueError(f"the rows have no column {error}") from None
