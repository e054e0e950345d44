"""Hashes keyed with the ledger's secret. They identify a person without revealing the identity, and cannot be forged.

The domain strings and digest sizes are part of stored data and of links in sent mail, so they must not change.
"""

from contextlib import suppress
from hashlib import blake2b

import idna

from ledger.identifiers import normalize_for_search

SIGNATURE_BYTES = 8
KEY_PREFIX_BYTES = 12  # the longest prefix of a delivery key that fits into a return path with its signature
REPORT_ADDRESS_HASH_PREFIX = "r"  # it sorts after every hexadecimal digit, so an index finds whether such a hash exists
_SUBJECT_HASH_BYTES = 16
_DERIVED_KEY_BYTES = 64


def canonicalize_address(address: str) -> str:
    """Return `address` stripped and case-folded, with an internationalized domain encoded as ASCII."""
    if not address.isascii():
        local_part, _, domain = address.strip().rpartition("@")
        with suppress(idna.IDNAError):
            address = f"{local_part}@{idna.encode(domain, uts46=True).decode()}"
    return normalize_for_search(address)


def compute_mail_signature(secret: bytes, key: bytes, address: str) -> bytes:
    """Return the signature that proves that this ledger sent the delivery `key` to `address`."""
    return _compute_digest(secret, b"return path", SIGNATURE_BYTES, key.hex(), canonicalize_address(address))


def hash_address(secret: bytes, address: str) -> str:
    return _compute_digest(secret, b"address", _SUBJECT_HASH_BYTES, canonicalize_address(address)).hex()


def hash_subscription(secret: bytes, tenant: str, report: str, subscriber: str) -> str:
    return _compute_digest(secret, b"subscription", _SUBJECT_HASH_BYTES, tenant, report, subscriber).hex()


def hash_report_address(secret: bytes, tenant: str, report: str, address: str) -> str:
    digest = _compute_digest(
        secret, b"report address", _SUBJECT_HASH_BYTES, tenant, report, canonicalize_address(address)
    )
    return REPORT_ADDRESS_HASH_PREFIX + digest.hex()


def hash_request_subject(secret: bytes, *fields: str) -> str:
    return _compute_digest(secret, b"request", _SUBJECT_HASH_BYTES, *fields).hex()


def derive_link_key(secret: bytes) -> bytes:
    return _compute_digest(secret, b"link", _DERIVED_KEY_BYTES)


def derive_unsubscribe_key(secret: bytes) -> bytes:
    return _compute_digest(secret, b"unsubscribe", _DERIVED_KEY_BYTES)


def _compute_digest(secret: bytes, hash_domain: bytes, digest_size: int, *fields: str) -> bytes:
    return blake2b("\0".join(fields).encode(), key=secret, person=hash_domain, digest_size=digest_size).digest()
