"""Arithmetic and comparison of a float with a decimal, which is what `total` returns.

Python refuses the former, and compares by the float's binary value, so that 100.10 would exceed 100.1. In a template, a
float stands for the number that it prints as.
"""

import operator
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from reports.models.numbers import to_decimal

ARITHMETIC_OPERATORS = frozenset(("+", "-", "*", "/", "//", "%"))
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "gt": operator.gt,
    "gteq": operator.ge,
    "lt": operator.lt,
    "lteq": operator.le,
    "in": lambda item, container: item in container,
    "notin": lambda item, container: item not in container,
}


def apply_operator(function: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    """Return `function(left, right)`. A float is converted only if the other operand is a decimal."""
    if type(left) is Decimal and type(right) is float:
        right = to_decimal(right)
    elif type(left) is float and type(right) is Decimal:
        left = to_decimal(left)
    return function(left, right)


def compare_operands(operator_name: str, left: Any, right: Any) -> Any:
    """Apply the comparison that Jinja's parser names `operator_name`."""
    return apply_operator(_COMPARISONS[operator_name], left, right)
