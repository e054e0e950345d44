"""Freezing a snapshot into a run's deliveries: staged in short transactions, then published in one.

A transaction costs more than a small run does, so small runs are published in batches.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import count
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

from msgspec import Struct

from core.errors import DataError
from core.recipient_restriction import RecipientRestriction
from core.text import sanitize_text
from ledger.db.connection import Ledger, Transaction
from ledger.db.sql_types import encode_json_text
from ledger.deliveries.queries import insert_former_addresses
from ledger.events.store import EventCancelledError, EventLockedError, lock_uncancelled_events
from ledger.identifiers import MAX_AUDIENCE_SIZE, compute_business_key, compute_search_hash, get_delivery_id_range
from ledger.models import DeliveryState, RunState, UnsentCause
from ledger.queue.send_times import SendTime
from ledger.runs.leases import (
    STAGED_DELIVERY_COLUMNS,
    RunLeaseLostError,
    RunPublication,
    delete_staged_rows,
    insert_staged_rows,
    publish_staged_runs,
    release_lease_with_state,
    require_run_leases,
)
from ledger.runs.restrictions import mark_runs_restricted
from ledger.runs.row_blocks import RowBlock, pack_row_blocks
from ledger.runs.row_checks import record_late_subscribers
from ledger.runs.store import Run
from ledger.subscribers.choices import StoredChoice, record_source_values
from reports.definition import Report
from reports.snapshot.snapshot import CooldownClaim, FrequencyChanges, Snapshot, Subscriber, WithholdingCause
from scheduler.expansion.cooldown import CooldownConflictError, claim_cooldown
from scheduler.expansion.frequencies import FrequencyConflictError, record_frequency_changes
from scheduler.expansion.late_rows import LateRowConflictError, claim_late_rows
from scheduler.expansion.recipient_order import RecipientTally

MAX_BATCH_RUN_COUNT = 250
_MAX_BATCH_ROW_COUNT = 5000
_MAX_BATCH_BYTES = 2 * 1024 * 1024
_MAX_SUBSCRIBER_COUNT = MAX_AUDIENCE_SIZE // 2  # The other half of a run's delivery ids is reserved for copies.
_EVENT_LOCKED_REASON = "A transaction that may cancel its event is still open."
_EVENT_LOCKED_RETRY_DELAY = timedelta(seconds=1)

_get_delivery_fields = itemgetter(STAGED_DELIVERY_COLUMNS.index("fields"))

type _Row = tuple[Any, ...]


class InitialState(NamedTuple):
    """The state in which a delivery is created and, unless it is queued, why it will not be sent."""

    state: DeliveryState
    cause: UnsentCause | None = None
    reason: str | None = None


type InitialStateResolver = Callable[[Subscriber], InitialState]
type WithheldStates = Mapping[str, InitialState]  # By recipient id: the state of a mail that a plan does not send.

_QUEUED = InitialState(DeliveryState.QUEUED)
_SKIPPED_AS_EMPTY = InitialState(
    state=DeliveryState.SKIPPED, cause=UnsentCause.EMPTY, reason="There was nothing to report for this period."
)
_SKIPPED_AS_MISMATCHED = InitialState(
    state=DeliveryState.SKIPPED,
    cause=UnsentCause.OWNER_MISMATCH,
    reason="No row has this subscriber's owner, but some have one that is spelled almost like it.",
)
_SKIPPED_AS_EXCLUDED = InitialState(
    state=DeliveryState.SKIPPED,
    cause=UnsentCause.EXCLUDED,
    reason="The period was replayed for another subscriber only.",
)


class _RowBatch(Struct, frozen=True, kw_only=True):
    """The rows of one run that one transaction inserts."""

    blocks: list[RowBlock]
    delivery_rows: list[_Row]
    content_bytes: int
    is_first: bool
    is_last: bool


class StagedRun(Struct, frozen=True, kw_only=True):
    """A run that is staged except for its final batch, which for most runs is the only one.

    It does not reference the snapshot, so the spool can be closed before the run is published.
    """

    publication: RunPublication
    final_batch: _RowBatch
    pending_row_count: int
    pending_bytes: int  # The edition counts too, because it contains the shared rows.
    event_ids: tuple[int, ...]  # Publishing fails if any of these events has been cancelled.
    late_row_hashes: dict[int, datetime]  # Publishing fails if another period has reported any of these rows.
    conflicting_addresses: list[tuple[int, str]]  # Further addresses for `lookup`, each with its delivery id.
    late_subscriber_counts: Mapping[str, int]  # By earlier period: the subscribers whose mail omits its late rows.
    choice_source_changes: Mapping[StoredChoice, str]
    frequency_changes: FrequencyChanges | None  # Publishing fails if another run has outdated the audience.
    restriction: RecipientRestriction
    cooldown_claim: CooldownClaim | None  # Publishing fails if a nearby period has mail for any of its recipients.

    @property
    def run(self) -> Run:
        return self.publication.run


def build_state_resolver(report: Report, only_subscriber: str | None) -> InitialStateResolver:
    """Return a function that gives the initial state of a subscriber's delivery."""
    skip_empty = report.definition.when_empty == "skip"

    def resolve_state(subscriber: Subscriber) -> InitialState:
        if subscriber.has_owner_mismatch and subscriber.is_empty:
            return _SKIPPED_AS_MISMATCHED
        if subscriber.is_empty and skip_empty:
            return _SKIPPED_AS_EMPTY
        if withholding := subscriber.withholding:
            is_error = withholding.cause is WithholdingCause.CONDITION_ERROR
            state = DeliveryState.FAILED if is_error else DeliveryState.SKIPPED
            return InitialState(state=state, cause=UnsentCause(withholding.cause), reason=withholding.reason)
        if subscriber.address_error:
            reason = sanitize_text(subscriber.address_error)
            return InitialState(state=DeliveryState.REJECTED, cause=UnsentCause.ADDRESS, reason=reason)
        if only_subscriber is not None and subscriber.id != only_subscriber:
            return _SKIPPED_AS_EXCLUDED
        return _QUEUED

    return resolve_state


def wrap_withholding_resolver(
    resolve_state: InitialStateResolver, withheld_states: WithheldStates
) -> InitialStateResolver:
    """Return a resolver that queues no mail for the subscribers in `withheld_states`."""

    def resolve_planned_state(subscriber: Subscriber) -> InitialState:
        state = resolve_state(subscriber)
        return withheld_states.get(subscriber.recipient_id, state) if state is _QUEUED else state

    return resolve_planned_state if withheld_states else resolve_state


def stage_run(
    ledger: Ledger,
    run: Run,
    snapshot: Snapshot,
    resolve_state: InitialStateResolver,
    lease_duration: timedelta,
    *,
    restriction: RecipientRestriction,
    late_check_delay: timedelta | None,
) -> StagedRun:
    """Insert all batches of a leased run but the final one. Raise `RunLeaseLostError` if the lease was lost."""
    state_counts: Counter[DeliveryState] = Counter()
    conflicting_addresses: list[tuple[int, str]] = []
    tally = RecipientTally()
    send_times: list[SendTime] = []
    recipients = _iter_recipients_in_send_order(run, snapshot, tally, state_counts, send_times)
    batches = _iter_row_batches(
        blocks=pack_row_blocks(run.id, snapshot.iter_content_chunks()),
        delivery_rows=_iter_delivery_rows(
            run, snapshot, recipients, resolve_state, state_counts, conflicting_addresses, tally
        ),
    )
    batch = next(batches)
    with ThreadPoolExecutor(1, "stager") as executor:  # The database inserts one batch while the next is built.
        while not batch.is_last:
            pending_insert = executor.submit(ledger.write, _insert_batches, [(run, batch)], lease_duration)
            batch = next(batches)
            pending_insert.result()
    return StagedRun(
        publication=RunPublication(
            run=run,
            edition=snapshot.frozen_edition,
            template_version=snapshot.templates.version,
            template_files=snapshot.templates.files,
            relay=snapshot.relay,
            counts=state_counts,
            row_count=snapshot.row_count,
            read_seconds=snapshot.read_seconds,
            note=snapshot.note,
            mismatched_subscriber_count=len(snapshot.mismatched_subscriber_ids),
            late_check_delay=late_check_delay if state_counts or not run.frequency else None,
            unselected_count=snapshot.unselected_count,
            send_times=send_times,
            extra_delivery_count=tally.extra_delivery_count,
            destination_counts=tally.destination_counts,
        ),
        final_batch=batch,
        pending_row_count=len(batch.delivery_rows),
        pending_bytes=batch.content_bytes + len(snapshot.frozen_edition),
        event_ids=snapshot.event_ids if run.edition == 1 else (),
        late_row_hashes=snapshot.late_row_hashes,
        conflicting_addresses=conflicting_addresses,
        late_subscriber_counts=snapshot.late_subscriber_counts if run.edition == 1 else {},
        choice_source_changes=snapshot.choice_source_changes,
        frequency_changes=snapshot.frequency_changes,
        restriction=restriction,
        cooldown_claim=snapshot.cooldown_claim,
    )


def is_batch_full(staged_runs: Collection[StagedRun]) -> bool:
    """Return True if `staged_runs` reach a limit on what one transaction should publish."""
    row_count = sum(map(attrgetter("pending_row_count"), staged_runs))
    content_bytes = sum(map(attrgetter("pending_bytes"), staged_runs))
    return len(staged_runs) >= MAX_BATCH_RUN_COUNT or _is_at_batch_limit(row_count, content_bytes)


def publish_run_batch(ledger: Ledger, staged_runs: Sequence[StagedRun], lease_duration: timedelta) -> list[Run]:
    """Freeze each run atomically, and return the frozen runs. A run with a conflict is left to be read again."""
    if not staged_runs:
        return []
    try:
        return ledger.write(_publish_runs, staged_runs, lease_duration)
    except (
        RunLeaseLostError,
        CooldownConflictError,
        LateRowConflictError,
        FrequencyConflictError,
        EventCancelledError,
        EventLockedError,
    ) as error:
        is_event_locked = isinstance(error, EventLockedError)
    if len(staged_runs) > 1:
        return [run for staged_run in staged_runs for run in publish_run_batch(ledger, [staged_run], lease_duration)]
    reason, retry_delay = (_EVENT_LOCKED_REASON, _EVENT_LOCKED_RETRY_DELAY) if is_event_locked else (None, timedelta())
    with suppress(RunLeaseLostError):
        ledger.write(release_lease_with_state, staged_runs[0].run, RunState.WAITING, reason, retry_delay)
    return []


def _publish_runs(transaction: Transaction, staged_runs: Sequence[StagedRun], lease_duration: timedelta) -> list[Run]:
    # Cursors are locked before runs, and in the order of their key, as a scheduler locks them.
    for staged_run in sorted(staged_runs, key=attrgetter("run.report", "run.tenant")):
        if changes := staged_run.frequency_changes:
            run = staged_run.run
            record_frequency_changes(transaction, run.report, run.tenant, run.frequency, changes)
    final_batches = [(staged_run.run, staged_run.final_batch) for staged_run in staged_runs]
    _insert_batches(transaction, final_batches, lease_duration)
    insert_former_addresses(
        transaction, [address for staged_run in staged_runs for address in staged_run.conflicting_addresses]
    )
    if event_ids := {event_id for staged_run in staged_runs for event_id in staged_run.event_ids}:
        lock_uncancelled_events(transaction, event_ids)
    for staged_run in staged_runs:
        record_source_values(transaction, staged_run.choice_source_changes)
    if restriction := staged_runs[0].restriction:  # One process staged them all.
        mark_runs_restricted(transaction, [staged_run.run.id for staged_run in staged_runs], restriction)
    frozen_runs = publish_staged_runs(transaction, [staged_run.publication for staged_run in staged_runs])
    # Claim after freezing, so that runs in one batch see each other's late rows. Each claim takes a lock, so a fixed
    # order prevents deadlocks.
    runs_with_late_rows = [staged_run for staged_run in staged_runs if staged_run.late_row_hashes]
    for staged_run in sorted(runs_with_late_rows, key=attrgetter("run.report", "run.tenant")):
        claim_late_rows(transaction, staged_run.run, staged_run.late_row_hashes)
        record_late_subscribers(transaction, staged_run.run, staged_run.late_subscriber_counts)
    runs_with_cooldown = [(staged.run, claim) for staged in staged_runs if (claim := staged.cooldown_claim)]
    for run, claim in sorted(runs_with_cooldown, key=lambda item: (item[0].report, item[0].tenant)):
        claim_cooldown(transaction, run, claim)
    return frozen_runs


def _insert_batches(
    transaction: Transaction, run_batches: Sequence[tuple[Run, _RowBatch]], lease_duration: timedelta
) -> None:
    require_run_leases(transaction, [run for run, _ in run_batches], lease_duration)
    for run, batch in run_batches:
        if batch.is_first and run.fencing_token > 1:  # An earlier lease holder may have staged rows.
            delete_staged_rows(transaction, run.id)
    blocks = [block for _, batch in run_batches for block in batch.blocks]
    delivery_rows = [row for _, batch in run_batches for row in batch.delivery_rows]
    insert_staged_rows(transaction, blocks, delivery_rows)


def _iter_row_batches(*, blocks: Iterator[RowBlock], delivery_rows: Iterator[_Row]) -> Iterator[_RowBatch]:
    """Yield batches with rows of both kinds, until both are exhausted."""
    for batch_index in count():
        batch_blocks, block_bytes = _take_rows(blocks, attrgetter("content"))
        deliveries, delivery_bytes = _take_rows(delivery_rows, _get_delivery_fields)
        may_have_more = _is_at_batch_limit(max(len(batch_blocks), len(deliveries)), max(block_bytes, delivery_bytes))
        yield _RowBatch(
            blocks=batch_blocks,
            delivery_rows=deliveries,
            content_bytes=block_bytes + delivery_bytes,
            is_first=batch_index == 0,
            is_last=not may_have_more,
        )


def _take_rows[T](rows: Iterator[T], get_content: Callable[[T], bytes]) -> tuple[list[T], int]:
    """Consume `rows` up to the batch limits. Return them with the total length of their content."""
    taken_rows, content_bytes = [], 0
    for row in rows:
        taken_rows.append(row)
        content_bytes += len(get_content(row))
        # `_is_at_batch_limit`, inlined because this loop runs once for each delivery.
        if len(taken_rows) >= _MAX_BATCH_ROW_COUNT or content_bytes >= _MAX_BATCH_BYTES:
            break
    return taken_rows, content_bytes


def _is_at_batch_limit(row_count: int, content_bytes: int) -> bool:
    return row_count >= _MAX_BATCH_ROW_COUNT or content_bytes >= _MAX_BATCH_BYTES


def _iter_recipients_in_send_order(
    run: Run,
    snapshot: Snapshot,
    tally: RecipientTally,
    state_counts: Counter[DeliveryState],
    send_times: list[SendTime],
) -> Iterator[Subscriber]:
    """Yield the recipients, and fill in `send_times` from the `state_counts` of the deliveries built for them."""
    first_id = get_delivery_id_range(run.id)["first"]
    for group in snapshot.iter_send_groups():
        start_index = state_counts[DeliveryState.QUEUED]
        yield from tally.iter_recipients(snapshot, group.subscribers)
        if group.send_at and (stop_index := state_counts[DeliveryState.QUEUED]) > start_index:
            send_times.append(
                SendTime(first_id + start_index, first_id + stop_index - 1, group.send_at, group.timezone)
            )


def _iter_delivery_rows(
    run: Run,
    snapshot: Snapshot,
    recipients: Iterator[Subscriber],
    resolve_state: InitialStateResolver,
    state_counts: Counter[DeliveryState],
    conflicting_addresses: list[tuple[int, str]],
    tally: RecipientTally,
) -> Iterator[_Row]:
    """Yield rows for `STAGED_DELIVERY_COLUMNS`, and fill in `state_counts`, `conflicting_addresses` and `tally`.

    Queued deliveries take ascending ids from the start of the run's range, so that they form one queue range. The
    others take descending ids from its end.
    """
    id_range, template_version = get_delivery_id_range(run.id), snapshot.templates.version
    next_queued_id, next_unsent_id = id_range["first"], id_range["last"]
    for subscriber in recipients:
        state, cause, reason = resolve_state(subscriber)
        state_counts[state] += 1
        if subscriber.route:
            tally.count_delivery(subscriber.route, state)
        if state is DeliveryState.QUEUED:
            delivery_id = next_queued_id
            next_queued_id += 1
        else:
            delivery_id = next_unsent_id
            next_unsent_id -= 1
        if next_unsent_id - next_queued_id < _MAX_SUBSCRIBER_COUNT:
            raise DataError(
                f"The audience of {run.report} {run.period}, tenant {run.tenant}, exceeds the limit of "
                f"{_MAX_SUBSCRIBER_COUNT:,} deliveries for one run."
            )
        if subscriber.conflicting_addresses:
            conflicting_addresses.extend((delivery_id, address) for address in subscriber.conflicting_addresses)
        yield (
            delivery_id,
            compute_business_key(run.tenant, subscriber.id, run.period, run.report, run.edition, subscriber.key_field),
            subscriber.id,
            compute_search_hash(subscriber.id),
            subscriber.address,
            compute_search_hash(subscriber.address),
            encode_json_text(subscriber.owners),
            subscriber.fields,
            subscriber.row_count,
            template_version,
            state,
            cause,
            reason,
            subscriber.route,
        )
