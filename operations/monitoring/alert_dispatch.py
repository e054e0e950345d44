"""Deciding which channels still need which findings, also while the ledger cannot record that."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress

from core.errors import LedgerUnavailableError
from ledger.admin.health_state import lease_pending_alerts, mark_alerts_sent, select_alerted_channels
from ledger.db.connection import Ledger
from operations.monitoring.health import Finding

type AlertChannel = Callable[[list[Finding]], bool]  # returns True if the alert was accepted


class AlertDispatcher:
    """The ledger leases each alert to one process. While it cannot be written, every process alerts once instead."""

    def __init__(self) -> None:
        self._unrecorded_channels: dict[str, set[str]] = {}  # by finding id: notified, but not stored in the ledger

    def dispatch_findings(self, ledger: Ledger, findings: list[Finding], channels: Mapping[str, AlertChannel]) -> None:
        """Send each of `findings`, which must be all that are open, to the channels that have not received it."""
        finding_ids = [finding.id for finding in findings]
        # A finding that has been resolved is forgotten, so that it is alerted again if it recurs.
        notified_channels = {finding_id: self._unrecorded_channels.get(finding_id, set()) for finding_id in finding_ids}
        self._unrecorded_channels = notified_channels
        pending_channels = _lease_alerts(ledger, finding_ids, channels) if findings else {}
        for channel_name, send_alert in channels.items():
            pending_findings = [
                finding
                for finding in findings
                if channel_name in pending_channels.get(finding.id, ())
                and channel_name not in notified_channels[finding.id]
            ]
            if pending_findings and send_alert(pending_findings):
                for finding in pending_findings:
                    notified_channels[finding.id].add(channel_name)
        if pending_channels:
            with suppress(LedgerUnavailableError):
                ledger.write(mark_alerts_sent, {key: notified_channels[key] for key in pending_channels})
                for finding_id in pending_channels:
                    del notified_channels[finding_id]


def _lease_alerts(ledger: Ledger, finding_ids: list[str], channels: Collection[str]) -> dict[str, list[str]]:
    """Return the pending channels by finding id, with no lease if the ledger cannot be written."""
    with suppress(LedgerUnavailableError):
        return ledger.write(lease_pending_alerts, finding_ids, channels)
    alerted_channels: dict[str, list[str]] = {}
    with suppress(LedgerUnavailableError):
        alerted_channels = ledger.read(select_alerted_channels)
    return {
        finding_id: [channel for channel in channels if channel not in alerted_channels.get(finding_id, ())]
        for finding_id in finding_ids
    }
