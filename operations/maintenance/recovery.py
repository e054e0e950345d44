"""Returning a ledger that was restored from a backup to service, without sending any mail twice."""

from datetime import datetime
from typing import NamedTuple

from msgspec import Struct, field, structs

from core.errors import InvalidRequestError
from core.text import format_truncated_list
from ledger.admin.audit_log import Actor, insert_audit_entry
from ledger.admin.audit_targets import ALL_TENANTS, AuditTarget
from ledger.db.connection import Transaction
from ledger.db.restore_detection import get_block_reason, mark_ledger_authoritative
from ledger.events.store import count_unrouted_events
from ledger.maintenance.recovery import (
    begin_recovery,
    get_last_freeze_time,
    hold_unread_run,
    mark_deliveries_unknown,
    rebase_feed_offsets,
    select_possibly_sent_runs,
)
from ledger.runs.cursors import select_due_cursors
from operations.context import AppContext
from scheduler.frequencies import iter_remaining_periods
from scheduler.periods.timeline import Timeline
from scheduler.service import Scheduler


class RecoveryRunSummary(Struct, frozen=True):
    report: str
    tenant: str
    period: str
    deliveries: int | None  # how many will become `unknown`; None if the run has not been read


class RecoverySummary(Struct, frozen=True):
    ledger: str
    is_restore_detected: bool = field(name="noticed")  # True if the database itself shows that it is a copy
    until: datetime
    runs: list[RecoveryRunSummary]
    pending_events: int = 0  # they have no run yet; their mail becomes `unknown` too if it was due by `until`
    applied: bool = False
    unknown: int = 0  # deliveries that were marked `unknown`
    held: int = 0  # runs that were held because they could not be read


class _RunKey(NamedTuple):
    report: str
    tenant: str
    period: str
    edition: int


def plan_recovery(context: AppContext, until: datetime | None = None) -> RecoverySummary:
    """List the runs that the lost ledger may have sent after the backup was taken.

    `until` is the time at which the lost ledger stopped (default: now); nothing due later can have been sent. Raise
    `InvalidRequestError` if the backup contains activity after `until`.
    """

    def build_summary(transaction: Transaction) -> RecoverySummary:
        if until and (last_frozen_at := get_last_freeze_time(transaction)) and until < last_frozen_at:
            raise InvalidRequestError(
                f"The ledger was still active at {last_frozen_at:%Y-%m-%d %H:%M:%S} UTC, so it cannot have stopped "
                "earlier. Set --until to the time of the failure, not of the backup, or omit it."
            )
        cutoff = min(until or transaction.now, transaction.now)
        delivery_counts: dict[_RunKey, int | None] = dict.fromkeys(_list_missing_runs(transaction, cutoff))
        for run, delivery_count in select_possibly_sent_runs(transaction, cutoff):
            key = _RunKey(report=run.report, tenant=run.tenant, period=run.period, edition=run.edition)
            delivery_counts[key] = delivery_count
        return RecoverySummary(
            ledger=context.ledger.name,
            is_restore_detected=bool(get_block_reason(transaction)),
            until=cutoff,
            runs=[
                RecoveryRunSummary(report=key.report, tenant=key.tenant, period=key.period, deliveries=delivery_count)
                for key, delivery_count in sorted(delivery_counts.items())
            ],
            pending_events=sum(group.event_count for group in count_unrouted_events(transaction, cutoff)),
        )

    return context.ledger.read(build_summary)


def apply_recovery(context: AppContext, plan: RecoverySummary, actor: Actor) -> RecoverySummary:
    """Mark every delivery that may have been sent as `unknown`, and lift the hold on the ledger.

    The hold is lifted last, so an interrupted recovery can be repeated. Raise `InvalidRequestError` if a due run
    cannot be created.
    """
    ledger = context.ledger
    ledger.write(begin_recovery)
    audit_entry_id = ledger.write(
        insert_audit_entry,
        actor,
        "recover",
        f"what was due by {plan.until:%Y-%m-%d %H:%M:%S} UTC",
        [AuditTarget(tenant=ALL_TENANTS, outcome="possibly sent mail marked unknown")],
    )
    Scheduler(context.project, ledger, context.sources).run_once()
    if failed_reports := {key.report for key in ledger.read(_list_missing_runs, plan.until)}:
        raise InvalidRequestError(
            f"The due runs of {format_truncated_list(failed_reports)} could not be created, and would be sent again, "
            "so the ledger stays held. Fix what `reportfan check` reports, then recover again."
        )
    unknown_count = held_count = 0
    for run, _ in ledger.read(select_possibly_sent_runs, plan.until):
        if run.frozen_at:
            unknown_count += mark_deliveries_unknown(ledger, run, plan.until, audit_entry_id)
        else:
            ledger.write(hold_unread_run, run.id, audit_entry_id)
            held_count += 1
    ledger.write(mark_ledger_authoritative)
    return structs.replace(plan, applied=True, unknown=unknown_count, held=held_count)


def lift_recovery_hold(context: AppContext, plan: RecoverySummary, actor: Actor) -> RecoverySummary:
    """Lift the hold without changing any delivery, because the operator asserts that the copy is complete.

    Raise `InvalidRequestError` if the ledger is not held.
    """

    def lift_hold(transaction: Transaction) -> None:
        if not get_block_reason(transaction):
            raise InvalidRequestError(f"The ledger {context.ledger.name} is not held, so there is nothing to lift.")
        insert_audit_entry(
            transaction, actor, "recover", "nothing was lost", [AuditTarget(tenant=ALL_TENANTS, outcome="hold lifted")]
        )
        rebase_feed_offsets(transaction)
        mark_ledger_authoritative(transaction)

    context.ledger.write(lift_hold)
    return structs.replace(plan, applied=True)


def _list_missing_runs(transaction: Transaction, until: datetime) -> list[_RunKey]:
    """Return a key for each period that has no run, although a scheduler could have read it by `until`."""
    keys = []
    for cursor in select_due_cursors(transaction):
        if cursor.is_absent:
            continue
        timeline = Timeline.from_json(cursor.calendars)
        for period in iter_remaining_periods(cursor):
            if timeline.get_earliest_read_time(period) > until:
                break
            keys.append(_RunKey(report=cursor.report, tenant=cursor.tenant, period=period.label, edition=1))
    return keys
