"""Helpers for tests that run a project over several days and change it in between."""

from ledger.admin.audit_log import Actor
from ledger.admin.scheduler_state import upsert_scheduler
from ledger.evidence.suppressions import Recipient
from operations.evidence.unsubscribe import UnsubscribeAction, apply_unsubscribe_action
from operations.monitoring.health import acknowledge_findings, check_health
from scheduler.ownership import build_scheduler_record

DAYS = [f"2025-11-{day:02}" for day in range(3, 13)]


def list_mailed_periods(project, address="s1@acme.test"):
    subjects = (mail.message["Subject"] for mail in project.relay.get_mails_to(address))
    return sorted(subject.removeprefix("Shipments for ") for subject in subjects)


def list_open_findings(project, now):
    with project.open_context(now) as context:
        return [finding for finding in check_health(context).findings if not finding.acknowledged]


def list_finding_kinds(project, now):
    return [finding.kind for finding in list_open_findings(project, now)]


def acknowledge_all_findings(project, now):
    with project.open_context(now) as context:
        acknowledge_findings(context, [finding.id for finding in check_health(context).findings], Actor("test"))


def record_continuous_operation(context):
    """Record that schedulers have run until now, so that retention does not take the elapsed time for a clock jump."""
    context.ledger.write(upsert_scheduler, build_scheduler_record(context.project, context.ledger.get_current_time()))


def move_path(project, source, destination):
    (project.root / source).rename(project.root / destination)


def unsubscribe_seller(project, seller_id, action=UnsubscribeAction.REPORT, *, tenant="acme", report="shipments"):
    """Apply `action` as the link in a mail of that tenant and report would."""
    with project.open_context() as context:
        recipient = Recipient(tenant, report, str(seller_id), f"s{seller_id}@acme.test")
        apply_unsubscribe_action(context, recipient, action)
