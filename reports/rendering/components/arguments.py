"""Validation and normalization of the arguments that several components share."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import filterfalse

from core.text import find_closest_name
from reports.rendering.components.cells import to_plain_text
from reports.rendering.context import LocaleContext
from reports.rendering.rows import LazyRows, TemplateRow

TONES = ("good", "info", "warning", "bad", "neutral")


def require_columns(row: TemplateRow, column_names: Iterable[str]) -> None:
    """Raise `ValueError` if `row` lacks any of `column_names`."""
    for name in filterfalse(row.__contains__, column_names):
        closest_name = find_closest_name(name, row)
        hint = f"did you mean {closest_name!r}?" if closest_name else f"they have {', '.join(row)}"
        raise ValueError(f"the rows have no column {name!r}; {hint}")


def require_choice(parameter_name: str, value: str, choices: Collection[str]) -> str:
    """Return `value`, or raise `ValueError` if it is not in `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"`{parameter_name}` cannot be {value!r}; use one of {', '.join(choices)}")
    return value


def require_tone(tone: str) -> str:
    if tone not in TONES:
        raise ValueError(f"{tone!r} is not a tone; use one of {', '.join(TONES)}")
    return tone


def to_row_sequence(rows: Iterable[TemplateRow]) -> Sequence[TemplateRow]:
    """Return `rows` in a form that can be read repeatedly, without copying a dataset."""
    return rows if isinstance(rows, (list, LazyRows)) else list(rows)


def resolve_headings(columns: Iterable[str] | Mapping[str, str], locale_context: LocaleContext) -> dict[str, str]:
    """Return the translated heading of each column: the one that `columns` maps it to, or one made from its name."""
    translator = locale_context.translator
    headings = columns if isinstance(columns, dict) else {name: derive_heading(name) for name in columns}
    if translator.is_active:
        headings = {name: translator.translate(heading) for name, heading in headings.items()}
    return {name: heading if type(heading) is str else to_plain_text(heading) for name, heading in headings.items()}


@lru_cache(maxsize=1000)
def derive_heading(column_name: str) -> str:
    return column_name[:1].upper() + column_name[1:].replace("_", " ")
