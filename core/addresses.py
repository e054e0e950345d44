"""Validation and normalization of mail addresses."""

import re
import unicodedata
from contextlib import suppress
from email.utils import unquote
from functools import lru_cache

import idna

# The limits of RFC 5321, section 4.5.3.1.
_MAX_LOCAL_PART_BYTES = 64
_MAX_ADDRESS_LENGTH = 254
_MAX_SEARCHED_LENGTH = 2000
MAX_CELL_ADDRESS_COUNT = 100  # every mail names them all, and providers refuse longer headers

_ATOM = r"""[^\s\x00-\x1f\x7f-\x9f\ud800-\udfff()<>\[\]:;@\\,."]+"""
_ADDRESS_PATTERN = re.compile(rf"({_ATOM}(?:\.{_ATOM})*)@([^@\s]+)")
_NAMED_MAILBOX_PATTERN = re.compile(r"([^<>\r\n]*)<([^<>]*)>")
_ADDRESS_CANDIDATE_PATTERN = re.compile(rf"{_ATOM}(?:\.{_ATOM})*@{_ATOM}(?:\.{_ATOM})*")
# An item of a list: up to a separator that is neither quoted nor a likely typing error for a dot.
_LIST_ITEM_PATTERN = re.compile(r'(?:"[^"\r\n]*"|[^;\r\n\uff1b\u3001>])*>?')
_COMMA_PATTERN = re.compile(r",\s+|,(?=[^,@]*<)|\uff0c")
_WORD_SEPARATOR_PATTERN = re.compile(r"\s+(?:and|[&/|+])\s+|[\s,]+")
_COMMENTED_ADDRESS_PATTERN = re.compile(r"([^\s@]+@[^\s@(]+)\s*\([^@()]*\)")  # as in `ann@shop.example (Ann Lee)`
_QUOTED_ADDRESS_PATTERN = re.compile(r"""(['"])([^\s@"]+@[^\s@'"]+)\1""")  # as Outlook copies one
_PLACEHOLDER_PATTERN = re.compile(r"[-\u2013\u2014]+|n/?a|none|null", re.IGNORECASE)
_NAME_SEPARATOR_PATTERN = re.compile(r"[\s,;]+")
# Unicode's default-ignorable characters outside the category Cf: fillers and variation selectors.
_IGNORABLE_PATTERN = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
# Between the letters of some scripts, a joiner is part of the spelling, and IDNA 2008 preserves it in a domain.
_SIGNIFICANT_JOINER_PATTERN = re.compile(r"(?<=[\u0600-\u0dff])[\u200c\u200d](?=[\u0600-\u0dff])(?!.*@)")


def remove_invisible_characters(text: str) -> str:
    """Remove the direction marks, soft hyphens and zero-width characters that copying an address adds to it."""
    if text.isascii():
        return text
    return "".join(
        character
        for index, character in enumerate(text)
        if not (unicodedata.category(character) == "Cf" or _IGNORABLE_PATTERN.match(character))
        or _SIGNIFICANT_JOINER_PATTERN.match(text, index)
    )


def extract_address(text: str) -> str:
    """Return the bare address of a list's entry, such as `Cara Lee <cara@shop.example>`, without validating it.

    An entry with several addresses is returned whole, so that validation rejects it and none is silently dropped.
    """
    text = remove_invisible_characters(text).strip()
    if "<" in text and (match := _NAMED_MAILBOX_PATTERN.fullmatch(text)):
        display_name, address = match[1], match[2].strip()
        if all(other.strip("'").casefold() == address.casefold() for other in find_addresses(display_name)):
            text = address
    elif text.endswith(")") and (match := _COMMENTED_ADDRESS_PATTERN.fullmatch(text)):
        text = match[1]
    elif match := _QUOTED_ADDRESS_PATTERN.fullmatch(text):
        text = match[2]
    return text.removeprefix("mailto:")


def split_addresses(cell: object) -> list[str]:
    """Return the bare addresses of a cell, or of a list of cells, without validating them.

    Text that is no address is kept as an item, so that validation rejects it. So is an address that adjoins such text,
    as in `jo smith@shop.example` or `jo@shop.co,uk`, because its valid part would be somebody else's address.
    """
    if isinstance(cell, list | tuple):
        return [address for item in cell for address in split_addresses(item)]
    text = remove_invisible_characters(str(cell or "")).replace("\0", "\N{REPLACEMENT CHARACTER}")
    addresses = [address for item in _LIST_ITEM_PATTERN.findall(text) for address in _split_list_item(item)]
    return addresses if len(addresses) <= MAX_CELL_ADDRESS_COUNT else [text.strip()]


def split_optional_addresses(cell: object) -> list[str]:
    """Do what `split_addresses` does for a cell that may be blank, or have a placeholder such as `-` or `n/a`."""
    return [address for address in split_addresses(cell) if not _PLACEHOLDER_PATTERN.fullmatch(address)]


def _split_list_item(item: str) -> list[str]:
    """Split bare addresses that are separated by commas or spaces, and may be followed by one `Name <address>`."""
    parts, named_mailbox = _COMMA_PATTERN.split(item.strip(", \t")), []
    if item.endswith(">"):  # a display name may contain commas, but no other address
        name_index = next(index for index, part in enumerate(parts) if "@" not in part or '"' in part or ">" in part)
        parts, named_mailbox = parts[:name_index], [", ".join(parts[name_index:])]
    bare_addresses: list[str] = []
    for part in filter(None, map(str.strip, parts)):
        words = _WORD_SEPARATOR_PATTERN.split(part)
        bare_addresses += words if all("@" in word for word in words) else [part]
    return list(map(extract_address, (*bare_addresses, *named_mailbox)))


def split_names(cell: object) -> list[str]:
    """Return the lower-case words of a cell, or of a list of cells."""
    text = " ".join(map(str, cell)) if isinstance(cell, list) else str(cell or "")
    return list(filter(None, _NAME_SEPARATOR_PATTERN.split(text.lower())))


def is_valid_address(text: str) -> bool:
    try:
        normalize_address(text)
    except ValueError:
        return False
    return True


def get_comparison_key(address: str) -> str:
    """Return a text that is equal for two spellings of one address."""
    with suppress(ValueError):
        address = normalize_address(address)
    return address.casefold()


def find_addresses(text: str) -> list[str]:
    """Return each part of `text` that has the form of an address."""
    return _ADDRESS_CANDIDATE_PATTERN.findall(text[:_MAX_SEARCHED_LENGTH])


def normalize_address(text: str) -> str:
    """Return the address in `text` with its domain in ASCII, and without invisible characters.

    Raise `ValueError` if `text` is not one valid address.
    """
    match = _ADDRESS_PATTERN.fullmatch(remove_invisible_characters(text))
    if not match:
        raise ValueError(f"{text!r} is not one mail address" if text else "the address is blank")
    local_part, domain = match.groups()
    address = f"{local_part}@{encode_idna_domain(domain)}"
    if len(local_part.encode()) > _MAX_LOCAL_PART_BYTES or len(address) > _MAX_ADDRESS_LENGTH:
        raise ValueError(f"{text[:80]!r} is longer than a mail address may be")
    return address


@lru_cache(maxsize=10_000)
def encode_idna_domain(domain: str) -> str:
    """Return `domain` in lower-case ASCII. Raise `ValueError` unless it is `localhost` or has at least two labels."""
    try:
        if domain.endswith(".") or ("." not in domain and domain.lower() != "localhost"):
            raise idna.IDNAError
        return idna.encode(domain, uts46=True).decode()
    except idna.IDNAError:
        raise ValueError(f"{domain!r} is not a domain name") from None


@lru_cache(maxsize=1000)
def parse_mailbox(text: str) -> tuple[str, str]:
    """Return the display name and normalized address of `Acme Reports <reports@acme.example>` or a bare address."""
    if match := _NAMED_MAILBOX_PATTERN.fullmatch(text.strip()):
        return unquote(match[1].strip()), normalize_address(match[2].strip())
    return "", normalize_address(text.strip())
