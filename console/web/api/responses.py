"""JSON responses. They contain the same values as the commands' `--json` output."""

import msgspec
from fastapi import Request, Response

from operations.queries.pagination import ResultPage

type BinaryResponse = Response  # a route with this return type is documented as returning a file


class ErrorBody(msgspec.Struct, frozen=True):
    error: str


class TypedJsonResponse[T](Response):
    """A route annotated to return `TypedJsonResponse[T]` has `T` as its response schema in the OpenAPI document."""

    media_type = "application/json"

    def __init__(self, value: T, status_code: int = 200) -> None:
        super().__init__(msgspec.json.encode(value), status_code)


def build_paginated_response[T, Cursor](request: Request, page: ResultPage[T, Cursor]) -> TypedJsonResponse[list[T]]:
    """Return the items of `page`, with the URL of the next page, if any, in a `Link` header."""
    response = TypedJsonResponse(page.items)
    if page.next_cursor is not None:
        next_url = request.url.include_query_params(after=page.next_cursor)
        response.headers["Link"] = f'<{next_url.path}?{next_url.query}>; rel="next"'
    return response
