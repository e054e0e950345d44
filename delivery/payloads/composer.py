"""Builds a destination's payload with the composer of the mail, so that both show the same thing."""

from functools import partial
from hashlib import sha256

import msgspec

from config.destinations import FILE_STORE_TYPES
from core.addresses import is_valid_address, parse_mailbox
from delivery.message.addressees import resolve_addressee
from delivery.message.composer import MessageComposer, MessageRequest
from delivery.message.mime import AddressHeaders
from delivery.payloads.chat import build_slack_report, build_teams_report
from delivery.payloads.models import Payload, PayloadFile, PayloadSpec
from delivery.payloads.paths import build_file_path
from delivery.payloads.webhook import build_webhook_report
from reports.attachments.file_names import sanitize_file_name
from reports.models.mail import Attachment, RenderedMail

_CHAT_REPORT_BUILDERS = {"slack": build_slack_report, "teams": build_teams_report}
_encode_json = msgspec.json.Encoder(decimal_format="number").encode


def compose_payload(composer: MessageComposer, request: MessageRequest, spec: PayloadSpec) -> Payload:
    """Return the payload, which the same arguments always reproduce. Raise `RenderError` if rendering fails.

    The `address`, `date_header` and `tracking_headers` of `request` are those of the subscriber's mail. Its
    `redirect_to` and `route` are not used.
    """
    key, date_header = request.key, request.date_header
    if spec.destination_type in FILE_STORE_TYPES:
        files = _compose_files(composer, request, spec)
        body_hash = sha256(b"".join(sha256(file.content).digest() for file in files)).hexdigest()
        return Payload(key=key, date_header=date_header, body_hash=body_hash, files=files)
    content = composer.renderer.render_content(
        request.subscriber_id, request.address, request.fields, request.content_chunks
    )
    if build_chat_report := _CHAT_REPORT_BUILDERS.get(spec.destination_type):
        body = _encode_json(build_chat_report(content))
    else:
        body = _encode_json(build_webhook_report(content, edition=composer.edition, key=key, created_at=date_header))
    return Payload(key=key, date_header=date_header, body_hash=sha256(body).hexdigest(), body=body)


def _compose_files(composer: MessageComposer, request: MessageRequest, spec: PayloadSpec) -> tuple[PayloadFile, ...]:
    mail = composer.renderer.render_mail(
        request.subscriber_id,
        request.address,
        request.fields,
        request.content_chunks,
        request.tracking_headers.unsubscribe_url,
    )
    build_path = partial(
        build_file_path,
        spec.path_template,
        edition=composer.edition,
        subscriber_id=request.subscriber_id,
        key=request.key,
    )
    files = [PayloadFile(build_path(file_name=file.name), file.media_type, file.content) for file in mail.attachments]
    if spec.includes_eml or not files:  # a delivery never succeeds with nothing stored
        eml = _encode_eml(composer, mail, request, spec)
        files.append(PayloadFile(build_path(file_name=eml.name), eml.media_type, eml.content, spec.mail_relay))
    return tuple(files)


def _encode_eml(
    composer: MessageComposer, mail: RenderedMail, request: MessageRequest, spec: PayloadSpec
) -> Attachment:
    edition, address = composer.edition, request.address
    if is_valid_address(address):
        address_headers = resolve_addressee(edition, spec.mail_route, address, request.fields).headers
    else:  # the envelope needs an address, but is not stored
        address, address_headers = parse_mailbox(edition.sender)[1], AddressHeaders(to=(), cc=(), reply_to=())
    message = composer.message_builder.build_message(
        mail, spec.mail_key or request.key, address, request.date_header, request.tracking_headers, address_headers
    )
    stem = sanitize_file_name(f"{edition.report}-{edition.get_period_fields()['label']}")
    return Attachment(f"{stem}.eml", "message/rfc822", message.content)
