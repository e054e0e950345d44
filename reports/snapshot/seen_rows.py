"""Removes the late rows that subscribers who changed frequency have had in the mail of another frequency."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

from reports.definition import DatasetDefinition
from reports.models.identifiers import normalize_identifier
from reports.models.period import Period
from reports.snapshot.audience.owner_matching import compute_near_miss_key
from reports.snapshot.row_hashes import OtherFrequencyHistory, build_row_hasher
from reports.snapshot.spool import Spool
from reports.sources.base import SourceRow, SourceTable


@dataclass(frozen=True)
class SeenRowFilter:
    spool: Spool
    snapshot_id: int
    history: OtherFrequencyHistory

    def select_unseen_rows(
        self, name: str, dataset: DatasetDefinition, table: SourceTable, period: Period, rows: list[SourceRow]
    ) -> list[SourceRow]:
        """Return those of an owned dataset's late `rows` of `period` that a subscriber of their owner has not had.

        Rows are frozen by owner, so a row is removed only if every subscriber who could get it has had it.
        """
        run_ids_by_index: defaultdict[int, set[int]] = defaultdict(set)
        for other_period in self.history.list_overlapping_periods(period):
            for index, row_hash in enumerate(build_row_hasher(name, dataset, table, other_period)(rows)):
                if run_ids := self.history.get_reporting_run_ids(row_hash):
                    run_ids_by_index[index].update(run_ids)
        owner_index, keys_by_index = table.find_column_index(dataset.owner or ""), {}
        assert owner_index is not None
        for index in run_ids_by_index:
            with suppress(ValueError):  # a row without a valid owner goes to nobody
                # Types can make owners match that are spelled differently, and this key includes all of those.
                keys_by_index[index] = compute_near_miss_key(normalize_identifier(rows[index][owner_index]))
        if not keys_by_index:
            return rows

        subscribers = self.spool.list_owner_subscribers(self.snapshot_id, keys_by_index.values())
        subscribers_by_key = defaultdict(list)
        for subscriber_id, owner in subscribers:
            subscribers_by_key[compute_near_miss_key(owner)].append((subscriber_id, owner))
        mailed_owners = self.history.select_mailed_owners({subscriber_id for subscriber_id, _ in subscribers})
        seen_indexes = {
            index
            for index, key in keys_by_index.items()
            if all(
                any((run_id, *subscriber) in mailed_owners for run_id in run_ids_by_index[index])
                for subscriber in subscribers_by_key[key]
            )
        }
        return [row for index, row in enumerate(rows) if index not in seen_indexes]
