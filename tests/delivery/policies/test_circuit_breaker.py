"""Unit tests of the circuit breaker. All times are passed in."""

from delivery.policies.circuit_breaker import REJECTION_THRESHOLD, BreakerTrip, CircuitBreaker, Refusal
from ledger.identifiers import MAX_AUDIENCE_SIZE
from ledger.queue.outages import OUTAGE_ALL_TENANTS

REASON = "unavailable"


def record_failures(breaker, tenants, now=1.0):
    return [breaker.record_failure(delivery_id, tenant, REASON, now) for delivery_id, tenant in enumerate(tenants)]


def record_rejections(breaker, delivery_ids, tenant="acme", *, was_refunded=False):
    refusals = (
        Refusal(delivery_id=delivery_id, tenant=tenant, failed_at=0.5, is_permanent=True, was_refunded=was_refunded)
        for delivery_id in delivery_ids
    )
    return [breaker.record_refusal(refusal, REASON) for refusal in refusals]


def test_third_consecutive_failure_of_one_tenant_trips_only_that_tenant():
    trips = record_failures(CircuitBreaker(), ["acme"] * 3)
    assert trips == [None, None, BreakerTrip(frozenset({"acme"}), REASON)]


def test_failures_of_two_tenants_trip_the_whole_relay():
    *_, trip = record_failures(CircuitBreaker(), ["acme", "beta", "acme"])
    assert trip.tenants == {"acme", "beta", OUTAGE_ALL_TENANTS}


def test_success_that_started_after_the_failures_isolates_them():
    breaker = CircuitBreaker()
    record_failures(breaker, ["acme"] * 2, now=1.0)
    breaker.record_success(0, "acme", started_at=2.0)
    assert breaker.has_failed_in_isolation(0)
    assert not breaker.has_failed_since_last_success(0)
    assert record_failures(breaker, ["acme"] * 2, now=3.0) == [None, None]


def test_success_that_started_before_the_failures_does_not_clear_them():
    breaker = CircuitBreaker()
    record_failures(breaker, ["acme"] * 2, now=1.0)
    breaker.record_success(0, "acme", started_at=0.5)
    assert not breaker.has_failed_in_isolation(0)
    assert breaker.has_failed_since_last_success(0)
    assert breaker.record_failure(2, "acme", REASON, 2.0)


def test_trip_forgets_isolated_failures():
    breaker = CircuitBreaker()
    breaker.record_failure(99, "acme", REASON, 1.0)
    breaker.record_success(0, "acme", started_at=2.0)
    record_failures(breaker, ["acme"] * 3, now=3.0)
    assert not breaker.has_failed_in_isolation(99)


def test_clearing_failures_restarts_the_count():
    breaker = CircuitBreaker()
    record_failures(breaker, ["acme"] * 3)
    breaker.clear_failures()
    assert record_failures(breaker, ["acme"] * 2) == [None, None]


def test_consecutive_rejections_trip_at_the_threshold():
    *earlier_trips, trip = record_rejections(CircuitBreaker(), range(REJECTION_THRESHOLD))
    assert not any(earlier_trips)
    assert trip == BreakerTrip(frozenset({"acme"}), REASON)


def test_repeated_rejections_of_one_delivery_count_once():
    assert not any(record_rejections(CircuitBreaker(), [1] * REJECTION_THRESHOLD))


def test_refunded_rejections_do_not_trip_but_are_refunded_by_an_outage():
    breaker = CircuitBreaker()
    assert not any(record_rejections(breaker, range(REJECTION_THRESHOLD), was_refunded=True))
    assert breaker.pop_misattributed_ids({"acme"}) == list(range(REJECTION_THRESHOLD))


def test_rejections_of_separate_runs_trip_together():
    delivery_ids = [run_id * MAX_AUDIENCE_SIZE for run_id in range(REJECTION_THRESHOLD)]
    assert record_rejections(CircuitBreaker(), delivery_ids)[-1]


def test_successes_of_another_run_do_not_hide_a_refused_run():
    breaker = CircuitBreaker()
    record_rejections(breaker, range(REJECTION_THRESHOLD - 1))
    breaker.record_success(7, "beta", started_at=1.0)
    assert record_rejections(breaker, [99]) == [BreakerTrip(frozenset({"acme"}), REASON)]


def test_success_refunds_each_earlier_rejection_once():
    breaker = CircuitBreaker()
    record_rejections(breaker, [1])
    record_rejections(breaker, [2], was_refunded=True)
    assert breaker.record_success(0, "acme", started_at=0.1) == []
    assert breaker.record_success(0, "acme", started_at=1.0) == [1]
    assert breaker.record_success(0, "acme", started_at=2.0) == []


def test_success_clears_rejections():
    breaker = CircuitBreaker()
    record_rejections(breaker, range(REJECTION_THRESHOLD - 1))
    breaker.record_success(0, "acme", started_at=1.0)
    assert record_rejections(breaker, [99]) == [None]
    assert breaker.pop_misattributed_ids({OUTAGE_ALL_TENANTS}) == [99]


def test_misattributed_ids_are_returned_once_and_only_for_tenants_in_outage():
    breaker = CircuitBreaker()
    record_rejections(breaker, [1, 2], tenant="acme")
    record_rejections(breaker, [3], tenant="beta")
    assert breaker.pop_misattributed_ids({"acme"}) == [1, 2]
    assert breaker.pop_misattributed_ids({"acme"}) == []
    assert breaker.pop_misattributed_ids({OUTAGE_ALL_TENANTS}) == [3]
