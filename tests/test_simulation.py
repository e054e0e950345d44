"""The short form of the simulation, and the verdicts of its model."""

import re
import subprocess
import sys
from datetime import UTC, datetime, time, timedelta

import pytest

from benchmarks.chaos.environments import get_missing_requirement
from benchmarks.simulation.model import Finding, Mail, Model, Report, Row, Schedule, Subscriber, Tenant, ViolationKind
from benchmarks.simulation.scenario import LEDGER_NAMES
from tests.support.project import REPOSITORY_ROOT

NOON = datetime(2026, 3, 7, 12, tzinfo=UTC)  # New York changes to daylight time in the following night


def run_simulation(*options):
    command = [sys.executable, "-m", "benchmarks.chaos", "--scenario", "simulation", *map(str, options)]
    return subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("ledger_name", LEDGER_NAMES)
def test_every_owed_mail_arrives_once_and_no_finding_is_false(ledger_name):
    if missing_requirement := ledger_name == "postgres" and get_missing_requirement(ledger_name):
        pytest.skip(missing_requirement)
    result = run_simulation("--ledger", ledger_name, "--faults", 40, "--days", 8)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "without faults: passed" in result.stdout
    assert re.search(r"by a finding, [1-9]\d* then received", result.stdout), result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("safeguard", "fault_names", "fault_count", "expected_kind"),
    [
        ("absence", ["remove report", "remove tenant"], 3, ViolationKind.SILENT_LOSS),
        ("rename-hold", ["unsubscribe", "rename report without the command"], 10, ViolationKind.UNSUBSCRIBED),
        ("reread", ["clock ahead"], 2, ViolationKind.SILENT_LOSS),
        ("late-check", ["late rows"], 6, ViolationKind.SILENT_LOSS),
        ("refusal-test", ["refuse all mail"], 6, ViolationKind.SILENT_LOSS),
        ("sender-correction", ["wrong sender"], 1, ViolationKind.FAILED_REMEDY),
    ],
)
def test_simulation_fails_when_a_safeguard_is_disabled(safeguard, fault_names, fault_count, expected_kind):
    fault_options = [f"--fault={name}" for name in fault_names]
    result = run_simulation(
        "--ledger", "sqlite", "--days", 0, "--faults", fault_count, "--without", safeguard, *fault_options
    )
    assert result.returncode == 1
    assert f"The shortest trace of the {expected_kind}: seed 1," in result.stdout, result.stdout + result.stderr


def test_model_imports_nothing_from_the_product():
    script = "import sys, benchmarks.simulation.model; print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=REPOSITORY_ROOT, text=True)
    assert {"core", "ledger", "reports", "scheduler"}.isdisjoint(output.split())


def build_model_with_rows(row_count):
    report = Report(ids=["orders"], schedule=Schedule("day", time(7)), has_row_ids=False)
    tenant = Tenant(ids=["acme"], zone="America/New_York")
    subscriber = Subscriber(id=1, tenant=tenant, address="ana@acme.test", has_mailbox=True)
    rows = [
        Row(id=row_id, report=report, subscriber=subscriber, occurred_at=NOON, committed_at=NOON)
        for row_id in range(row_count)
    ]
    model = Model()
    model.record_calendar(report, tenant, NOON, NOON)
    model.record_rows(rows)
    return model, rows


def receive_mail(model, *row_ids, subject="Sales", recipient="ana@acme.test"):
    mail = Mail(recipient=recipient, subject=subject, period_row_ids=row_ids, late_row_ids=(), unsubscribe_url="")
    return [violation.kind for violation in model.record_mail(mail)]


def test_row_is_owed_from_its_deadline_until_it_is_received():
    model, rows = build_model_with_rows(1)
    deadline = datetime(2026, 3, 8, 13, tzinfo=UTC)
    assert model.list_owed_rows(deadline) == []
    assert model.list_owed_rows(deadline + timedelta(seconds=1)) == rows
    assert receive_mail(model, 0) == []
    assert model.list_owed_rows(deadline + timedelta(days=1)) == []


def test_only_a_correction_that_adds_a_row_may_repeat_one():
    model, _ = build_model_with_rows(4)
    assert receive_mail(model, 0) == []
    assert receive_mail(model, 0, subject="Correction: Sales") == [ViolationKind.DUPLICATE]
    assert receive_mail(model, 0, 1, subject="Correction: Sales") == []
    assert receive_mail(model, 1, 2) == [ViolationKind.DUPLICATE]
    assert receive_mail(model, 3, recipient="bo@acme.test") == [ViolationKind.MISDIRECTED]


@pytest.mark.parametrize(
    ("report_id", "tenant_id", "start", "expected"),
    [
        ("orders", "acme", NOON, True),
        ("refunds", "acme", NOON, False),
        ("orders", "bolt", NOON, False),
        ("orders", "acme", NOON + timedelta(hours=1), False),
    ],
)
def test_finding_names_only_the_rows_of_its_report_tenant_and_period(report_id, tenant_id, start, expected):
    _, [row] = build_model_with_rows(1)
    bounds_by_tenant = {tenant_id: (start, start + timedelta(days=1))}
    finding = Finding(id="", kind="missed", message="", report=report_id, bounds_by_tenant=bounds_by_tenant)
    assert finding.names_row(row) is expected
