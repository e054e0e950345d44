"""Listing events with their runs, and cancelling an event before it is sent."""

from collections.abc import Collection
from datetime import datetime
from typing import Literal

from msgspec import Struct

from core.errors import NotFoundError
from ledger.admin.audit_log import Actor, insert_audit_entry
from ledger.admin.audit_targets import AuditTarget
from ledger.db.connection import Ledger, Transaction
from ledger.events.store import (
    StoredEvent,
    fetch_events,
    get_event_by_external_id,
    get_runs_by_event,
    mark_event_cancelled,
    select_run_events,
)
from ledger.models import RunState
from ledger.runs.cancellation import mark_run_cancelled
from ledger.runs.store import Run, lock_runs
from scheduler.run_periods import EVENT_CANCELLED_REASON

# Not a `type` statement, which would add a named schema to the OpenAPI document.
EventState = Literal["unrouted", "unheard", "routed", "cancelled"]


class EventRunView(Struct, frozen=True):
    """A run that contains the event. A digest's period is that of its first event."""

    report: str
    period: str
    due: datetime
    state: RunState


class EventView(Struct, frozen=True):
    kind: str
    tenant: str
    id: str
    partition: str | None
    at: datetime
    state: EventState
    runs: list[EventRunView]


class EventCancellationResult(Struct, frozen=True):
    cancelled: bool  # False if every report had already frozen the event
    stopped: list[str]  # the reports that will not send the event
    too_late: list[str]  # the reports that had already frozen it


def list_events(
    ledger: Ledger,
    kind: str | None,
    tenants: Collection[str] | None,
    external_id: str | None,
    *,
    without_listener: bool,
    limit: int,
) -> list[EventView]:
    """Return up to `limit` matching events, newest first. A filter that is None matches every event."""

    def load_views(transaction: Transaction) -> list[EventView]:
        events = fetch_events(
            transaction,
            kinds=None if kind is None else [kind],
            tenants=tenants,
            external_id=external_id,
            without_listener=without_listener,
            limit=limit,
        )
        runs_by_event = get_runs_by_event(transaction, events)
        return [_build_event_view(event, runs_by_event[event.id]) for event in events]

    return ledger.read(load_views)


def cancel_event(
    ledger: Ledger, kind: str, tenant: str, external_id: str, actor: Actor | None
) -> EventCancellationResult:
    """Cancel an event for every report that has not frozen it. If `actor` is None, only compute the result.

    Raise `NotFoundError` if the event does not exist.
    """

    def write_cancellation(transaction: Transaction) -> tuple[EventCancellationResult, list[Run], int | None]:
        """Return the result, the event's unfrozen runs, and the audit entry's id (None if nothing was written)."""
        event = get_event_by_external_id(transaction, tenant, kind, external_id, for_update=True)
        if not event:
            raise NotFoundError(f"The tenant {tenant!r} has no event {external_id!r} of the kind {kind!r}.")
        runs = get_runs_by_event(transaction, [event])[event.id]
        cancelled_at = event.cancelled_at or max([transaction.now, *(run.frozen_at for run in runs if run.frozen_at)])
        result = _build_cancellation_result(runs, cancelled_at)
        if not actor or not result.cancelled or event.cancelled_at:
            return result, [], None
        mark_event_cancelled(transaction, event, cancelled_at)
        summary = f"{kind} {external_id}, tenant {tenant}"
        audit_entry_id = insert_audit_entry(
            transaction,
            actor,
            "cancel-event",
            summary,
            [AuditTarget.from_run(run, "event cancelled") for run in runs]
            or [AuditTarget(tenant=tenant, outcome="event cancelled")],
        )
        return result, [run for run in runs if not run.frozen_at], audit_entry_id

    result, unfrozen_runs, audit_entry_id = ledger.write(write_cancellation)
    if audit_entry_id is not None:
        # Separate transactions avoid a deadlock: the scheduler locks the run first and the event second.
        for run in unfrozen_runs:
            ledger.write(_cancel_run_if_empty, run.id, audit_entry_id)
    return result


def _build_cancellation_result(runs: list[Run], cancelled_at: datetime) -> EventCancellationResult:
    frozen_reports = [run.report for run in runs if run.frozen_at and run.frozen_at <= cancelled_at]
    stopped_reports = [run.report for run in runs if run.report not in frozen_reports]
    return EventCancellationResult(
        cancelled=bool(stopped_reports or not frozen_reports), stopped=stopped_reports, too_late=frozen_reports
    )


def _cancel_run_if_empty(transaction: Transaction, run_id: int, audit_entry_id: int) -> None:
    """Cancel a run whose events are all cancelled. The scheduler would do the same, but only when the run is due."""
    lock_runs(transaction, [run_id])
    if all(event.cancelled_at for event in select_run_events(transaction, run_id)):
        mark_run_cancelled(transaction, run_id, EVENT_CANCELLED_REASON, audit_entry_id)


def _build_event_view(event: StoredEvent, runs: list[Run]) -> EventView:
    return EventView(
        kind=event.kind,
        tenant=event.tenant,
        id=event.external_id,
        partition=event.partition,
        at=event.created_at,
        state=_get_event_state(event, runs),
        runs=[EventRunView(report=run.report, period=run.period, due=run.due, state=run.state) for run in runs],
    )


def _get_event_state(event: StoredEvent, runs: list[Run]) -> EventState:
    if event.cancelled_at:
        return "cancelled"
    if runs:
        return "routed"
    return "unheard" if event.listener_count == 0 else "unrouted"
