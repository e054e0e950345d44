"""The audience of a run whose report has several frequencies.

Each instant of a subscriber's history has one frequency, and they get every period that contains an instant of its own
frequency. So no time is unreported, provided that a span never starts in a period that is already frozen. A switch
therefore takes effect at the start of the new frequency's first open period. If that is within a period of the old
frequency, the subscriber gets that period too.

A scheduler notices switches when it reads a run, and records them in the transaction that publishes it. If there are
many, it records them in batches while it reads.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime

from msgspec import structs

from core.errors import ConcurrentModificationError
from ledger.db.connection import Ledger, Transaction
from ledger.models import RunState
from ledger.runs.cursors import ScheduleCursor, select_cursors, update_cursors
from ledger.runs.store import Run, fetch_runs, select_latest_runs
from ledger.subscribers.frequency_spans import (
    EARLIEST_SPAN_START,
    FrequencySpan,
    fetch_frequency_spans,
    select_run_subscribers,
    start_frequency_span,
)
from reports.models.period import Period
from reports.snapshot.snapshot import FrequencyChanges
from scheduler.frequencies import CUSTOM_FREQUENCY, assign_cursor_frequency

_OPEN_RUN_STATES = (RunState.WAITING, RunState.FAILED, RunState.HELD)
_MAX_OPEN_RUN_COUNT = 200
# Fewer spans wait for the publication, so that concurrent reads cannot keep invalidating each other.
_MAX_PENDING_SPAN_COUNT = 5000


class FrequencyConflictError(ConcurrentModificationError):
    """Another run was frozen after a run had selected its audience, and that selection may now omit a subscriber."""


def has_frequency_in_period(spans: Sequence[FrequencySpan], frequency: str, period: Period) -> bool:
    """Return True if any instant of `period` lies in a span of `frequency`. `spans` are in ascending order."""
    span_end = period.end
    for span in reversed(spans):
        if span.frequency == frequency and max(span.since, period.start) < span_end:
            return True
        span_end = min(span_end, span.since)
    return False


def get_first_open_start(cursor: ScheduleCursor, latest_runs: Sequence[Run]) -> datetime:
    """Return the time from which a scheduler has yet to freeze every period of `cursor`."""
    open_starts, closed_until = [], EARLIEST_SPAN_START
    for run in latest_runs:
        assert run.start and run.end
        if run.edition == 1 and not run.frozen_at and run.state in _OPEN_RUN_STATES:
            open_starts.append(run.start)
        else:
            closed_until = max(closed_until, run.end)
    later_starts = (start for start in open_starts if start >= closed_until)
    return min([max(cursor.watermark, closed_until), *later_starts])


class FrequencyAudience:
    """Selects the audience of one read.

    Only a scheduler's first read of a period `records_switches`. A plan must not, because each of its snapshots would
    invalidate the next; it selects by the recorded spans, and adds those who have the frequency today.
    """

    def __init__(
        self,
        ledger: Ledger,
        report_id: str,
        tenant_id: str,
        period: Period,
        frequency: str,
        *,
        is_correction: bool,
        records_switches: bool,
    ) -> None:
        self._ledger, self._report_id, self._tenant_id = ledger, report_id, tenant_id
        self._period, self._frequency = period, frequency
        self._is_correction, self._records_switches = is_correction, records_switches
        self._cursors = _index_cursors(ledger.read(select_cursors, report_id, [tenant_id]))
        self._former_frequency = _find_former_frequency(self._cursors.values())
        self._span_version = self._cursors[frequency].span_version if frequency in self._cursors else 0
        self._switch_times: dict[str, datetime] = {}
        self._new_spans: defaultdict[tuple[datetime, str], list[str]] = defaultdict(list)

    @property
    def run_frequencies(self) -> frozenset[str]:
        """The values of `Run.frequency` that the earlier runs of this frequency have."""
        cursor = self._cursors.get(self._frequency)
        return cursor.run_frequencies if cursor else frozenset([self._frequency])

    @property
    def changes(self) -> FrequencyChanges | None:
        """What `record_frequency_changes` needs. A correction has none: no subscriber's coverage depends on it."""
        if self._is_correction:
            return None
        return FrequencyChanges(span_version=self._span_version, new_spans=dict(self._new_spans))

    def select_subscribers(self, frequencies: Sequence[tuple[str, str | None]]) -> list[bool]:
        """Return whether each subscriber is in the audience, given their id and today's frequency.

        Raise `FrequencyConflictError` if the selection is already outdated.
        """
        if sum(map(len, self._new_spans.values())) >= _MAX_PENDING_SPAN_COUNT:
            self._flush_spans()
        subscriber_ids = [subscriber_id for subscriber_id, _ in frequencies]
        spans_by_id = self._ledger.read(
            fetch_frequency_spans, self._report_id, self._tenant_id, min(subscriber_ids), max(subscriber_ids)
        )
        earlier_ids = self._ledger.read(self._select_earlier_audience, subscriber_ids) if self._is_correction else ()
        return [
            subscriber_id in earlier_ids
            or self._is_selected(subscriber_id, frequency or CUSTOM_FREQUENCY, spans_by_id.get(subscriber_id, []))
            for subscriber_id, frequency in frequencies
        ]

    def _flush_spans(self) -> None:
        """Record the pending spans, except for switches back to the former frequency.

        The `span_version` of that frequency must not change before the publication, because a value other than zero
        means that every earlier subscriber is recorded. Its keys stay pending, so that the publication increments it.
        """
        retained_spans = {
            (since, frequency): [] if since == EARLIEST_SPAN_START else subscriber_ids
            for (since, frequency), subscriber_ids in self._new_spans.items()
            if frequency == self._former_frequency
        }
        flushed_spans = {key: ids for key, ids in self._new_spans.items() if not retained_spans.get(key)}
        self._span_version = self._ledger.write(
            record_frequency_changes,
            self._report_id,
            self._tenant_id,
            self._frequency,
            FrequencyChanges(span_version=self._span_version, new_spans=flushed_spans),
            unversioned_frequency=self._former_frequency,
        )
        self._new_spans = defaultdict(list, retained_spans)

    def _is_selected(self, subscriber_id: str, frequency: str, spans: list[FrequencySpan]) -> bool:
        if not spans:
            spans = self._add_span(subscriber_id, spans, EARLIEST_SPAN_START, self._former_frequency or frequency)
        if self._records_switches:
            if spans[-1].frequency != frequency and (since := self._get_switch_time(frequency)):
                spans = self._add_span(subscriber_id, spans, since, frequency)
        elif frequency == self._frequency and not self._is_correction:
            return True
        return has_frequency_in_period(spans, self._frequency, self._period)

    def _add_span(
        self, subscriber_id: str, spans: list[FrequencySpan], since: datetime, frequency: str
    ) -> list[FrequencySpan]:
        if self._records_switches:
            self._new_spans[since, frequency].append(subscriber_id)
        return _start_span(spans, FrequencySpan(since, frequency))

    def _get_switch_time(self, frequency: str) -> datetime | None:
        """Return None if `frequency` gets no more runs, which a scheduler with newer project files has decided."""
        cursor = self._cursors.get(frequency)
        if not cursor or cursor.retired_at:
            return None
        if frequency not in self._switch_times:
            self._switch_times[frequency] = self._ledger.read(_load_first_open_start, cursor)
        return self._switch_times[frequency]

    def _select_earlier_audience(self, transaction: Transaction, subscriber_ids: Collection[str]) -> set[str]:
        editions = fetch_runs(
            transaction, report=self._report_id, tenants=[self._tenant_id], periods=[self._period.label]
        )
        return select_run_subscribers(transaction, [run.id for run in editions if run.frozen_at], subscriber_ids)


def predict_selection(
    transaction: Transaction,
    cursor: ScheduleCursor,
    period: Period,
    subscriber_id: str,
    frequency: str | None,
    *,
    default: bool = True,
) -> bool:
    """Return whether `period` of `cursor` is for a subscriber, if a scheduler finds that they have `frequency`.

    With None, only the recorded spans decide, and the result for a subscriber who has none is `default`.
    """
    if not cursor.frequency:
        return True
    spans = fetch_frequency_spans(transaction, cursor.report, cursor.tenant, subscriber_id, subscriber_id).get(
        subscriber_id, []
    )
    if frequency and not (spans and spans[-1].frequency == frequency):
        cursors = _index_cursors(select_cursors(transaction, cursor.report, [cursor.tenant]))
        spans = spans or [FrequencySpan(EARLIEST_SPAN_START, _find_former_frequency(cursors.values()) or frequency)]
        if frequency in cursors:
            since = _load_first_open_start(transaction, cursors[frequency])
            spans = _start_span(spans, FrequencySpan(since, frequency))
    return has_frequency_in_period(spans, cursor.frequency, period) if spans else default


def record_frequency_changes(
    transaction: Transaction,
    report_id: str,
    tenant_id: str,
    run_frequency: str,
    changes: FrequencyChanges,
    *,
    unversioned_frequency: str | None = None,
) -> int:
    """Record the spans that a read found, and return the new `span_version` of `run_frequency`.

    Raise `FrequencyConflictError` if the read's audience is outdated. Call it also in the transaction that publishes
    the run: locking the cursors serializes the tenant's publications. The version of each frequency that gains spans is
    incremented, except that of `unversioned_frequency`.
    """
    cursors = _index_cursors(select_cursors(transaction, report_id, [tenant_id], for_update=True))
    has_new_subscribers = run_frequency in cursors and cursors[run_frequency].span_version != changes.span_version
    if has_new_subscribers or any(
        since != EARLIEST_SPAN_START and _load_first_open_start(transaction, cursors[frequency]) > since
        for since, frequency in changes.new_spans
    ):
        raise FrequencyConflictError(
            f"A subscriber of {report_id}, tenant {tenant_id}, changed frequency while a period was being read."
        )
    for (since, frequency), subscriber_ids in sorted(changes.new_spans.items()):
        if subscriber_ids:
            start_frequency_span(transaction, report_id, tenant_id, subscriber_ids, FrequencySpan(since, frequency))
    changed_frequencies = cursors.keys() & {key[1] for key in changes.new_spans if key[1] != unversioned_frequency}
    changed_cursors = [cursors[frequency] for frequency in changed_frequencies]
    update_cursors(
        transaction, [structs.replace(cursor, span_version=cursor.span_version + 1) for cursor in changed_cursors]
    )
    return changes.span_version + (run_frequency in changed_frequencies)


def _start_span(spans: Iterable[FrequencySpan], new_span: FrequencySpan) -> list[FrequencySpan]:
    return [*(span for span in spans if span.since < new_span.since), new_span]


def _index_cursors(cursors: Iterable[ScheduleCursor]) -> Mapping[str, ScheduleCursor]:
    return {cursor.frequency: cursor for cursor in map(assign_cursor_frequency, cursors)}


def _find_former_frequency(cursors: Collection[ScheduleCursor]) -> str | None:
    """Return the frequency that all subscribers had before the report offered several, until they are recorded."""
    return next((cursor.frequency for cursor in cursors if cursor.is_original and not cursor.span_version), None)


def _load_first_open_start(transaction: Transaction, cursor: ScheduleCursor) -> datetime:
    latest_runs = select_latest_runs(
        transaction, cursor.report, cursor.tenant, _MAX_OPEN_RUN_COUNT, frequencies=cursor.run_frequencies
    )
    return get_first_open_start(cursor, latest_runs)
