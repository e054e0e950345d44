"""Builds the `Period` of a run, from its stored bounds or from the events that were routed to it."""

from collections.abc import Sequence
from datetime import datetime

from core.datetimes import get_zone
from core.errors import RunCancelledError
from ledger.db.connection import Ledger, Transaction
from ledger.events.store import StoredEvent, select_run_events
from ledger.runs.cancellation import select_period_editions
from ledger.runs.store import Run
from reports.models.period import Period, ReportEvent
from scheduler.due_runs import get_calendar_period

EVENT_CANCELLED_REASON = "Its event was cancelled."


def get_run_period(ledger: Ledger, run: Run) -> Period:
    """Return the period of `run`. Raise `RunCancelledError` if it is an event's run that has no event left."""
    return get_calendar_period(run) if run.start else ledger.read(load_event_run_period, run)


def load_event_run_period(transaction: Transaction, run: Run) -> Period:
    """Return the period of an event's run. Raise `RunCancelledError` if it has no event left.

    A cancellation that arrived after the first edition was frozen has no effect.
    """
    first_edition = run if run.edition == 1 else select_period_editions(transaction, run)[0]
    active_events = [
        event
        for event in select_run_events(transaction, first_edition.id)
        if not event.cancelled_at or (first_edition.frozen_at and first_edition.frozen_at <= event.cancelled_at)
    ]
    if not active_events:
        raise RunCancelledError(EVENT_CANCELLED_REASON)
    return build_event_period(run.period, to_report_events(active_events), first_edition.due, run.timezone)


def to_report_events(stored_events: Sequence[StoredEvent]) -> list[ReportEvent]:
    """Convert the events that still have a payload. Raise `RunCancelledError` if none has."""
    report_events = [
        ReportEvent(
            number=event.id,
            id=event.external_id,
            kind=event.kind,
            partition=event.partition,
            at=event.created_at,
            data=event.payload,
        )
        for event in stored_events
        if event.payload
    ]
    if not report_events:
        raise RunCancelledError("The data of its event has been pruned or erased.")
    return report_events


def build_event_period(label: str, events: Sequence[ReportEvent], due: datetime, timezone: str) -> Period:
    """Return a period that extends from the first of `events` to `due`."""
    start, zone = events[0].at if events else due, get_zone(timezone)
    return Period(
        label=label,
        start=start,
        end=due,
        start_date=start.astimezone(zone).date(),
        end_date=due.astimezone(zone).date(),
        due=due,
        events=tuple(events),
    )
