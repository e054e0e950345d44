"""Inlining of CSS into `style` attributes, where mail clients honour it. It runs once per template, not per mail."""

import re
from collections.abc import Mapping

from core.errors import RenderError

BASE_STYLESHEET = "mail.css"
CUSTOM_STYLESHEET = "style.css"

_HTML_TAG_PATTERN = re.compile(r"<html\b", re.IGNORECASE)
_STYLE_TAG_PATTERN = re.compile(r"<style\b", re.IGNORECASE)
_ROW_OR_CELL_TAG_PATTERN = re.compile(r"</?t[rdh]\b", re.IGNORECASE)


def inline_styles(files: Mapping[str, str]) -> dict[str, str]:
    """Return `files` with the style sheets and `<style>` tags inlined into each HTML file, or raise `RenderError`."""
    css = "\n".join(files[name] for name in (BASE_STYLESHEET, CUSTOM_STYLESHEET) if name in files)
    inlined_files = {
        name: _inline_css(name, source, css)
        for name, source in files.items()
        if name.endswith(".html") and (css or _STYLE_TAG_PATTERN.search(source))
    }
    return {**files, **inlined_files}


def _inline_css(template_name: str, source: str, css: str) -> str:
    import css_inline

    is_document = _HTML_TAG_PATTERN.search(source) is not None
    inliner = css_inline.CSSInliner(template_syntax=["jinja"], minify_css=True, extra_css=css if is_document else None)
    try:
        inlined_source = inliner.inline(source) if is_document else inliner.inline_fragment(source, css)
    except css_inline.InlineError as error:
        raise RenderError(f"{template_name}: its CSS cannot be inlined: {error}") from error
    # An HTML parser drops rows and cells that are outside a table, as they are in an included fragment of one.
    return inlined_source if _count_table_tags(inlined_source) == _count_table_tags(source) else source


def _count_table_tags(html: str) -> int:
    return len(_ROW_OR_CELL_TAG_PATTERN.findall(html))
