"""What removed reports and tenants left in the ledger that a run under a new name must respect."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Text, or_, select

from ledger.db.connection import Transaction
from ledger.db.sql_types import build_batch_subquery, in_id_list
from ledger.identifiers import MAX_AUDIENCE_SIZE, compute_search_hash
from ledger.models import ACCEPTED_DELIVERY_STATES, DeliveryState, RunState
from ledger.runs.store import Run
from ledger.tables import deliveries, event_runs, runs, suppressions

RENAME_HOLD_PREFIX = "This may be a renamed "  # starts the reason of a run that is held for `reportfan rename`


class Schedule(NamedTuple):
    report: str
    tenant: str


def is_held_for_rename(run: Run) -> bool:
    return run.state is RunState.HELD and (run.reason or "").startswith(RENAME_HOLD_PREFIX)


def select_tenants_by_address(transaction: Transaction, addresses: Collection[str]) -> set[str]:
    """Return the tenants that have a delivery to any of `addresses`."""
    query = (
        select(runs.c.tenant)
        .join_from(deliveries, runs, runs.c.id == deliveries.c.id // MAX_AUDIENCE_SIZE)
        .where(deliveries.c.address_hash.in_(map(compute_search_hash, addresses)), deliveries.c.address.in_(addresses))
    )
    return set(transaction.execute(query).scalars())


def select_suppressing_schedules(transaction: Transaction, tenants: Collection[str]) -> set[Schedule]:
    """Return the scopes of the active suppressions of `tenants`. The report is "" for an entry for all reports."""
    query = select(suppressions.c.report, suppressions.c.tenant).distinct()
    query = query.where(suppressions.c.tenant.in_(tenants), suppressions.c.lifted_at.is_(None))
    return {Schedule(report or "", tenant) for report, tenant in transaction.execute(query)}


_MAILED_STATES = (*ACCEPTED_DELIVERY_STATES, DeliveryState.UNKNOWN, DeliveryState.QUEUED)
_HAS_MAILED = or_(*(runs.c[state] > 0 for state in _MAILED_STATES))
_PERIODS = build_batch_subquery("periods", report=Text(), tenant=Text(), period=Text())
_SELECT_BY_PERIOD = (
    select(runs.c.report, runs.c.tenant)
    .join_from(
        _PERIODS,
        runs,
        (runs.c.report == _PERIODS.c.report)
        & (runs.c.tenant == _PERIODS.c.tenant)
        & (runs.c.period == _PERIODS.c.period),
    )
    .where(_HAS_MAILED)
)
_SELECT_BY_EVENT = (
    select(runs.c.report, runs.c.tenant)
    .join_from(event_runs, runs, runs.c.id == event_runs.c.run_id)
    .where(in_id_list(event_runs.c.event_id, "event_ids"), _HAS_MAILED)
)


def select_schedules_that_mailed(
    transaction: Transaction, schedules: Collection[Schedule], period: str, event_ids: Collection[int]
) -> set[Schedule]:
    """Return those of `schedules` that have sent or queued mail for the label `period`, or for any of `event_ids`."""
    found = transaction.fetch_all(Schedule, _SELECT_BY_PERIOD, periods=[(*schedule, period) for schedule in schedules])
    if event_ids:  # a digest has the label of its first event only
        found += transaction.fetch_all(Schedule, _SELECT_BY_EVENT, event_ids=list(event_ids))
    return set(found).intersection(schedules)
