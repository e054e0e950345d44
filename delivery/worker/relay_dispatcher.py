"""Owns one worker's jobs for one relay: it hands them to senders, and turns each send result into an outcome."""

import logging
from collections.abc import Callable, Collection
from datetime import timedelta
from time import monotonic

from msgspec import Struct, structs

from config.dispatch import DispatchSettings
from config.settings import Settings
from core.text import ensure_end_punctuation
from delivery.message.mime import MimeMessage
from delivery.policies.circuit_breaker import (
    BreakerTrip,
    CircuitBreaker,
    Refusal,
    can_be_relay_fault,
    is_tenant_in_outage,
)
from delivery.policies.retry import build_failure_outcome
from delivery.policies.throttle import AdaptiveThrottle
from delivery.transports.base import Connection, SendResult, SendStatus
from delivery.worker.claimer import ClaimResult
from delivery.worker.group_commit import GroupCommitter
from delivery.worker.job_errors import log_unexpected_error
from delivery.worker.jobs import FINAL_STATES, IN_FLIGHT_STATES, JobState, SendJob, UnsendableReason
from delivery.worker.lease import WorkerLease
from delivery.worker.recipient_verifier import RecipientVerifier
from delivery.worker.render_queue import RenderQueue
from ledger.db.connection import Ledger
from ledger.models import DeliveryState, Outcome, UnsentCause
from ledger.queue.claims import ClaimedDelivery
from ledger.queue.outages import OUTAGE_ALL_TENANTS

log = logging.getLogger("reportfan.worker")

# How much sending to claim ahead. It is short, so that urgent mail and other workers never wait long behind a claim.
_PREFETCH_SECONDS = 0.3
_MAX_PREFETCH_COUNT = 1500
_MIN_RATE_SAMPLE_SECONDS = 0.05
_MIN_REQUEUE_DELAY = timedelta(seconds=1)
# A longer `retry_after` is recorded as an outage, which all workers obey and `health` reports.
_MAX_THROTTLE_PAUSE = timedelta(seconds=30)


class PendingUpdates(Struct, frozen=True, kw_only=True):
    """A snapshot of what one dispatcher needs written to the ledger, apart from intents and outcomes."""

    relay_name: str
    released_deliveries: tuple[ClaimedDelivery, ...]
    trips: tuple[BreakerTrip, ...]
    recovered_tenants: tuple[str, ...]
    unsent_probe_tenants: tuple[str, ...]  # of the probes that failed or were skipped, and so tested nothing
    misattributed_ids: tuple[int, ...]

    @property
    def is_empty(self) -> bool:
        return not (
            self.released_deliveries
            or self.trips
            or self.recovered_tenants
            or self.unsent_probe_tenants
            or self.misattributed_ids
        )


class RelayDispatcher:
    """Every job that is added ends exactly once: as FINISHED in `_finish_job`, or as RELEASED in `release_job`."""

    def __init__(
        self,
        *,
        relay_name: str,
        relay: DispatchSettings,
        settings: Settings,
        ledger: Ledger,
        lease: WorkerLease,
        committer: GroupCommitter,
        request_sync: Callable[[], None],
    ) -> None:
        """`request_sync` asks the worker loop to write the pending updates and claim more jobs soon."""
        self.relay_name = relay_name
        self.connection_slots = 0 if relay.fleet_connections else relay.connections
        self._relay = relay
        self._delivery_settings = settings.delivery
        self._lease = lease
        self._committer = committer
        self._request_sync = request_sync

        self._jobs: set[SendJob] = set()
        self._render_queue = RenderQueue(settings=settings, ledger=ledger, lease=lease, finish_job=self._finish_job)
        self._throttle = AdaptiveThrottle()
        self._breaker = CircuitBreaker()
        self._verifier = RecipientVerifier(ledger=ledger, relay_name=relay_name, mail_settings=settings.mail)
        self._outage_tenants: set[str] = set()

        self._released_deliveries: list[ClaimedDelivery] = []
        self._trips: list[BreakerTrip] = []
        self._recovered_tenants: list[str] = []
        self._unsent_probe_tenants: list[str] = []
        self._misattributed_ids: list[int] = []
        self._inherited_refusal_ids: list[int] = []  # an earlier worker's, to refund at the first success

        self._finish_rate = 0.0
        self._finished_count = 0
        self._rate_sampled_at = monotonic()
        self._low_watermark = 0

    # Called by the worker loop.

    @property
    def has_jobs(self) -> bool:
        return bool(self._jobs)

    def get_run_ids(self) -> set[int]:
        return {job.render_context.run_id for job in self._jobs}

    async def run_render_processes(self) -> None:
        await self._render_queue.run(prefetch_count=self._relay.connections)

    def compute_claim_count(self) -> int:
        """Return how many deliveries to claim now: 0 until the prefetched jobs fall to half their target."""
        self._sample_finish_rate()
        rate = min(self._finish_rate, self._throttle.rate_limit or self._finish_rate)
        prefetch_target = min(_MAX_PREFETCH_COUNT, max(2 * self._relay.connections, int(rate * _PREFETCH_SECONDS)))
        self._low_watermark = prefetch_target // 2
        queue = self._render_queue
        if queue.available_job_count > self._low_watermark or queue.subprocess_job_count > prefetch_target:
            return 0
        return prefetch_target - queue.available_job_count

    def add_jobs(self, claim: ClaimResult) -> None:
        self._jobs.update(claim.jobs)
        self._inherited_refusal_ids += claim.inherited_refusal_ids
        for job, reason in claim.unsendable_jobs.items():
            self._finish_unsendable(job, reason)
        self._render_queue.add_jobs(job for job in claim.jobs if job.state is JobState.CLAIMED)

    def release_jobs(self, predicate: Callable[[SendJob], bool]) -> None:
        """Release the jobs that match `predicate`, except those in flight."""
        for job in [job for job in self._jobs if predicate(job)]:
            self.release_job(job)
        self._render_queue.discard_released_jobs()

    def update_outages(self, tenants: Collection[str]) -> None:
        """Stop the mail of `tenants`, which the ledger lists as out, and of the trips that are not yet written."""
        self._outage_tenants = {*tenants, *(tenant for trip in self._trips for tenant in trip.tenants)}
        if self._outage_tenants:
            self.release_jobs(self._is_stopped_by_outage)
            self._misattributed_ids += self._breaker.pop_misattributed_ids(self._outage_tenants)

    def get_misattributed_ids(self) -> tuple[int, ...]:
        """Return the deliveries that were charged an attempt for what turned out to be an outage."""
        return tuple(self._misattributed_ids)

    def get_pending_updates(self) -> PendingUpdates:
        return PendingUpdates(
            relay_name=self.relay_name,
            released_deliveries=tuple(self._released_deliveries),
            trips=tuple(self._trips),
            recovered_tenants=tuple(self._recovered_tenants),
            unsent_probe_tenants=tuple(self._unsent_probe_tenants),
            misattributed_ids=tuple(self._misattributed_ids),
        )

    def acknowledge_updates(self, updates: PendingUpdates) -> None:
        """Forget the written `updates`, and keep those that were added after the snapshot was taken."""
        del self._released_deliveries[: len(updates.released_deliveries)]
        del self._trips[: len(updates.trips)]
        del self._recovered_tenants[: len(updates.recovered_tenants)]
        del self._unsent_probe_tenants[: len(updates.unsent_probe_tenants)]
        del self._misattributed_ids[: len(updates.misattributed_ids)]

    # Called by the senders.

    async def wait_for_jobs(self) -> None:
        await self._render_queue.wait_for_jobs()

    def pop_job(self) -> SendJob | None:
        """Return the next job, as PREPARING, or None if none is ready."""
        if job := self._render_queue.pop_job():
            job.set_state(JobState.PREPARING)
            if self._render_queue.available_job_count == self._low_watermark:
                self._request_sync()
        return job

    def pop_unthrottled_job(self) -> SendJob | None:
        """Return the next job, or None if it would need a send permit."""
        return None if self._throttle.rate_limit else self.pop_job()

    def try_acquire_permit(self) -> float:
        """Return 0 if the throttle lets a job start now, or else the seconds to wait before asking again."""
        return self._throttle.try_acquire(monotonic())

    def render_ahead(self) -> None:
        """Render one more job, unless every connection has one ready."""
        self._render_queue.render_next_job(self.connection_slots)

    def return_job(self, job: SendJob) -> None:
        """Take back a PREPARING job for another sender. Do nothing if it has been released."""
        if job.state is not JobState.RELEASED:
            job.set_state(JobState.RENDERED)
            self._render_queue.push_front(job)

    def release_job(self, job: SendJob) -> None:
        """Give `job` back to the ledger's queue, unless it is in flight or has ended."""
        if job.state in FINAL_STATES or job.state in IN_FLIGHT_STATES:
            return
        if job.state is JobState.RETRYING:
            # An outcome cancels the intent at once, so that a crash cannot turn it into an `unknown`.
            self.requeue_without_penalty(job, "The worker gave the mail back before the relay had taken it.")
        else:
            job.set_state(JobState.RELEASED)
            self._released_deliveries.append(job.delivery)
            self._remove_job(job)

    def requeue_without_penalty(
        self, job: SendJob, reason: str, delay: timedelta | None = None, *, cause: UnsentCause | None = None
    ) -> None:
        """Requeue `job` after `delay`. The attempt does not count against `delivery.attempts`."""
        now = self._lease.get_ledger_time()
        outcome = Outcome(
            state=DeliveryState.QUEUED,
            occurred_at=now,
            reason=reason,
            retry_budget_used=job.delivery.retry_budget_used,
            cause=cause,
            next_attempt_at=now + delay if delay else None,
        )
        self._finish_job(job, outcome)

    def handle_acceptance(self, job: SendJob, result: SendResult) -> None:
        self._finish_attempt(job, DeliveryState.SENT, result.reason, result.provider_message_id)
        context = job.render_context
        self._misattributed_ids += self._breaker.record_success(context.run_id, context.tenant_id, job.started_at)
        if self._inherited_refusal_ids:
            self._misattributed_ids += self._inherited_refusal_ids
            self._inherited_refusal_ids = []
        self._verifier.record_acceptance(job.delivery.address)
        self._throttle.record_success(job.started_at)
        if job.is_probe:
            self._breaker.clear_failures()
            self._recovered_tenants.append(context.tenant_id)

    async def verify_rejection(self, connection: Connection, job: SendJob, result: SendResult) -> SendResult:
        """Return the failure of `job`, reclassified if `connection` can test whether its recipient is the cause."""
        message = job.message
        if not (
            isinstance(message, MimeMessage) and result.is_envelope_rejection and self._can_be_relay_fault(job, result)
        ):
            return result
        try:
            return await self._verifier.verify_rejection(connection, message, result)
        except Exception as error:  # a failed test must not replace the relay's reply
            log_unexpected_error(job, error)
            connection.abort()
            return result

    def handle_failure(self, job: SendJob, result: SendResult) -> None:
        """Finish `job` after any result but ACCEPTED."""
        if result.status is SendStatus.UNKNOWN:
            self._finish_attempt(job, DeliveryState.UNKNOWN, result.reason)
            # A relay that drops every connection at the commit must not turn a whole run into unknowns.
            self._record_breaker_failure(job, result.reason)
        elif _can_retry_with_links(job, result):
            reason = f"{ensure_end_punctuation(result.reason)} It is sent with download links in place of its files."
            self.requeue_without_penalty(job, reason, cause=UnsentCause.SIZE)
        elif cause := result.unsupported_cause:
            state = DeliveryState.REJECTED if cause is UnsentCause.REFUSED else DeliveryState.FAILED
            self._finish_unsendable(job, UnsendableReason(state=state, cause=cause, description=result.reason))
        elif result.retry_after and result.retry_after > _MAX_THROTTLE_PAUSE:
            self.requeue_without_penalty(job, result.reason)
            tenants = frozenset({OUTAGE_ALL_TENANTS})
            self._handle_trip(BreakerTrip(tenants=tenants, reason=result.reason, retry_after=result.retry_after))
        elif self._can_be_relay_fault(job, result) and (job.is_probe or self._is_stopped_by_outage(job)):
            self.requeue_without_penalty(job, result.reason)
        elif result.status in (SendStatus.THROTTLED, SendStatus.OUTAGE):
            self._handle_relay_failure(job, result)
        else:
            self._charge_failure(job, result)
        if result.retry_after and result.retry_after <= _MAX_THROTTLE_PAUSE:
            self._throttle.pause_until(monotonic() + result.retry_after.total_seconds())

    def handle_connection_failure(self, job: SendJob, result: SendResult) -> None:
        """Start an outage of the whole relay, because no connection to it can be opened."""
        self.release_job(job)
        self._handle_trip(BreakerTrip(tenants=frozenset({OUTAGE_ALL_TENANTS}), reason=result.reason))

    def _handle_relay_failure(self, job: SendJob, result: SendResult) -> None:
        delivery_id, tenant = job.delivery.id, job.render_context.tenant_id
        if result.status is SendStatus.THROTTLED and self._throttle.reduce_rate(delivery_id, monotonic()):
            self.requeue_without_penalty(job, result.reason)
        elif self._breaker.has_failed_in_isolation(delivery_id):
            if result.is_message_independent and not self._breaker.has_failed_within_tenant(delivery_id, tenant):
                # Only other tenants' mail is accepted, so the relay objects to this tenant's sender.
                self.requeue_without_penalty(job, result.reason)
                self._handle_trip(BreakerTrip(tenants=frozenset({tenant}), reason=result.reason))
            else:
                self._charge_failure(job, result)
        elif self._breaker.has_failed_since_last_success(delivery_id) and not result.is_message_independent:
            # With no other message to compare it with, the delivery is neither charged nor allowed to stop the others.
            delay = max(self._delivery_settings.retry_after, _MIN_REQUEUE_DELAY)
            self.requeue_without_penalty(job, result.reason, delay)
        else:
            self.requeue_without_penalty(job, result.reason)
            self._record_breaker_failure(job, result.reason)

    def _charge_failure(self, job: SendJob, result: SendResult) -> None:
        """Attribute the failure to the delivery, which uses one of its attempts."""
        delivery = job.delivery
        outcome = build_failure_outcome(
            result.reason,
            attempt_count=delivery.retry_budget_used + 1,
            is_permanent=result.status is SendStatus.REJECTED,
            settings=self._delivery_settings,
            now=self._lease.get_ledger_time(),
        )
        is_permanent = outcome.state is DeliveryState.REJECTED
        if is_permanent and not result.is_recipient_at_fault:
            outcome = structs.replace(outcome, cause=UnsentCause.UNVERIFIED_REFUSAL)
        self._finish_job(job, outcome)
        if result.status in (SendStatus.REJECTED, SendStatus.DEFERRED) and self._can_be_relay_fault(job, result):
            refusal = Refusal(
                delivery_id=delivery.id,
                tenant=job.render_context.tenant_id,
                failed_at=monotonic(),
                is_permanent=is_permanent,
                was_refunded=delivery.retry_refunded,
            )
            if trip := self._breaker.record_refusal(refusal, result.reason):
                self._handle_trip(trip)

    def _can_be_relay_fault(self, job: SendJob, result: SendResult) -> bool:
        return can_be_relay_fault(
            result, attempt_count=job.delivery.retry_budget_used + 1, max_attempts=self._delivery_settings.attempts
        )

    def _record_breaker_failure(self, job: SendJob, reason: str) -> None:
        if trip := self._breaker.record_failure(job.delivery.id, job.render_context.tenant_id, reason, monotonic()):
            self._handle_trip(trip)

    def _handle_trip(self, trip: BreakerTrip) -> None:
        if not trip.tenants <= self._outage_tenants:
            log.error("relay paused", extra={"relay": self.relay_name, "reason": trip.reason})
        self._trips.append(trip)
        self.update_outages(self._outage_tenants)
        self._request_sync()

    def _is_stopped_by_outage(self, job: SendJob) -> bool:
        return not job.is_probe and is_tenant_in_outage(job.render_context.tenant_id, self._outage_tenants)

    def _finish_attempt(
        self, job: SendJob, state: DeliveryState, reason: str, provider_message_id: str | None = None
    ) -> None:
        outcome = Outcome(
            state=state,
            occurred_at=self._lease.get_ledger_time(),
            reason=reason,
            retry_budget_used=job.delivery.retry_budget_used + 1,
            provider_message_id=provider_message_id,
        )
        self._finish_job(job, outcome)

    def _finish_unsendable(self, job: SendJob, reason: UnsendableReason) -> None:
        self._finish_job(job, reason.to_outcome(job.delivery, self._lease.get_ledger_time()))

    def _finish_job(self, job: SendJob, outcome: Outcome) -> None:
        delivery = job.delivery
        if job.is_probe and outcome.state in (DeliveryState.FAILED, DeliveryState.SKIPPED):
            self._unsent_probe_tenants.append(job.render_context.tenant_id)
        # A stored file is exempt: its failure can be replayed without a duplicate.
        if (
            delivery.original_date_header
            and outcome.cause
            and outcome.state is not DeliveryState.UNKNOWN
            and not job.payload_spec
        ):
            reason = f"An earlier attempt may have gone out, and it could not be repeated: {outcome.reason}"
            outcome = structs.replace(outcome, state=DeliveryState.UNKNOWN, reason=reason)
        job.set_state(JobState.FINISHED)
        self._committer.record_outcome(delivery, outcome)
        self._finished_count += 1
        self._remove_job(job)
        level = logging.DEBUG if outcome.state is DeliveryState.SENT else logging.INFO
        if log.isEnabledFor(level):
            log_fields = {
                "key": delivery.key.hex(),
                "tenant": job.render_context.tenant_id,
                "relay": self.relay_name,
                "reason": outcome.reason,
            }
            log.log(level, "delivery %s", outcome.state, extra=log_fields)

    def _remove_job(self, job: SendJob) -> None:
        self._jobs.remove(job)
        if not self._jobs:
            self._request_sync()

    def _sample_finish_rate(self) -> None:
        """Update the estimate of jobs finished per second. It rises at once, and decays over about a second."""
        now = monotonic()
        if (elapsed_seconds := now - self._rate_sampled_at) > _MIN_RATE_SAMPLE_SECONDS:
            sampled_rate = self._finished_count / elapsed_seconds
            smoothed_rate = self._finish_rate + (sampled_rate - self._finish_rate) * min(1.0, elapsed_seconds)
            self._finish_rate = max(sampled_rate, smoothed_rate)
            self._finished_count, self._rate_sampled_at = 0, now


def _can_retry_with_links(job: SendJob, result: SendResult) -> bool:
    is_too_large = result.unsupported_cause is UnsentCause.SIZE or result.is_size_rejection
    return is_too_large and job.can_link_files and isinstance(job.message, MimeMessage) and job.message.has_attachments
