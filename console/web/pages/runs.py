"""The run pages: the list of runs, and one run with its controls and its CSV export."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from console.web.auth import OperateAccess, ReadAccess, create_authorized_router
from console.web.parameters import FilterParameters, FormText, PageCursorQuery, RunIdPath
from console.web.templating import build_redirect, render_page
from ledger.models import DeliveryState
from operations.queries.pagination import iter_run_delivery_batches, paginate_run_deliveries, paginate_runs
from operations.queries.recipient_fields import RecipientFields
from operations.queries.runs import DeliveryView, RunView
from operations.remediation.run_control import can_cancel_run
from reports.attachments.csv_writer import escape_formula

router = create_authorized_router("/runs")

_PAGE_SIZE = 50
_BYTE_ORDER_MARK = "\N{ZERO WIDTH NO-BREAK SPACE}"  # without it, Excel does not decode a CSV file as UTF-8


@router.get("")
def list_runs(
    request: Request, scoped_context: ReadAccess, filters: FilterParameters, after: PageCursorQuery = 0
) -> Response:
    page = paginate_runs(scoped_context, scoped_context.build_filter(**filters), after=after, limit=_PAGE_SIZE)
    return render_page(request, "runs.html", page=page, parameters=filters, report_ids=scoped_context.list_report_ids())


@router.get("/{run_id}")
def show_run(
    request: Request,
    scoped_context: ReadAccess,
    run_id: RunIdPath,
    state: DeliveryState | None = None,
    after: PageCursorQuery = 0,
) -> Response:
    run = scoped_context.get_run(run_id)
    return render_page(
        request,
        "run.html",
        run=run,
        pauses=scoped_context.list_run_pauses(run),
        can_cancel=can_cancel_run(run),
        selected_state=state,
        page=paginate_run_deliveries(scoped_context, run_id, state, after=after, limit=_PAGE_SIZE),
    )


@router.get("/{run_id}/deliveries.csv")
def export_deliveries(scoped_context: ReadAccess, run_id: RunIdPath, state: DeliveryState | None = None) -> Response:
    run = scoped_context.get_run(run_id)  # raise now, because the status cannot change once streaming has started
    batches = iter_run_delivery_batches(scoped_context, run_id, state)
    headers = {"Content-Disposition": f'attachment; filename="run-{run_id}-{state or "all"}.csv"'}
    return StreamingResponse(_iter_csv_chunks(run, batches), headers=headers, media_type="text/csv")


@router.post("/{run_id}/pause")
def pause_run(scoped_context: OperateAccess, run_id: RunIdPath, reason: FormText = "") -> Response:
    scoped_context.pause_run(run_id, reason)
    return build_redirect(f"/runs/{run_id}", "Paused. Nothing is lost.")


@router.post("/{run_id}/cancel")
def cancel_run(scoped_context: OperateAccess, run_id: RunIdPath, reason: FormText = "") -> Response:
    reached_count = len(scoped_context.cancel_run(run_id, reason).reached_recipients)
    return build_redirect(f"/runs/{run_id}", f"Cancelled. {reached_count:,} already have it, or may have.")


@router.post("/{run_id}/release")
def release_run(scoped_context: OperateAccess, run_id: RunIdPath, reason: FormText = "") -> Response:
    scoped_context.release_run(run_id, reason)
    return build_redirect(f"/runs/{run_id}", "Released. A scheduler will read its data again and send it.")


def _iter_csv_chunks(run: RunView, batches: Iterable[list[DeliveryView]]) -> Iterator[str]:
    column_names = [name for name in DeliveryView.__struct_fields__ if name not in RecipientFields.__struct_fields__]
    if run.subscribers or run.destinations:
        column_names += RecipientFields.__struct_fields__
    yield _BYTE_ORDER_MARK + _format_csv_rows([column_names])
    for batch in batches:
        yield _format_csv_rows(map(attrgetter(*column_names), batch))


def _format_csv_rows(rows: Iterable[Sequence[object]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer).writerows([escape_formula(str(cell or "")) for cell in row] for row in rows)
    return buffer.getvalue()
