"""Store evidence, apply it to deliveries and to the suppression list, and track how far each mailbox has been read."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import timedelta
from enum import StrEnum
from hashlib import sha256
from itertools import batched
from typing import Any

import msgspec
from msgspec import structs
from sqlalchemy import BigInteger, Integer, Text, delete, func, select, update

from core.datetimes import SUPPORTED_YEARS
from core.text import sanitize_text
from ledger.db.connection import Ledger, Transaction
from ledger.db.schema import get_ledger_secret
from ledger.db.sql_types import build_batch_subquery, in_id_list, insert_or_ignore
from ledger.deliveries.queries import HistoryEntry, get_deliveries_by_id, get_delivery_histories
from ledger.deliveries.transitions import apply_transitions
from ledger.evidence.matching import (
    StoredEvidence,
    derive_suppression_reason,
    derive_transition,
    find_matching_attempt,
    is_bounce_of_address,
)
from ledger.evidence.repeated_bounces import REPEATED_BOUNCE_DAY_COUNT, find_bounce_streak, select_sent_deliveries
from ledger.evidence.suppressions import NewSuppression, insert_suppressions
from ledger.identifiers import get_run_id
from ledger.models import EvidenceRecord, SuppressionReason
from ledger.queue.claims import revoke_claims
from ledger.runs.store import get_runs_by_id
from ledger.tables import claims, deliveries, evidence, imap_checkpoints

_BATCH_SIZE = 500
_DELETE_BATCH_SIZE = 5000
# `evidence.id` hashes the encoded field names, so they must not change: a stored record would get a second id.
_ENCODED_FIELD_NAMES = {field.name: field.encode_name for field in structs.fields(EvidenceRecord)}
_UNHASHED_FIELD_NAMES = ("is_permanent_bounce",)  # added after format 1


class IngestResult(StrEnum):
    APPLIED = "applied"
    DUPLICATE = "repeated"
    WAITING = "waiting"  # the delivery's attempt has no recorded outcome yet
    UNMATCHED = "unmatched"


_IS_WAITING = evidence.c.attempt.is_(None) & evidence.c.delivery_id.is_not(None)
_IS_UNMATCHED = evidence.c.delivery_id.is_(None)

_RECORD_IDS = build_batch_subquery("record_ids", id=Text())
_SELECT_LINKS = select(evidence.c.id, evidence.c.delivery_id, evidence.c.attempt).join_from(
    _RECORD_IDS, evidence, evidence.c.id == _RECORD_IDS.c.id
)
# A record's key may be only a prefix, so its candidate is the first delivery at or after it in key order.
_NEXT_DELIVERY = select(deliveries.c.id).where(deliveries.c.key >= evidence.c.key).order_by(deliveries.c.key).limit(1)
_SELECT_CANDIDATES = _SELECT_LINKS.with_only_columns(
    evidence.c.id,
    evidence.c.key,
    _NEXT_DELIVERY.scalar_subquery(),
    _NEXT_DELIVERY.with_only_columns(deliveries.c.key).scalar_subquery(),
).where(_IS_UNMATCHED)
_LINKS = build_batch_subquery("links", id=Text(), delivery_id=BigInteger(), attempt=Integer())
_UPDATE_LINKS = (
    update(evidence)
    .where(evidence.c.id == _LINKS.c.id, evidence.c.attempt.is_(None))
    .values(delivery_id=_LINKS.c.delivery_id, attempt=_LINKS.c.attempt)
)
_SELECT_RECORDS = select(*(evidence.c[name] for name in StoredEvidence.__struct_fields__))
_SELECT_DELIVERY_RECORDS = _SELECT_RECORDS.where(in_id_list(evidence.c.delivery_id, "ids"))
_SELECT_WAITING_DELIVERY_IDS = select(evidence.c.delivery_id).where(_IS_WAITING)
_LOCK_DELIVERIES = (
    select(deliveries.c.id).where(in_id_list(deliveries.c.id, "ids")).order_by(deliveries.c.id).with_for_update()
)
_SELECT_IN_FLIGHT_IDS = select(claims.c.delivery_id).where(
    in_id_list(claims.c.delivery_id, "ids"), claims.c.intent.is_not(None)
)


def store_evidence(ledger: Ledger, records: Iterable[EvidenceRecord]) -> Counter[IngestResult]:
    """Store and apply `records` from any source, and count the results. Idempotent, even after a partial failure."""
    result_counts: Counter[IngestResult] = Counter()
    for batch in batched(records, _BATCH_SIZE, strict=False):
        result_counts += ledger.write(_store_batch, batch)
    return result_counts


def apply_waiting_evidence(ledger: Ledger) -> None:
    """Apply the records that arrived before the outcome of their attempt was recorded."""
    delivery_ids = ledger.read(lambda transaction: transaction.execute(_SELECT_WAITING_DELIVERY_IDS).scalars().all())
    for batch in batched(sorted(set(delivery_ids)), _BATCH_SIZE, strict=False):
        ledger.write(_apply_records, list(batch))


def get_evidence_by_delivery(
    transaction: Transaction, delivery_ids: Iterable[int]
) -> defaultdict[int, list[StoredEvidence]]:
    """Return each delivery's records, oldest first. A record whose `attempt` is None is still waiting."""
    records_by_delivery = defaultdict(list)
    records = transaction.fetch_all(StoredEvidence, _SELECT_DELIVERY_RECORDS, ids=list(delivery_ids))
    for record in sorted(records, key=lambda record: (record.occurred_at or record.received_at, record.id)):
        records_by_delivery[record.delivery_id].append(record)
    return records_by_delivery


def select_unmatched_evidence(transaction: Transaction, limit: int) -> list[StoredEvidence]:
    """Return the newest `limit` records that match no delivery, newest first."""
    query = _SELECT_RECORDS.where(_IS_UNMATCHED).order_by(evidence.c.received_at.desc()).limit(limit)
    return transaction.fetch_all(StoredEvidence, query)


def count_unmatched_evidence(transaction: Transaction) -> int:
    return transaction.execute(select(func.count()).select_from(evidence).where(_IS_UNMATCHED)).scalar() or 0


def delete_old_unmatched_evidence(transaction: Transaction, max_age: timedelta) -> None:
    """Delete one batch of the unmatched records that are older than `max_age`."""
    expired_ids = select(evidence.c.id).where(_IS_UNMATCHED, evidence.c.received_at < transaction.now - max_age)
    transaction.execute(delete(evidence).where(evidence.c.id.in_(expired_ids.limit(_DELETE_BATCH_SIZE))))


def get_imap_checkpoint(transaction: Transaction, mailbox: str, uid_validity: int) -> int:
    """Return the last UID that was read, or 0 if there is none for this `uid_validity`.

    The position is kept here and the mailbox is never modified, so people can read the mailbox too.
    """
    query = select(imap_checkpoints.c.uid).filter_by(mailbox=mailbox, uid_validity=uid_validity)
    return transaction.execute(query).scalar() or 0


def update_imap_checkpoint(transaction: Transaction, mailbox: str, uid_validity: int, uid: int) -> None:
    transaction.execute(insert_or_ignore(imap_checkpoints), mailbox=mailbox, uid_validity=uid_validity, uid=uid)
    transaction.execute(update(imap_checkpoints).filter_by(mailbox=mailbox).values(uid_validity=uid_validity, uid=uid))


def _store_batch(transaction: Transaction, records: Collection[EvidenceRecord]) -> Counter[IngestResult]:
    rows_by_id = {row["id"]: row for row in map(_build_row, records)}
    record_ids = [(record_id,) for record_id in rows_by_id]

    def fetch_links() -> Sequence[Any]:
        return transaction.execute(_SELECT_LINKS, record_ids=record_ids).all()

    duplicate_ids = {link.id for link in fetch_links() if link.attempt}
    if new_rows := [rows_by_id[record_id] for record_id in sorted(rows_by_id.keys() - duplicate_ids)]:
        transaction.connection.execute(insert_or_ignore(evidence).values(received_at=transaction.now), new_rows)
    candidates = transaction.execute(_SELECT_CANDIDATES, record_ids=record_ids).all()
    new_links = [
        (record_id, delivery_id, None)
        for record_id, key_prefix, delivery_id, key in candidates
        if key and key.startswith(key_prefix)
    ]
    transaction.execute(_UPDATE_LINKS, links=new_links)
    _apply_records(transaction, [link.delivery_id for link in fetch_links() if link.delivery_id and not link.attempt])

    result_counts = Counter(
        _classify_link(link.delivery_id, link.attempt) for link in fetch_links() if link.id not in duplicate_ids
    )
    return result_counts + Counter({IngestResult.DUPLICATE: len(records) - result_counts.total()})


def _classify_link(delivery_id: int | None, attempt: int | None) -> IngestResult:
    if attempt:
        return IngestResult.APPLIED
    return IngestResult.WAITING if delivery_id else IngestResult.UNMATCHED


def _build_row(record: EvidenceRecord) -> dict[str, Any]:
    """Return the row for `record`. Its id is a hash of its nonce or else of its content, so duplicates collide."""
    row = {
        name: sanitize_text(value) if isinstance(value, str) else value
        for name, value in structs.asdict(record).items()
    }
    nonce = row.pop("nonce")
    del row["provider_message_id"]
    if record.occurred_at and record.occurred_at.year not in SUPPORTED_YEARS:
        row["occurred_at"] = None  # for example Go's zero time, 0001-01-01
    content = {_ENCODED_FIELD_NAMES[name]: value for name, value in row.items() if name not in _UNHASHED_FIELD_NAMES}
    identity = [record.relay, nonce] if nonce else content
    return row | {"id": sha256(msgspec.json.encode(identity)).hexdigest()[:32]}


def _apply_records(transaction: Transaction, delivery_ids: list[int]) -> None:
    """Match and apply the waiting records of these deliveries. Those of a delivery in flight keep waiting."""
    if not delivery_ids:
        return
    transaction.execute(_LOCK_DELIVERIES, ids=delivery_ids).all()
    in_flight_ids = set(transaction.execute(_SELECT_IN_FLIGHT_IDS, ids=delivery_ids).scalars())
    delivery_ids = list(set(delivery_ids) - in_flight_ids)
    locked_deliveries = get_deliveries_by_id(transaction, delivery_ids)
    histories = get_delivery_histories(transaction, delivery_ids)
    records_by_delivery = get_evidence_by_delivery(transaction, delivery_ids)
    runs = get_runs_by_id(transaction, set(map(get_run_id, delivery_ids)))
    secret = get_ledger_secret(transaction)

    links_by_delivery, suppressions, transitions = defaultdict(list), [], []
    permanent_bounces = []
    for delivery in locked_deliveries:
        history, records = histories[delivery.id], records_by_delivery[delivery.id]
        for index, record in enumerate(records):
            if record.attempt:
                continue
            attempt = find_matching_attempt(record, delivery.key, history, secret)
            # A row of `_LINKS`. Without a matching attempt, the record becomes unmatched again.
            links_by_delivery[delivery.id].append((record.id, attempt and delivery.id, attempt and attempt.attempt))
            if attempt:
                records[index] = structs.replace(record, attempt=attempt.attempt)
                tenant = runs[delivery.run_id].tenant
                if suppression := _build_suppression(record, attempt, tenant):
                    suppressions.append(suppression)
                elif record.is_permanent_bounce:
                    permanent_bounces.append((record, delivery.address, tenant))
        if transition := derive_transition(delivery, history, records):
            transitions.append(transition)

    # A claim that has gained an intent since the check above cannot be revoked, so its records keep waiting.
    unrevoked_ids = revoke_claims(transaction, (transition.delivery_id for transition in transitions))
    apply_transitions(
        transaction, [transition for transition in transitions if transition.delivery_id not in unrevoked_ids]
    )
    linked_ids = links_by_delivery.keys() - unrevoked_ids
    links = [link for delivery_id in linked_ids for link in links_by_delivery[delivery_id]]
    transaction.execute(_UPDATE_LINKS, links=links)
    suppressions += filter(None, (_build_streak_suppression(transaction, *bounce) for bounce in permanent_bounces))
    insert_suppressions(transaction, suppressions)


def _build_streak_suppression(
    transaction: Transaction, record: StoredEvidence, address: str, tenant: str
) -> NewSuppression | None:
    """Return a suppression if the latest mails to `address` have all bounced permanently, or else None."""
    if not (streak_ids := find_bounce_streak(select_sent_deliveries(transaction, address))):
        return None
    records_by_delivery = get_evidence_by_delivery(transaction, streak_ids)
    for delivery_id in streak_ids:
        applied_records = (other for other in records_by_delivery[delivery_id] if other.attempt)
        if not any(other.is_permanent_bounce and is_bounce_of_address(other, address) for other in applied_records):
            return None
    histories = get_delivery_histories(transaction, streak_ids)
    return NewSuppression(
        category=SuppressionReason.BOUNCE,
        tenant=tenant,
        address=address,
        source=record.source,
        reason=f"Every mail of {REPEATED_BOUNCE_DAY_COUNT} consecutive send days bounced permanently. {record.detail}",
        # The streak's first attempt, so that only a whole new streak undoes a lift.
        started_at=min(entry.occurred_at for history in histories.values() for entry in history if entry.attempt),
    )


def _build_suppression(record: StoredEvidence, attempt: HistoryEntry, tenant: str) -> NewSuppression | None:
    if not (category := derive_suppression_reason(record, attempt)):
        return None
    # The record's time comes from another host's clock, so it is clamped. A record without a time may be old, so it
    # gets the attempt's time and cannot undo a later lift.
    started_at = max(attempt.occurred_at, min(record.occurred_at or attempt.occurred_at, record.received_at))
    return NewSuppression(
        category=category,
        tenant=tenant,
        address=attempt.address,
        source=record.source,
        reason=record.detail,
        started_at=started_at,
    )
