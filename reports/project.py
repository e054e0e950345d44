"""Loading of a project directory: its settings and its reports."""

from dataclasses import dataclass
from pathlib import Path

from config.fields import resolve_sqlite_url
from config.settings import OnUnknownPolicy, Settings, load_settings
from core.errors import ProjectError
from core.text import suggest_name
from reports.definition import DEFINITION_FILE_NAME, Report
from reports.loader import load_report, read_report_id

SETTINGS_FILE_NAME = "reportfan.toml"


@dataclass(frozen=True)
class Project:
    root: Path
    settings: Settings
    reports: dict[str, Report]
    report_errors: dict[str, str]  # by the id of each report that failed to load; other reports are unaffected

    @property
    def ledger_url(self) -> str:
        return resolve_sqlite_url(self.settings.ledger.get_secret_value(), self.root)

    @property
    def event_reports(self) -> dict[str, Report]:
        return {report_id: report for report_id, report in self.reports.items() if report.definition.event}

    @property
    def calendar_reports(self) -> dict[str, Report]:
        return {report_id: report for report_id, report in self.reports.items() if not report.definition.event}

    @property
    def scheduled_reports(self) -> dict[str, Report]:
        """The calendar reports that are enabled."""
        return {report_id: report for report_id, report in self.calendar_reports.items() if report.definition.enabled}

    def get_report(self, report_id: str) -> Report:
        """Return the report. Raise `ProjectError` if it does not exist or failed to load."""
        if report_id in self.reports:
            return self.reports[report_id]
        if report_id in self.report_errors:
            raise ProjectError(self.report_errors[report_id])
        hint = suggest_name(report_id, self.reports) or f" It has: {', '.join(self.reports) or 'none'}."
        raise ProjectError(f"The project has no report {report_id!r}.{hint}")

    def get_on_unknown_policy(self, report: Report) -> OnUnknownPolicy:
        return report.definition.on_unknown or self.settings.delivery.on_unknown


def require_project_directory(root: Path) -> None:
    """Raise `ProjectError` unless `root` has a settings file."""
    if not (root / SETTINGS_FILE_NAME).is_file():
        raise ProjectError(
            f"There is no {SETTINGS_FILE_NAME} in {root.absolute()}. Go to a project's directory, name one with "
            "--project, or start one with `reportfan init DIR`."
        )


def load_project_settings(root: Path) -> Settings:
    """Raise `ProjectError` if `root` has no valid settings."""
    require_project_directory(root)
    return load_settings(root.absolute() / SETTINGS_FILE_NAME)


def load_project(root: Path, settings: Settings | None = None) -> Project:
    """Load the project in `root`, with `settings` in place of its own if they are given.

    Invalid settings raise `ProjectError`; invalid reports go to `report_errors`.
    """
    root, settings = root.absolute(), settings or load_project_settings(root)
    reports: dict[str, Report] = {}
    errors: dict[str, str] = {}
    for directory in sorted(path.parent for path in root.glob(f"reports/*/{DEFINITION_FILE_NAME}")):
        try:
            report = load_report(directory, settings)
        except ProjectError as error:
            errors[read_report_id(directory)] = str(error)
            continue
        if duplicate := reports.get(report.id):
            errors[report.id] = (
                f"{directory} and {duplicate.directory} both have the id {report.id!r}. Give one another `id`."
            )
        reports[report.id] = report
    valid_reports = {report_id: report for report_id, report in reports.items() if report_id not in errors}
    return Project(root=root, settings=settings, reports=valid_reports, report_errors=errors)
