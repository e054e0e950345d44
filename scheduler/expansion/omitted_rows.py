"""Finding the late rows that a subscriber's own mail would not show, by rendering it with and without them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from msgspec import structs

from core.errors import RenderError
from reports.models.edition import LATE_DATASET_PREFIX
from reports.models.serialization import decode_msgpack
from reports.rendering.renderer import MailRenderer
from reports.snapshot.row_hashes import LateRowGroup
from reports.snapshot.snapshot import Snapshot, Subscriber


def mark_omitted_late_rows(snapshot: Snapshot) -> Snapshot:
    """Return `snapshot` with `omitted_row_counts` and `late_subscriber_counts` filled in."""
    edition, groups = snapshot.edition, snapshot.late_row_groups
    if "attach" not in (edition.option_columns or ()):  # an attached dataset then reaches everybody with its late rows
        groups = [group for group in groups if not edition.is_dataset_attached(group.dataset_name)]
    if not groups:
        return snapshot
    renderer = MailRenderer(snapshot.edition, snapshot.templates)
    row_counts: Counter[str] = Counter()
    subscriber_ids_by_period: dict[str, set[str]] = {}
    for group in groups:
        if group.dataset_name in snapshot.edition.shared:
            subscriber_ids = set(_iter_subscribers_omitting_shared_rows(snapshot, renderer, group))
            if not snapshot.has_owned_period_datasets:
                row_counts.update(dict.fromkeys(subscriber_ids, len(group.positions)))
        else:
            group_counts = dict(_iter_omitted_owned_row_counts(snapshot, renderer, group))
            row_counts.update(group_counts)
            subscriber_ids = set(group_counts)
        if subscriber_ids:
            subscriber_ids_by_period.setdefault(group.period_label, set()).update(subscriber_ids)
    subscriber_counts = {period: len(subscriber_ids) for period, subscriber_ids in subscriber_ids_by_period.items()}
    return replace(snapshot, omitted_row_counts=row_counts, late_subscriber_counts=subscriber_counts)


def _iter_omitted_owned_row_counts(
    snapshot: Snapshot, renderer: MailRenderer, group: LateRowGroup
) -> Iterator[tuple[str, int]]:
    row_counts = snapshot.spool.count_rows_by_subscriber(snapshot.snapshot_id, group.positions)
    for subscriber in filter(None, map(snapshot.find_subscriber, row_counts)):
        if _is_mail_unchanged(snapshot, subscriber, renderer, renderer, excluded_positions=group.positions):
            yield subscriber.id, row_counts[subscriber.id]


def _iter_subscribers_omitting_shared_rows(
    snapshot: Snapshot, renderer: MailRenderer, group: LateRowGroup
) -> Iterator[str]:
    """Render for one subscriber of each locale, because rendering for all would take longer than sending."""
    edition, late_name = snapshot.edition, LATE_DATASET_PREFIX + group.dataset_name
    other_rows = [row for index, row in enumerate(edition.shared[late_name]) if index not in group.positions]
    reduced_edition = structs.replace(edition, shared=edition.shared | {late_name: other_rows})
    reduced_renderer = MailRenderer(reduced_edition, snapshot.templates)
    is_omitted_by_locale: dict[str, bool] = {}
    for subscriber in snapshot.iter_subscribers():
        fields = dict(zip(edition.subscriber_columns, decode_msgpack(subscriber.fields), strict=True))
        locale = str(fields.get("locale"))
        if locale not in is_omitted_by_locale:
            is_omitted_by_locale[locale] = _is_mail_unchanged(snapshot, subscriber, renderer, reduced_renderer)
        if is_omitted_by_locale[locale]:
            yield subscriber.id


def _is_mail_unchanged(
    snapshot: Snapshot,
    subscriber: Subscriber,
    renderer: MailRenderer,
    reduced_renderer: MailRenderer,
    *,
    excluded_positions: range = range(0),
) -> bool:
    """Return False also if rendering fails: that mail becomes a dead letter, which keeps its rows."""
    recipient = subscriber.id, subscriber.address, subscriber.fields
    all_chunks = snapshot.get_content_chunks(subscriber.owners)
    reduced_chunks = snapshot.get_content_chunks(subscriber.owners, excluded_positions)
    try:
        fingerprint = renderer.compute_fingerprint(*recipient, all_chunks)
        return fingerprint == reduced_renderer.compute_fingerprint(*recipient, reduced_chunks)
    except RenderError:
        return False
