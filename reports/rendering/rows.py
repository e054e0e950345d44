"""Decoding of a subscriber's frozen rows into the sequences that templates see.

A content chunk is an encoded list of row chunks. A row chunk holds its position in the query results, its dataset's
name, and up to a few thousand rows.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, chain, islice, repeat
from operator import itemgetter
from typing import Any, overload

from msgspec import Raw
from msgspec.msgpack import Decoder

from reports.models.serialization import decode_msgpack

type TemplateRow = dict[str, Any]

_MAX_EAGERLY_DECODED_BYTES = 1024 * 1024
_decode_raw_row_chunks = Decoder(list[tuple[int, str, Raw]]).decode
_decode_raw_rows = Decoder(list[Raw]).decode
_get_position = itemgetter(0)


def build_template_rows(columns: list[str], rows: list[Any]) -> list[TemplateRow]:
    return list(map(dict, map(zip, repeat(columns), rows)))


def decode_datasets(
    columns_by_dataset: Mapping[str, list[str]], content_chunks: Sequence[bytes]
) -> Mapping[str, Sequence[TemplateRow]]:
    """Return each dataset's rows in query order: as lists, or as `LazyRows` if the content is large."""
    if sum(map(len, content_chunks)) <= _MAX_EAGERLY_DECODED_BYTES:
        datasets: dict[str, list[TemplateRow]] = {name: [] for name in columns_by_dataset}
        for _, name, rows in sorted(chain.from_iterable(map(decode_msgpack, content_chunks)), key=_get_position):
            datasets[name] += build_template_rows(columns_by_dataset[name], rows)
        return datasets
    row_chunks: dict[str, list[Raw]] = {name: [] for name in columns_by_dataset}
    for name, row_chunk in sort_row_chunks(content_chunks):
        row_chunks[name].append(row_chunk)
    return {name: LazyRows(columns, row_chunks[name]) for name, columns in columns_by_dataset.items()}


def sort_row_chunks(content_chunks: Sequence[bytes]) -> list[tuple[str, Raw]]:
    """Return the dataset name and the undecoded rows of each row chunk, in query order."""
    row_chunks = chain.from_iterable(map(_decode_raw_row_chunks, content_chunks))
    return [(name, rows) for _, name, rows in sorted(row_chunks, key=_get_position)]


class LazyRows(Sequence[TemplateRow]):
    """A sequence of rows that decodes one row chunk at a time, so that its memory use is bounded."""

    def __init__(self, columns: list[str], row_chunks: list[Raw]) -> None:
        self._columns = columns
        self._row_chunks = row_chunks
        self._chunk_offsets = [0, *accumulate(len(_decode_raw_rows(row_chunk)) for row_chunk in row_chunks)]

    def __len__(self) -> int:
        return self._chunk_offsets[-1]

    def __iter__(self) -> Iterator[TemplateRow]:
        return chain.from_iterable(map(self._decode_chunk, self._row_chunks))

    def __reversed__(self) -> Iterator[TemplateRow]:
        return (row for row_chunk in reversed(self._row_chunks) for row in reversed(self._decode_chunk(row_chunk)))

    def __add__(self, other: Sequence[TemplateRow]) -> list[TemplateRow]:
        return [*self, *other]

    def __radd__(self, other: Sequence[TemplateRow]) -> list[TemplateRow]:
        return [*other, *self]

    @overload
    def __getitem__(self, index: int) -> TemplateRow: ...
    @overload
    def __getitem__(self, index: slice) -> list[TemplateRow]: ...
    def __getitem__(self, index: int | slice) -> TemplateRow | list[TemplateRow]:
        selection = range(len(self))[index]
        if isinstance(selection, int):
            return next(self._iter_rows_from(selection))
        if not selection:
            return []
        first_index, last_index = sorted((selection[0], selection[-1]))
        rows = list(islice(self._iter_rows_from(first_index), 0, last_index - first_index + 1, abs(selection.step)))
        return rows if selection.step > 0 else rows[::-1]

    def _iter_rows_from(self, row_index: int) -> Iterator[TemplateRow]:
        chunk_index = bisect_right(self._chunk_offsets, row_index) - 1
        rows = chain.from_iterable(map(self._decode_chunk, islice(self._row_chunks, chunk_index, None)))
        return islice(rows, row_index - self._chunk_offsets[chunk_index], None)

    def _decode_chunk(self, row_chunk: Raw) -> list[TemplateRow]:
        return build_template_rows(self._columns, decode_msgpack(row_chunk))
