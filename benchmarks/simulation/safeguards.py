"""Patches that reinstate a behaviour of release 0.1.0, to show that the simulation detects it."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from operations.monitoring.health_checks import FindingKind, collect_issues
from scheduler.cursors import stop_cursors


def _omit_findings(kind):
    return patch(
        "operations.monitoring.health.collect_issues",
        lambda view: [issue for issue in collect_issues(view) if issue.kind is not kind],
    )


def _ignore_calls(target):
    return patch(target, lambda *_arguments: None)


async def _trust_rejection(_dispatcher, _connection, _job, result):
    return result


SAFEGUARDS = {
    # A report or a tenant that is absent is owed nothing.
    "absence": (patch("scheduler.cursors._mark_cursors_absent", stop_cursors), _omit_findings(FindingKind.REMOVED)),
    # A new id is always a new report or tenant.
    "rename-hold": (_ignore_calls("scheduler.expansion.rename_guard.RenameGuard.get_hold_reason"),),
    # A period is read once, whatever the clock showed.
    "reread": (_ignore_calls("scheduler.clock._rewind_cursors"), _omit_findings(FindingKind.CLOCK)),
    # Only a dataset with `id` is searched for late rows.
    "late-check": (_ignore_calls("scheduler.late_row_checks.LateRowChecker.check_next_batch"),),
    # A reply that blames the recipient is believed, and rejected mail is no finding.
    "refusal-test": (
        patch("delivery.worker.relay_dispatcher.RelayDispatcher.verify_rejection", _trust_rejection),
        patch(
            "delivery.worker.relay_dispatcher.can_be_relay_fault", lambda result, **_: not result.is_message_specific
        ),
        _omit_findings(FindingKind.UNDELIVERED),
    ),
    # Queued mail keeps the sender that it was frozen with.
    "sender-correction": (_ignore_calls("scheduler.frozen_senders.SenderCorrector.correct_senders"),),
}


@contextmanager
def disable_safeguard(name):
    """Apply the patches of the safeguard `name`, which may be None, to this process and to those that it forks."""
    with ExitStack() as stack:
        for patcher in SAFEGUARDS[name] if name else ():
            stack.enter_context(patcher)
        yield
