"""Keeping processes with a test setting away from production's ledger, and their frozen runs away from subscribers.

The ledger records the least restriction that any scheduler, worker or replay has used it with. A process with a
stricter one is refused. The record only ever loosens, so an unrestricted process never needs to check it again.
"""

from collections.abc import Callable, Collection
from datetime import datetime

from sqlalchemy import delete, exists, select, text, update

from core.errors import LedgerError
from core.recipient_restriction import RecipientRestriction
from ledger.admin.audit_log import Actor, insert_audit_entry
from ledger.admin.audit_targets import ALL_TENANTS, AuditTarget
from ledger.db.connection import Transaction
from ledger.db.sql_types import in_id_list
from ledger.identifiers import MAX_AUDIENCE_SIZE, get_delivery_id_range
from ledger.models import ACCEPTED_DELIVERY_STATES, STORED_DELIVERY_STATES, DeliveryState, RunState, UnsentCause
from ledger.queue.ranges import delete_run_ranges
from ledger.queue.send_times import delete_send_times
from ledger.runs.cancellation import mark_run_cancelled
from ledger.runs.destination_counts import delete_destination_counts
from ledger.runs.leases import delete_staged_rows
from ledger.runs.store import RUN_COLUMNS, Run, build_run_from_row, lock_runs, update_run
from ledger.tables import (
    OPEN_RUN_SQL,
    RESTRICTED_RUN_SQL,
    claims,
    deliveries,
    editions,
    former_addresses,
    history,
    identity,
    runs,
)

_LOCK_NAME = "restriction"
_ADDRESS_SAMPLE_SIZE = 1000
_CANCELLATION_REASON = "It was frozen under a test setting."
_SELECT_RESTRICTION = select(identity.c.restriction)


def require_ledger_restriction(transaction: Transaction, restriction: RecipientRestriction) -> None:
    """Raise `LedgerError` if the ledger has been used with less than `restriction`. Without one, this is free."""
    if restriction:
        stored_restriction = transaction.execute(_SELECT_RESTRICTION).scalar_one()
        if stored_restriction is not None and stored_restriction < restriction:
            raise _build_refusal(transaction, restriction)


def require_test_ledger(
    transaction: Transaction, restriction: RecipientRestriction, is_address_allowed: Callable[[str], bool]
) -> None:
    """Do what `require_ledger_restriction` does, but judge a ledger with no record by the last mail that it sent."""
    require_ledger_restriction(transaction, restriction)
    if transaction.execute(_SELECT_RESTRICTION).scalar_one() is not None:
        return
    last_deliveries = (
        select(deliveries.c.address)
        .order_by(deliveries.c.id.desc())
        .where(deliveries.c.state.in_(ACCEPTED_DELIVERY_STATES))
        .limit(_ADDRESS_SAMPLE_SIZE)
    )
    for address in filter(None, transaction.execute(last_deliveries).scalars().all()):
        if restriction is RecipientRestriction.REDIRECT_TO or not is_address_allowed(address):
            raise _build_refusal(transaction, restriction)


def register_restriction(transaction: Transaction, restriction: RecipientRestriction) -> None:
    """Record that the ledger is used with `restriction`, and halt the runs that were frozen under a stricter one.

    Raise `LedgerError` if it has been used with less.
    """
    transaction.acquire_lock(_LOCK_NAME)
    require_ledger_restriction(transaction, restriction)
    stored_restriction = transaction.execute(_SELECT_RESTRICTION).scalar_one()
    if stored_restriction == restriction:
        return
    transaction.execute(update(identity).values(restriction=int(restriction)))
    if stored_restriction is not None:
        summary = f"first used without `{RecipientRestriction(stored_restriction).setting_name}`"
        action_id = insert_audit_entry(
            transaction,
            Actor("reportfan"),
            "unrestrict",
            summary,
            [AuditTarget(tenant=ALL_TENANTS, outcome="unsent test runs cancelled")],
        )
        unsent_runs = select(runs.c.id).where(text(OPEN_RUN_SQL), runs.c.queued > 0, runs.c.restriction > restriction)
        for run_id in transaction.execute(unsent_runs.order_by(runs.c.id)).scalars().all():
            mark_run_cancelled(transaction, run_id, _CANCELLATION_REASON, action_id)


def mark_runs_restricted(transaction: Transaction, run_ids: Collection[int], restriction: RecipientRestriction) -> None:
    """Record `restriction` on runs, in the transaction that freezes them. Raise as `register_restriction` does."""
    register_restriction(transaction, restriction)
    statement = update(runs).where(in_id_list(runs.c.id, "ids")).values(restriction=int(restriction))
    transaction.execute(statement, ids=list(run_ids))


def can_discard_test_run(run: Run, restriction: RecipientRestriction) -> bool:
    """Return True if `run` was frozen under more than `restriction`, and is no record of mail to any subscriber."""
    has_mailed_subscriber = any(run.counts.get(state) for state in (*ACCEPTED_DELIVERY_STATES, DeliveryState.UNKNOWN))
    is_only_edition = run.edition == 1 and not run.superseded
    is_intact = run.frozen_at is not None and not run.retention_stage_started
    return run.restriction > restriction and is_only_edition and is_intact and not has_mailed_subscriber


def discard_test_run(transaction: Transaction, run_id: int, restriction: RecipientRestriction, action_id: int) -> None:
    """Delete all that a run froze and make it `missed`, unless `can_discard_test_run` is no longer true."""
    run = lock_runs(transaction, [run_id])[run_id]
    id_range = get_delivery_id_range(run_id)
    first_id, last_id = id_range["first"], id_range["last"]
    has_intent = exists().where(claims.c.delivery_id.between(first_id, last_id), claims.c.intent.is_not(None))
    if not can_discard_test_run(run, restriction) or transaction.execute(select(has_intent)).scalar_one():
        return
    delete_run_ranges(transaction, [run_id])
    delete_send_times(transaction, [run])
    for table in (claims, history, former_addresses):
        transaction.execute(delete(table).where(table.c.delivery_id.between(first_id, last_id)))
    delete_staged_rows(transaction, run_id)
    delete_destination_counts(transaction, run_id)
    transaction.execute(delete(editions).filter_by(run_id=run_id))
    counters = ("restriction", "audience", "row_count", "retry_count", "late_subscriber_count", "extra_delivery_count")
    update_run(
        transaction,
        run_id,
        action_id=action_id,
        state=RunState.MISSED,
        reason=_CANCELLATION_REASON,
        has_destinations=False,
        **dict.fromkeys(("frozen_at", "done_at", "late_check_at", "last_send_at"), None),
        **dict.fromkeys(
            (*counters, "mismatched_subscriber_count", *(state.value for state in STORED_DELIVERY_STATES)), 0
        ),
    )


def list_withheld_test_runs(transaction: Transaction, restriction: RecipientRestriction, since: datetime) -> list[Run]:
    """Return the last editions that were frozen from `since` under more than `restriction`, and withheld some mail."""
    first_id = runs.c.id * MAX_AUDIENCE_SIZE
    has_blocked_delivery = exists().where(
        deliveries.c.id >= first_id,
        deliveries.c.id < first_id + MAX_AUDIENCE_SIZE,
        deliveries.c.cause == UnsentCause.BLOCKED,
    )
    has_sent_nothing = runs.c.sent + runs.c.delivered + runs.c.bounced == 0
    query = select(*RUN_COLUMNS).where(
        text(RESTRICTED_RUN_SQL),
        runs.c.restriction > restriction,
        runs.c.frozen_at >= since,
        ~runs.c.superseded,
        has_sent_nothing | (runs.c.state == RunState.CANCELLED) | has_blocked_delivery,
    )
    return transaction.fetch_all(build_run_from_row, query)


def _build_refusal(transaction: Transaction, restriction: RecipientRestriction) -> LedgerError:
    return LedgerError(
        f"`{restriction.setting_name}` is set, but the ledger {transaction.dialect.display_name} has been used without "
        "it, so this process would take mail that is owed to real subscribers. Set `ledger` to a database of its own "
        "and run `reportfan migrate`, or try one mail with `reportfan preview --to`."
    )
