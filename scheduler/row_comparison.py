"""How one subscriber's rows in a source differ from those that were frozen.

A status or a time changes in the normal life of a row, so only counts, numbers and keys are compared.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Self

from msgspec import Struct

from reports.definition import Report
from reports.models.columns import ColumnType
from reports.models.edition import Edition
from reports.models.numbers import to_decimal
from reports.rendering.rows import TemplateRow
from reports.sources.base import ALL_COLUMNS

_NUMBER_TYPES = (ColumnType.INTEGER, ColumnType.DECIMAL, ColumnType.FLOAT, ColumnType.MONEY)
_CODE_PATTERN = re.compile(r"(?=.*\d{3})\S+")  # such as ORD-10001
_FLOAT_TOLERANCE = Decimal("1e-9")  # relative; a sum of floats depends on the order of its terms

type RowsByDataset = Mapping[str, Sequence[TemplateRow]]
type DifferencesBySubscriber = Mapping[str, frozenset[RowDifference]]


class RowDifference(Struct, frozen=True):
    """`column` is None for rows that were added. Otherwise, `value` is equal in two reads of the same data."""

    dataset: str
    column: str | None = None
    value: object = None


class DatasetComparer(Struct, frozen=True, kw_only=True):
    name: str
    is_aggregate: bool
    count_column: str | None  # says how many source rows each row aggregates
    late_id_column: str | None  # set if the next mail has the rows with a new id, which are then not compared
    number_columns: list[str]
    id_columns: list[str]
    text_columns: list[str]

    @classmethod
    def build(cls, report: Report, name: str, frozen: Edition, current: Edition) -> Self:
        """Select the columns of the dataset `name` to compare. An edition of format 1 has no types, and so none."""
        dataset, query = report.definition.data[name], report.dataset_queries[name]
        frozen_columns = {column.lower(): column for column in frozen.columns[name]}
        ignored_names = {"tenant", (dataset.owner or "").lower(), query.row_count_column, *query.volatile_columns}
        is_comparable = name in frozen.column_types and query.volatile_columns != ALL_COLUMNS
        types = {
            column: column_type
            for column, column_type in current.column_types.get(name, {}).items()
            if is_comparable and column in frozen.columns[name] and column.lower() not in ignored_names
        }
        return cls(
            name=name,
            is_aggregate=query.is_aggregate,
            count_column=frozen_columns.get(query.row_count_column or ""),
            late_id_column=frozen_columns.get((dataset.id or "").lower()) if name in report.late_row_datasets else None,
            number_columns=[column for column in types if types[column] in _NUMBER_TYPES],
            id_columns=[column for column in types if types[column] is ColumnType.ID],
            text_columns=[column for column in types if types[column] is ColumnType.TEXT],
        )

    def iter_differences(
        self, frozen: Sequence[TemplateRow], current: Sequence[TemplateRow]
    ) -> Iterator[RowDifference]:
        if id_column := self.late_id_column:
            frozen_ids = {str(row[id_column]) for row in frozen}
            current = [row for row in current if str(row.get(id_column)) in frozen_ids]
        frozen_counts, current_counts = self._list_row_counts(frozen), self._list_row_counts(current)
        if sum(current_counts) > sum(frozen_counts):
            if not self._has_split_groups(frozen, current):
                yield RowDifference(self.name)
            return
        yield from self._iter_new_keys(frozen, current)
        if self.count_column and current_counts != frozen_counts:  # removed or regrouped rows explain other numbers
            return
        for column in self.number_columns:
            frozen_cells, current_cells = ([row[column] for row in rows] for rows in (frozen, current))
            if (total := _find_changed_total(frozen_cells, current_cells)) is not None:
                yield RowDifference(self.name, column, f"{total:.12g}")

    def _has_split_groups(self, frozen: Sequence[TemplateRow], current: Sequence[TemplateRow]) -> bool:
        """Return whether amounts have only moved from the `frozen` groups to new ones, as a changed status causes."""
        if not self.is_aggregate or self.count_column:
            return False
        cell_pairs = [([row[name] for row in frozen], [row[name] for row in current]) for name in self.number_columns]
        has_changed_group = any(Counter(_iter_numbers(old)) - Counter(_iter_numbers(new)) for old, new in cell_pairs)
        return has_changed_group and all(_find_changed_total(old, new) is None for old, new in cell_pairs)

    def _list_row_counts(self, rows: Sequence[TemplateRow]) -> list[int]:
        if not self.count_column:
            return [1] * len(rows)
        counts = (row.get(self.count_column) for row in rows)
        return [int(count) if isinstance(count, int | float | Decimal) else 1 for count in counts]

    def _iter_new_keys(self, frozen: Sequence[TemplateRow], current: Sequence[TemplateRow]) -> Iterator[RowDifference]:
        """Yield a difference if each column that identifies the frozen rows has a new value, so that a row is new."""
        new_keys = {}
        for column in (*self.id_columns, *self.text_columns):
            frozen_keys, current_keys = ({str(row[column] or "") for row in rows} for rows in (frozen, current))
            is_key = len(frozen_keys - {""}) == len(frozen) and (
                column in self.id_columns or all(map(_CODE_PATTERN.fullmatch, frozen_keys | current_keys))
            )
            if is_key:
                new_keys[column] = frozenset(current_keys - frozen_keys - {""})
        if "id" in new_keys:
            new_keys = {"id": new_keys["id"]}
        if all(new_keys.values()):
            yield from (RowDifference(self.name, column, keys) for column, keys in new_keys.items())


def compare_datasets(
    comparers: Iterable[DatasetComparer], frozen: RowsByDataset, current: RowsByDataset
) -> frozenset[RowDifference]:
    return frozenset(
        difference
        for comparer in comparers
        if comparer.name in current
        for difference in comparer.iter_differences(frozen[comparer.name], current[comparer.name])
    )


def needs_confirmation(differences: DifferencesBySubscriber) -> bool:
    """Return whether some subscriber has only changed values, which a volatile view or command would also give."""
    return any(all(item.column for item in items) for items in differences.values())


def count_confirmed_subscribers(first: DifferencesBySubscriber, second: DifferencesBySubscriber) -> int:
    """Count the subscribers of the `first` read, ignoring each column in which the `second` read disagrees."""
    volatile_columns = {
        (item.dataset, item.column)
        for subscriber_id in first.keys() | second.keys()
        for item in first.get(subscriber_id, frozenset()) ^ second.get(subscriber_id, frozenset())
        if item.column
    }
    return sum(any((item.dataset, item.column) not in volatile_columns for item in items) for items in first.values())


def _find_changed_total(frozen_cells: Sequence[object], current_cells: Sequence[object]) -> Decimal | None:
    """Return the sum of `current_cells` if it differs, unless they are only fewer. Regrouping keeps the sum."""
    frozen, current = list(_iter_numbers(frozen_cells)), list(_iter_numbers(current_cells))
    if Counter(current) <= Counter(frozen):
        return None
    total = sum(current, Decimal())
    has_floats = any(isinstance(cell, float) for cell in (*frozen_cells, *current_cells))
    tolerance = _FLOAT_TOLERANCE * sum(map(abs, current)) if has_floats else 0
    return total if abs(total - sum(frozen)) > tolerance else None


def _iter_numbers(cells: Sequence[object]) -> Iterator[Decimal]:
    for cell in cells:
        with suppress(ValueError):  # NULL, or text that is no number
            if (number := to_decimal(cell)).is_finite():
                yield number
