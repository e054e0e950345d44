"""Deleting event payloads. A keyed hash remains, which tells a repeat of an event from another event with its id.

The SQL function `emit` computes the same hash, so its input is part of the ledger's format.
"""

import json
from collections.abc import Collection
from decimal import Decimal
from hashlib import sha256
from itertools import batched

from sqlalchemy import bindparam, select, update

from ledger.db.connection import Transaction
from ledger.db.schema import get_ledger_secret
from ledger.db.sql_types import in_id_list
from ledger.tables import events

_HASH_BYTES = 8
_BATCH_SIZE = 500

_SELECT_PAYLOADS = select(events.c.id, events.c.payload).where(
    in_id_list(events.c.id, "ids"), events.c.payload.is_not(None)
)
_DELETE_PAYLOAD = (
    update(events).where(events.c.id == bindparam("event_id")).values(payload=None, payload_hash=bindparam("hash"))
)


def delete_payloads(transaction: Transaction, event_ids: Collection[int]) -> None:
    """Replace the payload of each event that still has one with its hash."""
    secret = get_ledger_secret(transaction)
    for batch in batched(event_ids, _BATCH_SIZE, strict=False):
        payloads = transaction.fetch_dict(_SELECT_PAYLOADS, ids=list(batch))
        if rows := [{"event_id": key, "hash": _hash_payload(secret, payload)} for key, payload in payloads.items()]:
            transaction.connection.execute(_DELETE_PAYLOAD, rows)


def matches_deleted_payload(transaction: Transaction, event_id: int, payload: str) -> bool | None:
    """Return whether the event's deleted payload was equal to `payload`, or None if it left no hash, as in format 1."""
    stored_hash = transaction.execute(select(events.c.payload_hash).where(events.c.id == event_id)).scalar_one()
    return None if stored_hash is None else bool(stored_hash == _hash_payload(get_ledger_secret(transaction), payload))


def _hash_payload(secret: bytes, payload: str) -> bytes | None:
    """Return None for a payload that is nested too deeply to read, which only the SQL function accepts."""
    try:
        text = _format_canonical_json(json.loads(payload, parse_float=Decimal, parse_int=Decimal))
    except RecursionError:
        return None
    return sha256(secret + text.encode()).digest()[:_HASH_BYTES]


def _format_canonical_json(value: object) -> str:
    """Return `value` as PostgreSQL prints `jsonb`, but without trailing zeros in a number's fraction."""
    match value:
        case dict():
            keys = sorted(value, key=lambda key: (len(key.encode()), key.encode()))
            members = (f"{_format_canonical_json(key)}: {_format_canonical_json(value[key])}" for key in keys)
            return f"{{{', '.join(members)}}}"
        case list():
            return f"[{', '.join(map(_format_canonical_json, value))}]"
        case Decimal():
            digits = f"{value:f}" if value else "0"
            return digits.rstrip("0").rstrip(".") if "." in digits else digits
    return json.dumps(value, ensure_ascii=False)
