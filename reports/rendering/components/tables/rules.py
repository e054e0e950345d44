"""The rules by which `table` links and highlights a cell. Each becomes a function of a row."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from urllib.parse import quote

from reports.models.numbers import to_decimal
from reports.rendering.components.arguments import require_choice, require_columns, require_tone
from reports.rendering.formatters import LocaleFormatter
from reports.rendering.rows import TemplateRow

type RowRule = Callable[[TemplateRow], str]  # returns "" if it does not apply to the row
type HighlightSpec = Mapping[str, Any] | Sequence[Mapping[str, Any]]

_SAFE_URL_PATTERN = re.compile(r"(?:https?://|mailto:|tel:)[^\x00-\x20\x7f]+", re.IGNORECASE)
_PLACEHOLDER_PATTERN = re.compile(r"\{([^{}]+)\}")
_COMPARISONS = {"above": operator.gt, "at_least": operator.ge, "below": operator.lt, "at_most": operator.le}
_TONE_KEY, _DEFAULT_TONE = "tone", "warning"


def build_link_rule(target: str, first_row: TemplateRow, formatter: LocaleFormatter) -> RowRule:
    """Return the URL of a row. `target` names a column of URLs, or is a URL with `{column}` placeholders.

    A row gets no link if a cell that it needs is blank, or if its URL has an unsafe scheme.
    """
    if ":" not in target or target in first_row:
        require_columns(first_row, [target])
        return lambda row: _keep_safe_url(formatter.format_plain(row[target]))
    if not _keep_safe_url(target):
        raise ValueError(f"the link {target!r} must start with https://, http://, mailto: or tel:")
    column_names = _PLACEHOLDER_PATTERN.findall(target)
    require_columns(first_row, column_names)

    def build_url(row: TemplateRow) -> str:
        texts = {name: quote(formatter.format_plain(row[name]), safe="@") for name in column_names}
        if not all(texts.values()):
            return ""
        return _keep_safe_url(_PLACEHOLDER_PATTERN.sub(lambda match: texts[match[1]], target))

    return build_url


def build_highlight_rule(column: str, spec: HighlightSpec, formatter: LocaleFormatter) -> RowRule:
    """Return the tone of the first rule in `spec` whose thresholds the row's cell in `column` all meets."""
    rules = [_parse_highlight_rule(rule, formatter) for rule in (spec if isinstance(spec, list | tuple) else [spec])]

    def find_tone(row: TemplateRow) -> str:
        return next((tone for tone, tests in rules if all(test(row[column]) for test in tests)), "")

    return find_tone


def _keep_safe_url(text: str) -> str:
    url = text.strip().replace(" ", "%20")
    return url if _SAFE_URL_PATTERN.fullmatch(url) else ""


def _parse_highlight_rule(rule: object, formatter: LocaleFormatter) -> tuple[str, list[Callable[[Any], bool]]]:
    if not isinstance(rule, dict) or not rule.keys() - {_TONE_KEY}:
        raise ValueError('a rule of `highlight` needs a threshold, as in {"below": 0, "tone": "bad"}')
    tests = [
        _build_threshold_test(require_choice("highlight", key, _COMPARISONS), threshold, formatter)
        for key, threshold in rule.items()
        if key != _TONE_KEY
    ]
    return require_tone(rule.get(_TONE_KEY, _DEFAULT_TONE)), tests


def _build_threshold_test(comparison: str, threshold: object, formatter: LocaleFormatter) -> Callable[[Any], bool]:
    """Return a test of a cell against a number, a date or an instant. NULL on either side fails it."""

    def convert_cell(cell: Any) -> Decimal | date | None:
        if not isinstance(threshold, date):
            return None if (number := to_decimal(cell)).is_nan() else number
        local_time: date = formatter.to_local_time(cell)
        return local_time.date() if isinstance(local_time, datetime) and type(threshold) is date else local_time

    if threshold is None or threshold == "":
        return lambda _: False
    try:
        bound = convert_cell(threshold)
    except ValueError:
        raise ValueError(f"the threshold `{comparison}` of `highlight` must be a number or a date") from None

    def test_cell(cell: Any) -> bool:
        with suppress(ValueError, TypeError):  # a blank or odd cell is not highlighted, and does not stop the mail
            return bool(_COMPARISONS[comparison](convert_cell(cell), bound))  # type: ignore[arg-type]
        return False

    return test_cell
