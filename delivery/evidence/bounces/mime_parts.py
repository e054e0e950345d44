"""Read the headers and parts of an untrusted, possibly malformed message."""

import re
from collections.abc import Iterator
from email import message_from_bytes
from email.message import Message
from email.policy import Compat32
from typing import override

_ADDRESS = re.compile(r"""(?<![^\s<>()\[\],;:"])[^\s<>()\[\],;:"@]{1,64}@[\w-]+(?:\.[\w-]+)*""")
_QUOTED_MESSAGE_START = re.compile(
    r"^[> ]*(?:Received|Return-Path|Message-ID|DKIM-Signature):", re.IGNORECASE | re.MULTILINE
)
_RETURNED_CONTENT_TYPES = ("message/rfc822", "message/global", "text/rfc822-headers", "message/global-headers")


class _TextHeaderPolicy(Compat32):
    """Returns every header value as a `str` without NULs.

    The default policy returns a `Header` object for a value with non-ASCII bytes, on which flufl.bounce raises
    `AttributeError`. A NUL in a `charset` parameter makes `Message.get_payload` raise `ValueError`.
    """

    @override
    def header_fetch_parse(self, name: str, value: str) -> str:
        return _decode_header_bytes(value).replace("\0", "\N{REPLACEMENT CHARACTER}")


def parse_message(raw_message: bytes) -> Message:
    return message_from_bytes(raw_message, policy=_TextHeaderPolicy())


def get_header_value(message: Message, name: str) -> str:
    """Return the first header called `name`, unfolded to one line, or "" if there is none."""
    value = next((str(value) for key, value in message.raw_items() if key.lower() == name.lower()), "")
    return " ".join(_decode_header_bytes(value).split())


def find_last_address(text: str) -> str | None:
    """Return the last address in `text`, because a display name comes first and may look like an address."""
    addresses: list[str] = _ADDRESS.findall(text)
    return addresses[-1] if addresses else None


def iter_outer_parts(message: Message) -> Iterator[Message]:
    """Yield every leaf part, without descending into a returned message."""
    if message.get_content_maintype() == "multipart" and message.is_multipart():
        for part in message.get_payload():
            assert isinstance(part, Message)
            yield from iter_outer_parts(part)
    else:
        yield message


def decode_part_text(part: Message) -> str:
    """Decode `part` as UTF-8 whatever charset it declares: keys, addresses and status codes are ASCII or UTF-8."""
    content = part.get_payload(decode=True)
    return content.decode(errors="replace") if isinstance(content, bytes) else ""


def extract_unquoted_text(message: Message) -> str:
    """Return the first text of `message`, up to where it quotes the original message."""
    parts = (part for part in iter_outer_parts(message) if part.get_content_type() not in _RETURNED_CONTENT_TYPES)
    first_text = next(filter(None, map(decode_part_text, parts)), "")
    return _QUOTED_MESSAGE_START.split(first_text, maxsplit=1)[0]


def _decode_header_bytes(value: str) -> str:
    """Decode the parser's surrogate escapes as UTF-8 (RFC 6532)."""
    return value.encode(errors="surrogateescape").decode(errors="replace")
