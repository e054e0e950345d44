"""Whose rows some subscribers were mailed by some runs."""

from collections.abc import Collection

from sqlalchemy import Integer, select

from ledger.db.connection import Transaction
from ledger.db.sql_types import build_batch_subquery, in_id_list
from ledger.identifiers import MAX_AUDIENCE_SIZE, compute_search_hash, get_run_id
from ledger.models import DeliveryState
from ledger.tables import deliveries

_MAILED_STATES = (DeliveryState.QUEUED, DeliveryState.SENT, DeliveryState.DELIVERED, DeliveryState.UNKNOWN)
_SELECT_SUBSCRIBER_DELIVERIES = select(*deliveries.c["id", "subscriber", "owners", "state"]).where(
    deliveries.c.subscriber_hash.in_(select(build_batch_subquery("subscriber_hashes", subscriber_hash=Integer()))),
    in_id_list(deliveries.c.id // MAX_AUDIENCE_SIZE, "ids"),
    deliveries.c.copy == 0,
)


def select_mailed_owners(
    transaction: Transaction, run_ids: Collection[int], subscriber_ids: Collection[str]
) -> set[tuple[int, str, str]]:
    """Return the run id, subscriber id and each owner of the mails that `subscriber_ids` have or will get.

    A mail does not count if its delivery to another of the subscriber's addresses or destinations has failed.
    """
    hashes = list(zip(map(compute_search_hash, subscriber_ids)))
    mailed_keys, failed_keys = set[tuple[int, str, str]](), set[tuple[int, str, str]]()
    rows = transaction.execute(_SELECT_SUBSCRIBER_DELIVERIES, subscriber_hashes=hashes, ids=list(run_ids))
    for delivery_id, subscriber_id, owners, state in rows:
        if state in (*_MAILED_STATES, DeliveryState.FAILED):
            keys = failed_keys if state == DeliveryState.FAILED else mailed_keys
            keys.update((get_run_id(delivery_id), subscriber_id, owner) for owner in owners)
    return mailed_keys - failed_keys
