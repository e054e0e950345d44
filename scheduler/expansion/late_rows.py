"""Late rows: the frozen periods that a run searches, and the check that only one run reports each row."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from operator import attrgetter

from core.errors import ConcurrentModificationError
from core.text import format_count
from ledger.db.connection import Ledger, Transaction
from ledger.deliveries.mailed_owners import select_mailed_owners
from ledger.models import RunState
from ledger.runs.row_blocks import fetch_row_chunks
from ledger.runs.sampling import select_sampled_runs
from ledger.runs.store import Run, select_runs_ending_after
from reports.definition import Report
from reports.models.period import Period
from reports.snapshot.row_hashes import (
    LATE_ROW_HASHES_OWNER,
    PERIOD_ROW_HASHES_OWNER,
    LateRowWindow,
    decode_row_hashes,
    is_search_sampled,
)
from scheduler.due_runs import get_calendar_period
from scheduler.expansion.late_row_history import (
    LateRowHistory,
    LateRowHistoryBatch,
    select_late_row_histories,
    select_sampled_history,
)


class LateRowConflictError(ConcurrentModificationError):
    """Another run was frozen with some of a run's late rows after that run had read them."""


@dataclass(frozen=True, kw_only=True)
class _LedgerFrequencyHistory:
    """Implements `OtherFrequencyHistory`. It reads the ledger only once a late row has been found."""

    ledger: Ledger
    report_id: str
    tenant_id: str
    frequency: str
    searched_from: datetime
    frozen_before: datetime | None  # when the period was first frozen, so that all its editions omit the same rows

    @cached_property
    def _runs(self) -> list[Run]:
        runs = self.ledger.read(select_runs_ending_after, [(self.report_id, self.tenant_id, self.searched_from)])
        return [
            run for run in runs if run.frozen_at and not (self.frozen_before and run.frozen_at >= self.frozen_before)
        ]

    @cached_property
    def _run_ids_by_hash(self) -> dict[int, list[int]]:
        run_ids_by_hash = defaultdict(list)
        for run in self._runs:
            if not _has_audience_of(run, self.frequency):
                for row_hash in self.ledger.read(_fetch_row_hashes, [run]):
                    run_ids_by_hash[row_hash].append(run.id)
        return dict(run_ids_by_hash)

    def list_overlapping_periods(self, period: Period) -> list[Period]:
        periods = map(get_calendar_period, self._runs) if self._run_ids_by_hash else ()
        return [other for other in periods if other.start < period.end and period.start < other.end]

    def get_reporting_run_ids(self, row_hash: int) -> Collection[int]:
        return self._run_ids_by_hash.get(row_hash, ())

    def select_mailed_owners(self, subscriber_ids: Collection[str]) -> set[tuple[int, str, str]]:
        run_ids = [run.id for run in self._runs if not _has_audience_of(run, self.frequency)]
        return self.ledger.read(select_mailed_owners, run_ids, subscriber_ids)


def load_late_row_window(
    ledger: Ledger,
    report: Report,
    tenant_id: str,
    period: Period,
    edition: int = 1,
    *,
    extra_reported_hashes: Collection[int] = (),
    frequency: str = "",
    history_batch: LateRowHistoryBatch | None = None,
) -> LateRowWindow | None:
    """Return the frozen periods to search for late rows, or None if the report has no dataset that allows them.

    `extra_reported_hashes` identifies rows to treat as reported although no frozen run has them yet. Each
    `frequency` reports a late row once, because it has an audience of its own, but not to those who have had it.
    """
    late_limits = {dataset.late for dataset in report.late_row_datasets.values()}
    if not any(late_limits):
        return None
    window_start = period.start - max(late_limits)

    history: LateRowHistory | None = None
    if not frequency and is_search_sampled(max(late_limits), period):
        history = ledger.read(select_sampled_history, report.id, tenant_id, period, late_limits)
    elif history_batch:
        history = history_batch.find_history(ledger, report.id, tenant_id, window_start)
        if history and history.has_other_pending_run(period.label):
            history = None
    history = history or ledger.read(select_late_row_histories, report.id, [tenant_id], window_start)[tenant_id]
    all_runs, hash_chunks = [run for run in history.runs if run.end and run.end > window_start], history.hash_chunks
    frozen_runs = [run for run in all_runs if run.frozen_at]
    own_hashes = _decode_hash_set(
        hash_chunks[run.id, LATE_ROW_HASHES_OWNER] for run in frozen_runs if run.period == period.label
    )
    reported_hashes = _decode_hash_set(
        hash_chunks[run.id, LATE_ROW_HASHES_OWNER]
        for run in frozen_runs
        if run.period != period.label and _has_audience_of(run, frequency)
    )

    def load_row_hash_chunks(earlier_period: Period) -> list[bytes]:
        chunk_keys = [(run.id, PERIOD_ROW_HASHES_OWNER) for run in frozen_runs if run.period == earlier_period.label]
        is_preloaded = all(key in hash_chunks for key in chunk_keys)
        chunks_by_key = hash_chunks if is_preloaded else ledger.read(fetch_row_chunks, chunk_keys)
        return [chunk for key in chunk_keys for chunk in chunks_by_key.get(key, ())]

    # Pruning deletes the record of which late rows a run reported, so no period up to its own is searched again.
    pruned_until = max(
        (run.end for run in frozen_runs if run.retention_stage_started and run.end), default=window_start
    )
    earlier_periods = {
        run.period: get_calendar_period(run)
        for run in _select_searched_runs(all_runs, frequency, period)
        if run.end and pruned_until < run.end <= period.start
    }
    other_frequencies = _LedgerFrequencyHistory(
        ledger=ledger,
        report_id=report.id,
        tenant_id=tenant_id,
        frequency=frequency,
        searched_from=min((earlier.start for earlier in earlier_periods.values()), default=window_start),
        frozen_before=min(
            (run.frozen_at for run in all_runs if run.frozen_at and run.period == period.label), default=None
        ),
    )
    return LateRowWindow(
        earlier_periods=sorted(earlier_periods.values(), key=attrgetter("start")),
        load_row_hash_chunks=load_row_hash_chunks,
        reported_late_row_hashes=frozenset((*reported_hashes, *extra_reported_hashes)),
        own_late_row_hashes=frozenset(own_hashes),
        labels_awaiting_reread=frozenset(
            run.period
            for run in all_runs
            if run.is_reread and not run.frozen_at and run.state is not RunState.CANCELLED
        ),
        is_correction=edition > 1,
        other_frequencies=other_frequencies if frequency else None,
    )


def claim_late_rows(transaction: Transaction, run: Run, period_ends_by_hash: Mapping[int, datetime]) -> None:
    """Raise `LateRowConflictError` if another period has reported any of these rows.

    Call it in the transaction that publishes `run`: the lock that it takes serializes competing publications.
    """
    transaction.acquire_lock(f"late rows {run.report} {run.tenant}")
    ending_after = min(period_ends_by_hash.values()) - timedelta(seconds=1)  # includes the rows' own periods
    frozen_runs = _select_reporting_runs(transaction, run, ending_after)
    other_runs = [other_run for other_run in frozen_runs if other_run.period != run.period]
    reported_hashes = _fetch_row_hashes(transaction, other_runs)
    if run.edition == 1:  # their own period may have been revised since they were read
        revisions = (other_run for other_run in other_runs if other_run.edition > 1)
        reported_hashes |= _fetch_row_hashes(transaction, revisions, PERIOD_ROW_HASHES_OWNER)
    if conflicting_hashes := period_ends_by_hash.keys() & reported_hashes:
        raise LateRowConflictError(
            f"Another period has reported {format_count(len(conflicting_hashes), 'late row')} "
            f"of {run.report} {run.period}, tenant {run.tenant}."
        )


def select_late_row_runs(transaction: Transaction, run: Run) -> list[Run]:
    """Return the runs of the periods after that of `run` that were frozen with late rows."""
    if not run.end:
        return []
    later_runs = _select_reporting_runs(transaction, run, run.end)
    chunks_by_key = fetch_row_chunks(transaction, ((later_run.id, LATE_ROW_HASHES_OWNER) for later_run in later_runs))
    return [later_run for later_run in later_runs if chunks_by_key.get((later_run.id, LATE_ROW_HASHES_OWNER))]


def _select_reporting_runs(transaction: Transaction, run: Run, ending_after: datetime) -> list[Run]:
    """Return frozen runs of the audience of `run`, including all corrections and all that have late rows."""
    runs = select_sampled_runs(transaction, run.report, run.tenant, ending_after, LATE_ROW_HASHES_OWNER)
    return [other_run for other_run in runs if other_run.frozen_at and _has_audience_of(other_run, run.frequency)]


def _has_audience_of(run: Run, frequency: str) -> bool:
    return run.frequency in (frequency, "")


def _select_searched_runs(runs: Iterable[Run], frequency: str, period: Period) -> list[Run]:
    """Return the frozen runs before `period` whose periods are searched. No two of those periods overlap.

    Where `frequency` has read no data, because nobody had chosen it, its new subscribers got the mail of another
    frequency, so that one's periods are searched.
    """
    if not frequency:
        return [run for run in runs if run.frozen_at and not run.frequency]
    candidates = [run for run in runs if run.end and run.end <= period.start and not run.is_unchosen]
    selected_runs = [run for run in candidates if run.frequency == frequency]
    other_runs = (run for run in candidates if run.frequency != frequency and run.frozen_at)
    for run in sorted(other_runs, key=attrgetter("end"), reverse=True):
        if not any(_is_overlapping(run, selected_run) for selected_run in selected_runs):
            selected_runs.append(run)
    return [run for run in selected_runs if run.frozen_at]


def _is_overlapping(run: Run, other_run: Run) -> bool:
    period, other_period = get_calendar_period(run), get_calendar_period(other_run)
    return period.start < other_period.end and other_period.start < period.end


def _fetch_row_hashes(transaction: Transaction, runs: Iterable[Run], owner: str = LATE_ROW_HASHES_OWNER) -> set[int]:
    """Return the hashes that `runs` have frozen under `owner`: by default, those of their late rows."""
    return _decode_hash_set(fetch_row_chunks(transaction, ((run.id, owner) for run in runs)).values())


def _decode_hash_set(chunk_lists: Iterable[list[bytes]]) -> set[int]:
    return {row_hash for chunks in chunk_lists for _, hashes in decode_row_hashes(chunks) for row_hash in hashes}
