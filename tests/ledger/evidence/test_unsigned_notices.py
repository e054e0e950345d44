"""What a notice can do without the signature of the mail that it reports on."""

import pytest

from ledger.evidence.store import store_evidence
from ledger.models import EvidenceRecord, EvidenceType
from tests.support.bounce_messages import (
    build_arf,
    build_dsn,
    get_delivery_states,
    get_suppressed_addresses,
    ingest_messages,
    send_to_sellers,
    sign_report,
)

ADDRESS = "s1@acme.test"


@pytest.mark.parametrize("build_report", [build_dsn, build_arf])
def test_only_the_signed_notice_resolves_an_unknown_and_suppresses(project, build_report):
    report = build_report(send_to_sellers(project, 1, disconnect_addresses=[ADDRESS])[ADDRESS], ADDRESS)
    forged_report = report.replace("Subject: Hi", f"X-Reportfan-Seal: {project.relay.mails[0].key[:40]}\nSubject: Hi")
    assert ingest_messages(project, report, forged_report) == {"unmatched": 2}
    assert (project.get_state_counts(), get_suppressed_addresses(project)) == ({"unknown": 1}, [])

    assert ingest_messages(project, sign_report(project, report)) == {"applied": 1}
    assert "unknown" not in project.get_state_counts() and len(get_suppressed_addresses(project)) == 1


def test_unsigned_notice_marks_a_sent_mail_without_suppressing(sqlite_project):
    key = send_to_sellers(sqlite_project, 1)[ADDRESS]
    assert ingest_messages(sqlite_project, build_dsn(key, ADDRESS), build_arf(key, ADDRESS)) == {"applied": 2}
    delivery = sqlite_project.lookup_delivery(key)
    assert delivery["state"] == "bounced" and "an unsigned notice" in delivery["reason"]
    assert get_suppressed_addresses(sqlite_project) == []


@pytest.mark.parametrize("is_notice_first", [True, False])
def test_authenticated_delivery_outranks_an_unsigned_bounce(project, ledger, is_notice_first):
    key = send_to_sellers(project, 1)[ADDRESS]
    steps = [
        lambda: store_evidence(ledger, [EvidenceRecord(EvidenceType.DELIVERED, "a test", bytes.fromhex(key))]),
        lambda: ingest_messages(project, build_dsn(key, ADDRESS)),
    ]
    for step in reversed(steps) if is_notice_first else steps:
        step()
    assert project.get_state_counts() == {"delivered": 1}


def test_operator_can_trust_unsigned_notices_for_one_command(sqlite_project, monkeypatch):
    report = build_dsn(send_to_sellers(sqlite_project, 1)[ADDRESS], ADDRESS)
    ingest_messages(sqlite_project, report)
    monkeypatch.setenv("REPORTFAN_EVIDENCE__SIGNED_ONLY", "false")
    ingest_messages(sqlite_project, report)
    assert get_suppressed_addresses(sqlite_project) == [(ADDRESS, "bounce")]


def test_signed_only_ignores_an_unsigned_notice_without_a_return_path(sqlite_project):
    sqlite_project.configure(evidence={"signed_only": True})
    ingest_messages(sqlite_project, build_dsn(send_to_sellers(sqlite_project, 1)[ADDRESS], ADDRESS))
    assert get_delivery_states(sqlite_project, ADDRESS) == ["sent"]
