"""Events for a subscriber with several recipients."""

from datetime import timedelta

from tests.operations.events.helpers import (
    build_shipment_event,
    configure_event_report,
    emit_to_project,
    get_mail_texts,
)

HOUR, MANAGER = timedelta(hours=1), "manager@shop.test"


def get_manager_texts(project):
    return [mail.text.strip() for mail in project.relay.get_mails_to(MANAGER)]


def test_deferred_cc_keeps_its_own_order_and_does_not_block_the_seller(project):
    configure_event_report(project, cc=MANAGER)
    replies = iter(["451 4.3.0 Try later"])
    project.relay.on_data = lambda address: next(replies, None) if address == MANAGER else None
    emit_to_project(project, *(build_shipment_event(name, partition="o1") for name in ("paid", "shipped")))
    expected_texts = ["<paid>[item-paid]", "<shipped>[item-shipped]"]

    project.run_once()
    project.run_once()
    assert (get_mail_texts(project), get_manager_texts(project)) == (expected_texts, [])

    project.run_once(HOUR)
    project.run_once(HOUR)
    assert get_manager_texts(project) == expected_texts


def test_cc_gets_the_same_digest_as_the_seller(sqlite_project):
    configure_event_report(sqlite_project, cc=MANAGER, coalesce="10m")
    emit_to_project(sqlite_project, build_shipment_event("paid"), build_shipment_event("shipped"))
    sqlite_project.run_once()
    sqlite_project.run_once(HOUR)
    assert get_mail_texts(sqlite_project) == ["<paid><shipped>[item-paid][item-shipped]"]
    assert get_manager_texts(sqlite_project) == get_mail_texts(sqlite_project)
