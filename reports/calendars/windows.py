"""The value of a dataset's `window`. `scheduler.periods.windows` computes its bounds."""

import re
from enum import StrEnum
from typing import Annotated

from pydantic import PlainValidator

from reports.calendars.intervals import Interval, parse_interval

_UNITS_BY_SUFFIX = {"h": "hours", "d": "days", "w": "weeks", "y": "years"}  # `m` could be minutes or months


class NamedWindow(StrEnum):
    PREVIOUS = "previous"
    PREVIOUS_WEEK = "previous_week"
    PREVIOUS_YEAR = "previous_year"
    MONTH_TO_DATE = "month_to_date"
    YEAR_TO_DATE = "year_to_date"


type WindowRule = NamedWindow | Interval  # an interval ends where the period ends


def parse_window_rule(value: object) -> WindowRule:
    """Parse a name, or a length such as `30d` or `12 months`. Raise `ValueError` for anything else."""
    text = str(value).strip().lower()
    if text in NamedWindow:
        return NamedWindow(text)
    if match := re.fullmatch(r"([1-9][0-9]*) *(?:([hdwy])|((?:hour|day|week|month|quarter|year)s?))", text):
        return parse_interval(f"{match[1]} {match[3] or _UNITS_BY_SUFFIX[match[2]]}")
    names = ", ".join(f'"{name}"' for name in NamedWindow)
    raise ValueError(f'{value!r} is not a window; use one of {names}, or a length such as "30d" or "12 months"')


WindowSetting = Annotated[NamedWindow | Interval, PlainValidator(parse_window_rule, json_schema_input_type=str)]
