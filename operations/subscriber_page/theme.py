"""The templates and texts of the subscriber's page: the built-in ones, overridden by the project's `public/`."""

from collections.abc import Mapping
from datetime import date, datetime
from functools import cached_property
from pathlib import Path
from string import Formatter

from jinja2 import ChoiceLoader, FileSystemLoader, PrefixLoader, StrictUndefined, TemplateSyntaxError
from jinja2.sandbox import SandboxedEnvironment

import templates
from config.fields import read_toml_file
from core.datetimes import get_zone
from core.errors import ProjectError, RenderError
from core.text import suggest_name
from operations.lookup.sentences import ReportPeriod, format_period, get_report_title
from reports.project import Project
from reports.rendering.direction import get_text_direction
from reports.rendering.loading.locales import index_by_locale, list_locale_fallbacks

OVERRIDE_DIRECTORY_NAME = "public"

_BUILT_IN_DIRECTORY = Path(templates.__file__).parent / "public"
_BUILT_IN_PREFIX = "builtin"  # an override extends the original as `builtin/NAME`
_WORDS_FILE_NAME = "words.toml"
_TEMPLATE_EXTENSIONS = ("html", "css", "txt")
_FALLBACK_LOCALE = "en"

type _Catalog = dict[str, dict[str, str]]  # by normalized locale, then by key


class Translator:
    """The template variable `t`: the texts and formats of one locale. Calling it returns a text by its key."""

    def __init__(self, project: Project, catalog: _Catalog, locale: str) -> None:
        self._project = project
        self._title_locale = locale
        self.locale = locale if catalog.keys() & list_locale_fallbacks(locale) else _FALLBACK_LOCALE
        self._texts: dict[str, str] = {}
        for fallback in (_FALLBACK_LOCALE, *reversed(list_locale_fallbacks(self.locale))):
            self._texts |= catalog.get(fallback, {})

    def __call__(self, key: str, /, **values: object) -> str:
        if self.direction == "rtl":  # otherwise an address such as 123@shop.example is displayed out of order
            values = {name: _isolate_text(value) if isinstance(value, str) else value for name, value in values.items()}
        return self._texts[key].format_map(values)

    @property
    def language_tag(self) -> str:
        return self.locale.replace("_", "-")

    @cached_property
    def direction(self) -> str:
        return get_text_direction(self.locale)

    def get_title(self, report_id: str) -> str:
        return get_report_title(self._project, report_id, self._title_locale)

    def format_date(self, day: date) -> str:
        from babel.dates import format_date  # Babel is slow to import

        return format_date(day, "long", self.locale)

    def format_time(self, timestamp: datetime, timezone: str) -> str:
        from babel.dates import format_time

        return format_time(timestamp.astimezone(get_zone(timezone)).time(), "short", locale=self.locale)

    def format_period(self, period: ReportPeriod) -> str:
        return format_period(period, self._texts, self.locale)

    def format_choice(self, setting: str, value: str) -> str:
        """Return the label of one value of a setting."""
        from babel import Locale

        match setting:
            case "every":
                count, _, unit = value.rpartition(" ")
                return self(key, count=count) if (key := f"every_{unit}") in self._texts else value
            case "locale":  # in its own language, for a reader who does not know that of the page
                name = Locale.parse(value).display_name or value
                return name[0].upper() + name[1:]
            case _:
                return value.replace("_", " ")


class PageTheme:
    def __init__(self, project: Project, *, use_overrides: bool = True) -> None:
        """Raise `ProjectError` if a file of the project's `public/` is invalid."""
        self._project = project
        override_directories = [project.root / OVERRIDE_DIRECTORY_NAME] if use_overrides else []
        self._catalog = _load_catalog(override_directories)
        self._environment = SandboxedEnvironment(
            loader=ChoiceLoader(
                [
                    PrefixLoader({_BUILT_IN_PREFIX: FileSystemLoader(_BUILT_IN_DIRECTORY)}),
                    FileSystemLoader([*override_directories, _BUILT_IN_DIRECTORY]),
                ]
            ),
            autoescape=lambda name: not (name or "").endswith(".txt"),
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        for directory in override_directories:
            self._compile_overrides(directory)

    @property
    def locales(self) -> list[str]:
        return list(self._catalog)

    def create_translator(self, locale: str) -> Translator:
        return Translator(self._project, self._catalog, locale)

    def render_template(self, name: str, locale: str, variables: Mapping[str, object]) -> str:
        """Raise `RenderError` if the template fails."""
        try:
            return self._environment.get_template(name).render(variables, t=self.create_translator(locale))
        except Exception as error:  # a template can raise anything that its expressions can
            raise RenderError(f"{OVERRIDE_DIRECTORY_NAME}/{name}: {type(error).__name__}: {error}") from error

    def _compile_overrides(self, directory: Path) -> None:
        for name in FileSystemLoader(directory).list_templates():
            if name.rpartition(".")[2] in _TEMPLATE_EXTENSIONS:
                try:
                    self._environment.get_template(name)
                except TemplateSyntaxError as error:
                    raise ProjectError(f"{directory / name}, line {error.lineno}: {error.message}") from None
                except (OSError, UnicodeError) as error:
                    raise ProjectError(f"{directory / name} cannot be read as UTF-8 text: {error}.") from None


def _isolate_text(text: str) -> str:
    return f"\N{FIRST STRONG ISOLATE}{text}\N{POP DIRECTIONAL ISOLATE}"


def _load_catalog(override_directories: list[Path]) -> _Catalog:
    catalog: _Catalog = read_toml_file(_BUILT_IN_DIRECTORY / _WORDS_FILE_NAME)
    english_texts = dict(catalog[_FALLBACK_LOCALE])
    for path in filter(Path.is_file, (directory / _WORDS_FILE_NAME for directory in override_directories)):
        tables = read_toml_file(path)
        spellings = index_by_locale(tables)
        for name, texts in tables.items():
            if name not in spellings.values() or not isinstance(texts, dict):
                raise ProjectError(f"{path}: `{name}` must be a table with the name of a locale, such as [de].")
            for key, text in texts.items():
                if problem := _find_text_problem(key, text, english_texts):
                    raise ProjectError(f"{path}: `{name}.{key}` {problem}")
        for locale, name in spellings.items():
            catalog[locale] = catalog.get(locale, {}) | tables[name]
    return catalog


def _find_text_problem(key: str, text: object, english_texts: Mapping[str, str]) -> str | None:
    if key not in english_texts:
        return f"is not a text of the page.{suggest_name(key, english_texts)}"
    if not isinstance(text, str):
        return "must be a string."
    allowed_names = _list_placeholders(english_texts[key])
    try:
        if _list_placeholders(text) <= allowed_names:
            return None
    except ValueError:
        return "has an unmatched brace. Write {{ or }} for a literal one."
    return f"has an unknown placeholder. It can have: {', '.join(sorted(allowed_names)) or 'none'}."


def _list_placeholders(text: str) -> set[str]:
    return {name for _, name, _, _ in Formatter().parse(text) if name is not None}
