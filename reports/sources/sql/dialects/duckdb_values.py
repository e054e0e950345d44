"""DuckDB's column types, and the fetching of values that its driver would distort."""

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from reports.models.columns import ColumnType
from reports.sources.base import ROW_BATCH_SIZE, SourceRow
from reports.sources.sql.dialects.intervals import parse_interval

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# The type of any other column is inferred from its values. That includes integers, which may exceed 64 bits.
_COLUMN_TYPES_BY_ID: Mapping[str, ColumnType] = {
    "boolean": ColumnType.BOOLEAN,
    **dict.fromkeys(("tinyint", "smallint", "integer", "bigint"), ColumnType.INTEGER),
    **dict.fromkeys(("float", "double"), ColumnType.FLOAT),
    **dict.fromkeys(("decimal", "bignum"), ColumnType.DECIMAL),
    **dict.fromkeys(("varchar", "enum"), ColumnType.TEXT),
    "date": ColumnType.DATE,
    **dict.fromkeys(("time", "time with time zone"), ColumnType.TIME),
    "timestamp with time zone": ColumnType.INSTANT,
    **dict.fromkeys(("timestamp", "timestamp_s", "timestamp_ms", "timestamp_ns"), ColumnType.TIMESTAMP),
    "interval": ColumnType.DURATION,
    **dict.fromkeys(("list", "array"), ColumnType.ARRAY),
    **dict.fromkeys(("struct", "map"), ColumnType.JSON),
    "blob": ColumnType.BINARY,
}
_FLOAT32 = struct.Struct("f")
_FLOAT32_DIGIT_COUNTS = range(6, 10)


def get_column_type(duckdb_type: Any) -> ColumnType | None:
    return ColumnType.JSON if str(duckdb_type) == "JSON" else _COLUMN_TYPES_BY_ID.get(duckdb_type.id)


def fetch_batches(session: DuckDBPyConnection, sql: str, arguments: Sequence[object]) -> Iterator[list[SourceRow]]:
    """Return the batches of `sql`, which `session` has just executed with `arguments`.

    The driver converts a month to 30 days, so a query with an interval column is executed again, to read that as text.
    """
    type_ids = [column[1].id for column in session.description]
    if "interval" in type_ids:
        expressions = (
            f"#{position}::VARCHAR" if type_id == "interval" else f"#{position}"
            for position, type_id in enumerate(type_ids, 1)
        )
        session.execute(f"SELECT {', '.join(expressions)} FROM ({sql.rstrip().removesuffix(';')}\n)", arguments)
    converters = list(map(_CONVERTERS_BY_TYPE_ID.get, type_ids))

    def convert_rows(rows: list[SourceRow]) -> list[SourceRow]:
        columns = (
            [value if value is None else convert(value) for value in column] if convert else column
            for convert, column in zip(converters, zip(*rows, strict=True), strict=True)
        )
        return list(zip(*columns, strict=True))

    batches = iter(partial(session.fetchmany, ROW_BATCH_SIZE), [])
    return map(convert_rows, batches) if any(converters) else batches


def _shorten_float32(value: float) -> float:
    """Return the shortest decimal that is the same 32-bit float: 0.1, which the driver widens to 0.10000000149."""
    candidates = (float(f"{value:.{digit_count}g}") for digit_count in _FLOAT32_DIGIT_COUNTS)
    return next((number for number in candidates if _FLOAT32.pack(number) == _FLOAT32.pack(value)), value)


_CONVERTERS_BY_TYPE_ID: Mapping[str, Callable[[Any], object]] = {"interval": parse_interval, "float": _shorten_float32}
