"""Reloading the project of a running service when its files change, with a fallback to the last good version."""

import logging
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from pydantic import BaseModel

from config.branding import IMAGE_SUFFIXES
from config.fields import read_toml_file
from core.errors import ProjectError
from core.text import ensure_end_punctuation
from operations.service.supervisor import ProcessSpec
from reports.calendars.settings import list_calendar_files
from reports.definition import DEFINITION_FILE_NAME, QueryDefinition, Report, TableDefinition
from reports.project import SETTINGS_FILE_NAME, Project, load_project

log = logging.getLogger("reportfan.service")

_POLL_INTERVAL_SECONDS = 1.0
_WATCHED_PATTERNS = ("*.toml", "*.sql", "reports/**/*", "templates/**/*", "public/**/*")
_IGNORED_SUFFIXES = (
    ".csv",
    ".tsv",
    ".xlsx",
    ".jsonl",
    ".ndjson",
    ".pyc",
)  # these files are read on every use, so a change needs no reload
PROJECT_ERROR_KEY = ""  # the key in `Project.report_errors` of an error that affects the whole project


class _FileSignature(NamedTuple):
    inode: int
    size: int
    modified_ns: int


class ProjectReloader:
    """The `reload` and `roll_back` callbacks of a `Supervisor`."""

    def __init__(self, project: Project, build_specs: Callable[[Project], Sequence[ProcessSpec]]) -> None:
        self._project = self._previous_project = project
        self._build_specs = build_specs
        self._loaded_files = self._polled_files = scan_project_files(project)
        self._polled_at = monotonic()

    def __call__(self, force: bool) -> Sequence[ProcessSpec] | None:
        """Reload and return new process specs if the files have changed or `force` is set, and None otherwise.

        A change must be stable for one poll interval, so that an edit of several files is loaded as a whole.
        """
        if not force and monotonic() - self._polled_at < _POLL_INTERVAL_SECONDS:
            return None
        files = scan_project_files(self._project)
        is_stable = files == self._polled_files
        self._polled_files, self._polled_at = files, monotonic()
        if force or (is_stable and files != self._loaded_files):
            self._loaded_files = files
            return self._reload_project()
        return None

    def roll_back(self, reason: str) -> Sequence[ProcessSpec]:
        """Return the specs of the project before the last reload, which has failed with `reason`."""
        self._project = _add_project_error(
            self._previous_project,
            f"An edit was rolled back on {socket.gethostname()}, because it cannot run: "
            f"{ensure_end_punctuation(reason)} The last good version is running. "
            "Correct the edit, or reload the service once the cause is gone.",
        )
        return self._build_specs(self._project)

    def _reload_project(self) -> Sequence[ProcessSpec]:
        try:
            project = merge_last_good_reports(load_project(self._project.root), self._project)
            specs = self._build_specs(project)
        except Exception as error:  # no edit may stop the service, whatever it raises
            message = str(error) if isinstance(error, ProjectError) else f"{type(error).__name__}: {error}"
            project = _add_project_error(self._project, message)
            specs = self._build_specs(project)
        for message in project.report_errors.values():
            log.error("broken edit, so the last good version goes on", extra={"reason": message})
        if PROJECT_ERROR_KEY not in project.report_errors:
            log.info("project reloaded")
        self._previous_project, self._project = self._project, project
        return specs


def _add_project_error(project: Project, message: str) -> Project:
    return replace(project, report_errors=project.report_errors | {PROJECT_ERROR_KEY: message})


def merge_last_good_reports(new_project: Project, old_project: Project) -> Project:
    """Return `new_project` with the old version of each report that no longer loads.

    Such a report stays in `report_errors`, so that `health` shows it. Raise `ProjectError` if `new_project` cannot
    replace `old_project` in a running service.
    """
    settings_path, reports_directory = new_project.root / SETTINGS_FILE_NAME, new_project.root / "reports"
    if new_project.ledger_url != old_project.ledger_url:
        raise ProjectError(f"{settings_path}: `ledger` has changed, which takes a restart of the service.")
    if old_project.reports and not reports_directory.is_dir():
        # Otherwise the periods of every report would pass without a run and without a finding.
        raise ProjectError(f"{reports_directory} is missing. To run with no reports, leave that directory empty.")

    loaded_directories = {report.directory for report in new_project.reports.values()}
    last_good_reports = {
        report_id: report
        for report_id, report in old_project.reports.items()
        if report.directory not in loaded_directories and (report.directory / "report.toml").exists()
    }
    for report in last_good_reports.values():
        if missing_sources := _collect_source_names(report) - new_project.settings.sources.keys():
            raise ProjectError(f"{settings_path}: [sources] lacks {min(missing_sources)!r}, which {report.id} reads.")
    return replace(new_project, reports=last_good_reports | new_project.reports)


def _collect_source_names(report: Report) -> set[str]:
    # A subscriber list in a spreadsheet is not in `report.queries`, and reads no source.
    definitions = _iter_query_definitions(report.definition)
    return {definition.source for definition in definitions if definition.query in report.queries}


def _iter_query_definitions(value: object) -> Iterator[QueryDefinition | TableDefinition]:
    """Yield every query definition in `value`. The search is by type, so it also covers settings added later."""
    if isinstance(value, QueryDefinition | TableDefinition):
        yield value
    match value:
        case BaseModel():
            yield from _iter_query_definitions(dict(value))
        case dict():
            yield from _iter_query_definitions(list(value.values()))
        case list() | tuple():
            for item in value:
                yield from _iter_query_definitions(item)


def _list_calendar_files(definition_path: Path) -> list[Path]:
    """Return the holiday and period files of a report, even if it fails to load, which one of them may have caused."""
    try:
        return list_calendar_files(read_toml_file(definition_path), definition_path.parent)
    except ProjectError:
        return []


def _list_named_files(project: Project) -> list[Path]:
    """Return the list of tenants, the logo and the files of rows, which may be in any directory."""
    settings, reports = project.settings, project.reports.values()
    queries = (query for report in reports for query in (report.subscribers_query, *report.dataset_queries.values()))
    return [
        project.root / name
        for name in (settings.tenants, settings.mail.logo, *(query.path for query in queries))
        if name
    ]


def scan_project_files(project: Project, *, include_data_files: bool = False) -> dict[Path, _FileSignature]:
    """Return a signature of each file whose change needs a reload and, optionally, of those read on every use."""
    query_paths = (path for report in project.reports.values() for path in report.queries)
    matching_paths = (project.root.glob(pattern, recurse_symlinks=True) for pattern in _WATCHED_PATTERNS)
    paths = [path for path in chain(query_paths, *matching_paths) if path.suffix.lower() not in _IGNORED_SUFFIXES]
    if include_data_files:
        candidates = chain(project.root.glob("*"), project.root.glob("reports/**/*"), _list_named_files(project))
        paths += (path for path in candidates if path.suffix.lower() in (*_IGNORED_SUFFIXES, *IMAGE_SUFFIXES))
    for definition_path in [path for path in paths if path.name == DEFINITION_FILE_NAME]:
        paths += _list_calendar_files(definition_path)
    signatures = {}
    for path in paths:
        with suppress(OSError):
            if path.is_file() and not path.name.startswith("."):
                stat = path.stat()
                signatures[path] = _FileSignature(inode=stat.st_ino, size=stat.st_size, modified_ns=stat.st_mtime_ns)
    return signatures
