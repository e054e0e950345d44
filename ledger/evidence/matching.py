"""Pure rules for evidence: which attempt a record refers to, and which state a delivery's records imply.

A transition is derived from the whole set of records, so their order and any duplicates have no effect.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime
from hmac import compare_digest

from msgspec import Struct

from ledger.deliveries.queries import Delivery, HistoryEntry
from ledger.deliveries.transitions import StateTransition
from ledger.keyed_hashes import canonicalize_address, compute_mail_signature
from ledger.models import ACCEPTED_DELIVERY_STATES, DeliveryState, EvidenceType, SuppressionReason

# The source of a record that anyone could have forged. It can change only the state of a mail that is known to be sent.
UNSIGNED_NOTICE_SOURCE = "an unsigned notice by mail"

_STATE_BY_EVENT = {
    EvidenceType.ACCEPTED: DeliveryState.SENT,
    EvidenceType.DELAY: DeliveryState.SENT,
    EvidenceType.DELIVERED: DeliveryState.DELIVERED,
    EvidenceType.COMPLAINT: DeliveryState.DELIVERED,
    EvidenceType.BOUNCE: DeliveryState.BOUNCED,
}
# Stored in `deliveries.reason`, and compared with it in `derive_transition`.
_DESCRIPTION_BY_EVENT = {
    EvidenceType.ACCEPTED: "The relay took the mail",
    EvidenceType.DELAY: "The relay took the mail and is still trying",
    EvidenceType.DELIVERED: "The recipient's server took the mail",
    EvidenceType.COMPLAINT: "The recipient reported the mail as spam",
    EvidenceType.BOUNCE: "The mail bounced",
}
_POSSIBLY_SENT_STATES = (DeliveryState.SENT, DeliveryState.UNKNOWN)


class StoredEvidence(Struct, frozen=True):
    """A row of the `evidence` table. The field names are column names."""

    id: str
    delivery_id: int
    attempt: int | None
    event: EvidenceType
    is_hard_bounce: bool
    source: str
    detail: str
    address: str | None
    original_recipient: str | None
    key: bytes
    signature: bytes | None
    relay: str | None
    occurred_at: datetime | None
    received_at: datetime
    is_permanent_bounce: bool

    @property
    def is_authenticated(self) -> bool:
        return self.source != UNSIGNED_NOTICE_SOURCE

    @property
    def description(self) -> str:
        ending = f": {self.detail}" if self.detail else "."
        return f"{_DESCRIPTION_BY_EVENT[self.event]}, according to {self.source}{ending}"


def find_matching_attempt(
    record: StoredEvidence, key: bytes, history: Iterable[HistoryEntry], secret: bytes
) -> HistoryEntry | None:
    """Return the attempt that `record` refers to: one that may have reached the relay, to the record's address.

    Return None if no attempt matches, or if attempts to different addresses do.
    """
    states = _POSSIBLY_SENT_STATES if record.is_authenticated else (DeliveryState.SENT,)
    attempts = [
        entry for entry in history if entry.attempt and entry.state in states and record.relay in (None, entry.relay)
    ]
    matches = [attempt for attempt in attempts if _has_valid_signature(record, attempt, key, secret)]
    if not matches and record.key == key:
        addresses = {canonicalize_address(text) for text in (record.address, record.original_recipient) if text}
        matches = [attempt for attempt in attempts if not addresses or _get_canonical_address(attempt) in addresses]
    if len(set(map(_get_canonical_address, matches))) != 1:
        return None
    earlier_attempts = [
        attempt
        for attempt in matches
        if not record.occurred_at or (attempt.date_header or attempt.occurred_at) <= record.occurred_at
    ]
    return earlier_attempts[-1] if earlier_attempts else matches[0]


def derive_suppression_reason(record: StoredEvidence, attempt: HistoryEntry) -> SuppressionReason | None:
    """Return the reason to suppress the address of `attempt` because of `record` alone, or None."""
    if not record.is_authenticated:
        return None
    if record.event is EvidenceType.COMPLAINT:
        return SuppressionReason.COMPLAINT
    is_address_invalid = record.is_hard_bounce and is_bounce_of_address(record, attempt.address or "")
    return SuppressionReason.BOUNCE if is_address_invalid else None


def is_bounce_of_address(record: StoredEvidence, address: str) -> bool:
    """Return True if `record` is an authenticated bounce of `address` itself.

    An address that forwards to an invalid one does not count: it may be a mailing list with other members.
    """
    return (
        record.event is EvidenceType.BOUNCE
        and record.is_authenticated
        and canonicalize_address(record.address or "") == canonicalize_address(address)
    )


def derive_transition(
    delivery: Delivery, history: Sequence[HistoryEntry], records: Sequence[StoredEvidence]
) -> StateTransition | None:
    """Return the transition that `records` imply, or None. Records about a former address are ignored."""
    address = canonicalize_address(delivery.address)
    attempt_numbers = {entry.attempt for entry in history if entry.attempt and _get_canonical_address(entry) == address}
    record = max((record for record in records if record.attempt in attempt_numbers), key=_get_precedence, default=None)
    if not record or not (record.is_authenticated or delivery.state in ACCEPTED_DELIVERY_STATES):
        return None
    state = _STATE_BY_EVENT[record.event]
    if delivery.state in ACCEPTED_DELIVERY_STATES:
        is_regression = ACCEPTED_DELIVERY_STATES.index(state) < ACCEPTED_DELIVERY_STATES.index(delivery.state)
        is_provisional = any(not other.is_authenticated and other.description == delivery.reason for other in records)
        is_redundant = state == delivery.state and (
            state is DeliveryState.SENT or record.description == delivery.reason
        )
        if (is_regression and not is_provisional) or is_redundant:
            return None
    return StateTransition(delivery.id, delivery.state, state, reason=record.description, version=delivery.version)


def _has_valid_signature(record: StoredEvidence, attempt: HistoryEntry, key: bytes, secret: bytes) -> bool:
    if not record.signature:
        return False
    return compare_digest(record.signature, compute_mail_signature(secret, key, attempt.address or ""))


def _get_precedence(record: StoredEvidence) -> tuple[bool, int, bool, str]:
    """Rank by event, except that an authenticated final result outranks every unsigned notice."""
    is_conclusive = record.is_authenticated and _STATE_BY_EVENT[record.event] is not DeliveryState.SENT
    return is_conclusive, list(EvidenceType).index(record.event), record.is_hard_bounce, record.id


def _get_canonical_address(attempt: HistoryEntry) -> str:
    return canonicalize_address(attempt.address or "")
