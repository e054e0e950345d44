"""Conversion of PNG, JPEG and GIF files to the image data of a PDF."""

import io
import zlib
from functools import lru_cache
from hashlib import sha256

from msgspec import Struct
from PIL import ExifTags, Image, ImageOps

from core.errors import RenderError

_MAX_SIDE_PIXELS = 2400  # 300 dpi across a page


class RasterImage(Struct, frozen=True, gc=False, kw_only=True):
    name: str  # unique to the content
    width: int
    height: int
    filter_name: str
    rgb_data: bytes
    alpha_data: bytes | None = None  # always compressed with Flate


@lru_cache(maxsize=256)
def load_image(content: bytes) -> RasterImage:
    """Return the image in the file `content`. Raise `RenderError` if it is invalid."""
    name = f"Image{sha256(content).hexdigest()[:16]}"
    try:
        with Image.open(io.BytesIO(content), formats=("png", "jpeg", "gif")) as image:
            if (
                image.format == "JPEG"
                and image.mode == "RGB"
                and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
            ):
                width, height = image.size
                return RasterImage(name=name, width=width, height=height, filter_name="DCTDecode", rgb_data=content)
            rgba_image = ImageOps.exif_transpose(image).convert("RGBA")
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise RenderError("an image is not a valid PNG, JPEG or GIF file") from error
    rgba_image.thumbnail((_MAX_SIDE_PIXELS, _MAX_SIDE_PIXELS))
    return RasterImage(
        name=name,
        width=rgba_image.width,
        height=rgba_image.height,
        filter_name="FlateDecode",
        rgb_data=zlib.compress(rgba_image.convert("RGB").tobytes()),
        alpha_data=zlib.compress(rgba_image.getchannel("A").tobytes()) if image.has_transparency_data else None,
    )
