"""Formatting helpers for messages."""

from datetime import timedelta

import pytest

from core.text import (
    MAX_STORED_TEXT_LENGTH,
    ensure_end_punctuation,
    find_closest_name,
    format_count,
    format_duration,
    format_truncated_list,
    sanitize_text,
    suggest_name,
)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((0, "mail"), "0 mails"),
        ((1, "mail"), "1 mail"),
        ((1200, "mail"), "1,200 mails"),
        ((1, "delivery", "deliveries"), "1 delivery"),
        ((2, "delivery", "deliveries"), "2 deliveries"),
    ],
)
def test_noun_agrees_with_count(arguments, expected):
    assert format_count(*arguments) == expected


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        (-5, "0 seconds"),
        (1, "1 second"),
        (119, "119 seconds"),
        (120, "2 minutes"),
        (7199, "119 minutes"),
        (7200, "2 hours"),
        (172_799, "47 hours"),
        (172_800, "2 days"),
    ],
)
def test_duration_uses_largest_unit_with_a_count_of_at_least_two(seconds, expected):
    assert format_duration(timedelta(seconds=seconds)) == expected


@pytest.mark.parametrize(("limit", "expected"), [(3, "a, b, c"), (2, "a, b and 1 more")])
def test_list_is_sorted_and_truncated(limit, expected):
    assert format_truncated_list(["c", "a", "b"], limit) == expected


@pytest.mark.parametrize(("text", "expected"), [("Sent", "Sent."), ("Sent.", "Sent."), ("Sent?", "Sent?")])
def test_full_stop_is_added_only_if_end_punctuation_is_missing(text, expected):
    assert ensure_end_punctuation(text) == expected


def test_sanitizing_replaces_nul_and_lone_surrogates():
    assert sanitize_text("é\0b\ud800") == "é b?"


def test_sanitizing_truncates():
    assert sanitize_text("a" * (MAX_STORED_TEXT_LENGTH + 1)) == "a" * MAX_STORED_TEXT_LENGTH


def test_closest_name_must_reach_min_similarity():
    assert find_closest_name("hots", ["host", "port"]) == "host"
    assert find_closest_name("hots", ["host", "port"], min_similarity=0.9) is None
    assert find_closest_name("hots", [], min_similarity=0) is None


def test_suggestion_is_empty_without_a_similar_name():
    assert suggest_name("shipmnts", ["shipments", "refunds"]) == " Did you mean shipments?"
    assert suggest_name("xyz", ["shipments", "refunds"]) == ""
