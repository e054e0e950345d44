"""Which periods a lookup answers for, whether or not the subscriber has a delivery in them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from hashlib import blake2b
from itertools import filterfalse
from typing import Self

from msgspec import Struct

from ledger.db.connection import Transaction
from ledger.runs.cursors import ScheduleCursor
from ledger.runs.store import Run, fetch_runs, select_latest_runs
from ledger.subscribers.subscriptions import DeliveryReference
from operations.lookup.subscribers import KnownSubscriber
from operations.queries.runs import find_runs_by_selection
from reports.models.period import Period
from scheduler.due_runs import get_calendar_period
from scheduler.expansion.frequencies import predict_selection
from scheduler.periods.selection import EventSelection, NamedRange, PeriodRange, PeriodSelection
from scheduler.periods.timeline import Timeline, is_placeholder

_RECENT_RUN_COUNT = 100  # without a selection, this many runs are searched for periods that nobody received


class SubscriberPeriod(Struct, frozen=True, kw_only=True):
    """One subscriber's period of one report. It has `deliveries`, or else `cursor` and `period`."""

    subscriber: KnownSubscriber
    report: str
    label: str
    due: datetime
    deliveries: Sequence[DeliveryReference] = ()  # of every edition, with their copies
    cursor: ScheduleCursor | None = None
    period: Period | None = None

    @classmethod
    def from_calendar_period(cls, subscriber: KnownSubscriber, cursor: ScheduleCursor, period: Period) -> Self:
        return cls(
            subscriber=subscriber,
            report=cursor.report,
            label=period.label,
            due=period.due,
            cursor=cursor,
            period=period,
        )

    @property
    def page_cursor(self) -> int:
        """A positive 62-bit number that stays the same when the period gets a run or a delivery."""
        identity = "\0".join((self.subscriber.tenant, self.subscriber.id, self.report, self.label))
        return (int.from_bytes(blake2b(identity.encode(), digest_size=8).digest()) >> 2) + 1


def list_subscriber_periods(
    transaction: Transaction,
    subscribers: Collection[KnownSubscriber],
    cursors: Collection[ScheduleCursor],
    report_id: str | None,
    selection: PeriodSelection | None,
) -> list[SubscriberPeriod]:
    """Return the selected periods, newest first, and then those that are not due yet, earliest first.

    For a single date or label, the periods that have a mail come first.
    """
    if isinstance(selection, NamedRange):
        selection.require_known_names(Timeline.from_json(cursor.calendars) for cursor in cursors)
    cursors_by_tenant = defaultdict(list)
    for cursor in cursors:
        cursors_by_tenant[cursor.tenant].append(cursor)
    periods = [
        period
        for subscriber in subscribers
        for period in _list_periods(transaction, subscriber, cursors_by_tenant[subscriber.tenant], report_id, selection)
    ]
    is_single_label = bool(selection and selection.label)

    def get_rank(period: SubscriberPeriod) -> tuple[bool, bool, bool, float]:
        is_upcoming = period.due > transaction.now and not period.deliveries
        is_other_report = period.report not in period.subscriber.report_ids
        timestamp = period.due.timestamp()
        return (
            is_other_report,
            is_upcoming,
            is_single_label and not period.deliveries,
            timestamp if is_upcoming else -timestamp,
        )

    return sorted(periods, key=get_rank)


def list_containing_periods(selection: PeriodRange | NamedRange, timeline: Timeline) -> list[Period]:
    """Return the selected periods, including the longer period that contains the first date."""
    if isinstance(selection, NamedRange):
        return selection.list_periods(timeline)
    periods, first_day = selection.list_periods(timeline), selection.first.day
    if selection.first.is_date and not any(period.start_date == first_day for period in periods):
        containing_period = timeline.get_period_at(timeline.calendar.get_day_start(first_day))
        if containing_period not in periods:
            periods.insert(0, containing_period)
    return periods


def _list_periods(
    transaction: Transaction,
    subscriber: KnownSubscriber,
    cursors: Collection[ScheduleCursor],
    report_id: str | None,
    selection: PeriodSelection | None,
) -> Iterator[SubscriberPeriod]:
    deliveries_by_period = defaultdict(list)
    for delivery in subscriber.deliveries:
        if report_id in (None, delivery.report):
            deliveries_by_period[delivery.report, delivery.period].append(delivery)

    selected_keys = set()
    if isinstance(selection, EventSelection):
        runs = find_runs_by_selection(transaction, report_id, [subscriber.tenant], selection)
        selected_keys = {(run.report, run.period) for run in runs}
    else:
        for cursor in cursors:
            periods = _list_calendar_periods(transaction, subscriber, cursor, report_id, selection)
            for period in filterfalse(is_placeholder, periods):
                selected_keys.add(key := (cursor.report, period.label))
                if key not in deliveries_by_period and _is_relevant(transaction, subscriber, cursor, period, selection):
                    yield SubscriberPeriod.from_calendar_period(subscriber, cursor, period)

    for key, deliveries in reversed(deliveries_by_period.items()):
        first = deliveries[0]
        is_in_range = isinstance(selection, PeriodRange) and selection.contains_run(
            first.period, first.start, first.start_date
        )
        if selection is None or key in selected_keys or is_in_range:
            # A correction is due when it is made, so the period's own due time is the earliest.
            due = min(delivery.due for delivery in deliveries)
            yield SubscriberPeriod(
                subscriber=subscriber, report=first.report, label=first.period, due=due, deliveries=deliveries
            )


def _is_relevant(
    transaction: Transaction,
    subscriber: KnownSubscriber,
    cursor: ScheduleCursor,
    period: Period,
    selection: PeriodSelection | None,
) -> bool:
    """Return False for a period of a frequency that the subscriber does not have, unless `selection` is its label."""
    if cursor.is_retired_by(period.start):
        return False
    is_named = selection is not None and selection.label == period.label
    return is_named or predict_selection(transaction, cursor, period, subscriber.id, None)


def _list_calendar_periods(
    transaction: Transaction,
    subscriber: KnownSubscriber,
    cursor: ScheduleCursor,
    report_id: str | None,
    selection: PeriodRange | NamedRange | None,
) -> list[Period]:
    timeline = Timeline.from_json(cursor.calendars)
    if cursor.report not in subscriber.report_ids and cursor.report != report_id:
        # They may be in the audience of a report that has never been read for them.
        periods = (
            list_containing_periods(selection, timeline) if selection else _list_latest_period(transaction, cursor)
        )
        return _filter_unread_periods(transaction, cursor, periods)
    if selection:
        return list_containing_periods(selection, timeline)
    starts = [item.start for item in subscriber.deliveries if item.report == cursor.report and item.start]
    if not starts:
        return [*_list_latest_period(transaction, cursor), timeline.get_next_due_period(transaction.now)]
    first_start = min(starts)
    unread_periods = [
        get_calendar_period(run)
        for run in select_latest_runs(
            transaction, cursor.report, cursor.tenant, _RECENT_RUN_COUNT, frequencies=cursor.run_frequencies
        )
        if run.edition == 1 and not run.frozen_at and run.start and run.start > first_start
    ]
    return list({period.label: period for period in unread_periods + _list_latest_period(transaction, cursor)}.values())


def _list_latest_period(transaction: Transaction, cursor: ScheduleCursor) -> list[Period]:
    """Return the last due period if the scheduler is behind, or else the period of the latest run, if there is one."""
    timeline = Timeline.from_json(cursor.calendars)
    if cursor.next_due is not None and cursor.next_due <= transaction.now:
        return [timeline.get_previous_period(timeline.get_next_due_period(transaction.now))]
    runs = select_latest_runs(transaction, cursor.report, cursor.tenant, frequencies=cursor.run_frequencies)
    return [timeline.get_period_at(run.start) for run in runs if run.start]


def _filter_unread_periods(transaction: Transaction, cursor: ScheduleCursor, periods: list[Period]) -> list[Period]:
    """Return those of `periods` that should have been sent, but that have no deliveries for anybody."""
    runs = load_period_runs(transaction, cursor.report, cursor.tenant, [period.label for period in periods])
    return [
        period
        for period in periods
        if (
            not run.frozen_at
            if (run := runs.get(period.label))
            else cursor.first_seen_at < period.due <= transaction.now
        )
    ]


def load_period_runs(
    transaction: Transaction, report_id: str, tenant_id: str, labels: Collection[str]
) -> dict[str, Run]:
    """Return, by period label, the latest frozen edition, or the latest edition if none is frozen."""
    runs = fetch_runs(transaction, report=report_id, tenants=[tenant_id], periods=labels) if labels else []
    return {run.period: run for run in sorted(runs, key=lambda run: (bool(run.frozen_at), run.edition))}
