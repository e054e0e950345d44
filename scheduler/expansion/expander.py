"""Expanding leased runs: each is frozen, or its lease ends with the state and reason that prevented it."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from threading import Lock

from core.errors import DataError, LedgerUnavailableError, ProjectError, RunCancelledError
from ledger.db.connection import Ledger
from ledger.models import RunState
from ledger.runs.cancellation import cancel_superseded_deliveries, select_period_editions
from ledger.runs.leases import RunLeaseLostError
from ledger.runs.store import Run
from reports.definition import Report
from reports.project import Project
from reports.snapshot.snapshot import Snapshot
from reports.snapshot.spool import Spool
from reports.sources.pools import SourcePools, TransactionFactory
from scheduler.event_routing import split_digest
from scheduler.expansion.corrections.editions import compare_editions
from scheduler.expansion.failing_events import find_failing_events
from scheduler.expansion.late_row_history import LateRowHistoryBatch
from scheduler.expansion.reader import BlockedRead, RunReader, classify_read_error, record_blocked_read
from scheduler.expansion.rename_guard import RenameGuard
from scheduler.expansion.staging import (
    StagedRun,
    WithheldStates,
    build_state_resolver,
    is_batch_full,
    publish_run_batch,
    stage_run,
    wrap_withholding_resolver,
)
from scheduler.late_row_checks import list_check_delays
from scheduler.run_periods import get_run_period
from scheduler.tenant_directory import TenantDirectory, require_tenant_allowed

log = logging.getLogger("reportfan.scheduler")


def expand_runs(
    project: Project,
    ledger: Ledger,
    report: Report,
    run_snapshots: Iterable[tuple[Run, Snapshot]],
    withheld_states_by_run: Mapping[int, WithheldStates] | None = None,
    *,
    staging_lock: Lock | None = None,
) -> dict[int, Run]:
    """Freeze leased runs from the snapshots that a plan has read, and return the frozen runs by id.

    A run that is missing from the result belongs to another reader, or must be read again. Threads that expand
    snapshots of the same spools must share a `staging_lock`. They then overlap only while they wait for the ledger.
    """
    remaining_snapshots = iter(run_snapshots)

    def stage_next_batch() -> list[StagedRun]:
        staged_runs: list[StagedRun] = []
        with staging_lock or nullcontext():
            for run, snapshot in remaining_snapshots:
                withheld_states = withheld_states_by_run[run.id] if withheld_states_by_run else {}
                with suppress(RunLeaseLostError):
                    staged_runs.append(_stage_edition(project, ledger, report, run, snapshot, withheld_states))
                if is_batch_full(staged_runs):
                    break
        return staged_runs

    frozen_runs: list[Run] = []
    while staged_runs := stage_next_batch():
        frozen_runs += publish_run_batch(ledger, staged_runs, project.settings.delivery.lease)
    return {run.id: run for run in frozen_runs}


class RunExpander:
    """Reads and freezes a scheduler's leased runs. Thread-safe.

    Small runs stay staged until they fill a batch or `publish_staged` is called.
    """

    def __init__(self, project: Project, ledger: Ledger, sources: SourcePools) -> None:
        self.tenant_directory = TenantDirectory()
        self.rename_guard = RenameGuard(reports={}, tenants={})
        self._project = project
        self._ledger = ledger
        self._sources = sources
        self._lock = Lock()
        self._staged_runs: list[StagedRun] = []

    @property
    def unpublished_runs(self) -> list[Run]:
        return [staged_run.run for staged_run in self._staged_runs]

    def read_run(self, run: Run, sources: TransactionFactory, history_batch: LateRowHistoryBatch) -> None:
        """Read and stage a leased run, or record why it cannot be frozen. Raise `LedgerUnavailableError`."""
        if run.start and any(
            other_run.tenant == run.tenant and other_run.report == run.report for other_run in self.unpublished_runs
        ):
            self.publish_staged()  # Late rows and holds are computed from frozen periods only.
        with self._record_errors(run):
            self._read_and_stage(run, sources, history_batch)
        if is_batch_full(self._staged_runs):
            self.publish_staged()

    def publish_staged(self) -> bool:
        """Freeze the staged runs. Return False if some may not have been frozen, and may be due for another read."""
        with self._lock:
            staged_runs, self._staged_runs = self._staged_runs, []
        try:
            return self._publish_runs(staged_runs)
        except LedgerUnavailableError:
            raise
        except Exception:  # Retry each run alone, so that only the one that caused the error fails.
            for staged_run in staged_runs:
                with self._record_errors(staged_run.run):
                    self._publish_runs([staged_run])
            return False

    def _read_and_stage(self, run: Run, sources: TransactionFactory, history_batch: LateRowHistoryBatch) -> None:
        report = self._project.get_report(run.report)
        if not report.definition.enabled:
            raise RunCancelledError(f"The report {report.id} has `enabled = false`.")
        if not run.start:
            require_tenant_allowed(report, self._sources, run.tenant)
        tenant = self.tenant_directory.tenants.get(run.tenant)
        if tenant is None:
            raise DataError(f"The tenant {run.tenant} is not in the project's list of tenants.")
        period = get_run_period(self._ledger, run)
        with Spool() as spool:
            reader = RunReader(
                project=self._project,
                ledger=self._ledger,
                sources=sources,
                spool=spool,
                rename_guard=self.rename_guard,
                history_batch=history_batch,
            )
            edition = 1 if run.is_reread else run.edition  # It is the first mail of those who get it.
            read_result = reader.read_period(
                report,
                tenant,
                period,
                edition=edition,
                is_released=run.released,
                frequency=run.frequency,
                records_switches=run.edition == 1,
                send_from=run.due if edition == 1 else None,
            )
            if isinstance(read_result, BlockedRead):
                is_failed_digest = read_result.state is RunState.FAILED and len(period.events) > 1 and run.edition == 1
                if is_failed_digest and (event_ids := find_failing_events(reader, report, tenant, period)):
                    self._ledger.write(split_digest, report, tenant, run, event_ids)
                else:
                    self._record_blocked_run(run, read_result)
                return
            staged_run = _stage_edition(self._project, self._ledger, report, run, read_result, withheld_states={})
        with self._lock:
            self._staged_runs.append(staged_run)

    def _publish_runs(self, staged_runs: list[StagedRun]) -> bool:
        """Publish `staged_runs` and log each result. Return True if all were frozen."""
        lease_duration = self._project.settings.delivery.lease
        frozen_runs = {run.id: run for run in publish_run_batch(self._ledger, staged_runs, lease_duration)}
        for staged_run in staged_runs:
            if run := frozen_runs.get(staged_run.run.id):
                log.info("run expanded", extra=_build_log_fields(run, audience=run.audience, note=run.reason))
            else:
                log.info("run left to another reader", extra=_build_log_fields(staged_run.run))
        return len(frozen_runs) == len(staged_runs)

    @contextmanager
    def _record_errors(self, run: Run) -> Iterator[None]:
        """Turn any exception but `LedgerUnavailableError` into the state and reason of `run`."""
        try:
            yield
        except RunLeaseLostError:
            log.info("run left to another reader", extra=_build_log_fields(run))
        except LedgerUnavailableError:
            raise
        except (DataError, ProjectError) as error:
            self._record_blocked_run(run, classify_read_error(error))
        except Exception as error:  # No error that one run's data causes may stop the other runs.
            blocked_read = BlockedRead(state=RunState.FAILED, reason=f"{type(error).__name__}: {error}")
            self._record_blocked_run(run, blocked_read, log_traceback=True)

    def _record_blocked_run(self, run: Run, blocked_read: BlockedRead, *, log_traceback: bool = False) -> None:
        log_fields = _build_log_fields(run, reason=blocked_read.reason)
        if blocked_read.state is RunState.HELD:
            log.warning("run held", extra=log_fields)
        elif blocked_read.state is RunState.FAILED:
            log.error("run failed", extra=log_fields, exc_info=log_traceback)
        with suppress(LedgerUnavailableError):  # The run is then read again when its lease expires.
            record_blocked_read(self._project, self._ledger, run, blocked_read)


def _stage_edition(
    project: Project, ledger: Ledger, report: Report, run: Run, snapshot: Snapshot, withheld_states: WithheldStates
) -> StagedRun:
    """Stage a leased run, or raise `RunLeaseLostError`. A correction skips subscribers who have its content."""
    resolve_state = build_state_resolver(report, run.only_subscriber)
    if run.edition > 1:
        earlier_editions = ledger.read(select_period_editions, run)[: run.edition - 1]
        # Cancel before comparing, so that no old mail is sent to a subscriber who was classified as not having it.
        for earlier_edition in earlier_editions:
            cancel_superseded_deliveries(ledger, earlier_edition.id)
        comparison = compare_editions(ledger, earlier_editions, snapshot, is_superseded=True)
        wrap_resolver = comparison.wrap_reread_resolver if run.is_reread else comparison.wrap_state_resolver
        resolve_state = wrap_resolver(resolve_state)
        if snapshot.edition.number > 1:
            snapshot = replace(snapshot, correction_ids=comparison.correction_ids)
    return stage_run(
        ledger,
        run,
        snapshot,
        wrap_withholding_resolver(resolve_state, withheld_states),
        project.settings.delivery.lease,
        restriction=project.settings.mail.restriction,
        late_check_delay=min(list_check_delays(report, run), default=None),
    )


def _build_log_fields(run: Run, **extra_fields: object) -> dict[str, object]:
    return {"report": run.report, "tenant": run.tenant, "period": run.period, **extra_fields}
