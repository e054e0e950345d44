"""The JSON fields that tell apart the deliveries of one subscriber. A subscriber's only mail has neither."""

from typing import TypedDict

from msgspec import UNSET, Struct, UnsetType

from core.routes import AddressRole, Route, get_address_role, get_destination_name


class RecipientFields(Struct, frozen=True, kw_only=True, gc=False):
    """The base of each view of a delivery."""

    role: AddressRole | UnsetType = UNSET  # of one of several addresses
    destination: str | UnsetType = UNSET  # the name in `[destinations]`, if it is not a mail

    def format_recipient(self, address: str | None) -> str:
        """Return `address` with its role, or the destination, for a table."""
        if self.destination:
            return f"destination {self.destination}"
        if self.role and self.role is not AddressRole.TO:
            return f"{address or 'No address'} ({self.role.capitalize()})"
        return address or ""


class _RecipientArguments(TypedDict):
    role: AddressRole | UnsetType
    destination: str | UnsetType


def build_recipient_fields(route: Route) -> _RecipientArguments:
    """Return the keyword arguments of `RecipientFields` for a delivery with `route`."""
    role = get_address_role(route) if route else None
    return {"role": role or UNSET, "destination": get_destination_name(route) or UNSET}


def format_recipient(route: Route, address: str) -> str:
    return RecipientFields(**build_recipient_fields(route)).format_recipient(address)
