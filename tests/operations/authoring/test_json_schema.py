"""The JSON Schemas accept what the loader accepts, and catch mistakes."""

import json
import re
import tomllib
from functools import cache

import jsonschema_rs
import pytest

from config.fields import validate_settings
from config.settings import load_settings
from operations.authoring.json_schema import MODELS_BY_FILE_NAME, build_json_schema
from tests.support.project import REPOSITORY_ROOT, invoke_cli
from tests.test_examples import find_code_blocks

REPORT_SETTINGS = 'subject = "Hello"\n'
EXAMPLE_PATHS = [
    path
    for directory in ("templates", "benchmarks", "deploy", "examples", "docs")
    for name in MODELS_BY_FILE_NAME
    for path in sorted((REPOSITORY_ROOT / directory).rglob(name))
]


@cache
def get_validator(file_name):
    schema = build_json_schema(file_name)
    jsonschema_rs.meta.validate(schema)
    return jsonschema_rs.validator_for(schema)


def list_errors(file_name, text):
    values = json.loads(json.dumps(tomllib.loads(text), default=str))  # an editor sees a TOML date as a string
    return [error.message for error in get_validator(file_name).iter_errors(values)]


@pytest.mark.parametrize("path", EXAMPLE_PATHS, ids=lambda path: str(path.relative_to(REPOSITORY_ROOT)))
def test_example_file_is_valid(path):
    assert list_errors(path.name, path.read_text()) == []


def test_every_toml_example_of_the_manual_is_valid():
    examples = [text for text in find_code_blocks("toml") if not text.partition("\n")[0].endswith("translations.toml")]
    assert [text for text in examples if all(list_errors(name, text) for name in MODELS_BY_FILE_NAME)] == []


@pytest.mark.parametrize(
    "text",
    [
        'ledger_file = "secret"',
        'sources = { default = "sqlite://", other_file = "secret", local = { url_file = "secret", timezone = "UTC" } }',
        'mail = { from = "a@shop.test", allow_domains = "shop.test, acme.test" }',
        'alerts = { to = "a@shop.test, b@shop.test", webhook_file = "secret", every = "1h 30M" }',
        'relays.bulk = { host = "localhost", username = "a", password_file = "secret", rate = ["1/s", "9/d"] }',
        'smtp = { rate = "14/s" }',
        'evidence.imap = { host = "localhost", username = "a", password_file = "secret" }',
    ],
)
def test_shorthand_of_the_settings_is_valid(text, tmp_path):
    (path := tmp_path / "reportfan.toml").write_text(text)
    assert load_settings(path) and list_errors(path.name, text) == []


@pytest.mark.parametrize(
    "text",
    [
        'subscribers = "s.sql"\nall_tenants = true\nevery = "day"\non = "mon"\nat = 07:00:00\nattach = "pdf"',
        'subscribers = { file = "s.csv" }\nevery = "month"\non = 3\nready = "ready.sql"\nhold_if_change = "50%"',
        'subscribers = "s.sql"\nevery = ["day", "week"]\non = { week = "mon" }\nper_subscriber.every = "frequency"',
        'subscribers = "s.sql"\nevery = "2 weeks"\nanchor = 2026-01-05\nweek_start = "mon"\ncc = "a@shop.test"',
        'subscribers = "s.sql"\nevery = "day"\nholidays = "DE"\ndeliver_to = "mail"\ntitles = { de = "Bericht" }',
        'subscribers = "s.sql"\nevent = "paid"\nwhen = { query = "w.sql" }\nexample = { a = [1] }',
        'subscribers = "s.sql"\ncron = "0 7 * * *"\ndata.a = { query = "a.sql", shared = true, attach = "csv" }',
    ],
)
def test_shorthand_of_a_report_is_valid(text, tmp_path):
    text = REPORT_SETTINGS + text
    assert validate_settings(MODELS_BY_FILE_NAME["report.toml"], tomllib.loads(text), tmp_path / "report.toml")
    assert list_errors("report.toml", text) == []


@pytest.mark.parametrize(
    ("file_name", "text"),
    [
        ("reportfan.toml", 'smtp.pasword = "a"'),
        ("reportfan.toml", 'smtp.host_file = "a"'),
        ("reportfan.toml", 'relays.bulk.security = "ssl"'),
        ("reportfan.toml", "delivery.lease = 60"),
        ("report.toml", 'deadline = "2 hours"'),
        ("report.toml", 'data.sales.onwer = "id"'),
        ("report.toml", 'attach = ["docx"]'),
        ("report.toml", 'data.sales.command = "python export.py"'),
        ("test.toml", 'perod = "2026-11"'),
    ],
)
def test_mistake_is_invalid(file_name, text):
    assert list_errors(file_name, text)


def test_command_prints_defaults_as_they_are_written():
    schemas = invoke_cli("schema").json
    assert schemas["report.toml"] == invoke_cli("schema", "report.toml").json
    assert schemas["report.toml"]["properties"]["catch_up"]["default"] == "7d"
    assert schemas["reportfan.toml"]["properties"]["smtp"]["properties"]["connections"]["default"] == 8


def test_init_links_each_file_to_its_schema_and_extends_gitignore(tmp_path):
    (tmp_path / ".gitignore").write_text("*.log")
    assert invoke_cli("init", tmp_path).exit_code == 0
    for path in (tmp_path / "reportfan.toml", *tmp_path.glob("reports/*/report.toml")):
        schema_path = path.parent / re.match(r"#:schema (\S+)\n", path.read_text())[1]
        assert json.loads(schema_path.read_text())["title"] == path.name
    assert {"*.log", "/reportfan.db*", "/inbox/"} <= set((tmp_path / ".gitignore").read_text().splitlines())

    schema_path.unlink()
    assert invoke_cli("schema", "--write", "--project", tmp_path).exit_code == 0 and schema_path.exists()
