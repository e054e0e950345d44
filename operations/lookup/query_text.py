"""Interpreting text that was pasted into a search, and splitting names and addresses into search terms."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

import idna
from msgspec import Struct

from core.addresses import find_addresses, normalize_address, remove_invisible_characters
from core.errors import InvalidRequestError
from delivery.message.tracking import find_delivery_key

_MAX_TEXT_LENGTH = 300  # longer text is neither a name nor an address
_MAX_TERM_LENGTH = 60
_MAX_QUERY_WORD_COUNT = 12
_MIN_INFIX_LENGTH = 3  # shorter text occurs inside too many addresses to identify one
_INFIX_MARKER = "-"  # starts a term from inside a word, so that such terms never displace whole words in a result
_HEADER_NAME_PATTERN = re.compile(r"[a-z][\w-]*:\s*", re.IGNORECASE)
_BRACKETED_PATTERN = re.compile(r"<([^<>]*)>")
_QUOTES = "*\"'`\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}“”„«»「」『』"
_TRAILING_PUNCTUATION = ".,;:!?。、"
_UNSPACED_SCRIPTS = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # Thai, Lao, Japanese, Chinese, Korean
_UNSPACED_PATTERN = re.compile(f"[{_UNSPACED_SCRIPTS}]")
_WORD_PATTERN = re.compile(rf"\d+|[{_UNSPACED_SCRIPTS}]+|[^\W\d_{_UNSPACED_SCRIPTS}]+")
_ACCENT_PATTERN = re.compile(r"[\u0300-\u036f]")
# How these letters are typed on a keyboard that lacks them.
_ASCII_SPELLINGS = str.maketrans(
    {"ä": "ae", "ö": "oe", "ü": "ue", "å": "aa", "æ": "ae", "ø": "oe", "œ": "oe", "ł": "l"}
)


class RecipientQuery(Struct, frozen=True, kw_only=True):
    text: str  # without invisible characters, and with plain spaces
    key: bytes | None
    exact_values: frozenset[str]  # each spelling under which a delivery may store the address or subscriber id
    has_address: bool  # it contains a complete address
    words: tuple[str, ...]

    def matches_partially(self, name: str | None, address: str) -> bool:
        """Return True if the text occurs in `address` or, without an @, if each word starts a word of either."""
        has_at_sign, folded_text = "@" in self.text, fold_text(self.text)
        if (has_at_sign or len(folded_text) >= _MIN_INFIX_LENGTH) and any(
            folded_text in fold_text(spelling) for spelling in list_address_spellings(address)
        ):
            return True
        if has_at_sign or not self.words:
            return False
        terms = _extract_word_terms(name, address)
        return all(any(term.startswith(word) for term in terms) for word in self.words)

    def list_term_prefixes(self) -> list[tuple[str, ...]]:
        """Return the alternative sets of prefixes under which the index has every partial match."""
        if not self.words:
            return []
        # In a part of an address, only the first word can start inside a word.
        first_word, *other_words = self.words
        infixes = [_INFIX_MARKER + first_word] if len(first_word) >= _MIN_INFIX_LENGTH else []
        if " " in self.text or not (infixes or other_words):
            return [self.words]
        return [self.words, (*infixes, *other_words)]

    def is_whole_name(self, name: str | None) -> bool:
        return bool(self.words) and tuple(split_words(name or "")) == self.words


def parse_recipient_query(raw_text: str) -> RecipientQuery:
    """Raise `InvalidRequestError` if `raw_text` is blank or contains a control character."""
    text = " ".join(remove_invisible_characters(raw_text).split())
    if not text or not text.replace("\u200c", "").replace("\u200d", "").isprintable():
        raise InvalidRequestError("Give a name, an address, a subscriber id, a key or a Message-ID.")
    plain_text = unicodedata.normalize("NFKC", text)  # a Japanese keyboard types a full-width @
    unquoted_text = _strip_punctuation(plain_text)
    # An address may be percent-encoded in a link, or adjoin the words of a script without spaces.
    readings = {text, plain_text, _UNSPACED_PATTERN.sub(" ", plain_text)}
    if "mailto:" in plain_text.lower():
        readings.add(unquote(plain_text))
    addresses = {address for reading in readings for address in _extract_addresses(reading)}
    spellings = {spelling for address in addresses for spelling in list_address_spellings(address)}
    header_value = _HEADER_NAME_PATTERN.sub("", unquoted_text, count=1)
    return RecipientQuery(
        text=unquoted_text or text,
        key=find_delivery_key(unquoted_text, header_value),
        exact_values=frozenset({raw_text.strip(), text, unquoted_text, *spellings} - {""}),
        has_address=any(map(_is_valid_address, addresses)),
        words=tuple(split_words(unquoted_text)[:_MAX_QUERY_WORD_COUNT]),
    )


def list_address_spellings(address: str) -> set[str]:
    """Return `address`, and its forms with the domain in punycode and in Unicode."""
    spellings = {address}
    if not address.isascii() or "xn--" in address.lower():
        with suppress(ValueError):
            local_part, _, domain = normalize_address(address).rpartition("@")
            spellings.add(f"{local_part}@{domain}")
            spellings.add(f"{local_part}@{idna.decode(domain)}")
    return spellings


def fold_text(text: str) -> str:
    """Return `text` without differences of case, accent or character width."""
    if text.isascii():
        return text.lower()
    decomposed_text = unicodedata.normalize("NFKD", remove_invisible_characters(text).casefold())
    return unicodedata.normalize("NFC", _ACCENT_PATTERN.sub("", decomposed_text)).casefold()


def split_words(text: str) -> list[str]:
    """Return the folded runs of letters and of digits: `seller`, `42` and `shop` for `Seller42@shop`."""
    return [word[:_MAX_TERM_LENGTH] for word in _WORD_PATTERN.findall(fold_text(text[:_MAX_TEXT_LENGTH]))]


def extract_search_terms(name: str | None, address: str) -> set[str]:
    """Return the terms by whose prefixes a subscriber is found."""
    infix_terms = {
        _INFIX_MARKER + word[index:]
        for word in split_words(" ".join(list_address_spellings(address)))
        for index in range(1, len(word) - _MIN_INFIX_LENGTH + 1)
    }
    return _extract_word_terms(name, address) | infix_terms


def _extract_word_terms(name: str | None, address: str) -> set[str]:
    words = split_words(name or "") + split_words(" ".join(list_address_spellings(address)))
    if name and not name.isascii():
        words += split_words(unicodedata.normalize("NFC", name).lower().translate(_ASCII_SPELLINGS))
    return {term for word in words for term in _iter_word_terms(word)}


def _iter_word_terms(word: str) -> Iterator[str]:
    """Yield `word` and, in a script without spaces, each suffix, since a word may start at any character."""
    yield word
    if _UNSPACED_PATTERN.match(word):
        yield from (word[index:] for index in range(1, len(word)))


def _extract_addresses(text: str) -> set[str]:
    """Return the addresses in `text`. One in angle brackets takes precedence over one in a display name."""
    addresses = find_addresses(" ".join(_BRACKETED_PATTERN.findall(text))) or find_addresses(text)
    # An apostrophe may be a quotation mark or part of the address, so both readings are returned.
    return {*addresses, *(_strip_punctuation(address.partition("?subject=")[0]) for address in addresses)}


def _strip_punctuation(text: str) -> str:
    return text.lstrip(f"{_QUOTES} ").rstrip(f"{_QUOTES}{_TRAILING_PUNCTUATION} ")


def _is_valid_address(text: str) -> bool:
    try:
        normalize_address(text)
    except ValueError:
        return False
    return True
