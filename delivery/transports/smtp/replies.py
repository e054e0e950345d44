"""Classification of SMTP replies into the results that all transports share."""

import re
from enum import Enum, auto

from msgspec import Struct

from delivery.transports.base import SendResult, SendStatus

NO_REPLY_CODE = 0

_AUTHENTICATION_CODES = frozenset({530, 534, 535, 538})
# Enhanced status codes, without their class, that concern the sending account.
_ACCOUNT_STATUSES = frozenset(
    {"1.7", "1.8", "1.90", "4.5", "7.8", "7.9", "7.14", "7.26", "7.30", "7.57", "7.139", "7.705", "7.708"}
)
_ENHANCED_STATUS_PATTERN = re.compile(r"\s*[245]\.(\d{1,3}\.\d{1,3})\b")
_ADDRESS_PATTERN = re.compile(r"\S*@\S*")
_ACCOUNT_PATTERN = re.compile(
    r"daily.{0,30}(limit|quota)|sending (quota|limit)|relay limit|submission ?quota|not verified|access denied: user"
    r"|sending (paused|suspended)|authentication (required|fail)|relay(ing)? (access )?(denied|not)|unable to relay",
    re.IGNORECASE,
)
# Postfix and Exim postpone their verdict on the client, its EHLO name and the sender until RCPT.
_CLIENT_PATTERN = re.compile(
    r"sender (address )?(rejected|refused|denied|verif)|client host|blocked using|\b(helo|ehlo)\b", re.IGNORECASE
)
_QUOTA_PATTERN = re.compile(r"quota|credits|\bplan\b|allowance|(hourly|monthly).{0,30}limit", re.IGNORECASE)
_MESSAGE_SIZE_PATTERN = re.compile(r"message (size|length)|too (big|large|much mail data)", re.IGNORECASE)
_MAILBOX_OR_SIZE_PATTERN = re.compile(r"mailbox|inbox|recipient|\bsize\b|too (big|large)", re.IGNORECASE)
_GREYLIST_PATTERN = re.compile(r"gr[ae]y.?list", re.IGNORECASE)
# The subset of throttle wordings that has no other meaning in a 5xx reply, unlike "too many hops".
_RATE_LIMIT_PATTERN = re.compile(
    r"throttl|rate.?limit|too (fast|quickly)|too many (requests|messages|e?mails|connections)|slow down", re.IGNORECASE
)
_THROTTLE_PATTERN = re.compile(
    r"throttl|\brate\b|too (many|fast|quickly)|slow down|concurrent|server busy", re.IGNORECASE
)
_RECIPIENT_PATTERN = re.compile(r"user|mailbox|recipient|address|account|no such|not (found|exist)", re.IGNORECASE)


def strip_addresses(reply_text: str) -> str:
    """Remove the addresses that a server echoes, because an address can contain any keyword."""
    return _ADDRESS_PATTERN.sub("", reply_text)


class SmtpStage(Enum):
    CONNECT = auto()
    MAIL = auto()
    RCPT = auto()
    DATA = auto()
    DOT = auto()


class FailureScope(Enum):
    """What caused a rejection."""

    DELIVERY = auto()  # the recipient or the message
    AMBIGUOUS = auto()  # the reply does not say
    THROTTLE = auto()  # the send rate
    RELAY = auto()  # the relay or the account


class SmtpReply(Struct, frozen=True, gc=False):
    code: int  # NO_REPLY_CODE if no reply arrived, or none that could be parsed
    text: str

    @property
    def enhanced_status(self) -> str:
        """The enhanced status code without its class (`1.1` for `5.1.1`), or "" if there is none."""
        match = _ENHANCED_STATUS_PATTERN.match(self.text)
        return match[1] if match else ""

    def __str__(self) -> str:
        return f"{self.code} {self.text}".strip() if self.code else self.text


class SmtpRejection(Struct, frozen=True):
    """A failure after which the relay certainly does not have the message."""

    stage: SmtpStage
    reply: SmtpReply

    @property
    def is_permanent(self) -> bool:
        code, status = self.reply.code, self.reply.enhanced_status
        # RFC 5321, section 4.5.3.1.10: a 552 for too many recipients is temporary.
        has_too_many_recipients = self.stage is SmtpStage.RCPT and code == 552 and status in ("", "5.3")
        return code >= 500 and not has_too_many_recipients

    @property
    def failure_scope(self) -> FailureScope:
        stage, code, status = self.stage, self.reply.code, self.reply.enhanced_status
        text = strip_addresses(self.reply.text)
        if stage is SmtpStage.CONNECT or code in _AUTHENTICATION_CODES or status in _ACCOUNT_STATUSES:
            return FailureScope.RELAY
        if code == NO_REPLY_CODE:
            return FailureScope.RELAY if stage is SmtpStage.MAIL else FailureScope.AMBIGUOUS
        if code < 500 and _GREYLIST_PATTERN.search(text):
            return FailureScope.DELIVERY
        if _CLIENT_PATTERN.search(text):
            return FailureScope.RELAY
        if stage is SmtpStage.RCPT and status.startswith(("1.", "2.")):
            return FailureScope.DELIVERY
        if _ACCOUNT_PATTERN.search(text) or self._is_quota_exhausted:
            return FailureScope.RELAY
        if code == 554 and status in ("2.0", "2.2"):  # Microsoft 365: the sender's own limit or mailbox
            return FailureScope.RELAY
        if code < 500 and (code == 432 or status == "7.28" or _THROTTLE_PATTERN.search(text)):
            return FailureScope.THROTTLE
        if _RATE_LIMIT_PATTERN.search(text):
            return FailureScope.THROTTLE
        if code == 552 or status == "3.4":
            return FailureScope.DELIVERY
        if stage is SmtpStage.MAIL or code in (421, 454):
            return FailureScope.RELAY
        if stage is SmtpStage.RCPT and (code < 500 or (not status and _RECIPIENT_PATTERN.search(text))):
            return FailureScope.DELIVERY
        if stage is SmtpStage.DOT and code < 500 and not status.startswith("3."):
            return FailureScope.DELIVERY  # greylisting has no standard wording, but 4.3.x is a fault of the mail system
        return FailureScope.AMBIGUOUS

    @property
    def _is_quota_exhausted(self) -> bool:
        text = strip_addresses(self.reply.text)
        names_quota = _QUOTA_PATTERN.search(text) and not _MAILBOX_OR_SIZE_PATTERN.search(text)
        return self.stage is SmtpStage.DOT and self.is_permanent and bool(names_quota)

    @property
    def _is_too_large(self) -> bool:
        has_size_wording = _MESSAGE_SIZE_PATTERN.search(strip_addresses(self.reply.text))
        return self.reply.enhanced_status in ("3.4", "2.3") or bool(has_size_wording)

    @property
    def _is_message_independent(self) -> bool:
        return (
            self.stage in (SmtpStage.CONNECT, SmtpStage.MAIL)
            or self.reply.code in _AUTHENTICATION_CODES
            or bool(_CLIENT_PATTERN.search(strip_addresses(self.reply.text)))
            or self._is_quota_exhausted
        )

    @property
    def requires_new_connection(self) -> bool:
        """Whether the connection is lost, or may itself be the cause of the failure."""
        return self.reply.code == NO_REPLY_CODE or self.failure_scope in (FailureScope.RELAY, FailureScope.THROTTLE)

    def to_result(self, *, is_connection_stale: bool = False) -> SendResult:
        scope, reply = self.failure_scope, self.reply
        match scope:
            case FailureScope.RELAY:
                status = SendStatus.OUTAGE
            case FailureScope.THROTTLE:
                status = SendStatus.THROTTLED
            case FailureScope.DELIVERY | FailureScope.AMBIGUOUS:
                status = SendStatus.REJECTED if self.is_permanent else SendStatus.DEFERRED
        is_ambiguous = scope is FailureScope.AMBIGUOUS
        return SendResult(
            status=status,
            reason=str(reply),
            similarity_key=f"{self.stage.name} {reply.code} {reply.enhanced_status}" if is_ambiguous else None,
            is_message_independent=self._is_message_independent,
            is_connection_stale=is_connection_stale,
            is_envelope_rejection=self.stage is SmtpStage.RCPT and not self.requires_new_connection,
            is_size_rejection=status is SendStatus.REJECTED and self._is_too_large,
        )
