"""Building of a mail's attachments: naming them, and dispatching each to the writer of its format."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from reports.attachments.base import AttachmentSpec, AttachmentWriter, TableContent, WriterContext
from reports.attachments.file_names import deduplicate_stems, sanitize_file_name
from reports.attachments.registry import get_attachment_format
from reports.models.mail import Attachment


class _CachedAttachment(Struct, frozen=True):
    content: TableContent
    attachment: Attachment


class AttachmentBuilder:
    """Builds the attachments of a run's mails in one locale."""

    def __init__(self, context: WriterContext) -> None:
        self._context = context
        self._writers: dict[str, AttachmentWriter[Any]] = {}
        # The previous mail's tables, by stem and format, so that a shared dataset is written only once.
        self._cache: dict[tuple[str, str], _CachedAttachment] = {}

    def build_attachments(self, specs: Sequence[AttachmentSpec[Any]]) -> tuple[Attachment, ...]:
        """Return an attachment with a unique name for each of one mail's `specs`, or raise `RenderError`."""
        attachments = []
        next_cache = {}
        for stem, spec in zip(_assign_stems(specs), specs, strict=True):
            cached = self._cache.get((stem, spec.format_name)) if isinstance(spec.content, TableContent) else None
            # Only the rows of a shared dataset are the same object in two mails.
            if cached and cached.content.rows is spec.content.rows and cached.content == spec.content:
                attachment = cached.attachment
            else:
                attachment = self._get_writer(spec.format_name).write_attachment(stem, spec.content)
            if self._context.edition.shared and isinstance(spec.content, TableContent):
                next_cache[stem, spec.format_name] = _CachedAttachment(spec.content, attachment)
            attachments.append(attachment)
        self._cache = next_cache
        return tuple(attachments)

    def _get_writer(self, format_name: str) -> AttachmentWriter[Any]:
        if format_name not in self._writers:
            self._writers[format_name] = get_attachment_format(format_name).load_writer_class()(self._context)
        return self._writers[format_name]


def _assign_stems(specs: Sequence[AttachmentSpec[Any]]) -> list[str]:
    """Return a sanitized stem for each spec. Specs of different formats may share one, as their extensions differ."""
    if len(specs) == 1:
        return [sanitize_file_name(specs[0].stem)]
    stems_by_format = defaultdict(list)
    for spec in specs:
        stems_by_format[spec.format_name].append(sanitize_file_name(spec.stem))
    unique_stems = {format_name: iter(deduplicate_stems(stems)) for format_name, stems in stems_by_format.items()}
    return [next(unique_stems[spec.format_name]) for spec in specs]
