"""A rendered mail, before MIME encoding."""

from markupsafe import escape
from msgspec import Struct, structs
from pybase64 import b64encode_as_string


class Attachment(Struct, frozen=True, gc=False):
    name: str
    media_type: str
    content: bytes

    def to_data_url(self) -> str:
        return f"data:{self.media_type};base64,{b64encode_as_string(self.content)}"


class RenderedMail(Struct, frozen=True, gc=False):
    subscriber_name: str
    subject: str
    text: str | None
    html: str | None
    attachments: tuple[Attachment, ...] = ()
    images: tuple[Attachment, ...] = ()  # the HTML refers to each as `cid:NAME`

    def add_footer_link(self, label: str, url: str) -> RenderedMail:
        """Return a copy with the link appended to each body part that does not contain it yet."""
        text, html, href = self.text, self.html, str(escape(url))
        if text is not None and url not in text:
            text = f"{text.rstrip()}\n\n{label}: {url}\n"
        if html is not None and href not in html:
            body, closing_tag, trailer = html.partition("</body>")
            footer = f'<p style="font-size:12px"><a href="{href}">{escape(label)}</a></p>'
            html = body + footer + closing_tag + trailer
        return structs.replace(self, text=text, html=html)
