"""The suppression list."""

import pytest

from core.errors import InvalidRequestError
from ledger.admin.audit_log import Actor, select_audit_entries
from ledger.evidence.suppressions import Recipient, find_suppressed
from operations.evidence.suppressions import (
    SuppressionRequest,
    add_suppressions,
    lift_suppressions,
    list_suppressions,
    search_suppressions,
)
from operations.evidence.unsubscribe import UnsubscribeAction, apply_unsubscribe_action
from tests.support.bounce_messages import build_dsn, get_suppressed_addresses, ingest_signed_report, send_to_sellers
from tests.support.project import REPORT_DATE, invoke_cli

FIRST_ADDRESS, SECOND_ADDRESS = "s1@acme.test", "s2@acme.test"
NEXT_DAY = "2025-11-04"


def list_suppressed_tenants(ledger, address, *tenants):
    matches = ledger.read(
        find_suppressed,
        [Recipient(tenant=tenant, report="shipments", subscriber="1", address=address) for tenant in tenants],
    )
    return [tenants[index] for index in sorted(matches)]


def test_hard_bounce_skips_queued_mail_until_lifted(project):
    keys = send_to_sellers(project, days=(REPORT_DATE, NEXT_DAY))
    project.replay_period(period=NEXT_DAY)
    ingest_signed_report(project, build_dsn(keys[FIRST_ADDRESS], FIRST_ADDRESS))
    project.run_worker_once()
    status = project.lookup_delivery(FIRST_ADDRESS, "--period", NEXT_DAY)
    assert status["state"] == "skipped" and "bounced" in status["reason"]
    assert project.replay_period(period=NEXT_DAY)["newly_queued"] == 0

    assert project.run_cli("suppress", "lift", FIRST_ADDRESS).exit_code == 0
    assert project.replay_period(period=NEXT_DAY)["newly_queued"] == 1
    project.run_worker_once()
    assert project.relay.recipients == {FIRST_ADDRESS: 2, SECOND_ADDRESS: 2}


def test_entry_applies_to_one_tenant_or_to_all(project, ledger):
    project.set_tenants(acme="UTC", bolt="UTC")
    ingest_signed_report(project, build_dsn(send_to_sellers(project, 1)[FIRST_ADDRESS], FIRST_ADDRESS))
    project.run_cli("suppress", "add", "Ana <ANA@x.test>")
    project.run_cli("suppress", "add", "bo@x.test", "--tenant", "bolt")
    assert (
        list_suppressed_tenants(ledger, FIRST_ADDRESS, "acme", "bolt")
        == list_suppressed_tenants(ledger, "ana@X.test", "acme", "bolt")
        == ["acme", "bolt"]
    )
    assert list_suppressed_tenants(ledger, "bo@x.test", "acme", "bolt") == ["bolt"]
    assert list_suppressed_tenants(ledger, SECOND_ADDRESS, "acme", "bolt") == []


def test_tenant_scope_limits_listing_adding_and_lifting(project):
    project.set_tenants(acme="UTC", bolt="UTC")
    ingest_signed_report(project, build_dsn(send_to_sellers(project, 1)[FIRST_ADDRESS], FIRST_ADDRESS))
    with project.open_context() as context:
        actor, allowed_tenants = Actor("agent"), ["bolt"]
        add_suppressions(context, [SuppressionRequest("all@x.test"), SuppressionRequest("bo@x.test", "bolt")], actor)
        assert [entry.address for entry in list_suppressions(context, allowed_tenants)] == ["bo@x.test"]
        assert search_suppressions(context, FIRST_ADDRESS, allowed_tenants) == []
        for tenant in (None, "acme"):
            with pytest.raises(InvalidRequestError, match="one of your tenants"):
                add_suppressions(context, [SuppressionRequest("cy@x.test", tenant)], actor, allowed_tenants)
        all_entry_ids = [entry.id for entry in list_suppressions(context)]
        assert [entry.address for entry in lift_suppressions(context, all_entry_ids, actor, allowed_tenants)] == [
            "bo@x.test"
        ]


def test_list_is_paginated_newest_first(project):
    with project.open_context() as context:
        add_suppressions(context, [SuppressionRequest(f"{name}@x.test") for name in "abc"], Actor("operator"))
        first_page = list_suppressions(context, limit=2)
        second_page = list_suppressions(context, before=first_page[-1].id, limit=2)
    assert [entry.address[0] for entry in first_page + second_page] == list("cba")


def test_add_and_lift_are_audited_and_idempotent(project, ledger):
    for _ in range(2):
        assert project.run_cli_json("suppress", "add", FIRST_ADDRESS, "--reason", "asked")["added"] == 1
        assert project.run_cli_json("suppress", "add", FIRST_ADDRESS) == {"added": 0, "already": 1, "invalid": []}
        assert [project.run_cli("suppress", "lift", FIRST_ADDRESS, "--reason", "back").exit_code for _ in range(2)] == [
            0,
            1,
        ]
    assert [entry.reason for entry in ledger.read(select_audit_entries)] == ["back", "asked"] * 2


@pytest.mark.parametrize(
    "text",
    [
        f"Email Address,tenant,reason\n{FIRST_ADDRESS},,old\n{SECOND_ADDRESS},acme,\n",
        f"\ufeffExport of May\r\n\r\nReason;Address\r\nold; {FIRST_ADDRESS.upper()} \r\nold;{SECOND_ADDRESS}\r\n;\r\n",
        f"{FIRST_ADDRESS}\n\nSeller 2 <{SECOND_ADDRESS}>\n{FIRST_ADDRESS}",
    ],
)
def test_import_accepts_a_table_or_a_plain_list(sqlite_project, text):
    sqlite_project.write_file("list.csv", text)
    assert sqlite_project.run_cli_json("suppress", "import", sqlite_project.root / "list.csv")["added"] == 2
    assert get_suppressed_addresses(sqlite_project) == [(FIRST_ADDRESS, "manual"), (SECOND_ADDRESS, "manual")]


@pytest.mark.parametrize(
    ("text", "expected_exit_code", "expected_error", "expected_entry_count"),
    [
        (f"email\n{FIRST_ADDRESS}\nnobody\n", 1, "'nobody' is not one mail address", 1),
        (f"email,tenant\n{FIRST_ADDRESS},acme\n{SECOND_ADDRESS},acne\n", 2, "no tenant 'acne'", 0),
        (f"who,why\n{FIRST_ADDRESS},old\n", 2, "must be a table with an `email` column", 0),
    ],
)
def test_import_reports_invalid_input(sqlite_project, text, expected_exit_code, expected_error, expected_entry_count):
    sqlite_project.write_file("list.csv", text)
    result = invoke_cli("--project", sqlite_project.root, "suppress", "import", sqlite_project.root / "list.csv")
    assert result.exit_code == expected_exit_code and expected_error in result.stderr
    assert len(get_suppressed_addresses(sqlite_project)) == expected_entry_count


def test_lift_rejects_a_subscriber_id_that_belongs_to_several_addresses(sqlite_project):
    with sqlite_project.open_context() as context:
        for tenant, address in (("acme", FIRST_ADDRESS), ("bolt", SECOND_ADDRESS)):
            recipient = Recipient(tenant=tenant, report="shipments", subscriber="1", address=address)
            apply_unsubscribe_action(context, recipient, UnsubscribeAction.REPORT)
    result = sqlite_project.run_cli("suppress", "lift", "1", "--unsubscribes")
    assert result.exit_code == 2 and "several people" in result.stderr
    assert len(get_suppressed_addresses(sqlite_project)) == 2
