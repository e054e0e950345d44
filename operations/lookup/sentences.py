"""Writing a statement about a report as a sentence that support can pass on, in English or a subscriber's language.

A sentence contains only the report's title, dates, the subscriber's name and address, and text from `sentences.toml`.
"""

import re
import tomllib
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from functools import cache
from importlib.resources import files

from msgspec import Struct

import templates
from core.datetimes import get_zone
from operations.queries.delivery_status import Translation
from reports.models.period import is_timestamp_label
from reports.project import Project
from reports.rendering.loading.locales import list_locale_fallbacks

_ENGLISH = "en"
_ENGLISH_DATE_LOCALE = "en_GB"  # day, month, year, as in the rest of the console
_MONTH_LABEL_PATTERN = re.compile(r"\d{4}-\d\d")


class ReportPeriod(Struct, frozen=True, kw_only=True):
    """What a sentence is about. An event has no `start` or `end`."""

    report: str
    label: str
    start: datetime | None
    end: datetime | None
    start_date: date | None
    end_date: date | None  # exclusive
    due: datetime
    timezone: str


class Statement(Struct, frozen=True, kw_only=True):
    """A sentence in no language yet. `template` and `cause` are keys of `sentences.toml`."""

    template: str
    cause: str | None = None
    address: str | None = None
    destination: str | None = None  # its name takes the place of `address`
    occurred_at: datetime | None = None
    timezone: str | None = None  # in which `occurred_at` is shown, if not the tenant's
    is_correction: bool = False
    is_copy: bool = False


class SentenceWriter(Struct, frozen=True, kw_only=True):
    """Writes about one subscriber's period."""

    project: Project
    period: ReportPeriod
    subscriber_label: str | None

    def write_english(self, statements: Sequence[Statement]) -> str:
        return self._write_sentences(statements, _ENGLISH, _ENGLISH_DATE_LOCALE)

    def write_translation(self, statements: Sequence[Statement], locale: str | None) -> Translation | None:
        """Return None if `locale` is English, or has a language for which there are no sentences."""
        if not locale or (language := list_locale_fallbacks(locale)[-1]) == _ENGLISH or language not in load_catalog():
            return None
        from babel import Locale

        return Translation(
            language=language,
            language_name=Locale.parse(language).english_name or language,
            text=self._write_sentences(statements, locale, locale),
        )

    def _write_sentences(self, statements: Sequence[Statement], locale: str, date_locale: str) -> str:
        phrases = load_catalog()[list_locale_fallbacks(locale)[-1]]
        title = get_report_title(self.project, self.period.report, locale)
        period_text = format_period(self.period, phrases, date_locale)
        sentences = []
        for statement in statements:
            noun = ("corrected_" if statement.is_correction else "") + ("copy" if statement.is_copy else "report")
            report = phrases[noun].format(title=title, period=period_text)
            if self.subscriber_label:
                report = phrases["labelled"].format(report=report, label=self.subscriber_label)
            occurred_at = statement.occurred_at
            destination = statement.destination and phrases["destination"].format(name=statement.destination)
            sentences.append(
                phrases[statement.template].format(
                    report=report,
                    address=destination or statement.address or phrases["no_address"],
                    cause=statement.cause and phrases[statement.cause],
                    time=occurred_at
                    and _format_time(occurred_at, statement.timezone or self.period.timezone, phrases, date_locale),
                )
            )
        return " ".join(sentences)


def get_report_title(project: Project, report_id: str, locale: str = _ENGLISH) -> str:
    """Return the report's title in `locale`, or else its `title`, or else `Weekly sales` for the id `weekly_sales`."""
    if report := project.reports.get(report_id):
        titles = map(report.definition.titles.get, list_locale_fallbacks(locale))
        if title := next(filter(None, titles), report.definition.title):
            return title
    words = re.sub(r"[\s_.-]+", " ", report_id).strip() or report_id
    return words[0].upper() + words[1:]


@cache
def load_catalog() -> dict[str, dict[str, str]]:
    return tomllib.loads((files(templates) / "support" / "sentences.toml").read_text(encoding="utf-8"))


def format_period(period: ReportPeriod, phrases: dict[str, str], locale: str) -> str:
    from babel.dates import format_date, format_skeleton  # Babel is slow to import

    zone = get_zone(period.timezone)
    if not (period.start and period.end and period.start_date and period.end_date):
        return format_date(period.due.astimezone(zone).date(), "long", locale)
    first_day, last_day = period.start_date, period.end_date - timedelta(days=1)
    if is_timestamp_label(period.label):
        start, end = period.start.astimezone(zone), period.end.astimezone(zone)
        end_day = "" if end.date() == start.date() else f"{format_date(end.date(), 'long', locale)} "
        first, last = f"{format_date(start.date(), 'long', locale)} {start:%H:%M}", f"{end_day}{end:%H:%M}"
        return phrases["range"].format(first=first, last=last)
    if _MONTH_LABEL_PATTERN.fullmatch(period.label) and first_day.day == period.end_date.day == 1:
        return format_skeleton("yMMMM", datetime.combine(first_day, time()), locale=locale)
    if last_day <= first_day:
        return format_date(first_day, "long", locale)
    return phrases["range"].format(
        first=format_date(first_day, "long", locale), last=format_date(last_day, "long", locale)
    )


def _format_time(timestamp: datetime, timezone: str, phrases: dict[str, str], locale: str) -> str:
    from babel.dates import format_date

    local_time = timestamp.astimezone(get_zone(timezone))
    day = format_date(local_time.date(), "long", locale)
    return phrases["time"].format(date=day, clock=f"{local_time:%H:%M}", zone=timezone)
