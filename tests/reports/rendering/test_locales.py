"""Selection of templates and translations by locale."""

import pytest

from tests.reports.helpers import render_preview_mail


@pytest.mark.parametrize(
    ("spelling", "locale", "is_selected"),
    [
        ("zh_TW", "zh_TW", True),
        ("zh-tw", "zh_Hant_TW", True),
        ("zh_Hant", "zh_HK", True),
        ("sr_Latn", "sr_Latn_RS", True),
        ("sr_Latn", "sr_RS", False),
        ("zh_TW", "zh_CN", False),
    ],
)
def test_body_subject_and_words_match_any_spelling_of_a_locale(sqlite_project, spelling, locale, is_selected):
    sqlite_project.add_sellers(1)
    sqlite_project.configure(mail={"locale": locale})
    sqlite_project.configure_report(subjects={spelling: "localized"})
    sqlite_project.write_file(f"reports/shipments/body.{spelling}.txt", "{{ words.total }}")
    sqlite_project.write_file("reports/shipments/words.toml", f"[{spelling}]\ntotal = 'localized'")
    mail = render_preview_mail(sqlite_project)
    assert (mail.subject == "localized", mail.text == "localized") == (is_selected, is_selected)


def test_check_names_templates_that_no_locale_selects(sqlite_project):
    for name in ("body.zh_TW.html", "body.german.html", "body_de.txt", "body.header.html"):
        sqlite_project.write_file(f"reports/shipments/{name}", "text")
    sqlite_project.write_file("reports/shipments/body.html", "{% include 'body.header.html' %}")
    messages = [result["message"] for result in sqlite_project.run_cli_json("check", "--no-relay")]
    paths = [message.split()[3] for message in messages if message.startswith("No locale selects")]
    assert [path.rpartition("/")[2] for path in paths] == ["body.german.html.", "body_de.txt."]
