"""Normalization of tenant, subscriber and owner ids to text, whatever their type in the source."""

from decimal import Decimal
from typing import Self
from unicodedata import normalize

MAX_IDENTIFIER_LENGTH = 500
_EXACT_FLOAT_LIMIT = 1e15  # spreadsheets store 15 significant digits


class BlankCell(str):
    """An empty spreadsheet cell that carries its row number, for error messages."""

    row_number: int

    @classmethod
    def from_row_number(cls, row_number: int) -> Self:
        cell = cls()
        cell.row_number = row_number
        return cell


def normalize_identifier(value: object) -> str:
    """Return the digits of a whole number, and text unchanged. Raise `ValueError` if `value` cannot be an id."""
    if type(value) is int:
        return str(value)
    if isinstance(value, float):
        if not abs(value) < _EXACT_FLOAT_LIMIT:
            raise ValueError(f"{value!r} is a float too long to be exact")
        value = Decimal(repr(value))
    if isinstance(value, Decimal):
        if not value.is_finite():
            raise ValueError(f"{value} is not a number")
        return str(int(value)) if value == int(value) else str(value)
    if is_blank(value):
        raise build_blank_value_error(value)
    text = value.hex() if isinstance(value, bytes) else str(value)
    if "\0" in text:
        raise ValueError(f"{text!r} holds a NUL")
    if len(text) > MAX_IDENTIFIER_LENGTH:
        raise ValueError(f"{text[:20]!r}... is longer than {MAX_IDENTIFIER_LENGTH} characters")
    return text


def normalize_spelling(value: object) -> str:
    """Return a key that is equal for ids that differ only as typing errors do, and "" for an invalid id."""
    try:
        return normalize("NFKC", normalize_identifier(value)).casefold().strip(" .")
    except ValueError:
        return ""


def build_blank_value_error(value: object) -> ValueError:
    return ValueError(f"it is blank in row {value.row_number}" if isinstance(value, BlankCell) else "it is blank")


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str | bytes) and not value.strip())
