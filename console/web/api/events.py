"""API routes for incoming events and the outgoing status feed."""

from typing import Annotated

from fastapi import Depends, Query, Request
from pydantic import Field

from console.web.api.responses import TypedJsonResponse
from console.web.auth import EmitAccess, ReadAccess, create_authorized_router
from console.web.parameters import BoundedText, NonEmptyText, PageLimitQuery, StrictModel
from operations.events.emit import (
    EVENT_FIELD_NAMES,
    EmitResult,
    build_new_event,
    parse_aware_datetime,
    parse_json_object,
)
from operations.events.feed import ConsumerPosition, FeedPage
from operations.events.manage import EventCancellationResult, EventView

router = create_authorized_router("/api")

_EVENT_SCHEMA = {
    "type": "object",
    "required": ["kind", "tenant", "id"],
    "additionalProperties": False,
    "properties": {name: {"type": "object" if name == "data" else "string"} for name in EVENT_FIELD_NAMES},
}


class CancelEventBody(StrictModel):
    kind: NonEmptyText
    tenant: NonEmptyText
    id: NonEmptyText
    reason: BoundedText = Field("", description="The reason to record in the audit trail.")


class AcknowledgeFeedBody(StrictModel):
    consumer: NonEmptyText
    cursor: NonEmptyText = Field(description="The cursor of a page or of an entry.")


class RewindFeedBody(StrictModel):
    consumer: NonEmptyText
    timestamp: NonEmptyText = Field(alias="from", description="A timestamp with an offset, such as 2026-11-01T00:00Z.")


async def _read_raw_body(request: Request) -> bytes:
    """Return the unparsed body, because FastAPI's JSON parser would convert decimals to floats."""
    return await request.body()


@router.post(
    "/events",
    operation_id="emit",
    openapi_extra={
        "requestBody": {"required": True, "content": {TypedJsonResponse.media_type: {"schema": _EVENT_SCHEMA}}}
    },
)
def emit_event(
    scoped_context: EmitAccess, body: Annotated[bytes, Depends(_read_raw_body)]
) -> TypedJsonResponse[EmitResult]:
    """Record an event. Repeating an id with the same data changes nothing; with other data it is rejected."""
    return TypedJsonResponse(scoped_context.emit_event(build_new_event(parse_json_object(body, "The body"))))


@router.post("/events/cancel", operation_id="withdraw_event")
def cancel_event(scoped_context: EmitAccess, body: CancelEventBody) -> TypedJsonResponse[EventCancellationResult]:
    """Cancel an event for every report that has not yet prepared its mails."""
    return TypedJsonResponse(
        scoped_context.cancel_event(kind=body.kind, tenant_id=body.tenant, external_id=body.id, reason=body.reason)
    )


@router.get("/events", operation_id="events")
def list_events(
    scoped_context: ReadAccess,
    kind: BoundedText = "",
    tenant: BoundedText = "",
    external_id: Annotated[BoundedText, Query(alias="id")] = "",
    without_listener: Annotated[bool, Query(alias="unheard")] = False,
    limit: PageLimitQuery = 100,
) -> TypedJsonResponse[list[EventView]]:
    """List the newest events, and the runs that contain them."""
    events = scoped_context.list_events(
        kind=kind, tenant_id=tenant, external_id=external_id, without_listener=without_listener, limit=limit
    )
    return TypedJsonResponse(events)


@router.get("/feed", operation_id="read_feed")
def read_feed(
    scoped_context: ReadAccess, consumer: NonEmptyText, limit: PageLimitQuery = 100
) -> TypedJsonResponse[FeedPage]:
    """Return the changes of runs and deliveries after a consumer's offset, without advancing the offset."""
    return TypedJsonResponse(scoped_context.read_feed(consumer, limit))


@router.post("/feed/ack", operation_id="acknowledge_feed")
def acknowledge_feed(scoped_context: ReadAccess, body: AcknowledgeFeedBody) -> TypedJsonResponse[ConsumerPosition]:
    """Advance a consumer's offset past a cursor."""
    return TypedJsonResponse(scoped_context.acknowledge_feed_cursor(body.consumer, body.cursor))


@router.post("/feed/rewind", operation_id="rewind_feed")
def rewind_feed(scoped_context: ReadAccess, body: RewindFeedBody) -> TypedJsonResponse[ConsumerPosition]:
    """Set a consumer's offset before the first retained entry at or after a timestamp."""
    return TypedJsonResponse(scoped_context.rewind_feed_consumer(body.consumer, parse_aware_datetime(body.timestamp)))
