"""The formatter of every output. It decides what a cell's value is, and how it is written in a locale.

The mail and its PDF show the text from `get_column_formatter`, and files store the value from `get_cell_converter`.
Babel is imported when the first value needs it.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal, localcontext
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, Any, Literal, cast

from msgspec import Struct

from config.branding import normalize_currency_code
from core.datetimes import get_zone
from reports.models.columns import ColumnType, ParsedText
from reports.models.conversion import is_zero_date, parse_temporal_text
from reports.models.numbers import (
    EXACT_CONTEXT,
    count_approximate_places,
    describe_value_class,
    get_scale,
    set_scale,
    to_decimal,
    to_written_decimal,
)
from reports.rendering.direction import get_text_direction, protect_minus_sign
from reports.rendering.plain_values import convert_to_zone, format_json, format_plain
from reports.rendering.sandbox.decorators import exposed_as

if TYPE_CHECKING:
    from babel import Locale

type ValueFormatter = Callable[[Any], str]
# What a file stores. A `Decimal` is finite, and a `datetime` is naive, in the tenant's zone, and in whole seconds.
type CellValue = str | bool | int | Decimal | datetime | date | time | timedelta | None

_DEFAULT_CURRENCY_DIGITS = 2
_UNREPRESENTABLE_TIMES = ("infinity", "-infinity", "24:00", "24:00:00")
_TWO_DIGIT_YEARS = range(1900, 2100)  # a short style would print the year 9999 as 99
# An int or a float below this magnitude prints exactly, so it needs no Decimal unless it must be rounded.
_MAX_EXACT_MAGNITUDE = 1e9
_NATIVE_NUMBER_TYPES = (int, float)
_NUMBER_TYPES = (int, float, Decimal)
_UNCONVERTED_CLASSES = frozenset({str, bool, int, date, time, timedelta, type(None)})
_PERCENT_EXPONENT = 2
_SKELETON_PREFIX = "~"
_UNITS_AND_FRACTION_PATTERN = re.compile(r"0(?:\.[0#]+)?(?![0#,])")  # the `0.###` of the CLDR pattern `#,##0.###`


class LocaleFormatter(Struct, frozen=True, cache_hash=True):
    """Each `format_*` method returns "" for None. Its parameter names are the keywords of the template filter."""

    locale: str
    currency: str | None
    timezone: str

    @exposed_as("money")
    def format_money(self, value: Any, currency: str | int | None = None, digits: int | str | None = None) -> str:
        if currency is None:
            return _get_money_formatter(self.locale, self.currency, digits)(value)
        return self._select_money_formatter(currency, digits)(value)

    @exposed_as("number")
    def format_number(self, value: Any, digits: int | str | None = None) -> str:
        if digits is None:
            digits = 0 if type(value) is int else _count_decimal_places(value)
        return _get_decimal_formatter(self.locale, "number", digits)(value)

    @exposed_as("percent")
    def format_percent(self, value: Any, digits: int | str = 0) -> str:
        return _get_decimal_formatter(self.locale, "percent", digits)(value)

    @exposed_as("date")
    def format_date(self, value: Any, style: str = "medium") -> str:
        local_time = self.to_local_time(value)
        return _format_date_cached(
            self.locale, "date", style, local_time.date() if isinstance(local_time, datetime) else local_time
        )

    @exposed_as("time")
    def format_time(self, value: Any, style: str = "short") -> str:
        if isinstance(value, timedelta) and not value.days:  # MySQL returns a TIME column as a timedelta
            value = (datetime.fromtimestamp(0, UTC) + value).time()
        return _format_temporal(self.locale, "time", style, self.to_local_time(value))

    @exposed_as("datetime")
    def format_datetime(self, value: Any, style: str = "short") -> str:
        return _format_temporal(self.locale, "datetime", style, self.to_local_time(value))

    def format_by_type(self, value: Any) -> str:
        """Apply the default format of the value's class. An integer is not grouped, because it may be an id."""
        match value:
            case ParsedText():
                is_verbatim = value.value is None or "%" in value  # the value of `5%` would print as 0.05
                return str(value) if is_verbatim else self.format_by_type(value.value)
            case str():
                return value
            case None:
                return ""
            case float() | Decimal():
                return self.format_number(value)
            case datetime():
                return self.format_datetime(value)
            case date():
                return self.format_date(value)
        return self.format_plain(value)

    def format_plain(self, value: object) -> str:
        """Format `value` without the locale, but in the tenant's zone."""
        return format_plain(value, get_zone(self.timezone))

    def to_local_time(self, value: Any) -> Any:
        """Convert a timestamp to the tenant's zone, and return a date, a time or None unchanged.

        A string is parsed as ISO 8601. An invalid cell of a typed column is returned as text, to be shown as it is.
        Raise `ValueError` for any other value.
        """
        if isinstance(value, str):
            value = _parse_temporal_cell(value)
        if isinstance(value, datetime):
            return convert_to_zone(value, get_zone(self.timezone))
        if value is None or isinstance(value, date | time | str):
            return value
        raise ValueError(f"{describe_value_class(value)} is not a date or a time")

    def get_value_formatter(self, format_spec: str) -> ValueFormatter:
        """Return the formatter for a spec such as `money`, `number:2` or `date:d MMM`, or raise `ValueError`."""
        format_name, _, argument = format_spec.partition(":")
        if format_name not in FORMAT_METHODS:
            raise ValueError(f"{format_spec!r} is not a format; use one of {', '.join(FORMAT_METHODS)}")
        if format_name == "money":
            currency, _, digits = argument.partition(":")
            return self._select_money_formatter(currency, digits or None)
        method = partial(FORMAT_METHODS[format_name], self)
        return (lambda value: method(value, argument)) if argument else method

    def get_column_formatter(self, column_type: ColumnType | None) -> ValueFormatter:
        """Return the default format of a column. `column_type` is None for rows that a template has built."""
        match column_type:
            case ColumnType.TEXT | ColumnType.ID:
                return self._format_verbatim
            case ColumnType.INTEGER:
                return self._format_integer
            case ColumnType.DECIMAL:
                return self._format_exact_number
            case ColumnType.FLOAT:
                return self._format_approximate_number
            case ColumnType.MONEY:
                return self._format_amount
            case ColumnType.JSON:
                return _format_json_cell
        return self.format_by_type

    def get_cell_converter(self, column_type: ColumnType | None) -> Callable[[Any], CellValue]:
        """Return a function that gives the value to store in a file for each cell of a column."""
        match column_type:
            case ColumnType.TEXT | ColumnType.ID | ColumnType.JSON:
                format_cell = self.get_column_formatter(column_type)
                return lambda value: value if value is None or type(value) is str else format_cell(value)
            case ColumnType.MONEY:
                return self._convert_amount
        return self._convert_cell

    def _select_money_formatter(self, currency: str | int | None, digits: int | str | None) -> ValueFormatter:
        """Accept a digit count in place of `currency`, as in `money(4)`."""
        if digits is None and (type(currency) is int or (currency and str(currency).isdecimal())):
            currency, digits = None, currency
        return _get_money_formatter(self.locale, currency or self.currency, digits)

    def _format_verbatim(self, value: Any) -> str:
        return value if isinstance(value, str) and type(value) is not ParsedText else self.format_plain(value)

    def _format_integer(self, value: Any) -> str:
        if type(value) is int:
            return str(value) if value >= 0 else protect_minus_sign(str(value), get_text_direction(self.locale))
        number = self._convert_cell(value)
        is_whole = isinstance(number, Decimal) and not get_scale(number)
        return self.format_plain(number) if is_whole else self.format_by_type(value)

    def _format_exact_number(self, value: Any) -> str:
        return self.format_number(value) if type(value) in _NUMBER_TYPES else self.format_by_type(value)

    def _format_approximate_number(self, value: Any) -> str:
        if type(value) not in _NUMBER_TYPES:
            return self.format_by_type(value)
        return self.format_number(value, count_approximate_places(value))

    def _format_amount(self, value: Any) -> str:
        amount = self._convert_amount(value)
        if not isinstance(amount, Decimal):
            return self.format_by_type(value)
        digits = get_scale(amount)
        return self.format_money(amount, digits=digits) if self.currency else self.format_number(amount, digits)

    def _convert_amount(self, value: Any) -> CellValue:
        """Give an amount its currency's decimal places, or more if fewer would round it."""
        amount = self._convert_cell(value)
        if type(amount) not in _NUMBER_TYPES:
            return amount
        number = to_decimal(amount)
        if isinstance(value, float):
            places = count_approximate_places(number)
        else:
            places = get_scale(EXACT_CONTEXT.normalize(number))
        return set_scale(number, max(places, _get_currency_digits(self.currency)))

    def _convert_cell(self, value: Any) -> CellValue:
        value_class = type(value)  # comparing classes is several times faster than `match`
        if value_class in _UNCONVERTED_CLASSES:
            return cast("CellValue", value)
        if value_class in _NUMBER_TYPES:
            number = to_written_decimal(value)
            return number if number.is_finite() else str(number)
        if isinstance(value, datetime):
            return convert_to_zone(value, get_zone(self.timezone)).replace(tzinfo=None, microsecond=0)
        if value_class is ParsedText:
            return str(value) if value.value is None else self._convert_cell(value.value)
        return self.format_plain(value)


# The keys are a released interface: the filter names that users' templates call.
FORMAT_METHODS: dict[str, Callable[..., str]] = {
    "money": LocaleFormatter.format_money,
    "number": LocaleFormatter.format_number,
    "percent": LocaleFormatter.format_percent,
    "date": LocaleFormatter.format_date,
    "time": LocaleFormatter.format_time,
    "datetime": LocaleFormatter.format_datetime,
}


def _format_json_cell(value: Any) -> str:
    return format_plain(value) if value is None or isinstance(value, str) else format_json(value)


def _is_invalid_cell(value: object) -> bool:
    return type(value) is ParsedText and value.value is None


def _parse_temporal_cell(text: str) -> object:
    """Return the value that `text` denotes, None if it is blank, or plain text if it is to be shown as it is."""
    if _is_invalid_cell(text) or text in _UNREPRESENTABLE_TIMES:
        return str(text)
    if isinstance(text, ParsedText):
        return text.value
    if not text or is_zero_date(text):
        return None
    with suppress(ValueError):  # `fromisoformat` accepts further forms, such as 20261103
        value_class = date if len(text) <= len("YYYY-MM-DD") else datetime
        parsed = parse_temporal_text(text)
        return value_class.fromisoformat(text) if parsed is None else parsed
    raise ValueError("a text value is not a date or a time in ISO 8601 format")


def _count_decimal_places(value: Any) -> int:
    if isinstance(value, float):
        return count_approximate_places(value)
    return 0 if value is None or value == "" or _is_invalid_cell(value) else get_scale(to_written_decimal(value))


def _parse_digit_count(digits: int | str) -> int:
    if not str(digits).strip().isdecimal():
        raise ValueError("`digits` must be a whole number of decimal places, such as 2")
    return int(digits)


@cache
def _get_currency_digits(currency: str | None) -> int:
    from babel import numbers

    return numbers.get_currency_precision(currency) if currency else _DEFAULT_CURRENCY_DIGITS


@cache
def _get_locale(locale_name: str) -> Locale:
    from babel import Locale

    return Locale.parse(locale_name)


@cache
def _get_money_formatter(locale_name: str, currency: str | int | None, digits: int | str | None) -> ValueFormatter:
    from babel import numbers

    if currency is None:
        raise ValueError("`money` needs a currency: give the tenant a `currency` column, or set one under [mail]")
    locale, currency_code = _get_locale(locale_name), normalize_currency_code(str(currency))
    digit_count = _get_currency_digits(currency_code) if digits is None else _parse_digit_count(digits)
    pattern = _set_pattern_digits(locale.currency_formats["standard"].pattern, digit_count)
    format_with_babel = partial(
        numbers.format_currency, currency=currency_code, format=pattern, locale=locale, currency_digits=False
    )
    return _build_number_formatter(locale, format_with_babel, digits=digit_count)


@cache
def _get_decimal_formatter(locale_name: str, kind: Literal["number", "percent"], digits: int | str) -> ValueFormatter:
    from babel import numbers

    locale, digit_count = _get_locale(locale_name), _parse_digit_count(digits)
    locale_pattern = (locale.percent_formats if kind == "percent" else locale.decimal_formats)[None].pattern
    pattern = _set_pattern_digits(locale_pattern, digit_count)
    format_with_babel = partial(numbers.format_decimal, format=pattern, locale=locale)
    exponent = _PERCENT_EXPONENT if kind == "percent" else 0
    return _build_number_formatter(locale, format_with_babel, digits=digit_count, exponent=exponent)


def _set_pattern_digits(pattern: str, digit_count: int) -> str:
    return _UNITS_AND_FRACTION_PATTERN.sub(f"0.{'0' * digit_count}" if digit_count else "0", pattern)


def _build_number_formatter(
    locale: Locale, format_with_babel: Callable[[Decimal], str], *, digits: int, exponent: int = 0
) -> ValueFormatter:
    """Return a faster equivalent of `format_with_babel` that rounds half up.

    Babel formats a few samples once. If they have groups of three digits, values are formatted by Python and put
    between the samples' prefix and suffix. `format_with_babel` multiplies its argument by 10 ** `exponent`.
    """
    from babel import numbers

    quantum, format_spec = Decimal(1).scaleb(-digits), f",.{digits}f"
    decimal_symbol, group_symbol = numbers.get_decimal_symbol(locale), numbers.get_group_symbol(locale)
    direction = get_text_direction(str(locale))
    has_python_symbols = (decimal_symbol, group_symbol) == (".", ",")

    def format_magnitude(number: Decimal | float) -> str:
        text = format(number, format_spec).lstrip("-")
        if has_python_symbols:
            return text
        return text.replace(",", "_").replace(".", decimal_symbol).replace("_", group_symbol)

    def find_affixes(sample: int) -> tuple[str, str] | None:
        formatted_sample = format_with_babel(Decimal(sample).scaleb(-exponent))
        prefix, magnitude, suffix = formatted_sample.partition(format_magnitude(Decimal(sample)))
        return (protect_minus_sign(prefix, direction), suffix) if magnitude else None

    positive_affixes, negative_affixes = find_affixes(1_234_567), find_affixes(-1_234_567)
    if not (positive_affixes and negative_affixes and find_affixes(1234)):
        positive_affixes = negative_affixes = None
    accepts_native_numbers = positive_affixes is not None and not exponent

    def format_value(value: Any) -> str:
        number = value
        if not (
            accepts_native_numbers
            and type(value) in _NATIVE_NUMBER_TYPES
            and abs(value) < _MAX_EXACT_MAGNITUDE
            and round(value, digits) == value
        ):
            if value is None or value == "":
                return ""
            if type(value) is ParsedText and value.value is None:
                return str(value)
            if not (number := to_decimal(value)).is_finite():
                return str(number)
            number = EXACT_CONTEXT.quantize(EXACT_CONTEXT.scaleb(number, exponent) if exponent else number, quantum)
        if affixes := negative_affixes if number < 0 else positive_affixes:
            return affixes[0] + format_magnitude(number) + affixes[1]
        with localcontext(EXACT_CONTEXT):
            return format_with_babel((number or number.copy_abs()).scaleb(-exponent))  # a zero has no sign

    return format_value


def _format_temporal(locale_name: str, kind: Literal["date", "time", "datetime"], style: str, value: Any) -> str:
    from babel import dates

    if value is None or isinstance(value, str):
        return value or ""
    if style == "short" and kind != "time" and isinstance(value, date) and value.year not in _TWO_DIGIT_YEARS:
        style = "medium"
    locale = _get_locale(locale_name)
    if style.startswith(_SKELETON_PREFIX):
        return dates.format_skeleton(style.removeprefix(_SKELETON_PREFIX), value, locale=locale)
    match kind:
        case "date":
            return dates.format_date(value, style, locale=locale)
        case "time":
            return dates.format_time(value, style, locale=locale)
        case "datetime":
            return dates.format_datetime(value, style, locale=locale)


# Only dates are cached: timestamps that compare equal can be in different zones.
_format_date_cached = lru_cache(maxsize=4096)(_format_temporal)
