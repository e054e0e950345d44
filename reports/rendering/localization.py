"""Building of what the components share in one locale. The costly parts are cached across a template set's runs."""

import json
from datetime import datetime
from functools import lru_cache
from typing import cast

from reports.models.columns import ColumnType
from reports.models.edition import EVENTS_DATASET_NAME, LATE_DATASET_PREFIX, Edition
from reports.rendering.charts.time_axis import TimeWindow
from reports.rendering.context import LocaleContext
from reports.rendering.direction import TextDirection, get_text_direction
from reports.rendering.formatters import LocaleFormatter
from reports.rendering.loading.locales import get_messages, has_own_body, index_by_locale, list_locale_fallbacks
from reports.rendering.loading.styles import inline_styles
from reports.rendering.loading.template_set import (
    BASE_MACROS_TEMPLATE,
    MACROS_TEMPLATE,
    MERGED_TRANSLATIONS_FILE,
    TemplateSet,
)
from reports.rendering.macros import MailMacros
from reports.rendering.sandbox.environment import SandboxedMailEnvironment
from reports.rendering.translation import Translator

_FALLBACK_LANGUAGE = "en"


def build_locale_context(
    edition: Edition, templates: TemplateSet, locale: str, requested_texts: set[str] | None
) -> LocaleContext:
    """Return the context of a normalized `locale`. If given, `requested_texts` collects the texts to be translated."""
    tenant, fallbacks = edition.tenant, list_locale_fallbacks(locale)
    if requested_texts is None or has_own_body(templates, fallbacks):  # such a body is written in its own language
        translator = _get_translator(templates, locale)
    else:
        translator = Translator(locale, get_messages(templates, fallbacks), requested_texts)
    words = _get_words(templates, locale)
    if edition.has_page_features:  # the footer's link then offers more than unsubscribing
        label_key = "manage" if edition.mandatory else "manage_or_unsubscribe"
        words = {**words, "unsubscribe": words.get(label_key, words["unsubscribe"])}
    return LocaleContext(
        formatter=LocaleFormatter(locale=locale, currency=tenant["currency"], timezone=tenant["timezone"]),
        translations=words,
        translator=translator,
        colour=tenant["colour"],
        macros=_get_macros(templates, get_text_direction(locale)),
        windows=_index_windows(edition),
        column_types=_index_column_types(edition),
    )


@lru_cache(maxsize=64)
def get_environment(templates: TemplateSet) -> SandboxedMailEnvironment:
    return SandboxedMailEnvironment(inline_styles(templates.files), templates.files)


@lru_cache(maxsize=128)
def _get_macros(templates: TemplateSet, direction: TextDirection) -> MailMacros:
    names = filter(templates.files.__contains__, (BASE_MACROS_TEMPLATE, MACROS_TEMPLATE))
    return MailMacros(map(get_environment(templates).get_template, names), direction)


@lru_cache(maxsize=256)
def _get_translator(templates: TemplateSet, locale: str) -> Translator:
    return Translator(locale, get_messages(templates, list_locale_fallbacks(locale)))


@lru_cache(maxsize=256)
def _get_words(templates: TemplateSet, locale: str) -> dict[str, str]:
    catalog: dict[str, dict[str, str]] = json.loads(templates.files[MERGED_TRANSLATIONS_FILE])
    spellings = index_by_locale(catalog)
    words: dict[str, str] = {}
    for fallback in (_FALLBACK_LANGUAGE, *reversed(list_locale_fallbacks(locale))):
        if fallback in spellings:
            words |= catalog[spellings[fallback]]
    return words


def _index_windows(edition: Edition) -> dict[str, TimeWindow]:
    if edition.period.events or EVENTS_DATASET_NAME in edition.columns:  # such a period's bounds are never queried
        return {}
    return {
        name: TimeWindow(*(cast("datetime", fields[key]).replace(tzinfo=None) for key in ("start", "end")))
        for name, fields in edition.get_window_fields().items()
    }


def _index_column_types(edition: Edition) -> dict[tuple[str, ...], dict[str, dict[str, ColumnType]]]:
    """Return the value of `LocaleContext.column_types`. Datasets with equal columns and types share one entry."""
    index: dict[tuple[str, ...], dict[str, dict[str, ColumnType]]] = {}
    for name, columns in edition.columns.items():
        if column_types := edition.column_types.get(name.removeprefix(LATE_DATASET_PREFIX)):
            index.setdefault(tuple(columns), {})[name] = column_types
    for key, candidates in index.items():
        first_name, first_types = next(iter(candidates.items()))
        if all(column_types == first_types for column_types in candidates.values()):
            index[key] = {first_name: first_types}
    return index
