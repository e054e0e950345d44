"""The plan of a revision, and the summaries that commands and pages show."""

from collections.abc import Iterator

from msgspec import Struct

from core.text import format_count
from ledger.runs.store import Run
from operations.plans.manifest import MailKind, PlannedMail
from operations.plans.snapshot_mails import iter_snapshot_mails
from reports.definition import Report
from reports.snapshot.snapshot import Snapshot
from scheduler.expansion.corrections.mail_content import PartDiff
from scheduler.expansion.staging import WithheldStates
from scheduler.periods.selection import PeriodSelection


class RevisionPeriodSummary(Struct, frozen=True, kw_only=True):
    """What a revision does to one tenant's period."""

    tenant: str
    period: str
    edition: int | None = None  # The number of the new edition, if one is needed.
    to_send: int = 0
    changed: int = 0
    never_sent: int = 0
    unchanged: int = 0
    skipped: int = 0
    superseded: int = 0  # Queued or failed mails of the last edition, which will never be sent.
    notes: tuple[str, ...] = ()
    error: str | None = None
    consequences: tuple[str, ...] = ()  # What the revision does besides queueing mail, or keeps its mail waiting.


class RevisionSummary(Struct, frozen=True, kw_only=True):
    """What a revision would do or, once `applied` is true, its result."""

    ledger: str
    report: str
    periods: str
    to_send: int
    runs: tuple[RevisionPeriodSummary, ...]
    applied: bool = False
    newly_queued: int = 0

    @property
    def action_label(self) -> str:
        """What the operator confirms, as an imperative phrase."""
        counts = {
            "correction": sum(run.changed for run in self.runs),
            "first mail": sum(run.never_sent for run in self.runs),
        }
        mails = " and ".join(format_count(count, noun) for noun, count in counts.items() if count)
        return f"Queue {mails}" if mails else "Create the edition, which sends no mail"


class MailDiff(Struct, frozen=True, kw_only=True):
    """How a correction differs from the last mail that its subscriber received."""

    tenant: str
    period: str
    subscriber: str
    address: str
    parts: tuple[PartDiff, ...]


class RevisionStep(Struct, frozen=True, kw_only=True):
    """The plan for one tenant's period."""

    last_edition: Run
    summary: RevisionPeriodSummary
    snapshot: Snapshot | None = None  # The content of the next edition, or None if none is created.
    editions: tuple[Run, ...] = ()  # The period's editions, as they were when they were compared with `snapshot`.
    mail_kinds: dict[str, MailKind] = {}  # By the id of each recipient who gets a mail.
    withheld_states: WithheldStates = {}
    late_row_run_ids: frozenset[int] = frozenset()  # The later runs that had late rows before `snapshot` was read.


class RevisionPlan(Struct, frozen=True, kw_only=True):
    ledger_name: str
    report: Report
    selection: PeriodSelection
    steps: tuple[RevisionStep, ...]

    @property
    def has_changes(self) -> bool:
        return any(step.snapshot for step in self.steps)

    @property
    def summary(self) -> RevisionSummary:
        return RevisionSummary(
            ledger=self.ledger_name,
            report=self.report.id,
            periods=str(self.selection),
            to_send=sum(step.summary.to_send for step in self.steps),
            runs=tuple(step.summary for step in self.steps),
        )

    def iter_mails(self) -> Iterator[PlannedMail]:
        for step in self.steps:
            if step.snapshot:
                recipients = (
                    (subscriber, kind)
                    for subscriber in step.snapshot.iter_recipients()
                    if (kind := step.mail_kinds.get(subscriber.recipient_id))
                )
                yield from iter_snapshot_mails(step.snapshot, step.summary.tenant, step.summary.period, recipients)

    def list_effects(self) -> list[object]:
        summaries = (step.summary for step in self.steps if step.snapshot)
        editions = ((summary.tenant, summary.period, summary.edition, summary.consequences) for summary in summaries)
        return ["revise", self.report.id, *editions]
