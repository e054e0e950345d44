"""Random interleavings of workers, lease expiries and operators, checked against a model of what the relay accepted."""

from collections import Counter

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from ledger import tables
from ledger.deliveries.queries import list_run_deliveries
from ledger.deliveries.transitions import StateTransition, apply_transitions
from ledger.models import DeliveryState
from ledger.queue.claims import release_claims
from ledger.queue.workers import WorkerLeaseExpiredError
from tests.ledger.helpers import (
    FakeWorker,
    assert_ledger_invariants,
    cancel_run,
    create_frozen_run,
    reap_workers,
    record_test_action,
    requeue_as_operator,
)

list_indexes = st.integers(0, 20)  # used modulo the length of a list
worker_indexes = st.integers(0, 1)


def pop_item(items, index):
    return items.pop(index % len(items))


def delete_all_rows(transaction):
    for table in tables.metadata.sorted_tables:
        if table not in (tables.identity, tables.commit_counters):  # without them, the ledger would be held
            transaction.execute(table.delete())


def apply_operator_transition(transaction, transition):
    apply_transitions(transaction, [transition], record_test_action(transaction))


class SendProtocolMachine(RuleBasedStateMachine):
    def __init__(self, ledger):
        super().__init__()
        ledger.write(delete_all_rows)
        self.ledger, self.run = ledger, create_frozen_run(ledger, 4)
        self.workers = [FakeWorker(ledger), FakeWorker(ledger)]
        self.claimed, self.awaiting_reply, self.awaiting_archive, self.replay_plans = [], [], [], []
        self.accepted_counts = Counter()  # by delivery id

    def list_deliveries(self, *states):
        return self.ledger.read(list_run_deliveries, self.run.id, states or None)

    @rule(worker_index=worker_indexes, limit=st.integers(1, 3))
    def claim_deliveries(self, worker_index, limit):
        worker = self.workers[worker_index]
        try:
            self.claimed += [(worker, delivery) for delivery in worker.claim_deliveries(limit)]
        except WorkerLeaseExpiredError:
            self.workers[worker_index] = FakeWorker(self.ledger)

    @precondition(lambda self: self.claimed)
    @rule(index=list_indexes, is_accepted=st.booleans())
    def send_message(self, index, is_accepted):
        worker, delivery = pop_item(self.claimed, index)
        if worker.record_intent(delivery):
            self.accepted_counts[delivery.id] += is_accepted
            self.awaiting_reply.append((worker, delivery, is_accepted))

    @precondition(lambda self: self.claimed)
    @rule(index=list_indexes)
    def release_claim(self, index):
        worker, delivery = pop_item(self.claimed, index)
        self.ledger.write(release_claims, worker.id, [delivery])

    @precondition(lambda self: self.awaiting_reply)
    @rule(
        index=list_indexes,
        rejected_state=st.sampled_from([DeliveryState.QUEUED, DeliveryState.FAILED]),
        is_reply_lost=st.booleans(),
    )
    def record_reply(self, index, rejected_state, is_reply_lost):
        worker, delivery, is_accepted = pop_item(self.awaiting_reply, index)
        replied_state = DeliveryState.SENT if is_accepted else rejected_state
        worker.record_outcome(delivery, DeliveryState.UNKNOWN if is_reply_lost else replied_state)
        self.awaiting_archive.append((worker, delivery))

    @precondition(lambda self: self.awaiting_archive)
    @rule(index=list_indexes)
    def archive_claim(self, index):
        worker, delivery = pop_item(self.awaiting_archive, index)
        worker.archive_claims(delivery)

    @rule(worker_index=worker_indexes)
    def reap_running_worker(self, worker_index):
        """The reaped worker remains in the lists of pending steps, so it continues to write."""
        self.workers[worker_index].expire_lease()
        self.ledger.write(reap_workers)
        self.workers[worker_index] = FakeWorker(self.ledger)

    @rule()
    def cancel_run(self):
        cancel_run(self.ledger, self.run)

    @rule()
    def plan_replay(self):
        self.replay_plans.append(self.list_deliveries(DeliveryState.FAILED, DeliveryState.CANCELLED))

    @precondition(lambda self: self.replay_plans)
    @rule(index=list_indexes)
    def apply_replay(self, index):
        self.ledger.write(requeue_as_operator, self.replay_plans[index % len(self.replay_plans)])

    @rule()
    def resolve_unknowns_correctly(self):
        for delivery in self.list_deliveries(DeliveryState.UNKNOWN):
            state = DeliveryState.SENT if self.accepted_counts[delivery.id] else DeliveryState.QUEUED
            self.ledger.write(apply_operator_transition, StateTransition(delivery.id, delivery.state, state))

    @invariant()
    def assert_no_duplicate_or_loss(self):
        self.ledger.read(assert_ledger_invariants)
        for delivery in self.list_deliveries():
            accepted_count = self.accepted_counts[delivery.id]
            assert accepted_count <= 1
            if not delivery.claimed and delivery.state is not DeliveryState.UNKNOWN:
                assert accepted_count == (delivery.state is DeliveryState.SENT)


@pytest.mark.slow
def test_no_interleaving_duplicates_or_loses_a_delivery(ledger):
    run_state_machine_as_test(
        lambda: SendProtocolMachine(ledger), settings=settings(max_examples=25, stateful_step_count=40)
    )
