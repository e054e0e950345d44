"""The scheduler process. APScheduler only provides timers; all scheduling state is in the ledger."""

import logging
from collections.abc import Callable
from functools import partial
from threading import Event, Thread
from time import monotonic

from core.errors import LedgerError, LedgerUnavailableError
from ledger.admin.project_sources import insert_source_fingerprints
from ledger.db.connection import Ledger
from ledger.db.host_confirmation import confirm_new_hosts
from ledger.events.routing import get_pending_event_work
from ledger.evidence.store import apply_waiting_evidence
from ledger.runs.cancellation import cancel_queued_deliveries, select_runs_pending_cancellation
from ledger.runs.cursors import has_due_cursors
from ledger.runs.restrictions import register_restriction, require_ledger_restriction
from reports.project import Project
from reports.sources.pools import SourcePools
from scheduler.clock import record_scheduler_pass
from scheduler.cursors import sync_cursors
from scheduler.due_runs import create_due_runs
from scheduler.event_routing import route_events, sync_listeners
from scheduler.expansion.pool import ExpansionPool
from scheduler.expansion.rename_guard import RenameGuard
from scheduler.frozen_senders import SenderCorrector
from scheduler.late_row_checks import LateRowChecker
from scheduler.ownership import compute_source_fingerprints, require_ledger_ownership
from scheduler.tenant_directory import TenantDirectory, read_tenant_directory
from scheduler.timers import PeriodicTimers

log = logging.getLogger("reportfan.scheduler")

TICK_INTERVAL_SECONDS = 1.0
_EVENT_POLL_INTERVAL_SECONDS = 0.25
_MAINTENANCE_INTERVAL_SECONDS = 3.0
# Checks for late rows pause for this multiple of their duration, which bounds their share of a source's time.
_LATE_CHECK_PAUSE_FACTOR = 4
_LATE_CHECK_POLL_INTERVAL_SECONDS = 5.0


class Scheduler:
    """Creates runs for due periods and new events, and expands them. Any number of instances may share a ledger."""

    def __init__(self, project: Project, ledger: Ledger, sources: SourcePools) -> None:
        self._project = project
        self._ledger = ledger
        self._sources = sources
        # Events have a separate pool, so that large calendar runs cannot occupy all threads.
        self._event_pool = ExpansionPool(project, ledger, sources, list(project.event_reports))
        calendar_pool = ExpansionPool(project, ledger, sources, [*project.calendar_reports, *project.report_errors])
        self._calendar_pool = calendar_pool
        self._pools = (calendar_pool, self._event_pool)
        self._late_row_checker = LateRowChecker(project, ledger, sources)
        self._lease_renewal_seconds = project.settings.delivery.lease.total_seconds() / 3
        self._sender_corrector = SenderCorrector(project.settings, ledger)
        self._tenant_directory: TenantDirectory | None = None
        self._fatal_error: LedgerError | None = None

    def run(self, stop: Event) -> None:
        """Run until `stop` is set.

        A ledger outage is logged, and the job is retried at its next interval. Any other `LedgerError` is raised.
        """
        timers = PeriodicTimers()
        jobs = [
            (self.process_due_runs, TICK_INTERVAL_SECONDS),
            (self.renew_leases, self._lease_renewal_seconds),
            (self.refresh_tenants, self._project.settings.scheduler.tenants_every.total_seconds()),
            (self.run_maintenance, _MAINTENANCE_INTERVAL_SECONDS),
        ]
        for job, interval_seconds in jobs:
            timers.add_job(partial(self._run_job, job), interval_seconds=interval_seconds, name=job.__name__)
        self._run_job(self.process_due_runs)
        timers.start()
        Thread(target=self._run_late_check_loop, args=[stop], name="late rows", daemon=True).start()
        self._run_event_loop(stop, timers)
        timers.stop()
        if error := self._get_fatal_error():
            raise error
        self._stop_pools()

    def run_once(self, stop: Event | None = None) -> None:
        """Create and expand every run that is due now. Raise `LedgerError` if the ledger cannot be used."""
        self.process_due_runs()
        self.process_events()
        wait_seconds = min(TICK_INTERVAL_SECONDS, self._lease_renewal_seconds / 2)
        while not all(pool.wait_until_idle(wait_seconds) for pool in self._pools):
            if self._get_fatal_error() or (stop and stop.is_set()):
                break
            self.renew_leases()
            self._start_pool_threads()
        self._stop_pools()
        for pool in self._pools:
            if error := pool.fatal_error or pool.outage_error:
                raise error
        self.run_maintenance()
        while not (stop and stop.is_set()) and self._check_late_rows():
            pass

    def refresh_tenants(self) -> None:
        """Read the tenants, log new errors, and synchronize the listeners and cursors.

        The first call raises `ProjectError` if the ledger belongs to another project.
        """
        previous_directory = self._tenant_directory
        if not previous_directory:
            require_ledger_ownership(self._project, self._ledger, self._sources, require_proof=True)
        directory = read_tenant_directory(self._project, self._sources, self._ledger, previous_directory)
        for scope, message in directory.errors.items():
            if not previous_directory or previous_directory.errors.get(scope) != message:
                log.error("project problem", extra={"reason": message})
        self._ledger.write(register_restriction, self._project.settings.mail.restriction)
        self._ledger.write(record_scheduler_pass, self._project)
        self._ledger.write(insert_source_fingerprints, compute_source_fingerprints(self._project))
        rename_guard = self._ledger.read(RenameGuard.load, self._project, directory)
        for pool in self._pools:
            pool.expander.rename_guard = rename_guard
            pool.expander.tenant_directory = directory
        self._ledger.write(sync_listeners, self._project)
        self._ledger.write(sync_cursors, self._project, directory, previous_directory)
        self._tenant_directory = directory
        self._sender_corrector.correct_senders(directory.tenants)

    def process_due_runs(self) -> None:
        """Create the runs of due periods, and start expanding them."""
        if self._tenant_directory is None:
            self.refresh_tenants()
        if restriction := self._project.settings.mail.restriction:
            self._ledger.read(require_ledger_restriction, restriction)
        reports = self._project.scheduled_reports
        if self._ledger.read(has_due_cursors, reports):
            self._ledger.write(record_scheduler_pass, self._project)  # a jump of the clock may have made them due
            create_due_runs(self._ledger, reports)
        self._start_pool_threads()

    def process_events(self) -> None:
        """Route new events, and start expanding their runs. Do nothing until the tenants have been read."""
        if self._tenant_directory is None:
            return
        work = self._ledger.read(get_pending_event_work)
        if work.has_unrouted_events:
            route_events(self._ledger, self._project, self._tenant_directory.tenants)
        if work.has_unrouted_events or work.has_waiting_runs:
            self._event_pool.start_threads()

    def renew_leases(self) -> None:
        for pool in self._pools:
            pool.renew_leases()

    def run_maintenance(self) -> None:
        """Confirm new hosts, complete pending cancellations, and apply evidence that was waiting for its delivery."""
        confirm_new_hosts(self._ledger)
        for run_id in self._ledger.read(select_runs_pending_cancellation):
            cancel_queued_deliveries(self._ledger, run_id)
        apply_waiting_evidence(self._ledger)

    def _run_event_loop(self, stop: Event, timers: PeriodicTimers) -> None:
        """Process events on each database notification, and at least once in each poll interval."""
        notified, stop_listening = Event(), Event()
        listen = self._ledger.dialect.listen_for_notifications
        Thread(target=listen, args=[notified.set, stop_listening], name="listener", daemon=True).start()
        while not stop.is_set() and not self._get_fatal_error():
            notified.clear()
            timers.follow_clock()
            if not self._run_job(self.process_events):
                stop.wait(TICK_INTERVAL_SECONDS)
            notified.wait(_EVENT_POLL_INTERVAL_SECONDS)
        stop_listening.set()

    def _run_late_check_loop(self, stop: Event) -> None:
        """Check for late rows while this scheduler reads no calendar run."""

        def check_next_batch() -> None:
            started_at = monotonic()
            has_checked = self._calendar_pool.wait_until_idle(0) and self._check_late_rows()
            pause_seconds = _LATE_CHECK_PAUSE_FACTOR * (monotonic() - started_at)
            stop.wait(pause_seconds if has_checked else _LATE_CHECK_POLL_INTERVAL_SECONDS)

        while not stop.is_set() and not self._get_fatal_error():
            if not self._run_job(check_next_batch):
                stop.wait(_LATE_CHECK_POLL_INTERVAL_SECONDS)

    def _check_late_rows(self) -> bool:
        directory = self._tenant_directory
        return directory is not None and self._late_row_checker.check_next_batch(directory)

    def _start_pool_threads(self) -> None:
        for pool in self._pools:
            pool.start_threads()

    def _stop_pools(self) -> None:
        for pool in self._pools:
            pool.stop()

    def _run_job(self, job: Callable[[], None]) -> bool:
        """Call `job`, and return False if it raised a `LedgerError`, which APScheduler would log and discard."""
        try:
            job()
        except LedgerUnavailableError as error:
            log.warning("ledger unavailable", extra={"reason": str(error)})
            return False
        except LedgerError as error:
            self._fatal_error = error
            return False
        return True

    def _get_fatal_error(self) -> LedgerError | None:
        """Return the permanent ledger error that a timer or reader thread has met, if any."""
        return next(filter(None, [self._fatal_error, *(pool.fatal_error for pool in self._pools)]), None)
