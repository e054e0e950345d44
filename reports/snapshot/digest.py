"""Merges the reads of several events into one digest, keeping each subscriber to their own events."""

from collections.abc import Sequence

from msgspec import structs

from core.errors import DataError
from reports.models.edition import EVENTS_DATASET_NAME
from reports.models.period import ReportEvent
from reports.models.serialization import encode_msgpack, to_serializable
from reports.snapshot.builder import SnapshotBuilder, has_owned_datasets
from reports.snapshot.spool import COMMON_DIGEST_SCOPE
from reports.sources.base import Query

_ALL_SUBSCRIBERS_SCOPE = "all"


def read_digest(digest: SnapshotBuilder, events: Sequence[ReportEvent]) -> list[str]:
    """Give each subscriber of `digest` what separate runs of `events` would have, and return the subscriber columns.

    Each event is read into a snapshot of its own, which is then merged into the digest under a scope. The event and
    its shared rows belong to `scope`, and an owner's rows to `scope:owner`. Subscribers hold those names in place of
    owners, so the rule that isolates one owner's rows also isolates one subscriber's events.
    """
    report, spool, definition = digest.report, digest.spool, digest.report.definition
    has_per_event_audience = _depends_on_event(report.subscribers_query, events)
    per_event_datasets = {
        name: dataset
        for name, dataset in definition.data.items()
        if _depends_on_event(report.dataset_queries[name], events)
    }

    common = digest.create_child()
    subscriber_columns = [] if has_per_event_audience else common.read_subscribers()
    for name, dataset in definition.data.items():
        if name not in per_event_datasets:
            common.read_dataset(name, dataset)
    digest.row_count, digest.shared_rows = common.row_count, common.shared_rows
    digest.columns[EVENTS_DATASET_NAME] = list(ReportEvent.__struct_fields__)
    if not has_per_event_audience:
        common.match_owners(common)
    spool.copy_subscribers_to_digest(common.snapshot_id, digest.snapshot_id)

    skips_empty = bool(definition.data) and definition.when_empty == "skip"
    requires_owned_rows = skips_empty and has_owned_datasets(report)
    granted_scopes = set()
    for event in events:
        child = digest.create_child(event)
        try:
            if has_per_event_audience:
                subscriber_columns = child.read_subscribers()
                spool.copy_subscribers_to_digest(child.snapshot_id, digest.snapshot_id)
            for name, dataset in per_event_datasets.items():
                child.read_dataset(name, dataset)
        except DataError as error:
            raise DataError(f"At the event {event.id} of this digest: {error}") from error
        audience = child if has_per_event_audience else common
        child.match_owners(audience)
        if has_per_event_audience:
            common.match_owners(audience)
        digest.row_count += child.row_count
        if skips_empty and not requires_owned_rows and not (child.row_count or common.row_count):
            continue

        scope = str(event.number) if has_per_event_audience or requires_owned_rows else _ALL_SUBSCRIBERS_SCOPE
        _merge_event(digest, child, event, scope)
        if scope not in granted_scopes:
            with_rows_in = (child.snapshot_id, common.snapshot_id) if requires_owned_rows else None
            spool.grant_digest_scope(audience.snapshot_id, digest.snapshot_id, scope, with_rows_in=with_rows_in)
            granted_scopes.add(scope)
    spool.copy_row_chunks(common.snapshot_id, digest.snapshot_id, COMMON_DIGEST_SCOPE)
    return subscriber_columns


def _merge_event(digest: SnapshotBuilder, child: SnapshotBuilder, event: ReportEvent, scope: str) -> None:
    """Copy `event`, and the rows that `child` read for it, into `scope` of `digest`."""
    digest.spool.copy_row_chunks(child.snapshot_id, digest.snapshot_id, scope)
    datasets = {EVENTS_DATASET_NAME: [to_serializable(structs.astuple(event))]} | child.shared_rows
    digest.spool.insert_row_chunks(
        (digest.snapshot_id, scope, position, len(rows), encode_msgpack((position, name, rows)))
        for (name, rows), position in zip(datasets.items(), digest.positions, strict=False)
    )


def _depends_on_event(query: Query, events: Sequence[ReportEvent]) -> bool:
    names = query.parameter_names - {"tenant"}
    if names == {"timezone"}:
        return any("timezone" in event.get_query_parameters() for event in events)
    return bool(names)
