"""The check that every row of a run belongs to its tenant."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from operator import countOf, itemgetter

from core.errors import DataError
from reports.models.identifiers import build_blank_value_error, is_blank, normalize_identifier, normalize_spelling
from reports.sources.base import SourceRow, SourceTable


@dataclass(frozen=True, kw_only=True)
class TenantRowFilter:
    tenant_id: str
    is_multi_tenant: bool
    seen_tenant_ids: set[str]  # the values of the run's `tenant` columns so far, unless `is_multi_tenant`
    record_invalid_rows: Callable[[SourceTable, str, ValueError, int], None]  # takes a defect, an example and a count

    def iter_batches(self, table: SourceTable, *, all_tenants: bool) -> Iterator[list[SourceRow]]:
        """Yield the tenant's rows. Another tenant's row is a leak and raises `DataError`, unless `is_unfiltered`."""
        if all_tenants:
            yield from table.batches
            return
        if not self.is_multi_tenant:
            yield from self._iter_single_tenant_batches(table)
            return
        get_tenant = itemgetter(table.require_column_index("tenant", "to show that each row is this tenant's"))
        for rows in table.batches:
            other_tenants = {value for value in set(map(get_tenant, rows)) if not self._is_current_tenant(value)}
            if not other_tenants:
                yield rows
            elif table.is_unfiltered:
                self._record_tenant_typos(table, other_tenants, list(map(get_tenant, rows)))
                yield [row for row in rows if get_tenant(row) not in other_tenants]
            else:
                raise DataError(
                    f"{table.path} gave a row of another tenant in the run of {self.tenant_id!r}, so "
                    "nothing was sent. Check that its WHERE clause and every join match on the tenant."
                )

    def _iter_single_tenant_batches(self, table: SourceTable) -> Iterator[list[SourceRow]]:
        """Yield all rows. Raise `DataError` if the `tenant` columns of the run's queries have several values."""
        tenant_index = table.find_column_index("tenant")
        for rows in table.batches:
            if tenant_index is not None:
                for value in set(map(itemgetter(tenant_index), rows)):
                    with suppress(ValueError):  # a blank names no tenant
                        self.seen_tenant_ids.add(normalize_identifier(value).rstrip(" "))
                if len(self.seen_tenant_ids) > 1:
                    raise DataError(
                        f"{table.path} gave a row of a second tenant, but the project has no `tenants` setting, so "
                        "nothing was sent. Set `tenants`, or select one tenant in every query. If the column `tenant` "
                        "means something else, rename it with AS."
                    )
            yield rows

    def _is_current_tenant(self, value: object) -> bool:
        try:
            return normalize_identifier(value) == self.tenant_id
        except ValueError:
            return False

    def _record_tenant_typos(self, table: SourceTable, other_tenants: set[object], tenant_cells: list[object]) -> None:
        """Record the excluded rows that were probably meant for this tenant: blank, or spelled almost like its id."""
        if any(map(is_blank, other_tenants)):
            blank_cells = list(filter(is_blank, tenant_cells))
            self.record_invalid_rows(table, "has no tenant", build_blank_value_error(blank_cells[0]), len(blank_cells))
        normalized_tenant_id = normalize_spelling(self.tenant_id)
        for value in other_tenants:
            if normalize_spelling(value) == normalized_tenant_id:
                error = ValueError(f"{value!r} is not spelt exactly as {self.tenant_id!r}")
                self.record_invalid_rows(table, "has another tenant", error, countOf(tenant_cells, value))
