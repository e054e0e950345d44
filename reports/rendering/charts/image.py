"""Drawing of a plot as a PNG, because Gmail and Outlook show no SVG.

The image is transparent, to suit dark mode, and has no text, so that it needs no fonts. It has a small palette and no
antialiasing, which makes it quick to encode; the mail client smooths it by showing it at half its size.
"""

import io
import zlib
from functools import lru_cache

from PIL import Image, ImageColor, ImageDraw

from reports.rendering.charts.drawing import Dot, Point, Polygon, Polyline, Shape
from reports.rendering.charts.layout import IMAGE_MARGIN, PLOT_HEIGHT, PLOT_WIDTH

_PIXEL_RATIO = 2
_TRANSPARENT = "#00000000"


@lru_cache(maxsize=16)  # a chart of shared rows is the same in all of a run's mails
def draw_png(shapes: tuple[Shape, ...]) -> bytes:
    """Return an image of the plot area, with a margin above and below it."""
    colours = list(dict.fromkeys([_TRANSPARENT, *(shape.colour for shape in shapes)]))
    image = Image.new("P", (PLOT_WIDTH * _PIXEL_RATIO, (PLOT_HEIGHT + 2 * IMAGE_MARGIN) * _PIXEL_RATIO))
    canvas = ImageDraw.Draw(image)
    for shape in shapes:
        _draw_shape(canvas, shape, palette_index=colours.index(shape.colour))
    image.putpalette([channel for colour in colours for channel in ImageColor.getcolor(colour, "RGBA")], "RGBA")  # type: ignore[union-attr]
    buffer = io.BytesIO()
    image.save(buffer, "png", compress_type=zlib.Z_RLE)
    return buffer.getvalue()


def _draw_shape(canvas: ImageDraw.ImageDraw, shape: Shape, *, palette_index: int) -> None:
    match shape:
        case Polygon():
            canvas.polygon(list(map(_to_pixel, shape.points)), palette_index)
        case Polyline():
            pixels, width = list(map(_to_pixel, shape.points)), round(shape.width * _PIXEL_RATIO)
            canvas.line(pixels, palette_index, width)
            # Round joints, several times faster than Pillow's own. A straight continuation needs none.
            for before, pixel, after in zip(pixels, pixels[1:], pixels[2:], strict=False):
                if not before[1] == pixel[1] == after[1]:
                    canvas.circle(pixel, (width - 1) / 2, palette_index)
        case Dot():
            canvas.circle(_to_pixel(shape.centre), shape.radius * _PIXEL_RATIO, palette_index)


def _to_pixel(point: Point) -> tuple[int, int]:
    x, y = point
    return round(x * PLOT_WIDTH * _PIXEL_RATIO), round((IMAGE_MARGIN + y * PLOT_HEIGHT) * _PIXEL_RATIO)
