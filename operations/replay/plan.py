"""Planning a replay. Nothing is written."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from core.errors import InvalidRequestError
from ledger.db.restore_detection import require_authoritative
from ledger.runs.store import has_report_runs
from operations.context import AppContext, ProgressCallback, ignore_progress, resolve_report_tenants
from operations.replay.models import ReplayPeriodSummary, ReplayPlan, ReplayStep, ReplayTarget
from operations.replay.period_planner import PeriodPlanner, add_audience_counts, add_pause_consequences
from operations.replay.requeue_rules import ReplayOptions
from operations.replay.targets import select_targets
from reports.definition import Report
from reports.snapshot.snapshot import CooldownClaim
from reports.tenants import Tenant
from scheduler.expansion.reader import RunReader
from scheduler.expansion.reader_group import PeriodRead, ReaderGroup
from scheduler.expansion.rename_guard import RenameGuard
from scheduler.ownership import require_ledger_ownership
from scheduler.periods.selection import PeriodSelection

_DEFAULT_OPTIONS = ReplayOptions()


@contextmanager
def plan_replay(
    context: AppContext,
    report_id: str,
    selection: PeriodSelection,
    tenant_id: str | None = None,
    options: ReplayOptions = _DEFAULT_OPTIONS,
    *,
    allowed_tenant_ids: frozenset[str] | None = None,
    progress: ProgressCallback = ignore_progress,
) -> Iterator[ReplayPlan]:
    """Yield an immutable plan, which can be applied until the `with` block ends and deletes its snapshots.

    The plan contains the data that it has read, so applying it sends exactly what it shows. An error in one tenant's
    data is reported in that step's summary. Raise `InvalidRequestError` if the arguments select nothing.
    """
    ledger = context.ledger
    ledger.read(require_authoritative)
    require_ledger_ownership(context.project, ledger, context.sources)
    report, tenant_directory = context.project.get_report(report_id), context.load_tenant_directory()
    tenants = {
        tenant.id: tenant
        for tenant in resolve_report_tenants(tenant_directory, report, tenant_id)
        if allowed_tenant_ids is None or tenant.id in allowed_tenant_ids
    }
    target_selection = select_targets(ledger, report, tenants, selection, include_joined_later=tenant_id is not None)
    rename_guard = ledger.read(RenameGuard.load, context.project, tenant_directory)
    with ReaderGroup(context.project, ledger, context.sources, rename_guard) as readers:
        plan_tenant_steps = partial(_plan_tenant_steps, report, tenants, options)
        reads = [
            PeriodRead(
                item=target,
                tenant_id=target.tenant_id,
                calendar_key=(target.period.start, target.period.end, tenants[target.tenant_id].timezone),
            )
            for target in target_selection.targets
        ]
        steps = readers.map_reads(plan_tenant_steps, reads, progress)
        steps = add_pause_consequences(ledger, report.id, add_audience_counts(ledger, report, options, steps))
        if options.subscriber is not None:
            steps = [step for step in steps if not _is_blank(step.summary)]
            if not steps:
                has_frequencies = any(target.frequency for target in target_selection.targets)
                raise InvalidRequestError(
                    f"The subscriber {options.subscriber!r} is not in the audience of {report.id} for {selection}."
                    + (" They may have another frequency: `reportfan lookup` shows it." if has_frequencies else "")
                )
        yield ReplayPlan(
            report=report,
            selection=selection,
            options=options,
            tenant_directory=tenant_directory,
            has_history=ledger.read(has_report_runs, report.id),
            steps=tuple(steps),
            not_ended_count=target_selection.not_ended_count,
            joined_later_count=target_selection.joined_later_count,
            tenant_errors=target_selection.tenant_errors,
        )


def _plan_tenant_steps(
    report: Report,
    tenants: Mapping[str, Tenant],
    options: ReplayOptions,
    reader: RunReader,
    targets: Sequence[ReplayTarget],
) -> Iterator[ReplayStep]:
    """Plan one tenant's `targets` in order, so that a late row or an alert goes to the first step that has it."""
    hashes_by_frequency: dict[str, set[int]] = {}
    cooldown_claims: list[CooldownClaim] = []
    for target in targets:
        late_row_hashes = hashes_by_frequency.setdefault(target.frequency, set())
        step = PeriodPlanner(
            reader=reader,
            report=report,
            tenant=tenants[target.tenant_id],
            options=options,
            target=target,
            planned_late_row_hashes=late_row_hashes,
            planned_claims=cooldown_claims,
        ).plan_step()
        if step.snapshot:
            late_row_hashes.update(step.snapshot.late_row_hashes)
            cooldown_claims += filter(None, [step.snapshot.cooldown_claim])
        yield step


def _is_blank(summary: ReplayPeriodSummary) -> bool:
    """Return True if `summary` has no count, note or error."""
    return summary == ReplayPeriodSummary(tenant=summary.tenant, period=summary.period)
