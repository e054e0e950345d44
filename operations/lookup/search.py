"""The lookup: one status for each report, period and recipient of the subscribers whom a query identifies."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import chain

from core.errors import InvalidRequestError
from core.text import format_count
from ledger.db.connection import Transaction
from ledger.deliveries.queries import get_deliveries_by_id
from operations.context import AppContext
from operations.lookup.audiences import AudienceMatches, search_audiences
from operations.lookup.delivery_statuses import DeliveryStatusBuilder, find_status_by_key
from operations.lookup.explanations import OTHER_FREQUENCY_REASON
from operations.lookup.missing_statuses import MissingStatusBuilder
from operations.lookup.periods import SubscriberPeriod, list_subscriber_periods
from operations.lookup.query_text import RecipientQuery, parse_recipient_query
from operations.lookup.recipient_groups import group_by_recipient, select_queried_recipients
from operations.lookup.subscribers import KnownSubscriber, SubscriberMatches, find_subscribers
from operations.queries.delivery_status import DeliveryStatus
from operations.queries.periods import list_effective_cursors
from scheduler.periods.selection import EventSelection, PeriodSelection

DEFAULT_LOOKUP_LIMIT = 100
_UNREAD_AUDIENCES = AudienceMatches(members=[], is_complete=False)


@dataclass(frozen=True)
class LookupPage:
    statuses: list[DeliveryStatus]
    next_cursor: int | None = None  # the `after` of the next page, if there is one


def look_up_delivery_statuses(
    context: AppContext,
    recipient_query: str,
    *,
    report: str | None = None,
    tenants: Collection[str] | None = None,
    selection: PeriodSelection | None = None,
    limit: int = DEFAULT_LOOKUP_LIMIT,
    after: int = 0,
) -> LookupPage:
    """Look up a name, an address or part of one, a subscriber id, a key or a Message-ID. The first page has a status.

    Raise `InvalidRequestError` if `recipient_query` is blank or not printable, or if `after` is not in the result.
    """
    query = parse_recipient_query(recipient_query)
    if query.key and (status := context.ledger.read(find_status_by_key, context.project, query.key, tenants)):
        return LookupPage([] if after else [status])
    matches = find_subscribers(context, query, report, tenants)
    page = look_up_subscribers(
        context, matches.subscribers, report=report, selection=selection, limit=limit, after=after
    )
    if query.has_address:
        page = LookupPage(list(select_queried_recipients(page.statuses, query.exact_values)), page.next_cursor)
    if after or matches.candidates:
        return page if after else LookupPage([_build_unresolved_status(query, matches)])
    statuses = page.statuses
    if isinstance(selection, EventSelection):
        event_statuses = context.ledger.read(_explain_event, context, matches.subscribers, selection, report, tenants)
        statuses = statuses + event_statuses[: max(0, limit - len(statuses))]
    return LookupPage(statuses or [_build_unresolved_status(query, matches)], page.next_cursor)


def look_up_subscribers(
    context: AppContext,
    subscribers: Sequence[KnownSubscriber],
    *,
    report: str | None = None,
    selection: PeriodSelection | None = None,
    limit: int,
    after: int = 0,
) -> LookupPage:
    """Return the statuses of up to `limit` periods of `subscribers`, in the order of `list_subscriber_periods`."""
    if not subscribers:
        return LookupPage([])
    cursors = list_effective_cursors(context, report, {subscriber.tenant for subscriber in subscribers})
    periods = context.ledger.read(list_subscriber_periods, subscribers, cursors, report, selection)
    if after:
        page_cursors = [period.page_cursor for period in periods]
        if after not in page_cursors:
            raise InvalidRequestError("The result has changed since the previous page. Start again at the first page.")
        periods = periods[len(page_cursors) - page_cursors[::-1].index(after) :]
    statuses = build_period_statuses(context, periods[:limit], _read_upcoming_audiences(context, periods[:limit]))
    if selection is None:  # The frequency of a subscriber whom no scheduler has read is known only now.
        statuses = [status for status in statuses if status.reason != OTHER_FREQUENCY_REASON] or statuses
    return LookupPage(statuses, periods[limit - 1].page_cursor if len(periods) > limit else None)


def build_period_statuses(
    context: AppContext, periods: Sequence[SubscriberPeriod], audiences: AudienceMatches
) -> list[DeliveryStatus]:
    """`audiences` has the current subscriptions of those who have an upcoming period."""

    def build_statuses(transaction: Transaction) -> list[DeliveryStatus]:
        references = chain.from_iterable(period.deliveries for period in periods)
        deliveries = {item.id: item for item in get_deliveries_by_id(transaction, (item.id for item in references))}
        builder = DeliveryStatusBuilder.load(transaction, context.project, deliveries.values())
        missing_builder = MissingStatusBuilder(transaction=transaction, project=context.project, audiences=audiences)
        statuses = []
        for period in periods:
            if not period.deliveries:
                statuses.append(missing_builder.build_period_status(period))
            elif remaining := [deliveries[item.id] for item in period.deliveries if item.id in deliveries]:
                groups = group_by_recipient(remaining)  # none remain if they were pruned just now
                statuses += (builder.build_status(group, subscriber=period.subscriber) for group in groups)
        return statuses

    return context.ledger.read(build_statuses)


def _read_upcoming_audiences(context: AppContext, periods: Collection[SubscriberPeriod]) -> AudienceMatches:
    now = context.ledger.get_current_time()
    if not (upcoming_periods := [period for period in periods if period.due > now and not period.deliveries]):
        return _UNREAD_AUDIENCES
    subscriber_ids = {period.subscriber.id for period in upcoming_periods}
    return search_audiences(
        context,
        {period.report for period in upcoming_periods},
        {period.subscriber.tenant for period in upcoming_periods},
        id_filter=subscriber_ids.__contains__,
    )


def _explain_event(
    transaction: Transaction,
    context: AppContext,
    subscribers: Collection[KnownSubscriber],
    selection: EventSelection,
    report_id: str | None,
    tenant_ids: Collection[str] | None,
) -> list[DeliveryStatus]:
    builder = MissingStatusBuilder(transaction=transaction, project=context.project, audiences=_UNREAD_AUDIENCES)
    if not subscribers:
        return builder.list_event_statuses(None, selection, report_id, tenant_ids)
    return [
        status
        for subscriber in subscribers
        for status in builder.list_event_statuses(subscriber, selection, report_id, [subscriber.tenant])
    ]


def _build_unresolved_status(query: RecipientQuery, matches: SubscriberMatches) -> DeliveryStatus:
    """Return the status of a lookup that found no subscriber, several candidates, or no period."""
    next_step: str | None = None
    if matches.subscribers:
        reason, answer = "no such period", f"“{query.text}” is a subscriber, but has no report for that period."
        next_step = "Search without the report or the period, or give a date."
    elif matches.candidates:
        count = format_count(len(matches.candidates), "subscriber")
        reason, answer = "choose a subscriber", f"“{query.text}” matches {count} in part. Choose one."
        if not matches.is_complete:
            next_step = "There may be others. Type more, or choose a tenant."
    elif query.key:
        reason, answer = "no such delivery", "No mail has that key or Message-ID."
        next_step = "Search for the subscriber's address or name."
    else:
        reason, answer = "no such subscriber", f"No subscriber was found for “{query.text}”."
        next_step = "Check the spelling, or try the shop's name, part of the address, or an earlier address."
        if not matches.is_complete:
            next_step += " Not every subscriber list could be searched in time, so choosing a tenant may help."
    return DeliveryStatus(
        reason=reason, answer=answer, is_forwardable=False, next_step=next_step, candidates=matches.candidates
    )
