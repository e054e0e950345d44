"""Years, multiples of a unit, fiscal years, holidays and lists of periods: boundaries, labels and selection."""

from datetime import UTC, date, datetime, time, timedelta
from itertools import accumulate, islice, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from core.errors import InvalidSelectionError
from reports.calendars.files import ListedPeriod
from scheduler.periods.holidays import HolidaySet, build_holiday_set
from scheduler.periods.selection import parse_selection
from scheduler.periods.timeline import Timeline, is_placeholder
from tests.scheduler.periods.test_calendar import CALENDARS, ZONES, assert_contiguous, build_calendar, list_periods
from tests.support.project import parse_utc

WEEKDAYS = (0, 1, 2, 3, 4)
US_HOLIDAYS = build_holiday_set(("US",), frozenset(), 2026)


def build_period_list(first_day, day_counts):
    boundaries = accumulate(map(timedelta, day_counts), initial=first_day)
    return tuple(ListedPeriod(f"P{number}", *bounds) for number, bounds in enumerate(pairwise(boundaries), 1))


RETAIL_PERIODS = build_period_list(date(2026, 10, 4), [28, 28, 35])


def build_timeline(**schedule):
    return Timeline.from_calendar(build_calendar("UTC", **schedule))


@pytest.mark.parametrize(
    ("schedule", "label", "start", "end"),
    [
        ({"every": "year"}, "2026", "2026-01-01", "2027-01-01"),
        ({"every": "year", "fiscal_year_start": 4}, "FY2026-27", "2026-04-01", "2027-04-01"),
        ({"every": "year", "fiscal_year_start": 12}, "FY2025-26", "2025-12-01", "2026-12-01"),
        ({"every": "quarter", "fiscal_year_start": 2}, "FY2026-27-Q4", "2026-11-01", "2027-02-01"),
        ({"every": "month", "fiscal_year_start": 2}, "2026-11", "2026-11-01", "2026-12-01"),
        ({"every": "6 months", "fiscal_year_start": 4}, "2026-10-01_6M", "2026-10-01", "2027-04-01"),
        ({"every": "2 weeks", "anchor": date(2026, 1, 5)}, "2026-10-26_2W", "2026-10-26", "2026-11-09"),
        ({"every": "10 days", "anchor": date(2026, 11, 25)}, "2026-10-26_10D", "2026-10-26", "2026-11-05"),
        ({"every": "month", "anchor": date(2026, 1, 31)}, "2026-10-31_1M", "2026-10-31", "2026-11-30"),
        ({"every": "2 years", "anchor": date(2024, 2, 29)}, "2026-02-28_2Y", "2026-02-28", "2028-02-29"),
        ({"every": "week", "anchor": date(2026, 1, 4)}, "2026-W45", "2026-11-01", "2026-11-08"),
        ({"every": "6 hours"}, "2026-11-01T12:00+00:00", "2026-11-01T12:00", "2026-11-01T18:00"),
        ({"periods": RETAIL_PERIODS}, "P2", "2026-11-01", "2026-11-29"),
    ],
)
def test_schedule_determines_label_and_bounds(schedule, label, start, end):
    timeline = build_timeline(**schedule)
    period = timeline.get_period_at(parse_utc("2026-11-01T12:30"))
    assert (period.label, period.start, period.end) == (label, parse_utc(start), parse_utc(end))
    assert parse_selection(label.lower()).list_periods(timeline) == [period]


def test_multiples_of_hours_follow_the_local_clock():
    periods = list_periods("America/New_York", "2026-11-01", every="12 hours")
    assert [(period.label, period.end - period.start) for period in periods] == [
        ("2026-11-01T00:00-04:00", timedelta(hours=13)),
        ("2026-11-01T12:00-05:00", timedelta(hours=12)),
    ]


@pytest.mark.parametrize(
    ("schedule", "start", "end", "due"),
    [
        ({"every": "day", "at": time(7)}, "2026-05-24", "2026-05-26", "2026-05-26T07:00"),
        ({"every": "day", "on": WEEKDAYS}, "2026-05-22", "2026-05-26", "2026-05-26"),
        ({"every": "week", "at": time(7)}, "2026-05-18", "2026-05-25", "2026-05-26T07:00"),
        ({"every": "week"}, "2026-05-18", "2026-05-25", "2026-05-26"),
        ({"cron": "0 7 * * 1-5"}, "2026-05-22T07:00", "2026-05-26T07:00", "2026-05-26T07:00"),
    ],
)
def test_mail_due_on_memorial_day_goes_on_the_next_day(schedule, start, end, due):
    period = build_timeline(holidays=US_HOLIDAYS, **schedule).get_period_at(parse_utc("2026-05-24T12:00"))
    assert (period.start, period.end, period.due) == (parse_utc(start), parse_utc(end), parse_utc(due))


def test_holidays_apply_beyond_the_stored_years():
    [period] = list_periods("UTC", "2040-12-24", "2040-12-25", every="day", holidays=US_HOLIDAYS)
    assert period.end_date == date(2040, 12, 26)


def test_list_of_periods_has_none_before_or_after_it():
    timeline = build_timeline(periods=RETAIL_PERIODS, at=time(7))
    assert [period.label for period in parse_selection("2020-01-01..2030-01-01").list_periods(timeline)] == [
        "P1",
        "P2",
        "P3",
    ]
    for now in ("2025-01-01", "2026-10-04T01:00"):
        assert timeline.get_next_due_period(parse_utc(now)).label == "P1"
    assert is_placeholder(timeline.get_next_due_period(parse_utc("2027-02-01")))


def test_range_of_names_is_resolved_by_the_calendar():
    timeline = build_timeline(periods=RETAIL_PERIODS)
    for text in ("P2..P3", "2026-10-20..p3"):
        assert [period.label for period in parse_selection(text).list_periods(timeline)] == ["P2", "P3"]
    assert parse_selection("P2..P9").list_periods(timeline) == []
    with pytest.raises(InvalidSelectionError, match="backwards"):
        parse_selection("P3..P2").list_periods(timeline)


def test_name_of_an_old_period_is_not_reused_by_a_new_list():
    since = parse_utc("2027-01-03")
    next_periods = (
        ListedPeriod("p1", date(2027, 1, 3), date(2027, 2, 1)),
        ListedPeriod("P9", date(2027, 2, 1), date(2027, 3, 1)),
    )
    timeline = build_timeline(periods=RETAIL_PERIODS).switch_calendar(
        build_calendar("UTC", periods=next_periods), since
    )
    assert [(period.label, period.start) for period in timeline.iter_periods_from(since)] == [("P9", since)]


DATES = st.dates(date(2024, 1, 1), date(2026, 12, 31))
HOLIDAYS = (
    st.none()
    | st.just(US_HOLIDAYS)
    | st.builds(
        lambda first_day, step: HolidaySet(frozenset(first_day + timedelta(days) for days in range(0, 900, step))),
        DATES,
        st.integers(2, 5),
    )
)
SCHEDULES = st.one_of(
    st.sampled_from([{"every": "day"}, {"every": "day", "on": WEEKDAYS, "at": time(7)}, {"cron": "0 7 * * 1-5"}]),
    st.fixed_dictionaries(
        {"every": st.sampled_from(["quarter", "year", "6 months"]), "fiscal_year_start": st.integers(1, 12)}
    ),
    st.fixed_dictionaries(
        {
            "every": st.sampled_from(
                ["2 hours", "5 hours", "36 hours", "3 days", "week", "2 weeks", "month", "2 years"]
            ),
            "anchor": DATES,
        }
    ),
    st.fixed_dictionaries(
        {"periods": st.builds(build_period_list, DATES, st.lists(st.integers(1, 200), min_size=1, max_size=20))}
    ),
)
BUSINESS_CALENDARS = st.builds(
    lambda zone_name, schedule, holidays: build_calendar(zone_name, holidays=holidays, **schedule),
    st.sampled_from(ZONES) | st.sampled_from(["Pacific/Kiritimati", "Pacific/Pago_Pago", "America/Santiago"]),
    SCHEDULES,
    HOLIDAYS,
)


@pytest.mark.slow
@settings(max_examples=400)
@given(
    st.datetimes(datetime(2024, 1, 1), datetime(2026, 1, 1), timezones=st.just(UTC)),  # noqa: DTZ001
    st.lists(st.tuples(BUSINESS_CALENDARS | CALENDARS, st.integers(0, 4)), min_size=2, max_size=5),
)
def test_periods_tile_time_and_earlier_ones_never_change_across_calendar_changes(start, calendar_changes):
    timeline = build_timeline(every="day")
    periods = [timeline.get_period_at(start)]
    for calendar, period_count in calendar_changes:
        timeline = Timeline.from_json(timeline.switch_calendar(calendar, periods[-1].end).to_json())
        periods += islice(timeline.iter_periods_from(periods[-1].end), period_count)

    assert_contiguous(timeline, periods)
    for period in periods:
        assert period in parse_selection(period.label).list_periods(timeline)
