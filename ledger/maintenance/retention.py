"""Deleting old data, in short idempotent transactions that any number of hosts may run concurrently.

A run's row and counts are never deleted, which prevents a second fan-out. A queued, unknown or failed delivery retains
its own row, history and content, but nothing else of its run. Event payloads and templates belong to no single run, and
are pruned separately.
"""

from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from enum import IntEnum

from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Select,
    delete,
    exists,
    func,
    literal,
    select,
    text,
    tuple_,
    update,
)

from ledger.db.connection import Ledger, Transaction
from ledger.db.sql_types import in_id_list
from ledger.events.deleted_payloads import delete_payloads
from ledger.identifiers import MAX_AUDIENCE_SIZE, get_delivery_id_range
from ledger.models import DeliveryState, RunState, UnsentCause
from ledger.runs.row_blocks import prune_row_blocks
from ledger.runs.store import RUN_COLUMNS, Run, build_run_from_row
from ledger.subscribers.directory import invalidate_directory_entries
from ledger.tables import (
    OPEN_RUN_SQL,
    deliveries,
    editions,
    event_runs,
    events,
    evidence,
    former_addresses,
    history,
    identity,
    runs,
    templates,
)

OPEN_DELIVERY_STATES = (DeliveryState.QUEUED, DeliveryState.UNKNOWN, DeliveryState.FAILED)
_PRUNE_BATCH_SIZE = 1000
_PAYLOAD_BATCH_SIZE = 1000
_MAX_PUBLICATION_DURATION = timedelta(hours=1)

_other_run = runs.alias("other_run")
_other_delivery = deliveries.alias("other_delivery")
_IS_SAME_PERIOD = tuple(_other_run.c[name] == runs.c[name] for name in ("report", "tenant", "period"))
# A correction that was skipped as unchanged is sent after all if the subscriber's unknown mail proves to be unsent.
_IS_FALLBACK_FOR_UNKNOWN = deliveries.c.cause.is_not_distinct_from(UnsentCause.UNCHANGED) & exists().where(
    _other_delivery.c.subscriber_hash == deliveries.c.subscriber_hash,
    _other_delivery.c.subscriber == deliveries.c.subscriber,
    _other_delivery.c.state == DeliveryState.UNKNOWN,
)
_IS_PRUNABLE = deliveries.c.state.not_in(OPEN_DELIVERY_STATES) & ~_IS_FALLBACK_FOR_UNKNOWN
_HAS_CONTENT = deliveries.c.fields.is_not(None)


class RetentionStage(IntEnum):
    """The values of `runs.retention_stage_started` and `runs.retention_stage_completed`."""

    CONTENT = 1
    HISTORY = 2


def list_prunable_runs(transaction: Transaction, stage: RetentionStage, before: datetime) -> list[Run]:
    """Return the runs that finished before `before` and have not completed `stage`.

    A run whose correction is still being read is not finished.
    """
    has_unread_edition = exists().where(
        *_IS_SAME_PERIOD, _other_run.c.frozen_at.is_(None), _other_run.c.state != RunState.CANCELLED
    )
    query = (
        select(*RUN_COLUMNS)
        .where(runs.c.retention_stage_completed.in_(range(stage)), runs.c.frozen_at < before)
        .where(runs.c.queued == 0, func.coalesce(runs.c.done_at, runs.c.frozen_at) < before)
        .where(runs.c.due < before)  # a run that was replayed early for one subscriber is still due for the others
        .where(~has_unread_edition)
        .order_by(runs.c.id)
    )
    return transaction.fetch_all(build_run_from_row, query)


def prune_run(ledger: Ledger, run: Run, stage: RetentionStage, before: datetime) -> Iterator[None]:
    """Prune `run` to `stage`, yielding after each batch so that the caller can pause or stop.

    `list_prunable_runs` returns the run again while any of its rows must be retained, which may be for years.
    """
    if run.retention_stage_started < stage:
        # This is recorded first, so that a pruned row is never mistaken for a mail that was not sent.
        ledger.write(_advance_stage, run.id, runs.c.retention_stage_started, stage)
    yield from _prune_deliveries(ledger, run.id, stage, before)
    # Only a delivery that has content can be queued or copied, so this set can only shrink from now on.
    owners_in_use = ledger.read(select_owners_in_use, run.id)
    yield from prune_row_blocks(ledger, run.id, owners_in_use or set())
    if owners_in_use is None:
        ledger.write(_complete_stage, run.id, stage, before)


def build_run_deliveries_condition(run_id: int) -> ColumnElement[bool]:
    id_range = get_delivery_id_range(run_id)
    return deliveries.c.id.between(id_range["first"], id_range["last"])


def select_owners_in_use(transaction: Transaction, run_id: int, excluded_ids: Collection[int] = ()) -> set[str] | None:
    """Return the owners of the run's deliveries that still have content, or None if there is no such delivery."""
    query = select(deliveries.c.owners).where(
        build_run_deliveries_condition(run_id), _HAS_CONTENT, ~in_id_list(deliveries.c.id, "excluded_ids")
    )
    owner_lists = transaction.execute(query, excluded_ids=list(excluded_ids)).scalars().all()
    return {owner for owners in owner_lists for owner in owners} if owner_lists else None


def clear_old_event_payloads(transaction: Transaction, before: datetime) -> int:
    """Clear one batch of event payloads older than `before`, and return their count.

    An event retains its payload until it is routed and due, and while any edition of any of its runs has content.
    """
    is_in_use = exists().where(
        event_runs.c.event_id == events.c.id,
        _other_run.c.id == event_runs.c.run_id,
        *_IS_SAME_PERIOD,
        runs.c.retention_stage_completed == 0,
        runs.c.frozen_at.is_not(None) | (runs.c.state != RunState.CANCELLED),
    )
    query = (
        select(events.c.id)
        .where(events.c.payload.is_not(None), events.c.created_at < before)
        .where(func.coalesce(events.c.cancelled_at, events.c.send_at, events.c.created_at) < before)
        .where(events.c.listener_count.is_not(None), ~is_in_use)
        .limit(_PAYLOAD_BATCH_SIZE)
    )
    if event_ids := transaction.execute(query).scalars().all():
        delete_payloads(transaction, event_ids)
    return len(event_ids)


def delete_unused_templates(ledger: Ledger, current_versions: Collection[str]) -> None:
    """Delete the template versions that are not in `current_versions` and that no delivery with content uses.

    The full search is slow and takes no lock. Only runs that may have changed since are checked again under the lock.
    """

    def find_candidates(transaction: Transaction) -> tuple[list[str], datetime]:
        query = select(templates.c.version).where(templates.c.version.not_in(current_versions))
        old_versions = transaction.execute(query).scalars().all()
        return _filter_unused_templates(transaction, old_versions, select(editions.c.run_id)), transaction.now

    def delete_candidates(transaction: Transaction, versions: list[str], searched_at: datetime) -> None:
        transaction.lock_table(templates)  # a run that is being published may rely on an existing template row
        recent_run_ids = select(runs.c.id).where(runs.c.frozen_at > searched_at - _MAX_PUBLICATION_DURATION)
        versions = _filter_unused_templates(transaction, versions, recent_run_ids)
        versions = _filter_unused_templates(transaction, versions, select(runs.c.id).where(text(OPEN_RUN_SQL)))
        transaction.execute(delete(templates).where(templates.c.version.in_(versions)))

    candidate_versions, searched_at = ledger.read(find_candidates)
    if candidate_versions:
        ledger.write(delete_candidates, candidate_versions, searched_at)


def _filter_unused_templates(transaction: Transaction, versions: Collection[str], run_ids: Select[int]) -> list[str]:
    """Return those of `versions` that no delivery with content uses in the runs that `run_ids` selects."""
    first_id = run_ids.subquery().c[0] * MAX_AUDIENCE_SIZE
    query = (
        select(deliveries.c.id)
        .where(deliveries.c.id >= first_id, deliveries.c.id < first_id + MAX_AUDIENCE_SIZE, _HAS_CONTENT)
        .limit(1)
    )
    return [
        version
        for version in versions
        if not transaction.execute(query.where(deliveries.c.template == version)).first()
    ]


def _advance_stage(transaction: Transaction, run_id: int, stage_column: Column[int], stage: RetentionStage) -> None:
    transaction.execute(update(runs).where(runs.c.id == run_id, stage_column < stage).values({stage_column: stage}))


def _prune_deliveries(ledger: Ledger, run_id: int, stage: RetentionStage, before: datetime) -> Iterator[None]:
    is_pending = _IS_PRUNABLE & _HAS_CONTENT if stage is RetentionStage.CONTENT else _IS_PRUNABLE
    id_range = get_delivery_id_range(run_id)
    first_id = id_range["first"]
    while delivery_ids := ledger.read(_select_delivery_id_batch, is_pending, first_id, id_range["last"]):
        is_in_batch = deliveries.c.id.between(delivery_ids[0], delivery_ids[-1])
        if stage is RetentionStage.CONTENT:
            ledger.write(_clear_delivery_content, is_in_batch)
        else:
            ledger.write(_delete_deliveries, is_in_batch, before)
        first_id = delivery_ids[-1] + 1
        yield


def _select_delivery_id_batch(
    transaction: Transaction, condition: ColumnElement[bool], first_id: int, last_id: int
) -> list[int]:
    query = select(deliveries.c.id).where(deliveries.c.id.between(first_id, last_id), condition)
    return list(transaction.execute(query.order_by(deliveries.c.id).limit(_PRUNE_BATCH_SIZE)).scalars())


def _clear_delivery_content(transaction: Transaction, is_in_batch: ColumnElement[bool]) -> None:
    # Incrementing the version invalidates a replay that was planned while the content existed.
    statement = update(deliveries).where(is_in_batch, _IS_PRUNABLE, _HAS_CONTENT)
    statement = statement.values(fields=None, version=deliveries.c.version + 1)
    invalidate_directory_entries(transaction, transaction.execute(statement.returning(deliveries.c.id)).scalars().all())


def _delete_deliveries(transaction: Transaction, is_in_batch: ColumnElement[bool], before: datetime) -> None:
    _clear_delivery_content(transaction, is_in_batch)
    has_recent_history = exists().where(history.c.delivery_id == deliveries.c.id, history.c.occurred_at >= before)
    statement = delete(deliveries).where(is_in_batch, _IS_PRUNABLE, ~has_recent_history).returning(deliveries.c.id)
    deleted_ids = list(transaction.execute(statement).scalars())
    invalidate_directory_entries(transaction, deleted_ids)
    for table in (evidence, former_addresses):
        transaction.execute(delete(table).where(in_id_list(table.c.delivery_id, "ids")), ids=deleted_ids)
    _delete_history(transaction, in_id_list(history.c.delivery_id, "ids"), ids=deleted_ids)


def _delete_history(transaction: Transaction, condition: ColumnElement[bool], **parameters: object) -> None:
    """Delete history entries, and advance the pruned offset, by which a feed consumer detects that it missed some."""
    statement = delete(history).where(condition).returning(history.c.transaction_id, history.c.position)
    if deleted_offsets := transaction.execute(statement, **parameters).all():
        transaction_id, position = max(map(tuple, deleted_offsets))
        stored_offset = tuple_(identity.c.pruned_writer, identity.c.pruned_position)
        new_offset = tuple_(literal(transaction_id, BigInteger()), literal(position, BigInteger()))
        transaction.execute(
            update(identity)
            .where(stored_offset < new_offset)
            .values(pruned_writer=transaction_id, pruned_position=position)
        )


def _complete_stage(transaction: Transaction, run_id: int, stage: RetentionStage, before: datetime) -> None:
    """Delete the run's own rows for `stage`, and mark the stage as completed if no rows remain."""
    transaction.execute(delete(editions).where(editions.c.run_id == run_id))
    if stage is RetentionStage.HISTORY:
        is_run_entry = history.c.delivery_id.is_(None) & (history.c.run_id == run_id)
        _delete_history(transaction, is_run_entry & (history.c.occurred_at < before))
        has_remaining_rows = exists().where(build_run_deliveries_condition(run_id)) | exists().where(is_run_entry)
        if transaction.execute(select(has_remaining_rows)).scalar():
            return
    _advance_stage(transaction, run_id, runs.c.retention_stage_completed, stage)
