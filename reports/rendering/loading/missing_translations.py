"""Detection of the texts that `translations.toml` lacks."""

from collections.abc import Collection, Iterable, Iterator

from jinja2 import nodes

from reports.rendering.loading.locales import get_messages, has_own_body, is_localized_body, list_locale_fallbacks
from reports.rendering.loading.template_set import TemplateSet, is_jinja_template
from reports.rendering.sandbox.environment import SandboxedMailEnvironment


def find_missing_translations(
    templates: TemplateSet, *, requested_texts: Collection[str], locales: Iterable[str], source_locale: str
) -> dict[str, list[str]]:
    """Return the untranslated texts by locale, for the catalog's own locales and for `locales`.

    The texts are `requested_texts`, which sample mails looked up, and the literals of `_()` in any branch. A report
    that has neither a catalog nor a call of `_()` is not meant to be translated. Neither is `source_locale`'s language,
    in which the templates are taken to be written, or a locale with a body of its own.
    """
    literals = set(_iter_translated_literals(templates))
    catalog = templates.read_message_catalog()
    if not (catalog or literals):
        return {}
    texts = sorted(text for text in literals.union(requested_texts) if any(map(str.isalpha, text)))
    source_language = list_locale_fallbacks(source_locale)[-1]
    checked_locales = set(catalog)
    for fallbacks in map(list_locale_fallbacks, locales):
        if fallbacks[-1] != source_language and catalog.keys().isdisjoint(fallbacks):
            checked_locales.add(fallbacks[-1])
    missing_texts = {}
    for locale in sorted(checked_locales):
        fallbacks = list_locale_fallbacks(locale)
        is_source_variant = fallbacks[-1] == source_language and locale != source_language  # such as en_GB
        has_checked_parent = not catalog.keys().isdisjoint(fallbacks[1:])  # which lacks all that this one does
        if not (is_source_variant or has_checked_parent or has_own_body(templates, fallbacks)):
            messages = get_messages(templates, fallbacks)
            missing_texts[locale] = [text for text in texts if text not in messages]
    return {locale: texts for locale, texts in missing_texts.items() if texts}


def _iter_translated_literals(templates: TemplateSet) -> Iterator[str]:
    environment = SandboxedMailEnvironment(templates.files)
    for name, source in templates.files.items():
        if is_jinja_template(name) and not is_localized_body(name):
            for call in environment.parse(source).find_all(nodes.Call):
                match call:
                    case nodes.Call(node=nodes.Name(name="_"), args=[nodes.Const(value=str(text)), *_]):
                        yield text
