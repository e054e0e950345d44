"""The subset of CSS that a document honours. Style sheets are already inlined, so only attributes are read.

As in a browser, a property or a value that is not understood is ignored.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, cast

from msgspec import Struct, structs
from PIL import ImageColor

from reports.pdf import theme
from reports.pdf.elements import Alignment, Length, Rule
from reports.pdf.engine.shaping import TextStyle
from reports.pdf.markup.tree import Node
from reports.rendering.direction import TextDirection

type Declarations = Mapping[str, str]

POINTS_PER_PIXEL = 0.75

_MAX_FONT_SIZE = 72
_MAX_MARGIN = 200
_MIN_BOLD_WEIGHT = 600
_PAPER_COLOUR = "#ffffff"
_MIN_BRIGHTNESS_DIFFERENCE = 0.12
_POINTS_PER_UNIT = {"": POINTS_PER_PIXEL, "px": POINTS_PER_PIXEL, "pt": 1, "mm": 72 / 25.4, "cm": 72 / 2.54, "in": 72}
_LENGTH_PATTERN = re.compile(r"(\d{1,5}(?:\.\d+)?|\.\d+)(px|pt|mm|cm|in|em|rem|%|)")
_COLOUR_PATTERN = re.compile(r"#\w+|\w+\([^)]*\)|[a-z]+")
_RGBA_PATTERN = re.compile(r"rgba\(([^)]*),\s*([\d.]+)\s*\)")
_LINK_PATTERN = re.compile(r"(?:https?|mailto|tel):", re.IGNORECASE)
_BASELINE_SHIFTS = {"super": 0.35, "sub": -0.15}  # multiples of the font size
_ALIGNMENTS: dict[str, Alignment] = {name: name for name in ("start", "end", "left", "right", "center")}
_DIRECTIONS: dict[str, TextDirection | None] = {"ltr": "ltr", "rtl": "rtl", "auto": None}
_PROPERTIES_BY_ATTRIBUTE = {
    "align": "text-align",
    "valign": "vertical-align",
    "bgcolor": "background",
    "color": "color",
    "dir": "direction",
    "width": "width",
    "height": "height",
}
_DEFAULT_STYLES = {
    **dict.fromkeys(("b", "strong", "th", "dt"), "font-weight:bold"),
    **dict.fromkeys(("i", "em", "cite"), "font-style:italic"),
    **dict.fromkeys(("s", "strike", "del"), "text-decoration:line-through"),
    **dict.fromkeys(("u", "ins"), "text-decoration:underline"),
    **dict.fromkeys(("h3", "h4", "h5", "h6"), "font-weight:bold;font-size:11pt;margin:14pt 0 5pt"),
    **dict.fromkeys(("p", "ul", "ol", "dl", "blockquote", "hr"), "margin:0 0 9pt"),
    **dict.fromkeys(("head", "title", "style", "script", "template"), "display:none"),
    "h1": "font-weight:bold;font-size:18pt;margin:0 0 6pt",
    "h2": "font-weight:bold;font-size:12pt;margin:20pt 0 7pt",
    "li": "margin:0 0 2pt",
    "table": "margin:0 0 9pt",
    "pre": "white-space:pre;margin:0 0 9pt",
    "small": "font-size:85%",
    "sup": "font-size:75%;vertical-align:super",
    "sub": "font-size:75%;vertical-align:sub",
    "mark": "background:#fdefc8",
    "center": "text-align:center",
    "a": f"color:{theme.LINK_COLOUR}",
}


class InheritedStyle(Struct, frozen=True, kw_only=True):
    """What a node passes on to its children."""

    text: TextStyle
    direction: TextDirection | None
    alignment: Alignment = "start"
    keeps_line_breaks: bool = False
    is_heading: bool = False
    declared_colour: str = theme.TEXT_COLOUR  # `text` has another if this one is illegible on `background`
    background: str = _PAPER_COLOUR


def get_declarations(node: Node) -> Declarations:
    """Return the node's properties from its tag, then its attributes, then its `style`."""
    declarations = dict(_parse_declarations(_DEFAULT_STYLES.get(node.tag, "")))
    for name, value in node.attributes.items():
        if name in _PROPERTIES_BY_ATTRIBUTE:
            declarations[_PROPERTIES_BY_ATTRIBUTE[name]] = value.strip().lower()
    if "hidden" in node.attributes:
        declarations["display"] = "none"
    declarations |= _parse_declarations(node.attributes.get("style", ""))
    if declarations.get("visibility") in ("hidden", "collapse"):
        declarations["display"] = "none"
    if node.tag in ("html", "body"):  # the paper is neither filled nor framed
        return {name: value for name, value in declarations.items() if not name.startswith(("background", "border"))}
    return declarations


def inherit_style(parent: InheritedStyle, node: Node, declarations: Declarations, *, is_inline: bool) -> InheritedStyle:
    changes: dict[str, Any] = {}
    if size := parse_length(declarations.get("font-size", ""), parent.text.size):
        size_in_points = size.points + size.fraction * parent.text.size
        changes["size"] = min(max(size_in_points, theme.MIN_SIZE), _MAX_FONT_SIZE)
    if weight := declarations.get("font-weight"):
        changes["is_bold"] = weight.startswith("bold") or (weight.isdecimal() and float(weight) >= _MIN_BOLD_WEIGHT)
    if font_style := declarations.get("font-style"):
        changes["is_italic"] = font_style.startswith(("italic", "oblique"))
    if decoration := declarations.get("text-decoration"):
        changes["is_underlined"] = parent.text.is_underlined or "underline" in decoration
        changes["is_struck"] = parent.text.is_struck or "line-through" in decoration
    if shift := _BASELINE_SHIFTS.get(declarations.get("vertical-align", "")):
        changes["baseline_shift"] = shift * parent.text.size
    declared_colour = parse_colour(declarations.get("color", "")) or parent.declared_colour
    own_background = parse_colour(declarations.get("background", ""))
    background = own_background or parent.background
    if (colour := _select_legible_colour(declared_colour, background)) != parent.text.colour:
        changes["colour"] = colour
    if is_inline and own_background:
        changes["background"] = own_background
    if node.tag == "a" and _LINK_PATTERN.match(url := node.attributes.get("href", "").strip()):
        changes["link_url"] = url
    return InheritedStyle(
        text=structs.replace(parent.text, **changes) if changes else parent.text,
        direction=_DIRECTIONS.get(declarations.get("direction", ""), parent.direction),
        alignment=get_alignment(declarations, parent.alignment),
        keeps_line_breaks=parent.keeps_line_breaks or declarations.get("white-space", "").startswith("pre"),
        is_heading=parent.is_heading or re.fullmatch("h[1-6]", node.tag) is not None,
        declared_colour=declared_colour,
        background=background,
    )


@lru_cache(maxsize=256)
def _select_legible_colour(colour: str, background: str) -> str:
    """Return `colour`, unless it was meant for a background that is not drawn, such as a gradient or an image."""
    brightness, background_brightness = (
        cast("int", ImageColor.getcolor(item, "L")) / 255 for item in (colour, background)
    )
    if abs(brightness - background_brightness) >= _MIN_BRIGHTNESS_DIFFERENCE:
        return colour
    return theme.TEXT_COLOUR if background_brightness > 0.5 else _PAPER_COLOUR


def get_alignment(declarations: Declarations, default: Alignment) -> Alignment:
    return _ALIGNMENTS.get(declarations.get("text-align", ""), default)


def get_margin(declarations: Declarations, side: str, font_size: float) -> float:
    length = parse_length(declarations.get(f"margin-{side}", ""), font_size)
    return min(length.points, _MAX_MARGIN) if length else 0


def get_border(declarations: Declarations, side: str) -> Rule | None:
    return _parse_border(declarations.get(f"border-{side}") or declarations.get("border", ""))


@lru_cache(maxsize=256)
def _parse_border(border: str) -> Rule | None:
    if not re.search("solid|double|dashed|dotted", border):
        return None
    thickness = next(filter(None, map(parse_length, border.split())), Length(POINTS_PER_PIXEL)).points
    return Rule(parse_colour(border) or theme.TEXT_COLOUR, min(thickness, 4)) if thickness else None


def has_page_break(declarations: Declarations, position: str) -> bool:
    """Return whether a page break is asked for at `position`, which is `before` or `after`."""
    return declarations.get(f"break-{position}") == "page" or declarations.get(f"page-break-{position}") == "always"


def parse_length(text: str, font_size: float = theme.BODY_SIZE) -> Length | None:
    if not (match := _LENGTH_PATTERN.fullmatch(text)):
        return None
    number, unit = float(match[1]), match[2]
    if unit == "%":
        return Length(fraction=number / 100)
    return Length(number * (_POINTS_PER_UNIT | {"em": font_size, "rem": theme.BODY_SIZE})[unit])


@lru_cache(maxsize=256)
def parse_colour(text: str) -> str | None:
    """Return the first colour in a property's value, as it looks on the paper. A transparent one is None."""
    for candidate in _COLOUR_PATTERN.findall(text):
        rgba_match = _RGBA_PATTERN.fullmatch(candidate)  # Pillow reads its opacity as a byte, not as a fraction
        try:
            red, green, blue, *alpha = ImageColor.getrgb(f"rgb({rgba_match[1]})" if rgba_match else candidate)
            opacity = min(float(rgba_match[2]), 1) if rgba_match else alpha[0] / 255 if alpha else 1
            channels = bytes(round(255 + (channel - 255) * opacity) for channel in (red, green, blue))
        except ValueError:
            continue
        return f"#{channels.hex()}" if opacity else None
    return None


@lru_cache(maxsize=256)
def _parse_declarations(style: str) -> dict[str, str]:
    declarations: dict[str, str] = {}
    for declaration in style.lower().replace("!important", "").split(";"):
        name, _, value = map(str.strip, declaration.partition(":"))
        if name == "margin" and (values := value.split()):
            declarations |= {"margin-top": values[0], "margin-bottom": values[2] if len(values) > 2 else values[0]}
        elif value:
            declarations[name.removesuffix("-line").replace("background-color", "background")] = value
    return declarations
