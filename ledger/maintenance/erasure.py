"""Erasing a person's data. A delivery retains its key, state and times, and a suppression retains its keyed hash."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from sqlalchemy import delete, select, update

from core.errors import ConcurrentModificationError
from ledger.admin.known_ids import load_rename_map
from ledger.db.connection import Ledger, Transaction
from ledger.db.restore_detection import get_block_reason, mark_ledger_authoritative
from ledger.db.schema import get_ledger_secret
from ledger.db.sql_types import in_id_list
from ledger.deliveries.queries import Delivery, get_deliveries_by_id
from ledger.deliveries.transitions import StateTransition, apply_transitions
from ledger.events.deleted_payloads import delete_payloads
from ledger.evidence.suppressions import SubscriptionHasher
from ledger.identifiers import MAX_AUDIENCE_SIZE, compute_search_hash
from ledger.keyed_hashes import canonicalize_address, hash_address
from ledger.maintenance.pii_search import (
    ERASED_PLACEHOLDER,
    PiiMatch,
    SearchTerms,
    build_tenant_condition,
    search_column_for_pii,
)
from ledger.maintenance.retention import RetentionStage, select_owners_in_use
from ledger.models import DeliveryState, RunState, UnsentCause
from ledger.queue.claims import revoke_claims
from ledger.runs.leases import delete_staged_rows
from ledger.runs.row_blocks import delete_owned_blocks, rewrite_row_chunks
from ledger.runs.store import lock_runs
from ledger.subscribers.directory import invalidate_directory_entries
from ledger.tables import (
    deliveries,
    editions,
    event_runs,
    events,
    evidence,
    former_addresses,
    history,
    runs,
    suppressions,
)

# By run id: the owners whose rows no other subscriber needs, or None if no other subscriber needs any of the run.
type ExclusiveOwnersByRun = Mapping[int, set[str] | None]

_ERASED_REASON = "The person's data was erased."
_SELECT_EVENT_RUN_IDS = select(runs.c.id).join(event_runs, event_runs.c.run_id == runs.c.id)
_UPDATE_DELIVERIES = update(deliveries).where(in_id_list(deliveries.c.id, "ids"))


def select_delivery_addresses(transaction: Transaction, subject_deliveries: Collection[Delivery]) -> set[str]:
    """Return the current and former addresses of the deliveries."""
    query = select(former_addresses.c.address).where(in_id_list(former_addresses.c.delivery_id, "ids"))
    addresses = set(transaction.execute(query, ids=[delivery.id for delivery in subject_deliveries]).scalars())
    return (addresses | {delivery.address for delivery in subject_deliveries}) - {""}


def is_delivery_erased(delivery: Delivery) -> bool:
    return delivery.reason == _ERASED_REASON


def is_delivery_unsent(delivery: Delivery) -> bool:
    """Return True if `delivery` is waiting for a worker or for a replay."""
    return delivery.state in (DeliveryState.QUEUED, DeliveryState.FAILED) or delivery.cause is UnsentCause.EXCLUDED


def find_exclusive_owners(transaction: Transaction, subject_deliveries: Collection[Delivery]) -> ExclusiveOwnersByRun:
    """Return the owners that only `subject_deliveries` need, for each of their runs that still has content."""
    deliveries_by_run = defaultdict(list)
    for delivery in subject_deliveries:
        deliveries_by_run[delivery.run_id].append(delivery)
    exclusive_owners: dict[int, set[str] | None] = {}
    for run_id, run_deliveries in deliveries_by_run.items():
        if transaction.execute(select(editions.c.run_id).filter_by(run_id=run_id)).first():
            subject_owners = {owner for delivery in run_deliveries for owner in delivery.owners}
            other_owners = select_owners_in_use(transaction, run_id, [delivery.id for delivery in run_deliveries])
            exclusive_owners[run_id] = None if other_owners is None else subject_owners - other_owners
    return exclusive_owners


def find_events_with_pii(
    transaction: Transaction,
    addresses: SearchTerms,
    names: SearchTerms,
    owners: ExclusiveOwnersByRun,
    tenant: str | None,
) -> set[int]:
    """Return the ids of the events to erase.

    These are the events that contain one of `addresses`, and the events of the person's runs that contain one of
    `names` or that no other subscriber needs.
    """
    matches = [*search_column_for_pii(transaction, addresses, events.c.payload, build_tenant_condition(events, tenant))]
    exclusive_run_ids_by_event: defaultdict[int, list[int]] = defaultdict(list)
    for run_id, exclusive_owners in owners.items():
        run_event_ids = select(event_runs.c.event_id).filter_by(run_id=run_id)
        matches += search_column_for_pii(transaction, names, events.c.payload, events.c.id.in_(run_event_ids))
        for event_id in transaction.execute(run_event_ids).scalars():
            if exclusive_owners is None or str(event_id) in exclusive_owners:  # a digest lists event ids as owners
                exclusive_run_ids_by_event[event_id].append(run_id)
    return {match.primary_key[0] for match in matches} | {
        event_id
        for event_id, run_ids in exclusive_run_ids_by_event.items()
        if not _is_event_needed(transaction, event_id, excluded_run_ids=run_ids)
    }


def _is_event_needed(transaction: Transaction, event_id: int, *, excluded_run_ids: Collection[int]) -> bool:
    may_have_audience = (runs.c.audience > 0) | (runs.c.frozen_at.is_(None) & (runs.c.state != RunState.CANCELLED))
    query = _SELECT_EVENT_RUN_IDS.where(
        may_have_audience, event_runs.c.event_id == event_id, runs.c.id.not_in(excluded_run_ids)
    )
    return transaction.execute(query).first() is not None


def select_unread_event_ids(transaction: Transaction, ids: Collection[int]) -> list[int]:
    """Return those of the event `ids` that are not cancelled, and are unrouted or have an unfrozen run."""
    unread_run_ids = _SELECT_EVENT_RUN_IDS.where(event_runs.c.event_id == events.c.id, runs.c.frozen_at.is_(None))
    query = select(events.c.id).where(
        in_id_list(events.c.id, "ids"),
        events.c.cancelled_at.is_(None),
        events.c.listener_count.is_(None) | unread_run_ids.exists(),
    )
    return list(transaction.execute(query, ids=list(ids)).scalars())


def erase_events(transaction: Transaction, ids: Collection[int]) -> None:
    """Clear the payloads of the events, and cancel those that have not been read."""
    statement = update(events).where(in_id_list(events.c.id, "ids"))
    transaction.execute(statement.values(cancelled_at=transaction.now), ids=select_unread_event_ids(transaction, ids))
    delete_payloads(transaction, ids)


def erase_deliveries(transaction: Transaction, ids: list[int], addresses: SearchTerms, action_id: int) -> None:
    """Cancel the unsent deliveries among `ids`, and clear the personal data of all of them.

    Raise `ConcurrentModificationError` if a worker has committed an intent for one.
    """
    if in_flight_ids := revoke_claims(transaction, ids):
        raise ConcurrentModificationError(
            f"A mail to this person (delivery {min(in_flight_ids)}) is being sent right now. "
            "Nothing was erased; try again in a moment."
        )
    subject_deliveries = get_deliveries_by_id(transaction, ids)
    cancellations = [
        StateTransition(
            delivery.id, delivery.state, DeliveryState.CANCELLED, reason=_ERASED_REASON, cause=UnsentCause.OPERATOR
        )
        for delivery in subject_deliveries
        if is_delivery_unsent(delivery)
    ]
    apply_transitions(transaction, cancellations, action_id)

    clear_deliveries = _UPDATE_DELIVERIES.values(
        address="",
        address_hash=compute_search_hash(""),
        owners=[],
        fields=None,
        reason=_ERASED_REASON,
        version=deliveries.c.version + 1,
    )
    transaction.execute(clear_deliveries, ids=ids)
    _erase_subscriber_ids(
        transaction, [delivery for delivery in subject_deliveries if addresses.pattern.search(delivery.subscriber)]
    )
    clear_history = update(history).where(in_id_list(history.c.delivery_id, "ids"))
    transaction.execute(clear_history.values(address=None, reason=None, body_hash=None), ids=ids)
    for table in (evidence, former_addresses):
        transaction.execute(delete(table).where(in_id_list(table.c.delivery_id, "ids")), ids=ids)
    invalidate_directory_entries(transaction, ids)


def _erase_subscriber_ids(transaction: Transaction, identifying_deliveries: Collection[Delivery]) -> None:
    """Replace subscriber ids that contain the person's address."""
    if not identifying_deliveries:
        return
    transaction.execute(
        _UPDATE_DELIVERIES.values(
            subscriber=ERASED_PLACEHOLDER, subscriber_hash=compute_search_hash(ERASED_PLACEHOLDER)
        ),
        ids=[delivery.id for delivery in identifying_deliveries],
    )
    # A correction could no longer detect that this subscriber has received the mail. Starting retention prevents one.
    transaction.execute(
        update(runs)
        .where(in_id_list(runs.c.id, "ids"), runs.c.retention_stage_started == 0)
        .values(retention_stage_started=RetentionStage.CONTENT),
        ids=[delivery.run_id for delivery in identifying_deliveries],
    )


def erase_staged_rows(transaction: Transaction, addresses: Iterable[str], tenant: str | None) -> None:
    """Delete the staged rows of unfrozen runs that contain one of `addresses`. Those runs are read again.

    Any reader may have the person's data in memory, so every lease is revoked. Raise `ConcurrentModificationError` if
    such a run is published concurrently.
    """
    is_in_tenant = build_tenant_condition(runs, tenant)
    revoke_leases = update(runs).values(fencing_token=runs.c.fencing_token + 1)
    transaction.execute(revoke_leases.where(runs.c.next_read_at > transaction.now, is_in_tenant))
    query = (
        select(runs.c.id)
        .join_from(deliveries, runs, runs.c.id == deliveries.c.id // MAX_AUDIENCE_SIZE)
        .where(deliveries.c.address_hash.in_(map(compute_search_hash, addresses)))
        .where(runs.c.frozen_at.is_(None), is_in_tenant)
    )
    for run in lock_runs(transaction, transaction.execute(query).scalars().all()).values():
        if run.frozen_at:
            raise ConcurrentModificationError(
                f"A run with this person (report {run.report}, tenant {run.tenant}, period {run.period}) was published "
                "just now. Nothing was erased; try again."
            )
        delete_staged_rows(transaction, run.id)
        transaction.execute(revoke_leases.where(runs.c.id == run.id))


def erase_row_chunks(transaction: Transaction, owners: ExclusiveOwnersByRun) -> None:
    for run_id, exclusive_owners in owners.items():
        if exclusive_owners is None:
            delete_owned_blocks(transaction, run_id)
            transaction.execute(delete(editions).filter_by(run_id=run_id))
        else:
            rewrite_row_chunks(transaction, {(run_id, owner) for owner in exclusive_owners}, lambda _chunk: None)


def erase_suppressions(
    transaction: Transaction,
    addresses: Collection[str],
    subscriptions: Collection[tuple[str, str, str]],
    tenant: str | None,
) -> None:
    """Clear the text of the suppressions of `addresses` and of each `(tenant, report, subscriber)`."""
    secret = get_ledger_secret(transaction)
    subject_hashes = [hash_address(secret, address) for address in addresses]
    hasher = SubscriptionHasher(secret, load_rename_map(transaction))
    for subscription in subscriptions:
        subject_hashes += hasher.list_hashes(*subscription)
    canonical_addresses = [canonicalize_address(address) for address in addresses]
    transaction.execute(
        update(suppressions)
        .where(suppressions.c.subject_hash.in_(subject_hashes) | suppressions.c.address.in_(canonical_addresses))
        .where(build_tenant_condition(suppressions, tenant))
        .values(address=None, subscriber=None, reason=None)
    )


def erase_evidence(transaction: Transaction, matches: Iterable[PiiMatch]) -> None:
    for match in matches:
        transaction.execute(delete(evidence).where(*match.row_conditions))


def wipe_free_space(ledger: Ledger) -> str | None:
    """Remove erased data from the database's files, if they are local. Return the reason if some remains."""
    was_authoritative = not ledger.read(get_block_reason)

    def restore_origin() -> None:
        if was_authoritative:
            ledger.write(mark_ledger_authoritative)

    return ledger.dialect.wipe_free_space(on_rewritten=restore_origin)
