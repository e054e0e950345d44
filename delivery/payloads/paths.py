"""The paths of stored files. A value from a source becomes part of one segment, so no path leaves the root."""

from hashlib import sha256
from posixpath import splitext

from reports.attachments.file_names import sanitize_file_name
from reports.models.edition import Edition

_SHORT_KEY_LENGTH = 12
_CONTENT_HASH_LENGTH = 16
_MAX_SEGMENT_BYTES = 230  # leaves space for the content hash within the usual limit of 255
_MAX_EXTENSION_LENGTH = 8


def build_file_path(template: str, *, edition: Edition, subscriber_id: str, key: bytes, file_name: str) -> str:
    """Fill in a validated `template`. `file_name` is an attachment's, which is sanitized already."""
    first_day = edition.period.start_date
    values = {
        "tenant": sanitize_file_name(str(edition.tenant["id"])),
        "report": sanitize_file_name(edition.report),
        "period": sanitize_file_name(str(edition.get_period_fields()["label"])),
        "year": f"{first_day:%Y}",
        "month": f"{first_day:%m}",
        "day": f"{first_day:%d}",
        "edition": edition.number,
        "subscriber": sanitize_file_name(subscriber_id),
        "key": key.hex(),
        "short_key": key.hex()[:_SHORT_KEY_LENGTH],
        "file_name": file_name,
    }
    return "/".join(_shorten_segment(segment.format_map(values)) for segment in template.split("/"))


def build_alternative_path(path: str, content: bytes) -> str:
    """Return the path for `content` if another file has `path`. Only the same content has the same alternative."""
    stem, extension = splitext(path)
    return f"{stem}~{sha256(content).hexdigest()[:_CONTENT_HASH_LENGTH]}{extension}"


def _shorten_segment(segment: str) -> str:
    if len(segment.encode()) <= _MAX_SEGMENT_BYTES:
        return segment
    extension = splitext(segment)[1][:_MAX_EXTENSION_LENGTH]
    return segment.encode()[: _MAX_SEGMENT_BYTES - len(extension.encode())].decode(errors="ignore") + extension
