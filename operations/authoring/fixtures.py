"""A report's test cases: directories with a `test.toml`, and files of rows that replace the results of its queries."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, override

from msgspec import Raw, structs
from pydantic import BeforeValidator

from config.fields import InputFormats, SettingsSection, read_toml_file, validate_settings
from config.settings import Settings
from core.errors import DataError, ProjectError
from core.text import suggest_name
from reports.definition import ColumnTypes, Report, TableDefinition
from reports.models.columns import ParsedText
from reports.models.edition import LATE_DATASET_PREFIX
from reports.models.period import Period
from reports.models.serialization import encode_msgpack
from reports.project import Project
from reports.snapshot.row_hashes import LateRowWindow, encode_row_hashes
from reports.sources.base import Column, Query, ReadRequest, SourceRow, SourceTable
from reports.sources.files.input_formats import convert_serial_date
from reports.sources.files.source import FileQuery
from reports.sources.files.table import JSON_LINES_SUFFIXES
from reports.sources.pools import SourcePools, SourceTransaction
from reports.sources.spreadsheet import find_header_columns

TEST_FILE_NAME = "test.toml"
TESTS_DIRECTORY_NAME = "tests"

_FIXTURE_SUFFIXES = (".csv", ".tsv", ".xlsx", *JSON_LINES_SUFFIXES)
_SUBSCRIBERS_STEM = "subscribers"
_TENANTS_STEM = "tenants"
_DATE_NAME_PATTERN = re.compile(r"day|date(?:_.*)?|.*(?<!_to)_date|.*_(?:at|on)(?:_utc)?")
# The earlier period whose query the `late.NAME` fixtures answer. No mail shows it.
_LATE_PERIOD = Period(
    label="late",
    start=datetime.min.replace(tzinfo=UTC),
    end=datetime.max.replace(tzinfo=UTC),
    start_date=date.min,
    end_date=date.max,
    due=datetime.max.replace(tzinfo=UTC),
)


def _format_scalar(value: object) -> object:
    """Accept a TOML date or integer where text is meant, as in `period = 2026-11-02` and `tenant = 7`."""
    return str(value) if type(value) in (date, int) else value


ScalarText = Annotated[str, BeforeValidator(_format_scalar, json_schema_input_type=str | int)]


class FixtureDefinition(SettingsSection):
    """How the columns of one fixture are read, in addition to the report's own settings."""

    input_formats: InputFormats = {}
    types: ColumnTypes = {}


class CaseDefinition(SettingsSection):
    """The top level of `test.toml`."""

    period: ScalarText | None = None
    tenant: ScalarText | None = None
    event: dict[str, Any] | None = None
    event_time: datetime = datetime(2026, 1, 1, 12, tzinfo=UTC)
    subscribers: FixtureDefinition = FixtureDefinition()
    data: dict[str, FixtureDefinition] = {}


@dataclass(frozen=True, kw_only=True)
class ReportCase:
    """A test case. Its `report` and `project` read the fixtures, and no other source."""

    definition: CaseDefinition
    project: Project
    report: Report
    late_row_window: LateRowWindow
    late_paths: Mapping[Path, Path]  # the fixture of a dataset's late rows, by that of its own rows


@dataclass(frozen=True, kw_only=True)
class _QueryResult(FileQuery):
    """A fixture in place of a query or a command, whose cells must behave as the values that those return."""

    has_utc_timestamps: bool


def list_case_directories(report_directory: Path) -> list[Path]:
    """Return every visible directory under `tests`, so that one without a `test.toml` is an error and not skipped."""
    directories = report_directory.glob(f"{TESTS_DIRECTORY_NAME}/*/")
    return sorted(directory for directory in directories if not directory.name.startswith("."))


def load_case(project: Project, report: Report, directory: Path) -> ReportCase:
    """Load the case in `directory`. Raise `ProjectError` if its settings are invalid or a fixture is missing."""
    path = directory / TEST_FILE_NAME
    case = validate_settings(CaseDefinition, read_toml_file(path), path)
    _require_case_fits_report(case, report, path)
    late_stems = {name: LATE_DATASET_PREFIX + name for name in report.definition.data}
    fixture_paths = _find_fixtures(directory, {_SUBSCRIBERS_STEM, _TENANTS_STEM, *late_stems, *late_stems.values()})
    late_paths = {name: fixture_paths[stem] for name, stem in late_stems.items() if stem in fixture_paths}

    def build_query(stem: str, original: Query, table: TableDefinition, fixture: FixtureDefinition) -> FileQuery:
        if stem not in fixture_paths:
            raise ProjectError(
                f"{directory} has no rows for `{stem}`. Save them as {stem}.csv, {stem}.xlsx or {stem}.jsonl; "
                "a file with only the header has no rows."
            )
        if isinstance(original, FileQuery):
            input_formats = {**original.input_formats, **fixture.input_formats}
            return replace(original, path=fixture_paths[stem], input_formats=input_formats)
        dataset = None if table is report.definition.subscribers else report.definition.data[stem]
        source = project.settings.sources.get(table.source) if table.query else None
        return _QueryResult(
            path=fixture_paths[stem],
            setting_prefix=f"data.{stem}." if dataset else "subscribers.",
            input_formats=fixture.input_formats,
            is_dataset=True,
            identifier_columns=tuple(filter(None, (dataset.owner, dataset.id))) if dataset else (),
            has_utc_timestamps=not source or source.timezone == "UTC",
        )

    definition = report.definition
    fixtures = {name: case.data.get(name, FixtureDefinition()) for name in definition.data}
    changes = {
        "ready": None,
        "when": None,
        "tenants": None,
        "example": definition.example if case.event is None else case.event,
        "subscribers": _add_types(definition.subscribers, case.subscribers),
        "data": {name: _add_types(dataset, fixtures[name]) for name, dataset in definition.data.items()},
    }
    fixture_report = replace(
        report,
        definition=definition.model_copy(update=changes),
        subscribers_query=build_query(
            _SUBSCRIBERS_STEM, report.subscribers_query, definition.subscribers, case.subscribers
        ),
        dataset_queries={
            name: build_query(name, report.dataset_queries[name], dataset, fixtures[name])
            for name, dataset in definition.data.items()
        },
    )
    settings = _replace_tenants(project.settings, fixture_paths.get(_TENANTS_STEM), directory)
    fixture_project = replace(project, settings=settings, reports={report.id: fixture_report}, report_errors={})
    return ReportCase(
        definition=case,
        project=fixture_project,
        report=fixture_report,
        late_row_window=_build_late_row_window(report, late_paths),
        late_paths={fixture_paths[name]: late_path for name, late_path in late_paths.items()},
    )


def _build_late_row_window(report: Report, late_paths: Mapping[str, Path]) -> LateRowWindow:
    """Return `_LATE_PERIOD`, frozen without rows for each dataset of `late_paths`, so that all of its rows are late."""
    datasets = report.late_row_datasets
    if name := min(late_paths.keys() - datasets.keys(), default=None):
        raise ProjectError(
            f"{late_paths[name]}: the report sends no late rows of `{name}`. That needs `data.{name}.id`, and either "
            f"`late.{name}` in a template or an attachment of the dataset."
        )
    row_hash_chunk = encode_msgpack([Raw(encode_row_hashes(name, datasets[name], [])) for name in late_paths])
    return LateRowWindow(
        earlier_periods=[_LATE_PERIOD],
        load_row_hash_chunks=lambda _: [row_hash_chunk],
        reported_late_row_hashes=frozenset(),
        own_late_row_hashes=frozenset(),
        labels_awaiting_reread=frozenset(),
    )


class FixturePools(SourcePools):
    """The sources of a `ReportCase`."""

    def __init__(self, case: ReportCase) -> None:
        super().__init__(case.project)
        self._late_paths = case.late_paths

    @override
    @contextmanager
    def begin_transaction(self) -> Iterator[SourceTransaction]:
        with super().begin_transaction() as transaction:
            yield _FixtureTransaction(transaction, self._late_paths)


class _FixtureTransaction(SourceTransaction):
    def __init__(self, transaction: SourceTransaction, late_paths: Mapping[Path, Path]) -> None:
        self._transaction = transaction
        self._late_paths = late_paths

    @override
    def read_table(self, query: Query, request: ReadRequest) -> SourceTable:
        assert isinstance(query, FileQuery), f"a test case reads only files, not {query.path}"
        is_late = request.parameters.get("start") == _LATE_PERIOD.start
        return self._read_late_fixture(query, request) if is_late else self._read_fixture(query, request)

    def _read_late_fixture(self, query: FileQuery, request: ReadRequest) -> SourceTable:
        """Raise `DataError` if its columns are not those of the dataset, because one query returns both."""
        query = replace(query, period_column=None)
        table = self._read_fixture(query, request)
        late_table = self._read_fixture(replace(query, path=self._late_paths[query.path]), request)
        if late_table.columns != table.columns and not (table.has_unknown_columns or late_table.has_unknown_columns):
            raise DataError(f"{late_table.path} must have the same columns as {query.path.name}, in the same order.")
        return late_table

    def _read_fixture(self, query: FileQuery, request: ReadRequest) -> SourceTable:
        if not isinstance(query, _QueryResult):
            return _add_tenant_column(self._transaction.read_table(query, request), request.tenant_filter)
        if not request.header_columns and query.path.suffix.lower() not in JSON_LINES_SUFFIXES:
            request = structs.replace(request, header_columns=find_header_columns(query.path))
        if query.has_utc_timestamps:
            request = structs.replace(request, timezone="UTC")
        file_query = FileQuery(**{name: getattr(query, name) for name in FileQuery.__dataclass_fields__})
        table = self._transaction.read_table(file_query, request)
        batches = [list(map(_unwrap_cells, rows)) for rows in table.batches]
        if table.is_hand_edited:
            _reject_serial_dates(query, request, table.columns, list(chain.from_iterable(batches)))
        return _add_tenant_column(replace(table, batches=iter(batches)), request.tenant_filter)


def _reject_serial_dates(query: FileQuery, request: ReadRequest, columns: list[str], rows: list[SourceRow]) -> None:
    """Raise `DataError` if a column without a type is named like a date, and has what may be Excel's number for one."""
    typed_names = set(map(str.lower, request.column_types))
    for index, name in enumerate(columns):
        if name not in typed_names and _DATE_NAME_PATTERN.fullmatch(name):
            for row in rows:
                if serial_date := convert_serial_date(row[index]):
                    raise DataError(
                        f"{query.path}: `{name}` has the number {row[index]}, which is how Excel saves {serial_date}. "
                        f'In {TEST_FILE_NAME}, set `{query.setting_prefix}types.{name}` to "date", "local" or '
                        '"instant", or to "decimal" if it is a number.'
                    )


def _unwrap_cells(row: SourceRow) -> SourceRow:
    return tuple(cell.value if isinstance(cell, ParsedText) and cell.value is not None else cell for cell in row)


def _add_tenant_column(table: SourceTable, tenant_id: str | None) -> SourceTable:
    """Give the rows of a fixture that has no `tenant` column to `tenant_id`."""
    if tenant_id is None or table.has_unknown_columns or table.find_column_index("tenant") is not None:
        return table
    batches = ([(*row, tenant_id) for row in rows] for rows in table.batches)
    return replace(table, schema=[*table.schema, Column("tenant")], batches=batches)


def _add_types[T: TableDefinition](table: T, fixture: FixtureDefinition) -> T:
    return table.model_copy(update={"types": table.types | fixture.types})


def _require_case_fits_report(case: CaseDefinition, report: Report, path: Path) -> None:
    if report.definition.event and case.period:
        raise ProjectError(f"{path}: the report listens to events, so set [event] in place of `period`.")
    if not report.definition.event and (not case.period or case.event is not None):
        raise ProjectError(f'{path}: the report has a calendar, so set only a `period`, such as "2026-11-02".')
    if unknown_name := min(case.data.keys() - report.definition.data.keys(), default=None):
        hint = suggest_name(unknown_name, report.definition.data)
        raise ProjectError(f"{path}: the report has no dataset `{unknown_name}`.{hint}")


def _find_fixtures(directory: Path, known_stems: set[str]) -> dict[str, Path]:
    """Return the path of each fixture by its name without the suffix. Hidden files and Excel's lock files are none."""
    paths: dict[str, Path] = {}
    for path in sorted(directory.iterdir()):
        if path.suffix.lower() not in _FIXTURE_SUFFIXES or path.name.startswith((".", "~$")):
            continue
        if path.stem not in known_stems:
            raise ProjectError(f"{path} is not named after a dataset.{suggest_name(path.stem, known_stems)}")
        if paths.setdefault(path.stem, path) != path:
            raise ProjectError(f"{paths[path.stem]} and {path.name} both have rows for `{path.stem}`. Remove one.")
    return paths


def _replace_tenants(settings: Settings, fixture_path: Path | None, directory: Path) -> Settings:
    if fixture_path:
        return settings.model_copy(update={"tenants": fixture_path})
    if settings.tenants and settings.tenants.suffix.lower() == ".sql":
        raise ProjectError(
            f"The project's tenants come from a database, so {directory} needs a {_TENANTS_STEM}.csv with the columns "
            "`id` and `timezone`."
        )
    return settings
