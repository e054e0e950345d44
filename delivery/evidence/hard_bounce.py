"""Decide whether a failure proves, or only suggests, that the address does not exist.

A false positive suppresses a valid address and loses mail, so every ambiguous failure is a soft bounce.
"""

import re

from delivery.transports.smtp.replies import strip_addresses

_ENHANCED_STATUS = re.compile(r"(?<![\d.])[45]\.\d{1,3}\.\d{1,3}(?!\.?\d)")
_INVALID_ADDRESS_STATUSES = {"5.1.1", "5.1.2", "5.1.3", "5.1.6", "5.1.10"}  # RFC 3463 and RFC 7505
_UNSPECIFIC_STATUSES = {"5.0.0", "5.1.0", "5.3.0", "5.5.0"}
_RECIPIENT_NOUN = r"(?:user|recipient|mailbox|account|address)"
_UNKNOWN_RECIPIENT = re.compile(
    rf"\b(?:(?:unknown|no such|invalid) {_RECIPIENT_NOUN}"
    rf"|{_RECIPIENT_NOUN} (?:is |was )?(?:unknown|not found|does(?: not|n't) exist))",
    re.IGNORECASE,
)
_OTHER_CAUSE = re.compile(
    r"\b(?:spam|block|black ?list|policy|reputation|quota|full\b|temporar|try again|too many|4[25]\d[ -]"
    r"|relay(?:ing)? (?:access )?denied|sender|from address|return.path|MAIL FROM)",
    re.IGNORECASE,
)
_REJECTED_AFTER_DATA = re.compile(r"end of (?:DATA|message)|after DATA|reply to DATA", re.IGNORECASE)
_PERMANENT_REPLY = re.compile(r"(?<![\w.-])5[0-5]\d(?![\w.])")
# Temporary; the sender's address; a full mailbox; the size; the content; policy.
_OTHER_CAUSE_STATUS = re.compile(r"4\..*|5\.(?:1\.[78]|2\.[23]|3\.4|[67]\..*)")


def is_permanent_bounce(diagnostic: str, status: str = "", *, reported_permanent: bool = False) -> bool:
    """Return True if the failure is permanent and names no cause other than the address, however vague it is.

    Without a 5xx reply or a 5.x.x status in `status` or `diagnostic`, `reported_permanent` must be set.
    """
    statuses = _ENHANCED_STATUS.findall(f"{status} {diagnostic}")
    if _OTHER_CAUSE.search(strip_addresses(diagnostic)) or any(map(_OTHER_CAUSE_STATUS.fullmatch, statuses)):
        return False
    return bool(statuses or reported_permanent or _PERMANENT_REPLY.search(diagnostic))


def is_hard_bounce(
    diagnostic: str, status: str = "", *, transcript: str = "", provider_confirmed: bool = False
) -> bool:
    """Return True if every specific status code in `status` and `diagnostic` means an invalid address.

    Without a specific code, either `provider_confirmed` must be set, or `diagnostic` must name an unknown recipient
    in reply to RCPT: content filters also reply "user unknown", but only after DATA. `transcript` is any further text
    about the SMTP session.
    """
    statuses = set(_ENHANCED_STATUS.findall(f"{status} {diagnostic}")) - _UNSPECIFIC_STATUSES
    session_text = " ".join(f"{diagnostic} {transcript}".split())
    if (
        _OTHER_CAUSE.search(strip_addresses(diagnostic))
        or _REJECTED_AFTER_DATA.search(session_text)
        or not statuses <= _INVALID_ADDRESS_STATUSES
    ):
        return False
    return bool(statuses or provider_confirmed or ("RCPT" in session_text and _UNKNOWN_RECIPIENT.search(diagnostic)))
