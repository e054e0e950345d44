"""Dividing a subscriber's deliveries of one period among their recipients, each of which has its own status."""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from operator import attrgetter

from core.addresses import get_comparison_key
from core.routes import AddressRole, Route, get_address_role, get_destination_name
from ledger.deliveries.queries import Delivery
from operations.queries.delivery_status import DeliveryStatus

_ROLE_RANKS = {role: rank for rank, role in enumerate((*AddressRole, None))}


def group_by_recipient(deliveries: Sequence[Delivery]) -> list[list[Delivery]]:
    """Return the editions and copies of each recipient: the subscriber's addresses, Cc, Bcc, and destinations.

    A copy belongs to its original. Across editions, an address is one recipient, as is a changed single address.
    """
    single_address_keys = {get_comparison_key(item.address) for item in deliveries if item.route is None}
    identities: dict[tuple[int, Route], str | None] = {}
    groups: dict[str | None, list[Delivery]] = {}
    for delivery in sorted(deliveries, key=attrgetter("copy")):
        identity = delivery.route
        if identity and delivery.address and not get_destination_name(identity):
            address_key = get_comparison_key(delivery.address)
            identity = None if address_key in single_address_keys else address_key
        identity = identities.setdefault((delivery.run_id, delivery.route), identity)
        groups.setdefault(identity, []).append(delivery)

    def get_rank(group: list[Delivery]) -> tuple[int, str]:
        route = max(group, key=attrgetter("id")).route
        return _ROLE_RANKS[get_address_role(route)], route or ""

    return sorted(groups.values(), key=get_rank)


def select_queried_recipients(
    statuses: Sequence[DeliveryStatus], addresses: Collection[str]
) -> Iterator[DeliveryStatus]:
    """Yield each period's statuses with that of `addresses` first. A query for a Cc or Bcc is about no other."""
    address_keys = set(map(get_comparison_key, addresses))

    def is_queried(status: DeliveryStatus) -> bool:
        return not status.destination and get_comparison_key(status.address or "") in address_keys

    for _, group in groupby(statuses, attrgetter("tenant", "subscriber", "report", "period")):
        first, *others = sorted(group, key=lambda status: not is_queried(status))
        yield first
        if not (is_queried(first) and first.role in (AddressRole.CC, AddressRole.BCC)):
            yield from others
