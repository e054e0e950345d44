"""Period boundaries, labels and due times, across DST transitions and changes of calendar."""

from datetime import UTC, date, datetime, time, timedelta
from importlib.resources import files
from itertools import islice, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from core.datetimes import get_zone
from core.errors import InvalidSelectionError
from scheduler.periods.calendar import Calendar
from scheduler.periods.selection import list_periods_starting_between, parse_selection
from scheduler.periods.timeline import Timeline
from tests.support.project import parse_utc

ZONES = sorted((files("tzdata") / "zones").read_text().split())
HOUR = timedelta(hours=1)
SCHEDULES = [
    {"every": "hour"},
    {"every": "day", "at": time(2, 30)},
    {"every": "day", "at": time(7), "on": (0, 1, 2, 3, 4)},
    {"every": "week", "on": (2,)},
    *({"every": "week", "week_start": day} for day in (3, 4, 6)),
    {"every": "month", "on": (31,)},
    {"every": "quarter"},
    {"cron": "30 2 * * *"},
    {"cron": "30 1 * * 1-5"},
    {"cron": "0 0 * * *"},
    {"cron": "*/20 0-3 * * *"},
]


def build_calendar(timezone, **schedule):
    return Calendar(timezone, schedule.pop("period_timezone", timezone), **schedule)


def list_periods(timezone, first_day, last_day=None, **schedule):
    timeline = Timeline.from_calendar(build_calendar(timezone, **schedule))
    return list_periods_starting_between(
        timeline, date.fromisoformat(first_day), date.fromisoformat(last_day or first_day)
    )


def assert_contiguous(timeline, periods):
    for before, after in pairwise(periods):
        assert before.end == after.start
        assert before.end_date == after.start_date
    assert len({period.label for period in periods}) == len(periods)
    for period in periods:
        assert period.start < period.end <= period.due
        assert period.start_date <= period.end_date
        assert timeline.get_period_at(period.start + (period.end - period.start) / 2) == period


def test_send_time_follows_dst_transition():
    periods = list_periods("America/Chicago", "2026-10-30", "2026-10-31", every="day", at=time(8))
    assert [period.due for period in periods] == [parse_utc("2026-10-31T13:00"), parse_utc("2026-11-01T14:00")]


@pytest.mark.parametrize(
    ("at", "previous_day", "due", "hours"),
    [(time(2, 30), "2026-03-07", "2026-03-08T07:00", 23), (time(1, 30), "2026-10-31", "2026-11-01T05:30", 25)],
)
def test_send_time_in_dst_gap_or_fold_occurs_once(at, previous_day, due, hours):
    day = str(date.fromisoformat(previous_day) + timedelta(days=1))
    before, transition_day = list_periods("America/New_York", previous_day, day, every="day", at=at)
    assert before.due == parse_utc(due)
    assert transition_day.end - transition_day.start == hours * HOUR
    [cron_period] = list_periods("America/New_York", day, cron=f"{at.minute} {at.hour} * * *")
    assert cron_period.start == parse_utc(due)


def test_cron_weekdays_one_to_five_are_monday_to_friday():
    periods = list_periods("UTC", "2026-11-01", "2026-11-07", cron="0 7 * * 1-5")
    assert [f"{period.start:%a}" for period in periods] == ["Mon", "Tue", "Wed", "Thu", "Fri"]
    assert periods[-1].label == "2026-11-06T07:00+00:00"
    assert periods[-1].due == parse_utc("2026-11-09T07:00")


def test_repeated_hour_has_two_periods_with_distinct_labels():
    labels = [period.label for period in list_periods("America/New_York", "2026-11-01", every="hour")]
    assert len(labels) == 25
    assert labels[1:3] == ["2026-11-01T01:00-04:00", "2026-11-01T01:00-05:00"]


@pytest.mark.parametrize(
    ("schedule", "label", "start", "due"),
    [
        ({"every": "week", "at": time(7)}, "2026-W44", "2026-10-26", "2026-11-02T07:00"),
        ({"every": "week", "on": (2,)}, "2026-W44", "2026-10-26", "2026-11-04"),
        ({"every": "week", "week_start": 6}, "2026-W45", "2026-11-01", "2026-11-08"),
        ({"every": "month", "on": (3,), "at": time(9)}, "2026-11", "2026-11-01", "2026-12-03T09:00"),
        ({"every": "quarter", "on": (31,)}, "2026-Q4", "2026-10-01", "2027-01-31"),
        ({"every": "day", "on": (0, 1, 2, 3, 4), "at": time(7)}, "2026-10-30", "2026-10-30", "2026-11-02T07:00"),
        ({"every": "hour", "at": time(0, 10)}, "2026-11-01T12:00+00:00", "2026-11-01T12:00", "2026-11-01T13:10"),
    ],
)
def test_schedule_determines_label_start_and_due_time(schedule, label, start, due):
    timeline = Timeline.from_calendar(build_calendar("UTC", **schedule))
    period = timeline.get_period_at(parse_utc("2026-11-01T12:30"))
    assert (period.label, period.start, period.due) == (label, parse_utc(start), parse_utc(due))
    assert parse_selection(label.lower()).list_periods(timeline) == [period]


def test_period_timezone_is_independent_of_send_time_zone():
    [period] = list_periods("Asia/Tokyo", "2026-11-01", every="day", at=time(7), period_timezone="UTC")
    assert (period.end, period.due) == (parse_utc("2026-11-02T00:00"), parse_utc("2026-11-02T22:00"))


def test_skipped_calendar_day_has_no_period():
    periods = list_periods("Pacific/Apia", "2011-12-29", "2011-12-31", every="day", at=time(9))
    assert [period.label for period in periods] == ["2011-12-29", "2011-12-31"]


def test_moving_west_merges_period_with_used_label():
    tokyo = Timeline.from_calendar(build_calendar("Asia/Tokyo", every="day"))
    since = tokyo.get_period_at(parse_utc("2026-11-01T03:00")).end
    period = tokyo.switch_calendar(build_calendar("America/New_York", every="day"), since).get_period_at(since)
    assert (period.label, period.start, period.end) == ("2026-11-02", since, parse_utc("2026-11-03T05:00"))
    assert (period.start_date, period.end_date) == (date(2026, 11, 2), date(2026, 11, 3))


def test_week_label_is_not_reused_after_temporary_schedule_change():
    timeline = Timeline.from_calendar(build_calendar("UTC", every="week", week_start=4))
    periods = [timeline.get_period_at(parse_utc("2025-11-03T12:00"))]
    for schedule, period_count in (({"every": "day"}, 4), ({"every": "week", "week_start": 3}, 2)):
        timeline = timeline.switch_calendar(build_calendar("UTC", **schedule), periods[-1].end)
        periods += islice(timeline.iter_periods_from(periods[-1].end), period_count)
    assert_contiguous(timeline, periods)


def list_days_before_transitions(zone_name):
    noons = [datetime(2025, 1, 1, 12, tzinfo=UTC) + timedelta(days=day) for day in range(366)]
    zone = get_zone(zone_name)
    return [
        before
        for before, after in pairwise(noons)
        if before.astimezone(zone).utcoffset() != after.astimezone(zone).utcoffset()
    ]


@pytest.mark.slow
def test_periods_are_contiguous_across_every_dst_transition():
    zones_by_transition = {}
    for zone_name in ZONES:
        for previous_day in list_days_before_transitions(zone_name) or [parse_utc("2025-06-01")]:
            offsets = tuple(
                (previous_day + hour * HOUR / 2).astimezone(get_zone(zone_name)).utcoffset() for hour in range(49)
            )
            zones_by_transition.setdefault((previous_day, offsets), zone_name)
    assert len(zones_by_transition) > 50
    for (previous_day, _), zone_name in zones_by_transition.items():
        for schedule in SCHEDULES:
            timeline = Timeline.from_calendar(build_calendar(zone_name, **schedule))
            period_count = 28 if schedule.get("every") == "hour" or "*/" in schedule.get("cron", "") else 4
            assert_contiguous(timeline, list(islice(timeline.iter_periods_from(previous_day - HOUR), period_count)))


CALENDARS = st.builds(
    lambda zone_name, schedule: build_calendar(zone_name, **schedule),
    st.sampled_from(ZONES) | st.sampled_from(["Pacific/Kiritimati", "Pacific/Pago_Pago", "Australia/Lord_Howe"]),
    st.sampled_from(SCHEDULES),
)


@pytest.mark.slow
@settings(max_examples=400)
@given(
    st.datetimes(datetime(2005, 1, 1), datetime(2026, 1, 1), timezones=st.just(UTC)),  # noqa: DTZ001
    st.lists(st.tuples(CALENDARS, st.integers(0, 4)), min_size=2, max_size=5),
)
def test_periods_are_contiguous_and_labels_unique_across_calendar_changes(start, calendar_changes):
    timeline = Timeline.from_calendar(calendar_changes[0][0])
    periods = [timeline.get_period_at(start)]
    for calendar, period_count in calendar_changes:
        timeline = Timeline.from_json(timeline.switch_calendar(calendar, periods[-1].end).to_json())
        periods += islice(timeline.iter_periods_from(periods[-1].end), period_count)

    assert_contiguous(timeline, periods)
    for period in periods:
        assert period in parse_selection(period.label).list_periods(timeline)


@pytest.mark.parametrize(
    "text", ["", "yesterday", "2026-13", "01/02/2026", "2026-11-01T01:00", "2026-W60", "0001-01-01"]
)
def test_malformed_selection_is_rejected(text):
    with pytest.raises(InvalidSelectionError):
        parse_selection(text)


def test_range_is_inclusive_and_must_be_ordered():
    timeline = Timeline.from_calendar(build_calendar("Europe/Paris", every="month"))
    assert [period.label for period in parse_selection("2026-10..2027-01").list_periods(timeline)] == [
        "2026-10",
        "2026-11",
        "2026-12",
        "2027-01",
    ]
    with pytest.raises(InvalidSelectionError, match="backwards"):
        parse_selection("2027-01..2026-10")
