"""The interface between the worker and anything that can take a message, and the results that all transports share.

The worker sends a message in two phases, and commits the intent to the ledger between them:

1. `Connection.prepare_message` does everything that is safe to repeat.
2. `Connection.commit_message` does the one step that cannot be undone.

A transport reports every anticipated failure as a `SendResult`. If it raises instead, the worker retries the delivery
after an exception in phase 1, and records it as `unknown` after an exception in phase 2.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection
from datetime import timedelta
from enum import Enum, auto

from msgspec import Struct

from core.errors import ReportfanError
from delivery.message.mime import MimeMessage
from ledger.models import UnsentCause


class CredentialsError(ReportfanError):
    """A token endpoint or an SDK's credential chain supplied no credentials. The message holds no secret."""


class SendStatus(Enum):
    """How an attempt ended. Every status but ACCEPTED and UNKNOWN asserts that the message was not taken."""

    ACCEPTED = auto()
    REJECTED = auto()  # a permanent failure of this message or its recipient
    DEFERRED = auto()  # a temporary failure of this message or its recipient
    THROTTLED = auto()  # the send rate is too high
    OUTAGE = auto()  # a failure of the relay or of the account, which any message would meet
    UNKNOWN = auto()  # the message was committed, and no valid response arrived


class SendResult(Struct, frozen=True, gc=False):
    status: SendStatus
    # Stored in the ledger and logged. It must hold no secret, and external text must pass `sanitize_text` first.
    reason: str
    # For REJECTED and DEFERRED: the kind of failure, if the transport cannot tell whether the message is at fault.
    similarity_key: str | None = None
    # For OUTAGE and THROTTLED: the failure cannot depend on the message, as with a failed login.
    is_message_independent: bool = False
    # The age of the connection may be the only cause, so the worker retries once on a new one at no cost.
    is_connection_stale: bool = False
    # For REJECTED: set if the transport did not try, because the message exceeds what the relay supports.
    unsupported_cause: UnsentCause | None = None
    # For REJECTED and DEFERRED: it answered the envelope, so `Connection.check_envelope` can test for its cause.
    is_envelope_rejection: bool = False
    # That test was made, and the relay accepted another recipient.
    is_recipient_at_fault: bool = False
    # For REJECTED: the relay has seen the message, and says that it is too large.
    is_size_rejection: bool = False
    # For THROTTLED and OUTAGE: how long the relay asks to be sent nothing.
    retry_after: timedelta | None = None
    # For ACCEPTED: the provider's id of the mail, if its events can lack the delivery key. It is a word of `reason`.
    provider_message_id: str | None = None

    @property
    def is_success(self) -> bool:
        return self.status is SendStatus.ACCEPTED

    @property
    def is_message_specific(self) -> bool:
        """Whether the relay attributes the failure to this message or its recipient."""
        return self.status in (SendStatus.REJECTED, SendStatus.DEFERRED) and self.similarity_key is None

    def __str__(self) -> str:
        return self.reason


def build_outage_result(reason: str) -> SendResult:
    """Return the result of a failure that cannot depend on the message."""
    return SendResult(SendStatus.OUTAGE, reason, is_message_independent=True)


def check_message_size(message: MimeMessage, max_bytes: int) -> SendResult | None:
    """Return a rejection if `message` has more than `max_bytes`."""
    if len(message.content) <= max_bytes:
        return None
    reason = f"The mail is too large: it has {len(message.content):,} bytes, and the relay takes at most {max_bytes:,}."
    return SendResult(SendStatus.REJECTED, reason, unsupported_cause=UnsentCause.SIZE)


class Connection[M = MimeMessage](ABC):
    """Sends one message at a time. A transport that has no sessions implements only the two abstract methods."""

    @abstractmethod
    async def prepare_message(self, message: M) -> SendResult | None:
        """Do every step that is safe to repeat. Return None if `message` can be committed, or else the failure.

        The recipient must get nothing if `abort` follows, or if the process dies.
        """

    @abstractmethod
    async def commit_message(self, message: M, next_message: M | None) -> SendResult:
        """Hand over the prepared `message`, at most once and without delay: the lease has only just been checked.

        If the result is ACCEPTED, `next_message` is the next to be prepared, so its preparation may be pipelined.
        """

    async def check_envelope(self, sender: str, recipient: str) -> SendResult | None:
        """Ask whether the relay would take mail from `sender` for `recipient`, and send nothing.

        Return ACCEPTED or the failure, or None if the transport cannot ask. No message may be prepared.
        """
        return None

    @property
    def is_open(self) -> bool:
        """Whether another message can be prepared. If not, the worker calls `abort` and opens a new connection."""
        return True

    async def reset(self) -> None:  # noqa: B027 (optional hook)
        """Make an open connection ready for the next message after a failure."""

    async def close(self) -> None:
        """Close the connection gracefully."""
        self.abort()

    def abort(self) -> None:  # noqa: B027 (optional hook)
        """Close the connection at once and discard a prepared message. Must be idempotent, and must not raise."""


class Transport[M = MimeMessage](ABC):
    """Opens the connections to one relay or destination, and holds what they share. `M` is the type of a message."""

    @abstractmethod
    async def open_connection(self) -> Connection[M] | SendResult:
        """Return a new connection, or an OUTAGE result if none can be opened."""

    async def check_access(self, senders: Collection[str]) -> list[SendResult]:
        """Test what opening a connection does not, and deliver nothing. `senders` is empty for a destination.

        A DEFERRED or THROTTLED result means that the test was inconclusive. It may raise `ReportfanError`.
        """
        return []

    async def send_message(self, message: M) -> SendResult:
        """Send a message that is not a delivery, such as an alert or a preview, on its own connection."""
        connection = await self.open_connection()
        if isinstance(connection, SendResult):
            return connection
        try:
            return await connection.prepare_message(message) or await connection.commit_message(message, None)
        finally:
            await connection.close()
