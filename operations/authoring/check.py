"""Checking of everything that a run needs, without writing to the ledger or sending a mail."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from math import isfinite

from msgspec import Struct

from config.destinations import MAIL_DESTINATION
from config.settings import MailSettings, Settings
from core.datetimes import get_fixed_offset_warning
from core.errors import DataError, LedgerError, ProjectError, RenderError
from core.text import format_count, format_truncated_list
from delivery.transports.base import SendResult, SendStatus
from ledger.db.connection import Ledger
from ledger.db.schema import open_ledger
from ledger.models import DeliveryState
from operations.authoring.context import PreviewContext
from operations.authoring.preview import get_clipping_warning, render_subscriber_mail
from operations.authoring.relay_check import check_transport, list_envelope_senders
from operations.context import require_compatible_ledger
from operations.subscriber_page.theme import OVERRIDE_DIRECTORY_NAME, PageTheme
from reports.attachments.registry import compute_slow_row_count
from reports.definition import Report
from reports.project import Project
from reports.rendering.loading.catalog import CATALOG_FILE
from reports.rendering.loading.locales import find_unselectable_templates
from reports.rendering.loading.missing_translations import find_missing_translations
from reports.rendering.loading.template_lint import find_undefined_names
from reports.rendering.loading.template_set import DOCUMENT_TEMPLATE
from reports.rendering.renderer import MailRenderer
from reports.snapshot.snapshot import Snapshot, Subscriber, WithholdingCause
from reports.sources.pools import SourcePools
from reports.tenants import Tenant
from scheduler.expansion.staging import build_state_resolver
from scheduler.tenant_directory import TenantDirectory, read_tenant_directory

_TENANT_SAMPLE_SIZE = 3
_MAX_ADDRESS_EXAMPLE_COUNT = 3
_MAX_LISTED_TEXT_COUNT = 30
_MAIL_SAMPLE_SIZE = 20
_SLOW_MAIL_SAMPLE_SIZE = 2
_TEMPLATE_NAME_PATTERN = re.compile(r"^[^,:]*")  # at the start of a `RenderError` message
_MISSING_EXAMPLE_ADVICE = (
    "It has no `example` of an event's data, so its queries were given NULLs and no mail was rendered."
)


class CheckResult(Struct, frozen=True, kw_only=True):
    """The field names are the keys of `check --json`."""

    subject: str
    ok: bool
    message: str
    advice: bool = False  # True for a note that is not a failure


def check_project(project: Project, *, check_ledger: bool = True, check_relay: bool = True) -> Iterator[CheckResult]:
    """Yield the results for the tenants, the reports, the mail settings, the ledger, relays and destinations."""
    with SourcePools(project) as sources:
        directory = read_tenant_directory(project, sources, None)
        yield from _check_tenants_and_reports(PreviewContext(project, sources), directory)
    yield from _check_recipient_restrictions(project.settings.mail)
    yield from _check_page_overrides(project)
    yield from _check_dkim_keys(project.settings)
    if check_ledger:
        yield _check_ledger(project)
    if check_relay:
        with ExitStack() as stack:
            ledger = None
            if check_ledger:  # it may have a rotated refresh token
                with suppress(LedgerError, ProjectError):  # reported above
                    ledger = stack.enter_context(open_ledger(project.ledger_url))
            for name, relay in project.settings.all_relays.items():
                if not (relay.is_configured or _sends_mail(project)):
                    continue
                senders = list_envelope_senders(project.settings, name, directory.tenants.values())
                yield from _check_relay(name, senders, project.settings, ledger)
        for name in project.settings.destinations:
            yield from _check_destination(name, project.settings)


def _build_success(subject: str, message: str) -> CheckResult:
    return CheckResult(subject=subject, ok=True, message=message)


def _build_advice(subject: str, message: str) -> CheckResult:
    return CheckResult(subject=subject, ok=True, message=message, advice=True)


def _build_failure(subject: str, message: str) -> CheckResult:
    return CheckResult(subject=subject, ok=False, message=message)


def _check_page_overrides(project: Project) -> Iterator[CheckResult]:
    if (project.root / OVERRIDE_DIRECTORY_NAME).is_dir():
        try:
            PageTheme(project)
        except ProjectError as error:
            yield _build_failure("subscriber's page", str(error))
        else:
            yield _build_success("subscriber's page", f"The files in {OVERRIDE_DIRECTORY_NAME}/ are valid.")


def _check_tenants_and_reports(context: PreviewContext, directory: TenantDirectory) -> Iterator[CheckResult]:
    project = context.project
    for (report_id, _), message in directory.errors.items():
        yield _build_failure(f"report {report_id}" if report_id else "tenants", message)
    if directory.tenants:
        yield _build_success("tenants", format_count(len(directory.tenants), "tenant"))
    yield from _check_fixed_offsets(directory.tenants.values(), project.reports.values())
    if not (project.reports or project.report_errors):
        yield _build_failure("reports", f"There is no reports/NAME/report.toml in {project.root}.")
    for report in project.reports.values():
        valid_tenants = [tenant for tenant in directory.iter_report_tenants(report) if not tenant.error]
        requested_texts: set[str] = set()
        results = [
            result
            for tenant in _sample_tenants(valid_tenants)
            for result in _check_report(context, report, tenant, requested_texts)
        ]
        yield from _summarize_results(results)
        if all(result.ok for result in results):
            yield from _check_addresses(context, report, valid_tenants)
        yield from _check_template_names(report)
        yield from _check_translations(report, valid_tenants, requested_texts, project.settings.mail.locale)
        yield from _check_late_rows(report)


def _sample_tenants(tenants: list[Tenant]) -> list[Tenant]:
    """Return the first tenants, and some in other zones, because a query can be right in one zone only."""
    sample = tenants[:_TENANT_SAMPLE_SIZE]
    sampled_zones = {tenant.timezone for tenant in sample}
    tenants_by_zone = {tenant.timezone: tenant for tenant in tenants if tenant.timezone not in sampled_zones}
    return [*sample, *islice(tenants_by_zone.values(), _TENANT_SAMPLE_SIZE)]


def _check_fixed_offsets(tenants: Iterable[Tenant], reports: Iterable[Report]) -> Iterator[CheckResult]:
    tenant_ids_by_zone = defaultdict(list)
    for tenant in tenants:
        tenant_ids_by_zone[tenant.timezone].append(tenant.id)
    for zone, tenant_ids in tenant_ids_by_zone.items():
        if warning := get_fixed_offset_warning(zone):
            yield _build_advice("tenants", f"The time zone of {format_truncated_list(tenant_ids)}: {warning}")
    for report in reports:
        if warning := get_fixed_offset_warning(report.definition.period_timezone or ""):
            yield _build_advice(f"report {report.id}", f"`period_timezone`: {warning}")


def _check_template_names(report: Report) -> Iterator[CheckResult]:
    for name in find_unselectable_templates(report.templates):
        yield _build_advice(
            f"report {report.id}",
            f"No locale selects {report.templates.source_paths[name]}. "
            "Name it like body.de.html or body.pt_BR.txt, with one file for each locale and suffix.",
        )
    if (document_path := report.directory / DOCUMENT_TEMPLATE).is_file() and "pdf" not in report.definition.attach:
        yield _build_advice(f"report {report.id}", f'{document_path} is sent only if the report has attach = ["pdf"].')


def _check_translations(
    report: Report, tenants: Iterable[Tenant], requested_texts: set[str], source_locale: str
) -> Iterator[CheckResult]:
    locales = {str(tenant.branding["locale"]) for tenant in tenants}
    texts_by_locale = find_missing_translations(
        report.templates, requested_texts=requested_texts, locales=locales, source_locale=source_locale
    )
    for locale, texts in texts_by_locale.items():
        quoted_texts = format_truncated_list([f'"{text}"' for text in texts], _MAX_LISTED_TEXT_COUNT)
        yield _build_advice(
            f"report {report.id}",
            f"[{locale}] in {CATALOG_FILE} lacks {format_count(len(texts), 'translation')}: {quoted_texts}.",
        )


def _summarize_results(results: list[CheckResult]) -> list[CheckResult]:
    """Return the distinct failures of a report's tenants, or else the first success and all distinct advice."""
    failures = [result for result in results if not result.ok]
    advice = [result for result in results if result.advice]
    return list(dict.fromkeys(failures or [*results[:1], *advice]))


def _check_report(
    context: PreviewContext, report: Report, tenant: Tenant, requested_texts: set[str]
) -> list[CheckResult]:
    """Render a sample of the tenant's mails, and add the texts that they translate to `requested_texts`."""
    subject = f"report {report.id}"
    lacks_example = bool(report.definition.event) and report.definition.example is None
    try:
        with context.open_snapshot(report, tenant, None) as snapshot:
            if lint_errors := list(find_undefined_names(snapshot.edition, snapshot.templates)):
                return [_build_failure(subject, message) for message in lint_errors]
            if not lacks_example and (condition_error := _find_condition_error(snapshot)):
                return [_build_failure(subject, condition_error)]
            renderer = MailRenderer(snapshot.edition, snapshot.templates, requested_texts=requested_texts)
            subscribers = [] if lacks_example else _sample_subscribers(report, snapshot)
            mails = [render_subscriber_mail(renderer, snapshot, subscriber) for subscriber in subscribers]
            withheld_mail_warning = None
            if not (mails or lacks_example) and (subscriber := _find_withheld_subscriber(snapshot)):
                try:
                    mails.append(render_subscriber_mail(renderer, snapshot, subscriber))
                except RenderError as error:  # no failure, because a template may rely on `send_if`
                    withheld_mail_warning = (
                        f"No mail is due, and the withheld one of subscriber {subscriber.id} cannot be rendered: "
                        f"{_expand_template_name(str(error), report)}"
                    )
            warnings = [
                snapshot.note,
                withheld_mail_warning,
                _MISSING_EXAMPLE_ADVICE if lacks_example else None,
                _get_unmatched_owner_warning(snapshot, tenant),
                *map(get_clipping_warning, mails),
            ]
    except (DataError, ProjectError) as error:
        return [_build_failure(subject, str(error))]
    except RenderError as error:
        return [_build_failure(subject, _expand_template_name(str(error), report))]
    row_count = snapshot.row_count + snapshot.total_window_row_count
    summary = (
        f"{format_count(row_count, 'row')} read and {format_count(len(mails), 'mail')} rendered "
        f"for {tenant.id}, {snapshot.edition.period.label}"
    )
    return [_build_success(subject, summary), *(_build_advice(subject, warning) for warning in warnings if warning)]


def _find_condition_error(snapshot: Snapshot) -> str | None:
    for subscriber_id, withholding in snapshot.withholdings.items():
        if withholding.cause is WithholdingCause.CONDITION_ERROR:
            return f"Subscriber {subscriber_id}: {withholding.reason}"
    return None


def _find_withheld_subscriber(snapshot: Snapshot) -> Subscriber | None:
    """Return the subscriber with the most rows among those whose mail `send_if` or `cooldown` withholds."""
    subscribers = (subscriber for subscriber in snapshot.iter_subscribers() if subscriber.withholding)
    return max(subscribers, key=lambda subscriber: subscriber.row_count, default=None)


def _expand_template_name(message: str, report: Report) -> str:
    """Replace the template name that `message` starts with by the template's path."""
    return _TEMPLATE_NAME_PATTERN.sub(lambda match: report.templates.source_paths.get(match[0], match[0]), message)


def _sample_subscribers(report: Report, snapshot: Snapshot) -> list[Subscriber]:
    """Return some subscribers who would get a mail, including one without rows if empty mails are sent."""
    resolve_state = build_state_resolver(report, None)
    recipients = (
        subscriber
        for subscriber in snapshot.iter_subscribers()
        if any(resolve_state(item).state is DeliveryState.QUEUED for item in snapshot.expand_recipients([subscriber]))
    )
    can_be_slow = isfinite(compute_slow_row_count(snapshot.edition))
    sample_size = _SLOW_MAIL_SAMPLE_SIZE if can_be_slow else _MAIL_SAMPLE_SIZE
    sample = list(islice(recipients, sample_size))
    return sample + list(islice((subscriber for subscriber in recipients if subscriber.is_empty), 1))


def _check_addresses(context: PreviewContext, report: Report, tenants: Iterable[Tenant]) -> Iterator[CheckResult]:
    """Count the invalid addresses of all `tenants`, not only of those whose mails were rendered."""
    subject = f"report {report.id}"
    subscriber_count = invalid_count = 0
    examples: list[str] = []
    for tenant in tenants:
        try:
            with context.open_snapshot(report, tenant, None, audience_only=True) as snapshot:
                for subscriber in snapshot.iter_subscribers():
                    subscriber_count += 1
                    for address_error in filter(
                        None, (item.address_error for item in snapshot.expand_recipients([subscriber]))
                    ):
                        invalid_count += 1
                        example = f"Subscriber {subscriber.id} of {tenant.id}: {address_error}"
                        if len(examples) < _MAX_ADDRESS_EXAMPLE_COUNT and example not in examples:
                            examples.append(example)
        except (DataError, ProjectError) as error:
            yield _build_failure(subject, f"The subscribers of {tenant.id} cannot be read: {error}")
            return
    if invalid_count:
        summary = (
            f"{format_count(invalid_count, 'invalid address', 'invalid addresses')} "
            f"among {format_count(subscriber_count, 'subscriber')}."
        )
        yield _build_advice(subject, " ".join((summary, *examples)))


def _get_unmatched_owner_warning(snapshot: Snapshot, tenant: Tenant) -> str | None:
    """Detect a wrong `owner`. It makes every mail empty, and a run that skips them all resembles one with no data."""
    owned_row_count = snapshot.row_count - (snapshot.shared_period_row_count or 0)
    if not owned_row_count or any(subscriber.row_count for subscriber in snapshot.iter_subscribers()):
        return None
    return (
        f"No subscriber of {tenant.id} owns any of the {format_count(owned_row_count, 'row')}. "
        "The subscribers' `owner` must be spelt exactly like the dataset's: 007 is not 7."
    )


def _check_late_rows(report: Report) -> Iterator[CheckResult]:
    if report.definition.event:
        return
    for name, dataset in report.definition.data.items():
        has_late_rows = dataset.late and not dataset.window and report.dataset_queries[name].has_period_filter
        if has_late_rows and name not in report.late_row_datasets:
            remedy = f"show `late.{name}` in the template"
            if not dataset.id:
                remedy = f'set id = "COLUMN" and {remedy}'
            yield _build_advice(
                f"report {report.id}",
                f"A row of `data.{name}` that commits after its period was read needs a `reportfan revise`. "
                f'To send late rows in the next mail, {remedy}; if there are none, set late = "0s".',
            )


def _check_recipient_restrictions(settings: MailSettings) -> Iterator[CheckResult]:
    if settings.redirect_to:
        yield _build_advice("mail", f"Every mail is redirected to {settings.redirect_to}.")
    elif settings.allow_domains:
        yield _build_advice("mail", f"Mail goes only to {format_truncated_list(settings.allow_domains)}.")


def _check_ledger(project: Project) -> CheckResult:
    try:
        with open_ledger(project.ledger_url) as ledger:
            require_compatible_ledger(project, ledger)
            return _build_success("ledger", ledger.name)
    except (LedgerError, ProjectError) as error:
        return _build_failure("ledger", str(error))


def _sends_mail(project: Project) -> bool:
    """Return False only for a project whose reports all go to destinations alone."""
    reports = project.reports.values()
    return not reports or any(MAIL_DESTINATION in report.definition.deliver_to for report in reports)


def _check_dkim_keys(settings: Settings) -> Iterator[CheckResult]:
    for domain, dkim_settings in settings.dkim.items():
        from delivery.message.dkim import build_dns_record  # cryptography is slow to import

        try:
            yield _build_success(f"dkim {domain}", f"Its DNS record must be: {build_dns_record(domain, dkim_settings)}")
        except ProjectError as error:
            yield _build_failure(f"dkim {domain}", str(error))


def _check_destination(name: str, settings: Settings) -> Iterator[CheckResult]:
    check = asyncio.run(check_transport(settings.destinations[name], (), settings, None))
    for result in [check.connection_failure] if check.connection_failure else check.access_results:
        yield _convert_access_result(f"destination {name}", result)


def _convert_access_result(subject: str, result: SendResult) -> CheckResult:
    if result.status in (SendStatus.DEFERRED, SendStatus.THROTTLED):
        return _build_advice(subject, result.reason)
    return CheckResult(subject=subject, ok=result.is_success, message=result.reason)


def _check_relay(name: str, senders: list[str], settings: Settings, ledger: Ledger | None) -> Iterator[CheckResult]:
    subject, relay = f"relay {name}", settings.all_relays[name]
    if not relay.is_configured:
        yield _build_failure(subject, "It has no `host`.")
        return
    relay_check = asyncio.run(check_transport(relay, senders, settings, ledger))
    if relay_check.connection_failure:
        yield _build_failure(subject, relay_check.connection_failure.reason)
    elif relay.host:
        host, port = relay.address
        yield _build_success(subject, f"{host}:{port}, logged in" if relay.username else f"{host}:{port}")
    elif not relay_check.access_results:
        yield _build_advice(subject, "No tenant uses it, so it is not verified.")
    for result in relay_check.access_results:
        yield _convert_access_result(subject, result)
    for sender, result in relay_check.results_by_sender.items():
        if result.is_message_specific or result.status is SendStatus.THROTTLED:  # the sender may have no mailbox
            yield _build_advice(subject, f"Mail from {sender} to itself is refused, so it is not verified: {result}")
        elif not result.is_success:
            yield _build_failure(subject, f"Mail from {sender} is refused: {result}")
