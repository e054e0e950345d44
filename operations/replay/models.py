"""The immutable values that make up a replay plan.

A plan contains every write that applying it makes: the snapshot or blocked state of each run to expand, and the
transition of each delivery to requeue. Applying it reads no source.
"""

from collections.abc import Iterator

from msgspec import Struct

from ledger.deliveries.queries import Delivery
from ledger.deliveries.transitions import StateTransition
from ledger.events.store import StoredEvent
from ledger.models import DeliveryState
from ledger.runs.store import Run
from operations.plans.manifest import MailKind, PlannedMail, build_frozen_mail
from operations.plans.snapshot_mails import iter_snapshot_mails
from operations.replay.requeue_rules import ReplayOptions
from reports.definition import Report
from reports.models.period import Period
from reports.snapshot.snapshot import Snapshot
from scheduler.expansion.reader import BlockedRead, ReadResult
from scheduler.expansion.staging import WithheldStates, build_state_resolver
from scheduler.periods.selection import PeriodSelection
from scheduler.tenant_directory import TenantDirectory


class ReplayTarget(Struct, frozen=True, kw_only=True):
    """One tenant's period that a replay selects, with the runs that the ledger has for it."""

    tenant_id: str
    period: Period
    frequency: str = ""  # That of the period's cursor.
    editions: tuple[Run, ...] = ()
    is_scheduled: bool = False  # A scheduler has yet to reach the period, and will then send it to everybody.
    # The next two are set only if there are no editions.
    overlapping_run: Run | None = None  # A run of another calendar that covers part of the period.
    missed_event: StoredEvent | None = None  # The event to create the run from, for an event report.


class PlannedExpansion(Struct, frozen=True, kw_only=True):
    """A run to lease, and then to freeze or to record as blocked."""

    run: Run | None  # None if the run must be created first.
    read_result: ReadResult


class PlannedRequeue(Struct, frozen=True, kw_only=True):
    """An unsent delivery of a frozen run, with the transition that queues it again."""

    delivery: Delivery
    transition: StateTransition


class AddressChange(Struct, frozen=True, kw_only=True):
    subscriber: str
    old: str
    new: str

    def __str__(self) -> str:
        return f"Subscriber {self.subscriber} now has the address {self.new}, not {self.old}."


class ReplayPeriodSummary(Struct, frozen=True, kw_only=True):
    """What a replay does to one tenant's period."""

    tenant: str
    period: str
    to_send: int = 0
    already_sent: int = 0
    queued: int = 0  # Queued before the replay, except for waiting mail that the replay releases.
    unknown: int = 0
    skipped: int = 0  # Unsent and not queued by the replay, unless an earlier edition has the subscriber's mail.
    notes: tuple[str, ...] = ()
    error: str | None = None
    unknown_keys: tuple[str, ...] = ()
    address_changes: tuple[AddressChange, ...] = ()
    consequences: tuple[str, ...] = ()  # What happens later because of the replay, or keeps its mail waiting.
    deferred: bool = False  # The run cannot be frozen now, and is recorded so that it is sent later.
    stopped: bool = False  # The run is held, cancelled or waiting for data, so its unsent mail stays unsent.


class ReplayStep(Struct, frozen=True, kw_only=True):
    """The writes that a replay makes for one target, and their summary."""

    target: ReplayTarget
    summary: ReplayPeriodSummary
    expansion: PlannedExpansion | None = None
    requeues: tuple[PlannedRequeue, ...] = ()
    releases: tuple[Delivery, ...] = ()  # Queued mail that no longer waits for its subscriber's hour, in order of id.
    new_senders: dict[int, str] = {}  # By run id: the corrected `from` for the unsent mail of a frozen run.
    withheld_states: WithheldStates = {}  # For the suppressed subscribers of the snapshot.
    omits_rejected: bool = False  # Some mail is left unsent only because `include_rejected` is False.
    omits_cancelled: bool = False  # A run or some mail is left unsent because `include_cancelled` is False.

    @property
    def snapshot(self) -> Snapshot | None:
        """The snapshot that the step freezes, if any."""
        read_result = self.expansion.read_result if self.expansion else None
        return read_result if isinstance(read_result, Snapshot) else None

    @property
    def has_changes(self) -> bool:
        return bool(self.expansion or self.requeues or self.releases or self.new_senders)

    def iter_requeued_mails(self) -> Iterator[PlannedMail]:
        runs = {run.id: run for run in self.target.editions}
        for requeue in self.requeues:
            delivery, transition = requeue.delivery, requeue.transition
            yield build_frozen_mail(
                runs[delivery.run_id], delivery, address=transition.address, template=transition.template
            )
        for delivery in self.releases:
            yield build_frozen_mail(runs[delivery.run_id], delivery)

    def get_effects(self) -> object:
        """Return what the step does besides queueing mail, for the plan's fingerprint."""
        read_result = self.expansion.read_result if self.expansion else None
        blocked_state = read_result.state if isinstance(read_result, BlockedRead) else None
        summary = self.summary
        return summary.tenant, summary.period, blocked_state, summary.consequences, sorted(self.new_senders.items())


class ReplayPlan(Struct, frozen=True, kw_only=True):
    report: Report
    selection: PeriodSelection
    options: ReplayOptions
    tenant_directory: TenantDirectory
    has_history: bool  # False if the ledger has no run of the report, which suggests a wrong `ledger` setting.
    steps: tuple[ReplayStep, ...]
    not_ended_count: int  # Periods left out because they have not ended, or events because they are not due.
    joined_later_count: int  # Periods left out because they were due before their tenant was first seen.
    tenant_errors: tuple[str, ...]  # Why some tenants have no calendar.

    @property
    def to_send_count(self) -> int:
        return sum(step.summary.to_send for step in self.steps)

    @property
    def has_changes(self) -> bool:
        return any(step.has_changes for step in self.steps)

    def iter_mails(self) -> Iterator[PlannedMail]:
        resolve_state = build_state_resolver(self.report, self.options.subscriber)
        for step in self.steps:
            yield from step.iter_requeued_mails()
            if snapshot := step.snapshot:
                recipients = (
                    (subscriber, MailKind.FIRST)
                    for subscriber in snapshot.iter_recipients(self.options.subscriber)
                    if resolve_state(subscriber).state is DeliveryState.QUEUED
                    and subscriber.recipient_id not in step.withheld_states
                )
                yield from iter_snapshot_mails(snapshot, step.target.tenant_id, step.target.period.label, recipients)

    def list_effects(self) -> list[object]:
        return [
            "replay",
            self.report.id,
            self.options,
            *(step.get_effects() for step in self.steps if step.has_changes),
        ]
