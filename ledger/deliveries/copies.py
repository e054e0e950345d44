"""Copies that an operator requests. A copy is an additional delivery in the original's run, with its own key."""

from collections import Counter

from sqlalchemy import insert, update

from core.addresses import get_comparison_key
from core.routes import get_destination_name
from ledger.db.connection import Transaction
from ledger.deliveries.queries import Delivery, list_run_deliveries
from ledger.deliveries.transitions import StateTransition, apply_transitions
from ledger.identifiers import compute_business_key, compute_search_hash, get_delivery_id_range
from ledger.models import ACCEPTED_DELIVERY_STATES, DeliveryState
from ledger.runs.destination_counts import add_destination_counts
from ledger.runs.store import get_runs_by_id
from ledger.subscribers.directory import enqueue_deliveries_for_indexing
from ledger.tables import deliveries, runs

_SENT_OR_PENDING_STATES = (*ACCEPTED_DELIVERY_STATES, DeliveryState.UNKNOWN, DeliveryState.QUEUED)


def insert_delivery_copy(transaction: Transaction, original: Delivery, address: str, action_id: int) -> bytes:
    """Queue a copy of `original` for `address`, and return its key. The caller has locked the run.

    Copies are numbered across all recipients of a subscriber, so the number alone makes the key unique.
    """
    siblings = list_run_deliveries(transaction, original.run_id, subscriber=original.subscriber)
    copy_number = 1 + max(delivery.copy for delivery in siblings)
    run = get_runs_by_id(transaction, [original.run_id])[original.run_id]
    key = compute_business_key(run.tenant, original.subscriber, run.period, run.report, run.edition, copy_number)
    delivery_id = get_delivery_id_range(run.id)["first"] + run.audience
    # Insert it as `skipped` and then queue it, so that `apply_transitions` updates the history, the run and the queue.
    transaction.execute(
        insert(deliveries),
        id=delivery_id,
        key=key,
        copy=copy_number,
        state=DeliveryState.SKIPPED,
        address=address,
        address_hash=compute_search_hash(address),
        subscriber=original.subscriber,
        subscriber_hash=compute_search_hash(original.subscriber),
        owners=original.owners,
        fields=original.fields,
        row_count=original.row_count,
        template=original.template,
        route=original.route,
    )
    transaction.execute(
        update(runs).filter_by(id=run.id).values(audience=runs.c.audience + 1, skipped=runs.c.skipped + 1)
    )
    if original.route and get_destination_name(original.route):
        add_destination_counts(transaction, {(run.id, original.route): Counter([DeliveryState.SKIPPED])})
    transition = StateTransition(
        delivery_id, DeliveryState.SKIPPED, DeliveryState.QUEUED, reason="A copy was asked for."
    )
    apply_transitions(transaction, [transition], action_id)
    enqueue_deliveries_for_indexing(transaction, [delivery_id])
    return key


def list_recipient_deliveries(transaction: Transaction, run_id: int, delivery: Delivery) -> list[Delivery]:
    """Return the original delivery that the recipient of `delivery` has in a run, followed by its copies in order.

    The run may be another edition, in which the same address has another route.
    """
    siblings = list_run_deliveries(transaction, run_id, subscriber=delivery.subscriber)
    route = delivery.route
    if run_id != delivery.run_id and not get_destination_name(route):
        address_key = get_comparison_key(delivery.address)
        same_addresses = [
            sibling
            for sibling in siblings
            if not get_destination_name(sibling.route) and get_comparison_key(sibling.address) == address_key
        ]
        if same_addresses:
            route = same_addresses[0].route
        elif route is not None:  # only a subscriber's single address can change and still be the same recipient
            return []
    return sorted((sibling for sibling in siblings if sibling.route == route), key=lambda sibling: sibling.copy)


def has_later_copy(transaction: Transaction, delivery: Delivery) -> bool:
    """Return True if a later copy is queued or may have been sent, so that sending `delivery` would duplicate it."""
    return any(
        other.copy > delivery.copy and other.state in _SENT_OR_PENDING_STATES
        for other in list_recipient_deliveries(transaction, delivery.run_id, delivery)
    )
