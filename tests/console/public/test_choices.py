"""Choices, from the page to the next mail."""

from datetime import UTC, datetime, timedelta

import pytest

from ledger.subscribers.choices import select_choice_page
from tests.console.public.helpers import DAYS, PUBLIC_URL, get_page_path, send_first_period, send_period, submit_change
from tests.support.public_client import open_public_client

LANGUAGE_SETTINGS = {
    "subject": "English",
    "subjects": {"de": "German", "fr": "French"},
    "choices": {"locale": ["en", "de", "fr"]},
}


def set_source_locale(project, locale):
    project.write_file(
        "reports/shipments/subscribers.sql",
        f"SELECT tenant, id, id AS owner, email, name, '{locale}' AS locale FROM sellers WHERE tenant = :tenant",
    )


def choose(project, path, **choices):
    with open_public_client(project) as client:
        response = submit_change(client, path, **choices)
    assert response.status_code == 200, response.text
    return response


def get_next_subject(project, period, report="shipments"):
    send_period(project, period, report)
    return project.relay.mails[-1].message["Subject"]


def list_choices(project):
    with project.open_context() as context:
        choices = context.ledger.read(select_choice_page, None, None, None, 100)
    return [(choice.report, choice.subscriber, choice.setting, choice.value) for choice in choices]


@pytest.mark.slow
def test_choice_applies_until_the_source_changes_and_does_not_return(project):
    path = send_first_period(project, **LANGUAGE_SETTINGS)
    assert "Ihre Einstellungen sind gespeichert" in choose(project, path, locale="de").text
    assert get_next_subject(project, DAYS[1]) == "German"
    set_source_locale(project, "fr")
    assert get_next_subject(project, DAYS[2]) == "French"
    set_source_locale(project, "")
    assert get_next_subject(project, DAYS[3]) == "English"


def test_choice_wins_over_an_earlier_source_change_that_no_run_has_seen(sqlite_project):
    path = send_first_period(sqlite_project, **LANGUAGE_SETTINGS)
    set_source_locale(sqlite_project, "fr")
    choose(sqlite_project, path, locale="en")
    assert get_next_subject(sqlite_project, DAYS[1]) == "English"


def test_source_change_wins_over_an_earlier_choice_that_no_run_has_seen(sqlite_project):
    path = send_first_period(sqlite_project, **LANGUAGE_SETTINGS)
    choose(sqlite_project, path, locale="de")
    set_source_locale(sqlite_project, "fr")
    assert get_next_subject(sqlite_project, DAYS[1]) == "French"


@pytest.mark.slow
def test_choice_is_saved_while_the_source_is_down(sqlite_project):
    path = send_first_period(sqlite_project, **LANGUAGE_SETTINGS)
    sqlite_project.write_file("reports/shipments/subscribers.sql", "SELECT * FROM missing WHERE tenant = :tenant")
    choose(sqlite_project, path, locale="de")
    set_source_locale(sqlite_project, "en")
    assert get_next_subject(sqlite_project, DAYS[1]) == "German"
    set_source_locale(sqlite_project, "fr")
    assert get_next_subject(sqlite_project, DAYS[2]) == "French"


@pytest.mark.slow
def test_only_offered_values_are_stored_and_applied(sqlite_project):
    path = send_first_period(sqlite_project, **LANGUAGE_SETTINGS)
    with open_public_client(sqlite_project) as client:
        for fields in ({"locale": "ja"}, {"locale": "de", "at": "09:00"}, {"every": "week"}, {"locale": "\0"}, {}):
            assert submit_change(client, path, **fields).status_code == 400
        assert submit_change(client, path, locale="en").status_code == 200  # the default, which is not a choice
    assert list_choices(sqlite_project) == []
    choose(sqlite_project, path, locale="de")
    sqlite_project.configure_report(choices={"locale": ["en", "fr"]})
    assert get_next_subject(sqlite_project, DAYS[1]) == "English"


@pytest.mark.slow
def test_preview_applies_the_choice(sqlite_project):
    choose(sqlite_project, send_first_period(sqlite_project, **LANGUAGE_SETTINGS), locale="fr")
    result = sqlite_project.run_cli("preview", "shipments", "--period", DAYS[1], "--out", sqlite_project.root / "out")
    assert "French" in result.stdout, result.stderr


@pytest.mark.slow
def test_choices_follow_a_rename_and_are_erased(project):
    send_first_period(project, 2, **LANGUAGE_SETTINGS)
    for address in ("s1@acme.test", "s2@acme.test"):
        choose(project, get_page_path(project, address), locale="de")
    project.configure_report(id="parcels")
    project.run_cli_json("rename", "report", "shipments", "parcels", "--yes")
    project.run_cli_json("erase", "s1@acme.test", "--yes")
    assert list_choices(project) == [("parcels", "2", "locale", "de")]
    choose(project, get_page_path(project, "s2@acme.test"), report="parcels", locale="fr")
    assert list_choices(project) == [("parcels", "2", "locale", "fr")]


@pytest.mark.parametrize("source_change", ["email = email", "email = 'successor@acme.test'"])
def test_link_of_an_erased_subscriber_stores_no_choice_but_still_unsubscribes(sqlite_project, source_change):
    page_path = send_first_period(sqlite_project, **LANGUAGE_SETTINGS)
    sqlite_project.run_cli_json("erase", "s1@acme.test", "--yes")
    sqlite_project.execute_sql(f"UPDATE sellers SET {source_change}")
    with open_public_client(sqlite_project) as client:
        assert submit_change(client, page_path, locale="de").status_code == 404
        assert "You are unsubscribed" in client.post(page_path).text
    assert list_choices(sqlite_project) == []


@pytest.mark.slow
def test_chosen_frequency_hour_and_zone_decide_when_mail_goes(sqlite_project):
    project = sqlite_project
    project.configure(public={"url": PUBLIC_URL})
    project.configure_report(every=["day", "week"], choices={"at": ["07:00", "18:00"], "timezone": True})
    project.add_sellers(2, days=[f"2025-11-{day:02}" for day in range(2, 17)])
    project.run_once("2025-11-02T12:00")
    project.run_once("2025-11-03T07:05")
    choose(project, get_page_path(project), every="week", at="18:00", timezone="America/New_York")

    def list_subjects(now):
        project.run_once(now)
        return [mail.message["Subject"] for mail in project.relay.get_mails_to("s1@acme.test")]

    for day in range(4, 10):
        project.run_once(datetime(2025, 11, day, 7, 5, tzinfo=UTC).isoformat()[:16])
    project.run_once("2025-11-10T07:05")
    assert list_subjects("2025-11-10T22:59") == ["Shipments for 2025-11-02"]
    assert list_subjects("2025-11-10T23:00") == ["Shipments for 2025-11-02", "Shipments for 2025-W45"]
    assert len(project.relay.get_mails_to("s2@acme.test")) == 8


@pytest.mark.parametrize("was_offered", [True, False])
def test_chosen_language_causes_no_correction_but_applies_to_a_real_one(sqlite_project, was_offered):
    project = sqlite_project
    path = send_first_period(project, **(LANGUAGE_SETTINGS if was_offered else {"subject": "English"}))
    project.configure_report(**LANGUAGE_SETTINGS)
    choose(project, path, locale="de")
    assert project.run_cli_json("revise", "shipments", "--period", DAYS[0], "--yes")["to_send"] == 0

    project.execute_sql("UPDATE shipments SET item = 'corrected'")
    assert project.run_cli_json("revise", "shipments", "--period", DAYS[0], "--yes")["to_send"] == 1
    project.run_worker_once()
    assert [mail.message["Subject"] for mail in project.relay.mails] == ["English", "Korrektur: German"]


@pytest.mark.slow
def test_choices_a_pause_and_the_page_link_survive_a_move(sqlite_project, cluster):
    project = sqlite_project
    path = send_first_period(project, 2, **LANGUAGE_SETTINGS)
    choose(project, path, locale="de")
    paused_until = str(datetime.now(UTC).date() + timedelta(days=9))
    choose(project, get_page_path(project, "s2@acme.test"), status="paused", paused_until=paused_until)

    url = cluster.get_url(cluster.create_database())
    project.run_cli_json("move", url, "--yes")
    project.configure(ledger=url)
    assert get_next_subject(project, DAYS[1]) == "German"
    assert len(project.relay.get_mails_to("s2@acme.test")) == 1
    choose(project, path, locale="fr")
    assert list_choices(project) == [("shipments", "1", "locale", "fr")]
