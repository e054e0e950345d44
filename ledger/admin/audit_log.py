"""The audit log: which actor ran which command, where, when, why and with what result."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime

from msgspec import Struct, field, structs
from sqlalchemy import delete, exists, insert, select

from core.text import sanitize_text
from ledger.admin.audit_targets import ALL_TENANTS, AuditTarget, describe_result, describe_scope, get_common_value
from ledger.db.connection import Transaction
from ledger.db.sql_types import in_id_list
from ledger.tables import audit_log, audit_targets

_TARGET_FIELDS = AuditTarget.__struct_fields__


class Actor(Struct, frozen=True):
    """The user or token that runs a command, with the reason that was given for it."""

    name: str
    reason: str | None = None


class AuditLogEntry(Struct, frozen=True):
    """An action. For a reader who is limited to some tenants, it describes only their part."""

    id: int
    occurred_at: datetime = field(name="at")
    actor: str
    command: str
    tenant: str | None  # None unless the command affected exactly one tenant
    summary: str
    reason: str | None
    tenants: tuple[str, ...] = ()  # empty if the command was not limited to tenants
    report: str | None = None  # this and the next two are None unless the command concerned exactly one
    period: str | None = None
    key: str | None = None
    result: str | None = None


def insert_audit_entry(
    transaction: Transaction, actor: Actor, command: str, summary: str, targets: Collection[AuditTarget] = ()
) -> int:
    """Record a command, and return the id of the new entry.

    `summary` may name every tenant: a reader who may not see all of `targets` gets a description of the visible ones.
    """
    statement = insert(audit_log).values(
        occurred_at=transaction.now,
        actor=sanitize_text(actor.name),
        command=command,
        tenant=get_common_value(target.tenant for target in targets) or None,
        summary=sanitize_text(summary),
        reason=actor.reason and sanitize_text(actor.reason),
    )
    entry_id: int = transaction.execute(statement.returning(audit_log.c.id)).scalar_one()
    _insert_targets(transaction, entry_id, targets)
    return entry_id


def replace_audit_targets(transaction: Transaction, entry_id: int, targets: Collection[AuditTarget]) -> None:
    """Record the final result of a command that takes several transactions."""
    transaction.execute(delete(audit_targets).filter_by(entry_id=entry_id))
    _insert_targets(transaction, entry_id, targets)


def _insert_targets(transaction: Transaction, entry_id: int, targets: Collection[AuditTarget]) -> None:
    if targets:
        rows = ((entry_id, position, *structs.astuple(target)) for position, target in enumerate(targets))
        transaction.bulk_insert(audit_targets, ("entry_id", "position", *_TARGET_FIELDS), rows)


def has_audit_entry(transaction: Transaction, actor: Actor, command: str, target: AuditTarget, since: datetime) -> bool:
    """Return True if `actor` ran `command` on `target`, with the same outcome, after `since`."""
    condition = exists().where(
        audit_targets.c.tenant == target.tenant,
        audit_targets.c.report == target.report,
        audit_targets.c.period == target.period,
        audit_targets.c.key == target.key,
        audit_targets.c.outcome == target.outcome,
        audit_log.c.id == audit_targets.c.entry_id,
        audit_log.c.actor == sanitize_text(actor.name),
        audit_log.c.command == command,
        audit_log.c.occurred_at > since,
    )
    return bool(transaction.execute(select(condition)).scalar_one())


def select_audit_entries(
    transaction: Transaction,
    tenants: Collection[str] | None = None,
    before: int | None = None,
    limit: int = 50,
    excluded_command: str | None = None,
) -> list[AuditLogEntry]:
    """Return up to `limit` entries with an id less than `before`, newest first.

    With `tenants`, return those that affected any of them, with nothing about another tenant.
    """
    visible_tenants = None if tenants is None else {*tenants, ALL_TENANTS}
    query = select(audit_log).order_by(audit_log.c.id.desc()).limit(limit)
    if visible_tenants is not None:
        visible_ids = select(audit_targets.c.entry_id).where(audit_targets.c.tenant.in_(visible_tenants))
        query = query.where(audit_log.c.id.in_(visible_ids))
    if before is not None:
        query = query.where(audit_log.c.id < before)
    if excluded_command is not None:
        query = query.where(audit_log.c.command != excluded_command)
    entries = transaction.fetch_all(AuditLogEntry, query)
    targets_by_entry = _select_targets(transaction, [entry.id for entry in entries])
    return [_describe_entry(entry, targets_by_entry[entry.id], visible_tenants) for entry in entries]


_SELECT_TARGETS = (
    select(audit_targets.c.entry_id, *(audit_targets.c[name] for name in _TARGET_FIELDS))
    .where(in_id_list(audit_targets.c.entry_id, "ids"))
    .order_by(audit_targets.c.entry_id, audit_targets.c.position)
)


def _select_targets(transaction: Transaction, entry_ids: list[int]) -> defaultdict[int, list[AuditTarget]]:
    targets_by_entry = defaultdict(list)
    for entry_id, *values in transaction.execute(_SELECT_TARGETS, ids=entry_ids):
        targets_by_entry[entry_id].append(AuditTarget(**dict(zip(_TARGET_FIELDS, values, strict=True))))
    return targets_by_entry


def _describe_entry(
    entry: AuditLogEntry, targets: list[AuditTarget], visible_tenants: Collection[str] | None
) -> AuditLogEntry:
    """Return `entry` with the location and the result of those `targets` whose tenant is visible."""
    visible_targets = [target for target in targets if visible_tenants is None or target.tenant in visible_tenants]
    tenants = {target.tenant for target in visible_targets}
    return structs.replace(
        entry,
        summary=entry.summary if len(visible_targets) == len(targets) else describe_scope(visible_targets),
        tenant=get_common_value(tenants) or None,
        tenants=() if ALL_TENANTS in tenants else tuple(sorted(filter(None, tenants))),
        report=get_common_value(target.report for target in visible_targets),
        period=get_common_value(target.period for target in visible_targets),
        key=get_common_value(target.key for target in visible_targets),
        result=describe_result(visible_targets),
    )
