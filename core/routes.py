"""Routes, which distinguish the deliveries of one subscriber in one run. The values are a stored format.

A route is None for a subscriber's only address, `ROLE:INDEX` for any other address, and `destination:NAME` for a
destination. An index is unique only within its run, and a route never contains an address, so it survives an erasure.
"""

from enum import StrEnum

DESTINATION_ROUTE_PREFIX = "destination:"  # a destination's route is also the name of its queue

type Route = str | None


class AddressRole(StrEnum):
    TO = "to"
    CC = "cc"
    BCC = "bcc"


def format_address_route(role: AddressRole, index: int) -> str:
    return f"{role}:{index}"


def get_destination_name(route: Route) -> str | None:
    """Return the name of the destination of `route`, or None for a mail."""
    if route and route.startswith(DESTINATION_ROUTE_PREFIX):
        return route.removeprefix(DESTINATION_ROUTE_PREFIX)
    return None


def get_address_role(route: Route) -> AddressRole | None:
    """Return the header under which the mail of `route` is addressed, or None for a destination."""
    if route is None:
        return AddressRole.TO
    return None if route.startswith(DESTINATION_ROUTE_PREFIX) else AddressRole(route.partition(":")[0])


def is_subscriber_mail(route: Route) -> bool:
    """Return True for a mail to an address of the subscriber's `email` cell."""
    return get_address_role(route) is AddressRole.TO


def is_third_party_mail(route: Route) -> bool:
    """Return True for a Cc or a Bcc, whose address belongs to somebody other than the subscriber."""
    return get_address_role(route) in (AddressRole.CC, AddressRole.BCC)
