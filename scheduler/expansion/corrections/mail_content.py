"""What one subscriber's mail is rendered from, and how two such mails differ."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from enum import Enum, auto
from hashlib import sha256

from msgspec import Raw, Struct, msgpack, structs
from pydantic import SecretStr

from core.errors import RenderError
from ledger.deliveries.queries import Delivery
from reports.models.edition import Edition
from reports.rendering.loading.template_set import TemplateSet
from reports.rendering.renderer import HTML_PART_NAME, TEXT_PART_NAME, MailRenderer
from reports.rendering.rows import sort_row_chunks
from reports.snapshot.audience.choices import get_setting_column
from scheduler.expansion.corrections.row_alignment import EncodedDataset, EncodedRow, align_datasets

_PASSWORD_PART_NAME = "PDF password"
_decode_raw_cells = msgpack.Decoder(list[Raw]).decode
_decode_raw_rows = msgpack.Decoder(list[list[Raw]]).decode


class ContentMatch(Enum):
    IDENTICAL = auto()
    REORDERED = auto()  # The same rows in another order, as a source may return rows that tie in ORDER BY.
    DIFFERENT = auto()


class PartDiff(Struct, frozen=True, kw_only=True):
    """The lines that differ in one part of a mail. A line that has only moved is in neither list."""

    part: str  # The subject, a body, or the name of an attached table.
    removed: tuple[str, ...]
    added: tuple[str, ...]


class EditionRenderer:
    """An edition with one version of the templates, and a hash of both that ignores the edition's number."""

    def __init__(self, frozen_edition: bytes, templates: TemplateSet) -> None:
        self.edition = Edition.from_bytes(frozen_edition)
        self.mail_renderer = MailRenderer(self.edition, templates)
        self._templates = templates
        self._edition_fields = msgpack.decode(frozen_edition)
        self.input_hash = sha256(msgpack.encode((templates.version, self._edition_fields | {"number": None}))).digest()
        self._aligned_renderers: dict[bytes, EditionRenderer] = {}

    def align_shared_rows(self, reference: EditionRenderer) -> EditionRenderer:
        """Return a renderer whose shared rows are in the order of those of `reference`."""
        if reference.input_hash not in self._aligned_renderers:
            renderer = self
            if moved_rows := align_datasets(self._encode_shared_datasets(), reference._encode_shared_datasets()):
                shared = self._edition_fields["shared"] | _to_raw_cells(moved_rows)
                renderer = EditionRenderer(msgpack.encode(self._edition_fields | {"shared": shared}), self._templates)
            self._aligned_renderers[reference.input_hash] = renderer
        return self._aligned_renderers[reference.input_hash]

    def _encode_shared_datasets(self) -> dict[str, EncodedDataset]:
        return {
            name: EncodedDataset(self.edition.columns[name], [list(map(msgpack.encode, row)) for row in rows])
            for name, rows in self._edition_fields["shared"].items()
        }


class MailContent(Struct, frozen=True, kw_only=True):
    """Everything that one subscriber's mail is rendered from."""

    renderer: EditionRenderer
    fields: bytes
    row_chunks: list[bytes]
    is_correction: bool = False  # The mail is labelled as one, which no comparison takes into account.

    def get_render_inputs(self) -> object:
        return self.renderer.input_hash, self.fields, sort_row_chunks(self.row_chunks)

    def compute_fingerprint(self, delivery: Delivery) -> bytes | None:
        """Return a hash of the mail as rendered for the recipient of `delivery`, or None if rendering fails."""
        try:
            return self.renderer.mail_renderer.compute_fingerprint(
                delivery.subscriber, delivery.address, self.fields, self.row_chunks
            )
        except RenderError:
            return None

    def read_password(self) -> SecretStr | None:
        return self.renderer.mail_renderer.read_password(self.fields)

    def render_lines(self, delivery: Delivery) -> dict[str, list[str]]:
        """Return the lines of each part of the mail as rendered for the recipient of `delivery`, or the error."""
        try:
            return self.renderer.mail_renderer.render_part_lines(
                delivery.subscriber, delivery.address, self.fields, self.row_chunks
            )
        except RenderError as error:
            return {"Rendering error": [str(error)]}

    def align_rows(self, reference: MailContent) -> MailContent:
        """Return this content with its rows in the order of those of `reference`, or itself if none would move."""
        renderer = self.renderer.align_shared_rows(reference.renderer)
        datasets = self._decode_owned_datasets()
        if not (moved_rows := align_datasets(datasets, reference._decode_owned_datasets())):
            return self if renderer is self.renderer else structs.replace(self, renderer=renderer)
        rows_by_dataset = _to_raw_cells({name: dataset.rows for name, dataset in datasets.items()} | moved_rows)
        row_chunks = [(position, name, rows) for position, (name, rows) in enumerate(rows_by_dataset.items())]
        return structs.replace(self, renderer=renderer, row_chunks=[msgpack.encode(row_chunks)])

    def copy_settings(self, reference: MailContent, settings: Collection[str]) -> MailContent:
        """Return this content with the subscriber's cells for `settings` as `reference` has them."""
        if not settings:
            return self
        cells: list[Raw | None] = [*_decode_raw_cells(self.fields)]
        reference_cells = _decode_raw_cells(reference.fields)
        for setting in settings:
            if (index := self._find_setting_index(setting)) is not None:
                reference_index = reference._find_setting_index(setting)
                cells[index] = None if reference_index is None else reference_cells[reference_index]
        return structs.replace(self, fields=msgpack.encode(cells))

    def _find_setting_index(self, setting: str) -> int | None:
        edition = self.renderer.edition
        column = get_setting_column(edition.option_columns or {}, setting)
        return edition.subscriber_columns.index(column) if column in edition.subscriber_columns else None

    def _decode_owned_datasets(self) -> dict[str, EncodedDataset]:
        rows_by_dataset: defaultdict[str, list[EncodedRow]] = defaultdict(list)
        for name, rows in sort_row_chunks(self.row_chunks):
            rows_by_dataset[name] += (list(map(bytes, row)) for row in _decode_raw_rows(rows))
        columns = self.renderer.edition.columns
        return {name: EncodedDataset(columns[name], rows) for name, rows in rows_by_dataset.items()}


def match_contents(delivery: Delivery, old_content: MailContent, new_content: MailContent) -> ContentMatch:
    """Compare two mails for the recipient of `delivery`. Equal inputs make rendering unnecessary."""
    if old_content.get_render_inputs() == new_content.get_render_inputs():
        return ContentMatch.IDENTICAL
    old_fingerprint = old_content.compute_fingerprint(delivery)
    new_fingerprint = new_content.compute_fingerprint(delivery)
    if old_fingerprint == new_fingerprint:
        return ContentMatch.IDENTICAL
    # Both orders are compared, because a truncated table may show a changed row in only one of them.
    new_in_old_order = new_content.align_rows(old_content)
    is_reordered = (
        new_in_old_order is not new_content
        and new_in_old_order.compute_fingerprint(delivery) == old_fingerprint
        and old_content.align_rows(new_content).compute_fingerprint(delivery) == new_fingerprint
    )
    return ContentMatch.REORDERED if is_reordered else ContentMatch.DIFFERENT


def diff_contents(delivery: Delivery, old_content: MailContent, new_content: MailContent) -> tuple[PartDiff, ...]:
    """Return the parts that differ. The HTML part is omitted if the text part shows a difference."""
    old_parts, new_parts = old_content.render_lines(delivery), new_content.render_lines(delivery)
    diffs: dict[str, PartDiff] = {}
    for part in old_parts | new_parts:
        padded_lines = old_parts.get(part, []), new_parts.get(part, [])
        old_lines, new_lines = (Counter(" ".join(line.split()) for line in lines) for lines in padded_lines)
        if old_lines == new_lines:  # only the padding shows that a value has moved into a blank cell beside it
            old_lines, new_lines = map(Counter, padded_lines)
        if old_lines != new_lines:
            removed, added = old_lines - new_lines, new_lines - old_lines
            diffs[part] = PartDiff(part=part, removed=tuple(removed.elements()), added=tuple(added.elements()))
    if TEXT_PART_NAME in diffs:
        diffs.pop(HTML_PART_NAME, None)
    if (old_password := old_content.read_password()) != (new_password := new_content.read_password()):
        diffs[_PASSWORD_PART_NAME] = PartDiff(
            part=_PASSWORD_PART_NAME,
            removed=("(the earlier password)",) if old_password else (),
            added=("(a new password)",) if new_password else (),
        )
    return tuple(diffs.values())


def _to_raw_cells(rows_by_dataset: Mapping[str, Sequence[EncodedRow]]) -> dict[str, list[list[Raw]]]:
    return {name: [list(map(Raw, row)) for row in rows] for name, rows in rows_by_dataset.items()}
