"""Estimates of a table's width in a mail, and the split of a table that is too wide.

The client chooses the font, so the widths are those of a wide sans-serif one. They are in tenths of a pixel.
"""

from collections.abc import Sequence
from string import ascii_uppercase

from reports.rendering.blocks import TableBlock
from reports.rendering.components.cells import MAX_UNBROKEN_WORD_LENGTH

_AVAILABLE_WIDTH = 5760  # inside the card of layout.html
_CELL_PADDING = 120
_BADGE_PADDING = 160
_BROKEN_WORD_WIDTH = 900  # what a word that may break anywhere needs to stay legible
# Against the regular 14 px of a cell. Headings and badges are bold at 12 px.
_BOLD_FACTOR, _SMALL_BOLD_FACTOR = 1.08, 0.93
_DEFAULT_CHARACTER_WIDTH = 82
_WIDTHS_BY_CHARACTERS = {
    ascii_uppercase: 96,
    "bdghnpqu?": 87,  # "?" stands for every character outside ASCII
    "cksvyz": 72,
    "frtI-/()": 52,
    " ijl.,:;'!|": 39,
    "mwMW%@": 130,
    "\n": 0,
}
_WIDTH_BY_CHARACTER = {character: width for group, width in _WIDTHS_BY_CHARACTERS.items() for character in group}
_WIDTH_TABLE = bytes(_WIDTH_BY_CHARACTER.get(chr(code), _DEFAULT_CHARACTER_WIDTH) for code in range(256))


def split_columns(block: TableBlock) -> list[list[int]]:
    """Return the column indexes of each HTML table. Mail clients cannot be relied on to scroll a wide one."""
    widths = [_CELL_PADDING + _measure_column(block, index) for index in range(len(block.columns))]
    parts, part_width = [[0, 1]], widths[0] + widths[1]
    for index, width in enumerate(widths[2:], 2):
        if part_width + width > _AVAILABLE_WIDTH:
            parts.append([0])
            part_width = widths[0]
        parts[-1].append(index)
        part_width += width
    return parts


def _measure_column(block: TableBlock, index: int) -> float:
    """Return the width that a column's content needs. Text wraps, but a number or a badge does not."""
    cells, measure = block.columns[index], _measure_lines if block.numeric_flags[index] else _measure_words
    if index in block.badge_tones:
        width = _measure_lines(cells) * _SMALL_BOLD_FACTOR + _BADGE_PADDING
    else:
        width = measure(cells) * (_BOLD_FACTOR if block.row_kinds or index in block.highlight_tones else 1)
    if block.totals:
        width = max(width, measure([block.totals[index]]) * _BOLD_FACTOR)
    return max(width, max(map(sum, _list_word_widths([block.headings[index]]))) * _SMALL_BOLD_FACTOR)


def _measure_lines(texts: Sequence[str]) -> int:
    return max(map(sum, _list_line_widths("\n".join(texts))))


def _measure_words(texts: Sequence[str]) -> int:
    words = _list_word_widths(texts)
    if max(map(len, words)) <= MAX_UNBROKEN_WORD_LENGTH:
        return max(map(sum, words))
    return max(sum(word) if len(word) <= MAX_UNBROKEN_WORD_LENGTH else _BROKEN_WORD_WIDTH for word in words)


def _list_word_widths(texts: Sequence[str]) -> list[bytes]:
    return _list_line_widths("\n".join(texts).replace(" ", "\n"))


def _list_line_widths(text: str) -> list[bytes]:
    """Return each line as the widths of its characters. This runs for each mail, so it has no loop in Python."""
    return text.encode("ascii", "replace").translate(_WIDTH_TABLE).split(b"\0")
