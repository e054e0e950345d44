"""The built-in layout, the derived text part, branding and languages."""

import re

import pytest

from delivery.message.composer import MessageComposer, MessageRequest
from delivery.message.mime import TrackingHeaders
from operations.authoring.context import open_preview_context
from reports.project import load_project
from scheduler.periods.selection import parse_selection
from tests.reports.helpers import (
    parse_raw_mail,
    render_preview_mail,
    set_source_rows,
    wrap_in_layout,
    write_body_templates,
)
from tests.support.project import REPORT_DATE


def compose_tracked_message(project, tracking_headers):
    with open_preview_context(load_project(project.root)) as context:
        report = context.project.get_report("shipments")
        [tenant] = context.list_tenants(report, "acme")
        with context.open_snapshot(report, tenant, parse_selection(REPORT_DATE)) as snapshot:
            subscriber = snapshot.find_subscriber("1")
            request = MessageRequest(
                key=bytes(32),
                subscriber_id=subscriber.id,
                address=subscriber.address,
                fields=subscriber.fields,
                content_chunks=snapshot.get_content_chunks(subscriber.owners),
                date_header=snapshot.edition.period.due,
                tracking_headers=tracking_headers,
            )
            return MessageComposer(snapshot.edition, snapshot.templates).compose_message(request)


def test_default_template_renders_table_and_text_part(sqlite_project):
    set_source_rows(sqlite_project, "order_ref, amount", ("A-1", 1234.5), ("A-22", 7))
    write_body_templates(sqlite_project)
    mail = render_preview_mail(sqlite_project)
    assert re.search(r'<td style="[^"]*padding[^"]*"><span [^>]*>A-1</span></td>', mail.html)
    assert "Order ref   Amount\nA-1        1,234.5\nA-22             7" in mail.text
    assert "seller" not in mail.text.lower()


def test_text_part_is_derived_from_custom_html(sqlite_project):
    sqlite_project.add_sellers(1)
    html = """<style>p { color: red }</style><h1>Hi</h1><p>Tom &amp;
      Sons<br><a href="https://x.test/a">Open</a></p><ul><li>One<li>Two</ul>
      <table><tr><th>A</th><th>B</th></tr><tr><td>long one</td><td>2</td></tr></table>"""
    write_body_templates(sqlite_project, html=html)
    mail = render_preview_mail(sqlite_project)
    assert mail.text == "Hi\n==\n\nTom & Sons\nOpen <https://x.test/a>\n\n- One\n\n- Two\n\nA         B\nlong one  2\n"
    assert re.search(r'<p style="color: ?red', mail.html)


def test_bytes_and_durations_are_readable_without_filter(sqlite_project):
    set_source_rows(sqlite_project, "code", (b"\x00\xff",))
    source = "{{ data.shipments[0].code }} {{ period.end - period.start }}"
    write_body_templates(sqlite_project, txt=source, html=source)
    mail = render_preview_mail(sqlite_project)
    assert mail.text == "00ff 24:00:00"
    assert "00ff 24:00:00" in mail.html


def test_column_takes_precedence_over_dict_method(sqlite_project):
    set_source_rows(sqlite_project, "items", (3,))
    write_body_templates(sqlite_project, txt="{{ data.shipments[0].items }}")
    assert render_preview_mail(sqlite_project).text == "3"


def test_tenant_sets_sender_logo_colour_and_currency(sqlite_project):
    set_source_rows(sqlite_project, "amount", (1234.5,))
    sqlite_project.write_file(
        "tenants.csv",
        "id,timezone,from,reply_to,logo,color,locale,currency\n"
        "acme,UTC,a@acme.test,b@acme.test,https://acme.test/l.png,#A0C,de-de,eur",
    )
    write_body_templates(sqlite_project, html=wrap_in_layout("{{ data.shipments[0].amount|money }}"))
    mail = render_preview_mail(sqlite_project)
    message = parse_raw_mail(mail.eml)
    assert (message["From"], message["Reply-To"]) == ("a@acme.test", "b@acme.test")
    for expected in ("https://acme.test/l.png", "#aa00cc", "1.234,50\xa0€", "Gesendet an"):
        assert expected in mail.html


@pytest.mark.parametrize(("column", "value"), [("colour", "red;x:y"), ("logo", "javascript:x"), ("currency", "EURO")])
def test_check_reports_invalid_tenant_branding(sqlite_project, column, value):
    sqlite_project.write_file("tenants.csv", f"id,timezone,{column}\nacme,UTC,{value}")
    result = sqlite_project.run_cli("check", "--no-relay")
    assert result.exit_code == 1
    assert f"Tenant acme: {value!r} is not" in result.stdout


def test_subscriber_locale_selects_templates_and_falls_back_to_tenant_locale(sqlite_project):
    sqlite_project.add_sellers(3)
    locale = "CASE id WHEN 1 THEN 'de_AT' WHEN 2 THEN 'klingon' END AS locale"
    sqlite_project.write_file("reports/shipments/subscribers.sql", f"SELECT *, id AS owner, {locale} FROM sellers")
    sqlite_project.configure_report(subjects={"de": "Sendungen"})
    write_body_templates(sqlite_project, html="<p>Hello</p>", txt="Hello", de_html="<p>Hallo {{ 1.5|number }}</p>")
    german_mail, invalid_locale_mail, null_locale_mail = (
        render_preview_mail(sqlite_project, subscriber_id) for subscriber_id in "123"
    )
    assert (german_mail.subject, german_mail.text) == ("Sendungen", "Hallo 1,5\n")
    assert invalid_locale_mail.text == null_locale_mail.text == "Hello"


def test_project_layout_and_stylesheet_apply_to_report(sqlite_project):
    sqlite_project.add_sellers(1)
    sqlite_project.write_file("templates/layout.html", "<div class='custom'>{% block content %}{% endblock %}</div>")
    sqlite_project.write_file("templates/style.css", ".custom { color: teal }")
    write_body_templates(sqlite_project, html=wrap_in_layout("Hi"))
    html = render_preview_mail(sqlite_project).html
    assert re.fullmatch(r'<div class="custom" style="color: ?teal;?">Hi</div>', html)


@pytest.mark.parametrize(
    "templates", [{}, {"txt": "Hi", "html": "<html><body>Hi</body></html>"}], ids=["built-in", "custom"]
)
def test_tracking_adds_headers_return_path_and_one_unsubscribe_link_per_part(sqlite_project, templates):
    sqlite_project.add_sellers(1)
    write_body_templates(sqlite_project, **templates)
    unsubscribe_url = "https://acme.test/u?a=1&b=2"
    tracking_headers = TrackingHeaders("X-Custom: 1\r\n", "bounce@acme.test", unsubscribe_url)
    message = compose_tracked_message(sqlite_project, tracking_headers)
    mail = parse_raw_mail(message.content)
    assert (message.sender, mail["X-Custom"]) == ("bounce@acme.test", "1")
    assert mail.get_body(["plain"]).get_content().count(unsubscribe_url) == 1
    assert mail.get_body(["html"]).get_content().count('href="https://acme.test/u?a=1&amp;b=2"') == 1
    assert "Unsubscribe" not in render_preview_mail(sqlite_project).html
