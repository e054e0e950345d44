"""Writes and parses the values that link evidence and unsubscribes to a delivery."""

import re
from datetime import timedelta

from config.settings import ProviderName, RelayProviderSettings, Settings
from core.routes import is_subscriber_mail
from delivery.message.download_links import DOWNLOAD_PATH, DownloadGrant, create_download_token_codec
from delivery.message.mime import TrackingHeaders
from ledger.evidence.suppressions import Recipient
from ledger.keyed_hashes import KEY_PREFIX_BYTES, SIGNATURE_BYTES, compute_mail_signature

PROVIDER_KEY_FIELD = "reportfan_key"  # the metadata field in which providers pass the key to their webhooks
UNSUBSCRIBE_PATH = "/unsubscribe"

_SIGNATURE_HEADER = "X-Reportfan-Seal"
_MAX_URL_LINE_LENGTH = 900
_KEY_PATTERN = re.compile(r"\s*<?([0-9a-f]{64})(?:@[^\s>]*)?>?\s*", re.IGNORECASE)
_SIGNED_TAG_PATTERN = re.compile(
    rf"(?:\+|{_SIGNATURE_HEADER}:\s*)"
    rf"([0-9a-f]{{{2 * KEY_PREFIX_BYTES}}})([0-9a-f]{{{2 * SIGNATURE_BYTES}}})(?:@|\s|$)",
    re.IGNORECASE,
)
_PROVIDER_HEADER_FORMATS: dict[ProviderName | None, str] = {
    None: "",
    "ses": f"X-SES-MESSAGE-TAGS: {PROVIDER_KEY_FIELD}=%(key)s\r\n",
    "sendgrid": f'X-SMTPAPI: {{"unique_args": {{"{PROVIDER_KEY_FIELD}": "%(key)s"}}}}\r\n',
    "mailgun": f'X-Mailgun-Variables: {{"{PROVIDER_KEY_FIELD}": "%(key)s"}}\r\n',
    "postmark": f"X-PM-Metadata-{PROVIDER_KEY_FIELD}: %(key)s\r\nX-PM-KeepID: true\r\n",
    # The signature covers the address, so a replay to a corrected address is not dropped as a duplicate.
    "resend": "Resend-Idempotency-Key: %(key)s-%(signature)s\r\n",
}


class TrackingHeaderBuilder:
    """Builds the tracking headers for one relay. They depend on no clock or attempt, so a retry has the same bytes."""

    def __init__(self, relay: RelayProviderSettings, settings: Settings, secret: bytes) -> None:
        self._secret = secret
        self._return_path = relay.return_path
        self._public_url = settings.public.url
        self._download_lifetime = min(settings.public.link_lifetime, settings.retention.content)
        self._header_format = _PROVIDER_HEADER_FORMATS[relay.provider]
        if relay.configuration_set:
            self._header_format += f"X-SES-CONFIGURATION-SET: {relay.configuration_set}\r\n"
        if self._public_url:
            from delivery.message.unsubscribe_tokens import UnsubscribeTokenCodec  # cryptography is slow to import

            self._token_codec = UnsubscribeTokenCodec(secret)
            self._download_token_codec = create_download_token_codec(secret)

    def build_headers(
        self, key: bytes, recipient: Recipient, *, has_page_features: bool = False, use_download_links: bool = False
    ) -> TrackingHeaders:
        """With `has_page_features`, even a mandatory report links to the subscriber's page, though not in a header."""
        signature = compute_mail_signature(self._secret, key, recipient.address)
        signed_tag = _format_signed_tag(key, signature)
        headers = self._header_format and self._header_format % {"key": key.hex(), "signature": signature.hex()}
        # Needed with a signed return path too: a complaint is not sent to it, and a relay may replace it with its own.
        headers += f"{_SIGNATURE_HEADER}: {signed_tag}\r\n"
        return_path = unsubscribe_url = None
        if self._return_path:
            return_path = self._return_path.replace("@", f"+{signed_tag}@")
        if self._public_url and (
            not recipient.mandatory or (has_page_features and is_subscriber_mail(recipient.route))
        ):
            unsubscribe_url = f"{self._public_url}{UNSUBSCRIBE_PATH}/{self._token_codec.encode_token(recipient)}"
        if unsubscribe_url and not recipient.mandatory:
            headers += (
                f"List-Unsubscribe: <{_fold_url(unsubscribe_url)}>\r\n"
                "List-Unsubscribe-Post: List-Unsubscribe=One-Click\r\n"
            )
        download_url, download_lifetime = None, timedelta()
        if use_download_links and self._public_url:
            download_lifetime = self._download_lifetime
            grant = DownloadGrant(key, signature, int(download_lifetime.total_seconds()))
            download_url = f"{self._public_url}{DOWNLOAD_PATH}/{self._download_token_codec.encode_token(grant)}"
        return TrackingHeaders(
            headers=headers,
            return_path=return_path,
            unsubscribe_url=unsubscribe_url,
            download_url=download_url,
            download_lifetime=download_lifetime,
        )


def find_delivery_key(*candidates: object) -> bytes | None:
    """Return the key from the first of `candidates` that is a hexadecimal key or a reportfan Message-ID."""
    for candidate in candidates:
        if isinstance(candidate, str) and (match := _KEY_PATTERN.fullmatch(candidate)):
            return bytes.fromhex(match[1])
    return None


def find_signature(text: str) -> tuple[bytes, bytes] | None:
    """Return the key prefix and the signature from a signed return path or signature header in `text`."""
    match = _SIGNED_TAG_PATTERN.search(text)
    return (bytes.fromhex(match[1]), bytes.fromhex(match[2])) if match else None


def _format_signed_tag(key: bytes, signature: bytes) -> str:
    # Hexadecimal, because servers may change the letter case of an address.
    return (key[:KEY_PREFIX_BYTES] + signature).hex()


def _fold_url(url: str) -> str:
    # Only ids of hundreds of characters make a URL too long for one line. RFC 2369 has clients drop the whitespace.
    return "\r\n ".join(
        url[offset : offset + _MAX_URL_LINE_LENGTH] for offset in range(0, len(url), _MAX_URL_LINE_LENGTH)
    )
