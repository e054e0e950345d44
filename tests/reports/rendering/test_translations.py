"""Translation of a report's own text, the direction of the layout, and the name of the implicit tenant."""

import re

import pytest

from core.errors import ProjectError, RenderError
from reports.project import load_project
from reports.sources.pools import SourcePools
from reports.tenants import read_tenants
from tests.reports.helpers import render_preview_mail, set_source_rows, wrap_in_layout, write_body_templates
from tests.reports.rendering.helpers import list_text_lines, render_expression

CATALOG_PATH = "reports/shipments/translations.toml"
CATALOG = """
[de]
"Report for {name}" = "Bericht <für> {name}"
Item = "Artikel"
Artikel = "translated twice"
Count = "Anzahl"
late = "verspätet"
shipments = "Sendungen"
[de-AT]
Count = "Stück"
"""


@pytest.fixture
def project(sqlite_project):
    set_source_rows(sqlite_project, "item, status, amount", ("Count", "late", -5))
    sqlite_project.write_file(CATALOG_PATH, CATALOG)
    return sqlite_project


def set_locale(project, locale):
    project.write_file("tenants.csv", f"id,timezone,locale,currency\nacme,UTC,{locale},EUR")


def test_one_template_serves_another_language(project):
    set_locale(project, "de_AT")
    subject = "{{ _('Report for {name}', name=tenant.id) }}"
    project.configure_report(subject=subject, data={"shipments": {"attach": ["csv"]}})
    body = """<p>{{ _("Report for {name}", name="<A>") }}</p>{{ figures({"Count": 1, _("Item"): 2}) }}
        {{ table(data.shipments, ["item", "status"], badges={"status": {"late": "bad"}}) }}"""
    write_body_templates(project, html=body)
    mail = render_preview_mail(project)
    assert mail.subject == "Bericht <für> acme"
    assert list_text_lines(mail) == ["Bericht <für> <A>", "Stück: 1", "Artikel: 2", "Artikel Status", "Count verspätet"]
    assert "Bericht &lt;für&gt; &lt;A&gt;" in mail.html
    assert mail.attachments[0].name == "Sendungen-2025-11-03.csv"


def test_markup_value_stays_markup_and_message_is_escaped(project):
    set_locale(project, "de")
    assert (
        render_expression(project, "_('Report for {name}', name='<b>A</b>'|safe)").html
        == "Bericht &lt;für&gt; <b>A</b>"
    )


@pytest.mark.parametrize(
    ("locale", "expected_text"), [("pl", "1 plik, 3 pliki, 5 plików"), ("en", "1 file, 3 files, 5 files")]
)
def test_plural_form_follows_locale(project, locale, expected_text):
    set_locale(project, locale)
    forms = '{one = "{count} plik", few = "{count} pliki", other = "{count} plików"}'
    project.write_file(CATALOG_PATH, f'[pl]\n"{{count}} file" = {forms}')
    calls = ", ".join(f"_('{{count}} file', '{{count}} files', count={count})" for count in (1, 3, 5))
    assert render_expression(project, f"[{calls}]|join(', ')", "txt").text == expected_text


def test_translations_are_frozen_with_the_edition(project):
    set_locale(project, "de")
    write_body_templates(project, txt="{{ _('Item') }}")
    project.replay_period()
    project.write_file(CATALOG_PATH, "[de]\nItem = 'Ware'")
    project.run_worker_once()
    assert project.relay.mails[0].message.get_body().get_content().strip() == "Artikel"


def test_check_lists_missing_translations(project):
    set_locale(project, "fr_CA")
    body = "{{ table(data.shipments, ['item', 'status']) }}{% if false %}{{ _('Never shown') }}{% endif %}"
    write_body_templates(project, html=body)
    messages = [result["message"] for result in project.run_cli_json("check", "--no-relay")]
    assert [message for message in messages if "translations.toml" in message] == [
        '[de] in translations.toml lacks 2 translations: "Never shown", "Status".',
        '[fr] in translations.toml lacks 3 translations: "Item", "Never shown", "Status".',
    ]


@pytest.mark.parametrize(
    ("catalog", "expected_message"),
    [
        ("Item = 'x'", "must be under the heading of its language"),
        ("[german]\nItem = 'x'", "'german' is not a locale"),
        ("[de]\nItem = 5", "the translation of 'Item' must be a string"),
        ("[de]\n'Hi {name}' = 'Hallo {nme}'", "has the placeholder {nme}"),
    ],
)
def test_invalid_catalog_is_refused(project, catalog, expected_message):
    project.write_file(CATALOG_PATH, catalog)
    with pytest.raises(ProjectError, match=re.escape(expected_message)):
        render_preview_mail(project)


def test_placeholder_without_value_is_an_error(project):
    with pytest.raises(RenderError, match=re.escape("has no value for `{name}`")):
        render_expression(project, "_('Hi {name}', nme=1)")


def test_right_to_left_mail_mirrors_tables_but_not_plots(project):
    set_locale(project, "he_IL")
    body = (
        """{{ table(data.shipments, ["item", "amount"]) }}{{ line_chart(data.shipments, "item", "amount", "money") }}"""
    )
    write_body_templates(project, html=wrap_in_layout(body))
    mail = render_preview_mail(project)
    assert re.findall(r'<(?:html|table)[^>]* dir="(\w+)"', mail.html) == ["rtl", "rtl", "ltr"]
    assert re.findall(r'<th align="(\w+)"', mail.html) == ["right", "left"]
    assert mail.text.count("-5") == mail.text.count("\N{LEFT-TO-RIGHT MARK}-5") == 2
    assert "נשלח אל" in mail.html


@pytest.mark.parametrize(("locale", "expected_count"), [("he_IL", 1), ("en_US", 0)])
@pytest.mark.parametrize(
    "expression", ["table(items)", "figures({'a': items[0].a, 'b': items[0].b})", "bar_chart(items, 'a', 'n')"]
)
def test_reference_keeps_its_order_in_right_to_left_component(project, expression, locale, expected_count):
    set_locale(project, locale)
    body = f"{{% set items = [{{'a': '12-<A', 'b': 'שלום 5', 'n': 1}}] %}}{{{{ {expression} }}}}"
    write_body_templates(project, html=wrap_in_layout(body))
    html = render_preview_mail(project).html
    assert "12-&lt;A" in html
    assert re.findall(r'<span dir="ltr">(?:<span[^>]*>)?(.*?)</span>', html) == ["12-&lt;A"] * expected_count


def test_reference_keeps_its_order_in_right_to_left_sentence_but_has_no_mark_in_file_name(project):
    set_locale(project, "he_IL")
    sentence = "{{ _('דוח {label}', label='2026-P03') }}"
    project.configure_report(subject=sentence, data={"shipments": {"attach": ["csv"], "file_name": sentence}})
    mail = render_preview_mail(project)
    assert mail.subject == "דוח \N{LEFT-TO-RIGHT MARK}2026-P03\N{LEFT-TO-RIGHT MARK}"
    assert [attachment.name for attachment in mail.attachments] == ["דוח 2026-P03.csv"]


@pytest.mark.parametrize(
    ("sender", "expected_name"), [("Acme Shop <reports@acme.test>", "Acme Shop"), ("reports@acme.test", "acme.test")]
)
def test_project_without_tenants_is_named_after_its_sender(sqlite_project, sender, expected_name):
    sqlite_project.configure(tenants=None, timezone="UTC", mail={"from": sender})
    project = load_project(sqlite_project.root)
    with SourcePools(project) as sources:
        assert read_tenants(project, sources).tenants_by_id["default"].fields["name"] == expected_name
