"""Applies subscribers' schedules to a snapshot: who gets this frequency's mail, and when each mail is sent."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, time, timedelta
from functools import cache
from itertools import batched, groupby
from operator import itemgetter

from msgspec import Struct

from reports.definition import Report, ReportDefinition
from reports.models.edition import Edition
from reports.models.identifiers import is_blank
from reports.models.serialization import decode_msgpack
from reports.schedules import ScheduleChoice, SubscriberSchedule, resolve_schedule
from reports.snapshot.builder import SnapshotBuilder
from reports.snapshot.spool import SEND_IMMEDIATELY, UNSELECTED
from reports.tenants import Tenant

_BATCH_SIZE = 2000

# Receives the id and the effective frequency of some subscribers. Returns whether each of them is in the audience.
type AudienceSelector = Callable[[Sequence[tuple[str, str | None]]], Sequence[bool]]


class ScheduleRules(Struct, frozen=True, kw_only=True):
    """How one read applies schedules. By default, every subscriber is selected and no mail waits."""

    select_audience: AudienceSelector | None = None
    get_send_time: Callable[[SubscriberSchedule], datetime | None] | None = None


class ScheduleCounts(Struct, kw_only=True):
    selected_count: int = 0
    unselected_count: int = 0
    waiting_count: int = 0


def _iter_choices(builder: SnapshotBuilder, columns: Sequence[str]) -> Iterator[tuple[str, ScheduleChoice]]:
    """Yield the id and the choice of each spooled subscriber, in order of id. Of several rows, the first counts."""
    read_choice = _build_choice_reader(columns, builder.option_columns)
    for subscriber_id, rows in groupby(builder.spool.iter_subscriber_fields(builder.snapshot_id), itemgetter(0)):
        yield subscriber_id, read_choice(next(rows)[1])


def read_subscriber_schedule(edition: Edition, fields: bytes, report: Report, tenant: Tenant) -> SubscriberSchedule:
    """Return the effective schedule of the subscriber whose row in `edition` is `fields`."""
    choice = _build_choice_reader(edition.subscriber_columns, edition.option_columns or {})(fields)
    return resolve_schedule(choice, report.definition, tenant.timezone)


def build_schedule_reader(edition: Edition, definition: ReportDefinition) -> Callable[[bytes], SubscriberSchedule]:
    """Return a function that gives the effective schedule of a subscriber from their row in `edition`."""
    read_choice = _build_choice_reader(edition.subscriber_columns, edition.option_columns or {})
    resolve_choice = cache(lambda choice: resolve_schedule(choice, definition, edition.tenant["timezone"]))
    return lambda fields: resolve_choice(read_choice(fields))


def assign_schedules(builder: SnapshotBuilder, columns: Sequence[str], rules: ScheduleRules) -> ScheduleCounts:
    """Spool whether each subscriber is selected and when their mail is sent, and add a note for invalid choices."""
    definition, counts = builder.report.definition, ScheduleCounts()
    if not (rules.select_audience or builder.option_columns.keys() & ScheduleChoice.__struct_fields__):
        return counts

    @cache
    def resolve_choice(choice: ScheduleChoice) -> tuple[SubscriberSchedule, tuple[float, str]]:
        schedule = resolve_schedule(choice, definition, builder.tenant.timezone)
        send_at = rules.get_send_time(schedule) if rules.get_send_time else None
        return schedule, (send_at.timestamp(), schedule.timezone) if send_at else (SEND_IMMEDIATELY, "")

    for batch in batched(_iter_choices(builder, columns), _BATCH_SIZE, strict=False):
        resolved = [(subscriber_id, *resolve_choice(choice)) for subscriber_id, choice in batch]
        selected_flags: Sequence[bool] = [True] * len(resolved)
        if rules.select_audience:
            selected_flags = rules.select_audience([(item[0], item[1].every) for item in resolved])
        records = []
        for (subscriber_id, schedule, send_time), is_selected in zip(resolved, selected_flags, strict=True):
            for option, message in schedule.errors:
                builder.record_invalid_option(option, message)
            counts.selected_count += is_selected
            counts.unselected_count += not is_selected
            counts.waiting_count += is_selected and send_time[0] != SEND_IMMEDIATELY
            if not is_selected:
                records.append((builder.snapshot_id, UNSELECTED, "", subscriber_id))
            elif rules.get_send_time:  # otherwise no mail waits, and the snapshot reads no send time
                records.append((builder.snapshot_id, *send_time, subscriber_id))
        builder.spool.insert_send_times(records)
    return counts


def _build_choice_reader(
    columns: Sequence[str], option_columns: Mapping[str, str]
) -> Callable[[bytes], ScheduleChoice]:
    indexes = {
        option: columns.index(option_columns[option])
        for option in ScheduleChoice.__struct_fields__
        if option in option_columns
    }

    def read_choice(fields: bytes) -> ScheduleChoice:
        cells = decode_msgpack(fields)
        return ScheduleChoice(**{option: _normalize_cell(cells[index]) for option, index in indexes.items()})

    return read_choice


def _normalize_cell(value: object) -> object:
    """Return a hashable value, or None for a blank."""
    if is_blank(value):
        return None
    return value if isinstance(value, time | timedelta) else str(value)
