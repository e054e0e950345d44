"""The rules for which runs and unsent deliveries a replay queues again, as listed in `docs/explanation/contract.md`."""

from msgspec import Struct

from config.settings import MailSettings
from core.recipient_restriction import RecipientRestriction
from ledger.deliveries.queries import Delivery
from ledger.deliveries.transitions import StateTransition
from ledger.models import REFUSAL_CAUSES, DeliveryState, RunState, UnsentCause
from ledger.runs.leases import UNREAD_RUN_STATES
from ledger.runs.store import Run
from reports.definition import Report
from reports.snapshot.snapshot import Subscriber
from scheduler.expansion.recipient_matching import RecipientMatches

REPLAYABLE_STATES = (DeliveryState.REJECTED, DeliveryState.FAILED, DeliveryState.CANCELLED, DeliveryState.SKIPPED)


class ReplayOptions(Struct, frozen=True):
    subscriber: str | None = None
    include_rejected: bool = False
    include_cancelled: bool = False


def can_replay_expand_run(run: Run, options: ReplayOptions) -> bool:
    """Return True if a replay may read and freeze the unfrozen `run`.

    A waiting run with a reason is waiting for its data, so the replay checks its readiness again.
    """
    if run.state is RunState.CANCELLED:
        return options.include_cancelled
    return run.state in UNREAD_RUN_STATES or (run.state is RunState.WAITING and run.reason is not None)


def is_requeue_candidate(
    delivery: Delivery, report: Report, mail_settings: MailSettings, options: ReplayOptions
) -> bool:
    """Return True if the state and cause of `delivery` allow a requeue. This check needs no source query."""
    if delivery.copy and delivery.state is not DeliveryState.FAILED:
        return False  # A copy is a single request, which `resend` can repeat.
    match delivery.state:
        case DeliveryState.CANCELLED:
            return options.include_cancelled and delivery.cause is not UnsentCause.SUPERSEDED
        case DeliveryState.SKIPPED if delivery.cause in (UnsentCause.REDIRECTED, UnsentCause.BLOCKED):
            # Only a longer `allow_domains` releases it. Without a test setting, such a mail is never sent.
            is_restricted = mail_settings.restriction is RecipientRestriction.ALLOW_DOMAINS
            return is_restricted and not mail_settings.is_address_blocked(delivery.address)
        case DeliveryState.SKIPPED if delivery.cause in (
            UnsentCause.UNCHANGED,
            UnsentCause.INCOMPLETE,
            UnsentCause.OWNER_MISMATCH,
        ):
            return False
        case DeliveryState.SKIPPED if delivery.cause in (UnsentCause.EMPTY, UnsentCause.CONDITION):
            # Only a revision evaluates `send_if` and `cooldown` again.
            is_empty = delivery.cause is UnsentCause.EMPTY
            definition = report.definition
            return definition.is_unconditional if is_empty else not (definition.send_if or definition.cooldown)
        case DeliveryState.SKIPPED if delivery.cause is UnsentCause.COOLDOWN:
            return not report.definition.cooldown
        case _:
            return delivery.state in REPLAYABLE_STATES


def get_requeue_blocker(delivery: Delivery, matches: RecipientMatches) -> str | None:
    """Return why the frozen mail must not be sent to its recipient as the source lists them now, or None."""
    if delivery.fields is None:
        return "its content has been pruned or erased"
    if delivery.cause is UnsentCause.CONDITION_ERROR:
        return "its `send_if` failed, and only `reportfan revise` evaluates that again"
    if delivery.subscriber not in matches.listed_subscriber_ids:
        return "the subscriber has left the audience"
    if (current_subscriber := matches.recipients.get(delivery.id)) is None:
        return "the address or destination is no longer listed for the subscriber"
    if not current_subscriber.can_access_owners(delivery.owners):
        return "the subscriber now has another owner"
    if current_subscriber.address_error:
        return "the subscriber has no usable address" if delivery.route is None else "the address is still not usable"
    return None


def build_requeue_transition(
    delivery: Delivery, current_subscriber: Subscriber, report: Report, options: ReplayOptions
) -> StateTransition | None:
    """Return the transition that queues a delivery that has no blocker.

    Return None if the relay refused this same address and `options.include_rejected` is False.
    """
    has_new_address = current_subscriber.address != delivery.address
    was_refused = delivery.state is DeliveryState.REJECTED and delivery.cause in REFUSAL_CAUSES
    if was_refused and not (has_new_address or options.include_rejected):
        return None
    has_render_failure = delivery.cause in (UnsentCause.TEMPLATE, UnsentCause.RENDER_CRASHES)
    return StateTransition(
        delivery_id=delivery.id,
        expected_state=delivery.state,
        state=DeliveryState.QUEUED,
        reason="Replayed.",
        version=delivery.version,  # Of two concurrent replays, only the first matches this version.
        retry_budget_used=0,
        retry_refunded=False,
        crash_count=0 if delivery.cause is UnsentCause.RENDER_CRASHES else None,
        address=current_subscriber.address if has_new_address else None,
        template=report.templates.get_version_with_logo_of(delivery.template) if has_render_failure else None,
    )
