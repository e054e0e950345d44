"""Files that are frozen with the templates but are not templates: the logo, images, and the inputs of a `report.typ`.

A template set holds only text, so it stores an asset in Base64, under the asset's name plus `ASSET_SUFFIX`.
"""

import io
import posixpath
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from hashlib import sha256
from pathlib import Path

from pybase64 import b64decode, b64encode_as_string

from config.branding import IMAGE_SUFFIXES, is_logo_url
from core.errors import ProjectError
from reports.models.mail import Attachment

ASSET_SUFFIX = ".base64"
LOGO_ASSET_NAME = "/logo"  # no project file has this name, because theirs are relative

_MAX_ASSET_BYTES = 2_000_000
_MAX_IMAGE_PIXEL_COUNT = 16_000_000
_IMAGE_FORMATS_BY_SIGNATURE = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif"}
_TYPST_SUFFIX = ".typ"
_TYPST_IMAGE_SUFFIXES = (*IMAGE_SUFFIXES, ".svg", ".webp")
# A quoted path, up to its end or to the first Jinja expression in it.
_QUOTED_PATH_PATTERN = re.compile(r"""["']([^"'{}<>\n\0]+)(?=["'{])""")


def read_logo(project_root: Path, logo: str | None) -> Attachment | None:
    """Return the file that the `logo` setting names, or None if it is unset or a URL. Raise `ProjectError`."""
    if not logo or is_logo_url(logo):
        return None
    path = project_root / logo
    try:
        status = path.stat()
    except OSError as error:
        raise ProjectError(f"The logo {path} cannot be read: {error.strerror}.") from error
    return _read_image_cached(path, status.st_mtime_ns, status.st_size)


def find_frozen_logo(template_files: Mapping[str, str]) -> Attachment | None:
    encoded_logo = template_files.get(LOGO_ASSET_NAME + ASSET_SUFFIX)
    return _decode_image(encoded_logo) if encoded_logo else None


def decode_images(template_files: Mapping[str, str]) -> dict[str, Attachment]:
    """Return the images among the assets by their names, without the logo."""
    return {
        name.removesuffix(ASSET_SUFFIX): _decode_image(encoded_image)
        for name, encoded_image in template_files.items()
        if name.endswith(ASSET_SUFFIX) and name.removesuffix(ASSET_SUFFIX).lower().endswith(IMAGE_SUFFIXES)
    }


def decode_files(template_files: Mapping[str, str]) -> dict[str, bytes]:
    """Return the content of every Typst template and asset by its name, without the logo."""
    return {
        name.removesuffix(ASSET_SUFFIX): b64decode(text) if name.endswith(ASSET_SUFFIX) else text.encode()
        for name, text in template_files.items()
        if name.endswith((_TYPST_SUFFIX, ASSET_SUFFIX)) and name != LOGO_ASSET_NAME + ASSET_SUFFIX
    }


def load_referenced_assets(template_files: Mapping[str, str], directories: Sequence[Path]) -> dict[str, str]:
    """Return the files of `directories` that a template names in quotes, as entries of a template set.

    HTML can name only images. A name that ends in a slash, as in `"flags/{{ country }}.png"`, selects all images of
    that directory. Files that nothing names are left out, because they may be lists of subscribers. A later directory
    overrides an earlier one. Raise `ProjectError` if a file is unreadable, too large, or not the image it claims to be.
    """
    assets: dict[str, str] = {}
    pending_sources = [item for item in template_files.items() if item[0].endswith((".html", _TYPST_SUFFIX))]
    for template_name, source in pending_sources:  # the list grows with each Typst file that is found
        for name, path in _resolve_references(template_name, source, directories).items():
            if name + ASSET_SUFFIX in assets or (name.endswith(_TYPST_SUFFIX) and name in template_files):
                continue
            assets[name + ASSET_SUFFIX] = b64encode_as_string(content := _read_asset(path))
            if name.endswith(_TYPST_SUFFIX):
                pending_sources.append((name, content.decode(errors="replace")))
    return assets


def _resolve_references(template_name: str, source: str, directories: Sequence[Path]) -> dict[str, Path]:
    """Return the path of each file that `source` names, by its name relative to its directory."""
    is_typst = template_name.endswith(_TYPST_SUFFIX)
    base_name = posixpath.dirname(template_name) if is_typst else ""
    image_suffixes = _TYPST_IMAGE_SUFFIXES if is_typst else IMAGE_SUFFIXES
    names = [
        posixpath.normpath(posixpath.join(base_name, reference)).lstrip("/")
        for reference in _QUOTED_PATH_PATTERN.findall(source)
        if is_typst or reference.lower().endswith((*image_suffixes, "/"))
    ]
    return {
        path.relative_to(directory).as_posix(): path
        for directory in directories
        for name in names
        for path in _find_paths(directory, name, image_suffixes)
    }


def _find_paths(directory: Path, name: str, image_suffixes: tuple[str, ...]) -> list[Path]:
    """Return the file `name`, or the images in the subdirectory `name`. Hidden and parent directories have none."""
    if not name or name.startswith(".") or "/." in name:
        return []
    path = directory / name
    if path.is_dir():
        return [child for child in sorted(path.iterdir()) if child.suffix.lower() in image_suffixes]
    return [path] if path.is_file() else []


def _read_asset(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_ASSET_BYTES + 1)
    except OSError as error:
        raise ProjectError(f"{path}: {error.strerror}.") from error
    if len(content) > _MAX_ASSET_BYTES:
        raise ProjectError(f"{path} is larger than {_MAX_ASSET_BYTES:,} bytes, the limit for a file that a mail uses.")
    if path.suffix.lower() in IMAGE_SUFFIXES:
        _validate_image(path, content)
    return content


def _validate_image(path: Path, content: bytes) -> None:
    from PIL import Image  # imported lazily, so that only a project with an image loads Pillow

    try:
        with Image.open(io.BytesIO(content), formats=list(_IMAGE_FORMATS_BY_SIGNATURE.values())) as image:
            if image.width * image.height > _MAX_IMAGE_PIXEL_COUNT:
                raise ProjectError(f"{path} has more than {_MAX_IMAGE_PIXEL_COUNT:,} pixels. Scale it down.")
            image.load()
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ProjectError(f"{path} is not a valid PNG, JPEG or GIF image.") from error


@lru_cache(maxsize=256)
def _read_image_cached(path: Path, _modified_at_ns: int, _size: int) -> Attachment:
    return _build_image(_read_asset(path))


@lru_cache(maxsize=64)
def _decode_image(encoded_image: str) -> Attachment:
    return _build_image(b64decode(encoded_image))


def _build_image(content: bytes) -> Attachment:
    """Return a validated image with a name that is unique to `content`, and can serve as a Content-ID."""
    image_format = next(name for prefix, name in _IMAGE_FORMATS_BY_SIGNATURE.items() if content.startswith(prefix))
    name = f"image-{sha256(content).hexdigest()[:16]}@report.{image_format}"
    return Attachment(name=name, media_type=f"image/{image_format}", content=content)
