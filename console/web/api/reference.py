"""The titles, descriptions and examples of the OpenAPI document, which `reference.toml` holds."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from console.web.api.schema_names import SCHEMA_REFERENCE_PREFIX

type JsonObject = dict[str, Any]

_EMPTY_VALUES = {"string": "", "integer": 0, "number": 0, "boolean": False, "object": {}, "null": None}


class FieldReference(Struct, frozen=True, array_like=True):
    description: str
    example: Any = None  # None selects the default or the empty value of the field's type


class SchemaReference(Struct, frozen=True, forbid_unknown_fields=True):
    title: str
    description: str
    fields: dict[str, FieldReference] = {}


class OperationReference(Struct, frozen=True, forbid_unknown_fields=True):
    parameters: dict[str, FieldReference] = {}
    request: JsonObject | None = None  # an example; None selects the required fields


class ApiReference(Struct, frozen=True, forbid_unknown_fields=True):
    introduction: str
    statuses: dict[str, str]
    fields: dict[str, FieldReference]  # for a field or parameter that has no entry of its own
    schemas: dict[str, SchemaReference]
    operations: dict[str, OperationReference]


def load_reference() -> ApiReference:
    return msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=ApiReference)


def apply_reference(document: JsonObject, reference: ApiReference) -> None:
    """Add the text and the examples of `reference` to `document`. A description in the code takes precedence."""
    document["info"]["description"] = reference.introduction
    schemas = document["components"]["schemas"]
    for name, schema in schemas.items():
        if entry := reference.schemas.get(name):
            schema |= {"title": entry.title, "description": entry.description}
        _describe_properties(schema, reference.fields | (entry.fields if entry else {}))
    for operations in document["paths"].values():
        for operation in operations.values():
            _describe_operation(operation, reference, schemas)


def _describe_properties(schema: JsonObject, fields: dict[str, FieldReference]) -> None:
    for name, property_schema in schema.get("properties", {}).items():
        property_schema.pop("title", None)  # generated from the Python name
        if field := fields.get(name):
            property_schema.setdefault("description", field.description)
            if field.example is not None:
                property_schema["examples"] = [field.example]


def _describe_operation(operation: JsonObject, reference: ApiReference, schemas: JsonObject) -> None:
    entry = reference.operations.get(operation["operationId"], OperationReference())
    fields = reference.fields | entry.parameters
    for parameter in operation.get("parameters", ()):
        if field := fields.get(parameter["name"]):
            parameter.setdefault("description", field.description)
            if field.example is not None:
                parameter["example"] = field.example
    for content in operation.get("requestBody", {}).get("content", {}).values():
        _describe_properties(content["schema"], fields)
        content["example"] = entry.request or _build_example(content["schema"], schemas, only_required=True)
    for content in operation["responses"]["200"]["content"].values():
        content.setdefault("example", _build_example(content["schema"], schemas))


def _build_example(schema: JsonObject, schemas: JsonObject, *, only_required: bool = False) -> Any:
    """Return a value of `schema` that is composed of its fields' examples."""
    match schema:
        case {"examples": [example, *_]}:
            return example
        case {"$ref": target}:
            target_schema = schemas[target.removeprefix(SCHEMA_REFERENCE_PREFIX)]
            return _build_example(target_schema, schemas, only_required=only_required)
        case {"properties": properties}:
            names = schema.get("required", ()) if only_required else properties
            return {name: _build_example(properties[name], schemas) for name in names}
        case {"anyOf": alternatives}:
            return None if {"type": "null"} in alternatives else _build_example(alternatives[0], schemas)
        case {"items": item_schema}:
            return [_build_example(item_schema, schemas)] if "$ref" in item_schema else []
        case {"enum": [value, *_]} | {"default": value}:
            return value
        case _:
            return _EMPTY_VALUES[schema.get("type", "null")]
