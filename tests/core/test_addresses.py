"""Validation and normalization of mail addresses."""

import pytest

from core.addresses import encode_idna_domain, extract_address, normalize_address, parse_mailbox


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Ann.Lee+tag@Shop.Example", "Ann.Lee+tag@shop.example"),
        ("zoë@bücher.example", "zoë@xn--bcher-kva.example"),
        ("root@LOCALHOST", "root@localhost"),
        (f"{'a' * 64}@shop.example", f"{'a' * 64}@shop.example"),
    ],
)
def test_normalization_encodes_domain_and_preserves_local_part(text, expected):
    assert normalize_address(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is blank"),
        ("ann", "not one mail address"),
        ("ann..lee@shop.example", "not one mail address"),
        ("ann@shop.example, bo@shop.example", "not one mail address"),
        ("ann@shop.example\n", "not one mail address"),
        ("ann@shop", "not a domain name"),
        ("ann@shop.example.", "not a domain name"),
        (f"{'a' * 65}@shop.example", "longer than"),
        (f"{'é' * 33}@shop.example", "longer than"),
        (f"{'a' * 64}@{'.'.join(['b' * 63] * 3)}", "longer than"),
    ],
)
def test_invalid_address_is_rejected_with_its_cause(text, message):
    with pytest.raises(ValueError, match=message):
        normalize_address(text)


def test_domain_encoding_is_idempotent():
    assert encode_idna_domain(encode_idna_domain("Bücher.example")) == "xn--bcher-kva.example"


@pytest.mark.parametrize(
    ("text", "expected_name"),
    [
        (" ann@Shop.example ", ""),
        ("Ann Lee <ann@shop.example>", "Ann Lee"),
        ('"Lee, Ann" < ann@shop.example >', "Lee, Ann"),
    ],
)
def test_mailbox_is_split_into_display_name_and_address(text, expected_name):
    assert parse_mailbox(text) == (expected_name, "ann@shop.example")


def test_display_name_with_line_break_is_rejected():
    with pytest.raises(ValueError, match="not one mail address"):
        parse_mailbox("Ann\nLee <ann@shop.example>")


@pytest.mark.parametrize("character", "\u200b\u200d\u202a\u202c\xad\u2060\u2066\ufeff\ufe0f\u3164\U000e0041")
def test_invisible_character_is_removed(character):
    text = f"{character}an{character}n@sh{character}op.example{character}"
    assert normalize_address(text) == extract_address(text) == "ann@shop.example"


def test_joiner_that_spells_a_domain_is_preserved():
    address = "ann@\u0646\u0627\u0645\u0647\u200c\u0627\u06cc.example"
    assert extract_address(address) == address


@pytest.mark.parametrize(
    "text",
    [
        "Ann Lee <Ann@shop.example>",
        '"Lee, Ann" < Ann@shop.example > ',
        "<Ann@shop.example>",
        "'ann@shop.example' <Ann@shop.example>",
        "mailto:Ann@shop.example",
    ],
)
def test_address_is_extracted_from_list_entry(text):
    assert extract_address(text) == "Ann@shop.example"


@pytest.mark.parametrize("text", ["bo@shop.example, Ann <ann@shop.example>", "A <a@shop.example>; B <b@shop.example>"])
def test_entry_with_two_addresses_is_not_reduced_to_one(text):
    assert extract_address(text) == text
