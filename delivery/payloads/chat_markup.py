"""The markup of Slack and Teams, which reports and alerts share. No text becomes a mention or a labelled link."""

import html
import re
from collections.abc import Sequence

type JsonObject = dict[str, object]

_MENTION_PREFIX = re.compile(r"(?<![^\W_])@")  # not the @ of an address


def disable_markdown(text: str) -> str:
    """Break `@channel`, `[label](URL)` and `[label]: URL` with an invisible character."""
    text = _MENTION_PREFIX.sub("@\N{ZERO WIDTH SPACE}", text)
    return re.sub(r"\](?=[(:])", "]\N{ZERO WIDTH SPACE}", text)


def escape_slack_text(text: str) -> str:
    return html.escape(disable_markdown(text), quote=False)


def build_slack_message(text: str) -> JsonObject:
    return {"text": escape_slack_text(text), "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}


def build_teams_text(text: str, **style: object) -> JsonObject:
    # Unlike a TextBlock, a TextRun is not parsed as Markdown. A mention would need an entry in `msteams.entities`.
    return {"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": disable_markdown(text), **style}]}


def build_teams_message(elements: Sequence[JsonObject], *, version: str, **card_options: object) -> JsonObject:
    """Return a message with one Adaptive Card of that schema `version`."""
    card = {"type": "AdaptiveCard", "version": version, "body": elements, **card_options}
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None, "content": card}
    return {"type": "message", "attachments": [attachment]}
