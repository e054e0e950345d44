"""Applying a revision's plan: creating and freezing each period's next edition."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import takewhile
from threading import Lock

from msgspec import structs

from ledger.admin.audit_log import Actor, insert_audit_entry
from ledger.admin.audit_targets import AuditTarget
from ledger.db.connection import Ledger, Transaction
from ledger.models import DeliveryState, RunState
from ledger.runs.cancellation import insert_next_edition, select_period_editions
from ledger.runs.leases import lease_runs
from ledger.runs.restrictions import register_restriction
from ledger.runs.store import Run
from operations.context import AppContext, ProgressCallback, ignore_progress
from operations.revision.models import RevisionPlan, RevisionStep, RevisionSummary
from operations.revision.plan import plan_next_edition, select_late_row_run_ids
from reports.definition import Report
from reports.snapshot.spool import Spool
from scheduler.expansion.expander import expand_runs

_MAX_CONCURRENT_STEP_ROW_COUNT = 2000
_CONFLICT_NOTE = "The run changed after the plan was made, so it was left to a scheduler or another revision."


def apply_revision(
    context: AppContext, plan: RevisionPlan, actor: Actor, progress: ProgressCallback = ignore_progress
) -> RevisionSummary:
    """Freeze the planned editions, and return the plan's summary with the result.

    A period is not modified if, since the plan was made, its last edition has been superseded or another subscriber
    has come to need a mail.
    """
    context.ledger.write(register_restriction, context.project.settings.mail.restriction)
    concurrent_groups, serial_indexes = _group_step_indexes(plan.steps)
    step_count = sum(map(len, concurrent_groups)) + len(serial_indexes)
    frozen_runs: dict[int, Run | None] = {}
    progress_lock, is_cancelled = Lock(), False

    def apply_steps(indexes: list[int]) -> None:
        for index in takewhile(lambda _: not is_cancelled, indexes):
            with progress_lock:
                progress(len(frozen_runs), step_count)
            frozen_runs[index] = _apply_step(context, plan.report, plan.steps[index], actor)

    thread_count = 1 if context.ledger.dialect.has_single_writer else context.project.settings.scheduler.readers
    with ThreadPoolExecutor(thread_count, "revise") as executor:
        try:
            list(executor.map(apply_steps, concurrent_groups))
        except BaseException:
            is_cancelled = True
            raise
    apply_steps(serial_indexes)

    summaries = [step.summary for step in plan.steps]
    queued_count = 0
    for index, run in frozen_runs.items():
        if run:
            queued_count += run.counts.get(DeliveryState.QUEUED, 0)
        else:
            summaries[index] = structs.replace(summaries[index], notes=(*summaries[index].notes, _CONFLICT_NOTE))
    return structs.replace(plan.summary, runs=tuple(summaries), applied=True, newly_queued=queued_count)


def _group_step_indexes(steps: Sequence[RevisionStep]) -> tuple[list[list[int]], list[int]]:
    """Return the indexes of the steps that have a snapshot: groups that may overlap, and those to apply serially.

    A small step mostly waits for the ledger's replies. A large one needs the processor, or its lease could expire.
    A group has the steps of one spool, which is not thread-safe. That includes all steps of a tenant, in their order.
    """
    snapshots = {index: step.snapshot for index, step in enumerate(steps) if step.snapshot}
    large_tenant_ids = {
        steps[index].summary.tenant
        for index, snapshot in snapshots.items()
        if snapshot.subscriber_count + snapshot.row_count > _MAX_CONCURRENT_STEP_ROW_COUNT
    }
    indexes_by_spool: defaultdict[Spool, list[int]] = defaultdict(list)
    serial_indexes: list[int] = []
    for index, snapshot in snapshots.items():
        is_serial = steps[index].summary.tenant in large_tenant_ids
        (serial_indexes if is_serial else indexes_by_spool[snapshot.spool]).append(index)
    return list(indexes_by_spool.values()), serial_indexes


def _apply_step(context: AppContext, report: Report, step: RevisionStep, actor: Actor) -> Run | None:
    """Return the frozen edition, or None if the period has changed since `step` was planned."""
    assert step.snapshot
    project, ledger = context.project, context.ledger
    if _is_step_current(ledger, report, step) and (
        run := ledger.write(_lease_next_edition, step, actor, project.settings.delivery.lease)
    ):
        return expand_runs(project, ledger, report, [(run, step.snapshot)], {run.id: step.withheld_states}).get(run.id)
    return None


def _is_step_current(ledger: Ledger, report: Report, step: RevisionStep) -> bool:
    """Return False if a cancellation, a bounce or a resolved unknown would make `step` mail somebody unplanned.

    Also return False if a later period has reported late rows meanwhile, which `step` would repeat without a label.
    """
    assert step.snapshot
    if select_late_row_run_ids(ledger, step.last_edition) != step.late_row_run_ids:
        return False
    editions = ledger.read(select_period_editions, step.last_edition)
    if tuple(editions) == step.editions:
        return True
    is_newly_cancelled = editions[-1].state is RunState.CANCELLED and step.last_edition.state is not RunState.CANCELLED
    if len(editions) > len(step.editions) or is_newly_cancelled:
        return False
    current_step = plan_next_edition(ledger, report, editions[-1], step.snapshot)
    return current_step.mail_kinds.keys() <= step.mail_kinds.keys()


def _lease_next_edition(
    transaction: Transaction, step: RevisionStep, actor: Actor, lease_duration: timedelta
) -> Run | None:
    """Write the audit entry, and create and lease the next edition. Return None if another process has created it."""
    last_edition = step.last_edition
    description = (
        f"{last_edition.report} {last_edition.period}, tenant {last_edition.tenant}: "
        f"edition {step.summary.edition}, {step.summary.to_send:,} to send"
    )
    target = AuditTarget.from_run(
        last_edition, f"to send in edition {step.summary.edition}", mail_count=step.summary.to_send
    )
    action_id = insert_audit_entry(transaction, actor, "revise", description, [target])
    run = insert_next_edition(transaction, last_edition, action_id)
    return lease_runs(transaction, [run], lease_duration, action_id).get(run.id) if run else None
