"""DKIM signatures (RFC 6376 and RFC 8463).

dkimpy computes RSA in Python, at nine times the cost. The canonical forms that it would supply are a few lines here,
because `mime.py` writes only CRLF line ends and never repeats a header field.
"""

import re
from base64 import b64encode, encodebytes
from collections.abc import Collection, Mapping
from hashlib import sha256
from textwrap import wrap

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.padding import PKCS1v15
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_private_key

from config.dkim import DkimSettings
from core.errors import ProjectError
from delivery.message.headers import MessageHeader

type _PrivateKey = RSAPrivateKey | Ed25519PrivateKey

# A name is listed even if the message lacks the field, so that nobody can add it.
_SIGNED_FIELD_NAMES = (
    *("from", "to", "cc", "reply-to", "subject", "date", "message-id"),
    *("mime-version", "content-type", "content-transfer-encoding"),
    *("list-unsubscribe", "list-unsubscribe-post", "x-reportfan-key"),
)
_MIN_RSA_KEY_BITS = 1024  # RFC 8301
_MAX_TXT_STRING_LENGTH = 255
_WHITESPACE_PATTERN = re.compile(rb"[ \t\r\n]+")


class DkimSigner:
    def __init__(self, settings_by_domain: Mapping[str, DkimSettings], unsigned_names: Collection[str] = ()) -> None:
        """`unsigned_names` are the header fields that the relay replaces."""
        self._settings_by_domain = settings_by_domain
        self._field_names = [name for name in _SIGNED_FIELD_NAMES if name not in unsigned_names]
        self._keys_by_pem: dict[str, _PrivateKey] = {}

    def sign_content(self, content: bytes) -> bytes:
        """Return `content` with a signature, or unchanged if no key applies to the domain of its `From`.

        The signature has no timestamp, so a repeat has the same bytes. Raise `ProjectError` if the key is unusable.
        """
        header = MessageHeader(content)
        domain = find_signing_domain(header.get_last_address("from"), self._settings_by_domain)
        if not domain:
            return content
        settings = self._settings_by_domain[domain]
        pem = settings.key.get_secret_value()
        if not (key := self._keys_by_pem.get(pem)):
            key = self._keys_by_pem[pem] = _load_private_key(domain, pem)

        # The second `from` matches no field, which prevents the addition of another.
        signature_field = (
            f"DKIM-Signature: v=1; a={_get_key_type(key)}-sha256; c=relaxed/simple;\r\n"
            f" d={domain}; s={settings.selector};\r\n"
            f" h={':'.join(self._field_names)}:from;\r\n"
            f" bh={b64encode(_hash_body(header.body)).decode()};\r\n b="
        ).encode()
        signed_fields = [*(header.fields[name] for name in self._field_names if name in header.fields), signature_field]
        signed_data = b"\r\n".join(map(_canonicalize_field, signed_fields))
        if isinstance(key, RSAPrivateKey):
            signature = key.sign(signed_data, PKCS1v15(), SHA256())
        else:
            signature = key.sign(sha256(signed_data).digest())
        return b"".join((signature_field, encodebytes(signature).rstrip().replace(b"\n", b"\r\n "), b"\r\n", content))


def find_signing_domain(address: str, domains: Collection[str]) -> str | None:
    """Return the domain of `address` or else its nearest parent in `domains`. DMARC accepts either by default."""
    domain = address.rpartition("@")[2]
    while domain and domain not in domains:
        domain = domain.partition(".")[2]
    return domain or None


def build_dns_record(domain: str, settings: DkimSettings) -> str:
    """Return the TXT record of the public key in zone file syntax. Raise `ProjectError` if the key is unusable."""
    key = _load_private_key(domain, settings.key.get_secret_value())
    if isinstance(key, RSAPrivateKey):
        public_bytes = key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    else:
        public_bytes = key.public_key().public_bytes_raw()
    value = f"v=DKIM1;k={_get_key_type(key)};p={b64encode(public_bytes).decode()}"
    strings = " ".join(f'"{string}"' for string in wrap(value, _MAX_TXT_STRING_LENGTH))
    return f"{settings.selector}._domainkey.{domain}. IN TXT {strings}"


def _load_private_key(domain: str, pem: str) -> _PrivateKey:
    try:
        key = load_pem_private_key(pem.encode(), password=None)
    except ValueError, TypeError, UnsupportedAlgorithm:
        key = None
    if isinstance(key, Ed25519PrivateKey) or (isinstance(key, RSAPrivateKey) and key.key_size >= _MIN_RSA_KEY_BITS):
        return key
    raise ProjectError(
        f"The DKIM key of {domain} is not an unencrypted RSA or Ed25519 private key in PEM format. "
        "Create one with: openssl genrsa -out dkim.pem 2048"
    )


def _get_key_type(key: _PrivateKey) -> str:
    return "rsa" if isinstance(key, RSAPrivateKey) else "ed25519"


def _canonicalize_field(field: bytes) -> bytes:
    """Return the "relaxed" form, without the final CRLF."""
    name, _, value = field.partition(b":")
    return name.lower() + b":" + _WHITESPACE_PATTERN.sub(b" ", value).strip(b" ")


def _hash_body(body: memoryview) -> bytes:
    """Hash the "simple" form, which ends with exactly one CRLF."""
    while bytes(body[-2:]) == b"\r\n":
        body = body[:-2]
    digest = sha256(body)
    digest.update(b"\r\n")
    return digest.digest()
