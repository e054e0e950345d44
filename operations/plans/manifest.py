"""The manifest of a plan: who gets which content. Commands, pages and the API list and confirm plans through it."""

from collections.abc import Iterator
from enum import StrEnum
from hashlib import sha256
from typing import Protocol

from msgspec import Struct, msgpack, structs

from core.errors import ConcurrentModificationError
from ledger.deliveries.queries import Delivery
from ledger.runs.store import Run
from operations.queries.recipient_fields import RecipientFields, build_recipient_fields

_FINGERPRINT_LENGTH = 32
_CONTENT_HASH_LENGTH = 16
_encode_deterministically = msgpack.Encoder(order="deterministic").encode


class MailKind(StrEnum):
    FIRST = "first"  # The subscriber's first mail for the period, with the data that the plan has read.
    FROZEN = "frozen"  # An unsent mail, with the data that was frozen for it.
    CORRECTION = "correction"  # It replaces a mail that the subscriber has received.
    COPY = "copy"


class PlannedMail(RecipientFields, frozen=True, kw_only=True, gc=False):
    """One mail that a plan sends."""

    report: str
    tenant: str
    period: str
    edition: int
    subscriber: str
    address: str
    kind: MailKind
    content: str  # A hash of what the mail is rendered from.


class Plan(Protocol):
    """An immutable description of an operator's action, which is applied as it is or not at all."""

    @property
    def has_changes(self) -> bool: ...

    def iter_mails(self) -> Iterator[PlannedMail]:
        """Yield the mails that applying the plan queues, in a repeatable order."""
        ...

    def list_effects(self) -> list[object]:
        """Return the other consequences, as encodable values. Omit counts that change while mail is being sent."""
        ...


class MailWindow(Struct, frozen=True, kw_only=True):
    """The part of a plan's mails to list."""

    offset: int = 0
    limit: int | None = 0  # None for all that follow `offset`.


class PlanManifest(Struct, frozen=True, kw_only=True):
    fingerprint: str
    mail_count: int
    mails: tuple[PlannedMail, ...]  # Those in the requested window.

    def require_fingerprint(self, expected_fingerprint: str) -> None:
        if self.fingerprint != expected_fingerprint:
            raise PlanChangedError(expected_fingerprint)


class PlanChangedError(ConcurrentModificationError):
    def __init__(self, expected_fingerprint: str) -> None:
        super().__init__(
            f"The plan has changed since the fingerprint {expected_fingerprint!r}, so nothing was done. Plan again."
        )


NO_MAILS = MailWindow()


def build_manifest(plan: Plan, window: MailWindow = NO_MAILS) -> PlanManifest:
    """Return the fingerprint of all mails and effects of `plan`, and the mails in `window`, from a single pass."""
    fingerprint = sha256(_encode_deterministically(plan.list_effects()))
    encode_mail = msgpack.Encoder().encode
    mails: list[PlannedMail] = []
    mail_count = 0
    for mail_count, mail in enumerate(plan.iter_mails(), start=1):
        fingerprint.update(encode_mail(mail))
        if len(mails) != window.limit and mail_count > window.offset:
            mails.append(mail)
    return PlanManifest(
        fingerprint=fingerprint.hexdigest()[:_FINGERPRINT_LENGTH], mail_count=mail_count, mails=tuple(mails)
    )


def compute_outline_hash(plan: Plan) -> bytes:
    """Return a hash of all that the fingerprint covers, except the content of the mails."""
    outline_hash = sha256(_encode_deterministically(plan.list_effects()))
    for mail in plan.iter_mails():
        outline_hash.update(msgpack.encode(structs.replace(mail, content="")))
    return outline_hash.digest()


def build_frozen_mail(
    run: Run,
    delivery: Delivery,
    *,
    kind: MailKind = MailKind.FROZEN,
    address: str | None = None,
    template: str | None = None,
) -> PlannedMail:
    """Describe the mail of `delivery`, whose key identifies its data. `address` and `template` replace its own."""
    return PlannedMail(
        report=run.report,
        tenant=run.tenant,
        period=run.period,
        edition=run.edition,
        subscriber=delivery.subscriber,
        address=address or delivery.address,
        kind=kind,
        **build_recipient_fields(delivery.route),
        content=sha256(delivery.key + (template or delivery.template).encode()).digest()[:_CONTENT_HASH_LENGTH].hex(),
    )
