"""Claims deliveries for one relay, within its rate limits and outages. It blocks, so it runs off the event loop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import count

from config.destinations import DestinationSettings
from config.settings import RelaySettings, Settings
from delivery.worker.job_preparers import DestinationJobPreparer, MailJobPreparer
from delivery.worker.jobs import SendJob, SendJobLoader, UnsendableReason
from delivery.worker.lease import WorkerLease
from ledger.db.connection import Ledger, Transaction
from ledger.deliveries.refusals import select_unretried_refusal_ids
from ledger.queue.claims import ClaimedDelivery, claim_deliveries
from ledger.queue.outages import OUTAGE_ALL_TENANTS, Outage, acquire_outage_probe, list_outages
from ledger.queue.ranges import QueueRange, activate_deferred_ranges, dequeue_ranges, has_claimable_ranges
from ledger.queue.rate_limits import get_remaining_rate_limit, lock_rate_limit_allowance, reserve_connection_slots
from ledger.queue.workers import renew_worker_lease
from ledger.runs.restrictions import require_ledger_restriction

# `run --once` waits for a rate window of up to this length, and for this many probes of a new outage. It leaves
# anything longer to the next run.
_MAX_AWAITED_RATE_WINDOW = timedelta(minutes=1)
_MAX_AWAITED_PROBE_COUNT = 2

_batch_numbers = count(1)


@dataclass(frozen=True, kw_only=True)
class ClaimResult:
    jobs: Sequence[SendJob] = ()
    unsendable_jobs: Mapping[SendJob, UnsendableReason] = field(default_factory=dict)  # a subset of `jobs`
    outage_tenants: Sequence[str]
    connection_slots: int | None = None  # this worker's share of `fleet_connections`, if it was reserved
    has_more: bool = False  # there may be more work, even if none of it can be claimed yet
    inherited_refusal_ids: Sequence[int] = ()  # with a worker's first jobs only: see `select_unretried_refusal_ids`


@dataclass(frozen=True, kw_only=True)
class _ClaimedBatch:
    deliveries: list[ClaimedDelivery]
    ranges: list[QueueRange]
    probe_id: int | None
    outage_tenants: list[str]
    connection_slots: int | None


class Claimer:
    def __init__(
        self,
        *,
        relay_name: str,
        relay: RelaySettings | DestinationSettings,
        settings: Settings,
        ledger: Ledger,
        lease: WorkerLease,
    ) -> None:
        self._relay_name = relay_name
        self._relay = relay
        self._mail_settings = settings.mail
        self._ledger = ledger
        self._lease = lease
        self._job_loader = SendJobLoader()
        self._job_preparer = (
            DestinationJobPreparer(relay, settings, lease.secret)
            if isinstance(relay, DestinationSettings)
            else MailJobPreparer(relay, settings, lease.secret)
        )
        self._batch_number = next(_batch_numbers)
        self._should_check_queue_first = True
        self._probed_tenants: set[str] = set()
        self._has_loaded_jobs = False

    def claim_jobs(self, requested_count: int) -> ClaimResult:
        """Claim up to `requested_count` deliveries, and load their jobs."""
        was_queue_drained = self._should_check_queue_first
        if was_queue_drained and (empty_result := self._ledger.read(self._check_queue)):
            return empty_result
        # If this fails, the claim may still have been committed. The next call must then repeat it with the same
        # batch number, even if the queue is empty.
        self._should_check_queue_first = False
        batch = self._ledger.write(self._claim_batch, requested_count)
        # A corrected sender matters only to mail that had stopped, so a run that is being sent is not read again.
        should_revalidate = was_queue_drained or batch.probe_id is not None
        jobs, unsendable_jobs = (
            self._ledger.read(self._load_jobs, batch, should_revalidate=should_revalidate)
            if batch.deliveries
            else ([], {})
        )
        is_first_load = bool(jobs) and not self._has_loaded_jobs
        refusal_ids = self._ledger.read(select_unretried_refusal_ids, self._relay_name) if is_first_load else []
        self._has_loaded_jobs |= is_first_load
        self._batch_number = next(_batch_numbers)
        self._should_check_queue_first = len(jobs) < requested_count
        return ClaimResult(
            jobs=jobs,
            unsendable_jobs=unsendable_jobs,
            outage_tenants=batch.outage_tenants,
            connection_slots=batch.connection_slots,
            has_more=True,
            inherited_refusal_ids=refusal_ids,
        )

    def release_connection_slots(self) -> None:
        self._ledger.write(reserve_connection_slots, self._relay_name, self._lease.worker_id, 0, 0)

    def _check_queue(self, transaction: Transaction) -> ClaimResult | None:
        """Return an empty result if a read without locks shows that nothing can be claimed, or else None."""
        outages = list_outages(transaction, self._relay_name)
        has_work = self._find_outage_to_probe(transaction, outages) or (
            not _is_whole_relay_out(outages) and has_claimable_ranges(transaction, self._relay_name)
        )
        outage_tenants = [outage.tenant for outage in outages]
        if not has_work:
            is_probe_awaited = any(
                outage.probe_count < _MAX_AWAITED_PROBE_COUNT
                and outage.started_at >= self._lease.started_at
                and outage.probe_at <= transaction.now + _MAX_AWAITED_RATE_WINDOW
                for outage in _get_probed_outages(outages)
            )
            return ClaimResult(outage_tenants=outage_tenants, has_more=is_probe_awaited)
        long_rates = [(limit, window) for limit, window in self._relay.rate if window > _MAX_AWAITED_RATE_WINDOW]
        if long_rates and not get_remaining_rate_limit(transaction, self._relay_name, long_rates):
            return ClaimResult(outage_tenants=outage_tenants)
        return None

    def _claim_batch(self, transaction: Transaction, requested_count: int) -> _ClaimedBatch:
        relay_name, relay, worker_id = self._relay_name, self._relay, self._lease.worker_id
        renew_worker_lease(transaction, worker_id, self._lease.duration)
        activate_deferred_ranges(transaction)

        allowed_count, connection_slots = requested_count, None
        if relay.fleet_connections:
            connection_slots = reserve_connection_slots(
                transaction, relay_name, worker_id, relay.connections, relay.fleet_connections
            )
            if not connection_slots:
                allowed_count = 0
        if relay.rate:
            allowed_count = min(allowed_count, lock_rate_limit_allowance(transaction, relay_name, relay.rate))

        outages = list_outages(transaction, relay_name)
        ranges: list[QueueRange] = []
        if allowed_count and (outage := self._find_outage_to_probe(transaction, outages)):
            is_first_probe = outage.tenant not in self._probed_tenants
            ranges += acquire_outage_probe(transaction, outage, is_first_probe=is_first_probe)
            self._probed_tenants.add(outage.tenant)
        probe_id = ranges[0].first if ranges else None
        if not _is_whole_relay_out(outages):
            ranges += dequeue_ranges(transaction, relay_name, allowed_count - len(ranges))
        # Checked after dequeuing: a run that production froze is then visible only together with its record.
        require_ledger_restriction(transaction, self._mail_settings.restriction)
        return _ClaimedBatch(
            deliveries=claim_deliveries(transaction, worker_id, self._batch_number, relay_name, ranges),
            ranges=ranges,
            probe_id=probe_id,
            outage_tenants=[outage.tenant for outage in outages],
            connection_slots=connection_slots,
        )

    def _load_jobs(
        self, transaction: Transaction, batch: _ClaimedBatch, *, should_revalidate: bool
    ) -> tuple[list[SendJob], dict[SendJob, UnsendableReason]]:
        """Return the jobs of `batch`, and the reason for each one that must not be sent."""
        jobs = self._job_loader.load_jobs(
            transaction, batch.deliveries, batch.ranges, should_revalidate=should_revalidate
        )
        for job in jobs:
            job.is_probe = job.delivery.id == batch.probe_id
        return jobs, self._job_preparer.prepare_jobs(transaction, jobs)

    def _find_outage_to_probe(self, transaction: Transaction, outages: list[Outage]) -> Outage | None:
        for outage in _get_probed_outages(outages):
            # A new worker probes at once, because it may have been started after the fault was fixed.
            predates_worker = outage.started_at < self._lease.started_at and outage.tenant not in self._probed_tenants
            if predates_worker or outage.probe_at <= transaction.now:
                return outage
        return None


def _get_probed_outages(outages: list[Outage]) -> list[Outage]:
    """Return the outages that get probes. That of a tenant gets none while the whole relay is out."""
    return outages[:1] if _is_whole_relay_out(outages) else outages


def _is_whole_relay_out(outages: list[Outage]) -> bool:
    # `list_outages` sorts by tenant, so OUTAGE_ALL_TENANTS comes first.
    return bool(outages) and outages[0].tenant == OUTAGE_ALL_TENANTS
