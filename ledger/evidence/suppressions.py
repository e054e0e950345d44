"""The suppression list.

An entry belongs to one tenant or to all. A bounce or a complaint is about the address, so it applies to every
tenant's mail; any other entry of a tenant applies only to that tenant's. A lifted entry is kept, so that evidence
from before the lift cannot reactivate it. A pause ends by itself. In each query, `tenants=None` selects all entries.

An unsubscribe from one report belongs to the subscription, or, if it came from one of several addresses of a mail, to
that address. It never stops another address of the same mail. A stop that somebody has made for the subscriber, through
the console or the API, covers every address of their `email` cell.

An erased entry cannot be hashed again, so a subscription keeps the hash of the ids that it was made under, and is
looked up under every id that its tenant and report have had.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from functools import cache
from itertools import product
from typing import Any

from msgspec import Struct, field, structs
from sqlalchemy import ColumnElement, Row, Text, delete, exists, func, select, tuple_, update

from core.routes import Route, get_destination_name, is_subscriber_mail
from core.text import sanitize_text
from ledger.admin.known_ids import RenameMap, load_rename_map
from ledger.db.connection import Transaction
from ledger.db.schema import get_ledger_secret
from ledger.db.sql_types import build_batch_subquery, insert_or_ignore
from ledger.keyed_hashes import (
    REPORT_ADDRESS_HASH_PREFIX,
    canonicalize_address,
    hash_address,
    hash_report_address,
    hash_subscription,
)
from ledger.models import OPT_OUT_REASONS, IdKind, SuppressionReason, UnsentCause
from ledger.subscribers.subscriptions import select_latest_addresses
from ledger.tables import identity, suppressions

SUPPRESSION_ALL_TENANTS = ""
ANY_SUBSCRIBER = ""
RECIPIENT_SOURCE = "the recipient"
_EVIDENCE_CATEGORIES = (SuppressionReason.BOUNCE, SuppressionReason.COMPLAINT)


class Recipient(Struct, frozen=True, gc=False):
    tenant: str
    report: str
    subscriber: str  # `ANY_SUBSCRIBER` if it comes from the link of a Cc or a Bcc
    address: str
    mandatory: bool = False  # the report, or the archive, ignores unsubscribes
    route: Route = None


class SuppressionMatch(Struct, frozen=True):
    cause: UnsentCause
    reason: str  # fixed for each category, so that it reveals nothing about another tenant's entry


class NewSuppression(Struct, frozen=True):
    category: SuppressionReason = field(name="ground")
    tenant: str
    address: str | None  # None after an erasure
    source: str
    reason: str | None
    started_at: datetime = field(name="since")
    # Both are set if the entry ends one subscription, and neither if it applies to the address. With `ANY_SUBSCRIBER`,
    # it applies to every mail of the report to the address.
    report: str | None = None
    subscriber: str | None = None
    ends_at: datetime | None = None  # set only for a pause


class Suppression(NewSuppression, frozen=True, kw_only=True):
    id: int


# In order of precedence, for a recipient to whom several categories apply.
_MATCH_BY_CATEGORY = {
    SuppressionReason.BOUNCE: SuppressionMatch(
        UnsentCause.SUPPRESSED, "The address is suppressed, because an earlier mail to it bounced for good."
    ),
    SuppressionReason.COMPLAINT: SuppressionMatch(
        UnsentCause.SUPPRESSED, "The address is suppressed, because an earlier mail was reported as spam."
    ),
    SuppressionReason.MANUAL: SuppressionMatch(
        UnsentCause.SUPPRESSED, "The address is suppressed, because an operator put it on the list."
    ),
    SuppressionReason.UNSUBSCRIBE: SuppressionMatch(UnsentCause.UNSUBSCRIBED, "The recipient has unsubscribed."),
    SuppressionReason.PAUSE: SuppressionMatch(UnsentCause.PAUSED, "The recipient has paused this report."),
}

# Returns no row while the list is empty, so that no recipient needs to be hashed.
_SELECT_SECRET_IF_ANY_ENTRY = select(
    identity.c.secret, exists().where(suppressions.c.subject_hash >= REPORT_ADDRESS_HASH_PREFIX)
).where(exists(select(suppressions.c.id)))
_SUBJECTS = build_batch_subquery("subjects", subject_hash=Text())
_SELECT_BY_SUBJECT = select(
    *suppressions.c["subject_hash", "tenant", "category", "lifted_at", "ends_at", "report", "address", "source"]
).join_from(_SUBJECTS, suppressions, suppressions.c.subject_hash == _SUBJECTS.c.subject_hash)


class SubscriptionHasher:
    """Computes every hash that a subscription may be stored under."""

    def __init__(self, secret: bytes, rename_map: RenameMap) -> None:
        self._secret = secret
        self._list_ids = cache(rename_map.list_equivalent_ids)

    def list_hashes(self, tenant: str, report: str, subscriber: str) -> list[str]:
        id_pairs = product(self._list_ids(IdKind.TENANT, tenant), self._list_ids(IdKind.REPORT, report))
        return [hash_subscription(self._secret, tenant_id, report_id, subscriber) for tenant_id, report_id in id_pairs]

    def list_address_hashes(self, tenant: str, report: str, address: str) -> list[str]:
        id_pairs = product(self._list_ids(IdKind.TENANT, tenant), self._list_ids(IdKind.REPORT, report))
        return [hash_report_address(self._secret, tenant_id, report_id, address) for tenant_id, report_id in id_pairs]


def resolve_recipient(transaction: Transaction, recipient: Recipient) -> Recipient:
    """Return `recipient`, which may come from a link in an old mail, with the current ids of its tenant and report."""
    rename_map = load_rename_map(transaction)
    return structs.replace(
        recipient,
        tenant=rename_map.resolve_id(IdKind.TENANT, recipient.tenant),
        report=rename_map.resolve_id(IdKind.REPORT, recipient.report),
    )


def find_suppressed(
    transaction: Transaction, recipients: Sequence[Recipient], send_at: datetime | None = None
) -> dict[int, SuppressionMatch]:
    """Return the suppression that applies to each suppressed recipient, keyed by its index in `recipients`.

    `send_at` is when their mail would go, if that is later than now.
    """
    if not (row := recipients and transaction.execute(_SELECT_SECRET_IF_ANY_ENTRY).first()):
        return {}
    secret, has_report_address_entries = row
    rename_map = load_rename_map(transaction)
    hasher, indexes_by_hash = SubscriptionHasher(secret, rename_map), defaultdict(list)
    for index, recipient in enumerate(recipients):
        indexes_by_hash[hash_address(secret, recipient.address)].append(index)
        for subscription_hash in hasher.list_hashes(recipient.tenant, recipient.report, recipient.subscriber):
            indexes_by_hash[subscription_hash].append(index)
        if has_report_address_entries and not get_destination_name(recipient.route):
            for address_hash in hasher.list_address_hashes(recipient.tenant, recipient.report, recipient.address):
                indexes_by_hash[address_hash].append(index)
    categories_by_index = defaultdict(set)
    subjects = [(subject_hash,) for subject_hash in indexes_by_hash]
    for entry in transaction.execute(_SELECT_BY_SUBJECT, subjects=subjects):
        if entry.lifted_at or (entry.ends_at and entry.ends_at <= (send_at or transaction.now)):
            continue
        for index in indexes_by_hash[entry.subject_hash]:
            recipient = recipients[index]
            if _is_applicable(entry.category, entry.tenant, recipient, rename_map) and (
                recipient.route is None or _applies_to_route(entry, recipient)
            ):
                categories_by_index[index].add(entry.category)
    return {
        index: next(match for category, match in _MATCH_BY_CATEGORY.items() if category in categories)
        for index, categories in categories_by_index.items()
    }


def insert_suppressions(transaction: Transaction, entries: Collection[NewSuppression]) -> int:
    """Activate `entries`, and return how many were not active before. A pause replaces an earlier one."""
    if not entries:
        return 0
    secret = get_ledger_secret(transaction)
    new_entries = {
        (_hash_subject(secret, entry), entry.tenant, entry.category): entry
        for entry in sorted(entries, key=lambda entry: entry.started_at)
    }
    subjects = list({(subject_hash,) for subject_hash, _, _ in new_entries})
    existing_rows = transaction.execute(_SELECT_BY_SUBJECT, subjects=subjects).all()
    for subject_hash, tenant, category, lifted_at, ends_at, *_ in existing_rows:
        if not (entry := new_entries.get((subject_hash, tenant, category))):
            continue
        if ends_at or (lifted_at and (category not in _EVIDENCE_CATEGORIES or entry.started_at > lifted_at)):
            transaction.execute(
                delete(suppressions).filter_by(subject_hash=subject_hash, tenant=tenant, category=category)
            )
        else:
            del new_entries[subject_hash, tenant, category]
    rows = [
        structs.asdict(entry)
        | {
            "subject_hash": subject_hash,
            "address": canonicalize_address(entry.address or ""),
            "source": sanitize_text(entry.source),
            "reason": entry.reason and sanitize_text(entry.reason),
        }
        for (subject_hash, _, _), entry in new_entries.items()
    ]
    if rows:
        transaction.connection.execute(insert_or_ignore(suppressions), rows)
    return len(rows)


def mark_suppressions_lifted(transaction: Transaction, entry_ids: Iterable[int]) -> None:
    statement = update(suppressions).where(suppressions.c.id.in_(entry_ids), _build_active_condition(transaction))
    transaction.execute(statement.values(lifted_at=transaction.now))


def select_suppressions(
    transaction: Transaction, tenants: Collection[str] | None, before_id: int | None = None, limit: int | None = None
) -> list[Suppression]:
    """Return the active entries, newest first."""
    conditions = [] if before_id is None else [suppressions.c.id < before_id]
    return _select_active(transaction, tenants, *conditions, limit=limit)


def get_suppressions_by_id(
    transaction: Transaction, entry_ids: Iterable[int], tenants: Collection[str] | None
) -> list[Suppression]:
    return _select_active(transaction, tenants, suppressions.c.id.in_(entry_ids))


def select_suppressions_by_recipient(
    transaction: Transaction, recipient_query: str, tenants: Collection[str] | None
) -> list[Suppression]:
    """Return the active entries for `recipient_query`, which is an address or a subscriber id.

    An id also finds the unsubscribe from all reports, which is stored under that subscriber's latest address.
    """
    columns, secret = suppressions.c, get_ledger_secret(transaction)
    matches_address = columns.subject_hash == hash_address(secret, recipient_query)
    matches_subscription = columns.subscriber.is_not(None) & (columns.address == canonicalize_address(recipient_query))
    matches_subscriber_id = columns.subscriber == recipient_query
    entries = _select_active(transaction, tenants, matches_address | matches_subscription | matches_subscriber_id)
    if "@" in recipient_query:
        return entries
    addresses = select_latest_addresses(transaction, recipient_query, tenants)
    subjects = {(hash_address(secret, address), subscription.tenant) for subscription, address in addresses.items()}
    entries += _select_active(
        transaction,
        tenants,
        columns.subject_hash.in_({subject_hash for subject_hash, _ in subjects}),
        tuple_(columns.subject_hash, columns.tenant).in_(subjects),
        columns.category == SuppressionReason.UNSUBSCRIBE,
    )
    return sorted(set(entries), key=lambda entry: entry.id, reverse=True)


def select_opt_outs(transaction: Transaction, recipient: Recipient) -> list[Suppression]:
    """Return the active pause and unsubscribes of `recipient`: from its report, or from all of its tenant's reports."""
    secret = get_ledger_secret(transaction)
    hasher = SubscriptionHasher(secret, load_rename_map(transaction))
    subject_hashes = [
        *hasher.list_hashes(recipient.tenant, recipient.report, recipient.subscriber),
        *hasher.list_address_hashes(recipient.tenant, recipient.report, recipient.address),
        hash_address(secret, recipient.address),
    ]
    entries = _select_active(
        transaction,
        [recipient.tenant],
        suppressions.c.subject_hash.in_(subject_hashes),
        suppressions.c.category.in_(OPT_OUT_REASONS),
    )
    if recipient.route is None:
        return entries
    return [entry for entry in entries if not entry.subscriber or _covers_address(entry, recipient)]


def count_suppressions_by_reason(transaction: Transaction) -> dict[SuppressionReason, int]:
    query = select(suppressions.c.category, func.count()).group_by(suppressions.c.category)
    query = query.where(_build_active_condition(transaction))
    return dict.fromkeys(SuppressionReason, 0) | transaction.fetch_dict(query)


def _build_active_condition(transaction: Transaction) -> ColumnElement[bool]:
    columns = suppressions.c
    return columns.lifted_at.is_(None) & (columns.ends_at.is_(None) | (columns.ends_at > transaction.now))


def _is_applicable(category: SuppressionReason, tenant: str, recipient: Recipient, rename_map: RenameMap) -> bool:
    if category in OPT_OUT_REASONS and recipient.mandatory:
        return False
    if category in _EVIDENCE_CATEGORIES or tenant == SUPPRESSION_ALL_TENANTS:
        return True
    return rename_map.resolve_id(IdKind.TENANT, tenant) == rename_map.resolve_id(IdKind.TENANT, recipient.tenant)


def _applies_to_route(entry: Row[*tuple[Any, ...]], recipient: Recipient) -> bool:
    """Return True if `entry`, a row of `_SELECT_BY_SUBJECT`, stops a destination or one of several addresses."""
    if get_destination_name(recipient.route):  # the state of a mailbox says nothing about a destination
        return entry.report is not None or entry.category is SuppressionReason.UNSUBSCRIBE
    if entry.report is None or entry.subject_hash.startswith(REPORT_ADDRESS_HASH_PREFIX):
        return True
    return _covers_address(entry, recipient)


def _covers_address(entry: Suppression | Row[*tuple[Any, ...]], recipient: Recipient) -> bool:
    """Return True if `entry`, which ends a subscription, applies to `recipient`, who is one of several addresses."""
    # The recipient's own entry was made while they had one address. After an erasure, that could be any of their own.
    if entry.address is None or entry.source != RECIPIENT_SOURCE:
        return is_subscriber_mail(recipient.route)
    return bool(entry.address == canonicalize_address(recipient.address))


def _hash_subject(secret: bytes, entry: NewSuppression) -> str:
    if entry.report and entry.subscriber == ANY_SUBSCRIBER:
        return hash_report_address(secret, entry.tenant, entry.report, entry.address or "")
    if entry.report and entry.subscriber:
        return hash_subscription(secret, entry.tenant, entry.report, entry.subscriber)
    return hash_address(secret, entry.address or "")


def _select_active(
    transaction: Transaction,
    tenants: Collection[str] | None,
    *conditions: ColumnElement[bool],
    limit: int | None = None,
) -> list[Suppression]:
    query = select(*(suppressions.c[name] for name in Suppression.__struct_fields__))
    query = query.where(_build_active_condition(transaction), *conditions)
    if tenants is not None:
        query = query.where(suppressions.c.tenant.in_(tenants))
    rows = transaction.execute(query.order_by(suppressions.c.id.desc()).limit(limit)).mappings()
    return [Suppression(**row) for row in rows]
