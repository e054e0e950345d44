"""Headline figures with their change, and `Markup` inside components."""

import re

import pytest

from tests.contracts.snapshots import SNAPSHOT_DIRECTORY
from tests.reports.helpers import parse_csv_attachment, render_preview_mail, wrap_in_layout, write_body_templates
from tests.reports.rendering.helpers import list_text_lines, render_expression

EXPECTED_CHANGES = {
    "112, 100": "112 (▲ 12% from 100)",
    "97.5, 100, 'money:USD'": "$97.50 (▼ 2.5% from $100.00)",
    "100001, 100000": "100,001 (▲ <0.1% from 100,000)",
    "0, 4": "0 (▼ 100% from 4)",
    "4, 1000": "4 (▼ 99.6% from 1,000)",
    "1, 100000": "1 (▼ >99.9% from 100,000)",
    "4, 0": "4 (▲ 4 from 0)",
    "50, -100": "50 (▲ 150 from -100)",
    "0.93, 0.91, 'percent'": "93% (▲ 2.0 pp from 91%)",
    "0.1 + 0.2, 0.3": "0.3 (No change)",
    "0, 0": "0 (No change)",
    "5, none": "5",
    "none, 5": "\N{EN DASH}",
}
MARKUP_BODY = """
{% macro bold(text) %}<b>{{ text }}</b> &amp; co{% endmacro %}
{% set rows = [{"name": bold("a"), "amount": 1}, {"name": _("b"), "amount": 2}] %}
{{ figures({bold("Label"): bold(data.shipments|length), "State": badge("ok", "good"), "Inner": figures({"x": 1})}) }}
{{ table(rows, {"name": bold("Heading"), "amount": _("N")}, limit=1) }}
{{ bar_chart(rows, "name", "amount") }}{{ line_chart(rows, "name", "amount") }}
"""


@pytest.fixture
def project(sqlite_project):
    sqlite_project.add_sellers(1)
    return sqlite_project


def test_change_is_relative_only_where_that_has_a_meaning(project):
    items = ", ".join(f"{index}: change({arguments})" for index, arguments in enumerate(EXPECTED_CHANGES))
    lines = list_text_lines(render_expression(project, f"figures({{{items}}})"))
    assert lines == [f"{index}: {text}" for index, text in enumerate(EXPECTED_CHANGES.values())]


def test_colour_of_change_follows_good_direction(project):
    items = "1: change(2, 1), 2: change(2, 1, good='down'), 3: change(1, 2, good='down')"
    items += ", 4: change(2, 1, good='neither')"
    html = render_expression(project, f"figures({{{items}}})").html
    expected_arrows = [("better", "▲"), ("worse", "▲"), ("better", "▼"), ("", "▲")]
    assert re.findall(r'<b(?: class="(\w+)")?[^>]*>(.)', html) == expected_arrows


def test_new_features_work_with_released_macros(project):
    project.write_file("templates/macros.html", (SNAPSHOT_DIRECTORY / "macros.html").read_text())
    expression = "figures({'a': change(2, 1)}) + table(rows, group_by='item', links={'updated_at': 'https://x.test'})"
    html = render_expression(project, expression).html
    assert all(part in html for part in ("100%</b> from 1", 'class="group"', 'href="https://x.test"'))


def test_markup_is_html_in_mail_and_text_elsewhere(project):
    write_body_templates(project, html=wrap_in_layout(MARKUP_BODY))
    mail = render_preview_mail(project)
    assert "<b>1</b> &amp; co" in mail.html
    assert list_text_lines(mail)[:5] == ["Label & co: 1 & co", "State: ok", "Inner: x: 1", "Heading & co N", "a & co 1"]
    assert parse_csv_attachment(mail.attachments[0].content)[1:] == [["a & co", "1"], ["b", "2"]]


@pytest.mark.slow
def test_period_with_markup_has_pdf_and_can_be_revised(project):
    write_body_templates(project, html=wrap_in_layout(MARKUP_BODY))
    project.configure_report(attach="pdf")
    project.replay_period()
    project.run_worker_once()
    project.add_shipments(("acme", 1, "extra", "2025-11-03 13:00:00"))
    result = project.run_cli("revise", "shipments", "--period", "2025-11-03", "--yes")
    assert result.exit_code == 0, result.stderr
    project.run_worker_once()
    correction = project.relay.mails[1].message
    assert "Label & co: 2 & co" in correction.get_body(["plain"]).get_content()
    assert next(correction.iter_attachments()).get_content().startswith(b"%PDF")
