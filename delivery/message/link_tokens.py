"""Encodes and decodes the tokens of links that open a report: download links and sign-in links.

They have a key of their own, and each kind is authenticated with its purpose. So no token is valid as another kind,
and an unsubscribe token is valid as none.
"""

from base64 import urlsafe_b64decode, urlsafe_b64encode

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from msgspec import DecodeError, Struct, msgpack

from ledger.keyed_hashes import derive_link_key


class LinkTokenCodec[T: Struct]:
    """Encrypts a `payload_type` with AES-SIV, so that equal payloads have equal tokens."""

    def __init__(self, secret: bytes, purpose: str, payload_type: type[T]) -> None:
        self._cipher = AESSIV(derive_link_key(secret))
        self._associated_data = [purpose.encode()]
        self._payload_type = payload_type

    def encode_token(self, payload: T) -> str:
        ciphertext = self._cipher.encrypt(msgpack.encode(payload), self._associated_data)
        return urlsafe_b64encode(ciphertext).rstrip(b"=").decode()

    def decode_token(self, token: str) -> T | None:
        """Return the payload, or None if `token` is malformed or has another secret or purpose."""
        try:
            plaintext = self._cipher.decrypt(urlsafe_b64decode(token + "=="), self._associated_data)
            return msgpack.decode(plaintext, type=self._payload_type)
        except InvalidTag, DecodeError, ValueError:
            return None
