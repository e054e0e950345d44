"""Pasted text, and the terms of names and addresses."""

import pytest

from core.errors import InvalidRequestError
from operations.lookup.query_text import parse_recipient_query

ADDRESS, KEY = "ana@shop.example", "ab" * 32


@pytest.mark.parametrize(
    "text",
    [
        *("Shop ({})", "Shop {}", "Shop <{}>;", "<mailto:{}>", "mailto:{}?subject=Hi", '"{}"', "'{}'", "“{}”", "{}."),
        *("\u00a0{}\u00a0", "Shop\u3000{}", "\u200b{}\u200b", "To: Shop <{}>,\r\n", "[{}]", "「{}」"),
        *("other@shop.example <{}>", "*{}*", "アドレスは{}です"),
    ],
)
def test_pasted_address_is_extracted(text):
    query = parse_recipient_query(text.format(ADDRESS))
    assert ADDRESS in query.exact_values and query.has_address
    assert "other@shop.example" not in query.exact_values


@pytest.mark.parametrize(
    ("text", "expected_address"),
    [
        ("ana@xn--bcher-kva.example", "ana@bücher.example"),
        ("ana@bücher.example", "ana@xn--bcher-kva.example"),
        ("ana\N{FULLWIDTH COMMERCIAL AT}shop.example", ADDRESS),
        ("mailto:ana%2Bx%40shop.example", "ana+x@shop.example"),
        ("'o'neil@shop.example'", "o'neil@shop.example"),
    ],
)
def test_other_spelling_of_an_address_is_searched(text, expected_address):
    assert expected_address in parse_recipient_query(text).exact_values


@pytest.mark.parametrize("text", ["{}", "<{}@shop.test>", "Message-ID: <{}@shop.test>", "message-id:\r\n <{}@a.b>;"])
def test_key_is_extracted(text):
    assert parse_recipient_query(text.format(KEY)).key == bytes.fromhex(KEY)


@pytest.mark.parametrize("text", ["", " \u200b", "a\0b"])
def test_blank_text_or_control_character_is_rejected(text):
    with pytest.raises(InvalidRequestError, match="Give a name"):
        parse_recipient_query(text)


@pytest.mark.parametrize(
    ("text", "is_match"),
    [
        ("cafe mul", True),
        ("MÜLLER", True),
        ("Mueller", True),
        ("自転車", True),
        ("ana@sh", True),
        ("42", True),
        ("hop42.ex", True),
        ("xampl", True),
        ("op", False),
        ("@shop.ex", False),
        ("ller", False),
        ("%", False),
    ],
)
def test_partial_match(text, is_match):
    query = parse_recipient_query(text)
    assert query.matches_partially("Café Müller 山田自転車店", "ana@shop42.example") is is_match
