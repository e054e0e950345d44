"""Parsing of JSON Lines, from a file or from a command's output. Decimal numbers stay exact."""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

import msgspec

from core.errors import DataError
from reports.sources.base import SourceRow, find_duplicate_name

_INTEGER_RANGE = range(-(2**63), 2**63)  # MessagePack has no larger integers
_decode_object = msgspec.json.Decoder(dict[str, Any], float_hook=Decimal).decode

type JsonRecord = dict[str, Any]


def iter_json_records(lines: Iterable[bytes], origin: str) -> Iterator[tuple[int, JsonRecord]]:
    """Yield the line number and the object of each line that is not blank.

    Raise `DataError`, which names `origin` and the line but never its content, for a line that is not one JSON object.
    """
    for line_number, raw_line in enumerate(lines, 1):
        if not (line := raw_line.removeprefix(BOM_UTF8).strip()):
            continue
        try:
            record = _decode_object(line)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            cause = "it is not UTF-8" if isinstance(error, UnicodeDecodeError) else str(error)
            raise DataError(f"{origin}, line {line_number} is not one JSON object: {cause}.") from None
        if isinstance(record.get("tenant"), list | dict):
            raise DataError(f"{origin}, line {line_number}: `tenant` must be a string or a number.")
        yield line_number, record


def collect_column_names(records: Iterable[tuple[int, JsonRecord]], origin: str) -> list[str]:
    """Return the keys of all `records` in order of first appearance. Raise `DataError` if two differ only in case."""
    keys: JsonRecord = {}
    for _, record in records:
        keys |= record
    if (duplicate := find_duplicate_name(key.lower() for key in keys)) is not None:
        raise DataError(f"{origin} spells the key `{duplicate}` in two letter cases. Use one spelling.")
    return list(keys)


def to_source_row(record: JsonRecord, column_names: Sequence[str]) -> SourceRow:
    """Return the values of `column_names`, with None for a missing key."""
    return tuple(
        Decimal(value) if type(value) is int and value not in _INTEGER_RANGE else value
        for value in map(record.get, column_names)
    )
