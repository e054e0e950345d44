"""Reading a subscriber's name and locale from the fields that were frozen with a delivery."""

from collections.abc import Collection
from contextlib import suppress
from typing import Self

import msgspec
from msgspec import Struct

from config.branding import normalize_locale
from core.text import sanitize_text
from ledger.db.connection import Transaction
from ledger.runs.snapshots import fetch_frozen_editions
from reports.models.serialization import decode_msgpack
from reports.snapshot.audience.choices import format_source_cell, get_setting_column

_MAX_NAME_LENGTH = 200


class _TenantFields(Struct, frozen=True):
    locale: str | None = None


class SubscriberFieldReader(Struct, frozen=True):
    """The fields of an `Edition` that are needed here. Decoding only these skips its shared rows."""

    subscriber_columns: list[str] = []
    option_columns: dict[str, str] = {}
    tenant: _TenantFields = _TenantFields()

    @classmethod
    def from_edition(cls, frozen_edition: bytes | None) -> Self:
        """`frozen_edition` is None once it has been pruned. Such a reader finds no value."""
        return msgspec.msgpack.decode(frozen_edition, type=cls) if frozen_edition else cls()

    def read_name(self, fields: bytes | None) -> str | None:
        return " ".join(sanitize_text(self._read_text(fields, "name")).split())[:_MAX_NAME_LENGTH] or None

    def read_locale(self, fields: bytes | None) -> str | None:
        """Return the locale of the subscriber's mail: their own if it is valid, or else their tenant's."""
        if locale := self._read_text(fields, "locale"):
            with suppress(ValueError):
                return normalize_locale(locale)
        return self.tenant.locale

    def read_setting(self, fields: bytes, setting: str) -> str:
        """Return the cell of a setting that subscribers can choose, or "" if it is blank or has no column."""
        return format_source_cell(self._read_cell(fields, get_setting_column(self.option_columns, setting)))

    def has_first_mail_marker(self, fields: bytes) -> bool:
        """Return True if `fields` has the value that `add_first_mail_marker` appends."""
        return len(decode_msgpack(fields)) > len(self.subscriber_columns)

    def _read_text(self, fields: bytes | None, column_name: str) -> str:
        value = self._read_cell(fields, column_name)
        return "" if value is None else str(value)

    def _read_cell(self, fields: bytes | None, column_name: str | None) -> object:
        if fields is None or column_name not in self.subscriber_columns:
            return None
        return decode_msgpack(fields)[self.subscriber_columns.index(column_name)]


def load_field_readers(transaction: Transaction, run_ids: Collection[int]) -> dict[int, SubscriberFieldReader]:
    frozen_editions = fetch_frozen_editions(transaction, run_ids)
    return {run_id: SubscriberFieldReader.from_edition(frozen_editions.get(run_id)) for run_id in run_ids}
