"""The formats in which people type numbers and dates, and the inference of a column's format from all its cells."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import cache

from msgspec import Struct

from config.fields import InputFormat

type CellValue = int | Decimal | date
type CellReadings = Mapping[InputFormat, CellValue]  # a cell's value under each format that it is valid in

_DATE_FORMATS = (InputFormat.DAY_FIRST, InputFormat.MONTH_FIRST, InputFormat.YEAR_FIRST)
_MAX_CELL_LENGTH = 64
_CENTURY_PIVOT = 69  # as in POSIX: 68 is 2068, and 69 is 1969
_SERIAL_DAY_ZERO = datetime(1899, 12, 30)  # noqa: DTZ001 (cells hold wall-clock times)
_SERIAL_NUMBERS = range(10_959, 73_051)  # of the years 1930 to 2099
_MONTH_NAME_LANGUAGES = ("en", "en_GB", "de", "es", "fr", "it", "nl", "pt")
_PLACEHOLDERS = frozenset({"", "-", "\u2013", "\u2014", "n/a", "na", "null", "none"})

_CURRENCY_PATTERN = re.compile(r"[$£¥€₹₩₪₺₽]")
_SIGNED_NUMBER_PATTERN = re.compile(
    r"(?P<sign>[-+(]?) ?(?P<digits>[0-9.,](?:[0-9.,' ]*[0-9])?)(?P<exponent>[eE][-+][0-9]{1,3})? ?(?P<suffix>%?[-)]?)"
)
_DIGITS_PATTERNS = {
    input_format: re.compile(
        rf"""(?P<integer> [0-9]* | [1-9][0-9]{{0,2}} (?P<group>[{group}'\ ]) [0-9]{{3}} (?:(?P=group)[0-9]{{3}})*
                        | [1-9][0-9]? (?:,[0-9]{{2}})+ ,[0-9]{{3}} (?!,) )
             (?: [{point}] (?P<fraction>[0-9]+) )?""",
        re.VERBOSE,
    )
    for input_format, group, point in ((InputFormat.DECIMAL_POINT, ",", "."), (InputFormat.DECIMAL_COMMA, ".", ","))
}
_CODE_PATTERN = re.compile(r"0[0-9][0-9 ]*|\+[0-9][0-9 ]{7,}")  # a postal code, an account or a telephone number
_TIME_SUFFIX_PATTERN = re.compile(
    r"(?:T|,? )(?P<hour>[0-9]{1,2})(?P<rest>:[0-9]{2}(?::[0-9]{2}(?:[.,][0-9]+)?)?)"
    r"(?: ?(?P<meridiem>[AP])M)? ?(?P<offset>Z|UTC|[-+][0-9]{2}(?::?[0-9]{2})?)?$",
    re.IGNORECASE,
)
_NUMERIC_DATE_PATTERN = re.compile(r"([0-9]{1,4})(?P<separator>[-/.]) ?([0-9]{1,2})(?P=separator) ?([0-9]{1,4})")
_DAY = r"(?P<day>[0-9]{1,2})(?:st|nd|rd|th|er)?"
_MONTH = r"(?P<month>[^\W\d]+)"
_YEAR = r"[-., ]+(?:de )?(?P<year>[0-9]{4}|[0-9]{2})"
_NAMED_MONTH_PATTERNS = (re.compile(f"{_DAY}[-. ]+(?:de )?{_MONTH}{_YEAR}"), re.compile(f"{_MONTH}[-. ]+{_DAY}{_YEAR}"))


class ColumnReading(Struct, frozen=True, kw_only=True):
    """The interpretation of a column's distinct texts. A text that is in neither mapping is only text."""

    values: Mapping[str, CellValue] = {}
    ambiguous_formats: Mapping[str, Collection[InputFormat]] = {}  # the formats that give each text different values
    is_mostly_text: bool = False


def infer_column(
    texts: Collection[str], declared_format: InputFormat | None = None, *, has_declared_type: bool = False
) -> ColumnReading:
    """Read the distinct `texts` of a column in `declared_format`, or else in the formats that fit all of them.

    If no format fits all, each text is read alone. A column of words or codes stays text, unless it has a declared
    format or type; there, only a text with two possible values is interpreted, so that no filter misreads it.
    """
    if declared_format is InputFormat.TEXT:
        return ColumnReading(is_mostly_text=True)
    readings_by_text = {text: readings for text in texts if (readings := parse_cell(text))}
    unparsed_count = sum(text not in readings_by_text and text.lower() not in _PLACEHOLDERS for text in texts)
    is_mostly_text = not (declared_format or has_declared_type) and (
        unparsed_count > len(readings_by_text) or _has_codes_or_mixed_currencies(texts)
    )
    column_formats = {declared_format} if declared_format else _find_common_formats(readings_by_text.values())

    values, ambiguous_formats = {}, {}
    for text, readings in readings_by_text.items():
        if is_mostly_text and len(set(readings.values())) == 1:
            continue
        candidates = {name: value for name, value in readings.items() if name in column_formats}
        if len(distinct_values := set((candidates or readings).values())) == 1 and (candidates or not declared_format):
            values[text] = distinct_values.pop()
        else:
            ambiguous_formats[text] = list(candidates or readings)
    if Decimal in map(type, values.values()):  # an integer would be formatted like an id, without grouping
        values = {text: Decimal(value) if isinstance(value, int) else value for text, value in values.items()}
    return ColumnReading(values=values, ambiguous_formats=ambiguous_formats, is_mostly_text=is_mostly_text)


def parse_cell(text: str) -> CellReadings:
    """Return the value of `text` under each format that it is valid in."""
    if len(text) > _MAX_CELL_LENGTH or not any(map(str.isdecimal, text)):
        return {}
    if not text.isascii():  # no-break spaces, full-width digits, typographic apostrophes and minus signs
        text = unicodedata.normalize("NFKC", text).replace("\u2019", "'").replace("\u2212", "-")
    return _parse_number(text) or _parse_date_and_time(text)


def convert_serial_date(value: object) -> date | None:
    """Return the date or timestamp that Excel saves as the number `value` if its cell has no date format, or None."""
    if not (isinstance(value, int | float | Decimal) and _SERIAL_NUMBERS.start <= value < _SERIAL_NUMBERS.stop):
        return None
    timestamp = _SERIAL_DAY_ZERO + timedelta(seconds=round(timedelta(days=float(value)).total_seconds()))
    return timestamp if value % 1 else timestamp.date()


def _find_common_formats(all_readings: Iterable[CellReadings]) -> set[InputFormat]:
    return set(InputFormat).intersection(*all_readings)


def _has_codes_or_mixed_currencies(texts: Collection[str]) -> bool:
    return any(map(_CODE_PATTERN.fullmatch, texts)) or len(set(_CURRENCY_PATTERN.findall("".join(texts)))) > 1


def _parse_number(text: str) -> CellReadings:
    match = _SIGNED_NUMBER_PATTERN.fullmatch(_CURRENCY_PATTERN.sub("", text, count=1).strip())
    if not match or (signs := match["sign"] + match["suffix"].lstrip("%")) not in ("", "+", "-", "()"):
        return {}
    readings = {}
    for input_format, pattern in _DIGITS_PATTERNS.items():
        if parts := pattern.fullmatch(match["digits"]):
            sign = "-" if signs in ("-", "()") else ""
            integer, fraction = re.sub(r"\D", "", parts["integer"]), parts["fraction"] or ""
            exponent = int((match["exponent"] or "e0")[1:]) - (2 if "%" in match["suffix"] else 0)
            number = Decimal(f"{sign}{integer}.{fraction}E{exponent}")
            readings[input_format] = number if fraction or exponent else int(number)
    return readings


def _parse_date_and_time(text: str) -> CellReadings:
    time_match = _TIME_SUFFIX_PATTERN.search(text)
    if not time_match:
        return _parse_date(text)
    hour = int(time_match["hour"])
    if meridiem := time_match["meridiem"]:
        hour = hour % 12 + (12 if meridiem in "Pp" else 0)
    time_text = f"{hour:02}{time_match['rest']}{(time_match['offset'] or '').upper().replace('UTC', 'Z')}"
    try:
        dates = _parse_date(text[: time_match.start()])
        return {name: datetime.fromisoformat(f"{day}T{time_text}") for name, day in dates.items()}
    except ValueError:
        return {}


def _parse_date(text: str) -> dict[InputFormat, date]:
    dates = {}
    for input_format, (year, month, day) in _split_date(text).items():
        if len(year) in (2, 4) and len(day) <= 2:
            century = 0 if len(year) == 4 else 2000 if int(year) < _CENTURY_PIVOT else 1900
            with suppress(ValueError):
                dates[input_format] = date(century + int(year), int(month), int(day))
    return dates


def _split_date(text: str) -> Mapping[InputFormat, tuple[str, str, str]]:
    """Return the year, month and day under each order. A spelling with one meaning is valid in all three orders."""
    if match := _NUMERIC_DATE_PATTERN.fullmatch(text):
        first, separator, second, third = match.groups()
        if len(first) == 4:
            return dict.fromkeys(_DATE_FORMATS, (first, second, third))
        if separator == ".":  # always day first; 1.2.10 is a version
            is_date = len(third) == 4 or len(first) == len(second) == 2
            return dict.fromkeys(_DATE_FORMATS, (third, second, first)) if is_date else {}
        orders = ((third, second, first), (third, first, second), (first, second, third))
        return dict(zip(_DATE_FORMATS, orders, strict=True))
    for pattern in _NAMED_MONTH_PATTERNS:
        if (match := pattern.fullmatch(text)) and (month := _load_month_numbers().get(match["month"].lower())):
            return dict.fromkeys(_DATE_FORMATS, (match["year"], str(month), match["day"]))
    return {}


@cache
def _load_month_numbers() -> dict[str, int]:
    from babel.dates import get_month_names

    return {
        name.lower().rstrip("."): number
        for language in _MONTH_NAME_LANGUAGES
        for names in (get_month_names("wide", locale=language), get_month_names("abbreviated", locale=language))
        for number, name in names.items()
    }
