"""Finding who needs a correction: the subscribers whose last mail renders differently from a new snapshot."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, partial
from itertools import chain

from msgspec import Struct, structs

from core.errors import DataError
from core.routes import AddressRole, get_address_role
from ledger.db.connection import Ledger
from ledger.deliveries.queries import Delivery, list_run_deliveries
from ledger.models import DeliveryState, UnsentCause
from ledger.runs.row_blocks import fetch_row_chunks
from ledger.runs.snapshots import fetch_frozen_editions, fetch_template_files
from ledger.runs.store import Run
from reports.models.edition import Edition
from reports.rendering.loading.template_set import TemplateSet
from reports.snapshot.snapshot import Snapshot, Subscriber
from reports.snapshot.untyped_editions import EditionUpgrader
from scheduler.expansion.choices import load_chosen_settings
from scheduler.expansion.corrections.mail_content import (
    ContentMatch,
    EditionRenderer,
    MailContent,
    PartDiff,
    diff_contents,
    match_contents,
)
from scheduler.expansion.late_rows import select_late_row_runs
from scheduler.expansion.recipient_matching import find_same_recipient
from scheduler.expansion.staging import InitialState, InitialStateResolver

_PAGE_SIZE = 500
_RECEIVED_STATES = (DeliveryState.SENT, DeliveryState.DELIVERED, DeliveryState.UNKNOWN)
_PENDING_STATES = (DeliveryState.QUEUED, DeliveryState.REJECTED, DeliveryState.SKIPPED)
_OMISSION_CAUSES = (
    UnsentCause.UNCHANGED,
    UnsentCause.INCOMPLETE,
    UnsentCause.EXCLUDED,
    UnsentCause.REDIRECTED,
    UnsentCause.BLOCKED,
    UnsentCause.OWNER_MISMATCH,
    UnsentCause.CONDITION,
    UnsentCause.COOLDOWN,
)
_SKIPPED_AS_UNCHANGED = InitialState(
    state=DeliveryState.SKIPPED, cause=UnsentCause.UNCHANGED, reason="The subscriber already has this content."
)
_SKIPPED_AS_INCOMPLETE = InitialState(
    state=DeliveryState.SKIPPED,
    cause=UnsentCause.INCOMPLETE,
    reason="The subscriber already has a mail for this period, which was read before the period ended.",
)


class EditionComparison(Struct, frozen=True, kw_only=True):
    """How a new snapshot differs from a period's earlier editions. The sets contain recipient ids."""

    changed_ids: frozenset[str]  # They received a mail, and it would now render differently.
    unchanged_ids: frozenset[str]  # They received a mail, and it would now render the same.
    reordered_ids: frozenset[str]  # Those of `unchanged_ids` whose rows have come back in another order.
    # `changed_ids`, those of `unchanged_ids` whose mail was itself a correction, and those who have no mail for the
    # period but have some of its rows as the late rows of another.
    correction_ids: frozenset[str]
    identical_pending_ids: frozenset[str]  # The last edition has an identical, unsent mail for them.
    outdated_count: int  # Queued mails of the last edition that should no longer be sent.

    def wrap_state_resolver(self, resolve_state: InitialStateResolver) -> InitialStateResolver:
        """Return a resolver for the correction, which skips the subscribers whose content is unchanged."""

        def resolve_correction_state(subscriber: Subscriber) -> InitialState:
            if subscriber.recipient_id in self.unchanged_ids:
                return _SKIPPED_AS_UNCHANGED
            if (subscriber.is_empty or subscriber.withholding) and subscriber.recipient_id in self.changed_ids:
                # A mail that was wrong is corrected, whatever `when_empty`, `send_if` and `cooldown` say.
                subscriber = structs.replace(subscriber, is_empty=False, withholding=None)
            return resolve_state(subscriber)

        return resolve_correction_state

    def wrap_reread_resolver(self, resolve_state: InitialStateResolver) -> InitialStateResolver:
        """Return a resolver for a period that was read too early, which skips every subscriber who has a mail."""

        def resolve_reread_state(subscriber: Subscriber) -> InitialState:
            if subscriber.recipient_id in self.changed_ids:
                return _SKIPPED_AS_INCOMPLETE
            return _SKIPPED_AS_UNCHANGED if subscriber.recipient_id in self.unchanged_ids else resolve_state(subscriber)

        return resolve_reread_state


type _ContentLoader = Callable[[], MailContent | None]


def compare_editions(
    ledger: Ledger, earlier_editions: Sequence[Run], snapshot: Snapshot, *, is_superseded: bool
) -> EditionComparison:
    """Compare `snapshot` with the last mail that each subscriber received. Raise `DataError` if content was pruned.

    `is_superseded` says that the unsent deliveries of `earlier_editions` have been cancelled. One that is still queued
    then has a committed intent, so it counts as received.
    """
    received_states = (*_RECEIVED_STATES, DeliveryState.QUEUED) if is_superseded else _RECEIVED_STATES
    build_new_content = _create_content_builder(ledger, earlier_editions, snapshot)
    changed_ids: set[str] = set()
    unchanged_ids: set[str] = set()
    identical_pending_ids: set[str] = set()
    reordered_ids: set[str] = set()
    correction_ids: set[str] = set()
    outdated_count = 0
    matched_ids: set[str] = set()  # of the recipients who are one of several
    erased_roles: defaultdict[str, set[AddressRole | None]] = defaultdict(set)  # by subscriber id
    for run in reversed([run for run in earlier_editions if run.frozen_at]):
        for delivery, load_old_content in _iter_frozen_mails(ledger, run, snapshot):
            recipients = snapshot.list_recipients(delivery.subscriber)
            subscriber = find_same_recipient(delivery, recipients)
            if delivery.route and delivery.fields is None and delivery.state in received_states:
                erased_roles[delivery.subscriber].add(get_address_role(delivery.route))
            if subscriber is None:
                outdated_count += delivery.state is DeliveryState.QUEUED
                continue
            if delivery.route or subscriber.route or len(recipients) > 1:
                matched_ids.add(subscriber.recipient_id)
            if (
                subscriber.recipient_id in changed_ids or subscriber.recipient_id in unchanged_ids
            ):  # Decided by a mail seen earlier.
                continue
            old_content = load_old_content()
            match = ContentMatch.DIFFERENT
            if old_content:
                match = match_contents(delivery, old_content, build_new_content(subscriber, old_content))
            is_identical = match is not ContentMatch.DIFFERENT
            # The sender is not part of the content, but a relay may have refused the unsent mail because of it.
            has_old_sender = old_content is not None and old_content.renderer.edition.sender != snapshot.edition.sender
            if delivery.state in received_states:
                (unchanged_ids if is_identical or old_content is None else changed_ids).add(subscriber.recipient_id)
                if match is ContentMatch.REORDERED:
                    reordered_ids.add(subscriber.recipient_id)
                if old_content and (old_content.is_correction or not is_identical):
                    correction_ids.add(subscriber.recipient_id)
            elif not is_identical or (has_old_sender and delivery.state is not DeliveryState.SKIPPED):
                outdated_count += delivery.state is DeliveryState.QUEUED
            elif not run.superseded and _is_still_pending(delivery, subscriber):
                identical_pending_ids.add(subscriber.recipient_id)
    # An erased delivery no longer has its address. It may be any recipient of its role who has no other delivery.
    for subscriber_id, roles in erased_roles.items():
        unchanged_ids.update(
            recipient.recipient_id
            for recipient in snapshot.iter_recipients(subscriber_id)
            if get_address_role(recipient.route) in roles and recipient.recipient_id not in matched_ids
        )
    if snapshot.repeated_row_owner_keys:
        correction_ids |= set(_iter_late_row_recipients(ledger, earlier_editions[0], snapshot)) - unchanged_ids
    return EditionComparison(
        changed_ids=frozenset(changed_ids),
        unchanged_ids=frozenset(unchanged_ids),
        reordered_ids=frozenset(reordered_ids),
        correction_ids=frozenset(correction_ids),
        identical_pending_ids=frozenset(identical_pending_ids),
        outdated_count=outdated_count,
    )


def diff_editions(
    ledger: Ledger, earlier_editions: Sequence[Run], snapshot: Snapshot, subscriber_ids: Collection[str]
) -> dict[str, tuple[PartDiff, ...]]:
    """Return, for each of `subscriber_ids` who has received a mail, how `snapshot` changes the last one."""
    build_new_content = _create_content_builder(ledger, earlier_editions, snapshot)
    diffs: dict[str, tuple[PartDiff, ...]] = {}
    for run in reversed([run for run in earlier_editions if run.frozen_at]):
        for delivery, load_old_content in _iter_frozen_mails(ledger, run, snapshot):
            if len(diffs) == len(subscriber_ids):
                return diffs
            is_requested = delivery.subscriber in subscriber_ids and delivery.subscriber not in diffs
            if not is_requested or delivery.state not in _RECEIVED_STATES:
                continue
            if (old_content := load_old_content()) and (subscriber := snapshot.find_subscriber(delivery.subscriber)):
                new_content = build_new_content(subscriber, old_content)
                diffs[subscriber.id] = diff_contents(delivery, old_content, new_content)
    return diffs


def _iter_late_row_recipients(ledger: Ledger, run: Run, snapshot: Snapshot) -> Iterator[str]:
    """Yield the ids of the recipients whose mail for a period after `run` has rows of `snapshot`.

    An unsent mail counts too, because a retry or a replay can still send it with its frozen rows.
    """
    for later_run in ledger.read(select_late_row_runs, run):
        for delivery in chain.from_iterable(_iter_delivery_pages(ledger, later_run)):
            if delivery.cause in (UnsentCause.EMPTY, UnsentCause.SUPERSEDED):
                continue
            recipient = find_same_recipient(delivery, snapshot.list_recipients(delivery.subscriber))
            if recipient and snapshot.has_repeated_rows(recipient):
                yield recipient.recipient_id


def _create_content_builder(
    ledger: Ledger, earlier_editions: Sequence[Run], snapshot: Snapshot
) -> Callable[[Subscriber, MailContent], MailContent]:
    """Return a function that builds a subscriber's content in `snapshot`, for comparison with their earlier content.

    A setting that they have chosen keeps its earlier value, because a new language does not make a sent mail wrong.
    """
    renderer = EditionRenderer(snapshot.frozen_edition, snapshot.templates)
    chosen_settings = load_chosen_settings(ledger, earlier_editions[0]) if earlier_editions else {}

    def build_content(subscriber: Subscriber, old_content: MailContent) -> MailContent:
        row_chunks = snapshot.get_content_chunks(subscriber.owners)
        content = MailContent(renderer=renderer, fields=subscriber.fields, row_chunks=row_chunks)
        return content.copy_settings(old_content, chosen_settings.get(subscriber.id, ()))

    return build_content


def _iter_frozen_mails(ledger: Ledger, run: Run, snapshot: Snapshot) -> Iterator[tuple[Delivery, _ContentLoader]]:
    """Yield each delivery of `run` with a function that returns its content, or None if it was erased.

    Templates are loaded on demand, because those of an erased delivery may have been deleted. If `run` was frozen
    in format 1, its content gets the column types and the built-in phrases of `snapshot`.
    """
    frozen_edition = ledger.read(fetch_frozen_editions, [run.id]).get(run.id)
    if run.retention_stage_started or frozen_edition is None:
        raise DataError(f"The content of edition {run.edition} has been pruned, so there is nothing to compare with.")
    edition = Edition.from_bytes(frozen_edition)
    upgrader = None if edition.subscriber_types else EditionUpgrader(edition, snapshot.edition)
    if upgrader:
        frozen_edition = upgrader.encode_edition()

    @cache
    def load_renderer(template_version: str) -> EditionRenderer:
        template_files = ledger.read(fetch_template_files, [template_version])[template_version]
        templates = TemplateSet(template_version, template_files)
        if upgrader:
            templates = templates.update_built_in_phrases(snapshot.templates)
        return EditionRenderer(frozen_edition, templates)

    def load_content(delivery: Delivery, row_chunks: list[bytes]) -> MailContent | None:
        if delivery.fields is None:
            return None
        fields = edition.remove_first_mail_marker(delivery.fields)
        is_correction = edition.number > 1 and fields == delivery.fields
        if upgrader:
            fields, row_chunks = upgrader.upgrade_fields(fields), list(map(upgrader.upgrade_content_chunk, row_chunks))
        return MailContent(
            renderer=load_renderer(delivery.template), fields=fields, row_chunks=row_chunks, is_correction=is_correction
        )

    for deliveries in _iter_delivery_pages(ledger, run):
        chunk_keys = [(run.id, owner) for delivery in deliveries for owner in delivery.owners]
        chunks_by_key = ledger.read(fetch_row_chunks, chunk_keys)
        for delivery in deliveries:
            row_chunks = [chunk for owner in delivery.owners for chunk in chunks_by_key.get((run.id, owner), ())]
            yield delivery, partial(load_content, delivery, row_chunks)


def _iter_delivery_pages(ledger: Ledger, run: Run) -> Iterator[list[Delivery]]:
    last_id = 0
    while deliveries := ledger.read(list_run_deliveries, run.id, after=last_id, limit=_PAGE_SIZE):
        yield deliveries
        last_id = deliveries[-1].id


def _is_still_pending(delivery: Delivery, subscriber: Subscriber) -> bool:
    """Return True if the unsent `delivery` is what a new edition would create for `subscriber`."""
    was_omitted = delivery.cause in _OMISSION_CAUSES
    return delivery.state in _PENDING_STATES and delivery.address == subscriber.address and not was_omitted
