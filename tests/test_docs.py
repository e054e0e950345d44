"""The reference names everything that the product has, and no link in the manual is dead."""

import re

import pytest

from config.fields import iter_setting_names
from config.settings import Settings
from console.web import api
from operations.authoring.json_schema import MODELS_BY_FILE_NAME, build_json_schema
from operations.monitoring.metrics import MetricsCollector
from reports.definition import ReportDefinition
from tests.support.cli import get_cli_command, iter_command_paths
from tests.support.documentation import DOCUMENTATION_PAGES
from tests.support.project import REPOSITORY_ROOT


def find_code_spans(*pages):
    return set(re.findall(r"`([^`\n]+)`", "".join((REPOSITORY_ROOT / "docs" / page).read_text() for page in pages)))


def test_reference_lists_every_command_with_exactly_its_options():
    rows = re.findall(
        r"^\| `([a-z -]+)[^`]*` \|([^|]*)\|", (REPOSITORY_ROOT / "docs/reference/commands.md").read_text(), re.MULTILINE
    )
    assert {tuple(name.split()): set(re.findall(r"--[\w-]+", options)) for name, options in rows} == {
        path: {
            name
            for option in get_cli_command(path).params
            if (name := (option.secondary_opts or option.opts)[0])[0] == "-"
        }
        - {"--project", "--json", "--reason", "--yes"}
        for path in iter_command_paths()
    }


def test_every_route_and_every_metric_is_in_the_reference(sqlite_project):
    page = (REPOSITORY_ROOT / "docs/reference/api.md").read_text()
    with sqlite_project.open_context() as context:
        names = [metric.name for metric in MetricsCollector(context).collect()]
    names += (route.path.replace("{key}", "KEY") for router in api.API_ROUTERS for route in router.routes)
    assert [name for name in names if not re.search(re.sub(r"{\w+}", "ID", name) + "[`?]", page)] == []


def test_every_setting_is_in_the_reference():
    names = [
        name
        for model in (Settings, ReportDefinition)
        for name in iter_setting_names(model)
        if not name.startswith("relays")
    ]
    leaf_names = [name for name in names if not any(other.startswith(f"{name}.") for other in names)]
    unprefixed_names = find_code_spans("how-to/deliverability.md")  # its table omits the common prefix of a row's names
    documented_names = (
        find_code_spans("reference/settings.md")
        | unprefixed_names
        | {f"smtp.{name}" for name in unprefixed_names}
        | {f"evidence.imap{name}" for name in unprefixed_names}
    )
    assert [name for name in leaf_names if name not in documented_names] == []


def iter_undescribed_settings(schema, prefix=""):
    for alternative in schema.get("anyOf", ()):
        yield from iter_undescribed_settings(alternative, prefix)
    if isinstance(item_schema := schema.get("additionalProperties"), dict):
        yield from iter_undescribed_settings(item_schema, f"{prefix}NAME.")
    for name, setting_schema in schema.get("properties", {}).items():
        if "description" not in setting_schema:
            yield prefix + name
        yield from iter_undescribed_settings(setting_schema, f"{prefix}{name}.")


@pytest.mark.parametrize("file_name", MODELS_BY_FILE_NAME)
def test_every_setting_is_described_for_editors(file_name):
    names = list(iter_undescribed_settings(build_json_schema(file_name)))
    assert names == [], "Add a line for each to templates/schema_descriptions.toml."


@pytest.mark.parametrize("page", DOCUMENTATION_PAGES, ids=lambda page: page.name)
def test_every_link_target_exists(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], anchor
