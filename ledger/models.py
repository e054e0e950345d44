"""The value types that the tables store. docs/explanation/contract.md has the state diagrams.

Enum values, encoded field names and the field order of array-like structs are stored, so they must not change.
"""

from datetime import datetime
from enum import IntEnum, StrEnum

from msgspec import Struct, field


class RunState(StrEnum):
    WAITING = "waiting"
    HELD = "held"
    SENDING = "sending"
    DONE = "done"
    FAILED = "failed"
    MISSED = "missed"
    CANCELLED = "cancelled"


class DeliveryState(StrEnum):
    """A delivery's state. `sending` is never stored: it is displayed for a `queued` delivery that has a claim."""

    QUEUED = "queued"
    SENDING = "sending"
    SENT = "sent"
    DELIVERED = "delivered"
    BOUNCED = "bounced"
    UNKNOWN = "unknown"
    REJECTED = "rejected"
    FAILED = "failed"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"


STORED_DELIVERY_STATES: tuple[DeliveryState, ...] = tuple(
    state for state in DeliveryState if state is not DeliveryState.SENDING
)
ACCEPTED_DELIVERY_STATES = (DeliveryState.SENT, DeliveryState.DELIVERED, DeliveryState.BOUNCED)


class UnsentCause(StrEnum):
    """Why a delivery was not sent. It determines whether a replay may requeue the delivery."""

    EMPTY = "empty"
    UNCHANGED = "unchanged"
    INCOMPLETE = "incomplete"  # the subscriber already has a mail that was read before the period ended
    EXCLUDED = "left_out"
    UNSUBSCRIBED = "unsubscribed"
    PAUSED = "paused"  # by the subscriber, until a date
    SUPPRESSED = "suppressed"
    REDIRECTED = "redirected"
    BLOCKED = "blocked"
    ADDRESS = "address"
    REFUSED = "refused"
    UNVERIFIED_REFUSAL = "unverified_refusal"  # refused for good, with no evidence that the address is the cause
    ATTEMPTS_EXHAUSTED = "tries"
    TEMPLATE = "template"
    RENDER_CRASHES = "crashes"
    SIZE = "size"
    OPERATOR = "operator"
    SUPERSEDED = "superseded"
    OWNER_MISMATCH = "owner_mismatch"
    CONDITION = "condition"  # the report's `send_if` was false
    CONDITION_ERROR = "condition_error"
    COOLDOWN = "cooldown"


class IdKind(StrEnum):
    """What an id of the project names. Each value is also the name of the column that holds such an id."""

    REPORT = "report"
    TENANT = "tenant"


REFUSAL_CAUSES = (UnsentCause.REFUSED, UnsentCause.UNVERIFIED_REFUSAL)


class Priority(IntEnum):
    """Queue priority. Lower values are sent first."""

    EVENT = 0
    ON_TIME = 1
    LATE = 2


class EvidenceType(StrEnum):
    """What happened to a sent mail, in ascending order of precedence."""

    ACCEPTED = "accepted"
    DELAY = "delay"
    DELIVERED = "delivered"
    COMPLAINT = "complaint"
    BOUNCE = "bounce"


class SuppressionReason(StrEnum):
    """Why an address or a subscription is suppressed."""

    BOUNCE = "bounce"
    COMPLAINT = "complaint"
    MANUAL = "manual"
    UNSUBSCRIBE = "unsubscribe"
    PAUSE = "pause"  # an unsubscribe that ends at a set time


OPT_OUT_REASONS = (SuppressionReason.UNSUBSCRIBE, SuppressionReason.PAUSE)  # what the recipient has asked for


class ChoiceSetting(StrEnum):
    """What a subscriber can choose for a report. Each value is also the name of a setting under `[choices]`."""

    EVERY = "every"
    AT = "at"
    TIMEZONE = "timezone"
    LOCALE = "locale"


class EvidenceRecord(Struct, frozen=True):
    """An observation about a sent mail, in the form to which every evidence source is normalized."""

    event: EvidenceType
    source: str  # the provider, mailbox or log that reported it
    key: bytes | None  # the delivery key; with a `signature`, a prefix of it is enough
    address: str | None = None  # the recipient at which the event occurred
    is_hard_bounce: bool = field(default=False, name="hard")  # the address does not exist
    detail: str = ""
    occurred_at: datetime | None = field(default=None, name="at")
    # The envelope recipient, if the mail may have been forwarded to `address`.
    original_recipient: str | None = field(default=None, name="original")
    signature: bytes | None = field(default=None, name="seal")  # from a signed return path, or the mail's own header
    relay: str | None = None  # if set, the record matches only mail sent through this relay
    nonce: str | None = None  # from a signature that does not cover the payload, so it is valid for one record only
    is_permanent_bounce: bool = False  # and not attributed to the sender, the content or a quota
    provider_message_id: str | None = None  # identifies the mail if there is no `key`; it is not stored


class Intent(Struct, frozen=True, array_like=True, gc=False):
    """What a worker commits on its claim before it writes the end of the message to the relay."""

    date_header: datetime
    body_hash: str
    redirected: bool = False  # sent to a test address, so the subscriber has not received it, whatever the outcome


class Outcome(Struct, frozen=True, array_like=True, gc=False):
    """The result of an attempt, which a worker writes on its claim."""

    state: DeliveryState
    occurred_at: datetime
    reason: str  # the relay's reply, if there is one
    retry_budget_used: int  # attempts counted against `delivery.attempts`, including this one
    cause: UnsentCause | None = None
    next_attempt_at: datetime | None = None
    crash_count: int | None = None
    provider_message_id: str | None = None  # a word of `reason`, by which the provider's events may name the mail
