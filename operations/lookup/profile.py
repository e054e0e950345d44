"""One subscriber at a glance: their addresses over time, subscriptions, suppressions and recent periods."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby

from core.errors import NotFoundError
from core.routes import is_third_party_mail
from ledger.db.connection import Transaction
from ledger.deliveries.queries import get_delivery_histories, select_former_addresses
from ledger.evidence.suppressions import Suppression, select_suppressions_by_recipient
from operations.context import AppContext
from operations.lookup.audiences import search_audiences
from operations.lookup.explanations import OTHER_FREQUENCY_REASON
from operations.lookup.periods import SubscriberPeriod, list_subscriber_periods
from operations.lookup.query_text import parse_recipient_query
from operations.lookup.search import build_period_statuses
from operations.lookup.sentences import get_report_title
from operations.lookup.subscribers import KnownSubscriber, find_subscribers
from operations.queries.delivery_status import DeliveryStatus
from operations.queries.periods import list_effective_cursors
from scheduler.periods.timeline import Timeline, is_placeholder

_RECENT_PERIOD_COUNT = 10  # of each report


@dataclass(frozen=True, kw_only=True)
class AddressUse:
    """An address, and when the first and the last mail for it were prepared. Both are None if it has had none."""

    address: str
    first_used_at: datetime | None
    last_used_at: datetime | None
    is_current: bool  # it is in one of today's lists


@dataclass(frozen=True, kw_only=True)
class SubscriptionSummary:
    report: str
    title: str
    upcoming: DeliveryStatus | None  # None for a report that has no calendar
    recent: list[DeliveryStatus]  # newest first


@dataclass(frozen=True, kw_only=True)
class SubscriberProfile:
    tenant: str
    id: str
    name: str | None
    addresses: list[AddressUse]  # newest first
    subscriptions: list[SubscriptionSummary]
    suppressions: list[Suppression]


def load_subscriber_profiles(
    context: AppContext, tenant_id: str, subscriber_id: str, visible_tenant_ids: Collection[str] | None
) -> list[SubscriberProfile]:
    """Return one profile, or several if reports use the id for different people. Raise `NotFoundError` for none."""
    matches = find_subscribers(context, parse_recipient_query(subscriber_id), None, [tenant_id])
    if not (subscribers := [subscriber for subscriber in matches.subscribers if subscriber.id == subscriber_id]):
        raise NotFoundError(f"The tenant {tenant_id} has no subscriber {subscriber_id!r}.")
    return [_load_profile(context, subscriber, visible_tenant_ids) for subscriber in subscribers]


def _load_profile(
    context: AppContext, subscriber: KnownSubscriber, visible_tenant_ids: Collection[str] | None
) -> SubscriberProfile:
    ledger, report_ids = context.ledger, sorted(subscriber.report_ids)
    cursors = [item for item in list_effective_cursors(context, None, [subscriber.tenant]) if item.report in report_ids]
    now = ledger.get_current_time()
    all_periods = ledger.read(list_subscriber_periods, [subscriber], cursors, None, None)
    past_periods = sorted(
        (item for item in all_periods if item.deliveries or item.due <= now), key=lambda item: item.report
    )
    recent_periods = [
        period
        for _, periods in groupby(past_periods, lambda item: item.report)
        for period in list(periods)[:_RECENT_PERIOD_COUNT]
    ]
    upcoming_periods = [
        SubscriberPeriod.from_calendar_period(subscriber, cursor, period)
        for cursor in cursors
        for period in [Timeline.from_json(cursor.calendars).get_next_due_period(now)]
        if not is_placeholder(period)
        and not cursor.is_retired_by(period.start)
        and not any((item.report, item.label) == (cursor.report, period.label) for item in recent_periods)
    ]
    audiences = search_audiences(context, report_ids, [subscriber.tenant], id_filter={subscriber.id}.__contains__)
    recent = build_period_statuses(context, recent_periods, audiences)
    upcoming: dict[str | None, DeliveryStatus] = {}  # by report, the earliest period of the subscriber's frequencies
    for status in build_period_statuses(context, sorted(upcoming_periods, key=lambda item: item.due), audiences):
        if status.reason != OTHER_FREQUENCY_REASON:
            upcoming.setdefault(status.report, status)
    addresses = ledger.read(
        _list_address_uses,
        subscriber,
        {address for member in audiences.members for address in (member.address, *member.mail_addresses)},
    )
    return SubscriberProfile(
        tenant=subscriber.tenant,
        id=subscriber.id,
        name=subscriber.name,
        addresses=addresses,
        subscriptions=[
            SubscriptionSummary(
                report=report_id,
                title=get_report_title(context.project, report_id),
                upcoming=upcoming.get(report_id),
                recent=[status for status in recent if status.report == report_id],
            )
            for report_id in report_ids
        ],
        suppressions=ledger.read(_list_suppressions, subscriber, addresses, visible_tenant_ids),
    )


def _list_address_uses(
    transaction: Transaction, subscriber: KnownSubscriber, current_addresses: Collection[str]
) -> list[AddressUse]:
    former_addresses = select_former_addresses(transaction, (delivery.id for delivery in subscriber.deliveries))
    use_times: dict[str, list[datetime]] = {}
    # A copy, or a replay to a new address, is later than its run, so only its history has the time.
    late_ids = [delivery.id for delivery in subscriber.deliveries if delivery.copy or delivery.id in former_addresses]
    histories = get_delivery_histories(transaction, late_ids)
    for delivery in subscriber.deliveries:
        if is_third_party_mail(delivery.route):
            continue
        for address in (*former_addresses.get(delivery.id, ()), delivery.address):
            times = [entry.occurred_at for entry in histories[delivery.id] if entry.address == address]
            use_times.setdefault(address, []).append(min(times, default=delivery.frozen_at))
    return [
        AddressUse(
            address=address,
            first_used_at=min(use_times.get(address, ()), default=None),
            last_used_at=max(use_times.get(address, ()), default=None),
            is_current=address in current_addresses,
        )
        for address in dict.fromkeys((*sorted(current_addresses), *reversed(use_times)))
        if address
    ]


def _list_suppressions(
    transaction: Transaction,
    subscriber: KnownSubscriber,
    addresses: Sequence[AddressUse],
    visible_tenant_ids: Collection[str] | None,
) -> list[Suppression]:
    """Return the entries of the subscriber's addresses and subscriptions, but not of others who share an address."""
    entries = {
        entry.id: entry
        for recipient in (subscriber.id, *(use.address for use in addresses))
        for entry in select_suppressions_by_recipient(transaction, recipient, visible_tenant_ids)
    }
    return [
        entry
        for entry in entries.values()
        if not entry.subscriber
        or (
            (entry.tenant, entry.subscriber) == (subscriber.tenant, subscriber.id)
            and entry.report in subscriber.report_ids
        )
    ]
