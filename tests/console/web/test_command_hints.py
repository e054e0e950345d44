"""No page mentions a command-line flag."""

import ast
import re

from console.web.wording import remove_command_options
from tests.console.web.helpers import create_failure_scenario, get_page_text
from tests.support.project import REPORT_DATE, REPOSITORY_ROOT

FLAG_PATTERN = re.compile(r"(?<![\w-])--[a-z]{2}")
# What these packages say reaches a page as a finding, a note, a reason or an error.
PAGE_PACKAGES = (
    "ledger",
    "scheduler",
    *(f"operations/{name}" for name in ("lookup", "monitoring", "remediation", "replay")),
)


def iter_messages(node):
    """Yield each string below `node` that has a sentence, except docstrings. A formatted value becomes `X`."""
    match node:
        case ast.JoinedStr():
            yield "".join(part.value if isinstance(part, ast.Constant) else "X" for part in node.values)
        case ast.Constant(value=str()):
            yield node.value
        case ast.Expr(value=ast.Constant()):
            return
        case _:
            for child in ast.iter_child_nodes(node):
                yield from iter_messages(child)


def test_no_shared_message_keeps_a_flag():
    paths = [path for package in PAGE_PACKAGES for path in (REPOSITORY_ROOT / package).rglob("*.py")]
    messages = [message for path in paths for message in iter_messages(ast.parse(path.read_text()))]
    sentences = [message for message in messages if FLAG_PATTERN.search(message) and len(message.split()) > 2]
    assert sentences
    assert [text for text in map(remove_command_options, sentences) if FLAG_PATTERN.search(text)] == []


def test_replay_plan_names_no_flag(sqlite_project, start_console):
    create_failure_scenario(sqlite_project, "acme")
    client = start_console(sqlite_project).create_browser_client()
    text = get_page_text(client.get("/replay/plan", params={"report": "shipments", "period": REPORT_DATE}))
    assert "refused this same address" in text and not FLAG_PATTERN.search(text)


def test_finding_on_the_overview_names_no_flag(sqlite_project, start_console):
    sqlite_project.run_cli_json("emit", "shipped", "--tenant", "acme", "--id", "first")
    sqlite_project.run_scheduler_once()
    text = get_page_text(start_console(sqlite_project).create_browser_client().get("/overview"))
    assert "No report listened" in text and not FLAG_PATTERN.search(text)
