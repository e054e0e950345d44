"""Who gets a subscriber's report: its addresses by role, and its destinations."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from msgspec import Struct

from config.destinations import MAIL_DESTINATION
from core.addresses import get_comparison_key, is_valid_address, split_addresses, split_names, split_optional_addresses
from core.routes import AddressRole

ADDRESSING_OPTIONS = ("cc", "bcc", "reply_to", "deliver_to")


class Addressing(Struct, frozen=True, omit_defaults=True):
    """A report's own settings of `ADDRESSING_OPTIONS`. An edition freezes them, so the names are a stored format."""

    cc: tuple[str, ...] = ()
    bcc: tuple[str, ...] = ()
    reply_to: tuple[str, ...] = ()
    deliver_to: tuple[str, ...] = (MAIL_DESTINATION,)

    def select_destinations(self, cell: object) -> DestinationChoice:
        """Return the part of `deliver_to` that a subscriber's `cell` names. A blank cell names all of it."""
        names = split_names(cell)
        return DestinationChoice(
            names=tuple(name for name in self.deliver_to if name in names or not names),
            unknown_names=tuple(name for name in names if name not in self.deliver_to),
        )

    def select_reply_addresses(self, cell: object) -> tuple[str, ...]:
        """Return the valid addresses of a subscriber's `cell` or, if it has none, those of the report."""
        return tuple(filter(is_valid_address, split_addresses(cell))) or self.reply_to


class DestinationChoice(Struct, frozen=True, kw_only=True):
    names: tuple[str, ...]  # `MAIL_DESTINATION` is one of them if the subscriber gets mail
    unknown_names: tuple[str, ...]  # those that the report does not offer


class MailAddresses(Struct, frozen=True):
    """The addresses of one subscriber's mail as they were typed, valid or not. Each has only its first role."""

    by_role: Mapping[AddressRole, list[str]]

    @classmethod
    def from_cells(cls, email: object, cc: object, bcc: object, addressing: Addressing) -> Self:
        seen_keys: set[str] = set()

        def remove_duplicates(addresses: Iterable[str]) -> list[str]:
            unique_addresses = []
            for address in addresses:
                if (key := get_comparison_key(address)) not in seen_keys:
                    seen_keys.add(key)
                    unique_addresses.append(address)
            return unique_addresses

        return cls(
            {
                AddressRole.TO: remove_duplicates(split_addresses(email) or [""]),
                AddressRole.CC: remove_duplicates((*split_optional_addresses(cc), *addressing.cc)),
                AddressRole.BCC: remove_duplicates((*split_optional_addresses(bcc), *addressing.bcc)),
            }
        )

    def list_valid(self, role: AddressRole) -> list[str]:
        return list(filter(is_valid_address, self.by_role[role]))

    def list_sorted(self, role: AddressRole) -> list[str]:
        """Return the addresses of `role` in an order that does not depend on their cell's: valid ones come first."""
        return sort_addresses(self.by_role[role])


def sort_addresses(addresses: Iterable[str]) -> list[str]:
    return sorted(addresses, key=lambda address: (not is_valid_address(address), get_comparison_key(address)))


def join_cells(cells: Iterable[Any]) -> str:
    """Return one cell that has the addresses of all `cells`."""
    return "; ".join(dict.fromkeys(address for cell in cells for address in split_addresses(cell)))
