"""Loading of a report's templates into one immutable set, whose version is a hash of its content.

The set holds the report's own files, the project's shared files, and the built-in files that those use. A run's
set also holds its tenant's logo, so the ledger stores each logo once for all runs with the same templates.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from jinja2 import TemplateSyntaxError, nodes
from pybase64 import b64encode_as_string

import templates
from config.fields import read_text_file, read_toml_file
from core.errors import ProjectError
from reports.models.mail import Attachment
from reports.rendering.components.registry import TEMPLATE_COMPONENTS
from reports.rendering.loading.assets import ASSET_SUFFIX, LOGO_ASSET_NAME, load_referenced_assets
from reports.rendering.loading.catalog import load_catalog
from reports.rendering.loading.styles import BASE_STYLESHEET
from reports.rendering.sandbox.environment import SandboxedMailEnvironment
from reports.rendering.sandbox.send_condition import SEND_IF_TEMPLATE
from reports.rendering.translation import MessageCatalog

# These names are keys of the template sets that the ledger stores.
SUBJECT_TEMPLATE = "subject"
FILE_NAME_TEMPLATE = "file_name"
HTML_BODY_TEMPLATE = "body.html"
TEXT_BODY_TEMPLATE = "body.txt"
DOCUMENT_TEMPLATE = "document.html"
LAYOUT_TEMPLATE = "layout.html"
MACROS_TEMPLATE = "macros.html"
BASE_MACROS_TEMPLATE = "/macros.html"  # the built-in macros, if the project has a `macros.html` that may lack some
MERGED_TRANSLATIONS_FILE = "phrases.json"
MESSAGE_CATALOG_FILE = "messages.json"

TRANSLATIONS_FILE = "words.toml"
BUILT_IN_TEMPLATE_DIRECTORY = Path(templates.__file__).parent / "mail"

_TEMPLATE_FILE_SUFFIXES = {".html", ".txt", ".css", ".typ"}
_VERSION_LENGTH = 12
_LOGO_VERSION_SEPARATOR = "+"


@dataclass(frozen=True)
class TemplateSet:
    version: str
    files: dict[str, str] = field(compare=False)
    # The origin of each file, for error messages. It is empty in a set that was read from the ledger.
    source_paths: dict[str, str] = field(compare=False, default_factory=dict)

    @property
    def without_logo(self) -> TemplateSet:
        """An equivalent set that is equal for all logos, so that it is compiled only once for all tenants."""
        return TemplateSet(self.version.partition(_LOGO_VERSION_SEPARATOR)[0], self.files, self.source_paths)

    def add_logo(self, logo: Attachment | None) -> TemplateSet:
        """Return a set that also holds `logo`."""
        if logo is None:
            return self
        version = self.version + _LOGO_VERSION_SEPARATOR + sha256(logo.content).hexdigest()[:_VERSION_LENGTH]
        files = self.files | {LOGO_ASSET_NAME + ASSET_SUFFIX: b64encode_as_string(logo.content)}
        return TemplateSet(version, files, self.source_paths)

    def get_version_with_logo_of(self, other_version: str) -> str:
        """Return the version that `add_logo` gives for the logo of the set with `other_version`."""
        _, separator, logo_version = other_version.partition(_LOGO_VERSION_SEPARATOR)
        return self.version + separator + logo_version

    def update_built_in_phrases(self, current_set: TemplateSet) -> TemplateSet:
        """Return this set with today's wording of each of its phrases that `current_set` does not override."""
        catalog, current_catalog = (json.loads(item.files[MERGED_TRANSLATIONS_FILE]) for item in (self, current_set))
        phrase_keys = {key for phrases in catalog.values() for key in phrases}
        for language, phrases in _merge_translations([BUILT_IN_TEMPLATE_DIRECTORY]).items():
            catalog[language] = catalog.get(language, {}) | {
                key: text
                for key, text in phrases.items()
                if key in phrase_keys and current_catalog[language][key] == text
            }
        files = self.files | {MERGED_TRANSLATIONS_FILE: json.dumps(catalog)}
        return TemplateSet(_compute_version(files), files)

    def read_message_catalog(self) -> MessageCatalog:
        catalog: MessageCatalog = json.loads(self.files.get(MESSAGE_CATALOG_FILE, "{}"))
        return catalog

    def has_late_row_reference(self, dataset_name: str) -> bool:
        """Return whether a template refers to `late.<dataset_name>`, or uses `late` as a whole."""
        environment = SandboxedMailEnvironment(self.files)
        trees = (environment.parse(source) for name, source in self.files.items() if is_jinja_template(name))
        return any(_has_late_row_reference(tree, dataset_name) for tree in trees)


def is_jinja_template(name: str) -> bool:
    return name.endswith((".html", ".txt", SUBJECT_TEMPLATE, FILE_NAME_TEMPLATE, SEND_IF_TEMPLATE))


def load_template_set(report_directory: Path, inline_templates: Mapping[str, str]) -> TemplateSet:
    """Load and compile a report's templates. Raise `ProjectError` if a file is unreadable or has a syntax error.

    `inline_templates` holds the templates that are written in `report.toml`.
    """
    shared_directory = report_directory.parents[1] / "templates"
    paths = _find_template_files(shared_directory) | _find_template_files(report_directory)
    if HTML_BODY_TEMPLATE not in paths and TEXT_BODY_TEMPLATE not in paths:
        paths[HTML_BODY_TEMPLATE] = BUILT_IN_TEMPLATE_DIRECTORY / HTML_BODY_TEMPLATE
    files = {**inline_templates, **{name: read_text_file(path) for name, path in paths.items()}}
    source_paths = {name: f"{report_directory / 'report.toml'}: `{name}`" for name in inline_templates}
    source_paths |= {name: str(path) for name, path in paths.items()}

    trees = [_parse_template(files, name, source_paths[name]) for name in files if is_jinja_template(name)]
    required_names = []
    if any(map(_uses_layout_or_components, trees)):
        required_names += [LAYOUT_TEMPLATE, MACROS_TEMPLATE, BASE_STYLESHEET]
        if MACROS_TEMPLATE in files:
            files[BASE_MACROS_TEMPLATE] = read_text_file(BUILT_IN_TEMPLATE_DIRECTORY / MACROS_TEMPLATE)
    for name in required_names:
        if name not in files:
            files[name] = read_text_file(BUILT_IN_TEMPLATE_DIRECTORY / name)
            source_paths[name] = str(BUILT_IN_TEMPLATE_DIRECTORY / name)

    files |= load_referenced_assets(files, [shared_directory.parent, shared_directory, report_directory])
    catalog = _merge_translations([BUILT_IN_TEMPLATE_DIRECTORY, shared_directory, report_directory])
    files[MERGED_TRANSLATIONS_FILE] = json.dumps(catalog)
    if message_catalog := load_catalog([shared_directory, report_directory]):
        files[MESSAGE_CATALOG_FILE] = json.dumps(message_catalog)
    return TemplateSet(version=_compute_version(files), files=files, source_paths=source_paths)


def _compute_version(files: Mapping[str, str]) -> str:
    return sha256(json.dumps(files).encode()).hexdigest()[:_VERSION_LENGTH]


def _find_template_files(directory: Path) -> dict[str, Path]:
    """Return the path of each template under `directory` by its relative name. Hidden files are skipped."""
    paths = (path for path in sorted(directory.rglob("*")) if path.suffix in _TEMPLATE_FILE_SUFFIXES and path.is_file())
    paths_by_name = {path.relative_to(directory).as_posix(): path for path in paths}
    return {name: path for name, path in paths_by_name.items() if not name.startswith(".") and "/." not in name}


def _parse_template(files: Mapping[str, str], name: str, source_path: str) -> nodes.Template:
    environment = SandboxedMailEnvironment(files)
    try:
        environment.get_template(name)  # unlike parsing, compiling also detects unknown filters
    except TemplateSyntaxError as error:
        location = f"{source_path}, line {error.lineno}" if source_path.endswith(name) else source_path
        raise ProjectError(f"{location}: {error.message}") from None
    return environment.parse(files[name])


def _uses_layout_or_components(tree: nodes.Template) -> bool:
    uses_layout = any(node.value == LAYOUT_TEMPLATE for node in tree.find_all(nodes.Const))
    return uses_layout or any(node.name in TEMPLATE_COMPONENTS for node in tree.find_all(nodes.Name))


def _has_late_row_reference(tree: nodes.Template, dataset_name: str) -> bool:
    fields_by_node_id = {
        id(node.node): node.attr for node in tree.find_all(nodes.Getattr) if not hasattr(dict, node.attr)
    }
    references = (node for node in tree.find_all(nodes.Name) if node.name == "late" and node.ctx == "load")
    return any(fields_by_node_id.get(id(node), dataset_name) == dataset_name for node in references)


def _merge_translations(directories: Iterable[Path]) -> dict[str, dict[str, str]]:
    """Return the strings of the layout and the components by language. Later directories override earlier ones."""
    catalog: dict[str, dict[str, str]] = {}
    for path in filter(Path.is_file, (directory / TRANSLATIONS_FILE for directory in directories)):
        for language, translations in read_toml_file(path).items():
            if not isinstance(translations, dict) or not all(isinstance(text, str) for text in translations.values()):
                raise ProjectError(f"{path}: `{language}` must be a table of strings, such as [de].")
            catalog[language] = catalog.get(language, {}) | translations
    return catalog
