"""Keyset pagination. A page starts after the last item of the previous one, so concurrent changes shift no items."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ledger.admin.audit_log import AuditLogEntry, select_audit_entries
from ledger.db.connection import Transaction
from ledger.deliveries.queries import Delivery, select_delivery_page, to_stored_state
from ledger.evidence.suppressions import Suppression
from ledger.identifiers import get_run_id
from ledger.models import DeliveryState
from ledger.runs.store import Run, fetch_runs
from operations.auth.scoped_context import QueryFilter, ScopedContext
from operations.evidence.suppressions import list_suppressions, search_suppressions
from operations.lookup.search import look_up_delivery_statuses
from operations.queries.delivery_status import DeliveryStatus
from operations.queries.mail_views import VIEW_COMMAND
from operations.queries.runs import DeliveryView, RunView, build_run_views, find_runs_by_selection
from operations.queries.summaries import list_unresolved_runs

_EXPORT_BATCH_SIZE = 5000


@dataclass(frozen=True)
class ResultPage[T, Cursor = int]:
    items: list[T]
    next_cursor: Cursor | None = None  # the `after` of the next page, if there may be one


def paginate_delivery_statuses(
    scoped_context: ScopedContext, recipient_query: str, query_filter: QueryFilter, *, after: int, limit: int
) -> ResultPage[DeliveryStatus]:
    page = look_up_delivery_statuses(
        scoped_context.context,
        recipient_query,
        report=query_filter.report,
        tenants=query_filter.tenants,
        selection=query_filter.selection,
        limit=limit,
        after=after,
    )
    return ResultPage(page.statuses, page.next_cursor)


def paginate_runs(
    scoped_context: ScopedContext, query_filter: QueryFilter, *, after: int, limit: int
) -> ResultPage[RunView]:
    """Return a page of runs, newest first."""
    report_id, tenant_ids = query_filter.report, query_filter.tenants

    def load_page(transaction: Transaction) -> ResultPage[RunView]:
        before = (scoped_context.select_run(transaction, after).due, after) if after else None
        if query_filter.selection:
            selected_runs = find_runs_by_selection(transaction, report_id, tenant_ids, query_filter.selection)
            runs = [run for run in selected_runs if not before or (run.due, run.id) < before]
        else:
            runs = fetch_runs(transaction, report=report_id, tenants=tenant_ids, before=before, limit=limit + 1)
        page = _build_page(runs, limit, lambda run: run.id)
        return ResultPage(build_run_views(transaction, scoped_context.context.project, page.items), page.next_cursor)

    return scoped_context.context.ledger.read(load_page)


def paginate_run_deliveries(
    scoped_context: ScopedContext, run_id: int, state: DeliveryState | None, *, after: int, limit: int
) -> ResultPage[DeliveryView]:
    def load_page(transaction: Transaction) -> ResultPage[DeliveryView]:
        run = scoped_context.select_run(transaction, run_id)
        return _load_delivery_page(transaction, [run], state, after=after, limit=limit)

    return scoped_context.context.ledger.read(load_page)


def iter_run_delivery_batches(
    scoped_context: ScopedContext, run_id: int, state: DeliveryState | None
) -> Iterator[list[DeliveryView]]:
    """Yield a run's deliveries in batches. Each has its own transaction, so a slow client holds none open."""
    after: int | None = 0
    while after is not None:
        page = paginate_run_deliveries(scoped_context, run_id, state, after=after, limit=_EXPORT_BATCH_SIZE)
        yield page.items
        after = page.next_cursor


def paginate_unresolved_deliveries(
    scoped_context: ScopedContext, state: DeliveryState, *, after: int, limit: int
) -> ResultPage[DeliveryView]:
    """Return a page of the unknowns or the dead letters of all runs."""
    runs = list_unresolved_runs(scoped_context, state)
    return scoped_context.context.ledger.read(_load_delivery_page, runs, state, after=after, limit=limit)


def paginate_audit_log(
    scoped_context: ScopedContext, *, after: int, limit: int, include_views: bool = True
) -> ResultPage[AuditLogEntry]:
    """Return a page of the audit log, newest first."""
    tenant_ids = scoped_context.principal.tenants
    excluded_command = None if include_views else VIEW_COMMAND
    entries = scoped_context.context.ledger.read(
        select_audit_entries, tenant_ids, after or None, limit + 1, excluded_command
    )
    return _build_page(entries, limit, lambda entry: entry.id)


def paginate_suppressions(
    scoped_context: ScopedContext, recipient_query: str, *, after: int, limit: int
) -> ResultPage[Suppression]:
    """Return a page of all suppressions, newest first, or all the matches of a `recipient_query` that is not blank."""
    context, tenant_ids = scoped_context.context, scoped_context.principal.tenants
    if recipient_query.strip():
        return ResultPage(search_suppressions(context, recipient_query, tenant_ids))
    suppressions = list_suppressions(context, tenant_ids, before=after or None, limit=limit + 1)
    return _build_page(suppressions, limit, lambda suppression: suppression.id)


def _load_delivery_page(
    transaction: Transaction, runs: list[Run], state: DeliveryState | None, *, after: int, limit: int
) -> ResultPage[DeliveryView]:
    rows: list[tuple[Run, Delivery]] = []
    for run in sorted(runs, key=lambda run: run.id):
        # Limiting the query to the known count avoids scanning the rest of the run for one more match.
        matching_count = run.counts.get(to_stored_state(state), 0) if state else run.audience
        fetch_count = min(matching_count, limit + 1 - len(rows))
        if fetch_count and run.frozen_at and run.id >= get_run_id(after):
            deliveries = select_delivery_page(transaction, run.id, state, after, fetch_count)
            rows += ((run, delivery) for delivery in deliveries)
    page = _build_page(rows, limit, lambda row: row[1].id)
    return ResultPage([DeliveryView.from_delivery(run, delivery) for run, delivery in page.items], page.next_cursor)


def _build_page[T](items: list[T], limit: int, get_cursor: Callable[[T], int]) -> ResultPage[T]:
    """Return the first `limit` of `items`. Any further item shows that there is a next page."""
    return ResultPage(items[:limit], get_cursor(items[limit - 1]) if len(items) > limit else None)
