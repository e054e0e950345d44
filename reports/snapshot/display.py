"""Which columns of a dataset its attachments and its default table show."""

from msgspec import UNSET

from reports.definition import DatasetDefinition
from reports.models.edition import DatasetDisplay
from reports.sources.base import SourceTable


def build_display(name: str, dataset: DatasetDefinition, table: SourceTable) -> DatasetDisplay:
    def resolve_columns(setting_name: str, column_names: list[str] | None) -> list[str]:
        purpose = f"which `data.{name}.{setting_name}` names"
        return [table.columns[table.require_column_index(column, purpose)] for column in column_names or ()]

    configured_columns = resolve_columns("columns", dataset.columns)
    owner_column = (dataset.owner or "").lower()
    id_columns = (owner_column, (dataset.id or "").lower(), "id")
    columns = configured_columns or [column for column in table.columns if column.lower() != "tenant"]
    return DatasetDisplay(
        columns=columns,
        inline=configured_columns or [column for column in columns if column.lower() != owner_column],
        ids=[column for column in columns if column.lower() in id_columns or column.lower().endswith("_id")],
        attach=list(dataset.attach),
        totals=UNSET if dataset.totals is None else resolve_columns("totals", dataset.totals),
        is_omitted_from_workbook=not dataset.sheet or UNSET,
    )
