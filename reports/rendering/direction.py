"""The direction of a locale's text."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Literal

type TextDirection = Literal["ltr", "rtl"]

# The blocks of right-to-left scripts, and the controls that can raise a level.
RIGHT_TO_LEFT_PATTERN = re.compile(
    "[\u0590-\u08ff\u200f\u202b\u202e\u2067\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
)


@cache
def get_text_direction(locale_name: str) -> TextDirection:
    """Return the direction of a normalized locale."""
    if locale_name.partition("_")[0] == "en":  # the default locale must not cost the import of Babel
        return "ltr"
    from babel import Locale

    return "rtl" if Locale.parse(locale_name).text_direction == "rtl" else "ltr"


def protect_minus_sign(text: str, direction: TextDirection) -> str:
    """Keep a minus sign on the left of its digits. In right-to-left text, a bare one is displayed on their right."""
    return text.replace("-", "\N{LEFT-TO-RIGHT MARK}-") if direction == "rtl" else text


def isolate_text(text: str, direction: TextDirection) -> str:
    """Keep the order of a left-to-right value inside a sentence, by a mark on either side."""
    is_at_risk = direction == "rtl" and _can_be_reordered(text)
    return f"\N{LEFT-TO-RIGHT MARK}{text}\N{LEFT-TO-RIGHT MARK}" if is_at_risk else text


def isolate_html_cells(html_cells: Sequence[str], direction: TextDirection) -> Sequence[str]:
    """Keep the order of each left-to-right value. Unlike a mark, an element is not copied with the value."""
    if direction == "ltr":
        return html_cells
    return [f'<span dir="ltr">{cell}</span>' if _can_be_reordered(cell) else cell for cell in html_cells]


def _can_be_reordered(text: str) -> bool:
    """Return True for a left-to-right value of several parts: right-to-left text displays `123-AB` as `AB-123`."""
    return bool(text) and not text.isalnum() and not RIGHT_TO_LEFT_PATTERN.search(text)
