"""The child processes of `reportfan run`, and their entry points.

An entry point imports its heavy dependencies itself, so that each child loads only the libraries that it needs.
"""

import logging
from collections.abc import Collection
from functools import partial
from threading import Event

from core.errors import DataError, ProjectError
from delivery.worker.loop import StopConditions
from delivery.worker.worker import Worker
from ledger.admin.health_state import MAILBOX_COMPONENT, set_component_error
from ledger.admin.reload_errors import RENEWAL_INTERVAL, set_reload_error
from ledger.db.connection import Ledger
from ledger.db.host_confirmation import wait_for_confirmation
from ledger.db.restore_detection import get_block_reason
from ledger.db.schema import open_ledger
from operations.context import AppContext, open_app_context
from operations.lookup.directory import run_indexing_loop
from operations.maintenance.retention import run_retention_loop
from operations.service.reloader import PROJECT_ERROR_KEY
from operations.service.supervisor import ProcessContext, ProcessSpec
from reports.project import SETTINGS_FILE_NAME, Project
from scheduler.ownership import require_ledger_ownership

log = logging.getLogger("reportfan.service")
evidence_log = logging.getLogger("reportfan.evidence")

_HOLD_POLL_INTERVAL_SECONDS = 1


def build_service_process_specs(
    project: Project, roles: Collection[str], worker_count: int, *, once: bool
) -> list[ProcessSpec]:
    """Return the processes for the scheduler and worker `roles`. Raise `ProjectError` if a worker has no relay.

    Every long-running service also monitors health, whatever its roles, so that any surviving host sends alerts.
    """
    if "worker" in roles and not any(queue.is_configured for queue in project.settings.all_queues.values()):
        raise ProjectError(f"{project.root / SETTINGS_FILE_NAME}: `smtp.host` is missing, so no mail can be sent.")
    specs = [] if once else [ProcessSpec("health", partial(_run_health_monitor, project))]
    if not once and (reload_error := project.report_errors.get(PROJECT_ERROR_KEY)):
        specs.append(ProcessSpec("reload-error", partial(_publish_reload_error, project, reload_error)))
    if "scheduler" in roles:
        specs.append(ProcessSpec("scheduler", partial(_run_scheduler, project, once=once), is_producer=True))
        specs.append(ProcessSpec("retention", partial(_run_retention, project, once=once)))
        specs.append(ProcessSpec("directory", partial(_run_directory_indexer, project, once=once)))
        if imap := project.settings.evidence.imap:
            interval_seconds = None if once else imap.every.total_seconds()
            specs.append(
                ProcessSpec("mailbox", partial(_run_mailbox_poller, project, interval_seconds=interval_seconds))
            )
    if "worker" in roles:
        specs += [ProcessSpec("worker", partial(_run_worker, project, once=once), can_overlap=True)] * worker_count
    return specs


def _run_health_monitor(project: Project, process: ProcessContext) -> None:
    from operations.monitoring.alerts import run_alert_loop

    with open_app_context(project) as context:
        run_alert_loop(context, process.stop_event)


def _publish_reload_error(project: Project, message: str, process: ProcessContext) -> None:
    """Keep `message` in the ledger for as long as this service runs the last good version of the project."""
    with open_ledger(project.ledger_url) as ledger:
        while not process.stop_event.is_set():
            ledger.write(set_reload_error, process.name, message)
            process.stop_event.wait(RENEWAL_INTERVAL.total_seconds())
        ledger.write(set_reload_error, process.name, None)


def _run_scheduler(project: Project, process: ProcessContext, *, once: bool) -> None:
    from scheduler.service import Scheduler

    with open_app_context(project, require_authoritative=True) as context:
        if not _admit_process(context, process):
            return
        if not once:
            _wait_until_authoritative(context.ledger, process.stop_event)
        scheduler = Scheduler(project, context.ledger, context.sources)
        if once:
            scheduler.run_once(process.stop_event)
        else:
            scheduler.run(process.stop_event)


def _admit_process(context: AppContext, process: ProcessContext) -> bool:
    """Block until this host may act on the ledger. Return False if `process` is stopped first.

    Raise `ProjectError` if the ledger belongs to another project.
    """
    require_ledger_ownership(context.project, context.ledger, context.sources)
    return wait_for_confirmation(context.ledger, context.project.settings.delivery.lease, process.stop_event)


def _wait_until_authoritative(ledger: Ledger, stop_event: Event) -> None:
    """Block while the ledger is held, so that the hold is logged only once and no source is queried meanwhile."""
    if block_reason := ledger.read(get_block_reason):
        log.error("ledger held", extra={"reason": block_reason})
        while not stop_event.wait(_HOLD_POLL_INTERVAL_SECONDS) and ledger.read(get_block_reason):
            pass


def _run_retention(project: Project, process: ProcessContext, *, once: bool) -> None:
    with open_app_context(project, require_authoritative=True) as context:
        if _admit_process(context, process):
            run_retention_loop(context, process.stop_event, once=once)


def _run_directory_indexer(project: Project, process: ProcessContext, *, once: bool) -> None:
    with open_app_context(project, require_authoritative=True) as context:
        require_ledger_ownership(project, context.ledger, context.sources)
        run_indexing_loop(context.ledger, process.stop_event, once=once)


def _run_mailbox_poller(project: Project, process: ProcessContext, *, interval_seconds: float | None) -> None:
    """Poll the bounce mailbox every `interval_seconds`, or once if that is None.

    A mailbox error is recorded for `health` instead of raised, because it must not stop outgoing mail.
    """
    from operations.evidence.ingest import poll_imap_mailbox

    with open_app_context(project) as context:
        while True:
            error_message = None
            try:
                if counts := poll_imap_mailbox(context, process.stop_event.is_set):
                    evidence_log.info("mailbox read", extra={str(result): count for result, count in counts.items()})
            except (DataError, ProjectError) as error:
                error_message = str(error)
                evidence_log.error("mailbox cannot be read", extra={"reason": error_message})
            context.ledger.write(set_component_error, MAILBOX_COMPONENT, error_message)
            if not interval_seconds or process.stop_event.wait(interval_seconds):
                return


def _run_worker(project: Project, process: ProcessContext, *, once: bool) -> None:
    stop_conditions = StopConditions(
        should_stop=process.stop_event.is_set, should_stop_when_idle=lambda: once and process.is_production_done()
    )
    with open_app_context(project) as context:
        if _admit_process(context, process):
            Worker(project, context.ledger, process.name).run(stop_conditions, enable_watchdog=True)
