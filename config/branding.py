"""Branding and regional formats of a tenant's mails. `[mail]` sets the defaults, and tenant columns override them."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Annotated, Any

from pydantic import AfterValidator

from config.fields import SettingsSection

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif")  # the formats that all mail clients show

_CSV_DELIMITERS = {",": ",", ";": ";", "\t": "\t", "|": "|", "comma": ",", "semicolon": ";", "tab": "\t"}


@lru_cache(maxsize=1000)
def normalize_locale(text: str) -> str:
    """Return `de_DE` for `de-de`, `de_DE.UTF-8` and similar. Raise `ValueError` for an unknown locale."""
    from babel import Locale, UnknownLocaleError

    try:
        return str(Locale.parse(text.strip().replace("-", "_")))
    except UnknownLocaleError, ValueError:
        raise ValueError(f"{text!r} is not a locale such as en_GB or de") from None


@lru_cache(maxsize=1000)
def normalize_currency_code(text: str) -> str:
    """Return the ISO 4217 code in upper case. Raise `ValueError` for an unknown currency."""
    from babel.core import get_global

    if (code := text.strip().upper()) not in get_global("all_currencies"):
        raise ValueError(f"{text!r} is not a currency code such as EUR")
    return code


def _normalize_colour(text: str) -> str:
    if not (match := re.fullmatch(r"#?([0-9a-f]{6}|[0-9a-f]{3})", text.strip().lower())):
        raise ValueError(f"{text!r} is not a colour such as #1f6feb")
    digits = match[1]
    return "#" + (digits if len(digits) == 6 else "".join(2 * digit for digit in digits))


def is_logo_url(logo: str) -> bool:
    """Return whether a `logo` is a web address. Any other is a path relative to the project."""
    return re.fullmatch(r"https?://\S+", logo) is not None


def _validate_logo(text: str) -> str:
    path = PurePosixPath(text)
    is_in_project = text.isprintable() and not path.is_absolute() and ".." not in path.parts
    if not (is_logo_url(text) or (is_in_project and path.suffix.lower() in IMAGE_SUFFIXES)):
        raise ValueError(
            f"{text!r} is not a logo; give the path of a PNG, JPEG or GIF file inside the project, such as logo.png, "
            "or a web address"
        )
    return text


def _parse_csv_delimiter(text: str) -> str:
    if text.lower() not in _CSV_DELIMITERS:
        raise ValueError(f'{text!r} is not a CSV delimiter; use ",", ";", "|" or "tab"')
    return _CSV_DELIMITERS[text.lower()]


def _validate_decimal_mark(text: str) -> str:
    if text not in (".", ","):
        raise ValueError(f'{text!r} is not a decimal mark; use "." or ","')
    return text


_TENANT_COLUMN_VALIDATORS: dict[str, Callable[[str], str]] = {
    "locale": normalize_locale,
    "currency": normalize_currency_code,
    "colour": _normalize_colour,
    "logo": _validate_logo,
    "csv_delimiter": _parse_csv_delimiter,
    "csv_decimal": _validate_decimal_mark,
}


class Branding(SettingsSection):
    """The settings of `[mail]` that a tenant column of the same name overrides."""

    locale: Annotated[str, AfterValidator(normalize_locale)] = "en"
    currency: Annotated[str, AfterValidator(normalize_currency_code)] | None = None
    colour: Annotated[str, AfterValidator(_normalize_colour)] = "#2f5bd3"
    logo: Annotated[str, AfterValidator(_validate_logo)] | None = None
    csv_delimiter: Annotated[str, AfterValidator(_parse_csv_delimiter)] = ","
    csv_decimal: Annotated[str, AfterValidator(_validate_decimal_mark)] = "."

    def resolve_tenant_branding(self, tenant_fields: Mapping[str, Any]) -> dict[str, str | None]:
        """Return these defaults overridden by `tenant_fields`. Raise `ValueError` if a field's value is invalid."""
        overrides = {"colour": tenant_fields.get("color"), **tenant_fields}
        return {
            name: validate(str(overrides[name])) if overrides.get(name) else getattr(self, name)
            for name, validate in _TENANT_COLUMN_VALIDATORS.items()
        }
