"""Asks a database what kind of time a stored column holds."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection

from reports.sources.sql.time_zones.model import StorageFormat, TimeKind, TimeValue

_DATE = TimeValue(kind=TimeKind.LOCAL)
_NAIVE = TimeValue(kind=TimeKind.NAIVE)
_INSTANT = TimeValue(kind=TimeKind.INSTANT, is_stored_with_zone=True)
_POSTGRES_TYPES = {1082: _DATE, 1114: _NAIVE, 1184: _INSTANT}
# For the drivers that report a type as a number. The others report a name.
_VALUES_BY_TYPE_CODE: Mapping[str, Mapping[int, TimeValue]] = {
    "postgres": _POSTGRES_TYPES,
    "redshift": _POSTGRES_TYPES,
    "mysql": {10: _DATE, 12: _NAIVE, 7: TimeValue(kind=TimeKind.NAIVE, is_stored_with_zone=True)},
    "snowflake": {3: _DATE, 6: _INSTANT, 7: _INSTANT, 8: _NAIVE},
}
_SQLITE_FORMAT_EXPRESSION = """
    CASE WHEN typeof(value) IN ('integer', 'real') THEN
            CASE WHEN value >= 1e17 THEN 'EPOCH_NANOSECONDS'
                 WHEN value >= 1e14 THEN 'EPOCH_MICROSECONDS'
                 WHEN value >= 1e11 THEN 'EPOCH_MILLISECONDS'
                 WHEN value >= 1e8 THEN 'EPOCH_SECONDS'
                 WHEN value BETWEEN 2.4e6 AND 2.6e6 THEN 'JULIAN_DAYS'
                 ELSE 'OTHER' END
         WHEN value NOT GLOB '[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]*' THEN 'OTHER'
         WHEN length(value) = 10 THEN 'DATE'
         WHEN substr(value, 17, 1) <> ':' THEN 'MINUTE_TEXT'
         WHEN value GLOB '*Z' OR value GLOB '*+00:00' OR value GLOB '*+00' OR value GLOB '*+0000' THEN
            iif(substr(value, 11, 1) = 'T', 'UTC_ISO_TEXT', 'UTC_TEXT')
         WHEN substr(value, 20) GLOB '*[+-]*' THEN 'OFFSET_TEXT'
         ELSE iif(substr(value, 11, 1) = 'T', 'ISO_TEXT', 'TEXT') END
"""
_SQLITE_KINDS = {
    **dict.fromkeys((StorageFormat.TEXT, StorageFormat.ISO_TEXT, StorageFormat.MINUTE_TEXT), TimeKind.NAIVE),
    **dict.fromkeys((StorageFormat.UTC_TEXT, StorageFormat.UTC_ISO_TEXT, StorageFormat.OFFSET_TEXT), TimeKind.INSTANT),
    StorageFormat.JULIAN_DAYS: TimeKind.INSTANT,
    StorageFormat.DATE: TimeKind.LOCAL,
}


def inspect_column(connection: Connection, dialect: str, column_sql: str, from_clause: str) -> TimeValue:
    """Return what the column holds. For `*`, return a column that has a zone if there is one.

    The driver raises if there is no such column. No row is read, except on SQLite, where each value has its own type.
    """
    if dialect == "sqlite":
        values_sql = f"SELECT {column_sql.replace('"', '`')} AS value {from_clause}"  # "x" could be read as a string
        sql = f"SELECT DISTINCT {_SQLITE_FORMAT_EXPRESSION} FROM ({values_sql}) WHERE value <> ''"
        formats = frozenset(StorageFormat[name] for name in connection.exec_driver_sql(sql).scalars())
        kind = next((kind for name, kind in _SQLITE_KINDS.items() if name in formats), None)
        return TimeValue(kind=kind, formats=formats)

    # A DuckDB cursor would be a separate session.
    cursor: Any = connection.connection.driver_connection if dialect == "duckdb" else connection.connection.cursor()
    cursor.execute(f"SELECT {column_sql} {from_clause} WHERE 1 = 0")
    description: Sequence[Sequence[Any]] = cursor.description or ()
    values = [_classify_type(dialect, column[1]) for column in description]
    cursor.fetchall()
    return max(values, key=lambda value: value.is_stored_with_zone, default=TimeValue())


def _classify_type(dialect: str, type_code: Any) -> TimeValue:
    if dialect in _VALUES_BY_TYPE_CODE:
        return _VALUES_BY_TYPE_CODE[dialect].get(type_code, TimeValue())
    name = str(getattr(type_code, "__name__", type_code)).lower()
    if re.search(r"timestamp.*(?:with time zone|tz)|datetimeoffset", name) or (dialect, name) == (
        "bigquery",
        "timestamp",
    ):
        return _INSTANT
    if re.search(r"timestamp|datetime", name):
        return _NAIVE
    # Oracle's DATE may hold a day or a time, so it stays unknown.
    return _DATE if re.fullmatch(r"(?:nullable\()?date(?:32)?\)?", name) else TimeValue()
