"""Resolving an address or a subscriber id to a data subject: all subscriptions and addresses of one person."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

from core.errors import InvalidRequestError
from core.routes import is_third_party_mail
from core.text import format_truncated_list
from ledger.db.connection import Transaction
from ledger.deliveries.queries import Delivery, select_deliveries_by_recipient
from ledger.identifiers import normalize_for_search
from ledger.maintenance.erasure import select_delivery_addresses
from ledger.runs.snapshots import fetch_frozen_editions
from ledger.runs.store import get_runs_by_id
from ledger.subscribers.choices import select_choice_subscriptions
from ledger.subscribers.subscriptions import Subscription
from reports.models.edition import Edition


@dataclass(frozen=True)
class DataSubject:
    subscriptions: frozenset[Subscription]
    addresses: frozenset[str]


def identify_data_subject(
    transaction: Transaction, recipient_query: str, tenant: str | None, report: str | None
) -> DataSubject:
    """Resolve `recipient_query`, an address or a subscriber id.

    Raise `InvalidRequestError` if a subscriber id is unknown or ambiguous, or if `report` is given with an address.
    """
    if "@" not in recipient_query:
        return _identify_by_subscriber_id(transaction, recipient_query, tenant, report)
    if report:
        raise InvalidRequestError(
            "An address is the same person in every report, so --report applies only to a subscriber id."
        )
    subscriptions = _find_subscriptions(transaction, recipient_query, tenant)
    return _expand_data_subject(transaction, subscriptions, [recipient_query], tenant)


def list_subscription_deliveries(transaction: Transaction, subscriptions: Iterable[Subscription]) -> list[Delivery]:
    return [
        delivery
        for subscription in subscriptions
        for delivery in select_deliveries_by_recipient(
            transaction, subscription.subscriber, tenants=[subscription.tenant], reports=[subscription.report]
        )
        if delivery.subscriber == subscription.subscriber
    ]


def list_subject_deliveries(transaction: Transaction, subject: DataSubject, tenant: str | None) -> list[Delivery]:
    """Return the deliveries of the subject's subscriptions, and the subject's Cc and Bcc of other subscribers' mail."""
    third_party_deliveries = (
        delivery
        for address in sorted(subject.addresses)
        for delivery in select_deliveries_by_recipient(transaction, address, tenants=[tenant] if tenant else None)
        if is_third_party_mail(delivery.route)
    )
    deliveries = chain(list_subscription_deliveries(transaction, subject.subscriptions), third_party_deliveries)
    return list({delivery.id: delivery for delivery in deliveries}.values())


def collect_subscriber_names(transaction: Transaction, deliveries: list[Delivery]) -> frozenset[str]:
    """Return the non-empty values of the `name` column in the frozen subscriber fields of `deliveries`.

    A Cc or a Bcc is left out, because its fields describe the subscriber and not its recipient.
    """
    encoded_fields_by_run = defaultdict(list)
    for delivery in deliveries:
        if delivery.fields and not is_third_party_mail(delivery.route):
            encoded_fields_by_run[delivery.run_id].append(delivery.fields)
    names = set()
    for run_id, run_fields in encoded_fields_by_run.items():
        for encoded_edition in fetch_frozen_editions(transaction, [run_id]).values():
            edition = Edition.from_bytes(encoded_edition)
            for encoded_fields in run_fields:
                fields, _ = edition.decode_subscriber_fields(encoded_fields)
                names.add(str(fields.get("name") or "").strip())
    return frozenset(names - {""})


def _identify_by_subscriber_id(
    transaction: Transaction, subscriber_id: str, tenant: str | None, report: str | None
) -> DataSubject:
    matches = {
        subscription
        for subscription in _find_subscriptions(transaction, subscriber_id, tenant)
        if subscription.subscriber == subscriber_id and report in (None, subscription.report)
    }
    if not matches:
        raise InvalidRequestError(f"The ledger has no delivery for a subscriber {subscriber_id!r}. Try their address.")
    if len(tenants := {subscription.tenant for subscription in matches}) > 1:
        raise InvalidRequestError(
            f"The tenants {format_truncated_list(tenants)} each have a subscriber {subscriber_id}. "
            "Choose one with --tenant."
        )
    # The same id can identify different people in different reports, such as employee 42 and seller 42.
    subjects = {_expand_data_subject(transaction, {subscription}, [], tenant) for subscription in matches}
    subjects = {subject for subject in subjects if subject.addresses} or subjects
    if len(subjects) > 1:
        reports = format_truncated_list({subscription.report for subscription in matches})
        raise InvalidRequestError(
            f"The reports {reports} each have a different subscriber {subscriber_id}. Choose one with --report."
        )
    return subjects.pop()


def _expand_data_subject(
    transaction: Transaction,
    initial_subscriptions: set[Subscription],
    initial_addresses: Iterable[str],
    tenant: str | None,
) -> DataSubject:
    """Compute the transitive closure of two relations: a subscription's addresses, and an address's subscriptions.

    An address that two subscribers of one report have used is a shared mailbox or a placeholder, and is not followed.
    """
    subscriptions: set[Subscription] = set()
    addresses = set(initial_addresses)
    visited_addresses = set(map(normalize_for_search, addresses))
    frontier = initial_subscriptions
    while frontier:
        subscriptions |= frontier
        own_deliveries = _exclude_third_parties(list_subscription_deliveries(transaction, frontier))
        used_addresses = select_delivery_addresses(transaction, own_deliveries)
        frontier = set()
        for address in sorted(used_addresses):
            if "@" not in address or normalize_for_search(address) in visited_addresses:
                continue
            visited_addresses.add(normalize_for_search(address))
            matches = _find_subscriptions(transaction, address, tenant)
            subscriber_counts = Counter((match.tenant, match.report) for match in matches)
            new_matches = matches - subscriptions
            if all(subscriber_counts[match.tenant, match.report] == 1 for match in new_matches):
                addresses.add(address)
                frontier |= new_matches
    return DataSubject(subscriptions=frozenset(subscriptions), addresses=frozenset(addresses))


def _find_subscriptions(transaction: Transaction, recipient_query: str, tenant: str | None) -> set[Subscription]:
    deliveries = select_deliveries_by_recipient(transaction, recipient_query, tenants=[tenant] if tenant else None)
    runs = get_runs_by_id(transaction, {delivery.run_id for delivery in deliveries})
    return select_choice_subscriptions(transaction, recipient_query, tenant) | {
        Subscription(
            tenant=runs[delivery.run_id].tenant, report=runs[delivery.run_id].report, subscriber=delivery.subscriber
        )
        for delivery in _exclude_third_parties(deliveries)
    }


def _exclude_third_parties(deliveries: Iterable[Delivery]) -> list[Delivery]:
    return [delivery for delivery in deliveries if not is_third_party_mail(delivery.route)]
