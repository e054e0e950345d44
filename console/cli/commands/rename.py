"""The `rename` command."""

from pathlib import Path
from typing import Annotated

import typer

from console.cli.help_format import HelpPanel
from console.cli.options import (
    JsonOption,
    ProjectDirectoryOption,
    ReasonOption,
    YesOption,
    build_cli_actor,
    open_project_context,
)
from console.cli.output import confirm_action, print_json, print_line, print_table
from core.text import format_count
from ledger.models import IdKind
from operations.maintenance.rename import RenameSummary, apply_rename, plan_rename

app = typer.Typer()


@app.command(
    "rename", rich_help_panel=HelpPanel.MAINTENANCE, epilog="Example: reportfan rename report shipments orders"
)
def rename_id(
    kind: Annotated[IdKind, typer.Argument(metavar="report|tenant", description="What to rename.")],
    old_id: Annotated[str, typer.Argument(metavar="OLD", description="The id that the ledger has.")],
    new_id: Annotated[str, typer.Argument(metavar="NEW", description="The id that the project has, or will have.")],
    reason: ReasonOption = None,
    skip_confirmation: YesOption = False,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """Carry the schedule, history and unsubscribes of a report or tenant over to its new id."""
    with open_project_context(project_directory) as context:
        plan = plan_rename(context, kind, old_id, new_id)
        summary = plan.summary
        if not as_json:
            _print_rename_plan(summary)
        if confirm_action(f"Rename the {kind}?", skip_confirmation=skip_confirmation, as_json=as_json):
            summary = apply_rename(context, plan, build_cli_actor(reason))
    if as_json:
        print_json(summary)
    elif summary.applied:
        print_line(f"Renamed the {kind} {old_id} to {new_id}.", "green")


def _print_rename_plan(summary: RenameSummary) -> None:
    counts, old_id, new_id = summary.counts, summary.old, summary.new
    print_line(f"Rename of the {summary.kind} {old_id} to {new_id}, in the ledger {summary.ledger}. It carries over:")
    rows = [
        ("Runs", counts.runs),
        ("Schedules with a period due", summary.due_schedules),
        ("Queued mails", counts.queued_mails),
        ("Unsubscribes and suppressions", counts.suppressions),
        ("Pauses", counts.pauses),
        ("Tokens", counts.tokens),
        ("Events", counts.events),
    ]
    print_table((), rows, indent="  ")
    run_notes = (
        (counts.merged_runs, f"already under {new_id}, whose history is merged with that of {old_id}"),
        (counts.resumed_runs, "held for this rename, to be read again and sent"),
        (counts.discarded_runs, "never sent, to be deleted because the other id has the same period"),
    )
    for run_count, description in run_notes:
        if run_count:
            print_line(f"{format_count(run_count, 'run')} {description}.")
    if counts.periods_sent_twice:
        periods = format_count(counts.periods_sent_twice, "period")
        print_line(f"Both ids have sent {periods}. Those runs of {old_id} keep that id.", "yellow")
    print_line(f"Delivery keys do not change, and no other {summary.kind} can have the id {old_id} afterwards.")
    if not summary.is_project_renamed:
        print_line(f"The project has no {summary.kind} {new_id} yet. Its periods wait until it has.", "yellow")
