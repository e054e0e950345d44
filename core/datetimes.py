"""Time zones and the supported range of years."""

import re
from datetime import datetime
from functools import cache
from importlib.resources import files
from zoneinfo import ZoneInfo

# The years of periods, events and evidence. Every supported database and time zone can represent them.
SUPPORTED_YEARS = range(1971, 3000)

_MIN_MISSPELLED_CITY_LENGTH = 4
# Abbreviations that are also IANA keys, with the zone of the same standard time that observes daylight saving time.
_DAYLIGHT_SAVING_ZONES = {"EST": "America/New_York", "MST": "America/Denver"}


@cache
def get_zone(name: str) -> ZoneInfo:
    """Return the zone with the IANA or Windows `name`, in any letter case. Raise `ValueError` if there is none.

    Zones come from the `tzdata` package, never from the operating system, so that all hosts compute the same periods.
    """
    normalized_name = _normalize_zone_name(name)
    if key := _load_zone_keys().get(normalized_name) or _load_windows_zone_keys().get(normalized_name):
        return _load_zone(key)
    intended_key = _find_intended_zone_key(normalized_name)
    hint = f"did you mean {intended_key}" if intended_key else "use an IANA name such as Europe/Paris"
    raise ValueError(f"{name!r} is not a time zone ({hint})")


@cache
def list_regional_zone_keys() -> tuple[str, ...]:
    """Return UTC and the IANA key of each region, without the aliases that exist only for compatibility."""
    lines = (files("tzdata") / "zoneinfo" / "zone.tab").read_text(encoding="utf-8").splitlines()
    return ("UTC", *sorted(line.split("\t")[2] for line in lines if not line.startswith("#")))


def find_city_zone_key(city: str) -> str | None:
    """Return the key of the only regional zone that is named after `city`, in any letter case."""
    suffix = f"/{_normalize_zone_name(city)}"
    matching_keys = [key for key in list_regional_zone_keys() if key.lower().endswith(suffix)]
    return matching_keys[0] if len(matching_keys) == 1 else None


def get_fixed_offset_warning(key: str) -> str | None:
    """Return a warning if the IANA `key` names a fixed offset other than UTC, where a region was probably meant."""
    if key not in _DAYLIGHT_SAVING_ZONES and not re.fullmatch(r"Etc/GMT[+-][1-9]\d?", key):
        return None
    offset = datetime.now(get_zone(key)).strftime("%:z")
    example_key = _DAYLIGHT_SAVING_ZONES.get(key)
    return (
        f"{key} is UTC{offset} all year. If the clocks change for daylight saving time there, "
        f"use the name of a city{f', such as {example_key}' if example_key else ''}."
    )


def _normalize_zone_name(name: str) -> str:
    return "_".join(name.lower().split())


def _find_intended_zone_key(normalized_name: str) -> str | None:
    """Return the only zone whose city is `normalized_name`, or whose key differs from it by one typing error.

    Similarity is no evidence: Mumbai resembles Dubai, and Ajman differs from Amman in one letter and one hour.
    """
    has_city = len(normalized_name.rpartition("/")[2]) >= _MIN_MISSPELLED_CITY_LENGTH
    matching_keys = [
        key
        for name, key in _load_zone_keys().items()
        if has_city
        and "/" in name
        and not name.startswith("etc/")
        and (name.rpartition("/")[2] == normalized_name or _is_typing_error(normalized_name.replace("-", "_"), name))
    ]
    return matching_keys[0] if len(matching_keys) == 1 else None


def _is_typing_error(text: str, expected: str) -> bool:
    """Return True if `text` is `expected`, with at most one character omitted, added, or swapped with the next."""
    shorter, longer = sorted((text, expected), key=len)
    index = next((index for index, character in enumerate(shorter) if character != longer[index]), len(shorter))
    omitted = longer[:index] + longer[index + 1 :]
    swapped = longer[:index] + longer[index : index + 2][::-1] + longer[index + 2 :]
    return shorter in (omitted, swapped)


@cache
def _load_windows_zone_keys() -> dict[str, str]:
    """Return the IANA key that CLDR gives for each Windows zone, by the normalized Windows name."""
    from babel.core import get_global

    return {_normalize_zone_name(name): key for name, key in get_global("windows_zone_mapping").items()}


@cache
def _load_zone_keys() -> dict[str, str]:
    """Return every IANA key, by its lower-case form."""
    return {key.lower(): key for key in (files("tzdata") / "zones").read_text(encoding="ascii").split()}


@cache
def _load_zone(key: str) -> ZoneInfo:
    with (files("tzdata") / "zoneinfo" / key).open("rb") as file:
        return ZoneInfo.from_file(file, key=key)


def format_timestamp(
    timestamp: datetime | None, timezone: str | None = None, pattern: str = "%Y-%m-%d %H:%M %Z"
) -> str:
    """Format `timestamp` in `timezone` (UTC by default) with a `strftime` pattern. Return "" for None."""
    return timestamp.astimezone(get_zone(timezone or "UTC")).strftime(pattern) if timestamp else ""


def format_local_time(timestamp: datetime, timezone: str) -> str:
    """Format `timestamp` for a sentence: `Mon 3 Nov 2025 at 07:00 (Europe/Berlin)`."""
    return f"{format_timestamp(timestamp, timezone, '%a %-d %b %Y at %H:%M')} ({timezone})"
