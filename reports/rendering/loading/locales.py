"""Selection of the templates and translations of a locale, however their names spell that locale."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

from jinja2 import nodes

from config.branding import normalize_locale
from reports.rendering.loading.template_set import (
    DOCUMENT_TEMPLATE,
    HTML_BODY_TEMPLATE,
    TEXT_BODY_TEMPLATE,
    TemplateSet,
    is_jinja_template,
)
from reports.rendering.sandbox.environment import SandboxedMailEnvironment
from reports.rendering.translation import Message

_LOCALIZED_BODY_PATTERN = re.compile(r"body\.(?P<locale>[^/]+)\.(?P<suffix>html|txt)")
_LOCALIZED_DOCUMENT_PATTERN = re.compile(r"document\.(?P<locale>[^/]+)\.html")
_BODY_LIKE_PATTERN = re.compile(r"body(?:[._ -][^/]*)?\.(?:html|txt)", re.IGNORECASE)


def list_locale_fallbacks(locale: str) -> list[str]:
    """Return a normalized locale and its parents, most specific first: `sr_Latn_RS`, `sr_Latn`, `sr`."""
    subtags = locale.split("_")
    return ["_".join(subtags[:length]) for length in range(len(subtags), 0, -1)]


def index_by_locale(spellings: Iterable[str]) -> dict[str, str]:
    """Return `spellings` by normalized locale, such as `zh_TW` by `zh_Hant_TW`. Those of no locale are omitted."""
    spellings_by_locale: dict[str, str] = {}
    for spelling in spellings:
        with suppress(ValueError):
            locale = normalize_locale(spelling)
            if spelling == locale or locale not in spellings_by_locale:
                spellings_by_locale[locale] = spelling
    return spellings_by_locale


@lru_cache(maxsize=128)
def index_body_templates(templates: TemplateSet, suffix: str) -> dict[str, str]:
    """Return the name of each `body.LOCALE.<suffix>` by its normalized locale."""
    matches = filter(None, map(_LOCALIZED_BODY_PATTERN.fullmatch, templates.files))
    spellings = index_by_locale(match["locale"] for match in matches if match["suffix"] == suffix)
    return {locale: f"body.{spelling}.{suffix}" for locale, spelling in spellings.items()}


def select_document_template(templates: TemplateSet, fallbacks: Sequence[str]) -> str:
    """Return the name of the most specific `document.LOCALE.html`, or else `document.html`, which may not exist."""
    matches = filter(None, map(_LOCALIZED_DOCUMENT_PATTERN.fullmatch, templates.files))
    spellings = index_by_locale(match["locale"] for match in matches)
    return next(
        (f"document.{spellings[locale]}.html" for locale in fallbacks if locale in spellings), DOCUMENT_TEMPLATE
    )


def is_localized_body(name: str) -> bool:
    return _LOCALIZED_BODY_PATTERN.fullmatch(name) is not None


def has_own_body(templates: TemplateSet, fallbacks: Sequence[str]) -> bool:
    """Return whether a `body.LOCALE.*` serves the locale whose fallbacks are `fallbacks`."""
    return any(locale in index_body_templates(templates, suffix) for locale in fallbacks for suffix in ("html", "txt"))


def get_messages(templates: TemplateSet, fallbacks: Sequence[str]) -> dict[str, Message]:
    """Return the translations of the report's own text. Those of a region override those of its language."""
    catalog = templates.read_message_catalog()
    return {text: message for locale in reversed(fallbacks) for text, message in catalog.get(locale, {}).items()}


def find_unselectable_templates(templates: TemplateSet) -> Iterator[str]:
    """Return the name of each file that looks like a body, but that no locale selects and no template includes."""
    used_names = {HTML_BODY_TEMPLATE, TEXT_BODY_TEMPLATE}
    for suffix in ("html", "txt"):
        used_names.update(index_body_templates(templates, suffix).values())
    environment = SandboxedMailEnvironment(templates.files)
    for name in filter(is_jinja_template, templates.files):
        used_names.update(str(node.value) for node in environment.parse(templates.files[name]).find_all(nodes.Const))
    return (name for name in templates.files if _BODY_LIKE_PATTERN.fullmatch(name) and name not in used_names)
