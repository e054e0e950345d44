"""The settings of frequencies, and the resolution of a subscriber's choice."""

from datetime import time, timedelta
from pathlib import Path

import pytest

from config.fields import validate_settings
from core.errors import ProjectError
from reports.definition import ReportDefinition
from reports.schedules import ScheduleChoice, SubscriberSchedule, resolve_schedule
from scheduler.periods.send_times import get_send_time
from tests.support.project import parse_utc


def load_definition(**settings):
    return validate_settings(ReportDefinition, {"subject": "S", "subscribers": "s.sql"} | settings, Path("report.toml"))


def test_each_frequency_has_its_own_send_days():
    definition = load_definition(every=["week", "month", "hour"], at="07:00", on={"week": "tue", "month": 3})
    variants = map(definition.select_frequency, definition.frequencies)
    assert [(variant.every, variant.send_days, variant.at) for variant in variants] == [
        ("week", (1,), time(7)),
        ("month", (3,), time(7)),
        ("hour", (), None),
    ]


@pytest.mark.parametrize(
    ("anchor", "expected_days"),
    [("2026-01-05", [5, None]), ({"2 weeks": "2026-01-05", "month": "2026-01-15"}, [5, 15])],
)
def test_anchor_is_for_the_multiples_or_the_frequencies_that_it_names(anchor, expected_days):
    definition = load_definition(every=["2 weeks", "month"], anchor=anchor)
    anchors = [definition.select_frequency(frequency).anchor for frequency in definition.frequencies]
    assert [day and day.day for day in anchors] == expected_days


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"every": []}, "at least one frequency"),
        ({"every": ["day", "day"]}, "lists a frequency twice"),
        ({"every": ["day", "fortnight"]}, "fortnight"),
        ({"every": ["day", "week"], "on": "mon"}, "says which one it is for"),
        ({"every": ["day", "week"], "on": {"month": 1}}, "'month', which is not in `every`"),
        ({"every": ["day", "month"], "anchor": "2026-01-15"}, "`anchor` says which one it is for"),
        ({"every": ["hour", "2 hours"]}, "only one frequency in hours"),
        ({"cron": "0 7 * * *", "per_subscriber": {"every": "frequency"}}, "needs frequencies to choose from"),
        ({"every": "hour", "per_subscriber": {"at": "hour"}}, "a day or longer"),
    ],
)
def test_invalid_frequency_settings_are_refused(settings, expected_message):
    with pytest.raises(ProjectError, match=expected_message):
        load_definition(**settings)


@pytest.mark.parametrize(
    ("choice", "expected", "invalid_options"),
    [
        ({}, ("day", None, "UTC"), []),
        ({"every": " Weekly ", "at": "18:30"}, ("week", time(18, 30), "UTC"), []),
        ({"timezone": "asia/tokyo"}, ("day", time(7), "Asia/Tokyo"), []),
        ({"at": 9}, ("day", time(9), "UTC"), []),
        ({"at": timedelta(hours=9, minutes=5)}, ("day", time(9, 5), "UTC"), []),
        ({"every": "month", "at": "25:00", "timezone": "Mars"}, ("day", None, "UTC"), ["every", "at", "timezone"]),
    ],
)
def test_blank_and_invalid_choices_get_the_default(choice, expected, invalid_options):
    schedule = resolve_schedule(ScheduleChoice(**choice), load_definition(every=["day", "week"], at="07:00"), "UTC")
    assert (schedule.every, schedule.at, schedule.timezone) == expected
    assert [option for option, _ in schedule.errors] == invalid_options


@pytest.mark.parametrize(
    ("at", "timezone", "due", "expected"),
    [
        ("18:00", "UTC", "2025-11-04 07:00", "2025-11-04 18:00"),
        ("06:00", "UTC", "2025-11-04 07:00", "2025-11-05 06:00"),
        ("07:00", "UTC", "2025-11-04 07:00", None),
        ("07:00", "Asia/Tokyo", "2025-11-04 07:00", "2025-11-04 22:00"),
        ("02:30", "America/New_York", "2025-03-09 00:00", "2025-03-09 07:00"),  # the end of the gap
        ("01:30", "America/New_York", "2025-11-02 00:00", "2025-11-02 05:30"),  # the first of two
        ("01:30", "America/New_York", "2025-11-02 06:00", "2025-11-03 06:30"),  # never the second
    ],
)
def test_send_time_is_the_first_local_hour_that_is_not_before_the_due_time(at, timezone, due, expected):
    schedule = SubscriberSchedule(every="day", at=time.fromisoformat(at), timezone=timezone)
    assert get_send_time(schedule, "day", parse_utc(due)) == (expected and parse_utc(expected))


@pytest.mark.parametrize(
    ("option", "expected", "cells"),
    [
        ("every", "week", ["every week", "1 week", "Weeks"]),
        ("every", "2 weeks", ["Fortnightly", "every 2 weeks"]),
        ("at", time(7), ["7am", "7 A.M.", "7:00:00", "7h", "7.0", "07.00", "07:00:00.000000", "1899-12-30 07:00:00"]),
        ("at", time(18, 30), ["6:30 pm", "6:30\u202fPM", "18h30", time(18, 30)]),
        ("at", time(0), ["12am", "24:00", "0", timedelta()]),
        ("at", time(12), ["12 pm"]),
        ("at", None, ["18.5", "18.30", "0.75", "13pm", "0am", "24:01", "7:5", "07:00+02:00", "2025-11-03"]),
        ("timezone", "Europe/Berlin", ["Berlin", " berlin "]),
        ("timezone", "America/New_York", ["New York"]),
        ("timezone", "UTC", ["Eastern", "Europe", "Berlinn"]),
    ],
)
def test_unambiguous_spellings_of_a_choice_are_understood(option, expected, cells):
    definition = load_definition(every=["day", "week", "2 weeks"], anchor="2026-01-05", at="05:00")
    schedules = [resolve_schedule(ScheduleChoice(**{option: cell}), definition, "UTC") for cell in cells]
    assert [getattr(schedule, option) for schedule in schedules] == [expected] * len(cells)
