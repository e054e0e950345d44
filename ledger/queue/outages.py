"""Relay outages: while a relay rejects all mail, or all mail of one tenant, workers send it only probes."""

from collections.abc import Collection
from datetime import datetime, timedelta

from msgspec import Struct, field
from sqlalchemy import bindparam, delete, exists, select, text, update

from core.text import sanitize_text
from ledger.db.connection import Transaction
from ledger.db.sql_types import in_id_list, insert_or_ignore
from ledger.deliveries.transitions import StateTransition, apply_transitions
from ledger.identifiers import get_run_id
from ledger.models import DeliveryState, RunState, UnsentCause
from ledger.queue.claims import revoke_claims
from ledger.queue.ranges import QueueRange, dequeue_probe_range, get_next_probe_tenant
from ledger.runs.destination_counts import build_mail_count
from ledger.runs.store import lock_runs
from ledger.tables import OPEN_RUN_SQL, deliveries, destination_counts, outages, runs

OUTAGE_ALL_TENANTS = ""
_MAX_PROBE_DELAY_SECONDS = 30
_MAX_BACKOFF_EXPONENT = 6


class Outage(Struct, frozen=True):
    relay: str
    tenant: str  # or `OUTAGE_ALL_TENANTS`
    reason: str
    started_at: datetime = field(name="since")
    probe_at: datetime
    probe_count: int = field(name="probes")
    last_probed_tenant: str = field(name="probed")


_WAITS_FOR_DESTINATION = (
    exists()
    .where(destination_counts.c.run_id == runs.c.id, destination_counts.c.route == outages.c.relay)
    .where(destination_counts.c.queued > 0)
    .correlate(runs, outages)
)
_WAITS_FOR_RELAY = (runs.c.relay == outages.c.relay) & (build_mail_count(DeliveryState.QUEUED) > 0)
_STOPS_RUN = (_WAITS_FOR_RELAY | (runs.c.has_destinations & _WAITS_FOR_DESTINATION)) & (
    (outages.c.tenant == OUTAGE_ALL_TENANTS) | (runs.c.tenant == outages.c.tenant)
)
_HAS_QUEUED_DELIVERIES = exists().where(text(OPEN_RUN_SQL), runs.c.queued > 0, _STOPS_RUN)
_SELECT_OUTAGES = select(outages).order_by(outages.c.relay, outages.c.tenant)
_SELECT_RELAY_OUTAGES = _SELECT_OUTAGES.where(outages.c.relay == bindparam("relay"))


def list_outages(transaction: Transaction, relay: str | None = None) -> list[Outage]:
    if relay:
        return transaction.fetch_all(Outage, _SELECT_RELAY_OUTAGES, relay=relay)
    return transaction.fetch_all(Outage, _SELECT_OUTAGES)


def insert_outage(transaction: Transaction, relay: str, tenant: str, reason: str) -> None:
    """Record an outage, unless one is already recorded for `relay` and `tenant`."""
    transaction.execute(
        insert_or_ignore(outages),
        relay=relay,
        tenant=tenant,
        reason=sanitize_text(reason),
        started_at=transaction.now,
        probe_at=transaction.now + _compute_probe_delay(0),
        probe_count=0,
        last_probed_tenant="",
    )


def postpone_outage_probe(transaction: Transaction, relay: str, delay: timedelta) -> None:
    """Send no probe of the relay-wide outage of `relay` for `delay`."""
    probe_at = transaction.now + delay
    is_earlier = (outages.c.relay == relay) & (outages.c.tenant == OUTAGE_ALL_TENANTS) & (outages.c.probe_at < probe_at)
    transaction.execute(update(outages).where(is_earlier).values(probe_at=probe_at))


def acquire_outage_probe(transaction: Transaction, outage: Outage, *, is_first_probe: bool) -> list[QueueRange]:
    """Acquire the next probe of `outage`, and dequeue one delivery for it.

    Return an empty list if another worker was first or no delivery is ready. The probes of a relay-wide outage rotate
    through the tenants.
    """
    tenant = outage.tenant or get_next_probe_tenant(transaction, outage.relay, after=outage.last_probed_tenant)
    probe_count = outage.probe_count + 1
    is_this_outage = (outages.c.relay == outage.relay) & (outages.c.tenant == outage.tenant)
    compare_and_set = (
        update(outages)
        .where(is_this_outage, outages.c.probe_count == outage.probe_count)
        .values(
            probe_count=probe_count,
            probe_at=transaction.now + _compute_probe_delay(probe_count),
            last_probed_tenant=tenant or "",
        )
    )
    if not transaction.execute(compare_and_set).rowcount:
        return []
    # The newest run is the least likely to contain only deliveries that have been rejected before.
    from_newest_run = is_first_probe or probe_count % 2 == 1
    ranges = dequeue_probe_range(transaction, outage.relay, tenant, from_newest_run=from_newest_run) if tenant else []
    if not ranges:  # with nothing queued, end the outage: the next mail detects it again if it persists
        transaction.execute(delete(outages).where(is_this_outage, ~_HAS_QUEUED_DELIVERIES))
    return ranges


def delete_outage(transaction: Transaction, relay: str, tenant: str) -> None:
    """End the relay-wide outage and that of `tenant`, after `relay` has accepted a probe of that tenant."""
    is_for_relay = outages.c.relay == relay
    statement = delete(outages).where(is_for_relay, outages.c.tenant.in_([OUTAGE_ALL_TENANTS, tenant]))
    if OUTAGE_ALL_TENANTS in transaction.execute(statement.returning(outages.c.tenant)).scalars().all():
        transaction.execute(update(outages).where(is_for_relay).values(probe_at=transaction.now, probe_count=0))
    transaction.notify_listeners()


def repeat_outage_probe(transaction: Transaction, relay: str, tenant: str) -> None:
    """Make the next probe due now, because the last one, a delivery of `tenant`, showed nothing about `relay`."""
    is_probed_outage = (outages.c.relay == relay) & outages.c.tenant.in_([OUTAGE_ALL_TENANTS, tenant])
    transaction.execute(update(outages).where(is_probed_outage).values(probe_at=transaction.now))


def select_obstructed_runs(transaction: Transaction) -> dict[int, str]:
    """Return the tenant, by run id, of each run with queued mail that has been refused or waits for an outage."""
    has_outage = exists().where(_STOPS_RUN)
    query = select(runs.c.id, runs.c.tenant).where(
        text(OPEN_RUN_SQL), runs.c.queued > 0, (runs.c.retry_count > 0) | has_outage
    )
    return transaction.fetch_dict(query)


def advance_outage_probes(transaction: Transaction, run_ids: Collection[int]) -> None:
    """Make the next probe due now for each outage that stops one of `run_ids`, because its cause may be gone."""
    is_affected = exists().where(in_id_list(runs.c.id, "ids"), _STOPS_RUN)
    statement = update(outages).where(is_affected).values(probe_at=transaction.now, probe_count=0)
    transaction.execute(statement, ids=list(run_ids))
    transaction.notify_listeners()


def requeue_misattributed(transaction: Transaction, ids: Collection[int]) -> None:
    """Requeue deliveries whose refusal the relay may have caused, and refund the attempt to their retry budget.

    Skip a delivery whose content is gone, or whose run has since been superseded or cancelled.
    """
    was_penalized = deliveries.c.cause.in_(
        [UnsentCause.UNVERIFIED_REFUSAL, UnsentCause.ATTEMPTS_EXHAUSTED]
    ) | deliveries.c.next_attempt_at.is_not(None)
    query = (
        select(deliveries.c.id, deliveries.c.state, deliveries.c.retry_budget_used)
        .where(in_id_list(deliveries.c.id, "ids"), was_penalized, deliveries.c.fields.is_not(None))
        .with_for_update()
    )
    rows = transaction.execute(query, ids=list(ids)).all()
    in_flight_ids = revoke_claims(transaction, (row.id for row in rows))
    runs_by_id = lock_runs(transaction, {get_run_id(row.id) for row in rows})
    closed_run_ids = {run.id for run in runs_by_id.values() if run.superseded or run.state is RunState.CANCELLED}
    transitions = [
        StateTransition(
            row.id,
            row.state,
            DeliveryState.QUEUED,
            reason="The relay may have been refusing every mail, so the refusal does not count.",
            retry_budget_used=max(0, row.retry_budget_used - 1),
            retry_refunded=True,
        )
        for row in rows
        if row.id not in in_flight_ids and get_run_id(row.id) not in closed_run_ids
    ]
    apply_transitions(transaction, transitions)


def _compute_probe_delay(probe_count: int) -> timedelta:
    return timedelta(seconds=min(_MAX_PROBE_DELAY_SECONDS, 2 ** min(probe_count, _MAX_BACKOFF_EXPONENT)))
