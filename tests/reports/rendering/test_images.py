"""The logo and the other images of a project, from their files to the relay."""

import pytest
from sqlalchemy import select

from ledger.tables import templates
from tests.reports.helpers import (
    parse_raw_mail,
    render_preview_mail,
    wrap_in_layout,
    write_body_templates,
    write_image,
)


def get_embedded_images(message):
    """Return the bytes of each inline image that the HTML part refers to."""
    html = message.get_body(("html",)).get_content()
    parts = [part for part in message.walk() if part.get_content_maintype() == "image"]
    assert all(f'src="cid:{part["Content-ID"].strip("<>")}"' in html for part in parts)
    return [part.get_content() for part in parts]


def test_logo_is_frozen_with_the_edition_and_stored_once_by_content(sqlite_project):
    project = sqlite_project
    shared_logo = write_image(project, "logo.png", colour="red")
    own_logo = write_image(project, "logos/c.jpg", colour="blue")
    project.configure(mail={"logo": "logo.png"})
    project.write_file("tenants.csv", "id,timezone,logo\na,UTC,\nb,UTC,\nc,UTC,logos/c.jpg")
    for tenant in "abc":
        project.add_sellers(1, tenant=tenant)
    write_body_templates(project, html=wrap_in_layout("Hello"))
    project.replay_period()
    write_image(project, "logo.png", colour="green")
    (project.root / "logos/c.jpg").unlink()
    project.run_worker_once()

    images = [get_embedded_images(project.relay.get_mails_to(f"s1@{tenant}.test")[0].message) for tenant in "abc"]
    assert images == [[shared_logo], [shared_logo], [own_logo]]
    with project.open_context() as context:
        versions = context.ledger.read(lambda transaction: transaction.execute(select(templates.c.version)).all())
    assert len(versions) == 2


def test_replay_after_render_failure_takes_new_templates_and_keeps_frozen_logo(sqlite_project):
    project = sqlite_project
    frozen_logo = write_image(project, "logo.png", colour="red")
    project.configure(mail={"logo": "logo.png"})
    project.add_sellers(1)
    write_body_templates(project, html=wrap_in_layout("{{ 1 // 0 }}"))
    project.replay_period()
    project.run_worker_once()
    assert project.get_state_counts() == {"failed": 1}

    write_body_templates(project, html=wrap_in_layout("Repaired"))
    write_image(project, "logo.png", colour="green")
    project.replay_period()
    project.run_worker_once()
    [mail] = project.relay.mails
    assert "Repaired" in mail.html
    assert get_embedded_images(mail.message) == [frozen_logo]


def test_only_images_that_the_mail_shows_are_embedded(sqlite_project):
    sqlite_project.add_sellers(1)
    signature = write_image(sqlite_project, "templates/signature.png", colour="red")
    own_flag = write_image(sqlite_project, "reports/shipments/flags/1.gif", colour="blue")
    write_image(sqlite_project, "reports/shipments/flags/2.gif", colour="green")
    html = '<img alt="" src="signature.png"><img src="flags/{{ subscriber.id }}.gif"><img src=\'./signature.png\'>'
    write_body_templates(sqlite_project, html=html)
    assert get_embedded_images(parse_raw_mail(render_preview_mail(sqlite_project).eml)) == [signature, own_flag]


@pytest.mark.parametrize(
    ("logo", "content", "expected_error"),
    [
        ("absent.png", None, "absent.png cannot be read"),
        ("logo.png", "<svg/>", "logo.png is not a valid PNG, JPEG or GIF image"),
        ("logo.png", "x" * 2_000_001, "logo.png is larger than 2,000,000 bytes"),
        ("logo.svg", None, "'logo.svg' is not"),
        ("../logo.png", None, "'../logo.png' is not"),
        ("/logo.png", None, "'/logo.png' is not"),
    ],
    ids=["absent", "invalid", "large", "svg", "parent directory", "absolute"],
)
def test_check_reports_unusable_logo(sqlite_project, logo, content, expected_error):
    sqlite_project.add_sellers(1)
    sqlite_project.write_file("tenants.csv", f"id,timezone,logo\nacme,UTC,{logo}")
    if content:
        sqlite_project.write_file(logo, content)
    result = sqlite_project.run_cli("check", "--no-relay")
    assert result.exit_code == 1
    assert expected_error in result.stdout
