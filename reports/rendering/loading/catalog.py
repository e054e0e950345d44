"""Loading of `translations.toml`, which translates a report's own text."""

from collections.abc import Iterable
from pathlib import Path

from config.branding import normalize_locale
from config.fields import read_toml_file
from core.errors import ProjectError
from reports.rendering.translation import (
    COUNT_PLACEHOLDER,
    DEFAULT_PLURAL_CATEGORY,
    PLACEHOLDER_PATTERN,
    MessageCatalog,
)

CATALOG_FILE = "translations.toml"

_PLURAL_CATEGORIES = ("zero", "one", "two", "few", "many", DEFAULT_PLURAL_CATEGORY)


def load_catalog(directories: Iterable[Path]) -> MessageCatalog:
    """Return the messages by normalized locale. Later directories override earlier ones. Raise `ProjectError`."""
    catalog: MessageCatalog = {}
    for path in filter(Path.is_file, (directory / CATALOG_FILE for directory in directories)):
        for spelling, messages in read_toml_file(path).items():
            try:
                if not isinstance(messages, dict):
                    raise ValueError("a translation must be under the heading of its language, such as [de]")
                locale = normalize_locale(spelling)
                for text, message in messages.items():
                    _validate_message(text, message)
            except ValueError as error:
                raise ProjectError(f"{path}: `{spelling}`: {error}.") from None
            catalog[locale] = catalog.get(locale, {}) | messages
    return catalog


def _validate_message(text: str, message: object) -> None:
    forms = message if isinstance(message, dict) else {DEFAULT_PLURAL_CATEGORY: message}
    has_valid_categories = DEFAULT_PLURAL_CATEGORY in forms and forms.keys() <= set(_PLURAL_CATEGORIES)
    if not (has_valid_categories and all(isinstance(form, str) for form in forms.values())):
        raise ValueError(
            f"the translation of {text!r} must be a string, or a table of plural forms "
            f"({', '.join(_PLURAL_CATEGORIES)}) that has `{DEFAULT_PLURAL_CATEGORY}`"
        )
    known_names = {*PLACEHOLDER_PATTERN.findall(text), *([COUNT_PLACEHOLDER] if isinstance(message, dict) else [])}
    for name in PLACEHOLDER_PATTERN.findall(" ".join(map(str, forms.values()))):
        if name not in known_names:
            raise ValueError(f"the translation of {text!r} has the placeholder {{{name}}}, which that text lacks")
