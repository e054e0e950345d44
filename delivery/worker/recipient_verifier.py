"""Tests whether a rejected recipient caused its rejection, by offering the relay an address that it accepted before.

A reply's wording cannot decide this: a misconfigured relay answers "no such user" for every address.
"""

import asyncio
from collections import deque
from contextlib import suppress

from msgspec import structs

from config.settings import MailSettings
from core.addresses import normalize_address
from core.errors import LedgerUnavailableError
from delivery.message.mime import MimeMessage
from delivery.transports.base import Connection, SendResult, SendStatus
from ledger.db.connection import Ledger
from ledger.deliveries.refusals import select_accepted_addresses

_CONTROL_ADDRESS_COUNT = 3  # more than one, because a mailbox may have been deleted since it was accepted


class RecipientVerifier:
    """Holds the control addresses of one relay: the recipients of the mails that it accepted last."""

    def __init__(self, *, ledger: Ledger, relay_name: str, mail_settings: MailSettings) -> None:
        self._ledger = ledger
        self._relay_name = relay_name
        self._mail_settings = mail_settings
        self._accepted_addresses: deque[str] = deque(maxlen=_CONTROL_ADDRESS_COUNT)

    def record_acceptance(self, address: str) -> None:
        self._accepted_addresses.appendleft(address)

    async def verify_rejection(self, connection: Connection, message: MimeMessage, rejection: SendResult) -> SendResult:
        """Return the envelope `rejection` of `message`, reclassified. Nothing is sent to a control address.

        The recipient is at fault if the relay accepts a control address. It is an outage if the relay refuses every
        address that it accepted before. If the test cannot be made, return `rejection` unchanged.
        """
        if message.redirected or not connection.is_open:
            return rejection
        control_addresses = await self._list_control_addresses(message.recipient)
        # The sender's own address is a weak control: a relay may accept it only because it is local, or not know it.
        fallback_addresses = [message.sender] if rejection.is_message_specific else []
        await connection.reset()
        control_result = None
        for address in control_addresses or fallback_addresses:
            if not connection.is_open:
                break
            control_result = await connection.check_envelope(message.sender, address) or control_result
            if control_result and control_result.is_success:
                return structs.replace(rejection, is_recipient_at_fault=True)
        if not (control_result and control_addresses):
            return rejection
        return SendResult(
            SendStatus.OUTAGE,
            rejection.reason,
            is_message_independent=True,
            is_connection_stale=control_result.is_connection_stale,
        )

    async def _list_control_addresses(self, rejected_address: str) -> list[str]:
        if not self._accepted_addresses:
            with suppress(LedgerUnavailableError):
                self._accepted_addresses += await asyncio.to_thread(
                    self._ledger.read, select_accepted_addresses, self._relay_name, _CONTROL_ADDRESS_COUNT
                )
        addresses = dict.fromkeys(map(normalize_address, self._accepted_addresses))
        return [
            address
            for address in addresses
            if address != rejected_address and self._mail_settings.is_address_allowed(address)
        ]
