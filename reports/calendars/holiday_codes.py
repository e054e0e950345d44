"""The public holidays of a country or subdivision. The `holidays` library is imported only when a report uses it."""

from datetime import date
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from holidays import HolidayBase


@lru_cache(maxsize=1024)
def normalize_holiday_code(text: str) -> str:
    """Return `text` as a code such as `US` or `DE-BY`. Raise `ValueError` if the library does not know it."""
    from holidays.registry import EntityLoader

    country, _, subdivision = text.strip().upper().partition("-")
    if country not in EntityLoader.get_country_codes():
        raise ValueError(f'{text!r} is not a country code; write it like "US", or like "DE-BY" for a subdivision')
    if not subdivision:
        return country
    subdivisions = _create_entity(country).subdivisions
    if known_name := next((name for name in subdivisions if name.upper() == subdivision), None):
        return f"{country}-{known_name}"
    raise ValueError(f"{text!r} is not a subdivision of {country}, which has: {', '.join(subdivisions) or 'none'}")


@lru_cache(maxsize=4096)
def load_public_holidays(code: str, year: int) -> frozenset[date]:
    """Return the holidays in `year` for the normalized `code`, including the days on which they are observed."""
    return frozenset(_create_entity(code, year))


def _create_entity(code: str, year: int | None = None) -> HolidayBase:
    from holidays import country_holidays

    country, _, subdivision = code.partition("-")
    return country_holidays(country, subdiv=subdivision or None, years=year)
