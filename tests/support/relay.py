"""A real SMTP server (aiosmtpd) that records accepted mail, and can reject, stall or disconnect."""

import asyncio
import email
import email.policy
import time
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from aiosmtpd.controller import Controller

from tests.support.postgres import find_unused_port

DISCONNECT = "disconnect"
ACCEPT_AND_DISCONNECT = "store the mail, then disconnect without a reply"


@dataclass
class ReceivedMail:
    sender: str
    recipients: list[str]
    raw: bytes
    received_at: float
    connection_id: int

    @cached_property
    def message(self):
        return email.message_from_bytes(self.raw, policy=email.policy.default)

    @property
    def key(self):
        return self.message["X-Reportfan-Key"]

    @property
    def text(self):
        return self.message.get_body(["plain"]).get_content()

    @property
    def html(self):
        return self.message.get_body(["html"]).get_content()


class RecordingRelay:
    """The hooks `on_mail`, `on_rcpt` and `on_data` take an address, and may be coroutine functions.

    A hook returns a reply, `DISCONNECT`, `ACCEPT_AND_DISCONNECT`, or None to accept. `options` go to aiosmtpd.
    """

    def __init__(self, *, pipelining=True, **options):
        self.port, self.pipelining, self.options = find_unused_port(), pipelining, options
        self.mails = []
        self.ehlo_names = set()
        self.on_mail = self.on_rcpt = self.on_data = lambda address: None
        self.max_mails_per_connection = None
        self.peak_connection_count = 0
        self._sessions, self._server = [], None

    def start(self):
        self._server = Controller(self, "127.0.0.1", self.port, server_hostname="localhost", **self.options)
        self._server.start()
        return self

    def stop(self):
        if self._server:
            self.drop_connections()
            self._server.stop()
            self._server = None

    def drop_connections(self):
        async def abort_transports():
            for server in self._sessions:
                if server.transport:
                    server.transport.abort()
            await asyncio.sleep(0.01)

        asyncio.run_coroutine_threadsafe(abort_transports(), self._server.loop).result()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()

    @property
    def recipients(self):
        return Counter(address for mail in self.mails for address in mail.recipients)

    def get_mails_to(self, address):
        return [mail for mail in self.mails if address in mail.recipients]

    async def handle_EHLO(self, server, session, envelope, hostname, responses):
        session.host_name, session.message_count = hostname, 0
        self.ehlo_names.add(hostname)
        self._sessions = [other for other in self._sessions if other.transport and other is not server] + [server]
        self.peak_connection_count = max(self.peak_connection_count, len(self._sessions))
        return [responses[0], *["250-PIPELINING"] * self.pipelining, *responses[1:]]

    async def handle_MAIL(self, server, session, envelope, address, options):
        if session.message_count == self.max_mails_per_connection:
            return "421 4.7.0 Too many messages in this session"
        if reply := await self._call_hook(self.on_mail, server, address):
            return reply
        envelope.mail_from = address
        return "250 2.1.0 Ok"

    async def handle_RCPT(self, server, session, envelope, address, options):
        if reply := await self._call_hook(self.on_rcpt, server, address):
            return reply
        envelope.rcpt_tos.append(address)
        return "250 2.1.5 Ok"

    async def handle_DATA(self, server, session, envelope):
        mail = ReceivedMail(
            envelope.mail_from, envelope.rcpt_tos, envelope.original_content, time.monotonic(), id(session)
        )
        session.message_count += 1
        reply = await self._call_hook(self.on_data, server, envelope.rcpt_tos[0])
        if reply in (None, ACCEPT_AND_DISCONNECT):
            self.mails.append(mail)
        return reply or f"250 2.0.0 Ok: queued as {len(self.mails)}"

    async def _call_hook(self, hook, server, address):
        reply = hook(address)
        if asyncio.iscoroutine(reply):
            reply = await reply
        if reply in (DISCONNECT, ACCEPT_AND_DISCONNECT) and server.transport:
            server.transport.abort()
        return reply
