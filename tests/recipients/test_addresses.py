"""Cc, Bcc, Reply-To and several addresses in a cell, from the subscriber list to the relay."""

import pytest

from core.addresses import split_addresses
from operations.authoring.preview import render_stored_mail
from tests.recipients.helpers import (
    AUDITOR,
    MANAGER,
    NEXT_DAY,
    PARTNER,
    SELLER,
    compute_key,
    configure_recipients,
    get_states,
    list_deliveries,
    refuse_addresses,
    send_period,
    set_cells,
    unsubscribe_address,
)
from tests.reports.helpers import parse_raw_mail, render_preview_mail
from tests.support.project import REPORT_DATE


@pytest.mark.parametrize(
    "cell",
    [
        "a@x.test,b@x.test",
        "a@x.test; b@x.test;",
        "a@x.test\nb@x.test",
        "a@x.test b@x.test",
        "a@x.test and b@x.test",
        "Lee, Ann <a@x.test>; Bob <b@x.test>",
        '"Lee; Ann, Dr" <a@x.test>, "Bob" <b@x.test>',
        "a@x.test,Bob <b@x.test>",
        "mailto:a@x.test, mailto:b@x.test",
        "a@x.test (Ann Lee), b@x.test(Bob)",
        "'a@x.test'; \"b@x.test\"",
        ["a@x.test", "b@x.test"],
    ],
)
def test_cell_is_split_as_people_type_it(cell):
    assert split_addresses(cell) == ["a@x.test", "b@x.test"]


@pytest.mark.parametrize("cell", ["jo smith@x.test", "jo,smith@x.test", "jo@x.co,uk", "a@x.test <b@x.test>"])
def test_typing_error_is_not_split_into_somebody_elses_address(cell):
    assert split_addresses(cell) == [cell]


@pytest.mark.parametrize("cell", ["-", "N/A"])
def test_placeholder_in_an_optional_cell_is_blank(sqlite_project, cell):
    configure_recipients(sqlite_project, cc=cell, bcc=cell, reply_to=cell)
    send_period(sqlite_project)
    assert sqlite_project.get_state_counts() == {"sent": 1}
    assert [run["reason"] for run in sqlite_project.run_cli_json("runs") if run["reason"]] == []


def test_each_address_gets_one_mail_with_the_same_headers_and_no_bcc(project):
    configure_recipients(project, email=f"{SELLER}; {PARTNER}", cc=f"Max <{MANAGER}>, {SELLER.upper()}")
    project.configure_report(cc="team@shop.test", bcc=[AUDITOR])

    plan, recipients = send_period(project)

    assert recipients == [AUDITOR, MANAGER, PARTNER, SELLER, "team@shop.test"]
    assert plan["to_send"] == 5
    for mail in project.relay.mails:
        assert mail.message["To"] == f"{SELLER}, {PARTNER}"
        assert mail.message["Cc"] == f"{MANAGER}, team@shop.test"
        assert AUDITOR.encode() not in mail.raw
        assert mail.text == f"Hello Seller 1: [acme-1-{REPORT_DATE}]"


@pytest.mark.parametrize("cell", [f"{SELLER}, {PARTNER}", f"{PARTNER}, {SELLER}"])
def test_keys_do_not_depend_on_the_order_of_a_cell(sqlite_project, cell):
    configure_recipients(sqlite_project, email=cell, cc="Manager@Shop.test")
    send_period(sqlite_project)
    assert {mail.recipients[0]: mail.key for mail in sqlite_project.relay.mails} == {
        PARTNER: compute_key(),
        SELLER: compute_key(f"address:{SELLER}"),
        "Manager@shop.test": compute_key(f"address:{MANAGER}"),
    }


def test_email_cell_may_have_several_addresses_without_any_setting(sqlite_project):
    sqlite_project.add_sellers(1)
    set_cells(sqlite_project, email=f"{SELLER}; not an address; {PARTNER}")
    assert send_period(sqlite_project)[1] == [PARTNER, SELLER]
    assert get_states(sqlite_project) == {SELLER: "sent", PARTNER: "sent", "not an address": "rejected"}


def test_copy_shows_the_subscribers_address_in_templates_and_is_stored_as_sent(sqlite_project):
    configure_recipients(sqlite_project, bcc=AUDITOR)
    sqlite_project.write_file("reports/shipments/body.txt", "For {{ subscriber.email }}")
    send_period(sqlite_project)
    [mail] = sqlite_project.relay.get_mails_to(AUDITOR)
    assert mail.text == f"For {SELLER}"
    assert mail.message["To"] == f"Seller 1 <{SELLER}>"
    with sqlite_project.open_context() as context:
        stored_mail = render_stored_mail(context, mail.key)
    assert (stored_mail.text, stored_mail.notes) == (mail.text, [])
    assert f"<{SELLER}>".encode() in stored_mail.eml and AUDITOR.encode() not in stored_mail.eml


def test_reply_to_of_the_subscriber_replaces_that_of_the_report(sqlite_project):
    configure_recipients(sqlite_project, seller_count=3, reply_to=f"{MANAGER}; {AUDITOR}")
    set_cells(sqlite_project, 2, reply_to="x@y.test\r\nBcc: spy")
    set_cells(sqlite_project, 3, reply_to="nobody")
    sqlite_project.configure_report(reply_to="Support <help@shop.test>")

    plan, _ = send_period(sqlite_project)

    assert {mail.recipients[0]: mail.message["Reply-To"] for mail in sqlite_project.relay.mails} == {
        SELLER: f"{MANAGER}, {AUDITOR}",
        "s2@acme.test": "x@y.test",
        "s3@acme.test": "Support <help@shop.test>",
    }
    assert "has an invalid Reply-To address in 2 of its rows" in plan["runs"][0]["notes"][0]


def test_subscriber_who_is_listed_twice_gets_the_cc_of_both_rows(sqlite_project):
    configure_recipients(sqlite_project, cc=MANAGER)
    sqlite_project.execute_sql(
        "INSERT INTO sellers (tenant, id, email, name, cc_cell) VALUES ('acme', 1, ?, 'Seller 1', ?)", (SELLER, AUDITOR)
    )
    assert send_period(sqlite_project)[1] == [AUDITOR, MANAGER, SELLER]


def test_bad_or_refused_cc_neither_stops_nor_repeats_the_sellers_mail(sqlite_project):
    configure_recipients(sqlite_project, cc=f"{MANAGER}; nobody")
    refuse_addresses(sqlite_project, MANAGER)
    assert send_period(sqlite_project)[1] == [SELLER]
    assert get_states(sqlite_project) == {SELLER: "sent", MANAGER: "rejected", "nobody": "rejected"}
    refuse_addresses(sqlite_project)
    assert send_period(sqlite_project, "--rejected")[1] == [MANAGER]


@pytest.mark.parametrize(
    ("first_cells", "address", "next_cells", "expected_recipients"),
    [
        ({"cc": MANAGER}, MANAGER, {}, [SELLER]),
        ({"cc": MANAGER}, SELLER, {}, [MANAGER]),
        ({}, SELLER, {"email": f"{SELLER}, {PARTNER}"}, [PARTNER]),
        ({"email": f"{SELLER}, {PARTNER}"}, PARTNER, {"email": SELLER}, [SELLER]),
        ({"email": f"{SELLER}, {PARTNER}"}, PARTNER, {"email": PARTNER}, []),
    ],
)
def test_unsubscribe_stops_only_its_own_address(sqlite_project, first_cells, address, next_cells, expected_recipients):
    sqlite_project.configure(public={"url": "https://mail.shop.test"})
    configure_recipients(sqlite_project, **first_cells)
    send_period(sqlite_project)
    unsubscribe_address(sqlite_project, address)
    set_cells(sqlite_project, **next_cells)

    plan, recipients = send_period(sqlite_project, period=NEXT_DAY)

    assert (recipients, plan["to_send"]) == (expected_recipients, len(expected_recipients))


@pytest.mark.slow
def test_unsubscribe_of_a_cc_covers_the_whole_report_and_a_worker_honours_it(project):
    project.configure(public={"url": "https://mail.shop.test"})
    configure_recipients(project, seller_count=2)
    project.configure_report(cc=MANAGER)
    send_period(project)
    project.replay_period(period=NEXT_DAY)
    unsubscribe_address(project, MANAGER)
    project.run_worker_once()
    assert get_states(project, NEXT_DAY) == {SELLER: "sent", "s2@acme.test": "sent", MANAGER: "skipped"}
    assert len(project.relay.get_mails_to(MANAGER)) == 2


def test_redirect_sends_each_copy_to_the_test_address_without_cc(sqlite_project):
    configure_recipients(sqlite_project, cc=MANAGER)
    sqlite_project.configure(mail={"redirect_to": "test@shop.test"})
    assert send_period(sqlite_project)[1] == ["test@shop.test"] * 2
    assert [mail.message["Cc"] for mail in sqlite_project.relay.mails] == [None, None]


def test_allow_domains_applies_to_each_address(sqlite_project):
    configure_recipients(sqlite_project, cc=MANAGER)
    sqlite_project.configure(mail={"allow_domains": ["shop.test"]})
    assert send_period(sqlite_project)[1] == [MANAGER]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cc": "jo smith@x.test"}, "is not one mail address"),
        ({"deliver_to": []}, "must name at least one destination"),
        ({"deliver_to": ["mial"]}, "reportfan.toml has no [destinations.mial]"),
    ],
)
def test_invalid_setting_is_named(sqlite_project, settings, message):
    sqlite_project.configure_report(**settings)
    result = sqlite_project.run_cli("preview", "shipments")
    assert result.exit_code and message in " ".join(result.stderr.split())


def test_report_that_uses_no_option_has_no_new_json_field(sqlite_project):
    sqlite_project.add_sellers(1)
    send_period(sqlite_project)
    records = [*list_deliveries(sqlite_project), *sqlite_project.list_runs(), sqlite_project.lookup_delivery(SELLER)]
    assert not {"role", "destination", "destinations", "subscribers"} & {name for record in records for name in record}
    assert records[0]["key"] == compute_key()


def test_check_gives_an_error_once_for_all_addresses_of_a_subscriber(sqlite_project):
    configure_recipients(sqlite_project, cc=MANAGER, deliver_to="email")
    messages = " ".join(result["message"] for result in sqlite_project.run_cli_json("check"))
    assert messages.count("Subscriber 1 of acme: 'email' is not") == 1


@pytest.mark.slow
def test_preview_and_check_cover_every_recipient(sqlite_project):
    configure_recipients(sqlite_project, cc=f"{MANAGER}; nobody", bcc=AUDITOR)
    preview = render_preview_mail(sqlite_project)
    assert preview.notes == [f"A run delivers it to {SELLER}, {MANAGER} (Cc), nobody (Cc), {AUDITOR} (Bcc)."]
    assert parse_raw_mail(preview.eml)["Cc"] == MANAGER
    [result] = sqlite_project.run_cli_json("preview", "shipments", "--all", "--period", REPORT_DATE)
    assert (result["audience"], result["to_send"], result["invalid"]) == (4, 3, 1)
    assert "1 invalid address among 1 subscriber" in " ".join(sqlite_project.run_cli("check").stdout.split())
