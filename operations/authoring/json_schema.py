"""JSON Schemas of the TOML files, for completion and validation in editors.

They are generated from the settings classes. A schema accepts all that the loader does, and catches unknown keys and
wrong types. It requires no key, since the environment may supply any, and leaves the rules that relate several
settings to `reportfan check`.
"""

import json
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any, override

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

import templates
from config.fields import SECRET_FILE_SUFFIX, Secret, parse_duration, read_toml_file, resolve_settings_path
from config.settings import Settings
from core.errors import InvalidRequestError
from operations.authoring.fixtures import TEST_FILE_NAME, CaseDefinition
from reports.definition import DEFINITION_FILE_NAME, ReportDefinition
from reports.project import SETTINGS_FILE_NAME

SCHEMA_DIRECTORY_NAME = ".schemas"
MODELS_BY_FILE_NAME: Mapping[str, type[BaseModel]] = {
    SETTINGS_FILE_NAME: Settings,
    DEFINITION_FILE_NAME: ReportDefinition,
    TEST_FILE_NAME: CaseDefinition,
}

_DESCRIPTIONS_PATH = Path(templates.__file__).parent / "schema_descriptions.toml"
_DIALECT = "http://json-schema.org/draft-07/schema#"  # the latest that all TOML editors support
_STRING = {"type": "string"}
_SECRET = {**_STRING, "writeOnly": True}
_SCHEMAS_BY_PARSER: Mapping[object, JsonSchemaValue] = {
    parse_duration: {**_STRING, "pattern": r"^\s*(\d+(\.\d+)?\s*([mM][sS]|[smhdwySMHDWY])\s*)+$"},
    resolve_settings_path: _STRING,
    Secret: _SECRET,
}
_SECONDS_PER_UNIT = {"y": 365 * 86_400, "d": 86_400, "h": 3600, "m": 60, "s": 1}


class _TomlSchemaGenerator(GenerateJsonSchema):
    """Describes the values as they are written in TOML, instead of the values that they are parsed into."""

    @override
    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])  # TOML has no null

    @override
    def function_plain_schema(self, schema: core_schema.PlainValidatorFunctionSchema) -> JsonSchemaValue:
        if known_schema := _SCHEMAS_BY_PARSER.get(schema["function"]["function"]):
            return dict(known_schema)
        return super().function_plain_schema(schema)

    @override
    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        """Add the shorthand that a field's validator expands: one item for a list, and a string for a table."""
        json_schema = super().function_before_schema(schema)
        if "json_schema_input_schema" in schema:  # the validator declares what it accepts
            return json_schema
        if "items" in json_schema:
            return {"anyOf": [json_schema, json_schema["items"]]}
        return {"anyOf": [json_schema, _STRING]} if "$ref" in json_schema else json_schema

    @override
    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        json_schema, default = self.generate_inner(schema["schema"]), schema.get("default")
        if isinstance(default, timedelta):
            return json_schema | {"default": _format_duration(default)}
        is_written_as_is = isinstance(default, str) or (isinstance(default, int) and "type" in json_schema)
        return json_schema | {"default": default} if is_written_as_is else json_schema


def build_json_schema(file_name: str) -> JsonSchemaValue:
    """Return the schema of the TOML file `file_name`, a key of `MODELS_BY_FILE_NAME`."""
    generated = MODELS_BY_FILE_NAME[file_name].model_json_schema(schema_generator=_TomlSchemaGenerator)
    schema = _inline_references(generated, generated.pop("$defs", {}))
    if file_name == SETTINGS_FILE_NAME:
        _add_settings_shorthands(schema["properties"])
    elif file_name == DEFINITION_FILE_NAME:
        _add_report_shorthands(schema["properties"])
    _describe_settings(schema, (), read_toml_file(_DESCRIPTIONS_PATH)[file_name])
    return {"$schema": _DIALECT, "title": file_name, **schema}


def write_json_schemas(project_root: Path) -> dict[str, Path]:
    """Write every schema, and return its path by the TOML file's name. Raise `InvalidRequestError` if that fails."""
    directory = project_root / SCHEMA_DIRECTORY_NAME
    paths = {file_name: directory / Path(file_name).with_suffix(".json") for file_name in MODELS_BY_FILE_NAME}
    try:
        directory.mkdir(exist_ok=True)
        for file_name, path in paths.items():
            path.write_text(json.dumps(build_json_schema(file_name), indent=2) + "\n")
    except OSError as error:
        raise InvalidRequestError(f"{directory} cannot be written: {error.strerror}.") from error
    return paths


def _inline_references(schema: JsonSchemaValue, definitions: Mapping[str, JsonSchemaValue]) -> JsonSchemaValue:
    """Return a copy of `schema` that shares no part, without the titles and docstrings of Python classes."""
    if reference := schema.get("$ref"):
        schema = definitions[reference.rpartition("/")[2]] | schema
    result: dict[str, Any] = {}
    for keyword, value in schema.items():
        match keyword, value:
            case "$ref" | "title" | "description" | "format" | "uniqueItems" | "required", _:
                continue
            case "properties" | "patternProperties", _:
                result[keyword] = {name: _inline_references(item, definitions) for name, item in value.items()}
            case "anyOf", _:
                result[keyword] = [_inline_references(item, definitions) for item in value]
            case _, dict():
                result[keyword] = _inline_references(value, definitions)
            case _:
                result[keyword] = value
    return result


def _add_settings_shorthands(properties: JsonSchemaValue) -> None:
    sources = properties["sources"]
    sources["additionalProperties"] = {"anyOf": [sources["additionalProperties"], dict(_STRING)]}


def _add_report_shorthands(properties: JsonSchemaValue) -> None:
    properties["all_tenants"] = {"type": "boolean"}
    properties["subscribers"] = {"anyOf": [properties["subscribers"], dict(_STRING)]}
    frequency = properties["every"]
    properties["every"] = {"anyOf": [frequency, {"type": "array", "items": frequency, "minItems": 1}]}
    for name in ("on", "anchor"):  # with several frequencies, a table by frequency
        properties[name] = {"anyOf": [properties[name], {"type": "object", "additionalProperties": properties[name]}]}


def _describe_settings(schema: JsonSchemaValue, path: tuple[str, ...], descriptions: Mapping[str, str]) -> None:
    """Add the descriptions of the settings below `path`, and the `_file` form of each secret."""
    for alternative in schema.get("anyOf", ()):
        _describe_settings(alternative, path, descriptions)
    if isinstance(item_schema := schema.get("additionalProperties"), dict):
        _describe_settings(item_schema, (*path, "NAME"), descriptions)
    for name, setting_schema in list(schema.get("properties", {}).items()):
        _describe_settings(setting_schema, (*path, name), descriptions)
        if description := _find_description((*path, name), descriptions):
            setting_schema["description"] = description
        if setting_schema.pop("writeOnly", False):
            file_description = f"The path of a file that holds `{name}`."
            schema["properties"][name + SECRET_FILE_SUFFIX] = {**_STRING, "description": file_description}


def _find_description(path: tuple[str, ...], descriptions: Mapping[str, str]) -> str | None:
    """Return the description of the dotted `path`, or else the one that all tables share under `*.KEY`."""
    return descriptions.get(".".join(path)) or descriptions.get(f"*.{path[-1]}")


def _format_duration(duration: timedelta) -> str:
    seconds = int(duration.total_seconds())
    unit = next(unit for unit, length in _SECONDS_PER_UNIT.items() if seconds % length == 0) if seconds else "s"
    return f"{seconds // _SECONDS_PER_UNIT[unit]}{unit}"
