"""Formatting of money, numbers and dates."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest
from babel import numbers
from hypothesis import given
from hypothesis import strategies as st

from reports.rendering.components.filters import sum_column
from reports.rendering.formatters import FORMAT_METHODS, LocaleFormatter

LOCALES = st.sampled_from(["en", "de_DE", "de_CH", "fr", "es", "en_IN", "ja", "nl", "sv", "he", "ar_EG", "pt_BR"])
CURRENCIES = st.sampled_from(["EUR", "USD", "JPY", "KWD"])


def use_locale_minus_sign(text, locale):
    """Babel always prints a bare hyphen. In right-to-left text, CLDR's sign has a mark that keeps it on the left."""
    return text.replace("-", numbers.get_minus_sign_symbol(locale)) if locale in ("he", "ar_EG") else text


@given(LOCALES, CURRENCIES, st.integers(-(10**14), 10**14), st.booleans())
def test_money_matches_babel(locale, currency, minor_units, is_float):
    amount = Decimal(minor_units).scaleb(-numbers.get_currency_precision(currency))
    actual = LocaleFormatter(locale, currency, "UTC").format_money(float(amount) if is_float else amount)
    assert actual == use_locale_minus_sign(numbers.format_currency(amount, currency, locale=locale), locale)


@given(LOCALES, st.integers(-(10**20), 10**20))
def test_integers_and_percentages_match_babel(locale, integer):
    formatter, fraction = LocaleFormatter(locale, None, "UTC"), Decimal(integer) / 100
    assert formatter.format_number(integer) == use_locale_minus_sign(
        numbers.format_decimal(integer, locale=locale), locale
    )
    assert formatter.format_percent(fraction) == use_locale_minus_sign(
        numbers.format_percent(fraction, locale=locale), locale
    )


@pytest.mark.parametrize(
    ("locale", "format_spec", "expected"),
    [
        ("en", "number:2", "1,234,567.50"),
        ("de", "number:0", "1.234.568"),
        ("en_IN", "number:4", "12,34,567.5000"),
        ("en_IN", "percent:1", "12,34,56,750.0%"),
        ("tr", "percent:1", "%123.456.750,0"),
    ],
)
def test_digit_count_is_applied_to_locale_pattern(locale, format_spec, expected):
    assert LocaleFormatter(locale, None, "UTC").get_value_formatter(format_spec)(1_234_567.5) == expected


@pytest.mark.parametrize(
    ("value", "expected"), [(2.675, "$2.68"), ("0.125", "$0.13"), (-0.001, "$0.00"), (-12.5, "-$12.50"), (None, "")]
)
def test_money_rounds_half_up_and_null_is_blank(value, expected):
    assert LocaleFormatter("en_US", "USD", "UTC").format_money(value) == expected


def test_sum_of_floats_is_exact_and_ignores_nulls():
    assert sum_column([{"amount": 0.1}, {"amount": 0.2}, {"amount": None}], "amount") == Decimal("0.3")


@pytest.mark.parametrize("timestamp", [datetime(2026, 3, 1, 20, 30, tzinfo=UTC), "2026-03-01 20:30:00"])
def test_timestamp_is_converted_to_tenant_zone(timestamp):
    formatter = LocaleFormatter("de", None, "Asia/Tokyo")
    assert formatter.format_date(timestamp, "long") == "2. März 2026"
    assert formatter.format_time(timestamp) == "05:30"


def test_date_is_not_shifted_by_tenant_zone():
    assert LocaleFormatter("en_GB", None, "America/Chicago").format_date("2026-03-01") == "1 Mar 2026"


def test_missing_currency_error_names_the_setting():
    with pytest.raises(ValueError, match="`currency` column"):
        LocaleFormatter("en", None, "UTC").format_money(1)


@pytest.mark.parametrize("format_name", FORMAT_METHODS)
@pytest.mark.parametrize("value", [None, ""])
def test_null_and_empty_string_format_as_blank(format_name, value):
    assert LocaleFormatter("en", "USD", "UTC").get_value_formatter(format_name)(value) == ""


@pytest.mark.parametrize(
    ("locale", "format_spec", "value", "expected"),
    [
        ("en", "money:4", 0.0045, "$0.0045"),
        ("en", "money:EUR:0", 1234.5, "€1,235"),
        ("en_IN", "money:INR:3", 1234567.5, "₹12,34,567.500"),
        ("en", "money", 10**100, f"${10**100:,}.00"),
        ("en", "percent", 10**30 + 1, f"{10**32 + 100:,}%"),
        ("en", "number", 0.1 + 0.2 - 0.3, "0"),
        ("en", "time:HH:mm", "12:30:00", "12:30"),
        ("en", "date", "0000-00-00", ""),
        ("de", "datetime", "9999-12-31 23:59:59", "31.12.9999, 23:59:59"),
    ],
)
def test_unusual_value_is_formatted(locale, format_spec, value, expected):
    assert LocaleFormatter(locale, "USD", "Europe/Berlin").get_value_formatter(format_spec)(value) == expected


def test_sum_is_exact_beyond_default_precision():
    assert sum_column([{"amount": 10**40}, {"amount": Decimal("0.01")}], "amount") == Decimal(f"{10**40}.01")
