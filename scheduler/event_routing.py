"""Routes each new event to every report that listens to its kind: into a new run, or into an open digest."""

from collections import Counter
from collections.abc import Collection, Container, Mapping, Sequence
from datetime import datetime, timedelta

from msgspec import structs

from core.datetimes import get_zone
from core.errors import RunCancelledError
from ledger.admin.known_ids import load_rename_map
from ledger.db.connection import Ledger, Transaction
from ledger.events.routing import (
    EVENT_ROUTING_BATCH_SIZE,
    EVENT_ROUTING_LOCK,
    EventListener,
    insert_event_run_links,
    lock_open_digest_runs,
    lock_unrouted_events,
    mark_events_routed,
    move_events_to_renamed_tenants,
    replace_event_listeners,
    select_event_listeners,
    select_event_run_links,
    select_used_period_labels,
    update_event_run_link,
)
from ledger.events.store import StoredEvent, get_event_by_external_id, select_run_events
from ledger.models import IdKind, Priority, RunState
from ledger.runs.leases import release_lease_with_state
from ledger.runs.store import NewRun, Run, insert_runs, update_run
from reports.definition import Report
from reports.models.period import EVENT_LABEL_PREFIX
from reports.project import Project
from reports.tenants import Tenant
from scheduler.run_periods import to_report_events

type _RunKey = tuple[str, ...]  # report id, tenant id, period label


def build_listener(report: Report) -> EventListener:
    definition = report.definition
    assert definition.event
    return EventListener(
        report=report.id,
        kind=definition.event,
        delay_seconds=definition.delay.total_seconds(),
        coalesce_seconds=definition.coalesce.total_seconds() if definition.coalesce else None,
    )


def sync_listeners(transaction: Transaction, project: Project) -> None:
    """Store the project's listeners. While any report fails to load, the listeners of absent reports are retained."""
    transaction.acquire_lock(EVENT_ROUTING_LOCK)
    listeners = {
        listener.report: listener
        for listener in select_event_listeners(transaction)
        if project.report_errors and listener.report not in project.reports
    }
    rename_map = load_rename_map(transaction)
    # A report that is renamed in the ledger but not yet in the project listens under its new id.
    for report in sorted(project.event_reports.values(), key=lambda report: report.id not in rename_map.reports):
        report_id = rename_map.resolve_id(IdKind.REPORT, report.id)
        listeners[report_id] = structs.replace(build_listener(report), report=report_id)
    replace_event_listeners(transaction, listeners.values())


def route_events(ledger: Ledger, project: Project, tenants: Mapping[str, Tenant]) -> None:
    """Route all unrouted events, in one transaction for each batch."""
    while ledger.write(_route_event_batch, project, tenants) == EVENT_ROUTING_BATCH_SIZE:
        pass


def create_run_for_event(
    transaction: Transaction, report: Report, tenant: Tenant, event: StoredEvent, action_id: int
) -> Run | None:
    """Create a run for an event that was not routed to `report`. Return None if it is now routed or deleted."""
    transaction.acquire_lock(EVENT_ROUTING_LOCK)
    locked_event = get_event_by_external_id(transaction, event.tenant, event.kind, event.external_id, for_update=True)
    if not locked_event or (event.id, report.id) in select_event_run_links(transaction, [event.id]):
        return None
    listener = build_listener(report)
    new_run = _build_event_run(
        listener,
        event,
        tenant,
        due=get_event_ready_time(listener, event),
        ordering_key=_get_ordering_key(listener, report, event),
        used_run_keys=_load_used_run_keys(transaction, [(listener, event)]),
    )
    [run] = insert_runs(transaction, [new_run], action_id)
    insert_event_run_links(transaction, [(event.id, report.id, run.id)])
    if locked_event.listener_count is not None:
        mark_events_routed(transaction, {event.id: locked_event.listener_count + 1})
    return run


def split_digest(
    transaction: Transaction, report: Report, tenant: Tenant, digest: Run, event_ids: Collection[int]
) -> None:
    """Move each of `event_ids` to a run of its own, and end the lease on `digest` so that it is read again at once.

    The new runs have no ordering key, so they delay no digest. Raise `RunLeaseLostError` if the lease was lost.
    """
    transaction.acquire_lock(EVENT_ROUTING_LOCK)
    release_lease_with_state(transaction, digest, RunState.WAITING, None, timedelta())
    listener, events = build_listener(report), select_run_events(transaction, digest.id)
    moved_events = [event for event in events if event.id in event_ids]
    used_run_keys = _load_used_run_keys(transaction, [(listener, event) for event in events])
    if any(digest.period in _list_labels(event) for event in moved_events):
        first_event = next(event for event in events if event.id not in event_ids)
        update_run(transaction, digest.id, period=_select_label(listener, first_event, used_run_keys))
        used_run_keys.discard(_get_run_key(digest))
    for event in moved_events:
        new_run = _build_event_run(
            listener, event, tenant, due=digest.due, ordering_key=None, used_run_keys=used_run_keys
        )
        [run] = insert_runs(transaction, [new_run])
        update_event_run_link(transaction, event.id, report.id, run.id)


def get_event_ready_time(listener: EventListener, event: StoredEvent) -> datetime:
    """Return when `event` may be sent. A past `send_at` is clamped, so that it cannot overtake earlier events."""
    if event.send_at:
        return max(event.send_at, event.created_at)
    return event.created_at + timedelta(seconds=listener.delay_seconds)


def get_tenant_timezone(tenant: Tenant | None) -> str:
    """Return the tenant's zone, or UTC if the tenant is unknown or its zone is invalid."""
    return tenant.timezone if tenant and tenant.has_valid_timezone else "UTC"


def _route_event_batch(transaction: Transaction, project: Project, tenants: Mapping[str, Tenant]) -> int:
    """Route up to `EVENT_ROUTING_BATCH_SIZE` events, and return their count."""
    transaction.acquire_lock(EVENT_ROUTING_LOCK)
    events = lock_unrouted_events(transaction)
    if not events:
        return 0
    if move_events_to_renamed_tenants(transaction, events, load_rename_map(transaction).tenants):
        return _route_event_batch(transaction, project, tenants)
    listeners = select_event_listeners(transaction)
    existing_links = select_event_run_links(transaction, [event.id for event in events])
    routes = [
        (listener, event)
        for event in events
        for listener in listeners
        if listener.kind == event.kind and (event.id, listener.report) not in existing_links
    ]
    used_run_keys = _load_used_run_keys(transaction, routes)

    new_runs: list[NewRun] = []
    assignments: list[tuple[int, NewRun]] = []  # an event id and its run, which is new or an existing digest
    open_digests_by_key: dict[tuple[str, str], list[NewRun]] = {}
    for listener, event in routes:
        ready_at, window = get_event_ready_time(listener, event), listener.coalesce_window
        ordering_key = _get_ordering_key(listener, project.reports.get(listener.report), event)
        open_digests: list[NewRun] = []
        if window and ordering_key:
            digest_key = (event.tenant, ordering_key)
            if digest_key not in open_digests_by_key:
                open_digests_by_key[digest_key] = [*lock_open_digest_runs(transaction, *digest_key)]
            open_digests = open_digests_by_key[digest_key]

        latest_due = max(ready_at, transaction.now) + window
        candidates = (digest for digest in open_digests if ready_at < digest.due <= latest_due)
        run = min(candidates, key=lambda digest: digest.due, default=None)
        if run is None:
            run = _build_event_run(
                listener,
                event,
                tenants.get(event.tenant),
                due=ready_at + window,
                ordering_key=ordering_key,
                used_run_keys=used_run_keys,
            )
            new_runs.append(run)
            open_digests.append(run)
        assignments.append((event.id, run))

    new_run_ids = {_get_run_key(run): run.id for run in insert_runs(transaction, new_runs)}
    links = [
        (event_id, run.report, run.id if isinstance(run, Run) else new_run_ids[_get_run_key(run)])
        for event_id, run in assignments
    ]
    insert_event_run_links(transaction, links)
    listener_counts = Counter(event_id for event_id, _ in (*existing_links, *assignments))
    mark_events_routed(transaction, {event.id: listener_counts[event.id] for event in events})
    return len(events)


def _get_run_key(run: NewRun) -> _RunKey:
    return run.report, run.tenant, run.period


def _load_used_run_keys(transaction: Transaction, routes: Sequence[tuple[EventListener, StoredEvent]]) -> set[_RunKey]:
    """Return the default run keys of `routes` that existing runs already have."""
    run_keys = [(listener.report, event.tenant, EVENT_LABEL_PREFIX + event.external_id) for listener, event in routes]
    return select_used_period_labels(transaction, run_keys)


def _get_ordering_key(listener: EventListener, report: Report | None, event: StoredEvent) -> str | None:
    """Return the event's partition or, for a report with digests, the key of the digests that it may join.

    Events that lack a field which a query needs get separate digests, so that they cause no other event to fail.
    """
    if not listener.coalesce_window:
        return event.partition
    required_fields = {name for query in report.queries.values() for name in query.parameter_names} if report else set()
    try:
        missing_fields = required_fields - {"tenant", *to_report_events([event])[0].get_query_parameters()}
    except RunCancelledError:  # the event has been erased, and the digest will skip it
        missing_fields = set()
    except ValueError, RecursionError:  # PostgreSQL accepts JSON that Python cannot decode
        missing_fields = {"data"}
    suffix = f" without {', '.join(sorted(missing_fields))}" if missing_fields else ""
    return f" digests of {listener.report}{suffix}"  # a stored format; no partition starts with a space


def _list_labels(event: StoredEvent) -> tuple[str, str]:
    """Return the default label of an event's run, and one that is always free: no external id starts with a space."""
    return EVENT_LABEL_PREFIX + event.external_id, f"{EVENT_LABEL_PREFIX} {event.external_id} #{event.id}"


def _select_label(listener: EventListener, event: StoredEvent, used_run_keys: Container[_RunKey]) -> str:
    """Return the default label, unless an event of a kind that the report had before has taken it."""
    default_label, unique_label = _list_labels(event)
    return unique_label if (listener.report, event.tenant, default_label) in used_run_keys else default_label


def _build_event_run(
    listener: EventListener,
    event: StoredEvent,
    tenant: Tenant | None,
    *,
    due: datetime,
    ordering_key: str | None,
    used_run_keys: Container[_RunKey],
) -> NewRun:
    timezone = get_tenant_timezone(tenant)
    return NewRun(
        report=listener.report,
        tenant=event.tenant,
        period=_select_label(listener, event, used_run_keys),
        edition=1,
        start=None,
        end=None,
        start_date=due.astimezone(get_zone(timezone)).date().isoformat(),
        end_date=None,
        due=due,
        timezone=timezone,
        state=RunState.WAITING,
        reason=None,
        priority=Priority.EVENT,
        ordering_key=ordering_key,
    )
