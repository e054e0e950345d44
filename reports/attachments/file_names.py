"""File names that are valid, and distinct from each other, on every common file system."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import count

from pathvalidate import FileNameSanitizer

_MAX_STEM_BYTES = 180  # leaves space for a counter and an extension within the usual limit of 255
_DEFAULT_STEM = "report"
_REPLACEMENT = "-"
_STRIPPED_CHARACTERS = " .-"
# pathvalidate accepts these: C1 controls, the bidirectional controls that can disguise an extension, and surrogates.
_UNSAFE_UNICODE_PATTERN = re.compile(r"[\x80-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_sanitizer = FileNameSanitizer(max_len=_MAX_STEM_BYTES, fs_encoding="utf-8", platform="universal")


@lru_cache(maxsize=256)  # most names are the same in all of a run's mails
def sanitize_file_name(text: str) -> str:
    """Return a non-empty name that every file system accepts, and that cannot escape its directory."""
    text = text.replace("\N{LEFT-TO-RIGHT MARK}", "")  # `_()` adds it, and nobody could type the name
    name = str(_sanitizer.sanitize(_UNSAFE_UNICODE_PATTERN.sub(_REPLACEMENT, text), _REPLACEMENT))
    if (stripped_name := name.strip(_STRIPPED_CHARACTERS)) != name:
        name = str(_sanitizer.sanitize(stripped_name))  # stripping can expose a reserved name, as in "-CON"
    return name or _DEFAULT_STEM


def deduplicate_stems(stems: Sequence[str]) -> list[str]:
    """Append `-2`, `-3`, ... to each repeated stem, skipping any result that is another of the `stems`.

    Letter case and Unicode normalization are ignored, as they are by the file systems of Windows and macOS.
    """
    reserved_keys = set(map(_get_collision_key, stems))
    used_keys = set()
    unique_stems = []
    for stem in stems:
        unique_stem = stem
        if _get_collision_key(stem) in used_keys:
            candidates = (f"{stem}-{number}" for number in count(2))
            unique_stem = next(name for name in candidates if _get_collision_key(name) not in reserved_keys)
            reserved_keys.add(_get_collision_key(unique_stem))
        used_keys.add(_get_collision_key(unique_stem))
        unique_stems.append(unique_stem)
    return unique_stems


def _get_collision_key(stem: str) -> str:
    return unicodedata.normalize("NFD", stem).upper().casefold()  # Windows compares in upper case, macOS folded
