"""Ledger maintenance commands: `prune`, `erase`, `recover` and `move`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec import structs

from console.cli.help_format import HelpPanel
from console.cli.options import (
    JsonOption,
    ProjectDirectoryOption,
    ReasonOption,
    RecipientArgument,
    TenantFilterOption,
    YesOption,
    build_cli_actor,
    open_project_context,
)
from console.cli.output import (
    confirm_action,
    exit_if_attention_needed,
    print_error,
    print_json,
    print_line,
    print_table,
    show_progress,
)
from core.errors import InvalidRequestError
from core.text import format_count
from ledger.db.connection import Ledger
from ledger.maintenance.transfer import transfer_ledger
from operations.events.emit import parse_aware_datetime
from operations.maintenance.erasure import ErasureSummary, apply_erasure, plan_erasure
from operations.maintenance.ledger_transfer import plan_ledger_transfer
from operations.maintenance.retention import RetentionBatch, apply_pruning, plan_pruning

if TYPE_CHECKING:
    from operations.maintenance.recovery import RecoverySummary

app = typer.Typer()


@app.command("prune", rich_help_panel=HelpPanel.MAINTENANCE, epilog="Example: reportfan prune --yes")
def prune_ledger(
    reason: ReasonOption = None,
    skip_confirmation: YesOption = False,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """Delete content and history that are past their retention period. The service does this hourly."""
    with open_project_context(project_directory) as context:
        plan = plan_pruning(context)
        batches = {stage.name.lower(): batch for stage, batch in plan.items()}
        if not as_json:
            _print_pruning_plan(batches, context.ledger.name)
        if is_confirmed := confirm_action("Delete them?", skip_confirmation=skip_confirmation, as_json=as_json):
            with show_progress("Pruning") as progress:
                apply_pruning(context, plan, build_cli_actor(reason), progress=progress)
    if as_json:
        stage_summaries = {
            stage_name: {
                "before": batch.cutoff,
                "runs": len(batch.runs),
                "deliveries": batch.prunable_delivery_count,
                "kept": batch.retained_delivery_count,
            }
            for stage_name, batch in batches.items()
        }
        print_json({"ledger": context.ledger.name, "applied": is_confirmed} | stage_summaries)
    elif is_confirmed:
        print_line("Pruned.")


def _print_pruning_plan(batches: dict[str, RetentionBatch], ledger_name: str) -> None:
    print_line(f"In the ledger {ledger_name}:")
    rows = [
        (
            stage_name,
            f"{batch.cutoff:%Y-%m-%d %H:%M} UTC",
            len(batch.runs),
            batch.prunable_delivery_count,
            batch.retained_delivery_count,
        )
        for stage_name, batch in batches.items()
    ]
    print_table(("To delete", "Finished before", "Runs", "Deliveries", "Kept as unresolved"), rows, indent="  ")


@app.command(
    "erase",
    rich_help_panel=HelpPanel.MAINTENANCE,
    epilog='Example: reportfan erase ana@example.com --reason "request 4711"',
)
def erase_personal_data(
    recipient_query: RecipientArgument,
    tenant: TenantFilterOption = None,
    report: Annotated[
        str | None, typer.Option("--report", description="The report in which WHO is a subscriber id.")
    ] = None,
    reason: ReasonOption = None,
    skip_confirmation: YesOption = False,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """Permanently erase one person's address, name and content. Delivery keys and suppressions are kept."""
    with open_project_context(project_directory, report=report) as context:
        plan = plan_erasure(context, recipient_query, tenant, report)
        summary = plan.summary
        if not as_json:
            _print_erasure_plan(summary)
        if confirm_action("Erase them permanently?", skip_confirmation=skip_confirmation, as_json=as_json):
            with show_progress("Erasing"):
                summary = apply_erasure(context, plan, build_cli_actor(reason))
    if as_json:
        print_json(summary)
    elif summary.applied:
        print_line("Erased. Remove the person from your sources too, or the next run will read them again.")
    if summary.wipe_failure_reason:
        print_error(f"{summary.wipe_failure_reason}, so old bytes are still on the disk. Run the command again.")
    exit_if_attention_needed(bool(summary.wipe_failure_reason))


def _print_erasure_plan(summary: ErasureSummary) -> None:
    deliveries = format_count(summary.deliveries, "delivery", "deliveries")
    print_line(
        f"In the ledger {summary.ledger}: {deliveries} to erase, of which {summary.to_cancel:,} unsent to cancel."
    )
    if summary.subscriptions:
        print_table(("Tenant", "Report", "Subscriber"), map(structs.astuple, summary.subscriptions), indent="  ")
    print_line(f"Addresses to remove everywhere: {', '.join(summary.addresses) or 'none'}.")
    if summary.events_to_cancel:
        events = format_count(summary.events_to_cancel, "unread event")
        print_line(f"{events} about them will be cancelled, for everyone.")
    if summary.destinations:
        print_line(f"This cannot erase what these destinations have received: {', '.join(summary.destinations)}.")
    if summary.stored_files:
        print_line("Delete these stored files yourself. After the erasure, the ledger no longer lists them.")
        for url in summary.stored_files:
            print_line(f"  {url}")


@app.command(
    "recover", rich_help_panel=HelpPanel.MAINTENANCE, epilog="Example: reportfan recover --until 2026-11-02T09:30Z"
)
def recover_ledger(
    until: Annotated[
        str | None,
        typer.Option("--until", metavar="TIME", description="The time at which the lost ledger stopped. Default: now."),
    ] = None,
    nothing_lost: Annotated[
        bool, typer.Option("--nothing-lost", description="The restored copy is complete: only unblock sending.")
    ] = False,
    reason: ReasonOption = None,
    skip_confirmation: YesOption = False,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """After a restore or a failover, mark deliveries that may have been sent as `unknown`, and unblock sending."""
    from operations.maintenance.recovery import apply_recovery, lift_recovery_hold, plan_recovery  # slow to import

    if until and nothing_lost:
        raise InvalidRequestError("--until says when mail was lost, so it cannot go with --nothing-lost.")
    with open_project_context(project_directory) as context:
        summary = plan_recovery(context, parse_aware_datetime(until) if until else None)
        if not as_json:
            _print_recovery_plan(summary, nothing_lost=nothing_lost)
        if confirm_action("Continue?", skip_confirmation=skip_confirmation, as_json=as_json):
            apply_plan = lift_recovery_hold if nothing_lost else apply_recovery
            with show_progress("Recovering"):
                summary = apply_plan(context, summary, build_cli_actor(reason))
    if as_json:
        print_json(summary)
    elif summary.applied:
        _print_recovery_result(summary)
    exit_if_attention_needed(bool(summary.held))


def _print_recovery_plan(summary: RecoverySummary, *, nothing_lost: bool) -> None:
    status = "is held as a restored copy" if summary.is_restore_detected else "shows no sign of a restore"
    print_line(f"The ledger {summary.ledger} {status}.")
    print_line("These will be sent:" if nothing_lost else "These may have been sent, and will become unknown:")
    rows = [(run.report, run.tenant, run.period, run.deliveries or "all") for run in summary.runs]
    print_table(("Report", "Tenant", "Period", "Deliveries"), rows, indent="  ")
    if summary.pending_events:
        print_line(f"So will the mail that is due for {format_count(summary.pending_events, 'event')} without a run.")


def _print_recovery_result(summary: RecoverySummary) -> None:
    print_line(f"Sending is unblocked. {format_count(summary.unknown, 'delivery', 'deliveries')} became unknown.")
    if summary.unknown:
        print_line("Resolve them with `reportfan ingest` and the relay's log, or with `reportfan resolve`.")
    if summary.held:
        print_error(f"{format_count(summary.held, 'run')} could not be read, and will wait for `release` or `cancel`.")


@app.command(
    "move", rich_help_panel=HelpPanel.MAINTENANCE, epilog="Example: reportfan move postgresql://reportfan@db/reportfan"
)
def move_ledger(
    target_url: Annotated[
        str, typer.Argument(metavar="URL", description="A PostgreSQL database that has no ledger in use.")
    ],
    reason: ReasonOption = None,
    skip_confirmation: YesOption = False,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """Move the ledger from SQLite to PostgreSQL, and make the SQLite file read-only. Stop the service first."""
    with open_project_context(project_directory) as context, Ledger(target_url) as target:
        source = context.ledger
        row_counts = plan_ledger_transfer(source, target)
        if not as_json:
            print_line(f"To copy from {source.name}, which will become read-only, to {target.name}:")
            print_table((), [(table, row_count) for table, row_count in row_counts.items() if row_count], indent="  ")
        if is_confirmed := confirm_action("Move the ledger?", skip_confirmation=skip_confirmation, as_json=as_json):
            with show_progress("Moving"):
                transfer_ledger(source, target, build_cli_actor(reason))
    if as_json:
        print_json({"ledger": source.name, "target": target.name, "rows": row_counts, "applied": is_confirmed})
    elif is_confirmed:
        print_line("Moved. Set `ledger` to the new URL, then start the service.")
