"""Evaluate the result of `reportfan run --once`."""

from msgspec import Struct

from operations.context import open_app_context
from operations.monitoring.health import Finding, check_health
from operations.monitoring.health_checks import FindingKind
from reports.project import Project

# Work that the pass itself failed to complete. Findings of other kinds fail only `reportfan health`.
_INCOMPLETE_WORK_KINDS = frozenset(
    {
        FindingKind.RESTORED,
        FindingKind.LEDGER,
        FindingKind.PROJECT,
        FindingKind.RELAY,
        FindingKind.FAILED,
        FindingKind.UNKNOWN,
        FindingKind.DEAD_LETTERS,
        FindingKind.UNDELIVERED,
    }
)


class SinglePassResult(Struct, frozen=True, kw_only=True):
    findings: list[Finding]  # those that are not acknowledged
    queue_depth: int

    @property
    def has_incomplete_work(self) -> bool:
        return any(finding.kind in _INCOMPLETE_WORK_KINDS for finding in self.findings)


def finish_single_pass(project: Project) -> SinglePassResult:
    """Check health, and send the configured alerts, because no health process runs with `--once`."""
    alerts = project.settings.alerts
    with open_app_context(project) as context:
        if alerts.webhook or alerts.to or alerts.heartbeat:
            from operations.monitoring.alerts import send_alerts  # the HTTP client is slow to import

            health = send_alerts(context)
        else:
            health = check_health(context)
    findings = [finding for finding in health.findings if not finding.acknowledged]
    return SinglePassResult(findings=findings, queue_depth=health.queue_depth)
