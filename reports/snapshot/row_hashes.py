"""Row hashes, by which a later run detects the rows that arrived after their period was frozen.

A row hash is 64 bits, computed from the dataset name, the period label, and the row's owner and id. The hashes are
frozen with the rows, under reserved owners that are blank and therefore match no subscriber.
"""

from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from hashlib import blake2b
from itertools import chain, compress
from operator import attrgetter, not_
from typing import Protocol

from reports.definition import DatasetDefinition
from reports.models.identifiers import normalize_identifier
from reports.models.period import Period
from reports.models.serialization import decode_msgpack, encode_msgpack
from reports.sources.base import SourceRow, SourceTable

PERIOD_ROW_HASHES_OWNER = ""  # holds the hashes of the rows of a run's own period
LATE_ROW_HASHES_OWNER = " "  # holds the hashes of the late rows that a run reported
_MAX_UNSAMPLED_PERIOD_COUNT = 100  # in `late`; an hourly report with the default has 72

type RowHasher = Callable[[list[SourceRow]], list[int]]


class OtherFrequencyHistory(Protocol):
    """The late rows that the report's other frequencies have reported, and to whom."""

    def list_overlapping_periods(self, period: Period) -> Sequence[Period]:
        """Return the periods of any frequency that a row of `period` may belong to. Its hash differs in each."""
        ...

    def get_reporting_run_ids(self, row_hash: int) -> Collection[int]: ...

    def select_mailed_owners(self, subscriber_ids: Collection[str]) -> Collection[tuple[int, str, str]]:
        """Return the run id, subscriber id and each owner of those subscribers' mails of other frequencies."""
        ...


@dataclass(frozen=True)
class LateRowWindow:
    """The frozen periods that precede the one being read, and which of their late rows have been reported."""

    earlier_periods: Sequence[Period]
    load_row_hash_chunks: Callable[[Period], list[bytes]]  # returns the chunks of `PERIOD_ROW_HASHES_OWNER`
    reported_late_row_hashes: frozenset[int]  # by other periods
    own_late_row_hashes: frozenset[int]  # by the earlier editions of the period being read, which may be unsent
    labels_awaiting_reread: frozenset[str]  # these periods' new rows go into their own mail, so they are not late
    is_correction: bool = False  # a correction repeats exactly the late rows in `own_late_row_hashes`
    other_frequencies: OtherFrequencyHistory | None = None

    def iter_periods(
        self, dataset_name: str, dataset: DatasetDefinition, current_period: Period
    ) -> Iterator[tuple[Period, Iterator[int]]]:
        """Yield each period to search for late rows, with the hashes of the rows that it was frozen with."""
        scheme = _get_hash_scheme(dataset_name, dataset)
        for period in self._select_periods(dataset.late, current_period):
            chunks = self.load_row_hash_chunks(period)
            hash_lists = (hashes for stored_scheme, hashes in decode_row_hashes(chunks) if stored_scheme == scheme)
            if (first_hashes := next(hash_lists, None)) is not None:
                yield period, chain(first_hashes, chain.from_iterable(hash_lists))

    def _select_periods(self, late: timedelta, current_period: Period) -> list[Period]:
        """Return the periods that ended less than `late` before `current_period`, or a sample if periods are short."""
        periods = [period for period in self.earlier_periods if period.end > current_period.start - late]
        if not is_search_sampled(late, current_period) or self.own_late_row_hashes or not periods:
            return periods
        get_end = attrgetter("end")
        indexes = {
            index
            for after, until in list_searched_end_ranges(late, current_period, periods[-1].end)
            for index in range(bisect_right(periods, after, key=get_end), bisect_right(periods, until, key=get_end))
        }
        return [periods[index] for index in sorted(indexes)]

    def select_period_rows(
        self, rows: list[SourceRow], hash_rows: RowHasher
    ) -> tuple[list[SourceRow], list[SourceRow]]:
        """Return the period's own `rows` to freeze, and those of them that a later period has reported as late rows.

        A correction repeats such rows, because it restates the whole period. Any other edition omits them.
        """
        if not self.reported_late_row_hashes:
            return rows, []
        reported_flags = [row_hash in self.reported_late_row_hashes for row_hash in hash_rows(rows)]
        if self.is_correction:
            return rows, list(compress(rows, reported_flags))
        return list(compress(rows, map(not_, reported_flags))), []

    def select_late_row_hashes(self, period: Period, row_hashes: list[int], frozen_hashes: set[int]) -> set[int]:
        """Return the `row_hashes` to report as late. `frozen_hashes` are those that their own `period` reported."""
        if self.is_correction or period.label in self.labels_awaiting_reread:
            return set(row_hashes) & self.own_late_row_hashes
        return set(row_hashes) - frozen_hashes - self.reported_late_row_hashes


@dataclass(frozen=True, kw_only=True)
class LateRowGroup:
    """The late rows that a snapshot has for one dataset and one earlier period."""

    dataset_name: str
    period_label: str
    positions: range  # of chunks in the spool or, for a shared dataset, of rows in `Edition.shared`


def is_search_sampled(late: timedelta, current_period: Period) -> bool:
    return late > _MAX_UNSAMPLED_PERIOD_COUNT * (current_period.end - current_period.start)


def list_searched_end_ranges(
    late: timedelta, current_period: Period, previous_end: datetime
) -> list[tuple[datetime, datetime]]:
    """Return the exclusive and inclusive bounds of the ranges in which a searched period ends.

    A short period is searched when its age passes 1, 2, 4, 8 minutes and so on, and `late`. Each run covers the time
    since `previous_end`, the end of the latest frozen period before it, so one run covers each of those ages.
    """
    if not is_search_sampled(late, current_period):
        return [(current_period.start - late, current_period.start)]
    ages = [timedelta(minutes=2**exponent) for exponent in range((late // timedelta(minutes=1)).bit_length())]
    return [(previous_end - age, current_period.end - age) for age in (*ages, late)]


def build_row_hasher(dataset_name: str, dataset: DatasetDefinition, table: SourceTable, period: Period) -> RowHasher:
    """Return a function that hashes a batch of `table`. Raise `DataError` if the id column is missing."""
    assert dataset.id
    id_index = table.require_column_index(dataset.id, f"which `data.{dataset_name}.id` names")
    owner_index = table.find_column_index(dataset.owner or "")

    def hash_row(row: SourceRow) -> int:
        try:
            owner = "" if owner_index is None else normalize_identifier(row[owner_index])
            identity = f"{owner}\0{normalize_identifier(row[id_index])}"
        except ValueError:  # a row without a valid id is identified by all its values
            identity = repr(row)
        message = f"{dataset_name}\0{period.label}\0{identity}".encode(errors="replace")
        return int.from_bytes(blake2b(message, digest_size=8).digest(), signed=True)

    return lambda rows: list(map(hash_row, rows))


def encode_row_hashes(dataset_name: str, dataset: DatasetDefinition, row_hashes: list[int]) -> bytes:
    return encode_msgpack((_get_hash_scheme(dataset_name, dataset), row_hashes))


def decode_row_hashes(content_chunks: Iterable[bytes]) -> Iterator[tuple[str, list[int]]]:
    """Yield the scheme and the hashes of each entry in frozen `content_chunks`."""
    return (entry for chunk in content_chunks for entry in decode_msgpack(chunk))


def _get_hash_scheme(dataset_name: str, dataset: DatasetDefinition) -> str:
    """Identify the hashed columns. Hashes of different schemes are not comparable."""
    return f"{dataset_name}\0{dataset.owner}\0{dataset.id}".lower()
