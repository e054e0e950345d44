"""Previews of a mail as it would be sent or as it was sent. They use the workers' code, and only read the ledger."""

import asyncio
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path

from msgspec import structs
from pybase64 import b64encode_as_string

from config.settings import Settings
from core.addresses import is_valid_address, normalize_address
from core.errors import DataError, InvalidRequestError
from core.routes import get_destination_name, is_third_party_mail
from delivery.message.addressees import resolve_addressee
from delivery.message.composer import MessageComposer, MessageRequest
from delivery.message.mime import AddressHeaders, TrackingHeaders
from delivery.message.tracking import TrackingHeaderBuilder
from delivery.transports.registry import create_transport
from delivery.worker.jobs import load_delivery_chunks
from ledger.db.connection import Ledger
from ledger.db.schema import get_ledger_secret
from ledger.deliveries.queries import get_delivery_histories
from ledger.evidence.suppressions import Recipient
from ledger.identifiers import normalize_for_search
from ledger.models import DeliveryState
from ledger.runs.snapshots import fetch_frozen_editions, fetch_template_files
from operations.authoring.context import PreviewContext
from operations.context import AppContext
from operations.queries.recipient_fields import format_recipient
from operations.remediation.resend import require_delivery_with_run
from reports.attachments.file_names import sanitize_file_name
from reports.definition import Report
from reports.models.edition import Edition
from reports.models.mail import Attachment, RenderedMail
from reports.rendering.loading.template_set import TemplateSet
from reports.rendering.renderer import MailRenderer
from reports.snapshot.audience.schedules import read_subscriber_schedule
from reports.snapshot.snapshot import Snapshot, Subscriber
from reports.tenants import Tenant
from scheduler.expansion.staging import build_state_resolver
from scheduler.periods.selection import PeriodSelection

PLACEHOLDER_DELIVERY_KEY = bytes(32)

_PLACEHOLDER_ADDRESS = "invalid@address.invalid"
_GMAIL_CLIPPING_BYTES = 100_000  # Gmail hides the HTML after about this many bytes
_NOT_SENT_NOTE = "This mail has not gone out."
_SENDER_CORRECTED_NOTE = (
    "The sender of this run was corrected. This shows the one that was set at the time of this mail's last attempt."
)
_BODY_MISMATCH_NOTE = (
    "This is made again from what was frozen for the mail that went out, but differs from it in some detail. "
    "An upgrade, an erasure, or a change of the address or of `public.url` can do that."
)


@dataclass(frozen=True, kw_only=True)
class MailPreview:
    report: str
    tenant: str
    period: str
    subscriber: str
    address: str
    sender: str
    subject: str
    text: str | None
    html: str | None  # with its images as data URLs, for a browser
    attachments: list[Attachment]
    csv_delimiter: str  # of the attachments
    eml: bytes
    notes: list[str]


def preview_mail(
    context: AppContext | PreviewContext,
    report_id: str,
    tenant_id: str | None = None,
    subscriber_query: str | None = None,
    selection: PeriodSelection | None = None,
    *,
    send_to: str | None = None,
) -> MailPreview:
    """Render one mail from current data, and send it as a test to `send_to` if that is set.

    `subscriber_query` is an id or an address. The defaults are the first tenant, its first subscriber with rows, and
    the last complete period.
    """
    preview_context = PreviewContext(context.project, context.sources, context.ledger)
    report = context.project.get_report(report_id)
    tenant = preview_context.list_tenants(report, tenant_id)[0]
    frequency: str | None = None
    frequency_notes: list[str] = []
    if len(report.definition.frequencies) > 1:
        frequency, subscriber_query, frequency_notes = _match_frequency(
            preview_context, report, tenant, selection, subscriber_query
        )
    with preview_context.open_snapshot(report, tenant, selection, default_frequency=frequency) as snapshot:
        subscriber = _select_subscriber(snapshot, subscriber_query)
        composer = MessageComposer(snapshot.edition, snapshot.templates)
        mail = render_subscriber_mail(composer.renderer, snapshot, subscriber)
    notes = [snapshot.note, *frequency_notes] if snapshot.note else frequency_notes
    if mail.attachments and report.definition.attach_as == "link":
        notes.append("The subscriber's mail has download links in place of these attachments.")
    recipients = list(snapshot.expand_recipients([subscriber]))
    if len(recipients) > 1 or recipients[0].route:
        notes.append(
            f"A run delivers it to {', '.join(format_recipient(item.route, item.address) for item in recipients)}."
        )
    initial_state = build_state_resolver(report, None)(recipients[0])
    if initial_state.reason:
        notes.append(f"A run would record this mail as {initial_state.state}. {initial_state.reason}")
    now = datetime.now(UTC).replace(microsecond=0)
    if send_to:
        reply = _send_test_mail(
            composer,
            mail,
            settings=context.project.settings,
            ledger=context.ledger,
            relay_name=snapshot.relay,
            subscriber_address=subscriber.address,
            test_address=send_to,
            date_header=now,
        )
        notes.append(f"Sent to {send_to} as a test: {reply}")
    return _build_preview(
        composer,
        mail,
        key=PLACEHOLDER_DELIVERY_KEY,
        subscriber_id=subscriber.id,
        address=subscriber.address,
        address_headers=resolve_addressee(
            snapshot.edition, recipients[0].route, subscriber.address, subscriber.fields
        ).headers,
        date_header=now,
        notes=notes,
    )


def render_stored_mail(
    context: AppContext, key: str, tenant_ids: Collection[str] | None = None, *, should_compare_body: bool = True
) -> MailPreview:
    """Render a delivery's mail from what its run froze.

    The unsubscribe link and the signature are omitted, so that a viewer can neither unsubscribe nor forge a bounce.
    Files are attached even if they went as links. The comparison with the sent body may render the mail again.
    Raise `InvalidRequestError` if no tenant of `tenant_ids` has the delivery, or if its content was deleted.
    """
    delivery, run = require_delivery_with_run(context, key, tenant_ids)
    ledger = context.ledger
    frozen_edition = ledger.read(fetch_frozen_editions, [run.id]).get(run.id)
    template_files = ledger.read(fetch_template_files, [delivery.template]).get(delivery.template)
    if frozen_edition is None or template_files is None or delivery.fields is None:
        raise InvalidRequestError("The content of this mail has been pruned or erased. Only its record is left.")
    history = ledger.read(get_delivery_histories, [delivery.id])[delivery.id]
    last_attempt = next((entry for entry in reversed(history) if entry.date_header), None)
    edition, notes = Edition.from_bytes(frozen_edition), []
    if last_attempt is None:
        notes.append(_NOT_SENT_NOTE)
    elif edition.former_senders and delivery.state is not DeliveryState.QUEUED:
        edition = edition.restore_sender(last_attempt.occurred_at)
        notes.append(_SENDER_CORRECTED_NOTE)
    composer = MessageComposer(edition, TemplateSet(delivery.template, template_files))
    content_chunks = ledger.read(load_delivery_chunks, delivery)
    addressee = resolve_addressee(edition, delivery.route, delivery.address, delivery.fields)
    mail = composer.renderer.render_mail(
        delivery.subscriber, addressee.subscriber_address, delivery.fields, content_chunks
    )
    date_header = (last_attempt and last_attempt.date_header) or run.due
    sent_body_hash = last_attempt and last_attempt.body_hash
    if destination := get_destination_name(delivery.route):
        notes.append(f"This shows the report as a mail. The destination {destination} gets it in its own format.")
    elif should_compare_body and sent_body_hash:
        recipient = Recipient(
            run.tenant, run.report, delivery.subscriber, delivery.address, edition.mandatory, delivery.route
        )
        request = MessageRequest(
            key=delivery.key,
            subscriber_id=delivery.subscriber,
            address=delivery.address,
            fields=delivery.fields,
            content_chunks=content_chunks,
            date_header=date_header,
            route=delivery.route,
        )
        messages = chain(
            [composer.message_builder.build_message(mail, delivery.key, delivery.address, date_header)],
            (
                composer.compose_message(structs.replace(request, tracking_headers=headers))
                for headers in _iter_tracking_headers(context, delivery.key, recipient, edition)
            ),
        )
        if all(message.body_hash != sent_body_hash for message in messages):
            notes.append(_BODY_MISMATCH_NOTE)
    return _build_preview(
        composer,
        mail,
        key=delivery.key,
        subscriber_id=delivery.subscriber,
        address=delivery.address,
        address_headers=addressee.headers,
        date_header=date_header,
        notes=notes,
    )


def write_preview_files(preview: MailPreview, output_directory: Path) -> list[Path]:
    """Write the mail's parts and attachments, and return their paths. Raise `InvalidRequestError` if that fails.

    Each mail gets its own subdirectory, so that one subscriber's files are not mistaken for another's.
    """
    mail_name = sanitize_file_name(f"{preview.report}-{preview.tenant}-{preview.period}-{preview.subscriber}")
    mail_directory = output_directory / mail_name
    contents_by_name = {
        # The BOM tells a browser the encoding, which a mail client reads from the part's header.
        "mail.html": preview.html.encode("utf-8-sig", errors="replace") if preview.html else b"",
        "mail.txt": (preview.text or "").encode(errors="replace"),
        "mail.eml": preview.eml,
        **{attachment.name: attachment.content for attachment in preview.attachments},
    }
    contents_by_path = {mail_directory / name: content for name, content in contents_by_name.items() if content}
    try:
        mail_directory.mkdir(parents=True, exist_ok=True)
        for path, content in contents_by_path.items():
            path.write_bytes(content)
    except OSError as error:
        raise InvalidRequestError(f"{mail_directory} cannot be written: {error.strerror}.") from error
    return list(contents_by_path)


def render_subscriber_mail(renderer: MailRenderer, snapshot: Snapshot, subscriber: Subscriber) -> RenderedMail:
    content_chunks = snapshot.get_content_chunks(subscriber.owners)
    return renderer.render_mail(subscriber.id, subscriber.address, subscriber.fields, content_chunks)


def get_clipping_warning(mail: RenderedMail) -> str | None:
    if len((mail.html or "").encode(errors="replace")) > _GMAIL_CLIPPING_BYTES:
        return f"The HTML is over {_GMAIL_CLIPPING_BYTES:,} bytes, so Gmail will clip it. `table` keeps a mail short."
    return None


def _match_frequency(
    context: PreviewContext, report: Report, tenant: Tenant, selection: PeriodSelection | None, query: str | None
) -> tuple[str | None, str | None, list[str]]:
    """Return the frequency and the subscriber to preview, each chosen to suit the other, and a note if they differ."""
    frequency, _ = context.select_calendar_period(report, tenant, selection)
    with context.open_snapshot(report, tenant, selection, audience_only=True) as audience:

        def get_frequency(subscriber: Subscriber) -> str | None:
            return read_subscriber_schedule(audience.edition, subscriber.fields, report, tenant).every

        candidates = (item for item in audience.iter_subscribers() if get_frequency(item) == frequency)
        subscriber = (None if query else next(candidates, None)) or _select_subscriber(audience, query)
        own_frequency = get_frequency(subscriber)
    if selection and own_frequency != frequency:
        return frequency, subscriber.id, [f"This subscriber has the frequency `{own_frequency}`, not `{frequency}`."]
    return own_frequency, subscriber.id, []


def _select_subscriber(snapshot: Snapshot, query: str | None) -> Subscriber:
    subscriber = _find_default_subscriber(snapshot) if query is None else _find_subscriber(snapshot, query)
    if subscriber is None:
        edition = snapshot.edition
        description = "no subscribers" if query is None else f"no subscriber {query!r}"
        raise InvalidRequestError(
            f"The report {edition.report} has {description} in the tenant {edition.tenant['id']}."
        )
    return subscriber


def _find_default_subscriber(snapshot: Snapshot) -> Subscriber | None:
    """Return the first subscriber with rows and a valid address, or else the first subscriber."""
    for subscriber in snapshot.iter_subscribers():
        if not (subscriber.is_empty or subscriber.withholding or subscriber.address_error):
            return subscriber
    return next(snapshot.iter_subscribers(), None)


def _find_subscriber(snapshot: Snapshot, id_or_address: str) -> Subscriber | None:
    address = normalize_for_search(id_or_address)
    address_matches = (
        subscriber
        for subscriber in snapshot.iter_subscribers()
        for recipient in snapshot.expand_recipients([subscriber])
        if not is_third_party_mail(recipient.route) and normalize_for_search(recipient.address) == address
    )
    return snapshot.find_subscriber(id_or_address) or next(address_matches, None)


def _iter_tracking_headers(
    context: AppContext, key: bytes, recipient: Recipient, edition: Edition
) -> Iterator[TrackingHeaders]:
    """Yield each set of links that a worker may have put into the mail."""
    settings = context.project.settings
    header_builder = TrackingHeaderBuilder(settings.smtp, settings, context.ledger.read(get_ledger_secret))
    for use_download_links in (False, True) if settings.public.url else ():
        yield header_builder.build_headers(
            key, recipient, has_page_features=bool(edition.has_page_features), use_download_links=use_download_links
        )


def _send_test_mail(
    composer: MessageComposer,
    mail: RenderedMail,
    *,
    settings: Settings,
    ledger: Ledger | None,
    relay_name: str,
    subscriber_address: str,
    test_address: str,
    date_header: datetime,
) -> str:
    """Send `mail` to `test_address`, marked as a test, and return the relay's reply."""
    relay = settings.all_relays[relay_name]
    try:
        is_allowed = settings.mail.is_address_allowed(normalize_address(test_address))
    except ValueError as error:
        raise InvalidRequestError(f"The test mail cannot be sent: {error}.") from None
    if not is_allowed:
        raise InvalidRequestError(
            f"The test mail cannot be sent: the domain of {test_address} is not in `mail.allow_domains`."
        )
    if not relay.is_configured:
        raise InvalidRequestError(f"The test mail cannot be sent: the relay {relay_name} has no `host`.")
    message = composer.compose_test_message(mail, subscriber_address, test_address, date_header)
    reply = asyncio.run(create_transport(relay, settings, ledger).send_message(message))
    if not reply.is_success:
        raise DataError(f"The relay {relay_name} did not accept the test mail: {reply}")
    return str(reply)


def _build_preview(
    composer: MessageComposer,
    mail: RenderedMail,
    *,
    key: bytes,
    subscriber_id: str,
    address: str,
    address_headers: AddressHeaders | None,
    date_header: datetime,
    notes: Sequence[str],
) -> MailPreview:
    # The mail of a subscriber with an invalid address can still be previewed.
    recipient = address if is_valid_address(address) else _PLACEHOLDER_ADDRESS
    message = composer.message_builder.build_message(mail, key, recipient, date_header, address_headers=address_headers)
    edition, clipping_warning = composer.edition, get_clipping_warning(mail)
    return MailPreview(
        report=edition.report,
        tenant=edition.tenant["id"],
        period=edition.period.label,
        subscriber=subscriber_id,
        address=address,
        sender=edition.sender,
        subject=mail.subject,
        text=mail.text,
        html=mail.html and _embed_images(mail.html, mail.images),
        attachments=list(mail.attachments),
        csv_delimiter=edition.tenant.get("csv_delimiter") or ",",
        eml=message.content,
        notes=[*notes, clipping_warning] if clipping_warning else list(notes),
    )


def _embed_images(html: str, images: Sequence[Attachment]) -> str:
    for image in images:
        html = html.replace(f"cid:{image.name}", f"data:{image.media_type};base64,{b64encode_as_string(image.content)}")
    return html
