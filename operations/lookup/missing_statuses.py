"""Building the status of a period or an event for which a subscriber has no delivery."""

from collections.abc import Collection
from dataclasses import dataclass

from msgspec import structs

from ledger.db.connection import Transaction
from ledger.deliveries.queries import list_run_deliveries
from ledger.events.store import StoredEvent, fetch_events, get_runs_by_event
from ledger.evidence.suppressions import Recipient, find_suppressed
from ledger.maintenance.pii_search import ERASED_PLACEHOLDER
from ledger.maintenance.retention import RetentionStage
from ledger.models import UnsentCause
from ledger.runs.store import Run
from ledger.subscribers.subscriptions import Subscription
from operations.lookup.audiences import AudienceMatches, AudienceMember
from operations.lookup.delivery_statuses import describe_run_period
from operations.lookup.explanations import (
    UNSENT_CAUSE_EXPLANATIONS,
    Explanation,
    add_run_reason,
    explain_missing_delivery,
    explain_other_frequency,
    explain_suppressed_mail,
    explain_unscheduled_period,
    explain_withheld_mail,
    is_upcoming,
)
from operations.lookup.periods import SubscriberPeriod, load_period_runs
from operations.lookup.sentences import ReportPeriod, SentenceWriter, Statement, get_report_title
from operations.lookup.subscribers import KnownSubscriber
from operations.queries.delivery_status import DeliveryStatus
from operations.queries.runs import find_events_by_selection
from reports.definition import Report
from reports.project import Project
from reports.snapshot.snapshot import CooldownClaim
from scheduler.expansion.cooldown import is_in_cooldown
from scheduler.expansion.frequencies import predict_selection
from scheduler.periods.selection import EventSelection
from scheduler.periods.send_times import get_send_time
from scheduler.periods.timeline import Timeline

_NOT_DUE_REASON = "not due yet"


@dataclass(frozen=True, kw_only=True)
class MissingStatusBuilder:
    transaction: Transaction
    project: Project
    audiences: AudienceMatches  # the current subscriptions of those who have an upcoming period

    def build_period_status(self, item: SubscriberPeriod) -> DeliveryStatus:
        assert item.cursor and item.period
        period = ReportPeriod(
            report=item.report,
            label=item.label,
            start=item.period.start,
            end=item.period.end,
            start_date=item.period.start_date,
            end_date=item.period.end_date,
            due=item.due,
            timezone=Timeline.from_json(item.cursor.calendars).calendar.timezone,
        )
        run = load_period_runs(self.transaction, item.report, item.subscriber.tenant, [item.label]).get(item.label)
        # Only a period that has yet to be read depends on today's choice.
        member = (
            self._find_member(item.subscriber, item.report)
            if run is None and item.cursor.is_period_pending(item.period.start)
            else None
        )
        frequency = member.schedule.every if member else None
        return self._build_status(
            item.subscriber,
            period,
            run,
            was_scheduled=item.due > item.cursor.first_seen_at,
            frequency=item.cursor.frequency,
            is_selected=bool(run and not run.frequency)
            or predict_selection(
                self.transaction,
                item.cursor,
                item.period,
                item.subscriber.id,
                frequency,
                default=not (run and run.unselected_count),
            ),
        )

    def list_event_statuses(
        self,
        subscriber: KnownSubscriber | None,
        selection: EventSelection,
        report_id: str | None,
        tenant_ids: Collection[str] | None,
    ) -> list[DeliveryStatus]:
        """Explain the event's runs that lack `subscriber`. With None, return only what holds for every subscriber."""
        transaction = self.transaction
        events = find_events_by_selection(transaction, tenant_ids, selection) or fetch_events(
            transaction, tenants=tenant_ids, external_id=selection.id, without_listener=True
        )
        runs_by_event = get_runs_by_event(transaction, events)
        delivered_periods = {(item.report, item.period) for item in subscriber.deliveries} if subscriber else set()
        statuses = []
        for event in events:
            runs: list[Run | None] = [run for run in runs_by_event[event.id] if report_id in (None, run.report)]
            for run in runs or [None]:
                if run and (run.report, run.period) in delivered_periods:
                    continue
                was_cancelled = event.cancelled_at and not (
                    run and run.frozen_at and run.frozen_at <= event.cancelled_at
                )
                if run and subscriber and not was_cancelled:
                    statuses.append(self._build_status(subscriber, describe_run_period(run), run))
                elif was_cancelled or not (run and run.frozen_at):
                    statuses.append(self._build_event_status(event, run, selection, report_id))
        return statuses

    def _build_event_status(
        self, event: StoredEvent, run: Run | None, selection: EventSelection, report_id: str | None
    ) -> DeliveryStatus:
        """Return a status that is for support only, since it is about the event and not about a subscriber."""
        reason: str | None
        if event.cancelled_at:
            reason, predicate = "event cancelled", "was cancelled before anything was sent for it"
        elif run:
            reason = explain_missing_delivery(run, run.due, is_record_deleted=False).reason
            reason = _NOT_DUE_REASON if is_upcoming(run, run.due, self.transaction.now) else reason
            predicate = "has reached us, but no mail has been prepared for it"
        elif event.listener_count is None:
            reason, predicate = "event not routed yet", "has reached us, and its mails are still to be prepared"
        else:
            reason, predicate = "event not heard", "reached us, but the report was not listening, so nobody has had it"
        status = DeliveryStatus(
            report=run.report if run else report_id,
            tenant=event.tenant,
            period=selection.label,
            reason=reason,
            answer=f"The event {event.external_id} ({event.kind}) {predicate}.",
            is_forwardable=False,
        )
        if not run:
            return status
        return structs.replace(status, period=run.period, timezone=run.timezone, due=run.due, run_id=run.id)

    def _build_status(
        self,
        subscriber: KnownSubscriber,
        period: ReportPeriod,
        run: Run | None,
        *,
        was_scheduled: bool = True,
        frequency: str = "",
        is_selected: bool = True,
    ) -> DeliveryStatus:
        """`is_selected` is False if the period's `frequency` is not the subscriber's."""
        if not is_selected:
            explanation = explain_other_frequency(
                subscriber.address, is_upcoming=is_upcoming(run, period.due, self.transaction.now)
            )
        elif is_upcoming(run, period.due, self.transaction.now):
            explanation = add_run_reason(self._predict_mail(subscriber, period, frequency), run)
        elif run is None and not was_scheduled:
            explanation = explain_unscheduled_period()
        else:
            explanation = explain_missing_delivery(run, period.due, is_record_deleted=self._is_record_deleted(run))
        writer = SentenceWriter(project=self.project, period=period, subscriber_label=subscriber.label)
        return DeliveryStatus(
            report=period.report,
            tenant=subscriber.tenant,
            period=period.label,
            subscriber=subscriber.id,
            reason=explanation.reason,
            answer=writer.write_english([explanation.statement]),
            timezone=period.timezone,
            start=period.start,
            end=period.end,
            due=period.due,
            run_id=run.id if run else None,
            title=get_report_title(self.project, period.report),
            name=subscriber.name,
            translation=writer.write_translation([explanation.statement], subscriber.locale),
            next_step=explanation.next_step,
        )

    def _is_record_deleted(self, run: Run | None) -> bool:
        """Return True if `run` may have had a delivery that can no longer be attributed to its subscriber."""
        if not (run and run.retention_stage_started):
            return False
        return run.retention_stage_started >= RetentionStage.HISTORY or bool(
            list_run_deliveries(self.transaction, run.id, subscriber=ERASED_PLACEHOLDER, limit=1)
        )

    def _find_member(self, subscriber: KnownSubscriber, report_id: str) -> AudienceMember | None:
        subscription = Subscription(subscriber.tenant, report_id, subscriber.id)
        return next((item for item in self.audiences.members if item.subscription == subscription), None)

    def _is_in_cooldown(self, subscriber: KnownSubscriber, report: Report, period: ReportPeriod) -> bool:
        if not (report.definition.cooldown and period.end):
            return False
        claim = CooldownClaim(
            cooldown=report.definition.cooldown,
            period_label=period.label,
            period_end=period.end,
            timezone=report.definition.period_timezone or period.timezone,
        )
        return is_in_cooldown(self.transaction, report.id, subscriber.tenant, subscriber.id, claim)

    def _predict_mail(self, subscriber: KnownSubscriber, period: ReportPeriod, frequency: str) -> Explanation:
        """Promise a mail only if today's list has the subscriber, and nothing is known to stop it."""
        member = self._find_member(subscriber, period.report)
        address, report = member.address if member else subscriber.address, self.project.reports.get(period.report)
        if period.report not in self.project.report_errors and not (report and report.definition.enabled):
            return explain_withheld_mail("because_discontinued", address, None)
        if report and period.start and self.audiences.is_complete and not member:
            next_step = "If they should have it, have them added to the subscriber list."
            return explain_withheld_mail("because_not_listed", address, next_step)
        if member and not member.mail_addresses:
            return Explanation(Statement(template="not_due", occurred_at=period.due), None, _NOT_DUE_REASON)
        if member and not member.has_valid_address:
            return explain_withheld_mail(
                "because_invalid_address", address, "Have the address corrected in the subscriber list."
            )
        is_mandatory = bool(report and report.definition.mandatory)
        recipient = Recipient(subscriber.tenant, period.report, subscriber.id, address, is_mandatory)
        send_at = get_send_time(member.schedule, frequency or member.schedule.every, period.due) if member else None
        if suppression := find_suppressed(self.transaction, [recipient], send_at or period.due).get(0):
            return explain_suppressed_mail(suppression.cause, address)
        if (mail_settings := self.project.settings.mail).redirect_to or mail_settings.is_address_blocked(address):
            return explain_withheld_mail(
                UNSENT_CAUSE_EXPLANATIONS[UnsentCause.BLOCKED][0], address, "Tell an operator."
            )
        if report and self._is_in_cooldown(subscriber, report, period):
            cause, next_step_for_cause = UNSENT_CAUSE_EXPLANATIONS[UnsentCause.COOLDOWN]
            return explain_withheld_mail(cause, address, next_step_for_cause)
        template = "not_due"
        if report and member:
            template = "upcoming" if report.definition.is_unconditional else "upcoming_unless_empty"
        statement = Statement(template=template, address=address, occurred_at=period.due)
        if member and send_at:
            statement = structs.replace(statement, occurred_at=send_at, timezone=member.schedule.timezone)
        return Explanation(statement, None, _NOT_DUE_REASON)
