"""The two forms of a value inside a component: plain text for its block, and HTML for the mail.

A value may be `Markup`, such as a macro's output. Blocks hold only exact strings, which every output can encode.
"""

import re
from collections.abc import Sequence

from markupsafe import Markup, escape

from reports.rendering.blocks import Block, StruckText
from reports.rendering.html_parser import STRIKE_MARK, parse_blocks
from reports.rendering.plain_text import format_blocks_as_text
from reports.rendering.sandbox.escaping import escape_cells

MAX_UNBROKEN_WORD_LENGTH = 14  # what a column can take on a phone
_LONG_WORD_PATTERN = re.compile(rf"\S{{{MAX_UNBROKEN_WORD_LENGTH + 1}}}")
_MARKER_PATTERN = re.compile(r"<!--rf:\w*-->")
_TILDE_PLACEHOLDER = "\ufdd0"  # a noncharacter, which Unicode reserves for internal use
# Only cells with a long word get this style. On every cell, it would let a narrow table break short words too.
_WRAPPABLE_CELL = Markup(
    '<span style="display:inline-block;min-width:5em;word-break:break-word;white-space:normal">%s</span>'
)
# layout.html lets it wrap on a phone.
_UNBROKEN_CELL_TAG = '<span class="code" style="white-space:nowrap">'


def to_plain_text(value: object, component_blocks: Sequence[Block] = ()) -> str:
    """Return the text of `value`. Components inside `Markup` are looked up in `component_blocks`."""
    if not isinstance(value, Markup):
        return str(value)
    html = str(value) if component_blocks else _MARKER_PATTERN.sub("", str(value))
    return " ".join(format_blocks_as_text(parse_blocks(html, component_blocks)).split())


def find_struck_texts(cells: Sequence[str], plain_texts: Sequence[str]) -> dict[int, StruckText]:
    """Return the parts of each of `cells` that has struck text, by its index. A value's own tildes stay text."""
    struck_texts = {}
    for index, (cell, plain_text) in enumerate(zip(cells, plain_texts, strict=True)):
        if STRIKE_MARK in plain_text and isinstance(cell, Markup):
            parts = to_plain_text(cell.replace("~", _TILDE_PLACEHOLDER)).split(STRIKE_MARK)
            if len(parts) > 1:
                struck_texts[index] = [part.replace(_TILDE_PLACEHOLDER, "~") for part in parts]
    return struck_texts


def to_html_cells(cells: Sequence[str], *, allows_word_breaks: bool) -> Sequence[str]:
    """Return the HTML of formatted `cells`, as strings that are safe to insert."""
    if allows_word_breaks:
        for cell in cells:
            if len(cell) > MAX_UNBROKEN_WORD_LENGTH and _LONG_WORD_PATTERN.search(cell):
                return escape_wrappable_cells(cells)
    return escape_cells(cells)


def to_html_text_column(cells: Sequence[str]) -> Sequence[str]:
    """Return the HTML of a table's column of text. Short codes, such as `ORD-7`, do not break at their hyphens."""
    text = "".join(cells)
    if "-" in text and " " not in text and max(map(len, cells)) <= MAX_UNBROKEN_WORD_LENGTH:
        return [cell and f"{_UNBROKEN_CELL_TAG}{cell}</span>" for cell in escape_cells(cells)]
    return to_html_cells(cells, allows_word_breaks=True)


def escape_wrappable_cells(cells: Sequence[str]) -> list[Markup]:
    """Escape `cells`, and let a long word break, so that it cannot push the columns after it off a narrow screen."""
    return [_WRAPPABLE_CELL % cell if _LONG_WORD_PATTERN.search(cell) else escape(cell) for cell in cells]


def remove_markers(cell: str) -> str:
    """Return `cell` without the markers of a nested component, which would end the outer component's section."""
    return Markup(_MARKER_PATTERN.sub("", cell)) if isinstance(cell, Markup) else cell
