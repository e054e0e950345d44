"""Previews, dry runs, stored mails, and the settings that restrict recipients."""

import pytest

from core.errors import InvalidRequestError
from operations.authoring.preview import render_stored_mail
from tests.reports.helpers import parse_raw_mail, write_body_templates
from tests.support.project import REPORT_DATE


def get_raw_body(raw_mail):
    return raw_mail.partition(b"\r\n\r\n")[2]


def send_report(project):
    project.replay_period()
    project.run_worker_once()


def test_preview_writes_same_body_as_run_and_does_not_modify_ledger(sqlite_project, tmp_path):
    sqlite_project.add_sellers(2)
    sqlite_project.configure_report(data={"shipments": {"attach": "csv"}})
    output_directory = tmp_path / "output"
    preview = sqlite_project.run_cli_json(
        "preview", "shipments", "--subscriber", "S2@acme.test", "--period", REPORT_DATE, "--out", output_directory
    )
    assert sqlite_project.list_runs() == []
    assert sqlite_project.run_cli_json("audit") == []
    assert sqlite_project.relay.mails == []
    [mail_directory] = output_directory.iterdir()
    expected_names = {"mail.html", "mail.txt", "mail.eml", f"shipments-{REPORT_DATE}.csv"}
    assert {path.name for path in mail_directory.iterdir()} == expected_names

    send_report(sqlite_project)
    [mail] = sqlite_project.relay.get_mails_to(preview["address"])
    assert get_raw_body(mail.raw) == get_raw_body((mail_directory / "mail.eml").read_bytes())


def test_test_mail_is_marked_and_does_not_use_delivery_key(sqlite_project, tmp_path):
    sqlite_project.add_sellers(1)
    sqlite_project.run_cli_json(
        "preview", "shipments", "--period", REPORT_DATE, "--to", "me@dev.test", "--out", tmp_path
    )
    [mail] = sqlite_project.relay.mails
    assert mail.recipients == ["me@dev.test"]
    assert mail.message["Subject"].startswith("[Test for s1@acme.test]")
    assert sqlite_project.replay_period()["newly_queued"] == 1
    assert sqlite_project.lookup_delivery("1", "--period", REPORT_DATE)["key"] != mail.key


def test_dry_run_counts_subscribers_and_reports_errors(sqlite_project):
    sqlite_project.add_sellers(5)
    sqlite_project.execute_sql("DELETE FROM shipments WHERE seller_id = 1")
    sqlite_project.execute_sql("UPDATE sellers SET email = 'invalid' WHERE id = 2")
    sqlite_project.add_shipments(("acme", 5, "x" * 1000, f"{REPORT_DATE} 13:00:00"))
    write_body_templates(sqlite_project, txt="{{ 1 / (subscriber.id|int - 3) }} {{ data.shipments }}")
    result = sqlite_project.run_cli("preview", "shipments", "--period", REPORT_DATE, "--all", "--json")
    [dry_run] = result.json
    expected = {"audience": 5, "to_send": 2, "empty": 1, "invalid": 1, "errors": 1, "largest_for": "5"}
    assert {name: dry_run[name] for name in expected} == expected
    assert "Subscriber 3: body.txt, line 1: division by zero" in dry_run["notes"]
    assert result.exit_code == 1
    assert sqlite_project.list_runs() == []


def test_stored_mail_equals_sent_mail_and_is_hidden_from_other_tenants(sqlite_project):
    sqlite_project.add_sellers(1)
    send_report(sqlite_project)
    sqlite_project.execute_sql("DELETE FROM shipments")
    write_body_templates(sqlite_project)
    [mail] = sqlite_project.relay.mails
    with sqlite_project.open_context() as context:
        seal_header = f"X-Reportfan-Seal: {mail.message['X-Reportfan-Seal']}\r\n".encode()
        assert seal_header in mail.raw
        assert render_stored_mail(context, mail.key).eml == mail.raw.replace(seal_header, b"")
        with pytest.raises(InvalidRequestError, match="No delivery"):
            render_stored_mail(context, mail.key, ["other"])


def test_stored_mail_with_different_body_hash_has_note(sqlite_project, monkeypatch):
    sqlite_project.add_sellers(1)
    send_report(sqlite_project)
    [mail] = sqlite_project.relay.mails
    with sqlite_project.open_context() as context:
        assert render_stored_mail(context, mail.key).notes == []
        monkeypatch.setattr("reports.rendering.renderer.render_mail_template", lambda *_: "Changed by an upgrade")
        [note] = render_stored_mail(context, mail.key).notes
    assert "differs from it" in note


@pytest.mark.parametrize("attachment_formats", [[], ["xlsx"]])
def test_redirected_mail_is_recorded_as_skipped_and_replayable_without_redirect(sqlite_project, attachment_formats):
    sqlite_project.add_sellers(2)
    sqlite_project.configure_report(data={"shipments": {"attach": attachment_formats}})
    sqlite_project.configure(mail={"redirect_to": "qa@dev.test"})
    send_report(sqlite_project)
    assert sqlite_project.relay.recipients == {"qa@dev.test": 2}
    assert sqlite_project.get_state_counts() == {"skipped": 2}
    received_keys = {mail.key for mail in sqlite_project.relay.mails}
    assert sqlite_project.lookup_delivery("1", "--period", REPORT_DATE)["key"] not in received_keys
    assert parse_raw_mail(sqlite_project.relay.mails[0].raw)["To"] == "qa@dev.test"
    assert sqlite_project.replay_period()["to_send"] == 0

    sqlite_project.configure(mail={"redirect_to": None})
    assert sqlite_project.replay_period()["newly_queued"] == 2


def test_only_allowed_domains_receive_mail(sqlite_project, tmp_path):
    sqlite_project.add_sellers(3)
    sqlite_project.execute_sql("UPDATE sellers SET email = ? WHERE id = ?", ("a@DEV.test", 1), ("b@notdev.test", 2))
    sqlite_project.configure(mail={"allow_domains": ["Dev.test"]})
    send_report(sqlite_project)
    assert sqlite_project.run_cli("preview", "shipments", "--to", "x@acme.test", "--out", tmp_path).exit_code == 2
    assert sqlite_project.relay.recipients == {"a@dev.test": 1}
    assert sqlite_project.get_state_counts() == {"sent": 1, "skipped": 2}
    assert sqlite_project.replay_period()["to_send"] == 0
