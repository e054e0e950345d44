"""The worker's main loop under one lease: it starts the components, claims jobs for them, and shuts them down."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

from config.destinations import DestinationSettings
from config.settings import RelaySettings, Settings
from core.errors import LedgerError, LedgerUnavailableError
from delivery.transports.registry import create_transport
from delivery.worker.claimer import Claimer
from delivery.worker.failover import FailoverMonitor
from delivery.worker.group_commit import GroupCommitter
from delivery.worker.lease import WorkerLease
from delivery.worker.ledger_sync import RENEWALS_PER_LEASE, SYNC_INTERVAL_SECONDS, LedgerSynchronizer
from delivery.worker.relay_dispatcher import RelayDispatcher
from delivery.worker.sender import SenderPool
from ledger.db.connection import Ledger
from ledger.queue.claims import FinalizationPolicy
from ledger.queue.workers import WorkerLeaseExpiredError, delete_worker, reap_expired_workers

log = logging.getLogger("reportfan.worker")

# During shutdown, stop retrying outcome writes after the database has been unavailable for this long.
LEDGER_OUTAGE_TIMEOUT_SECONDS = 60.0
_FAST_POLL_INTERVAL_SECONDS = 0.05  # under a rate limit, or when the worker is to stop once it is idle
_SHUTDOWN_POLL_INTERVAL_SECONDS = 0.02
_MAX_RESCUE_INTERVAL_SECONDS = 5.0


@dataclass(frozen=True)
class StopConditions:
    """How the process that runs a worker tells it to stop."""

    should_stop: Callable[[], bool]
    should_stop_when_idle: Callable[[], bool]  # stop as soon as nothing can be sent now


@dataclass(frozen=True, kw_only=True)
class _RelayComponents:
    settings: RelaySettings | DestinationSettings
    claimer: Claimer
    dispatcher: RelayDispatcher
    sender_pool: SenderPool


class WorkerLoop:
    """For each relay, jobs flow from a `Claimer` through a `RelayDispatcher` to a `SenderPool`.

    A destination is dispatched as a relay is.

    All relays share one `GroupCommitter` for intents and outcomes, and one `LedgerSynchronizer` for other writes.
    """

    def __init__(
        self,
        *,
        ledger: Ledger,
        lease: WorkerLease,
        relays: Mapping[str, RelaySettings | DestinationSettings],
        settings: Settings,
        policy: FinalizationPolicy,
    ) -> None:
        self._ledger = ledger
        self._lease = lease
        self._policy = policy
        self._wakeup_event = asyncio.Event()
        self._committer = GroupCommitter(ledger, lease.worker_id)
        self._relays = [self._create_relay_components(name, relay, settings) for name, relay in relays.items()]
        self._synchronizer = LedgerSynchronizer(
            ledger=ledger,
            lease=lease,
            policy=policy,
            committer=self._committer,
            dispatchers=[relay.dispatcher for relay in self._relays],
        )
        self._failover_monitor = FailoverMonitor(ledger, lease)
        self._rescued_at = float("-inf")
        self._ledger_unavailable_since: float | None = None

    def wake_up(self) -> None:
        """Start the next iteration without waiting for the poll interval."""
        self._wakeup_event.set()

    async def run(self, stop_conditions: StopConditions) -> None:
        """Send until a stop condition holds or the lease is lost, and then shut down.

        Raise `LedgerUnavailableError` if the last outcomes cannot be written, and any other `LedgerError` at once.
        """
        try:
            await self._run_components(stop_conditions)
        except ExceptionGroup as group:
            if ledger_error := _find_ledger_error(group):
                raise ledger_error from ledger_error.__cause__
            raise
        finally:
            for relay in self._relays:
                relay.sender_pool.abort_connections()
        if self._has_ledger_outage_timed_out():
            raise LedgerUnavailableError(
                f"The ledger {self._ledger.name} was unavailable for {LEDGER_OUTAGE_TIMEOUT_SECONDS:.0f} s during "
                "shutdown. Deliveries with an unrecorded outcome will become `unknown` when the lease expires."
            )

    def _create_relay_components(
        self, name: str, relay: RelaySettings | DestinationSettings, settings: Settings
    ) -> _RelayComponents:
        ledger, lease, committer = self._ledger, self._lease, self._committer
        claimer = Claimer(relay_name=name, relay=relay, settings=settings, ledger=ledger, lease=lease)
        dispatcher = RelayDispatcher(
            relay_name=name,
            relay=relay,
            settings=settings,
            ledger=ledger,
            lease=lease,
            committer=committer,
            request_sync=self.wake_up,
        )
        sender_pool = SenderPool(
            transport=create_transport(relay, settings, ledger),
            sender_count=relay.connections,
            dispatcher=dispatcher,
            committer=committer,
            lease=lease,
        )
        return _RelayComponents(settings=relay, claimer=claimer, dispatcher=dispatcher, sender_pool=sender_pool)

    async def _run_components(self, stop_conditions: StopConditions) -> None:
        async with asyncio.TaskGroup() as task_group:
            committer_task = task_group.create_task(self._committer.run())
            relay_tasks = [
                task_group.create_task(coroutine)
                for relay in self._relays
                for coroutine in (relay.dispatcher.run_render_processes(), relay.sender_pool.run())
            ]
            await self._poll_until_stopped(stop_conditions)

            await self._drain_jobs()
            for task in relay_tasks:
                task.cancel()
            if relay_tasks:
                await asyncio.wait(relay_tasks)
            await asyncio.gather(*(relay.sender_pool.close_connections() for relay in self._relays))
            await self._deregister_worker()
            committer_task.cancel()

    async def _poll_until_stopped(self, stop_conditions: StopConditions) -> None:
        while not (self._lease.is_lost or stop_conditions.should_stop()):
            # Read before the iteration, so that work which was queued before it became true is still claimed.
            should_stop_when_idle = stop_conditions.should_stop_when_idle()
            self._wakeup_event.clear()
            is_idle = await self._run_iteration(should_claim=True)
            if self._lease.is_lost or (should_stop_when_idle and (is_idle or self._has_ledger_outage_timed_out())):
                return
            if self._ledger_unavailable_since is not None:
                await asyncio.sleep(SYNC_INTERVAL_SECONDS)
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(self._get_poll_interval(stop_conditions, is_idle=is_idle)):
                    await self._wakeup_event.wait()

    def _get_poll_interval(self, stop_conditions: StopConditions, *, is_idle: bool) -> float:
        if is_idle:
            interval_seconds = self._ledger.dialect.poll_interval_seconds
        elif self._policy.rate_limited_relays or stop_conditions.should_stop_when_idle():
            interval_seconds = _FAST_POLL_INTERVAL_SECONDS
        else:
            interval_seconds = SYNC_INTERVAL_SECONDS
        return min(interval_seconds, self._lease.duration_seconds / RENEWALS_PER_LEASE)

    async def _run_iteration(self, *, should_claim: bool) -> bool:
        """Sync with the ledger and, if `should_claim`, claim more. Return True if no work is held or waiting."""
        if self._lease.is_lost:
            return False
        try:
            await self._failover_monitor.check_for_failover()
            is_idle = await self._synchronizer.sync_with_ledger()
            if should_claim:
                await self._rescue_expired_workers()
                for relay in self._relays:
                    if await self._claim_jobs(relay):
                        is_idle = False
        except LedgerUnavailableError as error:
            if self._ledger_unavailable_since is None:
                log.warning("ledger unavailable", extra={"reason": str(error)})
            self._record_ledger_outage()
            self._lease.record_interruption()
            return False
        except WorkerLeaseExpiredError:
            log.warning("lease lost", extra={"worker": self._lease.worker_id})
            self._lease.mark_lost()
            is_idle = False
        self._ledger_unavailable_since = None
        return is_idle

    async def _claim_jobs(self, relay: _RelayComponents) -> bool:
        """Claim as many jobs as the dispatcher needs. Return True if the relay has work waiting."""
        dispatcher = relay.dispatcher
        if not (requested_count := dispatcher.compute_claim_count()):
            return True
        claim = await asyncio.to_thread(relay.claimer.claim_jobs, requested_count)
        if claim.connection_slots is not None:
            dispatcher.connection_slots = claim.connection_slots
            if not claim.connection_slots:  # no sender can take a job now, so the workers that have slots must get them
                dispatcher.release_jobs(lambda _: True)
        if claim.jobs:
            dispatcher.add_jobs(claim)
        # Also after an empty claim: an outage that another worker reported may explain this worker's rejections.
        dispatcher.update_outages(claim.outage_tenants)
        if (
            relay.settings.fleet_connections
            and dispatcher.connection_slots
            and not (claim.jobs or dispatcher.has_jobs or relay.sender_pool.uses_connection_slots)
        ):
            dispatcher.connection_slots = 0
            await asyncio.to_thread(relay.claimer.release_connection_slots)
        return claim.has_more

    async def _rescue_expired_workers(self) -> None:
        lease = self._lease
        interval_seconds = min(_MAX_RESCUE_INTERVAL_SECONDS, lease.duration_seconds / RENEWALS_PER_LEASE)
        if lease.can_rescue_workers and monotonic() - self._rescued_at > interval_seconds:
            self._rescued_at = monotonic()
            worker_ids = await asyncio.to_thread(self._ledger.write, reap_expired_workers, lease.duration, self._policy)
            for worker_id in worker_ids:
                log.warning("worker rescued", extra={"worker": worker_id})

    async def _drain_jobs(self) -> None:
        """Release every job that is not in flight, and wait for the results of those that are."""
        while True:
            for relay in self._relays:
                relay.dispatcher.release_jobs(lambda _: True)
            if self._has_ledger_outage_timed_out() or not any(relay.dispatcher.has_jobs for relay in self._relays):
                return
            await self._run_iteration(should_claim=False)
            await asyncio.sleep(_SHUTDOWN_POLL_INTERVAL_SECONDS)

    async def _deregister_worker(self) -> None:
        """Write every outcome, and then end the lease, which requeues any remaining claim."""
        while not self._has_ledger_outage_timed_out():
            with suppress(LedgerUnavailableError):
                if await self._committer.flush_updates(SYNC_INTERVAL_SECONDS):
                    with suppress(WorkerLeaseExpiredError):
                        await self._synchronizer.sync_with_ledger()
                    await asyncio.to_thread(
                        self._ledger.write, delete_worker, self._lease.worker_id, self._policy, crashed=False
                    )
                    self._ledger_unavailable_since = None
                    return
            self._record_ledger_outage()
            await asyncio.sleep(SYNC_INTERVAL_SECONDS)

    def _record_ledger_outage(self) -> None:
        if self._ledger_unavailable_since is None:
            self._ledger_unavailable_since = monotonic()

    def _has_ledger_outage_timed_out(self) -> bool:
        started_at = self._ledger_unavailable_since
        return started_at is not None and monotonic() - started_at >= LEDGER_OUTAGE_TIMEOUT_SECONDS


def _find_ledger_error(error: BaseException) -> LedgerError | None:
    """Return the first `LedgerError` in `error`, which task groups may have wrapped more than once."""
    if isinstance(error, BaseExceptionGroup):
        return next(filter(None, map(_find_ledger_error, error.exceptions)), None)
    return error if isinstance(error, LedgerError) else None
