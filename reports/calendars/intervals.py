"""The value of `every`: a count of hours, days, weeks, months, quarters or years."""

import re
from functools import lru_cache
from typing import Literal, cast

from msgspec import Struct

type IntervalUnit = Literal["hour", "day", "week", "month", "quarter", "year"]

_HOURS_PER_UNIT = {"hour": 1, "day": 24, "week": 7 * 24, "month": 730, "quarter": 3 * 730, "year": 12 * 730}
_MONTHS_PER_UNIT = {"month": 1, "quarter": 3, "year": 12}
_MAX_YEAR_COUNT = 10
_INTERVAL_PATTERN = re.compile(rf"(?:(?P<count>[0-9]{{1,6}}) *)?(?P<unit>{'|'.join(_HOURS_PER_UNIT)})s?")


class Interval(Struct, frozen=True, kw_only=True):
    count: int
    unit: IntervalUnit

    def __str__(self) -> str:
        return self.unit if self.count == 1 else f"{self.count} {self.unit}s"

    @property
    def month_count(self) -> int:
        """Its length in months, or 0 if its unit is shorter than a month."""
        return self.count * _MONTHS_PER_UNIT.get(self.unit, 0)

    @property
    def requires_anchor(self) -> bool:
        """Whether it has no natural start, which it has if it divides a day or a year."""
        if self.unit == "hour":
            return 24 % self.count != 0
        return 12 % self.month_count != 0 if self.month_count else self.count > 1


@lru_cache(maxsize=256)
def parse_interval(text: str) -> Interval:
    """Parse `day`, `2 weeks` and similar. Raise `ValueError` for anything else."""
    match = _INTERVAL_PATTERN.fullmatch(text.strip().lower())
    if not match or (count := int(match["count"] or 1)) == 0:
        units = ", ".join(f'"{unit}"' for unit in _HOURS_PER_UNIT)
        raise ValueError(f'{text!r} is not a frequency; use one of {units}, or add a count, as in "2 weeks"')
    if count * _HOURS_PER_UNIT[match["unit"]] > _MAX_YEAR_COUNT * _HOURS_PER_UNIT["year"]:
        raise ValueError(f"{text!r} is longer than {_MAX_YEAR_COUNT} years")
    return Interval(count=count, unit=cast("IntervalUnit", match["unit"]))
