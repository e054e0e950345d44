"""Planning what a replay does to one tenant's period. Nothing is written."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from itertools import batched

from msgspec import Struct, structs

from core.errors import DataError, ProjectError
from core.text import format_count
from ledger.db.connection import Ledger, Transaction
from ledger.deliveries.copies import has_later_copy
from ledger.deliveries.queries import Delivery, count_repeated_acceptances, list_run_deliveries
from ledger.deliveries.waiting import slice_covered_ids
from ledger.evidence.suppressions import Recipient, find_suppressed
from ledger.models import ACCEPTED_DELIVERY_STATES, DeliveryState, RunState, UnsentCause
from ledger.queue.pauses import select_pauses
from ledger.queue.send_times import select_pending_send_times
from ledger.runs.restrictions import can_discard_test_run
from ledger.runs.store import Run
from operations.evidence.suppressions import match_suppressions, match_tenant_suppressions
from operations.plans.consequences import SUPPRESSED_BLOCKER, describe_blocker, describe_frozen_data, describe_pauses
from operations.plans.snapshot_mails import build_suppressed_state
from operations.replay.models import (
    AddressChange,
    PlannedExpansion,
    PlannedRequeue,
    ReplayPeriodSummary,
    ReplayStep,
    ReplayTarget,
)
from operations.replay.requeue_rules import (
    REPLAYABLE_STATES,
    ReplayOptions,
    build_requeue_transition,
    can_replay_expand_run,
    get_requeue_blocker,
    is_requeue_candidate,
)
from reports.definition import Report
from reports.snapshot.audience.conditions import count_withholdings, describe_withholdings
from reports.snapshot.snapshot import CooldownClaim, Snapshot, Subscriber
from reports.tenants import Tenant
from scheduler.expansion.reader import BlockedRead, RunReader
from scheduler.expansion.recipient_matching import match_recipients
from scheduler.expansion.staging import InitialState, build_state_resolver
from scheduler.frozen_senders import find_outdated_senders

_SUPPRESSION_BATCH_SIZE = 2000
_EARLIER_EDITION_CAUSES = (UnsentCause.UNCHANGED, UnsentCause.INCOMPLETE)
_REFUSED_BLOCKER = "the relay refused this same address, and the replay does not include refused addresses"
_CANCELLED_NOTE = "The run was cancelled. Only a replay that includes what was cancelled sends the rest."
_DISCARD_NOTE = "What was frozen under a test setting is deleted, and the period is read again."
_TEST_RUN_NOTE = "It was frozen under a test setting, so none of it is queued. `reportfan revise` reads it again."
_BLOCKED_RUN_CONSEQUENCES = {
    RunState.WAITING: "The run will wait for its data. A scheduler then sends it to everybody, without asking.",
    RunState.FAILED: (
        "The run will be recorded as failed. A scheduler retries it, and sends it to the whole audience, without "
        "asking, as soon as it can be read."
    ),
    RunState.HELD: "The run will be held. Releasing it sends it to the whole audience.",
}
_REOPENED_CONSEQUENCE = "The cancellation of the run is undone."
_SCHEDULED_CONSEQUENCE = (
    "The period is still scheduled, so a scheduler sends it to the other subscribers when it is due."
)
_EXCLUDED_CONSEQUENCE = "The other subscribers' data is frozen too. They get nothing until a replay includes them."


class PeriodPlanner(Struct, frozen=True, kw_only=True):
    """The inputs from which the step for one target is planned."""

    reader: RunReader
    report: Report
    tenant: Tenant
    options: ReplayOptions
    target: ReplayTarget
    planned_late_row_hashes: Collection[int]  # The late rows that the tenant's earlier steps report.
    planned_claims: Collection[CooldownClaim] = ()  # Whom those steps mail, if the report has a `cooldown`.

    def plan_step(self) -> ReplayStep:
        """Return the step. If it freezes a snapshot, its summary has no counts until `add_audience_counts`."""
        if self.target.editions:
            return self._discount_corrections(reduce(_merge_steps, map(self._plan_edition, self.target.editions)))
        if overlapping_run := self.target.overlapping_run:
            return self._build_step(f"It overlaps the run for {overlapping_run.period}, so it is left alone.")
        return self._plan_expansion(None)

    def _discount_corrections(self, step: ReplayStep) -> ReplayStep:
        """Count a recipient who was sent several editions as one mail that is already sent."""
        if len(self.target.editions) == 1:
            return step
        run_ids = [run.id for run in self.target.editions]
        repeat_count = self.reader.ledger.read(count_repeated_acceptances, run_ids, self.options.subscriber)
        summary = structs.replace(step.summary, already_sent=max(0, step.summary.already_sent - repeat_count))
        return structs.replace(step, summary=summary)

    def _plan_edition(self, run: Run) -> ReplayStep:
        if can_discard_test_run(run, self.reader.project.settings.mail.restriction):
            step = self._plan_expansion(run)
            return _merge_steps(self._build_step(_DISCARD_NOTE), step) if step.expansion else step
        if run.frozen_at:
            return _merge_steps(
                self.plan_frozen_run(run, self._list_relevant_deliveries(run)), self._plan_releases(run)
            )
        if run.edition == 1 and can_replay_expand_run(run, self.options):
            return self._plan_expansion(run)
        note = f"The run is {run.state}, so it is left alone. {run.reason or ''}".strip()
        step = self._build_step(note, is_stopped=not run.superseded)
        is_expandable = (
            run.edition == 1 and not run.superseded and can_replay_expand_run(run, self._build_options_with_cancelled())
        )
        return structs.replace(step, omits_cancelled=is_expandable)

    def _build_options_with_cancelled(self) -> ReplayOptions:
        return structs.replace(self.options, include_cancelled=True)

    def _plan_expansion(self, run: Run | None) -> ReplayStep:
        read_result = self.reader.read_period(
            self.report,
            self.tenant,
            self.target.period,
            is_released=run is not None and run.released,
            extra_reported_hashes=self.planned_late_row_hashes,
            planned_claims=self.planned_claims,
            frequency=run.frequency if run else self.target.frequency,
        )
        only_subscriber = self.options.subscriber
        snapshot = read_result.held_snapshot if isinstance(read_result, BlockedRead) else read_result
        if only_subscriber is not None and snapshot and not snapshot.find_subscriber(only_subscriber):
            return self._build_step()
        expansion = PlannedExpansion(run=run, read_result=read_result)
        if isinstance(read_result, Snapshot):
            if only_subscriber is None or read_result.subscriber_count == 1:
                return self._build_step(expansion=expansion)
            return self._build_step(
                expansion=expansion,
                consequence=_SCHEDULED_CONSEQUENCE if self.target.is_scheduled else _EXCLUDED_CONSEQUENCE,
            )

        # A blocked run is recorded, for a scheduler to finish. But a scheduler sends to the whole audience, so a
        # replay for one subscriber either freezes the run itself or does not change it.
        recorded_expansion = expansion if only_subscriber is None else None
        consequence = _BLOCKED_RUN_CONSEQUENCES.get(read_result.state) if recorded_expansion else None
        if read_result.state is RunState.FAILED:
            step = self._build_step(error=read_result.reason, expansion=recorded_expansion, consequence=consequence)
        else:
            step = self._build_step(
                read_result.reason, expansion=recorded_expansion, consequence=consequence, is_stopped=True
            )
        return structs.replace(step, summary=structs.replace(step.summary, deferred=consequence is not None))

    def plan_frozen_run(self, run: Run, deliveries: Sequence[Delivery]) -> ReplayStep:
        """Return the step that queues those of `deliveries` that may be sent again, and no other delivery of `run`."""
        step = ReplayStep(target=self.target, summary=self._summarize_frozen_run(run, deliveries))
        if self._is_test_run(run, deliveries):
            return step if run.superseded else _merge_steps(step, self._build_step(_TEST_RUN_NOTE, is_stopped=True))
        if not (run.superseded or self.options.include_cancelled):
            step = structs.replace(step, omits_cancelled=self._has_cancelled_candidate(run, deliveries))
        if run.state is RunState.CANCELLED and not self.options.include_cancelled:
            return step if run.superseded else _merge_steps(step, self._build_step(_CANCELLED_NOTE, is_stopped=True))
        if not run.superseded and (candidates := self._list_requeue_candidates(deliveries, self.options)):
            step = _merge_steps(step, self._plan_requeues(run, candidates))
        if step.requeues:
            consequence = _REOPENED_CONSEQUENCE if run.state is RunState.CANCELLED else None
            step = _merge_steps(step, self._build_step(describe_frozen_data(run), consequence=consequence))
        if (step.requeues or step.summary.queued) and not self.tenant.error:
            step = _merge_steps(step, self._plan_sender_correction(run))
        return step

    def _plan_releases(self, run: Run) -> ReplayStep:
        """Return the step that sends the waiting mail of `run` at once. Its counts adjust those of the frozen run."""
        may_wait = run.last_send_at and not run.superseded and run.state is not RunState.CANCELLED
        releases = self.reader.ledger.read(self._select_releasable_deliveries, run) if may_wait else ()
        if not releases:
            return self._build_step()
        count = len(releases)
        mails = format_count(
            count, "mail is waiting for its subscriber's hour", "mails are waiting for their subscribers' hours"
        )
        step = self._build_step(f"{mails}, and will be sent at once.")
        summary = structs.replace(step.summary, to_send=count, queued=-count)
        return structs.replace(step, summary=summary, releases=releases)

    def _select_releasable_deliveries(self, transaction: Transaction, run: Run) -> tuple[Delivery, ...]:
        """Omit suppressed recipients: a worker would skip them now, and their pause may end before their hour."""
        if not (send_times := select_pending_send_times(transaction, run.id)):
            return ()
        queued_deliveries = list_run_deliveries(
            transaction, run.id, [DeliveryState.QUEUED], subscriber=self.options.subscriber
        )
        queued_ids = [delivery.id for delivery in queued_deliveries]
        waiting_ids = {delivery_id for item in send_times for delivery_id in slice_covered_ids(queued_ids, item)}
        waiting_deliveries = (delivery for delivery in queued_deliveries if delivery.id in waiting_ids)
        ignores_opt_outs, releases = self.report.ignores_opt_outs, []
        for batch in batched(waiting_deliveries, _SUPPRESSION_BATCH_SIZE, strict=False):
            recipients = [
                Recipient(
                    run.tenant, run.report, item.subscriber, item.address, ignores_opt_outs(item.route), item.route
                )
                for item in batch
            ]
            suppressions = find_suppressed(transaction, recipients)
            releases += [delivery for index, delivery in enumerate(batch) if index not in suppressions]
        return tuple(releases)

    def _plan_sender_correction(self, run: Run) -> ReplayStep:
        sender = self.tenant.get_sender(self.reader.project.settings)
        if not self.reader.ledger.read(find_outdated_senders, {run.id: sender}):
            return self._build_step()
        step = self._build_step(f"The sender has changed, so the run's unsent mail will be from {sender}.")
        return structs.replace(step, new_senders={run.id: sender})

    def _is_test_run(self, run: Run, deliveries: Sequence[Delivery]) -> bool:
        """Return True if `run` was frozen under a test setting that is gone. In format 1, only deliveries show that."""
        restriction = self.reader.project.settings.mail.restriction
        has_test_delivery = any(
            delivery.cause in (UnsentCause.REDIRECTED, UnsentCause.BLOCKED) for delivery in deliveries
        )
        return run.restriction > restriction or (has_test_delivery and not restriction)

    def _list_relevant_deliveries(self, run: Run) -> list[Delivery]:
        """Return all deliveries of the selected subscriber or, without one, the run's unsent and unknown ones."""
        ledger, only_subscriber = self.reader.ledger, self.options.subscriber
        if only_subscriber is not None:
            return ledger.read(list_run_deliveries, run.id, subscriber=only_subscriber)
        states = [state for state in (*REPLAYABLE_STATES, DeliveryState.UNKNOWN) if run.counts.get(state)]
        return ledger.read(list_run_deliveries, run.id, states) if states else []

    def _summarize_frozen_run(self, run: Run, deliveries: Sequence[Delivery]) -> ReplayPeriodSummary:
        """Count the run's deliveries as they are before the replay."""
        is_whole_run = self.options.subscriber is None
        state_counts = Counter(run.counts if is_whole_run else (delivery.state for delivery in deliveries))
        # The earlier edition that has these subscribers' mail counts it, as sent or as unknown.
        state_counts[DeliveryState.SKIPPED] -= sum(
            delivery.state is DeliveryState.SKIPPED and delivery.cause in _EARLIER_EDITION_CAUSES
            for delivery in deliveries
        )
        is_pruned = run.retention_stage_started > 1
        return ReplayPeriodSummary(
            tenant=self.target.tenant_id,
            period=self.target.period.label,
            already_sent=sum(state_counts[state] for state in ACCEPTED_DELIVERY_STATES),
            queued=state_counts[DeliveryState.QUEUED],
            unknown=state_counts[DeliveryState.UNKNOWN],
            # The unsent mails of a superseded edition are counted in the last edition, which replaces them.
            skipped=0 if run.superseded else sum(state_counts[state] for state in REPLAYABLE_STATES),
            notes=("Its deliveries have been pruned, so nobody can be mailed from it again.",) if is_pruned else (),
            unknown_keys=tuple(
                delivery.key.hex() for delivery in deliveries if delivery.state is DeliveryState.UNKNOWN
            ),
        )

    def _has_cancelled_candidate(self, run: Run, deliveries: Sequence[Delivery]) -> bool:
        """Return True if one of `deliveries` is a requeue candidate only with `include_cancelled`."""
        if run.state is not RunState.CANCELLED:
            deliveries = [delivery for delivery in deliveries if delivery.state is DeliveryState.CANCELLED]
        return bool(self._list_requeue_candidates(deliveries, self._build_options_with_cancelled()))

    def _list_requeue_candidates(self, deliveries: Sequence[Delivery], options: ReplayOptions) -> list[Delivery]:
        mail_settings = self.reader.project.settings.mail
        return [
            delivery
            for delivery in deliveries
            if is_requeue_candidate(delivery, self.report, mail_settings, options)
            and not (delivery.copy and self.reader.ledger.read(has_later_copy, delivery))
        ]

    def _plan_requeues(self, run: Run, candidates: Sequence[Delivery]) -> ReplayStep:
        """Check `candidates` against the current audience. The step's counts adjust those of the frozen run."""
        try:
            audience = self.reader.read_audience(self.report, self.tenant, self.target.period)
        except (DataError, ProjectError) as error:
            return self._build_step(error=str(error))
        ledger = self.reader.ledger
        matches = match_recipients(ledger, run, audience, candidates)
        suppressions = match_tenant_suppressions(ledger, self.report, self.tenant.id, matches.recipients.values())
        suppressed_ids = {recipient.recipient_id for recipient, suppression in suppressions if suppression}

        requeues: list[PlannedRequeue] = []
        blocker_counts: Counter[str] = Counter()
        for delivery in candidates:
            if blocker := get_requeue_blocker(delivery, matches):
                blocker_counts[blocker] += 1
            elif (recipient := matches.recipients[delivery.id]).recipient_id in suppressed_ids:
                blocker_counts[SUPPRESSED_BLOCKER] += 1
            elif transition := build_requeue_transition(delivery, recipient, self.report, self.options):
                requeues.append(PlannedRequeue(delivery=delivery, transition=transition))
            else:
                blocker_counts[_REFUSED_BLOCKER] += 1
        notes = [describe_blocker(blocker, count) for blocker, count in blocker_counts.items()]
        if matches.added_count:
            added = format_count(matches.added_count, "address or destination was", "addresses or destinations were")
            notes.append(f"{added} added after the run was frozen. `reportfan revise` delivers there.")
        summary = ReplayPeriodSummary(
            tenant=self.target.tenant_id,
            period=self.target.period.label,
            to_send=len(requeues),
            skipped=-len(requeues),
            notes=tuple(notes),
            address_changes=tuple(
                AddressChange(subscriber=requeue.delivery.subscriber, old=requeue.delivery.address, new=new_address)
                for requeue in requeues
                if (new_address := requeue.transition.address)
            ),
        )
        return ReplayStep(
            target=self.target,
            summary=summary,
            requeues=tuple(requeues),
            omits_rejected=_REFUSED_BLOCKER in blocker_counts,
        )

    def _build_step(
        self,
        *notes: str,
        error: str | None = None,
        expansion: PlannedExpansion | None = None,
        consequence: str | None = None,
        is_stopped: bool = False,
    ) -> ReplayStep:
        """Return a step whose counts are all zero."""
        summary = ReplayPeriodSummary(
            tenant=self.target.tenant_id,
            period=self.target.period.label,
            notes=notes,
            error=error,
            consequences=(consequence,) if consequence else (),
            stopped=is_stopped,
        )
        return ReplayStep(target=self.target, summary=summary, expansion=expansion)


def add_audience_counts(
    ledger: Ledger, report: Report, options: ReplayOptions, steps: Sequence[ReplayStep]
) -> list[ReplayStep]:
    """Return `steps` with the audience of each snapshot counted in its summary.

    All steps are counted in one pass, so that small audiences share their suppression queries.
    """
    resolve_state = build_state_resolver(report, options.subscriber)
    state_counts: list[Counter[DeliveryState]] = [Counter() for _ in steps]
    withheld_states: list[dict[str, InitialState]] = [{} for _ in steps]

    def iter_mailed_recipients() -> Iterator[tuple[str, Subscriber, int]]:
        """Yield the recipients to whom a suppression can apply, and count the others."""
        for index, step in enumerate(steps):
            for subscriber in step.snapshot.iter_recipients() if step.snapshot else ():
                if (state := resolve_state(subscriber).state) is DeliveryState.QUEUED:
                    yield step.target.tenant_id, subscriber, index
                else:
                    state_counts[index][state] += 1

    for (_, subscriber, index), suppression in match_suppressions(ledger, report, iter_mailed_recipients()):
        if suppression:
            withheld_states[index][subscriber.recipient_id] = build_suppressed_state(suppression)
        else:
            state_counts[index][DeliveryState.QUEUED] += 1
    return list(map(_add_step_counts, steps, state_counts, withheld_states, strict=True))


def add_pause_consequences(ledger: Ledger, report_id: str, steps: Sequence[ReplayStep]) -> list[ReplayStep]:
    """Return `steps`, with the pauses that would hold a step's mail named in its summary."""
    pauses = ledger.read(select_pauses)

    def add_step_consequences(step: ReplayStep) -> ReplayStep:
        summary = step.summary
        if not (summary.to_send or summary.queued or summary.deferred):
            return step
        consequences = summary.consequences + describe_pauses(pauses, report_id, summary.tenant, summary.period)
        return structs.replace(step, summary=structs.replace(summary, consequences=consequences))

    return list(map(add_step_consequences, steps))


def _add_step_counts(
    step: ReplayStep, state_counts: Counter[DeliveryState], withheld_states: dict[str, InitialState]
) -> ReplayStep:
    if not step.snapshot:
        return step
    notes = list(step.summary.notes)
    if suppressed_count := len(withheld_states):
        notes.append(describe_blocker(SUPPRESSED_BLOCKER, suppressed_count))
    if rejected_count := state_counts[DeliveryState.REJECTED]:
        noun = "recipient" if step.snapshot.edition.addressing else "subscriber"
        notes.append(f"No usable address for {format_count(rejected_count, noun)}.")
    notes += describe_withholdings(count_withholdings(step.snapshot))
    if step.snapshot.note:
        notes.append(step.snapshot.note)
    to_send_count = state_counts[DeliveryState.QUEUED]
    skipped_count = state_counts.total() - to_send_count + suppressed_count
    summary = structs.replace(step.summary, to_send=to_send_count, skipped=skipped_count, notes=tuple(notes))
    return structs.replace(step, summary=summary, withheld_states=withheld_states)


def _merge_steps(first_step: ReplayStep, second_step: ReplayStep) -> ReplayStep:
    """Combine two partial steps for the same target, such as those of two editions."""
    first, second = first_step.summary, second_step.summary
    return ReplayStep(
        target=first_step.target,
        summary=ReplayPeriodSummary(
            tenant=first.tenant,
            period=first.period,
            to_send=first.to_send + second.to_send,
            already_sent=first.already_sent + second.already_sent,
            queued=first.queued + second.queued,
            unknown=first.unknown + second.unknown,
            skipped=first.skipped + second.skipped,
            notes=first.notes + second.notes,
            error=first.error or second.error,
            unknown_keys=first.unknown_keys + second.unknown_keys,
            address_changes=first.address_changes + second.address_changes,
            consequences=first.consequences + second.consequences,
            deferred=first.deferred or second.deferred,
            stopped=first.stopped or second.stopped,
        ),
        expansion=first_step.expansion or second_step.expansion,
        requeues=first_step.requeues + second_step.requeues,
        releases=first_step.releases + second_step.releases,
        new_senders=first_step.new_senders | second_step.new_senders,
        omits_rejected=first_step.omits_rejected or second_step.omits_rejected,
        omits_cancelled=first_step.omits_cancelled or second_step.omits_cancelled,
    )
