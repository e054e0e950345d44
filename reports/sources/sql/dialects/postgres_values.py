"""PostgreSQL's column types, and the loading of values that psycopg's default loaders would distort or reject."""

from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, override

from psycopg import Connection, DataError, abc, postgres
from psycopg.abc import Buffer
from psycopg.adapt import Loader, Transformer
from psycopg.pq import Format
from psycopg.pq.abc import PGresult

from reports.models.columns import ColumnType, ParsedText
from reports.sources.base import SourceRow
from reports.sources.sql.dialects.intervals import parse_interval

_TYPE_NAMES = {
    ColumnType.BOOLEAN: ("bool",),
    ColumnType.INTEGER: ("int2", "int4", "int8"),
    ColumnType.FLOAT: ("float4", "float8"),
    ColumnType.DECIMAL: ("money",),  # its currency is the server's, which need not be the tenant's
    ColumnType.TEXT: ("text", "bpchar", "varchar"),
    ColumnType.DATE: ("date",),
    ColumnType.TIME: ("time", "timetz"),
    ColumnType.INSTANT: ("timestamptz",),
    ColumnType.TIMESTAMP: ("timestamp",),
    ColumnType.DURATION: ("interval",),
    ColumnType.JSON: ("json", "jsonb"),
    ColumnType.BINARY: ("bytea",),
}
_COLUMN_TYPES_BY_OID: Mapping[int, ColumnType] = {
    postgres.types[name].oid: column_type for column_type, names in _TYPE_NAMES.items() for name in names
}
_NUMERIC_OID = postgres.types["numeric"].oid
_MONEY_OIDS = {postgres.types["money"].oid, postgres.types["money"].array_oid}
_INTERVAL_OIDS = {postgres.types["interval"].oid, postgres.types["interval"].array_oid}
# A value outside Python's range, text that cannot be decoded, or JSON that is too large or too deep.
_LOAD_ERRORS = (DataError, ValueError, OverflowError, RecursionError)


class _IntervalLoader(Loader):
    @override
    def load(self, data: Buffer) -> object:
        return parse_interval(str(data, "ascii"))


def get_column_type(type_oid: int, type_modifier: int) -> ColumnType | None:
    """Return None for `numeric` without a precision, whose values may be whole numbers or quotients."""
    if type_oid == _NUMERIC_OID:
        return None if type_modifier < 0 else ColumnType.DECIMAL
    return _COLUMN_TYPES_BY_OID.get(type_oid)


def build_row_loader(connection: Connection[Any], first_batch: PGresult) -> Callable[[PGresult], list[SourceRow]]:
    """Return a function that loads the rows of `first_batch`, or of a later batch of the same query."""
    type_oids = set(map(first_batch.ftype, range(first_batch.nfields)))
    context = connection.cursor()  # Its loaders are independent of the connection's.
    if type_oids & _INTERVAL_OIDS:
        context.adapters.register_loader("interval", _IntervalLoader)
    if type_oids & _MONEY_OIDS:
        [(scale,)] = connection.execute("SELECT scale(0::money::numeric)").fetchall()
        context.adapters.register_loader("money", _build_money_loader(scale))

    def load_rows(result: PGresult) -> list[SourceRow]:
        transformer = Transformer(context)
        transformer.set_pgresult(result)
        try:
            return transformer.load_rows(0, result.ntuples, tuple)
        except _LOAD_ERRORS:
            return _load_rows_by_cell(result, transformer)

    return load_rows


def _build_money_loader(scale: int) -> type[Loader]:
    """Return a loader for any `lc_monetary`: it ignores the symbols, and puts the point before `scale` digits."""

    class MoneyLoader(Loader):
        @override
        def load(self, data: Buffer) -> Decimal:
            text = str(data, "ascii", "ignore")
            is_negative = "-" in text or "(" in text
            return Decimal((is_negative, tuple(map(int, filter(str.isdigit, text))), -scale))

    return MoneyLoader


def _load_rows_by_cell(result: PGresult, transformer: abc.Transformer) -> list[SourceRow]:
    """Load a batch that has an unloadable cell, such as `infinity`. That cell keeps the server's text."""
    loaders = [transformer.get_loader(result.ftype(index), Format.TEXT) for index in range(result.nfields)]

    def load_cell(row_index: int, column_index: int) -> object:
        if (data := result.get_value(row_index, column_index)) is None:
            return None
        try:
            return loaders[column_index].load(data)
        except _LOAD_ERRORS:
            text = str(data, "utf-8", "replace")
            is_text_column = _COLUMN_TYPES_BY_OID.get(result.ftype(column_index)) is ColumnType.TEXT
            return text if is_text_column else ParsedText(text)

    return [
        tuple(load_cell(row_index, column_index) for column_index in range(result.nfields))
        for row_index in range(result.ntuples)
    ]
