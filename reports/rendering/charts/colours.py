"""The colours of charts. One image serves a light and a dark background, so each colour is visible on both."""

import colorsys
from functools import lru_cache

GRIDLINE_COLOUR = "#8a919e48"
MUTED_COLOUR = "#98a0ad"  # of the zero line and of negative bars
MAX_SERIES_COUNT = 8

_SERIES_COLOURS = ("#3b6fe0", "#e08a1e", "#1a9e8f", "#d1495b", "#8e6bd6", "#7fa32b", "#d86fb5", "#9a7b5f")
_MIN_LIGHTNESS, _MAX_LIGHTNESS = 0.3, 0.65


@lru_cache(maxsize=256)
def list_series_colours(accent_colour: str) -> tuple[str, ...]:
    """Return `MAX_SERIES_COUNT` colours. The first is the tenant's, and replaces the standard one nearest in hue."""
    hue, lightness, saturation = _to_hls(accent_colour)
    if not _MIN_LIGHTNESS <= lightness <= _MAX_LIGHTNESS:
        channels = colorsys.hls_to_rgb(hue, min(max(lightness, _MIN_LIGHTNESS + 0.15), _MAX_LIGHTNESS), saturation)
        accent_colour = "#" + bytes(round(255 * channel) for channel in channels).hex()
    nearest_colour = min(_SERIES_COLOURS, key=lambda colour: abs((_to_hls(colour)[0] - hue + 0.5) % 1 - 0.5))
    return accent_colour, *(colour for colour in _SERIES_COLOURS if colour != nearest_colour)


def set_opacity(colour: str, opacity: float) -> str:
    return f"{colour}{round(255 * opacity):02x}"


def remove_opacity(colour: str) -> str:
    return colour[: len("#rrggbb")]


def _to_hls(colour: str) -> tuple[float, float, float]:
    return colorsys.rgb_to_hls(*(channel / 255 for channel in bytes.fromhex(colour.removeprefix("#"))))
