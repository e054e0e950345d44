"""Shaping, bidirectional order and line breaking."""

from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from core.errors import RenderError
from reports.pdf.engine.bidi import reorder_runs, resolve_levels
from reports.pdf.engine.canvas import Box, Canvas
from reports.pdf.engine.font_embedding import _format_widths
from reports.pdf.engine.shaping import TextStyle, shape_run
from reports.pdf.engine.text import Span, layout_spans, measure_longest_word
from tests.reports.pdf.helpers import require_font

STYLE = TextStyle(size=10, colour="#000000", language="en")


@pytest.mark.parametrize(
    ("text", "direction", "expected"),
    [
        ("ab אבג 12 cd", "ltr", "ab 12 גבא cd"),
        ("אב cd (ef) גד", "rtl", "דג cd (ef) בא"),
        ("אב \u2066-5\u2069", "rtl", "\u2069-5\u2066 בא"),
        ("-1,234.50", None, "-1,234.50"),
        ("א levels: Level(7)", None, "levels: Level(7) א"),
    ],
)
def test_visual_order(text, direction, expected):
    assert "".join(reorder_runs(list(zip(resolve_levels(text, direction), text, strict=True)))) == expected


def test_unknown_format_of_levels_is_an_error(monkeypatch):
    monkeypatch.setattr("reports.pdf.engine.bidi.get_display", lambda *_, **__: f"x levels: [{'Level(1), ' * 3}]")
    with pytest.raises(RenderError, match="3 levels for 2 bytes"):
        resolve_levels("א", None)


def test_arabic_letters_take_their_joined_forms():
    require_font("ب")

    def list_glyph_ids(text):
        return {glyph.glyph_id for glyph in shape_run(text, STYLE, is_right_to_left=True).resources}

    assert len(list_glyph_ids("ععع")) == 3
    assert list_glyph_ids("ععع").isdisjoint(list_glyph_ids("ع"))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    parts=st.lists(st.tuples(st.text("Wil -,.é\u0301\n\u200b9", max_size=60), st.booleans()), min_size=1, max_size=4),
    direction=st.sampled_from(["ltr", "rtl", None]),
    max_width=st.floats(15, 200),
)
def test_no_line_exceeds_the_width(parts, direction, max_width):
    spans = [
        Span(text, TextStyle(size=10, colour="#000000", language="en", is_bold=is_bold)) for text, is_bold in parts
    ]
    assert max(line.width for line in layout_spans(spans, direction, max_width)) <= max_width + 1


@pytest.mark.parametrize("repeat_count", [20, 200])
def test_wrapping_shapes_each_distinct_ideograph_once(repeat_count):
    phrase = "樫の木の電気"
    require_font(phrase[0])
    with patch("reports.pdf.engine.text.shape_run", side_effect=shape_run) as shape:
        lines = layout_spans([Span(phrase * repeat_count, STYLE)], None, 30 * STYLE.size)
    assert len(lines) == repeat_count // 5
    assert shape.call_count <= 1 + len(lines) + len(set(phrase))  # the unwrapped text, its lines and its words


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    text=st.text("ab1-é \u00a0\u200b\n\t", max_size=12),
    direction=st.sampled_from([None, "ltr", "rtl"]),
    max_width=st.sampled_from([15, 500]),
)
def test_simple_span_has_the_layout_of_a_paragraph(text, direction, max_width):
    def compute_layout():
        spans = [Span(text, STYLE)]
        return layout_spans(spans, direction, max_width), measure_longest_word(spans)

    with patch("reports.pdf.engine.text._shape_simple_span", return_value=None):
        expected = compute_layout()
    assert compute_layout() == expected


def test_negative_zero_offset_does_not_change_later_documents():
    canvas = Canvas()
    for x in (-0.0, 0.0):
        canvas.place_box(Box(1, 1, "n"), x, 123.456)
    assert canvas.build_box(1, 1).operators.splitlines() == ["q 1 0 0 1 0.00 123.46 cm n Q"] * 2


def test_consecutive_glyphs_share_an_array_of_widths():
    assert _format_widths({3: 260.0, 4: 1012.34, 9: 500.0}) == "3[260 1012.3]9[500]"
