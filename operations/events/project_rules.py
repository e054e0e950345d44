"""Rules for events that depend on the project's settings and reports."""

from collections.abc import Iterable

from config.settings import DEFAULT_NAME
from reports.project import Project


def resolve_event_tenant(project: Project, tenant: str | None) -> str | None:
    """Return `tenant`, which defaults to the implicit tenant in a project that configures none."""
    return DEFAULT_NAME if tenant is None and not project.settings.tenants else tenant


def find_kinds_without_listener(project: Project, kinds: Iterable[str]) -> set[str]:
    return set(kinds) - {report.definition.event for report in project.reports.values()}
