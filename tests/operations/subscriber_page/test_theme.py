"""The texts of the subscriber's page, and the validation of a project's overrides."""

import re
import tomllib

import pytest

from operations.subscriber_page.theme import PageTheme
from tests.support.project import REPOSITORY_ROOT


def test_every_language_has_every_text_with_the_same_placeholders():
    catalog = tomllib.loads((REPOSITORY_ROOT / "templates/public/words.toml").read_text())
    placeholders = {
        language: {key: set(re.findall(r"{\w+}", text)) for key, text in texts.items()}
        for language, texts in catalog.items()
    }
    assert placeholders == dict.fromkeys(catalog, placeholders["en"])


def test_page_has_every_language_of_the_mail():
    page_catalog, mail_catalog = (
        tomllib.loads((REPOSITORY_ROOT / f"templates/{name}/words.toml").read_text()) for name in ("public", "mail")
    )
    assert page_catalog.keys() == mail_catalog.keys()


@pytest.mark.parametrize("locale", ["he_IL", "ar"])
def test_right_to_left_text_isolates_an_address(sqlite_project, locale):
    with sqlite_project.open_context() as context:
        translator = PageTheme(context.project).create_translator(locale)
    text = translator("stopped_all_text", sender="Acme", address="123@shop.example")
    assert "\N{FIRST STRONG ISOLATE}123@shop.example\N{POP DIRECTIONAL ISOLATE}" in text


@pytest.mark.parametrize(
    ("name", "source", "expected_error"),
    [
        ("base.html", "\n{% if %}", "base.html, line 2"),
        ("words.toml", '[de]\nstopp = "Halt"', "`de.stopp` is not a text of the page"),
        ("words.toml", '[de]\npage_title = "{name}"', "It can have: sender"),
        ("words.toml", '[de]\nstop = "{"', "unmatched brace"),
        ("words.toml", '[german]\nstop = "Halt"', "`german` must be a table with the name of a locale"),
    ],
)
def test_check_names_the_fault_in_an_override(sqlite_project, name, source, expected_error):
    sqlite_project.write_file(f"public/{name}", source)
    results = sqlite_project.run_cli_json("check")
    [message] = [result["message"] for result in results if result["subject"] == "subscriber's page"]
    assert expected_error in message
