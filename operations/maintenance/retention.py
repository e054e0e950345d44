"""Pruning data that is older than the retention settings allow, hourly in the service or on demand by `prune`."""

import logging
from datetime import datetime, timedelta
from threading import Event

from msgspec import Struct

from core.errors import LedgerUnavailableError
from core.text import format_count
from ledger.admin.audit_log import Actor, insert_audit_entry
from ledger.admin.audit_targets import AuditTarget
from ledger.admin.idempotency import delete_expired_idempotency_keys
from ledger.db.commit_tracking import prune_commit_counters
from ledger.db.restore_detection import require_authoritative
from ledger.evidence.store import delete_old_unmatched_evidence
from ledger.maintenance.retention import (
    OPEN_DELIVERY_STATES,
    RetentionStage,
    clear_old_event_payloads,
    delete_unused_templates,
    list_prunable_runs,
    prune_run,
)
from ledger.runs.store import Run
from ledger.subscribers.frequency_spans import prune_frequency_spans
from operations.context import AppContext, ProgressCallback, ignore_progress
from scheduler.clock import get_untrusted_duration

log = logging.getLogger("reportfan.retention")

_PRUNE_INTERVAL = timedelta(hours=1)
_RETRY_DELAY = timedelta(minutes=1)
# The delay after each transaction, so that workers can acquire SQLite's single write lock.
_BATCH_DELAY_SECONDS = 0.02


class RetentionBatch(Struct, frozen=True):
    """The runs that one retention stage applies to."""

    stage: RetentionStage
    cutoff: datetime
    runs: list[Run]

    @property
    def retained_delivery_count(self) -> int:
        """The number of deliveries that are kept because they are still open."""
        return sum(run.counts.get(state, 0) for run in self.runs for state in OPEN_DELIVERY_STATES)

    @property
    def prunable_delivery_count(self) -> int:
        """The number of closed deliveries in the runs that have not started this stage before."""
        new_runs = (run for run in self.runs if run.retention_stage_started < self.stage)
        return sum(
            count for run in new_runs for state, count in run.counts.items() if state not in OPEN_DELIVERY_STATES
        )


type PruningPlan = dict[RetentionStage, RetentionBatch]


def plan_pruning(context: AppContext) -> PruningPlan:
    """List the runs to prune at each stage. Raise `LedgerRestoredError` if the ledger is held.

    A recent jump of the clock does not count towards any age, because it may be an error and pruning is final.
    """
    ledger, retention = context.ledger, context.project.settings.retention
    ledger.read(require_authoritative)
    now = ledger.read(lambda transaction: transaction.now - get_untrusted_duration(transaction))
    cutoffs = {
        RetentionStage.CONTENT: now - min(retention.content, retention.history),
        RetentionStage.HISTORY: now - retention.history,
    }
    return {
        stage: RetentionBatch(stage=stage, cutoff=cutoff, runs=ledger.read(list_prunable_runs, stage, cutoff))
        for stage, cutoff in cutoffs.items()
    }


def apply_pruning(
    context: AppContext,
    plan: PruningPlan,
    actor: Actor | None = None,
    stop_event: Event | None = None,
    progress: ProgressCallback = ignore_progress,
) -> None:
    """Prune in short transactions, until done or until `stop_event` is set. With an `actor`, write an audit entry."""
    ledger, project = context.ledger, context.project
    stop_event = stop_event or Event()
    if actor:
        summary = ", ".join(
            f"{stage.name.lower()} of {format_count(len(batch.runs), 'run')}" for stage, batch in plan.items()
        )
        targets = dict.fromkeys(
            AuditTarget(tenant=run.tenant, outcome=f"{stage.name.lower()} pruned")
            for stage, batch in plan.items()
            for run in batch.runs
        )
        ledger.write(insert_audit_entry, actor, "prune", summary, targets)

    tasks = [(batch, run) for batch in plan.values() for run in batch.runs]
    for completed_count, (batch, run) in enumerate(tasks):
        progress(completed_count, len(tasks))
        for _ in prune_run(ledger, run, batch.stage, batch.cutoff):
            if stop_event.wait(_BATCH_DELAY_SECONDS if ledger.dialect.has_single_writer else 0):
                return
    while ledger.write(clear_old_event_payloads, plan[RetentionStage.CONTENT].cutoff):
        if stop_event.wait(_BATCH_DELAY_SECONDS):
            break
    while ledger.write(prune_frequency_spans, plan[RetentionStage.HISTORY].cutoff):
        if stop_event.wait(_BATCH_DELAY_SECONDS):
            break
    untrusted_duration = ledger.read(get_untrusted_duration)
    ledger.write(delete_old_unmatched_evidence, project.settings.evidence.keep_unmatched + untrusted_duration)
    ledger.write(prune_commit_counters)
    ledger.write(delete_expired_idempotency_keys, extra_lifetime=untrusted_duration)
    if tasks:
        delete_unused_templates(ledger, [report.templates.version for report in project.reports.values()])


def run_retention_loop(context: AppContext, stop_event: Event, *, once: bool) -> None:
    """Prune periodically until `stop_event` is set. Retry after a ledger outage; let every other error propagate."""
    while True:
        try:
            plan = plan_pruning(context)
            apply_pruning(context, plan, stop_event=stop_event)
        except LedgerUnavailableError as error:
            log.warning("retention postponed", extra={"reason": str(error)})
            delay = _RETRY_DELAY
        else:
            _log_pruned_counts(plan)
            delay = _PRUNE_INTERVAL
        if once or stop_event.wait(delay.total_seconds()):
            return


def _log_pruned_counts(plan: PruningPlan) -> None:
    counts = {stage.name.lower(): count for stage, batch in plan.items() if (count := batch.prunable_delivery_count)}
    if counts:
        log.info("deliveries pruned", extra=counts)
