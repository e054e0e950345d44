"""The mails that a plan sends from a snapshot that it has read."""

from collections.abc import Iterable, Iterator

from ledger.evidence.suppressions import SuppressionMatch
from ledger.models import DeliveryState
from operations.plans.manifest import MailKind, PlannedMail
from operations.queries.recipient_fields import build_recipient_fields
from reports.snapshot.content_hashes import ContentHasher
from reports.snapshot.snapshot import Snapshot, Subscriber
from scheduler.expansion.staging import InitialState


def iter_snapshot_mails(
    snapshot: Snapshot, tenant_id: str, period: str, recipients: Iterable[tuple[Subscriber, MailKind]]
) -> Iterator[PlannedMail]:
    hasher, edition = ContentHasher(snapshot), snapshot.edition
    for subscriber, kind in recipients:
        yield PlannedMail(
            report=edition.report,
            tenant=tenant_id,
            period=period,
            edition=edition.number,
            subscriber=subscriber.id,
            address=subscriber.address,
            kind=kind,
            **build_recipient_fields(subscriber.route),
            content=hasher.compute_hash(subscriber),
        )


def build_suppressed_state(suppression: SuppressionMatch) -> InitialState:
    """Return the state that a worker would record. A plan freezes it, so that it queues only what it lists."""
    return InitialState(DeliveryState.SKIPPED, suppression.cause, suppression.reason)
