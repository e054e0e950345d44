"""The retry policy: whether a failed attempt is retried, and after what delay."""

import random
from datetime import datetime, timedelta

from config.settings import DeliverySettings
from ledger.models import DeliveryState, Outcome, UnsentCause

MAX_CRASH_COUNT = 3
_MAX_BACKOFF_EXPONENT = 60  # far beyond any cap, and small enough for a float


def compute_backoff(attempt_count: int, settings: DeliverySettings, jitter: float) -> timedelta:
    """Return the delay after `attempt_count` attempts. It doubles up to the cap; `jitter` (0 to 1) adds up to 25%."""
    cap = max(settings.retry_cap, settings.retry_after)
    if not cap:
        return timedelta()
    fraction_of_cap = settings.retry_after / cap * 2.0 ** min(attempt_count - 1, _MAX_BACKOFF_EXPONENT)
    return cap * min(1.0, fraction_of_cap) * (1 + jitter / 4)


def build_failure_outcome(
    reason: str, *, attempt_count: int, is_permanent: bool, settings: DeliverySettings, now: datetime
) -> Outcome:
    """Return the outcome of a failure that counts against the delivery. `attempt_count` includes this attempt."""
    cause, next_attempt_at = None, None
    if is_permanent:
        state, cause = DeliveryState.REJECTED, UnsentCause.REFUSED
    elif attempt_count >= settings.attempts:
        state, cause = DeliveryState.FAILED, UnsentCause.ATTEMPTS_EXHAUSTED
    else:
        state, next_attempt_at = DeliveryState.QUEUED, now + compute_backoff(attempt_count, settings, random.random())
    return Outcome(
        state=state,
        occurred_at=now,
        reason=reason,
        retry_budget_used=attempt_count,
        cause=cause,
        next_attempt_at=next_attempt_at,
    )


def build_crash_outcome(reason: str, *, attempt_count: int, crash_count: int, now: datetime) -> Outcome:
    """Return the outcome of a crash of the render process, which uses no attempt. `crash_count` includes this crash."""
    is_final = crash_count >= MAX_CRASH_COUNT
    return Outcome(
        state=DeliveryState.FAILED if is_final else DeliveryState.QUEUED,
        occurred_at=now,
        reason=f"{reason} That happened {crash_count} times." if is_final else reason,
        retry_budget_used=attempt_count,
        cause=UnsentCause.RENDER_CRASHES if is_final else None,
        crash_count=crash_count,
    )
