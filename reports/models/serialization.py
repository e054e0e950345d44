"""Serialization of source values as MessagePack, with an extension for each type that it lacks."""

import re
from collections.abc import Callable, Container, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from operator import attrgetter, itemgetter
from typing import Any
from uuid import UUID

from msgspec.msgpack import Decoder, Encoder, Ext

from reports.models.columns import CalendarInterval, JsonArray, LocalDateTime, ParsedText

_PRIMITIVE_TYPES = frozenset({str, int, float, bool, bytes, type(None)})
_MICROSECOND = timedelta(microseconds=1)
_SURROGATE_PATTERN = re.compile(r"[\ud800-\udfff]")
# The extension codes are a stored format. The data of the first group is ASCII text.
_EXTENSION_CODES: dict[type, int] = {
    Decimal: 1,
    datetime: 2,
    date: 3,
    time: 4,
    UUID: 5,
    timedelta: 6,
    int: 7,
    LocalDateTime: 8,
}
_EXTENSION_PARSERS: dict[int, Callable[[str], object]] = {
    1: Decimal,
    2: datetime.fromisoformat,
    3: date.fromisoformat,
    4: time.fromisoformat,
    5: UUID,
    6: lambda text: int(text) * _MICROSECOND,
    7: int,
    8: LocalDateTime.fromisoformat,
}
# The data of the second group is a MessagePack array of the constructor's arguments.
_COMPOSITE_EXTENSIONS: dict[type, tuple[int, Callable[[Any], tuple[Any, ...]]]] = {
    ParsedText: (9, lambda cell: (str(cell), cell.value)),
    CalendarInterval: (10, attrgetter("months", "remainder")),
    JsonArray: (11, lambda items: (list(items),)),
}
_COMPOSITE_CLASSES = {code: value_class for value_class, (code, _) in _COMPOSITE_EXTENSIONS.items()}


def decode_msgpack_extension(code: int, data: memoryview) -> object:
    if parse_text := _EXTENSION_PARSERS.get(code):
        return parse_text(str(data, "ascii"))
    return _COMPOSITE_CLASSES[code](*decode_msgpack(data))


encode_msgpack = Encoder().encode
decode_msgpack = Decoder(ext_hook=decode_msgpack_extension).decode


def to_serializable(value: Any) -> Any:
    """Convert `value` so that its type survives `encode_msgpack` and `decode_msgpack`. Unknown types become text."""
    value_type = type(value)
    if value_type is str:
        return value if value.isascii() else _SURROGATE_PATTERN.sub("\N{REPLACEMENT CHARACTER}", value)
    if value_type in _PRIMITIVE_TYPES and (value_type is not int or -(2**63) <= value < 2**63):
        return value
    if code := _EXTENSION_CODES.get(value_type):
        return Ext(code, str(value // _MICROSECOND if value_type is timedelta else value).encode())
    if composite_extension := _COMPOSITE_EXTENSIONS.get(value_type):
        code, get_arguments = composite_extension
        return Ext(code, encode_msgpack(to_serializable(get_arguments(value))))
    if isinstance(value, list | tuple):
        return [to_serializable(item) for item in value]
    if isinstance(value, dict):
        return {to_serializable(str(name)): to_serializable(item) for name, item in value.items()}
    return bytes(value) if isinstance(value, bytearray | memoryview) else to_serializable(str(value))


def to_serializable_rows(
    rows: list[tuple[Any, ...]], primitive_column_indexes: Container[int] = ()
) -> Sequence[tuple[Any, ...]]:
    """Apply `to_serializable` to the columns that need it. `primitive_column_indexes` are not even inspected."""
    indexes_to_convert = {
        index
        for index in range(len(rows[0]) if rows else 0)
        if index not in primitive_column_indexes and not _is_encodable(list(map(itemgetter(index), rows)))
    }
    if not indexes_to_convert:
        return rows
    columns = (
        map(to_serializable, column) if index in indexes_to_convert else column
        for index, column in enumerate(zip(*rows, strict=True))
    )
    return list(zip(*columns, strict=True))


def _is_encodable(values: list[Any]) -> bool:
    """Return whether `values` need no conversion. A wide integer and a lone surrogate do, despite their classes."""
    if not _PRIMITIVE_TYPES.issuperset(map(type, values)):
        return False
    try:
        encode_msgpack(values)
    except OverflowError, UnicodeEncodeError:
        return False
    return True
