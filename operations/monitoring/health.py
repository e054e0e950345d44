"""Running the health checks, grouping their issues into findings, and acknowledging findings.

What is due is computed from the calendars, so health is correct even when no scheduler is running.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from hashlib import sha256
from shlex import join

from msgspec import Struct, structs

from core.errors import InvalidRequestError, LedgerError
from core.text import ensure_end_punctuation, format_count, format_truncated_list
from ledger.admin.audit_log import Actor, insert_audit_entry
from ledger.admin.audit_targets import AuditTarget
from ledger.admin.health_state import (
    find_shrunk_findings,
    select_acknowledgements,
    update_acknowledgements,
    upsert_acknowledgement,
)
from ledger.admin.project_sources import replace_source_fingerprints
from ledger.db.connection import Transaction
from ledger.db.write_probe import find_write_error
from ledger.models import DeliveryState
from ledger.queue.outages import Outage
from ledger.queue.pauses import Pause
from operations.context import AppContext
from operations.monitoring.health_checks import (
    CONDITION_ERROR_GROUPING_KEY,
    OWNERSHIP_GROUPING_KEY,
    FindingKind,
    HealthIssue,
    collect_issues,
)
from operations.monitoring.health_view import build_unscheduled_cursors, is_tenant_visible, load_health_view
from operations.monitoring.reconciliation import acknowledge_removal
from reports.models.period import EVENT_LABEL_PREFIX
from scheduler.ownership import compute_source_fingerprints, find_ownership_conflict

_KIND_ORDER = {kind: index for index, kind in enumerate(FindingKind)}

# The text that follows "REPORT PERIOD (TENANTS)". For every other kind, the issue's `detail` is the whole message.
_PERIOD_MESSAGES = {
    FindingKind.NO_RUN: "is past its deadline and has no run. Is a scheduler running?",
    FindingKind.OVERDUE: "is past its deadline.",
    FindingKind.FAILED: "could not be read.",
    FindingKind.HELD: "is held until `reportfan release`.",
    FindingKind.RENAMED: "is held.",
    FindingKind.READ_EARLY: (
        "was read before it ended, so {deliveries} lacked part of it. `reportfan revise` sends the correction."
    ),
    FindingKind.MISSED: "was missed. `reportfan replay` sends it.",
    FindingKind.PARTIAL_REPLAY: "has gone to one subscriber only. `reportfan replay` sends the rest.",
    FindingKind.NO_AUDIENCE: "had no subscribers, unlike the period before. `reportfan revise` reads it again.",
    FindingKind.TEST_RUN: "was frozen under a test setting, which kept it from subscribers.",
    FindingKind.OWNER_MISMATCH: (
        "has {deliveries} without rows whose owner differs from the subscriber's only in case, spaces, punctuation "
        "or leading zeros. Make the queries spell owners alike, and `reportfan revise` sends the rows."
    ),
    FindingKind.LATE_ROWS: "has gained rows or totals that {deliveries} did not show. `reportfan revise` sends them.",
    FindingKind.UNKNOWN: "has {deliveries} that may or may not have gone out. See `reportfan resolve`.",
    FindingKind.UNDELIVERED: (
        "has {deliveries} rejected or bounced, which is not normal. `reportfan deliveries` says why; fix that, and "
        "`reportfan replay --rejected` sends the rejected ones, or `reportfan revise` the bounced ones too."
    ),
    FindingKind.DEAD_LETTERS: (
        "has {deliveries} that failed. `reportfan deliveries` says why; fix that, and "
        "`reportfan dead-letters retry {filters}` sends them."
    ),
}
_CONDITION_ERROR_MESSAGE = (
    "has {deliveries} for which `send_if` failed. `reportfan deliveries` says why; correct the expression or the data, "
    "and `reportfan revise` evaluates it again."
)


class Finding(Struct, frozen=True):
    """The issues that have the same kind, report and period, across tenants."""

    id: str
    kind: FindingKind
    report: str | None
    period: str | None
    tenants: dict[str, int]  # the affected count of each tenant
    message: str
    acknowledged: bool


class HealthStatus(Struct, frozen=True):
    ok: bool
    ledger: str
    at: datetime
    findings: list[Finding]
    queue_depth: int
    oldest_wait_seconds: float
    workers: int
    outages: list[Outage]
    pauses: list[Pause]


def check_health(
    context: AppContext, tenants: Collection[str] | None = None, *, ignore_write_errors: bool = True
) -> HealthStatus:
    """Run every health check. With `tenants`, the result reveals nothing about any other tenant.

    Without `tenants`, also record which findings have shrunk or are resolved. By default a `LedgerError` from that
    write is ignored, so that a read-only database user still gets a result.
    """
    with suppress(LedgerError):
        context.ledger.hold_if_behind()
    write_error = find_write_error(context.ledger) if tenants is None else None
    unscheduled_cursors = build_unscheduled_cursors(context)
    ownership_conflict = find_ownership_conflict(context.project, context.ledger, context.sources)

    def load_status(transaction: Transaction) -> tuple[HealthStatus, dict[str, dict[str, int] | None]]:
        view = load_health_view(
            transaction,
            context.project,
            tenants,
            unscheduled_cursors,
            write_error=write_error,
            ownership_conflict=ownership_conflict,
        )
        issues = [issue for issue in collect_issues(view) if is_tenant_visible(issue.tenant, tenants)]
        findings = group_issues(issues, select_acknowledgements(transaction))
        status = HealthStatus(
            ok=all(finding.acknowledged for finding in findings),
            ledger=context.ledger.name,
            at=view.now,
            findings=findings,
            queue_depth=sum(run.counts.get(DeliveryState.QUEUED, 0) for run in view.open_runs),
            oldest_wait_seconds=view.oldest_wait.total_seconds(),
            workers=view.live_worker_count,
            outages=view.outages,
            pauses=view.pauses,
        )
        return status, find_shrunk_findings(transaction, {finding.id: finding.tenants for finding in findings})

    status, shrunk_findings = context.ledger.read(load_status)
    if shrunk_findings and tenants is None and not write_error:
        try:
            context.ledger.write(update_acknowledgements, shrunk_findings)
        except LedgerError:
            if not ignore_write_errors:
                raise
    return status


def acknowledge_findings(
    context: AppContext, finding_ids: Sequence[str] | None, actor: Actor, tenants: Collection[str] | None = None
) -> list[Finding]:
    """Acknowledge `finding_ids` (None for all) at their current counts, and return the newly acknowledged findings.

    A finding that grows afterwards is unacknowledged again. Acknowledging a removal stops its schedules, which
    forfeits the periods that they are owed, and acknowledging another project's ledger makes this project's sources its
    own. None selects neither. Raise `InvalidRequestError` for an unknown id.
    """
    findings = {finding.id: finding for finding in check_health(context, tenants).findings}
    for finding_id in finding_ids or ():
        if finding_id not in findings:
            raise InvalidRequestError(f"There is no finding {finding_id!r}. `reportfan health` lists them.")
    ownership_id = _compute_finding_id((FindingKind.PROJECT, "", "", OWNERSHIP_GROUPING_KEY))
    if finding_ids is None:
        finding_ids = [
            finding.id
            for finding in findings.values()
            if finding.kind is not FindingKind.REMOVED and finding.id != ownership_id
        ]
    selected_findings = [
        finding for finding in findings.values() if not finding.acknowledged and finding.id in finding_ids
    ]

    def write_acknowledgements(transaction: Transaction) -> None:
        previous_counts = select_acknowledgements(transaction)
        for finding in selected_findings:
            if finding.kind is FindingKind.REMOVED and finding.report:
                acknowledge_removal(transaction, context.project, finding.report, finding.tenants.keys())
            elif finding.id == ownership_id:
                replace_source_fingerprints(transaction, compute_source_fingerprints(context.project))
            else:
                upsert_acknowledgement(transaction, finding.id, previous_counts.get(finding.id, {}) | finding.tenants)
            # A finding of the whole installation has the tenant "", and tenant-limited operators never see it.
            outcome = f"{finding.kind} finding acknowledged"
            targets = [
                AuditTarget(tenant=tenant or None, report=finding.report, period=finding.period, outcome=outcome)
                for tenant in finding.tenants
            ]
            insert_audit_entry(transaction, actor, "acknowledge", finding.message, targets)

    context.ledger.write(write_acknowledgements)
    return [structs.replace(finding, acknowledged=True) for finding in selected_findings]


def group_issues(issues: Iterable[HealthIssue], acknowledgements: Mapping[str, Mapping[str, int]]) -> list[Finding]:
    """Group `issues` into findings, ordered by kind. `acknowledgements` has counts by tenant, keyed by finding id."""
    groups: defaultdict[tuple[str, ...], list[HealthIssue]] = defaultdict(list)
    for issue in sorted(issues, key=lambda issue: _KIND_ORDER[issue.kind]):
        # All event periods of a report form one group, because one error can affect every event.
        period = EVENT_LABEL_PREFIX if issue.period.startswith(EVENT_LABEL_PREFIX) else issue.period
        groups[issue.kind, issue.report, period, issue.grouping_key].append(issue)
    return [_build_finding(group_key, group, acknowledgements) for group_key, group in groups.items()]


def _compute_finding_id(group_key: tuple[str, ...]) -> str:
    # Acknowledgements are stored under this id, so its derivation must not change.
    return sha256("\0".join(group_key).encode()).hexdigest()[:8]


def _build_finding(
    group_key: tuple[str, ...], issues: list[HealthIssue], acknowledgements: Mapping[str, Mapping[str, int]]
) -> Finding:
    finding_id = _compute_finding_id(group_key)
    counts_by_tenant: Counter[str] = Counter()
    for issue in issues:
        counts_by_tenant[issue.tenant] += issue.affected_count
    return Finding(
        id=finding_id,
        kind=issues[0].kind,
        report=issues[0].report or None,
        period=issues[0].period or None,
        tenants=dict(counts_by_tenant),
        message=_format_message(issues, counts_by_tenant),
        acknowledged=finding_id in acknowledgements and counts_by_tenant <= Counter(acknowledgements[finding_id]),
    )


def _format_message(issues: list[HealthIssue], counts_by_tenant: Counter[str]) -> str:
    first_issue = issues[0]
    has_several_tenants = len(counts_by_tenant) > 1
    scope = f"{'tenants' if has_several_tenants else 'tenant'} {format_truncated_list(counts_by_tenant)}"
    detail = ensure_end_punctuation(first_issue.detail) if first_issue.detail else ""
    if first_issue.kind not in _PERIOD_MESSAGES:
        return detail if "" in counts_by_tenant else f"{detail} It concerns {scope}."

    deliveries = format_count(counts_by_tenant.total(), "delivery", "deliveries")
    is_condition_error = first_issue.grouping_key == CONDITION_ERROR_GROUPING_KEY
    template = _CONDITION_ERROR_MESSAGE if is_condition_error else _PERIOD_MESSAGES[first_issue.kind]
    summary = template.format(deliveries=deliveries, filters=_format_filters(issues))
    if detail and has_several_tenants:
        detail = f"For {first_issue.tenant}: {detail}"
    if other_event_count := len({issue.period for issue in issues}) - 1:
        scope += f"; likewise {format_count(other_event_count, 'other event')}"
    return f"{first_issue.report} {first_issue.period} ({scope}) {summary} {detail}".strip()


def _format_filters(issues: list[HealthIssue]) -> str:
    """Return the command-line options that select the report of `issues`, and their tenant and period if only one."""
    values_by_option = {
        "--report": {issue.report for issue in issues},
        "--tenant": {issue.tenant for issue in issues},
        "--period": {issue.period for issue in issues},
    }
    return " ".join(join([option, *values]) for option, values in values_by_option.items() if len(values) == 1)
