"""The edition: what all mails of a run have in common, frozen when its data was read.

The field names of these structs are a stored format.
"""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Any, Literal, Self

import msgspec
from msgspec import UNSET, Raw, Struct, UnsetType

from core.datetimes import get_zone
from reports.models.addressing import Addressing, MailAddresses
from reports.models.columns import ColumnType
from reports.models.identifiers import is_blank
from reports.models.period import EVENT_LABEL_PREFIX, Period, Window
from reports.models.serialization import decode_msgpack, decode_msgpack_extension, encode_msgpack, to_serializable

LATE_DATASET_PREFIX = "late."  # prefixes the name of the dataset that holds another dataset's late rows
EVENTS_DATASET_NAME = " events"  # the dataset that holds each subscriber's events in a digest
_decode_raw_values = msgspec.msgpack.Decoder(list[Raw]).decode

# How a mail carries its files. "auto" attaches them, and uses download links if the relay finds the mail too large.
type AttachmentMode = Literal["auto", "link", "file"]


class DatasetDisplay(Struct, frozen=True):
    """The presentation of a dataset in attachments and in the default table."""

    columns: list[str]  # the columns of attachments
    inline: list[str]  # the columns of the default table
    ids: list[str]  # identifier columns, which are formatted as text even if they hold numbers
    attach: list[str]  # attachment formats
    totals: list[str] | UnsetType = UNSET  # the columns that the workbook sums, if the report names them
    is_omitted_from_workbook: bool | UnsetType = UNSET


class FormerSender(Struct, frozen=True):
    """A `from` that an edition had until it was corrected."""

    sender: str
    replaced_at: datetime


class Edition(Struct, frozen=True):
    report: str
    number: int
    tenant: dict[str, Any]
    period: Period
    period_timezone: str
    sender: str
    reply_to: str | None
    subscriber_columns: list[str]
    columns: dict[str, list[str]]  # by dataset name
    shared: dict[str, list[Any]]  # the rows of each shared dataset
    mandatory: bool = False
    displays: dict[str, DatasetDisplay] = {}
    pdf: bool = False
    # Both are empty in an edition of format 1. A column that had only blank values may be missing.
    subscriber_types: dict[str, ColumnType] = {}
    column_types: dict[str, dict[str, ColumnType]] = {}  # by dataset name, then by column name
    former_senders: list[FormerSender] | UnsetType = UNSET  # oldest first; not encoded unless there is one
    option_columns: dict[str, str] | UnsetType = UNSET  # `[per_subscriber]`, with the names of `subscriber_columns`
    windows: dict[str, Window] | UnsetType = UNSET  # by the name of each dataset that has a `window`
    attach_as: AttachmentMode | UnsetType = UNSET  # not encoded for "auto"
    has_page_features: bool | UnsetType = UNSET  # the subscriber's page offers choices or an archive for the report
    addressing: Addressing | UnsetType = UNSET  # not encoded unless the report uses one of its options
    workbook: bool | UnsetType = UNSET  # the report attaches its datasets as one workbook
    paper: str | UnsetType = UNSET  # of the PDF
    frequency: str | UnsetType = UNSET  # the `every` of the period, if it has one

    @property
    def password_column(self) -> str | None:
        """The subscriber column that nothing may show. Only `build_option_reader` reads it."""
        return self.option_columns.get("pdf_password") if self.option_columns else None

    def is_dataset_attached(self, name: str) -> bool:
        """Return whether the dataset `name` has a file of its own, or a sheet in the workbook."""
        display = self.displays[name]
        return bool(display.attach or (self.workbook and not display.is_omitted_from_workbook))

    def to_bytes(self) -> bytes:
        return encode_msgpack(msgspec.structs.replace(self, tenant=to_serializable(self.tenant)))

    @classmethod
    def from_bytes(cls, encoded: bytes) -> Self:
        return msgspec.msgpack.decode(encoded, type=cls, ext_hook=decode_msgpack_extension)

    def replace_sender(self, sender: str, replaced_at: datetime) -> Self:
        former_senders = [*(self.former_senders or ()), FormerSender(self.sender, replaced_at)]
        return msgspec.structs.replace(self, sender=sender, former_senders=former_senders)

    def restore_sender(self, sent_at: datetime) -> Self:
        """Return this edition with the sender that it had at `sent_at`."""
        senders = (former.sender for former in self.former_senders or () if sent_at < former.replaced_at)
        return msgspec.structs.replace(self, sender=next(senders, self.sender))

    def decode_subscriber_fields(self, fields: bytes) -> tuple[dict[str, Any], int]:
        """Return a subscriber's frozen row by column name without the password, and their mail's edition number."""
        values = decode_msgpack(fields)
        displayed_number = values.pop() if len(values) > len(self.subscriber_columns) else self.number
        subscriber = dict(zip(self.subscriber_columns, values, strict=True))
        if self.option_columns and (password_column := self.password_column):
            del subscriber[password_column]
        return subscriber, displayed_number

    def get_option(self, subscriber: Mapping[str, Any], option: str) -> Any:
        """Return the `[per_subscriber]` `option` from a decoded row, or None if it is blank or has no column."""
        if not self.option_columns or option not in self.option_columns:
            return None
        value = subscriber[self.option_columns[option]]
        return None if is_blank(value) else value

    def build_option_reader(self, option: str) -> Callable[[bytes], Any] | None:
        """Return a function that does `get_option` on a frozen row, or None if `option` has no column."""
        if not self.option_columns or option not in self.option_columns:
            return None
        index = self.subscriber_columns.index(self.option_columns[option])

        def read_option(fields: bytes) -> Any:
            value = decode_msgpack(_decode_raw_values(fields)[index])
            return None if is_blank(value) else value

        return read_option

    def list_mail_addresses(self, subscriber: Mapping[str, Any]) -> MailAddresses:
        """Return the addresses of a subscriber's mail, from their decoded row and the report's own."""
        cc, bcc = self.get_option(subscriber, "cc"), self.get_option(subscriber, "bcc")
        return MailAddresses.from_cells(subscriber["email"], cc, bcc, self.addressing or Addressing())

    def remove_first_mail_marker(self, fields: bytes) -> bytes:
        """Return a subscriber's frozen row without the value that `add_first_mail_marker` may have appended."""
        if self.number == 1:
            return fields
        return encode_msgpack(_decode_raw_values(fields)[: len(self.subscriber_columns)])

    def get_period_fields(self) -> dict[str, object]:
        """Return the fields of the template variable `period`."""
        period = self.period
        # A digest reduced to one event still has the label of a removed event, which may be another subscriber's.
        label = EVENT_LABEL_PREFIX + period.events[0].id if period.events else period.label
        return {"label": label, "frequency": self.frequency or None} | self._localize_window(period.window)

    def get_window_fields(self) -> dict[str, dict[str, object]]:
        """Return the template variable `windows`: the bounds that each dataset was read for, by its name."""
        windows = dict.fromkeys(self.displays, self.period.window) | (self.windows or {})
        return {name: self._localize_window(window) for name, window in windows.items()}

    def _localize_window(self, window: Window) -> dict[str, object]:
        zone = get_zone(self.period_timezone)
        return {
            "start": window.start.astimezone(zone),
            "end": window.end.astimezone(zone),
            "first_day": window.start_date,
            "last_day": max(window.start_date, (window.end - timedelta(microseconds=1)).astimezone(zone).date()),
        }


def add_first_mail_marker(fields: bytes) -> bytes:
    """Append the edition number 1 to a subscriber's row, so that their mail of a later edition is no correction."""
    return encode_msgpack([*_decode_raw_values(fields), 1])
