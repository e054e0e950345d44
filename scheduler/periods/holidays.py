"""The holidays of one calendar, stored as dates so that a new release of the `holidays` library is a visible change."""

from datetime import date
from functools import lru_cache

from msgspec import Struct

from reports.calendars.holiday_codes import load_public_holidays

_STORED_PAST_YEAR_COUNT = 3


class HolidaySet(Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """The field names are a stored format."""

    dates: frozenset[date]  # those of files, and those of `codes` up to `last_year`
    codes: tuple[str, ...] = ()
    last_year: int = 0  # later years have no run yet, so their holidays are looked up on demand

    def __contains__(self, day: date) -> bool:
        return day in self.dates or (
            day.year > self.last_year and any(day in load_public_holidays(code, day.year) for code in self.codes)
        )


@lru_cache(maxsize=1024)  # many tenants have the same holidays
def build_holiday_set(codes: tuple[str, ...], file_dates: frozenset[date], current_year: int) -> HolidaySet | None:
    """Return `file_dates` with the public holidays of the years around `current_year`, or None if there are none."""
    if not codes:
        return HolidaySet(file_dates) if file_dates else None
    years = range(current_year - _STORED_PAST_YEAR_COUNT, current_year + 2)
    dates = file_dates.union(*(load_public_holidays(code, year) for code in codes for year in years))
    return HolidaySet(dates=dates, codes=codes, last_year=years[-1])
