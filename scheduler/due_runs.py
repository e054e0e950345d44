"""Creates a run for each due period, in the transaction that advances its cursor."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date, datetime, timedelta

from ledger.db.connection import Ledger, Transaction
from ledger.deliveries.queries import Delivery, list_run_deliveries
from ledger.deliveries.transitions import StateTransition
from ledger.deliveries.waiting import queue_at_send_times
from ledger.models import DeliveryState, Priority, RunState, UnsentCause
from ledger.runs.cancellation import insert_next_edition
from ledger.runs.cursors import ScheduleCursor, has_due_cursors, lock_due_cursors, update_cursors
from ledger.runs.snapshots import fetch_frozen_editions
from ledger.runs.store import NewRun, Run, insert_runs, lock_runs, update_run
from reports.definition import Report, ReportDefinition
from reports.models.edition import Edition
from reports.models.period import Period
from reports.snapshot.audience.schedules import build_schedule_reader
from scheduler.cursors import advance_cursor, load_runs_after_watermarks, load_runs_near_watermarks
from scheduler.frequencies import skip_period_label
from scheduler.periods.send_times import get_send_time
from scheduler.periods.timeline import Timeline

_MIN_CATCH_UP = timedelta(seconds=10)  # even a running scheduler takes a moment to notice a due period
_MAX_PERIODS_PER_BATCH = 50  # for each cursor; catching up after a long downtime takes several transactions


def create_due_runs(ledger: Ledger, reports: Mapping[str, Report]) -> int:
    """Create the due runs of `reports`, and return their count.

    Any number of schedulers may call this concurrently. When nothing is due, it costs one index lookup.
    """
    run_count = 0
    while ledger.read(has_due_cursors, reports):
        batch_run_count = ledger.write(_create_run_batch, reports)
        if batch_run_count is None:
            break
        run_count += batch_run_count
    return run_count


def build_period_run(
    cursor: ScheduleCursor, period: Period, state: RunState, reason: str | None, priority: Priority
) -> NewRun:
    """Return the first edition of `period` for the cursor's report and tenant."""
    return NewRun(
        report=cursor.report,
        tenant=cursor.tenant,
        period=period.label,
        edition=1,
        start=period.start,
        end=period.end,
        start_date=period.start_date.isoformat(),
        end_date=period.end_date.isoformat(),
        due=period.due,
        timezone=Timeline.from_json(cursor.calendars).calendar.timezone,
        state=state,
        reason=reason,
        priority=priority,
        frequency=cursor.frequency,
    )


def is_period_scheduled(cursor: ScheduleCursor, period: Period, definition: ReportDefinition, now: datetime) -> bool:
    """Return True if a scheduler has yet to reach `period`, and would send it if it did so at `now`."""
    if not cursor.is_period_pending(period.start):
        return False
    scheduled_run = _build_scheduled_run(cursor, Timeline.from_json(cursor.calendars), period, definition, now)
    return scheduled_run.state is not RunState.MISSED


def get_calendar_period(run: Run) -> Period:
    """Return the period that is stored in `run`, which must not be an event's run."""
    assert run.start and run.end and run.start_date and run.end_date
    return Period(
        label=run.period,
        start=run.start,
        end=run.end,
        start_date=date.fromisoformat(run.start_date),
        end_date=date.fromisoformat(run.end_date),
        due=run.due,
    )


def _create_run_batch(transaction: Transaction, reports: Mapping[str, Report]) -> int | None:
    """Advance a batch of due cursors. Return the count of new runs, or None if no due cursor could be locked."""
    due_cursors = lock_due_cursors(transaction, reports)
    if not due_cursors:
        return None
    existing_runs = load_runs_after_watermarks(transaction, due_cursors, include_other_frequencies=True)

    new_runs: dict[tuple[str, str, str], NewRun] = {}  # by report, tenant and label
    advanced_cursors = []
    for cursor in due_cursors:
        timeline = Timeline.from_json(cursor.calendars)
        watermark, definition = cursor.watermark, reports[cursor.report].definition
        own_runs = [run for run in existing_runs[cursor.key] if run.frequency in cursor.run_frequencies]
        other_labels = {run.period for run in existing_runs[cursor.key] if run.frequency not in cursor.run_frequencies}
        for _ in range(_MAX_PERIODS_PER_BATCH):
            period = timeline.get_period_at(watermark)
            if period.start != watermark:  # the zone's rules have changed since the last period was computed
                timeline = _restart_calendar(transaction, cursor, timeline, watermark)
                period = timeline.get_period_at(watermark)
            if cursor.is_retired_by(watermark) or timeline.get_earliest_read_time(period) > transaction.now:
                break
            if period.label in other_labels or (cursor.report, cursor.tenant, period.label) in new_runs:
                timeline = skip_period_label(timeline, period)
                continue
            scheduled_run = _build_scheduled_run(cursor, timeline, period, definition, transaction.now)
            if editions := _find_existing_editions(period, own_runs):
                if scheduled_run.state is not RunState.MISSED:  # A missed period is sent only by a replay.
                    _extend_to_all_subscribers(transaction, editions[0], definition)
                if cursor.rewound_from and period.end <= cursor.rewound_from:
                    _read_again(transaction, editions[-1], scheduled_run)
                watermark = get_calendar_period(editions[0]).end
            else:
                new_runs[cursor.report, cursor.tenant, period.label] = scheduled_run
                watermark = period.end
        advanced_cursors.append(advance_cursor(cursor, timeline, watermark))
    insert_runs(transaction, new_runs.values())
    update_cursors(transaction, advanced_cursors)
    return len(new_runs)


def _restart_calendar(
    transaction: Transaction, cursor: ScheduleCursor, timeline: Timeline, watermark: datetime
) -> Timeline:
    """Return `timeline` with a new version of the same calendar, so that a period starts exactly at `watermark`."""
    runs = load_runs_near_watermarks(transaction, [cursor])[cursor.key]
    labels = [run.period for run in runs if run.end and run.end <= watermark]
    return timeline.switch_calendar(timeline.calendar, watermark, labels)


def _find_existing_editions(period: Period, runs: Sequence[Run]) -> list[Run]:
    """Return the runs that `period` already has, from a replay, a rename or a clock that was ahead, in order."""
    editions = (run for run in runs if run.period == period.label and run.end and run.end > period.start)
    return sorted(editions, key=lambda run: run.edition)


def _read_again(transaction: Transaction, last_edition: Run, scheduled_run: NewRun) -> None:
    """Schedule another read of a period whose run was created while the clock may have been ahead."""
    run = lock_runs(transaction, [last_edition.id])[last_edition.id]
    if run.state in (RunState.CANCELLED, RunState.HELD) or run.retention_stage_started:
        return
    if run.frozen_at:
        if next_edition := insert_next_edition(transaction, run, action_id=None):
            update_run(
                transaction, next_edition.id, is_reread=True, due=scheduled_run.due, priority=scheduled_run.priority
            )
    elif run.state is not RunState.MISSED or scheduled_run.state is RunState.WAITING:
        update_run(
            transaction,
            run.id,
            state=RunState.WAITING,
            reason=None,
            priority=scheduled_run.priority,
            next_read_at=transaction.now,
            fencing_token=run.fencing_token + 1,
        )


def _extend_to_all_subscribers(transaction: Transaction, run: Run, definition: ReportDefinition) -> None:
    """Remove a replay's restriction to one subscriber, so that the others get the period's mail at their hour."""
    if run.only_subscriber is None:
        return
    run = lock_runs(transaction, [run.id])[run.id]
    update_run(transaction, run.id, only_subscriber=None, fencing_token=run.fencing_token + 1)
    if run.frozen_at and not run.superseded and run.state is not RunState.CANCELLED:
        skipped_deliveries = list_run_deliveries(transaction, run.id, [DeliveryState.SKIPPED])
        excluded_deliveries = [delivery for delivery in skipped_deliveries if delivery.cause is UnsentCause.EXCLUDED]
        transitions = [
            StateTransition(
                delivery_id=delivery.id,
                expected_state=delivery.state,
                state=DeliveryState.QUEUED,
                reason="The period fell due.",
            )
            for delivery in excluded_deliveries
        ]
        send_times_by_id = dict(_iter_send_times(transaction, run, definition, excluded_deliveries))
        queue_at_send_times(transaction, run, transitions, send_times_by_id)


def _iter_send_times(
    transaction: Transaction, run: Run, definition: ReportDefinition, deliveries: Sequence[Delivery]
) -> Iterator[tuple[int, tuple[datetime, str]]]:
    """Yield the id, and the send time and zone, of each of `deliveries` that waits for its subscriber's hour."""
    if not (frozen_edition := fetch_frozen_editions(transaction, [run.id]).get(run.id)):
        return
    read_schedule = build_schedule_reader(Edition.from_bytes(frozen_edition), definition)
    for delivery in deliveries:
        schedule = read_schedule(delivery.fields) if delivery.fields else None
        if schedule and (send_at := get_send_time(schedule, run.frequency or definition.every, run.due)):
            yield delivery.id, (send_at, schedule.timezone)


def _build_scheduled_run(
    cursor: ScheduleCursor, timeline: Timeline, period: Period, definition: ReportDefinition, now: datetime
) -> NewRun:
    """Return a run that is missed, late or on time, depending on how long ago `period` was due."""
    read_time = timeline.get_earliest_read_time(period)
    if cursor.returned_at and cursor.returned_at > read_time + definition.deadline:
        reason = "Its report or tenant was absent from the project until after the `deadline`."
        return build_period_run(cursor, period, RunState.MISSED, reason, Priority.LATE)
    if now - read_time > max(definition.catch_up, _MIN_CATCH_UP):
        reason = "No scheduler ran in time: it fell due longer ago than the report's `catch_up`."
        return build_period_run(cursor, period, RunState.MISSED, reason, Priority.LATE)
    is_next_period_due = timeline.get_earliest_read_time(timeline.get_period_at(period.end)) <= now
    is_late = is_next_period_due or now > period.due + definition.deadline
    return build_period_run(cursor, period, RunState.WAITING, None, Priority.LATE if is_late else Priority.ON_TIME)
