"""Turn an incoming message (a bounce, a delay warning, a complaint or an automatic reply) into evidence."""

import re
from codecs import BOM_UTF8
from contextlib import suppress
from datetime import UTC, datetime
from email.message import Message
from email.utils import parsedate_to_datetime

from msgspec import Struct

from core.errors import DataError
from delivery.evidence.bounces.dsn_arf import (
    RecipientStatus,
    parse_arf_report,
    parse_dsn_report,
    parse_outlook_junk_report,
)
from delivery.evidence.bounces.mime_parts import decode_part_text, find_last_address, get_header_value, parse_message
from delivery.evidence.bounces.nonstandard import parse_nonstandard_bounce
from delivery.message.tracking import find_delivery_key, find_signature
from ledger.models import EvidenceRecord, EvidenceType

# A bounce's report precedes the message that it returns, so the rest is not needed.
MAX_BOUNCE_READ_BYTES = 256 * 1024
_MAX_RECIPIENT_COUNT = 100

# The source names are stored, and are part of each record's id.
_BOUNCE_SOURCE = "a notice by mail"
_AUTO_REPLY_SOURCE = "an automatic reply"

_KEY_HEADER = re.compile(r"X-Reportfan-Key:\s*([0-9a-f]{64})", re.IGNORECASE)
_MESSAGE_ID = re.compile(r"<[0-9a-f]{64}@", re.IGNORECASE)
_TO_HEADER = re.compile(r"^[> ]*To:(.*(?:\n[ \t].*)?)", re.MULTILINE)


class BounceParseError(DataError):
    """The input cannot be parsed as a message. The error message is a predicate that follows the file name."""


class BounceMessage(Struct, frozen=True, kw_only=True):
    recipient_statuses: list[RecipientStatus]  # never empty
    evidence_records: list[EvidenceRecord]


def parse_bounce_message(raw_message: bytes) -> BounceMessage:
    """Parse an untrusted message. Raise only `BounceParseError`, with any unexpected exception as its cause."""
    try:
        return _extract_evidence(parse_message(raw_message[:MAX_BOUNCE_READ_BYTES].removeprefix(BOM_UTF8).lstrip()))
    except BounceParseError:
        raise
    except Exception as error:  # anyone can write to the mailbox, and one message must not block the others
        raise BounceParseError(f"is too malformed to parse ({type(error).__name__})") from error


def _extract_evidence(message: Message) -> BounceMessage:
    if not any(name in message for name in ("From", "To", "Subject", "Content-Type")):
        raise BounceParseError("is not a mail: it does not start with header lines in ASCII or UTF-8")
    outer_headers, *inner_headers = map(_format_headers, message.walk())
    content = "\n".join([*inner_headers, *map(decode_part_text, message.walk())])
    statuses = _parse_recipient_statuses(message, content)

    key = _find_key(message, content)
    key_prefix, signature = find_signature(outer_headers + content) or (None, None)
    if key_prefix and not (key and key.startswith(key_prefix)):
        key = key_prefix
    occurred_at = _parse_date_header(message)
    records = [
        EvidenceRecord(
            event=status.event,
            source=_BOUNCE_SOURCE,
            key=key,
            address=status.address,
            is_hard_bounce=status.is_hard_bounce,
            is_permanent_bounce=status.is_permanent_bounce,
            detail=status.detail,
            occurred_at=occurred_at,
            original_recipient=status.original_recipient,
            signature=signature,
        )
        for status in statuses
        if status.event
    ]
    if not records and signature:  # only someone who received the mail can know its signature
        records = [
            EvidenceRecord(
                event=EvidenceType.ACCEPTED,
                source=_AUTO_REPLY_SOURCE,
                key=key_prefix,
                occurred_at=occurred_at,
                signature=signature,
            )
        ]
    return BounceMessage(recipient_statuses=statuses or [RecipientStatus(event=None)], evidence_records=records)


def _format_headers(part: Message) -> str:
    return "".join(f"{name}: {value}\n" for name, value in part.raw_items())


def _parse_recipient_statuses(message: Message, content: str) -> list[RecipientStatus]:
    original_to = find_last_address(match[1]) if (match := _TO_HEADER.search(content)) else None
    statuses = (
        list(parse_arf_report(message, original_to))
        or list(parse_outlook_junk_report(message))
        or list(parse_dsn_report(message))
        or list(parse_nonstandard_bounce(message, original_to))
    )
    return statuses[:_MAX_RECIPIENT_COUNT]


def _find_key(message: Message, content: str) -> bytes | None:
    references = f"{get_header_value(message, 'In-Reply-To')} {get_header_value(message, 'References')}"
    return find_delivery_key(*_KEY_HEADER.findall(content), *_MESSAGE_ID.findall(f"{references} {content}"))


def _parse_date_header(message: Message) -> datetime | None:
    with suppress(ValueError, OverflowError):
        timestamp = parsedate_to_datetime(get_header_value(message, "Date"))
        return timestamp.replace(tzinfo=timestamp.tzinfo or UTC).astimezone(UTC)
    return None
