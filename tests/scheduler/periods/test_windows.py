"""The bounds of each kind of dataset window."""

from datetime import date

import pytest

from reports.calendars.windows import parse_window_rule
from scheduler.periods.timeline import Timeline
from scheduler.periods.windows import compute_window
from tests.scheduler.periods.test_business_calendars import WEEKDAYS, build_period_list
from tests.scheduler.periods.test_calendar import build_calendar
from tests.support.project import parse_utc

DAILY = {"every": "day"}
# Two retail years of 4-4-5 weeks, which start on 2 February 2025 and 1 February 2026. The next starts on 31 January.
RETAIL = {"periods": build_period_list(date(2025, 2, 2), [28, 28, 35] * 9), "fiscal_year_start": 2}


def compute_bounds(rule, calendar, timestamp, period_calendar=None):
    period = Timeline.from_calendar(period_calendar or calendar).get_period_at(parse_utc(timestamp))
    return compute_window(parse_window_rule(rule), calendar, period)


@pytest.mark.parametrize(
    ("rule", "schedule", "day", "start_date", "end_date"),
    [
        ("previous", DAILY, "2026-03-09", "2026-03-08", "2026-03-09"),
        ("previous", DAILY | {"on": WEEKDAYS}, "2026-03-09", "2026-03-06", "2026-03-09"),
        ("previous", {"every": "month"}, "2026-03-09", "2026-02-01", "2026-03-01"),
        ("previous", RETAIL, "2025-05-05", "2025-03-30", "2025-05-04"),
        ("previous", RETAIL, "2025-02-05", "2025-01-05", "2025-02-02"),
        ("previous_week", DAILY, "2026-03-09", "2026-03-02", "2026-03-03"),
        ("previous_year", DAILY, "2028-02-28", "2027-02-28", "2027-03-01"),
        ("previous_year", DAILY, "2028-02-29", "2027-02-28", "2027-03-01"),
        ("previous_year", DAILY, "2029-02-28", "2028-02-28", "2028-02-29"),
        ("previous_year", {"every": "month"}, "2029-02-10", "2028-02-01", "2028-03-01"),
        ("previous_year", {"every": "week"}, "2026-03-09", "2025-03-10", "2025-03-17"),
        ("previous_year", RETAIL, "2026-04-10", "2025-03-30", "2025-05-04"),
        ("month_to_date", DAILY, "2026-03-31", "2026-03-01", "2026-04-01"),
        ("month_to_date", {"every": "week"}, "2026-03-31", "2026-04-01", "2026-04-06"),
        ("year_to_date", DAILY, "2026-12-31", "2026-01-01", "2027-01-01"),
        ("year_to_date", DAILY | {"fiscal_year_start": 4}, "2026-03-31", "2025-04-01", "2026-04-01"),
        ("year_to_date", RETAIL, "2027-02-10", "2027-01-31", "2027-02-28"),
        ("30d", DAILY, "2026-03-20", "2026-02-19", "2026-03-21"),
        ("4w", {"every": "week"}, "2026-03-09", "2026-02-16", "2026-03-16"),
        ("12 months", {"every": "month"}, "2026-03-09", "2025-04-01", "2026-04-01"),
    ],
)
def test_window_of_whole_days_has_local_midnights(rule, schedule, day, start_date, end_date):
    calendar = build_calendar("America/New_York", **schedule)
    window = compute_bounds(rule, calendar, f"{day}T17:00")
    assert (str(window.start_date), str(window.end_date)) == (start_date, end_date)
    assert (window.start, window.end) == tuple(map(calendar.get_day_start, (window.start_date, window.end_date)))


@pytest.mark.parametrize(
    ("rule", "timestamp", "start", "end"),
    [
        ("previous_week", "2026-03-09T14:00", "2026-03-02T15:00", "2026-03-02T16:00"),
        ("previous_week", "2026-11-08T06:00", "2026-11-01T05:00", "2026-11-01T06:00"),
        ("previous_week", "2026-11-01T05:00", "2026-10-25T05:00", "2026-10-25T06:00"),
        ("24h", "2026-03-08T14:00", "2026-03-07T15:00", "2026-03-08T15:00"),
        ("month_to_date", "2026-04-01T03:00", "2026-03-01T05:00", "2026-04-01T04:00"),
    ],
)
def test_window_of_an_hour_follows_the_local_clock(rule, timestamp, start, end):
    window = compute_bounds(rule, build_calendar("America/New_York", every="hour"), timestamp)
    assert (window.start, window.end) == (parse_utc(start), parse_utc(end))


@pytest.mark.parametrize(("every", "start_date"), [("day", "2026-03-09"), ("month", "2026-02-01")])
def test_period_of_an_earlier_calendar_is_compared_with_an_equal_length(every, start_date):
    calendar, earlier_calendar = build_calendar("UTC", every="week"), build_calendar("UTC", every=every)
    assert str(compute_bounds("previous", calendar, "2026-03-10", earlier_calendar).start_date) == start_date


@pytest.mark.parametrize("text", ["12m", "0d", "month", "last_week", "30"])
def test_ambiguous_or_unknown_window_is_rejected(text):
    with pytest.raises(ValueError, match="is not a window"):
        parse_window_rule(text)
