"""Unit tests of the retry policy."""

from datetime import timedelta

from hypothesis import given
from hypothesis import strategies as st

from config.settings import DeliverySettings
from delivery.policies.retry import compute_backoff


@given(st.integers(1, 5000), st.floats(0, 1))
def test_backoff_doubles_with_jitter_up_to_the_cap(attempt_count, jitter):
    settings = DeliverySettings()
    base_delay = timedelta(minutes=min(240, 2 ** min(attempt_count - 1, 10)))
    delay = compute_backoff(attempt_count, settings, jitter)
    assert base_delay - timedelta(milliseconds=1) <= delay <= base_delay * 1.2501
    assert compute_backoff(attempt_count, settings, 1) > compute_backoff(attempt_count, settings, 0)
