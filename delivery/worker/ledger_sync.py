"""The worker's periodic transaction, off the send path: it renews the lease, archives outcomes and shares outages."""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from time import monotonic

from msgspec import Struct, structs

from delivery.worker.group_commit import GroupCommitter
from delivery.worker.lease import WorkerLease
from delivery.worker.relay_dispatcher import PendingUpdates, RelayDispatcher
from ledger.db.connection import Ledger, Transaction
from ledger.queue.claims import FinalizationPolicy, archive_finished_claims, release_claims
from ledger.queue.outages import (
    Outage,
    delete_outage,
    insert_outage,
    list_outages,
    postpone_outage_probe,
    repeat_outage_probe,
    requeue_misattributed,
)
from ledger.queue.pauses import select_unsendable_run_ids
from ledger.queue.workers import renew_worker_lease

SYNC_INTERVAL_SECONDS = 0.25  # while the worker has jobs; this is how soon it notices a pause
RENEWALS_PER_LEASE = 4
_MIN_SYNC_INTERVAL_SECONDS = SYNC_INTERVAL_SECONDS * 0.8  # a timer that fires slightly early must not skip a sync


class _LedgerState(Struct, frozen=True, kw_only=True):
    now: datetime
    unsendable_run_ids: set[int]
    outages: list[Outage]


class LedgerSynchronizer:
    """An update stays with its component until its transaction has committed, so a failed write loses nothing."""

    def __init__(
        self,
        *,
        ledger: Ledger,
        lease: WorkerLease,
        policy: FinalizationPolicy,
        committer: GroupCommitter,
        dispatchers: Sequence[RelayDispatcher],
    ) -> None:
        self._ledger = ledger
        self._lease = lease
        self._policy = policy
        self._committer = committer
        self._dispatchers = dispatchers
        self._seen_ids: set[int] = set()

    async def sync_with_ledger(self) -> bool:
        """Write the pending updates and renew the lease, if either is due. Return True if no job or update is left.

        Raise `WorkerLeaseExpiredError` if another worker has rescued this one's claims.
        """
        dispatchers = self._dispatchers
        is_idle = not any(dispatcher.has_jobs for dispatcher in dispatchers)
        # An attempt can be refunded only once its outcome is archived, so only ids from before the flush are written.
        refundable_ids = [dispatcher.get_misattributed_ids() for dispatcher in dispatchers]
        if (is_idle or any(refundable_ids)) and not await self._committer.flush_updates(SYNC_INTERVAL_SECONDS):
            is_idle, refundable_ids = False, [() for _ in dispatchers]

        finished_ids = self._committer.get_unarchived_ids()
        run_ids = {run_id for dispatcher in dispatchers for run_id in dispatcher.get_run_ids()}
        relay_updates = [
            structs.replace(dispatcher.get_pending_updates(), misattributed_ids=delivery_ids)
            for dispatcher, delivery_ids in zip(dispatchers, refundable_ids, strict=True)
        ]
        # A finished claim counts against a rate limit until one window after it is archived, so that must not wait.
        is_archiving_urgent = finished_ids and (is_idle or self._policy.rate_limited_relays)
        has_urgent_updates = not all(updates.is_empty for updates in relay_updates)
        if is_archiving_urgent or has_urgent_updates or self._is_renewal_due(has_jobs=bool(run_ids)):
            if not (is_archiving_urgent or has_urgent_updates):
                finished_ids = self._stagger_ids(finished_ids)
            requested_at = monotonic()
            state = await asyncio.to_thread(
                self._ledger.write, self._write_updates, relay_updates, finished_ids, run_ids
            )
            self._lease.record_renewal(requested_at, state.now)
            self._committer.acknowledge_archived_ids(finished_ids)
            for dispatcher, updates in zip(dispatchers, relay_updates, strict=True):
                dispatcher.acknowledge_updates(updates)
                _apply_ledger_state(dispatcher, state)
        return is_idle and not any(dispatcher.get_misattributed_ids() for dispatcher in dispatchers)

    def _stagger_ids(self, finished_ids: list[int]) -> list[int]:
        """Return the ids to archive now, which are all but the new odd ones. Those wait for the next transaction.

        A page of `deliveries` has room for new versions of half its rows, and PostgreSQL reclaims that room only
        between transactions. An update that does not fit must also insert into every index.
        """
        previous_ids, self._seen_ids = self._seen_ids, set(finished_ids)
        return [delivery_id for delivery_id in finished_ids if delivery_id % 2 == 0 or delivery_id in previous_ids]

    def _is_renewal_due(self, *, has_jobs: bool) -> bool:
        age_seconds = self._lease.age_seconds
        if has_jobs and age_seconds > _MIN_SYNC_INTERVAL_SECONDS:
            return True
        return age_seconds > self._lease.duration_seconds / RENEWALS_PER_LEASE

    def _write_updates(
        self, transaction: Transaction, relay_updates: list[PendingUpdates], finished_ids: list[int], run_ids: set[int]
    ) -> _LedgerState:
        worker_id = self._lease.worker_id
        renew_worker_lease(transaction, worker_id, self._lease.duration)
        unsendable_run_ids = select_unsendable_run_ids(transaction, run_ids)
        for updates in relay_updates:
            release_claims(transaction, worker_id, updates.released_deliveries)
            for tenant in updates.recovered_tenants:
                delete_outage(transaction, updates.relay_name, tenant)
            for tenant in updates.unsent_probe_tenants:
                repeat_outage_probe(transaction, updates.relay_name, tenant)
            reasons_by_tenant = {tenant: trip.reason for trip in updates.trips for tenant in trip.tenants}
            for tenant, reason in reasons_by_tenant.items():
                insert_outage(transaction, updates.relay_name, tenant, reason)
            if delays := [trip.retry_after for trip in updates.trips if trip.retry_after]:
                postpone_outage_probe(transaction, updates.relay_name, max(delays))
        outages = list_outages(transaction)
        archive_finished_claims(transaction, worker_id, finished_ids, self._policy)
        misattributed_ids = {delivery_id for updates in relay_updates for delivery_id in updates.misattributed_ids}
        if misattributed_ids:
            requeue_misattributed(transaction, misattributed_ids)
        return _LedgerState(now=transaction.now, unsendable_run_ids=unsendable_run_ids, outages=outages)


def _apply_ledger_state(dispatcher: RelayDispatcher, state: _LedgerState) -> None:
    """Release the jobs that an outage, a pause or a cancellation has stopped."""
    dispatcher.update_outages([outage.tenant for outage in state.outages if outage.relay == dispatcher.relay_name])
    if state.unsendable_run_ids:
        dispatcher.release_jobs(lambda job: job.render_context.run_id in state.unsendable_run_ids)
