"""Executes a report's queries for one tenant and period into a spool, checking the tenant and owner of every row."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import batched, count, groupby
from operator import itemgetter
from typing import Any

from core.addresses import extract_address
from core.errors import DataError
from core.text import format_count
from reports.definition import DatasetDefinition, QueryDefinition, Report
from reports.models.columns import ColumnType
from reports.models.edition import LATE_DATASET_PREFIX, DatasetDisplay
from reports.models.identifiers import build_blank_value_error, is_blank, normalize_identifier
from reports.models.period import Period, ReportEvent, Window
from reports.models.serialization import encode_msgpack, to_serializable_rows
from reports.rendering.loading.field_usage import find_evaluated_fields
from reports.snapshot.audience.choices import ChoiceOverlay
from reports.snapshot.audience.owner_matching import compute_near_miss_key, select_owner_keys
from reports.snapshot.audience.recipients import iter_ignored_values
from reports.snapshot.column_types import ColumnTypeResolver
from reports.snapshot.display import build_display
from reports.snapshot.row_hashes import (
    LATE_ROW_HASHES_OWNER,
    PERIOD_ROW_HASHES_OWNER,
    LateRowGroup,
    LateRowWindow,
    build_row_hasher,
    encode_row_hashes,
)
from reports.snapshot.seen_rows import SeenRowFilter
from reports.snapshot.spool import RowChunkRecord, Spool, SubscriberRecord
from reports.snapshot.tenant_isolation import TenantRowFilter
from reports.sources.base import Column, Query, ReadRequest, SourceRow, SourceTable, TextEquality
from reports.sources.pools import SourceTransaction
from reports.tenants import Tenant

_LATE_ROW_BATCH_SIZE = 2000
MAX_SHARED_ROWS = 100_000  # every worker holds them in memory

_REQUIRED_SUBSCRIBER_COLUMNS = ("id", "email")
_CASE_INSENSITIVE_SUBSCRIBER_COLUMNS = {"tenant", "id", "owner", "email", "name", "locale"}
_FALSE_STRINGS = {"", "0", "f", "false", "n", "no"}

type SubscriberIdFilter = Callable[[str], bool]


@dataclass(kw_only=True)
class SnapshotBuilder:
    """Accumulates the results of a report's queries. Owned rows go to the spool, and everything else stays here."""

    source_transaction: SourceTransaction
    spool: Spool
    snapshot_id: int
    report: Report
    tenant: Tenant
    period: Period
    is_multi_tenant: bool
    complete_until: datetime | None  # see `ReadRequest`
    choice_overlay: ChoiceOverlay
    id_filter: SubscriberIdFilter | None = None  # if set, only the subscribers whose id it accepts are spooled
    event: ReportEvent | None = None  # if set, supplies the query parameters in place of `period`
    windows: Mapping[str, Window] = field(default_factory=dict)  # by the name of each dataset that has a `window`

    row_count: int = 0
    total_window_row_count: int = 0
    shared_rows: dict[str, list[Any]] = field(default_factory=dict)
    columns: dict[str, list[str]] = field(default_factory=dict)
    subscriber_types: dict[str, ColumnType] = field(default_factory=dict)
    option_columns: dict[str, str] = field(default_factory=dict)  # see `Edition`
    column_types: dict[str, dict[str, ColumnType]] = field(default_factory=dict)
    displays: dict[str, DatasetDisplay] = field(default_factory=dict)
    late_row_hashes: dict[int, datetime] = field(default_factory=dict)
    late_row_groups: list[LateRowGroup] = field(default_factory=list)
    repeated_row_owner_keys: set[str | None] = field(default_factory=set)
    tenant_ids: set[str] = field(default_factory=set)  # the values of `tenant` columns, unless `is_multi_tenant`
    subscriber_owner_equality: TextEquality = TextEquality.EXACT
    row_owner_equalities: list[tuple[range, TextEquality]] = field(default_factory=list)  # for each range of positions
    window_positions: list[range] = field(default_factory=list)  # of the owned datasets that have a `window`
    mismatched_subscriber_ids: set[str] = field(default_factory=set)
    positions: Iterator[int] = field(default_factory=count)  # preserves the order of reading in the spool
    notes: list[str] = field(default_factory=list)
    invalid_row_counts: Counter[str] = field(default_factory=Counter)
    invalid_row_examples: dict[str, str] = field(default_factory=dict)

    @property
    def note(self) -> str | None:
        """All warnings as one text, or None."""
        invalid_row_notes = (
            f"{description} in {row_count:,} of its rows ({self.invalid_row_examples[description]})."
            for description, row_count in self.invalid_row_counts.items()
        )
        notes = [*self.notes, *invalid_row_notes]
        if mismatch_count := len(self.mismatched_subscriber_ids):
            notes.append(
                f"Some rows go to nobody, although their owner differs from that of "
                f"{format_count(mismatch_count, 'subscriber')} only in case, spaces, punctuation or leading zeros."
            )
        return " ".join(notes) or None

    def create_child(self, event: ReportEvent | None = None) -> SnapshotBuilder:
        """Return a builder with its own snapshot id and rows, which shares column metadata and notes with this one."""
        return replace(
            self,
            snapshot_id=self.spool.allocate_snapshot_id(),
            event=event,
            row_count=0,
            shared_rows={},
            row_owner_equalities=[],
        )

    def evaluate_condition(self, condition: QueryDefinition, event: ReportEvent | None) -> bool:
        """Return the truth value of the first cell that `condition` returns, or False if it returns no rows."""
        table = self._read_table(self.report.queries[condition.query], condition.source, event or self.period)
        rows = next(table.batches, None)
        value = rows[0][0] if rows else None
        return bool(value) and str(value).strip().lower() not in _FALSE_STRINGS

    def read_subscribers(self) -> list[str]:
        """Spool the tenant's subscribers, and return their column names."""
        definition = self.report.definition
        # A password that looks like a date or a number must stay as it is, and out of any message about such values.
        text_columns = filter(None, [definition.per_subscriber.pdf_password])
        column_types = definition.subscribers.types | dict.fromkeys(text_columns, ColumnType.TEXT)
        table = self._read_table(
            self.report.subscribers_query,
            definition.subscribers.source,
            self.event or self.period,
            header_columns=_REQUIRED_SUBSCRIBER_COLUMNS,
            column_types=column_types,
            all_tenants=definition.subscribers.all_tenants,
        )
        if table.has_unknown_columns:
            return []
        reject_ambiguities(self.report, "subscriber", table.ambiguities)
        for option, column_name in definition.per_subscriber.column_names.items():
            index = table.require_column_index(column_name, f"which `per_subscriber.{option}` names")
            self.option_columns[option] = _normalize_subscriber_column(table.columns[index])
        resolver = ColumnTypeResolver(table, column_types, "subscribers.types")
        table = resolver.table
        id_index, address_index = (
            table.require_column_index(name, "which every subscriber needs") for name in _REQUIRED_SUBSCRIBER_COLUMNS
        )
        columns = list(map(_normalize_subscriber_column, table.columns))
        convert_row = self.choice_overlay.add_columns(columns, self.option_columns)
        owner_index = None
        if has_owned_datasets(self.report):
            purpose = "to say whose rows each subscriber gets (often: id AS owner)"
            owner_index = table.require_column_index("owner", purpose)
            self.subscriber_owner_equality = table.schema[owner_index].equality

        for batch in self._iter_tenant_batches(table, all_tenants=definition.subscribers.all_tenants):
            rows = list(_iter_rows_with_id(batch, id_index, self.id_filter)) if self.id_filter else batch
            records: list[SubscriberRecord] = []
            for row, fields in zip(rows, to_serializable_rows(rows, table.primitive_column_indexes), strict=True):
                try:
                    subscriber_id = normalize_identifier(row[id_index])
                except ValueError as error:
                    self._record_invalid_rows(table, "has no usable id", error)
                    continue
                owner = None
                if owner_index is not None:
                    owner = self._parse_owner(table, row[owner_index])
                    if table.is_unfiltered and is_blank(row[owner_index]):  # probably a mistake in a hand-edited file
                        self._record_invalid_rows(table, "has no owner", build_blank_value_error(row[owner_index]))
                address = extract_address(str(row[address_index] or "")).replace("\0", "\N{REPLACEMENT CHARACTER}")
                position = next(self.positions)
                cells = convert_row(subscriber_id, fields) if convert_row else fields
                records.append((self.snapshot_id, subscriber_id, position, owner, address, encode_msgpack(cells)))
            self.spool.insert_subscriber_rows(records)
            self._record_ignored_options(table, rows)
        self.subscriber_types |= {
            _normalize_subscriber_column(name): column_type for name, column_type in resolver.types_by_column.items()
        }
        return columns

    def _record_ignored_options(self, table: SourceTable, rows: list[SourceRow]) -> None:
        definition = self.report.definition
        indexes = {
            option: index
            for option in ("reply_to", "deliver_to")
            if (index := table.find_column_index(getattr(definition.per_subscriber, option) or "")) is not None
        }
        if indexes and (addressing := definition.addressing):
            for row in rows:
                for defect, error in iter_ignored_values(addressing, {name: row[i] for name, i in indexes.items()}):
                    self._record_invalid_rows(table, defect, error)

    def read_datasets(self, late_row_window: LateRowWindow | None) -> None:
        for name, dataset in self.report.definition.data.items():
            self.read_dataset(name, dataset, late_row_window)

    def match_owners(self, audience: SnapshotBuilder) -> None:
        """Give the subscribers of `audience` the rows whose owner equals theirs by type, and record near misses."""
        for positions, row_equality in self.row_owner_equalities:
            if keys := select_owner_keys(audience.subscriber_owner_equality, row_equality):
                self.spool.insert_owner_aliases(audience.snapshot_id, self.snapshot_id, positions, keys)
        if self.row_owner_equalities:
            self.mismatched_subscriber_ids |= self.spool.find_near_miss_subscribers(
                audience.snapshot_id, self.snapshot_id
            )

    def remove_unselected_subscribers(self) -> None:
        """Remove those who have another frequency. Call it after `match_owners`, to which their rows have an owner."""
        self.spool.delete_unselected_subscribers(self.snapshot_id)
        self.mismatched_subscriber_ids = {
            subscriber_id
            for subscriber_id in self.mismatched_subscriber_ids
            if any(self.spool.iter_subscriber_rows(self.snapshot_id, subscriber_id))
        }

    def record_invalid_option(self, option: str, message: str) -> None:
        """Record that a subscriber's cell for the `[per_subscriber]` `option` was replaced by the default."""
        description = f"{self.report.subscribers_query.path.name} has no usable `{option}`, so the default applies,"
        self.invalid_row_counts[description] += 1
        self.invalid_row_examples.setdefault(description, message)

    def read_dataset(self, name: str, dataset: DatasetDefinition, late_row_window: LateRowWindow | None = None) -> None:
        first_position = next(self.positions)
        resolver = self._read_dataset_table(
            name, dataset, self.windows[name] if dataset.window else self.event or self.period
        )
        table = resolver.table
        self._record_columns(name, dataset, table)
        store_rows = self._build_row_writer(name, dataset, table)
        hash_rows = build_row_hasher(name, dataset, table, self.period) if dataset.id else None
        for batch in self._iter_tenant_batches(table, all_tenants=dataset.all_tenants):
            rows = batch
            if late_row_window and hash_rows:
                rows, repeated_rows = late_row_window.select_period_rows(batch, hash_rows)
                self._record_repeated_rows(dataset, table, repeated_rows)
            store_rows(rows)
            if dataset.window:
                self.total_window_row_count += len(rows)
            else:
                self.row_count += len(rows)
            if hash_rows:
                self._store_row_hashes(PERIOD_ROW_HASHES_OWNER, name, dataset, hash_rows(rows))
        if hash_rows:  # this empty chunk shows that rows were hashed, even if the period had none
            self._store_row_hashes(PERIOD_ROW_HASHES_OWNER, name, dataset, [])
        self._record_column_types(name, resolver)
        if dataset.id:
            self._read_late_rows(name, dataset, late_row_window)
        if dataset.owner and (owner_index := table.find_column_index(dataset.owner)) is not None:
            positions = range(first_position, next(self.positions))
            self.row_owner_equalities.append((positions, table.schema[owner_index].equality))
            if dataset.window and self.total_window_row_count:
                self.window_positions.append(positions)

    def count_window_rows(self) -> Counter[str]:
        """Return each subscriber's count of owned rows in datasets with a `window`. Call it after `match_owners`."""
        row_counts: Counter[str] = Counter()
        for positions in self.window_positions:
            row_counts.update(self.spool.count_rows_by_subscriber(self.snapshot_id, positions))
        return row_counts

    def _read_late_rows(self, name: str, dataset: DatasetDefinition, window: LateRowWindow | None) -> None:
        """Execute the dataset's query for the periods of `window`, and store the rows that no run has reported."""
        late_name = LATE_DATASET_PREFIX + name
        self.columns[late_name] = self.columns[name]
        if dataset.shared:
            self.shared_rows[late_name] = []
        if not window or name not in self.report.late_row_datasets:
            return

        def get_position() -> int:
            return next(self.positions) if dataset.owner else len(self.shared_rows[late_name])

        for period, frozen_hashes in window.iter_periods(name, dataset, self.period):
            first_position, earlier_hash_count = get_position(), len(self.late_row_hashes)
            self.spool.replace_known_hashes(frozen_hashes)
            resolver = self._read_dataset_table(name, dataset, period)
            table = resolver.table
            if not self.columns[name]:  # the period itself had no row to name them
                self._record_columns(name, dataset, table)
                self.columns[late_name] = self.columns[name]
            store_rows = self._build_row_writer(late_name, dataset, table)
            late_rows = self._iter_late_rows(name, dataset, table, period, window)
            for rows in map(list, batched(late_rows, _LATE_ROW_BATCH_SIZE, strict=False)):
                if window.other_frequencies and dataset.owner:
                    row_filter = SeenRowFilter(self.spool, self.snapshot_id, window.other_frequencies)
                    store_rows(row_filter.select_unseen_rows(name, dataset, table, period, rows))
                else:
                    store_rows(rows)
            self._record_column_types(name, resolver)
            if len(self.late_row_hashes) > earlier_hash_count:
                positions = range(first_position, get_position())
                self.late_row_groups.append(
                    LateRowGroup(dataset_name=name, period_label=period.label, positions=positions)
                )

    def _iter_late_rows(
        self, name: str, dataset: DatasetDefinition, table: SourceTable, period: Period, window: LateRowWindow
    ) -> Iterator[SourceRow]:
        """Yield the rows of `table` that are late for `period`, and record their hashes as reported."""
        hash_rows = build_row_hasher(name, dataset, table, period)
        for rows in self._iter_tenant_batches(table, all_tenants=dataset.all_tenants):
            row_hashes = hash_rows(rows)
            known_hashes = self.spool.find_known_hashes(row_hashes)
            if late_hashes := window.select_late_row_hashes(period, row_hashes, known_hashes):
                self._store_row_hashes(LATE_ROW_HASHES_OWNER, name, dataset, sorted(late_hashes))
                self.late_row_hashes |= dict.fromkeys(late_hashes, period.end)
                yield from (row for row, row_hash in zip(rows, row_hashes, strict=True) if row_hash in late_hashes)

    def _read_dataset_table(
        self, name: str, dataset: DatasetDefinition, trigger: Period | Window | ReportEvent
    ) -> ColumnTypeResolver:
        table = self._read_table(
            self.report.dataset_queries[name],
            dataset.source,
            trigger,
            header_columns=dataset.named_columns,
            column_types=dataset.types,
            all_tenants=dataset.all_tenants,
        )
        if table.has_unknown_columns:  # without rows, it may be assumed to have every column that is required
            column_names = dict.fromkeys((*dataset.named_columns, *dataset.types, "tenant"))
            table = replace(table, schema=list(map(Column, column_names)))
        return ColumnTypeResolver(table, dataset.types, f"data.{name}.types")

    def _record_columns(self, name: str, dataset: DatasetDefinition, table: SourceTable) -> None:
        self.columns[name] = [] if table.has_unknown_columns else table.columns
        self.displays[name] = build_display(name, dataset, table)

    def _record_column_types(self, name: str, resolver: ColumnTypeResolver) -> None:
        """Record the dataset's types. If its query is executed repeatedly, each column keeps its first type."""
        column_types = self.column_types.setdefault(name, {})  # their order is a part of the edition's bytes
        for column_name, column_type in resolver.types_by_column.items():
            column_types.setdefault(column_name, column_type)

    def _read_table(
        self,
        query: Query,
        source_name: str,
        trigger: Period | Window | ReportEvent,
        *,
        header_columns: Sequence[str] = (),
        column_types: Mapping[str, ColumnType] | None = None,
        all_tenants: bool = False,
    ) -> SourceTable:
        """Execute `query` for the tenant, with the parameters of `trigger`."""
        period_timezone = self.report.definition.period_timezone
        defaults = {"timezone": period_timezone or self.tenant.timezone}  # an event's field of that name overrides it
        parameters = defaults | trigger.get_query_parameters() | {"tenant": self.tenant.id}
        if missing_names := query.parameter_names - parameters.keys():
            subject = f"The event {trigger.id}" if isinstance(trigger, ReportEvent) else "The period"
            raise DataError(f"{subject} has no field `{min(missing_names)}`, which {query.path} needs.")
        request = ReadRequest(
            source_name=source_name,
            parameters=parameters,
            header_columns=header_columns,
            column_types=column_types or {},
            complete_until=self.complete_until,
            timezone=self.tenant.timezone,
            period_timezone=period_timezone,
            tenant_filter=self.tenant.id if self.is_multi_tenant and not all_tenants else None,
        )
        return self.source_transaction.read_table(query, request)

    def _iter_tenant_batches(self, table: SourceTable, *, all_tenants: bool) -> Iterator[list[SourceRow]]:
        row_filter = TenantRowFilter(
            tenant_id=self.tenant.id,
            is_multi_tenant=self.is_multi_tenant,
            seen_tenant_ids=self.tenant_ids,
            record_invalid_rows=self._record_invalid_rows,
        )
        return row_filter.iter_batches(table, all_tenants=all_tenants)

    def _build_row_writer(
        self, name: str, dataset: DatasetDefinition, table: SourceTable
    ) -> Callable[[list[SourceRow]], None]:
        """Return a function that stores a batch of the dataset: owned rows in the spool, and shared rows in memory."""
        if dataset.owner:
            owner_index = table.require_column_index(dataset.owner, f"which `data.{name}.owner` names")
            return lambda rows: self.spool.insert_row_chunks(self._iter_row_chunks(name, table, rows, owner_index))
        shared_rows = self.shared_rows.setdefault(name, [])

        def store_shared_rows(rows: list[SourceRow]) -> None:
            shared_rows.extend(to_serializable_rows(rows, table.primitive_column_indexes))
            if len(shared_rows) > MAX_SHARED_ROWS:
                raise DataError(f"{table.path} gives more than {MAX_SHARED_ROWS:,} rows, the limit of shared data.")

        return store_shared_rows

    def _iter_row_chunks(
        self, name: str, table: SourceTable, rows: list[SourceRow], owner_index: int
    ) -> Iterator[RowChunkRecord]:
        """Yield a chunk for each sequence of rows with one owner. Positions preserve the order across owners."""
        serializable_rows, start = to_serializable_rows(rows, table.primitive_column_indexes), 0
        for owner_value, group in groupby(map(itemgetter(owner_index), rows)):
            row_count = len(list(group))
            if (owner := self._parse_owner(table, owner_value, row_count)) is not None:
                position = next(self.positions)
                content = encode_msgpack((position, name, serializable_rows[start : start + row_count]))
                yield self.snapshot_id, owner, position, row_count, content
            start += row_count

    def _record_repeated_rows(self, dataset: DatasetDefinition, table: SourceTable, rows: list[SourceRow]) -> None:
        owner_index = table.find_column_index(dataset.owner or "")
        for row in rows:
            with suppress(ValueError):  # a row without a valid owner goes to nobody
                key = None if owner_index is None else compute_near_miss_key(normalize_identifier(row[owner_index]))
                self.repeated_row_owner_keys.add(key)

    def _store_row_hashes(self, owner: str, name: str, dataset: DatasetDefinition, row_hashes: list[int]) -> None:
        content = encode_row_hashes(name, dataset, row_hashes)
        self.spool.insert_row_chunks([(self.snapshot_id, owner, next(self.positions), 0, content)])

    def _parse_owner(self, table: SourceTable, value: object, row_count: int = 1) -> str | None:
        """Return the owner id of `row_count` rows, or None if `value` is blank or invalid."""
        try:
            return normalize_identifier(value)
        except ValueError as error:
            if not is_blank(value):  # a blank owner is normal, and matches no subscriber
                self._record_invalid_rows(table, "has no usable owner", error, row_count)
            return None

    def _record_invalid_rows(self, table: SourceTable, defect: str, error: ValueError, row_count: int = 1) -> None:
        description = f"{table.path.name} {defect}"
        self.invalid_row_counts[description] += row_count
        self.invalid_row_examples.setdefault(description, str(error))


def has_owned_datasets(report: Report) -> bool:
    return any(dataset.owner for dataset in report.definition.data.values())


def _iter_rows_with_id(rows: list[SourceRow], id_index: int, id_filter: SubscriberIdFilter) -> Iterator[SourceRow]:
    for row in rows:
        try:
            subscriber_id = normalize_identifier(row[id_index])
        except ValueError:
            continue
        if id_filter(subscriber_id):
            yield row


def _normalize_subscriber_column(name: str) -> str:
    return name.lower() if name.lower() in _CASE_INSENSITIVE_SUBSCRIBER_COLUMNS else name


def reject_ambiguities(report: Report, variable_name: str, ambiguities: Mapping[str, str]) -> None:
    """Raise `DataError` if a template needs the value of an ambiguous column. Printing it as typed is safe."""
    for column_name, message in ambiguities.items():
        if column_name in find_evaluated_fields(report.templates, variable_name):
            raise DataError(message)
