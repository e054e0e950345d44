"""Which frequency each subscriber of a report has had, and since when.

A subscriber's spans tile time: each lasts until the next begins. `scheduler.expansion.frequencies` has the rules.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import UTC, datetime

from msgspec import Struct
from sqlalchemy import Integer, Text, bindparam, delete, exists, select, tuple_, update

from ledger.db.connection import Transaction
from ledger.db.sql_types import UtcDateTime, build_batch_subquery, in_id_list
from ledger.identifiers import MAX_AUDIENCE_SIZE, compute_search_hash
from ledger.subscribers.subscriptions import Subscription
from ledger.tables import deliveries, frequency_spans, runs

EARLIEST_SPAN_START = datetime(1970, 1, 1, tzinfo=UTC)  # before every period

_PRUNE_BATCH_SIZE = 1000


class FrequencySpan(Struct, frozen=True, gc=False):
    since: datetime
    frequency: str


_SUBSCRIBERS = build_batch_subquery("subscribers", subscriber=Text())
_IS_IN_SCHEDULE = (frequency_spans.c.report == bindparam("report_id")) & (
    frequency_spans.c.tenant == bindparam("tenant_id")
)
_IS_IN_ID_RANGE = (frequency_spans.c.subscriber >= bindparam("first_id")) & (
    frequency_spans.c.subscriber <= bindparam("last_id")
)
_SELECT_SPANS = (
    select(frequency_spans.c.subscriber, frequency_spans.c.since, frequency_spans.c.frequency)
    .where(_IS_IN_SCHEDULE, _IS_IN_ID_RANGE)
    .order_by(frequency_spans.c.subscriber, frequency_spans.c.since)
)
_DELETE_SPANS_FROM = delete(frequency_spans).where(
    _IS_IN_SCHEDULE,
    _IS_IN_ID_RANGE,
    # `IS TRUE` makes PostgreSQL hash the list. As a join, it may scan the whole list for each span.
    frequency_spans.c.subscriber.in_(select(_SUBSCRIBERS.c.subscriber)).is_(True),
    frequency_spans.c.since >= bindparam("span_start", type_=UtcDateTime()),
)


def fetch_frequency_spans(
    transaction: Transaction, report: str, tenant: str, first_id: str, last_id: str
) -> dict[str, list[FrequencySpan]]:
    """Return the spans, oldest first, of each subscriber whose id is between `first_id` and `last_id`, inclusive.

    A range is one index scan whatever the planner's statistics say, which a list of ids is not.
    """
    spans_by_subscriber = defaultdict(list)
    rows = transaction.execute(_SELECT_SPANS, report_id=report, tenant_id=tenant, first_id=first_id, last_id=last_id)
    for subscriber_id, since, frequency in rows.all():
        spans_by_subscriber[subscriber_id].append(FrequencySpan(since, frequency))
    return dict(spans_by_subscriber)


_SUBSCRIBER_HASHES = build_batch_subquery("subscriber_hashes", subscriber_hash=Integer())
_SELECT_RUN_SUBSCRIBERS = select(deliveries.c.subscriber).where(
    deliveries.c.subscriber_hash.in_(select(_SUBSCRIBER_HASHES)),
    in_id_list(deliveries.c.id // MAX_AUDIENCE_SIZE, "ids"),
)


def select_run_subscribers(transaction: Transaction, run_ids: list[int], subscriber_ids: Collection[str]) -> set[str]:
    """Return those of `subscriber_ids` who have a delivery in any of the runs."""
    hashes = list(zip(map(compute_search_hash, subscriber_ids)))
    result = transaction.execute(_SELECT_RUN_SUBSCRIBERS, subscriber_hashes=hashes, ids=run_ids)
    return set(result.scalars()).intersection(subscriber_ids)


def start_frequency_span(
    transaction: Transaction, report: str, tenant: str, subscriber_ids: Collection[str], span: FrequencySpan
) -> None:
    """Give `span` to each subscriber, in place of their spans that start at or after `span.since`."""
    transaction.execute(
        _DELETE_SPANS_FROM,
        report_id=report,
        tenant_id=tenant,
        first_id=min(subscriber_ids, default=""),
        last_id=max(subscriber_ids, default=""),
        subscribers=list(zip(subscriber_ids)),
        span_start=span.since,
    )
    transaction.bulk_insert(
        frequency_spans,
        frequency_spans.columns.keys(),
        (
            (report, tenant, subscriber_id, span.since, span.frequency, transaction.now)
            for subscriber_id in subscriber_ids
        ),
    )


_KEY_TYPES = dict.fromkeys(("report", "tenant", "subscriber"), Text())
_SUBSCRIPTION_COLUMNS = tuple(frequency_spans.c[name] for name in _KEY_TYPES)
_IS_IN_SUBSCRIPTIONS = tuple_(*_SUBSCRIPTION_COLUMNS).in_(select(build_batch_subquery("keys", **_KEY_TYPES)))
_HASHED_KEYS = build_batch_subquery("hashed_keys", **_KEY_TYPES, subscriber_hash=Integer())
_SELECT_MAILED = select(*(_HASHED_KEYS.c[name] for name in _KEY_TYPES)).where(
    exists().where(
        deliveries.c.subscriber_hash == _HASHED_KEYS.c.subscriber_hash,
        deliveries.c.subscriber == _HASHED_KEYS.c.subscriber,
        runs.c.id == deliveries.c.id // MAX_AUDIENCE_SIZE,
        runs.c.report + "" == _HASHED_KEYS.c.report,  # `+ ""` disables the indexes on a report's whole history
        runs.c.tenant + "" == _HASHED_KEYS.c.tenant,
    )
)


def delete_frequency_spans(transaction: Transaction, subscriptions: Collection[Subscription]) -> None:
    if subscriptions:
        transaction.execute(delete(frequency_spans).where(_IS_IN_SUBSCRIPTIONS), keys=_list_keys(subscriptions))


def prune_frequency_spans(transaction: Transaction, cutoff: datetime) -> bool:
    """Examine a batch of the spans recorded before `cutoff`, and return False if there was none.

    Those of a subscriber who has no delivery left are deleted. The others count as recorded now.
    """
    query = select(*_SUBSCRIPTION_COLUMNS).where(frequency_spans.c.recorded_at < cutoff).limit(_PRUNE_BATCH_SIZE)
    subscriptions = {Subscription(**row._asdict()) for row in transaction.execute(query)}
    if not subscriptions:
        return False
    rows = [(*key, compute_search_hash(key[-1])) for key in _list_keys(subscriptions)]
    mailed = {Subscription(**row._asdict()) for row in transaction.execute(_SELECT_MAILED, hashed_keys=rows)}
    delete_frequency_spans(transaction, subscriptions - mailed)
    transaction.execute(
        update(frequency_spans).where(_IS_IN_SUBSCRIPTIONS).values(recorded_at=transaction.now), keys=_list_keys(mailed)
    )
    return True


def _list_keys(subscriptions: Iterable[Subscription]) -> list[tuple[str, str, str]]:
    return [(item.report, item.tenant, item.subscriber) for item in subscriptions]
