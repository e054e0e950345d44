"""The inference of a column's number or date format."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from babel.numbers import format_decimal
from hypothesis import given, settings
from hypothesis import strategies as st

from config.fields import InputFormat
from reports.sources.files.input_formats import infer_column

MARCH_4 = date(2026, 3, 4)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1.200", "18.000,25"], 1200),
        (["1.200", "0.125"], Decimal("1.2")),
        (["1,200", "n/a", "", "3.5"], 1200),
        *(([text], Decimal("1200.5")) for text in ("1,200.50", "1200,50", "1'200.50", "$1,200.50", "1.200,50\xa0€")),
        *(([text], Decimal("-12.5")) for text in ("(12.50)", "12,50-", "\u221212.50", "-$12.50", "-1.25E+01")),
        (["1,20,000"], 120_000),
        (["12,5 %"], Decimal("0.125")),
        *(([text], MARCH_4) for text in ("04.03.2026", "4 Mar 2026", "March 4th, 2026", "4. März 2026", "2026/3/4")),
        (["04/03/2026", "13/03/2026"], MARCH_4),
        (["3/4/2026", "3/13/2026"], MARCH_4),
        (["04-Mar-26"], MARCH_4),
        (["4 Mar 2026 12:05 AM UTC"], datetime(2026, 3, 4, 0, 5, tzinfo=UTC)),
    ],
)
def test_first_cell_is_read_in_the_format_of_its_column(texts, expected):
    assert infer_column(texts).values[texts[0]] == expected


@pytest.mark.parametrize(
    "texts",
    [["1.200", "7"], ["1.200", "1,5", "2.5"], ["04/03/2026", "2026-03-13"], ["1.200", "tea", "rice"], ["13/03/26"]],
)
def test_cell_with_two_possible_values_has_none(texts):
    reading = infer_column(texts)
    assert list(reading.ambiguous_formats) == texts[:1]
    assert texts[0] not in reading.values


@pytest.mark.parametrize("texts", [["10115", "01067"], ["+4930123456"], ["1.2.10"], ["$5", "€5"], ["7", "tea", "rice"]])
def test_codes_and_words_stay_text(texts):
    assert not infer_column(texts).values


def test_cell_that_contradicts_the_declared_format_has_no_value():
    reading = infer_column(["1.200", "3.50"], InputFormat.DECIMAL_COMMA)
    assert (reading.values, list(reading.ambiguous_formats)) == ({"1.200": 1200}, ["3.50"])


@settings(max_examples=200)
@given(
    numbers=st.lists(st.decimals(-(10**8), 10**8, places=3), min_size=1, max_size=4),
    locale=st.sampled_from(["en_US", "de_DE", "fr_FR", "de_CH", "en_IN", "sv_SE"]),
)
def test_formatted_number_is_read_exactly_or_is_ambiguous(numbers, locale):
    numbers_by_text = {format_decimal(number, locale=locale): number for number in numbers}
    reading = infer_column(numbers_by_text)
    for text, number in numbers_by_text.items():
        assert text in reading.ambiguous_formats or reading.values[text] == number
