"""Assembly of drawn pages into a PDF file. Equal pages and metadata give equal bytes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from operator import attrgetter
from urllib.parse import quote

from msgspec import Struct

from reports.pdf.engine.canvas import Box, Glyph, Link, Opacity, Resource
from reports.pdf.engine.font_embedding import embed_font
from reports.pdf.engine.fonts import Font
from reports.pdf.engine.images import RasterImage
from reports.pdf.engine.objects import (
    ObjectTable,
    format_compressed_stream,
    format_stream,
    format_text_string,
    serialize_file,
)
from reports.rendering.direction import TextDirection

_URL_DELIMITERS = "%:/?#[]@!$&'()*+,;="
_get_name = attrgetter("name")


class Metadata(Struct, frozen=True, kw_only=True):
    title: str
    author: str
    language: str
    direction: TextDirection
    created_at: datetime


def build_pdf(pages: Sequence[Box], metadata: Metadata) -> bytes:
    objects = ObjectTable()
    page_tree = objects.add_object("null")
    resources = _add_resources(objects, frozenset().union(*(page.resources for page in pages)))
    page_references = [_add_page(objects, page, f"/Parent {page_tree}/Resources {resources}") for page in pages]
    objects.replace_object(page_tree, f"<</Type/Pages/Count {len(pages)}/Kids[{' '.join(page_references)}]>>")
    catalog = objects.add_object(
        f"<</Type/Catalog/Pages {page_tree}/Lang{format_text_string(metadata.language)}"
        f"/ViewerPreferences<</DisplayDocTitle true/Direction/{'R2L' if metadata.direction == 'rtl' else 'L2R'}>>>>"
    )
    information = objects.add_object(
        f"<</Title{format_text_string(metadata.title)}/Author{format_text_string(metadata.author)}"
        f"/CreationDate(D:{metadata.created_at.astimezone(UTC):%Y%m%d%H%M%S}Z)>>"
    )
    return serialize_file(objects.bodies, f"/Root {catalog}/Info {information}")


def _add_page(objects: ObjectTable, page: Box, entries: str) -> str:
    # The origin of a PDF page is its bottom left corner, and that of a box is its top left one.
    content = objects.add_object(format_compressed_stream(f"1 0 0 -1 0 {page.height} cm {page.operators}".encode()))
    if page.links:
        entries += f"/Annots[{' '.join(objects.add_object(_format_link(link, page.height)) for link in page.links)}]"
    return objects.add_object(f"<</Type/Page/MediaBox[0 0 {page.width} {page.height}]/Contents {content}{entries}>>")


def _format_link(link: Link, page_height: float) -> str:
    top, url = page_height - link.y, quote(link.url, safe=_URL_DELIMITERS, errors="replace")
    rectangle = f"{link.x:.2f} {top - link.height:.2f} {link.x + link.width:.2f} {top:.2f}"
    return f"<</Type/Annot/Subtype/Link/Rect[{rectangle}]/Border[0 0 0]/A<</S/URI/URI<{url.encode().hex()}>>>>>"


def _add_resources(objects: ObjectTable, resources: Iterable[Resource]) -> str:
    glyphs_by_font: defaultdict[Font, list[Glyph]] = defaultdict(list)
    images, opacities = [], []
    for resource in resources:
        match resource:
            case Glyph():
                glyphs_by_font[resource.font].append(resource)
            case RasterImage():
                images.append(resource)
            case Opacity():
                opacities.append(resource)
    font_entries = "".join(
        f"/{font.name} {embed_font(objects, font, glyphs_by_font[font])}"
        for font in sorted(glyphs_by_font, key=_get_name)
    )
    image_entries = "".join(f"/{image.name} {_add_image(objects, image)}" for image in sorted(images, key=_get_name))
    opacity_entries = "".join(
        f"/{opacity.name}<</ca {opacity.alpha / 255:.3f}/CA {opacity.alpha / 255:.3f}>>"
        for opacity in sorted(opacities, key=_get_name)
    )
    return objects.add_object(f"<</Font<<{font_entries}>>/XObject<<{image_entries}>>/ExtGState<<{opacity_entries}>>>>")


def _add_image(objects: ObjectTable, image: RasterImage) -> str:
    entries = f"/Type/XObject/Subtype/Image/Width {image.width}/Height {image.height}/BitsPerComponent 8"
    if image.alpha_data:
        mask = format_stream(image.alpha_data, f"{entries}/ColorSpace/DeviceGray/Filter/FlateDecode")
        entries += f"/SMask {objects.add_object(mask)}"
    return objects.add_object(
        format_stream(image.rgb_data, f"{entries}/ColorSpace/DeviceRGB/Filter/{image.filter_name}")
    )
