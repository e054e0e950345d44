"""Displaying a mail, whose HTML is untrusted, and serving its files."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import quote

from fastapi import Request, Response

from console.web.templating import CONTENT_SECURITY_POLICY, render_page
from core.errors import DataError, InvalidRequestError, NotFoundError, ProjectError, RenderError
from operations.authoring.preview import MailPreview

# A `srcdoc` frame inherits its page's policy in addition to its own, so the page must allow what the frame needs.
_PAGE_POLICY = (
    CONTENT_SECURITY_POLICY.replace("style-src", "style-src 'unsafe-inline'").replace("img-src", "img-src data:")
    + "; frame-src 'self'"  # for a PDF
)
_COLOUR_SCHEME_QUERY_PATTERN = re.compile(r"\(\s*prefers-color-scheme\s*:\s*(light|dark)\s*\)", re.IGNORECASE)
_PDF_MEDIA_TYPE = "application/pdf"
_FRAME_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'none'"
# The frame's sandbox forbids new windows, so targeting every link at one disables the links.
_FRAME_HEAD = f'<meta http-equiv="Content-Security-Policy" content="{_FRAME_POLICY}"><base target="_blank">'


@dataclass(frozen=True, kw_only=True)
class MailPreviewResult:
    """A mail, or the reason why it cannot be displayed. The rest of the page is useful in both cases."""

    preview: MailPreview | None = None
    error_message: str | None = None
    colour_scheme: str = "light"

    @classmethod
    def from_loader(cls, load_preview: Callable[[], MailPreview]) -> MailPreviewResult:
        try:
            return cls(preview=load_preview())
        except (InvalidRequestError, DataError, ProjectError, RenderError) as error:
            return cls(error_message=str(error))

    @property
    def iframe_html(self) -> str:
        """The mail's HTML, in which the media queries follow `colour_scheme` and not the viewer's own setting."""

        def resolve_query(match: re.Match[str]) -> str:
            return "(min-width: 0)" if match[1].lower() == self.colour_scheme else "(max-width: 0)"

        return _FRAME_HEAD + _COLOUR_SCHEME_QUERY_PATTERN.sub(resolve_query, (self.preview and self.preview.html) or "")


def render_page_with_mail(
    request: Request, template_name: str, mail: MailPreviewResult | None, *, status_code: int = 200, **variables: object
) -> Response:
    response = render_page(request, template_name, status_code=status_code, mail=mail, **variables)
    response.headers["Content-Security-Policy"] = _PAGE_POLICY
    return response


def build_download_response(
    mail: MailPreview, attachment_number: int | None, *, show_pdf_inline: bool = False
) -> Response:
    """Return an attachment (numbered from 1) or, for None, the whole mail. Raises `NotFoundError` for another number.

    The headers make a browser save the file, and never render it in the console's origin. With `show_pdf_inline`, a
    PDF goes to the browser's viewer instead, which has an origin of its own.
    """
    if attachment_number is None:
        file_name, content = f"{mail.report}-{mail.period}.eml", mail.eml
    elif 1 <= attachment_number <= len(mail.attachments):
        attachment = mail.attachments[attachment_number - 1]
        file_name, content = attachment.name, attachment.content
        if show_pdf_inline and attachment.media_type == _PDF_MEDIA_TYPE:
            policy_header = {"Content-Security-Policy": "default-src 'none'; frame-ancestors 'self'"}
            return Response(content, headers=policy_header, media_type=_PDF_MEDIA_TYPE)
    else:
        raise NotFoundError(f"The mail has no attachment {attachment_number}.")
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(file_name, safe='')}",
        "Content-Security-Policy": "sandbox; default-src 'none'",
    }
    return Response(content, headers=headers, media_type="application/octet-stream")
