"""The `run` command, which starts the service."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from console.cli.help_format import HelpPanel
from console.cli.options import ProjectDirectoryOption
from console.cli.output import exit_if_attention_needed, print_error, print_line
from console.servers import build_public_process_specs, build_web_process_specs
from core.errors import InvalidRequestError, LedgerUnavailableError, ProjectError
from core.text import format_count
from ledger.db.restore_detection import require_authoritative
from operations.context import open_app_context
from operations.service.logging_setup import configure_logging
from operations.service.reloader import ProjectReloader
from operations.service.single_pass import finish_single_pass
from operations.service.supervisor import ProcessSpec, Supervisor
from reports.project import Project, load_project

app = typer.Typer()


class ServiceRole(StrEnum):
    SCHEDULER = "scheduler"
    WORKER = "worker"
    WEB = "web"
    PUBLIC = "public"


_SERVER_ROLES = frozenset({ServiceRole.WEB, ServiceRole.PUBLIC})


@app.command("run", rich_help_panel=HelpPanel.SERVICE, epilog="Example: reportfan run --role worker --processes 4")
def run_service(
    once: Annotated[bool, typer.Option("--once", description="Process everything that is due, then exit.")] = False,
    roles: Annotated[
        list[ServiceRole] | None, typer.Option("--role", description="Run only this role. Repeatable.")
    ] = None,
    worker_count: Annotated[
        int, typer.Option("--processes", min=1, max=256, description="The number of worker processes.")
    ] = 1,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", description="Also log every mail that is sent.")] = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """Run the service: scheduler, workers and HTTP servers. SIGTERM or Ctrl-C shuts it down gracefully.

    The project is reloaded when its files change, or immediately on SIGHUP.
    """
    project = load_project(project_directory)
    if project.report_errors and not project.reports:
        raise ProjectError("\n".join(project.report_errors.values()))
    if once and _SERVER_ROLES.intersection(roles or ()):
        raise InvalidRequestError("The web and public roles never exit, so they cannot be run with --once.")
    try:
        _run_processes(project, roles=roles or [], worker_count=worker_count, once=once, verbose=verbose)
    except LedgerUnavailableError, typer.Exit:
        if once:  # no health process has run
            from operations.monitoring.alerts import alert_if_ledger_unwritable  # the HTTP client is slow to import

            alert_if_ledger_unwritable(project)
        raise
    if once:
        _report_single_pass(project)


def _run_processes(project: Project, *, roles: list[ServiceRole], worker_count: int, once: bool, verbose: bool) -> None:
    """Supervise the processes for `roles` until they have exited. Raise `typer.Exit` if one has failed."""
    with open_app_context(project) as context:  # report a missing or unreachable ledger once, not in every child
        if once:
            context.ledger.read(require_authoritative)

    build_specs = partial(_build_process_specs, roles=roles, worker_count=worker_count, once=once)
    process_specs = build_specs(project)
    configure_logging(verbose=verbose)
    reloader = None if once else ProjectReloader(project, build_specs)
    supervisor = Supervisor(
        process_specs, once=once, reload=reloader, roll_back=reloader.roll_back if reloader else None
    )
    if exit_status := supervisor.run():
        raise typer.Exit(exit_status)


def _build_process_specs(
    project: Project, *, roles: list[ServiceRole], worker_count: int, once: bool
) -> list[ProcessSpec]:
    """Return the child processes for `roles`. An empty list selects every role."""
    from operations.service.processes import build_service_process_specs  # the worker is slow to import

    process_specs = build_service_process_specs(project, roles or list(ServiceRole), worker_count, once=once)
    return process_specs if once else process_specs + _build_server_specs(project, roles)


def _build_server_specs(project: Project, roles: list[ServiceRole]) -> list[ProcessSpec]:
    # The web role includes the public one.
    process_specs = build_public_process_specs(project) if not roles or _SERVER_ROLES.intersection(roles) else []
    if ServiceRole.PUBLIC in roles and not process_specs:
        raise ProjectError("The public role has nothing to serve: set `public.url`, or a relay's webhook secret.")
    if not roles or ServiceRole.WEB in roles:
        process_specs += build_web_process_specs(project, is_required=bool(roles))
    return process_specs


def _report_single_pass(project: Project) -> None:
    """Print the findings and the queue depth, and exit with a non-zero status if work is incomplete."""
    result = finish_single_pass(project)
    for finding in result.findings:
        print_error(finding.message)
    if result.queue_depth:
        print_line(f"{format_count(result.queue_depth, 'mail')} left in the queue.")
    else:
        print_line("Nothing is left in the queue.")
    if project.report_errors:
        raise typer.Exit(ProjectError.exit_status)
    exit_if_attention_needed(result.has_incomplete_work)
