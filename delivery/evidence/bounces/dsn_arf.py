"""The standard reports about a mail: delivery status notifications (RFC 3464) and feedback reports (RFC 5965)."""

import re
from collections.abc import Iterator
from email import message_from_string
from email.message import Message

from msgspec import Struct

from delivery.evidence.bounces.mime_parts import (
    decode_part_text,
    extract_unquoted_text,
    find_last_address,
    get_header_value,
    iter_outer_parts,
)
from delivery.evidence.hard_bounce import is_hard_bounce
from ledger.models import EvidenceType

_ACTIONS = {
    "failed": EvidenceType.BOUNCE,
    "delayed": EvidenceType.DELAY,
    "delivered": EvidenceType.DELIVERED,
    "relayed": EvidenceType.ACCEPTED,
    "expanded": EvidenceType.ACCEPTED,
}
_REDACTED = re.compile(r"redacted|^[0-9a-f]{16,}@|^[\w+/]{20,}=+@", re.IGNORECASE)  # RFC 6590 puts a hash there
COMPLAINT_FEEDBACK_TYPES = (
    "abuse",
    "fraud",
    "other",
    "opt-out",
)  # the other types of feedback do not come from a person


class RecipientStatus(Struct, frozen=True):
    """What a notice says about one recipient."""

    event: EvidenceType | None  # none if it is no news of a delivery
    address: str | None = None
    is_hard_bounce: bool = False
    detail: str = ""
    original_recipient: str | None = None


def parse_dsn_report(notice: Message) -> Iterator[RecipientStatus]:
    story = extract_unquoted_text(notice)
    for block in _blocks(notice, "message/delivery-status", "message/global-delivery-status"):
        original = find_last_address(get_header_value(block, "Original-Recipient"))
        address = find_last_address(get_header_value(block, "Final-Recipient")) or original
        event = _ACTIONS.get(get_header_value(block, "Action").lower().partition(" ")[0])
        if address and event:
            status, diagnostic = (
                get_header_value(block, "Status"),
                get_header_value(block, "Diagnostic-Code").split(";", 1)[-1].strip(),
            )
            hard = event is EvidenceType.BOUNCE and is_hard_bounce(diagnostic, status, transcript=story)
            yield RecipientStatus(event, address, hard, diagnostic or status, original)


def parse_arf_report(notice: Message, addressee: str | None) -> Iterator[RecipientStatus]:
    """`addressee` is the To of the mail that came back. Mailbox providers often blank it, and the recipient too."""
    for block in _blocks(notice, "message/feedback-report"):
        if kind := get_header_value(block, "Feedback-Type").lower():
            named = [find_last_address(str(value)) for value in block.get_all("Original-Rcpt-To", [])]
            for address in named or [addressee]:
                event = EvidenceType.COMPLAINT if kind in COMPLAINT_FEEDBACK_TYPES else None
                yield RecipientStatus(
                    event, _unless_redacted(address), detail=kind, original_recipient=_unless_redacted(addressee)
                )


def _unless_redacted(address: str | None) -> str | None:
    return None if address and _REDACTED.search(address) else address


def _blocks(notice: Message, *types: str) -> Iterator[Message]:
    """The groups of fields in a report. Python's parser splits only `message/delivery-status` into them."""
    for part in iter_outer_parts(notice):
        if part.get_content_type() in types:
            for block in part.walk():
                if not block.is_multipart():
                    yield block
                    yield from map(message_from_string, re.split(r"\n\s*\n", decode_part_text(block).strip()))
