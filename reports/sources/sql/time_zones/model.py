"""What is known about the times in a query, independently of any tenant."""

from collections.abc import Mapping
from datetime import timedelta
from enum import Enum, StrEnum, auto

from msgspec import Struct


class TimeKind(Enum):
    INSTANT = auto()  # has a zone; the database takes its day in the session's zone
    NAIVE = auto()  # has no zone, and denotes a time in the source's zone
    UTC = auto()  # has no zone, and the query has explicitly converted it to UTC
    CONVERTED = auto()  # AT TIME ZONE of an unknown type: LOCAL if the result has no zone, and otherwise INSTANT
    LOCAL = auto()  # a date or a wall-clock time, which must not be converted again


class StorageFormat(StrEnum):
    """How SQLite, which has no timestamp type, stores a time. The values are for error messages."""

    DATE = "dates"
    TEXT = "text like 2026-11-09 05:00:00"
    ISO_TEXT = "text like 2026-11-09T05:00:00"
    UTC_TEXT = "text like 2026-11-09 05:00:00Z"
    UTC_ISO_TEXT = "text like 2026-11-09T05:00:00Z"
    MINUTE_TEXT = "times without seconds"
    OFFSET_TEXT = "text with a UTC offset"
    JULIAN_DAYS = "Julian day numbers"
    EPOCH_SECONDS = "epoch seconds"
    EPOCH_MILLISECONDS = "epoch milliseconds"
    EPOCH_MICROSECONDS = "epoch microseconds"
    EPOCH_NANOSECONDS = "epoch nanoseconds"
    OTHER = "values that are not ISO 8601 times"


EPOCH_UNITS_PER_SECOND = {
    StorageFormat.EPOCH_SECONDS: 1,
    StorageFormat.EPOCH_MILLISECONDS: 10**3,
    StorageFormat.EPOCH_MICROSECONDS: 10**6,
    StorageFormat.EPOCH_NANOSECONDS: 10**9,
}


class TimeValue(Struct, frozen=True, kw_only=True):
    """The values of a column or an expression."""

    kind: TimeKind | None = None  # None if they are not times, or if that is unknown
    formats: frozenset[StorageFormat] = frozenset()
    is_stored_with_zone: bool = False  # True for `timestamptz`, and for MySQL's TIMESTAMP, which is read as NAIVE
    column_name: str | None = None  # the stored column that they derive from
    parameter_name: str | None = None  # the period bound that they derive from
    is_current_time: bool = False
    shift: timedelta = timedelta()  # hours and minutes that the query has added, perhaps as a fixed UTC offset


class ZoneDependency(Struct, frozen=True, kw_only=True):
    """An expression that is right only if the tenant's clock equals that of `zone` plus `shift`."""

    message: str  # names the expression and its correction; `{zone}` stands for the zone that it uses
    column_name: str | None
    zone: str | None = None  # None for the source's zone
    shift: timedelta = timedelta()
    allows_whole_hours: bool = False  # True if a difference of whole hours does not change the result
    is_current_date: bool = False  # True if it is right whenever both clocks show the same date


SYSTEM_ZONE = "localtime"  # as a `ZoneDependency.zone`, the zone of this machine


class QueryAnalysis(Struct, frozen=True, kw_only=True):
    is_parsed: bool = True
    errors: tuple[str, ...] = ()  # wrong for every tenant
    dependencies: tuple[ZoneDependency, ...] = ()
    outputs: Mapping[str | int, TimeValue] = {}  # by lower-case column name, or by index
    bound_formats: Mapping[str, StorageFormat] = {}  # by placeholder
    zoned_columns: tuple[str, ...] = ()  # stored with a zone, and compared with a bound or returned
    conversion_zones: frozenset[str] = frozenset()  # the constant zones of CONVERT_TZ; a parameter is `:NAME`
