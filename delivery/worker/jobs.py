"""The send job: a claimed delivery, the frozen data that it needs, and its state in the send protocol."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum, auto
from functools import cached_property
from weakref import WeakValueDictionary

from msgspec import Struct

from core.errors import RenderError, ReportfanError
from delivery.message.composer import MessageComposer
from delivery.message.mime import NO_TRACKING_HEADERS, MimeMessage, TrackingHeaders
from delivery.payloads.models import Payload, PayloadSpec
from ledger.db.connection import Transaction
from ledger.deliveries.queries import Delivery
from ledger.identifiers import get_run_id
from ledger.models import DeliveryState, Outcome, Priority, UnsentCause
from ledger.queue.claims import ClaimedDelivery
from ledger.queue.ranges import QueueRange
from ledger.runs.row_blocks import fetch_row_chunks
from ledger.runs.snapshots import fetch_frozen_editions, fetch_template_files
from ledger.runs.store import get_runs_by_id
from reports.attachments.registry import compute_slow_row_count
from reports.models.edition import Edition
from reports.rendering.loading.template_set import TemplateSet

MAX_INLINE_ROW_COUNT = 500

type _ContextKey = tuple[int, str]  # the run id and the template version


class JobState(IntEnum):  # an IntEnum hashes in C, and every message makes five transitions
    CLAIMED = auto()  # waiting to be rendered, or being rendered
    RENDERED = auto()  # waiting for a sender
    PREPARING = auto()  # a sender has it, and has done nothing that is unsafe to repeat
    AWAITING_INTENT = auto()  # the intent is being written to the ledger
    COMMITTING = auto()  # the intent is committed, and the relay may have the message
    RETRYING = auto()  # the intent is committed, the relay did not take the message, and it is being prepared again
    FINISHED = auto()  # its outcome has been passed to the group committer
    RELEASED = auto()  # its claim goes back to the queue, with no intent and no outcome


# COMMITTING follows only AWAITING_INTENT, so nothing is sent without an intent. A job that may have an intent cannot
# become RELEASED: only an outcome stops a crash from turning that intent into an `unknown`.
JOB_TRANSITIONS: Mapping[JobState, frozenset[JobState]] = {
    JobState.CLAIMED: frozenset({JobState.RENDERED, JobState.FINISHED, JobState.RELEASED}),
    JobState.RENDERED: frozenset({JobState.PREPARING, JobState.RELEASED}),
    JobState.PREPARING: frozenset({JobState.AWAITING_INTENT, JobState.RENDERED, JobState.FINISHED, JobState.RELEASED}),
    JobState.AWAITING_INTENT: frozenset({JobState.COMMITTING, JobState.FINISHED}),
    JobState.COMMITTING: frozenset({JobState.RETRYING, JobState.FINISHED}),
    JobState.RETRYING: frozenset({JobState.AWAITING_INTENT, JobState.FINISHED}),
    JobState.FINISHED: frozenset(),
    JobState.RELEASED: frozenset(),
}
FINAL_STATES = frozenset({JobState.FINISHED, JobState.RELEASED})
# A job in one of these must not be interrupted, or its delivery could become `unknown`.
IN_FLIGHT_STATES = frozenset({JobState.AWAITING_INTENT, JobState.COMMITTING})


class IllegalTransitionError(ReportfanError):
    """A job was moved to a state that `JOB_TRANSITIONS` does not allow. This is a bug in the worker."""


@dataclass(kw_only=True)
class RunRenderContext:
    """The data that the jobs of one run and one template version share."""

    run_id: int
    frozen_edition: bytes  # empty if the ledger no longer has it
    templates: TemplateSet
    tenant_id: str = ""  # the run's current tenant; after a rename, the edition still has the former id
    slow_render_count: int = 0  # how many of its messages have blocked the event loop

    @cached_property
    def edition(self) -> Edition:
        """The decoded edition. Raise `RenderError` if it is damaged, which must fail only this run's deliveries."""
        try:
            return Edition.from_bytes(self.frozen_edition)
        except Exception as error:  # the decoder of each extension type raises its own errors
            raise RenderError(f"The frozen edition cannot be decoded ({type(error).__name__}).") from error

    @cached_property
    def slow_row_count(self) -> float:
        return compute_slow_row_count(self.edition)

    @cached_property
    def composer(self) -> MessageComposer:
        return MessageComposer(self.edition, self.templates)


class SendJob(Struct, eq=False, gc=False, kw_only=True):
    """A job can be released during any `await` unless it is in flight, so its holder checks `state` afterwards."""

    delivery: ClaimedDelivery
    render_context: RunRenderContext
    priority: int
    # None if the job must be rendered in a subprocess; its rows are then loaded just before that.
    content_chunks: list[bytes] | None
    tracking_headers: TrackingHeaders = NO_TRACKING_HEADERS
    can_link_files: bool = False  # its files are attached, and can go as download links if it is too large
    payload_spec: PayloadSpec | None = None  # set for a destination
    date_header: datetime | None = None  # None selects the time of rendering
    is_probe: bool = False  # it was claimed to test whether an outage has ended
    state: JobState = JobState.CLAIMED
    message: MimeMessage | Payload | None = None  # set from RENDERED on
    started_at: float = 0.0  # when its latest attempt began, by `time.monotonic`

    def set_state(self, state: JobState) -> None:
        """Move to `state`, or raise `IllegalTransitionError`."""
        if state not in JOB_TRANSITIONS[self.state]:
            raise IllegalTransitionError(
                f"The job of delivery {self.delivery.id} cannot go from {self.state.name} to {state.name}."
            )
        self.state = state


class UnsendableReason(Struct, frozen=True, kw_only=True):
    """Why a job ends without using an attempt."""

    state: DeliveryState
    cause: UnsentCause
    description: str

    def to_outcome(self, delivery: ClaimedDelivery, now: datetime) -> Outcome:
        return Outcome(
            state=self.state,
            occurred_at=now,
            reason=self.description,
            retry_budget_used=delivery.retry_budget_used,
            cause=self.cause,
        )


class SendJobLoader:
    """Creates the jobs of claimed deliveries. It caches a render context while a job or the last batch uses it."""

    def __init__(self) -> None:
        self._cached_contexts: WeakValueDictionary[_ContextKey, RunRenderContext] = WeakValueDictionary()
        self._last_batch_contexts: Mapping[_ContextKey, RunRenderContext] = {}

    def load_jobs(
        self,
        transaction: Transaction,
        deliveries: Sequence[ClaimedDelivery],
        ranges: Sequence[QueueRange],
        *,
        should_revalidate: bool = False,
    ) -> list[SendJob]:
        """With `should_revalidate`, compare the cached editions with the ledger, where a sender may be corrected."""
        keys = {(get_run_id(delivery.id), delivery.template) for delivery in deliveries}
        if should_revalidate:
            self._evict_changed_contexts(transaction, keys)
        contexts = self._load_contexts(transaction, keys)
        tenant_ids = {queue_range.run_id: queue_range.tenant for queue_range in ranges}
        # A claim that is repeated after a lost reply has deliveries without a range.
        if other_run_ids := {run_id for run_id, _ in keys} - tenant_ids.keys():
            tenant_ids |= {run.id: run.tenant for run in get_runs_by_id(transaction, other_run_ids).values()}
        for context in contexts.values():
            context.tenant_id = tenant_ids[context.run_id]
        chunks_by_owner = fetch_row_chunks(
            transaction,
            (
                (get_run_id(delivery.id), owner)
                for delivery in deliveries
                if delivery.row_count and _can_render_inline(delivery)
                for owner in delivery.owners
            ),
        )
        priorities = {queue_range.run_id: queue_range.priority for queue_range in ranges}
        jobs = []
        for delivery in deliveries:
            run_id, content_chunks = get_run_id(delivery.id), None
            if _can_render_inline(delivery):
                content_chunks = [
                    chunk for owner in delivery.owners for chunk in chunks_by_owner.get((run_id, owner), ())
                ]
            jobs.append(
                SendJob(
                    delivery=delivery,
                    render_context=contexts[run_id, delivery.template],
                    priority=priorities.get(run_id, Priority.LATE),
                    content_chunks=content_chunks,
                )
            )
        return jobs

    def _evict_changed_contexts(self, transaction: Transaction, keys: set[_ContextKey]) -> None:
        contexts = {key: context for key in keys if (context := self._cached_contexts.get(key))}
        frozen_editions = fetch_frozen_editions(transaction, {run_id for run_id, _ in contexts})
        for key, context in contexts.items():
            if frozen_editions.get(context.run_id) != context.frozen_edition:
                del self._cached_contexts[key]

    def _load_contexts(self, transaction: Transaction, keys: set[_ContextKey]) -> dict[_ContextKey, RunRenderContext]:
        contexts = {key: context for key in keys if (context := self._cached_contexts.get(key))}
        if missing_keys := keys - contexts.keys():
            frozen_editions = fetch_frozen_editions(transaction, {run_id for run_id, _ in missing_keys})
            files_by_version = {
                context.templates.version: context.templates.files for context in self._last_batch_contexts.values()
            }
            missing_versions = {version for _, version in missing_keys} - files_by_version.keys()
            files_by_version |= fetch_template_files(transaction, missing_versions)
            for run_id, version in missing_keys:
                contexts[run_id, version] = self._cached_contexts[run_id, version] = RunRenderContext(
                    run_id=run_id,
                    frozen_edition=frozen_editions.get(run_id, b""),
                    templates=TemplateSet(version, files_by_version.get(version, {})),
                )
        self._last_batch_contexts = contexts
        return contexts


def load_delivery_chunks(transaction: Transaction, delivery: ClaimedDelivery | Delivery) -> list[bytes]:
    """Return the frozen row chunks of all the owners of `delivery`."""
    chunks_by_owner = fetch_row_chunks(transaction, ((get_run_id(delivery.id), owner) for owner in delivery.owners))
    return [chunk for chunks in chunks_by_owner.values() for chunk in chunks]


def _can_render_inline(delivery: ClaimedDelivery) -> bool:
    # A delivery has a `crash_count` once a worker has died while holding it, and it may have been the cause.
    return delivery.row_count <= MAX_INLINE_ROW_COUNT and delivery.crash_count is None
