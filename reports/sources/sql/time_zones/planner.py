"""Applies a source's time zone to its sessions, parameters and results, and refuses a query that would shift times."""

import re
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from threading import Lock
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection, text
from sqlalchemy.exc import SQLAlchemyError

from core.datetimes import get_zone
from reports.models.conversion import ValueConverter
from reports.sources.base import Column, ColumnType, ReadRequest
from reports.sources.sql.dialects.base import DialectAdapter, RowStream, UnsupportedQueryError
from reports.sources.sql.statement import Statement
from reports.sources.sql.time_zones.analyzer import analyze_query
from reports.sources.sql.time_zones.inspection import inspect_column
from reports.sources.sql.time_zones.model import SYSTEM_ZONE, QueryAnalysis, TimeKind, TimeValue, ZoneDependency
from reports.sources.sql.time_zones.values import (
    build_instant_converter,
    build_naive_timestamp_guard,
    compute_local_time,
    convert_columns,
    convert_to_local,
    format_bound,
)

_ZONE_PLACEHOLDER_PATTERN = re.compile(r"\(:timezone__\d+\)")
_ZONE_NAME_PATTERN = re.compile(r"[A-Za-z][\w/+-]*", re.ASCII)
_ANALYSIS_TTL_SECONDS = 60  # a column's type can change while the service runs
_ZONE_AWARE_DIALECTS = ("postgres", "duckdb")  # they take an instant as a parameter, and any zone for the session
_TIMESTAMP_TYPES = (None, ColumnType.TIMESTAMP, ColumnType.INSTANT)  # the declared types that may hold timestamps
_LOAD_ZONE_TABLES_REMEDY = "Load its time zone tables: mariadb-tzinfo-to-sql /usr/share/zoneinfo | mariadb mysql"


class _CachedAnalysis(Struct, frozen=True):
    analysis: QueryAnalysis
    expires_at: float
    data_version: object  # see `DialectAdapter.get_data_version`

    def is_valid(self, data_version: object) -> bool:
        return time.monotonic() < self.expires_at or (data_version is not None and data_version == self.data_version)


class TimeZonePlanner:
    """Serves all sessions of one source. Thread-safe."""

    def __init__(self, adapter: DialectAdapter, *, dialect: str, zone_name: str) -> None:
        self._adapter = adapter
        self._dialect = dialect
        self._zone_name = zone_name
        self._zone = get_zone(zone_name)
        self._is_utc = _compute_offset_differences("UTC", zone_name) == {timedelta()}
        self._analyses: dict[object, _CachedAnalysis] = {}
        self._analysis_locks: dict[object, Lock] = {}  # so that concurrent runs of a query scan its columns once

    def prepare_session(self, connection: Connection) -> None:
        """Change the session that `begin_snapshot` started in UTC to the source's zone, as far as the database can."""
        driver_connection: Any = connection.connection.driver_connection
        if isinstance(driver_connection, sqlite3.Connection):
            function = partial(compute_local_time, self._zone)
            driver_connection.create_function("local_time", 2, function, deterministic=True)
        if self._is_utc:
            return
        if self._dialect == "postgres":
            connection.execute(text("SELECT set_config('TimeZone', :zone, true)"), {"zone": self._zone_name})
        elif self._dialect == "duckdb":
            driver_connection.execute("SET TimeZone = ?", [self._zone_name])
        elif self._dialect == "mysql":  # the current offset at least makes NOW() agree with the stored times
            is_known = _is_zone_known(connection, self._zone_name)
            zone = self._zone_name if is_known else f"{datetime.now(self._zone):%:z}"
            connection.execute(text("SET SESSION time_zone = :zone"), {"zone": zone})

    def stream_rows(
        self,
        connection: Connection,
        statement: Statement,
        request: ReadRequest,
        *,
        execute: Callable[[str, Mapping[str, object]], RowStream],
        is_timed_out: Callable[[], bool],
    ) -> RowStream:
        """Call `execute` with the SQL and its parameters, and return its rows with their times resolved.

        Raise `UnsupportedQueryError`, with the correction, if the query would be wrong for the tenant.
        """
        analysis = QueryAnalysis()
        zone_names = {request.timezone, request.period_timezone or request.timezone}
        if self._dialect in ("sqlite", "mysql") or not self._is_utc or zone_names != {"UTC"}:
            analysis = self._get_analysis(connection, statement, request, is_timed_out)
            self._validate_query(connection, analysis, request)
        parameters = {
            parameter.placeholder: self._convert_parameter(
                request.parameters[parameter.name], parameter.placeholder, analysis
            )
            for parameter in statement.parameters
        }
        stream = execute(_inline_zone(statement.sql, request.parameters.get("timezone")), parameters)
        converters = dict(self._iter_converters(stream.schema, analysis, request))
        if not analysis.is_parsed and _ZONE_PLACEHOLDER_PATTERN.search(statement.sql):
            converters |= _build_naive_timestamp_guards(stream.schema, request)
        if converters:
            schema = [
                _update_declared_type(column, converters.get(index)) for index, column in enumerate(stream.schema)
            ]
            return RowStream(schema=schema, batches=(convert_columns(rows, converters) for rows in stream.batches))
        return stream

    def _get_analysis(
        self, connection: Connection, statement: Statement, request: ReadRequest, is_timed_out: Callable[[], bool]
    ) -> QueryAnalysis:
        local_columns = frozenset(
            name.lower() for name, column_type in request.column_types.items() if column_type is ColumnType.LOCAL
        )
        has_period = isinstance(request.parameters.get("start"), datetime)
        key = (statement.parsable_code, local_columns, has_period)
        columns: dict[tuple[str, str], TimeValue | None] = {}

        def get_column(column_sql: str, from_clause: str) -> TimeValue | None:
            if (column_sql, from_clause) not in columns:
                columns[column_sql, from_clause] = self._inspect_column(
                    connection, column_sql, from_clause, is_timed_out
                )
            return columns[column_sql, from_clause]

        with self._analysis_locks.setdefault(key, Lock()):
            data_version = self._adapter.get_data_version()
            if (cached := self._analyses.get(key)) and cached.is_valid(data_version):
                return cached.analysis
            analysis = analyze_query(
                statement.parsable_code,
                self._dialect,
                get_column,
                source_zone="UTC" if self._is_utc else self._zone_name,
                local_columns=local_columns,
                has_period=has_period,
            )
            # An empty SQLite column has no format yet, and any write may give it one.
            has_empty_column = self._dialect == "sqlite" and TimeValue() in columns.values()
            ttl_seconds = 0 if has_empty_column else _ANALYSIS_TTL_SECONDS
            self._analyses[key] = _CachedAnalysis(analysis, time.monotonic() + ttl_seconds, data_version)
            return analysis

    def _inspect_column(
        self, connection: Connection, column_sql: str, from_clause: str, is_timed_out: Callable[[], bool]
    ) -> TimeValue | None:
        """Return what the column holds, or None if there is no such column."""
        error_classes: tuple[type[Exception], ...] = (SQLAlchemyError, *self._adapter.error_classes)
        with self._adapter.isolate_errors(connection, is_timed_out) as isolated_connection:
            try:
                return inspect_column(isolated_connection, self._dialect, column_sql, from_clause)
            except error_classes:
                if is_timed_out():
                    raise
                return None

    def _validate_query(self, connection: Connection, analysis: QueryAnalysis, request: ReadRequest) -> None:
        if analysis.errors:
            raise UnsupportedQueryError(analysis.errors[0])
        calendar_zone = request.period_timezone or request.timezone
        for dependency in analysis.dependencies if "tenant" in request.parameters else ():
            used_zone = dependency.zone or self._zone_name
            if not _is_satisfied(dependency, used_zone, calendar_zone):
                raise UnsupportedQueryError(
                    f"times would be shifted for {calendar_zone}: {dependency.message.replace('{zone}', used_zone)}"
                )
        if self._dialect == "mysql":
            for zone in analysis.conversion_zones:
                zone_name = str(request.parameters.get(zone[1:]) if zone.startswith(":") else zone)
                if not _is_zone_known(connection, zone_name):
                    raise UnsupportedQueryError(
                        f"CONVERT_TZ would give NULL, because the server does not know the zone {zone_name!r}. "
                        f"{_LOAD_ZONE_TABLES_REMEDY}"
                    )
        if analysis.zoned_columns and not self._has_session_zone(connection):
            remedy = _LOAD_ZONE_TABLES_REMEDY if self._dialect == "mysql" else "Use a source without `timezone`."
            raise UnsupportedQueryError(
                f"`{analysis.zoned_columns[0]}` is stored with a zone, and the database cannot read it in the "
                f"source's `timezone`, {self._zone_name}. {remedy}"
            )

    def _has_session_zone(self, connection: Connection) -> bool:
        if self._is_utc or self._dialect in _ZONE_AWARE_DIALECTS:
            return True
        return self._dialect == "mysql" and _is_zone_known(connection, self._zone_name)

    def _convert_parameter(self, value: object, placeholder: str, analysis: QueryAnalysis) -> object:
        if isinstance(value, datetime):
            if storage_format := analysis.bound_formats.get(placeholder):
                return format_bound(value, storage_format, self._zone)
            if self._dialect not in _ZONE_AWARE_DIALECTS:  # the adapter sends the fields of the UTC time
                value = value.astimezone(self._zone).replace(tzinfo=UTC)
        return self._adapter.convert_parameter(value)

    def _iter_converters(
        self, schema: Sequence[Column], analysis: QueryAnalysis, request: ReadRequest
    ) -> Iterator[tuple[int, ValueConverter]]:
        """Yield the index and converter of each column whose timestamps may not be in UTC."""
        configured_types = {name.lower(): column_type for name, column_type in request.column_types.items()}
        for index, column in enumerate(schema):
            configured_type = configured_types.get(column.name.lower())
            if configured_type not in (None, ColumnType.INSTANT):
                continue
            value = analysis.outputs.get(index) or analysis.outputs.get(column.name.lower()) or TimeValue()
            kind = value.kind
            is_formatted = column.declared_type is ColumnType.TEXT and kind in (TimeKind.INSTANT, TimeKind.NAIVE)
            if column.declared_type not in _TIMESTAMP_TYPES and not is_formatted:
                continue
            if not configured_type:
                self._reject_fixed_offset(column.name, value, request.timezone)
            if kind is TimeKind.CONVERTED and column.declared_type is ColumnType.TIMESTAMP:
                kind = TimeKind.LOCAL
            if kind is TimeKind.LOCAL and not configured_type:
                yield index, convert_to_local
            elif is_formatted or (kind is not TimeKind.UTC and not self._is_utc):
                yield index, build_instant_converter(self._zone)

    def _reject_fixed_offset(self, column_name: str, value: TimeValue, tenant_zone: str) -> None:
        """Raise `UnsupportedQueryError` if the query adds the tenant's UTC offset to a time that has no zone.

        The sum may be a later instant, such as an expiry, or a local time, which must not be converted again.
        """
        has_no_zone = value.kind is TimeKind.NAIVE or (self._dialect == "sqlite" and value.kind is TimeKind.INSTANT)
        if has_no_zone and value.shift and value.shift in _compute_offset_differences(self._zone_name, tenant_zone):
            raise UnsupportedQueryError(
                f"times would be shifted twice for {tenant_zone}: the query adds that zone's offset to "
                f"`{column_name}`, and every output converts it again. Select the time without the offset, or declare "
                f'`{column_name}` in `types`: "local" if it is the tenant\'s time, "instant" if it is another instant.'
            )


def _build_naive_timestamp_guards(schema: Sequence[Column], request: ReadRequest) -> dict[int, ValueConverter]:
    """Return converters for a query that uses `:timezone` and was not parsed, so that any timestamp may be local."""
    configured_names = set(map(str.lower, request.column_types))
    return {
        index: build_naive_timestamp_guard(column.name)
        for index, column in enumerate(schema)
        if column.declared_type in (None, ColumnType.TIMESTAMP) and column.name.lower() not in configured_names
    }


def _update_declared_type(column: Column, converter: ValueConverter | None) -> Column:
    if column.declared_type and converter is convert_to_local:
        return replace(column, declared_type=ColumnType.LOCAL)
    if column.declared_type is ColumnType.TEXT and converter:  # the converted cells are no longer plain text
        return replace(column, declared_type=None)
    return column


def _inline_zone(sql: str, zone_name: object) -> str:
    """Replace `:timezone` with a literal. With two placeholders, GROUP BY would not match the selected expression."""
    if isinstance(zone_name, str) and _ZONE_NAME_PATTERN.fullmatch(zone_name):  # an event can supply any value
        return _ZONE_PLACEHOLDER_PATTERN.sub(f"('{zone_name}')", sql)
    return sql


def _is_zone_known(connection: Connection, zone_name: str) -> bool:
    """Return True if MySQL can convert to `zone_name`. Only that answer is cached, so that a fix takes effect."""
    known_zones = connection.info.setdefault("known_zones", set())
    statement = text("SELECT CONVERT_TZ(UTC_TIMESTAMP(), '+00:00', :zone)")
    if zone_name not in known_zones and connection.scalar(statement, {"zone": zone_name}) is not None:
        known_zones.add(zone_name)
    return zone_name in known_zones


def _get_current_time() -> datetime:
    """Return the real time, which is the database's. The service's clock can be simulated."""
    return datetime.now(UTC)


def _is_satisfied(dependency: ZoneDependency, used_zone: str, calendar_zone: str) -> bool:
    if dependency.is_current_date:
        now = _get_current_time()
        # Any shift but the tenant's offset is a duration, as in `now() - interval '24 hours'`.
        is_offset = dependency.shift in _compute_offset_differences(used_zone, calendar_zone)
        used_time = now.astimezone(None if used_zone == SYSTEM_ZONE else get_zone(used_zone))
        used_time += dependency.shift if is_offset else timedelta()
        return used_time.date() == now.astimezone(get_zone(calendar_zone)).date()
    errors = {difference - dependency.shift for difference in _compute_offset_differences(used_zone, calendar_zone)}
    return not any(error % timedelta(hours=1) if dependency.allows_whole_hours else error for error in errors)


@lru_cache(maxsize=4096)
def _compute_offset_differences(first_zone: str, second_zone: str) -> frozenset[timedelta]:
    """Return how far `second_zone` is ahead of `first_zone`, in each week of the past year and the next.

    A query is thereby refused in every season if it is wrong in one, as for London.
    """
    now = datetime.now(UTC)
    zones = [None if name == SYSTEM_ZONE else get_zone(name) for name in (first_zone, second_zone)]
    clocks = (
        [(now + timedelta(weeks=week)).astimezone(zone).replace(tzinfo=None) for zone in zones]
        for week in range(-52, 53)
    )
    return frozenset(second - first for first, second in clocks)
