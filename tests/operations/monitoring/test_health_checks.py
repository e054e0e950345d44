"""The registry of health checks, and the grouping of issues into findings."""

from operations.monitoring import health_checks
from operations.monitoring.health import group_issues
from operations.monitoring.health_checks import FindingKind, HealthIssue


def build_unknown_issue(period="2025-11-03", tenant="acme", affected_count=1):
    return HealthIssue(
        kind=FindingKind.UNKNOWN, report="shipments", period=period, tenant=tenant, affected_count=affected_count
    )


def test_every_check_function_is_registered():
    defined_checks = {value for name, value in vars(health_checks).items() if name.startswith("check_")}
    assert set(health_checks.HEALTH_CHECKS) == defined_checks


def test_event_periods_of_one_report_form_one_finding():
    [finding] = group_issues([build_unknown_issue("event:a"), build_unknown_issue("event:b")], {})
    assert finding.message.startswith("shipments event:a (tenant acme; likewise 1 other event) has 2 deliveries")


def test_acknowledgement_covers_only_its_tenants_and_counts():
    [finding] = group_issues([build_unknown_issue(affected_count=2)], {})

    def is_acknowledged(issue):
        return group_issues([issue], {finding.id: finding.tenants})[0].acknowledged

    assert is_acknowledged(build_unknown_issue(affected_count=1))
    assert is_acknowledged(build_unknown_issue(affected_count=2))
    assert not is_acknowledged(build_unknown_issue(affected_count=3))
    assert not is_acknowledged(build_unknown_issue(tenant="beta"))
