"""Selection of the `table` columns whose headings, formats and totals apply to a dataset's sheet in the workbook."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct, structs

from reports.rendering.components.tables.model import Table, TableColumn
from reports.rendering.rows import TemplateRow


class SheetColumns(Struct, frozen=True, kw_only=True):
    columns: list[TableColumn]
    mixed_unit_names: set[str]  # of the columns whose rows may differ in unit, and get no format and no default total


def select_sheet_columns(
    tables: Iterable[Table], rows: Sequence[TemplateRow], late_rows: Sequence[TemplateRow], *, has_twin: bool
) -> SheetColumns:
    """Return the columns of those `tables` that show the dataset with `rows` and `late_rows`.

    All `tables` must have the dataset's columns. `has_twin` says that another dataset has the same ones.
    """
    partial_columns: defaultdict[str, list[TableColumn]] = defaultdict(list)
    complete_columns: defaultdict[str, list[TableColumn]] = defaultdict(list)
    for table in tables:
        if not has_twin or _shows_rows(table, rows) or _shows_rows(table, late_rows):
            is_complete = len(table.rows) == len(rows or late_rows) and (table.rows is not late_rows or not rows)
            for column in table.columns:
                (complete_columns if is_complete else partial_columns)[column.name].append(column)
    mixed_unit_names = {
        name for name, columns in partial_columns.items() if name not in complete_columns and _may_mix_units(columns)
    }
    total_names = _find_total_names(partial_columns) | _find_total_names(complete_columns)
    return SheetColumns(
        columns=[
            structs.replace(columns[-1], has_total=name in total_names)
            for name, columns in (partial_columns | complete_columns).items()
            if name not in mixed_unit_names
        ],
        mixed_unit_names=mixed_unit_names,
    )


def _shows_rows(table: Table, rows: Sequence[TemplateRow]) -> bool:
    if table.rows is rows:
        return True
    first_row = table.leading_rows[0]
    if isinstance(rows, list):
        return any(row is first_row for row in rows)
    return first_row in rows  # these are decoded anew on each pass, so they have no identity


def _may_mix_units(columns: Sequence[TableColumn]) -> bool:
    """Return whether `columns`, which each show only some rows, disagree on the format or name a currency."""
    format_specs = {column.format_spec or "" for column in columns}
    kind, _, argument = min(format_specs).partition(":")
    return columns[0].is_numeric and (len(format_specs) > 1 or (kind == "money" and argument[:1].isalpha()))


def _find_total_names(columns_by_name: Mapping[str, Sequence[TableColumn]]) -> set[str]:
    return {name for name, columns in columns_by_name.items() if any(column.has_total for column in columns)}
