"""Arithmetic on dates in whole months."""

from calendar import monthrange
from datetime import date


def add_months(day: date, month_count: int) -> date:
    """Return the same day of the month `month_count` months later, or the last day of a month that lacks it."""
    year, month_index = divmod(day.year * 12 + day.month - 1 + month_count, 12)
    return date(year, month_index + 1, min(day.day, monthrange(year, month_index + 1)[1]))


def count_whole_months(start: date, end: date) -> int:
    """Return the largest count, possibly negative, that `add_months` can add to `start` without passing `end`."""
    month_count = (end.year - start.year) * 12 + end.month - start.month
    return month_count if add_months(start, month_count) <= end else month_count - 1
