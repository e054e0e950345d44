"""Which earlier periods a run searches for late rows."""

import random
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import pytest

from reports.definition import DatasetDefinition
from reports.models.period import Period
from reports.snapshot.row_hashes import LateRowWindow, encode_row_hashes

START = datetime(2025, 1, 1, tzinfo=UTC)


def search_periods(period_length, period_count, late, skipped_indexes=(), own_hashes=frozenset()):
    """Freeze consecutive periods, and return the indexes of the runs that searched each one."""
    dataset = DatasetDefinition(command=["rows"], owner="seller", id="id", late=late)
    frozen_periods, run_indexes = [], defaultdict(list)
    for index in range(period_count):
        start, end = START + index * period_length, START + (index + 1) * period_length
        period = Period(label=str(index), start=start, end=end, due=end, start_date=start.date(), end_date=end.date())
        if index not in skipped_indexes:
            window = LateRowWindow(
                earlier_periods=frozen_periods,
                load_row_hash_chunks=lambda _: [b"\x91" + encode_row_hashes("rows", dataset, [])],
                reported_late_row_hashes=frozenset(),
                own_late_row_hashes=own_hashes,
                labels_awaiting_reread=frozenset(),
            )
            for searched_period, _ in window.iter_periods("rows", dataset, period):
                run_indexes[int(searched_period.label)].append(index)
            frozen_periods.append(period)
    return run_indexes


@pytest.mark.parametrize("period_count", [30, 300])
def test_short_period_is_searched_at_doubling_ages(period_count):
    run_indexes = search_periods(timedelta(minutes=1), period_count, "3d")
    assert run_indexes[0] == [age for age in (1, 2, 4, 8, 16, 32, 64, 128, 256) if age < period_count]
    assert sum(map(len, run_indexes.values())) < 8 * period_count


def test_hourly_period_is_searched_by_every_run_within_late():
    assert search_periods(timedelta(hours=1), 80, "3d")[0] == list(range(1, 73))


@pytest.mark.parametrize("minutes", [1, 7])
def test_short_period_is_searched_by_the_next_run_and_the_last_within_late(minutes):
    late_period_count = 150
    run_indexes = search_periods(timedelta(minutes=minutes), 200, f"{late_period_count * minutes}m")
    for index in range(50):
        assert (run_indexes[index][0], run_indexes[index][-1]) == (index + 1, index + late_period_count)


def test_search_that_a_missed_run_would_have_made_is_made_by_the_next():
    skipped_indexes = set(random.Random(1).sample(range(1, 140), 70))
    expected = {min(set(range(age, 145)) - skipped_indexes) for age in (1, 2, 4, 8, 16, 32, 64, 128)}
    assert search_periods(timedelta(minutes=1), 145, "3d", skipped_indexes)[0] == sorted(expected)


def test_run_that_must_repeat_its_late_rows_searches_every_period():
    assert search_periods(timedelta(minutes=1), 20, "3d", own_hashes=frozenset({1}))[0] == list(range(1, 20))
