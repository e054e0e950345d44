"""What a run covers: a period of a tenant's calendar, or events.

The field names of these structs are a stored format.
"""

import re
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from msgspec import Struct, json, structs

EVENT_LABEL_PREFIX = "event:"  # the period label of an event's run is this prefix and the event's id

_TIMESTAMP_LABEL_PATTERN = re.compile(r"\d{4}-?\d\d-?\d\d[T ]\d.*", re.IGNORECASE)
_WEEK_OR_QUARTER_LABEL_PATTERN = re.compile(r"\d{4}-[WQ]\d+", re.IGNORECASE)

_encode_json = json.Encoder(decimal_format="number").encode
decode_event_json = json.Decoder(float_hook=Decimal).decode


def is_timestamp_label(label: str) -> bool:
    """Return True if `label` has the form that periods get if they do not consist of whole days."""
    return bool(_TIMESTAMP_LABEL_PATTERN.fullmatch(label))


def is_period_name(label: str) -> bool:
    """Return True if `label` has a form whose dates only a report's calendar knows, as `FY2026-27` or `2026-P01` do."""
    return (
        any(map(str.isalpha, label))
        and any(map(str.isdecimal, label))
        and label.isprintable()
        and ".." not in f".{label}."  # it must be usable at either end of a range
        and not (is_timestamp_label(label) or _WEEK_OR_QUARTER_LABEL_PATTERN.fullmatch(label))
    )


def encode_event_json(value: object) -> str:
    """Encode with exact decimals and the spacing of PostgreSQL's `jsonb`.

    A payload then has the same size whether it was emitted through SQL, HTTP or the command line.
    """
    return json.format(_encode_json(value), indent=0).decode()


class ReportEvent(Struct, frozen=True):
    """An event, as queries and templates receive it."""

    number: int  # the primary key in the ledger
    id: str  # the id that the application gave it
    kind: str
    partition: str | None
    at: datetime
    data: str  # a JSON object

    def get_query_parameters(self) -> dict[str, object]:
        """Return the payload fields, with lists and objects as JSON text, and the event's attributes.

        An attribute overrides a payload field of the same name, except for `id`.
        """
        payload_fields = {
            name: encode_event_json(value) if isinstance(value, dict | list) else value
            for name, value in decode_event_json(self.data).items()
        }
        attributes = {"kind": self.kind, "event_id": self.id, "partition": self.partition, "data": self.data}
        return {"id": self.id} | payload_fields | attributes

    def get_template_fields(self) -> dict[str, Any]:
        """Return the fields of the template variable `event`. A payload field overrides only `at`."""
        data: dict[str, Any] = decode_event_json(self.data)
        attributes = {"id": self.id, "kind": self.kind, "partition": self.partition, "data": data, "payload": data}
        return {"at": self.at} | data | attributes


class Window(Struct, frozen=True):
    """The time range that a dataset is read for, with the conventions of `Period`."""

    start: datetime
    end: datetime
    start_date: date
    end_date: date

    def get_query_parameters(self) -> dict[str, object]:
        return structs.asdict(self)


class Period(Struct, frozen=True):
    """Timestamps are in UTC and dates are local. Both ranges are half-open, and end where the next period starts."""

    label: str
    start: datetime
    end: datetime
    start_date: date
    end_date: date
    due: datetime
    events: tuple[ReportEvent, ...] = ()  # if there are any, the bounds are only displayed and never queried

    @property
    def window(self) -> Window:
        return Window(start=self.start, end=self.end, start_date=self.start_date, end_date=self.end_date)

    def get_query_parameters(self) -> dict[str, object]:
        return self.window.get_query_parameters()
