"""Today's subscriber lists, read from the sources. The ledger learns of a change to one only with the next run."""

from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from threading import Thread
from time import monotonic

from msgspec import Struct

from core.errors import DataError, ProjectError
from core.routes import is_subscriber_mail
from ledger.subscribers.choices import StoredChoice
from ledger.subscribers.subscriptions import Subscription
from operations.context import AppContext
from operations.lookup.subscriber_fields import SubscriberFieldReader
from reports.definition import Report
from reports.schedules import SubscriberSchedule
from reports.snapshot.audience.schedules import read_subscriber_schedule
from reports.snapshot.builder import SubscriberIdFilter
from reports.snapshot.reader import read_snapshot
from reports.snapshot.snapshot import Snapshot, Subscriber
from reports.snapshot.spool import Spool
from reports.tenants import Tenant
from scheduler.expansion.choices import load_choices
from scheduler.periods.calendar import Calendar
from scheduler.periods.timeline import Timeline

SOURCE_TIMEOUT_SECONDS = 3.0  # a lookup must answer while a source is slow or down
_MAX_MATCH_COUNT = 200

type SubscriberPredicate = Callable[[Subscriber, str | None], bool]  # also receives the subscriber's name


class AudienceMember(Struct, frozen=True, kw_only=True):
    subscription: Subscription
    address: str
    has_valid_address: bool
    mail_addresses: list[str]  # all of their own that get mail; empty if the report goes only to destinations
    name: str | None
    locale: str | None
    schedule: SubscriberSchedule


class AudienceMatches(Struct, frozen=True, kw_only=True):
    members: list[AudienceMember]
    is_complete: bool  # every list was read, and `members` has all of their matches


def search_audiences(
    context: AppContext,
    report_ids: Collection[str] | None,
    tenant_ids: Collection[str] | None,
    *,
    predicate: SubscriberPredicate = lambda _subscriber, _name: True,
    id_filter: SubscriberIdFilter | None = None,
) -> AudienceMatches:
    """Return the matching members of the calendar reports' lists, as far as they can be read within the timeout.

    A member matches if both `predicate` and `id_filter` accept it. The latter is much faster.
    """
    members: list[AudienceMember] = []
    deadline = monotonic() + SOURCE_TIMEOUT_SECONDS

    def read_audiences() -> bool:
        directory, is_complete = context.load_tenant_directory(), True
        for report in context.project.calendar_reports.values():
            for tenant in (
                directory.iter_report_tenants(report) if report_ids is None or report.id in report_ids else ()
            ):
                if tenant_ids is not None and tenant.id not in tenant_ids:
                    continue
                if monotonic() > deadline or len(members) >= _MAX_MATCH_COUNT:
                    return False
                try:
                    members.extend(_iter_members(context, report, tenant, predicate, id_filter))
                except DataError, ProjectError:
                    is_complete = False
        return is_complete and bool(directory.tenants)

    try:
        is_complete = call_with_timeout(read_audiences)
    except TimeoutError:
        is_complete = False
    return AudienceMatches(
        members=members[:_MAX_MATCH_COUNT], is_complete=is_complete and len(members) <= _MAX_MATCH_COUNT
    )


def call_with_timeout[T](read_source: Callable[[], T]) -> T:
    """Return the result of `read_source`, or raise `TimeoutError` and leave it to end by the source's own timeout."""
    future: Future[T] = Future()

    def set_result() -> None:
        try:
            future.set_result(read_source())
        except Exception as error:
            future.set_exception(error)

    Thread(target=set_result, name="lookup", daemon=True).start()  # an executor's thread would delay the process's exit
    return future.result(SOURCE_TIMEOUT_SECONDS)


@contextmanager
def open_current_audience(
    context: AppContext,
    report: Report,
    tenant: Tenant,
    *,
    choices: Sequence[StoredChoice],
    id_filter: SubscriberIdFilter | None = None,
) -> Iterator[Snapshot]:
    """Read the subscribers of a calendar report's next period. Raise `DataError` or `ProjectError`."""
    if tenant.error:
        raise DataError(tenant.error)
    now = context.ledger.get_current_time()
    period = Timeline.from_calendar(Calendar.from_report(report, tenant, now)).get_next_due_period(now)
    with Spool() as spool:
        yield read_snapshot(
            context.project,
            context.sources,
            spool,
            report,
            tenant,
            period,
            audience_only=True,
            choices=choices,
            id_filter=id_filter,
        )


def _iter_members(
    context: AppContext,
    report: Report,
    tenant: Tenant,
    predicate: SubscriberPredicate,
    id_filter: SubscriberIdFilter | None,
) -> Iterator[AudienceMember]:
    choices = load_choices(context.ledger, report, tenant.id)
    with open_current_audience(context, report, tenant, choices=choices, id_filter=id_filter) as snapshot:
        field_reader = SubscriberFieldReader.from_edition(snapshot.frozen_edition)
        for subscriber in snapshot.iter_subscribers():
            name, recipients = field_reader.read_name(subscriber.fields), list(snapshot.expand_recipients([subscriber]))
            if any(predicate(recipient, name) for recipient in recipients):
                yield AudienceMember(
                    subscription=Subscription(tenant.id, report.id, subscriber.id),
                    address=subscriber.address,
                    has_valid_address=not subscriber.address_error,
                    mail_addresses=[item.address for item in recipients if is_subscriber_mail(item.route)],
                    name=name,
                    locale=field_reader.read_locale(subscriber.fields),
                    schedule=read_subscriber_schedule(snapshot.edition, subscriber.fields, report, tenant),
                )
