"""Shaping of text that has one style and one direction into a box, with HarfBuzz."""

from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import groupby, pairwise

import uharfbuzz as hb
from msgspec import Struct
from wcwidth import iter_graphemes

from reports.pdf.engine.canvas import Box, Canvas, Glyph, Link, format_colour
from reports.pdf.engine.fonts import Font, get_built_in_font, select_font
from reports.pdf.engine.images import load_image

LINE_HEIGHT = 1.4  # this and the following are multiples of the font size
_BASELINE = 1.06  # from the top of the line
_UNDERLINE_TOP, _STRIKE_TOP, _DECORATION_THICKNESS = 1.18, 0.72, 0.07
_SYNTHETIC_SLANT = 0.2
_MIN_KERNED_SIZE = 11
# Latin, Greek and Cyrillic letters, punctuation and currency signs: each has one glyph, whatever its neighbours are.
_SIMPLE_RANGES = (
    *((0x20, 0x7E), (0xA0, 0xAC), (0xAE, 0x17F), (0x386, 0x3CE), (0x400, 0x45F)),
    *((0x2010, 0x2027), (0x202F, 0x203A), (0x20A0, 0x20C0), (0x2212, 0x2212)),
)


class TextStyle(Struct, frozen=True, gc=False, kw_only=True, cache_hash=True):
    size: float
    colour: str
    language: str  # selects regional glyph forms, such as those of Japanese
    is_bold: bool = False
    is_italic: bool = False
    is_underlined: bool = False
    is_struck: bool = False
    baseline_shift: float = 0  # upwards, in points
    background: str | None = None
    link_url: str | None = None


class SimpleTextShaper:
    """Shapes simple text by table lookup. It omits kerning, and is about ten times as fast as HarfBuzz."""

    def __init__(self, style: TextStyle) -> None:
        font = get_built_in_font(is_bold=style.is_bold, is_italic=style.is_italic)
        self._glyphs, self._advances, self._codes = _load_simple_glyphs(font)
        self._characters = frozenset(self._glyphs)
        self._scale, self._height = style.size / font.units_per_em, style.size * LINE_HEIGHT
        self._operator_prefix = _format_text_prefix(font, style) + "<"
        self._ascii_resources = frozenset({self._glyphs[" "]})  # a built-in font is embedded with all of ASCII

    def shape_text(self, text: str) -> Box | None:
        """Return the box of `text`, or None if it is not simple."""
        if not self._characters.issuperset(text):
            return None
        return Box(
            sum(map(self._advances.__getitem__, text)) * self._scale,
            self._height,
            f"{self._operator_prefix}{text.translate(self._codes)}>Tj ET",
            self._ascii_resources if text.isascii() else frozenset(map(self._glyphs.__getitem__, text)),
        )


@lru_cache(maxsize=64)
def get_simple_shaper(style: TextStyle) -> SimpleTextShaper | None:
    """Return None for a style that has decorations, or is large enough for the lack of kerning to show."""
    is_decorated = style.is_underlined or style.is_struck or style.background or style.link_url
    return None if is_decorated or style.size >= _MIN_KERNED_SIZE else SimpleTextShaper(style)


def get_baseline(style: TextStyle) -> float:
    """Return the distance from the top of a run's box to the baseline of its line."""
    return style.size * _BASELINE + style.baseline_shift


def shape_run(text: str, style: TextStyle, *, is_right_to_left: bool = False) -> Box:
    """Return the box of `text`, which is in logical order. Raise `RenderError` if no font has one of its characters."""
    if not is_right_to_left and (shaper := get_simple_shaper(style)) and (box := shaper.shape_text(text)):
        return box
    return _shape_complex_run(text, style, is_right_to_left)


@lru_cache(maxsize=4096)
def _shape_complex_run(text: str, style: TextStyle, is_right_to_left: bool) -> Box:
    boxes = [_shape_with_font(part, font, style, is_right_to_left) for font, part in _split_by_font(text, style)]
    width, height = sum(box.width for box in boxes), style.size * LINE_HEIGHT
    canvas, x = Canvas(), 0.0
    if style.background:
        canvas.fill_rectangle(0, 0, width, height, style.background, radius=style.size / 5)
    for box in reversed(boxes) if is_right_to_left else boxes:
        canvas.place_box(box, x, 0)
        x += box.width
    for is_drawn, top in ((style.is_underlined, _UNDERLINE_TOP), (style.is_struck, _STRIKE_TOP)):
        if is_drawn:
            canvas.fill_rectangle(0, top * style.size, width, _DECORATION_THICKNESS * style.size, style.colour)
    if style.link_url:
        canvas.add_link(Link(style.link_url, 0, 0, width, height))
    return canvas.build_box(width, height)


def _split_by_font(text: str, style: TextStyle) -> Iterator[tuple[Font, str]]:
    def select_grapheme_font(grapheme: str) -> Font:
        return select_font(grapheme, is_bold=style.is_bold, is_italic=style.is_italic)

    for font, graphemes in groupby(text if text.isascii() else iter_graphemes(text), key=select_grapheme_font):
        yield font, "".join(graphemes)


def _shape_with_font(text: str, font: Font, style: TextStyle, is_right_to_left: bool) -> Box:
    buffer = hb.Buffer()
    buffer.add_codepoints(list(map(ord, text)))
    buffer.direction, buffer.language = "rtl" if is_right_to_left else "ltr", style.language
    buffer.flags = hb.BufferFlags.REMOVE_DEFAULT_IGNORABLES
    buffer.cluster_level = hb.BufferClusterLevel.MONOTONE_CHARACTERS
    buffer.guess_segment_properties()
    hb.shape(font.shaper, buffer)
    infos, positions = buffer.glyph_infos, buffer.glyph_positions or []
    cluster_bounds = sorted({info.cluster for info in infos} | {len(text)})
    cluster_texts = {start: text[start:end] for start, end in pairwise(cluster_bounds)}
    glyphs = [Glyph(font, info.codepoint, cluster_texts.pop(info.cluster, "")) for info in infos]
    draw_glyphs = _draw_bitmap_glyphs if font.is_bitmap else _draw_outline_glyphs
    return draw_glyphs(font, glyphs, positions, style)


def _draw_outline_glyphs(font: Font, glyphs: list[Glyph], positions: list[hb.GlyphPosition], style: TextStyle) -> Box:
    scale, thousandths = style.size / font.units_per_em, 1000 / font.units_per_em
    operands, width, pending_shift, rise = [], 0, 0, 0
    for glyph, position in zip(glyphs, positions, strict=True):
        if position.y_offset != rise:
            rise = position.y_offset
            operands.append(f"]TJ {rise * scale:.2f} Ts[")
        if shift := pending_shift + position.x_offset:
            operands.append(f"{-shift * thousandths:.1f}")
        operands.append(f"<{glyph.glyph_id:04x}>")
        pending_shift = position.x_advance - position.x_offset - font.shaper.get_glyph_h_advance(glyph.glyph_id)
        width += position.x_advance
    operators = f"{_format_text_prefix(font, style)}[{''.join(operands)}]TJ ET"
    return Box(width * scale, style.size * LINE_HEIGHT, operators, frozenset(glyphs))


def _draw_bitmap_glyphs(font: Font, glyphs: list[Glyph], positions: list[hb.GlyphPosition], style: TextStyle) -> Box:
    canvas, x, scale = Canvas(), 0.0, style.size / font.units_per_em
    for glyph, position in zip(glyphs, positions, strict=True):
        if png := font.shaper.get_glyph_color_png(glyph.glyph_id).data:
            extents = font.shaper.get_glyph_extents(glyph.glyph_id)
            left, top = x + extents.x_bearing * scale, style.size * _BASELINE - extents.y_bearing * scale
            canvas.draw_image(load_image(png), left, top, extents.width * scale, -extents.height * scale)
        x += position.x_advance * scale
    return canvas.build_box(x, style.size * LINE_HEIGHT)


def _format_text_prefix(font: Font, style: TextStyle) -> str:
    slant = _SYNTHETIC_SLANT if style.is_italic and not font.is_italic else 0
    baseline = style.size * _BASELINE
    return f"{format_colour(style.colour)} rg BT/{font.name} {style.size:.2f} Tf 1 0 {slant} -1 0 {baseline:.2f} Tm"


@cache
def _load_simple_glyphs(font: Font) -> tuple[dict[str, Glyph], dict[str, int], dict[int, str]]:
    """Return each simple character's glyph and advance, and a table for `str.translate` that gives its PDF code."""
    glyphs = {
        chr(code_point): Glyph(font, glyph_id, chr(code_point))
        for first, last in _SIMPLE_RANGES
        for code_point in range(first, last + 1)
        if (glyph_id := font.shaper.get_nominal_glyph(code_point))
    }
    advances = {character: font.shaper.get_glyph_h_advance(glyph.glyph_id) for character, glyph in glyphs.items()}
    return glyphs, advances, {ord(character): f"{glyph.glyph_id:04x}" for character, glyph in glyphs.items()}
