"""The examples in the manual and in `--help` work as they are written."""

import re
import shlex
import subprocess
import sys
import textwrap
import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from config.fields import validate_settings
from config.settings import Settings, load_settings
from operations.authoring.fixtures import CaseDefinition
from reports.definition import ReportDefinition
from reports.rendering.loading.catalog import CATALOG_FILE, load_catalog
from tests.support.cli import get_cli_command, iter_command_paths
from tests.support.documentation import DOCUMENTATION_PAGES
from tests.support.project import REPORT_DATE, REPOSITORY_ROOT, invoke_cli

COMMANDS = list(iter_command_paths())


def find_code_blocks(language, *pages):
    text = "".join((REPOSITORY_ROOT / page).read_text() for page in pages or DOCUMENTATION_PAGES)
    blocks = re.findall(rf"^ *```(?:{language})\n(.*?)^ *```", text, re.MULTILINE | re.DOTALL)
    return list(map(textwrap.dedent, blocks))  # a block in a list item is indented


def parse_command_lines(*scripts):
    """Return the arguments of each reportfan command line in `scripts`, up to the first shell operator."""
    pattern = r"(?:^|[$|:] |\$\(|bin/)reportfan ([^\n|<>&)]*)"
    command_lines = re.findall(pattern, "\n".join(scripts).replace("\\\n", ""), re.MULTILINE)
    return list(dict.fromkeys(tuple(shlex.split(arguments, comments=True)) for arguments in command_lines))


@pytest.mark.parametrize(
    "arguments",
    parse_command_lines(*find_code_blocks("sh|console"), *(get_cli_command(path).epilog for path in COMMANDS)),
    ids=" ".join,
)
def test_every_command_line_parses(arguments):
    [path] = [path for path in COMMANDS if arguments[: len(path)] == path]
    assert not get_cli_command(path).make_context(arguments[0], list(arguments[len(path) :])).args


@pytest.mark.parametrize("example", find_code_blocks("toml"))
def test_every_toml_example_is_valid(example, tmp_path):
    values = tomllib.loads(example)
    if "period" in values:
        assert validate_settings(CaseDefinition, values, Path("test.toml"))
    elif example.partition("\n")[0].endswith(CATALOG_FILE):
        (tmp_path / CATALOG_FILE).write_text(example)
        assert load_catalog([tmp_path])
    elif values.keys() <= Settings.model_fields.keys():
        (tmp_path / "reportfan.toml").write_text(example)
        assert load_settings(tmp_path / "reportfan.toml")
    else:
        required_settings = {"subject": "Hello", "subscribers": "subscribers.sql"} | (
            {} if values.keys() & {"event", "cron", "periods"} else {"every": "day"}
        )
        data = {
            name: {"owner": "id"} | ({} if dataset.keys() & {"file", "command"} else {"query": "rows.sql"}) | dataset
            for name, dataset in values.get("data", {}).items()
        }
        assert validate_settings(ReportDefinition, required_settings | values | {"data": data}, Path("report.toml"))


@pytest.mark.slow
def test_getting_started_mails_each_seller_once(tmp_path, relay, monkeypatch):
    monkeypatch.setenv("REPORTFAN_SMTP__PORT", str(relay.port))  # in place of `reportfan inbox`
    monkeypatch.chdir(tmp_path)
    tutorial = "docs/tutorial/getting-started.md"
    day = (datetime.now(UTC) - timedelta(days=3)).date()
    script = "".join(find_code_blocks("sh", tutorial)).replace("$DAY", str(day))
    script = script.replace("reportfan replay ", "reportfan replay --yes ")
    _demo, init, _inbox, *steps = parse_command_lines(script)
    assert invoke_cli(*init).exit_code == 0
    monkeypatch.chdir(init[1])
    for file_text in find_code_blocks("toml|sql", tutorial):
        path = Path(file_text.split()[1])  # each block starts with a comment that has its path
        path.parent.mkdir(exist_ok=True)
        path.write_text(file_text)
    for step in steps * 2:
        result = subprocess.run([sys.executable, "-P", "-m", "reportfan", *step], capture_output=True, text=True)
        assert result.returncode == 0, result
    assert f"{day.day} {day:%B %Y} (Prairie Tool Co.) was sent to seller42@chicago.example" in result.stdout
    assert set(relay.recipients.values()) == {1}


def write_first_report_of_the_guide(sqlite_project):
    guide = "docs/how-to/reports.md"
    files = [
        *find_code_blocks("toml", guide)[:1],
        *find_code_blocks("sql", guide)[:2],
        *find_code_blocks("jinja", guide)[:1],
    ]
    for name, text in zip(("report.toml", "subscribers.sql", "refunds.sql", "body.html"), files, strict=True):
        sqlite_project.write_file(f"reports/refunds/{name}", text)
    sqlite_project.configure(mail={"currency": "USD"})


def test_first_report_of_the_guide_is_sent(sqlite_project):
    write_first_report_of_the_guide(sqlite_project)
    sqlite_project.add_sellers(1)
    sqlite_project.execute_sql("CREATE TABLE refunds (tenant, seller_id, id, order_ref, amount, created_at)")
    sqlite_project.execute_sql(
        "INSERT INTO refunds VALUES ('acme', 1, 7, 'ORD-7', 1234.5, ?)", [f"{REPORT_DATE} 12:00:00"]
    )
    sqlite_project.replay_period(report="refunds")
    sqlite_project.run_worker_once()
    [mail] = sqlite_project.relay.mails
    assert mail.message["Subject"] == "Refunds on November 3, 2025" and "$1,234.50" in mail.text


def test_case_of_the_testing_guide_passes(sqlite_project):
    write_first_report_of_the_guide(sqlite_project)
    files = find_code_blocks("toml|csv|text", "docs/how-to/testing.md")
    for name, text in zip(("test.toml", "subscribers.csv", "refunds.csv", "expected.snap"), files, strict=False):
        sqlite_project.write_file(f"reports/refunds/tests/monday/{name}", text)
    result = sqlite_project.run_cli("test")
    assert result.exit_code == 0, result.stdout
