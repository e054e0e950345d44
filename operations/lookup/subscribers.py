"""Resolving a query to subscribers: by an exact address or id, and otherwise by name or by part of an address."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec import Struct, structs

from core.routes import is_third_party_mail
from ledger.db.connection import Transaction
from ledger.deliveries.queries import get_deliveries_by_id
from ledger.identifiers import get_run_id, normalize_for_search
from ledger.keyed_hashes import canonicalize_address
from ledger.subscribers.subscriptions import (
    DeliveryReference,
    Subscription,
    select_delivery_references,
    select_subscriptions,
)
from operations.context import AppContext
from operations.lookup.audiences import AudienceMember, search_audiences
from operations.lookup.directory import find_directory_entries
from operations.lookup.query_text import RecipientQuery
from operations.lookup.subscriber_fields import load_field_readers
from operations.queries.delivery_status import SubscriberCandidate
from reports.snapshot.snapshot import Subscriber

MAX_CANDIDATE_COUNT = 20
_MAX_EXACT_MATCH_COUNT = 200  # more subscribers than this are offered as candidates
_MAX_SUBSCRIPTION_COUNT = 5000


class KnownSubscriber(Struct, frozen=True, kw_only=True):
    """A tenant's subscriptions that have one id and are connected by their addresses.

    The id alone is not enough: in two reports, it can identify two people, such as employee 42 and seller 42.
    """

    tenant: str
    id: str
    report_ids: frozenset[str]
    deliveries: list[DeliveryReference]  # oldest first
    address: str  # the latest of their own that is known
    name: str | None = None
    locale: str | None = None
    label: str | None = None  # distinguishes them in a sentence from the other subscribers of the same lookup


class SubscriberMatches(Struct, frozen=True, kw_only=True):
    """At most one of the lists has items."""

    subscribers: list[KnownSubscriber] = []
    candidates: list[SubscriberCandidate] = []
    is_complete: bool = True  # False if a subscriber may have been missed


class _Match(Struct, frozen=True):
    subscription: Subscription
    address: str
    name: str | None


def find_subscribers(
    context: AppContext, query: RecipientQuery, report_id: str | None, tenant_ids: Collection[str] | None
) -> SubscriberMatches:
    """Search the ledger and, only if that has no match, today's subscriber lists."""
    ledger = context.ledger
    if subscriptions := ledger.read(select_subscriptions, query.exact_values, tenant_ids, _MAX_SUBSCRIPTION_COUNT):
        subscriptions = {item for item in subscriptions if item.report == report_id} or subscriptions
        if len({(item.tenant, item.subscriber) for item in subscriptions}) <= _MAX_EXACT_MATCH_COUNT:
            return SubscriberMatches(subscribers=ledger.read(load_subscribers, subscriptions))
        subscribers = ledger.read(load_subscribers, sorted(subscriptions)[:MAX_CANDIDATE_COUNT])
        candidates = [
            SubscriberCandidate(tenant=item.tenant, subscriber=item.id, name=item.name, address=item.address)
            for item in subscribers
        ]
        return SubscriberMatches(candidates=candidates, is_complete=False)

    directory = ledger.read(find_directory_entries, query, tenant_ids)
    matches = [
        _Match(Subscription(entry.tenant, entry.report, entry.subscriber), entry.address, entry.name)
        for entry in sorted(directory.entries, key=lambda entry: -entry.delivery_id)
    ]
    members: list[AudienceMember] = []
    is_complete = directory.is_complete or query.has_address
    if not matches or _may_be_identifier(query, matches):
        exact_values = set(map(normalize_for_search, query.exact_values))

        def is_exact_value(text: str) -> bool:
            return normalize_for_search(text) in exact_values

        def is_exact_match(subscriber_id: str, address: str) -> bool:
            return is_exact_value(subscriber_id) or is_exact_value(address)

        def is_match(subscriber: Subscriber, name: str | None) -> bool:
            if is_exact_match(subscriber.id, subscriber.address):
                return True
            return not (matches or query.has_address) and query.matches_partially(name, subscriber.address)

        id_filter = is_exact_value if matches and not query.has_address else None  # only an id can outrank `matches`
        audiences = search_audiences(context, None, tenant_ids, predicate=is_match, id_filter=id_filter)
        members, is_complete = audiences.members, is_complete and audiences.is_complete
        if exact_members := [item for item in members if is_exact_match(item.subscription.subscriber, item.address)]:
            subscriptions = {member.subscription for member in exact_members}
            return SubscriberMatches(subscribers=ledger.read(load_subscribers, subscriptions, exact_members))
        matches += (_Match(member.subscription, member.address, member.name) for member in members)

    matches = [match for match in matches if query.is_whole_name(match.name)] or matches
    candidates = _build_candidates(matches)
    if len(candidates) == 1 and not _may_be_identifier(query, matches):
        subscriptions = {match.subscription for match in matches}
        return SubscriberMatches(subscribers=ledger.read(load_subscribers, subscriptions, members))
    return SubscriberMatches(
        candidates=candidates[:MAX_CANDIDATE_COUNT], is_complete=is_complete and len(candidates) <= MAX_CANDIDATE_COUNT
    )


def load_subscribers(
    transaction: Transaction, subscriptions: Collection[Subscription], members: Sequence[AudienceMember] = ()
) -> list[KnownSubscriber]:
    """Return the subscribers who have `subscriptions`. `members` are current, and take precedence over the ledger."""
    references: defaultdict[tuple[str, str], list[DeliveryReference]] = defaultdict(list)
    subscriber_ids, tenant_ids = {item.subscriber for item in subscriptions}, {item.tenant for item in subscriptions}
    for reference in select_delivery_references(transaction, subscriber_ids, tenant_ids):
        references[reference.tenant, reference.subscriber].append(reference)

    subscribers = []
    for tenant_id, subscriber_id in sorted({(item.tenant, item.subscriber) for item in subscriptions}):
        own_references = references[tenant_id, subscriber_id]
        own_members = {
            member.subscription.report: member
            for member in members
            if (member.subscription.tenant, member.subscription.subscriber) == (tenant_id, subscriber_id)
        }
        report_addresses = [
            (item.report, item.address) for item in own_references if not is_third_party_mail(item.route)
        ]
        report_addresses += ((report_id, member.address) for report_id, member in own_members.items())
        for report_ids in _group_reports_by_address(report_addresses):
            if any(Subscription(tenant_id, report_id, subscriber_id) in subscriptions for report_id in report_ids):
                deliveries = [reference for reference in own_references if reference.report in report_ids]
                member = next((own_members[report_id] for report_id in own_members.keys() & report_ids), None)
                own_deliveries = [item for item in deliveries if not is_third_party_mail(item.route)]
                subscriber = KnownSubscriber(
                    tenant=tenant_id,
                    id=subscriber_id,
                    report_ids=report_ids,
                    deliveries=deliveries,
                    address=member.address if member else own_deliveries[-1].address,
                )
                name, locale = (
                    (member.name, member.locale) if member else _read_fields(transaction, own_deliveries[-1].id)
                )
                subscribers.append(structs.replace(subscriber, name=name, locale=locale))
    return list(_assign_labels(subscribers))


def _may_be_identifier(query: RecipientQuery, matches: Iterable[_Match]) -> bool:
    """Return True if the query may be the address or id of somebody else than those whom it matches in part."""
    has_digit = any(word.isdigit() for word in query.words)
    return (query.has_address or has_digit) and not any(query.is_whole_name(match.name) for match in matches)


def _build_candidates(matches: Iterable[_Match]) -> list[SubscriberCandidate]:
    """Return one candidate for each tenant and id, from its first match, with the shortest names first."""
    candidates: dict[tuple[str, str], SubscriberCandidate] = {}
    for match in matches:
        tenant_id, subscriber_id = match.subscription.tenant, match.subscription.subscriber
        candidate = SubscriberCandidate(
            tenant=tenant_id, subscriber=subscriber_id, name=match.name, address=match.address
        )
        candidates.setdefault((tenant_id, subscriber_id), candidate)
    return sorted(candidates.values(), key=lambda item: (len(item.name or item.address), item.name or "", item.tenant))


def _group_reports_by_address(report_addresses: Iterable[tuple[str, str]]) -> list[frozenset[str]]:
    """Return the sets of report ids that are connected, directly or not, by a common address."""
    reports_by_address = defaultdict(set)
    for report_id, address in set(report_addresses):
        reports_by_address[canonicalize_address(address)].add(report_id)
    groups: list[frozenset[str]] = []
    for report_ids in reports_by_address.values():
        merged_group = frozenset(report_ids).union(*(group for group in groups if group & report_ids))
        groups = [*(group for group in groups if not group & report_ids), merged_group]
    return sorted(groups, key=sorted)


def _read_fields(transaction: Transaction, delivery_id: int) -> tuple[str | None, str | None]:
    """Return the name and the locale that were frozen with a delivery."""
    [delivery] = get_deliveries_by_id(transaction, [delivery_id])
    [field_reader] = load_field_readers(transaction, [get_run_id(delivery_id)]).values()
    return field_reader.read_name(delivery.fields), field_reader.read_locale(delivery.fields)


def _assign_labels(subscribers: Sequence[KnownSubscriber]) -> Iterator[KnownSubscriber]:
    """Label each subscriber with their name, and add their id or their tenant where that is not unique."""
    name_counts = Counter(subscriber.name for subscriber in subscribers)
    name_and_id_counts = Counter((subscriber.name, subscriber.id) for subscriber in subscribers)
    for subscriber in subscribers:
        parts = [subscriber.name]
        if name_counts[subscriber.name] > 1 or (len(subscribers) > 1 and not subscriber.name):
            is_id_unique = name_and_id_counts[subscriber.name, subscriber.id] == 1
            parts.append(subscriber.id if is_id_unique else subscriber.tenant)
        yield structs.replace(subscriber, label=", ".join(filter(None, parts)) or None)
