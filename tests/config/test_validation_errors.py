"""A mistake at any depth of `reportfan.toml` or `report.toml` gives a `ProjectError` that names the setting."""

from contextlib import suppress
from datetime import date, time
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from config.fields import iter_setting_names, validate_settings
from config.settings import Settings
from core.errors import ProjectError
from reports.definition import ReportDefinition
from reports.project import load_project

MINIMAL_VALUES = {Settings: {}, ReportDefinition: {"every": "day", "subject": "Subject", "subscribers": "list.csv"}}
SETTING_PATHS = {model: [tuple(name.split(".")) for name in iter_setting_names(model)] for model in MINIMAL_VALUES}
TABLES = [
    pytest.param(model, table_path, id=".".join((model.__name__, *table_path)))
    for model, paths in SETTING_PATHS.items()
    for table_path in sorted({path[:-1] for path in paths})
]
KEYS = st.text(max_size=12) | st.sampled_from(["NAME", "a.b", "query", "host", "pasword_file"])
TOML_VALUES = st.recursive(
    st.text(max_size=8) | st.integers() | st.floats() | st.sampled_from([True, False, date(2026, 1, 1), time(7)]),
    lambda values: st.lists(values, max_size=2) | st.dictionaries(KEYS, values, max_size=2),
    max_leaves=3,
)


def validate_with_setting(model, path, value):
    """Validate the minimal file of `model`, with `value` at the key path `path`."""
    for key in reversed(path):
        value = {key: value}
    return validate_settings(model, MINIMAL_VALUES[model] | value, Path("file.toml"))


def list_table_keys(model, table_path):
    return [path[-1] for path in SETTING_PATHS[model] if path[:-1] == table_path]


@pytest.mark.parametrize(("model", "table_path"), TABLES)
@settings(max_examples=25)
@given(unknown_key=KEYS, entry_name=KEYS)
def test_unknown_key_in_any_table_is_named_with_a_hint(model, table_path, unknown_key, entry_name):
    assume(unknown_key.removesuffix("_file") not in [*list_table_keys(model, table_path), "all_tenants"])
    path = (*(entry_name if key == "NAME" else key for key in table_path), unknown_key)
    with pytest.raises(ProjectError) as raised:
        validate_with_setting(model, path, 1)
    prefix = f"file.toml: unknown setting `{'.'.join(path)}`."
    assert any(f"{prefix} {hint}" in str(raised.value) for hint in ("Did you mean `", "The settings here are: "))


@pytest.mark.parametrize(("model", "table_path"), TABLES)
@settings(max_examples=50)
@given(data=st.data(), value=TOML_VALUES)
def test_any_value_of_any_setting_is_accepted_or_raises_project_error(model, table_path, data, value):
    key = data.draw(st.sampled_from(list_table_keys(model, table_path)))
    with suppress(ProjectError):
        validate_with_setting(model, (*table_path, key), value)


@pytest.mark.parametrize(
    ("model", "path", "expected"),
    [
        (ReportDefinition, ("ready", "sorce"), "ready.source"),
        (ReportDefinition, ("when", "qurey"), "when.query"),
        (ReportDefinition, ("data", "sales.eu", "ownr"), "data.sales.eu.owner"),
        (Settings, ("relays", "eu", "oauth", "scop"), "relays.eu.oauth.scope"),
        (Settings, ("relays", "eu", "client_id"), "relays.eu.oauth.client_id"),
        (Settings, ("evidence", "imap", "hots"), "evidence.imap.host"),
        (Settings, ("attempts",), "delivery.attempts"),
    ],
)
def test_suggestion_is_the_intended_setting(model, path, expected):
    with pytest.raises(ProjectError) as raised:
        validate_with_setting(model, path, 1)
    assert f"Did you mean `{expected}`?" in str(raised.value)


@pytest.mark.parametrize(
    ("ready", "expected"),
    [({"query": "ready.sql", "sorce": "default"}, "Did you mean `ready.source`?"), ("a\0.sql", "must be a file name")],
)
def test_invalid_ready_setting_disables_only_its_report(sqlite_project, ready, expected):
    sqlite_project.configure_report("invalid", ready=ready)
    project = load_project(sqlite_project.root)
    assert list(project.reports) == ["shipments"]
    assert expected in project.report_errors["invalid"]


@pytest.mark.parametrize("path", [("smtp", "debug"), ("smtp", "sender"), ("mail", "bcc"), ("delivery", "release_at")])
def test_unrelated_key_gets_the_valid_keys_and_no_suggestion(path):
    with pytest.raises(ProjectError) as raised:
        validate_with_setting(Settings, path, 1)
    assert str(raised.value).endswith(f"here are: {', '.join(sorted(list_table_keys(Settings, path[:-1])))}.")
