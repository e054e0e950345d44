"""Unit tests of the adaptive throttle. All times are passed in."""

import pytest

from delivery.policies.throttle import LIMIT_EXPIRY_SECONDS, MAX_THROTTLES_PER_DELIVERY, MIN_RATE, AdaptiveThrottle


@pytest.fixture
def throttle():
    """A throttle that was limited at time 10, after 20 successes in the preceding second."""
    throttle = AdaptiveThrottle()
    for success_time in [5.0] * 100 + [9.5] * 20:
        throttle.record_success(success_time)
    assert throttle.reduce_rate(1, now=10.0)
    return throttle


def test_there_is_no_limit_until_the_relay_throttles():
    throttle = AdaptiveThrottle()
    assert [throttle.try_acquire(0.0) for _ in range(3)] == [0, 0, 0]
    assert throttle.rate_limit is None


def test_first_limit_is_a_fraction_of_the_rate_in_the_last_second(throttle):
    assert throttle.rate_limit == pytest.approx(12)


def test_permits_are_spaced_by_the_limit(throttle):
    assert throttle.try_acquire(10.0) == 0
    assert throttle.try_acquire(10.05) == pytest.approx(1 / 12 - 0.05)
    assert throttle.try_acquire(10.1) == 0


def test_limit_decreases_at_most_once_per_second(throttle):
    throttle.reduce_rate(2, now=10.9)
    assert throttle.rate_limit == pytest.approx(12)
    throttle.reduce_rate(3, now=11.0)
    assert throttle.rate_limit < 12


def test_each_success_raises_the_limit(throttle):
    for _ in range(5):
        throttle.record_success(11.0)
    assert throttle.rate_limit == pytest.approx(13)


def test_limit_expires_when_the_relay_stops_throttling(throttle):
    throttle.record_success(10.0 + LIMIT_EXPIRY_SECONDS)
    assert throttle.rate_limit is not None
    throttle.record_success(10.1 + LIMIT_EXPIRY_SECONDS)
    assert throttle.rate_limit is None


def test_reduce_rate_fails_at_the_minimum_rate(throttle):
    results = [throttle.reduce_rate(second, now=second) for second in range(11, 30)]
    assert results[0] and not results[-1]
    assert throttle.rate_limit == MIN_RATE


def test_reduce_rate_fails_for_a_delivery_that_is_always_throttled(throttle):
    *earlier_results, last_result = (throttle.reduce_rate(2, now=10.0) for _ in range(MAX_THROTTLES_PER_DELIVERY))
    assert all(earlier_results) and not last_result
    assert throttle.reduce_rate(3, now=10.0)
