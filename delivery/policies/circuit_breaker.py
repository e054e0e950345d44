"""The circuit breaker, which tells an outage from one delivery's failure by the results of the deliveries around it."""

from collections.abc import Collection, Set
from dataclasses import dataclass
from datetime import timedelta
from math import inf

from delivery.transports.base import SendResult, SendStatus
from ledger.identifiers import get_run_id
from ledger.queue.outages import OUTAGE_ALL_TENANTS

CONSECUTIVE_FAILURE_THRESHOLD = 3
REJECTION_THRESHOLD = 10
# Greylisting defers every mail, but only for minutes. With the default backoff, this attempt comes after 15.
FIRST_ATTEMPT_AFTER_GREYLISTING = 5
_MAX_FAILURE_COUNT = 10
_MAX_TRACKED_RUN_COUNT = 10_000
_MAX_ISOLATED_ID_COUNT = 10_000


@dataclass(frozen=True)
class BreakerTrip:
    tenants: frozenset[str]  # whose mail stops; it includes OUTAGE_ALL_TENANTS if the whole relay is out
    reason: str
    retry_after: timedelta | None = None  # how long the relay asks to be sent nothing, not even a probe


@dataclass(frozen=True)
class _Failure:
    delivery_id: int
    tenant: str
    failed_at: float


@dataclass(frozen=True)
class Refusal:
    """A failure that was charged to a delivery, although the relay may have been its cause."""

    delivery_id: int
    tenant: str
    failed_at: float
    is_permanent: bool
    was_refunded: bool  # it was refunded before, so it cannot trip the breaker: a list of bad addresses must finish


class CircuitBreaker:
    """Tracks the results of one worker on one relay. The caller passes all times, from one monotonic clock.

    It ignores the wording of refusals. It counts them for the relay, and also for each run, because the successes of
    other tenants would hide a relay that refuses one run's sender or content.
    """

    def __init__(self) -> None:
        self._failures: list[_Failure] = []
        self._isolated_failure_times: dict[int, float] = {}  # by delivery id
        self._success_times_by_tenant: dict[str, float] = {}
        # The refusals since the relay's last success, and since each run's. The inner keys are delivery ids.
        self._relay_refusals: dict[int, Refusal] = {}
        self._refusals_by_run: dict[int, dict[int, Refusal]] = {}

    def record_success(self, run_id: int, tenant: str, started_at: float) -> list[int]:
        """Record an accepted message. It clears only the failures from before `started_at`, when its attempt began.

        Return the deliveries to refund: the relay works now, so a rejection among those gets one more attempt.
        """
        self._success_times_by_tenant[tenant] = started_at
        if self._failures:
            if len(self._isolated_failure_times) > _MAX_ISOLATED_ID_COUNT:
                self._isolated_failure_times.clear()
            self._isolated_failure_times |= {
                failure.delivery_id: failure.failed_at for failure in self._failures if failure.failed_at < started_at
            }
            self._failures = [failure for failure in self._failures if failure.failed_at >= started_at]
        if not (self._relay_refusals or run_id in self._refusals_by_run):
            return []
        run_refusals = self._refusals_by_run.get(run_id, {})
        cleared_refusals = [
            refusal for refusal in (self._relay_refusals | run_refusals).values() if refusal.failed_at < started_at
        ]
        for refusal in cleared_refusals:
            self._relay_refusals.pop(refusal.delivery_id, None)
            if refusal.delivery_id in run_refusals:
                self._remove_run_refusal(refusal.delivery_id)
        return [
            refusal.delivery_id for refusal in cleared_refusals if refusal.is_permanent and not refusal.was_refunded
        ]

    def record_failure(self, delivery_id: int, tenant: str, reason: str, now: float) -> BreakerTrip | None:
        """Record an apparent failure of the relay or the account that a new connection did not fix.

        Return a trip from the `CONSECUTIVE_FAILURE_THRESHOLD`th consecutive failure on.
        """
        self._failures.append(_Failure(delivery_id=delivery_id, tenant=tenant, failed_at=now))
        if len(self._failures) < CONSECUTIVE_FAILURE_THRESHOLD:
            return None
        del self._failures[:-_MAX_FAILURE_COUNT]
        self._isolated_failure_times.clear()
        return _build_trip({failure.tenant for failure in self._failures}, reason)

    def record_refusal(self, refusal: Refusal, reason: str) -> BreakerTrip | None:
        """Return a trip once `REJECTION_THRESHOLD` deliveries of the relay, or of one run, are refused in a row."""
        if len(self._refusals_by_run) > _MAX_TRACKED_RUN_COUNT:
            del self._refusals_by_run[next(iter(self._refusals_by_run))]
        run_refusals = self._refusals_by_run.setdefault(get_run_id(refusal.delivery_id), {})
        self._relay_refusals[refusal.delivery_id] = refusal
        # A run's count includes a delivery that was refunded after another run's success, and is refused again.
        run_refusals.setdefault(refusal.delivery_id, refusal)
        if refusal.was_refunded:
            return None
        for refusals in (self._relay_refusals, run_refusals):
            tenants = [other.tenant for other in refusals.values() if not other.was_refunded]
            if len(tenants) >= REJECTION_THRESHOLD:
                return _build_trip(tenants, reason)
        return None

    def has_failed_in_isolation(self, delivery_id: int) -> bool:
        """Return whether the delivery has failed before, and the relay then accepted another message."""
        return delivery_id in self._isolated_failure_times

    def has_failed_within_tenant(self, delivery_id: int, tenant: str) -> bool:
        """Return whether the delivery has failed before, and the relay then accepted a message of the same tenant."""
        failed_at = self._isolated_failure_times.get(delivery_id, inf)
        return failed_at < self._success_times_by_tenant.get(tenant, -inf)

    def has_failed_since_last_success(self, delivery_id: int) -> bool:
        return any(failure.delivery_id == delivery_id for failure in self._failures)

    def pop_misattributed_ids(self, outage_tenants: Set[str]) -> list[int]:
        """Return, once only, the deliveries whose refusal an outage of `outage_tenants` explains."""
        delivery_ids = [
            delivery_id
            for refusals in self._refusals_by_run.values()
            for delivery_id, refusal in refusals.items()
            if is_tenant_in_outage(refusal.tenant, outage_tenants)
        ]
        for delivery_id in delivery_ids:
            self._relay_refusals.pop(delivery_id, None)
            self._remove_run_refusal(delivery_id)
        return delivery_ids

    def clear_failures(self) -> None:
        """Close the breaker, after a successful probe."""
        self._failures.clear()

    def _remove_run_refusal(self, delivery_id: int) -> None:
        run_id = get_run_id(delivery_id)
        run_refusals = self._refusals_by_run.get(run_id, {})
        run_refusals.pop(delivery_id, None)
        if not run_refusals:
            self._refusals_by_run.pop(run_id, None)


def can_be_relay_fault(result: SendResult, *, attempt_count: int, max_attempts: int) -> bool:
    """Return whether `result` may be a symptom of an outage. `attempt_count` includes this attempt."""
    if result.is_recipient_at_fault:
        return False
    if result.status is SendStatus.DEFERRED and result.is_message_specific:
        return attempt_count >= min(FIRST_ATTEMPT_AFTER_GREYLISTING, max_attempts)
    return True


def is_tenant_in_outage(tenant: str, outage_tenants: Set[str]) -> bool:
    return tenant in outage_tenants or OUTAGE_ALL_TENANTS in outage_tenants


def _build_trip(failed_tenants: Collection[str], reason: str) -> BreakerTrip:
    # The relay may object only to one tenant's sender address, so the others continue until a second tenant fails.
    tenants = frozenset(failed_tenants)
    return BreakerTrip(tenants=tenants | {OUTAGE_ALL_TENANTS} if len(tenants) > 1 else tenants, reason=reason)
