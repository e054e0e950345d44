"""Claims: a worker's exclusive right to send a delivery, and the fence on everything that it writes about it.

Intents and outcomes are written on the claim by one statement, which is the only database wait on the send path.
`archive_finished_claims` later moves finished claims into `deliveries` and `history` in batches.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta

from msgspec import Struct
from sqlalchemy import BigInteger, Text, bindparam, cast, delete, func, literal_column, select, update

from core.routes import Route, get_destination_name
from ledger.db.connection import Ledger, Transaction
from ledger.db.sql_types import build_batch_subquery, encode_json_text, get_json_member, in_id_list, insert_or_ignore
from ledger.deliveries.transitions import Attempt, StateTransition, apply_transitions
from ledger.identifiers import get_run_id
from ledger.models import DeliveryState, Intent, Outcome, UnsentCause
from ledger.queue.ranges import QueueRange, reenqueue_deliveries
from ledger.queue.rate_limits import record_rate_limit_usage
from ledger.runs.store import get_runs_by_id
from ledger.tables import claims, deliveries

_MAX_BACKOFF_EXPONENT = 8


class ClaimedDelivery(Struct, frozen=True, gc=False):
    id: int
    batch_number: int
    key: bytes
    subscriber: str
    address: str
    owners: list[str]
    fields: bytes
    row_count: int
    template: str
    copy: int
    retry_budget_used: int
    # None until a worker crashes while holding the claim. From then on, how many isolated renderers it has crashed.
    crash_count: int | None
    retry_refunded: bool  # it was requeued after an outage was detected, so its next rejection is attributed to it
    # The Date header of an attempt with an unknown outcome, which this attempt repeats under an idempotency key.
    original_date_header: datetime | None
    route: Route = None
    cause: UnsentCause | None = None  # SIZE if its last attempt was too large, and its files can go as links


class ClaimUpdate(Struct, frozen=True, array_like=True, gc=False):
    delivery_id: int
    batch_number: int
    intent: Intent | None
    outcome: Outcome | None


class FinishedClaim(Struct, frozen=True, gc=False):
    delivery_id: int
    worker_id: int
    relay: str
    intent: Intent | None
    outcome: Outcome | None


class FinalizationPolicy(Struct, frozen=True):
    """The project settings that `finalize_claims` needs."""

    rate_limited_relays: frozenset[str] = frozenset()
    resend_unknown_reports: frozenset[str] = frozenset()  # reports with `on_unknown = "resend"`
    idempotent_relays: frozenset[str] = frozenset()  # relays that discard a repeated mail
    max_attempts: int = 10
    retry_delay: timedelta = timedelta(minutes=1)
    reply_timeout: timedelta = timedelta(minutes=10)


FINISHED_CLAIM_COLUMNS = tuple(claims.c[name] for name in FinishedClaim.__struct_fields__)

# In an INSERT or UPDATE, SQLAlchemy reserves the column names, so the parameters of this module have other names.
_IS_IN_BATCH = (claims.c.worker_id == bindparam("claimant_id")) & (claims.c.batch_number == bindparam("batch"))
# `+ 0` disables the index on `worker_id`, for statements in which the primary key is more selective.
_IS_CLAIMED_BY_WORKER = bindparam("claimant_id") == claims.c.worker_id + literal_column("0")

_ID_RANGES = build_batch_subquery("id_ranges", first=BigInteger(), last=BigInteger())
_INSERT_CLAIMS = insert_or_ignore(claims).from_select(
    ["delivery_id", "worker_id", "batch_number", "relay"],
    select(
        deliveries.c.id,
        bindparam("claimant_id", type_=BigInteger()),
        bindparam("batch", type_=BigInteger()),
        bindparam("relay_name", type_=Text()),
    )
    .join_from(_ID_RANGES, deliveries, deliveries.c.id.between(_ID_RANGES.c.first, _ID_RANGES.c.last))
    .where(deliveries.c.state == DeliveryState.QUEUED)
    .with_for_update(of=deliveries),  # waits for a concurrent transition, then checks the state again
)
_SELECT_BATCH = (
    select(*((claims if name == "batch_number" else deliveries).c[name] for name in ClaimedDelivery.__struct_fields__))
    .join_from(claims, deliveries, deliveries.c.id == claims.c.delivery_id)
    .where(_IS_IN_BATCH)
    .execution_options(binary_results=True)
)


def claim_deliveries(
    transaction: Transaction, worker_id: int, batch_number: int, relay: str, ranges: Sequence[QueueRange]
) -> list[ClaimedDelivery]:
    """Claim the queued deliveries in `ranges` as batch `batch_number`, and return that whole batch.

    A worker that does not know whether its last claim was committed calls this again with the same `batch_number`.
    """
    if ranges:
        id_ranges = [(queue_range.first, queue_range.last) for queue_range in ranges]
        transaction.execute(
            _INSERT_CLAIMS, id_ranges=id_ranges, claimant_id=worker_id, batch=batch_number, relay_name=relay
        )
    return transaction.fetch_all(ClaimedDelivery, _SELECT_BATCH, claimant_id=worker_id, batch=batch_number)


# The SQL equivalent of `_format_claim_key`.
_CLAIM_KEY = (
    literal_column("'d'", Text())
    + cast(claims.c.delivery_id, Text())
    + literal_column("'b'")
    + cast(claims.c.batch_number, Text())
)
# The updates are looked up by key in a JSON object instead of being joined, so that wrong statistics cannot mislead
# the planner. Each is passed as the text to store, so the database need not parse it.
_UPDATE_CLAIMS = (
    update(claims)
    .where(in_id_list(claims.c.delivery_id, "ids"), _IS_CLAIMED_BY_WORKER)
    .values(
        intent=func.coalesce(get_json_member("intents", _CLAIM_KEY), claims.c.intent),
        outcome=func.coalesce(claims.c.outcome, get_json_member("outcomes", _CLAIM_KEY)),
    )
    .returning(claims.c.delivery_id, claims.c.batch_number)
)


def _format_claim_key(claim_update: ClaimUpdate) -> str:
    return f"d{claim_update.delivery_id}b{claim_update.batch_number}"


async def write_claim_updates(ledger: Ledger, worker_id: int, claim_updates: Sequence[ClaimUpdate]) -> dict[int, int]:
    """Commit intents and outcomes. This is idempotent.

    Return the batch number of each of these claims that the worker still holds, by delivery id. An update with another
    batch number has not been written.
    """
    intents, outcomes = {}, {}
    for claim_update in claim_updates:
        if claim_update.intent:
            intents[_format_claim_key(claim_update)] = encode_json_text(claim_update.intent)
        if claim_update.outcome:
            outcomes[_format_claim_key(claim_update)] = encode_json_text(claim_update.outcome)
    rows = await ledger.write_statement(
        _UPDATE_CLAIMS,
        intents=encode_json_text(intents),
        outcomes=encode_json_text(outcomes),
        ids=encode_json_text([claim_update.delivery_id for claim_update in claim_updates]),
        claimant_id=worker_id,
    )
    return dict(rows)


_DELETE_FINISHED = (
    delete(claims)
    .where(in_id_list(claims.c.delivery_id, "ids"), _IS_CLAIMED_BY_WORKER, claims.c.outcome.is_not(None))
    .returning(*FINISHED_CLAIM_COLUMNS)
)


def archive_finished_claims(
    transaction: Transaction, worker_id: int, ids: list[int], policy: FinalizationPolicy
) -> None:
    """Move the worker's recorded outcomes for these deliveries into `deliveries` and `history`. This is idempotent."""
    if ids:
        finished_claims = transaction.fetch_all(FinishedClaim, _DELETE_FINISHED, claimant_id=worker_id, ids=ids)
        finalize_claims(transaction, finished_claims, policy)


def finalize_claims(
    transaction: Transaction, finished_claims: Sequence[FinishedClaim], policy: FinalizationPolicy
) -> None:
    """Apply the results of claims that the caller has deleted, and count the claims against rate limits."""
    transitions, unknown_claims = [], []
    for claim in finished_claims:
        if transition := _derive_transition(claim):
            transitions.append(transition)
            if transition.state is DeliveryState.UNKNOWN and not transition.cause:
                unknown_claims.append(claim)
    apply_transitions(transaction, transitions)
    if unknown_claims and (policy.resend_unknown_reports or policy.idempotent_relays):
        _requeue_unknown_deliveries(transaction, unknown_claims, policy)
    if policy.rate_limited_relays:
        message_counts = Counter(claim.relay for claim in finished_claims if claim.relay in policy.rate_limited_relays)
        record_rate_limit_usage(transaction, message_counts)


def _derive_transition(claim: FinishedClaim) -> StateTransition | None:
    """Return the transition that `claim` causes, or None if it has neither an intent nor an outcome."""
    intent, outcome = claim.intent, claim.outcome
    if intent and intent.redirected and (not outcome or outcome.state in (DeliveryState.SENT, DeliveryState.UNKNOWN)):
        return StateTransition(
            claim.delivery_id,
            DeliveryState.QUEUED,
            DeliveryState.SKIPPED,
            reason=f"Redirected to the test address. {outcome.reason if outcome else 'No answer is on record.'}",
            cause=UnsentCause.REDIRECTED,
            attempt=_build_attempt(claim, outcome.occurred_at if outcome else intent.date_header),
        )
    if outcome:
        was_attempted = intent or outcome.state not in (DeliveryState.SKIPPED, DeliveryState.UNKNOWN)
        # No bad address explains a destination's refusal, so it is a dead letter, which is always a finding.
        is_refused_by_destination = outcome.state is DeliveryState.REJECTED and get_destination_name(claim.relay)
        return StateTransition(
            claim.delivery_id,
            DeliveryState.QUEUED,
            DeliveryState.FAILED if is_refused_by_destination else outcome.state,
            reason=outcome.reason,
            cause=outcome.cause,
            next_attempt_at=outcome.next_attempt_at,
            attempt=_build_attempt(claim, outcome.occurred_at) if was_attempted else None,
            retry_budget_used=outcome.retry_budget_used,
            crash_count=outcome.crash_count,
        )
    if intent:  # with no outcome, the mail may or may not have reached the relay
        return StateTransition(
            claim.delivery_id,
            DeliveryState.QUEUED,
            DeliveryState.UNKNOWN,
            reason="The worker stopped while the end of the mail was on its way to the relay.",
            attempt=_build_attempt(claim, intent.date_header),
        )
    return None


def _build_attempt(claim: FinishedClaim, occurred_at: datetime) -> Attempt:
    return Attempt(
        worker_id=claim.worker_id,
        relay=claim.relay,
        occurred_at=occurred_at,
        intent=claim.intent,
        provider_message_id=claim.outcome.provider_message_id if claim.outcome else None,
    )


def _requeue_unknown_deliveries(
    transaction: Transaction, unknown_claims: Sequence[FinishedClaim], policy: FinalizationPolicy
) -> None:
    """Requeue the unknown deliveries whose relay discards duplicates, or whose report prefers a duplicate to a loss."""
    delivery_ids = [claim.delivery_id for claim in unknown_claims]
    runs_by_id = get_runs_by_id(transaction, set(map(get_run_id, delivery_ids)))
    used_budgets = transaction.fetch_dict(
        select(deliveries.c.id, deliveries.c.retry_budget_used).where(in_id_list(deliveries.c.id, "ids")),
        ids=delivery_ids,
    )
    transitions = []
    for claim in unknown_claims:
        report, retry_budget_used = runs_by_id[get_run_id(claim.delivery_id)].report, used_budgets[claim.delivery_id]
        if claim.relay in policy.idempotent_relays and claim.intent:
            transaction.execute(
                update(deliveries).filter_by(id=claim.delivery_id).values(original_date_header=claim.intent.date_header)
            )
            reason = "To be repeated under its idempotency key, so the relay will send it only once."
        elif report in policy.resend_unknown_reports and retry_budget_used < policy.max_attempts:
            reason = 'To be sent again, as `on_unknown = "resend"` says.'
        else:
            continue
        if claim.outcome:
            delay = policy.retry_delay * (1 << min(max(retry_budget_used - 1, 0), _MAX_BACKOFF_EXPONENT))
        else:  # the worker's lease expired, but it may still be running and record the relay's reply
            delay = policy.reply_timeout
        transitions.append(
            StateTransition(
                claim.delivery_id,
                DeliveryState.UNKNOWN,
                DeliveryState.QUEUED,
                reason=reason,
                next_attempt_at=transaction.now + delay,
            )
        )
    apply_transitions(transaction, transitions)


_DELETE_UNFINISHED = (
    delete(claims)
    .where(in_id_list(claims.c.delivery_id, "ids"), claims.c.outcome.is_(None), _IS_IN_BATCH)
    .returning(claims.c.delivery_id)
)


def release_claims(transaction: Transaction, worker_id: int, unsent: Collection[ClaimedDelivery]) -> None:
    """Return deliveries to the queue. The worker has not written the end of their messages, and never will."""
    for batch_number in {delivery.batch_number for delivery in unsent}:
        delivery_ids = [delivery.id for delivery in unsent if delivery.batch_number == batch_number]
        result = transaction.execute(_DELETE_UNFINISHED, ids=delivery_ids, claimant_id=worker_id, batch=batch_number)
        enqueue_unclaimed_deliveries(transaction, result.scalars().all())


def enqueue_unclaimed_deliveries(transaction: Transaction, ids: Collection[int]) -> None:
    """Restore the queue ranges of queued deliveries whose claims the caller has deleted."""
    if ids:
        reenqueue_deliveries(transaction, get_runs_by_id(transaction, set(map(get_run_id, ids))), dict.fromkeys(ids))


def revoke_claims(transaction: Transaction, ids: Iterable[int]) -> set[int]:
    """Lock deliveries and delete their claims, so that the caller can change their state.

    Return the ids of those whose claims cannot be revoked, because they have an intent or an outcome.
    """
    ids = sorted(ids)
    is_requested = in_id_list(claims.c.delivery_id, "ids")
    lock_deliveries = select(deliveries.c.id).where(in_id_list(deliveries.c.id, "ids")).with_for_update()
    transaction.execute(lock_deliveries, ids=ids).all()
    transaction.execute(
        delete(claims).where(is_requested, claims.c.intent.is_(None), claims.c.outcome.is_(None)), ids=ids
    )
    return set(transaction.execute(select(claims.c.delivery_id).where(is_requested), ids=ids).scalars())
