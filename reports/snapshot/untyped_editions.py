"""Adds column types to an edition of format 1, so that it can be compared with a typed edition of the same period.

Without this, a mail whose data is unchanged would differ only because its text cells are now parsed, or
because the only tenant of a project without `tenants` is now named after the sender.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import structs

from config.settings import DEFAULT_NAME
from reports.models.columns import ColumnType
from reports.models.conversion import convert_value
from reports.models.edition import LATE_DATASET_PREFIX, Edition
from reports.models.serialization import decode_msgpack, encode_msgpack, to_serializable


class EditionUpgrader:
    """Re-encodes the content of an untyped `edition` with the types of `typed_edition`. It writes nothing."""

    def __init__(self, edition: Edition, typed_edition: Edition) -> None:
        tenant = edition.tenant
        if tenant["id"] == tenant["name"] == DEFAULT_NAME:
            tenant = tenant | {"name": typed_edition.tenant["name"]}
        self._edition = structs.replace(
            edition,
            tenant=tenant,
            subscriber_types=typed_edition.subscriber_types,
            column_types=typed_edition.column_types,
        )

    def encode_edition(self) -> bytes:
        shared = {name: self._upgrade_rows(name, rows) for name, rows in self._edition.shared.items()}
        return structs.replace(self._edition, shared=shared).to_bytes()

    def upgrade_fields(self, fields: bytes) -> bytes:
        edition = self._edition
        return encode_msgpack(
            _upgrade_row(decode_msgpack(fields), edition.subscriber_columns, edition.subscriber_types)
        )

    def upgrade_content_chunk(self, chunk: bytes) -> bytes:
        return encode_msgpack(
            [(position, name, self._upgrade_rows(name, rows)) for position, name, rows in decode_msgpack(chunk)]
        )

    def _upgrade_rows(self, dataset_name: str, rows: Sequence[Sequence[Any]]) -> list[list[Any]]:
        column_types = self._edition.column_types.get(dataset_name.removeprefix(LATE_DATASET_PREFIX), {})
        return [_upgrade_row(row, self._edition.columns[dataset_name], column_types) for row in rows]


def _upgrade_row(row: Sequence[Any], columns: Sequence[str], column_types: Mapping[str, ColumnType]) -> list[Any]:
    return [
        to_serializable(_upgrade_value(value, column_types.get(name))) for name, value in zip(columns, row, strict=True)
    ]


def _upgrade_value(value: Any, column_type: ColumnType | None) -> Any:
    """Convert `value` only if that keeps its meaning. A type that reinterprets it, as LOCAL does, is a correction."""
    keeps_meaning = isinstance(value, str | list) and column_type is not ColumnType.LOCAL
    return convert_value(value, column_type) if keeps_meaning else value
