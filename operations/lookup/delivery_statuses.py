"""Building the status of a period that has deliveries, across its editions and copies."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Self

from core.routes import get_destination_name
from ledger.db.connection import Transaction
from ledger.deliveries.copies import list_recipient_deliveries
from ledger.deliveries.queries import Delivery, HistoryEntry, get_deliveries_by_key, get_delivery_histories
from ledger.evidence.matching import StoredEvidence
from ledger.evidence.store import get_evidence_by_delivery
from ledger.evidence.suppressions import Recipient, find_suppressed
from ledger.maintenance.pii_search import ERASED_PLACEHOLDER
from ledger.models import DeliveryState, UnsentCause
from ledger.queue.outages import list_outages
from ledger.queue.pauses import select_unsendable_run_ids
from ledger.queue.send_times import find_pending_send_time
from ledger.runs.cancellation import select_period_editions
from ledger.runs.store import Run, get_runs_by_id
from operations.lookup.explanations import (
    Explanation,
    SendBlocker,
    explain_delivery,
    explain_suppressed_mail,
    explain_waiting_delivery,
    select_main_delivery,
    select_supplementary_delivery,
)
from operations.lookup.sentences import ReportPeriod, SentenceWriter, get_report_title
from operations.lookup.subscriber_fields import SubscriberFieldReader, load_field_readers
from operations.lookup.subscribers import KnownSubscriber
from operations.queries.delivery_status import DeliveryHistoryItem, DeliveryStatus, PeriodDelivery
from operations.queries.recipient_fields import build_recipient_fields
from reports.project import Project

_SUBMITTED_STATES = (DeliveryState.SENT, DeliveryState.DELIVERED, DeliveryState.UNKNOWN)


@dataclass(frozen=True, kw_only=True)
class DeliveryStatusBuilder:
    """Has what the statuses of some deliveries need, loaded with a fixed number of statements."""

    transaction: Transaction
    project: Project
    runs: Mapping[int, Run]
    histories: Mapping[int, list[HistoryEntry]]
    evidence: Mapping[int, list[StoredEvidence]]
    field_readers: Mapping[int, SubscriberFieldReader]

    @classmethod
    def load(cls, transaction: Transaction, project: Project, deliveries: Collection[Delivery]) -> Self:
        delivery_ids, run_ids = [item.id for item in deliveries], {item.run_id for item in deliveries}
        return cls(
            transaction=transaction,
            project=project,
            runs=get_runs_by_id(transaction, run_ids),
            histories=get_delivery_histories(transaction, delivery_ids),
            evidence=get_evidence_by_delivery(transaction, delivery_ids),
            field_readers=load_field_readers(transaction, run_ids),
        )

    def build_status(
        self,
        period_deliveries: Sequence[Delivery],
        *,
        main_delivery: Delivery | None = None,
        subscriber: KnownSubscriber | None = None,
    ) -> DeliveryStatus:
        """Return the status of `main_delivery`, which defaults to the one that tells what became of the period."""
        deliveries = sorted(period_deliveries, key=lambda item: (self.runs[item.run_id].edition, item.copy))
        delivery = main_delivery or select_main_delivery(deliveries)
        run, field_reader = self.runs[delivery.run_id], self.field_readers[delivery.run_id]
        name = (subscriber and subscriber.name) or field_reader.read_name(delivery.fields)
        locale = (subscriber and subscriber.locale) or field_reader.read_locale(delivery.fields)

        explanation = self._explain_delivery(delivery, deliveries)
        statements, next_step = [explanation.statement], explanation.next_step
        if other_delivery := select_supplementary_delivery(deliveries, delivery):
            statements.append(self._explain_delivery(other_delivery, deliveries).statement)
        label = (subscriber and subscriber.label) or name
        writer = SentenceWriter(project=self.project, period=describe_run_period(run), subscriber_label=label)
        history = self._build_history(delivery)
        return DeliveryStatus(
            key=delivery.key.hex(),
            report=run.report,
            tenant=run.tenant,
            period=run.period,
            edition=run.edition,
            subscriber=delivery.subscriber,
            address=delivery.address,
            state=delivery.display_state.value,
            reason=delivery.reason or (history[-1].reply if history else None),
            attempts=[item for item in history if item.attempt],
            answer=writer.write_english(statements),
            history=history,
            timezone=run.timezone,
            start=run.start,
            end=run.end,
            due=run.due,
            copy=delivery.copy,
            run_id=run.id,
            title=get_report_title(self.project, run.report),
            name=name,
            translation=writer.write_translation(statements, locale),
            is_forwardable=not get_destination_name(delivery.route),
            **build_recipient_fields(delivery.route),
            next_step=next_step,
            deliveries=list(map(self._build_period_delivery, deliveries)),
        )

    def _build_period_delivery(self, delivery: Delivery) -> PeriodDelivery:
        run = self.runs[delivery.run_id]
        return PeriodDelivery(
            key=delivery.key.hex(),
            edition=run.edition,
            copy=delivery.copy,
            address=delivery.address,
            state=delivery.display_state.value,
            due=run.due,
            history=self._build_history(delivery),
        )

    def _build_history(self, delivery: Delivery) -> list[DeliveryHistoryItem]:
        return [
            DeliveryHistoryItem.from_entry(entry, self._find_event_time(entry) or entry.occurred_at)
            for entry in self.histories[delivery.id]
        ]

    def _find_event_time(self, entry: HistoryEntry) -> datetime | None:
        """Return when what `entry` records took place, or None if the ledger only knows when it was reported."""
        if entry.attempt:
            return entry.occurred_at
        for record in self.evidence[entry.delivery_id]:
            if record.attempt and record.description == entry.reason and record.occurred_at:
                # The record's time is from another host's clock, so it is clamped to what is possible.
                history = self.histories[entry.delivery_id]
                attempt_times = (other.occurred_at for other in history if other.attempt == record.attempt)
                return min(max((record.occurred_at, *attempt_times)), entry.occurred_at)
        return None

    def _explain_delivery(self, delivery: Delivery, period_deliveries: Sequence[Delivery]) -> Explanation:
        run, history = self.runs[delivery.run_id], self.histories[delivery.id]
        blocker = (
            _find_send_blocker(self.transaction, run, delivery) if delivery.state is DeliveryState.QUEUED else None
        )
        occurred_at = self._find_event_time(history[-1]) if history else None
        if delivery.state in (DeliveryState.SENT, DeliveryState.UNKNOWN):  # evidence or an operator only confirms it
            occurred_at = next((entry.occurred_at for entry in reversed(history) if entry.attempt), occurred_at)
        explanation = explain_delivery(
            delivery, occurred_at, blocker, is_correction=self._is_correction(delivery, period_deliveries)
        )
        may_wait = run.last_send_at and delivery.state is DeliveryState.QUEUED and blocker is not SendBlocker.PAUSE
        if may_wait and (send_time := find_pending_send_time(self.transaction, delivery.id)):
            report = self.project.reports.get(run.report)
            is_mandatory = bool(report and report.ignores_opt_outs(delivery.route))
            recipient = Recipient(
                run.tenant, run.report, delivery.subscriber, delivery.address, is_mandatory, delivery.route
            )
            if suppression := find_suppressed(self.transaction, [recipient], send_time.send_at).get(0):
                return explain_suppressed_mail(
                    suppression.cause, delivery.address, get_destination_name(delivery.route)
                )
            return explain_waiting_delivery(explanation, send_time)
        return explanation

    def _is_correction(self, delivery: Delivery, period_deliveries: Sequence[Delivery]) -> bool:
        """Return False for a subscriber's first mail of a period, whichever edition it belongs to."""
        run = self.runs[delivery.run_id]
        if run.edition == 1 or run.is_reread:
            return False
        if delivery.cause is UnsentCause.UNCHANGED:  # the statement is about the correction that was not needed
            return True
        if delivery.fields is not None:
            return not self.field_readers[run.id].has_first_mail_marker(delivery.fields)
        return any(  # the marker was pruned or erased with the content
            self.runs[other.run_id].edition < run.edition and other.state in _SUBMITTED_STATES
            for other in period_deliveries
        )


def build_delivery_statuses(
    transaction: Transaction, project: Project, deliveries: Collection[Delivery]
) -> list[DeliveryStatus]:
    """Return the status of each delivery by itself, without the other editions and copies of its period."""
    builder = DeliveryStatusBuilder.load(transaction, project, deliveries)
    return [builder.build_status([delivery]) for delivery in deliveries]


def find_status_by_key(
    transaction: Transaction, project: Project, key: bytes, tenant_ids: Collection[str] | None
) -> DeliveryStatus | None:
    """Return the status of the delivery `key`, with the other editions and copies of its period."""
    for delivery in get_deliveries_by_key(transaction, [key], tenant_ids):
        deliveries = [delivery]
        if delivery.subscriber != ERASED_PLACEHOLDER:
            editions = select_period_editions(
                transaction, get_runs_by_id(transaction, [delivery.run_id])[delivery.run_id]
            )
            deliveries = [
                other
                for run in editions
                if run.frozen_at
                for other in list_recipient_deliveries(transaction, run.id, delivery)
            ]
        return DeliveryStatusBuilder.load(transaction, project, deliveries).build_status(
            deliveries, main_delivery=delivery
        )
    return None


def describe_run_period(run: Run) -> ReportPeriod:
    return ReportPeriod(
        report=run.report,
        label=run.period,
        start=run.start,
        end=run.end,
        start_date=date.fromisoformat(run.start_date) if run.start_date else None,
        end_date=date.fromisoformat(run.end_date) if run.end_date else None,
        due=run.due,
        timezone=run.timezone,
    )


def _find_send_blocker(transaction: Transaction, run: Run, delivery: Delivery) -> SendBlocker | None:
    if select_unsendable_run_ids(transaction, [run.id]):
        return SendBlocker.PAUSE
    queue_name = delivery.route if get_destination_name(delivery.route) else run.relay
    if any(outage.tenant in ("", run.tenant) for outage in list_outages(transaction, queue_name)):
        return SendBlocker.RELAY_OUTAGE
    return None
