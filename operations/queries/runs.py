"""Finding runs by report, tenant and period, and listing runs and their deliveries."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

from msgspec import UNSET, Struct, UnsetType

from core.routes import get_destination_name
from ledger.admin.project_state import select_project_errors, select_stored_tenants
from ledger.db.connection import Transaction
from ledger.deliveries.queries import Delivery, list_run_deliveries, to_stored_state
from ledger.events.routing import select_event_listeners
from ledger.events.store import StoredEvent, fetch_events, get_runs_by_event
from ledger.models import DeliveryState, RunState
from ledger.runs.cancellation import select_period_editions
from ledger.runs.cursors import select_cursors
from ledger.runs.destination_counts import StateCounts, select_destination_counts
from ledger.runs.store import Run, fetch_runs, get_live_delivery_counts
from operations.context import AppContext, require_report, require_tenant
from operations.queries.period_status import PeriodStatus, derive_period_status, get_period_key, load_period_facts
from operations.queries.recipient_fields import RecipientFields, build_recipient_fields
from reports.project import Project
from scheduler.frequencies import filter_named_frequency
from scheduler.periods.selection import EventSelection, NamedRange, PeriodSelection
from scheduler.periods.timeline import Timeline


class RunView(Struct, frozen=True, kw_only=True):
    """A run. A tenant or report that cannot be scheduled at all appears as a failed run with no period."""

    report: str | None
    tenant: str | None
    period: str | None = None
    edition: int | None = None
    start: datetime | None = None
    end: datetime | None = None
    due: datetime | None = None
    state: RunState
    reason: str | None
    counts: dict[DeliveryState, int] = {}
    audience: int = 0
    timezone: str | None = None
    id: int | None = None
    only: str | None = None  # the subscriber id, if the period has so far been replayed for one subscriber only
    status: PeriodStatus = PeriodStatus.FAILED  # of the whole period, so all of its editions have the same
    superseded_by: int | None = None  # the run id of the next edition
    subscribers: int | UnsetType = UNSET  # if some have several deliveries, so that `audience` is greater
    destinations: dict[str, dict[DeliveryState, int]] | UnsetType = UNSET  # by name: each one's part of `counts`

    @classmethod
    def from_run(
        cls,
        run: Run,
        *,
        counts: dict[DeliveryState, int],
        status: PeriodStatus,
        editions: Sequence[Run],
        destination_counts: Mapping[str, StateCounts],
    ) -> RunView:
        destinations = {str(get_destination_name(route)): dict(counts) for route, counts in destination_counts.items()}
        return cls(
            report=run.report,
            tenant=run.tenant,
            period=run.period,
            edition=run.edition,
            start=run.start,
            end=run.end,
            due=run.due,
            state=run.state,
            reason=run.reason,
            counts=counts,
            audience=run.audience,
            timezone=run.timezone,
            id=run.id,
            only=run.only_subscriber,
            status=status,
            superseded_by=next((other.id for other in editions if other.edition > run.edition), None),
            subscribers=run.subscriber_count if run.extra_delivery_count else UNSET,
            destinations=destinations or UNSET,
        )


class DeliveryView(RecipientFields, frozen=True, kw_only=True):
    """A delivery in a list. Its own fields, in this order, are also the columns of the CSV export."""

    key: str
    tenant: str
    period: str
    edition: int
    subscriber: str
    address: str
    state: DeliveryState
    reason: str | None

    @classmethod
    def from_delivery(cls, run: Run, delivery: Delivery) -> DeliveryView:
        return cls(
            key=delivery.key.hex(),
            tenant=run.tenant,
            period=run.period,
            edition=run.edition,
            subscriber=delivery.subscriber,
            address=delivery.address,
            state=delivery.display_state,
            reason=delivery.reason,
            **build_recipient_fields(delivery.route),
        )


def list_runs(
    context: AppContext,
    report: str | None = None,
    tenants: Collection[str] | None = None,
    selection: PeriodSelection | None = None,
    limit: int | None = None,
) -> list[RunView]:
    """Return a failed placeholder for each matching project error, then the matching runs, newest first."""

    def load_runs(transaction: Transaction) -> list[RunView]:
        runs = find_runs_by_selection(transaction, report, tenants, selection, limit)
        tenants_with_runs = {run.tenant for run in runs}
        placeholders = [
            RunView(
                report=error.report or report, tenant=error.tenant or None, state=RunState.FAILED, reason=error.message
            )
            for error in select_project_errors(transaction)
            if (not report or error.report in ("", report))
            and (tenants is None or error.tenant in tenants)
            and error.tenant not in tenants_with_runs
        ]
        return placeholders + build_run_views(transaction, context.project, runs)

    require_report(context, report)
    return context.ledger.read(load_runs)


def build_run_views(transaction: Transaction, project: Project, runs: Collection[Run]) -> list[RunView]:
    counts_by_run = get_live_delivery_counts(transaction, runs)
    destination_counts = select_destination_counts(transaction, runs)
    facts_by_period = load_period_facts(transaction, project, runs)

    def build_run_view(run: Run) -> RunView:
        facts = facts_by_period[get_period_key(run)]
        status = derive_period_status(facts, transaction.now)
        return RunView.from_run(
            run,
            counts=counts_by_run[run.id],
            status=status,
            editions=facts.editions,
            destination_counts=destination_counts[run.id],
        )

    return [build_run_view(run) for run in runs]


def list_deliveries(
    context: AppContext,
    report: str,
    tenant: str | None,
    selection: PeriodSelection,
    states: Collection[DeliveryState] | None,
) -> list[DeliveryView]:
    stored_states = {to_stored_state(state) for state in states} if states else None

    def load_deliveries(transaction: Transaction) -> list[DeliveryView]:
        return [
            DeliveryView.from_delivery(run, delivery)
            for run in find_runs_by_selection(transaction, report, None if tenant is None else [tenant], selection)
            if run.frozen_at
            for delivery in list_run_deliveries(transaction, run.id, stored_states)
            if not states or delivery.display_state in states
        ]

    require_report(context, report)
    require_tenant(context, tenant)
    return context.ledger.read(load_deliveries)


def find_runs_by_selection(
    transaction: Transaction,
    report: str | None,
    tenants: Collection[str] | None,
    selection: PeriodSelection | None,
    limit: int | None = None,
) -> list[Run]:
    """Return the matching runs. None matches all."""
    if selection is None:
        return fetch_runs(transaction, report=report, tenants=tenants, limit=limit)
    if isinstance(selection, EventSelection):
        return _find_event_runs(transaction, report, tenants, selection)[:limit]
    if isinstance(selection, NamedRange):
        return _find_named_runs(transaction, report, tenants, selection)[:limit]
    labels = {selection.first.label, selection.last.label}
    candidates = fetch_runs(
        transaction, report=report, tenants=tenants, periods=labels, start_date_range=selection.start_date_bounds
    )
    runs = [run for run in candidates if selection.contains_run(run.period, run.start, run.start_date)]
    for report_id in {run.report for run in runs if run.frequency}:
        report_runs = [run for run in runs if run.report == report_id]
        named_ids = {run.id for run in filter_named_frequency(selection, report_runs, lambda run: run.period)}
        runs = [run for run in runs if run.report != report_id or run.id in named_ids]
    return runs[:limit]


def find_events_by_selection(
    transaction: Transaction, tenants: Collection[str] | None, selection: EventSelection
) -> list[StoredEvent]:
    """Return the events with the selected id whose kind has a listener."""
    # The kinds and tenants are always listed, so that the query can use an index.
    kinds = {listener.kind for listener in select_event_listeners(transaction)}
    tenant_ids = [tenant.id for tenant in select_stored_tenants(transaction)] if tenants is None else tenants
    return fetch_events(transaction, kinds=kinds, tenants=tenant_ids, external_id=selection.id)


def _find_named_runs(
    transaction: Transaction, report: str | None, tenants: Collection[str] | None, selection: NamedRange
) -> list[Run]:
    """Return the runs that `selection` covers in their own calendars. Raise `InvalidSelectionError` if none has it."""
    cursors = select_cursors(transaction, report, tenants)
    timelines = {cursor.calendars: Timeline.from_json(cursor.calendars) for cursor in cursors}
    if timelines:  # a report without cursors has no runs, and its calendar is unknown here
        selection.require_known_names(timelines.values())
    labels = {key: [period.label for period in selection.list_periods(value)] for key, value in timelines.items()}
    keys = {(cursor.report, cursor.tenant, label) for cursor in cursors for label in labels[cursor.calendars]}
    runs = fetch_runs(transaction, report=report, tenants=tenants, periods={key[2] for key in keys}) if keys else []
    return [run for run in runs if (run.report, run.tenant, run.period) in keys]


def _find_event_runs(
    transaction: Transaction, report: str | None, tenants: Collection[str] | None, selection: EventSelection
) -> list[Run]:
    """Return the runs labelled with the event's id, and those of digests that contain it under another label."""
    runs = fetch_runs(transaction, report=report, tenants=tenants, periods=[selection.label])
    events = find_events_by_selection(transaction, tenants, selection)
    for event_runs in get_runs_by_event(transaction, events).values():
        for run in event_runs:
            if run.period != selection.label and report in (None, run.report):
                runs += reversed(select_period_editions(transaction, run))
    return runs
