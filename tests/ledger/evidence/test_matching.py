"""Matching evidence to attempts, and applying it to deliveries and the suppression list."""

import asyncio
import itertools
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from ledger.evidence.store import (
    IngestResult,
    apply_waiting_evidence,
    count_unmatched_evidence,
    delete_old_unmatched_evidence,
    store_evidence,
)
from ledger.models import EvidenceRecord, EvidenceType, Intent
from ledger.queue.claims import ClaimUpdate, FinalizationPolicy, claim_deliveries, write_claim_updates
from ledger.queue.ranges import dequeue_ranges
from ledger.queue.workers import delete_worker, insert_worker
from tests.support.bounce_messages import (
    add_signature_header,
    build_dsn,
    get_delivery_states,
    get_suppressed_addresses,
    ingest_messages,
    ingest_signed_report,
    send_to_sellers,
)
from tests.support.project import REPORT_DATE

FIRST_ADDRESS, SECOND_ADDRESS = "s1@acme.test", "s2@acme.test"
LEASE_DURATION = timedelta(minutes=1)


def build_record(key, event, address=FIRST_ADDRESS, **fields):
    return EvidenceRecord(event=event, source="a test", key=bytes.fromhex(key), address=address, **fields)


def claim_queued_deliveries(ledger):
    worker_id = ledger.write(insert_worker, "worker", LEASE_DURATION, FinalizationPolicy())
    batch = ledger.write(
        lambda transaction: claim_deliveries(
            transaction, worker_id, 1, "default", dequeue_ranges(transaction, "default", 100)
        )
    )
    return worker_id, batch


def write_intent(ledger, worker_id, claimed_delivery):
    intent = Intent(ledger.get_current_time(), "hash")
    claim_update = ClaimUpdate(claimed_delivery.id, claimed_delivery.batch_number, intent, None)
    return asyncio.run(write_claim_updates(ledger, worker_id, [claim_update]))


@pytest.mark.parametrize(
    ("event", "expected_state"),
    [
        ("accepted", "sent"),
        ("delay", "sent"),
        ("delivered", "delivered"),
        ("complaint", "delivered"),
        ("bounce", "bounced"),
    ],
)
def test_any_evidence_resolves_an_unknown_delivery(sqlite_project, event, expected_state):
    key = send_to_sellers(sqlite_project, 1, disconnect_addresses=[FIRST_ADDRESS])[FIRST_ADDRESS]
    assert sqlite_project.get_state_counts() == {"unknown": 1}
    with sqlite_project.open_context() as context:
        assert store_evidence(context.ledger, [build_record(key, EvidenceType(event))]) == {IngestResult.APPLIED: 1}
    assert sqlite_project.get_state_counts() == {expected_state: 1}


@pytest.mark.slow
def test_result_is_independent_of_order_and_duplicates(project, ledger):
    kinds = [(event, False) for event in EvidenceType] + [(EvidenceType.BOUNCE, True)]
    combinations = [combination for size in (1, 2, 3, 6) for combination in itertools.combinations(kinds, size)]
    keys, rng, records = send_to_sellers(project, len(combinations) * 2), random.Random(6), []
    combination_by_address = dict(zip(sorted(keys), combinations * 2, strict=True))
    for address, combination in combination_by_address.items():
        for event, is_hard in combination:
            record = build_record(keys[address], event, address, is_hard_bounce=is_hard, detail=f"{is_hard=}")
            records += [record] * rng.randint(1, 3)
    rng.shuffle(records)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda batch: store_evidence(ledger, batch), itertools.batched(records, 7, strict=False)))

    suppressed = get_suppressed_addresses(project)
    for address, combination in combination_by_address.items():
        events, status = {event for event, _ in combination}, project.lookup_delivery(keys[address])
        is_hard, has_complaint = (EvidenceType.BOUNCE, True) in combination, EvidenceType.COMPLAINT in events
        if EvidenceType.BOUNCE in events:
            assert (status["state"], status["reason"]) == (
                "bounced",
                f"The mail bounced, according to a test: {is_hard=}",
            )
        else:
            assert status["state"] == ("delivered" if has_complaint or EvidenceType.DELIVERED in events else "sent")
            assert ("spam" in status["reason"]) == has_complaint
        assert ((address, "bounce") in suppressed, (address, "complaint") in suppressed) == (is_hard, has_complaint)


@pytest.mark.slow
def test_late_bounce_for_former_address_does_not_affect_the_new_address(project):
    key = send_to_sellers(project, 1, disconnect_addresses=[FIRST_ADDRESS])[FIRST_ADDRESS]
    project.run_cli("resolve", key, "--as", "unsent", "--yes")
    project.relay.on_rcpt = lambda address: "550 5.1.1 No such user" if address == FIRST_ADDRESS else None
    project.run_worker_once()
    project.execute_sql("UPDATE sellers SET email = 'new@acme.test'")
    project.replay_period()
    project.run_worker_once()

    bounce = add_signature_header(project.relay.mails[0], build_dsn(key, FIRST_ADDRESS))
    assert ingest_messages(project, bounce) == {"applied": 1}
    assert (project.lookup_delivery(key)["address"], project.lookup_delivery(key)["state"]) == ("new@acme.test", "sent")
    assert get_suppressed_addresses(project) == [(FIRST_ADDRESS, "bounce")]


@pytest.mark.slow
def test_evidence_cannot_suppress_an_address_that_the_key_was_not_sent_to(project):
    project.configure(evidence={"signed_only": False})
    project.relay.on_rcpt = lambda address: "550 5.7.1 Not today" if address == "s3@acme.test" else None
    keys = send_to_sellers(project, 3)
    forged_bounces = [
        build_dsn(keys[FIRST_ADDRESS], SECOND_ADDRESS),
        build_dsn("f" * 64, SECOND_ADDRESS),
        build_dsn(None, SECOND_ADDRESS),
    ]
    about_rejected_mail = build_dsn(project.lookup_delivery("s3@acme.test")["key"], "s3@acme.test")
    assert ingest_messages(project, *forged_bounces, about_rejected_mail) == {"unmatched": 4}
    assert (project.get_state_counts(), get_suppressed_addresses(project)) == ({"sent": 2, "rejected": 1}, [])


def test_bounce_of_forwarding_target_does_not_suppress_the_forwarding_address(sqlite_project):
    key = send_to_sellers(sqlite_project, 1)[FIRST_ADDRESS]
    ingest_signed_report(sqlite_project, build_dsn(key, "gone@elsewhere.test", original_recipient=FIRST_ADDRESS))
    assert (get_delivery_states(sqlite_project, FIRST_ADDRESS), get_suppressed_addresses(sqlite_project)) == (
        ["bounced"],
        [],
    )


@pytest.mark.slow
def test_unmatched_evidence_is_deleted_after_its_retention(project, ledger):
    ingest_messages(
        project,
        build_dsn(send_to_sellers(project, 1)[FIRST_ADDRESS], FIRST_ADDRESS),
        build_dsn("a" * 64, SECOND_ADDRESS),
    )
    for days, expected_count in ((29, 1), (31, 0)):
        with project.open_context(timedelta(days=days)) as context:
            context.ledger.write(delete_old_unmatched_evidence, context.project.settings.evidence.keep_unmatched)
        assert ledger.read(count_unmatched_evidence) == expected_count
    assert ingest_messages(project, build_dsn(project.lookup_delivery(FIRST_ADDRESS)["key"], FIRST_ADDRESS)) == {
        "repeated": 1
    }


def test_evidence_waits_until_the_attempt_is_recorded(project, ledger):
    project.add_sellers(1)
    project.replay_period()
    worker_id, [claimed_delivery] = claim_queued_deliveries(ledger)
    write_intent(ledger, worker_id, claimed_delivery)
    bounce = build_record(claimed_delivery.key.hex(), EvidenceType.BOUNCE, is_hard_bounce=True)
    assert store_evidence(ledger, [bounce]) == {IngestResult.WAITING: 1}
    apply_waiting_evidence(ledger)
    assert get_delivery_states(project, FIRST_ADDRESS) == ["sending"]

    ledger.write(delete_worker, worker_id, FinalizationPolicy(), crashed=True)
    apply_waiting_evidence(ledger)
    assert (project.get_state_counts(), get_suppressed_addresses(project)) == (
        {"bounced": 1},
        [(FIRST_ADDRESS, "bounce")],
    )


@pytest.mark.slow
def test_worker_applies_evidence_that_arrived_before_the_relay_reply(project, ledger):
    project.add_sellers(1)
    project.replay_period()
    record, results = build_record(project.lookup_delivery(FIRST_ADDRESS)["key"], EvidenceType.DELIVERED), []
    project.relay.on_data = lambda _: results.extend(store_evidence(ledger, [record]))
    project.run_worker_once()
    assert (results, project.get_state_counts()) == ([IngestResult.WAITING], {"delivered": 1})


def test_evidence_revokes_a_queued_or_claimed_retry(project, ledger):
    keys = send_to_sellers(project, 2, disconnect_addresses=[FIRST_ADDRESS, SECOND_ADDRESS])
    project.run_cli("resolve", "--all", "--as", "unsent", "--yes")
    store_evidence(ledger, [build_record(keys[FIRST_ADDRESS], EvidenceType.ACCEPTED)])
    worker_id, [claimed_delivery] = claim_queued_deliveries(ledger)
    store_evidence(ledger, [build_record(keys[SECOND_ADDRESS], EvidenceType.ACCEPTED, SECOND_ADDRESS)])

    assert write_intent(ledger, worker_id, claimed_delivery) == {}
    assert [(run["state"], run["counts"]) for run in project.list_runs()] == [("done", {"sent": 2})]


def test_evidence_for_an_unsent_delivery_does_not_revoke_its_claim(sqlite_project):
    sqlite_project.add_sellers(1)
    sqlite_project.replay_period()
    with sqlite_project.open_context() as context:
        worker_id, [claimed_delivery] = claim_queued_deliveries(context.ledger)
        record = build_record(claimed_delivery.key.hex(), EvidenceType.DELIVERED)
        assert store_evidence(context.ledger, [record]) == {IngestResult.UNMATCHED: 1}
        assert write_intent(context.ledger, worker_id, claimed_delivery)


def test_only_a_bounce_after_the_lift_suppresses_again(project, ledger):
    key = send_to_sellers(project, 1, days=(REPORT_DATE, "2025-11-04"))[FIRST_ADDRESS]
    ingest_signed_report(project, build_dsn(key, FIRST_ADDRESS))
    project.run_cli("suppress", "lift", FIRST_ADDRESS)
    ingest_signed_report(project, build_dsn(key, FIRST_ADDRESS))
    store_evidence(
        ledger,
        [build_record(key, EvidenceType.BOUNCE, is_hard_bounce=True, occurred_at=datetime(2025, 11, 4, tzinfo=UTC))],
    )
    assert get_suppressed_addresses(project) == []

    project.replay_period(period="2025-11-04")
    project.run_worker_once()
    ingest_signed_report(project, build_dsn(project.relay.mails[-1].key, FIRST_ADDRESS))
    assert get_suppressed_addresses(project) == [(FIRST_ADDRESS, "bounce")]


def test_address_matching_ignores_case_and_punycode(sqlite_project):
    sqlite_project.execute_sql("INSERT INTO sellers VALUES ('acme', 9, 'Ana@Bücher.test', 'Ana')")
    sqlite_project.configure_report(when_empty="send")
    [key] = send_to_sellers(sqlite_project, 0).values()
    ingest_signed_report(sqlite_project, build_dsn(key, "ana@XN--BCHER-KVA.test"))
    assert get_suppressed_addresses(sqlite_project, "ANA@bücher.test") == [("ana@xn--bcher-kva.test", "bounce")]
