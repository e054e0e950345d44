"""Helpers that call the ledger's statements one at a time, as schedulers, workers and operators do."""

import asyncio
from collections import Counter
from datetime import timedelta
from itertools import count

from sqlalchemy import select

from ledger import tables
from ledger.admin.audit_log import Actor, insert_audit_entry
from ledger.deliveries.queries import get_delivery_histories, list_run_deliveries
from ledger.deliveries.transitions import StateTransition, apply_transitions
from ledger.identifiers import compute_business_key, compute_search_hash, get_delivery_id_range
from ledger.models import DeliveryState, Intent, Outcome, RunState, UnsentCause
from ledger.queue.claims import (
    ClaimUpdate,
    FinalizationPolicy,
    archive_finished_claims,
    claim_deliveries,
    write_claim_updates,
)
from ledger.queue.ranges import activate_deferred_ranges, dequeue_ranges
from ledger.queue.workers import insert_worker, reap_expired_workers, record_late_outcome, renew_worker_lease
from ledger.runs.cancellation import cancel_queued_deliveries, mark_run_cancelled, reopen_cancelled_run
from ledger.runs.leases import (
    STAGED_DELIVERY_COLUMNS,
    RunPublication,
    insert_staged_rows,
    lease_next_runs,
    publish_staged_runs,
    require_run_leases,
)
from ledger.runs.store import NewRun, fetch_runs, insert_runs

SHORT_LEASE = timedelta(milliseconds=1)  # below the uptime of a new database server, so that reaping does not wait
LONG_LEASE = timedelta(hours=1)
DEFAULT_ADDRESS = "a@b.test"
_RELAY = "default"
_unique_numbers = count(1)


def create_leased_run(ledger, tenant="acme", ordering_key=None):
    def insert_and_lease_run(transaction):
        new_run = NewRun(
            report="report",
            tenant=tenant,
            period=f"p{next(_unique_numbers)}",
            edition=1,
            start=transaction.now,
            end=transaction.now,
            start_date=None,
            end_date=None,
            due=transaction.now,
            timezone="UTC",
            state=RunState.WAITING,
            reason=None,
            ordering_key=ordering_key,
        )
        insert_runs(transaction, [new_run])
        return lease_next_runs(transaction, [new_run.report], LONG_LEASE, include_failed=True)[0]

    return ledger.write(insert_and_lease_run)


def stage_queued_deliveries(transaction, run, delivery_count, address=DEFAULT_ADDRESS):
    """Stage deliveries for the subscribers "0", "1", and so on, all with the same `address`."""

    def build_row(index):
        subscriber = str(index)
        values = {
            "id": get_delivery_id_range(run.id)["first"] + index,
            "key": compute_business_key(run.tenant, subscriber, run.period, run.report, run.edition),
            "subscriber": subscriber,
            "subscriber_hash": compute_search_hash(subscriber),
            "address": address,
            "address_hash": compute_search_hash(address),
            "owners": "[]",
            "fields": b"",
            "row_count": 0,
            "template": "v",
            "state": "queued",
        }
        return tuple(map(values.get, STAGED_DELIVERY_COLUMNS))

    require_run_leases(transaction, [run], LONG_LEASE)
    insert_staged_rows(transaction, [], [build_row(index) for index in range(delivery_count)])


def publish_staged_run(transaction, run, delivery_count, send_times=()):
    require_run_leases(transaction, [run], LONG_LEASE)
    publication = RunPublication(
        run=run,
        edition=b"",
        template_version="v",
        template_files={},
        relay=_RELAY,
        counts=Counter({DeliveryState.QUEUED: delivery_count}),
        row_count=0,
        read_seconds=0,
        note=None,
        send_times=send_times,
    )
    return publish_staged_runs(transaction, [publication])[0]


def create_frozen_run(ledger, delivery_count, tenant="acme", ordering_key=None, address=DEFAULT_ADDRESS):
    run = create_leased_run(ledger, tenant, ordering_key)
    ledger.write(stage_queued_deliveries, run, delivery_count, address)
    return ledger.write(publish_staged_run, run, delivery_count)


class FakeWorker:
    """A registered worker that performs each step of the send protocol on request, and sends no mail."""

    def __init__(self, ledger, policy=None):
        self.ledger, self.policy = ledger, policy or FinalizationPolicy()
        self.id = ledger.write(insert_worker, f"worker-{next(_unique_numbers)}", LONG_LEASE, self.policy)

    def claim_in_transaction(self, transaction, limit):
        renew_worker_lease(transaction, self.id, LONG_LEASE)
        activate_deferred_ranges(transaction)
        ranges = dequeue_ranges(transaction, _RELAY, limit)
        return claim_deliveries(transaction, self.id, next(_unique_numbers), _RELAY, ranges)

    def claim_deliveries(self, limit=1):
        return self.ledger.write(self.claim_in_transaction, limit)

    def record_intent(self, delivery):
        """Return True if the worker still holds the claim, so that the intent was written."""
        return self._update_claim(delivery, intent=Intent(date_header=self.ledger.get_current_time(), body_hash="hash"))

    def record_outcome(self, delivery, state):
        """Record an outcome as a real worker does: on the claim or, if that has been lost, as a late outcome."""
        outcome = Outcome(
            state=state,
            occurred_at=self.ledger.get_current_time(),
            reason="reply",
            retry_budget_used=delivery.retry_budget_used + 1,
            cause=UnsentCause.ATTEMPTS_EXHAUSTED if state is DeliveryState.FAILED else None,
        )
        if not self._update_claim(delivery, outcome=outcome):
            self.ledger.write(record_late_outcome, self.id, delivery.id, outcome)

    def archive_claims(self, *deliveries):
        self.ledger.write(archive_finished_claims, self.id, [delivery.id for delivery in deliveries], self.policy)

    def expire_lease(self):
        self.ledger.write(renew_worker_lease, self.id, -LONG_LEASE)

    def _update_claim(self, delivery, *, intent=None, outcome=None):
        claim_update = ClaimUpdate(delivery.id, delivery.batch_number, intent=intent, outcome=outcome)
        return delivery.id in asyncio.run(write_claim_updates(self.ledger, self.id, [claim_update]))


def reap_workers(transaction, policy=None):
    return reap_expired_workers(transaction, SHORT_LEASE, policy or FinalizationPolicy())


def record_test_action(transaction):
    return insert_audit_entry(transaction, Actor("test"), "test", "")


def cancel_run(ledger, run):
    ledger.write(
        lambda transaction: mark_run_cancelled(transaction, run.id, "Cancelled.", record_test_action(transaction))
    )
    cancel_queued_deliveries(ledger, run.id)


def requeue_as_operator(transaction, planned_deliveries):
    """Requeue deliveries as a replay does, guarded by the state and version that they had when it was planned."""
    transitions = [
        StateTransition(
            delivery.id, delivery.state, DeliveryState.QUEUED, version=delivery.version, retry_budget_used=0
        )
        for delivery in planned_deliveries
    ]
    for run_id in {delivery.run_id for delivery in planned_deliveries}:
        reopen_cancelled_run(transaction, run_id, record_test_action(transaction))
    return apply_transitions(transaction, transitions, record_test_action(transaction))


def get_displayed_states(ledger, run):
    return [delivery.display_state for delivery in ledger.read(list_run_deliveries, run.id)]


def assert_ledger_invariants(transaction):
    """Assert the invariants that hold between any two transactions."""
    ranges = transaction.execute(select(tables.queue.c.first, tables.queue.c.last)).all()
    for run in fetch_runs(transaction):
        deliveries = list_run_deliveries(transaction, run.id) if run.frozen_at else []
        histories = get_delivery_histories(transaction, (delivery.id for delivery in deliveries))
        assert Counter(delivery.state for delivery in deliveries) == Counter(run.counts)
        if run.state is not RunState.CANCELLED:
            assert (run.state is RunState.SENDING) == (DeliveryState.QUEUED in run.counts)
        for delivery in deliveries:
            if delivery.state is DeliveryState.QUEUED:
                has_range = any(first <= delivery.id <= last for first, last in ranges)
                assert delivery.claimed or has_range, f"queued delivery {delivery.id} has neither a claim nor a range"
            else:
                assert not delivery.claimed
            assert [entry.version for entry in histories[delivery.id]] == list(range(1, delivery.version + 1))
