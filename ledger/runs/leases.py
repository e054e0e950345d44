"""The lease under which one process reads a run's data, stages it, and publishes it atomically.

Every write first checks the run's fencing token. Acquiring or ending a lease increments the token, so a reader that has
lost its lease can write nothing more. Its staged rows are invisible, because the run is not frozen, and the next reader
deletes them.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct
from sqlalchemy import BigInteger, Integer, bindparam, delete, insert, literal, select, update

from core.errors import ConcurrentModificationError
from core.text import format_truncated_list, sanitize_text
from ledger.db.connection import Transaction
from ledger.db.sql_types import UtcDateTime, build_batch_subquery, in_id_list, insert_or_ignore
from ledger.identifiers import get_delivery_id_range
from ledger.models import STORED_DELIVERY_STATES, DeliveryState, RunState
from ledger.queue.ranges import enqueue_deliveries, schedule_deliveries
from ledger.queue.send_times import SendTime, insert_send_times
from ledger.runs.destination_counts import insert_destination_counts
from ledger.runs.row_blocks import RowBlock, insert_row_blocks
from ledger.runs.store import RUN_COLUMNS, Run, build_run_from_row, insert_run_history, lock_runs, update_run
from ledger.subscribers.directory import enqueue_runs_for_indexing
from ledger.tables import deliveries, editions, history, row_chunks, runs, templates

UNREAD_RUN_STATES = (RunState.FAILED, RunState.MISSED)

STAGED_DELIVERY_COLUMNS = (
    *("id", "key", "subscriber", "subscriber_hash", "address", "address_hash"),
    *("owners", "fields", "row_count", "template", "state", "cause", "reason", "route"),
)


class RunLeaseLostError(ConcurrentModificationError):
    """Another process has leased the run, or an operator has cancelled it."""


class RunPublication(Struct, frozen=True):
    """What is stored when a staged run is frozen."""

    run: Run
    edition: bytes
    template_version: str
    template_files: dict[str, str]
    relay: str
    counts: Counter[DeliveryState]
    row_count: int
    read_seconds: float
    note: str | None
    mismatched_subscriber_count: int = 0
    late_check_delay: timedelta | None = None  # None if the run is never checked for late rows
    unselected_count: int = 0
    send_times: Sequence[SendTime] = ()  # in ascending order; they cover the last of the queued deliveries
    extra_delivery_count: int = 0  # see `Run`
    destination_counts: Mapping[str, Counter[DeliveryState]] = {}  # by route; `counts` includes them


_HAS_ENDED = runs.c.end.is_(None) | (runs.c.end <= bindparam("now"))  # false only after the clock has gone back
_IS_READABLE = runs.c.next_read_at.is_not(None) & (runs.c.next_read_at <= bindparam("now")) & _HAS_ENDED
_SELECT_FIRST_READABLE = select(runs.c.id).where(_IS_READABLE).limit(1)
_NEXT_RUNS = (
    select(runs.c.id)
    .where(_IS_READABLE)
    .where((runs.c.report + "").in_(bindparam("reports")))  # `+ ""` disables the indexes on a report's whole history
    .where((runs.c.failure_count == 0) | bindparam("include_failed"))
    .order_by(runs.c.priority, runs.c.next_read_at)
    .limit(bindparam("max_count"))
    .with_for_update(skip_locked=True)
    .cte("next_runs")
    .prefix_with("MATERIALIZED")
)
_LEASE_RUNS = (
    update(runs)
    .values(fencing_token=runs.c.fencing_token + 1, next_read_at=bindparam("expires_at"))
    .returning(*RUN_COLUMNS)
)
_LEASE_NEXT_RUNS = _LEASE_RUNS.where(runs.c.id.in_(select(_NEXT_RUNS.c.id)))
_LEASE_RUNS_BY_ID = _LEASE_RUNS.where(in_id_list(runs.c.id, "ids")).values(
    version=runs.c.version + 1, state=RunState.WAITING, reason=None
)


def has_waiting_runs(transaction: Transaction) -> bool:
    return transaction.execute(_SELECT_FIRST_READABLE, now=transaction.now).first() is not None


def lease_next_runs(
    transaction: Transaction, reports: Collection[str], lease: timedelta, limit: int = 1, *, include_failed: bool
) -> list[Run]:
    """Lease and return up to `limit` runs that are waiting to be read, most urgent first.

    Runs with an earlier failed read are considered only if `include_failed` is True.
    """
    leased_runs = transaction.fetch_all(
        build_run_from_row,
        _LEASE_NEXT_RUNS,
        now=transaction.now,
        expires_at=transaction.now + lease,
        reports=list(reports),
        include_failed=include_failed,
        max_count=limit,
    )
    return sorted(leased_runs, key=lambda run: (run.priority, run.due, run.id))


def lease_runs(
    transaction: Transaction, requested_runs: Collection[Run], lease: timedelta, action_id: int, **values: object
) -> dict[int, Run]:
    """Lease unread runs for an operator, even if a scheduler is reading them, and set the columns in `values`.

    Return the leased runs by id. A run is skipped if, since the caller read it, it has been frozen or has changed to a
    state outside `UNREAD_RUN_STATES`.
    """
    current_runs = lock_runs(transaction, (run.id for run in requested_runs))
    run_ids = [
        run.id
        for run in requested_runs
        if not current_runs[run.id].frozen_at and current_runs[run.id].state in (run.state, *UNREAD_RUN_STATES)
    ]
    leased_runs = transaction.fetch_all(
        build_run_from_row, _LEASE_RUNS_BY_ID, ids=run_ids, expires_at=transaction.now + lease, **values
    )
    insert_run_history(transaction, leased_runs, action_id)
    return {run.id: run for run in leased_runs}


_LEASES = build_batch_subquery("leases", id=BigInteger(), fencing_token=Integer())
_RENEW_LEASES = (
    update(runs)
    .where(runs.c.id == _LEASES.c.id, runs.c.fencing_token == _LEASES.c.fencing_token)
    .values(next_read_at=bindparam("expires_at"))
    .returning(runs.c.id)
)


def renew_run_leases(transaction: Transaction, leased_runs: Collection[Run], lease: timedelta) -> int:
    """Renew the leases that have not been lost, and return their count."""
    return len(_renew_leases(transaction, leased_runs, lease))


def require_run_leases(transaction: Transaction, leased_runs: Collection[Run], lease: timedelta) -> None:
    """Lock the runs and renew their leases. Raise `RunLeaseLostError` if any lease has been lost."""
    renewed_ids = _renew_leases(transaction, leased_runs, lease)
    if len(renewed_ids) < len(leased_runs):
        lost_ids = {str(run.id) for run in leased_runs if run.id not in renewed_ids}
        raise RunLeaseLostError(
            f"The lease on run {format_truncated_list(lost_ids)} was lost to another reader or to a cancellation."
        )


def _renew_leases(transaction: Transaction, leased_runs: Collection[Run], lease: timedelta) -> Sequence[int]:
    leases = sorted((run.id, run.fencing_token) for run in leased_runs)
    return transaction.execute(_RENEW_LEASES, leases=leases, expires_at=transaction.now + lease).scalars().all()


def release_lease_with_state(
    transaction: Transaction, run: Run, state: RunState, reason: str | None, retry_delay: timedelta | None
) -> None:
    """End the lease and leave `run` unfrozen in `state`. Raise `RunLeaseLostError` if the lease has been lost.

    The run is read again after `retry_delay` or, if that is None, only at an operator's request.
    """
    require_run_leases(transaction, [run], timedelta())
    reason = reason and sanitize_text(reason)
    values: dict[str, Any] = {
        "fencing_token": run.fencing_token + 1,
        "next_read_at": None if retry_delay is None else transaction.now + retry_delay,
        "failure_count": run.failure_count + (state is RunState.FAILED),
    }
    if (state, reason) == (run.state, run.reason):  # a repeated result adds no history entry
        transaction.execute(update(runs).where(runs.c.id == run.id).values(values))
    else:
        update_run(transaction, run.id, state=state, reason=reason, **values)


_RELEASES = build_batch_subquery("releases", id=BigInteger(), fencing_token=Integer(), next_read_at=UtcDateTime())
_RELEASE_LEASES = (
    update(runs)
    .where(runs.c.id == _RELEASES.c.id, runs.c.fencing_token == _RELEASES.c.fencing_token)
    .values(fencing_token=runs.c.fencing_token + 1, next_read_at=_RELEASES.c.next_read_at)
)


def release_run_leases(transaction: Transaction, leased_runs: Collection[Run]) -> None:
    """End the leases that have not been lost. No failure is counted, and each run keeps its position in read order."""
    releases = sorted((run.id, run.fencing_token, min(run.due, transaction.now)) for run in leased_runs)
    transaction.execute(_RELEASE_LEASES, releases=releases)


def delete_staged_rows(transaction: Transaction, run_id: int) -> None:
    """Delete the rows that an earlier reader staged for a run that the caller has locked."""
    id_range = get_delivery_id_range(run_id)
    transaction.execute(delete(deliveries).where(deliveries.c.id.between(id_range["first"], id_range["last"])))
    transaction.execute(delete(row_chunks).where(row_chunks.c.run_id == run_id))


def insert_staged_rows(
    transaction: Transaction, blocks: Sequence[RowBlock], delivery_rows: Sequence[tuple[object, ...]]
) -> None:
    """Insert `blocks`, and tuples of `STAGED_DELIVERY_COLUMNS`. Call `require_run_leases` first."""
    insert_row_blocks(transaction, blocks)
    if delivery_rows:
        transaction.bulk_insert(deliveries, STAGED_DELIVERY_COLUMNS, delivery_rows)


_INSERT_TEMPLATE = insert_or_ignore(templates)


def insert_template_version(transaction: Transaction, version: str, files: dict[str, str]) -> None:
    transaction.execute(_INSERT_TEMPLATE, version=version, files=files)


def publish_staged_runs(transaction: Transaction, publications: Sequence[RunPublication]) -> list[Run]:
    """Freeze staged runs, queue their deliveries, and return the runs. Call `require_run_leases` first."""
    files_by_version = {publication.template_version: publication.template_files for publication in publications}
    for version, files in files_by_version.items():
        insert_template_version(transaction, version, files)
    edition_rows = ((publication.run.id, publication.edition) for publication in publications)
    transaction.bulk_insert(editions, ("run_id", "content"), edition_rows)
    _insert_unsent_history(transaction, publications)
    insert_destination_counts(
        transaction,
        {
            (publication.run.id, route): counts
            for publication in publications
            for route, counts in publication.destination_counts.items()
        },
    )
    frozen_runs = _freeze_runs(transaction, publications)
    insert_run_history(transaction, frozen_runs)
    enqueue_runs_for_indexing(transaction, (run.id for run in frozen_runs if run.audience))
    enqueue_deliveries(transaction, zip(frozen_runs, map(_get_ready_ids, publications), strict=True))
    send_times = [
        (run, send_time)
        for run, publication in zip(frozen_runs, publications, strict=True)
        for send_time in publication.send_times
    ]
    insert_send_times(transaction, [send_time for _, send_time in send_times])
    schedule_deliveries(transaction, send_times)
    return frozen_runs


def _get_queued_ids(publication: RunPublication) -> range:
    """Return the ids of the queued deliveries. Staging assigns them the run's lowest ids."""
    first_id = get_delivery_id_range(publication.run.id)["first"]
    return range(first_id, first_id + publication.counts[DeliveryState.QUEUED])


def _get_ready_ids(publication: RunPublication) -> range:
    """Return the ids of the queued deliveries that have no send time."""
    queued_ids = _get_queued_ids(publication)
    return range(queued_ids.start, publication.send_times[0].first_id) if publication.send_times else queued_ids


_UNSENT_RANGES = build_batch_subquery("unsent_ranges", run_id=BigInteger(), first=BigInteger(), last=BigInteger())
_INSERT_UNSENT_HISTORY = insert(history).from_select(
    ["occurred_at", "run_id", "delivery_id", "version", "state", "reason"],
    select(
        bindparam("now", type_=UtcDateTime()),
        _UNSENT_RANGES.c.run_id,
        deliveries.c.id,
        literal(0),
        deliveries.c.state,
        deliveries.c.reason,
    ).join_from(_UNSENT_RANGES, deliveries, deliveries.c.id.between(_UNSENT_RANGES.c.first, _UNSENT_RANGES.c.last)),
)


def _insert_unsent_history(transaction: Transaction, publications: Sequence[RunPublication]) -> None:
    """Insert the first history entry of each delivery that was staged in a state other than `queued`."""
    unsent_ranges = [
        (publication.run.id, _get_queued_ids(publication).stop, get_delivery_id_range(publication.run.id)["last"])
        for publication in publications
        if publication.counts.total() > publication.counts[DeliveryState.QUEUED]
    ]
    if unsent_ranges:
        transaction.execute(_INSERT_UNSENT_HISTORY, now=transaction.now, unsent_ranges=unsent_ranges)


_FROZEN_COLUMNS = (
    *("id", "state", "reason", "relay", "done_at", "read_seconds", "row_count", "audience"),
    *("mismatched_subscriber_count", "late_check_at", "unselected_count", "last_send_at"),
    *("extra_delivery_count", "has_destinations"),
    *STORED_DELIVERY_STATES,
)
_FROZEN_VALUES = build_batch_subquery("frozen_values", **{name: runs.c[name].type for name in _FROZEN_COLUMNS})
_FREEZE_RUNS = (
    update(runs)
    .where(runs.c.id == _FROZEN_VALUES.c.id)
    .values({column.name: column for column in _FROZEN_VALUES.c if column.name != "id"})
    .values(
        version=runs.c.version + 1,
        fencing_token=runs.c.fencing_token + 1,
        next_read_at=None,
        frozen_at=bindparam("now"),
    )
    .returning(*RUN_COLUMNS)
)


def _freeze_runs(transaction: Transaction, publications: Sequence[RunPublication]) -> list[Run]:
    """Mark the runs as frozen, and return them in the order of `publications`."""
    rows = [_build_frozen_row(publication, transaction.now) for publication in publications]
    frozen_runs = transaction.fetch_all(build_run_from_row, _FREEZE_RUNS, frozen_values=rows, now=transaction.now)
    runs_by_id = {run.id: run for run in frozen_runs}
    return [runs_by_id[publication.run.id] for publication in publications]


def _build_frozen_row(publication: RunPublication, now: datetime) -> tuple[object, ...]:
    """Return the values of `_FROZEN_COLUMNS`."""
    counts = publication.counts
    has_queued_deliveries = counts[DeliveryState.QUEUED] > 0
    return (
        publication.run.id,
        RunState.SENDING if has_queued_deliveries else RunState.DONE,
        publication.note and sanitize_text(publication.note),
        publication.relay,
        None if has_queued_deliveries else now,
        publication.read_seconds,
        publication.row_count,
        counts.total(),
        publication.mismatched_subscriber_count,
        now + publication.late_check_delay if publication.late_check_delay else None,
        publication.unselected_count,
        publication.send_times[-1].send_at if publication.send_times else None,
        publication.extra_delivery_count,
        bool(publication.destination_counts),
        *(counts[state] for state in STORED_DELIVERY_STATES),
    )
