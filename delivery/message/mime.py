"""Encodes a rendered mail as a MIME message.

The structure and the boundaries are fixed, and every part is base64. So the same mail always has the same body, no
line is too long or starts with a dot, and no content can look like a boundary. Any text that is put in a header
yields exactly one header, in ASCII, with no line too long.
"""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from email.utils import format_datetime
from functools import lru_cache
from hashlib import sha256
from itertools import batched, starmap
from urllib.parse import quote

from msgspec import Struct
from pybase64 import b64encode_as_string, encodebytes

from core.addresses import normalize_address, parse_mailbox
from reports.models.mail import Attachment, RenderedMail

_CONTROL_CHARACTERS_PATTERN = re.compile(r"[\x00-\x1f\x7f\x85\u2028\u2029]+")
_ENCODED_WORD_BYTES = 42  # an encoded word of this many bytes fits a 76-character line after `Subject: `
_MAX_UNENCODED_HEADER_LENGTH = 400
_MAX_DISPLAY_NAME_LENGTH = 200
_FILENAME_SEGMENT_LENGTH = 20

_PART_HEADERS_FORMAT = b"Content-Type: text/%s; charset=utf-8\r\nContent-Transfer-Encoding: base64\r\n\r\n"
_TEXT_PART_HEADERS = _PART_HEADERS_FORMAT % b"plain"
_HTML_PART_HEADERS = _PART_HEADERS_FORMAT % b"html"

_format_date_header = lru_cache(maxsize=4)(format_datetime)


class MimeMessage(Struct, frozen=True, array_like=True, gc=False):
    sender: str  # the envelope sender
    recipient: str
    content: bytes  # ends with CRLF
    date_header: datetime
    body_hash: str
    redirected: bool = False  # the recipient is a test address, not the subscriber's
    has_attachments: bool = False


class TrackingHeaders(Struct, frozen=True, gc=False):
    """The values that link a message to later evidence and unsubscribes."""

    headers: str = ""  # complete lines, each ending with CRLF
    return_path: str | None = None
    unsubscribe_url: str | None = None  # the subscriber's page
    download_url: str | None = None  # if set, the mail has links under this URL in place of its attachments
    download_lifetime: timedelta = timedelta()


NO_TRACKING_HEADERS = TrackingHeaders()


class AddressHeaders(Struct, frozen=True, kw_only=True, gc=False):
    """The valid addresses that a message shows. Its envelope has one recipient whatever they are."""

    to: Sequence[str]
    cc: Sequence[str]
    reply_to: Sequence[str]  # mailboxes; if there is none, the builder's own applies


class MessageBuilder:
    """Builds messages from one sender, and encodes the headers that they share only once."""

    def __init__(self, sender: str, reply_to: str | None) -> None:
        sender_name, self._sender_address = parse_mailbox(sender)
        self._sender_domain = self._sender_address.rpartition("@")[2]
        self._from_header = f"From: {_encode_mailbox(sender_name, self._sender_address)}\r\n"
        self._shared_headers = self._encode_shared_headers([reply_to] if reply_to else [])

    def _encode_shared_headers(self, reply_to: Sequence[str]) -> str:
        return (
            f"{self._from_header}{_encode_list_header('Reply-To', [parse_mailbox(text) for text in reply_to])}"
            "Auto-Submitted: auto-generated\r\nX-Auto-Response-Suppress: OOF, AutoReply\r\nMIME-Version: 1.0\r\n"
        )

    def build_message(
        self,
        mail: RenderedMail,
        key: bytes,
        address: str,
        date_header: datetime,
        tracking_headers: TrackingHeaders = NO_TRACKING_HEADERS,
        address_headers: AddressHeaders | None = None,
    ) -> MimeMessage:
        """Encode `mail` for `address`. `date_header` must be in whole seconds, because the header is."""
        recipient, key_hex, body = normalize_address(address), key.hex(), _encode_body(mail)
        shared_headers = self._shared_headers
        if address_headers is None:
            recipient_headers = f"To: {_encode_mailbox(mail.subscriber_name, recipient)}\r\n"
        else:
            recipient_headers = _encode_recipient_headers(address_headers, mail.subscriber_name, recipient)
            if reply_to := [text for text in address_headers.reply_to if parse_mailbox(text)[1].isascii()]:
                shared_headers = self._encode_shared_headers(reply_to)
        headers = (
            f"Date: {_format_date_header(date_header)}\r\n"
            f"{recipient_headers}"
            f"Subject: {_encode_header_text(mail.subject)}\r\n"
            f"Message-ID: <{key_hex}@{self._sender_domain}>\r\n"
            f"X-Reportfan-Key: {key_hex}\r\n"
            f"{tracking_headers.headers}{shared_headers}"
        )
        return MimeMessage(
            sender=tracking_headers.return_path or self._sender_address,
            recipient=recipient,
            content=headers.encode() + body,
            date_header=date_header,
            body_hash=sha256(body).hexdigest(),
            has_attachments=bool(mail.attachments),
        )


def _encode_recipient_headers(address_headers: AddressHeaders, subscriber_name: str, recipient: str) -> str:
    """Return To and Cc. Another recipient's non-ASCII address is omitted, or this mail would need SMTPUTF8 too."""
    to_addresses, cc_addresses = (
        [address for address in map(normalize_address, addresses) if address.isascii() or address == recipient]
        for addresses in (address_headers.to, address_headers.cc)
    )
    display_name = subscriber_name if len(address_headers.to) == 1 else ""
    to_header = _encode_list_header("To", [(display_name, address) for address in to_addresses])
    cc_header = _encode_list_header("Cc", [("", address) for address in cc_addresses])
    return (to_header or "To: undisclosed-recipients:;\r\n") + cc_header


def _encode_list_header(name: str, mailboxes: Sequence[tuple[str, str]]) -> str:
    """Return the header with one display name and address on each line, or "" if there is none."""
    return f"{name}: {',\r\n '.join(starmap(_encode_mailbox, mailboxes))}\r\n" if mailboxes else ""


def _encode_body(mail: RenderedMail) -> bytes:
    """Return the top-level content headers and everything after them."""
    body = _TEXT_PART_HEADERS + _encode_base64((mail.text or "").encode(errors="replace"))
    if mail.html is not None:
        html_part = _HTML_PART_HEADERS + _encode_base64(mail.html.encode(errors="replace"))
        if mail.images:
            image_parts = (_encode_attachment(image, is_inline=True) for image in mail.images)
            html_part = _encode_multipart(b"related", html_part, *image_parts)
        body = html_part if mail.text is None else _encode_multipart(b"alternative", body, html_part)
    if mail.attachments:
        return _encode_multipart(b"mixed", body, *map(_encode_attachment, mail.attachments))
    return body


def _encode_multipart(subtype: bytes, *parts: bytes) -> bytes:
    prefix, separator, suffix = _build_multipart_delimiters(subtype)
    return b"".join((prefix, separator.join(parts), suffix))


@lru_cache
def _build_multipart_delimiters(subtype: bytes) -> tuple[bytes, bytes, bytes]:
    """Return the bytes that go before, between and after the parts."""
    root_type = b'; type="text/html"' if subtype == b"related" else b""
    delimiter = b"\r\n--=_" + subtype
    prefix = b'Content-Type: multipart/%b; boundary="=_%b"%b\r\n%b\r\n' % (subtype, subtype, root_type, delimiter)
    return prefix, delimiter + b"\r\n", delimiter + b"--\r\n"


def _encode_attachment(attachment: Attachment, *, is_inline: bool = False) -> bytes:
    content_id = f"Content-ID: <{attachment.name}>\r\n" if is_inline else ""
    disposition = "inline" if is_inline else "attachment"
    headers = (
        f"Content-Type: {attachment.media_type}\r\n"
        f"{content_id}"
        f"Content-Disposition: {disposition};\r\n {_encode_filename_parameter(attachment.name)}\r\n"
        "Content-Transfer-Encoding: base64\r\n\r\n"
    )
    return headers.encode() + _encode_base64(attachment.content)


def _encode_base64(content: bytes) -> bytes:
    return encodebytes(content).replace(b"\n", b"\r\n")


@lru_cache(maxsize=256)
def _encode_header_text(text: str) -> str:
    text = _replace_control_characters(text)
    return _encode_words(text) if _requires_encoding(text) else text


def _encode_mailbox(display_name: str, address: str) -> str:
    display_name = _replace_control_characters(display_name)[:_MAX_DISPLAY_NAME_LENGTH]
    if not display_name:
        return address
    if _requires_encoding(display_name):
        return f"{_encode_words(display_name)}\r\n <{address}>"
    escaped_name = display_name.replace("\\", "\\\\").replace('"', '\\"')
    return f'"{escaped_name}" <{address}>'


def _encode_filename_parameter(file_name: str) -> str:
    """Return the `filename` parameter: quoted if that is safe, or else by RFC 2231, split between characters."""
    if re.fullmatch(r"[\w .@+-]{1,60}", file_name, re.ASCII):
        return f'filename="{file_name}"'
    segments = [
        quote("".join(characters), safe="", errors="replace")
        for characters in batched(file_name, _FILENAME_SEGMENT_LENGTH, strict=False)
    ]
    segments[0] = f"utf-8''{segments[0]}"
    if len(segments) == 1:
        return f"filename*={segments[0]}"
    return ";\r\n ".join(f"filename*{index}*={segment}" for index, segment in enumerate(segments))


def _replace_control_characters(text: str) -> str:
    return (text if text.isprintable() else _CONTROL_CHARACTERS_PATTERN.sub(" ", text)).strip()


def _requires_encoding(text: str) -> bool:
    return not text.isascii() or len(text) > _MAX_UNENCODED_HEADER_LENGTH or "=?" in text


def _encode_words(text: str) -> str:
    """Return `text` as RFC 2047 encoded words, split between characters."""
    data = text.encode(errors="replace")
    words, start = [], 0
    while start < len(data):
        end = start + _ENCODED_WORD_BYTES
        while end < len(data) and data[end] & 0xC0 == 0x80:  # a UTF-8 continuation byte
            end -= 1
        words.append(f"=?utf-8?b?{b64encode_as_string(data[start:end])}?=")
        start = end
    return "\r\n ".join(words)
