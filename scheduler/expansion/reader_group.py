"""Reading many tenants' periods for one plan: on several threads, and small tenants in batches."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import batched, takewhile
from math import ceil
from threading import Lock, local
from time import monotonic
from typing import Self

from msgspec import Struct

from ledger.db.connection import Ledger
from reports.project import Project
from reports.snapshot.spool import Spool
from reports.sources.pools import SourcePools
from reports.sources.tenant_batch import TenantBatch
from scheduler.expansion.late_row_history import LateRowHistoryBatch
from scheduler.expansion.reader import RunReader
from scheduler.expansion.rename_guard import RenameGuard

_MAX_BATCH_READ_COUNT = 128
# Prefetching executes a query with a large result twice, so it is only for reports that are this fast to read.
_MAX_FAST_READ_SECONDS = 0.5
# After this many prefetched reads that are slower than this, a batch is assumed to wait for the ledger or a source.
_MAX_SLOW_READ_COUNT = 4
_MAX_IMMEDIATE_READ_SECONDS = 0.004


class PeriodRead[T](Struct, frozen=True, kw_only=True):
    """One tenant's period to read, for the caller's `item`."""

    item: T
    tenant_id: str
    calendar_key: Hashable  # equal for reads whose queries probably differ only in the tenant


class ReaderGroup:
    """Gives each thread a `RunReader` with a spool of its own. The snapshots are valid until the group is closed."""

    def __init__(self, project: Project, ledger: Ledger, sources: SourcePools, rename_guard: RenameGuard) -> None:
        self._project = project
        self._ledger = ledger
        self._sources = sources
        self._rename_guard = rename_guard
        self._thread_state = local()
        self._processor_lock = Lock()
        self._spool_cleanup = ExitStack()

    def map_reads[T, R](
        self,
        read_tenant: Callable[[RunReader, list[T]], Iterator[R]],
        reads: Sequence[PeriodRead[T]],
        progress: Callable[[int, int], None],
    ) -> list[R]:
        """Return one result for each of `reads`, in their order.

        `read_tenant` gets all items of one tenant, because a period's late rows depend on the periods before it.
        """
        results: dict[int, R] = {}
        progress_lock, is_cancelled = Lock(), False

        def time_tenant_reads(reader: RunReader, indexes: list[int]) -> float:
            """Store the results of one tenant, and return the mean seconds that a read took."""
            started_at, tenant_results = monotonic(), read_tenant(reader, [reads[index].item for index in indexes])
            for index in takewhile(lambda _: not is_cancelled, indexes):
                with progress_lock:
                    progress(len(results), len(reads))
                results[index] = next(tenant_results)
            return (monotonic() - started_at) / len(indexes)

        def read_batch(tenant_indexes: Sequence[list[int]]) -> None:
            with TenantBatch(self._sources) as batch:
                tenant_ids = [reads[indexes[0]].tenant_id for indexes in tenant_indexes]
                reader, remaining_tenants = self._build_reader(batch, tenant_ids), iter(tenant_indexes)
                if len(tenant_ids) == 1:
                    batch.stop_sharing()
                is_fast = time_tenant_reads(reader, next(remaining_tenants)) < _MAX_FAST_READ_SECONDS
                if batch.prefetch_tenants(tenant_ids[1:] if is_fast else ()):
                    # Threads that wait for nothing would only take the GIL from each other, at half the speed.
                    # A batch whose transaction has ended must leave: it needs a new connection, and behind a
                    # connection pooler the threads that wait for the lock may hold them all.
                    with self._processor_lock:
                        slow_read_count = 0
                        while (
                            batch.is_sharing
                            and slow_read_count < _MAX_SLOW_READ_COUNT
                            and (indexes := next(remaining_tenants, None))
                        ):
                            slow_read_count += time_tenant_reads(reader, indexes) > _MAX_IMMEDIATE_READ_SECONDS
                for indexes in remaining_tenants:
                    time_tenant_reads(reader, indexes)

        thread_count = self._project.settings.scheduler.readers
        batches = list(_iter_tenant_batches(reads, thread_count))
        if len(batches) == 1:  # On the calling thread, an interrupt also ends a slow query.
            read_batch(*batches)
        else:
            with ThreadPoolExecutor(thread_count, "reader") as executor:
                try:
                    list(executor.map(read_batch, batches))
                finally:
                    is_cancelled = True
        return [results[index] for index in range(len(reads))]

    def _build_reader(self, batch: TenantBatch, tenant_ids: Sequence[str]) -> RunReader:
        if not hasattr(self._thread_state, "spool"):
            self._thread_state.spool = self._spool_cleanup.enter_context(Spool())
        return RunReader(
            project=self._project,
            ledger=self._ledger,
            sources=batch,
            spool=self._thread_state.spool,
            rename_guard=self._rename_guard,
            history_batch=LateRowHistoryBatch(tenant_ids),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spool_cleanup.close()


def _iter_tenant_batches[T](reads: Sequence[PeriodRead[T]], thread_count: int) -> Iterator[tuple[list[int], ...]]:
    """Yield batches of tenants with equal calendars. Each tenant is the list of its indexes in `reads`."""
    indexes_by_tenant = defaultdict(list)
    for index, read in enumerate(reads):
        indexes_by_tenant[read.tenant_id].append(index)
    tenants_by_calendar = defaultdict(list)
    for indexes in indexes_by_tenant.values():
        tenants_by_calendar[tuple(reads[index].calendar_key for index in indexes)].append(indexes)
    max_tenant_count = ceil(len(indexes_by_tenant) / thread_count)  # so that every thread has work
    for calendar_keys, tenants in tenants_by_calendar.items():
        tenant_count = min(max_tenant_count, ceil(_MAX_BATCH_READ_COUNT / len(calendar_keys)))
        yield from batched(tenants, tenant_count, strict=False)
