"""Sending one subscriber's frozen mail again, on request."""

from collections.abc import Collection, Iterator
from datetime import timedelta

from msgspec import Struct

from core.errors import ConcurrentModificationError, InvalidRequestError
from core.text import format_duration
from delivery.message.tracking import find_delivery_key
from ledger.admin.audit_log import Actor, insert_audit_entry
from ledger.admin.audit_targets import AuditTarget
from ledger.db.connection import Ledger, Transaction
from ledger.db.restore_detection import require_authoritative
from ledger.deliveries.copies import insert_delivery_copy, list_recipient_deliveries
from ledger.deliveries.queries import Delivery, get_deliveries_by_key, get_delivery_histories
from ledger.deliveries.transitions import StateTransition, apply_transitions
from ledger.models import ACCEPTED_DELIVERY_STATES, DeliveryState, RunState, UnsentCause
from ledger.queue.claims import revoke_claims
from ledger.queue.pauses import select_pauses
from ledger.runs.cancellation import select_period_editions
from ledger.runs.store import Run, get_runs_by_id, lock_runs
from operations.context import AppContext, resolve_report_tenants
from operations.evidence.suppressions import match_tenant_suppressions
from operations.plans.consequences import describe_pauses
from operations.plans.manifest import MailKind, PlannedMail, build_frozen_mail
from operations.replay.apply import requeue_deliveries
from operations.replay.models import PlannedRequeue
from operations.replay.requeue_rules import ReplayOptions, build_requeue_transition, get_requeue_blocker
from reports.definition import Report
from reports.snapshot.snapshot import Subscriber
from reports.snapshot.spool import Spool
from scheduler.expansion.reader import RunReader
from scheduler.expansion.recipient_matching import match_recipients
from scheduler.run_periods import get_run_period

_DUPLICATE_WINDOW = timedelta(minutes=10)  # An identical request within this time is assumed to be accidental.
# An original in any other state was never sent, so it is requeued instead of copied.
_COPYABLE_STATES = (*ACCEPTED_DELIVERY_STATES, DeliveryState.UNKNOWN, DeliveryState.SKIPPED, DeliveryState.QUEUED)


class ResendPlan(Struct, frozen=True, kw_only=True):
    key: str
    report: str
    tenant: str
    period: str
    edition: int
    subscriber: str
    address: str
    former_address: str | None
    notes: tuple[str, ...]
    is_duplicate: bool  # The mail is queued or was just resent, so applying the plan queues nothing.
    original_and_copies: tuple[Delivery, ...]  # The original comes first.
    # Set if the original was never sent. Queueing it under its own key keeps a later replay from sending a duplicate.
    requeue_transition: StateTransition | None
    # A mail that is queued for a former address. It is cancelled, so that only the copy is sent.
    replaced_delivery: Delivery | None
    mail: PlannedMail
    consequences: tuple[str, ...]

    @property
    def has_changes(self) -> bool:
        return not self.is_duplicate

    def iter_mails(self) -> Iterator[PlannedMail]:
        if self.has_changes:
            yield self.mail

    def list_effects(self) -> list[object]:
        return ["resend", self.key, len(self.original_and_copies), self.replaced_delivery is None, self.consequences]

    @property
    def is_queued(self) -> bool:
        return self.original_and_copies[-1].state is DeliveryState.QUEUED


def require_delivery_with_run(
    context: AppContext, key: str, tenant_ids: Collection[str] | None = None
) -> tuple[Delivery, Run]:
    """Return the delivery with this key or Message-ID, and its run.

    Raise `InvalidRequestError` if there is none within `tenant_ids`, where None means all tenants.
    """

    def load_delivery(transaction: Transaction) -> tuple[Delivery, Run]:
        deliveries = get_deliveries_by_key(transaction, [find_delivery_key(key) or b""], tenant_ids)
        if not deliveries:
            raise InvalidRequestError(f"No delivery has the key {key!r}. `reportfan lookup` shows a delivery's key.")
        delivery = deliveries[0]
        return delivery, get_runs_by_id(transaction, [delivery.run_id])[delivery.run_id]

    return context.ledger.read(load_delivery)


def require_resendable_mail(
    context: AppContext, key: str, tenant_ids: Collection[str] | None = None
) -> tuple[Run, list[Delivery]]:
    """Return the last edition of the delivery `key`, and the subscriber's original in it, followed by its copies.

    Raise `InvalidRequestError` if the ledger has no mail to send. No source is read.
    """
    ledger = context.ledger
    ledger.read(require_authoritative)
    requested_delivery, requested_run = require_delivery_with_run(context, key, tenant_ids)
    run = ledger.read(select_period_editions, requested_run)[-1]
    if run.restriction > context.project.settings.mail.restriction:
        raise InvalidRequestError(
            f"The run of {run.report} for {run.period} was frozen under a test setting, so none of it is sent again."
        )
    return run, _require_resendable_deliveries(ledger, run, requested_delivery)


def plan_resend(
    context: AppContext, key: str, tenant_ids: Collection[str] | None = None, *, allow_duplicate: bool = False
) -> ResendPlan:
    """Plan to send the last edition of the delivery `key` to its subscriber's current address.

    Raise `InvalidRequestError` if there is no mail to send, or the subscriber must not receive it.
    """
    ledger = context.ledger
    _, requested_run = require_delivery_with_run(context, key, tenant_ids)
    run, deliveries = require_resendable_mail(context, key, tenant_ids)
    original, report = deliveries[0], context.project.get_report(run.report)
    subscriber = _require_current_subscriber(context, report, run, deliveries)

    notes = []
    if requested_run.superseded:
        notes.append(f"Edition {run.edition} has taken the place of edition {requested_run.edition}.")
    requeue_transition = None
    if original.state not in _COPYABLE_STATES and not _was_replaced_by_copy(deliveries):
        options = ReplayOptions(include_rejected=True)
        requeue_transition = build_requeue_transition(original, subscriber, report, options)
        notes.append("The mail never went out, so it is queued again under its own key.")
    last_delivery, replaced_delivery = deliveries[-1], None
    if last_delivery.state is DeliveryState.QUEUED and last_delivery.address != subscriber.address:
        replaced_delivery = last_delivery
        notes.append(f"The mail that is waiting for {last_delivery.address} is cancelled.")
    duplicate_note = _get_duplicate_note(ledger, last_delivery, subscriber.address, allow_duplicate=allow_duplicate)
    if duplicate_note:
        notes.append(duplicate_note)
    consequences = describe_pauses(ledger.read(select_pauses), run.report, run.tenant, run.period)
    return ResendPlan(
        key=original.key.hex(),
        report=run.report,
        tenant=run.tenant,
        period=run.period,
        edition=run.edition,
        subscriber=subscriber.id,
        address=subscriber.address,
        former_address=original.address if original.address != subscriber.address else None,
        notes=(*notes, *consequences),
        is_duplicate=duplicate_note is not None,
        original_and_copies=tuple(deliveries),
        requeue_transition=requeue_transition,
        mail=build_frozen_mail(
            run,
            original,
            kind=MailKind.FROZEN if requeue_transition else MailKind.COPY,
            address=subscriber.address,
            template=requeue_transition.template if requeue_transition else None,
        ),
        consequences=consequences,
        replaced_delivery=replaced_delivery,
    )


def apply_resend(context: AppContext, plan: ResendPlan, actor: Actor) -> str | None:
    """Return the key of the queued delivery, or None if the plan is a duplicate or another request queued it first.

    Raise `InvalidRequestError` if the run has been superseded, cancelled or pruned since the plan was made.
    """
    original = plan.original_and_copies[0]

    def queue_delivery(transaction: Transaction) -> str | None:
        run = lock_runs(transaction, [original.run_id])[original.run_id]
        deliveries = list_recipient_deliveries(transaction, run.id, original)
        if run.superseded or run.state is RunState.CANCELLED or deliveries[0].fields is None:
            raise InvalidRequestError(
                f"The run of {plan.report} for {plan.period} has been corrected, cancelled or pruned "
                "since the plan was made."
            )
        has_new_copy = len(deliveries) > len(plan.original_and_copies)
        if has_new_copy or (plan.requeue_transition and deliveries[0].version != original.version):
            return None
        description = f"{plan.report} {plan.period}, tenant {plan.tenant}, subscriber {plan.subscriber}: {plan.key}"
        action_id = insert_audit_entry(
            transaction, actor, "resend", description, [AuditTarget.from_run(run, "queued", mail_count=1, key=plan.key)]
        )
        if plan.replaced_delivery:
            _cancel_replaced_delivery(transaction, plan.replaced_delivery, action_id)
        if plan.requeue_transition:
            requeue = PlannedRequeue(delivery=original, transition=plan.requeue_transition)
            requeue_deliveries(transaction, context.project.get_report(plan.report), [requeue], action_id)
            return plan.key
        return insert_delivery_copy(transaction, original, plan.address, action_id).hex()

    return None if plan.is_duplicate else context.ledger.write(queue_delivery)


def _cancel_replaced_delivery(transaction: Transaction, delivery: Delivery, action_id: int) -> None:
    """Raise `ConcurrentModificationError` if a worker is sending `delivery`, or has done so since the plan was made."""
    cancellation = StateTransition(
        delivery.id,
        DeliveryState.QUEUED,
        DeliveryState.CANCELLED,
        reason="A copy to the subscriber's new address took its place.",
        cause=UnsentCause.SUPERSEDED,
    )
    if revoke_claims(transaction, [delivery.id]) or not apply_transitions(transaction, [cancellation], action_id):
        raise ConcurrentModificationError(
            f"The mail to {delivery.address} was attempted just now, so no copy was queued. Look it up again."
        )


def _was_replaced_by_copy(deliveries: list[Delivery]) -> bool:
    return len(deliveries) > 1 and deliveries[0].cause is UnsentCause.SUPERSEDED


def _require_resendable_deliveries(ledger: Ledger, run: Run, requested: Delivery) -> list[Delivery]:
    """Return the recipient's original delivery in `run`, followed by its copies. Raise `InvalidRequestError`."""
    deliveries = ledger.read(list_recipient_deliveries, run.id, requested) if run.frozen_at else []
    if not deliveries:
        noun = "the subscriber" if requested.route is None else "this recipient of the subscriber"
        raise InvalidRequestError(
            f"The last edition, number {run.edition}, has no mail for {noun} {requested.subscriber!r}."
        )
    if run.state is RunState.CANCELLED:
        raise InvalidRequestError(f"The run of {run.report} for {run.period} was cancelled. An operator can replay it.")
    original = deliveries[0]
    was_withheld = original.state in (DeliveryState.SKIPPED, DeliveryState.CANCELLED)
    if was_withheld and original.cause is not UnsentCause.UNCHANGED and not _was_replaced_by_copy(deliveries):
        raise InvalidRequestError(f"The mail was {original.state}, so there is nothing to copy. {original.reason}")
    return deliveries


def _require_current_subscriber(
    context: AppContext, report: Report, run: Run, deliveries: list[Delivery]
) -> Subscriber:
    """Return the recipient as the source lists them now. Raise `InvalidRequestError` if they must not be mailed."""
    [tenant] = resolve_report_tenants(context.load_tenant_directory(), report, run.tenant)
    period = get_run_period(context.ledger, run)
    with Spool() as spool:
        reader = RunReader(project=context.project, ledger=context.ledger, sources=context.sources, spool=spool)
        matches = match_recipients(context.ledger, run, reader.read_audience(report, tenant, period), deliveries)
    if blocker := get_requeue_blocker(deliveries[0], matches):
        raise InvalidRequestError(f"The mail cannot be sent again: {blocker}.")
    subscriber = matches.recipients[deliveries[0].id]
    [(_, suppression)] = match_tenant_suppressions(context.ledger, report, run.tenant, [subscriber])
    if suppression:
        raise InvalidRequestError(f"The mail cannot be sent again. {suppression.reason}")
    return subscriber


def _get_duplicate_note(ledger: Ledger, last_delivery: Delivery, address: str, *, allow_duplicate: bool) -> str | None:
    """Return why a mail to `address` would duplicate `last_delivery`, or None if it would not."""
    if last_delivery.address != address:
        return None
    if last_delivery.state is DeliveryState.QUEUED:
        return f"{'A copy' if last_delivery.copy else 'The mail'} is already on its way to {last_delivery.address}."
    if allow_duplicate:
        return None
    history = ledger.read(get_delivery_histories, [last_delivery.id])[last_delivery.id]
    request_times = [entry.occurred_at for entry in history if entry.actor and entry.state == DeliveryState.QUEUED]
    if request_times and (elapsed := ledger.get_current_time() - request_times[-1]) < _DUPLICATE_WINDOW:
        return f"It was sent again {format_duration(elapsed)} ago."
    return None
