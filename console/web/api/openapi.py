"""The OpenAPI document, and the page that displays it.

A route's docstring is published as its description, and `reference.toml` has all other text.
Its `operation_id` is a released name.
"""

import json
import shlex
from functools import cache, partial
from importlib.metadata import version
from typing import Any, get_args, get_type_hints

import msgspec
from fastapi import Request, Response
from fastapi.openapi.utils import get_openapi

from console.web.api import events, mails, monitoring, queries, remediation, subscriptions
from console.web.api.reference import ApiReference, JsonObject, apply_reference, load_reference
from console.web.api.responses import BinaryResponse, ErrorBody, TypedJsonResponse
from console.web.api.schema_names import SCHEMA_REFERENCE_PREFIX, apply_schema_names
from console.web.auth import AuthorizedRoute, ReadAccess, create_authorized_router
from console.web.templating import build_url, render_page
from operations.auth.tokens import ROLE_PERMISSIONS

router = create_authorized_router("/api")

DOCUMENTED_ROUTERS = (
    queries.router,
    mails.router,
    remediation.router,
    subscriptions.router,
    events.router,
    monitoring.router,
)
_ERROR_CONTENT = {TypedJsonResponse.media_type: {"schema": {"$ref": SCHEMA_REFERENCE_PREFIX + ErrorBody.__name__}}}


@router.get("/openapi.json")
def get_openapi_document(_: ReadAccess) -> TypedJsonResponse[dict[str, Any]]:
    return TypedJsonResponse(build_openapi_document())


@router.get("/docs")
def show_api_reference(request: Request, scoped_context: ReadAccess) -> Response:
    base_url = (scoped_context.context.project.settings.web.url or str(request.base_url)).rstrip("/")
    return render_page(
        request,
        "api.html",
        document=build_openapi_document(),
        format_curl_command=partial(_format_curl_command, base_url),
        format_example=_format_example,
    )


@cache
def build_openapi_document() -> dict[str, Any]:
    """Combine FastAPI's description of the requests (pydantic models) with msgspec's of the responses (structs)."""
    routes = [
        route for api_router in DOCUMENTED_ROUTERS for route in api_router.routes if isinstance(route, AuthorizedRoute)
    ]
    document = get_openapi(title="reportfan", version=version("reportfan"), routes=routes)
    reference = load_reference()
    (_, *body_schemas), response_components = msgspec.json.schema_components(
        [ErrorBody, *(_get_json_body_type(route) or str for route in routes)],
        ref_template=SCHEMA_REFERENCE_PREFIX + "{name}",
    )
    for route, body_schema in zip(routes, body_schemas, strict=True):
        [operation] = (document["paths"][route.path][method.lower()] for method in route.methods or ())
        operation |= _describe_operation(route, operation, body_schema, reference)
    request_components = {
        name: schema for name, schema in document["components"]["schemas"].items() if "ValidationError" not in name
    }
    document["components"] = {
        "schemas": request_components | response_components,
        "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
    }
    document = apply_schema_names(document)
    apply_reference(document, reference)
    return document


def _get_json_body_type(route: AuthorizedRoute) -> Any:
    """Return the `T` of a route that returns `TypedJsonResponse[T]`, or None if it returns anything else."""
    return next(iter(get_args(get_type_hints(route.endpoint)["return"])), None)


def _describe_operation(
    route: AuthorizedRoute, operation: JsonObject, body_schema: JsonObject, reference: ApiReference
) -> JsonObject:
    """Return the roles and the responses of `route`."""
    roles = [role for role, permissions in ROLE_PERMISSIONS.items() if route.required_permission in permissions]
    error_statuses = {503}
    if roles:
        error_statuses |= {401, 403}
    if operation.keys() & {"parameters", "requestBody"}:
        error_statuses |= {400, 404, 409, 422, 502}
    if "requestBody" in operation:
        error_statuses.add(413)
    contents = {200: _describe_success_content(route, body_schema)} | dict.fromkeys(
        sorted(error_statuses), _ERROR_CONTENT
    )
    return {
        "security": [{"token": roles}] if roles else [],
        "responses": {
            str(status): {"description": reference.statuses[str(status)], "content": content}
            for status, content in contents.items()
        },
    }


def _describe_success_content(route: AuthorizedRoute, body_schema: JsonObject) -> JsonObject:
    if _get_json_body_type(route):
        return {TypedJsonResponse.media_type: {"schema": body_schema}}
    if get_type_hints(route.endpoint)["return"] is BinaryResponse:
        return {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}, "example": "(the file)"}}
    return {"text/plain": {"schema": body_schema, "example": "reportfan_healthy 1.0"}}


def _format_curl_command(base_url: str, method: str, path: str, operation: JsonObject) -> str:
    """Return a shell command that calls `operation` with the examples of its required parameters and its body."""
    parameters = [parameter for parameter in operation.get("parameters", ()) if parameter["required"]]
    path_values, query_values = (
        {parameter["name"]: parameter.get("example", "") for parameter in parameters if parameter["in"] == location}
        for location in ("path", "query")
    )
    arguments = [base_url + build_url(path.format(**path_values), **query_values)]
    if body := operation.get("requestBody"):
        arguments += ["--json", json.dumps(body["content"][TypedJsonResponse.media_type]["example"])]
    elif method != "get":
        arguments += ["-X", method.upper()]
    authorization = '-H "Authorization: Bearer $TOKEN" ' if operation["security"] else ""
    return f"curl {authorization}{shlex.join(arguments)}"


def _format_example(example: object) -> str:
    return example if isinstance(example, str) else json.dumps(example, indent=2)
