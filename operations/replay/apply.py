"""Applying a replay plan. A run or delivery that has changed since the plan was made is not modified."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, groupby
from operator import attrgetter
from threading import Lock

from msgspec import Struct, structs

from core.errors import ConcurrentModificationError
from core.text import format_count
from ledger.admin.audit_log import Actor, insert_audit_entry, replace_audit_targets
from ledger.admin.audit_targets import AuditTarget
from ledger.admin.known_ids import load_rename_map
from ledger.admin.project_state import upsert_project_errors
from ledger.db.connection import Ledger, Transaction
from ledger.deliveries.queries import insert_former_addresses
from ledger.deliveries.transitions import apply_transitions
from ledger.deliveries.waiting import release_waiting_deliveries
from ledger.models import DeliveryState, Priority, RunState
from ledger.runs.cancellation import reopen_cancelled_run
from ledger.runs.cursors import select_cursors
from ledger.runs.leases import insert_template_version, lease_runs
from ledger.runs.restrictions import discard_test_run, register_restriction
from ledger.runs.snapshots import fetch_template_files
from ledger.runs.store import Run, insert_runs, lock_runs, update_run
from operations.context import AppContext, ProgressCallback, ignore_progress
from operations.replay.models import PlannedRequeue, ReplayPeriodSummary, ReplayPlan, ReplayStep, ReplayTarget
from operations.replay.targets import find_overlapping_run, select_nearby_runs
from reports.definition import Report
from reports.project import Project
from reports.rendering.loading.assets import find_frozen_logo
from reports.snapshot.snapshot import Snapshot
from scheduler.cursors import sync_report_cursors
from scheduler.due_runs import build_period_run
from scheduler.event_routing import create_run_for_event
from scheduler.expansion.expander import expand_runs
from scheduler.expansion.reader import BlockedRead, record_blocked_read
from scheduler.expansion.staging import MAX_BATCH_RUN_COUNT
from scheduler.frozen_senders import update_frozen_senders
from scheduler.known_ids import sync_known_ids
from scheduler.periods.timeline import Timeline

# The runs of a batch are leased together, so this limits how long a leased run waits for the others.
_MAX_BATCH_ROW_COUNT = 40_000
_CONCURRENT_BATCH_COUNT = 4
REQUEUE_BATCH_SIZE = 2000
_CONFLICT_NOTE = "The run changed after the plan was made, so it was left to a scheduler or another replay."


class ReplaySummary(Struct, frozen=True, kw_only=True):
    """What a replay would do or, once `applied` is true, its result."""

    ledger: str
    report: str
    periods: str
    has_history: bool
    to_send: int
    already_sent: int
    queued: int
    unknown: int
    skipped: int
    not_ended: int
    joined_later: int
    problems: tuple[str, ...]
    runs: tuple[ReplayPeriodSummary, ...]
    applied: bool = False
    newly_queued: int = 0
    deferred: int = 0  # Runs that cannot be frozen now, and are recorded so that they are sent later.
    stopped: int = 0  # Runs that are held, cancelled or waiting for data.

    @property
    def has_errors(self) -> bool:
        """True if some mail may be due that the plan could not count."""
        return bool(self.problems) or any(period_summary.error for period_summary in self.runs)

    @property
    def action_label(self) -> str:
        """What the operator confirms, as an imperative phrase."""
        mails, runs = format_count(self.to_send, "mail"), format_count(self.deferred, "run")
        if self.deferred:
            return f"Queue {mails} and schedule {runs} for later" if self.to_send else f"Schedule {runs} for later"
        return f"Queue {mails}" if self.to_send else "Record the replay, which sends no mail"

    @property
    def no_mail_explanation(self) -> str | None:
        """Why the replay queues no mail, or None if it queues some or could not count them."""
        if self.to_send or self.has_errors:
            return None
        if self.stopped:
            runs = format_count(self.stopped, "run is", "runs are")
            return f"This replay queues no mail. {runs} stopped or waiting: the notes say why."
        if self.queued or self.unknown:
            return f"This replay queues no mail: {self.queued:,} already queued, and {self.unknown:,} unknown."
        return "There is nothing to send."


class _ExpansionResult(Struct, frozen=True, kw_only=True):
    queued_count: int = 0
    conflict_indexes: frozenset[int] = frozenset()  # The steps whose run has changed since the plan was made.


def summarize_replay(context: AppContext, plan: ReplayPlan) -> ReplaySummary:
    period_summaries = tuple(step.summary for step in plan.steps)
    return ReplaySummary(
        ledger=context.ledger.name,
        report=plan.report.id,
        periods=str(plan.selection),
        has_history=plan.has_history,
        to_send=plan.to_send_count,
        already_sent=sum(summary.already_sent for summary in period_summaries),
        queued=sum(summary.queued for summary in period_summaries),
        unknown=sum(summary.unknown for summary in period_summaries),
        skipped=sum(summary.skipped for summary in period_summaries),
        not_ended=plan.not_ended_count,
        joined_later=plan.joined_later_count,
        problems=plan.tenant_errors,
        runs=period_summaries,
        deferred=sum(summary.deferred for summary in period_summaries),
        stopped=sum(summary.stopped for summary in period_summaries),
    )


def apply_replay(
    context: AppContext, plan: ReplayPlan, actor: Actor, progress: ProgressCallback = ignore_progress
) -> ReplaySummary:
    """Make the writes of `plan`, and return its summary with the result. Applying it again queues nothing twice."""
    context.ledger.write(register_restriction, context.project.settings.mail.restriction)
    action_id = context.ledger.write(_begin_replay, context.project, plan, actor)
    queued_count = 0
    period_summaries: list[ReplayPeriodSummary] = []
    progress(0, len(plan.steps))
    for steps, expansion_result in _expand_step_batches(context, plan, action_id):
        queued_count += expansion_result.queued_count
        for index, step in enumerate(steps):
            queued_count += _apply_requeues(context.ledger, plan, step, action_id)
            queued_count += _apply_releases(context.ledger, step, action_id)
            summary = step.summary
            if index in expansion_result.conflict_indexes:
                summary = structs.replace(summary, notes=(*summary.notes, _CONFLICT_NOTE))
            period_summaries.append(summary)
        progress(len(period_summaries), len(plan.steps))
    # If a concurrent change kept part of the plan from being applied, the entry keeps saying "planned".
    if queued_count == plan.to_send_count:
        targets = [_build_audit_target(plan, summary, "queued") for summary in period_summaries]
        context.ledger.write(replace_audit_targets, action_id, targets)
    return structs.replace(
        summarize_replay(context, plan), runs=tuple(period_summaries), applied=True, newly_queued=queued_count
    )


def requeue_deliveries(
    transaction: Transaction, report: Report, requeues: Sequence[PlannedRequeue], action_id: int
) -> int:
    """Queue the deliveries that have not changed and whose run may still send. Return their count."""
    runs = lock_runs(transaction, {requeue.delivery.run_id for requeue in requeues})
    current_run_ids = {run.id for run in runs.values() if not run.superseded and run.state is not RunState.CANCELLED}
    transitions = [requeue.transition for requeue in requeues if requeue.delivery.run_id in current_run_ids]
    former_versions = {requeue.delivery.template for requeue in requeues if requeue.transition.template}
    former_files = fetch_template_files(transaction, former_versions)
    for version in sorted(former_versions):  # the templates are replaced, but the logo stays as it was frozen
        templates = report.templates.add_logo(find_frozen_logo(former_files.get(version, {})))
        insert_template_version(transaction, report.templates.get_version_with_logo_of(version), templates.files)
    queued_ids = {transition.delivery_id for transition in apply_transitions(transaction, transitions, action_id)}
    former_addresses = [
        (requeue.delivery.id, requeue.delivery.address)
        for requeue in requeues
        if requeue.transition.address and requeue.delivery.id in queued_ids
    ]
    insert_former_addresses(transaction, former_addresses)
    return len(queued_ids)


def _begin_replay(transaction: Transaction, project: Project, plan: ReplayPlan, actor: Actor) -> int:
    """Create the report's cursors and the audit entry. Return the entry's id."""
    sync_known_ids(transaction, project, plan.tenant_directory)
    if plan.tenant_directory.exclude_former_ids(load_rename_map(transaction)) != plan.tenant_directory:
        raise ConcurrentModificationError("A report or tenant was renamed after the plan was made. Plan it again.")
    # Every tenant gets a cursor, so that a later change of the report's calendar takes these runs into account.
    sync_report_cursors(transaction, plan.report, list(plan.tenant_directory.iter_report_tenants(plan.report)))
    tenant_errors = {
        (report_id, tenant_id): message
        for (report_id, tenant_id), message in plan.tenant_directory.errors.items()
        if tenant_id
    }
    upsert_project_errors(transaction, tenant_errors)
    tenant_ids = {step.target.tenant_id for step in plan.steps}
    scope = f"tenant {min(tenant_ids)}" if len(tenant_ids) == 1 else format_count(len(tenant_ids), "tenant")
    if plan.options.subscriber is not None:
        scope += f", subscriber {plan.options.subscriber}"
    description = f"{plan.report.id} {plan.selection}, {scope}: {plan.to_send_count:,} to send"
    return insert_audit_entry(
        transaction,
        actor,
        "replay",
        description,
        [_build_audit_target(plan, step.summary, "planned") for step in plan.steps],
    )


def _build_audit_target(plan: ReplayPlan, summary: ReplayPeriodSummary, outcome: str) -> AuditTarget:
    return AuditTarget(
        tenant=summary.tenant, report=plan.report.id, period=summary.period, outcome=outcome, mail_count=summary.to_send
    )


def _expand_step_batches(
    context: AppContext, plan: ReplayPlan, action_id: int
) -> Iterator[tuple[list[ReplayStep], _ExpansionResult]]:
    """Apply the expansions of each batch of steps, and yield the batches in order, each with its result."""
    batches, staging_lock = list(_iter_step_batches(plan.steps)), Lock()

    def expand_batch(steps: list[ReplayStep]) -> tuple[list[ReplayStep], _ExpansionResult]:
        return steps, _apply_expansions(context, plan, steps, action_id, staging_lock)

    # Small runs mostly wait for the ledger's replies, so their batches overlap. Events must keep their order.
    has_large_step = any(_count_step_rows(step) > _MAX_BATCH_ROW_COUNT for step in plan.steps)
    if len(batches) == 1 or has_large_step or plan.report.definition.event or context.ledger.dialect.has_single_writer:
        yield from map(expand_batch, batches)
    else:
        with ThreadPoolExecutor(_CONCURRENT_BATCH_COUNT, "replay") as executor:
            yield from executor.map(expand_batch, batches, buffersize=_CONCURRENT_BATCH_COUNT)


def _count_step_rows(step: ReplayStep) -> int:
    return step.summary.to_send + step.summary.skipped + (step.snapshot.row_count if step.snapshot else 0)


def _iter_step_batches(steps: Iterable[ReplayStep]) -> Iterator[list[ReplayStep]]:
    batch: list[ReplayStep] = []
    batch_row_count = 0
    for step in steps:
        row_count = _count_step_rows(step)
        if batch and (len(batch) == MAX_BATCH_RUN_COUNT or batch_row_count + row_count > _MAX_BATCH_ROW_COUNT):
            yield batch
            batch, batch_row_count = [], 0
        batch.append(step)
        batch_row_count += row_count
    if batch:
        yield batch


def _apply_expansions(
    context: AppContext, plan: ReplayPlan, steps: Sequence[ReplayStep], action_id: int, staging_lock: Lock
) -> _ExpansionResult:
    """Lease the runs that `steps` expand, and freeze each one or record it as blocked, as planned."""
    project, ledger = context.project, context.ledger
    read_results = {index: step.expansion.read_result for index, step in enumerate(steps) if step.expansion}
    if not read_results:
        return _ExpansionResult()
    leased_runs = ledger.write(_lease_step_runs, context, plan, steps, action_id)

    run_snapshots = [
        (run, snapshot) for index, run in leased_runs.items() if isinstance(snapshot := read_results[index], Snapshot)
    ]
    withheld_states = {run.id: steps[index].withheld_states for index, run in leased_runs.items()}
    frozen_runs = expand_runs(project, ledger, plan.report, run_snapshots, withheld_states, staging_lock=staging_lock)
    applied_indexes = {index for index, run in leased_runs.items() if run.id in frozen_runs}
    for index, run in leased_runs.items():
        read_result = read_results[index]
        if isinstance(read_result, BlockedRead) and record_blocked_read(project, ledger, run, read_result):
            applied_indexes.add(index)
    return _ExpansionResult(
        queued_count=sum(run.counts.get(DeliveryState.QUEUED, 0) for run in frozen_runs.values()),
        conflict_indexes=frozenset(read_results) - applied_indexes,
    )


def _lease_step_runs(
    transaction: Transaction, context: AppContext, plan: ReplayPlan, steps: Sequence[ReplayStep], action_id: int
) -> dict[int, Run]:
    """Create the missing runs, and return the leased runs by index in `steps`. One that has changed is not leased."""
    runs = {index: step.expansion.run for index, step in enumerate(steps) if step.expansion and step.expansion.run}
    if new_targets := {index: step.target for index, step in enumerate(steps) if step.expansion and index not in runs}:
        create_runs = _create_event_runs if plan.report.definition.event else _create_calendar_runs
        runs |= create_runs(transaction, plan, new_targets, action_id)
    runs = dict(sorted(runs.items()))
    for run in runs.values():
        if run.frozen_at:
            discard_test_run(transaction, run.id, context.project.settings.mail.restriction, action_id)
    leased_runs = lease_runs(
        transaction,
        runs.values(),
        context.project.settings.delivery.lease,
        action_id,
        only_subscriber=plan.options.subscriber,
        priority=Priority.LATE,
    )
    return {index: leased_runs[run.id] for index, run in runs.items() if run.id in leased_runs}


def _create_event_runs(
    transaction: Transaction, plan: ReplayPlan, targets: Mapping[int, ReplayTarget], action_id: int
) -> dict[int, Run]:
    """Create a run for each missed event that still has none. Return the runs under the keys of their targets."""
    runs = {}
    for index, target in targets.items():
        tenant, event = plan.tenant_directory.tenants[target.tenant_id], target.missed_event
        if event and (run := create_run_for_event(transaction, plan.report, tenant, event, action_id)):
            runs[index] = run
    return runs


def _create_calendar_runs(
    transaction: Transaction, plan: ReplayPlan, targets: Mapping[int, ReplayTarget], action_id: int
) -> dict[int, Run]:
    """Create a run for each target, and return the runs under the keys of their targets.

    A target is skipped if its calendar has changed, or an overlapping run has been created, since the plan was made.
    """
    report_id, tenant_ids = plan.report.id, {target.tenant_id for target in targets.values()}
    cursors = {cursor.key: cursor for cursor in select_cursors(transaction, report_id, tenant_ids, for_update=True)}
    tenant_periods = [(target.tenant_id, target.period) for target in targets.values()]
    nearby_runs = select_nearby_runs(transaction, report_id, tenant_periods)
    new_runs = []
    for target in targets.values():
        period, cursor = target.period, cursors.get((report_id, target.tenant_id, target.frequency))
        if cursor is None:
            continue
        is_period_unchanged = Timeline.from_json(cursor.calendars).get_period_at(period.start).end == period.end
        if is_period_unchanged and not find_overlapping_run(cursor, period, nearby_runs[cursor.tenant]):
            new_runs.append(build_period_run(cursor, period, RunState.WAITING, None, Priority.LATE))
    indexes = {(target.tenant_id, target.period.label): index for index, target in targets.items()}
    return {indexes[run.tenant, run.period]: run for run in insert_runs(transaction, new_runs, action_id)}


def _apply_requeues(ledger: Ledger, plan: ReplayPlan, step: ReplayStep, action_id: int) -> int:
    """Reopen the step's frozen runs and queue its deliveries. Return the number queued."""
    if step.new_senders:
        ledger.write(update_frozen_senders, step.new_senders)
    # Only a cancellation that the plan has shown is undone.
    cancelled_run_ids = {run.id for run in step.target.editions if run.state is RunState.CANCELLED}
    for run_id in cancelled_run_ids & {requeue.delivery.run_id for requeue in step.requeues}:
        ledger.write(reopen_cancelled_run, run_id, action_id)
    restricted_run_ids = [run.id for run in step.target.editions if run.only_subscriber is not None]
    if restricted_run_ids and plan.options.subscriber is None:
        ledger.write(_clear_only_subscriber, restricted_run_ids, action_id)
    return sum(
        ledger.write(requeue_deliveries, plan.report, requeues, action_id)
        for requeues in batched(step.requeues, REQUEUE_BATCH_SIZE, strict=False)
    )


def _apply_releases(ledger: Ledger, step: ReplayStep, action_id: int) -> int:
    """Send the step's waiting mail at once. Return the count of those that were still waiting."""
    return sum(
        ledger.write(release_waiting_deliveries, run_id, [delivery.id for delivery in deliveries], action_id)
        for run_id, deliveries in groupby(step.releases, attrgetter("run_id"))
    )


def _clear_only_subscriber(transaction: Transaction, run_ids: Collection[int], action_id: int) -> None:
    """Record that runs which were frozen for one subscriber now cover their whole audience."""
    for run in lock_runs(transaction, run_ids).values():
        if run.only_subscriber is not None and run.frozen_at and run.state is not RunState.CANCELLED:
            update_run(transaction, run.id, action_id=action_id, only_subscriber=None)
