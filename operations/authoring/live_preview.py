"""The console's preview: the project as its files are now, and the tenants, subscribers and periods to pick from."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import islice

from core.errors import DataError, InvalidRequestError, ProjectError
from operations.authoring.context import PreviewContext
from operations.context import AppContext
from operations.service.reloader import scan_project_files
from reports.definition import Report
from reports.project import Project, load_project
from reports.sources.pools import SourcePools
from reports.tenants import Tenant
from scheduler.periods.selection import PeriodSelection

MAX_CHOICE_COUNT = 200
_RECENT_PERIOD_COUNT = 14


@dataclass(frozen=True, kw_only=True)
class Choices:
    labels_by_value: dict[str, str] = field(default_factory=dict)
    is_complete: bool = False  # otherwise a value that is not listed may be valid too

    @classmethod
    def from_items(cls, items: Iterator[tuple[str, str]]) -> Choices:
        """Take up to `MAX_CHOICE_COUNT` pairs of a value and its label."""
        return cls(labels_by_value=dict(islice(items, MAX_CHOICE_COUNT)), is_complete=next(items, None) is None)


@dataclass(frozen=True, kw_only=True)
class PreviewChoices:
    tenants: Choices = Choices()
    subscribers: Choices = Choices()
    periods: Choices = Choices()


@contextmanager
def open_current_context(context: AppContext) -> Iterator[AppContext]:
    """Load the project's files again, because a service keeps the last good version. Raise `ProjectError`."""
    project = load_project(context.project.root)
    with SourcePools(project) as sources:
        yield AppContext(project, context.ledger, sources)


def compute_files_version(project: Project) -> str:
    """Return a value that changes whenever a file that a preview may read is saved, added or removed."""
    signatures = sorted(scan_project_files(project, include_data_files=True).items())
    return sha256(ascii(signatures).encode()).hexdigest()[:16]


def list_preview_choices(
    context: AppContext, report: Report, tenants: Sequence[Tenant], tenant_id: str, selection: PeriodSelection | None
) -> PreviewChoices:
    """Return `tenants`, and the subscribers and recent periods of `tenant_id`, by default of the first of them.

    A list that cannot be read stays empty. The preview itself shows the error.
    """
    preview_context = PreviewContext(context.project, context.sources, context.ledger)
    subscribers = periods = Choices()
    if tenant := next((tenant for tenant in tenants if tenant_id in ("", tenant.id)), None):
        with suppress(DataError, InvalidRequestError, ProjectError):
            labels = preview_context.list_recent_period_labels(report, tenant, _RECENT_PERIOD_COUNT)
            periods = Choices(labels_by_value={label: label for label in labels})
            with preview_context.open_snapshot(report, tenant, selection, audience_only=True) as audience:
                subscribers = Choices.from_items(
                    (subscriber.id, f"{subscriber.id} · {subscriber.address}")
                    for subscriber in audience.iter_subscribers()
                )
    tenant_choices = Choices.from_items((tenant.id, tenant.id) for tenant in tenants)
    return PreviewChoices(tenants=tenant_choices, subscribers=subscribers, periods=periods)
