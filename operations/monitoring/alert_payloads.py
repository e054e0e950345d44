"""The JSON body of an alert webhook, in the format of the service that the URL belongs to.

A finding may quote a relay's reply or a tenant's data, so each format keeps its text from becoming a mention or a link
with a label of its own.
"""

import re
from collections.abc import Callable, Sequence

import msgspec

from config.destinations import SLACK_URL_PATTERN, TEAMS_CONNECTOR_URL_PATTERN, TEAMS_WORKFLOW_URL_PATTERN
from core.text import format_count
from delivery.payloads.chat_markup import (
    JsonObject,
    build_slack_message,
    build_teams_message,
    build_teams_text,
    disable_markdown,
    escape_slack_text,
)
from operations.monitoring.health import Finding

_MAX_CHAT_TEXT_LENGTH = 3500  # within Slack's 4,000 characters, Teams' 28 KB and Google Chat's 32,000 bytes
_GOOGLE_CHAT_BRACKETS = str.maketrans("<>", "\N{FULLWIDTH LESS-THAN SIGN}\N{FULLWIDTH GREATER-THAN SIGN}")


def build_alert_payload(url: str, ledger_name: str, findings: Sequence[Finding]) -> JsonObject:
    """Return the body for the chat service at `url`, or the generic body for any other URL."""
    for url_pattern, build_payload in _BUILDERS_BY_URL_PATTERN.items():
        if re.match(rf"https://{url_pattern}", url, re.IGNORECASE):
            return build_payload(ledger_name, findings)
    return _build_generic_payload(ledger_name, findings)


def _build_generic_payload(ledger_name: str, findings: Sequence[Finding]) -> JsonObject:
    # Slack-compatible services, such as Mattermost, display `text`.
    text = escape_slack_text("\n".join(finding.message for finding in findings))
    return {"text": text, "ledger": ledger_name, "findings": msgspec.to_builtins(findings)}


def _build_slack_payload(ledger_name: str, findings: Sequence[Finding]) -> JsonObject:
    return build_slack_message("\n".join(_format_chat_lines(ledger_name, findings)))


def _build_google_chat_payload(ledger_name: str, findings: Sequence[Finding]) -> JsonObject:
    # Google Chat rejects unknown fields, and has no escape for the brackets of `<users/all>` and `<URL|label>`.
    text = "\n".join(_format_chat_lines(ledger_name, findings))
    return {"text": disable_markdown(text).translate(_GOOGLE_CHAT_BRACKETS)}


def _build_teams_payload(ledger_name: str, findings: Sequence[Finding]) -> JsonObject:
    return build_teams_message(list(map(build_teams_text, _format_chat_lines(ledger_name, findings))), version="1.2")


def _build_workflow_payload(ledger_name: str, findings: Sequence[Finding]) -> JsonObject:
    """A Teams workflow has the same kind of URL as any other flow, which may read the generic fields."""
    return _build_generic_payload(ledger_name, findings) | _build_teams_payload(ledger_name, findings)


def _format_chat_lines(ledger_name: str, findings: Sequence[Finding]) -> list[str]:
    """Return a heading and as many findings as fit into one message, followed by the count of the others."""
    lines = [f"reportfan: {format_count(len(findings), 'new finding')} in {ledger_name}"]
    remaining_length = _MAX_CHAT_TEXT_LENGTH
    for index, finding in enumerate(findings):
        line = f"[{finding.id}] {finding.message}"[:_MAX_CHAT_TEXT_LENGTH]
        remaining_length -= len(line)
        if remaining_length < 0:
            return [*lines, f"{len(findings) - index:,} more: run `reportfan health`."]
        lines.append(line)
    return lines


_BUILDERS_BY_URL_PATTERN: dict[str, Callable[[str, Sequence[Finding]], JsonObject]] = {
    SLACK_URL_PATTERN: _build_slack_payload,
    r"chat\.googleapis\.com/": _build_google_chat_payload,
    TEAMS_CONNECTOR_URL_PATTERN: _build_teams_payload,
    TEAMS_WORKFLOW_URL_PATTERN: _build_workflow_payload,
}
