"""The status of one tenant's period. The calendar, runs, progress, overview, commands and API all show this one."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta
from enum import StrEnum

from msgspec import Struct

from ledger.db.connection import Transaction
from ledger.deliveries.queries import select_runs_for_periods
from ledger.models import ACCEPTED_DELIVERY_STATES, DeliveryState, RunState
from ledger.queue.pauses import select_pauses
from ledger.runs.status_facts import select_deadline_starts, select_runs_with_omissions
from ledger.runs.store import Run
from operations.monitoring.reconciliation import get_report_deadline
from reports.project import Project

type PeriodKey = tuple[str, str, str]  # report, tenant and period


class PeriodStatus(StrEnum):
    """What has become of a period, across all of its editions."""

    DONE = "done"
    DONE_LATE = "done_late"
    NOTHING_TO_SEND = "nothing_to_send"
    DONE_WITH_REJECTIONS = "refused"
    ROWS_MISSING = "rows_missing"
    CORRECTION_CANCELLED = "correction_cancelled"
    PARTLY_SENT = "partly_sent"
    IN_PROGRESS = "under_way"
    PAUSED = "paused"
    LATE = "late"
    HELD = "held"
    PARTLY_FAILED = "partly_failed"
    UNDELIVERED = "undelivered"
    FAILED = "failed"
    MISSED = "missed"
    NO_RUN = "no_run"
    CANCELLED = "cancelled"
    WITHHELD = "withheld"
    UNSCHEDULED = "unscheduled"  # due before the report started for this tenant, or after it ended
    UPCOMING = "upcoming"

    @property
    def label(self) -> str:
        return _LABELS[self]


_LABELS = {
    PeriodStatus.DONE: "Done",
    PeriodStatus.DONE_LATE: "Done late",
    PeriodStatus.NOTHING_TO_SEND: "Nothing to send",
    PeriodStatus.DONE_WITH_REJECTIONS: "Some addresses refused",
    PeriodStatus.ROWS_MISSING: "Done, with rows missing",
    PeriodStatus.CORRECTION_CANCELLED: "Sent, correction cancelled",
    PeriodStatus.PARTLY_SENT: "Sent to some only",
    PeriodStatus.IN_PROGRESS: "Under way",
    PeriodStatus.PAUSED: "Paused",
    PeriodStatus.LATE: "Past its deadline",
    PeriodStatus.HELD: "Held for a person",
    PeriodStatus.PARTLY_FAILED: "Partly failed or unknown",
    PeriodStatus.UNDELIVERED: "Mostly refused",
    PeriodStatus.FAILED: "Could not be read",
    PeriodStatus.MISSED: "Missed",
    PeriodStatus.NO_RUN: "Overdue with no run",
    PeriodStatus.CANCELLED: "Cancelled",
    PeriodStatus.WITHHELD: "Left out, none sent",
    PeriodStatus.UNSCHEDULED: "Not scheduled then",
    PeriodStatus.UPCOMING: "Not due yet",
}
_STATUS_BY_STOPPED_STATE = {
    RunState.HELD: PeriodStatus.HELD,
    RunState.FAILED: PeriodStatus.FAILED,
    RunState.MISSED: PeriodStatus.MISSED,
}


class PeriodFacts(Struct, frozen=True, kw_only=True):
    """Everything that decides a period's status."""

    editions: Sequence[Run] = ()  # in ascending order
    due: datetime
    deadline: timedelta
    deadline_start: datetime | None  # None while no deadline applies
    is_owed: bool = True  # the schedule covers the period; this matters only while it has no run
    is_paused: bool = False
    has_omissions: bool = False  # a subscriber who has no mail was cancelled or left out


def derive_period_status(facts: PeriodFacts, now: datetime) -> PeriodStatus:
    """Return the status that `facts` have at `now`. A problem takes precedence over progress, and both over success."""
    is_overdue = facts.deadline_start is not None and now > facts.deadline_start + facts.deadline
    if not facts.editions:
        if facts.due > now:
            return PeriodStatus.UPCOMING
        if not facts.is_owed:
            return PeriodStatus.UNSCHEDULED
        return PeriodStatus.NO_RUN if is_overdue else PeriodStatus.IN_PROGRESS
    state = facts.editions[-1].state
    is_active = state in (RunState.WAITING, RunState.SENDING)
    if state in _STATUS_BY_STOPPED_STATE:
        return _STATUS_BY_STOPPED_STATE[state]
    if is_active and facts.is_paused:
        return PeriodStatus.PAUSED
    if _count_deliveries(facts.editions, DeliveryState.FAILED, DeliveryState.UNKNOWN):
        return PeriodStatus.PARTLY_FAILED
    # A cancelled or superseded edition can still have queued mail, whose intent was committed.
    if is_active or _count_deliveries(facts.editions, DeliveryState.QUEUED):
        return PeriodStatus.LATE if is_overdue else PeriodStatus.IN_PROGRESS
    return _derive_final_status(facts)


def _derive_final_status(facts: PeriodFacts) -> PeriodStatus:
    """Return the status of a period whose deliveries all have a known result."""
    *earlier_editions, latest = facts.editions
    is_cancelled = latest.state is RunState.CANCELLED
    if not _count_deliveries(facts.editions, *ACCEPTED_DELIVERY_STATES):
        if is_cancelled or latest.counts.get(DeliveryState.CANCELLED):
            return PeriodStatus.CANCELLED
        if facts.has_omissions:
            return PeriodStatus.WITHHELD
    elif facts.has_omissions:
        return PeriodStatus.PARTLY_SENT

    received_count = _count_deliveries(facts.editions, DeliveryState.SENT, DeliveryState.DELIVERED)
    # A later edition may have replaced each bounced mail of an earlier one.
    unreplaced_count = _count_deliveries(earlier_editions, DeliveryState.BOUNCED) - _count_deliveries(
        [latest], *ACCEPTED_DELIVERY_STATES
    )
    if lost_count := _count_deliveries([latest], DeliveryState.REJECTED, DeliveryState.BOUNCED) + max(
        unreplaced_count, 0
    ):
        return PeriodStatus.UNDELIVERED if lost_count > received_count else PeriodStatus.DONE_WITH_REJECTIONS
    if earlier_editions and (latest.counts.get(DeliveryState.CANCELLED) or not latest.frozen_at):
        return PeriodStatus.CORRECTION_CANCELLED
    if latest.late_subscriber_count or latest.mismatched_subscriber_count:
        return PeriodStatus.ROWS_MISSING
    if not received_count:
        return PeriodStatus.NOTHING_TO_SEND
    done_at, last_send_at = facts.editions[0].done_at, facts.editions[0].last_send_at
    is_late = done_at is not None and done_at > (last_send_at or facts.due) + facts.deadline
    return PeriodStatus.DONE_LATE if is_late else PeriodStatus.DONE


def _count_deliveries(editions: Iterable[Run], *states: DeliveryState) -> int:
    return sum(run.counts.get(state, 0) for run in editions for state in states)


def get_period_key(run: Run) -> PeriodKey:
    return run.report, run.tenant, run.period


def load_period_facts(
    transaction: Transaction, project: Project, runs: Collection[Run]
) -> dict[PeriodKey, PeriodFacts]:
    """Return the facts of each period of which `runs` has an edition."""
    editions_by_period = _load_editions(transaction, runs)
    deadline_starts = select_deadline_starts(transaction, [editions[-1] for editions in editions_by_period.values()])
    last_frozen_runs = [
        last_frozen_run
        for editions in editions_by_period.values()
        if (last_frozen_run := next((run for run in reversed(editions) if run.frozen_at), None))
    ]
    omitting_ids = select_runs_with_omissions(transaction, last_frozen_runs)
    pauses_by_tenant = defaultdict(list)
    for pause in select_pauses(transaction):
        pauses_by_tenant[pause.tenant].append(pause)
    return {
        (report, tenant, period): PeriodFacts(
            editions=editions,
            due=editions[0].due,
            deadline=get_report_deadline(project, report),
            deadline_start=deadline_starts.get(editions[-1].id),
            is_paused=any(
                pause.matches_run(report, tenant, period) for pause in pauses_by_tenant[""] + pauses_by_tenant[tenant]
            ),
            has_omissions=any(run.id in omitting_ids for run in editions),
        )
        for (report, tenant, period), editions in editions_by_period.items()
    }


def _load_editions(transaction: Transaction, runs: Collection[Run]) -> dict[PeriodKey, list[Run]]:
    """Return every edition of the periods of `runs`, in ascending order."""
    editions_by_period: dict[PeriodKey, dict[int, Run]] = {get_period_key(run): {run.edition: run} for run in runs}
    revised_tenants = defaultdict(set)
    for run in runs:
        if run.superseded or run.edition > 1:
            revised_tenants[run.report, run.period].add(run.tenant)
    for (report, period), tenants in revised_tenants.items():
        for run in select_runs_for_periods(transaction, report, tenants, [period]):
            editions_by_period[get_period_key(run)][run.edition] = run
    return {key: [editions[number] for number in sorted(editions)] for key, editions in editions_by_period.items()}
