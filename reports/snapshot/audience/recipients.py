"""The deliveries that one subscriber gets: one for each address and each destination."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct

from config.destinations import MAIL_DESTINATION, get_destination_queue_name
from core.addresses import get_comparison_key, is_valid_address, normalize_address, split_optional_addresses
from core.routes import AddressRole, Route, format_address_route
from reports.models.addressing import Addressing, join_cells
from reports.models.edition import Edition
from reports.models.serialization import decode_msgpack, encode_msgpack, to_serializable

_ADDRESS_KEY_PREFIX = "address:"


class RecipientAddress(Struct, frozen=True, kw_only=True, gc=False):
    route: Route
    key_field: str | None  # what its key appends to the subscriber's; None if it has the subscriber's key itself
    address: str
    error: str | None = None  # why it cannot be delivered


def iter_recipient_addresses(edition: Edition, fields: bytes, conflict_error: str | None) -> Iterator[RecipientAddress]:
    """Yield the mails and then the destinations of the subscriber with the frozen row `fields`.

    `conflict_error` is set if the row may describe two people, and rejects every mail.
    """
    subscriber, _ = edition.decode_subscriber_fields(fields)
    addressing, addresses = edition.addressing or Addressing(), edition.list_mail_addresses(subscriber)
    choice = addressing.select_destinations(edition.get_option(subscriber, "deliver_to"))
    first_address, *other_addresses = addresses.list_sorted(AddressRole.TO)
    if not choice.names:  # its mail is rejected, so that the mistake is on record and a replay can follow its repair
        conflict_error = _describe_unknown_destination(choice.unknown_names[0], addressing) + "."
    if MAIL_DESTINATION in choice.names or not choice.names:
        for role in AddressRole:
            for index, address in enumerate(addresses.list_sorted(role)):
                is_first = role is AddressRole.TO and index == 0
                yield RecipientAddress(
                    route=None if is_first and not other_addresses else format_address_route(role, index),
                    key_field=None if is_first else _ADDRESS_KEY_PREFIX + get_comparison_key(address),
                    address=address,
                    error=conflict_error or get_address_error(address),
                )
    for name in choice.names:
        if name != MAIL_DESTINATION:
            route = get_destination_queue_name(name)
            yield RecipientAddress(route=route, key_field=route, address=first_address)


def get_address_error(address: str) -> str | None:
    try:
        normalize_address(address)
    except ValueError as error:
        return f"The address is invalid: {error}."
    return None


def merge_copy_cells(edition: Edition, frozen_rows: list[bytes]) -> bytes:
    """Return the first of a subscriber's rows, with the Cc and Bcc addresses of all, as a join may repeat a row."""
    rows = list(map(decode_msgpack, frozen_rows))
    for option in (AddressRole.CC, AddressRole.BCC):
        if column_name := (edition.option_columns or {}).get(option):
            index = edition.subscriber_columns.index(column_name)
            if any(row[index] != rows[0][index] for row in rows):
                rows[0][index] = join_cells(row[index] for row in rows)
    return encode_msgpack(to_serializable(rows[0]))


def iter_ignored_values(addressing: Addressing, cells: Mapping[str, Any]) -> Iterator[tuple[str, ValueError]]:
    """Yield a defect and its example for each option of `cells` with a value that no delivery would report."""
    if not all(map(is_valid_address, split_optional_addresses(cells.get("reply_to")))):
        yield "has an invalid Reply-To address", ValueError("it is left out of the header")
    if unknown_names := addressing.select_destinations(cells.get("deliver_to")).unknown_names:
        yield "names an unknown destination", ValueError(_describe_unknown_destination(unknown_names[0], addressing))


def _describe_unknown_destination(name: str, addressing: Addressing) -> str:
    return f"{name[:50]!r} is not in the report's `deliver_to`, which has {', '.join(addressing.deliver_to)}"
