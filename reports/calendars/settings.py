"""The settings of `report.toml` that define a report's calendar."""

from calendar import Month
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time
from pathlib import Path
from typing import Annotated, Literal, Self

from cronsim import CronSim, CronSimError
from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo, field_validator, model_validator

from config.fields import SettingsFilePath, SettingsSection, ZoneName, ensure_list, resolve_settings_path
from core.datetimes import SUPPORTED_YEARS
from reports.calendars.holiday_codes import normalize_holiday_code
from reports.calendars.intervals import Interval, IntervalUnit, parse_interval
from reports.schedules import parse_time_of_day

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

type Frequency = IntervalUnit | str  # the text of an `Interval`: a unit alone, or one such as `2 weeks`


def _normalize_frequency(value: object) -> str:
    return str(parse_interval(str(value)))


def _find_name_index(value: object, names: tuple[str, ...]) -> int | None:
    """Return the index of the name of which `value` is at least the first three letters."""
    text = str(value).strip().lower()
    return next((index for index, name in enumerate(names) if len(text) >= 3 and name.startswith(text)), None)


def _parse_weekday(value: object) -> int:
    """Return 0 for Monday to 6 for Sunday."""
    if (index := _find_name_index(value, WEEKDAYS)) is None:
        raise ValueError(f'{value!r} is not a weekday; write it like "mon"')
    return index


def _parse_month(value: object) -> int:
    """Return 1 for January to 12 for December."""
    if str(value) in map(str, Month):
        return int(str(value))
    if (index := _find_name_index(value, tuple(month.name.lower() for month in Month))) is None:
        raise ValueError(f'{value!r} is not a month; write it like "april" or 4')
    return index + 1


def _parse_anchor(value: object) -> date:
    with suppress(ValueError):
        if (anchor := date.fromisoformat(str(value))).year in SUPPORTED_YEARS:
            return anchor
    raise ValueError(f"{str(value)!r} is not a date from {SUPPORTED_YEARS[0]} on; write it like 2026-01-05")


def _is_file_name(value: object) -> bool:
    return isinstance(value, str) and "." in value and "\0" not in value


def list_calendar_files(values: Mapping[str, object], directory: Path) -> list[Path]:
    """Return the holiday and period files that the unvalidated `values` of the `report.toml` in `directory` name."""
    names = [*ensure_list(values.get("holidays")), values.get("periods")]
    return [directory / str(name) for name in names if _is_file_name(name)]


def _parse_holiday_source(value: object, info: ValidationInfo) -> str | Path:
    """Return the path of a file, which is recognized by the dot in its name, or else a country or subdivision code."""
    return resolve_settings_path(value, info) if _is_file_name(value) else normalize_holiday_code(str(value))


HolidaySource = Annotated[str | Path, PlainValidator(_parse_holiday_source, json_schema_input_type=str)]


class CalendarSettings(SettingsSection):
    every: Annotated[Frequency, BeforeValidator(_normalize_frequency)] | None = None  # of a list, the first item
    cron: str | None = None
    periods: SettingsFilePath | None = None  # a file with the label, start and end of each period
    at: Annotated[time, PlainValidator(parse_time_of_day)] | None = None
    on: Annotated[list[int | str], BeforeValidator(ensure_list), Field(min_length=1)] | None = None
    anchor: Annotated[date, PlainValidator(_parse_anchor)] | None = None  # the first day of any one period
    week_start: Annotated[int, PlainValidator(_parse_weekday)] = 0
    fiscal_year_start: Annotated[int, PlainValidator(_parse_month)] = 1
    holidays: Annotated[list[HolidaySource], BeforeValidator(ensure_list)] = []
    holidays_column: str | None = None  # the tenants' column whose code replaces the codes in `holidays`
    date_order: Literal["DMY", "MDY", "YMD"] | None = None  # of the dates in the files of `holidays` and `periods`
    period_timezone: ZoneName | None = None

    @property
    def interval(self) -> Interval | None:
        return parse_interval(self.every) if self.every else None

    @property
    def send_days(self) -> tuple[int, ...]:
        """`on` as days of the month if `every` is a month or longer, and otherwise as weekdays (Monday is 0)."""
        if self.interval and self.interval.month_count:
            return tuple(31 if day == "last" else int(day) for day in self.on or ())
        return tuple(sorted({_parse_weekday(day) for day in self.on or ()}))

    @property
    def holiday_codes(self) -> tuple[str, ...]:
        return tuple(sorted({source for source in self.holidays if isinstance(source, str)}))

    @property
    def holiday_files(self) -> list[Path]:
        return [source for source in self.holidays if isinstance(source, Path)]

    @field_validator("cron")
    @classmethod
    def _normalize_cron(cls, cron: str) -> str:
        if len(cron.split()) != 5:
            raise ValueError('needs five fields (minute, hour, day, month, weekday), such as "0 7 * * 1-5"')
        try:
            next(CronSim(cron, datetime.now(UTC)))
        except (CronSimError, StopIteration) as error:
            raise ValueError(f"{cron!r} is not a schedule: {str(error).lower() or 'it never fires'}") from None
        return " ".join(cron.split())

    @model_validator(mode="after")
    def _validate_send_days(self) -> Self:
        interval = self.interval
        if sum(map(bool, (interval, self.cron, self.periods))) != 1:
            return self  # `ReportDefinition` reports conflicting triggers
        if self.cron and (self.at is not None or self.on):
            raise ValueError("`cron` says when to send, so `at` and `on` cannot be set with it")
        if interval and interval.unit == "hour" and (self.on or (self.at and self.at.hour)):
            raise ValueError('an hourly report takes no `on`, and its `at` gives only minutes, such as ":10"')
        if not self.on:
            return self
        if interval and interval.unit == "day" and interval.count > 1:
            raise ValueError(f"a report of every {interval} takes no `on`")
        if self.every != "day" and len(self.on) > 1:
            raise ValueError(
                f"`on` takes one day for a report {f'of every {interval}' if interval else 'with `periods`'}"
            )
        if interval and interval.month_count and str(self.on[0]) not in ("last", *map(str, range(1, 32))):
            raise ValueError('`on` must be a day of the month from 1 to 31, or "last"')
        _ = self.send_days  # raises ValueError for an invalid weekday
        return self

    @model_validator(mode="after")
    def _validate_anchor(self) -> Self:
        interval = self.interval
        if not self.anchor:
            if interval and interval.requires_anchor:
                raise ValueError(
                    f'every = "{interval}" needs `anchor`, the first day of any one period, such as anchor = 2026-01-05'
                )
        elif not interval or self.every in ("hour", "day"):
            raise ValueError('`anchor` is for an `every` with a choice of first days, such as "2 weeks" or "month"')
        elif (
            interval.unit == "week"
            and "week_start" in self.model_fields_set
            and self.week_start != self.anchor.weekday()
        ):
            raise ValueError(f"`anchor` is a {WEEKDAYS[self.anchor.weekday()].title()}, which is not `week_start`")
        return self

    @model_validator(mode="after")
    def _validate_date_order(self) -> Self:
        if self.date_order and not (self.holiday_files or self.periods):
            raise ValueError("`date_order` is for a file in `holidays` or `periods`; a dataset has `input_formats`")
        return self
