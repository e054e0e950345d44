"""Detects a second project on a ledger. Each of two projects would take the other's periods, or retire its reports.

A project is recognized by its reports and by its source databases. If only the databases are new, they have either
moved or are another project's, which their subscribers show.
"""

import socket
from contextlib import suppress
from datetime import datetime
from hashlib import sha256
from pathlib import Path

from msgspec import Struct
from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

from core.errors import DataError, LedgerError, ProjectError
from core.routes import is_third_party_mail
from core.text import format_truncated_list
from ledger.admin.known_ids import load_rename_map, select_known_ids
from ledger.admin.project_sources import (
    insert_source_fingerprints,
    select_latest_frozen_runs,
    select_source_fingerprints,
)
from ledger.admin.scheduler_state import SchedulerRecord, select_schedulers
from ledger.db.connection import Ledger, Transaction
from ledger.deliveries.queries import list_run_deliveries
from ledger.models import IdKind
from reports.project import SETTINGS_FILE_NAME, Project
from reports.snapshot.reader import read_snapshot
from reports.snapshot.spool import Spool
from reports.sources.pools import SourcePools
from reports.tenants import read_tenants
from scheduler.due_runs import get_calendar_period

_FILE_BACKENDS = frozenset({"sqlite", "duckdb"})
_LIVENESS_INTERVAL_COUNT = 2  # a running scheduler records itself once in every `scheduler.tenants_every`
_SAMPLE_RUN_COUNT = 5
_SAMPLE_DELIVERY_COUNT = 200  # of each run


class _LedgerOwner(Struct, frozen=True, kw_only=True):
    """What the ledger records of its project, in relation to the project that is being checked."""

    schedulers: list[SchedulerRecord]  # the latest first
    report_ids: set[str]
    has_common_report: bool
    source_fingerprints: set[str]
    now: datetime

    def describe_location(self) -> str:
        latest = self.schedulers[0]
        return f"{latest.directory} on {latest.host}, last seen {latest.seen_at:%Y-%m-%d %H:%M} UTC"


def build_scheduler_record(project: Project, now: datetime) -> SchedulerRecord:
    return SchedulerRecord(host=socket.gethostname(), directory=str(project.root.resolve()), seen_at=now)


def compute_source_fingerprints(project: Project) -> set[str]:
    """Identify each source database of `project`, whatever its driver, credentials and options."""
    locations = set()
    for source in project.settings.sources.values():
        with suppress(ProjectError, ArgumentError, ValueError):  # a query on this source reports the error
            url = make_url(source.url.get_secret_value())
            if url.get_backend_name() in _FILE_BACKENDS:
                locations.add(str((project.root / (url.database or "")).resolve()))
            else:
                locations.add(f"{url.host}:{url.port}/{url.database}")
    return {sha256(location.encode(errors="replace")).hexdigest() for location in locations}


def require_ledger_ownership(
    project: Project, ledger: Ledger, sources: SourcePools, *, require_proof: bool = False
) -> None:
    """Raise `ProjectError` if `find_ownership_conflict` finds one."""
    if conflict := find_ownership_conflict(project, ledger, sources, require_proof=require_proof):
        raise ProjectError(conflict)


def find_ownership_conflict(
    project: Project, ledger: Ledger, sources: SourcePools, *, require_proof: bool = False
) -> str | None:
    """Return why `ledger` belongs to another project, or None if it does not.

    New sources that cannot be read are a conflict only with `require_proof`, because a worker needs no access to them.
    """
    owner = ledger.read(_load_ledger_owner, project)
    if not (owner.schedulers and owner.report_ids) or _is_same_directory(owner, project):
        return None
    if not owner.has_common_report:
        return None if _is_redeployed_container(owner, project) else _describe_report_conflict(owner)

    fingerprints = compute_source_fingerprints(project)
    if not (fingerprints and owner.source_fingerprints) or fingerprints & owner.source_fingerprints:
        return None
    try:
        has_same_subscribers = _compare_subscribers(project, ledger, sources)
    except (DataError, ProjectError) as error:
        evidence = f"The subscribers, which would show that a source has only moved, cannot be read: {error}"
        return _describe_source_conflict(owner, evidence) if require_proof else None
    if has_same_subscribers:
        with suppress(LedgerError):  # a read-only user repeats the comparison next time
            ledger.write(insert_source_fingerprints, fingerprints)
        return None
    if has_same_subscribers is None:
        evidence = "It has mailed no subscriber yet who would show that a source has only moved."
        return None if _is_redeployed_container(owner, project) else _describe_source_conflict(owner, evidence)
    return _describe_source_conflict(owner, "It has mailed other subscribers than these sources have.")


def _load_ledger_owner(transaction: Transaction, project: Project) -> _LedgerOwner:
    known_reports = select_known_ids(transaction, IdKind.REPORT).values()
    report_ids = {record.id for record in known_reports if not record.absent_since}
    rename_map = load_rename_map(transaction)
    own_ids = project.reports.keys() | project.report_errors.keys()
    return _LedgerOwner(
        schedulers=select_schedulers(transaction),
        report_ids=report_ids,
        has_common_report=any(rename_map.resolve_id(IdKind.REPORT, own_id) in report_ids for own_id in own_ids),
        source_fingerprints=select_source_fingerprints(transaction),
        now=transaction.now,
    )


def _is_same_directory(owner: _LedgerOwner, project: Project) -> bool:
    """Return True if `project` was edited in place, or was moved on this host and left no project behind."""
    latest, own = owner.schedulers[0], build_scheduler_record(project, owner.now)
    if any((record.host, record.directory) == (own.host, own.directory) for record in owner.schedulers):
        return True
    try:
        Path(latest.directory, SETTINGS_FILE_NAME).stat()
    except OSError as error:  # a directory that this user may not read can still have a project
        return latest.host == own.host and not isinstance(error, PermissionError)
    return False


def _is_redeployed_container(owner: _LedgerOwner, project: Project) -> bool:
    """Return True if only the host name is new, and the predecessor has stopped, unlike a second project."""
    latest = owner.schedulers[0]
    liveness_timeout = _LIVENESS_INTERVAL_COUNT * project.settings.scheduler.tenants_every
    return latest.directory == str(project.root.resolve()) and abs(owner.now - latest.seen_at) >= liveness_timeout


def _compare_subscribers(project: Project, ledger: Ledger, sources: SourcePools) -> bool | None:
    """Return whether `sources` have at least half of a recent run's subscribers, or None if there is no such run."""
    runs = ledger.read(select_latest_frozen_runs, project.calendar_reports.keys(), _SAMPLE_RUN_COUNT)
    if not runs:
        return None
    tenants = read_tenants(project, sources).tenants_by_id
    with Spool() as spool:
        for run in (run for run in runs if run.tenant in tenants):
            report, tenant, period = project.reports[run.report], tenants[run.tenant], get_calendar_period(run)
            audience = read_snapshot(project, sources, spool, report, tenant, period, audience_only=True)
            deliveries = ledger.read(list_run_deliveries, run.id, limit=_SAMPLE_DELIVERY_COUNT)
            own_deliveries = [delivery for delivery in deliveries if not is_third_party_mail(delivery.route)]
            match_count = sum(
                any(
                    recipient.address == delivery.address for recipient in audience.iter_recipients(delivery.subscriber)
                )
                for delivery in own_deliveries
            )
            if 2 * match_count >= len(own_deliveries):
                return True
    return False


def _describe_report_conflict(owner: _LedgerOwner) -> str:
    return (
        f"The ledger belongs to another project: {owner.describe_location()} with the reports "
        f"{format_truncated_list(owner.report_ids)}. This project has none of them, and two projects cannot share a "
        "ledger, so give it its own `ledger`. If it replaces that project, stop the other, then "
        "`reportfan rename report OLD NEW` or `reportfan acknowledge` each removal."
    )


def _describe_source_conflict(owner: _LedgerOwner, evidence: str) -> str:
    return (
        f"The ledger belongs to another project: {owner.describe_location()}, which has none of this project's "
        f"`[sources]`. {evidence} Each would take the other's periods, so give this one its own `ledger`. If it "
        "replaces that project, stop the other, and `reportfan acknowledge` this finding by its id."
    )
