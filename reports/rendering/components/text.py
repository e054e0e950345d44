"""The template function `_`, which translates a report's own text."""

from typing import Any

from jinja2 import pass_context
from jinja2.runtime import Context
from markupsafe import Markup, escape

from reports.rendering.components.cells import to_plain_text
from reports.rendering.context import get_render_state
from reports.rendering.direction import isolate_text
from reports.rendering.sandbox.decorators import exposed_as
from reports.rendering.translation import COUNT_PLACEHOLDER, PLACEHOLDER_PATTERN, TranslatedText


@pass_context
@exposed_as("_")
def translate_text(context: Context, text: str, plural: str | None = None, /, **values: Any) -> str:
    """Translate `text`, and fill its `{name}` placeholders from `values`.

    `plural` is the untranslated text for a `count` other than 1. A translation is plain text, like any other value.
    """
    locale_context = get_render_state(context).locale_context
    formatter = locale_context.formatter
    if plural is not None and COUNT_PLACEHOLDER not in values:
        raise ValueError(f"_({text!r}) has a plural form, so it needs `{COUNT_PLACEHOLDER}`")
    message = locale_context.translator.select_message(to_plain_text(formatter.format_by_type(text)), plural, values)
    if not values:
        return TranslatedText(message)
    direction = locale_context.macros.direction
    texts = {
        name: value if isinstance(value, Markup) else isolate_text(formatter.format_by_type(value), direction)
        for name, value in values.items()
    }
    if COUNT_PLACEHOLDER in values:
        texts[COUNT_PLACEHOLDER] = formatter.format_number(values[COUNT_PLACEHOLDER])
    for name in PLACEHOLDER_PATTERN.findall(message):
        if name not in texts:
            raise ValueError(f"_({text!r}) has no value for `{{{name}}}`")
    if context.eval_ctx.autoescape and any(isinstance(value, Markup) for value in texts.values()):
        return Markup(PLACEHOLDER_PATTERN.sub(lambda match: escape(texts[match[1]]), escape(message)))
    return TranslatedText(PLACEHOLDER_PATTERN.sub(lambda match: texts[match[1]], message))
