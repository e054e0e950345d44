"""Finding and redacting a person's addresses and names in free text and frozen content, outside their own deliveries.

A search scans whole tables, so it belongs in a read transaction, which takes no lock. Each rewrite is by primary key.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sqlalchemy import Column, ColumnElement, LargeBinary, Table, func, select, true, update

from ledger.db.connection import Transaction
from ledger.db.sql_types import build_substring_condition
from ledger.deliveries.queries import Delivery
from ledger.identifiers import MAX_AUDIENCE_SIZE
from ledger.runs.row_blocks import RunOwner, fetch_row_chunks, iter_row_chunks
from ledger.subscribers.directory import invalidate_directory_entries
from ledger.tables import (
    audit_log,
    deliveries,
    editions,
    events,
    evidence,
    history,
    idempotency_keys,
    outages,
    pauses,
    project_errors,
    row_chunks,
    runs,
    suppressions,
)

ERASED_PLACEHOLDER = "[erased]"

# Printable ASCII except the backslash, which is escaped in JSON and in the text form of bytes.
_PLAIN_ASCII_PATTERN = re.compile(r"[ -\[\]-~]*")
# Free text that may contain a name or an address.
_NOTE_COLUMNS = (
    audit_log.c.summary,
    audit_log.c.reason,
    runs.c.reason,
    suppressions.c.reason,
    pauses.c.reason,
    project_errors.c.message,
    outages.c.reason,
)
# Text in which another subscriber's delivery, or a program, may quote an address.
_LABEL_COLUMNS = (
    deliveries.c.reason,
    history.c.reason,
    runs.c.only_subscriber,
    runs.c.ordering_key,
    events.c.partition,
)
_EVIDENCE_COLUMNS = (evidence.c.address, evidence.c.original_recipient, evidence.c.detail)


@dataclass(frozen=True)
class SearchTerms:
    """Addresses or names, matched as whole words and ignoring case."""

    terms: frozenset[str]

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        alternatives = "|".join(map(re.escape, sorted(self.terms, key=len, reverse=True))) or "(?!)"
        word_start = r"(?:(?<!\w)(?<!\w[.+-])|(?<=\\[nrt]))"  # a JSON whitespace escape ends in a letter
        return re.compile(rf"{word_start}(?:{alternatives})(?![.-]?\w)", re.IGNORECASE)

    @cached_property
    def ascii_substrings(self) -> set[str]:
        """The longest plain ASCII substring of each term, for a prefilter: SQL and bytes fold case only in ASCII."""
        return {max(_PLAIN_ASCII_PATTERN.findall(term), key=len).lower() for term in self.terms}

    def redact_text(self, text: str) -> str:
        return self.pattern.sub(ERASED_PLACEHOLDER, text)


@dataclass(frozen=True)
class PiiMatch:
    """The location of a value that contains a search term."""

    column: Column[Any]
    primary_key: tuple[Any, ...]

    @property
    def row_conditions(self) -> list[ColumnElement[bool]]:
        key_columns = self.column.table.primary_key
        return [key_column == value for key_column, value in zip(key_columns, self.primary_key, strict=True)]


@dataclass(frozen=True, kw_only=True)
class PiiSearchResult:
    notes: list[PiiMatch]
    labels: list[PiiMatch]
    evidence: list[PiiMatch]
    cached_responses: list[PiiMatch]  # the stored responses of idempotent requests
    subscriber_fields: list[PiiMatch]
    row_owners: set[RunOwner]
    editions: list[PiiMatch]


def find_pii_matches(
    transaction: Transaction,
    addresses: SearchTerms,
    names: SearchTerms,
    subject_deliveries: Collection[Delivery],
    tenant: str | None,
) -> PiiSearchResult:
    """Search everywhere for `addresses`, but for `names`, which others may share, only in notes and own runs."""

    def search_columns(
        terms: SearchTerms, *columns: Column[Any], where: Collection[ColumnElement[bool]] = ()
    ) -> list[PiiMatch]:
        return [
            match
            for column in columns
            for match in search_column_for_pii(
                transaction, terms, column, build_tenant_condition(column.table, tenant), *where
            )
        ]

    all_terms = SearchTerms(addresses.terms | names.terms)
    row_owners = _find_matching_owners(
        addresses, iter_row_chunks(transaction, build_tenant_condition(row_chunks, tenant))
    )
    edition_matches = search_columns(addresses, editions.c.content)
    for delivery in subject_deliveries:
        if delivery.fields:
            own_chunks = fetch_row_chunks(transaction, ((delivery.run_id, owner) for owner in delivery.owners))
            row_owners |= _find_matching_owners(names, ((key, b"".join(chunks)) for key, chunks in own_chunks.items()))
            edition_matches += search_columns(names, editions.c.content, where=[editions.c.run_id == delivery.run_id])
    run_history_matches = search_columns(names, history.c.reason, where=[history.c.delivery_id.is_(None)])
    return PiiSearchResult(
        notes=search_columns(all_terms, *_NOTE_COLUMNS) + run_history_matches,
        labels=search_columns(addresses, *_LABEL_COLUMNS),
        evidence=search_columns(addresses, *_EVIDENCE_COLUMNS),
        cached_responses=list(search_column_for_pii(transaction, all_terms, idempotency_keys.c.response)),
        subscriber_fields=search_columns(addresses, deliveries.c.fields),
        row_owners=row_owners,
        editions=edition_matches,
    )


def search_column_for_pii(
    transaction: Transaction, search_terms: SearchTerms, column: Column[Any], *conditions: ColumnElement[bool]
) -> Iterator[PiiMatch]:
    """Yield the rows whose `column` contains a term.

    Binary data has no reliable word boundaries, so for a binary column this yields every row that may contain one.
    """
    is_binary = isinstance(column.type, LargeBinary)
    may_match = build_substring_condition(column, search_terms.ascii_substrings)
    query = select(*column.table.primary_key, column).where(may_match, *conditions)
    for *primary_key, value in transaction.execute(query):
        if is_binary or search_terms.pattern.search(value):
            yield PiiMatch(column, tuple(primary_key))


def _find_matching_owners(search_terms: SearchTerms, chunks: Iterable[tuple[RunOwner, bytes]]) -> set[RunOwner]:
    """Return the owners that have a chunk that may contain a term."""
    substrings = [substring.encode() for substring in search_terms.ascii_substrings]
    return {key for key, chunk in chunks if any(map(chunk.lower().__contains__, substrings))}


def rewrite_pii_match[T](transaction: Transaction, match: PiiMatch, redact: Callable[[T], T]) -> None:
    """Replace the value at `match` with `redact(value)`, if it still exists."""
    column = match.column
    old_value = transaction.execute(select(column).where(*match.row_conditions).with_for_update()).scalar()
    if old_value is not None and (new_value := redact(old_value)) != old_value:
        transaction.execute(update(column.table).where(*match.row_conditions).values({column: new_value}))
        if column is deliveries.c.fields:
            invalidate_directory_entries(transaction, match.primary_key)


def build_tenant_condition(table: Table, tenant: str | None) -> ColumnElement[bool]:
    """Return a condition that excludes the rows of `table` that belong to other tenants. None excludes nothing."""
    if tenant is None:
        return true()
    if "tenant" in table.c:
        return func.coalesce(table.c.tenant, "").in_(["", tenant])
    tenant_run_ids = select(runs.c.id).where(runs.c.tenant == tenant)
    if table is evidence:
        return evidence.c.delivery_id.is_(None) | (evidence.c.delivery_id // MAX_AUDIENCE_SIZE).in_(tenant_run_ids)
    run_id = deliveries.c.id // MAX_AUDIENCE_SIZE if table is deliveries else table.c.run_id
    return run_id.in_(tenant_run_ids)
