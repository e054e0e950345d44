"""The `replay` command."""

from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from config.fields import parse_duration
from console.cli.help_format import HelpPanel
from console.cli.options import (
    JsonOption,
    ProjectDirectoryOption,
    ReasonOption,
    ReportArgument,
    RequiredPeriodOption,
    TenantFilterOption,
    YesOption,
    build_cli_actor,
    open_project_context,
)
from console.cli.output import (
    exit_if_attention_needed,
    print_error,
    print_hint,
    print_json,
    print_line,
    print_queued,
    print_table,
    show_progress,
)
from console.cli.plans import FingerprintOption, ListMailsOption, PlanOptions, print_consequences, print_notes
from core.errors import InvalidRequestError
from core.text import format_count, format_duration
from operations.replay.apply import ReplaySummary, apply_replay, summarize_replay
from operations.replay.completion import CompletionStatus, ReplayCompletion, wait_for_replay
from operations.replay.plan import plan_replay
from operations.replay.requeue_rules import ReplayOptions
from scheduler.periods.selection import parse_selection

app = typer.Typer()

_MAX_DISPLAYED_RUNS = 40
_DEFAULT_TIMEOUT = timedelta(hours=1)
_EXIT_TIMED_OUT = 3


@app.command(
    "replay",
    rich_help_panel=HelpPanel.REMEDIATION,
    epilog='Example: reportfan replay shipments --period 2026-11-01 --reason "outage"',
)
def replay_periods(
    report: ReportArgument,
    period: RequiredPeriodOption,
    tenant: TenantFilterOption = None,
    subscriber: Annotated[str | None, typer.Option("--subscriber", description="Filter by subscriber id.")] = None,
    include_rejected: Annotated[
        bool, typer.Option("--rejected", description="Also retry deliveries that the relay rejected.")
    ] = False,
    include_cancelled: Annotated[
        bool, typer.Option("--cancelled", description="Also send cancelled deliveries.")
    ] = False,
    list_mails: ListMailsOption = False,
    fingerprint: FingerprintOption = None,
    should_wait: Annotated[
        bool,
        typer.Option(
            "--wait", description="Return when the mail has gone. Exit status 1 if some has not, 3 on timeout."
        ),
    ] = False,
    timeout_text: Annotated[
        str | None,
        typer.Option("--timeout", metavar="DURATION", description="How long --wait waits. The default is 1h."),
    ] = None,
    reason: ReasonOption = None,
    skip_confirmation: YesOption = False,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """Queue a past period's report for every subscriber to whom it was not sent. Idempotent."""
    selection = parse_selection(period)
    options = ReplayOptions(
        subscriber=subscriber, include_rejected=include_rejected, include_cancelled=include_cancelled
    )
    timeout = _parse_timeout(timeout_text, should_wait=should_wait)
    plan_options = PlanOptions(
        list_mails=list_mails, expected_fingerprint=fingerprint, skip_confirmation=skip_confirmation, as_json=as_json
    )
    with open_project_context(project_directory) as context, ExitStack() as stack:
        with show_progress("Reading") as progress:
            plan = stack.enter_context(plan_replay(context, report, selection, tenant, options, progress=progress))
        summary, manifest = summarize_replay(context, plan), plan_options.build_manifest(plan)
        if not as_json:
            print_replay_plan(summary)
            if any(step.omits_rejected for step in plan.steps):
                print_hint("--rejected includes refused addresses.")
            if any(step.omits_cancelled for step in plan.steps):
                print_hint("--cancelled includes what was cancelled.")
        # With --yes, even a replay that has nothing to do is recorded, and creates the report's cursors.
        if plan_options.confirm_plan(plan, manifest, summary.action_label) or (
            skip_confirmation and not plan.has_changes
        ):
            with show_progress("Queueing") as progress:
                summary = apply_replay(context, plan, build_cli_actor(reason), progress)
        if summary.applied and not as_json:
            _print_replay_result(summary)
        is_declined = plan.has_changes and not summary.applied
        stack.close()  # The snapshots are not needed while waiting.
        completion = wait_for_replay(context, plan, timeout) if should_wait and not is_declined else None
    if as_json:
        print_json(plan_options.build_json(summary, manifest) | ({"wait": completion} if should_wait else {}))
    elif completion:
        _print_completion(completion, timeout)
    if completion and completion.status is CompletionStatus.TIMED_OUT:
        raise typer.Exit(_EXIT_TIMED_OUT)
    is_complete = completion is not None and completion.status is CompletionStatus.COMPLETE
    exit_if_attention_needed(summary.has_errors or (should_wait and not is_complete))


def _parse_timeout(timeout_text: str | None, *, should_wait: bool) -> timedelta:
    if timeout_text is None:
        return _DEFAULT_TIMEOUT
    if not should_wait:
        raise InvalidRequestError("--timeout has no effect without --wait.")
    try:
        return parse_duration(timeout_text)
    except ValueError as error:
        raise InvalidRequestError(f"--timeout: {error}.") from None


def _print_completion(completion: ReplayCompletion, timeout: timedelta) -> None:
    counts = ", ".join(f"{count:,} {state}" for state, count in completion.counts.items()) or "no deliveries"
    for problem in completion.problems[:_MAX_DISPLAYED_RUNS]:
        print_error(problem)
    match completion.status:
        case CompletionStatus.COMPLETE:
            print_line(f"The replay is complete: {counts}.", "green")
        case CompletionStatus.INCOMPLETE:
            print_error(f"Not all of the mail has gone: {counts}.")
        case CompletionStatus.TIMED_OUT:
            print_error(
                f"Timed out after {format_duration(timeout)}: {counts}. The rest is still sent if a worker is running; "
                "`reportfan health` shows what it is waiting for."
            )


def print_replay_plan(summary: ReplaySummary) -> None:
    print_line(f"Replay of {summary.report} for {summary.periods}, in the ledger {summary.ledger}")
    if not summary.has_history:
        print_line(
            "This ledger has no history of the report. If it has been sent before, check the `ledger` setting.",
            "yellow",
        )
    _print_run_counts(summary)
    _print_run_notes(summary)
    print_consequences([run.consequences for run in summary.runs])
    for problem in summary.problems:
        print_error(problem)
    if summary.not_ended:
        print_line(f"Left out: {format_count(summary.not_ended, 'run')} whose period has not ended.")
    if summary.joined_later:
        run_count = format_count(summary.joined_later, "run")
        print_line(f"Left out: {run_count} of tenants that joined later; --tenant includes one.")
    if summary.has_errors:
        print_error("The plan omits what could not be read. Fix the errors above, then replay again.")
    elif summary.no_mail_explanation:
        print_line(summary.no_mail_explanation)


def _print_run_counts(summary: ReplaySummary) -> None:
    runs = summary.runs
    is_truncated = len(runs) > _MAX_DISPLAYED_RUNS
    displayed_runs = sorted(runs, key=lambda run: not run.to_send)[:_MAX_DISPLAYED_RUNS] if is_truncated else runs
    rows = [
        (run.tenant, run.period, run.to_send, run.already_sent, run.queued, run.unknown, run.skipped)
        for run in displayed_runs
    ]
    if len(runs) > 1:
        label = f"Total of {len(runs):,}" if is_truncated else "Total"
        rows.append(
            (label, "", summary.to_send, summary.already_sent, summary.queued, summary.unknown, summary.skipped)
        )
    print_table(("Tenant", "Period", "To send", "Already sent", "Queued", "Unknown", "Skipped"), rows, indent="  ")


def _print_run_notes(summary: ReplaySummary) -> None:
    print_notes((f"{run.tenant} {run.period}", run.notes) for run in summary.runs)
    for run in summary.runs:
        prefix = f"{run.tenant} {run.period}:"
        for address_change in run.address_changes:
            print_line(f"{prefix} {address_change}")
        for key in run.unknown_keys:
            print_line(f"{prefix} unknown, and left for `reportfan resolve`: {key}", "yellow")
        if run.error:
            print_error(f"{prefix} {run.error}")


def _print_replay_result(summary: ReplaySummary) -> None:
    if summary.to_send:
        print_queued(format_count(summary.newly_queued, "mail"))
    if summary.newly_queued < summary.to_send:
        print_line(f"The other {summary.to_send - summary.newly_queued:,} were handled after the plan was made.")
    if summary.deferred:
        print_line(
            f"Recorded {format_count(summary.deferred, 'run')} to be sent later. `reportfan cancel` stops a run."
        )
