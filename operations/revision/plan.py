"""Planning a revision: comparing a new read of each period with its editions. Nothing is written."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import attrgetter

from msgspec import structs

from core.errors import DataError, InvalidRequestError, ProjectError
from core.text import format_count
from ledger.db.connection import Ledger
from ledger.db.restore_detection import require_authoritative
from ledger.deliveries.queries import list_run_deliveries
from ledger.maintenance.future_records import select_incomplete_rereads
from ledger.models import DeliveryState, RunState, UnsentCause
from ledger.queue.pauses import select_pauses
from ledger.runs.cancellation import select_period_editions
from ledger.runs.store import Run
from operations.context import AppContext, ProgressCallback, ignore_progress, resolve_report_tenants
from operations.evidence.suppressions import match_tenant_suppressions
from operations.plans.consequences import SUPPRESSED_BLOCKER, describe_blocker, describe_pauses
from operations.plans.manifest import MailKind, PlannedMail
from operations.plans.snapshot_mails import build_suppressed_state
from operations.queries.runs import find_runs_by_selection
from operations.revision.models import MailDiff, RevisionPeriodSummary, RevisionPlan, RevisionStep
from reports.definition import Report
from reports.snapshot.audience.conditions import describe_withholdings
from reports.snapshot.snapshot import Snapshot, WithholdingCause
from reports.tenants import Tenant
from scheduler.expansion.corrections.editions import compare_editions, diff_editions
from scheduler.expansion.late_rows import select_late_row_runs
from scheduler.expansion.reader import BlockedRead, RunReader
from scheduler.expansion.reader_group import PeriodRead, ReaderGroup
from scheduler.expansion.rename_guard import RenameGuard
from scheduler.expansion.staging import InitialState, build_state_resolver
from scheduler.periods.selection import PeriodSelection
from scheduler.run_periods import get_run_period

_SUPERSEDED_CONSEQUENCE = "The queued mails and dead letters of the last edition are cancelled permanently."
_CANCELLED_CONSEQUENCE = "The last edition was cancelled. The new one also goes to those whose mail was cancelled."


@contextmanager
def plan_revision(
    context: AppContext,
    report_id: str,
    selection: PeriodSelection,
    tenant_id: str | None = None,
    *,
    allowed_tenant_ids: frozenset[str] | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Iterator[RevisionPlan]:
    """Yield an immutable plan, which can be applied until the `with` block ends and deletes its snapshots.

    The plan contains the data that it has read, so applying it sends the values that it compared. An error in one
    tenant's data is reported in that step's summary. Raise `InvalidRequestError` if the arguments select no run.
    """
    ledger = context.ledger
    ledger.read(require_authoritative)
    report, tenant_directory = context.project.get_report(report_id), context.load_tenant_directory()
    tenants = {
        tenant.id: tenant
        for tenant in resolve_report_tenants(tenant_directory, report, tenant_id)
        if allowed_tenant_ids is None or tenant.id in allowed_tenant_ids
    }
    runs = ledger.read(find_runs_by_selection, report.id, None if tenant_id is None else [tenant_id], selection)
    last_editions = [run for run in runs if run.tenant in tenants and not run.superseded]
    if not last_editions:
        raise InvalidRequestError(
            f"The ledger {ledger.name} has no run of {report.id} for {selection}, so there is nothing to correct. "
            "A replay sends a period for the first time."
        )
    rename_guard = ledger.read(RenameGuard.load, context.project, tenant_directory)
    reads = [
        PeriodRead(item=run, tenant_id=run.tenant, calendar_key=(run.start, run.end, tenants[run.tenant].timezone))
        for run in sorted(last_editions, key=attrgetter("tenant", "period"))
    ]

    def plan_tenant_steps(reader: RunReader, tenant_runs: list[Run]) -> Iterator[RevisionStep]:
        return (_plan_step(reader, report, tenants[run.tenant], run) for run in tenant_runs)

    with ReaderGroup(context.project, ledger, context.sources, rename_guard) as readers:
        steps = readers.map_reads(plan_tenant_steps, reads, progress)
        yield RevisionPlan(ledger_name=ledger.name, report=report, selection=selection, steps=tuple(steps))


def diff_corrections(context: AppContext, plan: RevisionPlan, mails: Iterable[PlannedMail]) -> list[MailDiff]:
    """Return what changes in each correction among `mails`, which are mails of `plan`."""
    addresses_by_period: defaultdict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for mail in mails:
        if mail.kind is MailKind.CORRECTION:
            addresses_by_period[mail.tenant, mail.period].setdefault(mail.subscriber, mail.address)
    mail_diffs: list[MailDiff] = []
    for step in plan.steps:
        tenant_id, period = step.summary.tenant, step.summary.period
        if step.snapshot and (addresses := addresses_by_period.get((tenant_id, period))):
            diffs = diff_editions(context.ledger, step.editions, step.snapshot, addresses)
            mail_diffs += (
                MailDiff(tenant=tenant_id, period=period, subscriber=subscriber_id, address=address, parts=parts)
                for subscriber_id, address in addresses.items()
                if (parts := diffs.get(subscriber_id))
            )
    return mail_diffs


def select_late_row_run_ids(ledger: Ledger, run: Run) -> frozenset[int]:
    return frozenset(later_run.id for later_run in ledger.read(select_late_row_runs, run))


def plan_next_edition(ledger: Ledger, report: Report, last_edition: Run, snapshot: Snapshot) -> RevisionStep:
    """Compare `snapshot` with the period's editions. The step has a snapshot only if there is a difference."""
    editions = ledger.read(select_period_editions, last_edition)
    comparison = compare_editions(ledger, editions, snapshot, is_superseded=False)
    resolve_state = comparison.wrap_state_resolver(build_state_resolver(report, only_subscriber=None))
    recipient_ids: set[str] = set()
    withheld_states: dict[str, InitialState] = {}
    skipped_count = 0
    matches = match_tenant_suppressions(ledger, report, last_edition.tenant, snapshot.iter_recipients())
    for subscriber, suppression in matches:
        needs_mail = resolve_state(subscriber).state is DeliveryState.QUEUED
        if needs_mail and suppression:
            withheld_states[subscriber.recipient_id] = build_suppressed_state(suppression)
        if needs_mail and not suppression:
            recipient_ids.add(subscriber.recipient_id)
        elif subscriber.recipient_id not in comparison.unchanged_ids:
            skipped_count += 1

    notes = _describe_first_mail_withholdings(snapshot, comparison.changed_ids | comparison.unchanged_ids)
    if reordered_count := len(comparison.reordered_ids):
        subscribers = format_count(reordered_count, "subscriber has", "subscribers have")
        notes.append(f"{subscribers} the same rows in another order, which is no change.")

    # An edition that mails nobody still records that the period's rows are now complete.
    resolves_finding = (
        last_edition.late_subscriber_count
        or _resolves_condition_error(ledger, last_edition, snapshot)
        or last_edition.mismatched_subscriber_count > len(snapshot.mismatched_subscriber_ids)
        or (last_edition.is_reread and last_edition.id in {run.id for run, _ in ledger.read(select_incomplete_rereads)})
    )
    if recipient_ids <= comparison.identical_pending_ids and not comparison.outdated_count and not resolves_finding:
        summary = RevisionPeriodSummary(
            tenant=last_edition.tenant,
            period=last_edition.period,
            unchanged=len(comparison.unchanged_ids) + len(recipient_ids),
            skipped=skipped_count,
            notes=(f"Nothing has changed since edition {last_edition.edition}.", *notes),
        )
        return RevisionStep(last_edition=last_edition, summary=summary)

    if withheld_states:
        notes.append(describe_blocker(SUPPRESSED_BLOCKER, len(withheld_states)))
    if unknown_count := last_edition.counts.get(DeliveryState.UNKNOWN):
        notes.append(f"{format_count(unknown_count, 'unknown')} counted as sent.")
    if snapshot.note:
        notes.append(snapshot.note)
    superseded_count = sum(last_edition.counts.get(state, 0) for state in (DeliveryState.QUEUED, DeliveryState.FAILED))
    consequences = describe_pauses(ledger.read(select_pauses), report.id, last_edition.tenant, last_edition.period)
    if superseded_count:
        consequences += (_SUPERSEDED_CONSEQUENCE,)
    if last_edition.state is RunState.CANCELLED:
        consequences += (_CANCELLED_CONSEQUENCE,)
    summary = RevisionPeriodSummary(
        tenant=last_edition.tenant,
        period=last_edition.period,
        edition=last_edition.edition + 1,
        to_send=len(recipient_ids),
        changed=len(recipient_ids & comparison.correction_ids),
        never_sent=len(recipient_ids - comparison.correction_ids),
        unchanged=len(comparison.unchanged_ids),
        skipped=skipped_count,
        superseded=superseded_count,
        notes=tuple(notes),
        consequences=consequences,
    )
    return RevisionStep(
        last_edition=last_edition,
        summary=summary,
        snapshot=snapshot,
        editions=tuple(editions),
        mail_kinds={
            subscriber_id: MailKind.CORRECTION if subscriber_id in comparison.correction_ids else MailKind.FIRST
            for subscriber_id in recipient_ids
        },
        withheld_states=withheld_states,
    )


def _plan_step(reader: RunReader, report: Report, tenant: Tenant, last_edition: Run) -> RevisionStep:
    is_cancelled_correction = last_edition.edition > 1 and last_edition.state is RunState.CANCELLED
    if not (last_edition.frozen_at or is_cancelled_correction):
        note = f"Edition {last_edition.edition} is {last_edition.state} and has sent nothing, so it is left alone."
        return _build_empty_step(last_edition, note)
    try:
        period = get_run_period(reader.ledger, last_edition)
        late_row_run_ids = select_late_row_run_ids(reader.ledger, last_edition)
        # A mail that replaces one that still waits keeps its subscriber's hour.
        is_waiting = last_edition.last_send_at and last_edition.last_send_at > reader.ledger.get_current_time()
        send_from = reader.ledger.read(select_period_editions, last_edition)[0].due if is_waiting else None
        read_result = reader.read_period(
            report,
            tenant,
            period,
            edition=last_edition.edition + 1,
            frequency=last_edition.frequency,
            send_from=send_from,
        )
        if isinstance(read_result, BlockedRead):
            return _build_empty_step(last_edition, error=read_result.reason)
        step = plan_next_edition(reader.ledger, report, last_edition, read_result)
        return structs.replace(step, late_row_run_ids=late_row_run_ids)
    except (DataError, ProjectError) as error:
        return _build_empty_step(last_edition, error=str(error))


def _describe_first_mail_withholdings(snapshot: Snapshot, mailed_ids: frozenset[str]) -> list[str]:
    """Return the notes on `send_if` and `cooldown`, which do not apply to the recipients in `mailed_ids`."""
    causes = (
        withholding.cause
        for subscriber_id, withholding in snapshot.withholdings.items()
        if any(recipient.recipient_id not in mailed_ids for recipient in snapshot.iter_recipients(subscriber_id))
    )
    return describe_withholdings(Counter(causes))


def _resolves_condition_error(ledger: Ledger, run: Run, snapshot: Snapshot) -> bool:
    """Return True if `send_if` failed in `run` for a subscriber for whom it does not fail in `snapshot`."""
    if not run.counts.get(DeliveryState.FAILED):
        return False
    withholdings = (
        snapshot.withholdings.get(delivery.subscriber)
        for delivery in ledger.read(list_run_deliveries, run.id, [DeliveryState.FAILED])
        if delivery.cause is UnsentCause.CONDITION_ERROR
    )
    return any(not item or item.cause is not WithholdingCause.CONDITION_ERROR for item in withholdings)


def _build_empty_step(last_edition: Run, *notes: str, error: str | None = None) -> RevisionStep:
    summary = RevisionPeriodSummary(tenant=last_edition.tenant, period=last_edition.period, notes=notes, error=error)
    return RevisionStep(last_edition=last_edition, summary=summary)
