"""Matching the rows of two reads of one dataset, to distinguish a change of order from a change of content."""

from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence

from msgspec import Struct

type EncodedRow = Sequence[bytes]  # Each cell as MessagePack.


class EncodedDataset(Struct, frozen=True):
    columns: Sequence[str]
    rows: Sequence[EncodedRow]


def align_datasets(
    datasets: Mapping[str, EncodedDataset], references: Mapping[str, EncodedDataset]
) -> dict[str, Sequence[EncodedRow]]:
    """Return, by name, the rows of each of `datasets` in the order of its reference. Omit those that do not move."""
    return {
        name: rows
        for name, dataset in datasets.items()
        if name in references and (rows := align_rows(dataset, references[name])) != dataset.rows
    }


def align_rows(dataset: EncodedDataset, reference: EncodedDataset) -> Sequence[EncodedRow]:
    """Return the rows of `dataset` in the order of their counterparts in `reference`, or as they are if one has none.

    Rows are matched on the columns that have the same values on both sides, so another column may have changed.
    """
    if len(dataset.rows) != len(reference.rows):
        return dataset.rows
    reference_indexes = {name: index for index, name in enumerate(reference.columns)}
    key_indexes = {
        index: reference_indexes[name]
        for index, name in enumerate(dataset.columns)
        if name in reference_indexes
        and Counter(row[index] for row in dataset.rows)
        == Counter(row[reference_indexes[name]] for row in reference.rows)
    }
    rows_by_key: defaultdict[tuple[bytes, ...], deque[EncodedRow]] = defaultdict(deque)
    for row in dataset.rows:
        rows_by_key[tuple(row[index] for index in key_indexes)].append(row)
    aligned_rows = []
    for reference_row in reference.rows:
        if not (matching_rows := rows_by_key[tuple(reference_row[index] for index in key_indexes.values())]):
            return dataset.rows
        aligned_rows.append(matching_rows.popleft())
    return aligned_rows
