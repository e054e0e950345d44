"""Loading of a report from its directory, with its queries and templates."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from config.fields import read_toml_file, validate_settings
from config.settings import Settings
from core.errors import ProjectError
from reports.addressing import list_archive_routes, require_destinations
from reports.attachments.registry import DOCUMENT_FORMATS
from reports.calendars.loading import load_calendar_files
from reports.definition import DEFINITION_FILE_NAME, DatasetDefinition, Report, ReportDefinition, TableDefinition
from reports.rendering.loading.template_set import FILE_NAME_TEMPLATE, SUBJECT_TEMPLATE, load_template_set
from reports.rendering.sandbox.send_condition import SEND_IF_TEMPLATE, build_condition_template
from reports.sources.base import Query
from reports.sources.command import CommandQuery
from reports.sources.files.source import FileQuery
from reports.sources.sql.query import SqlQuery, load_sql_query

_PERIOD_PARAMETERS = frozenset({"tenant", "start", "end", "start_date", "end_date"})
_COMMAND_EVENT_PARAMETERS = frozenset({"tenant", "event_id", "kind", "partition", "data"})


def read_report_id(directory: Path) -> str:
    """Return the id of a report that may be invalid, falling back to the directory name."""
    try:
        return str(read_toml_file(directory / DEFINITION_FILE_NAME).get("id") or directory.name)
    except ProjectError:
        return directory.name


def load_report(directory: Path, settings: Settings) -> Report:
    """Load the report in `directory`. Raise `ProjectError` if its definition, a query or a template is invalid."""
    path = directory / DEFINITION_FILE_NAME
    definition = validate_settings(ReportDefinition, read_toml_file(path), path)
    if definition.attach_as == "link" and not settings.public.url:
        raise ProjectError(f'{path}: attach_as = "link" needs `public.url` in reportfan.toml, where the links lead.')
    report_id = definition.id or directory.name
    if not report_id.isprintable() or report_id != report_id.strip():
        raise ProjectError(
            f"{path}: the id {report_id!r} has a space at an end, or a character that cannot be printed."
        )

    require_destinations(path, definition.deliver_to, settings.destinations)
    loader = _QueryLoader(path=path, definition=definition, settings=settings)
    subscribers_query = loader.load_subscribers_query()
    dataset_queries = {name: loader.load_dataset_query(name, dataset) for name, dataset in definition.data.items()}
    for name, condition in (("ready", definition.ready), ("when", definition.when)):
        if condition:
            loader.load_sql_query(name, condition.query, condition.source)
    for name in definition.attach:
        if name in DOCUMENT_FORMATS and not DOCUMENT_FORMATS[name].is_installed:
            raise ProjectError(f"{path}: a {name.upper()} needs the extra `{name}`. Install reportfan[{name}].")
    return Report(
        id=report_id,
        directory=directory,
        definition=definition,
        subscribers_query=subscribers_query,
        dataset_queries=dataset_queries,
        queries=loader.sql_queries,
        archive_routes=list_archive_routes(definition.deliver_to, settings),
        calendar_files=load_calendar_files(definition),
        changed_at=datetime.fromtimestamp(path.stat().st_mtime, UTC),
        templates=load_template_set(directory, _get_inline_templates(definition)),
    )


@dataclass(frozen=True, kw_only=True)
class _QueryLoader:
    """Builds the queries of the `definition` in the file at `path`. Its methods raise `ProjectError`."""

    path: Path
    definition: ReportDefinition
    settings: Settings
    sql_queries: dict[Path, SqlQuery] = field(default_factory=dict)  # those loaded so far

    def load_subscribers_query(self) -> Query:
        subscribers = self.definition.subscribers
        if subscribers.query and subscribers.query.suffix.lower() == ".sql":
            return self.load_sql_query("subscribers", subscribers.query, subscribers.source)
        if path := subscribers.file or subscribers.query:
            return FileQuery(path=path, setting_prefix="subscribers.", input_formats=subscribers.input_formats)
        return self._build_command_query("subscribers", subscribers)

    def load_dataset_query(self, name: str, dataset: DatasetDefinition) -> Query:
        query: Query
        if dataset.query:
            query = self.load_sql_query(name, dataset.query, dataset.source)
        elif dataset.file:
            query = FileQuery(
                path=dataset.file,
                setting_prefix=f"data.{name}.",
                input_formats=dataset.input_formats,
                is_dataset=True,
                identifier_columns=tuple(filter(None, (dataset.owner, dataset.id))),
                period_column=dataset.period_column,
            )
        else:
            query = self._build_command_query(f"data.{name}", dataset)
        if dataset.window and not query.has_period_filter:
            raise ProjectError(
                f"{self.path}: `data.{name}.window` has no effect, because the dataset does not use the period's start."
            )
        if dataset.id and not query.has_period_filter:
            raise ProjectError(
                f"{self.path}: `data.{name}.id` finds late rows, but its query does not use the period's start."
            )
        return query

    def load_sql_query(self, setting_name: str, query_path: Path, source_name: str) -> SqlQuery:
        if source_name not in self.settings.sources:
            raise ProjectError(
                f"{self.path}: `{setting_name}` reads the source {source_name!r}, which [sources] does not have."
            )
        allowed_parameters = None if self.definition.event else _PERIOD_PARAMETERS | {"timezone"}
        query = self.sql_queries[query_path] = load_sql_query(
            query_path, allowed_parameters, self.settings.sources[source_name]
        )
        return query

    def _build_command_query(self, setting_name: str, table: TableDefinition) -> CommandQuery:
        assert table.command
        parameter_names = _COMMAND_EVENT_PARAMETERS if self.definition.event else _PERIOD_PARAMETERS
        return CommandQuery(
            path=Path(f"`{setting_name}.command`"),  # not its arguments, which may hold a secret
            exported_parameters=parameter_names,
            arguments=tuple(table.command),
            working_directory=self.path.parent,
            forwarded_variables=tuple(table.env),
        )


def _get_inline_templates(definition: ReportDefinition) -> dict[str, str]:
    """Return the subject and file name templates of `definition`, by template name."""
    subjects = {f"{locale}.{SUBJECT_TEMPLATE}": text for locale, text in definition.subjects.items()}
    file_names = {FILE_NAME_TEMPLATE: definition.file_name} | {
        f"data.{name}.{FILE_NAME_TEMPLATE}": dataset.file_name for name, dataset in definition.data.items()
    }
    conditions = {SEND_IF_TEMPLATE: build_condition_template(definition.send_if)} if definition.send_if else {}
    return (
        {SUBJECT_TEMPLATE: definition.subject}
        | subjects
        | conditions
        | {name: text for name, text in file_names.items() if text}
    )
