"""Sending each new finding once to every alert channel, and a heartbeat while health passes."""

import asyncio
import logging
import secrets
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from threading import Event

import httpx2

from config.fields import Secret
from core.addresses import parse_mailbox
from core.errors import LedgerUnavailableError, ProjectError
from core.text import format_count
from delivery.message.mime import MessageBuilder
from delivery.transports.registry import create_transport
from ledger.db.connection import Ledger
from ledger.db.write_probe import find_write_error
from operations.context import AppContext
from operations.monitoring.alert_dispatch import AlertChannel, AlertDispatcher
from operations.monitoring.alert_payloads import build_alert_payload
from operations.monitoring.health import Finding, HealthStatus, check_health, group_issues
from operations.monitoring.health_checks import build_ledger_issue
from reports.models.mail import RenderedMail
from reports.project import Project
from reports.sources.pools import SourcePools

log = logging.getLogger("reportfan.health")

_HTTP_TIMEOUT_SECONDS = 10
_MAX_SUBJECT_SUMMARY_LENGTH = 100


def run_alert_loop(context: AppContext, stop_event: Event) -> None:
    """Send alerts until `stop_event` is set. Retry after a ledger outage; let every other error propagate."""
    interval_seconds = context.project.settings.alerts.every.total_seconds()
    dispatcher, has_last_check_failed = AlertDispatcher(), False
    while not stop_event.is_set():
        try:
            send_alerts(context, dispatcher)
            has_last_check_failed = False
        except LedgerUnavailableError as error:
            log.warning("health cannot be checked", extra={"reason": str(error)})
            if has_last_check_failed:  # a single failure may be a restart of the database
                _dispatch_ledger_error(context, dispatcher, str(error))
            has_last_check_failed = True
        stop_event.wait(interval_seconds)


def send_alerts(context: AppContext, dispatcher: AlertDispatcher | None = None) -> HealthStatus:
    """Check health, send the pending alerts or the heartbeat, and return the status.

    Any number of processes may call this concurrently. One that calls it repeatedly passes the same `dispatcher`.
    """
    health = check_health(context, ignore_write_errors=False)
    findings = [finding for finding in health.findings if not finding.acknowledged]
    (dispatcher or AlertDispatcher()).dispatch_findings(context.ledger, findings, _build_channels(context))
    if health.ok and (heartbeat_url := context.project.settings.alerts.heartbeat):
        _send_request("heartbeat", heartbeat_url)
    return health


def alert_if_ledger_unwritable(project: Project) -> None:
    """Send the finding `ledger` if it applies. This is for a process that is exiting, and needs no open ledger."""
    with Ledger(project.ledger_url) as ledger, SourcePools(project) as sources:
        if write_error := find_write_error(ledger):
            _dispatch_ledger_error(AppContext(project, ledger, sources), AlertDispatcher(), write_error)


def _dispatch_ledger_error(context: AppContext, dispatcher: AlertDispatcher, error_message: str) -> None:
    findings = group_issues([build_ledger_issue(error_message)], acknowledgements={})
    dispatcher.dispatch_findings(context.ledger, findings, _build_channels(context))


def _build_channels(context: AppContext) -> dict[str, AlertChannel]:
    """Return the configured channels by name. The names are stored in the ledger, so they must not change."""
    settings = context.project.settings.alerts
    channels: dict[str, AlertChannel] = {"log": _log_findings}
    if settings.webhook:
        channels["webhook"] = partial(_post_webhook, settings.webhook, context.ledger.name)
    for mailbox in settings.to:
        channels[f"mail to {mailbox}"] = partial(_send_alert_mail, context, mailbox)
    return channels


def _log_findings(findings: list[Finding]) -> bool:
    for finding in findings:
        log.error("health finding", extra={"finding": finding.id, "kind": finding.kind, "reason": finding.message})
    return True


def _post_webhook(url: Secret, ledger_name: str, findings: list[Finding]) -> bool:
    return _send_request("webhook", url, partial(build_alert_payload, ledger_name=ledger_name, findings=findings))


def _send_request(setting_name: str, url: Secret, build_body: Callable[[str], object] | None = None) -> bool:
    """POST `build_body(url)` as JSON, or GET if it is None. Return True for a 2xx response.

    `url` is a secret, so neither it nor an error's message is logged.
    """
    try:
        url_text = url.get_secret_value()
        method, body = ("POST", build_body(url_text)) if build_body else ("GET", None)
        response = httpx2.request(method, url_text, json=body, timeout=_HTTP_TIMEOUT_SECONDS)
    except (httpx2.HTTPError, httpx2.InvalidURL, ProjectError) as error:
        log.warning("%s failed", setting_name, extra={"reason": type(error).__name__})
        return False
    if not response.is_success:
        log.warning("%s failed", setting_name, extra={"reason": f"status {response.status_code}"})
    return response.is_success


def _send_alert_mail(context: AppContext, mailbox: str, findings: list[Finding]) -> bool:
    settings = context.project.settings
    # The default relay comes first. A project whose tenants all name a relay may not have one.
    if not (relay := next((relay for relay in settings.all_relays.values() if relay.is_configured), None)):
        log.warning("alert mail failed", extra={"reason": "no relay has a `host`"})
        return False
    recipient_name, address = parse_mailbox(mailbox)
    mail = _render_alert_mail(recipient_name, context.ledger.name, findings)
    date = datetime.now(UTC).replace(microsecond=0)  # the ledger, and so its clock, may be unavailable
    builder = MessageBuilder(settings.mail.sender or mailbox, None)
    message = builder.build_message(mail, secrets.token_bytes(32), address, date)
    reply = asyncio.run(create_transport(relay, settings, context.ledger).send_message(message))
    if not reply.is_success:
        log.warning("alert mail failed", extra={"reason": str(reply)})
    return reply.is_success


def _render_alert_mail(recipient_name: str, ledger_name: str, findings: list[Finding]) -> RenderedMail:
    if len(findings) == 1:
        summary = findings[0].message[:_MAX_SUBJECT_SUMMARY_LENGTH]
    else:
        summary = format_count(len(findings), "new finding")
    paragraphs = [*(f"[{finding.id}] {finding.message}" for finding in findings), f"Ledger: {ledger_name}"]
    return RenderedMail(recipient_name, f"reportfan: {summary}", "\n\n".join(paragraphs), html=None)
