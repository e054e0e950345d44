"""Alignment of plain text by display width."""

import pytest

from reports.rendering.blocks import HeadingBlock, TableBlock
from reports.rendering.plain_text import format_block_as_text


@pytest.mark.parametrize(
    ("text", "display_width"),
    [
        pytest.param("abc", 3, id="ASCII"),
        pytest.param("山田", 4, id="wide characters"),
        pytest.param("Cafe\N{COMBINING ACUTE ACCENT}", 4, id="combining mark"),
        pytest.param("\N{WOMAN}\N{ZERO WIDTH JOINER}\N{ROCKET}", 2, id="joined emoji"),
        pytest.param("\N{HEAVY BLACK HEART}\N{VARIATION SELECTOR-16}", 2, id="emoji presentation"),
        pytest.param("é\x01", 1, id="control character"),
    ],
)
def test_cells_and_underlines_use_display_width(text, display_width):
    table = TableBlock(headings=["Column", "N"], columns=[[text], ["1"]], numeric_flags=[False, True])
    assert format_block_as_text(table) == f"Column  N\n{text}{' ' * (6 - display_width)}  1"
    assert format_block_as_text(HeadingBlock(text, 1)) == f"{text}\n{'=' * display_width}"


def test_multiline_cell_is_joined_into_one_line():
    table = TableBlock(headings=[], columns=[["a\r\nb", "c"], ["1", "2"]], numeric_flags=[False, True])
    assert format_block_as_text(table) == "a b  1\nc    2"
