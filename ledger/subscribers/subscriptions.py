"""The subscriptions that published deliveries record for an address or a subscriber id."""

from collections.abc import Collection
from datetime import datetime

from msgspec import Struct
from sqlalchemy import ColumnElement, func, select, union_all

from core.routes import AddressRole, Route
from ledger.db.connection import Transaction
from ledger.identifiers import MAX_AUDIENCE_SIZE, compute_search_hash, normalize_for_search
from ledger.tables import deliveries, former_addresses, runs

_IS_RUN_OF_DELIVERY = (runs.c.id == deliveries.c.id // MAX_AUDIENCE_SIZE) & runs.c.frozen_at.is_not(None)
# `+ ""` disables the indexes on a tenant's whole history, so that the planner starts from the deliveries.
_UNINDEXED_TENANT = runs.c.tenant + ""
_IS_SUBSCRIBER_MAIL = deliveries.c.route.is_(None) | deliveries.c.route.startswith(f"{AddressRole.TO}:")


class Subscription(Struct, frozen=True, order=True):
    tenant: str
    report: str
    subscriber: str


class DeliveryReference(Struct, frozen=True, gc=False):
    """What identifies a delivery and its period, without its content or history."""

    id: int
    tenant: str
    report: str
    subscriber: str
    address: str
    copy: int
    route: Route
    period: str
    start: datetime | None
    start_date: str | None
    due: datetime
    frozen_at: datetime


def select_subscriptions(
    transaction: Transaction, recipients: Collection[str], tenants: Collection[str] | None, limit: int
) -> set[Subscription]:
    """Return subscriptions with a delivery whose subscriber id, address or former address is in `recipients`."""
    hashes = list(map(compute_search_hash, recipients))
    query = select(runs.c.tenant, runs.c.report, deliveries.c.subscriber).join_from(
        deliveries, runs, _IS_RUN_OF_DELIVERY
    )
    if tenants is not None:
        query = query.where(_UNINDEXED_TENANT.in_(tenants))
    queries = (
        query.add_columns(deliveries.c.address).where(deliveries.c.address_hash.in_(hashes)),
        query.add_columns(deliveries.c.subscriber.label("id")).where(deliveries.c.subscriber_hash.in_(hashes)),
        query.add_columns(former_addresses.c.address)
        .join(former_addresses, former_addresses.c.delivery_id == deliveries.c.id)
        .where(former_addresses.c.address_hash.in_(hashes)),
    )
    search_texts = set(map(normalize_for_search, recipients))
    return {
        Subscription(tenant, report, subscriber)
        for tenant, report, subscriber, text in transaction.execute(
            select(union_all(*queries).subquery()).distinct().limit(limit)
        )
        if normalize_for_search(text) in search_texts
    }


def select_delivery_references(
    transaction: Transaction, subscriber_ids: Collection[str], tenants: Collection[str]
) -> list[DeliveryReference]:
    """Return every delivery that any of `tenants` has for any of `subscriber_ids`, oldest first."""
    return _select_references(
        transaction,
        deliveries.c.subscriber_hash.in_(map(compute_search_hash, subscriber_ids)),
        deliveries.c.subscriber.in_(subscriber_ids),
        _UNINDEXED_TENANT.in_(tenants),
    )


def select_address_references(
    transaction: Transaction, tenant: str, subscriber_id: str, address: str
) -> list[DeliveryReference]:
    """Return the deliveries of the subscriber's own mail to `address`, oldest first.

    It starts from the address, because thousands of tenants may have a subscriber with the same id.
    """
    references = _select_references(
        transaction,
        deliveries.c.address_hash == compute_search_hash(address),
        deliveries.c.subscriber == subscriber_id,
        _UNINDEXED_TENANT.in_([tenant]),
        _IS_SUBSCRIBER_MAIL,
    )
    return [item for item in references if normalize_for_search(item.address) == normalize_for_search(address)]


def _select_references(transaction: Transaction, *conditions: ColumnElement[bool]) -> list[DeliveryReference]:
    query = (
        select(
            deliveries.c.id,
            runs.c.tenant,
            runs.c.report,
            deliveries.c.subscriber,
            deliveries.c.address,
            deliveries.c.copy,
            deliveries.c.route,
            *(runs.c[name] for name in ("period", "start", "start_date", "due", "frozen_at")),
        )
        .join_from(deliveries, runs, _IS_RUN_OF_DELIVERY)
        .where(*conditions)
    )
    references = transaction.fetch_all(DeliveryReference, query)
    return sorted(references, key=lambda reference: (reference.frozen_at, reference.id))


def select_latest_addresses(
    transaction: Transaction, subscriber_id: str, tenants: Collection[str] | None
) -> dict[Subscription, str]:
    """Return the address that the latest run has frozen, for each subscription with `subscriber_id`."""
    group_columns = (runs.c.tenant, runs.c.report, deliveries.c.address)
    query = (
        select(*group_columns)
        .join_from(deliveries, runs, _IS_RUN_OF_DELIVERY)
        .where(deliveries.c.subscriber_hash == compute_search_hash(subscriber_id))
        .where(deliveries.c.subscriber == subscriber_id, _IS_SUBSCRIBER_MAIL)
        .group_by(*group_columns)
        .order_by(func.max(runs.c.frozen_at), func.max(deliveries.c.id))
    )
    if tenants is not None:
        query = query.where(_UNINDEXED_TENANT.in_(tenants))
    return {
        Subscription(tenant, report, subscriber_id): address for tenant, report, address in transaction.execute(query)
    }
