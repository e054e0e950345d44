"""The names that users' templates, `macros.html`, `words.toml` and `report.typ` depend on."""

import re
from collections import defaultdict

import pytest
from jinja2 import Environment, nodes

from tests.contracts.snapshots import SNAPSHOT_DIRECTORY, assert_snapshot_is_subset
from tests.support.project import REPORT_DATE, REPOSITORY_ROOT

# Calls every component with every keyword parameter.
COMPONENTS_TEMPLATE = """
<h1>Title</h1><p>Text</p>
{% set rows = [{"item": "book", "price": 2, "day": "2025-11-03"}, {"item": "pen", "price": 3, "day": "2025-11-04"}] %}
{{ figures(items={"Count": 2}) }}
{{ badge(text="new", tone="good") }}
{{ table(rows=rows, columns=["item", "price"], formats={"price": "number:2"}, totals=["price"],
         badges={"item": {"book": "good"}}, limit=1) }}
{{ bar_chart(rows=rows, label="day", value="price", format="number", labels="date", sort=true, limit=5) }}
{{ line_chart(rows=rows, label="day", value="price", format="number", labels="date") }}
"""
EXPECTED_FILTER_OUTPUT = {
    "1234.5 | money(currency='USD')": "$1,234.50",
    "1234.5 | number(digits=2)": "1,234.50",
    "0.125 | percent(digits=1)": "12.5%",
    "'2025-11-03' | date(style='d MMM')": "3 Nov",
    "'2025-11-03 12:30:00' | time(style='HH:mm')": "12:30",
    "'2025-11-03 12:30:00' | datetime(style='d MMM HH:mm')": "3 Nov 12:30",
    "[{'price': 2}, {'price': 3}] | total(column='price')": "5",
    "[{'price': 2}, {'price': 3}] | where(price=2) | length": "1",
}
MAPPING_VARIABLES = ("subscriber", "tenant", "period", "data", "late", "columns", "words")
OTHER_VARIABLES = ("subject", "language", "edition", "unsubscribe_url", "events")
GLOBALS = ("table", "figures", "badge", "bar_chart", "line_chart", "range", "dict", "namespace", "cycler", "joiner")
# Typst has no other output than the PDF, so the template reports its input through a compilation error.
TYPST_TEMPLATE = """
#let report = json(bytes(sys.inputs.report))
#let names = report.keys().map(key => "report:" + key)
#for block in report.blocks { names += block.keys().map(key => block.type + ":" + key) }
#panic("BEGIN " + names.join(" ") + " END")
"""


def preview_report(project):
    return project.run_cli("preview", "shipments", "--period", REPORT_DATE, "--out", project.root / "preview")


def render_text(project, template):
    project.add_sellers(1)
    project.write_file("reports/shipments/body.txt", template)
    result = preview_report(project)
    assert result.exit_code == 0, result.stderr
    project.replay_period()
    project.run_worker_once()
    return get_mail_text(project)


def get_mail_text(project):
    [mail] = project.relay.mails
    return mail.message.get_body(("plain",)).get_content()


def build_introspection_template(mapping_variables):
    """Return a template that prints a `GROUP NAME` line for each defined variable and for each key of a mapping."""
    names = (*mapping_variables, *OTHER_VARIABLES, *GLOBALS)
    lines = [f"{{% if {name} is defined %}}variables {name}{{% endif %}}" for name in names]
    lines += [
        f"{{% for key in {name} | default([]) %}}{name} {{{{ key }}}}\n{{% endfor %}}" for name in mapping_variables
    ]
    return "\n".join(lines)


def parse_introspection_output(text):
    groups = defaultdict(set)
    for group, name in re.findall(r"^(\S+) (\S+)\s*$", text, re.MULTILINE):
        groups[group].add(name)
    return groups


def test_filters_and_keyword_parameters(sqlite_project):
    text = render_text(sqlite_project, "\n".join(f"{{{{ {expression} }}}}" for expression in EXPECTED_FILTER_OUTPUT))
    assert dict(zip(EXPECTED_FILTER_OUTPUT, text.splitlines(), strict=False)) == EXPECTED_FILTER_OUTPUT


def test_scheduled_report_context(sqlite_project):
    sqlite_project.configure_report(data={"shipments": {"id": "item"}})
    text = render_text(sqlite_project, build_introspection_template(MAPPING_VARIABLES))
    assert_snapshot_is_subset("template_context", parse_introspection_output(text))


def test_event_report_context(sqlite_project):
    sqlite_project.configure_report(every=None, at=None, event="shipped")
    sqlite_project.write_file(
        "reports/shipments/shipments.sql", "SELECT tenant, seller_id, item FROM shipments WHERE tenant = :tenant"
    )
    sqlite_project.write_file(
        "reports/shipments/body.txt", build_introspection_template(("period", "event", "events[0]"))
    )
    sqlite_project.add_sellers(1)
    sqlite_project.run_cli_json("emit", "shipped", "--tenant", "acme", "--id", "first", "--data", '{"item": "book"}')
    sqlite_project.run_once()
    assert_snapshot_is_subset("template_event_context", parse_introspection_output(get_mail_text(sqlite_project)))


def test_macro_signatures_and_layout_blocks():
    macros, layout = (
        Environment().parse((REPOSITORY_ROOT / "templates/mail" / name).read_text())
        for name in ("macros.html", "layout.html")
    )
    names = {
        f"macro {macro.name}": {f"parameter {index}: {argument.name}" for index, argument in enumerate(macro.args)}
        for macro in macros.find_all(nodes.Macro)
    }
    names["layout blocks"] = {block.name for block in layout.find_all(nodes.Block)}
    assert_snapshot_is_subset("macros", names)


@pytest.mark.parametrize("overrides_macros", [False, True], ids=["built-in macros", "released macros"])
def test_components_and_keyword_parameters(sqlite_project, overrides_macros):
    sqlite_project.add_sellers(1)
    sqlite_project.write_file("reports/shipments/body.html", COMPONENTS_TEMPLATE)
    if overrides_macros:
        sqlite_project.write_file("templates/macros.html", (SNAPSHOT_DIRECTORY / "macros.html").read_text())
    result = preview_report(sqlite_project)
    assert result.exit_code == 0, result.stderr


def test_typst_input_keys_and_block_tags(sqlite_project):
    sqlite_project.add_sellers(1)
    sqlite_project.configure_report(attach="pdf")
    sqlite_project.write_file("reports/shipments/body.html", COMPONENTS_TEMPLATE)
    sqlite_project.write_file("reports/shipments/report.typ", TYPST_TEMPLATE)
    error_text = preview_report(sqlite_project).stderr
    match = re.search(r"BEGIN (.*) END", error_text, re.DOTALL)
    assert match, f"report.typ did not print its input: {error_text}"
    keys_by_tag = defaultdict(set)
    for tag, key in (name.split(":") for name in match[1].split()):
        keys_by_tag[tag].add(key)
    assert_snapshot_is_subset("typst_input", keys_by_tag)
