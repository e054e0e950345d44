"""The calendar page: a grid of tenants by periods for one report."""

from datetime import datetime
from typing import Annotated

from fastapi import Query, Request, Response
from pydantic import BeforeValidator, Field, NaiveDatetime

from console.web.auth import ReadAccess, create_authorized_router
from console.web.parameters import BoundedText
from console.web.templating import render_page
from operations.queries.calendar_grid import CalendarGrid, build_calendar_grid, list_calendar_report_ids

router = create_authorized_router()

LocalDatetime = Annotated[
    NaiveDatetime, Field(ge=datetime.fromisoformat("1980-01-01"), le=datetime.fromisoformat("2900-01-01"))
]
# A browser submits an empty date field as "".
OptionalLocalDatetime = Annotated[LocalDatetime | None, BeforeValidator(lambda text: text or None)]


@router.get("/calendar")
def show_calendar(
    request: Request,
    scoped_context: ReadAccess,
    report: BoundedText = "",
    tenant: BoundedText = "",
    frequency: BoundedText = "",
    until: OptionalLocalDatetime = None,
    page_number: Annotated[int, Query(alias="page", ge=1)] = 1,
) -> Response:
    report_ids = list_calendar_report_ids(scoped_context)
    report_id = report or next(iter(report_ids), "")
    if report_id:
        grid = build_calendar_grid(
            scoped_context, report_id, tenant_query=tenant, until=until, page_number=page_number, frequency=frequency
        )
    else:
        grid = CalendarGrid()
    return render_page(
        request,
        "calendar.html",
        report_ids=report_ids,
        parameters={"report": report_id, "tenant": tenant, "frequency": frequency and grid.frequency},
        until=until,
        page_number=page_number,
        grid=grid,
    )
