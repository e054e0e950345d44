"""Replay, revise, resend, lookup and erase when a subscriber has several addresses, and when those change."""

import pytest

from tests.recipients.helpers import (
    AUDITOR,
    MANAGER,
    NEXT_DAY,
    PARTNER,
    SELLER,
    change_shipments,
    compute_key,
    configure_recipients,
    get_states,
    list_deliveries,
    refuse_addresses,
    resend_delivery,
    revise_period,
    send_period,
    set_cells,
)
from tests.support.project import REPORT_DATE
from tests.support.relay import ACCEPT_AND_DISCONNECT

BOTH = f"{SELLER}, {PARTNER}"  # the partner sorts first, and so has the subscriber's own key


@pytest.mark.parametrize(
    ("first_cells", "next_cells", "expected_recipients"),
    [
        ({}, {"email": BOTH}, [PARTNER]),
        ({"email": BOTH}, {"email": SELLER}, []),
        ({"email": BOTH}, {"email": f"{PARTNER}; {SELLER}"}, []),
        ({"cc": PARTNER}, {"email": PARTNER, "cc": SELLER}, []),
        ({"cc": MANAGER}, {"cc": AUDITOR}, [AUDITOR]),
        ({}, {"email": PARTNER}, []),
    ],
)
def test_revise_without_new_data_mails_only_new_recipients(
    sqlite_project, first_cells, next_cells, expected_recipients
):
    configure_recipients(sqlite_project, **first_cells)
    send_period(sqlite_project)
    set_cells(sqlite_project, **next_cells)

    assert send_period(sqlite_project)[1] == []
    plan, recipients = revise_period(sqlite_project)

    assert (recipients, plan["to_send"]) == (expected_recipients, len(expected_recipients))
    assert not any("Correction" in mail.message["Subject"] for mail in sqlite_project.relay.mails)
    assert revise_period(sqlite_project)[1] == []


def test_correction_is_labelled_only_for_those_who_had_the_mail(sqlite_project):
    configure_recipients(sqlite_project)
    send_period(sqlite_project)
    set_cells(sqlite_project, email=BOTH)
    change_shipments(sqlite_project)

    plan, recipients = revise_period(sqlite_project)

    assert (recipients, plan["runs"][0]["changed"], plan["runs"][0]["never_sent"]) == ([PARTNER, SELLER], 1, 1)
    subjects = {mail.recipients[0]: mail.message["Subject"] for mail in sqlite_project.relay.mails[1:]}
    assert subjects == {PARTNER: f"Shipments for {REPORT_DATE}", SELLER: f"Correction: Shipments for {REPORT_DATE}"}
    statuses = sqlite_project.run_cli_json("lookup", "1", "--period", REPORT_DATE)
    assert {status["address"]: len(status["deliveries"]) for status in statuses} == {PARTNER: 1, SELLER: 2}


@pytest.mark.parametrize(
    ("next_cells", "expected_recipients"),
    [
        ({"email": SELLER}, []),
        ({"email": f"{SELLER}, {AUDITOR}"}, [AUDITOR]),
        ({"email": SELLER, "cc": AUDITOR}, []),
    ],
)
def test_replay_never_gives_a_rejected_mail_to_an_address_that_has_its_own(
    sqlite_project, next_cells, expected_recipients
):
    configure_recipients(sqlite_project, email=BOTH)
    refuse_addresses(sqlite_project, PARTNER)
    assert send_period(sqlite_project)[1] == [SELLER]
    set_cells(sqlite_project, **next_cells)
    assert send_period(sqlite_project, "--rejected")[1] == expected_recipients


def test_replay_of_a_cell_that_became_several_names_the_addresses_that_revise_sends(sqlite_project):
    configure_recipients(sqlite_project, email="nobody")
    send_period(sqlite_project)
    set_cells(sqlite_project, email=BOTH)

    plan, recipients = send_period(sqlite_project)

    assert recipients == [PARTNER]
    assert "1 address or destination was added after the run was frozen" in " ".join(plan["runs"][0]["notes"])
    assert revise_period(sqlite_project)[1] == [SELLER]


def test_corrected_cc_is_replayed_under_its_key_and_shown_in_the_header(sqlite_project):
    configure_recipients(sqlite_project, cc="manager@shop")
    send_period(sqlite_project)
    set_cells(sqlite_project, cc=MANAGER)
    assert send_period(sqlite_project)[1] == [MANAGER]
    mail = sqlite_project.relay.mails[-1]
    assert (mail.key, mail.message["Cc"]) == (compute_key("address:manager@shop"), MANAGER)


def test_resend_copies_only_the_requested_recipient(project):
    configure_recipients(project, cc=MANAGER)
    send_period(project)
    assert resend_delivery(project, compute_key(f"address:{MANAGER}"))[1] == [MANAGER]
    assert resend_delivery(project, compute_key())[1] == [SELLER]
    assert [mail.key for mail in project.relay.mails[2:]] == [compute_key("1"), compute_key("2")]
    assert project.relay.mails[2].message["To"] == f"Seller 1 <{SELLER}>"


def test_copy_for_another_recipient_does_not_replace_an_unknown_mail(sqlite_project):
    configure_recipients(sqlite_project, cc=MANAGER)
    sqlite_project.relay.on_data = lambda address: ACCEPT_AND_DISCONNECT if address == SELLER else None
    send_period(sqlite_project)
    sqlite_project.relay.on_data = lambda address: None
    resend_delivery(sqlite_project, compute_key(f"address:{MANAGER}"))

    sqlite_project.run_cli_json("resolve", compute_key(), "--as", "unsent", "--yes")
    sqlite_project.run_worker_once()

    assert get_states(sqlite_project)[SELLER] == "sent"


def test_lookup_has_a_status_for_each_recipient(project):
    configure_recipients(project, cc=MANAGER, bcc=AUDITOR)
    refuse_addresses(project, MANAGER)
    send_period(project)

    statuses = project.run_cli_json("lookup", SELLER, "--period", REPORT_DATE)

    assert [(status["address"], status.get("role"), status["state"]) for status in statuses] == [
        (SELLER, None, "sent"),
        (MANAGER, "cc", "rejected"),
        (AUDITOR, "bcc", "sent"),
    ]
    assert f"was not sent to {MANAGER}" in project.lookup_delivery(MANAGER, "--period", REPORT_DATE)["answer"]
    assert [item["address"] for item in project.lookup_delivery(compute_key())["deliveries"]] == [SELLER]


def test_common_bcc_does_not_join_two_people_with_the_same_id(sqlite_project):
    configure_recipients(sqlite_project, bcc=AUDITOR)
    sqlite_project.configure_report("payslips", bcc=AUDITOR)
    sqlite_project.write_file(
        "reports/payslips/subscribers.sql",
        "SELECT 'acme' AS tenant, 1 AS id, 1 AS owner, 'e1@acme.test' AS email, 'E' name",
    )
    sqlite_project.replay_period(report="payslips")
    send_period(sqlite_project)
    statuses = sqlite_project.run_cli_json("lookup", SELLER, "--period", REPORT_DATE)
    assert {status["report"] for status in statuses} == {"shipments"}


def test_hold_if_change_compares_subscribers_and_not_deliveries(sqlite_project):
    configure_recipients(sqlite_project, cc=f"{MANAGER}, {AUDITOR}")
    sqlite_project.configure_report(hold_if_change="50%")
    send_period(sqlite_project)
    assert len(send_period(sqlite_project, period=NEXT_DAY)[1]) == 3
    assert {(run["subscribers"], run["audience"]) for run in sqlite_project.list_runs()} == {(1, 3)}


def test_erasing_a_cc_keeps_the_sellers_records_and_revise_does_not_mail_it_again(project):
    configure_recipients(project, cc=MANAGER)
    project.configure_report(bcc=AUDITOR)
    send_period(project)

    summaries = [project.run_cli_json("erase", address, "--yes") for address in (MANAGER, AUDITOR)]

    assert [(summary["deliveries"], summary["subscriptions"]) for summary in summaries] == [(1, []), (1, [])]
    assert sorted(item["address"] for item in list_deliveries(project)) == ["", "", SELLER]
    assert revise_period(project)[1] == []
    resend_delivery(project, compute_key())
    assert project.relay.mails[-1].text == f"Hello Seller 1: [acme-1-{REPORT_DATE}]"
    assert project.relay.mails[-1].message["Cc"] is None


def test_erasing_a_seller_erases_the_copies_of_their_mail_but_not_the_person_in_cc(sqlite_project):
    configure_recipients(sqlite_project, seller_count=2, cc="s2@acme.test")
    send_period(sqlite_project)
    summary = sqlite_project.run_cli_json("erase", SELLER, "--yes")
    assert (summary["addresses"], summary["deliveries"]) == ([SELLER], 2)
    assert [item["subscriber"] for item in list_deliveries(sqlite_project) if item["address"]] == ["2"]
