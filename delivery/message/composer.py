"""Turns a run's frozen data into a MIME message. Workers, previews and the console all use this one path."""

from collections.abc import Sequence
from datetime import datetime
from secrets import token_bytes

from msgspec import Struct
from msgspec.structs import replace

from core.routes import Route
from delivery.message.addressees import resolve_addressee
from delivery.message.mime import NO_TRACKING_HEADERS, MessageBuilder, MimeMessage, TrackingHeaders
from reports.models.edition import Edition
from reports.models.mail import RenderedMail
from reports.rendering.download_section import DownloadLinks
from reports.rendering.loading.template_set import TemplateSet
from reports.rendering.renderer import MailRenderer

_KEY_BYTES = 32
_TEST_MESSAGE_HEADERS = TrackingHeaders(headers="X-Reportfan-Test: yes\r\n")


class MessageRequest(Struct, frozen=True, kw_only=True, gc=False):
    """The inputs of one subscriber's mail, besides its edition and templates."""

    key: bytes
    subscriber_id: str
    address: str
    fields: bytes
    content_chunks: Sequence[bytes]
    date_header: datetime
    tracking_headers: TrackingHeaders = NO_TRACKING_HEADERS
    redirect_to: str | None = None  # if set, the mail becomes a test message for this address
    route: Route = None


class MessageComposer:
    """Composes the messages of one edition with one version of its templates."""

    def __init__(self, edition: Edition, templates: TemplateSet) -> None:
        self.edition = edition
        self.templates = templates
        self.renderer = MailRenderer(edition, templates)
        self.message_builder = MessageBuilder(edition.sender, edition.reply_to)

    def compose_message(self, request: MessageRequest) -> MimeMessage:
        """Render one subscriber's mail and encode it. Raise `RenderError` if the mail cannot be rendered."""
        address, date_header, tracking_headers = request.address, request.date_header, request.tracking_headers
        subscriber_address, address_headers = address, None
        if request.route or self.edition.addressing:
            addressee = resolve_addressee(self.edition, request.route, address, request.fields)
            subscriber_address, address_headers = addressee.subscriber_address, addressee.headers
        if request.redirect_to:
            mail = self.renderer.render_mail(
                request.subscriber_id, subscriber_address, request.fields, request.content_chunks
            )
            return self.compose_test_message(mail, address, request.redirect_to, date_header)
        download_links = None
        if download_url := tracking_headers.download_url:
            download_links = DownloadLinks(
                base_url=download_url, expires_at=date_header + tracking_headers.download_lifetime
            )
        mail = self.renderer.render_mail(
            request.subscriber_id,
            subscriber_address,
            request.fields,
            request.content_chunks,
            tracking_headers.unsubscribe_url,
            download_links,
        )
        return self.message_builder.build_message(
            mail, request.key, address, date_header, tracking_headers, address_headers
        )

    def compose_test_message(
        self, mail: RenderedMail, subscriber_address: str, test_address: str, date_header: datetime
    ) -> MimeMessage:
        """Encode `mail` for `test_address`.

        It has a random key and no tracking headers, so no bounce or unsubscribe is attributed to the subscriber.
        """
        test_mail = replace(mail, subscriber_name="", subject=f"[Test for {subscriber_address}] {mail.subject}")
        message = self.message_builder.build_message(
            test_mail, token_bytes(_KEY_BYTES), test_address, date_header, _TEST_MESSAGE_HEADERS
        )
        return replace(message, redirected=True)
