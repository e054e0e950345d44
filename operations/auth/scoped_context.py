"""Operations restricted to the tenants of one principal. A resource of any other tenant is reported as not found."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from http import HTTPStatus

from core.errors import InvalidRequestError, NotFoundError, ProjectError
from delivery.message.tracking import find_delivery_key
from ledger.admin.audit_log import Actor
from ledger.db.connection import Transaction
from ledger.events.store import NewEvent
from ledger.evidence.suppressions import Suppression
from ledger.queue.pauses import Pause, PauseScope, select_pauses
from ledger.runs.cursors import select_cursors, select_scheduled_reports
from ledger.runs.store import Run, get_runs_by_id
from operations.auth.tokens import Principal
from operations.authoring.live_preview import PreviewChoices, list_preview_choices, open_current_context
from operations.authoring.preview import MailPreview, preview_mail, render_stored_mail
from operations.context import AppContext
from operations.events.emit import EmitResult, emit_event
from operations.events.feed import ConsumerPosition, FeedPage, acknowledge_feed_cursor, read_feed, rewind_feed_consumer
from operations.events.manage import EventCancellationResult, EventView, cancel_event, list_events
from operations.evidence.suppressions import lift_suppressions, search_suppressions
from operations.lookup.delivery_statuses import find_status_by_key
from operations.lookup.tenants import resolve_tenant_id
from operations.monitoring.health import Finding, HealthStatus, acknowledge_findings, check_health
from operations.plans.selection import DeliverySelection
from operations.queries.delivery_status import DeliveryStatus
from operations.queries.mail_views import record_mail_view
from operations.queries.runs import RunView, build_run_views
from operations.remediation.resolve import Resolution, apply_resolution, plan_resolution
from operations.remediation.run_control import (
    RunCancellationResult,
    build_pause_scopes,
    can_cancel_run,
    cancel_runs,
    pause_sending,
    release_held_runs,
    resume_sending,
)
from scheduler.periods.selection import PeriodSelection, parse_selection


class EventNotCancellableError(InvalidRequestError):
    """The event's mails have already been prepared."""

    http_status = HTTPStatus.CONFLICT


@dataclass(frozen=True, kw_only=True)
class QueryFilter:
    """The report, tenants and periods that a query covers. None means all."""

    report: str | None
    tenants: Collection[str] | None
    selection: PeriodSelection | None


@dataclass(frozen=True)
class ScopedContext:
    """An `AppContext` as `principal` may use it. A blank report, tenant or period means all that it may access."""

    context: AppContext
    principal: Principal

    def build_actor(self, reason: str = "") -> Actor:
        return Actor(self.principal.actor_name, reason.strip() or None)

    # Reports and tenants

    def list_report_ids(self) -> list[str]:
        project, ledger = self.context.project, self.context.ledger
        if self.principal.tenants is None:
            return sorted({*project.reports, *project.report_errors, *ledger.read(select_scheduled_reports)})
        unrestricted_ids = {report.id for report in project.reports.values() if report.definition.tenants is None}
        scheduled_ids = {cursor.report for cursor in ledger.read(select_cursors, None, self.principal.tenants)}
        return sorted(unrestricted_ids | scheduled_ids)

    def require_tenant_access(self, tenant_id: str) -> None:
        if not self.principal.can_access_tenant(tenant_id):
            raise NotFoundError(f"There is no tenant {tenant_id!r}.")

    def build_filter(self, report: str = "", tenant: str = "", period: str = "") -> QueryFilter:
        """Validate the filter parameters. Raises `NotFoundError` for a report or tenant that is not accessible."""
        if report and report not in self.list_report_ids():
            raise NotFoundError(f"There is no report {report!r}.")
        if tenant:
            self.require_tenant_access(tenant)
        return QueryFilter(
            report=report or None,
            tenants=[tenant] if tenant else self.principal.tenants,
            selection=parse_selection(period) if period.strip() else None,
        )

    def build_lookup_filter(self, report: str = "", tenant: str = "", period: str = "") -> QueryFilter:
        """Like `build_filter`, but `tenant` must exist, and may be its name or its id in any letter case."""
        tenant_id = resolve_tenant_id(self.context, tenant, self.principal.tenants) if tenant.strip() else ""
        return self.build_filter(report, tenant_id, period)

    def require_report_tenant(self, report_id: str, tenant_id: str) -> str | None:
        """Return `tenant_id` or, if it is blank, a tenant-limited token's first tenant that receives the report.

        Call this before any operation that reads the tenant directory, whose error messages can name any tenant.
        """
        self.build_filter(report_id, tenant_id)
        if self.principal.tenants is None:
            return tenant_id or None
        if not (report := self.context.project.reports.get(report_id)):
            raise NotFoundError(f"The report {report_id!r} is not in the project, or its files are faulty.")
        for tenant in self.context.load_tenant_directory().iter_report_tenants(report):
            if self.principal.can_access_tenant(tenant.id) and tenant_id in ("", tenant.id):
                return tenant.id
        raise NotFoundError(f"The report {report_id} does not go to {tenant_id or 'your tenants'}.")

    @contextmanager
    def open_current_project(self) -> Iterator[ScopedContext]:
        """Yield the same access to the project as its files are now. Raises `ProjectError` for invalid settings."""
        with open_current_context(self.context) as context:
            yield ScopedContext(context=context, principal=self.principal)

    def list_preview_choices(self, report_id: str, *, tenant_id: str, period: str) -> PreviewChoices:
        if not (report := self.context.project.reports.get(report_id)):
            return PreviewChoices()
        all_tenants = self.context.load_tenant_directory().iter_report_tenants(report)
        tenants = [tenant for tenant in all_tenants if self.principal.can_access_tenant(tenant.id)]
        selection = None
        with suppress(InvalidRequestError):  # the preview shows the error
            selection = self.build_filter(period=period).selection
        return list_preview_choices(self.context, report, tenants, tenant_id, selection)

    def preview_mail(self, report_id: str, *, tenant_id: str, subscriber: str, period: str) -> MailPreview:
        resolved_tenant_id = self.require_report_tenant(report_id, tenant_id)
        selection = self.build_filter(period=period).selection
        return preview_mail(self.context, report_id, resolved_tenant_id, subscriber.strip() or None, selection)

    # Runs

    def select_run(self, transaction: Transaction, run_id: int) -> Run:
        """Return the stored run. Raises `NotFoundError` if it does not exist or is not accessible."""
        run = get_runs_by_id(transaction, [run_id]).get(run_id)
        if run is None or not self.principal.can_access_tenant(run.tenant):
            raise NotFoundError(f"There is no run {run_id}.")
        return run

    def get_run(self, run_id: int) -> RunView:
        def load_run_view(transaction: Transaction) -> RunView:
            return build_run_views(transaction, self.context.project, [self.select_run(transaction, run_id)])[0]

        return self.context.ledger.read(load_run_view)

    def cancel_run(self, run_id: int, reason: str) -> RunCancellationResult:
        if not can_cancel_run(run := self.get_run(run_id)):
            raise InvalidRequestError(f"Run {run_id} is {run.state}, so there is nothing to cancel.")
        return cancel_runs(self.context, [run_id], self.build_actor(reason))[0]

    def release_run(self, run_id: int, reason: str) -> RunView:
        run = self.get_run(run_id)
        if not release_held_runs(self.context, [run_id], self.build_actor(reason)):
            raise InvalidRequestError(f"Run {run_id} is {run.state}, not held, so there is nothing to release.")
        return self.get_run(run_id)

    # Deliveries

    def get_delivery_status(self, key: str) -> DeliveryStatus:
        """Return the delivery with `key` (or Message-ID). Raises `NotFoundError` if none is accessible."""
        if (parsed_key := find_delivery_key(key)) and (
            status := self.context.ledger.read(
                find_status_by_key, self.context.project, parsed_key, self.principal.tenants
            )
        ):
            return status
        raise NotFoundError(f"No delivery has the key {key!r}.")

    def render_stored_mail(self, key: str, attachment_number: int | None = None) -> MailPreview:
        """Return the mail, and record in the audit log that it, or its attachment (numbered from 1), was viewed."""
        mail = render_stored_mail(self.context, key, self.principal.tenants)
        if attachment_number is not None and not 1 <= attachment_number <= len(mail.attachments):
            raise NotFoundError(f"The mail has no attachment {attachment_number}.")
        record_mail_view(self.context.ledger, key, self.build_actor(), attachment_number)
        return mail

    def resolve_unknowns(self, keys: Sequence[str], resolution: Resolution, reason: str) -> list[DeliveryStatus]:
        """Resolve those of `keys` that are unknown, and return the resulting status of every key."""
        plan = plan_resolution(
            self.context, resolution, DeliverySelection(keys=keys, tenant_ids=self.principal.tenants)
        )
        apply_resolution(self.context, plan, self.build_actor(reason))
        return [self.get_delivery_status(key) for key in keys]

    # Suppressions

    def list_delivery_suppressions(self, status: DeliveryStatus) -> list[Suppression]:
        """Return the suppressions of the delivery's address. An address that cannot be searched for has none."""
        address = status.address or ""
        if not (address.strip() and address.isprintable()):
            return []
        return search_suppressions(self.context, address, self.principal.tenants)

    def lift_suppression(self, suppression_id: int, reason: str) -> Suppression:
        lifted = lift_suppressions(self.context, [suppression_id], self.build_actor(reason), self.principal.tenants)
        if not lifted:
            raise NotFoundError(f"The do-not-mail list has no entry {suppression_id}.")
        return lifted[0]

    # Health

    def check_health(self) -> HealthStatus:
        return check_health(self.context, self.principal.tenants)

    def acknowledge_findings(self, finding_ids: list[str], reason: str) -> list[Finding]:
        return acknowledge_findings(self.context, finding_ids, self.build_actor(reason), self.principal.tenants)

    # Pauses

    def pause_sending(self, scope: PauseScope, reason: str) -> list[Pause]:
        """Pause `scope`, and return all pauses now in force. A tenant-limited token pauses only its own tenants."""
        pauses = pause_sending(self.context, self._expand_pause_scope(scope), self.build_actor(reason))
        return self._filter_visible_pauses(pauses)

    def resume_sending(self, scope: PauseScope, reason: str) -> list[Pause]:
        """Lift what `pause_sending` sets for the same `scope`, and return the remaining pauses."""
        scopes = [scope] if self.principal.can_access_tenant(scope.tenant) else []
        with suppress(InvalidRequestError, ProjectError):  # the report or the period may no longer exist
            scopes += self._expand_pause_scope(scope)
        lifted, remaining = resume_sending(self.context, scopes, self.build_actor(reason), exact_match=True)
        if not lifted:
            raise NotFoundError(f"There is no pause of {scope} that this token can lift.")
        return self._filter_visible_pauses(remaining)

    def pause_run(self, run_id: int, reason: str) -> None:
        pause_sending(self.context, [_build_run_pause_scope(self.get_run(run_id))], self.build_actor(reason))

    def list_run_pauses(self, run: RunView) -> list[Pause]:
        scope = _build_run_pause_scope(run)
        pauses = self.context.ledger.read(select_pauses)
        return [pause for pause in pauses if pause.matches_run(scope.report, scope.tenant, scope.period)]

    def _expand_pause_scope(self, scope: PauseScope) -> list[PauseScope]:
        """Return a scope for each accessible tenant and each period that `scope` selects."""
        query_filter = self.build_filter(scope.report, scope.tenant, scope.period)
        return [
            tenant_scope
            for tenant_id in sorted(query_filter.tenants or [""])
            for tenant_scope in build_pause_scopes(self.context, query_filter.report, tenant_id, query_filter.selection)
        ]

    def _filter_visible_pauses(self, pauses: Iterable[Pause]) -> list[Pause]:
        return [pause for pause in pauses if not pause.tenant or self.principal.can_access_tenant(pause.tenant)]

    # Events

    def emit_event(self, event: NewEvent) -> EmitResult:
        self.require_tenant_access(event.tenant)
        return emit_event(self.context.ledger, event)

    def cancel_event(self, *, kind: str, tenant_id: str, external_id: str, reason: str) -> EventCancellationResult:
        self.require_tenant_access(tenant_id)
        result = cancel_event(self.context.ledger, kind, tenant_id, external_id, self.build_actor(reason))
        if not result.cancelled:
            raise EventNotCancellableError(
                f"It is too late: the mails of the {kind} event {external_id!r} have been prepared."
            )
        return result

    def list_events(
        self, *, kind: str, tenant_id: str, external_id: str, without_listener: bool, limit: int
    ) -> list[EventView]:
        tenant_ids = self.build_filter(tenant=tenant_id).tenants
        return list_events(
            self.context.ledger,
            kind or None,
            tenant_ids,
            external_id or None,
            without_listener=without_listener,
            limit=limit,
        )

    # The status feed

    def read_feed(self, consumer: str, limit: int) -> FeedPage:
        return read_feed(self.context.ledger, self._qualify_consumer(consumer), self.principal.tenants, limit=limit)

    def acknowledge_feed_cursor(self, consumer: str, cursor: str) -> ConsumerPosition:
        return acknowledge_feed_cursor(self.context.ledger, self._qualify_consumer(consumer), cursor)

    def rewind_feed_consumer(self, consumer: str, timestamp: datetime) -> ConsumerPosition:
        return rewind_feed_consumer(self.context.ledger, self._qualify_consumer(consumer), timestamp)

    def _qualify_consumer(self, consumer: str) -> str:
        """Prefix `consumer` with the token's name, so that no token can move the offset of another's consumer."""
        principal = self.principal
        return f"{principal.name if principal.subject is None else principal.actor_name}/{consumer}"


def _build_run_pause_scope(run: RunView) -> PauseScope:
    assert run.report and run.tenant and run.period
    return PauseScope(report=run.report, tenant=run.tenant, period=run.period)
