"""Encodes and decodes the token in an unsubscribe link.

A token holds everything that the unsubscribe page needs, so it outlives the delivery's row. It is encrypted with
AES-SIV: it cannot be forged, it reveals no address to a proxy's log, and the same recipient always gets the same token.
"""

from base64 import urlsafe_b64decode, urlsafe_b64encode

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from core.routes import AddressRole, format_address_route, is_subscriber_mail
from ledger.evidence.suppressions import ANY_SUBSCRIBER, Recipient
from ledger.keyed_hashes import derive_unsubscribe_key

# Stands for any of several addresses of the `email` cell. The real index changes with the cell, and a token must not.
_SEVERAL_ADDRESSES_ROUTE = format_address_route(AddressRole.TO, 0)


class UnsubscribeTokenCodec:
    def __init__(self, secret: bytes) -> None:
        self._cipher = AESSIV(derive_unsubscribe_key(secret))

    def encode_token(self, recipient: Recipient) -> str:
        """Return the token. That of a Cc or a Bcc omits the subscriber, so it cannot act for them."""
        subscriber = recipient.subscriber if is_subscriber_mail(recipient.route) else ANY_SUBSCRIBER
        plaintext = f"{recipient.tenant}\0{recipient.report}\0{subscriber}\0{recipient.address}"
        if subscriber and recipient.route:
            plaintext += f"\0{_SEVERAL_ADDRESSES_ROUTE}"
        return urlsafe_b64encode(self._cipher.encrypt(plaintext.encode(), None)).rstrip(b"=").decode()

    def decode_token(self, token: str) -> Recipient | None:
        """Return the recipient, or None if `token` is malformed or was not encrypted with this secret."""
        try:
            plaintext = self._cipher.decrypt(urlsafe_b64decode(token + "=="), None).decode()
        except InvalidTag, ValueError:
            return None
        tenant, report, subscriber, address_and_route = plaintext.split("\0", 3)
        address, _, route = address_and_route.partition("\0")
        return Recipient(tenant=tenant, report=report, subscriber=subscriber, address=address, route=route or None)
