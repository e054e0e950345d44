"""Find the delivery of a provider's event that has no delivery key, by the id that the provider gave its mail."""

from sqlalchemy import bindparam, select

from ledger.db.connection import Transaction
from ledger.identifiers import compute_search_hash
from ledger.keyed_hashes import canonicalize_address
from ledger.tables import claims, deliveries, history

_SELECT_ACCEPTANCES = (
    select(deliveries.c.key, history.c.reason)
    .join_from(history, deliveries, deliveries.c.id == history.c.delivery_id)
    .where(history.c.provider_message_id_hash == bindparam("id_hash"), history.c.relay == bindparam("relay"))
)
_SELECT_IN_FLIGHT_ADDRESSES = (
    select(deliveries.c.address)
    .join_from(claims, deliveries, deliveries.c.id == claims.c.delivery_id)
    .where(claims.c.relay == bindparam("relay"), claims.c.intent.is_not(None))
)


def find_key_by_provider_message_id(transaction: Transaction, relay: str, message_id: str) -> bytes | None:
    """Return the key of the delivery that `relay` accepted as `message_id`, or None.

    Only a hash is indexed, so the id itself is compared with the relay's reply.
    """
    acceptances = transaction.execute(_SELECT_ACCEPTANCES, relay=relay, id_hash=compute_search_hash(message_id))
    return next((key for key, reply in acceptances.all() if message_id in (reply or "").split()), None)


def is_mail_in_flight(transaction: Transaction, relay: str, address: str) -> bool:
    """Return True if `relay` may have accepted a mail to `address` whose reply is not in the history yet."""
    addresses = transaction.execute(_SELECT_IN_FLIGHT_ADDRESSES, relay=relay).scalars().all()
    return canonicalize_address(address) in map(canonicalize_address, addresses)
