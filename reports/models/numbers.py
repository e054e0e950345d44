"""Exact decimal arithmetic on a source's numbers, and the digits with which they are written."""

from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, ROUND_HALF_UP, Context, Decimal, InvalidOperation
from typing import Any

from reports.models.columns import ParsedText

# Addition, scaling and quantization in this context never drop a digit of the integer part, and never raise.
EXACT_CONTEXT = Context(prec=MAX_PREC, rounding=ROUND_HALF_UP, Emax=MAX_EMAX, Emin=MIN_EMIN, traps=[])

_MAX_PADDED_SCALE = 4  # beyond this scale, trailing zeros come from a division or a wide type, and mean nothing
_APPROXIMATE_SCALE = 6
_MIN_APPROXIMATE_DIGIT_COUNT = 4
# A tiny float with this many digits is the rounding error of a sum, such as 0.1 + 0.2 - 0.3.
_MAX_RESIDUE_EXPONENT = -10
_MIN_RESIDUE_DIGIT_COUNT = 13


def to_decimal(value: Any) -> Decimal:
    """Convert `value`, or raise `ValueError`. A float converts as it prints, so that sums of prices are exact."""
    if type(value) is Decimal:
        return value
    if type(value) is ParsedText and value.value is not None:
        value = value.value
    try:
        return Decimal(str(value))
    except InvalidOperation:  # the message omits the value, because it is logged
        raise ValueError(f"{describe_value_class(value)} is not a number") from None


def describe_value_class(value: object) -> str:
    """Return a phrase for `value` that reveals none of its content."""
    return "a text value" if isinstance(value, str) else f"a value of type {type(value).__name__}"


def get_scale(number: Decimal) -> int:
    """Return the count of decimal places of `number`, including trailing zeros."""
    text = str(number)  # several times faster than `as_tuple`
    if "E" in text:
        return max(0, -int(number.as_tuple().exponent))
    return len(text.partition(".")[2])


def set_scale(number: Decimal, scale: int) -> Decimal:
    """Pad a finite `number` to `scale` decimal places, or round it half up."""
    return EXACT_CONTEXT.quantize(number, Decimal((0, (1,), -scale)))


def strip_trailing_zeros(number: Decimal) -> Decimal:
    """Remove the zeros that end the fraction of `number`, but not those of its integer part."""
    return EXACT_CONTEXT.add(EXACT_CONTEXT.normalize(number), 0)  # the addition turns 1E+2 back into 100


def to_written_decimal(value: Any) -> Decimal:
    """Return the exact value without meaningless zeros: 1.50 is unchanged, but 6316.0 and 0.1250000 are shortened."""
    if type(value) is float and "e" not in (text := repr(value)):
        return Decimal(text.removesuffix(".0")) if value else Decimal()
    number = to_decimal(value)
    if isinstance(value, float) or get_scale(number) > _MAX_PADDED_SCALE:
        number = strip_trailing_zeros(number)
    return number or number.copy_abs()  # a zero has no sign


def count_approximate_places(value: Any) -> int:
    """Return the decimal places to show of a float or a quotient: up to 6, or more to reach 4 significant digits."""
    number = to_decimal(value)
    if get_scale(number) > _APPROXIMATE_SCALE:
        if number.adjusted() <= _MAX_RESIDUE_EXPONENT and len(number.as_tuple().digits) >= _MIN_RESIDUE_DIGIT_COUNT:
            return 0
        number = set_scale(number, max(_APPROXIMATE_SCALE, _MIN_APPROXIMATE_DIGIT_COUNT - 1 - number.adjusted()))
    return get_scale(EXACT_CONTEXT.normalize(number))
