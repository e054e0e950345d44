"""Health state that all hosts share: component errors, acknowledgements of findings, and sent alerts."""

from collections import Counter
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta

from msgspec import Struct
from sqlalchemy import delete, select, update

from core.text import sanitize_text
from ledger.db.connection import Transaction
from ledger.db.sql_types import insert_or_ignore
from ledger.tables import component_errors, finding_states

MAILBOX_COMPONENT = "mailbox"

_FINDING_STATES_LOCK = "incidents"
_ALERT_LEASE_DURATION = timedelta(minutes=2)
_SELECT_ACKNOWLEDGEMENTS = select(finding_states.c.id, finding_states.c.acknowledged)


class ComponentErrorRecord(Struct, frozen=True):
    message: str
    started_at: datetime


def set_component_error(transaction: Transaction, component: str, message: str | None) -> None:
    """Record the error of a service component, or clear it if `message` is None.

    An error that persists keeps its `started_at`.
    """
    if message is None:
        transaction.execute(delete(component_errors).filter_by(component=component))
        return
    transaction.execute(insert_or_ignore(component_errors), component=component, message="", started_at=transaction.now)
    transaction.execute(update(component_errors).filter_by(component=component).values(message=sanitize_text(message)))


def get_component_error(transaction: Transaction, component: str) -> ComponentErrorRecord | None:
    query = select(component_errors.c.message, component_errors.c.started_at).filter_by(component=component)
    return next(iter(transaction.fetch_all(ComponentErrorRecord, query)), None)


def select_acknowledgements(transaction: Transaction) -> dict[str, dict[str, int]]:
    """Return the acknowledged counts by tenant, keyed by finding id."""
    return transaction.fetch_dict(_SELECT_ACKNOWLEDGEMENTS.where(finding_states.c.acknowledged.is_not(None)))


def upsert_acknowledgement(transaction: Transaction, finding_id: str, counts_by_tenant: Mapping[str, int]) -> None:
    """Acknowledge a finding, and reset its alerted channels so that it is alerted again if it grows."""
    transaction.execute(insert_or_ignore(finding_states), id=finding_id, alerted=[])
    transaction.execute(
        update(finding_states).filter_by(id=finding_id).values(acknowledged=dict(counts_by_tenant), alerted=[])
    )


def find_shrunk_findings(
    transaction: Transaction, current_counts: Mapping[str, Mapping[str, int]]
) -> dict[str, dict[str, int] | None]:
    """Compare the stored findings with `current_counts` (counts by tenant, keyed by finding id).

    Return the counts that remain acknowledged for each finding that has shrunk, and None for each that is resolved.
    """
    remaining_counts: dict[str, dict[str, int] | None] = {}
    for finding_id, acknowledged_counts in transaction.fetch_dict(_SELECT_ACKNOWLEDGEMENTS).items():
        if finding_id not in current_counts:
            remaining_counts[finding_id] = None
        elif acknowledged_counts:
            common_counts = dict(Counter(acknowledged_counts) & Counter(current_counts[finding_id]))
            if common_counts != acknowledged_counts:
                remaining_counts[finding_id] = common_counts
    return remaining_counts


def update_acknowledgements(transaction: Transaction, remaining_counts: Mapping[str, Mapping[str, int] | None]) -> None:
    """Store the result of `find_shrunk_findings`, so that a finding that recurs or grows again counts as new."""
    transaction.acquire_lock(_FINDING_STATES_LOCK)
    for finding_id, counts in remaining_counts.items():
        statement = delete(finding_states) if counts is None else update(finding_states).values(acknowledged=counts)
        transaction.execute(statement.filter_by(id=finding_id))


def select_alerted_channels(transaction: Transaction) -> dict[str, list[str]]:
    """Return the channels that have received each finding, by finding id."""
    return transaction.fetch_dict(select(finding_states.c.id, finding_states.c.alerted))


def lease_pending_alerts(
    transaction: Transaction, finding_ids: Collection[str], channels: Collection[str]
) -> dict[str, list[str]]:
    """Lease the findings that some of `channels` have not received, and return those channels by finding id.

    A finding that another process has leased is skipped.
    """
    transaction.acquire_lock(_FINDING_STATES_LOCK)
    lease_until = transaction.now + _ALERT_LEASE_DURATION
    pending_channels_by_finding = {}
    for finding_id in finding_ids:
        transaction.execute(insert_or_ignore(finding_states), id=finding_id, alerted=[])
        state = transaction.execute(select(finding_states).filter_by(id=finding_id)).one()
        pending_channels = [channel for channel in channels if channel not in state.alerted]
        is_leased = state.alerting_until and state.alerting_until > transaction.now
        if pending_channels and not is_leased:
            transaction.execute(update(finding_states).filter_by(id=finding_id).values(alerting_until=lease_until))
            pending_channels_by_finding[finding_id] = pending_channels
    return pending_channels_by_finding


def mark_alerts_sent(transaction: Transaction, notified_channels: Mapping[str, Collection[str]]) -> None:
    """Record the channels that accepted each finding's alert, and release the finding's lease."""
    transaction.acquire_lock(_FINDING_STATES_LOCK)
    for finding_id, channels in notified_channels.items():
        previous_channels = transaction.execute(select(finding_states.c.alerted).filter_by(id=finding_id)).scalar()
        transaction.execute(
            update(finding_states)
            .filter_by(id=finding_id)
            .values(alerted=[*(previous_channels or ()), *channels], alerting_until=None)
        )
