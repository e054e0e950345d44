"""Parse bounces that follow no standard. All knowledge of particular MTAs' formats is left to flufl.bounce."""

import re
from collections.abc import Iterator
from email.message import Message

from flufl.bounce import all_failures

from delivery.evidence.bounces.dsn_arf import RecipientStatus
from delivery.evidence.bounces.mime_parts import extract_unquoted_text, find_last_address, get_header_value
from delivery.evidence.hard_bounce import is_hard_bounce, is_permanent_bounce
from ledger.models import EvidenceType

_DAEMON_SENDER = re.compile(r"mailer.?daemon|post.?master|mail delivery|^<?>?$", re.IGNORECASE)
_FAILURE_PHRASE = re.compile(
    r"undeliver|fail|returned|(?:not|n't|unable to) (?:be )?deliver|non.?deliver|error", re.IGNORECASE
)
_DELAY_PHRASE = re.compile(
    r"^warning\b|\bdelayed\b|warning (?:message )?only|not been delivered yet|not yet been delivered"
    r"|will (?:keep|continue) (?:to )?(?:try|attempt)|will (?:be )?retr[yi]|do not need to resend",
    re.IGNORECASE,
)
_AUTO_REPLY_PHRASE = re.compile(
    r"auto(?:matic|mated)?[ -]?(?:reply|response)|out of (?:the )?office|vacation", re.IGNORECASE
)
_REPLY_SUBJECT = re.compile(r"^(?:re|aw|read|receipt):.*", re.IGNORECASE)
_QUOTED_SUBJECT = re.compile(r"^[ \t>]*Subject:.*", re.IGNORECASE | re.MULTILINE)
_SMTP_REPLY = re.compile(r"\b[45]\d\d[ -].*|\b[45]\.\d\.\d.*")


def parse_nonstandard_bounce(message: Message, original_to: str | None) -> Iterator[RecipientStatus]:
    """Yield a status for each failed recipient. `original_to` is the To of the returned message."""
    # A receipt or a reply repeats the original subject, which may contain any of the phrases above.
    subject = _REPLY_SUBJECT.sub("", get_header_value(message, "Subject"))
    body = _QUOTED_SUBJECT.sub("", extract_unquoted_text(message))
    is_from_daemon = bool(_DAEMON_SENDER.search(get_header_value(message, "From")))
    may_be_bounce = is_from_daemon or _FAILURE_PHRASE.search(subject) or _has_bounce_headers(message)
    if not may_be_bounce or _AUTO_REPLY_PHRASE.search(subject):
        return

    temporary_failures, permanent_failures = all_failures(message)
    recipients = [recipient.decode(errors="replace") for recipient in sorted(permanent_failures or temporary_failures)]
    recipients = recipients or get_header_value(message, "X-Failed-Recipients").split(",")
    addresses = [address for recipient in recipients if (address := find_last_address(recipient))]
    # With several recipients, or none, the diagnostic in the body cannot be attributed to an address.
    is_attributable = is_from_daemon and len(addresses) == 1
    text = f"{subject} {body}"
    if not addresses and original_to and is_from_daemon and _FAILURE_PHRASE.search(text):
        addresses = [original_to]

    is_delay = bool((temporary_failures and not permanent_failures) or _DELAY_PHRASE.search(text))
    is_hard = not is_delay and is_attributable and is_hard_bounce(body)
    is_permanent = not is_delay and is_attributable and is_permanent_bounce(body, reported_permanent=True)
    smtp_reply = _SMTP_REPLY.search(body)
    for address in addresses:
        yield RecipientStatus(
            event=EvidenceType.DELAY if is_delay else EvidenceType.BOUNCE,
            address=address,
            is_hard_bounce=is_hard,
            is_permanent_bounce=is_permanent,
            detail=smtp_reply[0].strip() if smtp_reply else "",
            original_recipient=original_to,
        )


def _has_bounce_headers(message: Message) -> bool:
    return get_header_value(message, "Return-Path") == "<>" or "X-Failed-Recipients" in message
