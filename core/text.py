"""Text for messages: counts, durations, lists and spelling suggestions."""

from collections.abc import Collection, Iterable
from datetime import timedelta
from difflib import get_close_matches

MAX_STORED_TEXT_LENGTH = 2000
_DURATION_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60))


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Return `1 mail` or `1,200 mails`. `plural` defaults to `noun` with an "s"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_duration(duration: timedelta) -> str:
    """Format `duration`, rounded down, in the largest unit of which it has at least two."""
    seconds = int(duration.total_seconds())
    for unit, unit_seconds in _DURATION_UNITS:
        if seconds >= 2 * unit_seconds:
            return format_count(seconds // unit_seconds, unit)
    return format_count(max(0, seconds), "second")


def format_truncated_list(names: Collection[str], limit: int = 5) -> str:
    """Join the first `limit` of the sorted `names`, and count the rest."""
    listed_names = ", ".join(sorted(names)[:limit])
    return f"{listed_names} and {len(names) - limit:,} more" if len(names) > limit else listed_names


def ensure_end_punctuation(text: str) -> str:
    return text if text.endswith((".", "?", "!")) else f"{text}."


def sanitize_text(text: str) -> str:
    """Make external text (a reply, an error) storable: truncate it, and replace NULs and lone surrogates."""
    return text[:MAX_STORED_TEXT_LENGTH].replace("\0", " ").encode(errors="replace").decode()


def find_closest_name(name: str, candidates: Iterable[str], *, min_similarity: float = 0.6) -> str | None:
    """Return the candidate that is spelled most like `name`, or None if none reaches `min_similarity` (0 to 1)."""
    return next(iter(get_close_matches(name, candidates, n=1, cutoff=min_similarity)), None)


def suggest_name(name: str, candidates: Iterable[str]) -> str:
    """Return " Did you mean X?", to append to an error message, or "" if no candidate is spelled like `name`."""
    closest_name = find_closest_name(name, candidates)
    return f" Did you mean {closest_name}?" if closest_name else ""
