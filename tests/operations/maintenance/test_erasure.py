"""Erasing one data subject from the ledger."""

import re
from compression import zstd
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from core.errors import ConcurrentModificationError
from ledger.admin.audit_log import Actor
from ledger.admin.idempotency import get_cached_response, reserve_idempotency_key, store_cached_response
from ledger.maintenance.pii_search import find_pii_matches
from ledger.runs.leases import lease_next_runs
from operations.maintenance.erasure import apply_erasure, plan_erasure
from reports.snapshot.reader import read_snapshot
from reports.snapshot.spool import Spool
from scheduler.due_runs import create_due_runs, get_calendar_period
from scheduler.expansion.expander import expand_runs
from tests.operations.events.helpers import (
    build_shipment_event,
    configure_event_report,
    emit_to_project,
    get_mail_texts,
)
from tests.support.backups import dump_database, get_sqlite_file
from tests.support.project import REPORT_DATE

NEXT_DATE = "2025-11-04"
HOUR = timedelta(hours=1)
SUBJECT_ADDRESS = "Zora.Quill@acme.test"
SUBJECT_PII = (SUBJECT_ADDRESS, "zq@old.test", "Zora Quill", "walnut desk")


def iter_decompressed_frames(content):
    """Yield the content of every intact Zstandard frame in `content`, even one in a database's free space."""
    for match in re.finditer(re.escape(bytes.fromhex("28b52ffd")), content):
        with suppress(zstd.ZstdError):
            yield zstd.ZstdDecompressor().decompress(content[match.start() :])


def find_stored_terms(project, terms):
    """Return the `terms` that occur in a full dump (as text or hex), or anywhere in a SQLite ledger's files."""
    dump = dump_database(project.ledger_url)
    stored_bytes = dump.encode() + b"".join(map(bytes.fromhex, re.findall(r"(?i)28b52ffd(?:[0-9a-f]{2})+", dump)))
    if sqlite_file := get_sqlite_file(project.ledger_url):
        stored_bytes += b"".join(path.read_bytes() for path in Path(sqlite_file).parent.glob("ledger.db*"))
    stored_bytes = b"".join((stored_bytes, *iter_decompressed_frames(stored_bytes))).lower()
    encodings = {term: (term.lower().encode(), term.encode().hex().encode()) for term in terms}
    return [term for term in terms if any(encoding in stored_bytes for encoding in encodings[term])]


def test_erasure_removes_all_pii_but_keeps_deduplication_and_suppression(project):
    project.add_sellers(2, days=(REPORT_DATE, NEXT_DATE))
    project.execute_sql("INSERT INTO sellers VALUES ('acme', 7, 'zq@old.test', 'Zora Quill')")
    project.add_shipments(*(("acme", 7, "walnut desk", f"{day} 12:00:00") for day in (REPORT_DATE, NEXT_DATE)))
    project.relay.on_rcpt = lambda address: f"550 5.1.1 <{address}> is unknown" if "old" in address else None
    project.replay_period()
    project.run_worker_once()
    project.execute_sql("UPDATE sellers SET email = 'Zora.Quill@acme.test' WHERE id = 7")
    project.replay_period("--reason", "Zora Quill has left zq@old.test.")
    project.run_worker_once()
    project.replay_period(period=NEXT_DATE)
    assert project.run_cli("suppress", "add", SUBJECT_ADDRESS, "--reason", "Zora Quill rang").exit_code == 0

    assert project.run_cli_json("erase", SUBJECT_ADDRESS.lower())["applied"] is False
    assert find_stored_terms(project, SUBJECT_PII) == list(SUBJECT_PII)
    summary = project.run_cli_json("erase", SUBJECT_ADDRESS.lower(), "--yes", "--reason", f"asked by {SUBJECT_ADDRESS}")
    assert (summary["deliveries"], summary["to_cancel"], summary["old_bytes"]) == (2, 1, None)
    assert find_stored_terms(project, SUBJECT_PII) == []

    project.add_shipments(("acme", 7, "lamp", "2025-11-05 12:00:00"))
    project.replay_period("--cancelled", period=f"{REPORT_DATE}..2025-11-05")
    project.run_worker_once()
    assert project.relay.recipients == {"s1@acme.test": 2, "s2@acme.test": 2, SUBJECT_ADDRESS: 1}


def test_events_that_mention_the_subject_lose_their_payload_and_are_not_sent(project):
    project.add_sellers(2)
    configure_event_report(project)
    project.run_scheduler_once()
    emit_to_project(project, build_shipment_event("subject"), build_shipment_event("other", seller=2))
    project.run_once()
    emit_to_project(project, build_shipment_event("unread", data={"seller": 1, "item": "for S1@acme.test"}))
    project.run_cli_json("erase", "s1@acme.test", "--yes")
    assert find_stored_terms(project, ["s1@acme.test", "Seller 1", "item-subject", "item-other"]) == ["item-other"]
    project.run_once()
    assert len(project.relay.mails) == 2


def test_rows_shared_with_another_subscriber_are_kept(sqlite_project):
    sqlite_project.add_sellers(2)
    sqlite_project.write_file(
        "reports/shipments/subscribers.sql", "SELECT tenant, id, 1 AS owner, email, name FROM sellers"
    )
    sqlite_project.replay_period()
    assert sqlite_project.run_cli_json("erase", "1", "--yes")["addresses"] == ["s1@acme.test"]
    sqlite_project.run_worker_once()
    [mail] = sqlite_project.relay.mails
    assert mail.recipients == ["s2@acme.test"] and "[acme-1-" in mail.text


def test_subscriber_id_that_is_an_address_is_erased(sqlite_project):
    sqlite_project.add_sellers(2)
    sqlite_project.write_file(
        "reports/shipments/subscribers.sql", "SELECT tenant, email AS id, id AS owner, email, name FROM sellers"
    )
    sqlite_project.replay_period()
    sqlite_project.run_worker_once()
    sqlite_project.run_cli_json("erase", "s1@acme.test", "--yes")
    assert find_stored_terms(sqlite_project, ["s1@acme.test", "s2@acme.test"]) == ["s2@acme.test"]


def test_subscriber_id_in_two_tenants_requires_tenant_option(sqlite_project):
    sqlite_project.set_tenants(acme="UTC", bolt="UTC")
    sqlite_project.add_sellers(1)
    sqlite_project.add_sellers(1, "bolt")
    sqlite_project.replay_period()
    result = sqlite_project.run_cli("erase", "1", "--yes")
    assert result.exit_code == 2 and "--tenant" in result.stderr
    assert sqlite_project.run_cli_json("erase", "1", "--tenant", "bolt", "--yes")["addresses"] == ["s1@bolt.test"]


def test_subscriber_id_resolves_to_all_reports_and_addresses_of_the_subject(project):
    project.add_sellers(2, days=(REPORT_DATE, NEXT_DATE))
    project.configure_report("staff")
    project.write_file(
        "reports/staff/subscribers.sql", "SELECT tenant, 3 - id AS id, id AS owner, email, name FROM sellers"
    )
    project.replay_period()
    project.execute_sql("UPDATE sellers SET email = 'new@acme.test' WHERE id = 1")
    project.replay_period(period=NEXT_DATE)
    project.replay_period(report="staff")
    result = project.run_cli("erase", "1", "--yes")
    assert result.exit_code == 2 and "--report" in result.stderr

    summary = project.run_cli_json("erase", "1", "--report", "shipments", "--yes")
    assert (summary["addresses"], summary["deliveries"]) == (["new@acme.test", "s1@acme.test"], 3)
    assert find_stored_terms(project, ["s1@acme.test", "new@acme.test", "Seller 1"]) == []
    project.run_worker_once()
    assert project.relay.recipients == {"s2@acme.test": 3}


def test_shared_mailbox_does_not_link_its_subscribers(sqlite_project):
    sqlite_project.add_sellers(2, days=(REPORT_DATE, NEXT_DATE))
    sqlite_project.replay_period()
    sqlite_project.execute_sql("UPDATE sellers SET email = 'office@acme.test'")
    sqlite_project.replay_period(period=NEXT_DATE)
    assert sqlite_project.run_cli_json("erase", "s1@acme.test", "--yes")["deliveries"] == 2
    sqlite_project.run_worker_once()
    assert sqlite_project.relay.recipients == {"s2@acme.test": 1, "office@acme.test": 1}


def test_subject_is_redacted_from_other_subscribers_mail(project):
    project.add_sellers(2)
    project.execute_sql("INSERT INTO sellers VALUES ('acme', 7, 'Zora.Quill@acme.test', 'Zora Quill')")
    project.add_shipments(("acme", 1, "sold to Zora Quill <zora.quill@acme.test>", f"{REPORT_DATE} 13:00:00"))
    project.write_file("reports/shipments/top.sql", "SELECT tenant, name, 1.5 AS score FROM sellers ORDER BY id")
    project.write_file(
        "reports/shipments/subscribers.sql",
        "SELECT tenant, id, id AS owner, email, name, 'Zora.Quill@acme.test' AS manager FROM sellers",
    )
    project.write_file(
        "reports/shipments/body.txt",
        "{{ subscriber.manager }}|{{ data.shipments[-1].item }}|{{ data.top[0].name }}|{{ data.top[2].name }}",
    )
    project.configure_report(data={"top": {"query": "top.sql", "shared": True}})
    project.replay_period()
    project.run_cli_json("erase", SUBJECT_ADDRESS, "--yes")
    assert find_stored_terms(project, SUBJECT_PII) == []
    project.run_worker_once()
    assert get_mail_texts(project) == ["[erased]|sold to [erased] <[erased]>|Seller 1|[erased]"]


def test_one_word_name_is_not_redacted_from_other_subscribers_mail(sqlite_project):
    sqlite_project.add_sellers(1)
    sqlite_project.execute_sql("INSERT INTO sellers VALUES ('acme', 7, 'desk@acme.test', 'Shipments')")
    sqlite_project.add_shipments(("acme", 1, "shipments to desk@acme.test", f"{REPORT_DATE} 13:00:00"))
    sqlite_project.replay_period()
    sqlite_project.run_cli_json("erase", "desk@acme.test", "--yes")
    sqlite_project.run_worker_once()
    assert get_mail_texts(sqlite_project) == [f"Hello Seller 1: [acme-1-{REPORT_DATE}] [shipments to [erased]]"]


def test_address_in_a_reason_or_an_escaped_payload_is_erased(project):
    project.add_sellers(1)
    project.execute_sql("INSERT INTO sellers VALUES ('acme', 1, 'zq@old.test', 'Seller 1')")
    project.replay_period()
    emit_to_project(project, build_shipment_event("note", data={"text": "Write to:\nzq@old.test"}))
    assert project.run_cli_json("erase", "zq@old.test", "--yes")["events_to_cancel"] == 1
    assert find_stored_terms(project, SUBJECT_PII) == []


def test_rows_staged_by_a_crashed_scheduler_are_erased_and_the_run_is_read_again(project, monkeypatch):
    project.add_sellers(3)
    project.run_scheduler_once(f"{REPORT_DATE} 12:00")
    with monkeypatch.context() as patch:
        patch.setattr("scheduler.expansion.staging._MAX_BATCH_ROW_COUNT", 1)
        patch.setattr("scheduler.expansion.staging.publish_staged_runs", lambda *_: 1 / 0)
        project.run_scheduler_once(f"{NEXT_DATE} 08:00")
    project.execute_sql("DELETE FROM sellers WHERE id = 1")
    assert find_stored_terms(project, ["s1@acme.test"])
    project.run_cli_json("erase", "s1@acme.test", "--yes")
    assert find_stored_terms(project, ["s1@acme.test", "Seller 1", f"acme-1-{REPORT_DATE}"]) == []
    project.run_once(f"{NEXT_DATE} 09:00")
    assert project.get_state_counts() == {"sent": 2}


def test_snapshot_read_before_erasure_cannot_be_published(project):
    project.add_sellers(3)
    project.run_scheduler_once(f"{REPORT_DATE} 12:00")
    with project.open_context(f"{NEXT_DATE} 08:00") as context, Spool() as spool:
        report, tenant = context.project.get_report("shipments"), context.load_tenant_directory().tenants["acme"]
        create_due_runs(context.ledger, context.project.calendar_reports)
        # The `erase` command uses the real clock, so the lease must extend past the real time.
        lease_duration = datetime.now(UTC) + HOUR - context.ledger.get_current_time()
        [run] = context.ledger.write(lease_next_runs, [report.id], lease_duration, include_failed=False)
        snapshot = read_snapshot(context.project, context.sources, spool, report, tenant, get_calendar_period(run))
        project.execute_sql("DELETE FROM sellers WHERE id = 1")
        project.run_cli_json("erase", "s1@acme.test", "--yes")
        assert expand_runs(context.project, context.ledger, report, [(run, snapshot)]) == {}
    project.run_once(2 * HOUR)
    assert [run["counts"] for run in project.list_runs("--period", REPORT_DATE)] == [{"sent": 2}]
    assert find_stored_terms(project, ["s1@acme.test"]) == []


def test_tenant_option_leaves_other_tenants_unchanged(sqlite_project):
    sqlite_project.set_tenants(acme="UTC", bolt="UTC")
    sqlite_project.add_sellers(1)
    sqlite_project.add_sellers(1, "bolt")
    sqlite_project.execute_sql("UPDATE sellers SET email = 'both@mail.test'")
    configure_event_report(sqlite_project)
    sqlite_project.replay_period()
    emit_to_project(
        sqlite_project, build_shipment_event("a", tenant="bolt", data={"seller": 1, "item": "for both@mail.test"})
    )
    sqlite_project.run_cli_json("erase", "both@mail.test", "--tenant", "acme", "--yes")
    sqlite_project.run_once()
    assert sorted(mail.text.strip() for mail in sqlite_project.relay.mails) == [
        "<a>[for both@mail.test]",
        f"Hello Seller 1: [bolt-1-{REPORT_DATE}]",
    ]


def test_event_unread_by_another_report_is_still_sent_to_its_other_subscribers(sqlite_project):
    sqlite_project.add_sellers(2)
    configure_event_report(sqlite_project)
    configure_event_report(sqlite_project, "later", delay="1h")
    sqlite_project.write_file(
        "reports/later/subscribers.sql", "SELECT tenant, id, 1 AS owner, email FROM sellers WHERE id = 2"
    )
    emit_to_project(sqlite_project, build_shipment_event("a"))
    sqlite_project.run_once()
    sqlite_project.run_cli_json("erase", "s1@acme.test", "--yes")
    sqlite_project.run_once(timedelta(hours=2))
    assert get_mail_texts(sqlite_project, 2) == ["<a>[item-a]"]


def test_only_the_subjects_events_are_erased_from_a_digest(sqlite_project):
    sqlite_project.add_sellers(2)
    configure_event_report(sqlite_project, coalesce="1m")
    emit_to_project(sqlite_project, build_shipment_event("subject"), build_shipment_event("other", seller=2))
    sqlite_project.run_once(timedelta(minutes=2))
    sqlite_project.run_cli_json("erase", "s1@acme.test", "--yes")
    assert find_stored_terms(sqlite_project, ["item-subject", "item-other"]) == ["item-other"]


def test_cached_response_is_masked_and_keeps_its_idempotency_key(sqlite_project):
    with sqlite_project.open_context() as context:
        context.ledger.write(reserve_idempotency_key, "first")
        context.ledger.write(store_cached_response, "first", b'{"address":"zq@old.test"}')
        sqlite_project.run_cli_json("erase", "zq@old.test", "--yes")
        assert context.ledger.read(get_cached_response, "first") == b'{"address":"***********"}'


def test_unknown_tenant_is_rejected_and_display_name_is_stripped(sqlite_project):
    sqlite_project.add_sellers(1)
    sqlite_project.replay_period()
    result = sqlite_project.run_cli("erase", "s1@acme.test", "--tenant", "acne", "--yes")
    assert result.exit_code == 2 and "'acne'" in result.stderr
    assert sqlite_project.run_cli_json("erase", "Seller 1 <s1@acme.test>", "--yes")["deliveries"] == 1


def test_delivery_created_during_the_search_aborts_the_erasure(sqlite_project, monkeypatch):
    sqlite_project.add_sellers(1, days=(REPORT_DATE, NEXT_DATE))
    sqlite_project.replay_period()

    def replay_and_search(*arguments):
        sqlite_project.replay_period(period=NEXT_DATE)
        return find_pii_matches(*arguments)

    monkeypatch.setattr("operations.maintenance.erasure.find_pii_matches", replay_and_search)
    with sqlite_project.open_context() as context, pytest.raises(ConcurrentModificationError, match="1 new delivery"):
        apply_erasure(context, plan_erasure(context, "s1@acme.test"), Actor("test"))
    assert [run["counts"] for run in sqlite_project.list_runs()] == [{"queued": 1}] * 2
