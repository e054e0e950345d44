"""Queries that tell bad addresses from a relay that refuses mail."""

from datetime import datetime, timedelta

from msgspec import Struct
from sqlalchemy import (
    ColumnElement,
    Select,
    Text,
    bindparam,
    case,
    cast,
    exists,
    false,
    func,
    literal_column,
    select,
    text,
)

from ledger.db.connection import Transaction
from ledger.identifiers import MAX_AUDIENCE_SIZE, get_delivery_id_range
from ledger.models import ACCEPTED_DELIVERY_STATES, STORED_DELIVERY_STATES, DeliveryState, RunState, UnsentCause
from ledger.runs.destination_counts import build_mail_condition, build_mail_count
from ledger.runs.store import DELIVERY_IS_IN_RUN
from ledger.tables import OPEN_RUN_SQL, deliveries, evidence, runs

_EARLIER_RUN_COUNT = 1000
# A refusal that no accepted mail has followed is among the last deliveries of the runs that finished last.
_TRAILING_RUN_COUNT = 10
_TRAILING_DELIVERY_COUNT = 10_000
_MAX_RETRIED_RUN_AGE = timedelta(days=7)

_IS_CURRENT = ~runs.c.superseded & (runs.c.state != RunState.CANCELLED)
_LOST_COUNT = runs.c.rejected + runs.c.bounced
_WITHHELD_STATES = (DeliveryState.CANCELLED, DeliveryState.SKIPPED)
_OWED_COUNT = build_mail_count(*(state for state in STORED_DELIVERY_STATES if state not in _WITHHELD_STATES))
# A correction skips those who have their mail and tries the bad addresses again, so its share is of the whole audience.
_MAIL_COUNT = _OWED_COUNT + case((runs.c.edition > 1, build_mail_count(DeliveryState.SKIPPED)), else_=0)
# A calendar period's label, or the date of an event. It has no parameters, so that GROUP BY can repeat it.
_GROUP_LABEL = case(
    (runs.c.start.is_not(None), runs.c.period),
    else_=func.substr(cast(runs.c.due, Text()), literal_column("1"), literal_column("10")),
)
_HAS_HARD_BOUNCE = exists().where(evidence.c.delivery_id == deliveries.c.id, evidence.c.is_hard_bounce)
_IS_UNVERIFIED_REFUSAL = (deliveries.c.cause == UnsentCause.UNVERIFIED_REFUSAL) & build_mail_condition()
_UNEXPLAINED_COUNT = (
    select(func.count())
    .select_from(deliveries)
    .where(
        DELIVERY_IS_IN_RUN,
        _IS_UNVERIFIED_REFUSAL | ((deliveries.c.state == DeliveryState.BOUNCED) & ~_HAS_HARD_BOUNCE),
    )
    .scalar_subquery()
)
_IS_UNRETRIED_REFUSAL = _IS_UNVERIFIED_REFUSAL & ~deliveries.c.retry_refunded
_IS_TRAILING_REFUSAL = _IS_UNRETRIED_REFUSAL & deliveries.c.id.between(
    runs.c.id * MAX_AUDIENCE_SIZE
    + case((runs.c.audience > _TRAILING_DELIVERY_COUNT, runs.c.audience - _TRAILING_DELIVERY_COUNT), else_=0),
    (runs.c.id + 1) * MAX_AUDIENCE_SIZE - 1,
)
_other_runs = runs.alias("other_runs")
# Until then the only control address is the sender's, which a relay may accept merely because it is local.
_HAD_CONTROL_ADDRESS = exists().where(
    _other_runs.c.relay.is_not_distinct_from(runs.c.relay),
    build_mail_count(*ACCEPTED_DELIVERY_STATES, run_table=_other_runs) > 0,
    (_other_runs.c.id <= runs.c.id) | (_other_runs.c.period == runs.c.period),
)
_RUN_LOSS_COLUMNS = (runs.c.id, runs.c.report, runs.c.tenant, runs.c.period, _GROUP_LABEL, _LOST_COUNT, _MAIL_COUNT)


class RunLosses(Struct, frozen=True):
    id: int
    report: str
    tenant: str
    period: str
    group_label: str
    lost_count: int  # rejected or bounced
    mail_count: int
    is_mostly_unexplained: bool  # most of its mail was lost with no evidence of a bad address


class RunGroupLosses(Struct, frozen=True):
    """The totals of a report's runs for one period, or for one day's events, across tenants."""

    report: str
    label: str
    first_due: datetime
    last_due: datetime
    run_count: int
    lost_count: int
    mail_count: int


def select_group_losses(transaction: Transaction, since: datetime) -> list[RunGroupLosses]:
    """Return the totals of the runs due from `since` on, ordered by report and time."""
    first_due = func.min(runs.c.due)
    totals = (func.count(), func.sum(_LOST_COUNT), func.sum(_MAIL_COUNT))
    query = (
        select(runs.c.report, _GROUP_LABEL, first_due, func.max(runs.c.due), *totals)
        .where(runs.c.due >= since, _IS_CURRENT)
        .group_by(runs.c.report, _GROUP_LABEL)
        .order_by(runs.c.report, first_due)
    )
    return transaction.fetch_all(RunGroupLosses, query)


def sum_earlier_losses(transaction: Transaction, report: str, before: datetime) -> tuple[int, int]:
    """Return the lost count and the mail count of the last runs due before `before`, except those mostly lost."""
    earlier = (
        select(_LOST_COUNT.label("lost_count"), _MAIL_COUNT.label("mail_count"))
        .where(runs.c.report == report, runs.c.due < before, _IS_CURRENT)
        .order_by(runs.c.due.desc())
        .limit(_EARLIER_RUN_COUNT)
        .subquery()
    )
    query = select(func.sum(earlier.c.lost_count), func.sum(earlier.c.mail_count))
    lost_count, mail_count = transaction.execute(query.where(2 * earlier.c.lost_count <= earlier.c.mail_count)).one()
    return lost_count or 0, mail_count or 0


def select_suspect_runs(transaction: Transaction, since: datetime, *, min_share: float) -> list[RunLosses]:
    """Return the runs due from `since` on that lost most of their mail, or several mails and over `min_share`."""
    is_mostly_lost = 2 * _LOST_COUNT > _OWED_COUNT
    is_above_share = (_LOST_COUNT > 2) & (min_share * _MAIL_COUNT < _LOST_COUNT)
    # CASE keeps the database from reading the deliveries of any other run.
    is_mostly_unexplained = case(
        (is_mostly_lost, (2 * _UNEXPLAINED_COUNT > _OWED_COUNT) | ~_HAD_CONTROL_ADDRESS), else_=false()
    )
    query = select(*_RUN_LOSS_COLUMNS, is_mostly_unexplained).where(
        runs.c.due >= since, _IS_CURRENT, is_mostly_lost | is_above_share
    )
    return transaction.fetch_all(RunLosses, query)


def select_group_runs(transaction: Transaction, group: RunGroupLosses) -> list[RunLosses]:
    """Return the runs of `group` that lost any mail, without computing `is_mostly_unexplained`."""
    query = select(*_RUN_LOSS_COLUMNS, false()).where(
        runs.c.report == group.report,
        runs.c.due.between(group.first_due, group.last_due),
        _GROUP_LABEL.in_([group.label]),
        _IS_CURRENT,
        _LOST_COUNT > 0,
    )
    return transaction.fetch_all(RunLosses, query)


def select_runs_ending_in_refusals(transaction: Transaction, since: datetime, *, min_count: int) -> list[RunLosses]:
    """Return the finished runs, due from `since` on, with `min_count` unverified rejections that await their retry."""
    last_run_ids = transaction.execute(_select_last_finished_runs(runs.c.due >= since, runs.c.rejected >= min_count))
    refusal_count = select(func.count()).select_from(deliveries).where(_IS_TRAILING_REFUSAL).scalar_subquery()
    query = select(*_RUN_LOSS_COLUMNS, false()).where(
        runs.c.id.in_(last_run_ids.scalars().all()), refusal_count >= min_count
    )
    return transaction.fetch_all(RunLosses, query)


def select_unretried_refusal_ids(transaction: Transaction, relay: str) -> list[int]:
    """Return the unverified rejections without a second attempt, in the unfinished and the last runs of `relay`.

    A worker retries its own once the relay accepts a mail, but it may exit before that happens.
    """
    run_query = select(runs.c.id).where(
        text(OPEN_RUN_SQL), runs.c.relay == relay, runs.c.queued > 0, runs.c.rejected > 0
    )
    query = select(deliveries.c.id).where(
        deliveries.c.id.between(bindparam("first"), bindparam("last")), _IS_UNRETRIED_REFUSAL
    )
    refusal_ids = [
        delivery_id
        for run_id in transaction.execute(run_query).scalars().all()
        for delivery_id in transaction.execute(query, **get_delivery_id_range(run_id)).scalars()
    ]
    finished_run_query = _select_last_finished_runs(
        runs.c.frozen_at >= transaction.now - _MAX_RETRIED_RUN_AGE,
        runs.c.relay == relay,
        runs.c.rejected > 0,
        runs.c.restriction == 0,  # what a test setting froze is never queued for subscribers
    )
    trailing_query = select(deliveries.c.id).select_from(runs).join(deliveries, _IS_TRAILING_REFUSAL)
    for run_id in transaction.execute(finished_run_query).scalars().all():
        refusal_ids += transaction.execute(trailing_query.where(runs.c.id == run_id)).scalars()
    return refusal_ids


def select_accepted_addresses(transaction: Transaction, relay: str, limit: int) -> list[str]:
    """Return one address that `relay` accepted from each of the last `limit` runs with accepted mail."""
    address = (
        select(deliveries.c.address)
        .where(DELIVERY_IS_IN_RUN, deliveries.c.state.in_([DeliveryState.SENT, DeliveryState.DELIVERED]))
        .where(build_mail_condition(), deliveries.c.fields.is_not(None))  # it has not been erased
        .order_by(deliveries.c.id)
        .limit(1)
        .scalar_subquery()
    )
    query = (
        select(address)
        .select_from(runs)
        .where(runs.c.relay == relay, build_mail_count(DeliveryState.SENT, DeliveryState.DELIVERED) > 0)
        .order_by(runs.c.id.desc())
        .limit(limit)
    )
    return list(filter(None, transaction.execute(query).scalars()))


def _select_last_finished_runs(*conditions: ColumnElement[bool]) -> Select[int]:
    query = select(runs.c.id).where(runs.c.state == RunState.DONE, _IS_CURRENT, *conditions)
    return query.order_by(runs.c.done_at.desc()).limit(_TRAILING_RUN_COUNT)
