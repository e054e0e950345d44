"""Embedding of the used glyphs of a font. A glyph's code in the PDF is its id in the font (ISO 32000, 9.7)."""

from collections.abc import Mapping
from functools import lru_cache
from hashlib import sha256
from itertools import batched, groupby

import uharfbuzz as hb
from msgspec import Struct

from reports.pdf.engine.canvas import Glyph
from reports.pdf.engine.fonts import Font
from reports.pdf.engine.objects import ObjectTable, format_compressed_stream

_ASCII_CODE_POINTS = range(0x20, 0x7F)
_UNUSED_TABLES = (b"GSUB", b"GPOS", b"GDEF", b"BASE", b"STAT", b"VORG", b"vhea", b"vmtx")
_SUBSET_FLAGS = (
    hb.SubsetFlags.RETAIN_GIDS
    | hb.SubsetFlags.CFF_IDENTITY_CHARSET
    | hb.SubsetFlags.NO_HINTING
    | hb.SubsetFlags.NO_LAYOUT_CLOSURE
    | hb.SubsetFlags.DESUBROUTINIZE
)
_MAX_CMAP_SECTION_LENGTH = 100


class _FontSubset(Struct, frozen=True, kw_only=True):
    name: str
    is_cff: bool
    program_stream: bytes
    unicode_map_stream: bytes
    widths: str
    metrics: str


def embed_font(objects: ObjectTable, font: Font, glyphs: list[Glyph]) -> str:
    """Add `font`, reduced to `glyphs`, and return its reference."""
    if font.is_built_in:  # it always gets all of ASCII, so that most documents share a cached subset
        glyphs = [glyph for glyph in glyphs if not (len(glyph.text) == 1 and _is_ascii_glyph(glyph))]
    subset = _build_subset(font, frozenset(glyphs))
    file_key, subtype = ("FontFile3", "CIDFontType0") if subset.is_cff else ("FontFile2", "CIDFontType2")
    descriptor = objects.add_object(
        f"<</Type/FontDescriptor/FontName/{subset.name}{subset.metrics}"
        f"/{file_key} {objects.add_object(subset.program_stream)}>>"
    )
    descendant = objects.add_object(
        f"<</Type/Font/Subtype/{subtype}/BaseFont/{subset.name}/FontDescriptor {descriptor}/W[{subset.widths}]"
        "/CIDSystemInfo<</Registry(Adobe)/Ordering(Identity)/Supplement 0>>"
        f"{'' if subset.is_cff else '/CIDToGIDMap/Identity'}>>"
    )
    return objects.add_object(
        f"<</Type/Font/Subtype/Type0/BaseFont/{subset.name}/Encoding/Identity-H/DescendantFonts[{descendant}]"
        f"/ToUnicode {objects.add_object(subset.unicode_map_stream)}>>"
    )


def _is_ascii_glyph(glyph: Glyph) -> bool:
    return glyph.text.isascii() and glyph.font.shaper.get_nominal_glyph(ord(glyph.text)) == glyph.glyph_id


@lru_cache(maxsize=64)
def _build_subset(font: Font, glyphs: frozenset[Glyph]) -> _FontSubset:
    # Of several texts for one glyph, the last wins: the shortest that is not empty, or else the ASCII character.
    ranked_glyphs = sorted(glyphs, key=lambda glyph: (bool(glyph.text), -len(glyph.text), glyph.text))
    texts_by_id = {glyph.glyph_id: glyph.text for glyph in ranked_glyphs}
    if font.is_built_in:
        texts_by_id |= {font.shaper.get_nominal_glyph(code): chr(code) for code in _ASCII_CODE_POINTS}
    texts_by_id = dict(sorted(texts_by_id.items()))

    subset_input = hb.SubsetInput()
    subset_input.flags = _SUBSET_FLAGS
    subset_input.glyph_set.update(hb.Set(texts_by_id))
    subset_input.drop_table_tag_set.update(hb.Set(map(int.from_bytes, _UNUSED_TABLES)))
    if font.face.has_var_data:
        subset_input.pin_all_axes_to_default(font.face)
    face = hb.subset(font.face, subset_input)
    if is_cff := "CFF " in face.table_tags:
        program_stream = format_compressed_stream(face.reference_table("CFF ").data, "/Subtype/CIDFontType0C")
    else:
        program_stream = format_compressed_stream(face.blob.data, f"/Length1 {len(face.blob.data)}")

    scale, extents = 1000 / font.units_per_em, font.shaper.get_font_extents("ltr")
    ascent, descent = round(extents.ascender * scale), round(extents.descender * scale)
    subset_tag = "".join(chr(ord("A") + byte % 26) for byte in sha256(program_stream).digest()[:6])
    return _FontSubset(
        name=f"{subset_tag}+{font.name}",
        is_cff=is_cff,
        program_stream=program_stream,
        unicode_map_stream=format_compressed_stream(_format_unicode_map(texts_by_id).encode()),
        widths=_format_widths({code: font.shaper.get_glyph_h_advance(code) * scale for code in texts_by_id}),
        metrics=(
            f"/Flags 4/FontBBox[-1000 {descent} 3000 {ascent}]/ItalicAngle {-10 if font.is_italic else 0}"
            f"/Ascent {ascent}/Descent {descent}/CapHeight 720/StemV 80"
        ),
    )


def _format_widths(widths_by_id: Mapping[int, float]) -> str:
    """Return the items of a `/W` array. Consecutive ids share one, which makes it quick to parse for encryption."""
    groups = groupby(enumerate(widths_by_id), key=lambda item: item[1] - item[0])
    id_sequences = ([code for _, code in group] for _, group in groups)
    return "".join(
        f"{codes[0]}[{' '.join(f'{round(widths_by_id[code], 1):g}' for code in codes)}]" for codes in id_sequences
    )


def _format_unicode_map(texts_by_id: Mapping[int, str]) -> str:
    """Return the CMap with which a viewer searches and copies the text."""
    entries = (f"<{code:04x}> <{text.encode('utf-16-be').hex()}>" for code, text in texts_by_id.items() if text)
    sections = (
        f"{len(batch)} beginbfchar\n{'\n'.join(batch)}\nendbfchar\n"
        for batch in batched(entries, _MAX_CMAP_SECTION_LENGTH, strict=False)
    )
    return (
        "/CIDInit /ProcSet findresource begin\n12 dict begin\nbegincmap\n"
        "/CIDSystemInfo <</Registry (Adobe) /Ordering (UCS) /Supplement 0>> def\n"
        "/CMapName /Adobe-Identity-UCS def\n/CMapType 2 def\n"
        f"1 begincodespacerange\n<0000> <ffff>\nendcodespacerange\n{''.join(sections)}"
        "endcmap\nCMapName currentdict /CMap defineresource pop\nend\nend\n"
    )
