"""Validating and storing incoming events, by the same rules as the SQL function `emit`."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from http import HTTPStatus
from typing import Any

import msgspec
from msgspec import Struct

from core.datetimes import SUPPORTED_YEARS
from core.errors import InvalidRequestError
from ledger.db.connection import Ledger, Transaction
from ledger.events.deleted_payloads import matches_deleted_payload
from ledger.events.store import MAX_EXTERNAL_ID_LENGTH, MAX_PAYLOAD_LENGTH, NewEvent, insert_event
from reports.models.period import decode_event_json, encode_event_json

EVENT_FIELD_NAMES = ("kind", "tenant", "id", "partition", "data", "send_at")
MAX_EVENT_LINE_BYTES = 1_000_000

_MAX_NESTING_DEPTH = 100
_MAX_DECIMAL_EXPONENT = 1000
_CONTROL_OR_SURROGATE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class EventConflictError(InvalidRequestError):
    """An event with the same tenant, kind and id exists, and has a different payload or partition."""

    http_status = HTTPStatus.CONFLICT


class EmitResult(Struct, frozen=True):
    kind: str
    tenant: str
    id: str
    new: bool  # False for a duplicate, which changes nothing


def emit_event(ledger: Ledger, event: NewEvent) -> EmitResult:
    """Store `event`. Raise `EventConflictError` if a different event has its id."""
    [result] = emit_events(ledger, [event])
    if isinstance(result, EventConflictError):
        raise result
    return result


def emit_events(ledger: Ledger, events: Sequence[NewEvent]) -> list[EmitResult | EventConflictError]:
    """Store `events` in order, in one transaction. A conflict is returned, not raised, so it affects no other event."""

    def insert_events(transaction: Transaction) -> list[EmitResult | EventConflictError]:
        transaction.notify_listeners()
        return [_store_event(transaction, event) for event in events]

    return ledger.write(insert_events) if events else []


def emit_json_lines(
    ledger: Ledger, chunks: Iterable[bytes], defaults: Mapping[str, object]
) -> Iterator[tuple[int, EmitResult | InvalidRequestError]]:
    """Store a JSON Lines stream, committing after each chunk. Yield the number and result of each non-blank line."""
    line_number = 0
    for lines in _iter_line_batches(chunks):
        valid_events: dict[int, NewEvent] = {}
        results: dict[int, EmitResult | InvalidRequestError] = {}
        for line in lines:
            line_number += 1
            if not line.strip():
                continue
            try:
                valid_events[line_number] = build_new_event({**defaults, **parse_json_object(line, "The line")})
            except InvalidRequestError as error:
                results[line_number] = error
        results.update(zip(valid_events, emit_events(ledger, list(valid_events.values())), strict=True))
        yield from sorted(results.items())


def parse_json_object(text: str | bytes, description: str) -> dict[str, Any]:
    """Decode a JSON object. Raise `InvalidRequestError` with a message that starts with `description`."""
    if len(text) > MAX_EVENT_LINE_BYTES:
        raise InvalidRequestError(f"{description} is longer than {MAX_EVENT_LINE_BYTES:,} bytes.")
    try:
        value = decode_event_json(text if isinstance(text, str) else text.decode("utf-8-sig"))
    except UnicodeError:
        raise InvalidRequestError(f"{description} is not UTF-8 text.") from None
    except (msgspec.MsgspecError, RecursionError, ArithmeticError) as error:
        raise InvalidRequestError(f"{description} cannot be read: {error}.") from None
    if not isinstance(value, dict):
        raise InvalidRequestError(f'{description} is not a JSON object, such as {{"id": 7}}.')
    return value


def build_new_event(fields: Mapping[str, Any]) -> NewEvent:
    """Build an event from `fields`, keyed by `EVENT_FIELD_NAMES`. Raise `InvalidRequestError` if one is invalid."""
    if unknown_names := fields.keys() - EVENT_FIELD_NAMES:
        raise InvalidRequestError(
            f"An event has no field {min(unknown_names)[:50]!r}. Its fields are {', '.join(EVENT_FIELD_NAMES)}; "
            "put custom fields in `data`."
        )
    payload = _encode_payload(fields.get("data", {}))
    partition, send_at = fields.get("partition"), fields.get("send_at")
    return NewEvent(
        tenant=validate_event_identifier("tenant", fields.get("tenant")),
        kind=validate_event_identifier("kind", fields.get("kind")),
        external_id=validate_event_identifier("id", fields.get("id")),
        partition=None if partition is None else validate_event_identifier("partition", partition),
        send_at=None if send_at is None else parse_aware_datetime(send_at),
        payload=payload,
    )


def validate_event_identifier(field_name: str, value: object) -> str:
    """Return `value`, a string or an integer, as a string. Raise `InvalidRequestError` if it is missing or invalid."""
    if value is None:
        raise InvalidRequestError(f"The event has no `{field_name}`.")
    identifier = str(value) if type(value) is int else value
    if not isinstance(identifier, str):
        raise InvalidRequestError(f"An event's `{field_name}` must be a string or an integer, not {value!r:.50}.")
    if (
        not 0 < len(identifier) <= MAX_EXTERNAL_ID_LENGTH
        or identifier != identifier.strip()
        or _CONTROL_OR_SURROGATE.search(identifier)
    ):
        raise InvalidRequestError(
            f"An event's `{field_name}` must have 1 to {MAX_EXTERNAL_ID_LENGTH} characters, with no control character "
            f"and no space at an end; got {identifier[:50]!r}."
        )
    return identifier


def parse_aware_datetime(text: object) -> datetime:
    """Parse ISO 8601 with a UTC offset into UTC, truncated to milliseconds. Raise `InvalidRequestError` otherwise."""
    timestamp = None
    if isinstance(text, str):
        with suppress(ValueError):
            timestamp = datetime.fromisoformat(text)
    if not (timestamp and timestamp.tzinfo and timestamp.year in SUPPORTED_YEARS):
        raise InvalidRequestError(
            f"{str(text)[:50]!r} is not a time between the years {SUPPORTED_YEARS[0]} and {SUPPORTED_YEARS[-1]} "
            "with its offset. Write it like 2026-11-01T09:00+01:00 or 2026-11-01T08:00Z."
        )
    return timestamp.astimezone(UTC).replace(microsecond=timestamp.microsecond // 1000 * 1000)


def has_different_payload(first: str, second: str) -> bool:
    """Compare two JSON payloads as `jsonb` does."""
    return _normalize_json(decode_event_json(first)) != _normalize_json(decode_event_json(second))


def _encode_payload(data: object) -> str:
    if not isinstance(data, dict):
        raise InvalidRequestError("An event's `data` must be a JSON object.")
    _normalize_json(data)  # called only for its validation
    payload = encode_event_json(data)
    if len(payload) > MAX_PAYLOAD_LENGTH:
        raise InvalidRequestError(
            f"The event's data has {len(payload):,} characters, and the limit is {MAX_PAYLOAD_LENGTH:,}."
        )
    return payload


def _normalize_json(value: object, depth: int = 0) -> object:
    """Return `value` in a form with the equality of `jsonb`: 1.0 equals 1, and true does not.

    Raise `InvalidRequestError` for a value that `jsonb` cannot store.
    """
    if depth > _MAX_NESTING_DEPTH:
        raise InvalidRequestError(f"The event's data is nested more than {_MAX_NESTING_DEPTH} levels deep.")
    match value:
        case dict():
            return {_normalize_json(key): _normalize_json(item, depth + 1) for key, item in value.items()}
        case list():
            return [_normalize_json(item, depth + 1) for item in value]
        case bool():
            return (value,)  # wrapped, because True == 1 in Python
        case str() if "\0" in value:
            raise InvalidRequestError("The event's data contains a NUL character.")
        case Decimal() if abs(value.adjusted()) > _MAX_DECIMAL_EXPONENT:
            raise InvalidRequestError(
                f"The event's data contains a number with an exponent beyond {_MAX_DECIMAL_EXPONENT}."
            )
    return value


def _store_event(transaction: Transaction, event: NewEvent) -> EmitResult | EventConflictError:
    if existing := insert_event(transaction, event):
        payload = event.payload or "{}"
        has_same_payload = (
            not has_different_payload(existing.payload, payload)
            if existing.payload
            else matches_deleted_payload(transaction, existing.id, payload)
        )
        if has_same_payload is None:
            return EventConflictError(
                f"The event {event.external_id} was emitted before, and its data is no longer stored for comparison. "
                "If this is another event, give it a new id."
            )
        if not has_same_payload or existing.partition != event.partition:
            return EventConflictError(
                f"The event {event.external_id} was emitted before, with other data or another partition."
            )
    return EmitResult(kind=event.kind, tenant=event.tenant, id=event.external_id, new=existing is None)


def _iter_line_batches(chunks: Iterable[bytes]) -> Iterator[list[bytes]]:
    """Yield the lines that each chunk completes, and finally the unterminated last line."""
    partial_line = b""
    for chunk in chunks:
        *lines, partial_line = (partial_line + chunk).split(b"\n")
        partial_line = partial_line[: MAX_EVENT_LINE_BYTES + 1]  # bounds memory, and still fails the length check
        yield lines
    yield [partial_line]
