"""Moving everything that the ledger has under one report id or tenant id to another.

Delivery keys, frozen editions and the hashes of subscriptions keep the old id. The `renames` table relates the two.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

from msgspec import Struct, structs
from sqlalchemy import ColumnElement, Table, delete, exists, func, select, update

from ledger.admin.known_ids import insert_rename, select_known_ids, upsert_known_ids
from ledger.admin.tokens import select_tokens
from ledger.db.connection import Transaction
from ledger.db.sql_types import in_id_list
from ledger.events.routing import EVENT_ROUTING_LOCK
from ledger.models import IdKind, RunState
from ledger.runs.cursors import CURSORS_LOCK, ScheduleCursor, insert_cursors
from ledger.runs.leases import delete_staged_rows
from ledger.runs.predecessors import is_held_for_rename
from ledger.runs.store import RUN_COLUMNS, Run, build_run_from_row, list_open_runs, lock_runs, update_run
from ledger.tables import (
    audit_log,
    audit_targets,
    cursors,
    directory_terms,
    distinct_schedules,
    event_runs,
    events,
    frequency_spans,
    history,
    listeners,
    outages,
    pauses,
    queue,
    runs,
    subscriber_choices,
    suppressions,
    tokens,
)


class Rename(Struct, frozen=True):
    kind: IdKind
    old_id: str
    new_id: str


class RenameCounts(Struct, frozen=True, kw_only=True):
    """What a rename moves to the new id, and what it does with the runs that are already there."""

    runs: int
    queued_mails: int
    suppressions: int
    pauses: int
    tokens: int
    events: int
    merged_runs: int  # runs that the new id already has
    resumed_runs: int  # held for this rename, and read again after it
    discarded_runs: int  # never frozen, for a period that the other id also has or covers
    periods_sent_twice: int  # frozen under both ids; the old id keeps its runs of these


class MergedSchedules(Struct, frozen=True, kw_only=True):
    cursors: list[ScheduleCursor]  # they replace those of both ids
    mismatched_run_ids: frozenset[int]  # unfrozen runs of the new id, for periods that those cursors do not have


class _RunConflicts(Struct, frozen=True):
    discarded_ids: set[int]
    retained_ids: set[int]  # runs that stay under the old id
    retained_period_count: int


def count_renamed_rows(transaction: Transaction, rename: Rename, schedules: MergedSchedules) -> RenameCounts:
    def count_rows(table: Table, id_value: str, *conditions: ColumnElement[bool]) -> int:
        query = select(func.count()).where(table.c[rename.kind] == id_value, *conditions)
        return int(transaction.execute(query).scalar_one())

    conflicts, is_tenant = _find_run_conflicts(transaction, rename, schedules), rename.kind is IdKind.TENANT
    queued_query = select(func.coalesce(func.sum(runs.c.queued), 0)).where(runs.c[rename.kind] == rename.old_id)
    return RenameCounts(
        runs=count_rows(runs, rename.old_id) - len(conflicts.retained_ids),
        queued_mails=int(transaction.execute(queued_query).scalar_one()),
        suppressions=count_rows(suppressions, rename.old_id, suppressions.c.lifted_at.is_(None)),
        pauses=count_rows(pauses, rename.old_id),
        tokens=len(_compute_token_scopes(transaction, rename)),
        events=count_rows(events if is_tenant else event_runs, rename.old_id),
        merged_runs=count_rows(runs, rename.new_id),
        resumed_runs=len(_select_held_run_ids(transaction, rename) - conflicts.discarded_ids),
        discarded_runs=len(conflicts.discarded_ids),
        periods_sent_twice=conflicts.retained_period_count,
    )


def lock_for_rename(transaction: Transaction, rename: Rename) -> list[ScheduleCursor]:
    """Exclude every writer that creates runs under either id, and return the cursors of both."""
    transaction.acquire_lock(CURSORS_LOCK)
    transaction.acquire_lock(EVENT_ROUTING_LOCK)
    return select_renamed_cursors(transaction, rename, for_update=True)


def select_renamed_cursors(
    transaction: Transaction, rename: Rename, *, for_update: bool = False
) -> list[ScheduleCursor]:
    query = select(cursors).where(cursors.c[rename.kind].in_((rename.old_id, rename.new_id)))
    query = query.order_by(cursors.c.report, cursors.c.tenant)
    return transaction.fetch_all(ScheduleCursor, query.with_for_update() if for_update else query)


def move_renamed_rows(transaction: Transaction, rename: Rename, schedules: MergedSchedules, action_id: int) -> None:
    """Apply `rename`, and replace the cursors of both ids with those of `schedules`. Call `lock_for_rename` first."""
    transaction.execute(delete(cursors).where(cursors.c[rename.kind].in_((rename.old_id, rename.new_id))))
    insert_cursors(transaction, schedules.cursors)
    _move_runs(transaction, rename, schedules, action_id)
    _move_suppressions(transaction, rename)
    _move_frequency_spans(transaction, rename)
    for table in (
        pauses,
        distinct_schedules,
        subscriber_choices,
        listeners if rename.kind is IdKind.REPORT else outages,
    ):
        _move_rows(transaction, rename, table, table.primary_key.columns.keys())
        transaction.execute(delete(table).where(table.c[rename.kind] == rename.old_id))
    if rename.kind is IdKind.REPORT:
        _move_rows(transaction, rename, event_runs, ["event_id"])
    else:
        _move_rows(transaction, rename, events, ["kind", "external_id"])
        for table in (queue, audit_log, directory_terms):
            transaction.execute(update(table).filter_by(tenant=rename.old_id).values(tenant=rename.new_id))
    renamed_column = audit_targets.c[rename.kind]
    transaction.execute(
        update(audit_targets).where(renamed_column == rename.old_id).values({renamed_column: rename.new_id})
    )
    for token_name, tenant_ids in _compute_token_scopes(transaction, rename).items():
        transaction.execute(update(tokens).filter_by(name=token_name).values(tenants=tenant_ids))

    old_record = select_known_ids(transaction, rename.kind)[rename.old_id]
    insert_rename(transaction, rename.kind, rename.old_id, rename.new_id)
    upsert_known_ids(
        transaction, [structs.replace(old_record, id=rename.new_id, absent_since=None, acknowledged_at=None)]
    )
    transaction.notify_listeners()


def _move_rows(transaction: Transaction, rename: Rename, table: Table, key_columns: Sequence[str]) -> None:
    """Give the new id to each row of the old id, unless the new id has a row with the same `key_columns`."""
    other = table.alias("other")
    has_counterpart = exists().where(
        other.c[rename.kind] == rename.new_id,
        *(other.c[name] == table.c[name] for name in key_columns if name != rename.kind),
    )
    statement = update(table).where(table.c[rename.kind] == rename.old_id, ~has_counterpart)
    transaction.execute(statement.values({rename.kind.value: rename.new_id}))


def _move_frequency_spans(transaction: Transaction, rename: Rename) -> None:
    """Move the spans. Those of the old id replace a subscriber's spans under the new one, as the old cursors do."""
    spans, other = frequency_spans, frequency_spans.alias("other")
    has_old_spans = exists().where(
        other.c[rename.kind] == rename.old_id,
        *(other.c[name] == spans.c[name] for name in ("report", "tenant", "subscriber") if name != rename.kind),
    )
    transaction.execute(delete(spans).where(spans.c[rename.kind] == rename.new_id, has_old_spans))
    statement = update(spans).where(spans.c[rename.kind] == rename.old_id)
    transaction.execute(statement.values({rename.kind.value: rename.new_id}))


def _move_suppressions(transaction: Transaction, rename: Rename) -> None:
    """Move the entries. Where both tenants have one for an address, an active entry replaces a lifted one."""
    if rename.kind is IdKind.REPORT:
        transaction.execute(update(suppressions).filter_by(report=rename.old_id).values(report=rename.new_id))
        return
    key_columns, other = ["subject_hash", "category"], suppressions.alias("other")
    has_old_entry = exists().where(
        other.c.tenant == rename.old_id, *(other.c[name] == suppressions.c[name] for name in key_columns)
    )
    is_lifted = suppressions.c.lifted_at.is_not(None)
    transaction.execute(delete(suppressions).where(suppressions.c.tenant == rename.new_id, is_lifted, has_old_entry))
    _move_rows(transaction, rename, suppressions, key_columns)
    transaction.execute(delete(suppressions).filter_by(tenant=rename.old_id))


def _move_runs(transaction: Transaction, rename: Rename, schedules: MergedSchedules, action_id: int) -> None:
    # A reader has computed delivery keys with the id that it leased the run under, so it must lose that lease.
    transaction.execute(
        update(runs)
        .where(runs.c[rename.kind].in_((rename.old_id, rename.new_id)))
        .where(runs.c.next_read_at.is_not(None), runs.c.fencing_token > 0)
        .values(fencing_token=runs.c.fencing_token + 1, next_read_at=runs.c.due)
    )
    conflicts = _find_run_conflicts(transaction, rename, schedules)
    _delete_unfrozen_runs(transaction, conflicts.discarded_ids)
    statement = update(runs).where(runs.c[rename.kind] == rename.old_id, ~in_id_list(runs.c.id, "retained_ids"))
    transaction.execute(statement.values({rename.kind.value: rename.new_id}), retained_ids=list(conflicts.retained_ids))
    for run in lock_runs(transaction, _select_held_run_ids(transaction, rename)).values():
        update_run(transaction, run.id, action_id=action_id, state=RunState.WAITING, reason=None, next_read_at=run.due)


def _delete_unfrozen_runs(transaction: Transaction, run_ids: Collection[int]) -> None:
    for run_id in lock_runs(transaction, run_ids):
        delete_staged_rows(transaction, run_id)
    for statement in (
        delete(history).where(in_id_list(history.c.run_id, "ids"), history.c.delivery_id.is_(None)),
        delete(event_runs).where(in_id_list(event_runs.c.run_id, "ids")),
        delete(runs).where(in_id_list(runs.c.id, "ids")),
    ):
        transaction.execute(statement, ids=list(run_ids))


def _find_run_conflicts(transaction: Transaction, rename: Rename, schedules: MergedSchedules) -> _RunConflicts:
    """Decide which runs to keep for each period that has runs under both ids."""
    other_kind = IdKind.TENANT if rename.kind is IdKind.REPORT else IdKind.REPORT
    new_runs = runs.alias("new_runs")
    same_period = (runs.c[other_kind] == new_runs.c[other_kind]) & (runs.c.period == new_runs.c.period)
    has_both_ids = (runs.c[rename.kind] == rename.old_id) & (new_runs.c[rename.kind] == rename.new_id)
    query = select(new_runs.c.id, new_runs.c.frozen_at.is_not(None), *RUN_COLUMNS).where(same_period, has_both_ids)

    old_editions: defaultdict[tuple[str, str], list[Run]] = defaultdict(list)
    is_frozen_by_new_id: defaultdict[tuple[str, str], dict[int, bool]] = defaultdict(dict)
    for new_run_id, is_frozen, *columns in transaction.execute(query):
        if new_run_id in schedules.mismatched_run_ids:
            continue
        old_run = build_run_from_row(*columns)
        period_key = (getattr(old_run, other_kind), old_run.period)
        old_editions[period_key].append(old_run)
        is_frozen_by_new_id[period_key][new_run_id] = bool(is_frozen)

    discarded_ids = _select_duplicate_event_run_ids(transaction, rename) | schedules.mismatched_run_ids
    retained_ids: set[int] = set()
    retained_period_count = 0
    for period_key, editions in old_editions.items():
        is_new_frozen = any(is_frozen_by_new_id[period_key].values())
        if is_new_frozen and any(run.frozen_at for run in editions):
            retained_ids.update(run.id for run in editions)
            retained_period_count += 1
        elif is_new_frozen or all(run.state is RunState.MISSED for run in editions):
            discarded_ids.update(run.id for run in editions)
        else:
            discarded_ids.update(is_frozen_by_new_id[period_key])
    return _RunConflicts(discarded_ids, retained_ids, retained_period_count)


def _select_duplicate_event_run_ids(transaction: Transaction, rename: Rename) -> set[int]:
    """Return the new report's unfrozen runs that have only events which the old report has too, perhaps in a digest."""
    if rename.kind is IdKind.TENANT:
        return set()
    old_links = event_runs.alias("old_links")
    is_duplicate = exists().where(old_links.c.event_id == event_runs.c.event_id, old_links.c.report == rename.old_id)
    has_own_event = exists().where(event_runs.c.run_id == runs.c.id, ~is_duplicate)
    query = select(runs.c.id).where(runs.c.report == rename.new_id, runs.c.start.is_(None), runs.c.frozen_at.is_(None))
    return set(transaction.execute(query.where(~has_own_event)).scalars())


def _select_held_run_ids(transaction: Transaction, rename: Rename) -> set[int]:
    return {
        run.id
        for run in list_open_runs(transaction)
        if getattr(run, rename.kind) in (rename.old_id, rename.new_id) and is_held_for_rename(run)
    }


def _compute_token_scopes(transaction: Transaction, rename: Rename) -> dict[str, list[str]]:
    """Return the new tenant list of each token that names the old tenant, by token name."""
    return {
        token.name: sorted({*token.tenants, rename.new_id} - {rename.old_id})
        for token in select_tokens(transaction)
        if rename.kind is IdKind.TENANT and token.tenants and rename.old_id in token.tenants
    }
