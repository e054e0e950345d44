"""Parse Postfix's log.

Postfix logs a Message-ID as soon as it has read the header, even if the message is then truncated or rejected. A
message is therefore evidence only once the queue manager or a delivery agent has logged the same queue id.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from msgspec import structs

from core.errors import DataError
from core.text import sanitize_text
from delivery.evidence.hard_bounce import is_hard_bounce, is_permanent_bounce
from delivery.message.tracking import find_delivery_key
from ledger.models import EvidenceRecord, EvidenceType

POSTFIX_LOG_SOURCE = "Postfix's log"

# `prefix` cannot span another program's `name[pid]:`, so text chosen by an SMTP client cannot pass for a log line.
_LOG_LINE = re.compile(
    r"(?P<prefix>[^\[\]<>]*?)(?<!\S)postfix[\w.-]*(?:/[\w.-]+)*/(?P<program>[\w-]+)\[\d+\]: "
    r"(?:(?P<queue_id>[0-9A-Za-z]{5,}): )?(?P<text>.*)"
)
# What a period without mail leaves: journalctl's own markers, and the lines of services that run beside Postfix.
_IDLE_LINE = re.compile(
    r"\s*$|-- .* --\s*$"
    r"|[^\[\]<>]*?(?<!\S)(?:systemd|postfix|dovecot|opendkim|opendmarc|rspamd|spamd|amavis|postgrey)\S*: "
)
_DELIVERY_RESULT = re.compile(
    r"to=<(?P<recipient>[^>]*)>,(?: orig_to=<(?P<original_recipient>[^>]*)>,)? relay=(?P<relay>[^,]*),"
    r".*? dsn=(?P<dsn>[\d.]+), status=(?P<status>\w+) \((?P<detail>.*)\)"
)
_MAILBOX_AGENTS = ("local", "virtual", "lmtp")
# Port 25 on a public address. Any other next hop is a content filter or a further relay.
_MAIL_EXCHANGER = re.compile(r".*\[(?!127\.|10\.|192\.168\.|172\.(?:1[6-9]|2\d|3[01])\.|::1\]|f[cd]).*\]:25")


class NotPostfixLogError(DataError):
    """The input is another kind of file. The message is a predicate that follows the file name."""


@dataclass
class _QueueEntry:
    """One of our messages in Postfix's queue."""

    key: bytes
    # From an earlier log. Lines in between may be missing, so the queue id may have been reused for another message.
    is_resumed: bool = False
    queued_record: EvidenceRecord | None = None  # emitted only if no delivery result names the recipient
    last_result: EvidenceRecord | None = None

    def parse_line(self, line: re.Match[str], text: str) -> Iterator[EvidenceRecord]:
        """Update the entry from a log line with its queue id, and yield the evidence that the line gives."""
        program, timestamp = line["program"], _parse_timestamp(line["prefix"])
        if result := _DELIVERY_RESULT.fullmatch(text):
            self.last_result = _parse_delivery_result(self.key, program, result, timestamp)
            yield self.last_result
        elif program == "qmgr" and text.endswith("(queue active)") and not self.is_resumed:
            self.queued_record = EvidenceRecord(
                event=EvidenceType.ACCEPTED,
                source=POSTFIX_LOG_SOURCE,
                key=self.key,
                detail=f"queued as {line['queue_id']}",
                occurred_at=timestamp,
            )
        elif program == "qmgr" and "status=expired" in text:
            last_result = self.last_result or EvidenceRecord(EvidenceType.DELAY, POSTFIX_LOG_SOURCE, self.key)
            detail = f"it expired in the queue. {last_result.detail}"
            yield structs.replace(last_result, event=EvidenceType.BOUNCE, detail=detail, occurred_at=timestamp)

    def flush_queued_record(self) -> Iterator[EvidenceRecord]:
        if self.queued_record and not self.last_result:
            yield self.queued_record


class PostfixLogParser:
    """Follows messages through a log. `queue_keys` is the result of `get_queue_keys` after the preceding log."""

    def __init__(self, queue_keys: Mapping[str, bytes]) -> None:
        self._entries = {entry_id: _QueueEntry(key, is_resumed=True) for entry_id, key in queue_keys.items()}

    def get_queue_keys(self) -> dict[str, bytes]:
        """Return the delivery key of each message that has not left the queue, by host name and queue id."""
        return {entry_id: entry.key for entry_id, entry in self._entries.items()}

    def parse_lines(self, lines: Iterable[str]) -> Iterator[EvidenceRecord]:
        """Yield evidence for each message whose Message-ID has a delivery key. May raise `NotPostfixLogError`."""
        has_foreign_line = has_postfix_line = False
        for raw_line in lines:
            if line := _LOG_LINE.match(raw_line):
                has_postfix_line = True
                yield from self._parse_line(line)
            elif not _IDLE_LINE.match(raw_line):
                has_foreign_line = True
        for entry in self._entries.values():
            yield from entry.flush_queued_record()
        if has_foreign_line and not has_postfix_line:
            raise NotPostfixLogError("has no line like `postfix/qmgr[123]: ...` in ASCII or UTF-8")

    def _parse_line(self, line: re.Match[str]) -> Iterator[EvidenceRecord]:
        text, hostname = line["text"].rstrip(), "".join(line["prefix"].split()[-1:])
        # The syslog name is no part of the id, because each service of one instance may have its own.
        entry_id = sanitize_text(f"{hostname} {line['queue_id']}")
        # Postfix reuses queue ids, so the start of a message also ends the previous entry with its id.
        if text == "removed" or text.startswith(("client=", "uid=", "message-id=")):
            if entry := self._entries.pop(entry_id, None):
                yield from entry.flush_queued_record()
            if line["program"] == "cleanup" and (key := find_delivery_key(text.removeprefix("message-id="))):
                self._entries[entry_id] = _QueueEntry(key)
        elif entry := self._entries.get(entry_id):
            yield from entry.parse_line(line, text)


def _parse_delivery_result(
    key: bytes, program: str, result: re.Match[str], timestamp: datetime | None
) -> EvidenceRecord:
    is_in_mailbox = program in _MAILBOX_AGENTS and "queued as" not in result["detail"]
    match result["status"]:
        case "sent" if is_in_mailbox or _MAIL_EXCHANGER.fullmatch(result["relay"]):
            event = EvidenceType.DELIVERED
        case "bounced":
            event = EvidenceType.BOUNCE
        case "deferred":
            event = EvidenceType.DELAY
        case _:
            event = EvidenceType.ACCEPTED
    return EvidenceRecord(
        event=event,
        source=POSTFIX_LOG_SOURCE,
        key=key,
        address=result["recipient"],
        is_hard_bounce=event is EvidenceType.BOUNCE and is_hard_bounce(result["detail"], result["dsn"]),
        is_permanent_bounce=event is EvidenceType.BOUNCE and is_permanent_bounce(result["detail"], result["dsn"]),
        detail=result["detail"],
        occurred_at=timestamp,
        original_recipient=result["original_recipient"],
    )


def _parse_timestamp(prefix: str) -> datetime | None:
    """Return the RFC 3339 timestamp that starts `prefix`, or None. The BSD syslog format has no year or time zone."""
    with suppress(ValueError, OverflowError):
        timestamp = datetime.fromisoformat(prefix.partition(" ")[0])
        return timestamp.astimezone(UTC) if timestamp.tzinfo else None
    return None
