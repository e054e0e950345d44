"""The `DataSource` interface: columns and batches of rows, for a tenant and a time window, under a timeout.

A `Query` says what to read, and is validated when the project is loaded. The `DataSource` that is registered for its
class opens a `SourceSession` for each run, which answers `ReadRequest`s with `SourceTable`s.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from msgspec import Struct

from config.settings import DEFAULT_NAME, Settings
from core.errors import DataError
from reports.models.columns import ColumnType as ColumnType  # part of this interface

ALL_COLUMNS = frozenset({"*"})
ROW_BATCH_SIZE = 5000

type SourceRow = tuple[Any, ...]


# Declaring one of these guarantees that each value is None or a bool, 64-bit int, float or valid str, respectively.
# MessagePack encodes those without an extension.
_PRIMITIVE_COLUMN_TYPES = frozenset({ColumnType.BOOLEAN, ColumnType.INTEGER, ColumnType.FLOAT, ColumnType.TEXT})


class TextEquality(Enum):
    """Which differences in text a column's type ignores when the source compares its values."""

    EXACT = auto()
    IGNORE_PADDING = auto()  # trailing spaces, as in `char(n)`
    IGNORE_CASE = auto()
    UUID = auto()


class Column(Struct, frozen=True):
    name: str
    declared_type: ColumnType | None = None  # None if the type must be inferred from the values
    equality: TextEquality = TextEquality.EXACT


@dataclass(frozen=True, kw_only=True)
class SourceTable:
    """The result of a query. `batches` can be consumed once, and only until the session's next read."""

    path: Path  # the file that error messages name
    schema: Sequence[Column]
    batches: Iterator[list[SourceRow]]  # no batch is empty
    select_line_number: int | None = None  # the line of `path` on which the column list starts
    # True for a file, which holds every tenant's rows. Otherwise another tenant's row fails the run.
    is_unfiltered: bool = False
    is_hand_edited: bool = False  # True for a spreadsheet, whose source has already parsed its text
    has_unknown_columns: bool = False  # True for JSON Lines without rows, since only rows name the columns
    # An error message for each column with a cell that can be printed, but has two possible values.
    ambiguities: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def columns(self) -> list[str]:
        """The column names."""
        return [column.name for column in self.schema]

    @cached_property
    def _lowercase_columns(self) -> list[str]:
        return list(map(str.lower, self.columns))

    @cached_property
    def primitive_column_indexes(self) -> frozenset[int]:
        """The columns whose values can be serialized without inspecting each one."""
        return frozenset(
            index for index, column in enumerate(self.schema) if column.declared_type in _PRIMITIVE_COLUMN_TYPES
        )

    def find_column_index(self, name: str) -> int | None:
        """Return the index of the column `name`, compared case-insensitively, or None."""
        lowercase_names = self._lowercase_columns
        return lowercase_names.index(name.lower()) if name.lower() in lowercase_names else None

    def require_column_index(self, name: str, purpose: str) -> int:
        """Return the index of the column `name`. If it is missing, raise a `DataError` that includes `purpose`."""
        index = self.find_column_index(name)
        if index is None:
            line_number = self.select_line_number
            prefix = f"{self.path}, line {line_number}: there is" if line_number else f"{self.path} has"
            raise DataError(f"{prefix} no `{name}` column, {purpose}. It has: {', '.join(self.columns)}.")
        return index


@dataclass(frozen=True, kw_only=True)
class Query:
    """What to read. Each kind of source has its own subclass."""

    path: Path

    @property
    def parameter_names(self) -> frozenset[str]:
        """The names of the parameters that a `ReadRequest` must supply."""
        return frozenset()

    @property
    def has_period_filter(self) -> bool:
        """Whether the query selects the rows of one period only."""
        return not self.parameter_names.isdisjoint({"start", "start_date"})

    @property
    def row_count_column(self) -> str | None:
        """The lowercase name of the column that says how many of the period's rows each result row aggregates."""
        return None

    @property
    def is_aggregate(self) -> bool:
        """Whether a late row may change a row of the result, instead of adding one."""
        return False

    @property
    def volatile_columns(self) -> frozenset[str]:
        """The lowercase names of the columns that are known to change without a late row, or `ALL_COLUMNS`."""
        return frozenset()


class ReadRequest(Struct, frozen=True, kw_only=True):
    """The arguments of one execution of a query."""

    source_name: str = DEFAULT_NAME  # a key of `[sources]`
    parameters: Mapping[str, object] = {}  # the tenant, and the period's bounds or the event's fields
    header_columns: Collection[str] = ()  # identify the header row, in a source that has to search for it
    column_types: Mapping[str, ColumnType] = {}  # the `types` setting, for a source that parses text itself
    # A replica that may lack a commit from before this instant raises `DataNotReadyError`.
    complete_until: datetime | None = None
    timezone: str = "UTC"  # the tenant's
    period_timezone: str | None = None  # the zone of the report's days, if it is not the tenant's
    tenant_filter: str | None = None  # if set, an unfiltered source may omit the rows of other tenants


class SourceSession[Q: Query](Protocol):
    """The reads of one run, on one thread. They see one consistent state of the data if the source supports that."""

    def read_table(self, query: Q, request: ReadRequest) -> SourceTable:
        """Execute `query`. A failure or timeout raises `DataError`, here or from `batches`; it never truncates."""


class DataSource[Q: Query](ABC):
    """A kind of source. A process has one instance for each project, which its threads share."""

    def __init__(self, settings: Settings, project_root: Path) -> None:
        self.settings = settings
        self.project_root = project_root

    @property
    def timeout_seconds(self) -> float:
        """The time limit of one query, including the fetching of all its batches."""
        return self.settings.scheduler.query_timeout.total_seconds()

    @abstractmethod
    def open_session(self) -> AbstractContextManager[SourceSession[Q]]:
        """Return a session that releases its connections and cursors on exit."""

    def close(self) -> None:  # noqa: B027 (optional to override)
        """Release resources that outlive a session, such as connection pools."""


def find_duplicate_name(names: Iterable[str]) -> str | None:
    """Return the first name that occurs more than once, or None."""
    return next((name for name, count in Counter(names).items() if count > 1), None)
