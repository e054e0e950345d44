"""A program as the source of a dataset or a subscriber list."""

import json
import sys
from pathlib import Path

import pytest

from core.errors import DataError
from reports.project import load_project
from tests.reports.helpers import render_preview_mail, write_body_templates
from tests.support.project import wait_until

ROW = '{"tenant": "acme", "seller_id": 1, "item": "tea"}'


def configure_command(project, script, *arguments, **settings):
    project.add_sellers(1)
    project.write_file("reports/shipments/export.py", f"import json, os, subprocess, sys, time\n{script}")
    command = [sys.executable, "-S", "export.py", *arguments]
    project.configure_report(data={"shipments": {"query": None, "command": command, **settings}})


def is_process_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def test_each_subscriber_is_mailed_own_rows_with_exact_decimals(sqlite_project):
    output = (
        '{"tenant": "acme", "seller_id": 1, "amount": 12345678901234567.89}\n\n'
        '{"amount": 0.10, "seller_id": "1", "tenant": "acme", "note": "gift"}\n'
        '{"tenant": "acme", "seller_id": 2, "amount": 5}'
    )
    configure_command(sqlite_project, f"print({output!r})")
    write_body_templates(sqlite_project, txt="{{ data.shipments|total('amount') }} {{ data.shipments[1].note }}")
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    assert [mail.message.get_content().strip() for mail in sqlite_project.relay.mails] == ["12345678901234567.99 gift"]


def test_command_gets_window_and_literal_arguments_but_no_secrets(sqlite_project, monkeypatch):
    for name in ("REPORTFAN_EVIDENCE__WEBHOOK_SECRET", "PGPASSWORD", "CRM_TOKEN"):
        monkeypatch.setenv(name, "s3cret")
    sqlite_project.set_tenants(acme="America/New_York")
    script = "json.dump([sys.argv[1], dict(os.environ)], open('seen.json', 'w'))"
    configure_command(sqlite_project, f"{script}\nprint({ROW!r})", "$HOME; *", env=["CRM_TOKEN"])
    render_preview_mail(sqlite_project)
    argument, environment = json.loads((sqlite_project.root / "reports/shipments/seen.json").read_text())
    assert argument == "$HOME; *"
    assert [name for name, value in environment.items() if value == "s3cret"] == ["CRM_TOKEN"]
    assert {name: value for name, value in environment.items() if name.startswith("REPORT")} == {
        "REPORT_TENANT": "acme",
        "REPORT_TIMEZONE": "America/New_York",
        "REPORT_START": "2025-11-03T05:00:00+00:00",
        "REPORT_END": "2025-11-04T05:00:00+00:00",
        "REPORT_START_DATE": "2025-11-03",
        "REPORT_END_DATE": "2025-11-04",
    }


def test_non_zero_exit_fails_the_run_without_using_its_output(sqlite_project, monkeypatch):
    monkeypatch.setenv("CRM_TOKEN", "s3cret")
    configure_command(sqlite_project, f"print({ROW!r})\nsys.exit('401 for s3cret')", env=["CRM_TOKEN"])
    result = sqlite_project.run_cli("replay", "shipments", "--period", "2025-11-03", "--yes")
    sqlite_project.run_worker_once()
    assert "exited with status 1: 401 for $CRM_TOKEN" in " ".join((result.stdout + result.stderr).split())
    assert not sqlite_project.relay.mails


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (ROW.replace("acme", "beta"), "gave a row of another tenant"),
        (f"{ROW}\n{ROW[:-5]}", "line 2 is not one JSON object"),
        (f"[{ROW}]", "line 1 is not one JSON object"),
        ('{"tenant": "acme"}', "has no `seller_id` column"),
        ('{"seller_id": 1}', "has no `tenant` column"),
    ],
)
def test_invalid_output_fails_the_run(sqlite_project, output, message):
    configure_command(sqlite_project, f"print({output!r})")
    with pytest.raises(DataError, match=message):
        render_preview_mail(sqlite_project)


def test_timeout_kills_the_process_group(sqlite_project):
    sqlite_project.configure(scheduler={"query_timeout": "1s"})
    script = "child = subprocess.Popen(['sleep', '60'])\nprint(child.pid, file=open('pid', 'w'), flush=True)"
    configure_command(sqlite_project, f"{script}\nchild.wait()")
    with pytest.raises(DataError, match="timed out: it ran for longer than 1 s"):
        render_preview_mail(sqlite_project)
    child_pid = int((sqlite_project.root / "reports/shipments/pid").read_text())
    wait_until(lambda: not is_process_running(child_pid), timeout_seconds=5)


def test_missing_program_is_named(sqlite_project):
    configure_command(sqlite_project, "", command=["./missing"])
    with pytest.raises(DataError, match=r"could not be started: .*\./missing"):
        render_preview_mail(sqlite_project)


def test_empty_output_is_an_empty_dataset(sqlite_project):
    configure_command(sqlite_project, "", attach=["csv", "xlsx"])
    sqlite_project.configure_report(when_empty="send")
    assert render_preview_mail(sqlite_project).text == "Hello Seller 1:"
    assert sqlite_project.run_cli("check", "--no-relay").exit_code == 0


@pytest.mark.slow
def test_late_row_keeps_its_columns_when_the_period_is_empty(sqlite_project):
    script = "if os.environ['REPORT_START_DATE'] == '2025-11-03': print(open('rows').read())"
    configure_command(sqlite_project, script, id="item")
    write_body_templates(sqlite_project, txt="{% for row in late.shipments %}{{ row.item }} {{ row.kg }}{% endfor %}")
    sqlite_project.write_file("reports/shipments/rows", ROW)
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    sqlite_project.write_file("reports/shipments/rows", '{"kg": 2, "item": "rice", "seller_id": 1, "tenant": "acme"}')
    sqlite_project.replay_period(period="2025-11-04")
    sqlite_project.run_worker_once()
    assert sqlite_project.relay.mails[-1].message.get_content().strip() == "rice 2"


def test_subscribers_come_from_a_command(sqlite_project):
    sqlite_project.add_sellers(1)
    row = '{"tenant": "acme", "id": 9, "owner": 1, "email": "ann@acme.test", "name": "Ann"}'
    sqlite_project.write_file(
        "reports/shipments/report.toml",
        f"every = 'day'\nsubject = 'Hi'\nsubscribers.command = ['echo', '{row}']\n"
        "data.shipments = { query = 'shipments.sql', owner = 'seller_id' }",
    )
    assert render_preview_mail(sqlite_project).text == "Hello Ann: [acme-1-2025-11-03]"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"command": "python3 export.py"}, "without a shell"),
        ({"query": "shipments.sql"}, "exactly one of"),
        ({"env": ["REPORTFAN_LEDGER"]}, "cannot name a REPORTFAN_ variable"),
    ],
)
def test_invalid_setting_is_rejected(sqlite_project, settings, message):
    configure_command(sqlite_project, "", **settings)
    assert message in load_project(sqlite_project.root).report_errors["shipments"]


def test_command_of_an_event_report_gets_the_payload(sqlite_project):
    script = "print(json.dumps({'tenant': 'acme', 'seller_id': 1} | json.loads(os.environ['REPORT_DATA'])))"
    configure_command(sqlite_project, script)
    sqlite_project.configure_report(every=None, at=None, event="shipped", example={"item": "tea"})
    assert sqlite_project.run_cli("preview", "shipments", "--out", sqlite_project.root / "preview").exit_code == 0
    [text_path] = (sqlite_project.root / "preview").rglob("mail.txt")
    assert text_path.read_text().strip() == "Hello Seller 1: [tea]"
