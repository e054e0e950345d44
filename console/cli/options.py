"""Options and arguments that several commands share, and their conversion to the types of `operations`."""

import getpass
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from core.errors import InvalidRequestError
from ledger.admin.audit_log import Actor
from operations.context import AppContext, open_app_context, require_report, require_tenant
from operations.plans.selection import DeliverySelection
from reports.project import load_project
from scheduler.periods.selection import PeriodSelection, parse_selection

_PERIOD_HELP = "A period label, a date, or a range A..B."

ProjectDirectoryOption = Annotated[
    Path,
    Option("--project", metavar="DIR", show_default=False, description="The project directory, if not the current."),
]
JsonOption = Annotated[bool, Option("--json", description="Print JSON.")]
YesOption = Annotated[bool, Option("--yes", "-y", description="Skip the confirmation prompt.")]
# For a command that never prompts, because a script may pass --yes to every command.
IgnoredYesOption = Annotated[bool, Option("--yes", "-y", hidden=True)]
ReasonOption = Annotated[str | None, Option("--reason", description="The reason to record in the audit log.")]
ReportArgument = Annotated[str, Argument(metavar="REPORT", description="The report id.")]
OptionalReportArgument = Annotated[str | None, Argument(metavar="[REPORT]", description="Filter by report.")]
RecipientArgument = Annotated[str, Argument(metavar="WHO", description="An address or a subscriber id.")]
DeliveryKeysArgument = Annotated[
    list[str] | None, Argument(metavar="[KEY]...", description="Delivery keys or Message-IDs.")
]
ReportFilterOption = Annotated[str | None, Option("--report", description="Filter by report.")]
TenantFilterOption = Annotated[str | None, Option("--tenant", description="Filter by tenant.")]
PeriodFilterOption = Annotated[str | None, Option("--period", description=_PERIOD_HELP)]
RequiredPeriodOption = Annotated[str, Option("--period", description=_PERIOD_HELP)]


def forward_project_directory(typer_context: Context, project_directory: Path) -> None:
    """Make a group's `--project` the default of its subcommand, so that the option is valid at any position."""
    typer_context.default_map = {typer_context.invoked_subcommand or "": {"project_directory": project_directory}}


@contextmanager
def open_project_context(
    project_directory: Path, *, report: str | None = None, tenant: str | None = None
) -> Iterator[AppContext]:
    """Load the project and open its ledger. Reject an unknown `report` or `tenant`, which would match nothing."""
    with open_app_context(load_project(project_directory)) as context:
        require_report(context, report)
        require_tenant(context, tenant)
        yield context


def parse_optional_selection(period: str | None) -> PeriodSelection | None:
    return None if period is None else parse_selection(period)


def build_tenant_filter(tenant: str | None) -> list[str] | None:
    return None if tenant is None else [tenant]


def build_delivery_selection(
    keys: list[str] | None, report: str | None, tenant: str | None, period: str | None, *, select_all: bool
) -> DeliverySelection:
    """Raise `InvalidRequestError` unless the deliveries are selected either by `keys` or by the other arguments."""
    if bool(keys) == bool(select_all or report or tenant or period):
        raise InvalidRequestError(
            "Name the deliveries by key, or choose them with --all, --report, --tenant or --period."
        )
    return DeliverySelection(
        keys=keys or None,
        report_id=report,
        tenant_ids=build_tenant_filter(tenant),
        periods=parse_optional_selection(period),
    )


def build_cli_actor(reason: str | None) -> Actor:
    try:
        username = os.environ.get("SUDO_USER") or getpass.getuser()
    except OSError:  # a container's uid may have no passwd entry
        username = f"uid {os.getuid()}"
    return Actor(name=f"{username}@{socket.gethostname()}", reason=reason)
