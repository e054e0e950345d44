"""`[choices]` of `report.toml`: the values among which subscribers can choose on their page."""

from collections.abc import Callable, Mapping
from datetime import time
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, Field, PlainValidator

from config.branding import normalize_locale
from config.fields import SettingsSection
from core.datetimes import get_zone, list_regional_zone_keys
from reports.schedules import is_hourly, parse_frequency, parse_time_of_day

if TYPE_CHECKING:
    from reports.definition import ReportDefinition

_WHOLE_HOURS = tuple(f"{hour:02}:00" for hour in range(24))


def format_time_of_day(value: time) -> str:
    return value.isoformat("seconds" if value.second else "minutes")


def _normalize_time(value: object) -> str:
    return format_time_of_day(parse_time_of_day(value))


def _normalize_zone(value: object) -> str:
    return get_zone(str(value)).key


def _require_flag_or_list(value: object) -> bool | list[Any]:
    if isinstance(value, bool) or (isinstance(value, list) and value):
        return value
    raise ValueError("must be true, false or a list of the values to offer")


def _parse_times(value: object) -> tuple[str, ...]:
    if isinstance(offer := _require_flag_or_list(value), list):
        return tuple(sorted(set(map(_normalize_time, offer))))
    return _WHOLE_HOURS if offer else ()


def _parse_zones(value: object) -> bool | tuple[str, ...]:
    offer = _require_flag_or_list(value)
    return offer if isinstance(offer, bool) else tuple(dict.fromkeys(map(_normalize_zone, offer)))


class ChoicesDefinition(SettingsSection):
    every: bool = True  # the frequencies of the report's `every`, if it has several
    at: Annotated[Any, PlainValidator(_parse_times)] = ()
    timezone: Annotated[Any, PlainValidator(_parse_zones)] = False  # True offers every zone
    locale: Annotated[list[Annotated[str, AfterValidator(normalize_locale)]], Field(min_length=1)] = []


def list_offered_settings(definition: ReportDefinition) -> list[str]:
    """Return the names of the settings that the report's subscribers can choose, in the order of the page."""
    has_several_frequencies = len(definition.frequencies) > 1
    return [name for name, offer in definition.choices if offer and (name != "every" or has_several_frequencies)]


def list_offered_values(definition: ReportDefinition) -> Mapping[str, tuple[str, ...]]:
    """Return the values that a form lists for each offered setting."""
    choices = definition.choices
    values = {
        "every": definition.frequencies,
        "at": choices.at,
        "timezone": list_regional_zone_keys() if choices.timezone is True else choices.timezone,
        "locale": tuple(choices.locale),
    }
    return {setting: values[setting] for setting in list_offered_settings(definition)}


def parse_choice(definition: ReportDefinition, setting: str, text: str) -> str:
    """Return the normalized form of `text`. Raise `ValueError` if the report does not offer it for `setting`."""
    if setting not in list_offered_settings(definition):
        raise ValueError(f"the report does not offer a choice of `{setting}`")
    if setting == "every":
        return parse_frequency(text, definition.frequencies)
    normalizers: dict[str, Callable[[str], str]] = {
        "at": _normalize_time,
        "timezone": _normalize_zone,
        "locale": normalize_locale,
    }
    value = normalizers[setting](text)
    if (offer := getattr(definition.choices, setting)) is not True and value not in offer:
        raise ValueError(f"{text!r} is not offered for `{setting}`; use one of {', '.join(offer)}")
    return value


def require_choices_apply(definition: ReportDefinition) -> None:
    """Raise `ValueError` if `[choices]` offers a setting that the report's trigger would ignore."""
    if (definition.choices.at or definition.choices.timezone) and all(map(is_hourly, definition.frequencies)):
        raise ValueError("`choices.at` and `choices.timezone` need an `every` of a day or longer")
