"""Parses a query, and classifies the SQL functions that take the day, the hour or another calendar field of a time."""

import logging
import re
from datetime import timedelta
from functools import cache

from msgspec import Struct
from sqlglot import Dialect, exp

logging.getLogger("sqlglot").setLevel(logging.ERROR)  # it warns about SQL that it cannot parse, and quotes it

ADDITIONS = (exp.Add, exp.DateAdd, exp.TimestampAdd, exp.DatetimeAdd)
SUBTRACTIONS = (exp.Sub, exp.DateSub, exp.TimestampSub, exp.DatetimeSub)
SQLITE_TIME_FUNCTIONS = frozenset({"date", "time", "datetime", "strftime", "unixepoch", "julianday"})
_PLACEHOLDER_PATTERN = re.compile(r"\(:(\w+__\d+)\)")
_UTC_NAME_PATTERN = re.compile(r"(?:etc/)?(?:utc|gmt|z)|[+-]?00?(?::00)?", re.IGNORECASE)
_SHIFT_PATTERN = re.compile(r"([+-]?\d+(?:\.\d+)?) *(hour|minute)s?", re.IGNORECASE)
_ISO_TIMESTAMP_FORMAT_PATTERN = re.compile(r'%Y-%m-%d(?: |"?T"?)(?:%H:%M|%T).*|%[sJ]')
_ZONE_INDEPENDENT_UNIT_PATTERN = re.compile(r"epoch.*|.*seconds?|timezone.*|s|ss|ms|us")
_HOUR_UNITS = frozenset({"hour", "hours", "h", "hh", "hh24"})
_MINUTE_UNITS = frozenset({"minute", "minutes", "min", "mi"})
_TRUNCATIONS = (exp.TimestampTrunc, exp.DateTrunc, exp.DatetimeTrunc)
_DATE_FUNCTIONS = (exp.Date, exp.TsOrDsToDate, exp.LastDay)
_FIELD_FUNCTIONS = (
    *(exp.Year, exp.Quarter, exp.Month, exp.Week, exp.WeekOfYear, exp.Day, exp.Hour, exp.Time, exp.TsOrDsToTime),
    *(exp.DayOfMonth, exp.DayOfWeek, exp.DayOfWeekIso, exp.DayOfYear, exp.Dayname, exp.Monthname),
)
# Functions that sqlglot does not model, by lower-case name. Their first argument is the time.
_OTHER_DATE_FUNCTION_PATTERN = re.compile(r"date|trunc|todate|tomonday|tostartof(?:day|week|month|quarter|year)")
_OTHER_FIELD_FUNCTION_PATTERN = re.compile(
    r"time|time_format|yearweek|weekday|isodow|isoyear|to_days|monthname|toyyyymm(?:dd)?|to(?:year|month|hour)"
)
_DATE_TEXT_LENGTHS = ("4", "7", "10")  # of the year, the month and the day in ISO 8601


class CalendarOperation(Struct, frozen=True):
    operand: exp.Expr
    returns_date: bool = False  # a date, its midnight or its text, as opposed to a number
    allows_whole_hours: bool = False
    preserves_kind: bool = False  # the result is a nearby time, as after truncation to the hour


def parse_query(code: str, dialect_name: str) -> exp.Expr | None:
    """Return the syntax tree of `code`, or None if sqlglot cannot parse it."""
    dialect = Dialect.get_or_raise(dialect_name)
    if dialect_name == "duckdb":  # its parser would take `(:` for the start of a prefix alias, as in `total: 1`
        code = _PLACEHOLDER_PATTERN.sub(r"($\1)", code)
    parser_class = _get_sqlite_parser_class() if dialect_name == "sqlite" else dialect.parser_class
    try:
        trees: list[exp.Expr | None] = parser_class(dialect=dialect).parse(dialect.tokenize(code), code)
    except Exception:  # sqlglot's function builders raise built-in exceptions for arguments that they do not expect
        return None
    return trees[0]


@cache
def _get_sqlite_parser_class() -> type:
    """Return a parser that leaves SQLite's time functions unmodeled, so that all have their modifiers in one form."""
    base_class = Dialect.get_or_raise("sqlite").parser_class
    functions = {
        name: builder
        for name, builder in base_class.FUNCTIONS.items()
        if name.lower() not in {*SQLITE_TIME_FUNCTIONS, "local_time"}
    }
    return type("SqliteTimeParser", (base_class,), {"FUNCTIONS": functions})


def match_calendar_operation(node: exp.Expr) -> CalendarOperation | None:
    """Return the operation if the result of `node` depends on the zone in which its operand is read."""
    match node:
        case exp.Cast() if node.to.is_type("date", "time"):
            return CalendarOperation(node.this, returns_date=node.to.is_type("date"))
        case exp.Cast() if node.to.is_type(*exp.DataType.TEXT_TYPES) and _get_length(node.to) in _DATE_TEXT_LENGTHS:
            return CalendarOperation(node.this)
        case exp.Convert() if isinstance(node.this, exp.DataType) and node.this.is_type("date"):
            return CalendarOperation(node.expression, returns_date=True)
        case _ if node.args.get("zone"):
            return None
        case _ if isinstance(node, _TRUNCATIONS):
            return _match_truncation(node.this, node.text("unit"))
        case exp.DateBin():
            words = re.findall(r"[a-z]+", node.this.sql().lower())
            return _match_truncation(node.expression, words[-1] if words else "")
        case exp.Extract():
            return _match_extraction(node.expression, node.name)
        case exp.Minute():
            return _match_extraction(node.this, "minute")
        case exp.TimeToStr() | exp.ToChar() if not is_timestamp_format(node.args.get("format")):
            return CalendarOperation(node.this, returns_date=True)
        case exp.Substring() if node.text("start") == "1" and node.text("length") in _DATE_TEXT_LENGTHS:
            return CalendarOperation(node.this)
        case exp.Left() if node.text("expression") in _DATE_TEXT_LENGTHS:
            return CalendarOperation(node.this)
        case _ if isinstance(node, _DATE_FUNCTIONS + _FIELD_FUNCTIONS) and node.this:
            return CalendarOperation(node.this, returns_date=isinstance(node, _DATE_FUNCTIONS))
        case exp.Anonymous() if node.expressions:
            return _match_unmodeled_function(node.name.lower(), node.expressions)
    return None


def is_timestamp_format(format_node: exp.Expr | None) -> bool:
    """Whether the `strftime` format gives a whole timestamp, which is later read as the time that it is."""
    return format_node is None or bool(_ISO_TIMESTAMP_FORMAT_PATTERN.fullmatch(format_node.name))


def is_utc_name(zone: exp.Expr) -> bool:
    return zone.is_string and bool(_UTC_NAME_PATTERN.fullmatch(zone.name))


def parse_shift(text: str) -> timedelta:
    """Return the duration of `-5 hours` or `30 minutes`. Any other text gives zero."""
    match = _SHIFT_PATTERN.fullmatch(text.strip())
    return timedelta(**{f"{match[2].lower()}s": float(match[1])}) if match else timedelta()


def _get_length(data_type: exp.DataType) -> str | None:
    return data_type.expressions[0].name if data_type.expressions else None


def _match_truncation(operand: exp.Expr, unit: str) -> CalendarOperation | None:
    unit = unit.lower()
    if unit in _MINUTE_UNITS or _ZONE_INDEPENDENT_UNIT_PATTERN.fullmatch(unit):
        return None
    is_hour = unit in _HOUR_UNITS
    return CalendarOperation(operand, returns_date=not is_hour, allows_whole_hours=is_hour, preserves_kind=is_hour)


def _match_extraction(operand: exp.Expr, unit: str) -> CalendarOperation | None:
    if _ZONE_INDEPENDENT_UNIT_PATTERN.fullmatch(unit.lower()):
        return None
    return CalendarOperation(operand, allows_whole_hours=unit.lower() in _MINUTE_UNITS)


def _match_unmodeled_function(name: str, arguments: list[exp.Expr]) -> CalendarOperation | None:
    if name in ("date_part", "datepart", "datename") and len(arguments) == 2:
        return _match_extraction(arguments[1], arguments[0].name)
    if len(arguments) > 1 and name.startswith("to"):  # ClickHouse takes a zone as the last argument
        return None
    if _OTHER_DATE_FUNCTION_PATTERN.fullmatch(name):
        return CalendarOperation(arguments[0], returns_date=True)
    return CalendarOperation(arguments[0]) if _OTHER_FIELD_FUNCTION_PATTERN.fullmatch(name) else None
