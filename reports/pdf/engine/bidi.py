"""The Unicode bidirectional algorithm (UAX #9): embedding levels, and the visual order of a line's runs."""

import re
from collections.abc import Sequence
from itertools import accumulate, groupby
from operator import itemgetter

from bidi import get_display

from core.errors import RenderError
from reports.rendering.direction import RIGHT_TO_LEFT_PATTERN, TextDirection

_LEVEL_PATTERN = re.compile(r"Level\(\s*(\d+)")
_BASE_DIRECTIONS = {"ltr": "L", "rtl": "R", None: None}


def resolve_levels(text: str, direction: TextDirection | None) -> Sequence[int]:
    """Return the embedding level of each character of a paragraph. An odd level runs from right to left.

    If `direction` is None, the first strong character decides it.
    """
    if not text or (direction != "rtl" and not RIGHT_TO_LEFT_PATTERN.search(text)):
        return bytes(len(text))
    # With `debug`, python-bidi returns the levels, one for each UTF-8 byte. The list follows its copy of `text`.
    debug_output = get_display(text, base_dir=_BASE_DIRECTIONS[direction], debug=True)
    levels_by_byte = _LEVEL_PATTERN.findall(debug_output.rpartition(" levels: [")[2].partition("]")[0])
    *byte_offsets, byte_count = accumulate((len(character.encode()) for character in text), initial=0)
    if len(levels_by_byte) != byte_count:  # a new format must not silently reorder digits
        raise RenderError(
            f"python-bidi returned {len(levels_by_byte)} levels for {byte_count} bytes of text. "
            "Install the version that reportfan[pdf] requires"
        )
    return [int(levels_by_byte[offset]) for offset in byte_offsets]


def reorder_runs[Run](runs: Sequence[tuple[int, Run]]) -> list[Run]:
    """Return `runs`, which are pairs of a level and a run in logical order, from left to right (rule L2)."""
    for threshold in range(max((level for level, _ in runs), default=0), 0, -1):
        groups = groupby([(level >= threshold, (level, run)) for level, run in runs], key=itemgetter(0))
        runs = [run for is_reversed, group in groups for _, run in (reversed(list(group)) if is_reversed else group)]
    return [run for _, run in runs]
