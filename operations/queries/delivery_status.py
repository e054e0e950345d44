"""The status of a delivery, as the commands, the pages and the API return it. Field names are released JSON keys."""

from datetime import datetime

from msgspec import Struct

from ledger.deliveries.queries import HistoryEntry
from operations.queries.recipient_fields import RecipientFields


class DeliveryHistoryItem(Struct, frozen=True, kw_only=True):
    """An attempt, or another state transition of a delivery."""

    at: datetime  # when it happened
    state: str
    reply: str | None
    address: str | None
    attempt: int | None
    template: str | None
    relay: str | None
    date: datetime | None
    body_hash: str | None
    actor: str | None
    actor_reason: str | None
    recorded_at: datetime  # later than `at` for a bounce or a delivery that was reported afterwards

    @classmethod
    def from_entry(cls, entry: HistoryEntry, occurred_at: datetime) -> DeliveryHistoryItem:
        return cls(
            at=occurred_at,
            state=entry.state,
            reply=entry.reason,
            address=entry.address,
            attempt=entry.attempt,
            template=entry.template,
            relay=entry.relay,
            date=entry.date_header,
            body_hash=entry.body_hash,
            actor=entry.actor,
            actor_reason=entry.actor_reason,
            recorded_at=entry.occurred_at,
        )


class PeriodDelivery(Struct, frozen=True, kw_only=True):
    """One of a subscriber's mails for a period: an edition, or a copy of one."""

    key: str
    edition: int
    copy: int
    address: str
    state: str
    due: datetime
    history: list[DeliveryHistoryItem]


class Translation(Struct, frozen=True, kw_only=True):
    """A sentence in the subscriber's language."""

    language: str  # a code, such as `de`
    language_name: str  # in English
    text: str


class SubscriberCandidate(Struct, frozen=True, kw_only=True):
    """A subscriber whom a query matches in part. Look up `subscriber` within `tenant` for their reports."""

    tenant: str
    subscriber: str
    name: str | None
    address: str


class DeliveryStatus(RecipientFields, frozen=True, kw_only=True):
    """The result of a lookup. If there is no delivery, `key` is null and `state` is `none`."""

    key: str | None = None
    report: str | None = None
    tenant: str | None = None
    period: str | None = None
    edition: int | None = None
    subscriber: str | None = None
    address: str | None = None
    state: str = "none"
    reason: str | None
    attempts: list[DeliveryHistoryItem] = []
    answer: str  # one sentence that a support agent can pass on to the subscriber
    history: list[DeliveryHistoryItem] = []  # the attempts and every other state transition
    timezone: str | None = None
    start: datetime | None = None
    end: datetime | None = None
    due: datetime | None = None
    copy: int = 0
    run_id: int | None = None
    title: str | None = None  # what `answer` calls the report
    name: str | None = None  # the subscriber's name
    is_forwardable: bool = True  # false if `answer` is only for support, as when no subscriber was found
    translation: Translation | None = None  # `answer` in the subscriber's language
    next_step: str | None = None  # what support can do
    deliveries: list[PeriodDelivery] = []  # every edition and copy of the period, oldest first
    candidates: list[SubscriberCandidate] = []  # the subscribers to choose from, if the query matches only in part
