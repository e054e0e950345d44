"""A worker's part in confirming the ledger: after a failover (see `ledger.queue.failover`), and for a new host."""

import asyncio
import logging
from time import monotonic

from delivery.worker.lease import WorkerLease
from ledger.db.connection import Ledger
from ledger.db.host_confirmation import confirm_new_hosts
from ledger.db.restore_detection import get_block_reason, get_pending_failover
from ledger.queue.failover import confirm_failover, resume_if_confirmed

log = logging.getLogger("reportfan.worker")

_CHECK_INTERVAL_SECONDS = 1.0
# A worker that the standby has never heard of needs time to reconnect and to hold the ledger.
_RESUME_DELAY_LEASE_FRACTION = 0.5


class FailoverMonitor:
    def __init__(self, ledger: Ledger, lease: WorkerLease) -> None:
        self._ledger = ledger
        self._lease = lease
        self._checked_at = float("-inf")
        # A worker that started after the promotion proves nothing by finding its commits, so it never lifts the hold.
        self._has_seen_primary = False
        self._confirmed_origin: str | None = None
        self._confirmed_at = 0.0

    async def check_for_failover(self) -> None:
        """Confirm a pending failover and resume, if a check is due. Hold the ledger if it lacks a commit."""
        if monotonic() - self._checked_at >= _CHECK_INTERVAL_SECONDS:
            await asyncio.to_thread(self._check_ledger)
            self._checked_at = monotonic()

    def _check_ledger(self) -> None:
        ledger, worker_id = self._ledger, self._lease.worker_id
        if not ledger.read(get_block_reason):
            self._has_seen_primary = True
            confirm_new_hosts(ledger)
            return
        if ledger.hold_if_behind() or not (origin := ledger.read(get_pending_failover)):
            return
        if origin != self._confirmed_origin:
            ledger.write(confirm_failover, worker_id, origin)
            self._confirmed_origin, self._confirmed_at = origin, monotonic()
        has_waited = monotonic() - self._confirmed_at >= self._lease.duration_seconds * _RESUME_DELAY_LEASE_FRACTION
        if self._has_seen_primary and has_waited and ledger.write(resume_if_confirmed, worker_id):
            log.warning("resumed after a failover, since every worker found its last commit")
