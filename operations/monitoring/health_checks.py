"""The health checks: pure functions from a `HealthView` to issues, which `health` groups into findings.

To add a check, write a function and list it in `HEALTH_CHECKS`. If it needs more data, add a field to `HealthView`.
"""

from collections.abc import Callable, Iterator
from datetime import datetime
from enum import StrEnum
from shlex import quote

from msgspec import Struct, structs

from core.routes import get_destination_name
from core.text import ensure_end_punctuation, format_count, format_duration
from ledger.models import DeliveryState, RunState
from ledger.runs.predecessors import is_held_for_rename
from ledger.runs.restrictions import can_discard_test_run
from ledger.runs.store import Run
from operations.monitoring.health_view import STALL_THRESHOLD, HealthView
from operations.monitoring.reconciliation import get_report_deadline
from reports.calendars.loading import describe_list_end
from scheduler.clock import CLOCK_TOLERANCE

OWNERSHIP_GROUPING_KEY = "ownership"
CONDITION_ERROR_GROUPING_KEY = "condition_error"


# Findings are listed in the order of these members.
class FindingKind(StrEnum):
    RESTORED = "restored"
    LEDGER = "ledger"
    PROJECT = "project"
    CLOCK = "clock"
    RENAMED = "renamed"
    REMOVED = "removed"
    RELAY = "relay"
    NO_WORKER = "no_worker"
    UNROUTED = "unrouted"
    UNHEARD = "unheard"
    MAILBOX = "mailbox"
    NO_RUN = "no_run"
    OVERDUE = "overdue"
    FAILED = "failed"
    HELD = "held"
    MISSED = "missed"
    CALENDAR_END = "calendar_end"
    READ_EARLY = "read_early"
    PARTIAL_REPLAY = "left_out"
    NO_AUDIENCE = "nobody"
    TEST_RUN = "test_run"
    OWNER_MISMATCH = "owner_mismatch"
    LATE_ROWS = "late_rows"
    UNKNOWN = "unknown"
    DEAD_LETTERS = "dead_letters"
    UNDELIVERED = "undelivered"


class HealthIssue(Struct, frozen=True, kw_only=True):
    """One problem of one tenant, or of the whole installation if `tenant` is empty."""

    kind: FindingKind
    report: str = ""
    period: str = ""
    tenant: str = ""
    affected_count: int = 1
    detail: str | None = None
    grouping_key: str = ""  # separates findings that have the same kind, report and period


type HealthCheck = Callable[[HealthView], Iterator[HealthIssue]]


def check_restored_ledger(view: HealthView) -> Iterator[HealthIssue]:
    if view.block_reason:
        yield HealthIssue(kind=FindingKind.RESTORED, detail=view.block_reason)


def check_ledger_ownership(view: HealthView) -> Iterator[HealthIssue]:
    if view.ownership_conflict:
        yield HealthIssue(kind=FindingKind.PROJECT, detail=view.ownership_conflict, grouping_key=OWNERSHIP_GROUPING_KEY)


def check_ledger_writes(view: HealthView) -> Iterator[HealthIssue]:
    if view.write_error:
        yield build_ledger_issue(view.write_error)


def build_ledger_issue(error_message: str) -> HealthIssue:
    detail = (
        f"{ensure_end_punctuation(error_message)} Mail cannot be scheduled or sent while the ledger cannot be written. "
        "Free or add disk space, or repair the database; the service then resumes by itself."
    )
    return HealthIssue(kind=FindingKind.LEDGER, detail=detail)


def check_project_errors(view: HealthView) -> Iterator[HealthIssue]:
    """Report the errors that any service recorded, and those of the project as this process loaded it."""
    messages = {("", ""): view.reload_errors[0].message} if view.reload_errors else {}
    messages |= {(error.report, error.tenant): error.message for error in view.project_errors}
    messages |= {(report, ""): message for report, message in view.project.report_errors.items()}
    for (report, tenant), message in messages.items():
        grouping_key = "tenants" if tenant else ""
        yield HealthIssue(
            kind=FindingKind.PROJECT, report=report, tenant=tenant, detail=message, grouping_key=grouping_key
        )


def check_unconfigured_relays(view: HealthView) -> Iterator[HealthIssue]:
    configured_relays = {name for name, relay in view.project.settings.all_queues.items() if relay.is_configured}
    for run in view.open_runs:
        for name in view.waiting_queues[run.id]:
            if name not in configured_relays:
                detail = f"Mail waits for the relay {name}, which has no `host` in the settings"
                if destination := get_destination_name(name):
                    detail = f"Deliveries wait for the destination {destination}, which is not in the settings"
                yield HealthIssue(kind=FindingKind.RELAY, tenant=run.tenant, detail=detail, grouping_key=name)


def check_relay_outages(view: HealthView) -> Iterator[HealthIssue]:
    for outage in view.outages:
        # With the start time in the key, the relay's next outage is a new finding and needs its own acknowledgement.
        first_started_at = min(other.started_at for other in view.outages if other.relay == outage.relay)
        duration, destination = format_duration(view.now - outage.started_at), get_destination_name(outage.relay)
        subject = f"destination {destination}" if destination else f"relay {outage.relay}"
        yield HealthIssue(
            kind=FindingKind.RELAY,
            tenant=outage.tenant,
            detail=f"The {subject} has been paused for {duration}: {outage.reason}",
            grouping_key=f"{outage.relay} {first_started_at}",
        )


def check_worker_availability(view: HealthView) -> Iterator[HealthIssue]:
    if view.oldest_wait > STALL_THRESHOLD and not view.live_worker_count and not view.pauses:
        detail = f"Mail has waited for {format_duration(view.oldest_wait)}, and no worker is running"
        yield HealthIssue(kind=FindingKind.NO_WORKER, detail=detail)


def check_unrouted_events(view: HealthView) -> Iterator[HealthIssue]:
    detail = (
        f"Events have waited for more than {format_duration(STALL_THRESHOLD)} to be routed. Is a scheduler running?"
    )
    for group in view.unrouted_events:
        yield HealthIssue(
            kind=FindingKind.UNROUTED, tenant=group.tenant, affected_count=group.event_count, detail=detail
        )


def check_events_without_listener(view: HealthView) -> Iterator[HealthIssue]:
    for group in view.events_without_listener:
        detail = f"No report listened to some events of the kind {group.kind}. `reportfan events --unheard` lists them"
        yield HealthIssue(
            kind=FindingKind.UNHEARD,
            tenant=group.tenant,
            affected_count=group.event_count,
            detail=detail,
            grouping_key=group.kind,
        )


def check_bounce_mailbox(view: HealthView) -> Iterator[HealthIssue]:
    error = view.mailbox_error
    if view.project.settings.evidence.imap and error and (duration := view.now - error.started_at) > STALL_THRESHOLD:
        detail = f"For {format_duration(duration)}, no bounce or complaint has been ingested. {error.message}"
        yield HealthIssue(kind=FindingKind.MAILBOX, detail=detail)


def check_clock(view: HealthView) -> Iterator[HealthIssue]:
    """Report what is dated in the future. The ledger cannot tell whether the clock was wrong then or is wrong now."""
    detail = (
        "Some records are dated in the future, so the ledger's clock is behind now or was ahead. If it is wrong now, "
        "correct it. Otherwise a scheduler reads each affected period again when it falls due, and mails only those "
        "who got nothing; `reportfan acknowledge` accepts this finding"
    )
    for group in view.future_records:
        yield HealthIssue(
            kind=FindingKind.CLOCK,
            report=group.report,
            tenant=group.tenant,
            affected_count=group.record_count,
            detail=f"{group.report or 'Events'}: {detail}",
        )
    last_pass = view.last_scheduler_pass
    if not view.future_records and last_pass and last_pass > view.now + CLOCK_TOLERANCE:
        yield HealthIssue(kind=FindingKind.CLOCK, detail=detail)


def check_incomplete_rereads(view: HealthView) -> Iterator[HealthIssue]:
    for run, subscriber_count in view.incomplete_rereads:
        yield _build_run_issue(FindingKind.READ_EARLY, run, affected_count=subscriber_count)


def check_calendar_reconciliation(view: HealthView) -> Iterator[HealthIssue]:
    """Report each period that is owed and has no run, and each report that has disappeared."""
    removed_reports = view.reconciliation.removed_reports
    for report, tenants in removed_reports.items():
        detail = (
            f"The report {report} has disappeared from the project. Restore it, or if it has a new id, run "
            f"`reportfan rename report {quote(report)} NEW`. If it was removed on purpose, `reportfan acknowledge` "
            "this finding, and none of its periods is owed any more"
        )
        for tenant in tenants or [""]:
            yield HealthIssue(kind=FindingKind.REMOVED, report=report, tenant=tenant, detail=detail)
    for owed in view.reconciliation.owed_periods:
        if not owed.is_absent:
            yield HealthIssue(kind=FindingKind.NO_RUN, report=owed.report, period=owed.period, tenant=owed.tenant)
        elif owed.report not in removed_reports:
            detail = (
                f"{owed.report} is due from {owed.period} on for a tenant that it no longer has. Restore the tenant, "
                "or if it has a new id, run `reportfan rename tenant OLD NEW`. If it was removed on purpose, "
                "`reportfan acknowledge` this finding, and none of its periods is owed any more"
            )
            yield HealthIssue(
                kind=FindingKind.REMOVED, report=owed.report, tenant=owed.tenant, detail=detail, grouping_key="tenants"
            )


def check_period_lists(view: HealthView) -> Iterator[HealthIssue]:
    for report in view.project.scheduled_reports.values():
        if detail := describe_list_end(report.definition, report.calendar_files, view.now.date()):
            # With the text in the key, a list that has ended needs another acknowledgement than one that will.
            yield HealthIssue(
                kind=FindingKind.CALENDAR_END, report=report.id, detail=f"{report.id}: {detail}", grouping_key=detail
            )


def check_overdue_runs(view: HealthView) -> Iterator[HealthIssue]:
    for run in view.open_runs:
        started_at = view.deadline_starts.get(run.id)
        if started_at and view.now > started_at + get_report_deadline(view.project, run.report):
            yield _build_run_issue(FindingKind.OVERDUE, run, detail=_describe_progress(run))


def check_stopped_runs(view: HealthView) -> Iterator[HealthIssue]:
    for run in view.open_runs:
        if _was_stopped_by_wrong_clock(run, view.now):
            continue  # `check_clock` reports it, and it is read again when it is due
        match run.state:
            case RunState.FAILED:
                yield _build_run_issue(FindingKind.FAILED, run, detail=run.reason)
            case RunState.HELD if is_held_for_rename(run):
                yield _build_run_issue(FindingKind.RENAMED, run, detail=run.reason)
            case RunState.HELD:
                yield _build_run_issue(FindingKind.HELD, run, detail=run.reason)
            case RunState.MISSED:
                yield _build_run_issue(FindingKind.MISSED, run)


def check_partial_replays(view: HealthView) -> Iterator[HealthIssue]:
    """Report due runs that were replayed for one subscriber, and skipped the others."""
    for run in view.open_runs:
        is_partial = run.only_subscriber is not None and run.counts.get(DeliveryState.SKIPPED)
        if is_partial and run.state is RunState.DONE and run.due < view.now:
            yield _build_run_issue(FindingKind.PARTIAL_REPLAY, run)


def check_empty_audiences(view: HealthView) -> Iterator[HealthIssue]:
    for run in view.runs_without_audience:
        yield _build_run_issue(FindingKind.NO_AUDIENCE, run)


def check_test_runs(view: HealthView) -> Iterator[HealthIssue]:
    for run in view.withheld_test_runs:
        command = "replay" if can_discard_test_run(run, view.project.settings.mail.restriction) else "revise"
        issue = _build_run_issue(FindingKind.TEST_RUN, run, detail=f"`reportfan {command}` reads it again and sends it")
        yield structs.replace(issue, grouping_key=command)


def check_incomplete_runs(view: HealthView) -> Iterator[HealthIssue]:
    for run in view.incomplete_runs:
        if run.mismatched_subscriber_count:
            yield _build_run_issue(FindingKind.OWNER_MISMATCH, run, affected_count=run.mismatched_subscriber_count)
        if run.late_subscriber_count:
            yield _build_run_issue(FindingKind.LATE_ROWS, run, affected_count=run.late_subscriber_count)


def check_unknown_deliveries(view: HealthView) -> Iterator[HealthIssue]:
    for run in view.open_runs:
        if unknown_count := run.counts.get(DeliveryState.UNKNOWN):
            yield _build_run_issue(FindingKind.UNKNOWN, run, affected_count=unknown_count)


def check_dead_letters(view: HealthView) -> Iterator[HealthIssue]:
    for run in view.open_runs:
        if condition_error_count := view.condition_error_counts.get(run.id, 0):
            issue = _build_run_issue(FindingKind.DEAD_LETTERS, run, affected_count=condition_error_count)
            yield structs.replace(issue, grouping_key=CONDITION_ERROR_GROUPING_KEY)
        if retryable_count := run.counts.get(DeliveryState.FAILED, 0) - condition_error_count:
            yield _build_run_issue(FindingKind.DEAD_LETTERS, run, affected_count=retryable_count)


def check_undelivered_mail(view: HealthView) -> Iterator[HealthIssue]:
    for run in view.abnormal_runs:
        yield HealthIssue(
            kind=FindingKind.UNDELIVERED,
            report=run.report,
            period=run.period,
            tenant=run.tenant,
            affected_count=run.lost_count,
        )


HEALTH_CHECKS: tuple[HealthCheck, ...] = (
    check_restored_ledger,
    check_ledger_writes,
    check_ledger_ownership,
    check_project_errors,
    check_unconfigured_relays,
    check_relay_outages,
    check_worker_availability,
    check_unrouted_events,
    check_events_without_listener,
    check_bounce_mailbox,
    check_clock,
    check_incomplete_rereads,
    check_calendar_reconciliation,
    check_period_lists,
    check_overdue_runs,
    check_stopped_runs,
    check_partial_replays,
    check_empty_audiences,
    check_test_runs,
    check_incomplete_runs,
    check_unknown_deliveries,
    check_dead_letters,
    check_undelivered_mail,
)


def collect_issues(view: HealthView) -> list[HealthIssue]:
    return [issue for check in HEALTH_CHECKS for issue in check(view)]


def _was_stopped_by_wrong_clock(run: Run, now: datetime) -> bool:
    """Return True if `run` is not due yet, and only a clock that was ahead can explain its state."""
    if run.end and run.end > now:
        return True
    waits_for_due_time = run.next_read_at is not None and run.next_read_at >= run.due
    return bool(run.end) and run.due > now and (run.state is RunState.MISSED or waits_for_due_time)


def _build_run_issue(kind: FindingKind, run: Run, *, affected_count: int = 1, detail: str | None = None) -> HealthIssue:
    return HealthIssue(
        kind=kind, report=run.report, period=run.period, tenant=run.tenant, affected_count=affected_count, detail=detail
    )


def _describe_progress(run: Run) -> str:
    if not run.frozen_at:
        return run.reason or "It has not been read yet"
    return f"{format_count(run.counts.get(DeliveryState.QUEUED, 0), 'mail')} of {run.audience:,} still to go"
