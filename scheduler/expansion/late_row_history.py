"""The runs and row hashes that a search for late rows starts from, loaded for many small tenants at once."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from operator import attrgetter
from threading import Lock

from msgspec import Struct

from ledger.db.connection import Ledger, Transaction
from ledger.models import RunState
from ledger.runs.row_blocks import RunOwner, fetch_row_chunks
from ledger.runs.sampling import find_latest_frozen_end, select_sampled_runs
from ledger.runs.store import Run, select_runs_ending_after
from reports.models.period import Period
from reports.snapshot.row_hashes import LATE_ROW_HASHES_OWNER, PERIOD_ROW_HASHES_OWNER, list_searched_end_ranges

_MAX_BATCH_RUN_COUNT = 10_000  # If a batch's tenants have more runs, each tenant's are loaded separately.
# The limits on the hashes of frozen periods that are loaded in advance for one tenant.
_MAX_PRELOADED_RUN_COUNT = 100
_MAX_PRELOADED_ROW_COUNT = 5000


class LateRowHistory(Struct, frozen=True, kw_only=True):
    """One report's and tenant's runs that end after `cutoff`, from one snapshot of the ledger."""

    cutoff: datetime
    runs: Sequence[Run]
    # The hashes of every frozen run's late rows, and those of small runs' own rows. Absent ones were not loaded.
    hash_chunks: Mapping[RunOwner, list[bytes]]

    def has_other_pending_run(self, period_label: str) -> bool:
        """Return True if a run other than the one being read for `period_label` may have been frozen since."""
        labels = [run.period for run in self.runs if not run.frozen_at and run.state is not RunState.CANCELLED]
        return labels not in ([], [period_label])


class LateRowHistoryBatch:
    """Loads a report's history for all of `tenant_ids` when the first of them is read. Thread-safe.

    It never reloads, so an instance serves only the reads that are about to start when it is created.
    """

    def __init__(self, tenant_ids: Collection[str]) -> None:
        self._tenant_ids = tenant_ids
        self._histories_by_report: dict[str, dict[str, LateRowHistory]] = {}
        self._lock = Lock()

    def find_history(self, ledger: Ledger, report_id: str, tenant_id: str, cutoff: datetime) -> LateRowHistory | None:
        """Return a history with at least the runs that end after `cutoff`, or None if the batch has none."""
        if len(self._tenant_ids) < 2 or tenant_id not in self._tenant_ids:
            return None
        with self._lock:
            if report_id not in self._histories_by_report:
                self._histories_by_report[report_id] = ledger.read(
                    select_late_row_histories, report_id, self._tenant_ids, cutoff, max_run_count=_MAX_BATCH_RUN_COUNT
                )
        history = self._histories_by_report[report_id].get(tenant_id)
        return history if history and history.cutoff <= cutoff else None


def select_late_row_histories(
    transaction: Transaction,
    report_id: str,
    tenant_ids: Collection[str],
    cutoff: datetime,
    *,
    max_run_count: int | None = None,
) -> dict[str, LateRowHistory]:
    """Return the history of each tenant, in two statements. Return none if they have `max_run_count` runs or more."""
    cutoffs = [(report_id, tenant_id, cutoff) for tenant_id in tenant_ids]
    runs = select_runs_ending_after(transaction, cutoffs, limit=max_run_count)
    return {} if len(runs) == max_run_count else _load_histories(transaction, tenant_ids, cutoff, runs)


def select_sampled_history(
    transaction: Transaction, report_id: str, tenant_id: str, period: Period, late_limits: Collection[timedelta]
) -> LateRowHistory | None:
    """Return a history with only the runs that affect the first read of `period`, or None if it has been frozen.

    `late_limits` has each dataset's `late`. A later edition may search every period, so it needs the whole history.
    """
    cutoff, end_ranges = period.start - max(late_limits), []
    if previous_end := find_latest_frozen_end(transaction, report_id, tenant_id, cutoff, period.start):
        end_ranges = [bounds for late in late_limits for bounds in list_searched_end_ranges(late, period, previous_end)]
        end_ranges.append((previous_end - timedelta.resolution, previous_end))  # the search derives its ranges from it
    runs = select_sampled_runs(
        transaction,
        report_id,
        tenant_id,
        cutoff,
        LATE_ROW_HASHES_OWNER,
        period_label=period.label,
        end_ranges=end_ranges,
    )
    if any(run.frozen_at and run.period == period.label for run in runs):
        return None
    return _load_histories(transaction, [tenant_id], cutoff, runs)[tenant_id]


def _load_histories(
    transaction: Transaction, tenant_ids: Collection[str], cutoff: datetime, runs: Iterable[Run]
) -> dict[str, LateRowHistory]:
    runs_by_tenant = defaultdict(list)
    for run in runs:
        runs_by_tenant[run.tenant].append(run)
    keys_by_tenant = {tenant_id: list(_iter_hash_keys(runs_by_tenant[tenant_id])) for tenant_id in tenant_ids}
    chunks_by_key = fetch_row_chunks(transaction, (key for keys in keys_by_tenant.values() for key in keys))
    return {
        tenant_id: LateRowHistory(
            cutoff=cutoff, runs=runs_by_tenant[tenant_id], hash_chunks={key: chunks_by_key.get(key, []) for key in keys}
        )
        for tenant_id, keys in keys_by_tenant.items()
    }


def _iter_hash_keys(runs: Iterable[Run]) -> Iterator[RunOwner]:
    """Yield the keys to load. The earliest runs come first, because a run searches only those before it."""
    row_count = 0
    for index, run in enumerate(sorted((run for run in runs if run.frozen_at), key=attrgetter("end"))):
        yield run.id, LATE_ROW_HASHES_OWNER
        row_count += run.row_count
        if index < _MAX_PRELOADED_RUN_COUNT and row_count <= _MAX_PRELOADED_ROW_COUNT:
            yield run.id, PERIOD_ROW_HASHES_OWNER
