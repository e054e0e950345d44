"""Detects jumps of the ledger's clock, by comparing each scheduler pass with the previous one.

A jump ahead looks like downtime, so it is only recorded. When the clock goes back, either that jump is being undone or
the clock is wrong now. Both cases rewind the cursors, so that each period is examined again when it falls due. If the
clock then returns to where it was, the rewind is undone.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from ledger.admin.scheduler_state import (
    ClockGap,
    get_last_scheduler,
    insert_clock_gap,
    select_clock_gaps,
    upsert_scheduler,
)
from ledger.db.connection import Transaction
from ledger.maintenance.future_records import clamp_future_timers, expedite_future_event_runs
from ledger.runs.cursors import CURSORS_LOCK, ScheduleCursor, select_cursors, update_cursors
from ledger.runs.store import Run
from reports.project import Project
from scheduler.cursors import load_runs_after_watermarks, move_watermark
from scheduler.late_row_checks import reschedule_late_checks
from scheduler.ownership import build_scheduler_record
from scheduler.periods.timeline import Timeline

log = logging.getLogger("reportfan.scheduler")

CLOCK_TOLERANCE = timedelta(minutes=1)  # concurrent transactions commit in another order than they read the clock

_MIN_RECORDED_GAP = timedelta(minutes=10)
_MAX_PASS_INTERVAL = timedelta(hours=26)  # a daily `run --once`, across a change of DST
_GAP_TRUST_DELAY = timedelta(days=7)


def record_scheduler_pass(transaction: Transaction, project: Project) -> None:
    """Record this scheduler and the current time, and repair the ledger if the clock has jumped."""
    transaction.acquire_lock(CURSORS_LOCK)
    previous_pass, now = get_last_scheduler(transaction), transaction.now
    upsert_scheduler(transaction, build_scheduler_record(project, now))
    gap = ClockGap(started_at=previous_pass.seen_at if previous_pass else now, ended_at=now)
    if -CLOCK_TOLERANCE <= gap.length <= _MIN_RECORDED_GAP:
        return
    corrections = match_corrections([*select_clock_gaps(transaction), gap])
    reversed_gap = corrections.get(gap)
    insert_clock_gap(transaction, gap)
    if gap.is_backward:
        log.warning("clock went back", extra={"from": gap.started_at.isoformat(), "to": now.isoformat()})
        _rewind_cursors(transaction, reversed_gap.started_at if reversed_gap else now - _MIN_RECORDED_GAP)
        clamp_future_timers(transaction, project.settings.delivery.lease)
        reschedule_late_checks(transaction, project, reversed_gap.started_at if reversed_gap else now)
        if reversed_gap:
            expedite_future_event_runs(transaction)
    elif reversed_gap:
        _restore_rewound_cursors(transaction, reversed_gap.started_at, corrections)


def match_corrections(gaps: Sequence[ClockGap]) -> dict[ClockGap, ClockGap]:
    """Return, for each of `gaps` that corrects an earlier jump in the other direction, that jump.

    A jump is corrected at most once, and a correction is not itself corrected.
    """
    open_gaps: list[ClockGap] = []
    corrections = {}
    for gap in gaps:
        if reversed_gap := next((open_gap for open_gap in reversed(open_gaps) if _can_reverse(gap, open_gap)), None):
            open_gaps.remove(reversed_gap)
            corrections[gap] = reversed_gap
        else:
            open_gaps.append(gap)
    return corrections


def get_untrusted_duration(transaction: Transaction) -> timedelta:
    """Return how far the clock may be ahead: the sum of its recent long gaps, including one that is still open."""
    now, gaps = transaction.now, select_clock_gaps(transaction)
    if last_pass := get_last_scheduler(transaction):
        gaps.append(ClockGap(started_at=last_pass.seen_at, ended_at=now))
    recent_gaps = (gap for gap in gaps if now - _GAP_TRUST_DELAY < gap.ended_at <= now + CLOCK_TOLERANCE)
    return sum((gap.length for gap in recent_gaps if gap.length > _MAX_PASS_INTERVAL), timedelta())


def rewind_cursor(cursor: ScheduleCursor, trusted_until: datetime, now: datetime) -> ScheduleCursor:
    """Return `cursor` at the first period that could not be read by `trusted_until`, if it has passed that period."""
    timeline = Timeline.from_json(cursor.calendars)
    rewind_to = max(trusted_until - timeline.calendar.settle, min(cursor.first_seen_at, now))
    watermark = timeline.get_next_due_period(rewind_to).start
    if watermark >= cursor.watermark:
        return cursor
    return move_watermark(
        replace(cursor, rewound_from=cursor.rewound_from or cursor.watermark, returned_at=None), watermark
    )


def restore_cursor(
    cursor: ScheduleCursor, rewound_at: datetime, runs: Sequence[Run], early_run_starts: Iterable[datetime]
) -> ScheduleCursor:
    """Return `cursor` where it was at `rewound_at`, just before a wrong clock rewound it.

    It may have been rewound before that, so it stops at `early_run_starts`, the periods that await another read. It
    may also have been behind, so it stops at the first owed period that is not among `runs`, those after its watermark.
    """
    if not cursor.rewound_from:
        return cursor
    timeline = Timeline.from_json(cursor.calendars)
    first_undue_start = timeline.get_next_due_period(rewound_at - timeline.calendar.settle).start
    bounds = sorted((run.start, run.end) for run in runs if run.start and run.end)
    if cursor.first_seen_at <= rewound_at:
        covered_until = max(cursor.watermark, timeline.get_next_due_period(cursor.first_seen_at).start)
    else:  # a clock that was ahead recorded `first_seen_at`
        covered_until = bounds[0][0] if bounds else cursor.watermark
    for start, end in bounds:
        if start <= covered_until < end:
            covered_until = end
    watermark = min(cursor.rewound_from, first_undue_start, covered_until, *early_run_starts)
    return move_watermark(cursor, max(cursor.watermark, watermark))


def _can_reverse(gap: ClockGap, earlier_gap: ClockGap) -> bool:
    """Compare the sizes of two gaps. A forward gap also contains the time between two passes, so it is the longer."""
    if gap.is_backward == earlier_gap.is_backward or gap.length + earlier_gap.length < -CLOCK_TOLERANCE:
        return False
    if earlier_gap.is_backward:
        return gap.length + earlier_gap.length <= max(_MAX_PASS_INTERVAL, -earlier_gap.length)
    if gap.ended_at < earlier_gap.ended_at:
        return gap.ended_at >= earlier_gap.started_at - CLOCK_TOLERANCE
    # A clock that stayed ahead for longer than its error comes back to a time after the gap.
    return gap.length + earlier_gap.length <= _MAX_PASS_INTERVAL < -gap.length


def _rewind_cursors(transaction: Transaction, trusted_until: datetime) -> None:
    cursors = select_cursors(transaction, for_update=True)
    rewound_cursors = {rewind_cursor(cursor, trusted_until, transaction.now) for cursor in cursors}
    update_cursors(transaction, rewound_cursors.difference(cursors))


def _restore_rewound_cursors(
    transaction: Transaction, rewound_at: datetime, corrections: Mapping[ClockGap, ClockGap]
) -> None:
    def was_frozen_early(run: Run) -> bool:
        """Return True if `run` is current, and has a freezing time that a clock showed while it was ahead."""
        return not run.superseded and any(
            run.frozen_at and jump.ended_at <= run.frozen_at <= correction.started_at + _MIN_RECORDED_GAP
            for correction, jump in corrections.items()
            if correction.is_backward
        )

    cursors = [cursor for cursor in select_cursors(transaction, for_update=True) if cursor.rewound_from]
    runs_by_cursor = load_runs_after_watermarks(transaction, cursors)
    restored_cursors = set()
    for cursor in cursors:
        runs = runs_by_cursor[cursor.key]
        early_run_starts = (run.start for run in runs if run.start and was_frozen_early(run))
        restored_cursors.add(restore_cursor(cursor, rewound_at, runs, early_run_starts))
    update_cursors(transaction, restored_cursors.difference(cursors))
