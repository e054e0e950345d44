"""Sanitizing and deduplication of attachment names."""

from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pathvalidate import is_valid_filename

from delivery.message.mime import MessageBuilder
from reports.attachments.file_names import deduplicate_stems, sanitize_file_name
from reports.models.mail import Attachment, RenderedMail
from tests.reports.helpers import get_attachment_contents, parse_raw_mail


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Übersicht 2026-03", "Übersicht 2026-03"),
        ("a/b\\c:d\ne", "a-b-c-d-e"),
        ("../a", "a"),
        ("a\N{RIGHT-TO-LEFT OVERRIDE}b\x85c\ud800d", "a-b-c-d"),
        ("CON", "CON_"),
        ("/nul", "nul_"),
        ("", "report"),
        (" .. ", "report"),
        ("語" * 100, "語" * 60),
    ],
    ids=ascii,
)
def test_sanitize_file_name(text, expected):
    assert sanitize_file_name(text) == expected


@given(st.text() | st.text("CON./ -\n"))
def test_sanitized_name_is_valid_on_every_platform(text):
    assert is_valid_filename(f"{sanitize_file_name(text)}.csv", platform="universal")


@given(st.text(min_size=1).filter(lambda text: "=?" not in text))
def test_sanitized_name_survives_mime_encoding(text):
    name = f"a{sanitize_file_name(text)}.csv"
    attachment = Attachment(name=name, media_type="text/csv", content=b"x")
    mail = RenderedMail(subscriber_name="", subject="Subject", text="Text", html=None, attachments=(attachment,))
    date_header = datetime(2026, 3, 1, tzinfo=UTC)
    content = MessageBuilder("a@b.test", None).build_message(mail, bytes(32), "c@d.test", date_header).content
    assert get_attachment_contents(parse_raw_mail(content)) == {name: b"x"}
    assert content.isascii()
    assert max(map(len, content.splitlines())) < 998
    assert "/" not in name


@pytest.mark.parametrize(
    ("stems", "expected"),
    [
        (["a", "a", "a"], ["a", "a-2", "a-3"]),
        (["a", "a", "a-2"], ["a", "a-3", "a-2"]),
        (["a-2", "a", "a"], ["a-2", "a", "a-3"]),
        (["a", "A", "A-2"], ["a", "A-3", "A-2"]),
        (["é", "e\N{COMBINING ACUTE ACCENT}"], ["é", "e\N{COMBINING ACUTE ACCENT}-2"]),
    ],
)
def test_repeated_stem_gets_first_unused_counter(stems, expected):
    assert deduplicate_stems(stems) == expected


@given(st.lists(st.sampled_from(["a", "A", "a-2", "A-2", "a-3", "a-2-2"])))
def test_deduplicated_stems_are_distinct_ignoring_case(stems):
    assert len({stem.lower() for stem in deduplicate_stems(stems)}) == len(stems)
