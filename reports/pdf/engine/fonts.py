"""The built-in font, and the search of the host's fonts for the characters that it lacks."""

import os
import re
import unicodedata
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from pathlib import Path

import uharfbuzz as hb

import templates
from core.errors import RenderError

_BUILT_IN_FONT_DIRECTORY = Path(templates.__file__).parent / "fonts"
_HOST_FONT_DIRECTORIES = (
    *("/usr/share/fonts", "/usr/local/share/fonts", "~/.local/share/fonts", "~/.fonts"),
    *("/System/Library/Fonts", "/Library/Fonts", "~/Library/Fonts"),
)
_FONT_SUFFIXES = (".ttf", ".otf", ".ttc")
_PREFERRED_FILE_PREFIXES = (
    *("NotoSans-", "NotoSansHebrew-", "NotoSansArabic-", "NotoSansCJK", "NotoColorEmoji", "NotoSans"),
    *("DejaVuSans.", "DejaVuSans-", "LiberationSans-", "Arial", ""),
)
_PLACEHOLDER_FONT_PREFIX = "LastResort"  # has a box for every character
_REGULAR_WEIGHT, _BOLD_WEIGHT = 400, 700
# HarfBuzz synthesizes spaces, and removes format characters and variation selectors.
_GLYPHLESS_CATEGORIES = ("Zs", "Cf")
_VARIATION_SELECTOR_PATTERN = re.compile("[\ufe00-\ufe0f\U000e0100-\U000e01ef]")


class Font:
    """The first face of a font file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.face = hb.Face(hb.Blob.from_file_path(path))
        self.shaper = hb.Font(self.face)
        self.is_built_in = path.parent == _BUILT_IN_FONT_DIRECTORY
        self.name = re.sub(r"[^A-Za-z0-9-]", lambda match: match[0].encode(errors="replace").hex(), path.stem)
        self.units_per_em: int = self.face.upem

    @cached_property
    def is_bitmap(self) -> bool:
        """Whether its glyphs are PNG images, as in an emoji font."""
        return bool(self.face.has_color_png)

    @cached_property
    def is_italic(self) -> bool:
        return bool(self.shaper.get_style_value(hb.StyleTag.ITALIC))

    @property
    def is_embeddable(self) -> bool:
        has_outlines = not {"glyf", "CFF "}.isdisjoint(self.face.table_tags)
        return self.is_bitmap or (has_outlines and not (self.face.has_color_layers or self.face.has_color_paint))

    def has_glyphs(self, characters: str) -> bool:
        return all(self.shaper.get_nominal_glyph(ord(character)) for character in characters)


@cache
def get_built_in_font(*, is_bold: bool, is_italic: bool) -> Font:
    style_name = ("SemiBold" if is_bold else "") + ("Italic" if is_italic else "") or "Regular"
    return Font(_BUILT_IN_FONT_DIRECTORY / f"Inter-{style_name}.ttf")


@lru_cache(maxsize=20_000)
def select_font(grapheme: str, *, is_bold: bool, is_italic: bool) -> Font:
    """Return the font that shows `grapheme`. Raise `RenderError` if none does, so that no box is ever printed."""
    characters = "".join(
        character
        for character in _VARIATION_SELECTOR_PATTERN.sub("", grapheme)
        if unicodedata.category(character) not in _GLYPHLESS_CATEGORIES
    )
    if (built_in_font := get_built_in_font(is_bold=is_bold, is_italic=is_italic)).has_glyphs(characters):
        return built_in_font
    for font in _rank_host_fonts(is_bold=is_bold, is_italic=is_italic):
        if font.has_glyphs(characters):
            return font
    names = " + ".join(f"U+{ord(character):04X} {unicodedata.name(character, '')}".strip() for character in characters)
    raise RenderError(
        f"no installed font has the character {names}. Install one on every worker (Debian: fonts-noto-core, "
        "fonts-noto-cjk, fonts-noto-color-emoji), restart them, and replay"
    )


@cache
def _rank_host_fonts(*, is_bold: bool, is_italic: bool) -> list[Font]:
    weight = _BOLD_WEIGHT if is_bold else _REGULAR_WEIGHT

    def get_rank(font: Font) -> tuple[int, float, bool, str]:
        return (
            next(index for index, prefix in enumerate(_PREFERRED_FILE_PREFIXES) if font.path.name.startswith(prefix)),
            abs(font.shaper.get_style_value(hb.StyleTag.WEIGHT) - weight),
            font.is_italic != is_italic,
            font.name,
        )

    return sorted(_load_host_fonts(), key=get_rank)


@cache
def _load_host_fonts() -> list[Font]:
    fonts_by_name = {}
    for directory in _HOST_FONT_DIRECTORIES:
        for path in sorted(Path(os.path.expanduser(directory)).rglob("*")):  # noqa: PTH111 (tolerates having no home)
            if path.suffix.lower() in _FONT_SUFFIXES and not path.name.startswith(_PLACEHOLDER_FONT_PREFIX):
                with suppress(hb.HarfBuzzError):  # an unreadable file
                    if (font := Font(path)).is_embeddable:
                        fonts_by_name[font.name] = font
    return list(fonts_by_name.values())
