"""Pure rules: the statement for each state of a delivery and for each reason that there is none, and the next step."""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum

from msgspec import Struct, structs

from core.routes import get_destination_name
from ledger.deliveries.queries import Delivery
from ledger.models import DeliveryState, RunState, UnsentCause
from ledger.queue.send_times import SendTime
from ledger.runs.store import Run
from operations.lookup.sentences import Statement

ASK_OPERATOR_TO_REPLAY = "Ask an operator to replay the period."
OTHER_FREQUENCY_REASON = "another frequency"
_NO_RUN_REASON = "run not created"
_TELL_OPERATOR = "Tell an operator."
_CORRECT_ADDRESS = "Have the address corrected in the subscriber list, and then send a copy."
_FIX_AND_REPLAY = "Ask an operator to fix the cause and replay the period."

# For each cause, its key in `sentences.toml` and the next step.
UNSENT_CAUSE_EXPLANATIONS: dict[UnsentCause, tuple[str, str | None]] = {
    UnsentCause.EMPTY: ("because_empty", "If they expected data for that period, tell an operator."),
    UnsentCause.CONDITION: ("because_condition", "If they expected it for that period, tell an operator."),
    UnsentCause.CONDITION_ERROR: ("because_error", "Ask an operator to fix the cause and revise the period."),
    UnsentCause.COOLDOWN: ("because_cooldown", None),
    UnsentCause.UNCHANGED: ("because_unchanged", None),
    UnsentCause.INCOMPLETE: ("because_already_sent", None),
    UnsentCause.EXCLUDED: ("because_not_released", ASK_OPERATOR_TO_REPLAY),
    UnsentCause.UNSUBSCRIBED: (
        "because_unsubscribed",
        "If they want it again, ask an operator to lift the entry on the do-not-mail list and replay the period.",
    ),
    UnsentCause.PAUSED: (
        "because_paused",
        "If they want it, resume the report in the subscriber's view, and ask an operator to replay the period.",
    ),
    UnsentCause.SUPPRESSED: (
        "because_suppressed",
        "Have the address corrected, or taken off the do-not-mail list. An operator can then replay the period.",
    ),
    UnsentCause.REDIRECTED: ("because_restricted", "Tell an operator that it went to a test address."),
    UnsentCause.BLOCKED: ("because_restricted", "Tell an operator that mail to that domain is not allowed."),
    UnsentCause.ADDRESS: ("because_invalid_address", _CORRECT_ADDRESS),
    UnsentCause.REFUSED: ("because_refused", _CORRECT_ADDRESS),
    UnsentCause.UNVERIFIED_REFUSAL: ("because_refused", _TELL_OPERATOR),
    UnsentCause.ATTEMPTS_EXHAUSTED: ("because_attempts_exhausted", ASK_OPERATOR_TO_REPLAY),
    UnsentCause.TEMPLATE: ("because_error", _FIX_AND_REPLAY),
    UnsentCause.RENDER_CRASHES: ("because_error", _FIX_AND_REPLAY),
    UnsentCause.OWNER_MISMATCH: ("because_error", _TELL_OPERATOR),
    UnsentCause.SIZE: ("because_size", _TELL_OPERATOR),
    UnsentCause.OPERATOR: ("because_cancelled", "If they should have it, ask an operator to replay the period."),
    UnsentCause.SUPERSEDED: ("because_replaced", None),
}
# What replaces each key of `sentences.toml` whose text is about a mail server.
_DESTINATION_PHRASES = {
    "unknown": "destination_unknown",
    "outage": "destination_outage",
    "because_refused": "because_destination_refused",
    "because_size": "because_destination_size",
}
# Such a delivery only records that another one stands for it.
_PLACEHOLDER_CAUSES = (UnsentCause.UNCHANGED, UnsentCause.INCOMPLETE, UnsentCause.SUPERSEDED)
_RECEIVED_STATES = (DeliveryState.SENT, DeliveryState.DELIVERED)


class SendBlocker(StrEnum):
    """What keeps a queued delivery from being sent. Each value is a key of `sentences.toml`."""

    PAUSE = "paused"
    RELAY_OUTAGE = "outage"


class Explanation(Struct, frozen=True):
    statement: Statement
    next_step: str | None = None  # for support, and not for the subscriber
    reason: str | None = None  # if there is no delivery, a few words that a program can match on


def select_main_delivery(deliveries: Sequence[Delivery]) -> Delivery:
    """Return the delivery that a period's answer is about. `deliveries` are in order of edition and copy."""
    return next((item for item in reversed(deliveries) if item.cause not in _PLACEHOLDER_CAUSES), deliveries[-1])


def select_supplementary_delivery(deliveries: Sequence[Delivery], main_delivery: Delivery) -> Delivery | None:
    """Return another mail that the subscriber has or may have, unless they have `main_delivery` itself."""
    if main_delivery.state in _RECEIVED_STATES:
        return None
    others = [delivery for delivery in reversed(deliveries) if delivery.id != main_delivery.id]
    for states in (_RECEIVED_STATES, (DeliveryState.UNKNOWN,)):
        if delivery := next((other for other in others if other.state in states), None):
            return delivery
    return None


def explain_delivery(
    delivery: Delivery, occurred_at: datetime | None, blocker: SendBlocker | None, *, is_correction: bool
) -> Explanation:
    """`occurred_at` is when the delivery reached its state, or None if that is not known."""
    state, cause, next_step = delivery.display_state, None, None
    match state:
        case DeliveryState.SENT | DeliveryState.DELIVERED | DeliveryState.BOUNCED:
            template = state.value if occurred_at else f"{state}_undated"
            next_step = _CORRECT_ADDRESS if state is DeliveryState.BOUNCED else None
        case DeliveryState.UNKNOWN:
            template, next_step = state.value, "If they do not have it, send a copy. Tell an operator either way."
        case DeliveryState.QUEUED if blocker:
            template, next_step = blocker.value, "If it is urgent, tell an operator."
        case DeliveryState.QUEUED if delivery.next_attempt_at:
            template, occurred_at = "retrying", delivery.next_attempt_at
            next_step = "Wait for the next attempt. If the address is wrong, have it corrected, and then send a copy."
        case DeliveryState.QUEUED | DeliveryState.SENDING:
            template = state.value
        case _:
            assert delivery.cause, f"delivery {delivery.id} is {state} without a cause"
            template = "unsent"
            cause, next_step = UNSENT_CAUSE_EXPLANATIONS[delivery.cause]
    if destination := get_destination_name(delivery.route):
        template, cause = _DESTINATION_PHRASES.get(template, template), cause and _DESTINATION_PHRASES.get(cause, cause)
        if next_step and (state is DeliveryState.UNKNOWN or "address" in next_step):
            next_step = _TELL_OPERATOR
    statement = Statement(
        template=template,
        cause=cause,
        address=delivery.address,
        destination=destination,
        occurred_at=occurred_at,
        is_correction=is_correction,
        is_copy=delivery.copy > 0,
    )
    return Explanation(statement, next_step)


def explain_waiting_delivery(explanation: Explanation, send_time: SendTime) -> Explanation:
    """Return the `explanation` of a queued delivery, reworded for one that waits for its subscriber's hour."""
    statement = structs.replace(
        explanation.statement, template="waiting", occurred_at=send_time.send_at, timezone=send_time.timezone
    )
    return Explanation(statement)


def explain_other_frequency(address: str, *, is_upcoming: bool) -> Explanation:
    template = "withheld" if is_upcoming else "unsent"
    statement = Statement(template=template, cause="because_other_frequency", address=address)
    return Explanation(statement, "Look up the periods of the frequency that they have chosen.", OTHER_FREQUENCY_REASON)


def is_upcoming(run: Run | None, due: datetime, now: datetime) -> bool:
    return due > now and (run is None or (run.state is RunState.WAITING and not run.start))


def explain_missing_delivery(run: Run | None, due: datetime, *, is_record_deleted: bool) -> Explanation:
    """Explain why a subscriber has no delivery for a period that is not upcoming. `run` is its run, if it has one."""
    next_step: str | None = _TELL_OPERATOR
    if run is None:
        template, reason, next_step = "not_prepared", _NO_RUN_REASON, ASK_OPERATOR_TO_REPLAY
    elif is_record_deleted:
        template, reason, next_step = "pruned", "pruned", None
    elif run.frozen_at:
        template, reason = "not_listed", "not in the audience"
        next_step = "If they should have it, have them added to the subscriber list, and tell an operator."
    elif run.state is RunState.MISSED:
        template, reason, next_step = "not_prepared", "run missed", ASK_OPERATOR_TO_REPLAY
    else:
        templates = {RunState.FAILED: "late", RunState.HELD: "held", RunState.CANCELLED: "cancelled"}
        template, reason = templates.get(run.state, "preparing"), f"run {run.state}"
    return add_run_reason(Explanation(Statement(template=template, occurred_at=due), next_step, reason), run)


def explain_unscheduled_period() -> Explanation:
    """Explain a period that fell due before its report was scheduled for the tenant, and that has no run."""
    next_step = "If they need it, ask an operator to replay the period for this subscriber."
    return Explanation(Statement(template="not_scheduled"), next_step, _NO_RUN_REASON)


def explain_withheld_mail(
    cause: str, address: str, next_step: str | None, destination: str | None = None
) -> Explanation:
    """Explain that an upcoming mail will not be sent. `cause` is a key of `sentences.toml`."""
    reason = f"will not be sent: {cause.removeprefix('because_').replace('_', ' ')}"
    statement = Statement(template="withheld", cause=cause, address=address, destination=destination)
    return Explanation(statement, next_step, reason)


def explain_suppressed_mail(cause: UnsentCause, address: str, destination: str | None = None) -> Explanation:
    """Explain that an entry on the do-not-mail list will stop a mail that has yet to be sent."""
    next_step = "If they want it, ask an operator to lift the entry on the do-not-mail list."
    return explain_withheld_mail(UNSENT_CAUSE_EXPLANATIONS[cause][0], address, next_step, destination)


def add_run_reason(explanation: Explanation, run: Run | None) -> Explanation:
    if run and run.reason and not run.frozen_at:
        return structs.replace(explanation, reason=f"{explanation.reason}: {run.reason}")
    return explanation
