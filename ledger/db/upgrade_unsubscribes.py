"""The step of an upgrade from format 1 that needs the ledger's keyed hashes, which a migration cannot import."""

from collections import Counter

from sqlalchemy import delete, select

from ledger.db.connection import Transaction
from ledger.db.sql_types import insert_or_ignore
from ledger.identifiers import MAX_AUDIENCE_SIZE
from ledger.keyed_hashes import canonicalize_address, hash_subscription
from ledger.models import SuppressionReason
from ledger.subscribers.subscriptions import Subscription, select_latest_addresses, select_subscriptions
from ledger.tables import suppressions


def extend_address_unsubscribes(transaction: Transaction, secret: bytes) -> None:
    """Give each stop of all reports an entry for every subscription at its address, to survive a change of address."""
    query = select(*suppressions.c["tenant", "address", "category", "source", "started_at"]).where(
        suppressions.c.category == SuppressionReason.UNSUBSCRIBE,
        suppressions.c.report.is_(None),
        suppressions.c.lifted_at.is_(None),
        suppressions.c.address.is_not(None),
    )
    for entry in transaction.execute(query).all():
        for item in _list_current_subscriptions(transaction, entry.tenant, entry.address):
            subject_hash = hash_subscription(secret, item.tenant, item.report, item.subscriber)
            row = entry._asdict() | {"subject_hash": subject_hash, "report": item.report, "subscriber": item.subscriber}
            # A lifted entry would block the new one. An active one is older, and must stay when all are resumed.
            transaction.execute(
                delete(suppressions).filter_by(subject_hash=subject_hash).where(suppressions.c.lifted_at.is_not(None))
            )
            transaction.connection.execute(insert_or_ignore(suppressions), row)


def _list_current_subscriptions(transaction: Transaction, tenant: str, address: str) -> list[Subscription]:
    """Return the subscriptions whose latest delivery has `address`.

    Subscribers of one report who share the address are omitted, because format 1 did not record which of them asked.
    """
    subscriptions = [
        item
        for item in sorted(select_subscriptions(transaction, [address], [tenant], MAX_AUDIENCE_SIZE))
        if canonicalize_address(select_latest_addresses(transaction, item.subscriber, [tenant])[item]) == address
    ]
    subscriber_counts = Counter(item.report for item in subscriptions)
    return [item for item in subscriptions if subscriber_counts[item.report] == 1]
