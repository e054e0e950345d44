"""Hashes of what each subscriber's mail is rendered from. Two reads of unchanged data give equal hashes.

The order of rows is ignored, because a source may return tied rows in any order.
"""

from collections import defaultdict
from functools import lru_cache
from hashlib import blake2b

from msgspec import Raw, msgpack

from reports.models.serialization import encode_msgpack
from reports.rendering.loading.field_usage import find_referenced_fields
from reports.snapshot.snapshot import Snapshot, Subscriber

_HASH_LENGTH = 16
_OWNER_CACHE_SIZE = 1024  # many subscribers may share an owner
_IMPLICITLY_RENDERED_FIELDS = frozenset({"name", "locale"})
_decode_row_chunk = msgpack.Decoder(tuple[int, str, list[Raw]]).decode
_decode_raw_cells = msgpack.Decoder(list[Raw]).decode


class ContentHasher:
    """Hashes the mails of one snapshot without rendering them."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        edition = msgpack.decode(snapshot.frozen_edition)
        edition["shared"] = {name: sorted(map(encode_msgpack, rows)) for name, rows in edition["shared"].items()}
        self._edition_hash = blake2b(encode_msgpack((snapshot.templates.version, edition)), digest_size=_HASH_LENGTH)
        self._get_owner_hash = lru_cache(_OWNER_CACHE_SIZE)(self._hash_owner_rows)
        # A column that no template reads, such as the time of the last sign-in, may differ on every read.
        referenced_fields = find_referenced_fields(snapshot.templates.without_logo, "subscriber")
        implicit_fields = _IMPLICITLY_RENDERED_FIELDS.union((snapshot.edition.option_columns or {}).values())
        self._field_indexes = [
            index
            for index, name in enumerate(snapshot.edition.subscriber_columns)
            if referenced_fields is None or name in referenced_fields or name in implicit_fields
        ]

    def compute_hash(self, subscriber: Subscriber) -> str:
        content_hash = self._edition_hash.copy()
        cells = _decode_raw_cells(subscriber.fields)
        for index in self._field_indexes:
            content_hash.update(cells[index])
        for owner in subscriber.owners:
            content_hash.update(self._get_owner_hash(owner))
        return content_hash.hexdigest()

    def _hash_owner_rows(self, owner: str) -> bytes:
        rows_by_dataset: defaultdict[str, list[bytes]] = defaultdict(list)
        for _, row_chunk in self._snapshot.spool.iter_owner_row_chunks(self._snapshot.snapshot_id, owner):
            _, name, rows = _decode_row_chunk(row_chunk)
            rows_by_dataset[name] += map(bytes, rows)
        for dataset_rows in rows_by_dataset.values():
            dataset_rows.sort()
        return blake2b(encode_msgpack(rows_by_dataset), digest_size=_HASH_LENGTH).digest()
