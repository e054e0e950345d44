"""Applies stored choices to the subscriber rows of a read. The later of a choice and a change in the source wins.

A choice remembers the cell that the source had when it was made. While the cell is the same, the choice is the later
one and replaces it. The frozen row therefore has the effective value, for every later step.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

from reports.choices import list_offered_settings, parse_choice
from reports.definition import ReportDefinition
from reports.models.identifiers import is_blank
from reports.models.serialization import decode_msgpack, encode_msgpack

LOCALE_COLUMN = "locale"
_ADDED_COLUMN_PREFIX = " "  # no column of a source has such a name

type RowConverter = Callable[[str, Sequence[Any]], list[Any]]  # receives a subscriber's id and serializable cells


class Choice(Protocol):
    """A choice as the ledger stores it. It is hashable."""

    @property
    def subscriber(self) -> str: ...
    @property
    def setting(self) -> str: ...
    @property
    def value(self) -> str: ...
    @property
    def source_value(self) -> str | None: ...


def format_source_cell(cell: object) -> str:
    return "" if is_blank(cell) else str(cell).strip()


def is_choice_offered(definition: ReportDefinition, choice: Choice) -> bool:
    """Return False if the report has stopped offering the chosen value."""
    try:
        parse_choice(definition, choice.setting, choice.value)
    except ValueError:
        return False
    return True


def is_choice_latest(choice: Choice, source_cell: str) -> bool:
    return choice.source_value in (None, source_cell)


def get_setting_column(option_columns: Mapping[str, str], setting: str) -> str | None:
    """Return the subscriber column that holds `setting`, given the columns of `[per_subscriber]`."""
    return LOCALE_COLUMN if setting == LOCALE_COLUMN else option_columns.get(setting)


class ChoiceOverlay:
    """The stored choices of one report and tenant, and what one read has found out about them."""

    def __init__(self, definition: ReportDefinition, choices: Iterable[Choice]) -> None:
        self._settings = list_offered_settings(definition)
        self._choices_by_subscriber: dict[str, list[Choice]] = {}
        for choice in choices:
            if is_choice_offered(definition, choice):
                self._choices_by_subscriber.setdefault(choice.subscriber, []).append(choice)
        # Each choice whose `source_value` is unknown or outdated, with the cell that was read.
        self.source_changes: dict[Any, str] = {}

    def add_columns(self, columns: list[str], option_columns: dict[str, str]) -> RowConverter | None:
        """Add a column to `columns` and `option_columns` for each offered setting that the source lacks.

        Return the function that converts the rows of one query to those columns, or None if nothing is offered.
        """
        if not self._settings:
            return None
        source_column_count, column_indexes = len(columns), {}
        for setting in self._settings:
            column = get_setting_column(option_columns, setting) or _ADDED_COLUMN_PREFIX + setting
            if column not in columns:
                columns.append(column)
            if setting != LOCALE_COLUMN:
                option_columns[setting] = column
            column_indexes[setting] = columns.index(column)
        padding = [None] * (len(columns) - source_column_count)
        pending_choices = self._choices_by_subscriber.copy()  # a subscriber's first row is the one that is frozen

        def convert_row(subscriber_id: str, source_cells: Sequence[Any]) -> list[Any]:
            cells = [*source_cells, *padding]
            for choice in pending_choices.pop(subscriber_id, ()):
                index = column_indexes[choice.setting]
                source_cell = format_source_cell(decode_msgpack(encode_msgpack(cells[index])))
                if source_cell != choice.source_value:
                    self.source_changes[choice] = source_cell
                if is_choice_latest(choice, source_cell):
                    cells[index] = choice.value
            return cells

        return convert_row
