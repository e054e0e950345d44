"""Erasing all personal data of one data subject from the ledger."""

from collections.abc import Callable
from dataclasses import dataclass
from email.utils import parseaddr
from functools import partial
from typing import Any

from msgspec import UNSET, Struct, UnsetType, field, structs

from core.errors import ConcurrentModificationError, InvalidRequestError
from core.text import format_count
from ledger.admin.audit_log import Actor, insert_audit_entry
from ledger.admin.audit_targets import AuditTarget
from ledger.db.connection import Transaction
from ledger.deliveries.queries import Delivery
from ledger.keyed_hashes import canonicalize_address
from ledger.maintenance.erasure import (
    ExclusiveOwnersByRun,
    erase_deliveries,
    erase_events,
    erase_evidence,
    erase_row_chunks,
    erase_staged_rows,
    erase_suppressions,
    find_events_with_pii,
    find_exclusive_owners,
    is_delivery_unsent,
    select_unread_event_ids,
    wipe_free_space,
)
from ledger.maintenance.pii_search import PiiMatch, PiiSearchResult, SearchTerms, find_pii_matches, rewrite_pii_match
from ledger.runs.row_blocks import rewrite_row_chunks
from ledger.subscribers.choices import delete_choices
from ledger.subscribers.frequency_spans import delete_frequency_spans
from ledger.subscribers.subscriptions import Subscription
from operations.context import AppContext, require_tenant
from operations.maintenance.data_subject import (
    DataSubject,
    collect_subscriber_names,
    identify_data_subject,
    list_subject_deliveries,
)
from operations.maintenance.external_copies import find_external_copies
from reports.models.edition import Edition
from reports.models.serialization import decode_msgpack, encode_msgpack, to_serializable


class ErasureSummary(Struct, frozen=True):
    ledger: str
    addresses: list[str]
    subscriptions: list[Subscription]
    deliveries: int
    to_cancel: int  # unsent deliveries
    events_to_cancel: int  # events that mention the subject and that some report has not yet read
    applied: bool = False
    # Why erased bytes may remain in the free pages of a SQLite file.
    wipe_failure_reason: str | None = field(name="old_bytes", default=None)
    # What the erasure cannot reach. Each is omitted if it is empty.
    destinations: list[str] | UnsetType = UNSET
    stored_files: list[str] | UnsetType = UNSET


@dataclass(frozen=True)
class ErasurePlan:
    summary: ErasureSummary
    data_subject: DataSubject
    tenant: str | None


@dataclass(frozen=True)
class _SubjectRecords:
    """The records that belong to a data subject, and the terms that identify the subject in other records."""

    deliveries: list[Delivery]
    exclusive_owners: ExclusiveOwnersByRun
    event_ids: set[int]
    addresses: SearchTerms
    names: SearchTerms

    @property
    def all_terms(self) -> SearchTerms:
        return SearchTerms(self.addresses.terms | self.names.terms)

    @property
    def unambiguous_terms(self) -> SearchTerms:
        """All terms but one-word names, such as "Sales", which may mean something else in another subscriber's rows."""
        return SearchTerms(self.addresses.terms | {name for name in self.names.terms if " " in name})


def plan_erasure(
    context: AppContext, recipient_query: str, tenant: str | None = None, report: str | None = None
) -> ErasurePlan:
    """Find the data subject for an address or a subscriber id, and count the records to erase.

    Raise `InvalidRequestError` if `recipient_query` is empty or ambiguous, or if `tenant` is unknown.
    """
    recipient_query = _normalize_recipient_query(recipient_query)
    require_tenant(context, tenant)

    def build_plan(transaction: Transaction) -> ErasurePlan:
        subject = identify_data_subject(transaction, recipient_query, tenant, report)
        records = _load_subject_records(transaction, subject, tenant)
        external_copies = find_external_copies(transaction, records.deliveries)
        summary = ErasureSummary(
            ledger=context.ledger.name,
            addresses=sorted(subject.addresses),
            subscriptions=sorted(subject.subscriptions),
            deliveries=len(records.deliveries),
            to_cancel=sum(map(is_delivery_unsent, records.deliveries)),
            events_to_cancel=len(select_unread_event_ids(transaction, records.event_ids)),
            destinations=external_copies.destination_names or UNSET,
            stored_files=external_copies.file_urls or UNSET,
        )
        return ErasurePlan(summary=summary, data_subject=subject, tenant=tenant)

    return context.ledger.read(build_plan)


def apply_erasure(context: AppContext, plan: ErasurePlan, actor: Actor) -> ErasureSummary:
    """Erase the data subject in one transaction. The audit entry records the erasure, but not the subject's identity.

    Raise `ConcurrentModificationError`, and erase nothing, if the subject gets a new delivery during the search.
    """
    ledger, subject, tenant = context.ledger, plan.data_subject, plan.tenant
    records = ledger.read(_load_subject_records, subject, tenant)
    matches = ledger.read(find_pii_matches, records.addresses, records.names, records.deliveries, tenant)
    delivery_ids = [delivery.id for delivery in records.deliveries]

    def erase_records(transaction: Transaction) -> None:
        erase_staged_rows(transaction, subject.addresses, tenant)
        _require_no_new_deliveries(transaction, subject, tenant, delivery_ids)
        audit_entry_id = insert_audit_entry(
            transaction,
            Actor(actor.name, actor.reason and records.all_terms.redact_text(actor.reason)),
            "erase",
            f"one person, {format_count(len(delivery_ids), 'delivery', 'deliveries')}",
            [
                AuditTarget(tenant=tenant_id, outcome="personal data erased")
                for tenant_id in sorted({subscription.tenant for subscription in subject.subscriptions})
            ],
        )
        erase_deliveries(transaction, delivery_ids, records.addresses, audit_entry_id)
        erase_row_chunks(transaction, records.exclusive_owners)
        erase_events(transaction, records.event_ids)
        erase_evidence(transaction, matches.evidence)
        erase_suppressions(transaction, subject.addresses, list(map(structs.astuple, subject.subscriptions)), tenant)
        delete_choices(transaction, subject.subscriptions)
        delete_frequency_spans(transaction, subject.subscriptions)
        _redact_matches(transaction, matches, records)

    ledger.write(erase_records)
    return structs.replace(plan.summary, applied=True, wipe_failure_reason=wipe_free_space(ledger))


def _normalize_recipient_query(text: str) -> str:
    """Return the address or subscriber id in `text`, which may be a `Name <address>` pasted from a mail header."""
    recipient_query = parseaddr(text)[1] if "<" in text and "@" in text else text.strip()
    if not recipient_query or not recipient_query.isprintable():
        raise InvalidRequestError("Give an address or a subscriber id.")
    return recipient_query


def _load_subject_records(transaction: Transaction, subject: DataSubject, tenant: str | None) -> _SubjectRecords:
    deliveries = list_subject_deliveries(transaction, subject, tenant)
    addresses = SearchTerms(subject.addresses | set(map(canonicalize_address, subject.addresses)))
    names = SearchTerms(collect_subscriber_names(transaction, deliveries))
    exclusive_owners = find_exclusive_owners(transaction, deliveries)
    return _SubjectRecords(
        deliveries=deliveries,
        exclusive_owners=exclusive_owners,
        event_ids=find_events_with_pii(transaction, addresses, names, exclusive_owners, tenant),
        addresses=addresses,
        names=names,
    )


def _require_no_new_deliveries(
    transaction: Transaction, subject: DataSubject, tenant: str | None, known_ids: list[int]
) -> None:
    current_ids = {delivery.id for delivery in list_subject_deliveries(transaction, subject, tenant)}
    if new_ids := current_ids.difference(known_ids):
        raise ConcurrentModificationError(
            f"This person got {format_count(len(new_ids), 'new delivery', 'new deliveries')} during the erasure. "
            "Nothing was erased; try again."
        )


def _redact_matches(transaction: Transaction, matches: PiiSearchResult, records: _SubjectRecords) -> None:
    """Redact the subject from records that are kept, such as other subscribers' rows."""
    unambiguous_terms = records.unambiguous_terms
    redactions: list[tuple[list[PiiMatch], Callable[[Any], Any]]] = [
        (matches.notes, records.all_terms.redact_text),
        (matches.labels, records.addresses.redact_text),
        (matches.cached_responses, partial(_mask_response, unambiguous_terms)),
        (matches.subscriber_fields, partial(_redact_rows, unambiguous_terms)),
        (matches.editions, partial(_redact_edition, unambiguous_terms)),
    ]
    for column_matches, redact in redactions:
        for match in column_matches:
            rewrite_pii_match(transaction, match, redact)
    rewrite_row_chunks(transaction, matches.row_owners, partial(_redact_rows, unambiguous_terms))


def _mask_response(terms: SearchTerms, response: bytes) -> bytes:
    """Overwrite `terms` with asterisks. The length is unchanged, so the response still serves a repeated request."""
    text = response.decode(errors="surrogateescape")
    return terms.pattern.sub(lambda match: "*" * len(match[0].encode()), text).encode(errors="surrogateescape")


def _redact_rows(terms: SearchTerms, encoded_rows: bytes) -> bytes:
    return encode_msgpack(_redact_value(terms, decode_msgpack(encoded_rows)))


def _redact_edition(terms: SearchTerms, encoded_edition: bytes) -> bytes:
    """Redact shared rows, events, Cc and Bcc. The sender and the tenant's fields stay: other mails need them."""
    edition = Edition.from_bytes(encoded_edition)
    events = tuple(
        structs.replace(event, data=terms.redact_text(event.data), partition=_redact_value(terms, event.partition))
        for event in edition.period.events
    )
    period = structs.replace(edition.period, events=events)
    if addressing := edition.addressing:
        cc, bcc = (tuple(map(terms.redact_text, addresses)) for addresses in (addressing.cc, addressing.bcc))
        edition = structs.replace(edition, addressing=structs.replace(addressing, cc=cc, bcc=bcc))
    return structs.replace(edition, shared=_redact_value(terms, edition.shared), period=period).to_bytes()


def _redact_value(terms: SearchTerms, value: object) -> Any:
    """Redact every string in `value`, and return a result that can be serialized again."""
    match value:
        case str():
            return terms.redact_text(value)
        case list():
            return [_redact_value(terms, item) for item in value]
        case dict():
            return {terms.redact_text(key): _redact_value(terms, item) for key, item in value.items()}
    return to_serializable(value)
