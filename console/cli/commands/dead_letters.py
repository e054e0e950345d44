"""The `dead-letters` commands, which retry or dismiss failed deliveries in bulk."""

from pathlib import Path
from typing import Annotated

import typer

from console.cli.help_format import CommandGroup, HelpPanel
from console.cli.options import (
    DeliveryKeysArgument,
    JsonOption,
    PeriodFilterOption,
    ProjectDirectoryOption,
    ReasonOption,
    ReportFilterOption,
    TenantFilterOption,
    YesOption,
    build_cli_actor,
    build_delivery_selection,
    forward_project_directory,
    open_project_context,
)
from console.cli.output import exit_if_attention_needed, print_error, print_json, print_line, print_queued, print_table
from console.cli.plans import FingerprintOption, ListMailsOption, PlanOptions, print_consequences, print_notes
from core.text import format_count
from operations.queries.recipient_fields import format_recipient
from operations.remediation.dead_letters import (
    DeadLetterAction,
    DeadLetterSummary,
    apply_dead_letters,
    plan_dead_letters,
)

dead_letter_app = typer.Typer(cls=CommandGroup, no_args_is_help=True)
app = typer.Typer()
app.add_typer(
    dead_letter_app,
    name="dead-letters",
    rich_help_panel=HelpPanel.REMEDIATION,
    epilog="Example: reportfan dead-letters retry --all",
)


@dead_letter_app.callback()
def apply_group_options(typer_context: typer.Context, project_directory: ProjectDirectoryOption = Path()) -> None:
    """Retry or dismiss failed deliveries, across periods and events."""
    forward_project_directory(typer_context, project_directory)


@dead_letter_app.command(
    "retry",
    help="Queue dead letters again, with their frozen data. No other mail is sent.",
    epilog='Example: reportfan dead-letters retry --report shipments --reason "template fixed"',
)
@dead_letter_app.command(
    "dismiss",
    help="Cancel dead letters that will not be sent, so that `health` no longer reports them.",
    epilog='Example: reportfan dead-letters dismiss --tenant berlin --reason "out of date"',
)
def handle_dead_letters(
    typer_context: typer.Context,
    keys: DeliveryKeysArgument = None,
    select_all: Annotated[
        bool,
        typer.Option("--all", description="Select every dead letter that matches --report, --tenant and --period."),
    ] = False,
    report: ReportFilterOption = None,
    tenant: TenantFilterOption = None,
    period: PeriodFilterOption = None,
    list_mails: ListMailsOption = False,
    fingerprint: FingerprintOption = None,
    reason: ReasonOption = None,
    skip_confirmation: YesOption = False,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    action: DeadLetterAction = "retry" if typer_context.info_name == "retry" else "dismiss"
    selection = build_delivery_selection(keys, report, tenant, period, select_all=select_all)
    plan_options = PlanOptions(
        list_mails=list_mails, expected_fingerprint=fingerprint, skip_confirmation=skip_confirmation, as_json=as_json
    )
    with open_project_context(project_directory, tenant=tenant) as context:
        plan = plan_dead_letters(context, action, selection)
        summary, manifest = plan.summary, plan_options.build_manifest(plan)
        if not as_json:
            _print_plan(summary)
            if list_mails and action == "dismiss":
                rows = (
                    (
                        delivery.key.hex(),
                        step.run.tenant,
                        step.run.period,
                        format_recipient(delivery.route, delivery.address),
                        delivery.reason,
                    )
                    for step in plan.steps
                    for delivery in step.dead_letters
                )
                print_table(("Key", "Tenant", "Period", "Address", "Reason"), rows, indent="  ")
        if plan_options.confirm_plan(plan, manifest, summary.action_label):
            summary = apply_dead_letters(context, plan, build_cli_actor(reason))
    if as_json:
        print_json(plan_options.build_json(summary, manifest))
    elif summary.applied and action == "retry":
        print_queued(format_count(summary.newly_queued, "mail"))
    elif summary.applied:
        print_line(f"Dismissed {format_count(summary.dismissed, 'dead letter')}.", "green")
    exit_if_attention_needed(not summary.is_complete)


def _print_plan(summary: DeadLetterSummary) -> None:
    print_line(f"In the ledger {summary.ledger}: {format_count(summary.dead_letters, 'dead letter')} selected.")
    if summary.runs:
        rows = ((run.report, run.tenant, run.period, run.dead_letters, run.to_send) for run in summary.runs)
        print_table(("Report", "Tenant", "Period", "Dead letters", "To send"), rows, indent="  ")
    print_notes((f"{run.report} {run.tenant} {run.period}", run.notes) for run in summary.runs)
    for run in summary.runs:
        prefix = f"{run.report} {run.tenant} {run.period}:"
        for address_change in run.address_changes:
            print_line(f"{prefix} {address_change}")
        if run.error:
            print_error(f"{prefix} {run.error}")
    print_consequences([run.consequences for run in summary.runs])
    for key in summary.left_alone:
        print_line(f"{key} is not a dead letter, so it is left alone.", "yellow")
