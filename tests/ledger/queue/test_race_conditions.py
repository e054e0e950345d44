"""Two real connections that compete for the same delivery, in both orders."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from sqlalchemy import event, text

from ledger.deliveries.queries import get_delivery_histories, list_run_deliveries, select_deliveries_by_recipient
from ledger.deliveries.transitions import StateTransition, apply_transitions
from ledger.models import DeliveryState
from ledger.queue.claims import FinalizationPolicy, archive_finished_claims, revoke_claims
from ledger.queue.workers import renew_worker_lease
from ledger.runs.cancellation import cancel_queued_deliveries, select_runs_pending_cancellation
from ledger.runs.leases import RunLeaseLostError, delete_staged_rows, lease_next_runs
from tests.ledger.helpers import (
    DEFAULT_ADDRESS,
    LONG_LEASE,
    FakeWorker,
    assert_ledger_invariants,
    cancel_run,
    create_frozen_run,
    create_leased_run,
    get_displayed_states,
    publish_staged_run,
    reap_workers,
    requeue_as_operator,
    stage_queued_deliveries,
)
from tests.support.project import wait_until

COMMIT_TIMEOUT_SECONDS = 60
COUNT_LOCK_WAITS = text(
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
)


def run_overlapped(ledger, first_operation, second_function):
    """Call `second_function` while the transaction of `first_operation` is uncommitted. Return both results."""
    first_executed, second_connected, commit_allowed = Event(), Event(), Event()

    def execute_and_delay_commit(transaction):
        result = first_operation(transaction)
        first_executed.set()
        commit_allowed.wait(COMMIT_TIMEOUT_SECONDS)
        return result

    def is_second_blocked():
        if ledger.dialect.has_single_writer:  # its write cannot begin before the first transaction commits
            return second_connected.is_set()
        return ledger.read(lambda transaction: transaction.execute(COUNT_LOCK_WAITS).scalar()) > 0

    with ThreadPoolExecutor() as executor:
        first_future = executor.submit(ledger.write, execute_and_delay_commit)
        wait_until(lambda: first_executed.is_set() or first_future.done())
        event.listen(ledger.dialect.engine, "checkout", lambda *_: second_connected.set())
        second_future = executor.submit(second_function)
        wait_until(lambda: second_future.done() or is_second_blocked())
        commit_allowed.set()
        results = first_future.result(), second_future.result()
    ledger.read(assert_ledger_invariants)
    return results


def create_expired_claim_with_intent(ledger, policy=None):
    run, worker = create_frozen_run(ledger, 1), FakeWorker(ledger, policy)
    [delivery] = worker.claim_deliveries()
    assert worker.record_intent(delivery)
    worker.expire_lease()
    return run, worker, delivery


def create_failed_delivery(ledger):
    run, worker = create_frozen_run(ledger, 1), FakeWorker(ledger)
    [delivery] = worker.claim_deliveries()
    worker.record_outcome(delivery, DeliveryState.FAILED)
    worker.archive_claims(delivery)
    return run, worker, ledger.read(list_run_deliveries, run.id)


def test_outcome_before_reaping_is_kept(ledger):
    run, worker, delivery = create_expired_claim_with_intent(ledger)
    worker.record_outcome(delivery, DeliveryState.SENT)
    assert ledger.write(reap_workers) == [worker.id]
    assert get_displayed_states(ledger, run) == ["sent"]


def test_outcome_during_reaping_resolves_unknown(ledger):
    _, worker, delivery = create_expired_claim_with_intent(ledger)
    run_overlapped(ledger, reap_workers, lambda: worker.record_outcome(delivery, DeliveryState.SENT))
    history = ledger.read(get_delivery_histories, [delivery.id])[delivery.id]
    assert [entry.state for entry in history] == ["unknown", "sent"]


def test_intent_during_reaping_is_rejected(ledger):
    run, worker = create_frozen_run(ledger, 1), FakeWorker(ledger)
    [delivery] = worker.claim_deliveries()
    worker.expire_lease()
    assert run_overlapped(ledger, reap_workers, lambda: worker.record_intent(delivery)) == ([worker.id], False)
    assert get_displayed_states(ledger, run) == ["queued"]


def test_lease_renewal_before_reaping_keeps_claims(ledger):
    run, worker, _ = create_expired_claim_with_intent(ledger)
    results = run_overlapped(
        ledger,
        lambda transaction: renew_worker_lease(transaction, worker.id, LONG_LEASE),
        lambda: ledger.write(reap_workers),
    )
    assert results == (None, [])
    assert get_displayed_states(ledger, run) == ["sending"]


def test_late_outcome_revokes_resend_claimed_after_reply_timeout(ledger):
    policy = FinalizationPolicy(resend_unknown_reports=frozenset({"report"}))
    run, reaped_worker, delivery = create_expired_claim_with_intent(ledger, policy)
    ledger.write(reap_workers, policy)
    other_worker = FakeWorker(ledger)
    assert get_displayed_states(ledger, run) == ["queued"]
    assert other_worker.claim_deliveries() == []

    ledger.clock_shift = policy.reply_timeout
    [resend] = other_worker.claim_deliveries()
    reaped_worker.record_outcome(delivery, DeliveryState.SENT)
    assert not other_worker.record_intent(resend)
    assert get_displayed_states(ledger, run) == ["sent"]


def test_late_outcome_does_not_resolve_attempt_of_another_worker(ledger):
    run, reaped_worker = create_frozen_run(ledger, 1), FakeWorker(ledger)
    [delivery] = reaped_worker.claim_deliveries()
    reaped_worker.expire_lease()
    ledger.write(reap_workers)
    other_worker = FakeWorker(ledger)
    other_worker.record_intent(*other_worker.claim_deliveries())
    other_worker.expire_lease()
    ledger.write(reap_workers)
    reaped_worker.record_outcome(delivery, DeliveryState.QUEUED)
    assert get_displayed_states(ledger, run) == ["unknown"]


def test_cancellation_during_claim_revokes_claim(ledger):
    run, worker = create_frozen_run(ledger, 2), FakeWorker(ledger)
    [delivery], _ = run_overlapped(
        ledger, lambda transaction: worker.claim_in_transaction(transaction, 1), lambda: cancel_run(ledger, run)
    )
    assert not worker.record_intent(delivery)
    assert get_displayed_states(ledger, run) == ["cancelled"] * 2


def test_claim_during_cancellation_returns_no_delivery(ledger):
    run, worker = create_frozen_run(ledger, 1), FakeWorker(ledger)
    [delivery] = ledger.read(list_run_deliveries, run.id)

    def cancel_delivery(transaction):
        revoke_claims(transaction, [delivery.id])
        apply_transitions(transaction, [StateTransition(delivery.id, DeliveryState.QUEUED, DeliveryState.CANCELLED)])

    assert run_overlapped(ledger, cancel_delivery, worker.claim_deliveries) == (None, [])


def test_attempt_with_intent_completes_after_cancellation_but_is_not_retried(ledger):
    run, worker = create_frozen_run(ledger, 2), FakeWorker(ledger)
    accepted, deferred = sorted(worker.claim_deliveries(2), key=lambda delivery: delivery.id)
    assert worker.record_intent(accepted) and worker.record_intent(deferred)
    cancel_run(ledger, run)
    worker.record_outcome(accepted, DeliveryState.SENT)
    worker.record_outcome(deferred, DeliveryState.QUEUED)
    worker.archive_claims(accepted, deferred)
    assert worker.claim_deliveries() == []
    assert ledger.read(select_runs_pending_cancellation) == [run.id]
    cancel_queued_deliveries(ledger, run.id)
    assert get_displayed_states(ledger, run) == ["sent", "cancelled"]


@pytest.mark.parametrize("final_state", [DeliveryState.SENT, DeliveryState.FAILED])
def test_stale_replay_plan_has_no_effect_during_or_after_send(ledger, final_state):
    run, worker, planned_deliveries = create_failed_delivery(ledger)
    ledger.write(requeue_as_operator, planned_deliveries)
    [delivery] = worker.claim_deliveries()
    assert ledger.write(requeue_as_operator, planned_deliveries) == []
    worker.record_intent(delivery)
    worker.record_outcome(delivery, final_state)
    _, applied_transitions = run_overlapped(
        ledger,
        lambda transaction: archive_finished_claims(transaction, worker.id, [delivery.id], FinalizationPolicy()),
        lambda: ledger.write(requeue_as_operator, planned_deliveries),
    )
    assert applied_transitions == []
    assert get_displayed_states(ledger, run) == [final_state]


def test_delivery_requeued_during_claim_is_claimed_exactly_once(ledger):
    _, worker, planned_deliveries = create_failed_delivery(ledger)
    _, batch = run_overlapped(
        ledger, lambda transaction: requeue_as_operator(transaction, planned_deliveries), worker.claim_deliveries
    )
    assert len(batch + worker.claim_deliveries() + FakeWorker(ledger).claim_deliveries()) == 1


def test_concurrent_workers_claim_disjoint_deliveries(ledger):
    create_frozen_run(ledger, 600)
    first_worker, second_worker = FakeWorker(ledger), FakeWorker(ledger)
    first_batch, second_batch = run_overlapped(
        ledger,
        lambda transaction: first_worker.claim_in_transaction(transaction, 100),
        lambda: second_worker.claim_deliveries(100),
    )
    assert len({delivery.id for delivery in first_batch + second_batch}) == 200


def test_reader_with_lost_lease_cannot_publish_and_its_staged_rows_are_invisible(ledger):
    stale_run = create_leased_run(ledger)
    ledger.write(stage_queued_deliveries, stale_run, 3)
    assert ledger.read(select_deliveries_by_recipient, DEFAULT_ADDRESS) == []
    assert FakeWorker(ledger).claim_deliveries() == []

    ledger.clock_shift = 2 * LONG_LEASE
    [current_run] = ledger.write(lease_next_runs, ["report"], LONG_LEASE, include_failed=True)
    with pytest.raises(RunLeaseLostError, match=f"run {stale_run.id} "):
        ledger.write(publish_staged_run, stale_run, 3)
    ledger.write(delete_staged_rows, current_run.id)
    ledger.write(stage_queued_deliveries, current_run, 2)
    assert get_displayed_states(ledger, ledger.write(publish_staged_run, current_run, 2)) == ["queued"] * 2
