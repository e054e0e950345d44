"""The types and validators of `cc`, `bcc`, `reply_to` and `deliver_to` in `report.toml`."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated

from pydantic import PlainValidator

from config.destinations import MAIL_DESTINATION, get_destination_queue_name
from config.settings import Settings
from core.addresses import normalize_address, parse_mailbox, split_addresses
from core.errors import ProjectError
from core.text import suggest_name


def _list_texts(value: object, example: str) -> list[str]:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise ValueError(f"must be a text or a list of texts, such as {example}")
    return list(map(str, items))


def _parse_addresses(value: object) -> tuple[str, ...]:
    addresses = split_addresses(_list_texts(value, '["accounts@shop.example"]'))
    for address in addresses:
        normalize_address(address)
    return tuple(addresses)


def _parse_mailboxes(value: object) -> tuple[str, ...]:
    """Keep the display name of each item that is one mailbox."""
    mailboxes: list[str] = []
    for text in _list_texts(value, '"Support <help@shop.example>"'):
        mailboxes += addresses if len(addresses := _parse_addresses(text)) != 1 else [text]
    for mailbox in mailboxes:
        parse_mailbox(mailbox)
    return tuple(mailboxes)


def _parse_destination_names(value: object) -> tuple[str, ...]:
    if not (names := _list_texts(value, f'["{MAIL_DESTINATION}", "archive"]')):
        raise ValueError("must name at least one destination; `enabled = false` stops a report")
    return tuple(dict.fromkeys(names))


AddressList = Annotated[tuple[str, ...], PlainValidator(_parse_addresses)]
MailboxList = Annotated[tuple[str, ...], PlainValidator(_parse_mailboxes)]
DestinationNames = Annotated[tuple[str, ...], PlainValidator(_parse_destination_names)]


def require_destinations(path: Path, names: Collection[str], configured_names: Collection[str]) -> None:
    """Raise `ProjectError` if `deliver_to`, in the file at `path`, names a destination that is not configured."""
    valid_names = {MAIL_DESTINATION, *configured_names}
    for name in names:
        if name not in valid_names:
            raise ProjectError(
                f"{path}: `deliver_to` names {name!r}, but reportfan.toml has no [destinations.{name}]."
                f"{suggest_name(name, valid_names)}"
            )


def list_archive_routes(names: Collection[str], settings: Settings) -> frozenset[str]:
    """Return the routes of those destinations among `names` that are file stores."""
    return frozenset(
        get_destination_queue_name(name)
        for name, destination in settings.destinations.items()
        if name in names and destination.is_archive
    )
