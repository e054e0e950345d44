"""The building blocks of settings files: field types, the base model, and validation with readable errors."""

import ipaddress
import re
import tomllib
from collections.abc import Iterator
from datetime import timedelta
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import CoreSchema, ErrorDetails, core_schema

from core.addresses import parse_mailbox
from core.datetimes import get_zone
from core.errors import ProjectError
from core.text import find_closest_name

SECRET_FILE_SUFFIX = "_file"

_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400, "y": 365 * 86_400}
_DURATION_TERM_PATTERN = re.compile(r"(\d{1,9}(?:\.\d+)?)\s*(ms|[smhdwy])\s*")
_MAX_DURATION = timedelta(days=100 * 365)
_MIN_KEY_SIMILARITY = 0.75  # two swapped letters in a key of four
_KEY_PLACEHOLDER = "NAME"  # stands for a key that the user chooses, as in `relays.NAME.host`

type _SettingPath = tuple[str, ...]


class InputFormat(StrEnum):
    """How the numbers or dates of a spreadsheet's column are written."""

    DECIMAL_POINT = "1,234.56"
    DECIMAL_COMMA = "1.234,56"
    DAY_FIRST = "DMY"
    MONTH_FIRST = "MDY"
    YEAR_FIRST = "YMD"
    TEXT = "text"


def parse_duration(value: object) -> timedelta:
    """Parse `30s`, `1h 30m` and similar. Raise `ValueError` for anything else."""
    text = str(value).strip().lower()
    if not re.fullmatch(f"(?:{_DURATION_TERM_PATTERN.pattern})+", text):
        raise ValueError(f'{value!r} is not a duration; write a number and a unit, such as "30s", "5m", "2h" or "7d"')
    seconds = sum(float(amount) * _SECONDS_PER_UNIT[unit] for amount, unit in _DURATION_TERM_PATTERN.findall(text))
    if seconds > _MAX_DURATION.total_seconds():
        raise ValueError(f"{value!r} is longer than 100 years")
    return timedelta(seconds=seconds)


def resolve_settings_path(value: object, info: ValidationInfo) -> Path:
    """Return the path `value`, relative to the directory of the settings file that is being validated."""
    assert info.context
    if not isinstance(value, str) or "\0" in value:
        raise ValueError("must be a file name in quotes")
    return Path(info.context["directory"], value)


def resolve_sqlite_url(url: str, project_root: Path) -> str:
    """Return `url` with a relative SQLite path resolved against `project_root`. Other URLs are unchanged."""
    scheme, separator, path = url.partition(":///")
    if scheme.split("+")[0] != "sqlite" or not path or path.startswith((":memory:", "/")):
        return url
    return f"{scheme}{separator}{project_root / path}"


def is_loopback_host(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_secure_url(url: str) -> bool:
    """Return True for HTTPS, and for HTTP that does not leave this machine."""
    components = urlsplit(url)
    return components.scheme == "https" or (components.scheme == "http" and is_loopback_host(components.hostname or ""))


def require_encrypted_login(host: str, security: str) -> None:
    """Raise `ValueError` if credentials would leave this machine in plain text."""
    if security == "none" and not is_loopback_host(host):
        raise ValueError(f'a password would travel to {host} unencrypted; set security = "starttls" or "tls"')


def ensure_list(value: object) -> list[Any]:
    """Return `value` as a list, for a setting that takes one item or several."""
    return value if isinstance(value, list) else [value]


def _require_positive_duration(duration: timedelta) -> timedelta:
    if not duration:
        raise ValueError("must be longer than zero")
    return duration


def _require_secure_url(url: str) -> str:
    if not is_secure_url(url):
        raise ValueError("must start with https://, since secrets are sent to it")
    return url


def _normalize_zone_name(name: str) -> str:
    return get_zone(name).key


def _validate_mailbox(text: str) -> str:
    parse_mailbox(text)
    return text


Duration = Annotated[timedelta, PlainValidator(parse_duration)]
PositiveDuration = Annotated[Duration, AfterValidator(_require_positive_duration)]
ZoneName = Annotated[str, AfterValidator(_normalize_zone_name)]
MailboxString = Annotated[str, AfterValidator(_validate_mailbox)]
SettingsFilePath = Annotated[Path, PlainValidator(resolve_settings_path)]
InputFormats = dict[str, InputFormat]  # by column name
Port = Annotated[int, Field(ge=1, le=65535)]
SecureUrl = Annotated[str, AfterValidator(_require_secure_url)]


class Secret:
    """A secret, given inline or as a file. The file is read at each use, so a rotated secret needs no restart."""

    def __init__(self, source: object) -> None:
        if not isinstance(source, str | Path):
            raise ValueError("must be text in quotes")
        self._source = source

    @property
    def is_inline(self) -> bool:
        return isinstance(self._source, str)

    def get_secret_value(self) -> str:
        return read_text_file(self._source).strip() if isinstance(self._source, Path) else self._source

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Secret) and self._source == other._source

    def __hash__(self) -> int:
        return hash(self._source)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(cls)


class SettingsSection(BaseModel):
    """A table of a settings file. For each secret `name`, it also accepts `name_file`, a file that holds the secret."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _resolve_secret_files(cls, values: Any, info: ValidationInfo) -> Any:
        if not isinstance(values, dict):
            return values
        values = dict(values)
        for name, field in cls.model_fields.items():
            file_key = name + SECRET_FILE_SUFFIX
            if file_key in values and Secret in (field.annotation, *get_args(field.annotation)):
                values[name] = resolve_settings_path(values.pop(file_key), info)
        return values


def read_text_file(path: Path) -> str:
    """Read a UTF-8 file, with or without a byte order mark. Raise `ProjectError` if that fails."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ProjectError(f"{path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise ProjectError(f"{path} is not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from error


def read_toml_file(path: Path) -> dict[str, Any]:
    """Parse a TOML file. Raise `ProjectError` if it cannot be read or parsed."""
    try:
        return tomllib.loads(read_text_file(path))
    except tomllib.TOMLDecodeError as error:
        raise ProjectError(f"{path}: {error}.") from error


def validate_settings[M: BaseModel](model: type[M], values: dict[str, Any], path: Path) -> M:
    """Validate the `values` of the file at `path`. Raise `ProjectError`, with one line for each invalid setting.

    The message names the settings, but never repeats a value that might be a secret.
    """
    try:
        return model.model_validate(values, context={"directory": path.parent})
    except ValidationError as error:
        lines = (f"{path}: {_format_error(model, details)}" for details in error.errors(include_input=False))
        raise ProjectError("\n".join(lines)) from None


def iter_setting_names(model: type[BaseModel]) -> Iterator[str]:
    """Yield the dotted name of every setting and table, with NAME for a key that the user chooses."""
    return map(".".join, _iter_setting_paths(model))


def _iter_setting_paths(annotation: object, prefix: _SettingPath = ()) -> Iterator[_SettingPath]:
    """Yield the path of every setting below `annotation`, looking through unions, `Annotated` and dictionaries."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            path = (*prefix, field.alias or name)
            yield path
            yield from _iter_setting_paths(field.annotation, path)
    else:
        inner_prefix = (*prefix, _KEY_PLACEHOLDER) if get_origin(annotation) is dict else prefix
        for argument in get_args(annotation):
            yield from _iter_setting_paths(argument, inner_prefix)


def _format_error(model: type[BaseModel], details: ErrorDetails) -> str:
    path = tuple(str(part) for part in details["loc"] if part != "[key]")  # pydantic's marker of an invalid key
    name = ".".join(path)
    match details["type"]:
        case "extra_forbidden":
            return f"unknown setting `{name}`. {_build_unknown_setting_hint(model, path)}"
        case "missing":
            return f"`{name}` is missing."
        case _:
            message = details["msg"].removeprefix("Value error, ").replace("Input should", "should")
            return f"`{name}`: {message}." if name else f"{message}."


def _build_unknown_setting_hint(model: type[BaseModel], unknown_path: _SettingPath) -> str:
    """Suggest a near spelling in the same table, else the same key in a nested or other table, else list its keys."""
    table_path, unknown_key = unknown_path[:-1], unknown_path[-1]
    paths = [_fill_placeholders(path, table_path) for path in _iter_setting_paths(model)]
    sibling_keys = [path[-1] for path in paths if path[:-1] == table_path]
    if similar_key := find_closest_name(unknown_key.lower(), sibling_keys, min_similarity=_MIN_KEY_SIMILARITY):
        return f"Did you mean `{'.'.join((*table_path, similar_key))}`?"
    if paths_in_other_tables := [path for path in paths if path[-1] == unknown_key]:
        closest_path = max(reversed(paths_in_other_tables), key=lambda path: path[: len(table_path)] == table_path)
        return f"Did you mean `{'.'.join(closest_path)}`?"
    return f"The settings here are: {', '.join(sorted(sibling_keys))}."


def _fill_placeholders(path: _SettingPath, table_path: _SettingPath) -> _SettingPath:
    """Replace NAME in `path` with the user's key, for as long as `path` matches `table_path`."""
    if path and table_path and path[0] in (table_path[0], _KEY_PLACEHOLDER):
        return (table_path[0], *_fill_placeholders(path[1:], table_path[1:]))
    return path
