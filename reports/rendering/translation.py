"""Lookup of a report's own text in the messages of one locale. The text as the template has it is the key."""

import re
from collections.abc import Mapping
from typing import Any

from reports.models.numbers import to_decimal

type Message = str | dict[str, str]  # a text, or a text for each CLDR plural category
type MessageCatalog = dict[str, dict[str, Message]]  # by locale, then by the untranslated text

PLACEHOLDER_PATTERN = re.compile(r"\{(\w+)\}")
COUNT_PLACEHOLDER = "count"
DEFAULT_PLURAL_CATEGORY = "other"


class TranslatedText(str):
    """The result of `_()`, which a component must not translate again."""

    __slots__ = ()


class Translator:
    """A text without a message stays as it is. Every text that is looked up is added to `requested_texts`."""

    def __init__(self, locale: str, messages: Mapping[str, Message], requested_texts: set[str] | None = None) -> None:
        self._locale = locale
        self._messages = messages
        self._requested_texts = requested_texts
        self.is_active = bool(messages) or requested_texts is not None  # if not, a lookup has no effect

    def translate(self, text: str) -> str:
        """Return the translation of a heading or a label. `TranslatedText` and `Markup` are returned unchanged."""
        if not self.is_active or type(text) is not str:
            return text
        return self.select_message(text, None, {})

    def select_message(self, text: str, plural: str | None, values: Mapping[str, Any]) -> str:
        """Return the message for `text`, in the plural form that the `count` in `values` requires."""
        if self._requested_texts is not None:
            self._requested_texts.add(text)
        message = self._messages.get(text)
        count = values.get(COUNT_PLACEHOLDER)
        if message is None:
            return text if plural is None or count == 1 else plural
        if isinstance(message, str):
            return message
        from babel import Locale

        category = (
            DEFAULT_PLURAL_CATEGORY if count is None else Locale.parse(self._locale).plural_form(to_decimal(count))
        )
        return message.get(category, message[DEFAULT_PLURAL_CATEGORY])
