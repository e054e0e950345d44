"""The values of `paper` in `report.toml`. Editions store them."""

DEFAULT_PAPER = "a4"
_LANDSCAPE_SUFFIX = "-landscape"
_PORTRAIT_SIZES = {
    "a3": (841.89, 1190.55),
    "a4": (595.28, 841.89),
    "a5": (419.53, 595.28),
    "letter": (612.0, 792.0),
    "legal": (612.0, 1008.0),
}
# The width and the height in points.
PAPER_SIZES = _PORTRAIT_SIZES | {
    name + _LANDSCAPE_SUFFIX: (height, width) for name, (width, height) in _PORTRAIT_SIZES.items()
}
