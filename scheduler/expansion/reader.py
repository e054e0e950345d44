"""Reading a period's snapshot, and deciding whether its run can be frozen.

The scheduler, `replay` and `revise` all read through `RunReader`, so they apply the same late rows, readiness check
and hold, and leave a run that cannot be frozen in the same state.
"""

from collections.abc import Collection
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from statistics import median

from msgspec import Struct

from core.errors import DataError, DataNotReadyError, ProjectError, RunCancelledError
from ledger.db.connection import Ledger
from ledger.models import RunState
from ledger.runs.leases import RunLeaseLostError, release_lease_with_state
from ledger.runs.store import Run, select_latest_runs
from reports.definition import Report
from reports.models.period import Period
from reports.project import Project
from reports.snapshot.audience.schedules import ScheduleRules
from reports.snapshot.reader import read_snapshot
from reports.snapshot.snapshot import CooldownClaim, Snapshot
from reports.snapshot.spool import Spool
from reports.sources.pools import TransactionFactory
from reports.tenants import Tenant
from scheduler.expansion.choices import load_choices
from scheduler.expansion.cooldown import apply_cooldown
from scheduler.expansion.frequencies import FrequencyAudience, FrequencyConflictError
from scheduler.expansion.late_row_history import LateRowHistoryBatch
from scheduler.expansion.late_rows import load_late_row_window
from scheduler.expansion.omitted_rows import mark_omitted_late_rows
from scheduler.expansion.rename_guard import RenameGuard
from scheduler.frequencies import select_report_frequency
from scheduler.periods.send_times import get_send_time
from scheduler.periods.windows import compute_dataset_windows

_HOLD_BASELINE_RUN_COUNT = 7
_HOLD_SCAN_RUN_COUNT = 10 * _HOLD_BASELINE_RUN_COUNT  # Unfrozen and superseded runs are scanned but not counted.
_MIN_RETRY_DELAY = timedelta(seconds=1)
_MAX_FAILURE_RETRY_DELAY = timedelta(minutes=30)
_MAX_READINESS_POLL_DELAY = timedelta(minutes=1)
_MAX_BACKOFF_EXPONENT = 20


class BlockedRead(Struct, frozen=True, kw_only=True):
    """A read whose run cannot be frozen, with the state and reason to record for that run."""

    state: RunState  # WAITING, HELD, CANCELLED or FAILED
    reason: str
    held_snapshot: Snapshot | None = None  # Set only for HELD, the one state in which the data was read in full.


type ReadResult = Snapshot | BlockedRead


class RunReader(Struct, frozen=True, kw_only=True):
    """Reads snapshots into `spool`. They are valid until the spool is closed. No run is written to the ledger."""

    project: Project
    ledger: Ledger
    sources: TransactionFactory
    spool: Spool
    rename_guard: RenameGuard = RenameGuard(reports={}, tenants={})
    history_batch: LateRowHistoryBatch | None = None

    def read_period(
        self,
        report: Report,
        tenant: Tenant,
        period: Period,
        *,
        edition: int = 1,
        is_released: bool = False,
        extra_reported_hashes: Collection[int] = (),
        planned_claims: Collection[CooldownClaim] = (),
        frequency: str = "",
        records_switches: bool = False,
        send_from: datetime | None = None,
    ) -> ReadResult:
        """Return the snapshot to freeze, or a `BlockedRead` that says why there is none.

        `hold_if_change` does not apply to a released run or a correction, because an operator has reviewed those.
        `extra_reported_hashes` identifies late rows that the caller has assigned to runs that are not frozen yet.
        `planned_claims` has the recipients of such runs, for `cooldown`.
        `frequency` is that of the run; see `FrequencyAudience` for `records_switches`. A mail waits for its
        subscriber's first local hour from `send_from` on, and without that it does not wait.
        """
        report, audience = select_report_frequency(report, frequency), None
        if frequency:
            audience = FrequencyAudience(
                self.ledger,
                report.id,
                tenant.id,
                period,
                frequency,
                is_correction=edition > 1,
                records_switches=records_switches,
            )
        schedule_rules = ScheduleRules(
            select_audience=audience.select_subscribers if audience else None,
            get_send_time=partial(get_send_time, frequency=frequency or report.definition.every, due=send_from)
            if send_from
            else None,
        )
        try:
            late_row_window = load_late_row_window(
                self.ledger,
                report,
                tenant.id,
                period,
                edition,
                extra_reported_hashes=extra_reported_hashes,
                frequency=frequency,
                history_batch=self.history_batch,
            )
            snapshot = read_snapshot(
                self.project,
                self.sources,
                self.spool,
                report,
                tenant,
                period,
                edition=edition,
                late_row_window=late_row_window,
                windows=compute_dataset_windows(report, tenant, period),
                schedule_rules=schedule_rules,
                choices=load_choices(self.ledger, report, tenant.id),
            )
        except (DataError, ProjectError) as error:
            return classify_read_error(error)
        except FrequencyConflictError as error:
            return BlockedRead(state=RunState.WAITING, reason=str(error))
        if audience:
            snapshot = replace(snapshot, frequency_changes=audience.changes)
        reason = self.rename_guard.get_hold_reason(self.ledger, report, tenant.id, period, snapshot)
        if not reason and edition == 1 and not is_released:
            reason = self._get_hold_reason(report, tenant, snapshot, audience.run_frequencies if audience else [""])
        if reason:
            return BlockedRead(state=RunState.HELD, reason=reason, held_snapshot=snapshot)
        return apply_cooldown(self.ledger, report, mark_omitted_late_rows(snapshot), planned_claims)

    def read_audience(self, report: Report, tenant: Tenant, period: Period) -> Snapshot:
        """Return a snapshot of the current subscribers, without data rows. Raise `DataError` or `ProjectError`."""
        choices = load_choices(self.ledger, report, tenant.id)
        return read_snapshot(
            self.project, self.sources, self.spool, report, tenant, period, audience_only=True, choices=choices
        )

    def _get_hold_reason(
        self, report: Report, tenant: Tenant, snapshot: Snapshot, frequencies: Collection[str]
    ) -> str | None:
        """Return a reason if the snapshot's size differs from the recent median by at least `hold_if_change`.

        Such a difference suggests a partly loaded source or a faulty query. The baseline is the runs of `frequencies`.
        The audience includes those who have another frequency, so that their switches hold nothing.
        """
        threshold = report.definition.hold_if_change
        if threshold is None:
            return None
        latest_runs = self.ledger.read(
            select_latest_runs, report.id, tenant.id, _HOLD_SCAN_RUN_COUNT, frequencies=frequencies
        )
        baseline_runs = [run for run in latest_runs if run.frozen_at and not run.superseded][:_HOLD_BASELINE_RUN_COUNT]
        subscriber_count = snapshot.subscriber_count
        listed_counts = [run.subscriber_count + run.unselected_count for run in baseline_runs]
        row_counts = [run.row_count for run in baseline_runs if not run.is_unchosen]
        for metric, size, baseline_sizes in (
            ("audience", subscriber_count + snapshot.unselected_count, listed_counts),
            ("row count", snapshot.row_count, row_counts if subscriber_count or not snapshot.unselected_count else []),
        ):
            median_size = median(baseline_sizes or [size])
            if size != median_size and abs(size - median_size) >= threshold * median_size:
                return (
                    f"Its {metric} is {size:,}, against {median_size:,.0f} in recent runs "
                    f"(`hold_if_change` is {threshold * 100:g}%)."
                )
        return None


def classify_read_error(error: DataError | ProjectError) -> BlockedRead:
    """Map an anticipated error to the state and reason of the run that it interrupted."""
    match error:
        case DataNotReadyError():
            state = RunState.WAITING
        case RunCancelledError():
            state = RunState.CANCELLED
        case _:
            state = RunState.FAILED
    return BlockedRead(state=state, reason=str(error))


def compute_retry_delay(state: RunState, failure_count: int, base_delay: timedelta) -> timedelta | None:
    """Return the delay before a blocked run is read again, or None if only an operator can restart it."""
    base_delay = max(_MIN_RETRY_DELAY, base_delay)
    match state:
        case RunState.WAITING:
            return min(base_delay, _MAX_READINESS_POLL_DELAY)
        case RunState.FAILED:
            backoff_factor = 1 << min(failure_count, _MAX_BACKOFF_EXPONENT)
            return min(min(base_delay, _MAX_FAILURE_RETRY_DELAY) * backoff_factor, _MAX_FAILURE_RETRY_DELAY)
        case _:
            return None


def record_blocked_read(project: Project, ledger: Ledger, run: Run, blocked_read: BlockedRead) -> bool:
    """End the lease on `run` with the state and reason of `blocked_read`. Return False if the lease was lost."""
    retry_delay = compute_retry_delay(blocked_read.state, run.failure_count, project.settings.delivery.retry_after)
    try:
        ledger.write(release_lease_with_state, run, blocked_read.state, blocked_read.reason, retry_delay)
    except RunLeaseLostError:
        return False
    return True
