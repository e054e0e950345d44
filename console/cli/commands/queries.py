"""Read-only commands: `periods`, `runs`, `deliveries` and `lookup`."""

from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from console.cli.help_format import HelpPanel
from console.cli.options import (
    JsonOption,
    OptionalReportArgument,
    PeriodFilterOption,
    ProjectDirectoryOption,
    ReportArgument,
    ReportFilterOption,
    RequiredPeriodOption,
    TenantFilterOption,
    build_tenant_filter,
    open_project_context,
    parse_optional_selection,
)
from console.cli.output import (
    exit_if_attention_needed,
    print_delivery_statuses,
    print_error,
    print_hint,
    print_json,
    print_line,
    print_runs,
    print_table,
)
from core.datetimes import format_timestamp
from core.errors import LedgerNotFoundError
from ledger.db.schema import open_ledger
from ledger.models import DeliveryState
from operations.context import require_tenant
from operations.lookup.search import DEFAULT_LOOKUP_LIMIT, look_up_delivery_statuses
from operations.lookup.tenants import resolve_tenant_id
from operations.queries.periods import PeriodView, list_periods
from operations.queries.runs import list_deliveries, list_runs
from reports.project import load_project
from scheduler.periods.selection import parse_selection

app = typer.Typer()

_DATE_FORMATS = ["%Y-%m-%d"]
_DEFAULT_DISPLAYED_RUNS = 50
_DEFAULT_DISPLAYED_STATUSES = 5


@app.command(
    "periods",
    rich_help_panel=HelpPanel.QUERIES,
    epilog="Example: reportfan periods shipments --from 2026-10-31 --to 2026-11-02",
)
def show_periods(
    report: ReportArgument,
    first_date: Annotated[
        datetime, typer.Option("--from", formats=_DATE_FORMATS, metavar="DATE", description="The first local date.")
    ],
    last_date: Annotated[
        datetime, typer.Option("--to", formats=_DATE_FORMATS, metavar="DATE", description="The last local date.")
    ],
    tenant: TenantFilterOption = None,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """List a report's periods that start in a date range, with their due times."""
    project = load_project(project_directory)
    with ExitStack() as stack:
        try:
            ledger = stack.enter_context(open_ledger(project.ledger_url))
        except LedgerNotFoundError:
            ledger = None
            print_hint("There is no ledger, so this is the calendar of the project's files alone.")
        periods, errors = list_periods(project, ledger, report, first_date.date(), last_date.date(), tenant)
    if as_json:
        print_json(periods)
    else:
        print_table(("Tenant", "Period", "Start", "End", "Due"), map(_format_period_row, periods))
    for error in errors:
        print_error(error)
    exit_if_attention_needed(bool(errors))


def _format_period_row(period: PeriodView) -> tuple[str, ...]:
    local_times = (
        format_timestamp(timestamp, period.timezone, "%a %Y-%m-%d %H:%M %Z")
        for timestamp in (period.start, period.end, period.due)
    )
    return period.tenant, period.period, *local_times


@app.command("runs", rich_help_panel=HelpPanel.QUERIES, epilog="Example: reportfan runs shipments --period 2026-11-01")
def show_runs(
    report: OptionalReportArgument = None,
    tenant: TenantFilterOption = None,
    period: PeriodFilterOption = None,
    limit: Annotated[
        int | None,
        typer.Option(
            "--limit",
            min=1,
            description=f"The maximum number of runs. Default: {_DEFAULT_DISPLAYED_RUNS}, or no limit with --json.",
        ),
    ] = None,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """List runs with their delivery counts, newest first."""
    effective_limit = limit or (None if as_json else _DEFAULT_DISPLAYED_RUNS)
    selection = parse_optional_selection(period)
    with open_project_context(project_directory) as context:
        runs = list_runs(context, report, build_tenant_filter(tenant), selection, effective_limit)
        if not runs:  # a tenant with invalid settings is not in the directory, but is listed with its error
            require_tenant(context, tenant)
    if as_json:
        print_json(runs)
    elif runs:
        print_runs(runs)
    else:
        print_line(f"The ledger {context.ledger.name} has no such run.")
    if effective_limit and not limit and len(runs) >= effective_limit:
        print_hint(f"These are the newest {effective_limit}. Use --limit, --period or --tenant for others.")


@app.command(
    "deliveries",
    rich_help_panel=HelpPanel.QUERIES,
    epilog="Example: reportfan deliveries shipments --period 2026-11-01 --state failed",
)
def show_deliveries(
    report: ReportArgument,
    period: RequiredPeriodOption,
    tenant: TenantFilterOption = None,
    states: Annotated[
        list[DeliveryState] | None, typer.Option("--state", description="Filter by state. Repeatable.")
    ] = None,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """List the deliveries of a period's runs."""
    with open_project_context(project_directory) as context:
        deliveries = list_deliveries(context, report, tenant, parse_selection(period), states)
    if as_json:
        print_json(deliveries)
        return
    rows = [
        (
            delivery.tenant,
            delivery.period,
            delivery.subscriber,
            delivery.format_recipient(delivery.address),
            delivery.state,
            delivery.key,
            delivery.reason,
        )
        for delivery in deliveries
    ]
    print_table(("Tenant", "Period", "Subscriber", "Address", "State", "Key", "Reason"), rows)


@app.command(
    "lookup",
    rich_help_panel=HelpPanel.QUERIES,
    epilog="Example: reportfan lookup seller42@berlin.example --period 2026-11-01",
)
def show_delivery_statuses(
    recipient_query: Annotated[
        str,
        typer.Argument(
            metavar="WHO", description="A name, an address or part of one, a subscriber id, a key or a Message-ID."
        ),
    ],
    period: PeriodFilterOption = None,
    tenant: TenantFilterOption = None,
    report: ReportFilterOption = None,
    limit: Annotated[int | None, typer.Option("--limit", min=1, description="The maximum number of results.")] = None,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """Show the status of a subscriber's deliveries, each as a sentence that can be forwarded to them."""
    effective_limit = limit or (DEFAULT_LOOKUP_LIMIT if as_json or period else _DEFAULT_DISPLAYED_STATUSES)
    with open_project_context(project_directory, report=report) as context:
        page = look_up_delivery_statuses(
            context,
            recipient_query,
            report=report,
            tenants=[resolve_tenant_id(context, tenant)] if tenant else None,
            selection=parse_optional_selection(period),
            limit=effective_limit,
        )
    if as_json:
        print_json(page.statuses)
    else:
        print_delivery_statuses(page.statuses)
    if not limit and page.next_cursor:
        print_hint(f"These are the newest {effective_limit}. Use --period or --limit for others.")
