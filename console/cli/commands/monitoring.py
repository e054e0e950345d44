"""Monitoring commands: `health`, `acknowledge` and `audit`."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from console.cli.help_format import HelpPanel
from console.cli.options import (
    IgnoredYesOption,
    JsonOption,
    ProjectDirectoryOption,
    ReasonOption,
    TenantFilterOption,
    build_cli_actor,
    build_tenant_filter,
    open_project_context,
)
from console.cli.output import exit_if_attention_needed, print_json, print_line, print_pauses, print_table
from core.errors import InvalidRequestError
from core.text import format_count, format_duration
from ledger.admin.audit_log import select_audit_entries
from operations.monitoring.health import Finding, HealthStatus, acknowledge_findings, check_health
from operations.monitoring.health_checks import FindingKind

app = typer.Typer()


@app.command("health", rich_help_panel=HelpPanel.MONITORING, epilog="Example: reportfan health --json")
def show_health(as_json: JsonOption = False, project_directory: ProjectDirectoryOption = Path()) -> None:
    """Check that every due run and delivery is accounted for. Exit status 1 if there are findings."""
    with open_project_context(project_directory) as context:
        health = check_health(context)
    if as_json:
        print_json(health)
    else:
        _print_health(health)
    exit_if_attention_needed(not health.ok)


@app.command(
    "acknowledge",
    rich_help_panel=HelpPanel.MONITORING,
    epilog='Example: reportfan acknowledge 3fa9c2d1 --reason "customer notified"',
)
def acknowledge_health_findings(
    finding_ids: Annotated[
        list[str] | None, typer.Argument(metavar="[FINDING]...", description="Finding ids, as shown by `health`.")
    ] = None,
    select_all: Annotated[
        bool, typer.Option("--all", description="Acknowledge every finding except removals.")
    ] = False,
    reason: ReasonOption = None,
    _yes: IgnoredYesOption = False,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """Acknowledge findings, so that `health` passes until a new problem occurs."""
    if bool(finding_ids) == select_all:
        raise InvalidRequestError("Name findings by the ids that `reportfan health` shows, or use --all.")
    with open_project_context(project_directory) as context:
        findings = acknowledge_findings(context, finding_ids or None, build_cli_actor(reason))
        remaining_findings = check_health(context).findings if select_all else []
    removals = [finding for finding in remaining_findings if finding.kind is FindingKind.REMOVED]
    if as_json:
        print_json(findings)
    else:
        print_line(f"Acknowledged {format_count(len(findings), 'finding')}.")
        _print_findings(findings)
        if removals:
            print_line("A removal forfeits the periods that are owed, so it is acknowledged only by its id:", "red")
            _print_findings(removals)
    exit_if_attention_needed(bool(removals))


@app.command("audit", rich_help_panel=HelpPanel.MONITORING, epilog="Example: reportfan audit --limit 10")
def show_audit_log(
    tenant: TenantFilterOption = None,
    limit: Annotated[int, typer.Option("--limit", min=1, description="The maximum number of entries.")] = 100,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """List the audit log of operator actions, newest first."""
    with open_project_context(project_directory, tenant=tenant) as context:
        entries = context.ledger.read(select_audit_entries, build_tenant_filter(tenant), limit=limit)
    if as_json:
        print_json(entries)
        return
    rows = [
        (
            f"{entry.occurred_at:%Y-%m-%d %H:%M:%S} UTC",
            entry.actor,
            entry.command,
            entry.summary,
            entry.result,
            entry.reason,
        )
        for entry in entries
    ]
    print_table(("Time", "Actor", "Command", "Summary", "Result", "Reason"), rows)


def _print_health(health: HealthStatus) -> None:
    open_findings = [finding for finding in health.findings if not finding.acknowledged]
    if health.ok and health.pauses:
        print_line("No findings, but sending is paused.", "yellow")
    elif health.ok:
        print_line("All is well.", "green")
    else:
        print_line(f"{format_count(len(open_findings), 'finding')}:", "red")
    _print_findings(open_findings)
    print_pauses(health.pauses)
    queue_summary = f"{format_count(health.queue_depth, 'mail')} queued"
    if health.oldest_wait_seconds:
        queue_summary += f", the oldest for {format_duration(timedelta(seconds=health.oldest_wait_seconds))}"
    print_line(f"{queue_summary}; {format_count(health.workers, 'worker')} running.", "dim")
    if acknowledged_count := len(health.findings) - len(open_findings):
        print_line(f"{format_count(acknowledged_count, 'acknowledged finding')} not shown; --json has them.", "dim")


def _print_findings(findings: list[Finding]) -> None:
    print_table((), [(finding.id, finding.message) for finding in findings], indent="  ")
