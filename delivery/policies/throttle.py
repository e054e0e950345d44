"""The adaptive send rate: multiplicative decrease when the relay throttles, additive increase while it accepts."""

from collections import Counter, deque

# Rates are in messages per second.
MIN_RATE = 0.2
MIN_RATE_ESTIMATE = 4.0
DECREASE_FACTOR = 0.6
INCREASE_PER_SUCCESS = 0.2  # at the limit, this raises the rate by 20% per second
LIMIT_EXPIRY_SECONDS = 60
MAX_THROTTLES_PER_DELIVERY = 25
_RATE_WINDOW_SECONDS = 1
_MAX_SUCCESS_TIME_COUNT = 5000


class AdaptiveThrottle:
    """Limits one worker's rate on one relay. The caller passes all times, from one monotonic clock."""

    def __init__(self) -> None:
        self.rate_limit: float | None = None  # None until the relay throttles
        self._decreased_at = float("-inf")
        self._next_send_at = 0.0
        self._paused_until = 0.0
        self._success_times: deque[float] = deque(maxlen=_MAX_SUCCESS_TIME_COUNT)
        self._throttle_counts: Counter[int] = Counter()

    def try_acquire(self, now: float) -> float:
        """Return 0 and take the permit if a message may start `now`, or else the seconds until one may."""
        if self.rate_limit is None:
            return 0.0
        if now < self._next_send_at:
            return self._next_send_at - now
        self._next_send_at = now + 1 / self.rate_limit
        return 0.0

    def pause_until(self, resume_at: float) -> None:
        """Let no message start before `resume_at`, as the relay has asked."""
        self.rate_limit = self.rate_limit or MIN_RATE_ESTIMATE
        self._next_send_at = self._paused_until = max(self._next_send_at, resume_at)

    def record_success(self, now: float) -> None:
        self._success_times.append(now)
        if self.rate_limit is not None:
            self.rate_limit += INCREASE_PER_SUCCESS
            if now - self._decreased_at > LIMIT_EXPIRY_SECONDS and now >= self._paused_until:
                self.rate_limit = None
                self._throttle_counts.clear()

    def reduce_rate(self, delivery_id: int, now: float) -> bool:
        """Lower the rate after the relay throttled a delivery.

        Return False if a lower rate cannot help: it is at `MIN_RATE`, or this one delivery is throttled every time.
        """
        self._throttle_counts[delivery_id] += 1
        # Decrease once per window, because the messages already in flight will be throttled too.
        if now - self._decreased_at >= _RATE_WINDOW_SECONDS:
            if self.rate_limit == MIN_RATE:
                return False
            recent_success_count = sum(
                now - success_time <= _RATE_WINDOW_SECONDS for success_time in self._success_times
            )
            observed_rate = max(MIN_RATE_ESTIMATE, recent_success_count / _RATE_WINDOW_SECONDS)
            self.rate_limit = max(MIN_RATE, DECREASE_FACTOR * min(self.rate_limit or observed_rate, observed_rate))
            self._decreased_at = now
        return self._throttle_counts[delivery_id] < MAX_THROTTLES_PER_DELIVERY
