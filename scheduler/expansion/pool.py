"""The threads that read waiting runs, limited so that no source is overloaded and no report occupies them all."""

import logging
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from threading import Condition, Thread
from time import monotonic

from core.errors import LedgerError, LedgerUnavailableError
from ledger.db.connection import Ledger
from ledger.runs.leases import has_waiting_runs, lease_next_runs, release_run_leases, renew_run_leases
from ledger.runs.store import Run
from reports.project import Project
from reports.sources.pools import SourcePools
from reports.sources.tenant_batch import TenantBatch
from scheduler.expansion.expander import RunExpander
from scheduler.expansion.late_row_history import LateRowHistoryBatch

log = logging.getLogger("reportfan.scheduler")

# Leasing a run costs as much as reading a small one, so after a read this fast, several runs are leased at once.
_FAST_READ_THRESHOLD_SECONDS = 0.05
_MAX_PREFETCH_COUNT = 64
# Runs that stay prefetched for longer are behind slow reads. Their leases are released, because no other scheduler
# can take them and no more urgent run can overtake them.
_PREFETCH_TIMEOUT_SECONDS = 1.0
_STOP_TIMEOUT_SECONDS = 2.0

_get_batch_key = attrgetter("report", "frequency", "start", "end", "timezone")


@dataclass(eq=False, slots=True)
class _PrefetchedRun:
    """A run that is leased, and waits for a thread."""

    run: Run
    leased_at: float
    history_batch: LateRowHistoryBatch  # Shared by the runs that were leased together.
    batch: TenantBatch | None = None  # If set, only the thread that reads this batch may take it.


class ExpansionPool:
    """Expands the waiting runs of `report_ids` on up to `scheduler.readers` threads."""

    def __init__(self, project: Project, ledger: Ledger, sources: SourcePools, report_ids: Collection[str]) -> None:
        self.expander = RunExpander(project, ledger, sources)
        self.outage_error: LedgerUnavailableError | None = None  # The last error that ended a thread early.
        self.fatal_error: LedgerError | None = None  # An error that no retry will cure.
        self._ledger = ledger
        self._report_ids = report_ids
        self._lease_duration = project.settings.delivery.lease
        self._max_read_count = project.settings.scheduler.readers
        self._condition = Condition()
        self._sources = sources
        self._prefetched_runs: list[_PrefetchedRun] = []
        self._active_runs: dict[int, Run] = {}  # Being read, by id.
        self._thread_count = 0
        self._is_stopping = False

    def start_threads(self) -> None:
        """Start a thread for each waiting run that the limits allow. A thread reads runs until none is left."""
        self.expander.publish_staged()  # The threads that staged these runs may all be busy with slow reads.
        with self._condition:
            cutoff = monotonic() - _PREFETCH_TIMEOUT_SECONDS
            stalled_runs = [item.run for item in self._prefetched_runs if item.leased_at < cutoff]
            self._prefetched_runs = [item for item in self._prefetched_runs if item.leased_at >= cutoff]
            self._release_leases(stalled_runs)
        if self._ledger.read(has_waiting_runs) or self._prefetched_runs:
            while item := self._acquire_run(for_new_thread=True):
                Thread(target=self._read_runs, args=[item], name="reader", daemon=True).start()

    def renew_leases(self) -> None:
        if leased_runs := [*self._list_unfinished_runs(), *self.expander.unpublished_runs]:
            self._ledger.write(renew_run_leases, leased_runs, self._lease_duration)

    def wait_until_idle(self, timeout_seconds: float) -> bool:
        """Return True once all threads have ended, or False after `timeout_seconds`."""
        with self._condition:
            return self._condition.wait_for(lambda: not self._thread_count, timeout_seconds)

    def stop(self) -> None:
        """Stop leasing, publish what is staged, and release the unfinished runs for the next scheduler."""
        self._is_stopping = True
        self.wait_until_idle(_STOP_TIMEOUT_SECONDS)
        with self._condition:  # Collected before publishing, so that a run that is staged in between is not missed.
            unfinished_runs = self._list_unfinished_runs()
            self._prefetched_runs = []
        with suppress(LedgerUnavailableError):  # The runs are then read again when their leases expire.
            self.expander.publish_staged()
            self._release_leases(unfinished_runs)

    def _read_runs(self, item: _PrefetchedRun | None) -> None:
        """Read `item`, and then further runs until none is available. This is a thread's main function."""
        try:
            while item:
                was_fast = self._read_batch(item)
                item = self._acquire_run(prefetch_count=_MAX_PREFETCH_COUNT if was_fast else 1)
                if not item and not self.expander.publish_staged():
                    item = self._acquire_run()
        except LedgerUnavailableError as error:  # The next scheduler tick starts a new thread.
            log.warning("ledger unavailable", extra={"reason": str(error)})
            self.outage_error = type(error)(str(error))  # Drop the traceback, whose frames reference a run's rows.
        except LedgerError as error:
            self.fatal_error = error
        finally:
            with self._condition:
                self._thread_count -= 1
                self._condition.notify_all()

    def _read_batch(self, first_item: _PrefetchedRun) -> bool:
        """Read `first_item` and, if that is fast, the prefetched runs that are like it. Return whether it was fast.

        The runs are reserved before the shared snapshot begins, so it has all that a snapshot of their own would.
        """
        with TenantBatch(self._sources) as batch:
            tenant_ids = self._reserve_similar_runs(first_item.run, batch)
            try:
                if not tenant_ids:
                    batch.stop_sharing()
                was_fast = self._read_run(first_item, batch)
                if was_fast and batch.prefetch_tenants(tenant_ids):
                    while next_item := self._acquire_run(batch=batch):
                        self._read_run(next_item, batch)
                return was_fast
            finally:
                with self._condition:
                    for item in self._prefetched_runs:
                        if item.batch is batch:
                            item.batch = None

    def _read_run(self, item: _PrefetchedRun, batch: TenantBatch) -> bool:
        """Read an active run, and return True if that was fast."""
        run, started_at = item.run, monotonic()
        try:
            self.expander.read_run(run, batch, item.history_batch)
        finally:
            with self._condition:
                if self._active_runs.get(run.id) is run:  # Another thread may have leased it again.
                    del self._active_runs[run.id]
        return monotonic() - started_at < _FAST_READ_THRESHOLD_SECONDS

    def _reserve_similar_runs(self, run: Run, batch: TenantBatch) -> list[str]:
        """Add the prefetched runs of the same report and period to `batch`, and return their tenants."""
        tenant_ids = []
        with self._condition:
            for item in self._prefetched_runs if run.start else ():
                if not (item.batch or item.run.failure_count) and _get_batch_key(item.run) == _get_batch_key(run):
                    item.batch = batch
                    tenant_ids.append(item.run.tenant)
        return tenant_ids

    def _list_unfinished_runs(self) -> list[Run]:
        return [*(item.run for item in self._prefetched_runs), *self._active_runs.values()]

    def _acquire_run(
        self, *, prefetch_count: int = 1, for_new_thread: bool = False, batch: TenantBatch | None = None
    ) -> _PrefetchedRun | None:
        """Mark the next eligible run as active and return it, or return None.

        If no prefetched run is eligible, lease at least one more, and up to `prefetch_count` in total. With `batch`,
        only its runs are eligible.
        """
        with self._condition:
            if self._is_stopping or len(self._active_runs) >= self._max_read_count:
                return None
            # A query that hangs for every tenant must leave threads for other reports, and so must repeated failures.
            read_counts = Counter(run.report for run in self._active_runs.values())
            report_limit = max(1, self._max_read_count // 2)
            report_ids = [report_id for report_id in self._report_ids if read_counts[report_id] < report_limit]
            retry_count = sum(run.failure_count > 0 for run in self._active_runs.values())
            include_failed = retry_count < max(1, self._max_read_count // 4)

            item = self._pop_prefetched_run(report_ids, batch, include_failed=include_failed)
            if report_ids and not (item or batch):
                self._prefetch_runs(report_ids, prefetch_count, include_failed=include_failed)
                item = self._pop_prefetched_run(report_ids, None, include_failed=include_failed)
            if item:
                self._active_runs[item.run.id] = item.run
                if for_new_thread:
                    self._thread_count += 1
            return item

    def _pop_prefetched_run(
        self, report_ids: Collection[str], batch: TenantBatch | None, *, include_failed: bool
    ) -> _PrefetchedRun | None:
        for index, item in enumerate(self._prefetched_runs):
            if item.batch is batch and item.run.report in report_ids and (include_failed or not item.run.failure_count):
                return self._prefetched_runs.pop(index)
        return None

    def _prefetch_runs(self, report_ids: Collection[str], prefetch_count: int, *, include_failed: bool) -> None:
        requested_count = max(1, prefetch_count - sum(not item.batch for item in self._prefetched_runs))
        runs = self._ledger.write(
            lease_next_runs, report_ids, self._lease_duration, requested_count, include_failed=include_failed
        )
        history_batch = LateRowHistoryBatch({run.tenant for run in runs})
        self._prefetched_runs += (_PrefetchedRun(run, monotonic(), history_batch) for run in runs)

    def _release_leases(self, runs: list[Run]) -> None:
        if runs:
            self._ledger.write(release_run_leases, runs)
