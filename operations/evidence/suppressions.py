"""Search, change and apply the suppression list.

`tenants` limits an operation to the entries of those tenants. None means all entries.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import batched
from pathlib import Path

from msgspec import Struct, field, structs

from config.fields import read_text_file
from core.addresses import parse_mailbox
from core.errors import DataError, InvalidRequestError, ProjectError
from core.text import format_count, format_truncated_list, suggest_name
from ledger.admin.audit_log import Actor, insert_audit_entry
from ledger.admin.audit_targets import AuditTarget
from ledger.db.connection import Ledger, Transaction
from ledger.evidence.suppressions import (
    SUPPRESSION_ALL_TENANTS,
    NewSuppression,
    Recipient,
    Suppression,
    SuppressionMatch,
    find_suppressed,
    get_suppressions_by_id,
    insert_suppressions,
    mark_suppressions_lifted,
    select_suppressions,
    select_suppressions_by_recipient,
)
from ledger.models import OPT_OUT_REASONS, SuppressionReason
from operations.context import AppContext
from reports.definition import Report
from reports.models.identifiers import is_blank
from reports.snapshot.snapshot import Subscriber
from reports.sources.spreadsheet import read_spreadsheet

_ADDRESS_COLUMNS = ("email", "email_address", "emailaddress", "address", "recipient")
_INSERT_BATCH_SIZE = 2000
_MATCH_BATCH_SIZE = 5000


class SuppressionRequest(Struct, frozen=True):
    address: str
    tenant: str | None = None  # None for all tenants
    reason: str | None = None


class AddSuppressionsResult(Struct, frozen=True, kw_only=True):
    added_count: int = field(name="added")
    existing_count: int = field(name="already")
    address_errors: list[str] = field(name="invalid")  # one message for each invalid address


class LiftSuppressionsResult(Struct, frozen=True, kw_only=True):
    lifted_entries: list[Suppression]
    retained_unsubscribes: list[Suppression]


def list_suppressions(
    context: AppContext, tenants: Collection[str] | None = None, *, before: int | None = None, limit: int | None = None
) -> list[Suppression]:
    """Return the active entries, newest first. `before` is the last id of the previous page."""
    return context.ledger.read(select_suppressions, tenants, before, limit)


def search_suppressions(
    context: AppContext, recipient_query: str, tenants: Collection[str] | None = None
) -> list[Suppression]:
    """Return the active entries for `recipient_query`, which is an address or a subscriber id."""
    if not recipient_query.strip() or not recipient_query.isprintable():
        raise InvalidRequestError("Give an address or a subscriber id.")
    with suppress(ValueError):
        recipient_query = parse_mailbox(recipient_query)[1]
    return context.ledger.read(select_suppressions_by_recipient, recipient_query.strip(), tenants)


def add_suppressions(
    context: AppContext, requests: Collection[SuppressionRequest], actor: Actor, tenants: Collection[str] | None = None
) -> AddSuppressionsResult:
    """Add manual entries. Raise `InvalidRequestError`, and add none, if a tenant is unknown or not in `tenants`.

    An invalid address is only reported, so that the valid ones are suppressed before the next run.
    """
    _require_valid_tenants(context, {request.tenant for request in requests}, tenants)
    valid_requests, address_errors = [], []
    for request in requests:
        try:
            address = parse_mailbox(request.address)[1]
        except ValueError as error:
            address_errors.append(str(error))
        else:
            valid_requests.append(structs.replace(request, address=address, reason=request.reason or actor.reason))
    added_count = sum(
        context.ledger.write(_insert_manual_entries, batch, actor)
        for batch in batched(valid_requests, _INSERT_BATCH_SIZE, strict=False)
    )
    return AddSuppressionsResult(
        added_count=added_count, existing_count=len(valid_requests) - added_count, address_errors=address_errors
    )


def import_suppressions(
    context: AppContext, path: Path, actor: Actor, tenant: str | None = None
) -> AddSuppressionsResult:
    """Add entries from a table with an address column and optional `tenant` and `reason`, or one address per line."""
    requests = _read_requests(path, tenant)
    if tenant and (other_tenants := {request.tenant or "" for request in requests} - {tenant}):
        raise InvalidRequestError(f"{path} names other tenants than {tenant}: {format_truncated_list(other_tenants)}.")
    return add_suppressions(context, requests, actor)


def lift_suppressions(
    context: AppContext, entry_ids: Iterable[int], actor: Actor, tenants: Collection[str] | None = None
) -> list[Suppression]:
    """Lift the entries, and return those that were active. Only a replay sends what was skipped in the meantime."""
    return context.ledger.write(_lift_entries, list(entry_ids), actor, tenants)


def lift_recipient_suppressions(
    context: AppContext,
    recipient_query: str,
    actor: Actor,
    tenants: Collection[str] | None = None,
    *,
    include_unsubscribes: bool,
) -> LiftSuppressionsResult:
    """Lift the entries for an address or a subscriber id. Raise `InvalidRequestError` if the id is ambiguous."""
    entries = search_suppressions(context, recipient_query, tenants)
    if len(addresses := {entry.address for entry in entries if entry.address}) > 1:
        raise InvalidRequestError(
            f"{recipient_query} is the id of several people: {', '.join(sorted(addresses))}. Give the address instead."
        )
    retained_unsubscribes = [
        entry for entry in entries if entry.category in OPT_OUT_REASONS and not include_unsubscribes
    ]
    entry_ids = [entry.id for entry in entries if entry not in retained_unsubscribes]
    return LiftSuppressionsResult(
        lifted_entries=lift_suppressions(context, entry_ids, actor), retained_unsubscribes=retained_unsubscribes
    )


def match_suppressions[T](
    ledger: Ledger, report: Report, audience: Iterable[tuple[str, Subscriber, T]]
) -> Iterator[tuple[tuple[str, Subscriber, T], SuppressionMatch | None]]:
    """Yield each (tenant, subscriber, caller's value) of `audience` with its suppression, or with None.

    Plans use this so that they do not promise mail that a worker will skip.
    """
    for batch in batched(audience, _MATCH_BATCH_SIZE, strict=False):
        recipients = [
            Recipient(
                tenant=tenant,
                report=report.id,
                subscriber=subscriber.id,
                address=subscriber.address,
                mandatory=report.ignores_opt_outs(subscriber.route),
                route=subscriber.route,
            )
            for tenant, subscriber, _ in batch
        ]
        matches = ledger.read(find_suppressed, recipients)
        yield from zip(batch, map(matches.get, range(len(batch))), strict=True)


def match_tenant_suppressions(
    ledger: Ledger, report: Report, tenant: str, subscribers: Iterable[Subscriber]
) -> Iterator[tuple[Subscriber, SuppressionMatch | None]]:
    """Yield each of one tenant's `subscribers` with its suppression, or with None."""
    audience = ((tenant, subscriber, None) for subscriber in subscribers)
    for (_, subscriber, _), match in match_suppressions(ledger, report, audience):
        yield subscriber, match


def _require_valid_tenants(
    context: AppContext, requested_tenants: set[str | None], allowed_tenants: Collection[str] | None
) -> None:
    if allowed_tenants is not None and not requested_tenants <= set(allowed_tenants):
        raise InvalidRequestError(f"Name one of your tenants: {format_truncated_list(allowed_tenants)}.")
    if tenant_ids := {tenant for tenant in requested_tenants if tenant is not None}:
        existing_ids = set(context.load_tenant_directory().tenants)
        if unknown_ids := tenant_ids - existing_ids:
            hint = suggest_name(min(unknown_ids), existing_ids if allowed_tenants is None else ())
            raise InvalidRequestError(f"The project has no tenant {min(unknown_ids)!r}.{hint}")


def _insert_manual_entries(transaction: Transaction, requests: Collection[SuppressionRequest], actor: Actor) -> int:
    entries = [
        NewSuppression(
            category=SuppressionReason.MANUAL,
            tenant=request.tenant or SUPPRESSION_ALL_TENANTS,
            address=request.address,
            source=actor.name,
            reason=request.reason,
            started_at=transaction.now,
        )
        for request in requests
    ]
    if added_count := insert_suppressions(transaction, entries):
        _write_audit_entry(
            transaction,
            actor,
            f"added {format_count(added_count, 'address', 'addresses')}",
            entries,
            outcome="added to the do-not-mail list",
        )
    return added_count


def _lift_entries(
    transaction: Transaction, entry_ids: list[int], actor: Actor, tenants: Collection[str] | None
) -> list[Suppression]:
    if entries := get_suppressions_by_id(transaction, entry_ids, tenants):
        mark_suppressions_lifted(transaction, [entry.id for entry in entries])
        labels = [f"entry {entry.id} ({entry.category})" for entry in entries]
        _write_audit_entry(
            transaction,
            actor,
            f"lifted {format_truncated_list(labels)}",
            entries,
            outcome="lifted from the do-not-mail list",
        )
    return entries


def _write_audit_entry(
    transaction: Transaction, actor: Actor, summary: str, entries: Collection[NewSuppression], *, outcome: str
) -> None:
    """Record the change. `summary` must not contain an address, because the audit log outlives an erasure."""
    targets = [AuditTarget(tenant=tenant, outcome=outcome) for tenant in sorted({entry.tenant for entry in entries})]
    insert_audit_entry(transaction, actor, "suppress", summary, targets)


def _read_requests(path: Path, default_tenant: str | None) -> list[SuppressionRequest]:
    table_errors = []
    for address_column in _ADDRESS_COLUMNS:
        try:
            table = read_spreadsheet(path, [address_column])
        except DataError as error:
            table_errors.append(error)
            continue
        rows = (dict(zip(table.columns, cells, strict=True)) for batch in table.batches for cells in batch)
        return [
            SuppressionRequest(
                address=str(row[address_column]),
                tenant=default_tenant if is_blank(row.get("tenant")) else row["tenant"],
                reason=str(row.get("reason") or "") or None,
            )
            for row in rows
        ]
    with suppress(ProjectError):  # the file is not text, which the first table error also reports
        lines = [line for line in read_text_file(path).splitlines() if line.strip()]
        if lines and "@" in lines[0]:
            return [SuppressionRequest(address=line, tenant=default_tenant) for line in lines]
    raise InvalidRequestError(
        f"{table_errors[0]} It must be a table with an `email` column, or a list with one address per line."
    )
