"""Tests the connection, login and senders of a relay or a destination, without delivering anything."""

from collections.abc import Collection, Iterable

from msgspec import Struct

from config.destinations import DestinationSettings
from config.settings import RelaySettings, Settings
from core.addresses import parse_mailbox
from core.errors import ReportfanError
from delivery.transports.base import Connection, SendResult, build_outage_result
from delivery.transports.registry import create_transport
from ledger.db.connection import Ledger
from reports.tenants import Tenant


class RelayCheck(Struct, frozen=True, kw_only=True):
    connection_failure: SendResult | None = None
    results_by_sender: dict[str, SendResult] = {}  # empty if the transport cannot test a sender
    access_results: list[SendResult] = []  # of `Transport.check_access`


def list_envelope_senders(settings: Settings, relay_name: str, tenants: Iterable[Tenant]) -> list[str]:
    """Return the distinct envelope senders of the valid `tenants` that use the relay `relay_name`."""
    return_path = settings.all_relays[relay_name].return_path
    mailboxes = {tenant.get_sender(settings) for tenant in tenants if tenant.relay == relay_name and not tenant.error}
    return sorted({return_path or parse_mailbox(mailbox)[1] for mailbox in mailboxes})


async def check_transport(
    target: RelaySettings | DestinationSettings, senders: Collection[str], settings: Settings, ledger: Ledger | None
) -> RelayCheck:
    """Connect to `target`, and offer it an envelope from each of `senders` to that same address."""
    transport = create_transport(target, settings, ledger)
    connection = await transport.open_connection()
    results_by_sender = {}
    try:
        for sender in senders:
            result = None
            while isinstance(connection, Connection):
                if connection.is_open:
                    result = await connection.check_envelope(sender, sender)
                    if not (result and result.is_connection_stale):
                        break
                # A refusal may close the connection, and a relay may limit the transactions on one.
                connection.abort()
                connection = await transport.open_connection()
            if result:
                results_by_sender[sender] = result
    finally:
        if isinstance(connection, Connection):
            await connection.close()
    if isinstance(connection, SendResult):
        return RelayCheck(connection_failure=connection, results_by_sender=results_by_sender)
    try:
        access_results = await transport.check_access(senders)
    except ReportfanError as error:
        access_results = [build_outage_result(str(error))]
    return RelayCheck(results_by_sender=results_by_sender, access_results=access_results)
