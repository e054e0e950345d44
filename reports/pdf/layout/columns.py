"""The widths of a table's columns."""

from collections.abc import Sequence

from msgspec import Struct


class ColumnWidths(Struct, frozen=True, gc=False):
    """What a column needs, including its padding."""

    minimum: float  # to be legible
    natural: float  # to wrap no text
    is_fixed: bool = False  # it gets no more than `natural` while another column can grow


def distribute_width(columns: Sequence[ColumnWidths], width: float) -> list[float]:
    """Return a width for each column, such that they add up to `width`."""
    minimum_total, natural_total = sum(column.minimum for column in columns), sum(column.natural for column in columns)
    if minimum_total >= width:
        return [column.minimum * width / minimum_total for column in columns]
    if natural_total > width:
        # Capping the demand keeps one very long text from taking the space that the other columns need.
        demands = [min(column.natural - column.minimum, width) for column in columns]
        share = min(1, (width - minimum_total) / sum(demands))
        return [column.minimum + demand * share for column, demand in zip(columns, demands, strict=True)]
    are_all_fixed = all(column.is_fixed for column in columns)
    weights = [(column.natural or 1) if are_all_fixed or not column.is_fixed else 0 for column in columns]
    share = (width - natural_total) / sum(weights)
    return [column.natural + weight * share for column, weight in zip(columns, weights, strict=True)]


def split_into_bands(columns: Sequence[ColumnWidths], width: float) -> list[list[int]]:
    """Return the column indexes of each of the tables that show a wide one. Each repeats a narrow first column."""
    key_indexes = [0] if columns[0].minimum <= width / 3 else []
    bands = [[0]]
    for index, column in enumerate(columns[1:], 1):
        if bands[-1] != key_indexes and sum(columns[other].minimum for other in bands[-1]) + column.minimum > width:
            bands.append([*key_indexes])
        bands[-1].append(index)
    return bands
