"""Drawing with PDF operators. Lengths are in points, x runs to the right, and y runs down from the top edge."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

from msgspec import Struct

from reports.pdf.engine.fonts import Font
from reports.pdf.engine.images import RasterImage

type Point = tuple[float, float]

_BEZIER_CIRCLE_FACTOR = 0.4477  # a control point's distance from the corner, as a fraction of the radius
_OPAQUE_COLOUR_LENGTH = len("#rrggbb")


class Glyph(Struct, frozen=True, gc=False):
    font: Font
    glyph_id: int
    text: str  # what copying the glyph yields


class Opacity(Struct, frozen=True, gc=False):
    alpha: int  # from 0 to 255

    @property
    def name(self) -> str:
        return f"Alpha{self.alpha}"


type Resource = Glyph | Opacity | RasterImage


class Link(Struct, frozen=True, gc=False):
    url: str
    x: float
    y: float
    width: float
    height: float


class Box(Struct, frozen=True, gc=False):
    """A finished drawing whose origin is its top left corner. It can be placed any number of times, in any document."""

    width: float
    height: float
    operators: str = ""
    resources: frozenset[Resource] = frozenset()  # what the file must contain for `operators`
    links: Sequence[Link] = ()


class Canvas:
    """Collects drawing operations into a `Box`. A colour is `#rrggbb` or `#rrggbbaa`."""

    __slots__ = ("_links", "_operators", "_resources")

    def __init__(self, background: Box | None = None) -> None:
        self._operators = [background.operators] if background else []
        self._resources = set(background.resources if background else ())
        self._links = list(background.links if background else ())

    def build_box(self, width: float, height: float) -> Box:
        return Box(width, height, "\n".join(self._operators), frozenset(self._resources), self._links)

    def place_box(self, box: Box, x: float, y: float) -> None:
        self._operators.append(f"q {_format_translation(x, y)} {box.operators} Q")
        self._resources |= box.resources
        if box.links:
            self._links += (Link(link.url, link.x + x, link.y + y, link.width, link.height) for link in box.links)

    def add_link(self, link: Link) -> None:
        self._links.append(link)

    def draw_image(self, image: RasterImage, x: float, y: float, width: float, height: float) -> None:
        self._operators.append(f"q {width:.2f} 0 0 {-height:.2f} {x:.2f} {y + height:.2f} cm /{image.name} Do Q")
        self._resources.add(image)

    def fill_rectangle(self, x: float, y: float, width: float, height: float, colour: str, radius: float = 0) -> None:
        if not (radius := min(radius, width / 2, height / 2)):
            self._paint_path(f"{x:.2f} {y:.2f} {width:.2f} {height:.2f} re f", colour, "rg")
            return
        right, bottom, inset = x + width, y + height, radius * _BEZIER_CIRCLE_FACTOR
        corners = (  # each has its start, two control points, and its end
            (right - radius, y, right - inset, y, right, y + inset, right, y + radius),
            (right, bottom - radius, right, bottom - inset, right - inset, bottom, right - radius, bottom),
            (x + radius, bottom, x + inset, bottom, x, bottom - inset, x, bottom - radius),
            (x, y + radius, x, y + inset, x + inset, y, x + radius, y),
        )
        path = "".join("{:.2f} {:.2f} l {:.2f} {:.2f} {:.2f} {:.2f} {:.2f} {:.2f} c ".format(*c) for c in corners)
        self._paint_path(f"{x + radius:.2f} {y:.2f} m {path}f", colour, "rg")

    def fill_polygon(self, points: Iterable[Point], colour: str) -> None:
        self._paint_path(f"{_format_path(points)} f", colour, "rg")

    def stroke_polyline(self, points: Iterable[Point], colour: str, width: float) -> None:
        self._paint_path(f"{width:.2f} w 1 j 1 J {_format_path(points)} S", colour, "RG")

    def _paint_path(self, path: str, colour: str, colour_operator: str) -> None:
        opacity_operator = ""
        if len(colour) > _OPAQUE_COLOUR_LENGTH:
            self._resources.add(opacity := Opacity(int(colour[_OPAQUE_COLOUR_LENGTH:], 16)))
            opacity_operator = f"/{opacity.name} gs "
        self._operators.append(f"q {opacity_operator}{format_colour(colour)} {colour_operator} {path} Q")


@lru_cache(maxsize=256)
def format_colour(colour: str) -> str:
    """Return the operands of a colour operator, without the opacity."""
    return " ".join(f"{channel / 255:.3g}" for channel in bytes.fromhex(colour[1:_OPAQUE_COLOUR_LENGTH]))


@lru_cache(maxsize=4096)  # the cells of a table's column have few distinct offsets within their rows
def _format_translation(x: float, y: float) -> str:
    """Omit the sign of a zero: 0.0 and -0.0 share a cache entry, so the result must not depend on it."""
    return f"1 0 0 1 {x:z.2f} {y:z.2f} cm"


def _format_path(points: Iterable[Point]) -> str:
    return " ".join(f"{x:.2f} {y:.2f} {'l' if index else 'm'}" for index, (x, y) in enumerate(points))
