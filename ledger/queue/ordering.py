"""Delivery order: a subscriber's mail waits while an earlier run with the same ordering key may have mail for them.

The order is a condition on the queue, not a stored dependency, so nothing has to be released: a delivery that is sent,
failed, unknown or cancelled no longer matches it. Each address and each destination has its own order.
"""

from datetime import timedelta

from sqlalchemy import bindparam, case, exists, literal_column, select, tuple_

from ledger.db.sql_types import UtcDateTime
from ledger.identifiers import MAX_AUDIENCE_SIZE
from ledger.models import DeliveryState
from ledger.runs.destination_counts import build_same_recipient_condition
from ledger.tables import deliveries, queue, runs

# An earlier run that has not been read may or may not include the subscriber. If it is of the same report, it blocks
# until its read has failed this many times.
_MAX_PREDECESSOR_FAILURE_COUNT = 5
# If it is of another report, it blocks for at most this long, and not at all once its read has failed.
OTHER_REPORT_TIMEOUT = timedelta(seconds=30)

_earlier_run = runs.alias("earlier_run")
_earlier_delivery = deliveries.alias("earlier_delivery")
_candidate_delivery = deliveries.alias("candidate_delivery")
_earlier_run_first_id = _earlier_run.c.id * MAX_AUDIENCE_SIZE

_HAS_QUEUED_DELIVERY_FOR_SUBSCRIBER = (
    exists()
    .where(
        _candidate_delivery.c.id == queue.c.first,
        _earlier_delivery.c.subscriber_hash == _candidate_delivery.c.subscriber_hash,
        _earlier_delivery.c.subscriber == _candidate_delivery.c.subscriber,
        _earlier_delivery.c.state == DeliveryState.QUEUED,
        build_same_recipient_condition(_earlier_delivery, _candidate_delivery),
        _earlier_delivery.c.id >= _earlier_run_first_id,
        _earlier_delivery.c.id < _earlier_run_first_id + MAX_AUDIENCE_SIZE,
    )
    .correlate(queue, _earlier_run)
)
_BLOCKS_WHILE_UNREAD = (
    (_earlier_run.c.report == runs.c.report) & (_earlier_run.c.failure_count < _MAX_PREDECESSOR_FAILURE_COUNT)
) | ((_earlier_run.c.failure_count == 0) & (runs.c.frozen_at > bindparam("other_report_cutoff", type_=UtcDateTime())))
_SELECT_PENDING_PREDECESSORS = (
    select(_earlier_run.c.id)
    .where(_earlier_run.c.tenant == runs.c.tenant, _earlier_run.c.ordering_key == runs.c.ordering_key)
    .where(  # the same text as `OPEN_ORDERED_RUN_SQL`, so that the partial index applies
        _earlier_run.c.ordering_key.is_not(None),
        (_earlier_run.c.queued > literal_column("0")) | _earlier_run.c.next_read_at.is_not(None),
    )
    .where(
        tuple_(_earlier_run.c.due, _earlier_run.c.id) < tuple_(runs.c.due, runs.c.id),
        _earlier_run.c.period != runs.c.period,
        case(
            (_earlier_run.c.next_read_at.is_not(None), _BLOCKS_WHILE_UNREAD), else_=_HAS_QUEUED_DELIVERY_FOR_SUBSCRIBER
        ),
    )
    .correlate(queue, runs)
)

# A condition on a row of `queue` joined to its run. If the run has an ordering key, the row is a single delivery.
# Bind `other_report_cutoff` to the current time minus `OTHER_REPORT_TIMEOUT`.
HAS_NO_PENDING_PREDECESSOR = runs.c.ordering_key.is_(None) | ~exists(_SELECT_PENDING_PREDECESSORS)
