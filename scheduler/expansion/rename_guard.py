"""Holds the run of a report or tenant that may have been renamed without `reportfan rename`.

A new id that replaces a removed one is suspect, but that alone holds nothing. A run is held only if sending it would
do harm under that reading: it would mail somebody who unsubscribed under the old id, repeat a period, or
leave a gap or an overlap after the old id's periods.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from itertools import batched, islice, product
from shlex import quote
from typing import Self

from ledger.admin.known_ids import KnownId, is_distinct_schedule
from ledger.admin.scheduler_state import ClockGap, select_clock_gaps
from ledger.db.connection import Ledger, Transaction
from ledger.evidence.suppressions import Recipient, find_suppressed
from ledger.models import IdKind
from ledger.runs.cursors import select_cursors
from ledger.runs.predecessors import (
    RENAME_HOLD_PREFIX,
    Schedule,
    select_schedules_that_mailed,
    select_suppressing_schedules,
    select_tenants_by_address,
)
from reports.definition import Report
from reports.models.period import Period
from reports.project import Project
from reports.snapshot.snapshot import Snapshot
from scheduler.cursors import join_timelines, load_runs_near_watermarks
from scheduler.frequencies import is_same_frequency
from scheduler.known_ids import load_current_ids, may_be_renamed
from scheduler.periods.timeline import Timeline
from scheduler.tenant_directory import TenantDirectory

_ADDRESS_SAMPLE_SIZE = 50
_RECIPIENT_BATCH_SIZE = 1000
# Tenants come and go all the time, so only a new tenant's first periods are compared. This covers a quarter.
_TENANT_COMPARISON_WINDOW = timedelta(days=100)


class _IdHistory:
    """The known ids of one kind."""

    def __init__(self, records: Mapping[str, KnownId]) -> None:
        self.records = records
        self._absent_records = [record for record in records.values() if record.absent_since]
        self._predecessors_by_time: dict[datetime, frozenset[str]] = {}  # ids that appear together share an entry

    def find_predecessors(self, current_id: str) -> frozenset[str]:
        """Return the removed ids that `current_id` may have replaced."""
        record = self.records.get(current_id)
        if not record or record.absent_since:
            return frozenset()
        if record.first_seen_at not in self._predecessors_by_time:
            self._predecessors_by_time[record.first_seen_at] = frozenset(
                old_record.id for old_record in self._absent_records if may_be_renamed(old_record, record)
            )
        return self._predecessors_by_time[record.first_seen_at]


class RenameGuard:
    """A view of the known ids. It queries the ledger only for a report or tenant that may have replaced another."""

    def __init__(
        self, reports: Mapping[str, KnownId], tenants: Mapping[str, KnownId], clock_gaps: Iterable[ClockGap] = ()
    ) -> None:
        self._reports = _IdHistory(reports)
        self._tenants = _IdHistory(tenants)
        self._backward_gaps = [gap for gap in clock_gaps if gap.is_backward]

    @classmethod
    def load(cls, transaction: Transaction, project: Project, directory: TenantDirectory) -> Self:
        return cls(
            reports=load_current_ids(transaction, IdKind.REPORT, project, directory),
            tenants=load_current_ids(transaction, IdKind.TENANT, project, directory),
            clock_gaps=select_clock_gaps(transaction),
        )

    def get_hold_reason(
        self, ledger: Ledger, report: Report, tenant_id: str, period: Period, snapshot: Snapshot
    ) -> str | None:
        """Return why `snapshot` must not be sent until an operator has said whether an id was renamed, or None."""
        schedule = Schedule(report.id, tenant_id)
        predecessors = self._list_predecessors(ledger, schedule, period, snapshot)
        if not predecessors or ledger.read(is_distinct_schedule, *schedule):
            return None
        if senders := ledger.read(select_schedules_that_mailed, predecessors, period.label, snapshot.event_ids):
            return _format_hold_reason(min(senders), schedule, period, "has already sent this period")
        if not report.definition.event and (
            mismatched := ledger.read(_find_mismatched_predecessor, predecessors, schedule, period)
        ):
            return _format_hold_reason(mismatched, schedule, period, "has periods that this one does not continue")
        suppressing = ledger.read(select_suppressing_schedules, {predecessor.tenant for predecessor in predecessors})
        for predecessor in predecessors:
            has_entries = predecessor in suppressing or (
                predecessor.tenant != tenant_id and Schedule("", predecessor.tenant) in suppressing
            )
            if has_entries and _has_lost_suppression(ledger, report, predecessor, schedule, snapshot):
                harm = "has an unsubscribe or a suppression for somebody in this audience"
                return _format_hold_reason(predecessor, schedule, period, harm)
        return None

    def _list_predecessors(
        self, ledger: Ledger, schedule: Schedule, period: Period, snapshot: Snapshot
    ) -> list[Schedule]:
        """Return the pairs that `schedule` may continue. A removed tenant counts only if it had the same recipients."""
        report_ids = self._reports.find_predecessors(schedule.report)
        tenant_ids: frozenset[str] = frozenset()
        tenant_record = self._tenants.records.get(schedule.tenant)
        is_new_tenant = tenant_record and period.start < self._get_comparison_end(tenant_record)
        if is_new_tenant and (removed_tenant_ids := self._tenants.find_predecessors(schedule.tenant)):
            step = max(1, snapshot.subscriber_count // _ADDRESS_SAMPLE_SIZE)
            addresses = {subscriber.address for subscriber in islice(snapshot.iter_subscribers(), 0, None, step)}
            tenant_ids = removed_tenant_ids & ledger.read(select_tenants_by_address, addresses - {""})
        pairs = product([schedule.report, *sorted(report_ids)], [schedule.tenant, *sorted(tenant_ids)])
        return [Schedule(*pair) for pair in pairs if pair != schedule]

    def _get_comparison_end(self, tenant_record: KnownId) -> datetime:
        """Return when a tenant stops counting as new. A clock that was behind may have recorded `first_seen_at`."""
        seen_at = tenant_record.first_seen_at
        clock_errors = (-gap.length for gap in self._backward_gaps if gap.ended_at <= seen_at < gap.started_at)
        return seen_at + max(clock_errors, default=timedelta()) + _TENANT_COMPARISON_WINDOW


def _find_mismatched_predecessor(
    transaction: Transaction, predecessors: Iterable[Schedule], schedule: Schedule, period: Period
) -> Schedule | None:
    """Return a predecessor that is still owed periods, and would not have had `period` after a change of calendar."""
    new_cursors = [
        cursor
        for cursor in select_cursors(transaction, schedule.report, [schedule.tenant])
        if not cursor.frequency
        or Timeline.from_json(cursor.calendars).get_period_at(period.start).label == period.label
    ]
    for new_cursor, predecessor in product(new_cursors, predecessors):
        for old_cursor in select_cursors(transaction, predecessor.report, [predecessor.tenant]):
            if not is_same_frequency(old_cursor, new_cursor):
                continue
            old_runs = load_runs_near_watermarks(transaction, [old_cursor])[old_cursor.key]
            timeline = join_timelines(old_cursor, old_runs, new_cursor)
            if old_cursor.next_due and not timeline.has_period(period.label, period.start, period.end):
                return predecessor
    return None


def _has_lost_suppression(
    ledger: Ledger, report: Report, predecessor: Schedule, schedule: Schedule, snapshot: Snapshot
) -> bool:
    """Return True if a subscriber of `snapshot` is suppressed under `predecessor` but not under `schedule`."""
    for subscribers in batched(snapshot.iter_recipients(), _RECIPIENT_BATCH_SIZE, strict=False):
        old_recipients, new_recipients = (
            [
                Recipient(
                    tenant=tenant_id,
                    report=report_id,
                    subscriber=subscriber.id,
                    address=subscriber.address,
                    mandatory=report.ignores_opt_outs(subscriber.route),
                    route=subscriber.route,
                )
                for subscriber in subscribers
            ]
            for report_id, tenant_id in (predecessor, schedule)
        )
        old_matches = ledger.read(find_suppressed, old_recipients)
        if old_matches and old_matches.keys() - ledger.read(find_suppressed, new_recipients).keys():
            return True
    return False


def _format_hold_reason(predecessor: Schedule, schedule: Schedule, period: Period, harm: str) -> str:
    kind = IdKind.REPORT if predecessor.report != schedule.report else IdKind.TENANT
    old_id, new_id = getattr(predecessor, kind), getattr(schedule, kind)
    tenant_option = f" --tenant {quote(new_id)}" if kind is IdKind.TENANT else ""
    return (
        f"{RENAME_HOLD_PREFIX}{kind}: {old_id}, which was removed, {harm}. "
        f"If so, run `reportfan rename {kind} {quote(old_id)} {quote(new_id)}`. If {new_id} really is a new {kind}, "
        f"run `reportfan release {quote(schedule.report)} --period {quote(period.label)}{tenant_option}`."
    )
