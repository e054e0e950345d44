"""Ingest evidence from message files, Postfix's log and the IMAP mailbox."""

import logging
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import batched
from pathlib import Path

from msgspec import Struct, field, structs

from core.errors import InvalidRequestError
from delivery.evidence.bounces.dsn_arf import RecipientStatus
from delivery.evidence.bounces.parser import BounceMessage, BounceParseError, parse_bounce_message
from delivery.evidence.files import STDIN_PATH, list_evidence_files, read_log_lines, read_raw_messages
from delivery.evidence.postfix_log import NotPostfixLogError, PostfixLogParser
from ledger.db.connection import Ledger
from ledger.evidence.matching import UNSIGNED_NOTICE_SOURCE
from ledger.evidence.postfix_queue import get_postfix_queue_keys, update_postfix_queue_keys
from ledger.evidence.store import IngestResult, get_imap_checkpoint, store_evidence, update_imap_checkpoint
from ledger.keyed_hashes import KEY_PREFIX_BYTES
from ledger.models import EvidenceRecord, EvidenceType
from operations.context import AppContext

log = logging.getLogger("reportfan.evidence")

_IMAP_BATCH_SIZE = 100


class ParsedEvidence(Struct, frozen=True, kw_only=True):
    """What a file reports about one recipient, without reference to the ledger."""

    file: str
    kind: str
    recipient: str | None
    is_hard_bounce: bool = field(name="hard")


class EvidenceFileReader:
    """Reads files lazily. A file or message that cannot be read is added to `errors` and skipped."""

    def __init__(self, paths: Sequence[Path], *, is_postfix_log: bool) -> None:
        """Raise `InvalidRequestError` if one of `paths` does not exist."""
        for path in paths:
            if path != STDIN_PATH and not path.exists():
                raise InvalidRequestError(f"There is no file or directory {path}.")
        self._paths = paths
        self.is_postfix_log = is_postfix_log
        self.errors: list[str] = []

    @property
    def log_name(self) -> str:
        return ", ".join(map(str, self._paths))

    def read_bounce_messages(self) -> Iterator[tuple[str, BounceMessage]]:
        """Yield each message with its name: the file's path, and `#n` from the second message of an mbox on."""
        for file in (file for path in self._paths for file in list_evidence_files(path)):
            with self._collect_errors(file):
                for position, raw_message in enumerate(read_raw_messages(file), 1):
                    name = f"{file}#{position}" if position > 1 else str(file)
                    with self._collect_errors(name):
                        yield name, parse_bounce_message(raw_message)

    def read_postfix_log(self, parser: PostfixLogParser) -> Iterator[EvidenceRecord]:
        """Parse all files as one log, because a message's lines may span a log rotation."""
        with self._collect_errors(self.log_name):
            yield from parser.parse_lines(self._read_lines())

    def _read_lines(self) -> Iterator[str]:
        for path in self._paths:
            with self._collect_errors(path):
                yield from read_log_lines(path)

    @contextmanager
    def _collect_errors(self, name: Path | str) -> Iterator[None]:
        try:
            yield
        except (BounceParseError, NotPostfixLogError) as error:
            self.errors.append(f"{name} {error}.")
        except (OSError, EOFError, zlib.error) as error:
            self.errors.append(f"{name} cannot be read: {getattr(error, 'strerror', None) or error}.")


def parse_evidence_files(reader: EvidenceFileReader) -> list[ParsedEvidence]:
    """Return what the files report, for a dry run."""
    if reader.is_postfix_log:
        return [_summarize_status(reader.log_name, record) for record in reader.read_postfix_log(PostfixLogParser({}))]
    return [
        _summarize_status(name, status)
        for name, message in reader.read_bounce_messages()
        for status in message.recipient_statuses
    ]


def ingest_evidence_files(context: AppContext, reader: EvidenceFileReader) -> Counter[IngestResult]:
    if reader.is_postfix_log:
        return _ingest_postfix_log(context.ledger, reader)
    relays = [relay for relay in context.project.settings.all_relays.values() if relay.is_configured]
    has_signed_return_paths = bool(relays) and all(relay.return_path for relay in relays)
    records = (record for _, message in reader.read_bounce_messages() for record in message.evidence_records)
    return _store_bounce_records(context, records, allow_unsigned=not has_signed_return_paths)


def poll_imap_mailbox(context: AppContext, should_stop: Callable[[], bool] = lambda: False) -> Counter[IngestResult]:
    """Ingest the messages after the mailbox's checkpoint. Raise `DataError` if the mailbox cannot be read.

    The checkpoint is written after the evidence, so a crash can only cause messages to be read twice.
    """
    from delivery.evidence.imap import open_imap_mailbox  # `ingest -` runs once per bounce, and needs no IMAP client

    if not (settings := context.project.settings.evidence.imap):
        raise InvalidRequestError("No mailbox is set: add `[evidence.imap]` to reportfan.toml.")
    mailbox_id = f"{settings.username}@{settings.host}/{settings.folder}"
    result_counts: Counter[IngestResult] = Counter()
    with open_imap_mailbox(settings) as mailbox:
        last_uid = context.ledger.read(get_imap_checkpoint, mailbox_id, mailbox.uid_validity)
        for uids in batched(mailbox.list_uids_after(last_uid), _IMAP_BATCH_SIZE, strict=False):
            if should_stop():
                break
            records = [record for uid in uids for record in _parse_imap_message(uid, mailbox.fetch_message(uid))]
            # Anyone can write to the mailbox, and anyone can compute a delivery's key.
            result_counts += _store_bounce_records(context, records, allow_unsigned=False)
            context.ledger.write(update_imap_checkpoint, mailbox_id, mailbox.uid_validity, uids[-1])
    return result_counts


def _ingest_postfix_log(ledger: Ledger, reader: EvidenceFileReader) -> Counter[IngestResult]:
    """Resume from the stored queue entries. They are updated after the evidence, so a crash loses no result."""
    queue_keys = ledger.read(get_postfix_queue_keys)
    parser = PostfixLogParser(queue_keys)
    result_counts = store_evidence(ledger, reader.read_postfix_log(parser))
    ledger.write(update_postfix_queue_keys, queue_keys, parser.get_queue_keys())
    return result_counts


def _store_bounce_records(
    context: AppContext, records: Iterable[EvidenceRecord], *, allow_unsigned: bool
) -> Counter[IngestResult]:
    signed_only = context.project.settings.evidence.signed_only
    if signed_only is not False:
        records = (_restrict_record(record, allow_unsigned=allow_unsigned and not signed_only) for record in records)
    return store_evidence(context.ledger, records)


def _restrict_record(record: EvidenceRecord, *, allow_unsigned: bool) -> EvidenceRecord:
    """Return `record` in a form in which its key alone, which anyone can compute, has a limited effect or none."""
    if allow_unsigned and not record.signature:
        return structs.replace(record, source=UNSIGNED_NOTICE_SOURCE)
    # A key prefix matches a delivery only together with a valid signature.
    return structs.replace(record, key=record.key and record.key[:KEY_PREFIX_BYTES])


def _parse_imap_message(uid: int, raw_message: bytes) -> list[EvidenceRecord]:
    try:
        return parse_bounce_message(raw_message).evidence_records
    except BounceParseError as error:
        log.warning("message skipped", extra={"uid": uid, "reason": f"It {error}."})
        return []


def _summarize_status(file_name: str, status: RecipientStatus | EvidenceRecord) -> ParsedEvidence:
    kind = "other" if status.event in (None, EvidenceType.ACCEPTED) else str(status.event)
    return ParsedEvidence(file=file_name, kind=kind, recipient=status.address, is_hard_bounce=status.is_hard_bounce)
