"""Caching of macro output. A macro runs once with placeholders, and each mail only fills in a format string."""

import re
from functools import lru_cache

from msgspec import Struct

from reports.rendering.components.arguments import require_tone
from reports.rendering.components.cells import escape_wrappable_cells
from reports.rendering.macros import MailMacros

_PLACEHOLDER = "\0"
_ROW_MARKER = "<!--row-->"  # delimits the repeated rows in the macros of tables


class TableMarkup(Struct, frozen=True, kw_only=True):
    header_html: str
    row_parts: list[str]  # the HTML of one row, with an item to replace by a cell at each odd index
    footer_format: str  # takes the totals, then the truncation note


class GroupMarkup(Struct, frozen=True, kw_only=True):
    heading_format: str  # takes the group's heading
    subtotal_format: str  # takes the cells of one row


@lru_cache(maxsize=256)
def get_figures_format_string(macros: MailMacros, figure_count: int, column_count: int) -> str:
    """Return a format string that takes the label and the value of each figure."""
    items = [(_PLACEHOLDER, _PLACEHOLDER)] * figure_count
    return _to_format_string(macros.render("figures", items, column_count=column_count))


@lru_cache(maxsize=256)
def get_table_markup(
    macros: MailMacros, headings: tuple[str, ...], numeric_flags: tuple[bool, ...], *, has_totals: bool, has_note: bool
) -> TableMarkup:
    cells = [(is_numeric, _PLACEHOLDER) for is_numeric in numeric_flags]
    heading_cells = zip(numeric_flags, escape_wrappable_cells(headings), strict=True)
    html = macros.render("table", heading_cells, cells, has_totals and cells, has_note and _PLACEHOLDER)
    header, row, footer = str(html).split(_ROW_MARKER)
    row_parts = re.split(f"({_PLACEHOLDER})", row)
    if row.count(_PLACEHOLDER) != len(cells):
        raise ValueError("the `table` macro of macros.html must print each cell of `row` exactly once")
    return TableMarkup(header_html=header, row_parts=row_parts, footer_format=_to_format_string(footer))


@lru_cache(maxsize=256)
def get_group_markup(macros: MailMacros, numeric_flags: tuple[bool, ...]) -> GroupMarkup:
    html = macros.render("table_group", _PLACEHOLDER, [(is_numeric, _PLACEHOLDER) for is_numeric in numeric_flags])
    _, heading, subtotal, _ = map(_to_format_string, str(html).split(_ROW_MARKER))
    return GroupMarkup(heading_format=heading, subtotal_format=subtotal)


@lru_cache(maxsize=256)
def get_link_format_string(macros: MailMacros) -> str:
    """Return a format string with the keys `url` and `text`."""
    html = _to_format_string(macros.render("link", "\1", "\2"))
    return html.replace("\1", "%(url)s").replace("\2", "%(text)s")


@lru_cache(maxsize=256)
def get_highlight_format_string(macros: MailMacros, tone: str) -> str:
    """Return a format string that takes a cell."""
    return _to_format_string(macros.render("highlight", _PLACEHOLDER, tone))


@lru_cache(maxsize=1000, typed=True)  # `Markup` equals the plain string that would be escaped
def render_badge_html(macros: MailMacros, text: str, tone: str) -> str:
    return macros.render("badge", text, tone) if require_tone(tone) and text else ""


def _to_format_string(html: str) -> str:
    return str(html).replace("%", "%%").replace(_PLACEHOLDER, "%s")
