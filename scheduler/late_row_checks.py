"""Noticing that a frozen period has gained rows that no later mail will carry.

The frozen rows are the baseline, so sending costs nothing extra. A check reads the period again, and compares each
subscriber's rows in each dataset with them.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import takewhile
from operator import attrgetter
from time import monotonic

from msgspec import Struct

from core.errors import LedgerError
from ledger.db.connection import Ledger, Transaction
from ledger.deliveries.queries import Delivery
from ledger.models import DeliveryState, RunState, UnsentCause
from ledger.runs.cursors import select_scheduled_reports
from ledger.runs.row_checks import has_due_late_check, lock_due_late_checks, record_late_checks, repeat_late_checks
from ledger.runs.store import Run
from reports.definition import DatasetDefinition, Report
from reports.models.edition import Edition
from reports.project import Project
from reports.rendering.rows import build_template_rows, decode_datasets, sort_row_chunks
from reports.snapshot.reader import read_snapshot
from reports.snapshot.snapshot import Snapshot
from reports.snapshot.spool import Spool
from reports.sources.pools import SourcePools
from reports.sources.tenant_batch import TenantBatch
from reports.tenants import Tenant
from scheduler.due_runs import get_calendar_period
from scheduler.frozen_run_batch import FrozenRunBatch, is_small_run
from scheduler.row_comparison import (
    DatasetComparer,
    DifferencesBySubscriber,
    RowDifference,
    RowsByDataset,
    compare_datasets,
    count_confirmed_subscribers,
    needs_confirmation,
)
from scheduler.tenant_directory import TenantDirectory

log = logging.getLogger("reportfan.scheduler")

# After a run was frozen. The last check is at the dataset's `late`.
_FIRST_CHECK_DELAY = timedelta(minutes=15)
_FURTHER_CHECK_DELAYS = (timedelta(hours=4), timedelta(days=1))
_MIN_PERIOD_FOR_FURTHER_CHECKS = timedelta(hours=12)
_FALLBACK_LAST_CHECK_DELAY = timedelta(days=3)  # for a report that the project cannot load, or no longer has
_RETRY_DELAY = timedelta(hours=1)
_RETRY_WINDOW = timedelta(days=3)  # after the last check was due
_MAX_BATCH_RUN_COUNT = 64
_BATCH_TIMEOUT_SECONDS = 2.0  # A batch starts no further check after this long.
# The subscriber has, or may yet get, what was frozen. For any other cause, `revise` would send them nothing either.
_CHECKED_CAUSES = frozenset({UnsentCause.EMPTY, UnsentCause.CONDITION, UnsentCause.UNCHANGED, UnsentCause.EXCLUDED})
_UNCHECKED_STATES = frozenset(
    {DeliveryState.SKIPPED, DeliveryState.REJECTED, DeliveryState.CANCELLED, DeliveryState.BOUNCED}
)


def list_check_delays(report: Report, run: Run) -> list[timedelta]:
    """Return how long after its freezing `run` is checked, in ascending order. It is at most four times."""
    last_delay = _get_last_check_delay(report)
    if not (last_delay and run.start and run.end):
        return []
    delays = [_FIRST_CHECK_DELAY]
    if run.end - run.start >= _MIN_PERIOD_FOR_FURTHER_CHECKS:
        delays += _FURTHER_CHECK_DELAYS
    return [*(delay for delay in delays if delay < last_delay), last_delay]


def reschedule_late_checks(transaction: Transaction, project: Project, trusted_until: datetime) -> None:
    """Restore the checks that were pending at `trusted_until`. A clock that was ahead performed them too early."""
    for report_id in sorted(select_scheduled_reports(transaction) | project.calendar_reports.keys()):
        report = project.reports.get(report_id)
        if last_delay := _get_last_check_delay(report) if report else _FALLBACK_LAST_CHECK_DELAY:
            repeat_late_checks(transaction, report_id, frozen_since=trusted_until - last_delay)


class _CheckResult(Struct, frozen=True):
    next_check_at: datetime | None
    late_subscriber_count: int = 0


class _CheckBatch(Struct, frozen=True, kw_only=True):
    """What the checks of one batch share."""

    sources: TenantBatch
    spool: Spool
    frozen_runs: FrozenRunBatch


class LateRowChecker:
    """Performs the checks that are due, one at a time. Any number of instances may share a ledger.

    The small runs of one report and period form a batch, which shares its round trips to the ledger and the source.
    """

    def __init__(self, project: Project, ledger: Ledger, sources: SourcePools) -> None:
        self._project = project
        self._ledger = ledger
        self._sources = sources

    def check_next_batch(self, directory: TenantDirectory) -> bool:
        """Perform one or more checks, or return False if none is due. A check that fails is repeated later."""
        ledger, report_ids = self._ledger, self._project.calendar_reports
        if not ledger.read(has_due_late_check, report_ids):
            return False
        runs, now = ledger.write(_lease_batch, report_ids)
        if not runs:
            return False
        frozen_runs = ledger.read(FrozenRunBatch.load, runs)
        # A run that the batch has no time for remains due.
        results: dict[int, _CheckResult | None] = {run.id: _CheckResult(run.late_check_at) for run in runs}
        with TenantBatch(self._sources) as sources, Spool() as spool:
            batch = _CheckBatch(sources=sources, spool=spool, frozen_runs=frozen_runs)
            for run in _iter_runs_within_timeout(runs, sources):
                results[run.id] = self._check_run(run, directory.tenants.get(run.tenant), now, batch)
        ledger.write(_record_results, results)
        return True

    def _check_run(self, run: Run, tenant: Tenant | None, now: datetime, batch: _CheckBatch) -> _CheckResult | None:
        """Return what to record, or None to repeat the check when its lease expires."""
        report = self._project.calendar_reports[run.report]
        if not (check_times := _list_check_times(report, run)):
            return _CheckResult(None)
        if not tenant:  # It may return, or turn out to be renamed. The check is repeated until the run is pruned.
            return None
        try:
            subscriber_count = self._count_late_subscribers(report, tenant, run, batch)
        except LedgerError:
            raise
        except Exception as error:  # No error that one run's data causes may stop the other checks.
            fields = {"report": run.report, "tenant": run.tenant, "period": run.period, "reason": str(error)}
            log.warning("late row check failed", extra=fields)
            return _CheckResult(None) if now > check_times[-1] + _RETRY_WINDOW else None
        return _CheckResult(next((check_at for check_at in check_times if check_at > now), None), subscriber_count)

    def _count_late_subscribers(self, report: Report, tenant: Tenant, run: Run, batch: _CheckBatch) -> int:
        if (frozen_edition := batch.frozen_runs.editions.get(run.id)) is None:
            return 0
        edition = Edition.from_bytes(frozen_edition)
        datasets = {
            name: dataset
            for name, dataset in _get_checked_datasets(report).items()
            if name in edition.columns and dataset.shared == (name in edition.shared)
        }
        reduced_definition = report.definition.select_frequency(run.frequency).model_copy(
            update={"data": datasets, "ready": None, "send_if": None}
        )
        reduced_report = replace(report, definition=reduced_definition)

        def read_differences(sources: TenantBatch | SourcePools) -> DifferencesBySubscriber:
            period = get_calendar_period(run)
            snapshot = read_snapshot(self._project, sources, batch.spool, reduced_report, tenant, period)
            comparers = [DatasetComparer.build(report, name, edition, snapshot.edition) for name in datasets]
            return dict(self._iter_differences(run, edition, snapshot, comparers, batch.frozen_runs))

        differences = read_differences(batch.sources)
        if needs_confirmation(differences):  # The batch's transaction would repeat its results, so it is not used.
            return count_confirmed_subscribers(differences, read_differences(self._sources))
        return len(differences)

    def _iter_differences(
        self,
        run: Run,
        edition: Edition,
        snapshot: Snapshot,
        comparers: Sequence[DatasetComparer],
        frozen_runs: FrozenRunBatch,
    ) -> Iterator[tuple[str, frozenset[RowDifference]]]:
        """Yield the id of each subscriber whose rows in `snapshot` differ from those of `edition`, and how."""
        shared_differences = compare_datasets(comparers, _get_shared_rows(edition), _get_shared_rows(snapshot.edition))
        frozen_columns, current_columns = _get_owned_columns(edition), _get_owned_columns(snapshot.edition)

        def compare_chunks(frozen_chunks: Sequence[bytes], chunks: Sequence[bytes]) -> frozenset[RowDifference]:
            if sort_row_chunks(frozen_chunks) == sort_row_chunks(chunks):  # the usual case needs no decoding
                return frozenset()
            frozen_rows = decode_datasets(frozen_columns, frozen_chunks)
            return compare_datasets(comparers, frozen_rows, decode_datasets(current_columns, chunks))

        for deliveries in _iter_checked_deliveries(run, frozen_runs.iter_delivery_pages(self._ledger, run)):
            owners = [owner for delivery in deliveries for owner in delivery.owners]
            chunks_by_key = frozen_runs.load_row_chunks(self._ledger, run, owners)
            for delivery in deliveries:
                if not (subscriber := snapshot.find_subscriber(delivery.subscriber)):
                    continue
                differences = shared_differences
                if subscriber.row_count and subscriber.owners == delivery.owners:
                    chunks = [chunk for owner in delivery.owners for chunk in chunks_by_key.get((run.id, owner), ())]
                    differences |= compare_chunks(chunks, snapshot.get_content_chunks(delivery.owners))
                if differences:
                    yield delivery.subscriber, differences


def _lease_batch(transaction: Transaction, report_ids: Collection[str]) -> tuple[list[Run], datetime]:
    """Return the runs to check and the current time. Their checks are postponed, in case they fail."""
    due_runs = lock_due_late_checks(transaction, report_ids, _MAX_BATCH_RUN_COUNT)
    runs = due_runs[:1]
    if runs and is_small_run(runs[0]):
        get_period_key = attrgetter("report", "start", "end")
        runs = [run for run in due_runs if is_small_run(run) and get_period_key(run) == get_period_key(due_runs[0])]
    record_late_checks(transaction, [run.id for run in runs], 0, transaction.now + _RETRY_DELAY)
    return runs, transaction.now


def _iter_runs_within_timeout(runs: Sequence[Run], sources: TenantBatch) -> Iterator[Run]:
    """Yield the first run, then prefetch and yield as many others as its duration suggests will fit the timeout."""
    if len(runs) == 1:  # A large run must not keep the source's transaction open while its rows are compared.
        sources.stop_sharing()
    started_at = monotonic()
    yield runs[0]
    first_seconds = monotonic() - started_at
    other_runs = [run for count, run in enumerate(runs[1:], 2) if count * first_seconds < _BATCH_TIMEOUT_SECONDS]
    sources.prefetch_tenants([run.tenant for run in other_runs])
    yield from takewhile(lambda _: monotonic() - started_at < _BATCH_TIMEOUT_SECONDS, other_runs)


def _record_results(transaction: Transaction, results: Mapping[int, _CheckResult | None]) -> None:
    """Use one statement for all equal results. Runs that were published together have the same check times."""
    run_ids_by_result = defaultdict(list)
    for run_id, result in results.items():
        if result:
            run_ids_by_result[result].append(run_id)
    for result, run_ids in run_ids_by_result.items():
        record_late_checks(transaction, run_ids, result.late_subscriber_count, result.next_check_at)


def _iter_checked_deliveries(run: Run, pages: Iterable[Sequence[Delivery]]) -> Iterator[list[Delivery]]:
    seen_ids: set[str] = set()
    for deliveries in pages:
        checked = list(filter(_is_checked, deliveries))
        if run.extra_delivery_count:  # each subscriber counts once, however many recipients they have
            checked = list({item.subscriber: item for item in checked if item.subscriber not in seen_ids}.values())
            seen_ids.update(item.subscriber for item in checked)
        yield checked


def _get_checked_datasets(report: Report) -> dict[str, DatasetDefinition]:
    """Return the datasets that can gain rows for a past period, except those of which the next run sends all."""
    return {
        name: dataset
        for name, dataset in report.definition.data.items()
        if dataset.late
        and not dataset.window
        and report.dataset_queries[name].has_period_filter
        and (name not in report.late_row_datasets or report.dataset_queries[name].is_aggregate)
    }


def _get_last_check_delay(report: Report) -> timedelta | None:
    return max((dataset.late for dataset in _get_checked_datasets(report).values()), default=None)


def _list_check_times(report: Report, run: Run) -> list[datetime]:
    if not run.frozen_at or run.superseded or run.state is RunState.CANCELLED or run.retention_stage_started:
        return []
    return [run.frozen_at + delay for delay in list_check_delays(report, run)]


def _is_checked(delivery: Delivery) -> bool:
    is_original = not delivery.copy and delivery.fields is not None
    return is_original and (delivery.state not in _UNCHECKED_STATES or delivery.cause in _CHECKED_CAUSES)


def _get_owned_columns(edition: Edition) -> dict[str, list[str]]:
    return {name: columns for name, columns in edition.columns.items() if name not in edition.shared}


def _get_shared_rows(edition: Edition) -> RowsByDataset:
    return {name: build_template_rows(edition.columns[name], rows) for name, rows in edition.shared.items()}
