"""The section with download links that replaces a mail's attachments."""

from datetime import datetime

from markupsafe import Markup
from msgspec import Struct, structs

from reports.models.mail import RenderedMail
from reports.rendering.context import LocaleContext

_LAYOUT_MARKER = "<!--files-->"
_SECTION_HTML = Markup(
    '<p style="margin:22px 0 6px"><b>{heading}</b></p>{links}<p style="margin:6px 0 0;font-size:13px">{note}</p>'
)
_LINK_HTML = Markup('<p style="margin:0 0 6px"><a href="{url}">{name}</a></p>')
# For templates that were frozen before these words existed.
_DEFAULT_WORDS = {"download_files": "Download your files", "download_until": "The links work until {date}."}


class DownloadLinks(Struct, frozen=True, kw_only=True):
    base_url: str  # the number of an attachment, from 1, completes it
    expires_at: datetime


def replace_attachments(mail: RenderedMail, links: DownloadLinks, locale_context: LocaleContext) -> RenderedMail:
    """Return `mail` with a link for each attachment, at the layout's marker or else at the end."""
    words = {**_DEFAULT_WORDS, **locale_context.translations}
    heading = words["download_files"]
    note = words["download_until"].replace("{date}", locale_context.formatter.format_datetime(links.expires_at))
    urls = {file.name: f"{links.base_url}/{number}" for number, file in enumerate(mail.attachments, start=1)}
    text, html = mail.text, mail.html
    if text is not None:
        text = "\n".join((text.rstrip(), "", heading, *(f"{name}: {url}" for name, url in urls.items()), note, ""))
    if html is not None:
        link_html = Markup().join(_LINK_HTML.format(name=name, url=url) for name, url in urls.items())
        section = str(_SECTION_HTML.format(heading=heading, links=link_html, note=note))
        before, marker, after = html.partition(_LAYOUT_MARKER if _LAYOUT_MARKER in html else "</body>")
        html = before + section + marker + after
    return structs.replace(mail, text=text, html=html, attachments=())
