"""The contents of a report's calendar files, and the holidays that apply to each tenant."""

from collections import defaultdict
from collections.abc import Container, Mapping
from datetime import date, timedelta
from typing import Any

from msgspec import Struct

from config.fields import InputFormat
from core.errors import DataError, ProjectError
from reports.calendars.files import ALL_TENANTS, ListedPeriod, read_holiday_file, read_period_file
from reports.calendars.holiday_codes import normalize_holiday_code
from reports.calendars.settings import CalendarSettings
from reports.models.identifiers import normalize_spelling

_LIST_END_NOTICE = timedelta(days=60)


class CalendarFiles(Struct, frozen=True, kw_only=True):
    periods: tuple[ListedPeriod, ...] = ()
    # By tenant id. Each set includes the dates of `ALL_TENANTS`, so that most tenants share one object.
    holidays: Mapping[str, frozenset[date]] = {}
    tenant_ids_by_spelling: Mapping[str, list[str]] = {}  # the tenants of `holidays`; see `normalize_spelling`

    def get_holidays(self, tenant_id: str) -> frozenset[date]:
        return self.holidays.get(tenant_id) or self.holidays.get(ALL_TENANTS, frozenset())


def load_calendar_files(settings: CalendarSettings) -> CalendarFiles:
    """Read the files of `periods` and `holidays`. Raise `ProjectError` if one is invalid."""
    date_order = InputFormat(settings.date_order) if settings.date_order else None
    holidays: defaultdict[str, set[date]] = defaultdict(set)
    try:
        periods = read_period_file(settings.periods, date_order) if settings.periods else ()
        for path in settings.holiday_files:
            for tenant_id, dates in read_holiday_file(path, date_order).items():
                holidays[tenant_id] |= dates
    except DataError as error:
        raise ProjectError(str(error)) from error
    common_dates = holidays.get(ALL_TENANTS, set())
    tenant_ids_by_spelling = defaultdict(list)
    for tenant_id in sorted(holidays.keys() - {ALL_TENANTS}):
        tenant_ids_by_spelling[normalize_spelling(tenant_id)].append(tenant_id)
    return CalendarFiles(
        periods=periods,
        tenant_ids_by_spelling=dict(tenant_ids_by_spelling),
        holidays={tenant_id: frozenset(dates | common_dates) for tenant_id, dates in holidays.items()},
    )


def describe_misspelled_tenant(files: CalendarFiles, tenant_id: str, known_ids: Container[str]) -> str | None:
    """Return an error message if a holiday file names a tenant that is not in `known_ids` but resembles `tenant_id`."""
    for similar_id in files.tenant_ids_by_spelling.get(normalize_spelling(tenant_id), ()):
        if similar_id not in known_ids:
            return f"a holiday file has the tenant {similar_id!r}, so those rows do not apply. Spell it {tenant_id!r}."
    return None


def describe_list_end(settings: CalendarSettings, files: CalendarFiles, today: date) -> str | None:
    """Return a warning if the list of periods has ended by `today`, or ends within `_LIST_END_NOTICE`."""
    if not settings.periods or (end_date := files.periods[-1].end_date) > today + _LIST_END_NOTICE:
        return None
    consequence = "so the report has stopped" if end_date <= today else "so the report will stop then"
    return (
        f"{settings.periods.name} lists no period after {end_date - timedelta(days=1)}, {consequence}. "
        "Add the next periods to that file."
    )


def resolve_holiday_codes(
    settings: CalendarSettings, tenant_fields: Mapping[str, Any]
) -> tuple[tuple[str, ...], str | None]:
    """Return a tenant's holiday codes, and an error message if its own is invalid and the report's apply instead."""
    if not (column := settings.holidays_column):
        return settings.holiday_codes, None
    try:
        code = tenant_fields[column.lower()]
        return settings.holiday_codes if code is None else (normalize_holiday_code(str(code)),), None
    except KeyError:
        return settings.holiday_codes, f"it has no `{column}` column, which `holidays_column` names."
    except ValueError as error:
        return settings.holiday_codes, f"`{column}`: {error}. The report's `holidays` apply instead."
