"""Matching a row's owner to a subscriber's when their text differs.

Two spellings match only if the types of their columns make them equal. Any other similarity is a near miss: the row
goes to nobody, and the subscriber is reported.
"""

from collections.abc import Callable
from string import ascii_lowercase, ascii_uppercase
from unicodedata import normalize
from uuid import UUID

from msgspec import Struct

from reports.sources.base import TextEquality

# What a database does to other letters depends on its locale, so only ASCII letters are certain to be equal.
_ASCII_LOWERCASE_TABLE = str.maketrans(ascii_uppercase, ascii_lowercase)
_UUID_DIGIT_COUNT = 32


class OwnerKeys(Struct, frozen=True, kw_only=True):
    """A subscriber owns a row if these functions give the same key for their owners."""

    get_subscriber_key: Callable[[str], str]
    get_row_key: Callable[[str], str]


def select_owner_keys(subscriber_equality: TextEquality, row_equality: TextEquality) -> OwnerKeys | None:
    """Return the keys that compare the two columns as SQL would, or None if comparing their text does that."""
    equalities = {subscriber_equality, row_equality}
    if equalities == {TextEquality.IGNORE_CASE}:  # compared with any other type, `citext` is case-sensitive
        return OwnerKeys(get_subscriber_key=_lower_ascii, get_row_key=_lower_ascii)
    if TextEquality.UUID in equalities and len(equalities) > 1:
        return OwnerKeys(get_subscriber_key=_normalize_uuid, get_row_key=_normalize_uuid)
    if TextEquality.IGNORE_PADDING in equalities:
        return OwnerKeys(
            get_subscriber_key=_strip_padding if subscriber_equality is TextEquality.IGNORE_PADDING else str,
            get_row_key=_strip_padding if row_equality is TextEquality.IGNORE_PADDING else str,
        )
    return None


def compute_near_miss_key(owner: str) -> str:
    """Return `owner` without differences of case, width, surrounding space, leading zeros or UUID punctuation."""
    text = normalize("NFKC", owner).casefold().strip()
    return (text.lstrip("0") or "0") if text.isdecimal() else _normalize_uuid(text)


def _lower_ascii(owner: str) -> str:
    return owner.translate(_ASCII_LOWERCASE_TABLE)


def _strip_padding(owner: str) -> str:
    return owner.rstrip(" ")


def _normalize_uuid(owner: str) -> str:
    """Return the canonical text of a UUID, and any other text unchanged."""
    if len(owner) < _UUID_DIGIT_COUNT:
        return owner
    try:
        return str(UUID(owner.strip()))
    except ValueError:
        return owner
