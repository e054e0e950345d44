"""Answering an input error with the submitted form: its page is rendered again, with the error and the typed values.

This works on the rendered HTML, so it covers every form, and no route or template has to handle errors itself.
"""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field
from html.parser import HTMLParser
from http import HTTPStatus
from itertools import accumulate
from posixpath import dirname
from typing import override
from urllib.parse import unquote, urlsplit

from fastapi import Request, Response
from markupsafe import Markup
from starlette.datastructures import ImmutableMultiDict
from starlette.types import Message

_FORM_PAGE_FIELD = "form_page"
# These hidden fields can differ between two renderings of one form. The others identify it.
_VOLATILE_FIELDS = ("csrf_token", "fingerprint", _FORM_PAGE_FIELD)
_FORWARDED_HEADERS = (b"host", b"cookie", b"authorization")


@dataclass(frozen=True, kw_only=True)
class FormSubmission:
    method: str  # in lower case
    path: str
    values: ImmutableMultiDict[str, str]


async def render_form_with_error(request: Request, status: HTTPStatus, message: Markup) -> Response | None:
    """Return the page of the form that a browser submitted, or None if `request` did not come from one."""
    if "text/html" not in request.headers.get("accept", ""):
        return None
    path = request.url.path
    if request.method == "POST":
        items = [(name, str(value)) for name, value in (await request.form()).multi_items()]
        page_urls = [value for name, value in items if name == _FORM_PAGE_FIELD][:1]
    else:
        # A query form is on the page that it requests, on that page's parent, or on the referring page.
        items = request.query_params.multi_items()
        page_urls = [path, dirname(path), request.headers.get("referer", "")] if items else []
    submission = FormSubmission(method=request.method.lower(), path=path, values=ImmutableMultiDict(items))
    for page_url in filter(None, page_urls):
        headers, html = await _fetch_page(request, page_url)
        if filled_html := fill_form(html, urlsplit(page_url).path, submission, message):
            response = Response(filled_html, status)
            response.raw_headers += [header for header in headers if header[0] != b"content-length"]
            return response
    return None


async def _fetch_page(request: Request, url: str) -> tuple[list[tuple[bytes, bytes]], str]:
    """Get the path and query of `url` from this application, as the same user. The HTML is empty on a failure."""
    url_parts = urlsplit(url)
    scope = {name: request.scope.get(name) for name in ("type", "asgi", "http_version", "scheme", "server", "client")}
    scope |= {
        "method": "GET",
        "path": unquote(url_parts.path),
        "query_string": url_parts.query.encode(),
        "headers": [header for header in request.headers.raw if header[0] in _FORWARDED_HEADERS],
    }
    requests: list[Message] = [{"type": "http.request"}]
    messages: list[Message] = []

    async def receive_message() -> Message:
        if not requests:
            await asyncio.Future()  # the client never disconnects
        return requests.pop()

    async def collect_message(message: Message) -> None:
        messages.append(message)

    await request.app(scope, receive_message, collect_message)
    start, *chunks = messages
    is_page = start["status"] == HTTPStatus.OK and dict(start["headers"]).get(b"content-type", b"").startswith(
        b"text/html"
    )
    return start["headers"], b"".join(chunk.get("body", b"") for chunk in chunks).decode() if is_page else ""


@dataclass(kw_only=True)
class _StartTag:
    name: str
    attributes: dict[str, str | None]
    start: int  # this and `end` are offsets in the page
    end: int
    text: str = ""  # up to the next start tag

    def render_with(self, **changes: str | bool) -> str:
        """Return the tag with `changes`, in which a boolean adds or removes an attribute without a value."""
        attributes = {name: value or "" for name, value in self.attributes.items()} | changes
        rendered_attributes = (
            Markup(' {}="{}"').format(name, "" if value is True else value)
            for name, value in attributes.items()
            if value is not False
        )
        return f"<{self.name}{''.join(rendered_attributes)}>"


@dataclass(kw_only=True)
class _Form:
    tag: _StartTag
    dialog: _StartTag | None
    controls: list[_StartTag] = field(default_factory=list)

    def matches_submission(self, submission: FormSubmission, page_path: str) -> bool:
        action_path = unquote(urlsplit(self.tag.attributes.get("action") or page_path).path)
        return (self.tag.attributes.get("method", "get"), action_path) == (submission.method, submission.path) and all(
            (attributes.get("value") or "") in submission.values.getlist(attributes.get("name"))
            for attributes in (control.attributes for control in self.controls)
            if attributes.get("type") == "hidden" and attributes.get("name") not in _VOLATILE_FIELDS
        )


class _FormParser(HTMLParser):
    """Collects the forms of a page."""

    def __init__(self, html: str) -> None:
        super().__init__()
        self.forms: list[_Form] = []
        self._line_offsets = [0, *accumulate(len(line) + 1 for line in html.split("\n"))]
        self._dialog: _StartTag | None = None
        self._form: _Form | None = None
        self._last_tag: _StartTag | None = None
        self.feed(html)

    @override
    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        line_number, column = self.getpos()
        start = self._line_offsets[line_number - 1] + column
        end = start + len(self.get_starttag_text() or "")
        self._last_tag = _StartTag(name=tag, attributes=dict(attrs), start=start, end=end)
        if tag == "dialog":
            self._dialog = self._last_tag
        elif tag == "form":
            self._form = _Form(tag=self._last_tag, dialog=self._dialog)
            self.forms.append(self._form)
        elif self._form and tag in ("input", "select", "option"):
            self._form.controls.append(self._last_tag)

    @override
    def handle_data(self, data: str) -> None:
        if self._last_tag:
            self._last_tag.text += data

    @override
    def handle_endtag(self, tag: str) -> None:
        if tag == "dialog":
            self._dialog = None
        elif tag == "form":
            self._form = None


def fill_form(html: str, page_path: str, submission: FormSubmission, message: Markup) -> str | None:
    """Return `html` with the submitted values and `message` in the submitted form, or None if it has no such form."""
    form = next((form for form in _FormParser(html).forms if form.matches_submission(submission, page_path)), None)
    if form is None:
        return None
    alert = Markup('<p class="alert danger form-error" role="alert">{}</p>').format(message)
    replacements = [(form.dialog, form.dialog.render_with(open=True))] if form.dialog else []
    replacements += [(form.tag, f"{form.tag.render_with()}{alert}"), *_iter_filled_controls(form, submission.values)]
    parts, offset = [], 0
    for tag, replacement in replacements:
        parts += [html[offset : tag.start], replacement]
        offset = tag.end
    return "".join((*parts, html[offset:]))


def _iter_filled_controls(form: _Form, values: ImmutableMultiDict[str, str]) -> Iterator[tuple[_StartTag, str]]:
    submitted_values: list[str] = []
    for control in form.controls:
        input_type = control.attributes.get("type")
        if control.name == "option":  # it belongs to the preceding `select`
            is_selected = control.attributes.get("value", control.text.strip()) in submitted_values
            yield control, control.render_with(selected=is_selected)
            continue
        submitted_values = values.getlist(control.attributes.get("name"))
        if input_type in ("checkbox", "radio"):
            yield control, control.render_with(checked=control.attributes.get("value", "on") in submitted_values)
        elif control.name == "input" and input_type not in ("hidden", "password") and submitted_values:
            yield control, control.render_with(value=submitted_values[0])
