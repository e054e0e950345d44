"""Creation of a new project: the starter's files, their sample database, and an empty ledger."""

import shutil
from pathlib import Path

import templates
from core.errors import InvalidRequestError
from ledger.db.connection import Ledger
from ledger.db.schema import migrate_ledger
from operations.scaffold.sample_data import write_sample_database
from reports.attachments.registry import DOCUMENT_FORMATS
from reports.project import SETTINGS_FILE_NAME, Project, load_project

_STARTER_DIRECTORY = Path(templates.__file__).parent / "starter"
_SAMPLE_DATABASE_FILE_NAME = "marketplace.db"
_LEDGER_FILE_NAME = "reportfan.db"
_IGNORED_PATTERNS = (
    f"/{_LEDGER_FILE_NAME}*",
    f"/.{_LEDGER_FILE_NAME}.*",
    "/inbox/",
    "/preview/",
    "/secrets/",
    ".env",
)


def create_starter_project(project_directory: Path) -> Project:
    """Create and load the project. Raise `InvalidRequestError` if a file would be overwritten or cannot be written."""
    _require_no_existing_files(project_directory)
    _copy_starter_files(project_directory)
    _disable_uninstalled_formats(project_directory)
    _link_json_schemas(project_directory)
    _extend_gitignore(project_directory)
    write_sample_database(project_directory / _SAMPLE_DATABASE_FILE_NAME)
    project = load_project(project_directory)
    with Ledger(project.ledger_url) as ledger:
        migrate_ledger(ledger)
    return project


def _require_no_existing_files(project_directory: Path) -> None:
    starter_names = (path.name for path in _STARTER_DIRECTORY.iterdir())
    for name in (SETTINGS_FILE_NAME, _SAMPLE_DATABASE_FILE_NAME, _LEDGER_FILE_NAME, *starter_names):
        if (project_directory / name).exists():
            raise InvalidRequestError(f"{project_directory / name} exists. Name a new or empty directory.")


def _copy_starter_files(project_directory: Path) -> None:
    try:
        for source_path in filter(Path.is_file, _STARTER_DIRECTORY.rglob("*")):
            target_path = project_directory / source_path.relative_to(_STARTER_DIRECTORY)
            target_path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source_path, target_path)
    except OSError as error:
        raise InvalidRequestError(f"{project_directory} cannot be written: {error.strerror}.") from error


def _disable_uninstalled_formats(project_directory: Path) -> None:
    """Remove each format that needs a missing extra from `attach`, so that the project loads."""
    for name, document_format in DOCUMENT_FORMATS.items():
        if not document_format.is_installed:
            for path in project_directory.glob("reports/*/report.toml"):
                path.write_text(path.read_text("utf-8").replace(f'attach = ["{name}", ', "attach = ["), "utf-8")


def _link_json_schemas(project_directory: Path) -> None:
    """Write the schemas, and start each TOML file with the directive by which an editor finds its schema."""
    from operations.authoring.json_schema import write_json_schemas  # only `init` needs it

    for file_name, schema_path in write_json_schemas(project_directory).items():
        for starter_path in _STARTER_DIRECTORY.rglob(file_name):
            path = project_directory / starter_path.relative_to(_STARTER_DIRECTORY)
            relative_path = schema_path.relative_to(path.parent, walk_up=True).as_posix()
            path.write_text(f"#:schema {relative_path}\n\n{path.read_text('utf-8')}", "utf-8")


def _extend_gitignore(project_directory: Path) -> None:
    """Keep the ledger, mails and secrets out of Git. The file may exist, as in a repository that was just cloned."""
    with (project_directory / ".gitignore").open("a", encoding="utf-8") as file:
        separator = "\n" if file.tell() else ""
        file.write(f"{separator}# reportfan: the ledger, rendered mails and secrets\n")
        file.writelines(f"{pattern}\n" for pattern in _IGNORED_PATTERNS)
