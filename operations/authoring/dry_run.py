"""A dry run of a report: every mail is rendered and encoded, and none is sent or recorded."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import islice

from msgspec import Struct

from core.errors import DataError
from core.text import format_count, format_truncated_list
from ledger.models import UnsentCause
from operations.authoring.context import PreviewContext
from operations.authoring.trial_renderer import TrialRenderer
from operations.context import ProgressCallback
from reports.definition import Report
from reports.snapshot.snapshot import Snapshot, Subscriber
from reports.tenants import Tenant
from scheduler.expansion.staging import build_state_resolver
from scheduler.periods.selection import PeriodSelection

_MAX_LISTED_PROBLEM_COUNT = 10


class DryRunResult(Struct, kw_only=True):
    """One tenant's counts of deliveries. The field names are the keys of `preview --all --json`."""

    tenant: str
    period: str | None = None
    audience: int = 0
    to_send: int = 0
    empty: int = 0
    withheld: int = 0  # by `send_if` or `cooldown`
    invalid: int = 0
    errors: int = 0
    largest_bytes: int = 0
    largest_for: str | None = None  # the id of the subscriber with the largest message
    notes: list[str] = []
    error: str | None = None  # why the data could not be read


def dry_run_report(
    context: PreviewContext,
    report_id: str,
    tenant_id: str | None,
    selection: PeriodSelection | None,
    on_progress: ProgressCallback,
) -> list[DryRunResult]:
    """Return a result for each of the report's tenants, or only for `tenant_id`."""
    report = context.project.get_report(report_id)
    tenants = list(context.list_tenants(report, tenant_id))
    thread_count = context.project.settings.scheduler.readers

    def read_tenant(tenant: Tenant, cleanup: ExitStack) -> Snapshot | DryRunResult:
        try:
            return cleanup.enter_context(context.open_snapshot(report, tenant, selection, matches_frequency=True))
        except DataError as error:
            return DryRunResult(tenant=tenant.id, error=str(error))

    results = []
    with ExitStack() as stack, TrialRenderer() as renderer, ThreadPoolExecutor(thread_count, "reader") as executor:
        cleanups = [stack.enter_context(ExitStack()) for _ in tenants]
        # A small tenant's read mostly waits for replies, so threads read ahead. A single read stays on the calling
        # thread, where an interrupt also ends a slow query.
        map_reads = partial(executor.map, buffersize=thread_count) if len(tenants) > 1 else map
        for cleanup, read_result in zip(cleanups, map_reads(read_tenant, tenants, cleanups), strict=True):
            with cleanup:
                if isinstance(read_result, DryRunResult):
                    results.append(read_result)
                else:
                    results.append(_dry_run_snapshot(report, read_result, renderer, on_progress))
    return results


def _dry_run_snapshot(
    report: Report, snapshot: Snapshot, renderer: TrialRenderer, on_progress: ProgressCallback
) -> DryRunResult:
    result = DryRunResult(tenant=snapshot.edition.tenant["id"], period=snapshot.edition.period.label)
    subscriber_ids_by_problem: defaultdict[str, dict[str, None]] = defaultdict(dict)  # the values are ordered sets

    def iter_mailed_recipients() -> Iterator[Subscriber]:
        """Yield the recipients who get a mail, and count the others."""
        resolve_state, subscriber_count = build_state_resolver(report, None), snapshot.subscriber_count
        for completed_count, subscriber in _iter_numbered_recipients(snapshot):
            on_progress(completed_count, subscriber_count)
            _, cause, problem = resolve_state(subscriber)
            result.audience += 1
            result.empty += cause is UnsentCause.EMPTY
            result.withheld += cause in (UnsentCause.CONDITION, UnsentCause.COOLDOWN)
            result.errors += cause is UnsentCause.CONDITION_ERROR
            result.invalid += cause is UnsentCause.ADDRESS
            if not cause:
                yield subscriber
            elif problem and cause is not UnsentCause.EMPTY:
                subscriber_ids_by_problem[problem][subscriber.id] = None

    for trial in renderer.render_mails(snapshot, iter_mailed_recipients()):
        result.to_send += trial.is_rendered
        result.errors += not trial.is_rendered
        if trial.message_bytes > result.largest_bytes:
            result.largest_bytes, result.largest_for = trial.message_bytes, trial.subscriber_id
        if trial.problem:
            subscriber_ids_by_problem[trial.problem][trial.subscriber_id] = None
    if snapshot.note:
        result.notes.append(snapshot.note)
    result.notes += _format_problems(subscriber_ids_by_problem)
    return result


def _iter_numbered_recipients(snapshot: Snapshot) -> Iterator[tuple[int, Subscriber]]:
    """Yield each recipient with the index of its subscriber."""
    for index, subscriber in enumerate(snapshot.iter_subscribers()):
        for recipient in snapshot.expand_recipients([subscriber]):
            yield index, recipient


def _format_problems(subscriber_ids_by_problem: Mapping[str, Collection[str]]) -> list[str]:
    notes = []
    for problem, subscriber_ids in islice(subscriber_ids_by_problem.items(), _MAX_LISTED_PROBLEM_COUNT):
        noun = "Subscriber" if len(subscriber_ids) == 1 else "Subscribers"
        notes.append(f"{noun} {format_truncated_list(subscriber_ids)}: {problem}")
    if omitted_count := len(subscriber_ids_by_problem) - len(notes):
        notes.append(f"And {format_count(omitted_count, 'other problem')}.")
    return notes
