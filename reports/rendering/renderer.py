"""Rendering of one subscriber's mail from a frozen edition, a template set and the subscriber's frozen rows."""

from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from sys import intern
from typing import Any

from jinja2 import Template
from msgspec import Struct, structs
from pydantic import SecretStr

from config.branding import normalize_locale
from reports.attachments.base import DocumentContent, TableContent, WorkbookContent, WriterContext
from reports.attachments.builder import AttachmentBuilder
from reports.attachments.planner import AttachmentPlanner, TemplateOutput
from reports.models.edition import EVENTS_DATASET_NAME, LATE_DATASET_PREFIX, Edition
from reports.models.mail import RenderedMail
from reports.models.period import EVENT_LABEL_PREFIX, ReportEvent
from reports.models.serialization import encode_msgpack
from reports.rendering.components.registry import TEMPLATE_COMPONENTS, TEMPLATE_FUNCTIONS
from reports.rendering.content import ReportContent, build_report_content
from reports.rendering.context import RENDER_STATE_KEY, LocaleContext, RenderState
from reports.rendering.direction import get_text_direction
from reports.rendering.download_section import DownloadLinks, replace_attachments
from reports.rendering.formatters import LocaleFormatter
from reports.rendering.html_parser import parse_blocks
from reports.rendering.images import ProjectImages, get_content_url
from reports.rendering.loading.locales import index_body_templates, list_locale_fallbacks, select_document_template
from reports.rendering.loading.template_set import (
    HTML_BODY_TEMPLATE,
    SUBJECT_TEMPLATE,
    TEXT_BODY_TEMPLATE,
    TemplateSet,
)
from reports.rendering.localization import build_locale_context, get_environment
from reports.rendering.plain_text import format_blocks_as_text
from reports.rendering.rows import TemplateRow, build_template_rows, decode_datasets
from reports.rendering.sandbox.environment import render_mail_template
from reports.rendering.sandbox.send_condition import SEND_IF_TEMPLATE
from reports.rendering.shared_rows import SharedRows

TEXT_PART_NAME = "Text"
HTML_PART_NAME = "HTML"
DOCUMENT_PART_NAME = "PDF"


class _LocalizedReport(Struct, frozen=True, kw_only=True):
    """What all of a run's mails in one locale share."""

    locale_context: LocaleContext
    subject_template: Template
    text_template: Template | None
    html_template: Template | None
    document_template: Template | None
    variables: dict[str, Any]
    attachment_builder: AttachmentBuilder


class _ComparedContent(Struct, frozen=True, kw_only=True):
    """What decides whether two mails are the same."""

    texts: dict[str, str]  # by the name of each part
    tables: list[tuple[str, TableContent]]  # the attached ones, with their names
    formatter: LocaleFormatter
    password: SecretStr | None  # None unless a protected PDF is attached


class MailRenderer:
    """Renders the mails of one edition. Its methods raise `RenderError`, which names the template and the line."""

    def __init__(self, edition: Edition, templates: TemplateSet, *, requested_texts: set[str] | None = None) -> None:
        """If given, `requested_texts` collects every text whose translation a mail looks up."""
        self._requested_texts = requested_texts
        self._edition = edition
        self._templates = templates.without_logo
        self._images = ProjectImages(templates.files)
        # Templates look a column up by an interned name, which then matches by identity.
        self._owned_columns = {
            name: list(map(intern, columns)) for name, columns in edition.columns.items() if name not in edition.shared
        }
        self._shared_datasets = {
            name: SharedRows(build_template_rows(edition.columns[name], rows)) for name, rows in edition.shared.items()
        }
        self._late_dataset_names = [name for name in edition.displays if LATE_DATASET_PREFIX + name in edition.columns]
        self._is_digest = EVENTS_DATASET_NAME in edition.columns
        self._planner = AttachmentPlanner(edition, self._find_template)
        self._records_all_tables = bool(edition.pdf or edition.workbook)
        self._localized_reports: dict[object, _LocalizedReport] = {}

    def render_mail(
        self,
        subscriber_id: str,
        address: str,
        fields: bytes,
        content_chunks: Sequence[bytes],
        unsubscribe_url: str | None = None,
        download_links: DownloadLinks | None = None,
    ) -> RenderedMail:
        """Render a complete mail. `fields` is the subscriber's frozen row."""
        subscriber, edition_number = self._decode_subscriber(subscriber_id, address, fields)
        report = self._get_localized_report(subscriber)
        output = self._render_templates(
            report, subscriber, content_chunks, unsubscribe_url=unsubscribe_url, edition_number=edition_number
        )
        mail = output.mail
        if self._planner.format_names or output.state.table_usages:
            specs = [
                self._planner.add_password(spec, fields) for spec in self._planner.plan_attachments(output, fields)
            ]
            mail = structs.replace(mail, attachments=report.attachment_builder.build_attachments(specs))
            output.state.table_usages.clear()  # they refer to the state, and that cycle would keep the rows in memory
        if self._images and mail.html:
            images = list(mail.images)
            mail = structs.replace(mail, html=self._images.embed_images(mail.html, images), images=tuple(images))
        if download_links and mail.attachments:
            mail = replace_attachments(mail, download_links, report.locale_context)
        if unsubscribe_url:
            mail = mail.add_footer_link(report.locale_context.translations["unsubscribe"], unsubscribe_url)
        return mail

    def render_content(
        self, subscriber_id: str, address: str, fields: bytes, content_chunks: Sequence[bytes]
    ) -> ReportContent:
        """Return what the mail shows and the rows behind it, without writing any attachment."""
        subscriber, edition_number = self._decode_subscriber(subscriber_id, address, fields)
        report = self._get_localized_report(subscriber)
        output = self._render_templates(
            report, subscriber, content_chunks, unsubscribe_url=None, edition_number=edition_number
        )
        return build_report_content(self._edition, output)

    def compute_fingerprint(
        self, subscriber_id: str, address: str, fields: bytes, content_chunks: Sequence[bytes]
    ) -> bytes:
        """Return a hash of the content of the mail and its attachments. Styling and edition number do not affect it."""
        content = self._render_content(subscriber_id, address, fields, content_chunks)
        fingerprint = sha256(encode_msgpack(content.texts))
        for _, table in content.tables:
            fingerprint.update(table.compute_digest(content.formatter))
        if content.password:
            fingerprint.update(encode_msgpack(content.password.get_secret_value()))
        return fingerprint.digest()

    def read_password(self, fields: bytes) -> SecretStr | None:
        return self._planner.read_password(fields)

    def render_part_lines(
        self, subscriber_id: str, address: str, fields: bytes, content_chunks: Sequence[bytes]
    ) -> dict[str, list[str]]:
        """Return what `compute_fingerprint` hashes, except the password, as non-blank lines by each part's name."""
        content = self._render_content(subscriber_id, address, fields, content_chunks)
        lines = {part: list(filter(str.strip, text.splitlines())) for part, text in content.texts.items()}
        for name, table in content.tables:
            lines[f"Attachment {name}"] = [
                ", ".join("" if cell is None else str(cell) for cell in cells)
                for cells in table.iter_cell_rows(content.formatter)
            ]
        return lines

    def evaluate_send_if(
        self, subscriber_id: str, address: str, fields: bytes, content_chunks: Sequence[bytes]
    ) -> bool:
        """Return the truth value of the report's `send_if`, which must be set."""
        subscriber, edition_number = self._decode_subscriber(subscriber_id, address, fields)
        report = self._get_localized_report(subscriber)
        variables = self._build_variables(report, subscriber, content_chunks, None, edition_number)
        return bool(render_mail_template(get_environment(self._templates).get_template(SEND_IF_TEMPLATE), variables))

    def _render_content(
        self, subscriber_id: str, address: str, fields: bytes, content_chunks: Sequence[bytes]
    ) -> _ComparedContent:
        subscriber, _ = self._decode_subscriber(subscriber_id, address, fields)
        report = self._get_localized_report(subscriber)
        output = self._render_templates(report, subscriber, content_chunks, unsubscribe_url=None, edition_number=1)
        texts = {
            "Subject": output.mail.subject,
            TEXT_PART_NAME: output.mail.text or "",
            HTML_PART_NAME: format_blocks_as_text(parse_blocks(output.mail.html or "", output.state.blocks)),
        }
        tables, password = [], None
        for spec in self._planner.plan_attachments(output, fields):
            match spec.content:
                case TableContent():
                    tables.append((spec.stem, spec.content))
                case WorkbookContent():
                    tables += ((f"{spec.stem}, sheet {sheet.name}", sheet.table) for sheet in spec.content.sheets)
                case DocumentContent():
                    password = self.read_password(fields)
                    # It has more than the mail only if it has a template, or further rows.
                    if output.document_template or any(usage.is_truncated for usage in output.state.table_usages):
                        texts[DOCUMENT_PART_NAME] = format_blocks_as_text(spec.content.list_blocks())
        return _ComparedContent(
            texts=texts, tables=tables, formatter=report.locale_context.formatter, password=password
        )

    def _decode_subscriber(self, subscriber_id: str, address: str, fields: bytes) -> tuple[dict[str, Any], int]:
        """Return the template variables `subscriber` and `edition`."""
        subscriber, edition_number = self._edition.decode_subscriber_fields(fields)
        subscriber["id"], subscriber["email"] = subscriber_id, address
        return subscriber, edition_number

    def _get_localized_report(self, subscriber: dict[str, Any]) -> _LocalizedReport:
        locale = subscriber.get("locale")
        if (report := self._localized_reports.get(locale)) is None:
            report = self._localized_reports[locale] = self._localize_report(locale)
        return report

    def _build_variables(
        self,
        report: _LocalizedReport,
        subscriber: dict[str, Any],
        content_chunks: Sequence[bytes],
        unsubscribe_url: str | None,
        edition_number: int,
    ) -> dict[str, Any]:
        state = RenderState(report.locale_context, records_all_tables=self._records_all_tables)
        variables = report.variables.copy()
        variables[RENDER_STATE_KEY] = state
        variables["subscriber"] = subscriber
        variables["unsubscribe_url"] = unsubscribe_url
        variables["edition"] = edition_number
        state.datasets = {**decode_datasets(self._owned_columns, content_chunks), **self._shared_datasets}
        self._add_dataset_variables(variables, dict(state.datasets))
        return variables

    def _render_templates(
        self,
        report: _LocalizedReport,
        subscriber: dict[str, Any],
        content_chunks: Sequence[bytes],
        *,
        unsubscribe_url: str | None,
        edition_number: int,
    ) -> TemplateOutput:
        variables = self._build_variables(report, subscriber, content_chunks, unsubscribe_url, edition_number)
        state: RenderState = variables[RENDER_STATE_KEY]

        subject = render_mail_template(report.subject_template, variables)
        if edition_number > 1:
            subject = f"{report.locale_context.translations['correction']}: {subject}"
        variables["subject"] = subject
        html = render_mail_template(report.html_template, variables) if report.html_template else None
        if report.text_template:
            text = render_mail_template(report.text_template, variables)
        else:
            text = format_blocks_as_text(parse_blocks(html or "", state.blocks))
        mail = RenderedMail(
            subscriber_name=str(subscriber.get("name") or ""),
            subject=subject,
            text=text,
            html=html,
            images=tuple(state.images),
        )
        return TemplateOutput(mail=mail, state=state, variables=variables, document_template=report.document_template)

    def _add_dataset_variables(self, variables: dict[str, Any], datasets: dict[str, Sequence[TemplateRow]]) -> None:
        if self._late_dataset_names:
            variables["late"] = {name: datasets.pop(LATE_DATASET_PREFIX + name) for name in self._late_dataset_names}
        elif self._is_digest:
            events = [ReportEvent(**row) for row in datasets.pop(EVENTS_DATASET_NAME)]
            variables |= _build_event_variables(events)
            # The run's label holds the id of an event that may belong to another subscriber.
            variables["period"] = variables["period"] | {"label": EVENT_LABEL_PREFIX + (events[0].id if events else "")}
        variables["data"] = datasets

    def _localize_report(self, subscriber_locale: object) -> _LocalizedReport:
        edition, tenant = self._edition, self._edition.tenant
        locale = tenant["locale"]
        if subscriber_locale:
            with suppress(ValueError):  # an invalid locale falls back to the tenant's
                locale = normalize_locale(str(subscriber_locale))
        fallbacks = list_locale_fallbacks(locale)
        language = fallbacks[-1]

        environment = get_environment(self._templates)
        text_template, html_template = self._find_body_templates(fallbacks)
        subject_templates = (self._find_template(f"{fallback}.{SUBJECT_TEMPLATE}") for fallback in fallbacks)
        subject_template = next(filter(None, subject_templates), None) or environment.get_template(SUBJECT_TEMPLATE)
        locale_context = build_locale_context(edition, self._templates, locale, self._requested_texts)
        formatter = locale_context.formatter
        return _LocalizedReport(
            locale_context=locale_context,
            subject_template=subject_template,
            text_template=text_template,
            html_template=html_template,
            document_template=self._find_template(select_document_template(self._templates, fallbacks)),
            variables={
                **environment.globals,
                **TEMPLATE_COMPONENTS,
                **TEMPLATE_FUNCTIONS,
                "tenant": tenant | {"logo": get_content_url(self._images.logo)} if self._images.logo else tenant,
                "period": edition.get_period_fields(),
                "windows": edition.get_window_fields(),
                "language": language,
                "direction": get_text_direction(locale),
                "words": locale_context.translations,
                "columns": {name: display.inline for name, display in edition.displays.items()},
                "late": {},
                **(_build_event_variables(edition.period.events) if edition.period.events else {}),
            },
            attachment_builder=AttachmentBuilder(
                WriterContext(edition=edition, formatter=formatter, template_files=self._templates.files)
            ),
        )

    def _find_template(self, name: str) -> Template | None:
        return get_environment(self._templates).get_template(name) if name in self._templates.files else None

    def _find_body_templates(self, fallbacks: Sequence[str]) -> tuple[Template | None, Template | None]:
        """Return the text and HTML templates of the most specific language that has either.

        Languages are never mixed: a missing text part is derived from the HTML of the same language.
        """
        text_names, html_names = (index_body_templates(self._templates, suffix) for suffix in ("txt", "html"))
        for locale in fallbacks:
            if locale in text_names or locale in html_names:
                return self._find_template(text_names.get(locale, "")), self._find_template(html_names.get(locale, ""))
        return self._find_template(TEXT_BODY_TEMPLATE), self._find_template(HTML_BODY_TEMPLATE)


def _build_event_variables(events: Sequence[ReportEvent]) -> dict[str, Any]:
    event_fields = [event.get_template_fields() for event in events]
    return {"events": event_fields, "event": event_fields[0]} if event_fields else {"events": []}
