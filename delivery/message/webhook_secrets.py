"""The signing secrets of the Standard Webhooks specification, for incoming and for outgoing requests."""

from base64 import b64decode
from contextlib import suppress

_BASE64_SECRET_PREFIX = "whsec_"


def decode_webhook_secret(secret: str) -> bytes:
    """Return the HMAC key, or raise `ValueError`.

    A secret without the prefix is the key itself, which `standardwebhooks.Webhook` would decode as base64.
    """
    if not secret:
        raise ValueError("is empty")
    if not secret.startswith(_BASE64_SECRET_PREFIX):
        return secret.encode()
    with suppress(ValueError):
        if signing_key := b64decode(secret.removeprefix(_BASE64_SECRET_PREFIX), validate=True):
            return signing_key
    raise ValueError(f"starts with {_BASE64_SECRET_PREFIX}, but base64 does not follow")
