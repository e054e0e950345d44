"""The snapshot: a report's validated subscribers and rows for one tenant and period, before they are frozen."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from functools import cached_property
from heapq import merge
from itertools import groupby
from operator import itemgetter
from typing import Any

from msgspec import Raw, Struct, structs

from core.addresses import find_addresses, get_comparison_key, split_addresses
from core.routes import AddressRole, Route
from reports.models.edition import Edition, add_first_mail_marker
from reports.models.serialization import encode_msgpack
from reports.rendering.loading.template_set import TemplateSet
from reports.snapshot.audience.owner_matching import compute_near_miss_key
from reports.snapshot.audience.recipients import get_address_error, iter_recipient_addresses, merge_copy_cells
from reports.snapshot.row_hashes import LATE_ROW_HASHES_OWNER, PERIOD_ROW_HASHES_OWNER, LateRowGroup
from reports.snapshot.spool import DIGEST_MEMBER_OWNER, SEND_IMMEDIATELY, Spool, SpooledSubscriberRow

_TARGET_CONTENT_CHUNK_BYTES = 256 * 1024


class WithholdingCause(StrEnum):
    """Each value is also that of an `UnsentCause`."""

    CONDITION = "condition"
    CONDITION_ERROR = "condition_error"
    COOLDOWN = "cooldown"


class Withholding(Struct, frozen=True, kw_only=True):
    """Why `send_if` or `cooldown` keeps a subscriber's mail from being sent."""

    cause: WithholdingCause
    reason: str


@dataclass(frozen=True, kw_only=True)
class CooldownClaim:
    """The subscribers whom one period mails, so that no other period within `cooldown` may."""

    cooldown: timedelta
    period_label: str
    period_end: datetime
    timezone: str
    recipient_ids: frozenset[str] = frozenset()


class Subscriber(Struct, gc=False):
    """A subscriber with their first address or, from `Snapshot.iter_recipients`, one recipient of their report."""

    id: str
    address: str
    owners: list[str]
    fields: bytes  # the subscriber's encoded row, in the order of `Edition.subscriber_columns`
    row_count: int
    is_empty: bool
    address_error: str | None  # why the address cannot be mailed
    conflicting_addresses: tuple[str, ...] = ()  # other addresses that are listed under the same id
    has_owner_mismatch: bool = False  # rows that nobody gets have an owner that resembles this subscriber's
    conflict_error: str | None = None  # the `address_error` of a subscriber whose rows have different addresses
    has_several_addresses: bool = False  # in the `email` cell
    withholding: Withholding | None = None
    route: Route = None
    key_field: str | None = None  # see `RecipientAddress`

    @property
    def recipient_id(self) -> str:
        """Identifies this recipient within its snapshot."""
        return self.id if self.route is None else f"{self.id}\0{self.route}"

    def can_access_owners(self, owners: list[str]) -> bool:
        """Return True if a mail frozen for `owners` is still this subscriber's. A digest may have omitted events."""
        return set(owners) <= set(self.owners) if DIGEST_MEMBER_OWNER in owners else owners == self.owners


class SendGroup(Struct, frozen=True, kw_only=True):
    """The subscribers whose mails are sent at the same local time."""

    subscribers: Iterator[Subscriber]
    send_at: datetime | None = None  # None if they do not wait
    timezone: str = ""


class FrequencyChanges(Struct, frozen=True, kw_only=True):
    """What a read found out about its subscribers' frequencies; see `scheduler.expansion.frequencies`."""

    span_version: int  # of the run's cursor, when the audience was selected
    new_spans: Mapping[tuple[datetime, str], Sequence[str]]  # subscriber ids, by the start and frequency of their span


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """Valid only while `spool` is open."""

    edition: Edition  # decoded from `frozen_edition`, so that a preview renders the same mail as a worker
    frozen_edition: bytes
    templates: TemplateSet
    relay: str
    row_count: int  # without the rows of datasets that have a `window`
    read_seconds: float
    note: str | None  # warnings, such as which rows were excluded and why
    spool: Spool
    snapshot_id: int
    late_row_hashes: dict[int, datetime]  # for the hash of each late row, the end of that row's own period
    event_ids: tuple[int, ...] = ()  # the ledger ids of the events that it reports
    mismatched_subscriber_ids: frozenset[str] = frozenset()  # see `Subscriber.has_owner_mismatch`
    late_row_groups: Sequence[LateRowGroup] = ()
    # The late rows that templates omit: how many each subscriber has, and how many subscribers each period has.
    omitted_row_counts: Mapping[str, int] = field(default_factory=dict)
    late_subscriber_counts: Mapping[str, int] = field(default_factory=dict)
    # For each row of a correction that another period has reported as late: its owner's key, or None if it is shared.
    repeated_row_owner_keys: frozenset[str | None] = frozenset()
    correction_ids: frozenset[str] | None = None  # if set, the other recipients' mails are marked as first mails
    unselected_count: int = 0  # listed subscribers who were removed, because they have another frequency
    has_send_times: bool = False  # some mails wait for their subscriber's hour
    frequency_changes: FrequencyChanges | None = None
    choice_source_changes: Mapping[Any, str] = field(default_factory=dict)  # see `ChoiceOverlay.source_changes`
    total_window_row_count: int = 0  # the rows of all datasets that have a `window`
    window_row_counts: Mapping[str, int] = field(default_factory=dict)  # by subscriber id: their rows of any window
    withholdings: Mapping[str, Withholding] = field(default_factory=dict)  # by subscriber id
    cooldown_claim: CooldownClaim | None = None

    @property
    def subscriber_count(self) -> int:
        return self.spool.count_subscribers(self.snapshot_id)

    @cached_property
    def has_owned_period_datasets(self) -> bool:
        """Whether a dataset without a `window` has owners. Only such rows then decide whether a mail is empty."""
        return bool(self.edition.columns.keys() - self.edition.shared.keys() - set(self.edition.windows or ()))

    @cached_property
    def shared_period_row_count(self) -> int | None:
        """The count of the rows of shared datasets without a `window`, or None if there is no such dataset."""
        row_counts = [
            len(rows) for name, rows in self.edition.shared.items() if name not in (self.edition.windows or ())
        ]
        return sum(row_counts) if row_counts else None

    def iter_subscribers(self, subscriber_id: str | None = None) -> Iterator[Subscriber]:
        """Yield all subscribers, or only `subscriber_id`, in order of id. Rows with the same id are merged."""
        return self._build_subscribers(self.spool.iter_subscriber_rows(self.snapshot_id, subscriber_id))

    def iter_send_groups(self) -> Iterator[SendGroup]:
        """Yield all subscribers in order of send time, starting with those who do not wait."""
        if not self.has_send_times:
            yield SendGroup(subscribers=self.iter_subscribers())
            return
        for timestamp, timezone in self.spool.list_send_times(self.snapshot_id):
            rows = self.spool.iter_subscriber_rows_at(self.snapshot_id, timestamp, timezone)
            send_at = None if timestamp == SEND_IMMEDIATELY else datetime.fromtimestamp(timestamp, UTC)
            yield SendGroup(subscribers=self._build_subscribers(rows), send_at=send_at, timezone=timezone)

    def _build_subscribers(self, subscriber_rows: Iterator[SpooledSubscriberRow]) -> Iterator[Subscriber]:
        edition = self.edition
        has_owned_datasets, shared_row_count = self.has_owned_period_datasets, self.shared_period_row_count
        for _, rows in groupby(subscriber_rows, itemgetter(0)):
            subscriber = _merge_subscriber_rows(edition, *rows)
            row_count = subscriber.row_count if has_owned_datasets else shared_row_count
            if row_count and has_owned_datasets and self.window_row_counts:
                row_count -= self.window_row_counts.get(subscriber.id, 0)
            if row_count and self.omitted_row_counts:
                row_count -= self.omitted_row_counts.get(subscriber.id, 0)
            subscriber.is_empty = row_count == 0
            if self.withholdings:
                subscriber.withholding = self.withholdings.get(subscriber.id)
            if self.mismatched_subscriber_ids:
                subscriber.has_owner_mismatch = subscriber.id in self.mismatched_subscriber_ids
            yield subscriber

    def iter_recipients(self, subscriber_id: str | None = None) -> Iterator[Subscriber]:
        """Yield an item for each delivery of all subscribers, or only of `subscriber_id`."""
        return self.expand_recipients(self.iter_subscribers(subscriber_id))

    def expand_recipients(self, subscribers: Iterable[Subscriber]) -> Iterator[Subscriber]:
        """Yield an item for each address and destination of `subscribers`."""
        edition, correction_ids = self.edition, self.correction_ids
        for subscriber in subscribers:
            is_plain = not (edition.addressing or subscriber.has_several_addresses)
            for recipient in (subscriber,) if is_plain else _list_recipients(edition, subscriber):
                if correction_ids is not None and recipient.recipient_id not in correction_ids:
                    recipient.fields = add_first_mail_marker(recipient.fields)
                yield recipient

    def list_recipients(self, subscriber_id: str) -> list[Subscriber]:
        return list(self.iter_recipients(subscriber_id))

    def find_subscriber(self, subscriber_id: str) -> Subscriber | None:
        return next(self.iter_subscribers(subscriber_id), None)

    def has_repeated_rows(self, subscriber: Subscriber) -> bool:
        """Return True if another period has reported any row of `subscriber`, under any spelling of its owner."""
        return not self.repeated_row_owner_keys.isdisjoint((None, *map(compute_near_miss_key, subscriber.owners)))

    def iter_content_chunks(self) -> Iterator[tuple[str, int, bytes]]:
        """Yield the owner, index and content of each chunk to freeze: rows and row hashes, ordered by owner."""
        hash_chunks = (
            self.spool.iter_owner_row_chunks(self.snapshot_id, owner)
            for owner in (PERIOD_ROW_HASHES_OWNER, LATE_ROW_HASHES_OWNER)
        )
        row_chunks = self.spool.iter_row_chunks(self.snapshot_id)
        return _pack_row_chunks(merge(*hash_chunks, row_chunks, key=itemgetter(0)))

    def get_content_chunks(self, owners: Iterable[str], excluded_positions: range = range(0)) -> list[bytes]:
        """Return the rows of `owners` as a worker would load them from the ledger."""
        return [
            content
            for owner in owners
            for _, _, content in _pack_row_chunks(
                self.spool.iter_owner_row_chunks(self.snapshot_id, owner, excluded_positions)
            )
        ]


def _merge_subscriber_rows(
    edition: Edition, first_row: SpooledSubscriberRow, *other_rows: SpooledSubscriberRow
) -> Subscriber:
    """Return a subscriber with the address and fields of `first_row`, and the owners and copies of all rows."""
    subscriber_id, owner, address, fields, row_count = first_row
    owners = [] if owner is None else [owner]
    conflict_error = None
    conflicts: tuple[str, ...] = ()
    if other_rows:
        row_counts = {owner: count for _, owner, _, _, count in (first_row, *other_rows) if owner is not None}
        owners, row_count = sorted(row_counts), sum(row_counts.values())
        if conflicts := tuple(other for _, _, other, _, _ in other_rows if not _have_same_addresses(address, other)):
            conflict_error = f"The subscriber is listed with two addresses, {address!r} and {conflicts[0]!r}."
        if edition.addressing and (other_fields := [row[3] for row in other_rows if row[3] != fields]):
            fields = merge_copy_cells(edition, [fields, *other_fields])
    has_several_addresses = False
    if address_error := get_address_error(address):
        address, *other_addresses = edition.list_mail_addresses(
            edition.decode_subscriber_fields(fields)[0]
        ).list_sorted(AddressRole.TO)
        address_error, has_several_addresses = get_address_error(address), bool(other_addresses)
        if address_error:  # so that `lookup` finds them
            conflicts += tuple(other for other in find_addresses(address) if other != address)
    return Subscriber(
        id=subscriber_id,
        address=address,
        owners=owners,
        fields=fields,
        row_count=row_count,
        is_empty=False,
        address_error=conflict_error or address_error,
        conflicting_addresses=conflicts,
        conflict_error=conflict_error,
        has_several_addresses=has_several_addresses,
    )


def _have_same_addresses(cell: str, other_cell: str) -> bool:
    if cell == other_cell:
        return True
    keys, other_keys = (set(map(get_comparison_key, split_addresses(text))) for text in (cell, other_cell))
    return keys == other_keys


def _list_recipients(edition: Edition, subscriber: Subscriber) -> list[Subscriber]:
    return [
        structs.replace(
            subscriber,
            route=recipient.route,
            key_field=recipient.key_field,
            address=recipient.address,
            address_error=recipient.error,
            conflicting_addresses=() if recipient.key_field else subscriber.conflicting_addresses,
        )
        for recipient in iter_recipient_addresses(edition, subscriber.fields, subscriber.conflict_error)
    ]


def _pack_row_chunks(row_chunks: Iterator[tuple[str, bytes]]) -> Iterator[tuple[str, int, bytes]]:
    """Concatenate each owner's `row_chunks` into numbered MessagePack arrays of bounded size."""
    for owner, owner_chunks in groupby(row_chunks, itemgetter(0)):
        buffer: list[Raw] = []
        chunk_index = buffered_bytes = 0
        for _, content in owner_chunks:
            if buffered_bytes > _TARGET_CONTENT_CHUNK_BYTES:
                yield owner, chunk_index, encode_msgpack(buffer)
                buffer, chunk_index, buffered_bytes = [], chunk_index + 1, 0
            buffer.append(Raw(content))
            buffered_bytes += len(content)
        yield owner, chunk_index, encode_msgpack(buffer)
