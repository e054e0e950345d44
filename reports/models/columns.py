"""The column model: the type of a column, and the value classes for which Python has no built-in equivalent.

A column's type is decided once, in `reports.snapshot.column_types`, and is frozen in the edition. Its values are frozen
in a form that identifies their meaning, because a template filter receives a value without its column.
"""

import operator
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from enum import StrEnum, auto
from typing import Any, Self

_ARITHMETIC_OPERATIONS = (operator.add, operator.sub, operator.mul, operator.truediv)


class ColumnType(StrEnum):
    """The values are a stored format, and the names that `[data.NAME.types]` accepts."""

    TEXT = auto()
    ID = auto()  # printed verbatim and never summed, even if it is a number
    BOOLEAN = auto()
    INTEGER = auto()
    DECIMAL = auto()  # every digit is significant
    FLOAT = auto()  # an approximation, such as a binary float or a quotient
    MONEY = auto()  # an amount in the tenant's currency
    DATE = auto()
    TIME = auto()  # a time of day
    INSTANT = auto()  # shown in the tenant's zone; a naive `datetime` is in UTC
    LOCAL = auto()  # a date and wall-clock time, which is never converted between zones
    DURATION = auto()
    JSON = auto()
    ARRAY = auto()
    BINARY = auto()
    # A timestamp without a zone, as a source reports it. It is resolved to INSTANT or LOCAL, and never frozen.
    TIMESTAMP = auto()


class LocalDateTime(datetime):
    """A value of a LOCAL column. Unlike a plain naive `datetime`, it does not denote UTC."""

    __slots__ = ()

    @classmethod
    def from_datetime(cls, value: datetime) -> Self:
        """Return the wall-clock fields of `value`, without its zone."""
        return cls.combine(value.date(), value.time())


def _build_operator(operation: Callable[[Any, Any], Any], *, is_reflected: bool = False) -> Any:
    """Return a method of `ParsedText` that applies `operation` to values, or to texts if the other operand is text."""

    def apply_operator(cell: ParsedText, other: Any) -> Any:
        def apply_to(own_operand: Any, other_operand: Any) -> Any:
            return operation(other_operand, own_operand) if is_reflected else operation(own_operand, other_operand)

        if isinstance(other, ParsedText):
            with suppress(TypeError):  # one has no value, or the values do not support the operation
                return apply_to(cell.value, other.value)
        if isinstance(other, str):
            return apply_to(str(cell), str(other) if isinstance(other, ParsedText) else other)
        return apply_to(cell.value, Decimal(repr(other)) if isinstance(other, float) else other)

    return apply_operator


class ParsedText(str):
    """A cell that the source stores as text, in a column of another type.

    Templates can slice and compare it as the text that it is, and formatters use `value`. If the text is not valid for
    its column, as `infinity` is not a date, `value` is None and every output shows the text. Ordering and arithmetic
    use `value` too, unless the other operand is plain text.
    """

    __slots__ = ("value",)
    value: Any

    def __new__(cls, text: str, value: Any = None) -> Self:
        cell = super().__new__(cls, text)
        cell.value = value
        return cell

    __lt__, __le__, __gt__, __ge__ = map(_build_operator, (operator.lt, operator.le, operator.gt, operator.ge))
    __add__, __sub__, __mul__, __truediv__ = map(_build_operator, _ARITHMETIC_OPERATIONS)
    __radd__, __rsub__, __rmul__, __rtruediv__ = (
        _build_operator(operation, is_reflected=True) for operation in _ARITHMETIC_OPERATIONS
    )
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return self.value == other if isinstance(other, int | Decimal) else str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __float__(self) -> float:
        return float(self.value)

    def __round__(self, digits: int = 0) -> Any:
        return round(self.value, digits)

    def __abs__(self) -> Any:
        return abs(self.value)

    def lower(self) -> str:
        """Keep the value, because Jinja's `sort`, `min` and `max` compare the result of this method."""
        return ParsedText(str.lower(self), self.value)


class JsonArray(list[Any]):
    """An array in a JSON column. It prints as JSON, whereas an SQL array prints as a list of its items."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class CalendarInterval:
    """A duration that includes months, and therefore has no fixed length."""

    months: int
    remainder: timedelta = timedelta()
