"""Grouping of a table's rows. Both passes stream, so that a dataset need not fit in memory."""

from collections.abc import Callable, Collection, Iterable, Mapping
from decimal import Decimal

from msgspec import Struct

from reports.rendering.components.filters import ColumnSum
from reports.rendering.rows import TemplateRow

type GroupKeyFunction = Callable[[TemplateRow], str]


class GroupSummary(Struct, frozen=True, kw_only=True):
    row_count: int
    subtotals: dict[str, Decimal]  # by column name


def summarize_groups(
    rows: Iterable[TemplateRow], get_key: GroupKeyFunction, total_columns: Collection[str]
) -> dict[str, GroupSummary]:
    """Return each group's summary by its key, in order of first appearance."""
    row_counts: dict[str, int] = {}
    sums: dict[str, list[ColumnSum]] = {}
    for row in rows:
        if (key := get_key(row)) not in sums:
            row_counts[key], sums[key] = 0, list(map(ColumnSum, total_columns))
        row_counts[key] += 1
        for column_sum in sums[key]:
            column_sum.add_rows((row,))
    return {
        key: GroupSummary(row_count=row_count, subtotals={item.column: item.get_total() for item in sums[key]})
        for key, row_count in row_counts.items()
    }


def select_leading_rows(
    rows: Iterable[TemplateRow], get_key: GroupKeyFunction, summaries: Mapping[str, GroupSummary], row_limit: int
) -> dict[str, list[TemplateRow]]:
    """Return the first `row_limit` rows of the grouped table, by their group's key."""
    quotas = {}
    unassigned_count = row_limit
    for key, summary in summaries.items():
        if unassigned_count <= 0:
            break
        quotas[key] = min(summary.row_count, unassigned_count)
        unassigned_count -= quotas[key]
    rows_by_key: dict[str, list[TemplateRow]] = {key: [] for key in quotas}
    missing_count = row_limit - unassigned_count
    for row in rows:
        if not missing_count:
            break
        if (key := get_key(row)) in quotas and len(rows_by_key[key]) < quotas[key]:
            rows_by_key[key].append(row)
            missing_count -= 1
    return rows_by_key
