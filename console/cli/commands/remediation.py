"""Commands for an incident: `resend`, `revise`, `resolve`, `pause`, `resume`, `cancel` and `release`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from console.cli.help_format import HelpPanel
from console.cli.options import (
    DeliveryKeysArgument,
    IgnoredYesOption,
    JsonOption,
    OptionalReportArgument,
    PeriodFilterOption,
    ProjectDirectoryOption,
    ReasonOption,
    ReportArgument,
    ReportFilterOption,
    RequiredPeriodOption,
    TenantFilterOption,
    YesOption,
    build_cli_actor,
    build_delivery_selection,
    build_tenant_filter,
    open_project_context,
    parse_optional_selection,
)
from console.cli.output import (
    confirm_action,
    exit_if_attention_needed,
    print_error,
    print_hint,
    print_json,
    print_line,
    print_pauses,
    print_queued,
    print_runs,
    print_table,
    show_progress,
)
from console.cli.plans import FingerprintOption, ListMailsOption, PlanOptions, print_consequences, print_notes
from core.text import format_count
from ledger.models import DeliveryState, RunState
from operations.queries.mail_views import record_diff_views
from operations.remediation.resend import ResendPlan, apply_resend, plan_resend
from operations.remediation.resolve import (
    Resolution,
    ResolutionPlan,
    ResolutionResult,
    apply_resolution,
    plan_resolution,
)
from operations.remediation.run_control import (
    build_pause_scopes,
    can_cancel_run,
    cancel_runs,
    pause_sending,
    release_held_runs,
    require_matching_runs,
    resume_sending,
)
from operations.revision.apply import apply_revision
from operations.revision.models import MailDiff, RevisionSummary
from operations.revision.plan import diff_corrections, plan_revision
from scheduler.periods.selection import parse_selection

app = typer.Typer()

_MAX_DISPLAYED_RECIPIENTS = 20


@app.command(
    "resend",
    rich_help_panel=HelpPanel.REMEDIATION,
    epilog='Example: reportfan resend KEY --reason "deleted by mistake"',
)
def resend_mail(
    key: Annotated[str, typer.Argument(metavar="KEY", description="A delivery key or a Message-ID.")],
    allow_duplicate: Annotated[
        bool, typer.Option("--again", description="Send even if a copy was requested in the last ten minutes.")
    ] = False,
    list_mails: ListMailsOption = False,
    fingerprint: FingerprintOption = None,
    reason: ReasonOption = None,
    skip_confirmation: YesOption = False,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """Send a copy of a frozen mail to its subscriber's current address."""
    plan_options = PlanOptions(
        list_mails=list_mails, expected_fingerprint=fingerprint, skip_confirmation=skip_confirmation, as_json=as_json
    )
    with open_project_context(project_directory) as context:
        plan = plan_resend(context, key, allow_duplicate=allow_duplicate)
        if not as_json:
            _print_resend_plan(plan, context.ledger.name)
            if plan.is_duplicate and not plan.is_queued:
                print_line("  To send yet another, add --again.")
        manifest = plan_options.build_manifest(plan)
        is_confirmed = plan_options.confirm_plan(plan, manifest, "Queue it")
        queued_key = apply_resend(context, plan, build_cli_actor(reason)) if is_confirmed else None
    if as_json:
        output = {
            "key": plan.key,
            "report": plan.report,
            "tenant": plan.tenant,
            "period": plan.period,
            "edition": plan.edition,
            "subscriber": plan.subscriber,
            "address": plan.address,
            "former_address": plan.former_address,
            "notes": plan.notes,
            "repeat": plan.is_duplicate,
            "queued": queued_key,
        }
        print_json(plan_options.build_json(output, manifest))
    elif queued_key:
        print_queued(queued_key)
    elif is_confirmed:
        print_line("A concurrent request has already queued the copy.", "green")


def _print_resend_plan(plan: ResendPlan, ledger_name: str) -> None:
    print_line(f"Copy of {plan.report} for {plan.period}, tenant {plan.tenant}, in the ledger {ledger_name}")
    former_address = f" (it was {plan.former_address})" if plan.former_address else ""
    recipient = plan.mail.format_recipient(plan.address)
    print_line(f"  Edition {plan.edition}, to subscriber {plan.subscriber} at {recipient}{former_address}")
    for note in plan.notes:
        print_line(note)


@app.command(
    "revise",
    rich_help_panel=HelpPanel.REMEDIATION,
    epilog='Example: reportfan revise statement --period 2026-11 --reason "wrong fees"',
)
def revise_periods(
    report: ReportArgument,
    period: RequiredPeriodOption,
    tenant: TenantFilterOption = None,
    show_diff: Annotated[
        bool, typer.Option("--diff", description="List the mails, and what changes in each correction.")
    ] = False,
    list_mails: ListMailsOption = False,
    fingerprint: FingerprintOption = None,
    reason: ReasonOption = None,
    skip_confirmation: YesOption = False,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """Re-read a period, and send a correction to each subscriber whose report changed or was never sent."""
    plan_options = PlanOptions(
        list_mails=list_mails or show_diff,
        expected_fingerprint=fingerprint,
        skip_confirmation=skip_confirmation,
        as_json=as_json,
    )
    with open_project_context(project_directory) as context, ExitStack() as stack:
        with show_progress("Comparing") as progress:
            plan = stack.enter_context(
                plan_revision(context, report, parse_selection(period), tenant, progress=progress)
            )
        summary, manifest = plan.summary, plan_options.build_manifest(plan)
        diffs = diff_corrections(context, plan, manifest.mails) if manifest and show_diff else []
        record_diff_views(context.ledger, plan.report.id, diffs, build_cli_actor(reason))
        if not as_json:
            _print_revision_plan(summary)
            _print_mail_diffs(diffs)
        if plan_options.confirm_plan(plan, manifest, summary.action_label):
            with show_progress("Queueing") as progress:
                summary = apply_revision(context, plan, build_cli_actor(reason), progress)
    if as_json:
        print_json(plan_options.build_json(summary, manifest) | ({"diffs": diffs} if show_diff else {}))
    elif summary.applied:
        print_queued(format_count(summary.newly_queued, "mail"))
        if summary.newly_queued < summary.to_send:
            print_line(f"The other {summary.to_send - summary.newly_queued:,} were not: their run has changed.")
    exit_if_attention_needed(any(run.error for run in summary.runs))


def _print_revision_plan(summary: RevisionSummary) -> None:
    print_line(f"Revision of {summary.report} for {summary.periods}, in the ledger {summary.ledger}")
    header = ("Tenant", "Period", "New edition", "Changed", "Never sent", "Unchanged", "Skipped", "Superseded")
    rows: list[tuple[Any, ...]] = [
        (run.tenant, run.period, run.edition, run.changed, run.never_sent, run.unchanged, run.skipped, run.superseded)
        for run in summary.runs
    ]
    if len(rows) > 1:
        rows.append(("Total", "", None, *map(sum, zip(*(row[3:] for row in rows), strict=True))))
    print_table(header, rows, indent="  ")
    print_notes((f"{run.tenant} {run.period}", run.notes) for run in summary.runs)
    for run in summary.runs:
        if run.error:
            print_error(f"{run.tenant} {run.period}: {run.error}")
    print_consequences([run.consequences for run in summary.runs])
    if not summary.to_send and not any(run.error for run in summary.runs):
        has_new_edition = any(run.edition for run in summary.runs)
        print_line("The new edition sends no mail." if has_new_edition else "There is nothing to correct.")


def _print_mail_diffs(diffs: list[MailDiff]) -> None:
    for diff in diffs:
        print_line(f"{diff.tenant} {diff.period}: subscriber {diff.subscriber}, {diff.address}", "bold")
        for part in diff.parts:
            print_line(f"  {part.part}", "dim")
            for line in part.removed:
                print_line(f"  - {line}", "red")
            for line in part.added:
                print_line(f"  + {line}", "green")


@app.command(
    "resolve",
    rich_help_panel=HelpPanel.REMEDIATION,
    epilog='Example: reportfan resolve KEY --as sent --reason "in the relay\'s log"',
)
def resolve_unknown_deliveries(
    resolution: Annotated[
        Literal["sent", "unsent"], typer.Option("--as", description="`unsent` queues the delivery again.")
    ],
    keys: DeliveryKeysArgument = None,
    select_all: Annotated[
        bool, typer.Option("--all", description="Select every unknown that matches --report, --tenant and --period.")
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
    """Resolve `unknown` deliveries: record them as sent, or queue them again."""
    selection = build_delivery_selection(keys, report, tenant, period, select_all=select_all)
    # Recording explicit keys as sent neither sends nor cancels mail, so it needs no confirmation.
    plan_options = PlanOptions(
        list_mails=list_mails,
        expected_fingerprint=fingerprint,
        skip_confirmation=skip_confirmation or bool(keys and resolution == "sent"),
        as_json=as_json,
    )
    with open_project_context(project_directory, tenant=tenant) as context:
        plan = plan_resolution(context, resolution, selection)
        manifest = plan_options.build_manifest(plan)
        if not as_json:
            _print_resolution_plan(plan, resolution, context.ledger.name)
        is_confirmed = plan_options.confirm_plan(plan, manifest, plan.action_label)
        result = apply_resolution(context, plan, build_cli_actor(reason)) if is_confirmed else ResolutionResult()
    if as_json:
        output = {
            "as": resolution,
            "applied": is_confirmed,
            "resolved": result.resolved_count,
            "unknowns": plan.unknown_statuses,
            "left_alone": plan.other_statuses,
            "to_send": len(plan.mails),
            "newly_queued": result.queued_count,
            "withholding_reasons": plan.withholding_reasons,
            "consequences": plan.consequences,
        }
        print_json(plan_options.build_json(output, manifest))
    elif is_confirmed:
        queued = f", and queued {format_count(result.queued_count, 'mail')}" if resolution == "unsent" else ""
        print_line(
            f"Resolved {result.resolved_count:,} as {resolution}{queued}.",
            "yellow" if plan.unsendable_count else "green",
        )
    exit_if_attention_needed(bool(plan.other_statuses or plan.unsendable_count))


def _format_unknown_count(plan: ResolutionPlan) -> str:
    return format_count(len(plan.unknowns), "unknown delivery", "unknown deliveries")


def _print_resolution_plan(plan: ResolutionPlan, resolution: Resolution, ledger_name: str) -> None:
    action = "record as sent" if resolution == "sent" else f"record as unsent, with {len(plan.mails):,} to send"
    print_line(f"In the ledger {ledger_name}: {_format_unknown_count(plan)} to {action}.")
    rows = [
        (status.key, status.report, status.tenant, status.period, status.format_recipient(status.address))
        for status in plan.unknown_statuses
    ]
    print_table((), rows, indent="  ")
    for key, reason in plan.withholding_reasons.items():
        print_line(f"{key}: {reason}", "yellow")
    print_consequences([plan.consequences])
    for status in plan.other_statuses:
        print_line(f"{status.key} is {status.state}, not unknown, so it is left alone.", "yellow")


@app.command(
    "pause",
    rich_help_panel=HelpPanel.REMEDIATION,
    epilog='Example: reportfan pause shipments --tenant berlin --reason "wrong prices"',
)
def pause_deliveries(
    report_argument: OptionalReportArgument = None,
    report_option: ReportFilterOption = None,
    tenant: TenantFilterOption = None,
    period: PeriodFilterOption = None,
    reason: ReasonOption = None,
    _yes: IgnoredYesOption = False,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """Stop sending immediately: globally, or for one report, tenant or run. Deliveries stay queued."""
    with open_project_context(project_directory) as context:
        scopes = build_pause_scopes(context, report_argument or report_option, tenant, parse_optional_selection(period))
        active_pauses = pause_sending(context, scopes, build_cli_actor(reason))
    if as_json:
        print_json(active_pauses)
    else:
        print_pauses(active_pauses)


@app.command(
    "resume", rich_help_panel=HelpPanel.REMEDIATION, epilog="Example: reportfan resume shipments --tenant berlin"
)
def resume_deliveries(
    report_argument: OptionalReportArgument = None,
    report_option: ReportFilterOption = None,
    tenant: TenantFilterOption = None,
    period: PeriodFilterOption = None,
    reason: ReasonOption = None,
    _yes: IgnoredYesOption = False,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """Remove all pauses, or those within one report, tenant or run."""
    with open_project_context(project_directory) as context:
        scopes = build_pause_scopes(context, report_argument or report_option, tenant, parse_optional_selection(period))
        lifted_pauses, remaining_pauses = resume_sending(context, scopes, build_cli_actor(reason))
    if as_json:
        print_json({"lifted": lifted_pauses, "remaining": remaining_pauses})
    else:
        print_line("\n".join(f"Resumed: {pause}" for pause in lifted_pauses) or "There was no such pause.")
        print_pauses(remaining_pauses)
    exit_if_attention_needed(bool(remaining_pauses) and not lifted_pauses)


@app.command(
    "cancel",
    rich_help_panel=HelpPanel.REMEDIATION,
    epilog='Example: reportfan cancel shipments --period 2026-11-01 --reason "wrong prices"',
)
def cancel_period_runs(
    report: ReportArgument,
    period: RequiredPeriodOption,
    tenant: TenantFilterOption = None,
    reason: ReasonOption = None,
    skip_confirmation: YesOption = False,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """Cancel a run's unsent deliveries, and list the subscribers to whom it was already sent."""
    with open_project_context(project_directory, report=report, tenant=tenant) as context:
        runs = require_matching_runs(context, report, build_tenant_filter(tenant), parse_selection(period))
        run_ids = [run.id for run in runs if run.id and can_cancel_run(run)]
        if not as_json:
            print_line(
                f"In the ledger {context.ledger.name}: {format_count(len(run_ids), 'unfinished run')} to cancel."
            )
            print_runs(runs)
        is_confirmed = bool(run_ids) and confirm_action(
            f"Cancel {format_count(len(run_ids), 'run')}?", skip_confirmation=skip_confirmation, as_json=as_json
        )
        cancellations = cancel_runs(context, run_ids, build_cli_actor(reason)) if is_confirmed else []
    if as_json:
        print_json({"applied": is_confirmed, "runs": runs, "cancelled": cancellations})
        return
    for cancellation in cancellations:
        run, recipients = cancellation.run, cancellation.reached_recipients
        print_line(
            f"{run.tenant} {run.period}: {run.counts.get(DeliveryState.CANCELLED, 0):,} cancelled; "
            f"{len(recipients):,} already have it, or may have.",
            "green",
        )
        rows = [
            (recipient.subscriber, recipient.format_recipient(recipient.address), recipient.state)
            for recipient in recipients[:_MAX_DISPLAYED_RECIPIENTS]
        ]
        print_table((), rows, indent="  ")
        if omitted_count := len(recipients) - len(rows):
            print_hint(f"  and {omitted_count:,} more, whom `reportfan deliveries` lists")


@app.command(
    "release",
    rich_help_panel=HelpPanel.REMEDIATION,
    epilog="Example: reportfan release shipments --period 2026-11-01 --tenant berlin",
)
def release_period_runs(
    report: ReportArgument,
    period: RequiredPeriodOption,
    tenant: TenantFilterOption = None,
    reason: ReasonOption = None,
    skip_confirmation: YesOption = False,
    as_json: JsonOption = False,
    project_directory: ProjectDirectoryOption = Path(),
) -> None:
    """Release a held run. A scheduler re-reads its data and queues its deliveries."""
    with open_project_context(project_directory, report=report, tenant=tenant) as context:
        runs = require_matching_runs(context, report, build_tenant_filter(tenant), parse_selection(period))
        held_runs = [run for run in runs if run.state is RunState.HELD]
        if not as_json:
            print_line(f"In the ledger {context.ledger.name}: {format_count(len(held_runs), 'held run')} to release.")
            print_runs(held_runs)
        is_confirmed = bool(held_runs) and confirm_action(
            f"Release {format_count(len(held_runs), 'run')}?", skip_confirmation=skip_confirmation, as_json=as_json
        )
        run_ids = [run.id for run in held_runs if run.id]
        released_count = release_held_runs(context, run_ids, build_cli_actor(reason)) if is_confirmed else 0
    if as_json:
        print_json({"applied": is_confirmed, "released": released_count, "runs": held_runs})
    elif is_confirmed:
        print_line(f"Released {format_count(released_count, 'run')}.", "green")
