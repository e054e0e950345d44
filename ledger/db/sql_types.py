"""Column types and SQL expressions that have the same meaning on SQLite and PostgreSQL."""

from collections.abc import Iterable
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

import msgspec
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    DateTime,
    Dialect,
    Insert,
    Integer,
    LargeBinary,
    Subquery,
    Table,
    Text,
    TypeDecorator,
    bindparam,
    cast,
    false,
    func,
    literal_column,
    or_,
    select,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql import SyntaxExtension
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import TypeEngine

IdInteger = BigInteger().with_variant(Integer(), "sqlite")
# Identifiers compare byte by byte: no locale suits them, and an index stays valid when the system's locale data change.
BinaryCollatedText = Text().with_variant(Text(collation="C"), "postgresql")


def format_sqlite_timestamp(timestamp: datetime) -> str:
    """Return `timestamp` in UTC as `YYYY-MM-DD HH:MM:SS.SSS`, which sorts chronologically."""
    return timestamp.astimezone(UTC).isoformat(" ", "milliseconds").removesuffix("+00:00")


def encode_json_text(value: object) -> str:
    return msgspec.json.encode(value).decode()


class UtcDateTime(TypeDecorator[datetime]):
    """A timestamp in UTC. SQLite stores it as text, so a datetime parameter must be bound with this type."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def load_dialect_impl(self, dialect: Dialect) -> TypeEngine[Any]:
        return Text() if dialect.name == "sqlite" else DateTime(timezone=True)

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> str | datetime | None:
        return format_sqlite_timestamp(value) if value is not None and dialect.name == "sqlite" else value

    def process_result_value(self, value: str | datetime | None, dialect: Dialect) -> datetime | None:
        if isinstance(value, str):
            return datetime.fromisoformat(value + "Z")
        return value and value.astimezone(UTC)


class EnumText[E: StrEnum](TypeDecorator[E]):
    """A member of `enum_class`, stored as its value."""

    impl = Text
    cache_ok = True

    def __init__(self, enum_class: type[E]) -> None:
        super().__init__()
        self.enum_class = enum_class

    def process_bind_param(self, value: E | None, dialect: Dialect) -> str | None:
        return value and str(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> E | None:
        return None if value is None else self.enum_class(value)


class JsonText(TypeDecorator[Any]):
    """JSON stored as text, and decoded as `value_type`."""

    impl = Text
    cache_ok = True

    def __init__(self, value_type: Any = Any) -> None:
        super().__init__()
        self.value_type = value_type
        self._decode = msgspec.json.Decoder(value_type).decode

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else encode_json_text(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else self._decode(value)


class DialectFunction(FunctionElement[Any]):
    """An expression with one SQL template per database. In a template, `{0}` is the first argument."""

    inherit_cache = True
    postgresql: str
    sqlite: str


@compiles(DialectFunction)
def _compile_dialect_function(element: DialectFunction, compiler: SQLCompiler, **options: Any) -> str:
    template: str = getattr(element, compiler.dialect.name)
    return template.format(*(compiler.process(argument, **options) for argument in element.clauses))


class CurrentTransactionId(DialectFunction):
    """The id of the current transaction. SQLite serializes its writers, so there it is always 0."""

    inherit_cache = True
    type = BigInteger()
    postgresql = "(CAST(CAST(pg_current_xact_id() AS text) AS bigint))"
    sqlite = "0"


class OldestActiveTransactionId(DialectFunction):
    """The id of the oldest running transaction. Every transaction with a lower id has ended."""

    inherit_cache = True
    type = BigInteger()
    postgresql = "CAST(CAST(pg_snapshot_xmin(pg_current_snapshot()) AS text) AS bigint)"
    sqlite = "1"


class _JsonArrayElements(DialectFunction):
    inherit_cache = True
    postgresql = "jsonb_array_elements(CAST({0} AS jsonb))"
    sqlite = "json_each({0})"


class _JsonMember(DialectFunction):
    inherit_cache = True
    type = Text()
    postgresql = "((SELECT CAST({0} AS jsonb)) ->> ({1}))"  # the subquery parses the JSON once, not once per row
    sqlite = "({0} ->> ({1}))"


class _InJsonArray(DialectFunction):
    inherit_cache = True
    # The subquery parses the list once. Without it, a plan that filters on the list parses it for every row.
    postgresql = "{0} = ANY (CAST((SELECT CAST(translate({1}, '[]', '{{}}') AS bigint[])) AS bigint[]))"
    sqlite = "{0} IN (SELECT value FROM json_each({1}))"


class _ParseTimestamp(DialectFunction):
    inherit_cache = True
    type = UtcDateTime()
    postgresql = "CAST({0} AS timestamptz)"
    sqlite = "strftime('%Y-%m-%d %H:%M:%f', {0})"


class _BytesAsText(DialectFunction):
    inherit_cache = True
    type = Text()
    postgresql = "encode({0}, 'escape')"
    sqlite = "{0}"


class _SubstringPosition(DialectFunction):
    inherit_cache = True
    type = Integer()
    postgresql = "strpos({0}, {1})"
    sqlite = "instr({0}, {1})"


class _OnConflictDoNothing(SyntaxExtension, DialectFunction):
    """SQLAlchemy has this clause only on each dialect's own `Insert`, and statements are built without a dialect."""

    inherit_cache = True
    postgresql = sqlite = "ON CONFLICT DO NOTHING"

    def apply_to_insert(self, statement: Insert) -> None:
        statement.apply_syntax_extension_point(self.append_replacing_same_type, "post_values")


def insert_or_ignore(table: Table) -> Insert:
    """Return an INSERT that skips each row that conflicts with an existing one."""
    return table.insert().ext(_OnConflictDoNothing())


def in_id_list(column: ColumnElement[int], parameter_name: str) -> ColumnElement[bool]:
    """Return `column IN` the list of integers bound as `parameter_name`. The SQL is the same for any list length."""
    return _InJsonArray(column, bindparam(parameter_name, type_=JsonText()))


def get_json_member(parameter_name: str, key: ColumnElement[str]) -> ColumnElement[str]:
    """Return an expression for the text under `key` in the JSON object bound as `parameter_name`, or NULL."""
    return _JsonMember(bindparam(parameter_name, type_=JsonText()), key)


def build_substring_condition(column: ColumnElement[Any], substrings: Iterable[str]) -> ColumnElement[bool]:
    """Return a condition that a text or binary `column` contains any of the ASCII `substrings`, ignoring case."""
    lowercase_text = func.lower(_BytesAsText(column) if isinstance(column.type, LargeBinary) else column)
    return or_(false(), *(_SubstringPosition(lowercase_text, substring.lower()) > 0 for substring in substrings))


def build_batch_subquery(name: str, /, **column_types: TypeEngine[Any]) -> Subquery:
    """Return a subquery over the list of tuples bound as `name`, to process many rows in one statement.

    The values of each tuple are in the order of `column_types`.
    """
    elements = _JsonArrayElements(bindparam(name, type_=JsonText())).table_valued("value").alias(f"each_{name}")

    def extract_column(index: int, column_type: TypeEngine[Any]) -> ColumnElement[Any]:
        value = literal_column(f"each_{name}.value ->> {index}", Text())
        return _ParseTimestamp(value) if isinstance(column_type, UtcDateTime) else cast(value, column_type)

    columns = (
        extract_column(index, column_type).label(column_name)
        for index, (column_name, column_type) in enumerate(column_types.items())
    )
    return select(*columns).select_from(elements).subquery(name)
