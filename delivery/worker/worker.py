"""The worker's entry point: it acquires a lease and runs the loop, again after each lost lease, until it is stopped."""

import asyncio
import logging
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

import uvloop

from core.errors import LedgerUnavailableError
from delivery.worker.lease import WorkerLease
from delivery.worker.loop import StopConditions, WorkerLoop
from ledger.db.connection import Ledger
from ledger.evidence.store import apply_waiting_evidence
from ledger.queue.claims import FinalizationPolicy
from ledger.runs.restrictions import register_restriction
from reports.project import Project

log = logging.getLogger("reportfan.worker")

_LEASE_RETRY_DELAY_SECONDS = 1
_MIN_WATCHDOG_TIMEOUT_SECONDS = 2
_WATCHDOG_RESET_INTERVAL_SECONDS = 0.25


class Worker:
    def __init__(self, project: Project, ledger: Ledger, name: str) -> None:
        """`name` must be unique among live workers: the claims of an earlier worker of that name are rescued."""
        self._project = project
        self._ledger = ledger
        self._name = name
        self._worker_loop: WorkerLoop | None = None

    def run(self, stop_conditions: StopConditions, *, enable_watchdog: bool = False) -> None:
        """Send until one of `stop_conditions` holds. Raise `LedgerError` if the ledger cannot be used.

        With `enable_watchdog`, a template that blocks the event loop kills this process, and its claims are rescued.
        """
        uvloop.run(self._run_loops(stop_conditions, enable_watchdog=enable_watchdog))

    def run_once(self) -> None:
        """Send everything that can be sent now."""
        self.run(StopConditions(should_stop=lambda: False, should_stop_when_idle=lambda: True))

    async def _run_loops(self, stop_conditions: StopConditions, *, enable_watchdog: bool) -> None:
        settings, policy = self._project.settings, _build_finalization_policy(self._project)
        relays = {name: relay for name, relay in settings.all_queues.items() if relay.is_configured}
        for name in settings.all_relays.keys() - relays.keys():
            log.error("relay has no host, so its mail waits", extra={"relay": name})
        if enable_watchdog:
            _reset_watchdog(max(settings.delivery.lease.total_seconds(), _MIN_WATCHDOG_TIMEOUT_SECONDS))

        with _listen_for_notifications(self._ledger, self._wake_loop):
            while lease := await self._acquire_lease(stop_conditions, policy):
                if self._worker_loop:  # the last lease was lost, perhaps to an outage that other workers also suffered
                    lease.record_interruption()
                self._worker_loop = WorkerLoop(
                    ledger=self._ledger, lease=lease, relays=relays, settings=settings, policy=policy
                )
                await self._worker_loop.run(stop_conditions)
                if not lease.is_lost:
                    with suppress(LedgerUnavailableError):  # a scheduler would do this too, but none may be running
                        await asyncio.to_thread(apply_waiting_evidence, self._ledger)
                    return

    async def _acquire_lease(self, stop_conditions: StopConditions, policy: FinalizationPolicy) -> WorkerLease | None:
        """Return a new lease, waiting for the ledger if necessary, or None if the worker is stopped first."""
        duration = self._project.settings.delivery.lease
        while not stop_conditions.should_stop():
            try:
                await asyncio.to_thread(
                    self._ledger.write, register_restriction, self._project.settings.mail.restriction
                )
                return await asyncio.to_thread(WorkerLease.acquire, self._ledger, self._name, duration, policy)
            except LedgerUnavailableError as error:
                if stop_conditions.should_stop_when_idle():
                    raise
                log.warning("ledger unavailable", extra={"reason": str(error)})
                await asyncio.sleep(_LEASE_RETRY_DELAY_SECONDS)
        return None

    def _wake_loop(self) -> None:
        if self._worker_loop:
            self._worker_loop.wake_up()


def _build_finalization_policy(project: Project) -> FinalizationPolicy:
    relays, delivery_settings = project.settings.all_queues, project.settings.delivery
    return FinalizationPolicy(
        rate_limited_relays=frozenset(name for name, relay in relays.items() if relay.rate),
        resend_unknown_reports=frozenset(
            report_id
            for report_id, report in project.reports.items()
            if project.get_on_unknown_policy(report) == "resend"
        ),
        idempotent_relays=frozenset(name for name, relay in relays.items() if relay.idempotency_window),
        max_attempts=delivery_settings.attempts,
        retry_delay=delivery_settings.retry_after,
        reply_timeout=max(relay.reply_timeout for relay in relays.values()),
    )


def _reset_watchdog(timeout_seconds: float) -> None:
    """Keep postponing a SIGPROF, which kills the process, for as long as the event loop runs."""
    # The timer counts CPU time, so a process that is only suspended or starved is not killed.
    signal.setitimer(signal.ITIMER_PROF, timeout_seconds)
    asyncio.get_running_loop().call_later(_WATCHDOG_RESET_INTERVAL_SECONDS, _reset_watchdog, timeout_seconds)


@contextmanager
def _listen_for_notifications(ledger: Ledger, callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` on the running event loop whenever the ledger signals new work."""
    event_loop, stop_event = asyncio.get_running_loop(), Event()

    def schedule_callback() -> None:
        with suppress(RuntimeError):  # the event loop has just closed
            event_loop.call_soon_threadsafe(callback)

    Thread(
        target=ledger.dialect.listen_for_notifications,
        args=(schedule_callback, stop_event),
        name="listener",
        daemon=True,
    ).start()
    try:
        yield
    finally:
        stop_event.set()
