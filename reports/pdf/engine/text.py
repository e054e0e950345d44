"""Breaking of styled text into lines. No line is wider than the width that it was given."""

import math
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, groupby

from msgspec import Struct
from wcwidth import iter_graphemes

from core.errors import RenderError
from reports.pdf.engine.bidi import reorder_runs, resolve_levels
from reports.pdf.engine.canvas import Box, Canvas
from reports.pdf.engine.shaping import LINE_HEIGHT, TextStyle, get_baseline, get_simple_shaper, shape_run
from reports.rendering.direction import TextDirection

MAX_TEXT_LENGTH = 32_767  # of a cell or a paragraph; the same as in Excel

_WIDTH_TOLERANCE = 0.01
_WORD_WIDTH_CACHE_SIZE = 16_384
_LINE_BREAK_PATTERN = re.compile(r"\r\n?|[\n\x0b\x0c\x85\u2028\u2029]")
_CONTROL_PATTERN = re.compile("[\x00-\x1f\x7f-\x9f]")
_SURROGATE_PATTERN = re.compile("[\ud800-\udfff]")
_RIGHT_TO_LEFT_MARKS = str.maketrans("", "", "\N{RIGHT-TO-LEFT MARK}\N{ARABIC LETTER MARK}")
_IDEOGRAPHS = "\u2e80-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff"
_CLOSING_MARKS = "、。〉》」』】〕々ぁぃぅぇぉっゃゅょァィゥェォッャュョー・！），．：；？"  # noqa: RUF001
_OPENING_MARKS = "〈《「『【〔（￥"  # noqa: RUF001
# A line may end after spaces, after a hyphen between letters, and next to an ideograph. A sign stays with its number.
_BREAK_PATTERN = re.compile(
    rf"[ \u200b]+|(?<=[^\W\d]-)(?=[^\W\d])|(?:(?<=[{_IDEOGRAPHS}])|(?=[{_IDEOGRAPHS}]))"
    rf"(?<![{_OPENING_MARKS}])(?![{_CLOSING_MARKS} ,.:;!?)\u3099\u309a\ufe00-\ufe0f\U000e0100-\U000e01ef])"
)


class Span(Struct, frozen=True, gc=False):
    text: str
    style: TextStyle


def layout_text(text: str, style: TextStyle, max_width: float = math.inf) -> list[Box]:
    """Return the lines of a value, whose direction is that of its first letter, or else left to right."""
    if (shaper := get_simple_shaper(style)) and (box := shaper.shape_text(text)) and box.width <= max_width:
        return [box]
    return layout_spans([Span(text, style)], None, max_width)


def layout_spans(spans: Sequence[Span], direction: TextDirection | None, max_width: float = math.inf) -> list[Box]:
    """Return at least one line. Raise `RenderError` if the text is too long, or has a character that no font has."""
    if direction != "rtl" and (box := _shape_simple_span(spans)) and box.width <= max_width + _WIDTH_TOLERANCE:
        return [box]
    paragraphs = (_build_paragraph(part, direction) for part in _split_at_line_breaks(spans))
    return [line for paragraph in paragraphs for line in paragraph.wrap(max_width)]


def measure_longest_word(spans: Sequence[Span]) -> float:
    """Return the smallest width at which no word of `spans` is split."""
    if (box := _shape_simple_span(spans)) and not _BREAK_PATTERN.search(spans[0].text):
        return box.width
    paragraphs = (_Paragraph(part, None) for part in _split_at_line_breaks(spans))
    return max((width for paragraph in paragraphs for _, width, _ in paragraph.iter_words()), default=0)


def _shape_simple_span(spans: Sequence[Span]) -> Box | None:
    """Return the unwrapped line if `spans` is one span of simple text, as most cells are. It needs no `_Paragraph`."""
    if len(spans) != 1 or len(spans[0].text) > MAX_TEXT_LENGTH:
        return None
    shaper, text = get_simple_shaper(spans[0].style), spans[0].text.rstrip(" ")
    return shaper.shape_text(text) if shaper and text else None


def _split_at_line_breaks(spans: Sequence[Span]) -> list[list[Span]]:
    parts: list[list[Span]] = [[]]
    for span in spans:
        for index, text in enumerate(_LINE_BREAK_PATTERN.split(span.text)):
            if index:
                parts.append([])
            parts[-1].append(Span(_SURROGATE_PATTERN.sub("\ufffd", _CONTROL_PATTERN.sub(" ", text)), span.style))
    return parts


def _build_paragraph(spans: Sequence[Span], direction: TextDirection | None) -> _Paragraph:
    """Keep the order of untranslated text in a right-to-left document.

    The marks that such a locale puts inside amounts and dates would move their parts among the other words.
    """
    if direction == "rtl" and _is_left_to_right_text("".join(span.text for span in spans)):
        return _Paragraph([Span(span.text.translate(_RIGHT_TO_LEFT_MARKS), span.style) for span in spans], "ltr")
    return _Paragraph(spans, direction)


def _is_left_to_right_text(text: str) -> bool:
    """Return whether the first letter of `text` and most of its letters run from left to right."""
    flags = [unicodedata.bidirectional(character) == "L" for character in text if character.isalpha()]
    return bool(flags) and flags[0] and 2 * sum(flags) > len(flags)


@lru_cache(maxsize=_WORD_WIDTH_CACHE_SIZE)
def _measure_word(text: str, style: TextStyle) -> float:
    """Return the width of left-to-right `text`. Each ideograph is a word, so wrapping measures thousands of them."""
    return shape_run(text, style).width


class _Paragraph:
    """Text without forced line breaks. An offset is an index into its characters."""

    def __init__(self, spans: Sequence[Span], direction: TextDirection | None) -> None:
        self._spans = spans
        self._text = "".join(span.text for span in spans)
        if len(self._text) > MAX_TEXT_LENGTH:
            raise RenderError(f"a paragraph has {len(self._text):,} characters, and the limit is {MAX_TEXT_LENGTH:,}")
        self._span_ends = list(accumulate(len(span.text) for span in spans))
        self._levels = resolve_levels(self._text, direction)
        self._is_single_run = len(spans) == 1 and not any(self._levels)

    def wrap(self, max_width: float) -> list[Box]:
        max_width += _WIDTH_TOLERANCE
        if (whole_line := self._build_line(0, len(self._text))).width <= max_width:
            return [whole_line]
        lines, line_start, line_end, line_width = [], 0, 0, 0.0
        for end, width, space_width in self._iter_fitting_words(max_width):
            if line_end > line_start and line_width + width > max_width:
                lines.append(self._build_line(line_start, line_end))
                line_start, line_width = line_end, 0
            line_end, line_width = end, line_width + width + space_width
        return [*lines, self._build_line(line_start, line_end)]

    def iter_words(self) -> Iterator[tuple[int, float, float]]:
        """Yield each word's end offset after its trailing spaces, its width, and the width of those spaces."""
        start = 0
        breaks = [match.span() for match in _BREAK_PATTERN.finditer(self._text)]
        for word_end, end in (*breaks, (len(self._text), len(self._text))):
            if end > start:
                yield end, self._measure(start, word_end), self._measure(word_end, end)
            start = end

    def _iter_fitting_words(self, max_width: float) -> Iterator[tuple[int, float, float]]:
        """Yield as `iter_words` does, but the graphemes of a word that is wider than `max_width`."""
        start = 0
        for end, width, space_width in self.iter_words():
            if width <= max_width:
                yield end, width, space_width
            else:
                for grapheme in iter_graphemes(self._text[start:end]):
                    grapheme_width = self._measure(start, start + len(grapheme))
                    start += len(grapheme)
                    yield (start, 0, grapheme_width) if grapheme == " " else (start, grapheme_width, 0)
            start = end

    def _measure(self, start: int, end: int) -> float:
        if self._is_single_run:
            return _measure_word(self._text[start:end], self._spans[0].style) if start < end else 0
        return sum(box.width for _, (box, _) in self._iter_runs(start, end))

    def _iter_runs(self, start: int, end: int) -> Iterator[tuple[int, tuple[Box, TextStyle]]]:
        """Yield the level, box and style of each run between the offsets, in logical order."""
        while start < end:
            span_index = bisect_right(self._span_ends, start)
            style = self._spans[span_index].style
            for level, group in groupby(self._levels[start : min(end, self._span_ends[span_index])]):
                run_end = start + len(list(group))
                yield level, (shape_run(self._text[start:run_end], style, is_right_to_left=level % 2 == 1), style)
                start = run_end

    def _build_line(self, start: int, end: int) -> Box:
        runs = reorder_runs(list(self._iter_runs(start, start + len(self._text[start:end].rstrip(" ")))))
        if len(runs) <= 1:
            return runs[0][0] if runs else Box(0, self._spans[0].style.size * LINE_HEIGHT)
        baseline = max(get_baseline(style) for _, style in runs)
        canvas, x, height = Canvas(), 0.0, 0.0
        for box, style in runs:
            top = baseline - get_baseline(style)
            canvas.place_box(box, x, top)
            x, height = x + box.width, max(height, top + box.height)
        return canvas.build_box(x, height)
